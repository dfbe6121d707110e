"""One try at a job. It reports its progress, and learns from doing so when it has to stop."""

import logging
import math
import time
from contextlib import suppress

from geoshot.app.errors import DomainError
from geoshot.app.process.memory import is_out_of_memory
from geoshot.app.process.watchdog import watchdog
from geoshot.app.projects import jobs
from geoshot.app.store.database import OUTAGES
from geoshot.app.store.store import Store
from geoshot.app.store.tables import JobRow, now
from geoshot.model.errors import InputError
from geoshot.model.graphs.sessions import Device

logger = logging.getLogger(__name__)

_REPORT_EVERY = 0.25
# Reading the shots and training take about as long as each other. The rest is for measuring and publishing.
_SHARE_OF_A_PHASE = 0.48


class Superseded(Exception):
    """The job was cancelled, taken over by another worker, or has to start again."""


class GivingWay(Exception):
    """New shots are waiting, and this job can be done later."""


class Attempt:
    def __init__(self, store: Store, job: JobRow, attempt_id: str, device: Device) -> None:
        self.store = store
        self.job_id = job.id
        self.project_id = job.project_id
        self.id = attempt_id
        self.device = device
        self.losses: list[dict[str, float]] = []
        self.can_wait = False
        self._started = now()
        self._reported = time.monotonic()

    def progress(self, phase: str, done: float, total: float) -> None:
        phases_before = 1 if phase == "Training" else 0
        self.report(phase, (phases_before + done / total) * _SHARE_OF_A_PHASE)

    def measuring(self) -> None:
        self.report("Measuring", 2 * _SHARE_OF_A_PHASE)

    def report(self, phase: str, progress: float) -> None:
        watchdog.show_progress()
        if time.monotonic() - self._reported < _REPORT_EVERY:
            return
        with suppress(*OUTAGES):  # Training can go on without the database.
            if not jobs.report_progress(self.store, self.job_id, self.id, phase, progress, self.losses):
                raise Superseded
            if self.can_wait and jobs.new_shots_are_waiting(self.store, self._started):
                raise GivingWay
        self._reported = time.monotonic()

    def record(self, losses: dict[str, float]) -> None:
        if all(map(math.isfinite, losses.values())):  # JSON has no NaN.
            self.losses.append({name: round(value, 5) for name, value in losses.items()})

    def is_current(self) -> bool:
        with self.store.database.read() as session:
            return jobs.has_job(session, self.job_id, self.id)

    def fail(self, error: Exception) -> None:
        """Of no effect if the attempt was superseded, as when a shot was deleted under it."""
        why = str(error) if isinstance(error, InputError | DomainError) else f"{type(error).__name__}: {error}"
        if is_out_of_memory(error):
            why = f"The worker ran out of memory. {why}"
        if jobs.fail(self.store, self.project_id, self.job_id, why, self.id):
            logger.error("Job %s failed", self.job_id, exc_info=error)
