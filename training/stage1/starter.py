"""The starter bases, which need no training: ImageNet's labels or none, on a pretrained network."""

from pathlib import Path

import numpy as np
import torch.nn.functional as F
from timm.data.imagenet_info import ImageNetInfo

from geoshot.model.base import Arrays, Base, Header, write_base
from geoshot.model.networks.backbones import PRETRAINED_SIZE, Network, arrays_of, load_pretrained, new_network, split
from geoshot.model.networks.siglip import prior
from geoshot.model.scoring.calibration import Calibration
from geoshot.model.starters import Starter, StarterBackbone
from geoshot.model.vectors import Floats

# What stage 2 uses where stage 1 has learnt no scale.
_TRAINING_SCALE = 12.0
# As printed by scripts/measure_starters.py.
CALIBRATIONS: dict[StarterBackbone, Calibration] = {
    "siglip2-b": Calibration(scale=94, threshold=0.095, cohesion=0.877, near=0.524),
    "vit-s": Calibration(scale=30, threshold=0.33, cohesion=0.757, near=0.399),
}
# The ImageNet classes that share their name with another.
_MEANINGS = {134: "bird", 264: "corgi", 474: "jacket", 517: "machine", 638: "tights", 639: "swimsuit"}


def make_starter(
    starter: Starter, backbone: StarterBackbone, out: Path, weights_dir: Path | None = None
) -> tuple[Base, Network]:
    network, weights = _vit_s(weights_dir) if backbone == "vit-s" else _siglip(weights_dir)
    labels = imagenet_labels() if starter == "imagenet" else []
    header = Header(
        backbone=network.backbone,
        trunk_id=network.trunk_id(),
        labels=labels,
        scale=_TRAINING_SCALE,
        calibration=CALIBRATIONS[backbone],
    )
    head: Arrays = {
        "weights": weights[: len(labels)],
        "held_out": weights[:0],
        "held_out_labels": np.zeros(0, np.int64),
    }
    return write_base(out, header, trunk=arrays_of(network.trunk), top=arrays_of(network.top), head=head), network


def imagenet_labels() -> list[str]:
    info = ImageNetInfo()
    names = (info.index_to_description(index).split(",")[0] for index in range(1000))
    return [f"{name} ({_MEANINGS[index]})" if index in _MEANINGS else name for index, name in enumerate(names)]


def _vit_s(weights_dir: Path | None) -> tuple[Network, Floats]:
    """The class weights are those of its own classifier."""
    backbone, whole = load_pretrained("vit-s", PRETRAINED_SIZE, weights_dir)
    weights = F.normalize(whole.head.weight.detach(), dim=1).numpy()
    return split(backbone, whole), weights


def _siglip(weights_dir: Path | None) -> tuple[Network, Floats]:
    """The class weights are text embeddings, which were made for features that have not been through the metric.

    So they undo it. Their lengths then differ, and must stay so for the classes to keep their order.
    """
    embeddings = prior.imagenet_embeddings()
    # What all of them share adds the same to every score.
    weights = np.linalg.solve(prior.metric(), (embeddings - embeddings.mean(0)).T).T
    weights /= np.linalg.norm(weights, axis=1).mean()
    return new_network("siglip2-b", PRETRAINED_SIZE, weights_dir), np.ascontiguousarray(weights, np.float32)
