import base64
import io
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
import requests
from PIL import Image, ImageDraw

from geoshot.app.serving.batcher import Batcher
from helpers import as_files, encode, photo, photos, png_declaring, program

CAT, COFFEE = photo("cat"), photo("coffee")


def detail(answer, status):
    assert (answer.status_code, answer.headers["content-type"]) == (status, "application/problem+json"), answer.text
    return answer.json()["detail"]


@pytest.fixture
def curl(server, tmp_path):
    (tmp_path / "cup.jpg").write_bytes(COFFEE)

    def run(*arguments):
        command = [program("curl"), "-s", "--noproxy", "*", "-H", f"Authorization: Bearer {server.key}", *arguments]
        return json.loads(subprocess.check_output([*command, f"{server.url}/predict"], cwd=tmp_path))

    return run


def test_results_follow_the_upload_and_do_not_depend_on_their_neighbours(server):
    many = server.api.predict([COFFEE, CAT, photo("rocket"), COFFEE], top_k=7)
    assert [result["filename"] for result in many] == ["0.jpg", "1.jpg", "2.jpg", "3.jpg"]
    [alone] = server.api.predict([COFFEE], top_k=7)
    probabilities = [entry["probability"] for entry in alone["top"]]
    assert probabilities == pytest.approx([entry["probability"] for entry in many[3]["top"]], abs=2e-3)
    assert probabilities == sorted(probabilities, reverse=True)
    assert (len(probabilities), alone["confidence"], alone["label"]) == (7, probabilities[0], alone["top"][0]["label"])


@pytest.mark.parametrize(
    "arguments",
    [
        ["-F", "anything=@cup.jpg;type=text/plain", "-F", "name=cup.jpg"],
        ["--data-binary", "@cup.jpg"],
        ["--data-binary", "@cup.jpg", "-H", "Content-Type: application/json", "-H", "Transfer-Encoding: chunked"],
    ],
)
def test_curl_sends_an_image_in_any_way(curl, arguments):
    assert curl(*arguments)["results"][0]["label"] == "espresso"


@pytest.mark.parametrize(
    "arguments",
    [["-F", "files=cup.jpg"], ["-F", "a=@cup.jpg", "-F", "b=mug.jpg"], ["-F", "a=b"], ["--data-binary", "cup.jpg"]],
)
def test_a_forgotten_at_sign_is_explained(curl, arguments):
    assert "needs an @" in curl(*arguments)["detail"]


def test_requests_sends_files_and_bodies(server):
    with requests.Session() as session:
        session.trust_env, session.headers = False, {"Authorization": f"Bearer {server.key}"}
        form = session.post(f"{server.url}/predict", files={"image": ("café 咖啡.jpg", COFFEE)}).json()["results"][0]
        raw = session.post(f"{server.url}/predict", data=COFFEE).json()["results"][0]
    assert (form["filename"], form["label"], raw["label"]) == ("café 咖啡.jpg", "espresso", "espresso")


def test_base64_in_all_its_forms(server):
    padded = COFFEE + bytes(4 - len(COFFEE) % 3)
    plain = base64.b64encode(padded).decode()
    lines = base64.encodebytes(padded).decode().replace("\n", "\r\n")
    forms = [
        plain,
        plain.rstrip("="),
        lines,
        f"data:image/png;base64,{plain}",
        base64.urlsafe_b64encode(padded).decode(),
    ]
    body = json.dumps({"images": [*forms, "https://example.com/a.jpg", "not base64!", 7]}).encode("utf-8-sig")
    *good, url, text, number = server.api.post("/predict", content=body).json()["results"]
    assert plain.endswith("==")
    assert [result["label"] for result in good] == ["espresso"] * 5
    assert "never fetches" in url["error"]
    assert text["error"].startswith("images[6] is not a base64 string")
    assert "error" in number


def test_a_large_json_body(server):
    image = base64.b64encode(COFFEE + bytes(2_000_000)).decode()
    results = server.api.post("/predict", json={"images": [image] * 3}).json()["results"]
    assert [result["label"] for result in results] == ["espresso"] * 3


