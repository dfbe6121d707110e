"""The life of a job's row: requested, claimed, reported on, ended."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from geoshot.app.errors import ConflictError, NotFoundError
from geoshot.app.store import trash
from geoshot.app.store.database import page
from geoshot.app.store.store import Store
from geoshot.app.store.tables import PENDING, JobRow, JobStatus, ProjectRow, VersionRow, WorkerRow, now

# A job starts when no change has come for QUIET, so that a burst becomes one run, and after LONGEST_WAIT at most.
QUIET = timedelta(seconds=0.3)
LONGEST_WAIT = timedelta(seconds=1.8)
# A worker whose heartbeat is older than this counts as gone.
SILENT_AFTER = timedelta(seconds=12)
MOST_RESTARTS = 2


def request_job(session: Session, project_id: str) -> JobRow:
    """Join the project's queued job, or make one. Call it in the transaction of the change, so neither is lost alone.

    A running job is never joined: it has read its shots already.
    """
    job = session.scalar(select(JobRow).where(JobRow.project_id == project_id, JobRow.status == "queued"))
    if job is None:
        session.add(job := JobRow(project_id=project_id, created_at=now()))
    job.due_at = min(now() + QUIET, job.created_at + LONGEST_WAIT)
    session.flush()
    return job


def void_attempt(session: Session, project_id: str) -> None:
    """Losing its attempt makes a running job start again."""
    running = update(JobRow).filter_by(project_id=project_id, status="running").where(JobRow.attempt.is_not(None))
    session.execute(running.values(attempt=None, restarts=JobRow.restarts + 1))


def withdraw(session: Session, project_id: str, files: Iterable[str]) -> JobRow:
    """Request a job after shots were moved, or deleted along with their `files`. A running job starts again.

    If that happened without end, nothing would ever be published. So a job that has had its share of restarts keeps
    the files and finishes, and the requested one then trains afresh.
    """
    running = select(JobRow.id).filter_by(project_id=project_id, status="running")
    spared = session.scalar(running.where(JobRow.restarts >= MOST_RESTARTS))
    if spared is None:
        void_attempt(session, project_id)
    trash.add(session, files, needed_by=spared)
    return request_job(session, project_id)


def ending(status: JobStatus, **fields: Any) -> dict[str, Any]:
    return {"status": status, "finished_at": now(), "attempt": None, "phase": None, **fields}


def cancel_pending(session: Session, project_id: str, why: str) -> None:
    pending = update(JobRow).where(JobRow.project_id == project_id, JobRow.status.in_(PENDING))
    session.execute(pending.values(ending("cancelled", note=why)))


def cancel(store: Store, project_id: str, job_id: str) -> JobRow:
    with store.database.change(project_id) as (session, project):
        job = _find(session, project_id, job_id)
        if job.status not in PENDING:
            raise ConflictError(f"The job has ended already: it {'was ' * (job.status == 'cancelled')}{job.status}.")
        session.execute(
            update(JobRow).where(JobRow.id == job_id).values(ending("cancelled", note="Cancelled on request."))
        )
        drop_unused_base(session, project)
        return job


def fail(store: Store, project_id: str, job_id: str, why: str, attempt: str | None = None) -> bool:
    """Of no effect, and false, if the job has ended or has gone on to another `attempt` than the one given."""
    with suppress(NotFoundError), store.database.change(project_id) as (session, project):
        job = _find(session, project_id, job_id)
        if job.status in PENDING and attempt in (None, job.attempt):
            session.execute(update(JobRow).filter_by(id=job_id).values(ending("failed", error=why)))
            drop_unused_base(session, project)
            return True
    return False


def drop_unused_base(session: Session, project: ProjectRow) -> None:
    """After a job that published nothing. Else a base that was called off would come in with the next shot."""
    if not session.scalar(select(JobRow.id).where(JobRow.project_id == project.id, JobRow.status.in_(PENDING))):
        project.base_id = session.get_one(VersionRow, (project.id, project.active_version)).base_id


def start(store: Store, project_id: str) -> JobRow:
    with store.database.change(project_id) as (session, _):
        return request_job(session, project_id)


def next_jobs(store: Store) -> dict[str, str]:
    """The project of each job that runs or may start, oldest first. Each project has one, so its jobs go in order."""
    pending = select(JobRow.project_id, JobRow.id).where(JobRow.status.in_(PENDING))
    first: dict[str, str] = {}
    with store.database.read() as session:
        # By status first, as the clocks of two replicas may disagree on which job is the older.
        for project_id, job_id in session.execute(pending.order_by(JobRow.status == "queued", JobRow.created_at)):
            first.setdefault(project_id, job_id)
    return {job_id: project_id for project_id, job_id in first.items()}


def get_job(store: Store, project_id: str, job_id: str) -> JobRow:
    with store.database.read() as session:
        return _find(session, project_id, job_id)


def list_jobs(store: Store, project_id: str, limit: int, offset: int) -> tuple[list[JobRow], int]:
    with store.database.read() as session:
        newest_first = select(JobRow).where(JobRow.project_id == project_id).order_by(JobRow.created_at.desc())
        return page(session, newest_first, limit, offset)


def worker_devices(store: Store) -> list[str]:
    with store.database.read() as session:
        return list(session.scalars(select(WorkerRow.device).where(WorkerRow.seen_at >= now() - SILENT_AFTER)))


def _find(session: Session, project_id: str, job_id: str) -> JobRow:
    job = session.get(JobRow, job_id)
    if job is None or job.project_id != project_id:
        raise NotFoundError(f"There is no job {job_id!r}.")
    return job
