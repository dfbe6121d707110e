"""A timm vision transformer as a trunk, and a top that computes only the class token."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class VitTrunk(nn.Module):
    """Normalised pixels [N, 3, S, S] to activations [N, 1 + T, D].

    Row 0 is the class token. The other rows are all T tokens, standardised here so that no training step has to.
    """

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.last_eps: float = network.blocks[-1].norm1.eps
        self.network = network
        network.blocks = network.blocks[:-1]
        for name in ("norm", "fc_norm", "head"):
            setattr(network, name, nn.Identity())

    def forward(self, pixels: Tensor) -> Tensor:
        tokens = run_blocks(self.network, pixels)
        standardised = F.layer_norm(tokens, (int(tokens.shape[2]),), eps=self.last_eps)
        return torch.cat([tokens[:, :1], standardised], 1)

    def blocks(self) -> list[nn.Module]:
        return list(self.network.blocks)


def run_blocks(network: Any, pixels: Tensor) -> Tensor:
    """The tokens [N, T, D] after a timm vision transformer's last block."""
    tokens: Tensor = network.norm_pre(network._pos_embed(network.patch_embed(pixels)))
    for block in network.blocks:
        tokens = tokens + block.ls1(_attend(block.attn, block.norm1(tokens)))
        tokens = tokens + block.ls2(block.mlp(block.norm2(tokens)))
    return tokens


def _attend(attention: Any, tokens: Tensor) -> Tensor:
    """timm's attention, in the order of steps that exports to the fewest copies."""
    count = int(tokens.shape[1])
    width = int(tokens.shape[2])
    heads = attention.qkv(tokens).reshape(-1, count, 3 * attention.num_heads, attention.head_dim)
    query, key, value = heads.transpose(1, 2).split(attention.num_heads, 1)
    mixed = (query @ key.transpose(2, 3) * attention.scale).softmax(-1) @ value
    result: Tensor = attention.proj(mixed.transpose(1, 2).reshape(-1, count, width))
    return result


def project_by_head(pooled: Tensor, value: Tensor) -> Tensor:
    """Each head's pooled token [N, heads, D] through its value weights [heads, D / heads, D], joined to [N, D]."""
    by_head = pooled.transpose(0, 1) @ value.transpose(1, 2)
    return by_head.transpose(0, 1).reshape(-1, value.shape[2])


class VitTop(nn.Module):
    """Activations to features [N, D]: the last block for the class token alone, at a hundredth of the arithmetic.

    The one query is multiplied into the key weights and the value weights are applied after pooling, so no weight
    matrix ever meets the other tokens.
    """

    def __init__(self, network: Any) -> None:
        super().__init__()
        block = network.blocks[-1]
        width = block.attn.qkv.in_features
        self.grid = network.patch_embed.grid_size[0]
        self.heads = block.attn.num_heads
        self.head_width = width // self.heads
        self.scale = block.attn.scale

        query, key, value = block.attn.qkv.weight.detach().chunk(3)
        biases = torch.zeros(3 * width) if block.attn.qkv.bias is None else block.attn.qkv.bias.detach()
        # The key's bias adds the same to every token's logit, so the softmax never sees it.
        query_bias, _, value_bias = biases.chunk(3)
        self.query = nn.Parameter(query.clone())
        self.query_bias = nn.Parameter(query_bias.clone())
        self.key = nn.Parameter(key.reshape(self.heads, -1, width).clone())
        self.value = nn.Parameter(value.reshape(self.heads, -1, width).clone())
        self.value_bias = nn.Parameter(value_bias.clone())

        self.norm1 = block.norm1
        self.proj = block.attn.proj
        self.ls1 = block.ls1
        self.norm2 = block.norm2
        self.mlp = block.mlp
        self.ls2 = block.ls2
        self.norm = network.norm

    def forward(self, activations: Tensor, explain: bool = False) -> tuple[Tensor, Tensor | None]:
        class_token = activations[:, 0]
        # The trunk has standardised these, so all that is left of `norm1` is its gain and shift.
        tokens = activations[:, 1:]
        gain = self.norm1.weight
        shift = self.norm1.bias

        query = F.linear(tokens[:, 0] * gain + shift, self.query, self.query_bias) * self.scale
        probes = query.reshape(-1, self.heads, self.head_width).transpose(0, 1) @ self.key * gain  # [heads, N, D]
        attention = (probes.transpose(0, 1) @ tokens.transpose(1, 2)).softmax(-1)  # [N, heads, T]
        pooled = (attention @ tokens) * gain + shift

        class_token = class_token + self.ls1(self.proj(project_by_head(pooled, self.value) + self.value_bias))
        class_token = class_token + self.ls2(self.mlp(self.norm2(class_token)))
        places = attention.mean(1)[:, -(self.grid**2) :].reshape(-1, self.grid, self.grid, 1) if explain else None
        return self.norm(class_token), places
