"""The vision tower as a timm network, cut into a trunk of all its blocks and a top that is its pooling head."""

from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from safetensors import safe_open
from timm.layers.pos_embed import resample_abs_pos_embed
from torch import Tensor, nn

from geoshot.model.networks.clip_blocks import read_blocks
from geoshot.model.networks.siglip.download import PREFIX
from geoshot.model.networks.vit import project_by_head, run_blocks

# Our layers by timm's names, and theirs in the published file.
_OUTER_LAYERS = {
    "patch_embed.proj": "embeddings.patch_embedding",
    "norm": "post_layernorm",
    "attn_pool.proj": "head.attention.out_proj",
    "attn_pool.norm": "head.layernorm",
    "attn_pool.mlp.fc1": "head.mlp.fc1",
    "attn_pool.mlp.fc2": "head.mlp.fc2",
}


def create_tower(image_size: int) -> Any:
    """With weights that are yet to be loaded."""
    with torch.device("meta"):  # Drawing 93 million random weights would take seconds.
        tower = timm.create_model("vit_base_patch16_siglip_224", img_size=image_size, act_layer="gelu_tanh")
    return tower.to_empty(device="cpu")


def load_tower(tower: Any, file: Path) -> None:
    """From the published safetensors file, or from its vision part."""
    with safe_open(file, "pt") as tensors:

        def read(name: str) -> Tensor:
            tensor: Tensor = tensors.get_tensor(PREFIX + name)
            return tensor

        positions = read("embeddings.position_embedding.weight")[None]
        state = {
            "pos_embed": resample_abs_pos_embed(positions, list(tower.patch_embed.grid_size), num_prefix_tokens=0),
            "attn_pool.latent": read("head.probe"),
        }
        for kind in ("weight", "bias"):
            state |= {f"{ours}.{kind}": read(f"{theirs}.{kind}") for ours, theirs in _OUTER_LAYERS.items()}
            packed = read(f"head.attention.in_proj_{kind}")
            state[f"attn_pool.q.{kind}"] = packed[: tower.embed_dim]
            state[f"attn_pool.kv.{kind}"] = packed[tower.embed_dim :]
        state |= read_blocks(read, len(tower.blocks))
    tower.load_state_dict(state)


class SiglipTrunk(nn.Module):
    """Normalised pixels [N, 3, S, S] to tokens [N, T, D]."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        network.attn_pool = None

    def forward(self, pixels: Tensor) -> Tensor:
        tokens: Tensor = self.network.norm(run_blocks(self.network, pixels))
        return tokens

    def blocks(self) -> list[nn.Module]:
        return list(self.network.blocks)


class SiglipTop(nn.Module):
    """Tokens to features [N, D]: attention pooling, an MLP, and then `metric`, which starts as the identity.

    The head's one query is the same for every image, so it is multiplied into the key weights once, as `probes`.
    """

    def __init__(self, network: Any) -> None:
        super().__init__()
        head = network.attn_pool
        self.grid = network.patch_embed.grid_size[0]
        width = network.embed_dim
        query = (head.q(head.latent) * head.scale).detach().reshape(head.num_heads, 1, -1)
        key, value = head.kv.weight.detach().reshape(2, head.num_heads, -1, width)
        # The key's bias adds the same to every token's logit, so the softmax never sees it.
        self.probes = nn.Parameter((query @ key)[:, 0])
        self.value = nn.Parameter(value.clone())
        self.value_bias = nn.Parameter(head.kv.bias.detach()[width:].clone())
        self.proj = head.proj
        self.norm = head.norm
        self.mlp = head.mlp
        self.metric: Tensor = nn.Buffer(torch.eye(width))

    def forward(self, tokens: Tensor, explain: bool = False) -> tuple[Tensor, Tensor | None]:
        attention = F.linear(tokens, self.probes).transpose(1, 2).softmax(-1)  # [N, heads, T]
        features = self.proj(project_by_head(attention @ tokens, self.value) + self.value_bias)
        features = features + self.mlp(self.norm(features))
        places = attention.mean(1).reshape(-1, self.grid, self.grid, 1) if explain else None
        return features @ self.metric, places
