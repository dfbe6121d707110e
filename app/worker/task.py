"""What a job has to learn: the project as the job found it, with the shots and versions that can be used."""

import random
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from geoshot.app.errors import DamagedError
from geoshot.app.projects import versions
from geoshot.app.projects.contents import Contents, read_contents
from geoshot.app.store import damage
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ProjectRow, VersionRow
from geoshot.model.version import Recipe, Shot, VersionWeights

# Cached activations hide a damaged file. So each job also reads files at random for this long, which covers a
# small project at once and a large one in time.
_SPOT_CHECK_SECONDS = 0.1


@dataclass(frozen=True)
class Stored:
    row: VersionRow
    weights: VersionWeights | None
    damaged: bool = False


@dataclass(frozen=True)
class Task:
    """`latest` is what the job builds on: the active version, or a newer one that waits for an admin."""

    project: ProjectRow
    contents: Contents
    active: Stored
    latest: Stored

    @property
    def recipe(self) -> Recipe:
        return versions.recipe_of(self.project)

    @cached_property
    def shots(self) -> list[Shot]:
        return [shot for shot in self._wanted if shot.id not in self.contents.damaged]

    @property
    def damaged_shots(self) -> list[Shot]:
        return [shot for shot in self._wanted if shot.id in self.contents.damaged]

    @property
    def previous_weights(self) -> VersionWeights | None:
        return self.latest.weights if self.latest.row.base_id == self.project.base_id else None

    @property
    def only_retrains(self) -> bool:
        """Whether the job has no new shot, base or setting to bring into use."""
        previous = self.previous_weights
        if previous is None or previous.training.recipe != self.recipe:
            return False
        return self._memberships <= set(previous.shots.groups_by_id().items())

    def is_done_by(self, version: Stored) -> bool:
        weights = version.weights
        return (
            weights is not None
            and version.row.base_id == self.project.base_id
            and weights.training.recipe == self.recipe
            and not weights.training.retraining_due
            and self._memberships == set(weights.shots.groups_by_id().items())
            and len(self.shots) == version.row.summary["shots"]
        )

    @property
    def _memberships(self) -> set[tuple[str, str]]:
        return {(shot.id, shot.group) for shot in self.shots}

    @property
    def _wanted(self) -> list[Shot]:
        # The replacement of a damaged version goes live unasked, so it must not bring in shots that need approval.
        trainable = (None,) if self.active.damaged else (None, "for_approval")
        return [shot for shot in self.contents.shots if self.contents.held.get(shot.id) in trainable]


def read_task(store: Store, project_id: str) -> Task:
    with store.database.read() as session:
        project = session.get_one(ProjectRow, project_id)
        contents = read_contents(session, project_id)
        newest = versions.newest_number(session, project_id)
    active = latest = _read_version(store, project_id, project.active_version)
    if project.publish == "manual" and newest != project.active_version and not active.damaged:
        latest = _read_version(store, project_id, newest)
    return Task(project, _with_damage_rechecked(store, project_id, contents), active, latest)


def _read_version(store: Store, project_id: str, number: int) -> Stored:
    with suppress(DamagedError):
        return Stored(*versions.read_version(store, project_id, number))
    return Stored(versions.get_version(store, project_id, number), None, damaged=True)


def _with_damage_rechecked(store: Store, project_id: str, contents: Contents) -> Contents:
    marked = [shot for shot in contents.shots if shot.id in contents.damaged]
    restored = set(marked) - set(damage.damaged_among(store, marked))
    damage.mark(store, project_id, list(restored), damaged=False)

    unmarked = [shot for shot in contents.shots if shot.id not in contents.damaged]
    random.shuffle(unmarked)
    deadline = time.monotonic() + _SPOT_CHECK_SECONDS
    found = []
    for shot in unmarked:
        if not store.is_intact(shot):
            found.append(shot)
        if time.monotonic() > deadline:
            break
    damage.mark(store, project_id, found, damaged=True)
    damaged = contents.damaged - {shot.id for shot in restored} | {shot.id for shot in found}
    return replace(contents, damaged=damaged)
