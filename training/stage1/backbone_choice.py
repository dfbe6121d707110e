"""Chooses the network for a new base, by how well each tells apart classes that it has not been trained on."""

import random
from collections.abc import Callable
from functools import partial

import torch

from geoshot.model.networks.backbones import Network, arrays_of
from geoshot.model.scoring.initial import group_shots
from geoshot.model.starters import DEFAULT_BACKBONE, STARTER_BACKBONES
from geoshot.model.version import Shot
from geoshot.training.stage1.context import TrainingContext
from geoshot.training.stage1.few_shot import few_shot_accuracy

_MOST_CLASSES = 50
_MOST_IMAGES = 400
# The default is better at refusing lookalikes, which this does not measure. So another has to lead clearly.
_CLEAR_LEAD = 0.02


def compare_backbones(
    shots: list[Shot], load: Callable[[str], Network], seed: int, context: TrainingContext
) -> dict[str, float]:
    """Each candidate's few-shot accuracy on a sample of the shots. Empty unless two classes have two images each."""
    draw = random.Random(seed)
    classes = [group for group in group_shots(shots).values() if len(group) > 1]
    if len(classes) < 2:
        return {}
    classes = draw.sample(classes, min(len(classes), _MOST_CLASSES))
    samples = [draw.sample(group, min(len(group), _MOST_IMAGES // len(classes))) for group in classes]
    images = [shot for sample in samples for shot in sample]
    labels = torch.tensor([number for number, sample in enumerate(samples) for _ in sample])
    accuracies: dict[str, float] = {}
    for name in STARTER_BACKBONES:
        network = load(name)
        encoder = context.open_encoder(network)
        top = encoder.runtime.open_top(arrays_of(network.top))
        [features] = encoder.features(images, [top], partial(context.progress, f"Trying {name}"))
        accuracies[name] = few_shot_accuracy(torch.from_numpy(features - features.mean(0)), labels)
    return accuracies


def best_backbone(accuracies: dict[str, float]) -> str:
    clear_leaders = [name for name in accuracies if accuracies[name] > accuracies[DEFAULT_BACKBONE] + _CLEAR_LEAD]
    return max(clear_leaders, key=lambda name: accuracies[name], default=DEFAULT_BACKBONE)
