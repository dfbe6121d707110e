import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from geoshot.app.store.tables import ShotRow
from helpers import worker_of
from stack import eventually, swatch
from stores import on_sqlite, replica_of, rows


@pytest.mark.slow
@on_sqlite
def test_sigterm_answers_the_requests_under_way_and_leaves_no_child(store):
    begun = threading.Event()
    stopping = threading.Event()

    def slow_body():
        yield swatch("red", 1)[:100]
        begun.set()
        stopping.wait(60)
        yield swatch("red", 1)[100:]

    def refuses_connections():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", replica.http.base_url.port))

    with replica_of(store, worker=True, frozen_after=600) as replica, ThreadPoolExecutor(2) as pool:
        worker = worker_of(replica.process)
        worker.suspend()  # So that the job never ends, and the worker cannot leave by itself.
        upload = pool.submit(replica.wait().http.post, "/predict", content=slow_body())
        assert begun.wait(60)
        waiting = pool.submit(replica.http.post, "/classes/red/shots?wait=true", content=swatch("red", 0))
        eventually(lambda: rows(store, ShotRow))
        replica.process.terminate()
        eventually(refuses_connections)
        stopping.set()
        assert upload.result().json()["results"][0]["top"][0]["label"] == "red"
        assert waiting.result().status_code == 202
        assert replica.process.wait(60) == 0
        assert not worker.is_running()
