"""For training more than the last block. Stage 1 trains a top on rows, so the trunk is made a part of the top."""

import copy
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from geoshot.model.networks.backbones import Network
from geoshot.model.networks.parts import Top, Trunk


class _WholeBody(nn.Module):
    def __init__(self, trunk: Trunk, top_body: nn.Module) -> None:
        super().__init__()
        self.trunk = trunk
        self.top_body = top_body

    def forward(self, pixels: Tensor) -> Any:
        return self.top_body(self.trunk(pixels))


def as_one_top(network: Network, blocks: int | None) -> Top:
    """A copy that takes pixels, and in which the last `blocks` learn. All of it does for None, or for too many."""
    trunk = copy.deepcopy(network.trunk)
    if blocks is not None and blocks <= len(trunk.blocks()):
        trunk.requires_grad_(False)
        for block in trunk.blocks()[::-1][: blocks - 1]:  # The top holds the last block.
            block.requires_grad_(True)
    top = copy.deepcopy(network.top)
    top.body = _WholeBody(trunk, top.body)
    return top


def as_trunk_and_top(network: Network, whole: Top) -> Network:
    """Undoes `as_one_top`: the network, with the weights of `whole`."""
    top: Any = copy.deepcopy(whole).cpu().requires_grad_(True)
    trunk = top.body.trunk
    top.body = top.body.top_body
    return replace(network, trunk=trunk, top=top)
