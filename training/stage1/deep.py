"""For training more than the last block: a top that has swallowed its trunk, and pixels in place of activations."""

import copy
import math
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geoshot.model.networks.backbones import Network
from geoshot.model.networks.parts import Top, Trunk
from geoshot.training.data.activations import Activations

# The paper pads 84 pixels by 8.
_SHIFT = 8 / 84
_TURN, _ZOOM, _SHEAR = math.radians(10), 0.15, 0.15


class _Whole(nn.Module):
    def __init__(self, trunk: Trunk, rest: nn.Module) -> None:
        super().__init__()
        self.trunk, self.rest = trunk, rest

    def forward(self, pixels: Tensor) -> Any:
        return self.rest(self.trunk(pixels))


def as_one_top(network: Network, blocks: int | None) -> Top:
    """A copy in which the last `blocks` learn, the top's own among them; all of the network if there are no more."""
    trunk, top = copy.deepcopy(network.trunk), copy.deepcopy(network.top)
    if blocks is not None and blocks <= len(lower := trunk.blocks()):
        trunk.requires_grad_(False)
        nn.ModuleList(lower[len(lower) + 1 - blocks :]).requires_grad_(True)
    top.body = _Whole(trunk, top.body)
    return top


def in_two_again(network: Network, whole: Top) -> Network:
    top: Any = copy.deepcopy(whole).cpu().requires_grad_(True)
    trunk, top.body = top.body.trunk, top.body.rest
    return replace(network, trunk=trunk, top=top)


class Pictures(Activations):
    """Rows of pixels [S, S, 3], augmented anew at each step."""

    flip = True

    def for_training(self, rows: Tensor, published: bool) -> Tensor:
        """Shifted and flipped as in the paper; unless `published`, also a little turned, zoomed and sheared."""
        pixels = self.take(rows).permute(0, 3, 1, 2)
        x, y, flips, *draws = 2 * torch.rand(7, len(rows), device=self.device) - 1
        turn, zoom, stretch, shear = (draw * (not published) for draw in draws)
        wide = (_ZOOM * (zoom + stretch / 2)).exp() * (flips.sign() if self.flip else 1)
        high, cos, sin = (_ZOOM * (zoom - stretch / 2)).exp(), (_TURN * turn).cos(), (_TURN * turn).sin()
        matrix = [wide * cos, high * (_SHEAR * shear - sin), 2 * _SHIFT * x, wide * sin, high * cos, 2 * _SHIFT * y]
        grid = F.affine_grid(torch.stack(matrix, 1).view(-1, 2, 3), list(pixels.shape), align_corners=False)
        moved = F.grid_sample(pixels, grid, padding_mode="zeros" if published else "border", align_corners=False)
        return moved.permute(0, 2, 3, 1)
