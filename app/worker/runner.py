"""Runs one job in the worker: reads the shots, trains, and publishes if it still may."""

import gc
import logging
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from obstore.exceptions import BaseError as StorageError
from sqlalchemy import select, update

from geoshot.app.errors import NotFoundError
from geoshot.app.process.memory import is_out_of_memory
from geoshot.app.projects import jobs
from geoshot.app.projects.jobs import ending
from geoshot.app.projects.versions import add_version, load_weights, recipe_of, shots_of
from geoshot.app.store import caches, trash
from geoshot.app.store.database import OUTAGES, patiently
from geoshot.app.store.files import version_file
from geoshot.app.store.store import Store
from geoshot.app.store.tables import PENDING, ClassRow, JobRow, ProjectRow, VersionRow, new_id, now
from geoshot.model.cores import usable_cores
from geoshot.model.errors import GpuError, InputError
from geoshot.model.graphs.encoder import Encoder
from geoshot.model.graphs.export import graphs_of
from geoshot.model.graphs.runtime import Runtime
from geoshot.model.graphs.sessions import Device
from geoshot.model.networks.backbones import load_network
from geoshot.model.scoring.fitting import make_scorer
from geoshot.model.version import Shot, VersionWeights
from geoshot.training.data.activations import torch_device
from geoshot.training.stage2.enrolment import Enroller, Outcome
from geoshot.training.stage2.quality import recall_by_class

logger = logging.getLogger(__name__)

_BASES_IN_MEMORY = 3
_REPORT_EVERY = 0.25
_NAMES_IN_SUMMARY = 20
# A job that cannot read or write a file tries again after each of these pauses, and then fails.
_PAUSES = (1.0, 4.0, 10.0)
_ON_THE_CPU = "The GPU ran out of memory or could not start the network, so this job ran on the CPU."
_FELL_BACK = "Fine-tuning did worse than the initial weights, so those were published."


class Superseded(Exception):
    """The job was cancelled, taken over by another worker, or has to start again."""


class Attempt:
    """One try at a job. Every write checks that it is still the current one."""

    def __init__(self, store: Store, job: JobRow, device: Device) -> None:
        self.store, self.job_id, self.project_id, self.id = store, job.id, job.project_id, new_id()
        self.device = device
        self.losses: list[dict[str, float]] = []
        self._reported = time.monotonic()

    def statement(self, **fields: Any) -> Any:
        return (
            update(JobRow)
            .where(JobRow.id == self.job_id, JobRow.attempt == self.id)
            .values(fields)
            .returning(JobRow.id)
        )

    def write(self, **fields: Any) -> None:
        with self.store.database.write() as session:
            if session.scalar(self.statement(**fields)) is None:
                raise Superseded

    def fail(self, error: Exception) -> None:
        """Of no effect if the attempt was superseded, as when a shot was deleted under it."""
        why = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        why = f"The worker ran out of memory. {why}" if is_out_of_memory(error) else why
        if jobs.fail(self.store, self.project_id, self.job_id, why, self.id):
            logger.error("Job %s failed", self.job_id, exc_info=error)

    def is_current(self) -> bool:
        with self.store.database.read() as session:
            return session.scalar(select(JobRow.attempt).filter_by(id=self.job_id)) == self.id

    def progress(self, phase: str, done: float, total: float) -> None:
        if time.monotonic() - self._reported >= _REPORT_EVERY:
            with suppress(*OUTAGES):  # Training can go on without the database.
                # Reading the shots and training take about as long as each other.
                self.write(phase=phase, progress=((phase == "Training") + done / total) * 0.48, losses=self.losses)
            self._reported = time.monotonic()

    def record(self, losses: dict[str, float]) -> None:
        if all(abs(value) < float("inf") for value in losses.values()):  # JSON has no NaN.
            self.losses.append({name: round(value, 5) for name, value in losses.items()})


