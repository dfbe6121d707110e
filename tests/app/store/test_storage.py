"""Rows and files stay in step through crashes and outages, on both kinds of store."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import delete, text, update
from sqlalchemy.exc import OperationalError

from geoshot.app.admin_key import ensure_admin_key
from geoshot.app.errors import DomainError
from geoshot.app.http.problems import as_http_error
from geoshot.app.projects import classes, holds, lifecycle, shots
from geoshot.app.projects.keys import Keyring
from geoshot.app.settings import Settings, load_settings
from geoshot.app.store.database import Database
from geoshot.app.store.staging import Staging
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ClassRow, DeploymentRow, JobRow, PostRow, ShotRow, Table, TrashRow, now
from geoshot.app.worker import housekeeping
from geoshot.model.errors import InputError
from stack import free_ports, swatch
from stores import default, files_of, lose_a_commit, on_postgresql, on_sqlite, place_of, post, raising, rows, stored


def age_posts(store):
    with store.database.write() as session:
        session.execute(update(PostRow).values(renewed_at=now() - timedelta(hours=1)))


def test_stores_that_open_together_build_the_schema_that_the_code_uses_once(backend, tmp_path):
    settings = Settings(data_dir=tmp_path, **backend())
    with ThreadPoolExecutor(4) as pool:
        first, *_ = pool.map(Store.open, [settings] * 4)
    assert len(rows(first, DeploymentRow)) == 1
    with first.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Table.metadata) == []


def test_shots_are_moved_merged_and_deleted_with_their_files(store):
    project = lifecycle.create_project(store, "other", default(store).base_id)
    kept, red, blue = post(store, "red"), post(store, "red", 3, project), post(store, "blue", 1, project)
    first, second = (shot for shot, _ in red.shots[:2])
    with Staging(store) as area:
        twice = [area.stage(name, "again.png", store.read_shot(first)) for name in ("RED", "blue")]
        assert [duplicate for _, duplicate in shots.add_shots(area, project.id, twice).shots] == [True, False]
    classes.change_class(store, project.id, "red", "Æble/牛奶")
    shots.merge_class(store, project.id, "blue", "æble/牛奶")
    shots.move_shots(store, project.id, [second.id], None)
    assert stored(store) == files_of(kept) | files_of(red) | files_of(blue)
    shots.delete_class(store, project.id, "Æble/牛奶")
    assert stored(store) == files_of(kept) | {f"shots/{second.id}"}
    lifecycle.delete_project(store, project.id)
    assert (stored(store), stored(store, "posts"), rows(store, TrashRow)) == (files_of(kept), set(), [])


def test_posts_that_race_for_one_new_class_all_land_in_it_and_share_a_job(store):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: post(store, "red"), range(6)))
    assert sorted(shot.position for shot in rows(store, ShotRow)) == list(range(1, 13))
    assert (len(rows(store, ClassRow)), len(rows(store, JobRow))) == (1, 1)


def test_a_post_that_was_cut_off_is_swept_and_cannot_commit_afterwards(store):
    kept, area = post(store, "red"), Staging(store)
    staged = [area.stage("blue", "0.png", swatch("blue", 0))]
    housekeeping.sweep(store)
    assert len(stored(store)) == 3
    age_posts(store)
    housekeeping.sweep(store)
    assert (stored(store), stored(store, "posts"), rows(store, PostRow)) == (files_of(kept), set(), [])
    with pytest.raises(DomainError, match="given up"):
        shots.add_shots(area, default(store).id, staged)
    assert len(rows(store, ShotRow)) == 2


def test_a_slow_post_that_makes_progress_is_not_swept(store):
    area = Staging(replace(store, settings=store.settings.model_copy(update={"abandoned_after": 1e-6})))
    staged = [area.stage("red", "0.png", swatch("red", 0))]
    age_posts(store)
    staged.append(area.stage("red", "1.png", swatch("red", 1)))
    housekeeping.sweep(store)
    assert files_of(shots.add_shots(area, default(store).id, staged)) == stored(store)


def test_a_database_from_before_a_post_was_acknowledged_removes_none_of_its_shots(store, monkeypatch):
    added = post(store, "red")
    store.files.put("versions/leftover", b"x")
    with store.database.write() as session:  # As a backup taken during the post has it.
        session.execute(delete(ShotRow))
        session.add(PostRow(id=added.shots[0][0].id[:-6], renewed_at=now()))
    age_posts(store)
    housekeeping.sweep(store)
    housekeeping.tidy(store)
    assert (rows(store, PostRow), stored(store, "versions")) == ([], {"versions/leftover"})
    monkeypatch.setattr(housekeeping, "GRACE", -timedelta(minutes=1))
    housekeeping.tidy(store)
    assert (stored(store), stored(store, "versions")) == (files_of(added), set())


def test_a_deletion_whose_files_could_not_be_removed_is_finished_later(store, monkeypatch):
    added = post(store, "red")
    with monkeypatch.context() as outage:
        outage.setattr(store.files, "delete", raising(PermissionError()))
        shots.delete_class(store, default(store).id, "red")
    assert stored(store) == files_of(added)
    housekeeping.sweep(store)
    assert stored(store) == set()


def test_a_database_and_files_that_do_not_belong_together_are_refused(store, backend, tmp_path):
    files = store.settings.storage_url or str(store.settings.data_dir / "files")
    with pytest.raises(InputError, match="belong to another database"):
        Store.open(Settings(data_dir=tmp_path / "other", **backend() | {"storage_url": files}))
    with pytest.raises(InputError, match="need the same --storage-url"):
        Store.open(Settings(data_dir=tmp_path / "replica", database_url=store.settings.database))


@on_sqlite
def test_a_database_that_cannot_be_used_is_named_without_its_password(store, tmp_path):
    for url, reason in [
        (f"postgresql://geoshot:hunter2@127.0.0.1:{free_ports(1)[0]}/geoshot", "Cannot use the database.*refused"),
        ("mysql://geoshot:hunter2@127.0.0.1/geoshot", "must look like postgresql://"),
    ]:
        with pytest.raises(InputError, match=reason) as raised:
            Store.open(Settings(data_dir=tmp_path, database_url=url))
        assert "hunter2" not in str(raised.value)
    with store.database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(InputError, match="newer geoshot"):
        Store.open(store.settings)


@on_postgresql
@pytest.mark.parametrize("lands", [True, False])
def test_a_post_whose_commit_gets_no_answer_says_what_really_happened(store, monkeypatch, lands):
    with Staging(store) as area:
        staged = [area.stage("red", "0.png", swatch("red", 0))]
        lose_a_commit(store, monkeypatch, lands)
        try:
            status = shots.add_shots(area, default(store).id, staged) and 202
        except DomainError as error:
            status = as_http_error(error).status
    assert (status, len(rows(store, ShotRow)), len(stored(store))) == ((202, 1, 1) if lands else (503, 0, 0))


@on_postgresql
def test_a_process_that_stalls_in_a_change_loses_its_lock_and_its_change(store):
    stalling, other = Database(store.settings.database, longest_stall=0.2), None
    with pytest.raises(OperationalError), stalling.change(default(store).id) as (_, project):
        (other := threading.Thread(target=holds.start_job, args=(store, project.id, False))).start()
        other.join(60)
        project.threshold = 0.5
    assert (len(rows(store, JobRow)), default(store).threshold) == (1, None)


@on_postgresql
def test_a_cached_base_with_one_wrong_byte_is_fetched_again(store, tiny_base):
    path = store.base(default(store).base_id).path
    damaged = bytearray(path.read_bytes())
    damaged[-1000] ^= 1
    path.write_bytes(damaged)
    assert store.base(default(store).base_id).path.read_bytes() == tiny_base.read_bytes()


@on_postgresql
def test_a_replica_with_another_admin_key_is_told_how_to_share_one(store, tmp_path, caplog):
    def second(**settings):
        return Keyring(Store.open(load_settings(**place_of(store.settings) | {"data_dir": tmp_path / "2"} | settings)))

    Keyring(store)
    with pytest.raises(InputError, match="Set GEOSHOT_ADMIN_KEY to the same"):
        second()
    reset = ensure_admin_key(store.settings, reset=True)
    assert Keyring(store).admin_key == second(admin_key=reset).admin_key == reset
    assert "admin key has changed" not in caplog.text
    second(admin_key="the next key, as chosen")
    assert "admin key has changed" in caplog.text
