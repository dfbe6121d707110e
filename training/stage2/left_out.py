"""What shots show when they are left out: a third of each class at a time, while the rest stand for the class.

Only the base top's features are used, as the novel top has seen every shot.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from geoshot.model.centres import class_centres
from geoshot.model.scoring.base_classes import BaseClasses
from geoshot.model.scoring.initial import cohesions_of
from geoshot.model.vectors import Floats, unit, whiten
from geoshot.model.version import ShotRecords, VersionWeights
from geoshot.training.stage2.quality import answers, class_numbers
from geoshot.training.stage2.reporting import Reporter
from geoshot.training.stage2.shot_views import ShotViews
from geoshot.training.whitening import whitening_directions

_FOLDS = 3


def cross_validated(base: BaseClasses, novel: VersionWeights, reporter: Reporter) -> ShotRecords:
    """The version's records, with what each shot was taken for while it was left out."""
    labels = class_numbers(novel)
    features = novel.shots.before.astype(np.float32)
    tested = np.zeros(len(labels), bool)
    taken_for = np.full(len(labels), "", object)
    for left_out in _folds(labels):
        trial = _from_means(base, novel, features[~left_out], labels[~left_out])
        taken_for[left_out] = answers(base, trial, features[left_out], features[left_out], reporter)
        tested |= left_out
    return replace(novel.shots, tested=tested, taken_for=taken_for.astype(np.str_))


def distance_kept(views: ShotViews, direction_count: int, usual_distance: float) -> float:
    """A left-out shot's distance from its class after whitening, as a share of that distance before.

    Both have the `usual_distance` added. Otherwise shots that are nearly copies would give a ratio of almost nothing
    to almost nothing.
    """
    plain_features = views.base_features[views.plain]
    plain_labels = views.labels[views.plain]
    before = []
    after = []
    for left_out in _folds(plain_labels):
        asked = plain_features[left_out]
        own_class = plain_labels[left_out]
        centres = class_centres(plain_features[~left_out], plain_labels[~left_out])
        before += _distances(asked, centres[own_class])

        stays = ~left_out[views.shot_numbers]
        directions = _whitening(views.base_features[stays], views.labels[stays], direction_count)
        prototypes = class_centres(whiten(views.base_features[stays], directions), views.labels[stays])
        after += _distances(whiten(asked, directions), prototypes[own_class])
    if not before:
        return 1
    return float((np.mean(after) + usual_distance) / (np.mean(before) + usual_distance))


def _folds(labels: NDArray[np.int64]) -> Iterator[NDArray[np.bool_]]:
    """Which shots are left out in each round. The labels ascend. A class's only shot is never left out."""
    place_in_class = np.arange(len(labels)) - np.searchsorted(labels, labels)
    has_others = np.bincount(labels)[labels] > 1
    for fold in range(_FOLDS):
        left_out = has_others & (place_in_class % _FOLDS == fold)
        if left_out.any():
            yield left_out


def _from_means(
    base: BaseClasses, novel: VersionWeights, features: Floats, labels: NDArray[np.int64]
) -> VersionWeights:
    """A version of the same classes, made from these features alone."""
    directions = novel.directions
    if directions.size:
        directions = _whitening(features, labels, directions.shape[1])
    classes = replace(
        novel.classes,
        shots=np.bincount(labels),
        # Not whitened: a mislabelled shot would shrink the very direction that gives it away.
        weights=class_centres(features, labels),
        prototypes=class_centres(whiten(features, directions), labels),
        cohesion=cohesions_of(features, labels),
    )
    return replace(novel, classes=classes, directions=directions, held_out=base.held_out)


def _whitening(features: Floats, labels: NDArray[np.int64], direction_count: int) -> Floats:
    return whitening_directions(torch.from_numpy(features), torch.from_numpy(labels), direction_count).numpy()


def _distances(features: Floats, centres: Floats) -> list[float]:
    return list(1 - (unit(features) * centres).sum(1))
