"""Decides what one run of stage 2 trains on, where it starts and how long it takes."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from geoshot.model.novel import Novel, Recipe, Shot
from geoshot.model.vectors import Floats
from geoshot.training.augment import VIEWS_PER_CLASS, views_per_shot
from geoshot.training.initial import group_shots

# In a larger project a run takes the changed classes and fills up with others. The rest keep their weights.
CLASSES_PER_RUN = 96
_VIEWS_PER_RUN = 8000
_VIEWS_PER_NEGATIVE = 4
_LEAST_STEPS, _MOST_STEPS = 16, 2000


@dataclass(frozen=True)
class Plan:
    """`previous` is None when the run starts from the base top. `keep` is the share of its training that is kept."""

    groups: dict[str, list[Shot]]
    changed: list[str]
    previous: Novel | None
    steps: int
    keep: float

    def views(self, groups: list[str]) -> list[int]:
        """How many views each shot of these groups gets."""
        per_class = min(VIEWS_PER_CLASS, _VIEWS_PER_RUN // max(1, len(self.changed)))
        return [
            views_per_shot(len(self.groups[group]), per_class if shot.label else min(per_class, _VIEWS_PER_NEGATIVE))
            for group in groups
            for shot in self.groups[group]
        ]

    def working_set(self, changed_prototypes: Callable[[], Floats]) -> list[str]:
        """The changed classes, their nearest neighbours, and the classes that have waited longest."""
        if self.previous is None or len(self.groups) <= CLASSES_PER_RUN:
            return list(self.groups)
        classes, chosen = self.previous.classes, dict.fromkeys(self.changed)
        room = max(CLASSES_PER_RUN - len(chosen), CLASSES_PER_RUN // 2)
        nearness = (classes.prototypes @ changed_prototypes().T).max(1, initial=-1)
        waited = sorted(range(len(nearness)), key=lambda row: (classes.trained_in[row], random.random()))
        for order in (np.argsort(-nearness), waited):
            others = [str(classes.ids[row]) for row in order if classes.ids[row] not in chosen]
            chosen |= dict.fromkeys(others[: room // 2])
        return list(chosen)


def make_plan(shots: list[Shot], previous: Novel | None, recipe: Recipe) -> Plan:
    known = previous.shots.groups_by_id() if previous else {}
    # A top that has learnt from a shot cannot unlearn it.
    if previous and (previous.fit.recipe != recipe or known.items() - {(shot.id, shot.group) for shot in shots}):
        previous, known = None, {}
    new = [shot for shot in shots if shot.id not in known]
    groups, steps = group_shots(shots), max(_LEAST_STEPS, _steps_for(len(new)))
    keep = 1.0
    if known and len(groups) <= CLASSES_PER_RUN and recipe.method != "published":
        # Many short runs would add up to overtraining, so each gives back what a single run would not have done.
        keep = float(np.clip((_steps_for(len(shots)) - steps) / _steps_for(len(known)), 0.25, 1))
    return Plan(groups, list(group_shots(new)), previous if known else None, steps, keep)


def _steps_for(shots: int) -> int:
    return min(round(10 * float(shots**0.6)), _MOST_STEPS)
