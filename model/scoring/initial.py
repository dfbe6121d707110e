"""A class as the mean of its shots' features (Eq. 5), which needs no training."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from geoshot.model.vectors import Floats, unit, whiten
from geoshot.model.version import ClassWeights, Shot, VersionWeights, joined, rows_of


def centres_of(features: Floats, labels: NDArray[np.int64]) -> Floats:
    """Eq. 5 for each class. The labels ascend, and leave no class out."""
    centres: Floats = unit(_sums_by_class(unit(features), labels))
    return centres


def cohesions_of(features: Floats, labels: NDArray[np.int64]) -> Floats:
    """For each class, the mean cosine between two different ones of its features. NaN if it has only one."""
    counts = np.bincount(labels)
    sums = _sums_by_class(unit(features), labels)
    pairs = np.where(counts > 1, counts * (counts - 1), np.nan)
    cohesions: Floats = (((sums * sums).sum(1) - counts) / pairs).astype(np.float32)
    return cohesions


def group_shots(shots: list[Shot]) -> dict[str, list[Shot]]:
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
        weights=centres_of(novel_features, labels),
        prototypes=centres_of(whiten(base_features, novel.directions), labels),
        cohesion=cohesions_of(base_features, labels),
    )


def with_classes(novel: VersionWeights, keep: list[str], added: list[ClassWeights]) -> VersionWeights:
    classes = rows_of(novel.classes, np.isin(novel.classes.ids, keep))
    return replace(novel, classes=joined(classes, *added))


def _sums_by_class(features: Floats, labels: NDArray[np.int64]) -> Floats:
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    sums: Floats = np.add.reduceat(features, starts)
    return sums
