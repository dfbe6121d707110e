import base64
import hashlib
import io
import unicodedata

import numpy as np
import pytest
from PIL import Image

from helpers import AWKWARD_NAMES, as_files, class_path, encode, photo, photos, picture


def stored(server):
    return {path.name for path in (server.data_dir / "files" / "shots").glob("*")}


def test_a_post_answers_with_the_class_its_shots_and_a_job(project):
    answer = project.post("/classes/my%20cat/shots", files=as_files([photo("cat"), photo("cat", 1), photo("cat")]))
    body = answer.json()
    assert (answer.status_code, body["job"]["status"], body["class"]["shots"]) == (202, "queued", 2)
    assert answer.headers["location"] == f"/projects/{project.name}/jobs/{body['job']['id']}"
    assert [(shot["filename"], shot["duplicate"]) for shot in body["shots"]] == [
        ("0.jpg", False),
        ("1.jpg", False),
        ("0.jpg", True),
    ]
    again = project.post("/classes/%20MY%20CAT/shots?wait=true", content=photo("cat"))
    assert (again.status_code, again.json()["job"]["status"]) == (200, "succeeded")
    assert again.json()["class"].items() >= {"id": body["class"]["id"], "name": "my cat", "shots": 2}.items()


def test_one_bad_file_stores_nothing(server, project):
    before = stored(server)
    answer = project.post("/classes/cat/shots", files=[*as_files(photos("cat", 3)), ("files", ("notes.jpg", b"text"))])
    assert answer.status_code == 422
    assert "notes.jpg is not an image" in answer.json()["detail"]
    assert (stored(server), project.items("/classes"), project.items("/jobs")) == (before, [], [])


def test_awkward_names_are_enrolled_listed_and_predicted_as_typed(server, project):
    random = np.random.default_rng(0)
    images = [
        encode(Image.fromarray(random.integers(0, 255, (3, 3, 3), np.uint8)).resize((99, 99), 0)) for _ in AWKWARD_NAMES
    ]
    with server.paused_worker():
        for name, image in zip(AWKWARD_NAMES, images, strict=True):
            answer = project.enrol(name, [image], wait=False)
            assert answer["class"]["name"] == name
        assert sorted(item["name"] for item in project.items("/classes")) == sorted(AWKWARD_NAMES)
        assert project.labels(images) == AWKWARD_NAMES
        for name in AWKWARD_NAMES:
            assert project.items(f"{class_path(unicodedata.normalize('NFC', name))}/shots")[0]["class"] == name
        assert [item["name"] for item in project.items("/classes", q="% o")] == ["50% off"]
        project.post(f"/jobs/{answer['job']['id']}/cancel").raise_for_status()


@pytest.mark.parametrize(
    ("segment", "reason"),
    [("%20", "blank"), ("a%0Ab", "control"), ("%2E%2E", "URL"), ("caf%E9", "UTF-8"), ("x" * 201, "200")],
)
def test_a_bad_name_is_refused_with_the_reason(project, segment, reason):
    answer = project.post(f"/classes/{segment}/shots", content=photo("cat"))
    assert answer.status_code == 422
    assert reason in answer.json()["detail"]


def test_renaming_applies_at_once_with_no_job(project):
    project.enrol("rocket", photos("rocket", 1), wait=False)
    project.enrol("cat", photos("cat", 2))
    jobs = project.items("/jobs")
    assert project.patch("/classes/cat", json={"name": "Chelsea"}).json()["name"] == "Chelsea"
    assert project.labels([photo("cat", 9)]) == ["Chelsea"]
    assert project.items("/jobs") == jobs
    assert project.patch("/classes/chelsea", json={"name": "ROCKET"}).status_code == 409
    assert project.patch("/classes/cat", json={"name": "dog"}).status_code == 404


