"""The life of a job: requested, claimed, reported on, ended. No other module changes a job's row."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, delete, select, update
from sqlalchemy.orm import Session

from geoshot.app.errors import ConflictError, NotFoundError
from geoshot.app.store import trash
from geoshot.app.store.database import find_in_project, page
from geoshot.app.store.store import Store
from geoshot.app.store.tables import (
    PENDING,
    BaseRow,
    JobRow,
    JobStatus,
    ProjectRow,
    ShotRow,
    VersionRow,
    WorkerRow,
    new_id,
    now,
)

# A job starts when no change has come for QUIET, so that a burst becomes one run, and after LONGEST_WAIT at most.
QUIET = timedelta(seconds=0.3)
LONGEST_WAIT = timedelta(seconds=1.8)
# A worker whose heartbeat is older than this counts as gone.
SILENT_AFTER = timedelta(seconds=12)
MOST_RESTARTS = 2


def request_job(session: Session, project_id: str) -> JobRow:
    """Join the project's queued job, or make one. Call it in the transaction of the change, so neither is lost alone.

    A running job is never joined, because it has read its shots already.
    """
    job = session.scalar(select(JobRow).filter_by(project_id=project_id, status="queued"))
    if job is None:
        job = JobRow(project_id=project_id, created_at=now())
        session.add(job)
    job.due_at = min(now() + QUIET, job.created_at + LONGEST_WAIT)
    session.flush()
    return job


def restart_running(session: Session, project_id: str) -> None:
    """The running job loses its attempt, and so starts again."""
    running = update(JobRow).filter_by(project_id=project_id, status="running").where(JobRow.attempt.is_not(None))
    session.execute(running.values(attempt=None, restarts=JobRow.restarts + 1))


def withdraw(session: Session, project_id: str, files: Iterable[str]) -> JobRow:
    """Request a job after shots were moved, or deleted along with their `files`. A running job starts again.

    If that happened without end, nothing would ever be published. So a job that has had its share of restarts keeps
    the files and finishes, and the requested one then trains without them.
    """
    running = select(JobRow.id).filter_by(project_id=project_id, status="running")
    spared = session.scalar(running.where(JobRow.restarts >= MOST_RESTARTS))
    if spared is None:
        restart_running(session, project_id)
    trash.add(session, files, needed_by=spared)
    return request_job(session, project_id)


def claim(store: Store, job: JobRow, device: str) -> str | None:
    """Start a new attempt, which takes the job from any other. Gives its id, or None if the job has ended."""
    # Under the project's lock, so that a change either comes before the claim or asks for another job.
    with suppress(NotFoundError), store.database.change(job.project_id) as (session, _):
        job = session.get_one(JobRow, job.id)
        if job.status in PENDING:
            job.status = "running"
            job.attempt = new_id()
            job.phase = "Starting"
            job.device = device
            job.started_at = job.started_at or now()
            job.progress = 0.0
            job.losses = []
            return job.attempt
    return None


def report_progress(store: Store, job_id: str, attempt: str, phase: str, progress: float, losses: list[Any]) -> bool:
    """False, and of no effect, if the attempt no longer has the job."""
    statement = update(JobRow).filter_by(id=job_id, attempt=attempt).returning(JobRow.id)
    with store.database.write() as session:
        return session.scalar(statement.values(phase=phase, progress=progress, losses=losses)) is not None


def has_job(session: Session, job_id: str, attempt: str) -> bool:
    return session.scalar(select(JobRow.attempt).filter_by(id=job_id)) == attempt


def succeed(session: Session, job_id: str, version: int, **fields: Any) -> None:
    _end(session, JobRow.id == job_id, "succeeded", progress=1.0, version=version, **fields)


def succeed_pending(session: Session, project_id: str, version: int) -> None:
    """For when `version` was made without a worker."""
    _end(session, JobRow.project_id == project_id, "succeeded", progress=1.0, version=version)


def cancel_pending(session: Session, project_id: str, why: str) -> None:
    _end(session, JobRow.project_id == project_id, "cancelled", note=why)


def cancel(store: Store, project_id: str, job_id: str) -> JobRow:
    with store.database.change(project_id) as (session, project):
        job = find_in_project(session, JobRow, project_id, job_id, "job")
        if job.status not in PENDING:
            how = "was cancelled" if job.status == "cancelled" else job.status
            raise ConflictError(f"The job has ended already: it {how}.")
        _end(session, JobRow.id == job_id, "cancelled", note="Cancelled on request.")
        drop_unused_base(session, project)
        return job


def fail(store: Store, project_id: str, job_id: str, why: str, attempt: str | None = None) -> bool:
    """False, and of no effect, if the job has ended or has gone on to another `attempt` than the one given."""
    with suppress(NotFoundError), store.database.change(project_id) as (session, project):
        job = find_in_project(session, JobRow, project_id, job_id, "job")
        if job.status in PENDING and attempt in (None, job.attempt):
            _end(session, JobRow.id == job_id, "failed", error=why)
            if dropped := drop_unused_base(session, project):
                _forget_options(project, dropped)
            return True
    return False


def drop_unused_base(session: Session, project: ProjectRow) -> BaseRow | None:
    """Go back to the active version's base after a job that activated nothing, and give the base that is dropped.

    Otherwise a replacement that was called off would come in with the next shot.
    """
    wanted = project.base_id
    if not session.scalar(select(JobRow.id).where(JobRow.project_id == project.id, JobRow.status.in_(PENDING))):
        project.base_id = session.get_one(VersionRow, (project.id, project.active_version)).base_id
    return None if wanted == project.base_id else session.get_one(BaseRow, wanted)


def forget_deleted_shots(session: Session, project_id: str, existing: set[str]) -> None:
    """Jobs name the shots that they left out, and those names must go when the shots do."""
    for job_id, left_out in session.execute(select(JobRow.id, JobRow.left_out).filter_by(project_id=project_id)).all():
        kept = [shot for shot in left_out if shot["id"] in existing]
        if kept != left_out:
            session.execute(update(JobRow).filter_by(id=job_id).values(left_out=kept))


def forget_old(session: Session, ended_before: datetime) -> None:
    session.execute(delete(JobRow).where(JobRow.finished_at < ended_before))


def new_shots_are_waiting(store: Store, since: datetime) -> bool:
    """Whether a job for shots that came after `since` is overdue, in any project. Then no worker is free."""
    overdue = select(JobRow.id).filter_by(status="queued").where(JobRow.due_at < now() - QUIET)
    new_shots = select(ShotRow.id).where(ShotRow.project_id == JobRow.project_id, ShotRow.created_at > since)
    with store.database.read() as session:
        return session.scalar(overdue.where(new_shots.exists())) is not None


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
        return find_in_project(session, JobRow, project_id, job_id, "job")


def list_jobs(store: Store, project_id: str, limit: int, offset: int) -> tuple[list[JobRow], int]:
    newest_first = select(JobRow).filter_by(project_id=project_id).order_by(JobRow.created_at.desc())
    with store.database.read() as session:
        return page(session, newest_first, limit, offset)


def worker_devices(store: Store) -> list[str]:
    with store.database.read() as session:
        return list(session.scalars(select(WorkerRow.device).where(WorkerRow.seen_at >= now() - SILENT_AFTER)))


def _end(session: Session, which: ColumnElement[bool], status: JobStatus, **fields: Any) -> None:
    pending = update(JobRow).where(which, JobRow.status.in_(PENDING))
    session.execute(pending.values(status=status, finished_at=now(), attempt=None, phase=None, **fields))


def _forget_options(project: ProjectRow, failed: BaseRow) -> None:
    """If --base or --backbone asked for the base that failed, the next start tries it again."""
    if project.base_option in (failed.digest, failed.starter):
        project.base_option = None
    if project.backbone_option == failed.backbone:
        project.backbone_option = None
