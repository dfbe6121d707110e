"""Backbones, pretrained or new, and their split into a trunk and a top."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from geoshot.model.base import SIDES, Arrays, Backbone, Base, with_sides
from geoshot.model.errors import InputError
from geoshot.model.networks import siglip
from geoshot.model.networks.cnn import CnnTop, CnnTrunk
from geoshot.model.networks.hub import find_weights
from geoshot.model.networks.parts import Top, Trunk
from geoshot.model.networks.scratch import ARCHITECTURES, LARGEST_C64F_IMAGE
from geoshot.model.networks.siglip import prior
from geoshot.model.networks.siglip.network import SiglipTop, SiglipTrunk, create_tower, load_tower
from geoshot.model.networks.vit import VitTop, VitTrunk

SHORT_NAMES = {
    "dinov2-s": "vit_small_patch14_dinov2.lvd142m",
    "dinov2-b": "vit_base_patch14_dinov2.lvd142m",
    "vit-s": "vit_small_patch16_224.augreg_in21k_ft_in1k",
    "vit-s-21k": "vit_small_patch16_224.augreg_in21k",
    "convnext-t": "convnext_tiny.in12k_ft_in1k",
    "resnet50": "resnet50.a1_in1k",
    "resnet18": "resnet18.a1_in1k",
}
PRETRAINED_SIZE = 224


@dataclass(frozen=True)
class Network:
    backbone: Backbone
    trunk: Trunk
    top: Top

    @property
    def from_scratch(self) -> bool:
        return self.backbone.name in ARCHITECTURES

    def trunk_id(self) -> str:
        """A digest of the trunk's weights and preprocessing. Graphs and activations are cached under it."""
        digest = hashlib.sha256(self.backbone.model_dump_json().encode())
        for array in arrays_of(self.trunk).values():
            digest.update(array.data)
        return digest.hexdigest()[:32]


def new_network(name: str, image_size: int | None, weights_dir: Path | None = None) -> Network:
    """What stage 1 starts from: pretrained weights, or random ones for the papers' networks."""
    if name in ARCHITECTURES:
        size = image_size or ARCHITECTURES[name].image_size
        return _untrained(Backbone(name=name, image_size=size, mean=(0.5,) * 3, std=(0.25,) * 3))
    network = split_checked(*load_pretrained(name, image_size or PRETRAINED_SIZE, weights_dir))
    if isinstance(network.top.body, SiglipTop):
        network.top.body.metric.copy_(torch.from_numpy(prior.metric()))
    return network


def load_pretrained(name: str, image_size: int, weights_dir: Path | None = None) -> tuple[Backbone, Any]:
    """The whole timm network, with weights from `weights_dir` if given and from the model hub otherwise."""
    if name == siglip.NAME:
        backbone = Backbone(name=name, image_size=image_size, mean=(0.5,) * 3, std=(0.5,) * 3)
        repository = siglip.REPOSITORY
    else:
        backbone, repository = _look_up_in_timm(SHORT_NAMES.get(name, name), image_size)

    file = find_weights(backbone.name, repository, weights_dir)
    try:
        whole = _whole_network(backbone, file)
    except (SafetensorError, RuntimeError, KeyError) as error:
        raise InputError(f"{file} is damaged, or does not hold the weights of {repository}.") from error

    if isinstance(whole, VisionTransformer):
        patch = whole.patch_embed.patch_size[0]
        if image_size % patch:
            fitting = image_size // patch * patch
            raise InputError(f"The image size for {name} must be a multiple of {patch}, such as {fitting}.")
    return backbone, whole


def split(backbone: Backbone, whole: Any) -> Network:
    """Cut `whole` before its last block. It cannot be used afterwards."""
    width = whole.eval().head_hidden_size
    trunk: nn.Module
    top: nn.Module
    # A transformer's top is made first, since its trunk removes those layers from `whole`.
    if backbone.name == siglip.NAME:
        top = SiglipTop(whole)
        trunk = SiglipTrunk(whole)
    elif isinstance(whole, VisionTransformer) and whole.global_pool == "token":
        top = VitTop(whole)
        trunk = VitTrunk(whole)
    else:
        whole.reset_classifier(0)
        top = CnnTop(whole)
        trunk = CnnTrunk(whole)
    return _assembled(backbone, trunk, top, width)


