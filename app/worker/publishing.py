"""Stores a trained version, and activates it unless it is clearly worse or has to wait for an admin."""

import logging
from contextlib import suppress
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from geoshot.app.errors import DamagedError, NotFoundError
from geoshot.app.projects import holds, jobs, versions
from geoshot.app.serving.joining import join_as_if_activated
from geoshot.app.serving.loaded import LoadedVersion
from geoshot.app.serving.quality.comparing import why_worse
from geoshot.app.serving.quality.measuring import Measurement, features_of_tests, measure
from geoshot.app.store import trash
from geoshot.app.store.database import in_batches, patiently
from geoshot.app.store.files import version_file
from geoshot.app.store.tables import ProjectRow, ShotRow, VersionRow
from geoshot.app.worker.attempt import Attempt, Superseded
from geoshot.app.worker.task import Task
from geoshot.app.worker.workbench import Workbench
from geoshot.model.version import VersionWeights

logger = logging.getLogger(__name__)

_WAITS = "It waits for an admin to activate it."
_SET_ASIDE = "The shots that it added are held."


def try_on_test_photos(
    bench: Workbench, attempt: Attempt, task: Task, weights: VersionWeights
) -> tuple[dict[str, Any], str | None]:
    """What this adds to the new version's summary, and why it is clearly worse than the active one, if it is."""
    if not task.contents.tests:
        return {}, None

    def opened(number: int, file: str | None, base_id: str, weights: VersionWeights | None) -> LoadedVersion:
        if file and bench.last_measured and bench.last_measured.file == file:
            return bench.last_measured
        return LoadedVersion.open(number, file, bench.trainable(base_id, attempt.device).base, weights, task.recipe)

    def measured(version: LoadedVersion) -> tuple[Measurement, float]:
        # The long part comes first and by itself, so that it can report progress.
        features_of_tests(attempt.store, task.project.id, version, task.contents, attempt.measuring)
        snapshot = join_as_if_activated(attempt.store, task.project, version, task.contents)
        return measure(attempt.store, snapshot), snapshot.threshold

    candidate = opened(-1, version_file(attempt.id), task.project.base_id, weights)
    new, new_threshold = measured(candidate)
    worse = None
    if not task.active.damaged:
        active = task.active.row
        with suppress(DamagedError):  # Anything is better than a version whose base is lost.
            old = measured(opened(active.number, active.file, active.base_id, task.active.weights))
            worse = why_worse(*old, new, new_threshold)
    bench.last_measured = candidate
    summary: dict[str, Any] = {"tested": {"photos": len(new.photos), **new.verdicts(new_threshold).counts()}}
    if task.project.max_error is not None:
        summary["threshold"] = new_threshold
    return summary, worse


def publish(
    attempt: Attempt, task: Task, weights: VersionWeights, summary: dict[str, Any], worse: str | None, notes: list[str]
) -> None:
    store = attempt.store
    stored = versions.save_weights(store, attempt.id, weights)

    def add_version(session: Session, project: ProjectRow) -> None:
        why_not = _why_not_activated(project, task, worse)
        number = versions.add_version(session, project, attempt.job_id, stored, summary | {"not_activated": why_not})
        remarks = [*notes, f"Version {number} was not activated. {why_not}"] if why_not else notes
        end_job(session, attempt, task, number, " ".join(remarks) or None)
        if why_not is None:
            project.active_version = number
        if why_not and project.publish == "auto":
            learnt_before = versions.shot_ids_of(task.active.weights)
            holds.set_aside(session, versions.shot_ids_of(weights) - learnt_before)
            jobs.drop_unused_base(session, project)
        elif weights.training.retraining_due or (task.active.damaged and "for_approval" in task.contents.held.values()):
            jobs.request_job(session, project.id)
        versions.prune(session, project, store.settings.kept_versions)
        # A job that has restarted too often finishes even with shots that were deleted under it.
        if len(in_batches(session, select(ShotRow.id), ShotRow.id, versions.shot_ids_of(weights))) < len(task.shots):
            trash.request_erasure(session, project.id)

    def commit() -> int | None:
        """The version's number, or None if the attempt was superseded."""
        with suppress(NotFoundError), store.database.change(attempt.project_id) as (session, project):
            if jobs.has_job(session, attempt.job_id, attempt.id):
                add_version(session, project)
            # Read back, as this may be the repeat of a commit that went through unanswered.
            return session.scalar(select(VersionRow.number).filter_by(project_id=project.id, file=stored.file))
        return None

    number = patiently(commit)
    if number is None:
        store.files.delete([stored.file])
        raise Superseded
    trash.empty(store)
    logger.info("Job %s published version %d", attempt.job_id, number)


def end_without_version(attempt: Attempt, task: Task, number: int, note: str, do_later: bool = False) -> None:
    with attempt.store.database.change(attempt.project_id) as (session, _):
        if not jobs.has_job(session, attempt.job_id, attempt.id):
            raise Superseded
        end_job(session, attempt, task, number, note)
        if do_later:
            jobs.request_job(session, attempt.project_id)


def end_job(session: Session, attempt: Attempt, task: Task, number: int, note: str | None) -> None:
    damaged = in_batches(session, select(ShotRow), ShotRow.id, [shot.id for shot in task.damaged_shots])
    left_out = [{"id": shot.id, "filename": shot.filename} for shot in damaged]
    jobs.succeed(session, attempt.job_id, number, losses=attempt.losses, note=note, left_out=left_out)


def _why_not_activated(project: ProjectRow, task: Task, worse: str | None) -> str | None:
    if task.active.damaged:
        return None
    if project.publish == "manual":
        return f"{worse} {_WAITS}" if worse else _WAITS
    has_new_shots = {shot.id for shot in task.shots} - versions.shot_ids_of(task.active.weights)
    return f"{worse} {_SET_ASIDE}" if worse and has_new_shots else worse
