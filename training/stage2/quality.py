"""Measures a version on all of its shots, from the features that it records for them."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from geoshot.model.scoring.base_classes import BaseClasses
from geoshot.model.scoring.fitting import make_scorer
from geoshot.model.scoring.initial import centres_of, cohesions_of
from geoshot.model.scoring.rule import is_known
from geoshot.model.vectors import Floats, whiten
from geoshot.model.version import ShotRecords, VersionWeights
from geoshot.training.stage2.reporting import Reporter
from geoshot.training.whitening import whitening_directions

_FOLDS = 3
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


def cross_validated(base: BaseClasses, novel: VersionWeights, reporter: Reporter) -> ShotRecords:
    """The version's records, with what each shot was taken for while a third of its class was left out.

    Only the base top is used, as the novel top has seen every shot.
    """
    labels = _class_numbers(novel)
    features = novel.shots.before.astype(np.float32)
    sizes = np.bincount(labels)
    places = np.arange(len(labels)) - (np.cumsum(sizes) - sizes)[labels]
    tested = sizes[labels] > 1
    taken_for = np.full(len(labels), "", object)
    for fold in range(_FOLDS):
        left_out = tested & (places % _FOLDS == fold)
        if left_out.any():
            trial = _from_means(base, novel, features[~left_out], labels[~left_out])
            asked = features[left_out]
            best, known = _answers(base, trial, asked, asked, reporter)
            taken_for[left_out] = np.where(known, best, "")
    return replace(novel.shots, tested=tested, taken_for=taken_for.astype(np.str_))


def anchors_changed(base: BaseClasses, novel: VersionWeights) -> float | None:
    """The share of held-out anchors whose best label is no longer the one that the base gives them."""
    if base.is_starter:
        return None
    scorer = make_scorer(base, novel)
    before = (base.held_out @ base.weights.T).argmax(1)
    after = scorer.score(base.held_out, novel.held_out).scores.argmax(1)
    return float(np.mean((after != before) & (scorer.partners[after] != before)))


def recall_by_class(novel: VersionWeights) -> dict[str, float | None]:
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


def _class_numbers(novel: VersionWeights) -> NDArray[np.int64]:
    """Each shot's row among the classes. A job records its shots in the order of their classes."""
    return np.repeat(np.arange(len(novel.classes.ids)), novel.classes.shots)


def _hits_by_class(base: BaseClasses, novel: VersionWeights, reporter: Reporter) -> NDArray[np.float64]:
    shots = novel.shots
    best, known = _answers(base, novel, shots.before.astype(np.float32), shots.after.astype(np.float32), reporter)
    return np.bincount(_class_numbers(novel), known & (best == shots.groups)).astype(np.float64)


def _from_means(
    base: BaseClasses, novel: VersionWeights, features: Floats, labels: NDArray[np.int64]
) -> VersionWeights:
    """A version of the same classes, made from these features alone."""
    directions = novel.directions
    if count := directions.shape[1]:
        directions = whitening_directions(torch.from_numpy(features), torch.from_numpy(labels), count).numpy()
    classes = replace(
        novel.classes,
        shots=np.bincount(labels),
        # Not whitened: a mislabelled shot would shrink the very direction that gives it away.
        weights=centres_of(features, labels),
        prototypes=centres_of(whiten(features, directions), labels),
        cohesion=cohesions_of(features, labels),
    )
    return replace(novel, classes=classes, directions=directions, held_out=base.held_out)


def _answers(
    base: BaseClasses, novel: VersionWeights, base_features: Floats, novel_features: Floats, reporter: Reporter
) -> tuple[NDArray[np.str_], NDArray[np.bool_]]:
    """Each row's best class id or base label, and whether it is known. A base label counts as its namesake class."""
    names = [*base.header.labels, *novel.classes.ids[~novel.classes.negative]]
    for class_id, column in base.namesakes.items():
        names[column] = class_id
    if not names:
        return np.full(len(base_features), ""), np.zeros(len(base_features), bool)
    scorer = make_scorer(base, novel)
    best = []
    known = []
    for rows in reporter.slices(len(base_features)):
        scores = scorer.score(base_features[rows], novel_features[rows]).scores
        best.append(scores.argmax(1))
        known.append(is_known(scores.max(1), scorer.calibration.threshold))
    return np.array(names)[np.concatenate(best)], np.concatenate(known)
