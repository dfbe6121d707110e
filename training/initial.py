"""Initial weights: a class as the mean of its shots' features (Eq. 5), before any training. Needs no torch."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from geoshot.model.novel import Classes, Novel, Shot, joined, rows_of
from geoshot.model.vectors import Floats, unit, whiten


def centres_of(features: Floats, labels: NDArray[np.int64]) -> Floats:
    """Eq. 5 for each class. The labels ascend, and leave no class out."""
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    centres: Floats = unit(np.add.reduceat(unit(features), starts))
    return centres


def group_shots(shots: list[Shot]) -> dict[str, list[Shot]]:
    groups: dict[str, list[Shot]] = {}
    for shot in shots:
        groups.setdefault(shot.group, []).append(shot)
    return groups


def cohesion_of(features: Floats) -> float:
    """The mean cosine between two different ones of these unit features."""
    count, total = len(features), features.sum(0)
    return float((total @ total - count) / (count * (count - 1))) if count > 1 else float("nan")


def initial_class(novel: Novel, shots: list[Shot], base_features: Floats, novel_features: Floats) -> Classes:
    """The row of a class that `novel` lacks, from its shots' unit features by each top."""
    whitened = unit(whiten(base_features, novel.directions))
    return Classes(
        ids=np.array([shots[0].group]),
        negative=np.array([shots[0].label is None]),
        shots=np.array([len(shots)]),
        weights=unit(novel_features.sum(0, keepdims=True)),
        prototypes=unit(whitened.sum(0, keepdims=True)),
        cohesion=np.array([cohesion_of(base_features)], np.float32),
        rival=np.array([np.nan], np.float32),
        trained_in=np.array([0]),
    )


def with_classes(novel: Novel, keep: list[str], added: list[Classes]) -> Novel:
    classes = rows_of(novel.classes, np.isin(novel.classes.ids, keep))
    return replace(novel, classes=joined(classes, *added))
