"""Measures a result of stage 2 on data that its weights did not come from."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from geoshot.model.novel import Novel
from geoshot.model.scoring import is_known
from geoshot.model.vectors import Floats, unit, whiten
from geoshot.training.calibration import Reference, make_scorer
from geoshot.training.initial import sums_by

FOLDS = 3


@dataclass(frozen=True)
class Views:
    """The rows of a run's activations: each one's class number, its shot's number and the shot's fold.

    The fold is -1 for an only shot, which cannot be left out. `plain` are the rows that are not augmented.
    """

    labels: NDArray[np.int64]
    shots: NDArray[np.int64]
    folds: NDArray[np.int64]
    plain: NDArray[np.int64]

    @classmethod
    def of(cls, shots_per_class: list[int], views_per_shot: list[int]) -> "Views":
        labels = np.repeat(np.arange(len(shots_per_class)), shots_per_class)
        folds = np.concatenate([np.arange(count) % FOLDS if count > 1 else [-1] for count in shots_per_class])
        shots = np.repeat(np.arange(len(labels)), views_per_shot)
        return cls(labels[shots], shots, folds[shots], np.cumsum(views_per_shot) - views_per_shot)

    def centres(self, features: Floats, without_fold: int | None = None) -> Floats:
        """Eq. 5 for each class."""
        used = self.folds != without_fold
        centres: Floats = unit(sums_by(unit(features[used]), self.labels[used], self.labels.max() + 1))
        return centres

    def left_out(self, fold: int) -> NDArray[np.int64]:
        """The numbers of the shots in a fold."""
        return np.flatnonzero(self.folds[self.plain] == fold)


@dataclass(frozen=True)
class Trial:
    """What each shot was taken for while its fold was left out: a class id, a base label, or "" for unknown.

    `novel_scores` [tested shots, C] and `novel_labels` are for fitting a scale.
    """

    taken_for: NDArray[np.str_]
    novel_scores: Floats
    novel_labels: NDArray[np.int64]


def leave_out(
    reference: Reference,
    novel: Novel,
    views: Views,
    base_features: Floats,
    novel_features: list[Floats],
    directions: list[Floats],
) -> Trial:
    """Classify each fold's shots with weights from the other folds. The run's classes are the first rows of `novel`.

    `novel_features` and `directions` are given for each fold.
    """
    classes, count = novel.classes, views.labels.max() + 1
    names = np.array([*reference.header.labels, *classes.ids[~classes.negative]])
    column = np.cumsum(~classes.negative) - 1
    taken_for, scores, labels = np.full(len(views.plain), "", names.dtype), [], []
    for fold, (features, whitening) in enumerate(zip(novel_features, directions, strict=True)):
        if not len(shots := views.left_out(fold)):
            continue
        rows = views.plain[shots]
        rest = replace(
            classes,
            shots=classes.shots - np.bincount(views.labels[rows], minlength=len(classes.shots)),
            weights=np.concatenate([views.centres(features, fold), classes.weights[count:]]),
            prototypes=np.concatenate(
                [views.centres(whiten(base_features, whitening), fold), classes.prototypes[count:]]
            ),
        )
        scorer = make_scorer(reference, replace(novel, classes=rest, directions=whitening))
        result = scorer.score(unit(base_features[rows]), unit(features[rows]))
        known = is_known(result.scores.max(1), scorer.calibration.threshold)
        taken_for[shots] = np.where(known, names[result.scores.argmax(1)], "")
        scores.append(result.cosines[:, len(reference.weights) :] + scorer.offsets)
        labels.append(column[views.labels[rows]])
    if not scores:
        return Trial(taken_for, np.zeros((0, 0), np.float32), np.zeros(0, np.int64))
    return Trial(taken_for, np.concatenate(scores), np.concatenate(labels))


def anchors_changed(reference: Reference, novel: Novel) -> float | None:
    """The share of held-out anchors whose best class is now a novel one."""
    if not len(reference.held_out):
        return None
    scores = make_scorer(reference, novel).score(reference.held_out, novel.held_out).scores
    return float(np.mean(scores.argmax(1) >= len(reference.weights)))


def recall_by_class(novel: Novel) -> dict[str, float | None]:
    """None for a class of one shot."""
    shots = novel.shots
    groups, numbers = np.unique(shots.groups, return_inverse=True)
    tested = np.bincount(numbers, shots.tested, len(groups))
    right = np.bincount(numbers, shots.taken_for == shots.groups, len(groups))
    negatives = set(novel.classes.ids[novel.classes.negative])
    return {
        str(group): float(hits / tries) if tries else None
        for group, hits, tries in zip(groups, right, tested, strict=True)
        if group not in negatives
    }
