"""Takes deleted shots out of a version, with no training."""

import copy
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from geoshot.model.centres import class_centres
from geoshot.model.scoring.initial import cohesions_of
from geoshot.model.vectors import whiten
from geoshot.model.version import VersionWeights, rows_of


def without_shots(weights: VersionWeights, shot_ids: Collection[str]) -> VersionWeights:
    """The version with no record of these shots, and with no class weight that was made from them.

    The top and its whitening were fitted to all shots together and cannot unlearn one, so they stay and the result is
    marked `retraining_due`. A version that has none of the shots is returned as it is.
    """
    is_erased = np.isin(weights.shots.ids, list(shot_ids))
    if not is_erased.any():
        return weights
    if is_erased.all():
        return VersionWeights.empty(weights.held_out, weights.training.recipe)

    records = rows_of(weights.shots, ~is_erased)
    is_gone = ~np.isin(weights.classes.ids, records.groups)
    classes = copy.deepcopy(rows_of(weights.classes, ~is_gone))  # Its rows are written below.
    for row in np.flatnonzero(np.isin(classes.ids, weights.shots.groups[is_erased])):
        own = rows_of(records, records.groups == classes.ids[row])
        before = own.before.astype(np.float32)
        labels = np.zeros(len(before), np.int64)
        classes.shots[row] = len(before)
        classes.weights[row] = class_centres(own.after.astype(np.float32), labels)[0]
        classes.prototypes[row] = class_centres(whiten(before, weights.directions), labels)[0]
        classes.cohesion[row] = cohesions_of(before, labels)[0]

    tested = records.tested & np.isin(records.groups, classes.ids[classes.shots > 1])
    keeps_result = tested & ~np.isin(records.taken_for, weights.classes.ids[is_gone])
    records = replace(records, tested=tested, taken_for=np.where(keeps_result, records.taken_for, ""))
    return replace(weights, classes=classes, shots=records).due_for_retraining()
