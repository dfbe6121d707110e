"""The faults. Each is a method, which returns when it is over, though its victim may still be restarting."""

import os
import random
import re
import shutil
import signal
import sqlite3
import time
from contextlib import closing, contextmanager, suppress

import psutil
from dbos import DBOSClient
from obstore.exceptions import BaseError as StorageError
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from fault_run.cluster import HUNG_AFTER
from fault_run.record import HANGS, TAKEOVER
from geoshot.app.store.files import shot_file
from geoshot.app.store.tables import PENDING, JobRow, VersionRow
from stack import eventually, happens

# How many of a hundred faults are of each kind. Those that restart a worker are few, as each takes many seconds.
MIX = {
    "kill_replica": 8,
    "kill_worker": 2,
    "kill_every_worker": 1,
    "lose_worker": 1,
    "freeze_worker": 1,
    "hang_worker": 1,
    "restart_database": 7,
    "cut_database_connections": 13,
    "restart_s3": 1,
    "freeze_s3": 5,
    "cut_s3_connections": 13,
    "fill_disk": 6,
    "delete_caches": 5,
    "damage_caches": 6,
    "damage_graphs": 1,
    "damage_shot": 8,
    "remove_shot": 6,
    "damage_version": 9,
    "remove_version": 6,
}
RESTARTS = {kind for kind in MIX if "worker" in kind} | {"kill_replica", "restart_s3", "damage_graphs"}


