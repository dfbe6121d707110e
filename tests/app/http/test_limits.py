import base64
import http.client
import io
import json
import shutil
import socket
import struct
import zipfile
import zlib
from contextlib import ExitStack

import pytest

from helpers import Api, Server, as_files, eventually, geoshot, photo, photos

CAT = photo("cat")
FORM = b'--b\r\nContent-Disposition: form-data; name="f"; filename="big.jpg"\r\n\r\n'
LIMITS = {"max_image_mb": 1, "max_request_mb": 3, "max_request_images": 4, "max_classes": 2, "max_requests": 3}


@pytest.fixture(scope="module")
def small(started_folder, tmp_path_factory):
    folder = shutil.copytree(started_folder, tmp_path_factory.mktemp("small") / "data")
    with Server(folder, worker=False, max_import_images=3, max_import_mb=2, max_reviews=2, **LIMITS) as server:
        yield server


def begin(server, headers, body=b"", path="/predict", key=None):
    """Send the start of a request whose body never ends."""
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", f"Authorization: Bearer {key or server.key}", *headers]
    chunk = b"%x\r\n%b\r\n" % (len(body), body) if body else b""
    connection.sendall("\r\n".join([*lines, "", ""]).encode() + chunk)
    return connection


def refusal(connection, field="detail"):
    with connection:
        answer = http.client.HTTPResponse(connection)
        answer.begin()
        return answer.status, json.loads(answer.read())[field]


@pytest.mark.parametrize(
    ("kind", "body", "setting"),
    [
        ("image/jpeg", CAT + bytes(1_100_000), "GEOSHOT_MAX_IMAGE_MB"),
        ("multipart/form-data; boundary=b", FORM + bytes(1_100_000), "big.jpg is over the limit of 1 MB"),
        ("application/json", b'{"images": ["' + b"A" * 1_600_000, "GEOSHOT_MAX_IMAGE_MB"),
        ("multipart/form-data; boundary=b", (FORM + bytes(900_000) + b"\r\n") * 4, "GEOSHOT_MAX_REQUEST_MB"),
        ("multipart/form-data; boundary=b", (FORM + b"x\r\n") * 6, "GEOSHOT_MAX_REQUEST_IMAGES"),
    ],
    ids=["raw", "file", "json", "request", "count"],
)
def test_a_chunked_body_is_refused_before_it_ends(small, kind, body, setting):
    status, detail = refusal(begin(small, ["Transfer-Encoding: chunked", f"Content-Type: {kind}"], body))
    assert status == 413
    assert setting in detail


def tensor_start(shape, size, first):
    tensor = {"name": "image", "datatype": "BYTES", "shape": shape, "parameters": {"binary_data_size": size}}
    text = json.dumps({"inputs": [tensor]}).encode()
    return [f"Inference-Header-Content-Length: {len(text)}"], text + struct.pack("<I", first)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(
    ("headers", "body", "setting"),
    [
        (*tensor_start([1], 1_100_004, 1_100_000), "image[0] is over the limit of 1 MB"),
        (*tensor_start([4], 3_600_016, 900_000), "GEOSHOT_MAX_REQUEST_MB"),
        (*tensor_start([5, 1], 25, 1), "GEOSHOT_MAX_REQUEST_IMAGES"),
        ([], b'{"inputs": [{"data": ["' + b"A" * 1_600_000, "GEOSHOT_MAX_IMAGE_MB"),
        ([], b'{"inputs": [{"data": [' + (b'"' + b"A" * 900_000 + b'",') * 4, "GEOSHOT_MAX_REQUEST_MB"),
    ],
    ids=["element", "tensor", "shape", "string", "json"],
)
def test_an_inference_request_is_refused_before_it_ends(small, headers, body, setting, compressed):
    headers = [*headers, "Transfer-Encoding: chunked", *["Content-Encoding: deflate"] * compressed]
    body = zlib.compress(body) if compressed else body
    status, error = refusal(begin(small, headers, body, "/v2/models/default/infer"), "error")
    assert (status, setting in error) == (413, True), error


def test_the_key_and_the_declared_length_are_checked_before_any_body(small):
    for path in ("/predict", "/classes/a/shots", "/import", "/projects"):
        assert refusal(begin(small, ["Content-Length: 1000"], path=path, key="wrong"))[0] == 401
    assert refusal(begin(small, ["Content-Length: 4000000"]))[0] == 413
    assert refusal(begin(small, ["Transfer-Encoding: chunked"], bytes(200_000), "/login"))[0] == 413


