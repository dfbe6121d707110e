"""Runs one job in the worker: claims it, trains, publishes, and decides what to do after each kind of failure."""

import gc
import logging
import time
from collections.abc import Callable

import torch
from obstore.exceptions import BaseError as StorageError

from geoshot.app.errors import DamagedError, NotFoundError
from geoshot.app.process.memory import is_out_of_memory
from geoshot.app.projects import jobs
from geoshot.app.store import damage
from geoshot.app.store.database import OUTAGES
from geoshot.app.store.store import Store
from geoshot.app.store.tables import PENDING, JobRow, now
from geoshot.app.worker import publishing
from geoshot.app.worker.attempt import Attempt, GivingWay, Superseded
from geoshot.app.worker.summary import summarise
from geoshot.app.worker.task import Task, read_task
from geoshot.app.worker.workbench import Workbench
from geoshot.model.errors import GpuError
from geoshot.model.graphs.sessions import Device
from geoshot.training.data.activations import torch_device
from geoshot.training.stage2.plan import LARGE_PROJECT

logger = logging.getLogger(__name__)

# A job that cannot read or write a file tries again after each of these pauses, and then fails.
_PAUSES = (1.0, 4.0, 10.0)
_ON_THE_CPU = "The GPU ran out of memory or could not start the network, so this job ran on the CPU."
_FELL_BACK = "Fine-tuning did worse than the initial weights, so those were published."
_GAVE_WAY = "The change applies already. Retraining gave way to new shots, and a later job does it."


class Runner:
    def __init__(self, store: Store, device: Device) -> None:
        self.store = store
        self.device = device
        self.bench = Workbench(store)

    def run(self, job_id: str, owned: Callable[[], bool] = lambda: True) -> None:
        """Returns when the job has ended or is no longer `owned`. An outage of the database is the caller's."""
        device = self.device
        pauses = list(_PAUSES)
        while owned() and (attempt := self._claim(job_id, device)):
            try:
                self._carry_out(attempt)
            except OUTAGES:
                raise
            except Exception as error:
                if isinstance(error, Superseded | NotFoundError) or not attempt.is_current():
                    logger.info("Job %s: this attempt was superseded", job_id)
                elif device == "cuda" and self._cpu_may_do(error):
                    logger.warning("Job %s goes on on the CPU: %s", job_id, error)
                    self.bench.clear()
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
        """Waits until the job is due. None if it has ended."""
        # `due_at` is by another machine's clock, so the wait has a limit of its own.
        deadline = time.monotonic() + jobs.LONGEST_WAIT.total_seconds()
        while True:
            with self.store.database.read() as session:
                job = session.get(JobRow, job_id)
            if job is None or job.status not in PENDING:
                return None
            wait = min((job.due_at - now()).total_seconds(), deadline - time.monotonic())
            if wait <= 0:
                break
            time.sleep(wait)
        attempt_id = jobs.claim(self.store, job, torch_device(device).type)
        return Attempt(self.store, job, attempt_id, device) if attempt_id else None

    def _carry_out(self, attempt: Attempt) -> None:
        task = read_task(self.store, attempt.project_id)
        for version in (task.active, task.latest):
            if task.is_done_by(version):
                return publishing.end_without_version(
                    attempt, task, version.row.number, "There was nothing new to learn."
                )
        attempt.can_wait = task.only_retrains and len({shot.group for shot in task.shots}) > LARGE_PROJECT
        try:
            self._train(attempt, task)
        except GivingWay:
            publishing.end_without_version(attempt, task, task.active.row.number, _GAVE_WAY, do_later=True)
        except DamagedError:
            # All are checked at once, or each damaged shot would cost an attempt. The next one leaves them out.
            damaged = damage.damaged_among(self.store, task.shots)
            if not damaged:
                raise
            damage.mark(self.store, attempt.project_id, damaged, damaged=True)

    def _train(self, attempt: Attempt, task: Task) -> None:
        trainable = self.bench.trainable(task.project.base_id, attempt.device)
        outcome = trainable.enroller.enrol(
            task.shots, task.previous_weights, task.recipe, attempt.progress, attempt.record, task.contents.names
        )
        tested, worse = publishing.try_on_test_photos(self.bench, attempt, task, outcome.novel)
        summary = summarise(task, trainable.base.classes, outcome) | tested
        notes = []
        if attempt.device != self.device:
            notes.append(_ON_THE_CPU)
        if task.shots and not outcome.fine_tuned:
            notes.append(_FELL_BACK)
        publishing.publish(attempt, task, outcome.novel, summary, worse, notes)
