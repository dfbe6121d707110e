"""OWL-ViT's image side (Minderer et al., 2022) as a timm network, and its ONNX graph. Needs torch."""

from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import safe_open
from timm.data.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD
from torch import Tensor, nn

from geoshot.model.boxes import IMAGE_SIZE
from geoshot.model.graphs.export import trace
from geoshot.model.networks.clip_blocks import read_blocks
from geoshot.model.networks.parts import Trunk
from geoshot.model.networks.vit import run_blocks

_GRID = 24
_WIDTH = 768
_EMBEDDING_WIDTH = 512
_TOWER = "owlvit.vision_model"
# Our layers by their names, and theirs in the published file.
_OUTER_LAYERS = {
    "tower.norm_pre": f"{_TOWER}.pre_layernorm",
    "tower.norm": f"{_TOWER}.post_layernorm",
    "norm": "layer_norm",
    "box.0": "box_head.dense0",
    "box.2": "box_head.dense1",
    "box.4": "box_head.dense2",
    "embedding": "class_head.dense0",
    "shift": "class_head.logit_shift",
}


class OwlVit(nn.Module):
    """Normalised pixels to [N, 576, 517]. For each patch: its box's centre and size, a shift, and an embedding."""

    def __init__(self) -> None:
        super().__init__()
        with torch.device("meta"):  # Drawing 88 million random weights would take seconds.
            tower = timm.create_model("vit_base_patch32_clip_quickgelu_224", img_size=IMAGE_SIZE, num_classes=0)
        self.tower: Any = tower.to_empty(device="cpu")
        self.norm = nn.LayerNorm(_WIDTH)
        self.box = nn.Sequential(
            nn.Linear(_WIDTH, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, 4)
        )
        self.embedding = nn.Linear(_WIDTH, _EMBEDDING_WIDTH)
        self.shift = nn.Linear(_WIDTH, 1)
        self.box_bias: Tensor = nn.Buffer(_box_bias(), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        tokens = self.tower.norm(run_blocks(self.tower, pixels))
        # As plain rows, the heads export to an operator that stays in fp32. In int8 the boxes would jitter.
        patches = self.norm(tokens[:, 1:] * tokens[:, :1]).reshape(-1, _WIDTH)
        rest = torch.cat([self.shift(patches), self.embedding(patches)], 1)
        boxes = (self.box(patches).reshape(-1, _GRID**2, 4) + self.box_bias).sigmoid()
        return torch.cat([boxes, rest.reshape(-1, _GRID**2, rest.shape[1])], 2)


def export_proposer(weights: Path) -> bytes:
    """The fp32 graph, from the published safetensors file."""
    network = OwlVit()
    network.load_state_dict(_read_state(weights, len(network.tower.blocks)))
    trunk = Trunk(network, IMAGE_SIZE, OPENAI_CLIP_MEAN, OPENAI_CLIP_STD).eval()
    return trace(trunk, torch.zeros(2, IMAGE_SIZE, IMAGE_SIZE, 3, dtype=torch.uint8), "pixels", ["rows"])


def _box_bias() -> Tensor:
    """[576, 4]: the logits of a box of one patch's size, centred on each patch's lower right corner."""
    steps = torch.arange(1, _GRID + 1) / _GRID
    down, across = torch.meshgrid(steps, steps, indexing="ij")
    size = torch.full_like(down, 1 / _GRID)
    boxes = torch.stack([across, down, size, size], 2).reshape(-1, 4)
    return torch.log(boxes + 1e-4) - torch.log1p(1e-4 - boxes)


def _read_state(file: Path, blocks: int) -> dict[str, Tensor]:
    with safe_open(file, "pt") as tensors:
        read = tensors.get_tensor
        state = {
            "tower.cls_token": read(f"{_TOWER}.embeddings.class_embedding")[None, None],
            "tower.pos_embed": read(f"{_TOWER}.embeddings.position_embedding.weight")[None],
            "tower.patch_embed.proj.weight": read(f"{_TOWER}.embeddings.patch_embedding.weight"),
        }
        for kind in ("weight", "bias"):
            state |= {f"{ours}.{kind}": read(f"{theirs}.{kind}") for ours, theirs in _OUTER_LAYERS.items()}
        block_state = read_blocks(lambda name: read(f"{_TOWER}.{name}"), blocks)
    return state | {f"tower.{name}": tensor for name, tensor in block_state.items()}
