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
