"""Storing, reading, listing and activating versions."""

import hashlib
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from geoshot.app.errors import DamagedError, GoneError, NotFoundError
from geoshot.app.projects import holds, jobs
from geoshot.app.store import trash
from geoshot.app.store.database import page
from geoshot.app.store.files import version_file
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ProjectRow, VersionRow
from geoshot.model.version import Recipe, VersionWeights


class StoredWeights(NamedTuple):
    file: str
    digest: str


def recipe_of(project: ProjectRow) -> Recipe:
    return Recipe(method=project.method, flip=project.flip)


def save_weights(store: Store, file_id: str, weights: VersionWeights) -> StoredWeights:
    data = weights.to_bytes()
    store.files.put(version_file(file_id), data)
    return StoredWeights(version_file(file_id), hashlib.sha256(data).hexdigest())


def load_weights(store: Store, version: VersionRow) -> VersionWeights | None:
    """None if the version has learnt nothing."""
    subject = f"Version {version.number}"
    damaged = DamagedError(f"{subject} is damaged. Its shots are safe, and a new version can be trained from them.")
    if version.damaged:
        raise damaged
    if version.file is None:
        return None
    data = store.read_checked(version.file, version.digest, subject)
    try:
        weights = VersionWeights.from_bytes(data)
    except SafetensorError, KeyError, ValueError:
        raise damaged from None
    if version.digest is None and not _is_plausible(weights):
        raise damaged
    return weights


def mark_damaged(store: Store, version: VersionRow) -> bool:
    """Have an active version built again. False if its file was in truth replaced or pruned after the row was read."""
    if version.damaged:
        return True
    with store.database.change(version.project_id) as (session, project):
        stored = session.get_one(VersionRow, (version.project_id, version.number))
        if stored.file != version.file:
            return False
        stored.damaged = True
        if project.active_version == version.number:
            jobs.request_job(session, project.id)
        return True


def add_version(
    session: Session, project: ProjectRow, job_id: str, weights: StoredWeights | None, summary: dict[str, Any]
) -> int:
    """Gives its number. It is not yet active."""
    number = newest_number(session, project.id) + 1
    row = VersionRow(project_id=project.id, number=number, base_id=project.base_id, job_id=job_id, summary=summary)
    if weights:
        row.file = weights.file
        row.digest = weights.digest
    session.add(row)
    return number


def prune(session: Session, project: ProjectRow, kept: int) -> None:
    """Only the `kept` newest versions and the active one keep their files."""
    unpruned = select(VersionRow).filter_by(project_id=project.id, pruned=False)
    is_old = VersionRow.number <= newest_number(session, project.id) - kept
    for version in session.scalars(unpruned.where(is_old, VersionRow.number != project.active_version)):
        give_up(session, version)


def give_up(session: Session, version: VersionRow) -> None:
    """It stays in the list, but can no longer be activated."""
    drop_file(session, version)
    version.pruned = True
    version.summary = {name: value for name, value in version.summary.items() if name != "recall"}


def drop_file(session: Session, version: VersionRow) -> None:
    if version.file:
        trash.add(session, [version.file])
    version.file = None
    version.digest = None


def newest_number(session: Session, project_id: str) -> int:
    return session.scalar(select(func.max(VersionRow.number)).filter_by(project_id=project_id)) or 0


def find_version(session: Session, project_id: str, number: int) -> VersionRow:
    version = session.get(VersionRow, (project_id, number))
    if version is None:
        raise NotFoundError(f"There is no version {number}.")
    if version.pruned:
        raise GoneError(f"Version {number} is no longer stored: only the newest are kept (GEOSHOT_KEPT_VERSIONS).")
    return version


def get_version(store: Store, project_id: str, number: int) -> VersionRow:
    with store.database.read() as session:
        return find_version(session, project_id, number)


def read_version(store: Store, project_id: str, number: int) -> tuple[VersionRow, VersionWeights | None]:
    """A version that turns out to be damaged is marked as such, and then raises."""
    while True:
        version = get_version(store, project_id, number)
        try:
            return version, load_weights(store, version)
        except DamagedError:
            if mark_damaged(store, version):
                raise


def list_versions(store: Store, project_id: str, limit: int, offset: int) -> tuple[list[VersionRow], int]:
    newest_first = select(VersionRow).filter_by(project_id=project_id).order_by(VersionRow.number.desc())
    with store.database.read() as session:
        return page(session, newest_first, limit, offset)


def activate(store: Store, project_id: str, number: int) -> VersionRow:
    """The shots that the version has learnt are released, and all others are held. None is lost."""
    version, weights = read_version(store, project_id, number)
    store.base(version.base_id)  # Raises if that is damaged, before the project is put on it.
    with store.database.change(project_id) as (session, project):
        version = find_version(session, project_id, number)
        jobs.cancel_pending(session, project_id, f"Version {number} was activated.")
        holds.hold_all_but(session, project_id, shot_ids_of(weights))
        project.active_version = number
        project.base_id = version.base_id
        return version


def shot_ids_of(weights: VersionWeights | None) -> set[str]:
    return set(weights.shots.ids.tolist()) if weights else set()


def _is_plausible(weights: VersionWeights) -> bool:
    """For a version of 0.1.0, which has no digest. Overwritten bytes leave tables ragged, or numbers not finite."""
    for table in (weights.classes, weights.shots):
        if len({len(getattr(table, column.name)) for column in fields(table)}) > 1:
            return False
    arrays: list[Any] = [weights.classes.weights, weights.classes.prototypes, weights.shots.after]
    arrays += weights.top.values()
    return all(np.isfinite(array).all() for array in arrays)
