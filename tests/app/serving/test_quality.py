"""Test photos, reports, the cap on errors, and what they do to publishing. Through a real server."""

import json

import pytest
from onnxruntime import InferenceSession
from PIL import Image

from geoshot.model.images import decode
from helpers import Api, as_files, class_path, encode, photo, photos, picture


def add_tests(api, label, images):
    answer = api.post("/tests" if label is None else f"{class_path(label)}/tests", files=as_files(images))
    assert answer.status_code == 201, answer.text
    return answer.json()["tests"]


def report(api, number=None):
    number = api.items("/versions")[0]["number"] if number is None else number
    return api.get(f"/versions/{number}/report?wait=true").raise_for_status().json()


def set_up(server, api, **settings):
    return server.api.patch(f"/projects/{api.name}", json=settings).raise_for_status().json()


def key_for(server, api, scope):
    key = server.api.post("/keys", json={"scope": scope, "project": api.name}).json()["key"]
    return Api(server.url, key, api.name)


def cat_blended_with_coffee(share):
    cat = picture("cat")
    return encode(Image.blend(cat, picture("coffee").resize(cat.size), share))


def test_a_report_counts_what_predict_answers_and_its_photos_follow_their_class(server, project):
    project.enrol("cat", photos("cat", 2), wait=False)
    project.enrol("rocket", photos("rocket", 2))
    empty = report(project)
    assert (empty["photos"], empty["error_rate"], empty["thresholds"]) == (0, None, [])
    assert "no test photos" in empty["notes"][0]

    jobs = project.items("/jobs")
    images = [photo("cat", 0), photo("cat", 9), photo("rocket", 9), photo("text"), photo("rocket", 8), photo("coins")]
    same_as_shot, _, mislabelled, missed = add_tests(project, "CAT", images[:4])
    [unlabelled] = add_tests(project, None, images[4:5])
    add_tests(project, "coins", images[5:])
    assert project.labels(images) == ["cat", "cat", "rocket", None, "rocket", None]
    assert (project.items("/jobs"), len(project.items("/classes"))) == (jobs, 2)

    made = report(project)
    assert made.items() >= {"photos": 6, "right": 3, "wrong": 2, "missed": 1, "error_rate": 0.5}.items()
    assert made["also_shots"] == [same_as_shot["id"]]
    assert made["classes"][0].items() >= {"label": "CAT", "photos": 4, "missed_tests": [missed["id"]]}.items()
    assert {(entry["label"], entry["taken_for"], *entry["tests"]) for entry in made["confusions"]} == {
        ("CAT", "rocket", mislabelled["id"]),
        (None, "rocket", unlabelled["id"]),
    }
    expected = ["cat"] * 4 + [None] * 2
    for row in made["thresholds"][::20]:
        answers = zip(project.labels(images, threshold=row["threshold"]), expected, strict=True)
        assert row["right"] == sum(answer == label for answer, label in answers)
    assert f'geoshot_test_error_rate{{project="{project.name}"}} 0.5' in server.api.get("/metrics").text

    project.patch(f"/tests/{mislabelled['id']}", json={"class": "rocket"}).raise_for_status()
    project.delete(f"/tests/{unlabelled['id']}").raise_for_status()
    project.patch("/classes/cat", json={"name": "Chelsea"}).raise_for_status()
    assert report(project).items() >= {"photos": 5, "right": 4, "wrong": 0, "missed": 1}.items()
    project.post("/classes/rocket/merge", json={"into": "chelsea"}).raise_for_status()
    assert len(project.items("/tests", label="Chelsea")) == 4


def test_max_error_sets_the_threshold_and_says_when_it_cannot_be_promised(server, project):
    project.enrol("cat", photos("cat", 3))
    cats = photos("cat", 12, 10)
    least_for_a_cat = min(result["top"][0]["score"] for result in project.predict(cats))
    blends = [cat_blended_with_coffee(step / 40) for step in range(1, 25)]
    answers = zip(blends, project.predict(blends), strict=True)
    lookalikes = [blend for blend, answer in answers if answer["label"] and answer["top"][0]["score"] < least_for_a_cat]
    add_tests(project, None, lookalikes)
    add_tests(project, "cat", cats)
    assert report(project)["wrong"] == len(lookalikes) > 0

    set_up(server, project, max_error=0.25)
    assert project.labels(lookalikes + cats) == [None] * len(lookalikes) + ["cat"] * len(cats)
    assert report(project).items() >= {"promised": True, "wrong": 0}.items()
    set_up(server, project, max_error=0.01)
    assert report(project)["promised"] is False
    assert "too few test photos" in report(project)["notes"][-1]
    assert set_up(server, project, threshold=0)["threshold_in_use"] == 0
    assert set(project.labels(lookalikes)) == {"cat"}


