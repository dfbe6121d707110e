"""The worker process: hands jobs to DBOS, runs them, and takes over from workers that have gone silent."""

import logging
import os
import signal
import sys
import threading
import time
from datetime import timedelta
from typing import NoReturn

from filelock import FileLock, Timeout
from sqlalchemy import delete, select, update
from sqlalchemy.exc import OperationalError

from geoshot.app import housekeeping
from geoshot.app.background import logged, repeat
from geoshot.app.jobs import SILENT_AFTER, ending
from geoshot.app.logs import set_up_logging
from geoshot.app.settings import Settings
from geoshot.app.store import Store
from geoshot.app.tables import PENDING, JobRow, ProjectRow, WorkerRow, new_id, now
from geoshot.model.cores import usable_cores
from geoshot.model.files import write_atomically
from geoshot.model.sessions import choose_device

logger = logging.getLogger("geoshot.app.worker")

HEARTBEAT = timedelta(seconds=2)
_RECOVERY_ATTEMPTS = 3
_POLL = 0.1
_QUEUE = "enrolment"


class Worker:
    def __init__(self, store: Store) -> None:
        import torch
        from dbos import DBOS, DBOSPortableJSONSerializer

        from geoshot.app.runner import Runner

        torch.set_num_threads(usable_cores())
        self.store, self.device = store, choose_device(store.settings.device)
        self.id, self._slot = _take_identity(store.settings)
        self.runner, self._dispatched = Runner(store, self.device), set[str]()
        self._busy = threading.Lock()
        # DBOS polls without pause, which would keep taking SQLite's one write lock from the shots.
        own_file = f"sqlite:///{store.settings.data_dir.resolve() / 'queue.db'}"
        self.dbos = DBOS(
            config={
                "name": "geoshot",
                "system_database_url": own_file if store.database.is_sqlite else store.settings.database,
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
            self._run(job_id)

        @DBOS.workflow(name="enrol", max_recovery_attempts=_RECOVERY_ATTEMPTS)
        def enrol(job_id: str) -> None:
            step(job_id)

        self._workflow = enrol

    def serve(self) -> None:
        from geoshot.training.activations import torch_device

        self._beat()
        repeat(self._beat, HEARTBEAT.total_seconds())
        with self.store.database.read() as session:
            first_base = session.scalar(select(ProjectRow.base_id).order_by(ProjectRow.created_at))
        if first_base:
            logged(lambda: self.runner.enroller(first_base))
        self.dbos.launch()
        self._queue = self.dbos.register_queue(_QUEUE, worker_concurrency=1, polling_interval_sec=_POLL)
        logger.info("The worker is ready, and trains on %s", torch_device(self.device))
        repeat(self._dispatch, _POLL)
        repeat(self._rescue, HEARTBEAT.total_seconds())
        repeat(lambda: housekeeping.trim_caches(self.store), 60)
        repeat(lambda: housekeeping.tidy(self.store), 3600)

    def _run(self, job_id: str) -> None:
        with self._busy:  # After a takeover DBOS may start a job while an old attempt still runs.
            while True:
                try:
                    return self.runner.run(job_id)
                except OperationalError as error:
                    logger.warning("Job %s waits for the database: %s", job_id, error.orig)
                    time.sleep(1)

    def _dispatch(self) -> None:
        """A job's row is its outbox entry. Its id is the workflow's, so handing it over twice does no harm."""
        from dbos import SetWorkflowID

        with self.store.database.read() as session:
            columns = select(JobRow.id, JobRow.project_id)
            pending = session.execute(columns.where(JobRow.status.in_(PENDING)).order_by(JobRow.created_at)).all()
        self._dispatched &= {job.id for job in pending}
        # Only a project's oldest job may go, which keeps them in order.
        for job in {job.project_id: job for job in reversed(pending)}.values():
            if job.id not in self._dispatched:
                with SetWorkflowID(job.id):
                    self._queue.enqueue(self._workflow, job.id)
                self._dispatched.add(job.id)

    def _beat(self) -> None:
        with self.store.database.write() as session:
            session.merge(WorkerRow(id=self.id, device=self.device, seen_at=now()))

    def _rescue(self) -> None:
        """DBOS has no heartbeat of its own, and it does not tell a job's row when it gives up."""
        with self.store.database.read() as session:
            silent = select(WorkerRow.id).where(WorkerRow.seen_at < now() - SILENT_AFTER, WorkerRow.id != self.id)
            gone = list(session.scalars(silent))
        if gone:
            self.dbos.recover_workflows(gone)
            with self.store.database.write() as session:
                session.execute(delete(WorkerRow).where(WorkerRow.id.in_(silent), WorkerRow.id.in_(gone)))
        for job_id in list(self._dispatched):
            workflow = self.dbos.get_workflow_status(job_id)
            if workflow and workflow.status in ("ERROR", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"):
                why = workflow.error or "The worker died each time that it ran this job. It may be short of memory."
                unfinished = update(JobRow).where(JobRow.id == job_id, JobRow.status.in_(PENDING))
                with self.store.database.write() as session:
                    session.execute(unfinished.values(ending("failed", error=str(why))))


def run_worker(settings: Settings, supervised: bool = False) -> NoReturn:
    """A job that is cut short is recovered, so stopping needs no care."""
    if supervised:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        threading.Thread(target=_exit_with_parent, daemon=True).start()
    else:
        signal.signal(signal.SIGINT, lambda *_: os._exit(0))
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    # Threads that spin while they wait would take the cores that predictions need.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    worker = Worker(Store.open(settings))
    worker.serve()
    while True:
        time.sleep(3600)


def _take_identity(settings: Settings) -> tuple[str, FileLock]:
    """The same id after a restart on this machine, so that DBOS resumes its job at once; and one of its own."""
    slot = 0
    while True:
        path = settings.data_dir / "workers" / str(slot := slot + 1)
        try:
            (lock := FileLock(path.with_suffix(".lock"), thread_local=False)).acquire(blocking=False)
        except Timeout:
            continue
        if not path.exists():
            write_atomically(path, new_id().encode())
        return path.read_text(), lock


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # The pipe closes however the server ends.
    os._exit(0)


if __name__ == "__main__":
    own_settings = Settings()
    set_up_logging(own_settings.log_format)
    run_worker(own_settings, supervised=True)
