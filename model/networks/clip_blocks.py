"""Reads transformer blocks that were published under CLIP's layer names, as SigLIP's and OWL-ViT's were."""

from collections.abc import Callable

import torch
from torch import Tensor

# timm's layers by their names, and theirs in the published file.
_BLOCK_LAYERS = {
    "norm1": "layer_norm1",
    "attn.proj": "self_attn.out_proj",
    "norm2": "layer_norm2",
    "mlp.fc1": "mlp.fc1",
    "mlp.fc2": "mlp.fc2",
}


def read_blocks(read: Callable[[str], Tensor], count: int) -> dict[str, Tensor]:
    """The state of a timm ViT's blocks. `read` gives a tensor by its name within the published vision tower."""
    state = {}
    for kind in ("weight", "bias"):
        for number in range(count):
            layer = f"encoder.layers.{number}"
            for ours, theirs in _BLOCK_LAYERS.items():
                state[f"blocks.{number}.{ours}.{kind}"] = read(f"{layer}.{theirs}.{kind}")
            parts = [read(f"{layer}.self_attn.{part}_proj.{kind}") for part in "qkv"]
            state[f"blocks.{number}.attn.qkv.{kind}"] = torch.cat(parts)
    return state
