"""Two replicas and two workers that are restarted when they end, as a service manager would, and their faults."""

import itertools
import math
import os
import random
import re
import shutil
import signal
import sqlite3
import threading
import time
from collections import Counter
from contextlib import closing, suppress

from dbos import DBOSClient

from fault_clients import PREDICT, TAKEOVER, Client
from geoshot.app.settings import Settings
from geoshot.app.store.store import Store
from geoshot.app.store.tables import PENDING, JobRow
from stack import Replica, Worker, eventually


class Cluster(Client):
    """With PostgreSQL each process has a data folder of its own. With SQLite they share one."""

    def __init__(self, tally, disk, logs, base, postgres, seed, **shared):
        super().__init__(self, tally)
        self._disk, self._logs, self._base, self._postgres, self._shared = disk, logs, base, postgres, shared
        self._random, self._serial, self._lock = random.Random(seed), itertools.count(), threading.RLock()
        self.faults, self._lives, self._database_up, self._full = Counter(), {}, True, False
        self.replicas = [Replica(base=base, **self._settings("replica")) for _ in range(2)]
        self.workers = [Worker(**self._settings("worker")) for _ in range(2)]

    def __enter__(self):
        for process in (*self.replicas, *self.workers):
            process.start()
        try:
            for process in (*self.replicas, *self.workers):
                process.wait()
            self.store = Store.open(Settings(data_dir=self._settings("audit")["data_dir"], **self._shared))
            self._queue = DBOSClient(
                system_database_url=self._shared.get("database_url") or f"sqlite:///{self._disk}/data/queue.db"
            )
        except BaseException:
            self._kill_all()
            raise
        self.step()
        self.start()
        return self

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            self._kill_all()
            self._queue.destroy()
            self.store.database.engine.dispose()

    def step(self):
        time.sleep(0.1)
        with self._lock:
            for process in (*self.replicas, *self.workers):
                if not process.alive:
                    died = self._lives.pop(process, None) and process in self.replicas
                    self.tally.check(PREDICT, "exits", not died, f"a replica ended by itself: see {process.log}")
                    process.start()
                elif process not in self._lives and process.ready():
                    self._lives[process] = process.process.pid
            if self._postgres and self._database_up and not self._postgres.alive:
                self.tally.counts["times a full disk ended PostgreSQL"] += 1
                self._postgres.start()

    def life_of(self, process):
        """The same from when it is ready until it is killed, and None at other times."""
        return self._lives.get(process)

    def live_replicas(self):
        return list(filter(self.life_of, self.replicas))

    def outages(self):
        states = {"the database down": not self._database_up, "the disk full": self._full}
        states["no worker"] = not any(map(self.life_of, self.workers))
        return {name for name, applies in states.items() if applies}

    def wait_for(self, processes):
        eventually(lambda: all(map(self.life_of, processes)), 600)

    def kill_replica(self):
        target, other = self._random.sample(self.replicas, 2)
        self.wait_for([other])
        self._kill(target)

    def kill_worker(self):
        self._kill(self._stop_in_a_job()[0])

    def kill_every_worker(self):
        self.wait_for(self.workers[:1])
        self._kill(*self.workers)

    def lose_worker(self):
        """It never returns. Another machine comes in its place."""
        worker, job = self._stop_in_a_job()
        with self._lock:
            self._kill(worker)
            self.workers.remove(worker)
        self._await_takeover(job)
        with self._lock:
            self.workers.append(Worker(**self._settings("worker")).__enter__())

    def freeze_worker(self):
        """Every other time in training, as only then is it sure to have something stale to publish on waking."""
        worker, job = self._stop_in_a_job(None if self.faults["freeze_worker"] % 2 else "Training")
        self._await_takeover(job)
        with suppress(AssertionError):
            eventually(lambda: self._job(job.id).finished_at, 30)
        worker.process.send_signal(signal.SIGCONT)

    def restart_database(self):
        with self._lock:
            self._postgres.stop(crash=self._random.random() < 0.5)
            self._database_up = False
        time.sleep(self._random.uniform(0.5, 3))
        with self._lock:
            self._database_up = True
            self._postgres.start()
        self._postgres.wait()

    def fill_disk(self):
        """And keep it so, as deletions make room."""
        seconds, deadline = self._random.uniform(1, 3), math.inf
        with (filler := self._disk / "filler").open("wb") as file:
            while time.monotonic() < deadline:
                if free := shutil.disk_usage(self._disk).free:
                    with suppress(OSError):
                        os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, min(free, 2**26))
                else:
                    self._full, deadline = True, min(deadline, time.monotonic() + seconds)
                    time.sleep(0.002)
        self._full = False
        filler.unlink()
        if self._postgres:
            eventually(self._postgres.ready)

    def delete_caches(self):
        for cache in self._disk.glob("*/cache"):
            shutil.rmtree(cache, ignore_errors=True)

    def corrupt_caches(self):
        """Each file is cut short or has some bytes overwritten."""
        draw = random.Random(self._random.random())
        for folder, _, names in itertools.chain(*map(os.walk, self._disk.glob("*/cache"))):
            for name in names:
                with suppress(OSError), open(f"{folder}/{name}", "r+b") as file:  # noqa: PTH123
                    file.seek(draw.randrange(1 + file.seek(0, os.SEEK_END)))
                    file.truncate() if draw.random() < 0.3 else file.write(draw.randbytes(16))

    def _settings(self, kind):
        name = f"{kind}-{next(self._serial)}"
        own = {"log": self._logs / f"{name}.log", "data_dir": self._disk / (name if self._postgres else "data")}
        shutil.copytree(self._base.with_name("cache"), own["data_dir"] / "cache", dirs_exist_ok=True)
        return own | self._shared | {"device": "cpu", "abandoned_after": 5, "cache_mb": 20}

    def _kill(self, *processes):
        with self._lock:
            for process in processes:
                self._lives.pop(process, None)
                process.kill()

    def _kill_all(self):
        self._kill(*self.replicas, *self.workers)

    def _job(self, job_id):
        with self.store.database.read() as session:
            return session.get(JobRow, job_id)

    def _stop_in_a_job(self, phase=None):
        """A worker that has been sent SIGSTOP at some moment of a job, and that job."""
        self.wait_for(self.workers)
        worker = self._random.choice(self.workers)
        executor, jitter = re.search(r"ready.* as (\w+)", worker.printed())[1], random.Random(self._random.random())

        def stopped_in_a_job():
            time.sleep(jitter.uniform(0, 0.3))
            worker.process.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, worker.process.pid, os.WSTOPPED)
            if self._postgres or self._sqlite_is_free():
                for workflow in self._queue.list_workflows(executor_id=executor, status="PENDING", load_input=False):
                    if (job := self._job(workflow.workflow_id)).status == "running" and phase in (None, job.phase):
                        return job
            worker.process.send_signal(signal.SIGCONT)

        return worker, eventually(stopped_in_a_job)

    def _sqlite_is_free(self):
        """Nothing can take SQLite's write lock from a frozen process."""
        with suppress(sqlite3.OperationalError):
            for path in self._disk.glob("data/*.db"):
                with closing(sqlite3.connect(path, timeout=1)) as database:
                    database.execute("BEGIN IMMEDIATE")
            return True
        return False

    def _await_takeover(self, job):
        def taken():
            latest = self._job(job.id)
            return latest.status not in PENDING or latest.attempt not in (None, job.attempt)

        started = time.monotonic()
        with suppress(AssertionError):
            eventually(taken, 45)
        self.tally.seconds["takeover"].append(seconds := time.monotonic() - started)
        self.tally.check(TAKEOVER, job.id, seconds <= 30, f"{job.id} waited for {seconds:.0f} s")
