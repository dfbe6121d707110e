"""The review queue through the store. The dashboard's tests label its photos."""

import os
from contextlib import suppress
from dataclasses import replace

import pytest

from geoshot.app.projects import bases, lifecycle, reviews
from geoshot.app.projects.erasure import erase
from geoshot.app.settings import Settings
from geoshot.app.store.reserve import is_disk_full, keep_reserve
from geoshot.app.store.store import Store
from geoshot.app.store.tables import BaseRow, ReviewRow, new_id
from helpers import lacking
from stack import small_disk, swatch
from stores import default, on_sqlite, post, rows, stored


def keep(store, project_id, filename, confidence=0.5):
    row = ReviewRow(id=new_id(), project_id=project_id, filename=filename, confidence=confidence, prediction={})
    reviews.keep(store, row, swatch("red", filename))
    return row


@on_sqlite
def test_a_full_queue_gives_up_its_most_certain_photo(store):
    store = replace(store, settings=store.settings.model_copy(update={"max_reviews": 2}))
    for confidence in (0.5, 0.7, 0.1, 0.9):
        keep(store, default(store).id, f"{confidence}.png", confidence)
    assert {row.filename for row in rows(store, ReviewRow)} == {"0.1.png", "0.5.png"}
    assert len(stored(store, "reviews")) == 2


def test_a_photo_of_a_project_that_was_deleted_meanwhile_leaves_no_file(store):
    keep(store, new_id(), "late.png")
    assert stored(store, "reviews") == set()


@on_sqlite
def test_a_discarded_photo_is_erased(store):
    def traces():
        files = [path for path in store.settings.data_dir.rglob("*") if path.is_file()]
        marks = (b"passport.png", swatch("red", "passport.png"))
        return [path.name for path in files if any(mark in path.read_bytes() for mark in marks)]

    row = keep(store, default(store).id, "passport.png")
    assert len(traces()) >= 2
    reviews.discard(store, row.project_id, row.id)
    erase(store)
    assert traces() == []


def test_a_photo_is_discarded_on_a_full_disk(tmp_path, tiny_base):
    if os.geteuid():
        lacking("mounting a small disk takes root")
    with small_disk(tmp_path / "disk", 50) as disk:
        store = Store.open(Settings(data_dir=disk / "data"))
        project = lifecycle.create_project(store, "default", bases.keep_base(store, tiny_base, BaseRow(name="tiny")))
        row = keep(store, project.id, "photo.png")
        keep_reserve(store)
        store.database.scrub()
        with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
        with pytest.raises(Exception, match=r"full|No space") as refusal:
            post(store, "blue")
        assert is_disk_full(refusal.value)
        reviews.discard(store, project.id, row.id)
        assert (rows(store, ReviewRow), stored(store, "reviews")) == ([], set())
        store.database.engine.dispose()
