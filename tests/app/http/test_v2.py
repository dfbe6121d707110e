"""The Open Inference Protocol, through NVIDIA's own client."""

import base64
import gzip
import json
import struct

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

from helpers import photo, photos

NAME = "牛奶 <b>AC/DC</b>"
CAT = photo("cat", 9)
IMAGES = [CAT, photo("text"), photo("brick", 9)]


@pytest.fixture(scope="module")
def model(server):
    with server.new_project() as api:
        api.enrol(NAME, photos("cat", 2), wait=False)
        api.enrol("wall", photos("brick", 2))
        yield api
    server.api.delete(f"/projects/{api.name}")


@pytest.fixture
def key(server, model):
    """New for each test, as the client adds its own headers to it."""
    secret = server.api.post("/keys", json={"project": model.name, "scope": "predict"}).json()["key"]
    return {"Authorization": f"Bearer {secret}"}


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.url.removeprefix("http://"), network_timeout=180) as connected:
        yield connected


def image_input(files, shape=None, binary=True, name="image"):
    array = np.array(files, dtype=object).reshape(shape or -1)
    return [triton.InferInput(name, list(array.shape), "BYTES").set_data_from_numpy(array, binary)]


def admin(server):
    return {"Authorization": f"Bearer {server.key}"}


def refusal(call, *arguments, **options):
    with pytest.raises(InferenceServerException) as refused:
        call(*arguments, **options)
    assert refused.value.debug_details() is None, "the client could not read the error"
    return int(refused.value.status()), refused.value.message()


def test_health_needs_no_key_and_metadata_describes_the_live_version(client, model, key):
    assert (client.is_server_live(), client.is_server_ready()) == (True, True)
    assert client.get_server_metadata(key)["extensions"] == ["binary_tensor_data"]
    live = str(next(version["number"] for version in model.items("/versions") if version["active"]))
    metadata = client.get_model_metadata(model.name, headers=key)
    assert metadata == client.get_model_metadata(model.name, live, key)
    assert (metadata["name"], metadata["versions"]) == (model.name, [live])
    tensors = [(tensor["name"], tensor["datatype"]) for tensor in metadata["inputs"] + metadata["outputs"]]
    assert tensors == [("image", "BYTES"), ("label", "BYTES"), ("confidence", "FP32")]
    assert [client.is_model_ready(model.name, version, key) for version in ("", live, "0")] == [True, True, False]
    assert client.infer(model.name, image_input([CAT]), live, headers=key).get_response()["model_version"] == live


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_the_client_gets_what_predict_gives(client, model, key, compression):
    options = {"request_compression_algorithm": compression, "response_compression_algorithm": compression}
    result = client.infer(model.name, image_input(IMAGES), request_id="é 1", headers=key, **options)
    assert result.as_numpy("label").tolist() == [NAME.encode(), b"", b"wall"]
    assert result.as_numpy("confidence") == pytest.approx([one["confidence"] for one in model.predict(IMAGES)])
    assert result.get_response()["id"] == "é 1"


def test_the_default_project_is_the_model_named_default(client, server):
    pending = client.async_infer("default", image_input([photo("coffee")]), headers=admin(server))
    assert pending.get_result().as_numpy("label").tolist() == [b"espresso"]


def test_outputs_come_as_asked_and_in_the_shape_of_the_input(client, model, key):
    texts = image_input([base64.b64encode(image) for image in IMAGES[:2]], (2, 1), binary=False)
    mixed = [triton.InferRequestedOutput("confidence"), triton.InferRequestedOutput("label", binary_data=False)]
    result = client.infer(model.name, texts, outputs=mixed, headers=key)
    assert (result.as_numpy("label").tolist(), result.as_numpy("confidence").shape) == ([[NAME], [""]], (2, 1))
    result = client.infer(model.name, texts, outputs=mixed[1:], headers=key, parameters={"threshold": 0})
    assert result.as_numpy("confidence") is None
    assert result.as_numpy("label").ravel().tolist() == model.labels(IMAGES[:2], threshold=0)


def test_plain_json_in_rows_gets_plain_json(server, model):
    tensor = {"name": "image", "datatype": "BYTES", "shape": [1, 1], "data": [[base64.b64encode(CAT).decode()]]}
    answer = server.api.post(f"/v2/models/{model.name}/infer", json={"inputs": [tensor]}).json()
    assert answer["outputs"][0] == {"name": "label", "datatype": "BYTES", "shape": [1, 1], "data": [NAME]}


def test_the_client_can_read_every_refusal(client, server, model, key):
    def infer(name=model.name, inputs=None, headers=key, **options):
        return refusal(client.infer, name, inputs or image_input([CAT]), headers=dict(headers), **options)

    floats = triton.InferInput("image", [3], "FP32").set_data_from_numpy(np.zeros(3, np.float32))
    for (status, message), expected in [
        (infer(headers={}), (401, "Authorization")),
        (infer("default"), (403, "not for the project")),
        (infer("nowhere", headers=admin(server)), (404, "no project 'nowhere'")),
        (infer(model_version="0"), (404, "does not serve")),
        (infer(inputs=image_input([CAT, b"text"])), (422, "image[1] ")),
        (infer(inputs=image_input([CAT], name="input")), (422, '"image"')),
        (infer(inputs=[floats]), (422, "FP32")),
        (infer(inputs=image_input(["http://localhost/a.jpg"], binary=False)), (422, "never fetches")),
        (infer(outputs=[triton.InferRequestedOutput("logits")]), (422, "logits")),
        (infer(outputs=[triton.InferRequestedOutput("label", class_count=3)]), (422, "classification")),
        (refusal(client.get_model_repository_index, key), (404, "Not Found")),
    ]:
        assert (status, expected[1] in message) == (expected[0], True), message


def test_a_body_that_contradicts_itself_is_refused(server):
    element = struct.pack("<I", len(CAT)) + CAT

    def body(data=element, shape=(1,), size=None):
        parameters = {"binary_data_size": len(data) if size is None else size}
        text = json.dumps(
            {"inputs": [{"name": "image", "datatype": "BYTES", "shape": shape, "parameters": parameters}]}
        )
        return text.encode() + data, {"Inference-Header-Content-Length": str(len(text))}

    whole, header = body()
    zipped = header | {"Content-Encoding": "gzip"}
    for (content, headers), (status, words) in [
        (body(CAT), (400, "4-byte little-endian")),
        (body(shape=[2]), (400, "middle of image[1]")),
        (body(element * 2), (400, "more than its 1 elements")),
        (body(element * 2, size=len(element)), (400, "goes on")),
        (body(b"", shape=[0]), (422, "shape")),
        ((whole[:-1], header), (400, "middle of image[0]")),
        ((whole, {}), (422, "JSON")),
        ((b"", {}), (422, "JSON")),
        ((whole, {"Inference-Header-Content-Length": "-1"}), (400, "Inference-Header")),
        ((whole, zipped), (400, "not valid gzip")),
        ((gzip.compress(whole)[:-4], zipped), (400, "cut short")),
        ((gzip.compress(whole) + b"more", zipped), (400, "more follows")),
        ((whole, header | {"Content-Encoding": "br"}), (415, "gzip or deflate")),
    ]:
        answer = server.api.post("/v2/models/default/infer", content=content, headers=headers)
        assert (answer.status_code, words in answer.json()["error"]) == (status, True), answer.text
