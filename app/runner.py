"""Runs one job in the worker: reads the shots, trains, and publishes if it still may."""

import logging
import time
from collections import OrderedDict
from contextlib import suppress
from typing import Any

from sqlalchemy import select, update

from geoshot.app import caches
from geoshot.app.errors import ApiError
from geoshot.app.jobs import drop_unused_base, ending
from geoshot.app.storage import version_file
from geoshot.app.store import Store
from geoshot.app.tables import PENDING, ClassRow, JobRow, ProjectRow, VersionRow, new_id, now
from geoshot.app.versions import add_version, load_novel, recipe_of, shots_of
from geoshot.model.backbones import load_network
from geoshot.model.cores import usable_cores
from geoshot.model.errors import InputError
from geoshot.model.export import graphs_of
from geoshot.model.novel import Novel, Shot
from geoshot.model.runtime import Runtime
from geoshot.model.sessions import Device
from geoshot.training.activations import torch_device
from geoshot.training.calibration import make_scorer
from geoshot.training.encoder import Encoder
from geoshot.training.enrolment import Enroller, Outcome
from geoshot.training.quality import recall_by_class

logger = logging.getLogger(__name__)

_BASES_IN_MEMORY = 3
_REPORT_EVERY = 0.25
_NAMES_IN_SUMMARY = 20


class Superseded(Exception):
    """The job was cancelled, taken over by another worker, or has to start again."""


class Attempt:
    """One try at a job. Every write checks that it is still the current one."""

    def __init__(self, store: Store, job: JobRow) -> None:
        self.store, self.job_id, self.project_id, self.id = store, job.id, job.project_id, new_id()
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
        with suppress(ApiError), self.store.database.change(self.project_id) as (session, project):
            if session.scalar(self.statement(**ending("failed", error=why))):
                drop_unused_base(session, project)
                logger.error("Job %s failed", self.job_id, exc_info=error)

    def progress(self, phase: str, done: float, total: float) -> None:
        if time.monotonic() - self._reported >= _REPORT_EVERY:
            # Reading the shots and training take about as long as each other.
            self.write(phase=phase, progress=((phase == "Training") + done / total) * 0.48, losses=self.losses)
            self._reported = time.monotonic()

    def record(self, losses: dict[str, float]) -> None:
        if all(abs(value) < float("inf") for value in losses.values()):  # JSON has no NaN.
            self.losses.append({name: round(value, 5) for name, value in losses.items()})


class Runner:
    def __init__(self, store: Store, device: Device) -> None:
        self.store, self.device = store, device
        self._enrollers: OrderedDict[str, Enroller] = OrderedDict()

    def enroller(self, base_id: str) -> Enroller:
        if base_id not in self._enrollers:
            settings, base = self.store.settings, self.store.base(base_id)
            network = load_network(base)
            graphs = graphs_of(network, settings.cache_dir, self.device, settings.forced_precision)
            cache = caches.activation_cache(settings, base.header.trunk_id, graphs.report)
            encoder = Encoder(Runtime(graphs, self.device, usable_cores()), self.store.read_shot, cache)
            self._enrollers[base_id] = Enroller(base, network.top, encoder, settings.tmp_dir)
            if len(self._enrollers) > _BASES_IN_MEMORY:
                self._enrollers.popitem(last=False)
        self._enrollers.move_to_end(base_id)
        return self._enrollers[base_id]

    def run(self, job_id: str) -> None:
        """Returns when the job has ended or belongs to another worker."""
        takeover = True
        while attempt := self._claim(job_id, takeover):
            takeover = False
            try:
                self._train(attempt)
            except (Superseded, ApiError):
                logger.info("Job %s: this attempt was superseded", job_id)
            except Exception as error:
                attempt.fail(error)

    def _claim(self, job_id: str, takeover: bool) -> Attempt | None:
        while True:
            with self.store.database.read() as session:
                job = session.get(JobRow, job_id)
            if job is None or job.status not in PENDING:
                return None
            if (wait := (job.due_at - now()).total_seconds()) <= 0:
                break
            time.sleep(wait)
        attempt = Attempt(self.store, job)
        # Under the project's lock, so that a change either comes before the claim or asks for another job.
        with self.store.database.change(job.project_id) as (session, _):
            job = session.get_one(JobRow, job_id)
            if job.status not in PENDING or (job.attempt is not None and not takeover):
                return None
            job.status, job.attempt, job.phase = "running", attempt.id, "Starting"
            job.device = torch_device(self.device).type
            job.started_at, job.progress, job.losses = job.started_at or now(), 0.0, []
        return attempt

    def _train(self, attempt: Attempt) -> None:
        with self.store.database.read() as session:
            project = session.get_one(ProjectRow, attempt.project_id)
            active = session.get_one(VersionRow, (project.id, project.active_version))
            shots = shots_of(session, project.id)
            names = {row.id: row.name for row in session.scalars(select(ClassRow).filter_by(project_id=project.id))}
        recipe, same_base = recipe_of(project), active.base_id == project.base_id
        served = load_novel(self.store, active)
        changes = _changes(served, shots, names) | {"base_replaced": not same_base}
        if not any(changes.values()) and served and served.fit.recipe == recipe:
            attempt.write(
                **ending("succeeded", progress=1.0, version=active.number, note="There was nothing new to learn.")
            )
            return
        enroller = self.enroller(project.base_id)
        outcome = enroller.enrol(shots, served if same_base else None, recipe, attempt.progress, attempt.record, names)
        self._publish(attempt, outcome, changes | _quality(enroller, outcome, len(shots)))

    def _publish(self, attempt: Attempt, outcome: Outcome, summary: dict[str, Any]) -> None:
        file = version_file(attempt.id)
        self.store.files.put(file, outcome.novel.to_bytes())
        fell_back = summary["shots"] and not outcome.fine_tuned
        note = "Fine-tuning did worse than the initial weights, so those were published." if fell_back else None
        with self.store.database.change(attempt.project_id) as (session, project):
            done = ending("succeeded", progress=1.0, losses=attempt.losses, note=note)
            if current := session.scalar(attempt.statement(**done)) is not None:
                unused = add_version(session, project, attempt.job_id, file, summary, self.store.settings.kept_versions)
                session.get_one(JobRow, attempt.job_id).version = project.active_version
        self.store.files.delete(unused if current else [file])
        if not current:
            raise Superseded
        logger.info("Job %s published version %d of %s", attempt.job_id, project.active_version, project.name)


def _changes(served: Novel | None, shots: list[Shot], names: dict[str, str]) -> dict[str, Any]:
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
        "method": outcome.novel.fit.recipe.method,
        "fine_tuned": outcome.fine_tuned,
        "continued": outcome.continued,
        "threshold": max(0, make_scorer(enroller.reference, outcome.novel).calibration.threshold),
        "anchors_changed": outcome.anchors_changed,
        "mean_recall": sum(measured) / len(measured) if measured else None,
        "recall": recall,
    }
