"""The Python client, and the commands that are built on it."""

import io
import json
import os
import subprocess
import sys
from pathlib import PurePosixPath

import pytest
from PIL import Image

from geoshot import ApiError, Client
from geoshot.app.cli.remote.options import client_from
from geoshot.app.cli.remote.printing import say
from geoshot.app.client import digests
from geoshot.app.client.answers import Unreadable
from geoshot.model.catalogue.sources import FolderSource
from geoshot.model.errors import InputError
from geoshot.training.data.datasets import load_dataset, read_file
from helpers import photo, photos, picture, write_classes
from stack import free_ports


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def client(server, project):
    with Client(server.url, server.key, project.name) as opened:
        yield opened


@pytest.fixture
def no_training(server):
    with server.paused_worker():
        yield


def shots_by_class(client):
    return {found.name: found.shots for found in client.classes()}


def test_the_client_is_loaded_only_on_request_and_without_heavy_libraries():
    script = (
        "import sys, geoshot; print('httpx' in sys.modules); from geoshot import Client; "
        "print({'torch', 'onnxruntime', 'numpy', 'sqlalchemy'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\nset()\n"


def test_the_local_admin_key_is_not_offered_to_another_host(tmp_path):
    (tmp_path / "admin-key").write_text("gs_local")
    with pytest.raises(InputError, match="no key for"):
        client_from("http://example.invalid", None, "default", tmp_path, None)


def test_a_server_that_is_not_there_is_named():
    [port] = free_ports(1)
    with pytest.raises(ApiError, match=f"Cannot reach http://127.0.0.1:{port}") as raised:
        Client(f"127.0.0.1:{port}", "key").classes()
    assert raised.value.status is None


def test_a_name_is_printed_even_where_the_output_lacks_its_letters(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    say("Crème", "牛\n")
    assert sys.stdout.buffer.getvalue() == b"Cr\xe8me\t\\u725b\\n\n"


def test_a_file_is_read_again_only_once_it_has_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "_SETTLED_AFTER", 0)
    file = write_classes(tmp_path / "photos", ["cat"], 1) / "cat" / "0.jpg"
    source = FolderSource(file.parent)
    reads = []
    monkeypatch.setattr(source, "read", lambda path: reads.append(path) or file.read_bytes())

    def digest():
        cache = digests.DigestCache(source, file.parent)
        found = cache.digest_of(PurePosixPath("0.jpg"))
        cache.save()
        return found

    first = digest()
    assert (digest(), len(reads)) == (first, 1)
    # As `cp -p` would: other bytes of the same size, with the old time.
    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_bytes(bytes(before.st_size))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert digest() != first


def test_a_program_enrols_predicts_and_corrects(no_training, server, project, client):
    enrolled = client.enroll("AC/DC", photos("cat", 2))
    client.enroll("rocket", io.BytesIO(photo("rocket")))
    client.set_metadata("AC/DC", {"price": "1.95"})
    till = Client(server.url, client.create_key("predict"), project.name)

    prediction = till.predict(photo("cat", 0))
    assert (prediction.label, prediction.metadata) == ("AC/DC", {"price": "1.95"})
    assert prediction.top[0].id == enrolled.class_.id
    assert till.predict(photo("cat", 5), threshold=1).metadata == {}
    good, bad = till.predict_many([photo("rocket"), b"oops"])
    assert (good.label, type(bad)) == ("rocket", Unreadable)
    assert len(till.embed(photo("cat"))) > 100
    with pytest.raises(ApiError, match="scope") as raised:
        till.delete_class("rocket")
    assert raised.value.status == 403

    first, second = client.shots("AC/DC")
    client.move_shot(first.id, None)
    client.rename_class("rocket", "launch")
    client.merge_class("AC/DC", "launch")
    assert shots_by_class(client) == {"launch": 2}
    client.delete_shot(second.id)
    assert (client.get_class("launch").shots, len(client.shots(None))) == (1, 1)
    [test] = client.add_tests("cat", photo("cat", 7))
    assert client.relabel_test(test.id, None).label is None
    client.delete_test(test.id)
    assert client.tests() == []
    assert client.configure(max_error=0.1).max_error == 0.1


def test_an_import_sends_only_what_the_server_lacks_and_resumes_after_a_cut(no_training, server, client, tmp_path):
    folder = write_classes(tmp_path / "shop", ["cat", "rocket", "coffee"], 1)
    assert client.import_catalogue(folder).sent == 3
    unchanged = client.import_catalogue(folder)
    assert (unchanged.sent, unchanged.duplicates, unchanged.job) == (0, 3, None)

    (folder / "coffee").rename(folder / "espresso")
    write_classes(folder, ["brick"], 12)
    (folder / "cat" / "broken.jpg").write_text("oops")
    planned = client.import_catalogue(folder, mirror=True, dry_run=True)

    def cut(phase, done, total):
        if (phase, done) == ("Uploading", 3):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        client.import_catalogue(folder, mirror=True, progress=cut)
    assert shots_by_class(client) == {"cat": 1, "rocket": 1, "coffee": 1}
    resumed = client.import_catalogue(folder, mirror=True)
    assert resumed.sent <= 13 - 2
    assert (resumed.added, resumed.removed, resumed.notes) == (planned.added, planned.removed, planned.notes)
    assert "cat/broken.jpg is not an image" in resumed.notes[0]
    assert shots_by_class(client) == {"cat": 1, "rocket": 1, "espresso": 1, "brick": 12}
    assert not list((server.data_dir / "files" / "uploads").iterdir())
    with pytest.raises(ApiError, match="force"):
        client.import_catalogue(folder / "cat", mirror=True)


def test_boxes_are_imported_and_predicted_and_exported(no_training, server, project, client, tmp_path):
    scene = Image.new("RGB", (600, 300))
    for left, subject in [(0, "cat"), (300, "rocket")]:
        scene.paste(picture(subject).resize((300, 300)), (left, 0))
    folder = tmp_path / "shop"
    folder.mkdir()
    scene.save(folder / "scene.jpg")
    table = "file,label,xmin,ymin,xmax,ymax\nscene.jpg,cat,0,0,300,300\nscene.jpg,rocket,300,0,{},300\n"
    (folder / "boxes.csv").write_text(table.format(601))
    with pytest.raises(InputError, match="outside"):
        client.import_catalogue(folder, dry_run=True)
    (folder / "boxes.csv").write_text(table.format(600))
    assert client.import_catalogue(folder).sent == 1
    (folder / "boxes.csv").write_text(table.format(590))
    assert client.import_catalogue(folder, mirror=True).sent == 0
    assert [shot.box for shot in client.shots("rocket")] == [(300, 0, 590, 300)]
    assert client.export(tmp_path / "all.zip").shots == 2
    whole = (folder / "scene.jpg").read_bytes()
    offline = load_dataset(tmp_path / "all.zip").train
    assert [(shot.crop.box[2], read_file(shot)) for shot in offline] == [(300, whole), (590, whole)]

    assert client.predict(folder / "scene.jpg", box=(310, 5, 600, 300)).label == "rocket"
    boxes = ["--box", "310,5,600,300", "--box", "0,0,290,290"]
    lines = server.cli("predict", folder, *boxes, "--project", project.name).stdout.splitlines()
    assert [line.split("\t")[1::2] for line in lines] == [["rocket", "310,5,600,300"], ["cat", "0,0,290,290"]]


def test_enroll_and_predict_on_the_command_line(no_training, server, project, tmp_path):
    write_classes(tmp_path, ["cat", "rocket"], 3)
    broken = tmp_path / "cat" / "broken.jpg"
    broken.write_text("oops")
    (tmp_path / "cat" / ".DS_Store").write_text("")
    here = ["--project", project.name]
    refused = server.cli("enroll", "AC/DC", broken, *here)
    assert (refused.returncode, "broken.jpg is not an image" in refused.stderr) == (1, True)
    enrolled = server.cli("enroll", "AC/DC", tmp_path / "cat", "--no-wait", *here)
    assert enrolled.stdout.startswith("AC/DC: 3 new shots, 3 in all\n")
    assert "broken.jpg is not an image" in enrolled.stderr
    predicted = server.cli("predict", tmp_path / "cat" / "0.jpg", broken, tmp_path / "rocket" / "0.jpg", *here)
    assert [line.split("\t")[1] for line in predicted.stdout.splitlines()] == ["AC/DC", "(unknown)"]
    assert (predicted.returncode, "broken.jpg" in predicted.stderr) == (1, True)
    assert json.loads(server.cli("predict", tmp_path / "cat" / "0.jpg", "--json", *here).stdout)["label"] == "AC/DC"


def test_import_and_report_on_the_command_line(server, project, client, tmp_path):
    shop = write_classes(tmp_path / "shop", ["cat", "rocket"], 2)
    here = ["--project", project.name]
    assert "+ class cat\n" in server.cli("import", shop, "--dry-run", *here).stdout
    imported = server.cli("import", shop, *here)
    assert imported.stdout.startswith("4 new shots in 2 classes, 0 known already\nVersion 1 is live.")
    assert "Uploading: 100%" in imported.stderr
    assert [(version.number, version.active) for version in client.versions()] == [(1, True), (0, False)]
    unmeasured = server.cli("report", "--max-error", "0.5", *here)
    assert (unmeasured.returncode, "no test photos" in unmeasured.stderr) == (1, True)

    (shop / "cat" / "1.jpg").rename(shop / "rocket" / "mislabelled.jpg")
    assert server.cli("import", shop, "--as", "tests", *here).stdout.startswith("4 new test photos")
    failed = server.cli("report", "--max-error", "0.2", *here)
    assert (failed.returncode, "rocket taken for cat" in failed.stdout) == (1, True)
    passed = server.cli("report", "--version", "1", "--max-error", "0.25", "--json", *here)
    assert passed.returncode == 0
    assert json.loads(passed.stdout) == project.get("/versions/1/report?wait=true").json()