class Runner:
    def __init__(self, store: Store, device: Device) -> None:
        self.store, self.device = store, device
        self._enrollers: OrderedDict[tuple[str, Device], Enroller] = OrderedDict()

    def enroller(self, base_id: str, device: Device) -> Enroller:
        if (key := (base_id, device)) not in self._enrollers:
            settings, base = self.store.settings, self.store.base(base_id)
            network = load_network(base)
            graphs = graphs_of(network, settings.cache_dir, device, settings.forced_precision)
            cache = caches.activation_cache(settings, base.header.trunk_id, graphs.report)
            encoder = Encoder(Runtime(graphs, device, usable_cores()), self.store.read_shot, cache)
            self._enrollers[key] = Enroller(self.store.base(base_id), network.top, encoder, settings.tmp_dir)
            if len(self._enrollers) > _BASES_IN_MEMORY:
                self._enrollers.popitem(last=False)
        self._enrollers.move_to_end(key)
        return self._enrollers[key]

    def run(self, job_id: str, owned: Callable[[], bool] = lambda: True) -> None:
        """Returns when the job has ended or is no longer `owned`. An outage of the database is the caller's."""
        device, pauses = self.device, list(_PAUSES)
        while owned() and (attempt := self._claim(job_id, device)):
            try:
                self._train(attempt)
            except OUTAGES:
                raise
            except Exception as error:
                if isinstance(error, Superseded | NotFoundError) or not attempt.is_current():
                    logger.info("Job %s: this attempt was superseded", job_id)
                elif device == "cuda" and self._cpu_may_do(error):
                    logger.warning("Job %s goes on on the CPU: %s", job_id, error)
                    self._enrollers.clear()
                    device = "cpu"
                elif isinstance(error, OSError | StorageError) and pauses:
                    logger.warning("Job %s will try again: %s", job_id, error)
                    time.sleep(pauses.pop(0))
                else:
                    attempt.fail(error)
            if self.device == "cuda":  # The API may share the GPU, and needs room for each new version.
                gc.collect()
                torch.cuda.empty_cache()

    def _cpu_may_do(self, error: Exception) -> bool:
        return is_out_of_memory(error) or (isinstance(error, GpuError) and self.store.settings.device == "auto")

    def _claim(self, job_id: str, device: Device) -> Attempt | None:
        """Takes the job from whichever attempt has it."""
        latest = time.monotonic() + jobs.LONGEST_WAIT.total_seconds()  # `due_at` is by another machine's clock.
        while True:
            with self.store.database.read() as session:
                job = session.get(JobRow, job_id)
            if job is None or job.status not in PENDING:
                return None
            if (wait := min((job.due_at - now()).total_seconds(), latest - time.monotonic())) <= 0:
                break
            time.sleep(wait)
        attempt = Attempt(self.store, job, device)
        # Under the project's lock, so that a change either comes before the claim or asks for another job.
        with suppress(NotFoundError), self.store.database.change(job.project_id) as (session, _):
            job = session.get_one(JobRow, job_id)
            if job.status in PENDING:
                job.status, job.attempt, job.phase = "running", attempt.id, "Starting"
                job.device = torch_device(device).type
                job.started_at, job.progress, job.losses = job.started_at or now(), 0.0, []
                return attempt
        return None

    def _train(self, attempt: Attempt) -> None:
        with self.store.database.read() as session:
            project = session.get_one(ProjectRow, attempt.project_id)
            active = session.get_one(VersionRow, (project.id, project.active_version))
            shots = shots_of(session, project.id)
            names = {row.id: row.name for row in session.scalars(select(ClassRow).filter_by(project_id=project.id))}
        recipe, same_base = recipe_of(project), active.base_id == project.base_id
        served = load_weights(self.store, active)
        changes = _changes(served, shots, names) | {"base_replaced": not same_base}
        if not any(changes.values()) and served and served.training.recipe == recipe:
            attempt.write(
                **ending("succeeded", progress=1.0, version=active.number, note="There was nothing new to learn.")
            )
            return
        enroller = self.enroller(project.base_id, attempt.device)
        outcome = enroller.enrol(shots, served if same_base else None, recipe, attempt.progress, attempt.record, names)
        self._publish(attempt, outcome, changes | _quality(enroller, outcome, len(shots)))

    def _publish(self, attempt: Attempt, outcome: Outcome, summary: dict[str, Any]) -> None:
        file = version_file(attempt.id)
        self.store.files.put(file, outcome.novel.to_bytes())
        notes = {_ON_THE_CPU: attempt.device != self.device, _FELL_BACK: summary["shots"] and not outcome.fine_tuned}
        note = " ".join(text for text, applies in notes.items() if applies) or None

        def commit() -> int | None:
            """The version's number, or None if the attempt was superseded."""
            with suppress(NotFoundError), self.store.database.change(attempt.project_id) as (session, project):
                done = ending("succeeded", progress=1.0, losses=attempt.losses, note=note)
                if session.scalar(attempt.statement(**done)):
                    add_version(session, project, attempt.job_id, file, summary, self.store.settings.kept_versions)
                    session.get_one(JobRow, attempt.job_id).version = project.active_version
                # Not from the above: this may be the repeat of a commit that went through unanswered.
                return session.scalar(select(VersionRow.number).filter_by(project_id=project.id, file=file))
            return None

        if (number := patiently(commit)) is None:
            self.store.files.delete([file])
            raise Superseded
        trash.empty(self.store)
        logger.info("Job %s published version %d", attempt.job_id, number)


def _changes(served: VersionWeights | None, shots: list[Shot], names: dict[str, str]) -> dict[str, Any]:
    before = set(served.shots.groups_by_id().items()) if served else set()
    after = {(shot.id, shot.group) for shot in shots}
    old_classes = set(served.classes.ids[~served.classes.negative].tolist()) if served else set()
    classes = {shot.label for shot in shots if shot.label}
    touched = sorted({names[group] for _, group in before ^ after if group in names})
    return {
        "shots_added": len(after - before),
        "shots_removed": len(before - after),
        "classes_added": len(classes - old_classes),
        "classes_removed": len(old_classes - classes),
        "changed_classes": touched[:_NAMES_IN_SUMMARY],
    }


def _quality(enroller: Enroller, outcome: Outcome, shots: int) -> dict[str, Any]:
    recall = recall_by_class(outcome.novel)
    measured = [value for value in recall.values() if value is not None]
    return {
        "classes": len(recall),
        "shots": shots,
        "method": outcome.novel.training.recipe.method,
        "fine_tuned": outcome.fine_tuned,
        "continued": outcome.continued,
        "threshold": max(0, make_scorer(enroller.base_classes, outcome.novel).calibration.threshold),
        "anchors_changed": outcome.anchors_changed,
        "mean_recall": sum(measured) / len(measured) if measured else None,
        "recall": recall,
    }