@torch.no_grad()
def split_checked(backbone: Backbone, whole: Any) -> Network:
    """Split, and refuse an architecture whose parts do not add up to the whole."""
    noise = torch.randn(1, 3, backbone.image_size, backbone.image_size, generator=torch.Generator().manual_seed(0))
    refusal = f"{backbone.name} cannot be split into a trunk and a top at {backbone.image_size} pixels."
    try:
        expected = whole.eval().forward_head(whole.forward_features(noise), pre_logits=True)
        network = split(backbone, whole)
        agreement = torch.cosine_similarity(network.top(network.trunk.body(noise)), expected).item()
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{refusal} ({error})") from error
    if not agreement > 0.9999:  # Written so that NaN is refused too.
        raise InputError(refusal)
    return network


def load_network(base: Base) -> Network:
    network = _untrained(base.header.backbone)
    load_arrays(network.trunk, base.arrays("trunk"))
    load_arrays(network.top, base.arrays("top"))
    if network.trunk_id() != base.header.trunk_id:
        raise InputError("The base file is damaged: its trunk does not match its checksum.")
    return network


def arrays_of(module: nn.Module) -> Arrays:
    return {name: value.detach().cpu().contiguous().numpy() for name, value in _stored_tensors(module).items()}


def load_arrays(module: nn.Module, arrays: Arrays) -> None:
    targets = _stored_tensors(module)
    if SIDES in targets and "centre" in arrays:
        arrays = with_sides(arrays)
    stored_shapes = {name: array.shape for name, array in arrays.items()}
    if stored_shapes != {name: target.shape for name, target in targets.items()}:
        raise InputError("The stored weights do not fit the backbone that the base names.")
    for name, target in targets.items():
        target.copy_(torch.tensor(arrays[name]))


def _untrained(backbone: Backbone) -> Network:
    if backbone.name.startswith("c64f") and backbone.image_size > LARGEST_C64F_IMAGE:
        raise InputError(f"{backbone.name} takes images of at most {LARGEST_C64F_IMAGE} pixels.")
    if backbone.name in ARCHITECTURES:
        parts = ARCHITECTURES[backbone.name].build(backbone.image_size)
        return _assembled(backbone, parts.trunk, parts.top, parts.width)
    # A name such as "hf-hub:..." in a base file must not make timm fetch anything.
    if backbone.name != siglip.NAME and not timm.is_model(backbone.name):
        raise InputError(f"The base needs the backbone {backbone.name!r}, which the installed timm lacks.")
    return split(backbone, _whole_network(backbone))


def _assembled(backbone: Backbone, trunk: nn.Module, top: nn.Module, width: int) -> Network:
    return Network(
        backbone, Trunk(trunk, backbone.image_size, backbone.mean, backbone.std).eval(), Top(top, width).eval()
    )


def _stored_tensors(module: nn.Module) -> dict[str, Tensor]:
    """The weights and statistics, without batch norm's step counters."""
    return {name: value for name, value in module.state_dict().items() if value.is_floating_point()}


def _whole_network(backbone: Backbone, weights: Path | None = None) -> Any:
    """As timm has it, before the split. Without `weights`, they are yet to be loaded."""
    if backbone.name == siglip.NAME:
        tower = create_tower(backbone.image_size)
        if weights:
            load_tower(tower, weights)
        return tower

    options: dict[str, Any] = {}
    if backbone.name.startswith(("vit_", "deit_", "deit3_")):
        options["img_size"] = backbone.image_size
    if weights:
        options["pretrained_cfg_overlay"] = {"file": str(weights), "custom_load": False}
    return timm.create_model(backbone.name, pretrained=weights is not None, **options)


def _look_up_in_timm(name: str, image_size: int) -> tuple[Backbone, str]:
    """The backbone under its full name, and the hub's repository of its weights, which may be named otherwise."""
    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError:  # The architecture exists, but not these weights of it.
        config = None
    if config is None or not config.hf_hub_id:
        names = ", ".join([siglip.NAME, *SHORT_NAMES, *ARCHITECTURES])
        raise InputError(f"Unknown backbone {name!r}. Use {names} or a pretrained timm model's name.")
    full_name = f"{config.architecture}.{config.tag}" if config.tag else str(config.architecture)
    return Backbone(name=full_name, image_size=image_size, mean=config.mean, std=config.std), config.hf_hub_id
