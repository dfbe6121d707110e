"""Publishing, listing and activating versions."""

from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from geoshot.app.errors import GoneError, NotFoundError
from geoshot.app.projects import jobs
from geoshot.app.store import trash
from geoshot.app.store.database import page
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ProjectRow, ShotRow, VersionRow
from geoshot.model.version import Recipe, Shot, VersionWeights


def recipe_of(project: ProjectRow) -> Recipe:
    return Recipe(method=project.method, flip=project.flip)


def shots_of(session: Session, project_id: str) -> list[Shot]:
    columns = select(ShotRow.id, ShotRow.class_id, ShotRow.digest).where(ShotRow.project_id == project_id)
    return [Shot(*row) for row in session.execute(columns.order_by(ShotRow.position))]


def load_weights(store: Store, version: VersionRow) -> VersionWeights | None:
    return VersionWeights.from_bytes(store.files.get(version.file)) if version.file else None


def add_version(
    session: Session, project: ProjectRow, job_id: str, file: str | None, summary: dict[str, Any], kept: int
) -> None:
    """Make it the active one. The versions that this pushes out of the `kept` newest go to the trash."""
    newest = session.scalar(select(func.max(VersionRow.number)).where(VersionRow.project_id == project.id)) or 0
    project.active_version = number = newest + 1
    session.add(
        VersionRow(
            project_id=project.id, number=number, base_id=project.base_id, job_id=job_id, file=file, summary=summary
        )
    )
    old = select(VersionRow).filter_by(project_id=project.id, pruned=False).where(VersionRow.number <= number - kept)
    for version in session.scalars(old):
        trash.add(session, filter(None, [version.file]))
        version.file, version.pruned = None, True
        version.summary = {name: value for name, value in version.summary.items() if name != "recall"}


def find_version(session: Session, project_id: str, number: int) -> VersionRow:
    version = session.get(VersionRow, (project_id, number))
    if version is None:
        raise NotFoundError(f"There is no version {number}.")
    if version.pruned:
        raise GoneError(f"Version {number} is no longer stored: only the newest are kept (GEOSHOT_KEPT_VERSIONS).")
    return version


def list_versions(store: Store, project_id: str, limit: int, offset: int) -> tuple[list[VersionRow], int]:
    with store.database.read() as session:
        newest_first = select(VersionRow).where(VersionRow.project_id == project_id).order_by(VersionRow.number.desc())
        return page(session, newest_first, limit, offset)


def activate(store: Store, project_id: str, number: int) -> VersionRow:
    """No shot is touched: classes that the version lacks are served from their initial weights."""
    with store.database.change(project_id) as (session, project):
        version = find_version(session, project_id, number)
        jobs.cancel_pending(session, project_id, f"Version {number} was activated.")
        project.active_version, project.base_id = number, version.base_id
        return version
