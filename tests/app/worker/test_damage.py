"""One bad file costs only itself, and deleted means gone."""

import os
import sqlite3
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
from sqlalchemy import update

from geoshot.app.errors import DamagedError, UnavailableError
from geoshot.app.projects import bases, erasure, jobs, lifecycle, reviews, shots, test_photos, versions
from geoshot.app.projects.erasure import erase
from geoshot.app.projects.keys import Keyring
from geoshot.app.serving.live import LiveProjects
from geoshot.app.settings import Settings
from geoshot.app.store import caches
from geoshot.app.store.files import OWNER_FILE, base_file, file_digest, review_file, shot_file
from geoshot.app.store.reserve import is_disk_full, keep_reserve
from geoshot.app.store.staging import Staging
from geoshot.app.store.store import Store
from geoshot.app.store.tables import BaseRow, ErasureRow, JobRow, ProjectRow, ReviewRow, ShotRow, VersionRow, new_id
from geoshot.app.worker import attempt, runner
from geoshot.app.worker.check import Check
from geoshot.app.worker.runner import Runner
from geoshot.model.errors import InputError
from geoshot.training.stage2 import plan
from geoshot.training.stage2.enrolment import Enroller
from helpers import lacking
from stack import small_disk, swatch
from stores import default, on_sqlite, post, rows, stored


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(jobs, "QUIET", timedelta(0))
    monkeypatch.setattr(runner, "_PAUSES", ())


def run_next(store):
    [job_id, *_] = jobs.next_jobs(store)
    Runner(store, "cpu").run(job_id)
    return rows(store, JobRow, id=job_id)[0]


def active(store):
    return versions.get_version(store, default(store).id, default(store).active_version)


def started(store):
    live = LiveProjects(store, Keyring(store), "cpu")
    for project in rows(store, ProjectRow):
        live.refresh(project.id)
    return live


