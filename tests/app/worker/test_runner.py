"""Jobs on both kinds of store, with each change or fault put in at a known point of the run."""

import errno
import itertools
import threading
from dataclasses import replace
from datetime import timedelta

import pytest
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
from sqlalchemy import update

from geoshot.app.http import problems
from geoshot.app.http.services import Services
from geoshot.app.projects import bases, holds, jobs, lifecycle, shots, versions
from geoshot.app.projects.keys import Keyring
from geoshot.app.serving.live import LiveProjects
from geoshot.app.store.tables import BaseRow, JobRow, ShotRow, VersionRow, now
from geoshot.app.worker import attempt, housekeeping, runner, workbench
from geoshot.app.worker.heartbeat import INTERVAL, Heartbeat
from geoshot.app.worker.queue import Worker
from geoshot.app.worker.runner import Runner
from geoshot.model.errors import GpuError
from geoshot.training.stage2.enrolment import Enroller
from stack import eventually
from stores import default, files_of, lose_a_commit, on_postgresql, on_sqlite, post, raising, rows, stored

OUT_OF_MEMORY = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB."),
    Fail("[ONNXRuntimeError] : 1 : FAIL : Failed to allocate memory for requested buffer of size 77463552"),
    GpuError("The network cannot start on the GPU: CUBLAS failure 3: the resource allocation failed"),
]


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(jobs, "QUIET", timedelta(0))
    monkeypatch.setattr(runner, "_PAUSES", (0, 0))


@pytest.fixture
def before_training(monkeypatch):
    """Give it what to do each time that an attempt has read its rows, but no file yet."""
    enrol = Enroller.enrol

    def install(action):
        monkeypatch.setattr(Enroller, "enrol", lambda *arguments: (action(), enrol(*arguments))[1])

    return install


@pytest.fixture
def worker(store):
    """With none of its chores on a timer."""
    started = Worker(store)
    torch.set_num_threads(1)
    started.heartbeat.beat()
    started.launch()
    yield started
    started.dbos.destroy(destroy_registry=True)


def run(store, job, device="cpu", **options):
    Runner(store, device).run(job.id, **options)
    return latest(store, job)


def latest(store, job):
    return rows(store, JobRow, id=job.id)[0]


def learnt(store):
    [version] = rows(store, VersionRow, project_id=default(store).id, number=default(store).active_version)
    return set(versions.load_weights(store, version).shots.ids)


def test_each_project_has_one_job_under_way_whatever_the_clocks_say(store, before_training):
    other = lifecycle.create_project(store, "other", default(store).base_id)
    first, beside, seen = post(store, "red").job, post(store, "red", project=other).job, []

    def post_from_a_slow_clock():
        with store.database.write() as session:
            session.execute(update(JobRow).filter_by(id=first.id).values(created_at=now() + timedelta(hours=1)))
        seen.extend([post(store, "blue").job, list(jobs.next_jobs(store))])

    before_training(post_from_a_slow_clock)
    assert run(store, first).version == 1
    assert seen[1] == [first.id, beside.id]
    assert list(jobs.next_jobs(store)) == [beside.id, seen[0].id]


def test_deletions_without_pause_cannot_starve_a_job(store, before_training):
    added = post(store, "red", 8)
    doomed = iter(shot.id for shot, _ in added.shots)
    before_training(lambda: shots.delete_shot(store, default(store).id, next(doomed)))
    job = run(store, added.job)
    assert (job.status, job.restarts, len(learnt(store))) == ("succeeded", 2, 6)
    left = {shot.id for shot in rows(store, ShotRow)}
    assert (len(left), stored(store)) == (5, {f"shots/{shot}" for shot in left})
    before_training(lambda: None)
    run(store, *rows(store, JobRow, status="queued"))
    assert learnt(store) == left


@pytest.mark.parametrize("event", ["takeover", "rollback"])
def test_an_attempt_that_was_overtaken_publishes_nothing(store, before_training, monkeypatch, event):
    job, owned = post(store, "red").job, iter([True, False])
    monkeypatch.setattr(attempt, "_REPORT_EVERY", 1e9)  # So that it learns of this only as it publishes.

    def overtake():
        before_training(lambda: None)
        post(store, "blue")
        run(store, job) if event == "takeover" else versions.activate(store, job.project_id, 0)

    before_training(overtake)
    run(store, job, owned=lambda: next(owned))
    published = [version for version in rows(store, VersionRow) if version.file]
    assert [version.summary["shots"] for version in published] == ([4] if event == "takeover" else [])
    assert stored(store, "versions") == {version.file for version in published}


@on_postgresql
@pytest.mark.parametrize("lands", [True, False])
def test_a_version_whose_commit_gets_no_answer_is_published_once_and_whole(store, monkeypatch, lands):
    job = post(store, "red").job
    lose_a_commit(store, monkeypatch, lands, when=lambda: stored(store, "versions"))
    assert (run(store, job).version, len(rows(store, VersionRow)), len(learnt(store))) == (1, 2, 2)


