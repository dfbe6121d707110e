"""A timm convolutional network as a trunk and a top, cut before its last block."""

import copy
from typing import Any

from torch import Tensor, nn


class CnnTrunk(nn.Module):
    """Normalised pixels [N, 3, S, S] to activations [N, C, H, W]."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = _cut(network, keep_top=False)
        self._paths = _block_paths(network)[:-1]

    def forward(self, pixels: Tensor) -> Tensor:
        activations: Tensor = self.network.forward_features(pixels)
        return activations

    def blocks(self) -> list[nn.Module]:
        return [self.network.get_submodule(path) for path in self._paths]


class CnnTop(nn.Module):
    """Activations to features [N, D]."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = _cut(network, keep_top=True)

    def forward(self, activations: Tensor, explain: bool = False) -> tuple[Tensor, Tensor | None]:
        maps = self.network.forward_features(activations)
        features = self.network.forward_head(maps, pre_logits=True)
        if not explain:
            return features, None
        # The head is given each place of the map as if it were a whole image.
        channels, height, width = (int(size) for size in maps.shape[1:])
        places = self.network.forward_head(maps.permute(0, 2, 3, 1).reshape(-1, channels, 1, 1), pre_logits=True)
        return features, places.reshape(-1, height, width, int(features.shape[1]))


def _block_paths(network: Any) -> list[str]:
    """The blocks of each stage that timm names, from the bottom up."""
    paths = []
    for info in network.feature_info:
        path = info["module"]
        if isinstance(getattr(network.get_submodule(path), "blocks", None), nn.Sequential):
            path = f"{path}.blocks"
        stage = network.get_submodule(path)
        if isinstance(stage, nn.Sequential):
            paths += [f"{path}.{name}" for name, _ in stage.named_children()]
        else:
            paths.append(path)
    return paths


def _cut(network: Any, keep_top: bool) -> Any:
    """A copy in which the layers on the other side of the cut do nothing."""
    network = copy.deepcopy(network)
    last_block = _block_paths(network)[-1]
    # Walk down to the last block. At each level, what comes before the path is trunk, and what comes after is top.
    parent = network
    for step in last_block.split("."):
        names = [name for name, _ in parent.named_children()]
        at = names.index(step)
        for name in names[:at] if keep_top else names[at + 1 :]:
            setattr(parent, name, nn.Identity())
        parent = getattr(parent, step)
    if not keep_top:
        network.set_submodule(last_block, nn.Identity())
    return network
