"""Real processes that freeze or hang, with the watchdog's limits made short."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from fault_run.cluster import HANGING_WORKER
from helpers import worker_of
from stack import Worker, eventually, swatch
from stores import on_sqlite, place_of, replica_of

pytestmark = [pytest.mark.slow, on_sqlite]

# `geoshot serve`, which freezes in the middle of a change when it is asked to store a class of this name.
FREEZING_SERVER = """
import os, signal
from sqlalchemy import event
from geoshot.app.cli.main import main
from geoshot.app.store.tables import ClassRow

@event.listens_for(ClassRow, "after_insert")
def freeze(mapper, connection, row):
    if row.name == "freeze":
        os.kill(os.getpid(), signal.SIGSTOP)

main()
"""


def enrol(replica, colour):
    return replica.http.post(f"/classes/{colour}/shots", content=swatch(colour, 0)).raise_for_status().json()["job"]


def outcome_of(replica, job):
    def ended():
        latest = replica.http.get(f"/jobs/{job['id']}").json()
        return latest["finished_at"] and latest["status"]

    return eventually(ended)


def test_serve_replaces_a_worker_that_has_frozen(store):
    with replica_of(store, worker=True, frozen_after=2) as replica:
        frozen = worker_of(replica.process)
        eventually(lambda: "The worker is ready" in replica.printed())
        frozen.suspend()
        assert outcome_of(replica, enrol(replica.wait(), "red")) == "succeeded"
        assert not frozen.is_running()
        assert f"Process {frozen.pid} is killed, as it has frozen" in replica.printed()


def test_a_worker_that_hangs_in_a_job_ends_and_the_job_runs_again(store, tmp_path):
    worker = Worker(tmp_path / "worker.log", HANGING_WORKER, device="cpu", hung_after=3, **place_of(store.settings))
    with worker, replica_of(store) as replica:
        worker.wait().process.send_signal(signal.SIGUSR1)
        job = enrol(replica.wait(), "red")
        assert worker.process.wait(120) == 1
        assert "in enrol_or_hang" in worker.printed()
        with Worker(tmp_path / "worker.log", device="cpu", **place_of(store.settings)):
            assert outcome_of(replica, job) == "succeeded"


def test_a_replica_that_freezes_with_the_write_lock_is_killed_and_the_waiting_change_is_stored(store):
    freezing = replica_of(store, frozen_after=2)
    freezing.command = [sys.executable, "-c", FREEZING_SERVER, "serve"]
    with freezing, replica_of(store) as other, ThreadPoolExecutor() as pool:
        other.wait()
        pool.submit(freezing.wait().http.post, "/classes/freeze/shots", content=swatch("blue", 0))
        eventually(lambda: psutil.Process(freezing.process.pid).status() == psutil.STATUS_STOPPED)
        enrol(other, "red")
        assert freezing.process.wait(60) == -signal.SIGKILL
        assert [item["name"] for item in other.http.get("/classes").json()["items"]] == ["red"]