@on_sqlite
@pytest.mark.parametrize(("failures", "status"), [(2, "succeeded"), (3, "failed")])
def test_a_job_tries_again_on_a_full_disk_but_not_for_ever(store, before_training, failures, status):
    tries, full = itertools.count(), raising(OSError(errno.ENOSPC, "No space left on device"))
    before_training(lambda: next(tries) < failures and full())
    assert run(store, post(store, "red").job).status == status


@on_sqlite
@pytest.mark.parametrize("error", OUT_OF_MEMORY, ids=["torch", "onnxruntime", "cublas"])
def test_a_job_that_outgrows_the_gpu_moves_to_the_cpu_and_fails_only_there(store, monkeypatch, before_training, error):
    graphs_of = workbench.graphs_of
    monkeypatch.setattr(
        workbench, "graphs_of", lambda *given: (raising(error) if "cuda" in given else graphs_of)(*given)
    )
    job = run(store, post(store, "red").job, "cuda")
    assert (job.status, job.device, job.note.startswith("The GPU ran out of memory")) == ("succeeded", "cpu", True)
    before_training(raising(error))
    job = run(store, post(store, "blue").job, "cuda")
    assert (job.status, default(store).active_version) == ("failed", 1)
    assert job.error.startswith("The worker ran out of memory")
    assert problems.as_http_error(error).status == 503


@on_sqlite
@pytest.mark.parametrize(("wanted", "status"), [("auto", "succeeded"), ("cuda", "failed")])
def test_a_job_that_cannot_start_on_the_gpu_moves_to_the_cpu_only_with_auto(store, failing_gpu, wanted, status):
    store = replace(store, settings=store.settings.model_copy(update={"device": wanted}))
    job = run(store, post(store, "red").job, "cuda")
    assert job.status == status
    assert "on the CPU" in job.note if wanted == "auto" else "cannot start on the GPU" in job.error


@on_sqlite
def test_a_server_whose_network_cannot_start_on_the_gpu_serves_on_the_cpu(store, failing_gpu, caplog):
    store = replace(store, settings=store.settings.model_copy(update={"device": "auto"}))
    live = Services.start(store).live
    assert (live.loader.device, live.projects["default"].base.runtime.device) == ("cpu", "cpu")
    assert "cannot start on the GPU" in caplog.text


@on_sqlite
def test_a_replica_that_cannot_load_a_version_serves_the_old_one_with_todays_classes(store, monkeypatch):
    post(store, "red")
    run(store, post(store, "blue").job)
    live, project_id = LiveProjects(store, Keyring(store), "cpu"), default(store).id
    live.refresh(project_id)
    run(store, shots.delete_class(store, project_id, "red"))
    with monkeypatch.context() as shortage, pytest.raises(Fail):
        shortage.setattr(live.loader, "active_version", raising(OUT_OF_MEMORY[1]))
        live.refresh(project_id)
    assert (live.projects["default"].version.number, live.projects["default"].labels) == (1, ["blue"])
    live.refresh(project_id)
    assert live.projects["default"].version.number == 2


def test_a_worker_mends_what_the_queue_gave_up_lost_or_left_with_a_silent_worker(store, worker, tiny_base, monkeypatch):
    def ended(job):
        worker.dispatch(), worker.rescue()
        return latest(store, job).finished_at

    first_base, added = default(store).base_id, post(store, "red")
    with monkeypatch.context() as broken:
        broken.setattr(worker.runner, "run", raising(SystemError("given up")))
        job = bases.replace_base(store, default(store).id, bases.keep_base(store, tiny_base, BaseRow(name="second")))
        eventually(lambda: ended(job))
    assert (latest(store, job).status, default(store).base_id) == ("failed", first_base)

    job = holds.start_job(store, job.project_id, release=False)
    eventually(lambda: ended(job) and worker.dbos.get_workflow_status(job.id).status == "SUCCESS")
    with store.database.write() as session:  # As in an older backup of the rows.
        session.execute(update(JobRow).filter_by(id=job.id).values(status="running", finished_at=None))
    eventually(lambda: ended(job))
    assert {f"shots/{shot}" for shot in learnt(store)} == files_of(added)

    Heartbeat(store, "frozen", "cpu").beat()
    taken, queue = threading.Event(), worker.dbos._sys_db
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("dbos._queue.execute_dequeued_workflow", lambda *_: taken.set())
        job = post(store, "blue").job
        worker.dispatch()
        assert taken.wait(60)
    with queue.engine.begin() as connection:
        connection.execute(update(queue.tables.workflow_status).values(executor_id="frozen"))
    for _ in range(jobs.SILENT_AFTER // INTERVAL):
        worker.heartbeat.beat(), worker.rescue()
    assert worker.dbos.get_workflow_status(job.id).executor_id == "frozen"
    worker.heartbeat.beat()
    eventually(lambda: ended(job))
    assert len(learnt(store)) == 4

    monkeypatch.setattr(housekeeping, "GRACE", -timedelta(minutes=1))
    worker.tidy()
    assert worker.dbos.list_workflows() == []


@on_sqlite
def test_a_base_that_needs_no_worker_is_answered_with_its_finished_job(store, tiny_base):
    job = bases.replace_base(store, default(store).id, bases.keep_base(store, tiny_base, BaseRow(name="second")))
    assert (job.status, job.version, job.finished_at) == ("succeeded", 1, latest(store, job).finished_at)
