import io
import json
import zipfile

from helpers import AWKWARD_NAMES, class_path, photo, photos, write_classes


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def contents(api):
    """Each class's file names, and all stored bytes."""
    paths = {item["name"]: f"{class_path(item['name'])}/shots" for item in api.items("/classes")} | {None: "/negatives"}
    with zipfile.ZipFile(io.BytesIO(api.get("/export").content)) as archive:
        files = {name: archive.read(name) for name in archive.namelist() if not name.endswith("manifest.json")}
    return {name: [shot["filename"] for shot in api.items(path)] for name, path in paths.items()}, files


def test_a_round_trip_restores_every_name_and_every_byte(server, project, tmp_path):
    names = [*AWKWARD_NAMES, "AC_DC", "牛" * 200, "train", "__MACOSX"]
    filenames = ["a.jpg", "a.jpg", "../../x.jpg", ".DS_Store", "notes.txt", "é?.JPG"]
    with server.paused_worker(), server.new_project() as copy, server.new_project() as unpacked:
        for number, name in enumerate(names):
            project.enrol(name, [photo("cat") + bytes(number)], wait=False)
        files = [("f", (name, data)) for name, data in zip(filenames, photos("rocket", 6), strict=True)]
        project.post("/classes/007/shots", files=files).raise_for_status()
        project.post("/negatives", files=files[:2]).raise_for_status()
        assert server.cli("export", tmp_path / "shots.zip", "--project", project.name).returncode == 0
        result = server.cli("import", tmp_path / "shots.zip", "--project", copy.name, "--no-wait")
        assert f"{len(names) + 8} new shots in {len(names)} classes" in result.stdout, result.stderr
        assert "Storing: 100%" in result.stderr
        listed, stored = contents(project)
        assert contents(copy) == (listed, stored)
        assert listed["007"][1:] == filenames
        assert set(photos("rocket", 6)) <= set(stored.values())

        zipfile.ZipFile(tmp_path / "shots.zip").extractall(tmp_path / "unpacked")
        assert server.cli("import", tmp_path / "unpacked", "--project", unpacked.name, "--no-wait").returncode == 0
        assert {name: sorted(f) for name, f in contents(unpacked)[0].items()} == {
            n: sorted(f) for n, f in listed.items()
        }
        for api in (copy, unpacked, project):
            server.api.delete(f"/projects/{api.name}")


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
    answer = project.post("/import?wait=true", files={"file": ("a.zip", zipped(members).replace(b"XX", "è".encode()))})
    assert (answer.status_code, answer.json()["shots"]) == (200, 3)
    assert {item["name"]: item["shots"] for item in project.items("/classes")} == {"cat": 2, "crème": 1}
    outside, broken, twice = answer.json()["notes"]
    assert ("points outside" in outside, "broken.jpg is not an image" in broken, "several classes" in twice) == (
        True,
    ) * 3
    assert not list(server.data_dir.parent.rglob("escaped"))


def test_an_import_reports_progress_or_the_cause_in_lines(project):
    def lines(body):
        answer = project.post("/import", content=body, headers={"Accept": "application/x-ndjson"})
        return [json.loads(line) for line in answer.text.splitlines()]

    progress, result = lines(zipped({"cat/1.jpg": photo("cat")}))
    assert (progress, result["shots"]) == ({"done": 1, "total": 1}, 1)
    assert "not a zip file" in lines(zipped({"cat/1.jpg": photo("cat")})[:5000])[-1]["detail"]
    assert "no class folder" in lines(zipped({"1.jpg": photo("cat")}))[-1]["detail"]


def test_enroll_and_predict_on_the_command_line(server, project, tmp_path):
    write_classes(tmp_path, ["cat", "rocket"], 3)
    (broken := tmp_path / "cat" / "broken.jpg").write_text("oops")
    (tmp_path / "cat" / ".DS_Store").write_text("")
    here = ["--project", project.name]
    assert "broken.jpg is not an image" in server.cli("enroll", "AC/DC", broken, *here).stderr
    enrolled = server.cli("enroll", "AC/DC", tmp_path / "cat", *here)
    assert enrolled.stdout == "AC/DC: 3 new shots, 3 in all\nVersion 1 is live.\n"
    assert "broken.jpg is not an image" in enrolled.stderr
    predicted = server.cli("predict", tmp_path / "cat" / "0.jpg", broken, tmp_path / "rocket" / "0.jpg", *here)
    assert [line.split("\t")[1] for line in predicted.stdout.splitlines()] == ["AC/DC", "(unknown)"]
    assert (predicted.returncode, "broken.jpg" in predicted.stderr) == (1, True)
    assert json.loads(server.cli("predict", tmp_path / "cat" / "0.jpg", "--json", *here).stdout)["label"] == "AC/DC"
