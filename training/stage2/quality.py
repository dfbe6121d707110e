"""Measures a version on all of its shots, from the features that it records for them."""

import numpy as np
from numpy.typing import NDArray

from geoshot.model.scoring.base_classes import BaseClasses
from geoshot.model.scoring.fitting import make_scorer
from geoshot.model.scoring.rule import is_known
from geoshot.model.vectors import Floats
from geoshot.model.version import VersionWeights
from geoshot.training.stage2.reporting import Reporter

# Fine-tuning may cost this share of the shots and anchors: a mislabelled shot or two must not veto it.
_TOLERANCE = 0.02


def passes_check(base: BaseClasses, tuned: VersionWeights, initial: VersionWeights, reporter: Reporter) -> bool:
    """Whether the version that would serve names the shots and keeps the anchors as often as the initial weights do.

    No class may be lost altogether, however many others there are to make up for it.
    """
    arrays = (tuned.classes.weights, tuned.shots.after, tuned.held_out)
    if not all(np.isfinite(array).all() for array in arrays):
        return False
    after = _hits_by_class(base, tuned, reporter)
    before = _hits_by_class(base, initial, reporter)
    lost_shots = (before.sum() - after.sum()) / len(tuned.shots.ids)
    lost_anchors = (anchors_changed(base, tuned) or 0) - (anchors_changed(base, initial) or 0)
    lost_a_class = ((after == 0) & (before > tuned.classes.shots / 2)).any()
    one_anchor = 1 / max(1, len(base.held_out))
    return bool(lost_shots <= _TOLERANCE and lost_anchors <= _TOLERANCE + one_anchor and not lost_a_class)


def anchors_changed(base: BaseClasses, novel: VersionWeights) -> float | None:
    """The share of held-out anchors whose best label is no longer the one that the base gives them."""
    if base.is_starter:
        return None
    scorer = make_scorer(base, novel)
    before = (base.held_out @ base.weights.T).argmax(1)
    after = scorer.score(base.held_out, novel.held_out).scores.argmax(1)
    return float(np.mean((after != before) & (scorer.partners[after] != before)))


def recall_by_class(novel: VersionWeights) -> dict[str, float | None]:
    """The share of each class's shots that got its name while left out. None for a class of one shot."""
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


def class_numbers(novel: VersionWeights) -> NDArray[np.int64]:
    """Each shot's row among the classes. A job records its shots in the order of their classes."""
    return np.repeat(np.arange(len(novel.classes.ids)), novel.classes.shots)


def answers(
    base: BaseClasses, novel: VersionWeights, base_features: Floats, novel_features: Floats, reporter: Reporter
) -> NDArray[np.str_]:
    """Each row's class id or base label, or an empty text for none. A base label counts as its namesake class."""
    names = [*base.header.labels, *novel.classes.ids[~novel.classes.negative]]
    for class_id, column in base.namesakes.items():
        names[column] = class_id
    if not names:
        return np.full(len(base_features), "")
    name_of_column = np.array(names)
    scorer = make_scorer(base, novel)
    parts = []
    for rows in reporter.slices(len(base_features)):
        scores = scorer.score(base_features[rows], novel_features[rows]).scores
        known = is_known(scores.max(1), scorer.calibration.threshold)
        parts.append(np.where(known, name_of_column[scores.argmax(1)], ""))
    return np.concatenate(parts)


def _hits_by_class(base: BaseClasses, novel: VersionWeights, reporter: Reporter) -> NDArray[np.float64]:
    shots = novel.shots
    given = answers(base, novel, shots.before.astype(np.float32), shots.after.astype(np.float32), reporter)
    return np.bincount(class_numbers(novel), given == shots.groups).astype(np.float64)
