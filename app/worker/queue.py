"""The worker process: hands jobs to DBOS, runs them, and takes over from workers that have gone silent."""

import itertools
import logging
import os
import signal
import socket
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from filelock import FileLock, Timeout
from sqlalchemy import select

from geoshot.app.admin_key import folder_id
from geoshot.app.process import memory
from geoshot.app.process.background import logged, repeat
from geoshot.app.process.watchdog import watchdog
from geoshot.app.projects import jobs
from geoshot.app.settings import Settings
from geoshot.app.store import caches
from geoshot.app.store.database import POSTGRESQL_TIMEOUTS, patiently
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ProjectRow, now
from geoshot.app.worker import housekeeping
from geoshot.app.worker.heartbeat import INTERVAL, Heartbeat
from geoshot.model.cores import usable_cores
from geoshot.model.graphs.devices import choose_device

logger = logging.getLogger(__name__)

_RECOVERY_ATTEMPTS = 3
_POLL = 0.1
_QUEUE = "enrolment"
# A frozen worker must lose its locks before another comes to take over.
_LONGEST_STALL = 10


class Worker:
    def __init__(self, store: Store) -> None:
        import torch
        from dbos import DBOS, DBOSPortableJSONSerializer

        from geoshot.app.worker.runner import Runner

        torch.set_num_threads(usable_cores())
        self.store = store
        self.device = choose_device(store.settings.device)
        self.id, self._slot = _take_identity(store.settings)
        self.runner = Runner(store, self.device)
        self._dispatched: set[str] = set()
        self.heartbeat = Heartbeat(store, self.id, self.device)
        # DBOS polls without pause, which would keep taking SQLite's one write lock from the shots.
        own_file = f"sqlite:///{store.database.sqlite_file.with_name('queue.db')}"
        self.dbos = DBOS(
            config={
                "name": "geoshot",
                "system_database_url": own_file if store.database.is_sqlite else store.settings.database,
                "db_engine_kwargs": None if store.database.is_sqlite else {"connect_args": dict(POSTGRESQL_TIMEOUTS)},
                "sys_db_idle_transaction_timeout_sec": _LONGEST_STALL,
                # The default follows the code, and would strand running jobs at each upgrade.
                "application_version": "1",
                "executor_id": self.id,
                "serializer": DBOSPortableJSONSerializer(),
                "use_listen_notify": False,
                "log_level": "WARNING",
            }
        )

        @DBOS.step(name="run")
        def step(job_id: str) -> None:
            with watchdog.kill_if_stuck():
                patiently(lambda: self.runner.run(job_id, lambda: self._owns(job_id)))

        @DBOS.workflow(name="enrol", max_recovery_attempts=_RECOVERY_ATTEMPTS)
        def enrol(job_id: str) -> None:
            step(job_id)

        self._workflow = enrol

    def launch(self) -> None:
        self.dbos.launch()
        self._queue = self.dbos.register_queue(_QUEUE, worker_concurrency=1, polling_interval_sec=_POLL)

    def serve(self) -> None:
        from geoshot.training.data.activations import torch_device

        patiently(self.heartbeat.beat)
        repeat(self.heartbeat.beat, INTERVAL.total_seconds())
        logged(self._load_first_base)
        self.launch()
        logger.info("The worker is ready, and trains on %s as %s", torch_device(self.device), self.id)
        repeat(self.dispatch, _POLL)
        repeat(self.rescue, 1)
        repeat(lambda: housekeeping.sweep(self.store), 2)
        repeat(self.tidy, 3600)
        caches.keep_tidy(self.store)
        memory.keep_giving_back()
        if health_file := self.store.settings.health_file:
            repeat(health_file.touch, 2)

    def _load_first_base(self) -> None:
        with self.store.database.read() as session:
            first_base = session.scalar(select(ProjectRow.base_id).order_by(ProjectRow.created_at))
        if first_base:
            self.runner.bench.trainable(first_base, self.device)

    def _owns(self, job_id: str) -> bool:
        workflow = self.dbos.get_workflow_status(job_id)
        return workflow is not None and (workflow.status, workflow.executor_id) == ("PENDING", self.id)

    def dispatch(self) -> None:
        """A job's row is its outbox entry. Its id is the workflow's, so handing it over twice does no harm."""
        from dbos import SetWorkflowID

        due = jobs.next_jobs(self.store)
        self._dispatched &= due.keys()
        for job_id in due:
            if job_id not in self._dispatched:
                with SetWorkflowID(job_id):
                    self._queue.enqueue(self._workflow, job_id)
                self._dispatched.add(job_id)

    def rescue(self) -> None:
        """DBOS has no heartbeat of its own, and it does not tell a job's row when it gives up."""
        for job_id, project_id in jobs.next_jobs(self.store).items():
            workflow = self.dbos.get_workflow_status(job_id)
            if workflow is None:
                self._dispatched.discard(job_id)
            elif workflow.status == "PENDING" and self.heartbeat.is_gone(workflow.executor_id or ""):
                logger.warning("Job %s is taken from a worker that has gone silent", job_id)
                self.dbos.recover_workflows([workflow.executor_id or ""])
            elif workflow.status in ("ERROR", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"):
                why = workflow.error or "The worker died or hung each time that it ran this job. Is memory short?"
                jobs.fail(self.store, project_id, job_id, str(why))
            elif workflow.status in ("SUCCESS", "CANCELLED") and job_id in jobs.next_jobs(self.store):
                self.dbos.delete_workflow(job_id)  # The queue is ahead of the row, as after a restore. Start afresh.

    def tidy(self) -> None:
        housekeeping.tidy(self.store)
        before = (now() - housekeeping.GRACE).isoformat()
        old = {w.workflow_id for w in self.dbos.list_workflows(end_time=before, load_input=False, load_output=False)}
        for workflow_id in old - jobs.next_jobs(self.store).keys():
            self.dbos.delete_workflow(workflow_id)


def run_worker(settings: Settings) -> NoReturn:
    """A job that is cut short is recovered, so stopping needs no care."""
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda *_: os._exit(0))
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    # Threads that spin while they wait would take the cores that predictions need.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # If memory runs out, Linux should end this process and not the API.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    if settings.health_file:
        settings.health_file.unlink(missing_ok=True)
    watchdog.start(settings.frozen_after, settings.hung_after, settings.log_format)
    with watchdog.kill_if_frozen():
        worker = Worker(Store.open(settings, _LONGEST_STALL))
        if not logged(worker.serve):
            os._exit(1)  # DBOS's threads would keep a worker that takes no job alive.
        while True:
            time.sleep(3600)


def _take_identity(settings: Settings) -> tuple[str, FileLock]:
    """An id that no other worker has. It is the same after a restart here, so that DBOS resumes the job at once."""
    slots = (settings.data_dir.resolve() / "workers" / f"{number}.lock" for number in itertools.count(1))
    while True:
        path = next(slots)
        lock = FileLock(path, thread_local=False)
        with suppress(Timeout):
            lock.acquire(blocking=False)
            # With the host and the path, since a data folder may be a copy of another.
            return uuid.uuid5(uuid.UUID(folder_id(settings)), f"{socket.gethostname()} {path}").hex, lock
