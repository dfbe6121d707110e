"""Imports and mirrors on a real store, with no server."""

import io
import json
import zipfile
from dataclasses import replace
from datetime import timedelta

import pytest
from sqlalchemy import select

from geoshot.app.errors import ConflictError
from geoshot.app.projects import classes, shots
from geoshot.app.projects.transfer import uploads
from geoshot.app.projects.transfer.exporting import export_zip
from geoshot.app.projects.transfer.importing import Importer
from geoshot.app.projects.transfer.plan import Holdings, ImportOptions
from geoshot.app.store.files import shot_file
from geoshot.app.store.staging import Staging
from geoshot.app.store.tables import ProjectRow
from geoshot.model.catalogue.contents import ReadOptions
from geoshot.model.catalogue.listing import sha256_of
from geoshot.model.errors import InputError
from stack import swatch

on_sqlite = pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
SHOP = "milk/1.png milk/2.png tea/3.png tea/4.png jam/5.png"


def photo(path):
    """The same for one file name in any folder."""
    return swatch("red", path.rpartition("/")[2])


class Shop:
    """The default project of a store."""

    def __init__(self, store):
        self.store = store
        with store.database.read() as session:
            self.id = session.scalars(select(ProjectRow.id)).one()

    def import_(self, paths, others=None, on_stored=lambda staged: None, **options):
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as archive:
            for path, data in ({path: photo(path) for path in paths.split()} | (others or {})).items():
                archive.writestr(path, data)
        return Importer(self.store, self.id, ImportOptions(**options), on_stored).from_zip(file, ReadOptions())

    def post(self, name, filename):
        with Staging(self.store) as area:
            shots.add_shots(area, self.id, [area.stage(name, filename, photo(filename))])

    def holdings(self):
        with self.store.database.read() as session:
            return Holdings(session, self.id)

    def row(self, filename):
        return next(row for row in self.holdings().labels if row.filename == filename)

    def paths(self, kind="shots"):
        holdings = self.holdings()
        return " ".join(sorted(f"{holdings.labels[row]}/{row.filename}" for row in getattr(holdings, kind)))

    def files(self):
        return {key for key, _ in self.store.files.listing("shots")}

    def metadata(self):
        return {row.name: row.details for row in self.holdings().classes.values()}


@pytest.fixture
def shop(store):
    return Shop(store)


def test_a_mirror_removes_what_imports_added_and_leaves_corrections(shop):
    shop.import_(SHOP)
    shop.import_("milk/t.png", as_tests=True)
    for name, filename in [("milk", "posted.png"), ("jam", "goes.png"), ("own", "own.png"), ("milk", "1.png")]:
        shop.post(name, filename)
    shots.move_shots(shop.store, shop.id, [shop.row("4.png").id], "milk")
    before = shop.paths()
    tonight = "milk/6.png tea/3.png tea/4.png"

    planned = shop.import_(tonight, mirror=True, dry_run=True)
    assert (shop.paths(), planned.job) == (before, None)
    done = shop.import_(tonight, mirror=True)
    assert replace(done, job=None) == planned
    assert (done.added.files, done.removed.classes) == (["milk/6.png"], ["jam"])
    assert done.removed.files == ["jam/5.png", "jam/goes.png", "milk/2.png"]
    assert done.notes == ["tea/4.png was not added, as somebody has put the same photo in the class 'milk'"]
    assert shop.paths() == "milk/1.png milk/4.png milk/6.png milk/posted.png own/own.png tea/3.png"
    assert shop.paths("tests") == "milk/t.png"
    assert shop.files() == {shot_file(row.id) for row in shop.holdings().labels}


@on_sqlite
def test_a_mirror_that_removes_over_half_needs_force(shop):
    shop.import_(SHOP)
    before = (shop.paths(), shop.files())
    assert shop.import_("jam/5.png jam/6.png", mirror=True, dry_run=True).needs_force
    with pytest.raises(ConflictError, match="force"):
        shop.import_("jam/5.png jam/6.png", mirror=True)
    assert (shop.paths(), shop.files()) == before
    shop.import_("jam/5.png jam/6.png", mirror=True, force=True)
    assert shop.paths() == "jam/5.png jam/6.png"


@on_sqlite
def test_a_mirror_that_cannot_finish_changes_nothing(shop):
    shop.import_(SHOP)

    def delete_a_listed_shot(staged):
        shots.delete_shot(shop.store, shop.id, shop.row("1.png").id)

    with pytest.raises(ConflictError, match="changed while"):
        shop.import_("milk/1.png milk/2.png tea/3.png tea/6.png", on_stored=delete_a_listed_shot, mirror=True)
    assert shop.paths() == "jam/5.png milk/2.png tea/3.png tea/4.png"
    assert len(shop.files()) == 4


@on_sqlite
def test_a_mirror_keeps_the_good_copy_of_a_file_that_has_become_unreadable(shop):
    shop.import_(SHOP)
    done = shop.import_(SHOP, {"jam/5.png": b"oops"}, mirror=True)
    assert "jam/5.png is not an image" in done.notes[0]
    assert "jam/5.png" in shop.paths()


@on_sqlite
def test_a_mirror_follows_a_class_that_was_renamed_by_hand(shop):
    shop.import_(SHOP)
    classes.change_class(shop.store, shop.id, "tea", "green tea")
    shop.import_(f"{SHOP} tea/6.png", mirror=True)
    assert shop.paths() == "green tea/3.png green tea/4.png green tea/6.png jam/5.png milk/1.png milk/2.png"


