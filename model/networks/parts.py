"""The trunk and the top of any backbone, as torch modules."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geoshot.model.base import SIDE_DIRECTIONS, SIDES
from geoshot.model.networks.cnn import CnnTop
from geoshot.model.networks.siglip.network import SiglipTop
from geoshot.model.networks.vit import VitTop
from geoshot.model.vectors import whiten

_WHITENED_DIRECTIONS = 256
_TRANSFORMER_TOPS = (VitTop, SiglipTop)


class Trunk(nn.Module):
    """Pixels [N, S, S, 3], as bytes, to activations."""

    def __init__(self, body: nn.Module, size: int, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.body = body
        self.size = size
        # For a whole row of pixels: ONNX Runtime is slow to broadcast over just three channels.
        self.mean = nn.Buffer(255 * torch.tensor(mean).repeat(size), persistent=False)
        self.gain = nn.Buffer(1 / (255 * torch.tensor(std).repeat(size)), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        rows = (pixels.reshape(-1, self.size, self.size * 3).float() - self.mean) * self.gain
        activations: Tensor = self.body(rows.reshape(-1, self.size, self.size, 3).permute(0, 3, 1, 2))
        return activations

    def blocks(self) -> list[nn.Module]:
        """Of a pretrained network, from the bottom up."""
        blocks: list[nn.Module] = self.body.blocks()  # type: ignore[operator]
        return blocks


class Top(nn.Module):
    """Activations to features [N, D], measured from `centre` and whitened along `directions`.

    The two are fitted in closed form and do nothing until then. So is `sides`, which only a transformer has: it turns
    the balance of left and right into an addition to the features, for classes that are each other's mirror image.
    """

    def __init__(self, body: nn.Module, width: int) -> None:
        super().__init__()
        self.body = body
        self.centre: Tensor = nn.Buffer(torch.zeros(width))
        self.directions: Tensor = nn.Buffer(torch.zeros(width, min(width, _WHITENED_DIRECTIONS)))
        self.sides: Tensor | None
        self.register_buffer(
            SIDES, torch.zeros(width, SIDE_DIRECTIONS) if isinstance(body, _TRANSFORMER_TOPS) else None
        )

    def forward(self, activations: Tensor) -> Tensor:
        return self._with_sides(self.pooled(activations), activations)

    def pooled(self, activations: Tensor) -> Tensor:
        """Features without `sides`, as in training: a step sees only some of the tokens, and in any order."""
        return self.finish(self.body(activations)[0])

    def explain(self, activations: Tensor) -> tuple[Tensor, Tensor]:
        """Features, and a map: the weight of each place [N, H, W, 1], or for a timm CNN its features [N, H, W, D]."""
        features, places = self.body(activations, explain=True)
        if isinstance(self.body, CnnTop):
            places = self.finish(places)
        return self._with_sides(self.finish(features), activations), places

    def finish(self, features: Tensor) -> Tensor:
        # Whitening subtracts large from large, which half precision would turn into noise.
        with torch.autocast(features.device.type, enabled=False):
            whitened: Tensor = whiten(features.float() - self.centre, self.directions)
        return whitened

    def _with_sides(self, features: Tensor, activations: Tensor) -> Tensor:
        # While a whole network trains, its body also holds the trunk. It is then given pixels, which have no sides.
        if self.sides is None or not isinstance(self.body, _TRANSFORMER_TOPS):
            return features
        leans = left_right_balance(activations) @ self.sides
        # A photo that leans only slightly to one side adds next to nothing. Every clear lean adds the same amount,
        # which is the feature's own length.
        added = torch.tanh(leans * leans.abs()) * features.norm(dim=1, keepdim=True)
        return features + F.pad(added, (0, features.shape[1] - added.shape[1]))


def left_right_balance(activations: Tensor) -> Tensor:
    """[N, C]: how much more of each channel lies to the right than to the left.

    From a CNN's maps [N, C, H, W], or from tokens [N, T, C] that end in a square grid of patches.
    """
    if activations.ndim == 4:
        return activations.mean(2) @ torch.linspace(-1, 1, activations.shape[3], device=activations.device)
    count = activations.shape[1]
    grid = math.isqrt(count)
    across = torch.linspace(-1, 1, grid, device=activations.device).repeat(grid) / grid
    by_token = F.pad(across, (count - grid * grid, 0))  # The tokens before the patches lie on neither side.
    return (by_token[None] @ activations)[:, 0]