def test_merging_moves_the_shots_and_drops_doubles(server, project):
    project.enrol("cat", photos("cat", 2), wait=False)
    double = project.enrol("kitten", photos("cat", 2, 1))["shots"][0]["id"]
    assert project.post("/classes/kitten/merge", json={"into": "dog"}).status_code == 404
    assert project.post("/classes/kitten/merge", json={"into": "Kitten"}).status_code == 409
    assert project.post("/classes/kitten/merge?wait=true", json={"into": "cat"}).json()["class"]["shots"] == 3
    assert [entry["label"] for entry in project.predict([photo("cat", 2)])[0]["top"]] == ["cat"]
    assert double not in stored(server)


def test_a_mislabelled_shot_is_marked_and_can_be_moved(project):
    project.enrol("cat", photos("cat", 4), wait=False)
    stray = project.enrol("rocket", [*photos("rocket", 4), photo("cat", 7)])["shots"][-1]["id"]
    assert [shot["looks_like"] for shot in project.items("/classes/rocket/shots")] == [None] * 4 + ["cat"]
    cat, rocket = project.items("/classes")
    assert (cat["needs_shots"], cat["recall"], rocket["suspect_shots"]) == (True, 1, 1)
    assert 0.5 < rocket["recall"] <= 0.8  # The stray shot also pulls the class away from its other shots.
    moved = project.patch(f"/shots/{stray}?wait=true", json={"class": "cat"}).json()
    assert moved["shot"].items() >= {"id": stray, "class": "cat", "looks_like": None}.items()
    assert project.items("/versions")[0].items() >= {"continued": False, "shots_removed": 1, "mean_recall": 1}.items()


def test_a_deleted_shot_leaves_no_file(server, project):
    shot = project.enrol("text", photos("text", 2, 70))["shots"][0]["id"]
    assert project.get(f"/shots/{shot}/image?size=256").status_code == 200
    cached = server.data_dir / "cache" / "photos" / hashlib.sha256(photo("text", 70)).hexdigest()
    assert cached.exists()
    project.delete(f"/shots/{shot}?wait=true").raise_for_status()
    assert (shot in stored(server), cached.exists(), project.get(f"/shots/{shot}/image").status_code) == (
        False,
        False,
        404,
    )


def test_a_served_image_is_upright_and_has_no_location(project):
    exif = Image.Exif()
    exif[0x0112], exif[0x8825] = 6, {1: "N", 2: (59.0, 20.0, 0.0)}
    original = encode(picture("coffee"), exif=exif, xmp=b"<GPSLatitude>59</GPSLatitude>", comment="Stockholm")
    shot = project.enrol("cup", [original], wait=False)["shots"][0]["id"]
    data = project.get(f"/shots/{shot}/image?size=300").content
    assert Image.open(io.BytesIO(data)).size == (200, 300)
    assert not any(mark in data for mark in (b"Exif", b"GPS", b"Stockholm"))


def test_an_explanation_points_at_the_subject_and_its_nearest_shots(project):
    project.enrol("rocket", photos("rocket", 2), wait=False)
    cats = {shot["id"] for shot in project.enrol("cat", photos("cat", 3))["shots"]}
    scene = Image.new("RGB", (400, 400), "white")
    scene.paste(picture("cat").resize((200, 200)), (200, 0))
    [result] = project.post("/explain", content=encode(scene)).json()["results"]
    heat = np.array(result["heat_map"])
    assert heat[:7, 7:].mean() > 2 * heat[7:, :7].mean()
    assert {shot["id"] for shot in result["nearest"][:3]} == cats
    assert Image.open(io.BytesIO(base64.b64decode(result["overlay"].split(",")[1]))).size == (224, 224)

    maps = project.get("/map").json()
    assert (maps["shots"], maps["classes"]) == (5, 2)
    for points in (maps["before"], maps["after"]):
        places = np.array([complex(point["x"], point["y"]) for point in points])
        nearest = np.abs(places[:, None] - places).argsort(1)[:, 1]
        assert [points[other]["label"] for other in nearest] == [point["label"] for point in points]
        assert len(points) == 5
