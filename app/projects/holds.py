"""Holding shots back from predictions and training, and releasing them. `Hold` in `store/tables.py` has the reasons."""

from collections.abc import Collection

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from geoshot.app.projects import jobs
from geoshot.app.store.database import in_batches
from geoshot.app.store.store import Store
from geoshot.app.store.tables import JobRow, ProjectRow, ShotRow


def start_job(store: Store, project_id: str, release: bool) -> JobRow:
    """With `release`, the shots that were set aside count as newly posted."""
    with store.database.change(project_id) as (session, project):
        if release:
            set_aside_shots = update(ShotRow).filter_by(project_id=project_id, held="set_aside")
            session.execute(set_aside_shots.values(held="for_approval" if project.publish == "manual" else None))
        return jobs.request_job(session, project_id)


def hold_all_but(session: Session, project_id: str, learnt: Collection[str]) -> None:
    """For activating a version. A damaged shot is missing from it for another reason, and stays as it is."""
    for shot in session.scalars(select(ShotRow).filter_by(project_id=project_id)):
        if shot.id in learnt:
            shot.held = None
        elif shot.held or not shot.damaged:
            shot.held = "set_aside"


def set_aside(session: Session, shot_ids: Collection[str]) -> None:
    for shot in in_batches(session, select(ShotRow), ShotRow.id, shot_ids):
        shot.held = "set_aside"


def stop_waiting_for_approval(session: Session, project: ProjectRow) -> None:
    """For a project that goes back to publishing by itself."""
    session.execute(update(ShotRow).filter_by(project_id=project.id, held="for_approval").values(held=None))
    jobs.request_job(session, project.id)
