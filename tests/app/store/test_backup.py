import io
import itertools
import shutil
import zipfile

import pytest

from geoshot.app.projects import shots
from geoshot.app.settings import Settings
from geoshot.app.store import backup
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ShotRow
from geoshot.app.worker.runner import Runner
from geoshot.model.errors import InputError
from helpers import geoshot
from stack import swatch
from stores import default, files_of, on_sqlite, place_of, post, replica_of, rows, stored


def state(replica, key):
    headers = {"Authorization": f"Bearer {key}"}
    listed = [replica.http.get(path).raise_for_status().json() for path in ("/classes", "/versions", "/jobs", "/keys")]
    predicted = replica.http.post("/predict", content=swatch("blue", 0), headers=headers).raise_for_status().json()
    exported = zipfile.ZipFile(io.BytesIO(replica.http.get("/export").content))
    return [*listed, predicted, {name: exported.read(name) for name in exported.namelist()}]


def test_a_running_server_is_backed_up_and_restored_elsewhere_just_as_it_was(store, backend, tmp_path):
    with replica_of(store) as original:
        post(store, "red")
        Runner(store, "cpu").run(post(store, "blue").job.id)
        key = original.wait().http.post("/keys", json={"scope": "predict"}).json()["key"]
        original.http.post("/classes/green/shots", content=swatch("green", 0)).raise_for_status()
        made = geoshot("backup", tmp_path / "backup", **place_of(store.settings))
        assert made.stdout == "Copied 1 projects with 5 shots.\n", made.stderr
        before = state(original, key)
        original.http.delete("/classes/red").raise_for_status()
    target = Settings(data_dir=tmp_path / "restored", **backend())
    assert geoshot("restore", tmp_path / "backup", **place_of(target)).stdout == made.stdout
    shutil.copytree(store.settings.cache_dir, target.cache_dir, dirs_exist_ok=True)  # Only to save building graphs.
    with replica_of(restored := Store.open(target)) as replica:
        assert state(replica.wait(), key) == before
        Runner(restored, "cpu").run(pending := before[2]["items"][0]["id"])
        assert replica.http.get(f"/jobs/{pending}").json()["version"] == 2


def test_a_backup_is_of_one_moment_though_shots_come_and_go_under_it(store, tmp_path, monkeypatch):
    post(store, "red")
    kept, read_rows, passes = [post(store, "blue")], backup._read_rows, itertools.count()

    def then_change(source):
        found = read_rows(source)
        if next(passes) == 0:
            shots.delete_class(store, default(store).id, "red")
            kept.append(post(store, "green"))
        return found

    monkeypatch.setattr(backup, "_read_rows", then_change)
    assert backup.back_up(store.settings, tmp_path / "backup") == backup.Copied(1, 4, [])
    copy = Store.open(Settings(data_dir=tmp_path / "backup"))
    assert {f"shots/{shot.id}" for shot in rows(copy, ShotRow)} == stored(copy) == set().union(*map(files_of, kept))


@on_sqlite
def test_a_backup_names_lost_and_damaged_files_and_overwrites_nothing(store, tmp_path):
    lost, damaged, _ = sorted(files_of(post(store, "red", 3)))
    store.files.delete([lost])
    store.files.put(damaged, b"rotted")
    with pytest.raises(InputError, match=f"3 shots, but 2 files are lost or damaged: {lost}, {damaged}"):
        backup.back_up(store.settings, tmp_path / "backup").summary()
    for operation in (backup.back_up, backup.restore):
        with pytest.raises(InputError, match="holds projects already"):
            operation(store.settings, tmp_path / "backup")
    with pytest.raises(InputError, match="nothing to back up"):
        backup.back_up(Settings(data_dir=tmp_path / "mistyped"), tmp_path / "second")
    Store.open(Settings(data_dir=tmp_path / "unfinished"))
    with pytest.raises(InputError, match="cut short"):
        backup.restore(Settings(data_dir=tmp_path / "new"), tmp_path / "unfinished")
