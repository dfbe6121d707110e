"""Two ways to score a trained top by classes that it never saw. Both give an accuracy."""

from collections.abc import Callable
from dataclasses import replace
from statistics import fmean
from typing import Literal

import torch
from torch import Tensor

from geoshot.model.centres import class_centres
from geoshot.training.data.sampling import Rows, shuffled_by_class
from geoshot.training.losses.geometric import cosines
from geoshot.training.stage1.few_shot import few_shot_accuracy
from geoshot.training.stage1.trainer import Classifier, Stage1

type Reward = Literal["means", "fine-tuned"]

# Section 4.2.1 of the paper. It does not say how long or how strongly it fine-tunes.
_EPISODES = 5
_CLASSES = 5
_SHOTS = 5
_QUERIES = 15
_STEPS = 10
_RATE = 1e-4


def by_class_means(stage: Stage1, trained: Classifier, asked: Rows) -> float:
    """Among all the classes at once, each known by the mean of one or three images."""
    return few_shot_accuracy(stage.activations.features(trained.top, asked.rows), asked.labels)


def by_fine_tuning(stage: Stage1, trained: Classifier, asked: Rows) -> float:
    """The paper's: in each episode the loss trains on the shots, and a query takes the class of its nearest shot."""
    generator = torch.Generator().manual_seed(0)  # Every trial gets the same episodes.
    tuning = replace(stage, from_scratch=False)  # A few shots would spoil batch norm's statistics.
    accuracies = []
    for _ in range(_EPISODES):
        shots, queries = _episode(asked, generator)
        weights = class_centres(stage.activations.features(trained.top, shots.rows), shots.labels)
        top = tuning.fit(replace(trained, weights=weights), shots, _RATE, _STEPS).top
        nearness = cosines(*(stage.activations.features(top, part.rows) for part in (queries, shots)))
        accuracies.append((shots.labels[nearness.argmax(1)] == queries.labels).float().mean().item())
    return fmean(accuracies)


REWARDS: dict[Reward, Callable[[Stage1, Classifier, Rows], float]] = {
    "means": by_class_means,
    "fine-tuned": by_fine_tuning,
}


def _episode(asked: Rows, generator: torch.Generator) -> tuple[Rows, Rows]:
    """Shots and queries of a few classes, which are numbered from 0. A small class gives half of its rows to each."""
    labels: Tensor = asked.labels.cpu()
    new_numbers = torch.randperm(int(labels.max()) + 1, generator=generator)
    labels = new_numbers[labels]
    order, place_in_class = shuffled_by_class(labels, generator)
    shot_counts = (torch.bincount(labels) // 2).clamp(max=_SHOTS)[labels[order]]
    is_drawn = labels[order] < _CLASSES
    is_shot = place_in_class < shot_counts
    is_query = ~is_shot & (place_in_class < shot_counts + _QUERIES)
    renumbered = Rows(asked.rows, labels.to(asked.labels.device))
    return renumbered.where(order[is_drawn & is_shot]), renumbered.where(order[is_drawn & is_query])
