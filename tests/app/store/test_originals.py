"""Boxes in one photo share one file, which stays for as long as any of them does."""

import io

import pytest
from PIL import Image

from geoshot.app.projects import lifecycle, shots, test_photos
from geoshot.app.projects.contents import read_contents
from geoshot.app.projects.erasure import erase
from geoshot.app.projects.keys import Keyring
from geoshot.app.serving.live import LiveProjects
from geoshot.app.serving.quality.measuring import measure
from geoshot.app.settings import Settings
from geoshot.app.store import backup
from geoshot.app.store.staging import Staging
from geoshot.app.store.store import Store, file_of
from geoshot.app.store.tables import ShotRow
from geoshot.app.worker.check import Check
from geoshot.app.worker.runner import Runner
from geoshot.model.box import Box
from helpers import encode
from stack import swatch
from stores import default, on_sqlite, rows, stored

LEFT = Box(0, 0, 32, 32)
RIGHT = Box(32, 0, 64, 32)


def pair(left, right, seed=0):
    photo = Image.new("RGB", (64, 32))
    for colour, box in ((left, LEFT), (right, RIGHT)):
        photo.paste(Image.open(io.BytesIO(swatch(colour, seed))).resize((32, 32)), box)
    return encode(photo, "PNG")


PHOTO = pair("red", "blue")


def post_boxes(store, *labelled, data=PHOTO, add=shots.add_shots, project=None):
    with Staging(store) as area:
        staged = [area.stage(label, "pair.png", data, box) for label, box in labelled]
        return add(area, (project or default(store)).id, staged)


def test_a_photo_is_kept_once_and_goes_with_its_last_box(store):
    project_id = default(store).id
    post_boxes(store, ("red", LEFT), ("red", Box(1, 1, 30, 30)))
    again = post_boxes(store, ("red", LEFT), ("blue", RIGHT))
    [(test, _)] = post_boxes(store, ("blue", Box(33, 1, 63, 31)), add=test_photos.add_test_photos)
    assert [duplicate for _, duplicate in again.shots] == [True, False]
    assert len(rows(store, ShotRow)) == 3
    assert stored(store) == {file_of(test)}

    shots.delete_class(store, project_id, "red")
    shots.delete_class(store, project_id, "blue")
    erase(store)
    assert store.read_shot(test) == PHOTO
    test_photos.delete_test_photo(store, project_id, test.id)
    assert stored(store) == set()


@on_sqlite
def test_projects_share_no_file(store):
    other = lifecycle.create_project(store, "other", default(store).base_id)
    [(kept, _)] = post_boxes(store, ("red", LEFT)).shots
    [(first, _), _] = post_boxes(store, ("red", LEFT), ("blue", RIGHT), project=other).shots
    shots.delete_shot(store, other.id, first.id)
    assert len(stored(store)) == 2
    lifecycle.delete_project(store, other.id)
    assert stored(store) == {file_of(kept)}


@on_sqlite
def test_jobs_and_reports_see_only_the_box(store):
    for seed in range(3):
        added = post_boxes(store, ("red", LEFT), ("blue", RIGHT), data=pair("red", "blue", seed))
    Runner(store, "cpu").run(added.job.id)
    post_boxes(store, ("blue", LEFT), ("red", RIGHT), data=pair("blue", "red", 9), add=test_photos.add_test_photos)
    live = LiveProjects(store, Keyring(store), "cpu")
    live.refresh(default(store).id)
    snapshot = live.snapshot_of(default(store))
    assert len(snapshot.novel.shots.ids) == 6
    assert measure(store, snapshot).guessed_right.tolist() == [True, True]


@on_sqlite
@pytest.mark.parametrize("box", [None, Box(2, 2, 9, 9)])
def test_damage_marks_every_box_and_any_post_of_the_photo_mends_them(store, box):
    [(first, _), _] = post_boxes(store, ("red", LEFT), ("blue", RIGHT)).shots
    assert list(Check(store, repair=False).findings()) == []
    store.files.put(file_of(first), b"rot")
    assert len(list(Check(store, repair=True).findings())) == 2
    assert len(rows(store, ShotRow, damaged=True)) == 2
    post_boxes(store, ("red", box))
    assert rows(store, ShotRow, damaged=True) == []
    assert list(Check(store, repair=False).findings()) == []


def test_a_backup_has_the_boxes_and_their_photo(store, tmp_path):
    [(first, _), (second, _)] = post_boxes(store, ("red", LEFT), ("blue", RIGHT)).shots
    shots.delete_shot(store, default(store).id, first.id)
    target = Store.open(Settings(data_dir=tmp_path / "backup"))
    assert backup.copy(store, target).damaged == []
    with target.database.read() as session:
        [shot] = read_contents(session, default(store).id).shots
    assert (shot.id, shot.crop.box, target.read_shot(shot)) == (second.id, RIGHT, PHOTO)
    target.database.engine.dispose()
