"""Imports and exports through a running server."""

import io
import json
import zipfile

import pytest

from geoshot import Client
from helpers import AWKWARD_NAMES, Api, class_path, photo
from stack import eventually, swatch


@pytest.fixture(autouse=True)
def no_training(server):
    """These tests need no version, and their projects are gone before the worker goes on."""
    with server.paused_worker():
        yield


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def contents(api):
    """Each class's metadata and file names, the test photos, and all stored bytes."""
    classes = {None: ({}, "/negatives")}
    classes |= {item["name"]: (item["metadata"], f"{class_path(item['name'])}/shots") for item in api.items("/classes")}
    with zipfile.ZipFile(io.BytesIO(api.get("/export").content)) as archive:
        files = sorted(archive.read(name) for name in archive.namelist() if not name.endswith("manifest.json"))
    return {
        "metadata": {name: metadata for name, (metadata, _) in classes.items()},
        "shots": {name: sorted(shot["filename"] for shot in api.items(path)) for name, (_, path) in classes.items()},
        "tests": {(test["label"], test["filename"]) for test in api.items("/tests")},
        "files": files,
    }


def test_a_round_trip_restores_every_name_and_every_byte(server, project, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in [*AWKWARD_NAMES, "AC_DC", "牛" * 200, "train", "__MACOSX"]:
        project.enrol(name, [swatch("red", 0)], wait=False)
    filenames = ["a.jpg", "a.jpg", "../../x.jpg", ".DS_Store", "notes.csv", "é?.JPG"]
    files = [("files", (name, swatch("blue", number))) for number, name in enumerate(filenames)]
    posts = {"/classes/007/shots": files, "/negatives": files[:2], "/tests": files[2:4]}
    for path, posted in (posts | {f"{class_path('AC/DC')}/tests": files[4:]}).items():
        project.post(path, files=posted).raise_for_status()
    project.patch(class_path("AC/DC"), json={"metadata": {"sku": "007", "sizes": [1, None]}}).raise_for_status()
    original = contents(project)
    assert set(filenames) <= set(original["shots"]["007"])

    exported = server.cli("export", tmp_path / "all.zip", "--project", project.name)
    assert "32 shots and 4 test photos" in exported.stdout, exported.stderr
    zipfile.ZipFile(tmp_path / "all.zip").extractall(tmp_path / "unpacked")
    with server.new_project() as from_zip, server.new_project() as from_folder:
        from_zip.post("/import", content=(tmp_path / "all.zip").read_bytes()).raise_for_status()
        Client(server.url, server.key, from_folder.name).import_catalogue(tmp_path / "unpacked")
        for copy in (from_zip, from_folder):
            assert contents(copy) == original
            server.api.delete(f"/projects/{copy.name}")


def test_a_zip_as_a_file_manager_makes_it(server, project):
    members = {
        "My photos/crXXme/1.JPG": photo("coffee"),
        "My photos\\cat\\monday\\1": photo("cat"),
        "My photos/cat/broken.jpg": b"oops",
        "My photos/cat/stray.jpg": photo("coffee"),
        "My photos/cat/Thumbs.db": b"",
        "My photos/README.md": b"",
        "__MACOSX/My photos/cat/._1": b"",
        "../../escaped/1.jpg": photo("rocket"),
    }
    # macOS writes UTF-8 names and does not set the flag that says so.
    answer = project.post("/import", files={"file": ("a.zip", zipped(members).replace(b"XX", "è".encode()))})
    assert (answer.status_code, answer.json()["shots"]) == (202, 3)
    assert answer.json()["contents"] == [
        {"class": "cat", "photos": 2, "new": 2},
        {"class": "crème", "photos": 1, "new": 1},
    ]
    assert {item["name"]: item["shots"] for item in project.items("/classes")} == {"cat": 2, "crème": 1}
    outside, broken, twice = answer.json()["notes"]
    assert "points outside" in outside
    assert "broken.jpg is not an image" in broken
    assert "several classes" in twice
    assert not list(server.data_dir.parent.rglob("escaped"))


def test_the_options_of_an_import(server, project):
    table = "Datei;Ware;Preis\n1.png;Crème;2,40\n2.png;;\n".encode("cp1252")
    body = zipped({"1.png": swatch("red", 1), "2.png": swatch("red", 2), "t.csv": table})
    reading = {"encoding": "cp1252", "class_column": "Ware"}
    refused = project.post("/import", content=body)
    assert (refused.status_code, "`encoding`" in refused.text) == (422, True)
    planned = project.post("/import", content=body, params=reading | {"dry_run": True})
    assert (planned.status_code, planned.json()["added"]["classes"]) == (200, ["Crème"])
    assert project.post("/import", content=body, params=reading | {"as": "tests"}).status_code == 200
    assert {test["label"] for test in project.items("/tests")} == {"Crème", None}
    assert project.items("/classes") == []

    key = server.api.post("/keys", json={"scope": "enrol", "project": project.name}).json()["key"]
    with Api(server.url, key, project.name) as enroller:
        assert enroller.post("/import", content=body, params=reading | {"mirror": True}).status_code == 403
        assert enroller.post("/import", content=body, params=reading).status_code == 202
    assert project.get(class_path("Crème")).json()["metadata"] == {"Preis": "2,40"}


def test_an_import_reports_progress_or_the_cause_in_lines(project):
    def lines(body):
        answer = project.post("/import", content=body, headers={"Accept": "application/x-ndjson"})
        return [json.loads(line) for line in answer.text.splitlines()]

    *progress, result = lines(zipped({"cat/1.jpg": photo("cat")}))
    assert (progress, result["shots"]) == ([{"done": 1, "total": 1}, {"committing": True}], 1)
    assert "not a zip file" in lines(zipped({"cat/1.jpg": photo("cat")})[:5000])[-1]["detail"]
    assert "no class folder" in lines(zipped({"1.jpg": photo("cat")}))[-1]["detail"]


def test_an_import_in_lines_stops_when_its_caller_hangs_up(server, project):
    shots = server.data_dir / "files" / "shots"
    body = zipped({f"red/{number}.png": swatch("red", number) for number in range(3000)})
    before = set(shots.glob("*"))
    with project.stream("POST", "/import", content=body, headers={"Accept": "application/x-ndjson"}) as answer:
        assert json.loads(next(answer.iter_lines()))["total"] == 3000
    eventually(lambda: set(shots.glob("*")) <= before or project.items("/classes"))
    assert project.items("/classes") == []
