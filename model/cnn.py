"""A timm convolutional network as a trunk and a top, cut before its last block."""

import copy
from functools import reduce
from typing import Any

from torch import Tensor, nn


class CnnTrunk(nn.Module):
    """Normalised pixels [N, 3, S, S] to activations [N, C, H, W]."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = _cut(network, keep_top=False)

    def forward(self, pixels: Tensor) -> Tensor:
        activations: Tensor = self.network.forward_features(pixels)
        return activations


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
        channels, height, width = (int(size) for size in maps.shape[1:])
        places = self.network.forward_head(maps.permute(0, 2, 3, 1).reshape(-1, channels, 1, 1), pre_logits=True)
        return features, places.reshape(-1, height, width, int(features.shape[1]))


def _last_block(network: Any) -> list[str]:
    path: list[str] = network.feature_info[-1]["module"].split(".")
    stage = reduce(getattr, path, network)
    if isinstance(getattr(stage, "blocks", None), nn.Sequential):
        stage, path = stage.blocks, [*path, "blocks"]
    if isinstance(stage, nn.Sequential):
        path.append(list(dict(stage.named_children()))[-1])
    return path


def _cut(network: Any, keep_top: bool) -> Any:
    """A copy in which the layers on the other side of the cut do nothing."""
    network = parent = copy.deepcopy(network)
    path = _last_block(network)
    for depth, step in enumerate(path, 1):
        names = list(dict(parent.named_children()))
        at = names.index(step)
        for name in names[:at] if keep_top else names[at + (depth < len(path)) :]:
            setattr(parent, name, nn.Identity())
        parent = getattr(parent, step)
    return network