def overwrite_second_half(store, key):
    data = store.files.get(key)
    store.files.put(key, data[: len(data) // 2].ljust(len(data), b"\xff"))


def everything_stored(store):
    """The bytes of the data folder and of the bucket."""
    files = [path.read_bytes() + path.name.encode() for path in store.settings.data_dir.rglob("*") if path.is_file()]
    return b"".join(files + [store.files.get(key) for key in stored(store, "")])


@on_sqlite
@pytest.mark.parametrize("damage", ["lost", "overwritten", "overwritten in 0.1.0"])
def test_a_damaged_active_version_is_served_from_its_shots_and_built_again(store, damage):
    post(store, "red"), post(store, "blue")
    run_next(store)
    lifecycle.change_project(store, default(store).id, {"publish": "manual"})
    if damage == "lost":
        store.files.delete([active(store).file])
    else:
        overwrite_second_half(store, active(store).file)
    if "0.1.0" in damage:
        with store.database.write() as session:
            session.execute(update(VersionRow).values(digest=None))
    snapshot = started(store).projects["default"]
    assert (sorted(snapshot.labels), np.isfinite(snapshot.novel.classes.weights).all()) == (["blue", "red"], True)
    post(store, "lime")
    assert (run_next(store).version, active(store).number, active(store).summary["shots"]) == (2, 2, 4)
    with pytest.raises(DamagedError):
        versions.activate(store, default(store).id, 1)


@on_sqlite
def test_files_that_are_all_out_of_reach_are_an_outage_and_no_damage(store):
    post(store, "red")
    folder = store.settings.data_dir / "files"
    folder.rename(folder.with_name("unmounted"))
    assert run_next(store).status == "failed"
    assert (rows(store, ShotRow, damaged=True), default(store).active_version) == ([], 0)


@on_sqlite
def test_a_damaged_base_costs_only_its_projects_until_its_file_is_given_again(store, tiny_base):
    other = lifecycle.create_project(store, "other", bases.keep_base(store, tiny_base, BaseRow(name="copy")))
    overwrite_second_half(store, base_file(other.base_id))
    store.files.delete([OWNER_FILE])
    live = started(Store.open(store.settings))
    assert list(live.projects) == ["default"]
    with pytest.raises(UnavailableError, match="'copy' is lost or damaged"):
        live.snapshot_of(other)
    assert bases.add_base(store, tiny_base, "copy") == other.base_id
    live.refresh(other.id)
    assert live.snapshot_of(other).base.name == "copy"


@on_sqlite
def test_a_base_option_whose_job_failed_is_applied_at_the_next_start(store, tiny_base):
    post(store, "red")
    wanted = bases.keep_base(store, tiny_base, BaseRow(name=tiny_base.name))
    store = replace(store, settings=store.settings.model_copy(update={"base": str(tiny_base)}))
    lifecycle.prepare_default_project(store)
    jobs.fail(store, default(store).id, *jobs.next_jobs(store), "It did not load.")
    assert default(store).base_id != wanted
    lifecycle.prepare_default_project(store)
    assert (default(store).base_id, default(store).base_option) == (wanted, file_digest(tiny_base))


def test_check_names_each_damaged_file_and_repairs_what_can_be_rebuilt(store):
    lost, twinned, _ = (shot for shot, _ in post(store, "red", 3).shots)
    with Staging(store) as area:
        test_photos.add_test_photos(area, default(store).id, [area.stage("red", "t.png", store.read_shot(twinned))])
    run_next(store)
    assert list(Check(store, repair=False).findings()) == []
    store.files.delete([shot_file(lost.id)])
    overwrite_second_half(store, shot_file(twinned.id))
    overwrite_second_half(store, active(store).file)
    found = " ".join(finding.subject for finding in Check(store, repair=False).findings())
    assert all(name in found for name in (lost.id, twinned.id, "version 1"))
    assert [finding.repaired for finding in Check(store, repair=True).findings()].count(True) == 2
    [remaining] = Check(store, repair=False).findings()
    assert (lost.id in remaining.subject, active(store).summary["shots"]) == (True, 2)


@on_sqlite
def test_check_takes_a_damaged_photo_out_of_review(store):
    review = ReviewRow(id=new_id(), project_id=default(store).id, filename="till.png", confidence=0.1, prediction={})
    reviews.keep(store, review, swatch("red", 0))
    overwrite_second_half(store, review_file(review.id))
    [finding] = Check(store, repair=True).findings()
    assert ("till.png" in finding.subject, finding.repaired, rows(store, ReviewRow)) == (True, True, [])


def test_nothing_is_left_of_a_deleted_class_and_older_versions_can_still_be_activated(store, monkeypatch):
    monkeypatch.setattr(erasure, "_TIME_TO_GET_A_ROW", timedelta(0))
    project_id = default(store).id
    photo = swatch("purple", 0)
    with Staging(store) as area:
        [(shot, _)] = shots.add_shots(area, project_id, [area.stage("Prototype X9", "secret-plan.png", photo)]).shots
    post(store, "red")
    run_next(store)
    weights = versions.load_weights(store, active(store))
    traces = [b"Prototype X9", b"secret-plan", photo, shot.digest.encode(), shot.id.encode()]
    traces += [weights.shots.before[0].tobytes(), weights.classes.weights[0].tobytes()]
    store.files.put("versions/of-a-killed-worker", weights.to_bytes())
    caches.note_staged(store.settings, "of-a-killed-replica", shot.digest)
    assert all(trace in everything_stored(store) for trace in (photo, *traces[-2:]))

    shots.delete_class(store, project_id, "prototype x9")
    caches.thumbnail_path(store.settings, shot.digest, 256).parent.mkdir()  # As on another replica.
    erase(store)
    caches.forget_deleted(store)
    assert [trace[:20] for trace in traces if trace in everything_stored(store)] == []
    assert not caches.thumbnail_path(store.settings, shot.digest, 256).parent.exists()
    assert (run_next(store).version, rows(store, ErasureRow)) == (2, [])
    assert active(store).summary.items() >= {"shots_removed": 1, "classes_removed": 1}.items()
    versions.activate(store, project_id, 1)
    assert started(store).projects["default"].labels == ["red"]


@on_sqlite
def test_nothing_is_left_of_a_deleted_project_or_of_its_own_base(store, tiny_base):
    project = lifecycle.create_project(store, "skunkworks", bases.keep_base(store, tiny_base, BaseRow(name="ours.bin")))
    post(store, "olivedrab", project=project)
    run_next(store)
    lifecycle.delete_project(store, project.id)
    erase(store)
    assert [name for name in (b"skunkworks", b"olivedrab", b"ours.bin") if name in everything_stored(store)] == []
    assert stored(store, "") == {OWNER_FILE, base_file(default(store).base_id)}


@on_sqlite
def test_an_erasure_waits_for_files_that_may_yet_get_a_row_and_then_removes_them(store, monkeypatch):
    strays = {"reviews/of-a-killed-replica", "versions/of-another-erasure", "versions/.half.partial"}
    post(store, "red")
    for key in strays:
        store.files.put(key, b"secret")
    shots.delete_class(store, default(store).id, "red")
    erase(store)
    assert strays <= stored(store, "")
    monkeypatch.setattr(erasure, "_TIME_TO_GET_A_ROW", timedelta(0))
    erase(store)
    assert (strays & stored(store, ""), rows(store, ErasureRow)) == (set(), [])


@on_sqlite
def test_retraining_after_a_deletion_gives_way_to_new_shots_and_is_done_later(store, monkeypatch):
    monkeypatch.setattr(plan, "LARGE_PROJECT", 1)
    monkeypatch.setattr(runner, "LARGE_PROJECT", 1)
    monkeypatch.setattr(attempt, "_REPORT_EVERY", 0)
    for colour in ("red", "blue", "lime"):
        post(store, colour)
    run_next(store)
    shots.delete_class(store, default(store).id, "lime")
    enrol = Enroller.enrol
    with monkeypatch.context() as meanwhile:
        meanwhile.setattr(Enroller, "enrol", lambda *given: post(store, "yellow") and enrol(*given))
        assert "gave way" in run_next(store).note
    assert (run_next(store).version, active(store).summary["continued"], active(store).summary["shots"]) == (2, True, 6)
    assert (run_next(store).version, active(store).summary["continued"], jobs.next_jobs(store)) == (3, False, {})


def test_a_deletion_works_on_a_full_disk(tmp_path, tiny_base):
    if os.geteuid():
        lacking("mounting a small disk takes root")
    with small_disk(tmp_path / "disk", 50) as disk:
        store = Store.open(Settings(data_dir=disk / "data"))
        project = lifecycle.create_project(store, "default", bases.keep_base(store, tiny_base, BaseRow(name="tiny")))
        post(store, "red")
        keep_reserve(store)
        store.database.scrub()
        with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
        with pytest.raises(Exception, match=r"full|No space") as refusal:
            post(store, "blue")
        assert is_disk_full(refusal.value)
        shots.delete_class(store, project.id, "red")
        assert (rows(store, ShotRow), stored(store)) == ([], set())
        store.database.engine.dispose()


def test_an_old_sqlite_is_refused_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(InputError, match=r"SQLite 3\.35 or later"):
        Store.open(Settings(data_dir=tmp_path))