@pytest.mark.parametrize(
    ("request_options", "status", "cause"),
    [
        ({}, 422, "no image"),
        ({"json": {"image": "abc"}}, 422, '{"images"'),
        ({"json": {"images": []}}, 422, "empty"),
        ({"files": {"f": ("page.jpg", b"<html>")}}, 422, "page.jpg is not an image"),
        ({"files": {"f": ("half.jpg", CAT[:4000])}}, 422, "half.jpg is a damaged or incomplete"),
        ({"files": {"f": (None, CAT)}}, 422, "no filename"),
        ({"files": {"f": ("bomb.png", png_declaring(20_000, 20_000))}}, 413, "bomb.png is over the limit of 250 mega"),
        ({"content": b"x", "headers": {"Content-Type": "multipart/form-data"}}, 400, "boundary"),
        (
            {"content": b"--b\r\n\r\nabc", "headers": {"Content-Type": "multipart/form-data; boundary=b"}},
            400,
            "incomplete",
        ),
        ({"content": CAT, "params": {"top_k": 101}}, 422, "top_k"),
    ],
)
def test_a_bad_request_gets_a_problem_that_names_the_cause(server, request_options, status, cause):
    assert cause in detail(server.api.post("/predict", **request_options), status)


def test_a_bad_image_fails_neither_its_neighbours_nor_other_clients(server):
    good, bad = server.api.predict([COFFEE, b"oops"])
    assert (good["label"], bad) == ("espresso", {"filename": "1.jpg", "error": bad["error"]})
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda data: server.api.post("/predict", content=data), [COFFEE, CAT[:900]] * 6))
    assert [answer.status_code for answer in answers] == [200, 422] * 6


def test_unknown_images_get_no_label_unless_the_threshold_is_off(project):
    assert project.predict([CAT])[0] == {"filename": "0.jpg", "label": None, "confidence": 0, "top": []}
    project.enrol("cat", photos("cat", 3, 1))
    known, unknown = project.predict([CAT, COFFEE])
    assert (known["label"], unknown["label"], unknown["top"][0]["label"]) == ("cat", None, "cat")
    assert unknown["confidence"] < 0.1 < 0.9 < known["confidence"]
    assert project.labels([CAT, COFFEE], threshold=0) == ["cat", "cat"]
    assert project.labels([CAT], threshold=1) == [None]
    project.patch(str(project.base_url).rstrip("/"), json={"threshold": 0}).raise_for_status()
    assert project.labels([COFFEE]) == ["cat"]


def with_sticker(data):
    image = Image.open(io.BytesIO(data))
    ImageDraw.Draw(image).ellipse((10, 10, 90, 90), "red")
    return encode(image)


def test_negatives_take_a_lookalike_away_from_a_class(project):
    lookalike, *negatives = map(with_sticker, [photo("cat", 11), *photos("cat", 2, 20)])
    project.enrol("cat", photos("cat", 5))
    assert project.labels([lookalike]) == ["cat"]
    project.finished(project.post("/negatives", files=as_files(negatives)).json()["job"])
    assert project.labels([lookalike, photo("cat", 10)]) == [None, "cat"]
    assert [(item["class"], item["filename"]) for item in project.items("/negatives")] == [
        (None, "0.jpg"),
        (None, "1.jpg"),
    ]


def test_shots_under_a_base_label_make_one_label(server):
    with server.new_project("imagenet") as api:
        assert api.delete("/classes/espresso").status_code == 409
        api.enrol("Espresso", photos("coffee", 2, 1))
        top = api.predict([COFFEE])[0]["top"]
        assert [entry["label"].lower() for entry in top].count("espresso") == 1
        assert (len(top), top[0]["label"], top[0]["stream"]) == (5, "Espresso", "novel")
        assert [item["kind"] for item in api.items("/classes", q="espresso")] == ["novel", "base"]  # And the maker.
        api.delete("/classes/espresso").raise_for_status()
        assert api.predict([COFFEE])[0]["top"][0].items() >= {"label": "espresso", "stream": "base"}.items()


def test_embeddings_are_unit_vectors_that_are_near_for_like_photos(server):
    results = server.api.post("/embed", files=as_files([CAT, photo("cat", 1), COFFEE])).json()["results"]
    cat, other_cat, coffee = vectors = np.array([result["embedding"] for result in results])
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    assert cat @ other_cat > cat @ coffee + 0.3


def test_the_batcher_joins_what_waits_and_keeps_keys_and_failures_apart():
    runs = []

    def run(key, items):
        runs.append((key, items))
        if key == "first":
            started.set()
            release.wait()
        return [1 / item for item in items]

    started, release = Event(), Event()
    batcher = Batcher(run, 4)
    batcher.submit("first", 1)
    started.wait()
    futures = [batcher.submit(key, item) for key, item in (("a", 2), ("b", 0), ("a", 4), ("a", 5), ("a", 10))]
    release.set()
    assert [futures[index].result() for index in (0, 2, 3, 4)] == [0.5, 0.25, 0.2, 0.1]
    assert isinstance(futures[1].exception(), ZeroDivisionError)
    assert runs[1:] == [("a", [2, 4, 5]), ("b", [0]), ("a", [10])]
