"""A class as the mean of its shots' features (Eq. 5), which needs no training."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from geoshot.model.centres import class_centres, class_sums
from geoshot.model.vectors import Floats, unit, whiten
from geoshot.model.version import ClassWeights, Shot, VersionWeights, joined, rows_of


def cohesions_of(features: Floats, labels: NDArray[np.int64]) -> Floats:
    """For each class, the mean cosine between two different ones of its features. NaN if it has only one."""
    counts = np.bincount(labels)
    sums = class_sums(unit(features), labels)
    pairs = np.where(counts > 1, counts * (counts - 1), np.nan)
    # A sum's squared length is the total of all the cosines, including each feature's with itself.
    cohesions: Floats = (((sums * sums).sum(1) - counts) / pairs).astype(np.float32)
    return cohesions


def group_shots(shots: list[Shot]) -> dict[str, list[Shot]]:
    """By class, in the order of each one's first shot. Each negative is a group of its own."""
    groups: dict[str, list[Shot]] = {}
    for shot in shots:
        groups.setdefault(shot.group, []).append(shot)
    return groups


def initial_class(
    novel: VersionWeights, shots: list[Shot], base_features: Floats, novel_features: Floats
) -> ClassWeights:
    """The row of a class that `novel` lacks, from its shots' unit features by each top."""
    labels = np.zeros(len(shots), np.int64)
    return ClassWeights(
        ids=np.array([shots[0].group]),
        negative=np.array([shots[0].label is None]),
        shots=np.array([len(shots)]),
        weights=class_centres(novel_features, labels),
        prototypes=class_centres(whiten(base_features, novel.directions), labels),
        cohesion=cohesions_of(base_features, labels),
    )


def with_classes(novel: VersionWeights, keep: list[str], added: list[ClassWeights]) -> VersionWeights:
    """What serves until the next job ends: the classes whose ids are in `keep`, and then the `added` ones."""
    classes = rows_of(novel.classes, np.isin(novel.classes.ids, keep))
    return replace(novel, classes=joined(classes, *added))
