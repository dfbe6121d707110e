"""Decides whether a new version is clearly worse on the test photos than the one that serves."""

import numpy as np

from geoshot.app.serving.quality.measuring import Measurement

# Users act on a name, so a wrong one costs more than a null does.
_COST_OF_WRONG = 2
_COST_OF_MISSED = 1
# Any two versions differ on a few photos by chance. A loss is clear at twice what chance gives,
_CLEAR_AT = 2
# and it matters from this cost a photo.
_LEAST_LOSS = 0.02


def why_worse(old: Measurement, old_threshold: float, new: Measurement, new_threshold: float) -> str | None:
    """A sentence that gives the loss, or None if there is no clear one."""
    if old.photos != new.photos:  # One was deleted, or found damaged, in between.
        shared = set(old.photos) & set(new.photos)
        return why_worse(old.only(shared), old_threshold, new.only(shared), new_threshold)
    # Not knowing a class is no merit, so both answer for the classes that either of them knows.
    known = old.known | new.known
    before = old.verdicts(old_threshold, known)
    after = new.verdicts(new_threshold, known)
    losses = _COST_OF_WRONG * (after.wrong.astype(int) - before.wrong)
    losses += _COST_OF_MISSED * (after.missed.astype(int) - before.missed)
    by_chance = np.sqrt((losses**2).sum())
    if not losses.any() or losses.sum() < max(_CLEAR_AT * by_chance, _LEAST_LOSS * len(losses)):
        return None
    return (
        f"It is clearly worse on the {len(losses)} test photos: {after.wrong.sum()} wrong and {after.missed.sum()} "
        f"missed, against {before.wrong.sum()} and {before.missed.sum()} before."
    )
