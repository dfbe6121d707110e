"""Decides what one job trains on, where it starts and how long it takes."""

from dataclasses import dataclass

from geoshot.model.scoring.initial import group_shots
from geoshot.model.version import Recipe, Shot, VersionWeights
from geoshot.model.views import VIEWS_PER_CLASS, views_per_shot

# A project with more classes than this keeps its top while new classes have added at most this share of shots.
LARGE_PROJECT, _SMALL_GROWTH = 96, 0.1
_VIEWS_PER_RUN = 8000
_VIEWS_PER_NEGATIVE = 4
_LEAST_STEPS, _MOST_STEPS = 16, 2000


@dataclass(frozen=True)
class Plan:
    """`groups` are the classes and negatives whose weights the job makes, and `previous` what it builds on.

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
    groups = group_shots(shots)
    views_per_class = min(VIEWS_PER_CLASS, _VIEWS_PER_RUN // len(groups))
    afresh = Plan(groups, None, _steps_for(len(shots)), views_per_class)
    known = previous.shots.groups_by_id() if previous else {}
    # A top that has learnt from a shot cannot unlearn it.
    any_removed = known.items() - {(shot.id, shot.group) for shot in shots}
    if previous is None or not known or any_removed or previous.training.recipe != recipe:
        return afresh
    added = [shot for shot in shots if shot.id not in known]
    if recipe.method == "published":  # The paper goes on from the last top.
        return Plan(groups, previous, _steps_for(len(added)), views_per_class)
    new_groups = group_shots(added)
    # More shots of an old class are often corrections, whose scene all classes must learn to discount.
    only_new_classes = new_groups and new_groups.keys().isdisjoint(known.values())
    grew_little = len(shots) <= (1 + _SMALL_GROWTH) * previous.training.trained_shots
    if len(groups) > LARGE_PROJECT and only_new_classes and grew_little:
        return Plan(new_groups, previous, 0, views_per_class)
    return afresh


def _steps_for(shots: int) -> int:
    return min(max(_LEAST_STEPS, round(10 * float(shots**0.6))), _MOST_STEPS)
