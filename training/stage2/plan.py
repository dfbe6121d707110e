"""Decides what one job trains on, where it starts and how long it takes."""

from dataclasses import dataclass

from geoshot.model.scoring.erasure import without_shots
from geoshot.model.scoring.initial import group_shots
from geoshot.model.version import Recipe, Shot, VersionWeights
from geoshot.training.data.augmentation import VIEWS_PER_CLASS, views_per_shot

# With more classes than this, training takes long enough that new shots should not wait for it.
LARGE_PROJECT = 96
# A kept top stays good until new classes have added this share of shots.
_SMALL_GROWTH = 0.1
_VIEWS_PER_RUN = 8000
_VIEWS_PER_NEGATIVE = 4
_LEAST_STEPS = 16
_MOST_STEPS = 2000


@dataclass(frozen=True)
class Plan:
    """`groups` are the classes and negatives whose weights the job makes, and `previous` is what it builds on.

    Usually that is all of them and nothing: a version then depends on the shots alone, and not on how they arrived.
    """

    groups: dict[str, list[Shot]]
    previous: VersionWeights | None
    steps: int
    views_per_class: int

    def view_count(self, shot: Shot) -> int:
        per_class = self.views_per_class if shot.label else min(self.views_per_class, _VIEWS_PER_NEGATIVE)
        return views_per_shot(len(self.groups[shot.group]), per_class)


def make_plan(shots: list[Shot], previous: VersionWeights | None, recipe: Recipe) -> Plan:
    """Train afresh, unless there are new shots and either the project is large or the method is the published one."""
    groups = group_shots(shots)
    views_per_class = min(VIEWS_PER_CLASS, _VIEWS_PER_RUN // len(groups))
    afresh = Plan(groups, None, _steps_for(len(shots)), views_per_class)
    if previous is None or previous.training.recipe != recipe:
        return afresh

    # A shot that moved to another class counts as removed from the one and added to the other.
    current = {shot.id: shot.group for shot in shots}
    removed = [shot_id for shot_id, group in previous.shots.groups_by_id().items() if current.get(shot_id) != group]
    previous = without_shots(previous, removed)
    known = previous.shots.groups_by_id()
    added = [shot for shot in shots if shot.id not in known]
    if not known or not added:
        return afresh

    if recipe.method == "published":  # The paper goes on from the last top, which cannot unlearn a shot.
        going_on = Plan(groups, previous, _steps_for(len(added)), views_per_class)
        return afresh if previous.training.retraining_due else going_on
    if len(groups) <= LARGE_PROJECT:
        return afresh

    changed = {shot.group: groups[shot.group] for shot in added}
    # More shots of an old class are often corrections, whose scene all classes must learn to discount.
    corrected = not changed.keys().isdisjoint(known.values())
    grew_much = len(shots) > (1 + _SMALL_GROWTH) * previous.training.trained_shots
    if corrected or grew_much:
        previous = previous.due_for_retraining()
    return Plan(changed, previous, 0, views_per_class)


def _steps_for(shots: int) -> int:
    return min(max(_LEAST_STEPS, round(10 * float(shots**0.6))), _MOST_STEPS)
