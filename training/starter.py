"""The starter bases, which need no training: `imagenet` and `none`."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from timm.data.imagenet_info import ImageNetInfo
from torch import Tensor, nn

from geoshot.model.backbones import Network, arrays_of, load_pretrained, split
from geoshot.model.base import Base, Header, write_base
from geoshot.model.probes import probe_pixels
from geoshot.model.scoring import Calibration
from geoshot.training.losses import cosines

# What stage 2 uses where stage 1 has learnt no scale.
_TRAINING_SCALE = 12.0
# Two photos of one thing, as this backbone sees them. Only a prior: a project's own shots soon outweigh it.
_COHESION = 0.7
# The best cosine that a thousand random directions reach in the backbone's 384 dimensions.
_CHANCE = 0.17
# With no base class the threshold is only a reference point, since radii decide what is unknown.
_NO_BASE = Calibration(scale=25, threshold=0.5, cohesion=_COHESION)
# The ImageNet classes that share their name with another.
_MEANINGS = {134: "bird", 264: "corgi", 474: "jacket", 517: "machine", 638: "tights", 639: "swimsuit"}


def make_starter(with_imagenet: bool, out: Path, weights_dir: Path | None = None) -> tuple[Base, Network]:
    backbone, whole = load_pretrained("vit-s", 224, weights_dir)
    head = whole.head
    network = split(backbone, whole)
    weights = F.normalize(head.weight.detach(), dim=1).numpy()
    labels, calibration = [], _NO_BASE
    if with_imagenet:
        labels = imagenet_labels()
        calibration = Calibration(scale=_honest_scale(network, head), threshold=_CHANCE, cohesion=_COHESION)
    header = Header(
        backbone=backbone, trunk_id=network.trunk_id(), labels=labels, scale=_TRAINING_SCALE, calibration=calibration
    )
    arrays = {"weights": weights[: len(labels)], "held_out": weights[:0], "held_out_labels": np.zeros(0, np.int64)}
    return write_base(out, header, trunk=arrays_of(network.trunk), top=arrays_of(network.top), head=arrays), network


def imagenet_labels() -> list[str]:
    info = ImageNetInfo()
    names = (info.index_to_description(index).split(",")[0] for index in range(1000))
    return [f"{name} ({_MEANINGS[index]})" if index in _MEANINGS else name for index, name in enumerate(names)]


@torch.no_grad()
def _honest_scale(network: Network, head: nn.Linear) -> float:
    """The scale at which cosines best match the probabilities of the linear head, which ImageNet calibrated."""
    features = network.top(network.trunk(torch.tensor(probe_pixels(network.backbone.image_size))))
    target, scores = head(features).softmax(1), cosines(features, head.weight)
    scales: Tensor = torch.arange(10.0, 100.0)
    return scales[torch.stack([F.cross_entropy(scale * scores, target) for scale in scales]).argmin()].item()
