import base64
import io

import pytest
from PIL import Image

from helpers import as_files, encode, photo, photos, picture
from stack import eventually

CAT = [100, 50, 551, 350]
COFFEE = [900, 600, 1500, 1000]


def scene(kind="JPEG"):
    canvas = Image.new("RGB", (1600, 1200), "white")
    canvas.paste(picture("cat"), CAT[:2])
    canvas.paste(picture("coffee"), COFFEE[:2])
    return encode(canvas, kind)


def texts(*boxes):
    return [",".join(map(str, box)) for box in boxes]


def test_each_box_of_each_image_gets_the_answer_of_its_crop(project):
    project.enrol("cat", photos("cat", 3), wait=False)
    project.enrol("coffee", photos("coffee", 3))
    results = project.predict([scene("PNG"), scene()], box=texts(COFFEE, CAT))
    assert [(result["filename"], result["box"], result["label"]) for result in results] == [
        ("0.jpg", COFFEE, "coffee"),
        ("0.jpg", CAT, "cat"),
        ("1.jpg", COFFEE, "coffee"),
        ("1.jpg", CAT, "cat"),
    ]
    [cropped] = project.predict([encode(picture("cat"), "PNG")])
    assert "box" not in cropped
    assert results[1]["top"] == cropped["top"]


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [
        (["10,10,10,50"], "is empty"),
        (["50,10,10,50"], "is reversed"),
        (["0,0,5,5", "0,0,1200,1600"], "is 1600 x 1200 pixels when upright, so the box 0,0,1200,1600 reaches outside"),
        (["0,0,5,5"] * 101, "the limit is 100"),
    ],
)
@pytest.mark.parametrize("path", ["/predict", "/embed"])
def test_a_bad_box_gets_422_with_its_cause(server, path, boxes, cause):
    answer = server.api.post(path, content=scene(), params={"box": boxes})
    assert answer.status_code == 422
    assert cause in answer.json()["detail"]


def test_each_box_counts_towards_the_limit_on_images(server):
    answer = server.api.post("/predict", files=as_files(photos("cat", 11)), params={"box": ["0,0,5,5"] * 100})
    assert answer.status_code == 413
    assert "GEOSHOT_MAX_REQUEST_IMAGES" in answer.text


def test_among_several_images_one_that_is_too_small_fails_alone(server):
    results = server.api.predict([photo("cat"), scene()], box=texts(CAT, COFFEE))
    assert [(result["box"], "error" in result) for result in results] == [
        (CAT, True),
        (COFFEE, True),
        (CAT, False),
        (COFFEE, False),
    ]


def test_a_box_in_the_body_is_refused_rather_than_ignored(server):
    in_form = server.api.post("/predict", files=as_files([scene()]), data={"box": "0,0,5,5"})
    in_json = server.api.post("/predict", json={"images": [base64.b64encode(scene()).decode()], "box": CAT})
    for answer in (in_form, in_json):
        assert answer.status_code == 422
        assert "?box=" in answer.json()["detail"]


def test_review_keeps_the_crop_of_an_uncertain_box(server):
    with server.new_project() as project:
        server.api.patch(f"/projects/{project.name}", json={"review": True}).raise_for_status()
        project.predict([scene()], box=texts(COFFEE))
        [review] = eventually(lambda: project.items("/review"))
        assert Image.open(io.BytesIO(project.get(f"/review/{review['id']}/image").content)).size == (600, 400)


def test_an_explanation_gives_the_size_that_boxes_refer_to(server):
    [result] = server.api.post("/explain", content=scene()).json()["results"]
    assert (result["width"], result["height"]) == (1600, 1200)


def test_boxed_shots_teach_what_is_in_them_and_boxed_tests_measure_it(project):
    def post(path, *boxes, kind="JPEG"):
        return project.post(path, content=scene(kind), params={"box": texts(*boxes)}).raise_for_status().json()

    face = [200, 80, 500, 340]
    cats = post("/classes/cat/shots", CAT, face, CAT)["shots"]
    assert [(shot["box"], shot["duplicate"]) for shot in cats] == [(CAT, False), (face, False), (CAT, True)]
    post("/negatives", [0, 800, 400, 1200])
    job = project.finished(post("/classes/coffee/shots", COFFEE)["job"])
    assert project.labels([encode(picture("coffee")), encode(picture("cat"))]) == ["coffee", "cat"]
    assert [shot["box"] for shot in project.items("/classes/cat/shots")] == [CAT, face]
    assert Image.open(io.BytesIO(project.get(f"/shots/{cats[1]['id']}/image").content)).size == (300, 260)

    [test] = post("/classes/coffee/tests", COFFEE, kind="PNG")["tests"]
    post("/classes/cat/tests", CAT, kind="PNG")
    assert Image.open(io.BytesIO(project.get(f"/tests/{test['id']}/image").content)).size == (600, 400)
    report = project.get(f"/versions/{job['version']}/report", params={"wait": True}).json()
    assert (report["photos"], report["right"]) == (2, 2)


@pytest.mark.parametrize("path", ["/classes/cat/shots", "/negatives", "/classes/cat/tests", "/tests"])
def test_one_box_outside_its_photo_refuses_the_whole_post(project, path):
    answer = project.post(path, files=as_files([scene(), photo("cat")]), params={"box": texts(COFFEE)})
    assert answer.status_code == 422
    assert "so the box 900,600,1500,1000 reaches outside it. Nothing was stored." in answer.json()["detail"]
    assert project.items("/shots") == project.items("/tests") == []