def test_a_rollback_holds_later_shots_until_an_admin_releases_them(server, project):
    rocket = photo("rocket", 9)
    project.enrol("cat", photos("cat", 2))
    project.enrol("mistake", photos("rocket", 2))
    project.post("/versions/1/activate").raise_for_status()
    assert (project.labels([rocket]), project.labels([rocket], version=2)) == ([None], ["mistake"])
    assert [shot["held"] for shot in project.items("/classes/mistake/shots")] == [True, True]
    with key_for(server, project, "predict") as till:
        assert till.post("/predict?version=2", content=rocket).status_code == 403

    with key_for(server, project, "enrol") as clerk:
        clerk.enrol("mistake", photos("rocket", 2), wait=False)
        clerk.post("/jobs").raise_for_status()
        clerk.enrol("coins", photos("coins", 2))
    changes = {"number": 3, "previous": 1, "shots": 4, "shots_removed": 0, "changed_classes": ["coins"]}
    assert project.items("/versions")[0].items() >= changes.items()
    assert "mistake" not in [entry["label"] for entry in project.predict([rocket])[0]["top"]]

    project.post("/jobs?wait=true").raise_for_status()
    assert (project.labels([rocket]), project.items("/shots", held=True)) == (["mistake"], [])


def test_a_clearly_worse_version_is_kept_but_not_activated(project):
    cats = photos("cat", 6, 10)
    project.enrol("cat", photos("cat", 2))
    add_tests(project, "cat", cats)
    job = project.enrol("dog", cats)["job"]
    assert "Version 2 was not activated. It is clearly worse on the 6 test photos" in job["note"]
    assert project.labels(cats) == ["cat"] * 6
    worse = project.items("/versions")[0]
    assert (worse["active"], worse["tested"]["right"]) == (False, report(project, 2)["right"])

    project.enrol("coins", photos("coins", 2))
    assert project.items("/versions")[0].items() >= {"active": True, "shots": 4}.items()
    project.delete("/held").raise_for_status()
    assert [entry["name"] for entry in project.items("/classes")] == ["cat", "coins"]


@pytest.mark.slow
def test_with_manual_publishing_a_version_waits_and_can_be_tried_and_exported(server, project):
    images = [photo("cat", 9), photo("rocket", 9)]
    set_up(server, project, publish="manual")
    assert "waits for an admin" in project.enrol("cat", photos("cat", 2))["job"]["note"]
    assert project.enrol("rocket", photos("rocket", 2))["job"]["version"] == 2
    assert project.post("/jobs?wait=true").json()["version"] == 2
    assert (project.labels(images), project.labels(images, version=2)) == ([None, None], ["cat", "rocket"])

    project.post("/versions/2/activate").raise_for_status()
    assert project.labels(images) == ["cat", "rocket"]
    exported = InferenceSession(project.get("/versions/1/model.onnx").content, providers=["CPUExecutionProvider"])
    assert json.loads(exported.get_modelmeta().custom_metadata_map["labels"]) == ["cat"]
    columns = [exported.run(None, {"pixels": decode(image, 224)[None]})[0][0] for image in images]
    assert (columns, project.labels(images, version=1)) == ([0, -1], ["cat", None])


def test_answers_carry_the_id_and_metadata_of_an_enrolled_class(project):
    class_id = project.enrol("cat", [photo("cat")], wait=False)["class"]["id"]
    metadata = {"article": "007", "price": 1.5}
    assert project.patch("/classes/cat", json={"metadata": metadata}).json()["metadata"] == metadata
    assert project.predict([photo("cat")])[0]["top"][0].items() >= {"id": class_id, "metadata": metadata}.items()
    too_large = project.patch("/classes/cat", json={"name": "dog", "metadata": {"text": "x" * 5000}})
    assert (too_large.status_code, project.get("/classes/cat").json()["metadata"]) == (422, metadata)
    assert project.enrol("Crème", [photo("cat")], wait=False)["shots"][0]["also_in"] == ["cat"]
    assert [entry["name"] for entry in project.items("/classes", q="creme")] == ["Crème"]