class Injector:
    def __init__(self, cluster, tally, editors, seed):
        self.damaged_files = set()
        self._cluster = cluster
        self._store = cluster.store
        self._tally = tally
        self._editors = editors
        self._random = random.Random(seed)

    def make(self, kind):
        """Some faults read the stores, which may not yet be back from the last one. They are then made again."""

        def made():
            with suppress(OperationalError, StorageError):
                getattr(self, kind)()
                return True
            return False

        eventually(made)

    def kill_replica(self):
        target, other = self._random.sample(self._cluster.replicas, 2)
        self._cluster.wait_for([other])
        self._cluster.kill(target)

    def kill_worker(self):
        worker, _ = self._stop_in_a_job()
        self._cluster.kill(worker)

    def kill_every_worker(self):
        self._cluster.wait_for(self._cluster.workers[:1])
        self._cluster.kill(*self._cluster.workers)

    def lose_worker(self):
        """It never returns. Another machine comes in its place."""
        worker, job = self._stop_in_a_job()
        with self._cluster.lock:
            self._cluster.kill(worker)
            self._cluster.workers.remove(worker)
        with self._cluster.outage("a worker lost"):
            self._await_takeover(job)
        self._cluster.add_worker()

    def freeze_worker(self):
        """With its watcher, as when a virtual machine is paused. In training, so it wakes with stale weights."""
        worker, job = self._stop_in_a_job(phase="Training")
        with self._cluster.outage("a worker frozen"), _frozen(worker):
            self._await_takeover(job)
            happens(lambda: self._job(job.id).finished_at, 15)

    def hang_worker(self):
        """Its heartbeat goes on, so only its own watchdog can free the job."""
        self._cluster.wait_for(self._cluster.workers)
        worker = self._random.choice(self._cluster.workers)
        process = worker.process
        process.send_signal(signal.SIGUSR1)
        eventually(lambda: "The job hangs" in worker.printed(), 300)
        started = time.monotonic()
        with self._cluster.outage("a worker hung"):
            ended = happens(lambda: process.poll() is not None, 2 * HUNG_AFTER)
        self._tally.seconds["hang"].append(time.monotonic() - started)
        self._tally.check(HANGS, process.pid, ended, f"a hung worker lives on: see {worker.log}")
        if not ended:
            self._cluster.kill(worker)

    def restart_database(self):
        postgres = self._cluster.postgres
        with self._cluster.outage("the database down"):
            with self._cluster.lock:
                postgres.stop(crash=self._random.random() < 0.5)
            time.sleep(self._random.uniform(0.3, 1.5))
            postgres.start()
            postgres.wait()

    def cut_database_connections(self):
        self._cut(self._cluster.database_proxy)

    def restart_s3(self):
        with self._cluster.outage("S3 down"):
            self._cluster.s3.kill()
            self._cluster.s3.start()
            self._cluster.s3.wait()

    def freeze_s3(self):
        with self._cluster.outage("S3 down"), _frozen(self._cluster.s3):
            time.sleep(self._random.uniform(0.3, 1.5))

    def cut_s3_connections(self):
        self._cut(self._cluster.s3_proxy)

    def fill_disk(self):
        filler = self._cluster.disk / "filler"
        with filler.open("wb") as file:
            while shutil.disk_usage(filler).free:
                _take_free_space(file)
            with self._cluster.outage("the disk full"):
                deadline = time.monotonic() + self._random.uniform(0.5, 1.5)
                while time.monotonic() < deadline:  # Deletions keep making room.
                    _take_free_space(file)
                    time.sleep(0.005)
        filler.unlink()

    def delete_caches(self):
        for folder in self._caches_without_graphs():
            shutil.rmtree(folder, ignore_errors=True)

    def damage_caches(self):
        for folder in self._caches_without_graphs():
            self._damage_each_file(folder)

    def damage_graphs(self):
        """Of one replica, which is then killed and so has to build them again."""
        target, other = self._random.sample(self._cluster.replicas, 2)
        for report in target.data_dir.glob("cache/*/report.json"):
            self._damage_each_file(report.parent)
        self._cluster.wait_for([other])
        self._cluster.kill(target)

    def damage_shot(self):
        with self._a_shots_file() as key:
            self._store.files.put(key, self._damaged(self._store.files.get(key)))

    def remove_shot(self):
        with self._a_shots_file() as key:
            self._store.files.delete([key])

    def damage_version(self):
        key, content = eventually(self._a_versions_file)
        self._store.files.put(key, self._damaged(content))
        if key not in self._version_files():  # The server removed it meanwhile, and must not be blamed for its return.
            self._store.files.delete([key])

    def remove_version(self):
        key, _ = eventually(self._a_versions_file)
        self._store.files.delete([key])

    def _cut(self, proxy):
        with self._cluster.outage("connections cut"):
            proxy.cut(seconds_without_answers=self._random.uniform(0, 0.4), seconds_down=self._random.uniform(0, 0.4))

    def _caches_without_graphs(self):
        folders = [folder for data_dir in self._cluster.data_folders() for folder in data_dir.glob("cache/*/")]
        return [folder for folder in folders if not (folder / "report.json").exists()]

    def _damage_each_file(self, root):
        for folder, _, names in root.walk():
            for name in names:
                with suppress(OSError), (folder / name).open("r+b") as file:
                    content = self._damaged(file.read())
                    file.seek(0)
                    file.write(content)
                    file.truncate()

    def _damaged(self, content):
        """Cut short, overwritten from some place to the end, or changed in one bit."""
        place = self._random.randrange(len(content) or 1)
        before = content[:place]
        rest = content[place:]
        flipped = bytes(byte ^ 1 for byte in rest[:1]) + rest[1:]
        inverted = rest.translate(bytes(range(255, -1, -1)))
        return before + self._random.choice([b"", inverted, flipped])

    @contextmanager
    def _a_shots_file(self):
        editor = eventually(lambda: self._any([editor for editor in self._editors if editor.intact_kept_shots()]))
        with editor.mending:
            shot = self._random.choice(editor.intact_kept_shots())
            shot.was_damaged = True
            shot.is_damaged = True
            yield shot_file(shot.id)

    def _a_versions_file(self):
        """The key and the content of one that is still whole: the newest of all in half of the cases."""
        keys = [key for key in self._version_files() if key not in self.damaged_files]
        key = self._any(keys[:1] if self._random.random() < 0.5 else keys)
        if key is None:
            return None
        with suppress(FileNotFoundError):
            content = self._store.files.get(key)
            self.damaged_files.add(key)
            return key, content
        return None

    def _version_files(self):
        newest_first = (
            select(VersionRow.file).where(VersionRow.file.is_not(None)).order_by(VersionRow.created_at.desc())
        )
        with self._store.database.read() as session:
            return list(session.scalars(newest_first))

    def _any(self, things):
        return self._random.choice(things) if things else None

    def _job(self, job_id):
        with self._store.database.read() as session:
            return session.get(JobRow, job_id)

    def _stop_in_a_job(self, phase=None):
        """A worker that has been sent SIGSTOP at some moment of a job, and that job."""
        self._cluster.wait_for(self._cluster.workers)
        worker = self._random.choice(self._cluster.workers)
        executor = re.search(r"ready.* as (\w+)", worker.printed())[1]
        url = self._cluster.direct_settings.get("database_url") or f"sqlite:///{worker.data_dir}/queue.db"
        queue = DBOSClient(system_database_url=url)

        def stopped_in_a_job():
            time.sleep(self._random.uniform(0, 0.3))
            worker.process.send_signal(signal.SIGSTOP)
            with suppress(OperationalError, ChildProcessError):
                os.waitid(os.P_PID, worker.process.pid, os.WSTOPPED)
                if self._cluster.postgres or _sqlite_is_free(worker.data_dir):
                    for workflow in queue.list_workflows(executor_id=executor, status="PENDING", load_input=False):
                        job = self._job(workflow.workflow_id)
                        if job and job.status == "running" and phase in (None, job.phase):
                            return job
            worker.process.send_signal(signal.SIGCONT)
            return None

        try:
            return worker, eventually(stopped_in_a_job, 300)
        finally:
            queue.destroy()

    def _await_takeover(self, job):
        def is_taken():
            latest = self._job(job.id)
            return latest.status not in PENDING or latest.attempt not in (None, job.attempt)

        started = time.monotonic()
        happens(is_taken, 45)
        seconds = time.monotonic() - started
        self._tally.seconds["takeover"].append(seconds)
        self._tally.check(TAKEOVER, job.id, seconds <= 30, f"{job.id} waited for {seconds:.0f} s")


@contextmanager
def _frozen(service):
    parent = psutil.Process(service.process.pid)
    processes = [*parent.children(), parent]
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in reversed(processes):
            process.resume()


def _take_free_space(file):
    with suppress(OSError):
        free = shutil.disk_usage(file.name).free
        os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, min(free, 2**26))


def _sqlite_is_free(data_dir):
    """A worker that is stopped with the write lock would keep it from its successor too."""
    with suppress(sqlite3.OperationalError):
        for path in data_dir.glob("*.db"):
            with closing(sqlite3.connect(path, timeout=1)) as database:
                database.execute("BEGIN IMMEDIATE")
        return True
    return False
