"""Two replicas and two workers that are restarted when they end, as a service manager would restart them."""

import itertools
import shutil
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fault_run.proxy import Proxy
from fault_run.record import PREDICT, Repeater
from geoshot.app.settings import Settings
from geoshot.app.store.store import Store
from stack import Replica, Worker, eventually

# Far shorter than the default, as the tiny base is quick.
HUNG_AFTER = 25
_QUICK_SETTINGS = {"device": "cpu", "abandoned_after": 5, "cache_mb": 20, "kept_versions": 5, "hung_after": HUNG_AFTER}
HANGING_WORKER = [Path(__file__).with_name("hanging_worker.py")]


class Cluster(Repeater):
    """With PostgreSQL each process has a data folder of its own. With SQLite they share one.

    They reach `postgres` and `s3`, either of which may be None, through proxies. `store` reaches them directly.
    """

    def __init__(self, tally, disk, logs, base, postgres, s3):
        super().__init__()
        self.disk = disk
        self.postgres = postgres
        self.s3 = s3
        self.lock = threading.RLock()  # Whoever holds it decides what runs.
        self.replicas = []
        self.workers = []
        self._tally = tally
        self._logs = logs
        self._base = base
        self._serial = itertools.count()
        self._lives = {}
        self._outages = set()
        self._calm_seconds = []

    def __enter__(self):
        with ExitStack() as stack:
            self._connect(stack)
            stack.callback(lambda: self.kill(*self.replicas, *self.workers))
            for _ in range(2):
                self._add(self.replicas, Replica(base=self._base, **self._settings_for("replica")))
                self.add_worker()
            for replica in self.replicas:
                replica.wait()
            self.store = Store.open(Settings(**self.direct_settings))
            stack.callback(self.store.database.engine.dispose)
            super().__enter__()
            stack.callback(super().__exit__)
            # On a slow machine, DBOS stops waiting for its turn to make its tables. That worker has to start again.
            self.wait_for([*self.replicas, *self.workers])
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def step(self):
        with self.lock:
            for process in (*self.replicas, *self.workers):
                self._keep_running(process)
            if self.postgres and not self.postgres.alive and "the database down" not in self._outages:
                self._tally.counts["times a full disk ended PostgreSQL"] += 1
                self.postgres.start()
            is_calm = not self._outages and all(map(self.life_of, (*self.replicas, *self.workers)))
        second = int(time.time())
        if is_calm and self._calm_seconds[-1:] != [second]:
            self._calm_seconds.append(second)

    def add_worker(self):
        self._add(self.workers, Worker(program=HANGING_WORKER, **self._settings_for("worker")))

    def kill(self, *processes):
        with self.lock:
            for process in processes:
                self._lives.pop(process, None)
                process.kill()

    def life_of(self, process):
        """The same from when it is ready until it is killed, and None at other times."""
        return self._lives.get(process)

    def live_replicas(self):
        return list(filter(self.life_of, self.replicas))

    def wait_for(self, processes):
        eventually(lambda: all(map(self.life_of, processes)), 600)

    def data_folders(self):
        return {process.data_dir for process in (*self.replicas, *self.workers)}

    @contextmanager
    def outage(self, name):
        self._outages.add(name)
        try:
            yield
        finally:
            self._outages.remove(name)

    def outages(self):
        has_worker = any(map(self.life_of, self.workers))
        return self._outages | (set() if has_worker else {"no worker"})

    def calm_ago(self, seconds):
        """The moment since which there have been so many seconds with every part up, or 0 if there is none yet."""
        return self._calm_seconds[-seconds] if len(self._calm_seconds) >= seconds else 0

    def _connect(self, stack):
        self.direct_settings = {"data_dir": self.disk / ("audit" if self.postgres else "data")}
        self.direct_settings["storage_url"] = self.s3.new_prefix() if self.s3 else str(self.disk / "files")
        self._shared = {"storage_url": self.direct_settings["storage_url"], "variables": {}}
        if self.postgres:
            self.database_proxy = stack.enter_context(Proxy(self.postgres.port))
            url = self.postgres.new_database()
            self.direct_settings["database_url"] = url
            self._shared["database_url"] = url.replace(f":{self.postgres.port}/", f":{self.database_proxy.port}/")
        if self.s3:
            self.s3_proxy = stack.enter_context(Proxy(self.s3.port))
            self._shared["variables"] = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.s3_proxy.port}"}

    def _settings_for(self, kind):
        name = f"{kind}-{next(self._serial)}"
        data_dir = self.disk / (name if self.postgres else "data")
        if not data_dir.exists():
            shutil.copytree(self._base.with_name("cache"), data_dir / "cache")
        return {"log": self._logs / f"{name}.log", "data_dir": data_dir} | self._shared | _QUICK_SETTINGS

    def _add(self, group, process):
        with self.lock:
            process.start()
            group.append(process)

    def _keep_running(self, process):
        if not process.alive:
            was_serving = self._lives.pop(process, None) and process in self.replicas
            self._tally.check(PREDICT, "exits", not was_serving, f"a replica ended by itself: see {process.log}")
            process.start()
        elif process not in self._lives and process.ready():
            self._lives[process] = process.process.pid