@on_sqlite
def test_a_table_changes_only_its_own_keys_of_the_metadata(shop):
    shop.import_("1.png", {"t.csv": "file,label,price,offer\n1.png,milk,1.95,yes\n"})
    classes.change_class(shop.store, shop.id, "milk", metadata=shop.metadata()["milk"] | {"shelf": 4})
    done = shop.import_("1.png", {"t.csv": "FILE,LABEL,PRICE,OFFER\n1.png,milk,2.05,\n"})
    assert (done.metadata_changed, done.duplicates) == (["milk"], 1)
    assert shop.metadata() == {"milk": {"price": "2.05", "shelf": 4}}


@on_sqlite
def test_what_is_past_a_limit_is_refused_before_any_photo_is_stored(shop):
    shop.store = replace(shop.store, settings=shop.store.settings.model_copy(update={"max_classes": 3}))
    shop.import_(SHOP)
    stored = []
    with pytest.raises(InputError, match="at most 3 classes"):
        shop.import_("rice/6.png", on_stored=stored.append)
    with pytest.raises(InputError, match="4 kB"):
        shop.import_("6.png", {"t.csv": f"file,label,text\n6.png,jam,{'x' * 5000}\n"}, on_stored=stored.append)
    assert stored == []
    assert shop.import_(SHOP.replace("jam", "rice"), mirror=True).added.classes == ["rice"]


@on_sqlite
def test_a_photo_that_another_class_or_the_test_photos_have_is_reported(shop):
    shop.post("milk", "1.png")
    shop.import_("milk/2.png", as_tests=True)
    assert shop.import_("tea/1.png tea/2.png tea/3.png jam/3.png").notes == [
        "tea/1.png is also in the class 'milk'",
        "tea/2.png is both a shot and a test photo, which flatters the reports",
        "The same photo is in several classes: jam/3.png, tea/3.png",
    ]


@on_sqlite
def test_test_photos_make_no_class_and_a_mirror_relabels_them(shop):
    assert shop.import_(f"{SHOP} .negatives/6.png", as_tests=True).job is None
    assert (shop.metadata(), shop.paths()) == ({}, "")
    assert "keeps the label 'jam'" in shop.import_("tea/5.png", as_tests=True).notes[0]
    shop.import_(SHOP.replace("jam", "tea"), as_tests=True, mirror=True)
    assert shop.paths("tests") == "milk/1.png milk/2.png tea/3.png tea/4.png tea/5.png"


@on_sqlite
def test_an_export_names_a_damaged_shot_and_an_import_mends_it(shop):
    shop.import_(SHOP)
    lost = shop.row("1.png")
    shop.store.files.delete([shot_file(lost.id)])
    with zipfile.ZipFile(io.BytesIO(b"".join(export_zip(shop.store, shop.id)))) as archive:
        assert json.loads(archive.read("geoshot-manifest.json"))["left_out"] == {lost.id: "milk/1.png"}
        assert len(archive.namelist()) == 5
    shop.store.files.put(shot_file(shop.row("2.png").id), b"not noticed so far")
    assert shop.import_(SHOP).mended == 2
    assert all(shop.store.is_intact(row) and not row.damaged for row in shop.holdings().shots)


def with_boxes(*rows):
    return {"t.csv": "\n".join(["file,label,xmin,ymin,xmax,ymax", *rows])}


@on_sqlite
def test_boxes_share_one_file_through_imports_mirrors_and_exports(shop):
    def boxes():
        return sorted((label, row.box) for row, label in shop.holdings().labels.items())

    shop.import_("1.png", with_boxes("1.png,milk,0,0,9,9", "1.png,tea,9,9,32,32"))
    shop.import_("1.png", with_boxes("1.png,jam,2,2,8,8"), as_tests=True)
    done = shop.import_("1.png", with_boxes("1.png,milk,0,0,8,8", "1.png,tea,9,9,32,32"), mirror=True)
    assert (done.added.files, done.removed.files, done.notes) == (["1.png [0,0,8,8]"], ["milk/1.png [0,0,9,9]"], [])
    expected = [("jam", [2, 2, 8, 8]), ("milk", [0, 0, 8, 8]), ("tea", [9, 9, 32, 32])]
    assert (boxes(), len(shop.files())) == (expected, 1)

    export = io.BytesIO(b"".join(export_zip(shop.store, shop.id)))
    assert zipfile.ZipFile(export).namelist() == [".boxes/1.png", "geoshot-manifest.json"]
    for as_tests in (False, True):
        shop.import_("rice/2.png", as_tests=as_tests, mirror=True, force=True)
    Importer(shop.store, shop.id, ImportOptions()).from_zip(export, ReadOptions())
    assert [found for found in boxes() if found[0] != "rice"] == expected
    assert shop.paths("tests") == "jam/1.png rice/2.png"


@on_sqlite
@pytest.mark.parametrize("dry_run", [False, True])
def test_a_box_outside_its_photo_refuses_the_import(shop, dry_run):
    with pytest.raises(InputError, match=r"2\.png is 32 x 32 pixels .* outside"):
        shop.import_("1.png 2.png", with_boxes("1.png,milk,0,0,9,9", "2.png,tea,9,9,33,32"), dry_run=dry_run)
    assert (shop.paths(), shop.files()) == ("", set())


def test_uploads_are_swept_once_they_are_old_or_their_project_is_gone(shop, monkeypatch):
    data = photo("1.png")
    for project_id in (shop.id, "deleted"):
        uploads.keep_upload(shop.store, project_id, sha256_of(data), data)
    uploads.sweep_uploads(shop.store)
    assert uploads.uploaded_digests(shop.store, shop.id) == {sha256_of(data)}
    assert uploads.uploaded_digests(shop.store, "deleted") == set()
    monkeypatch.setattr(uploads, "KEPT_FOR", timedelta(minutes=-1))
    uploads.sweep_uploads(shop.store)
    assert uploads.uploaded_digests(shop.store, shop.id) == set()
