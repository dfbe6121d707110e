"""Chooses the network for a new base, by how well each tells apart classes that it has not been trained on."""

import random
from collections.abc import Callable

import torch

from geoshot.model.networks.backbones import Network
from geoshot.model.scoring.initial import group_shots
from geoshot.model.starters import DEFAULT_BACKBONE, STARTER_BACKBONES
from geoshot.model.version import Shot
from geoshot.training.data.activations import features_of
from geoshot.training.data.datasets import counted
from geoshot.training.stage1.preparation import Workplace
from geoshot.training.stage1.trainer import few_shot_accuracy

_MOST_CLASSES, _IMAGES = 50, 400
# The default is better at refusing lookalikes, which this does not measure. So another has to lead clearly.
_CLEAR_LEAD = 0.02


def compare_backbones(shots: list[Shot], load: Callable[[str], Network], seed: int, at: Workplace) -> dict[str, float]:
    """Each candidate's few-shot accuracy on a sample of the shots. Empty if no two classes have images to spare."""
    draw = random.Random(seed)
    classes = [group for group in group_shots(shots).values() if len(group) > 1]
    if len(classes) < 2:
        return {}
    classes = draw.sample(classes, min(len(classes), _MOST_CLASSES))
    samples = [draw.sample(group, min(len(group), _IMAGES // len(classes))) for group in classes]
    images = [shot for sample in samples for shot in sample]
    labels = torch.tensor([number for number, sample in enumerate(samples) for _ in sample])
    all_held_out = torch.ones(len(samples), dtype=torch.bool)
    accuracies: dict[str, float] = {}
    for name in STARTER_BACKBONES:
        network = load(name)
        rows = counted(at.open_encoder(network).encode(images), len(images), at.progress, f"Trying {name}")
        features = torch.from_numpy(features_of(rows, network.top))
        accuracies[name] = few_shot_accuracy(features - features.mean(0), labels, all_held_out)
    return accuracies


def best_backbone(accuracies: dict[str, float]) -> str:
    best = max(accuracies, key=accuracies.__getitem__, default=DEFAULT_BACKBONE)
    return best if accuracies and accuracies[best] > accuracies[DEFAULT_BACKBONE] + _CLEAR_LEAD else DEFAULT_BACKBONE