def test_too_many_images_in_json(small):
    answer = small.api.post("/predict", json={"images": [base64.b64encode(CAT).decode()] * 5})
    assert (answer.status_code, "GEOSHOT_MAX_REQUEST_IMAGES" in answer.text) == (413, True)


def test_a_correction_and_an_undo_may_be_larger_than_a_small_body(small):
    with small.new_project() as api:
        assert api.post("/corrections?class=cat", content=CAT + bytes(200_000)).status_code == 202
        assert api.post("/undo", json={"token": "x" * 200_000}).status_code == 410
    small.api.delete(f"/projects/{api.name}").raise_for_status()


def test_stalled_uploads_keep_nobody_out(small):
    with ExitStack() as stalled:
        for path in ("/predict", "/negatives", "/import", "/v2/models/default/infer") * LIMITS["max_requests"]:
            connection = stalled.enter_context(
                begin(small, ["Content-Length: 1000", "Expect: 100-continue"], path=path)
            )
            assert connection.recv(100).startswith(b"HTTP/1.1 100")  # The route has begun to read the body.
        assert small.api.post("/predict", content=CAT).status_code == 200


def test_overload_gets_503_with_retry_after_and_passes(small):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a/cat.jpg", CAT)
    with small.new_project() as api, ExitStack() as waiting:
        # There is no worker, so each import waits for its job.
        path = f"/projects/{api.name}/import?wait=true"
        for _ in range(LIMITS["max_requests"]):
            connection = waiting.enter_context(begin(small, [f"Content-Length: {len(file.getvalue())}"], path=path))
            connection.sendall(file.getvalue())
        eventually(lambda: "geoshot_requests_in_flight 3.0" in small.api.get("/metrics").text)
        answer = small.api.post("/predict", content=CAT)
        assert answer.status_code == 503
        assert (answer.headers["retry-after"], "GEOSHOT_MAX_REQUESTS" in answer.text) == ("1", True)
        assert small.api.post("/v2/models/default/infer", json={}).status_code == 503
        assert small.api.get("/health/ready").status_code == 200
        small.api.delete(f"/projects/{api.name}").raise_for_status()
    eventually(lambda: small.api.post("/predict", content=CAT).status_code == 200)


def test_a_class_too_many_is_refused_and_leaves_no_file(small):
    stored = photo("coffee")
    for name in "aba":
        small.api.enrol(name, [stored], wait=False)
    answer = small.api.post("/classes/c/shots", files=as_files([photo("rocket")]))
    assert (answer.status_code, "GEOSHOT_MAX_CLASSES" in answer.text) == (422, True)
    # The folder may still hold the cat of another test's project.
    files = [file.read_bytes() for file in (small.data_dir / "files" / "shots").iterdir()]
    assert [file for file in files if file != CAT] == [stored, stored]


@pytest.mark.parametrize(("sizes", "setting"), [([9] * 4, "IMPORT_IMAGES"), ([900_000] * 3, "IMPORT_MB")])
def test_a_zip_is_measured_before_it_is_unpacked(small, sizes, setting):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for number, size in enumerate(sizes):
            archive.writestr(f"a/{number}.jpg", bytes(size))
    answer = small.api.post("/import", content=file.getvalue())
    assert (answer.status_code, setting in answer.text) == (413, True)


def test_the_review_queue_keeps_only_the_least_certain(small):
    with small.new_project("imagenet") as api:
        small.api.patch(f"/projects/{api.name}", json={"review": True}).raise_for_status()
        results = [api.predict([image])[0] for image in photos("immunohistochemistry", 3) + photos("text", 2)]
        least = sorted(result["confidence"] for result in results)
        assert least[2] < 0.8
        expected = pytest.approx(least[:2], abs=0.002)  # The queue scores them again, from rounded features.
        eventually(lambda: [item["confidence"] for item in api.items("/review")] == expected)
    eventually(lambda: len(list((small.data_dir / "files" / "reviews").iterdir())) == 2)


def test_a_reset_admin_key_takes_over_in_a_running_server(small):
    with Api(small.url, small.key) as old:
        small.key = geoshot("key", "--reset", data_dir=small.data_dir).stdout.strip()
        eventually(lambda: old.get("/me").status_code == 401)
    small.api.headers["Authorization"] = f"Bearer {small.key}"
    assert small.api.get("/me").json() == {"scope": "admin", "project": None}
