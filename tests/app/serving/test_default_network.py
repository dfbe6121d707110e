"""A first start with default settings, and so with SigLIP 2. The other tests use the small network."""

import json
import shutil

import pytest
from onnxruntime import InferenceSession

from geoshot.model.images import decode
from helpers import Server, arrow, as_files, eventually, photo, photos

VIT_S = "vit_small_patch16_224.augreg_in21k_ft_in1k"


@pytest.fixture(scope="module")
def default_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("default") / "data", backbone="") as running:
        running.api.enrol("gravel", photos("gravel", 5))
        yield running


def test_a_class_gets_its_name_its_lookalike_null_and_an_everyday_photo_its_label(default_server):
    api = default_server.api
    assert api.get("/base").json().items() >= {"backbone": "siglip2-b", "classes": 1000}.items()
    assert api.items("/versions")[0]["fine_tuned"]
    own, lookalike, everyday = api.predict([photo("gravel", 9), photo("grass", 9), photo("coffee")])
    assert (own["label"], lookalike["label"], everyday["label"]) == ("gravel", None, "espresso")
    assert lookalike["top"][0]["label"] == "gravel"
    assert api.get(f"{default_server.url}/health/ready").json()["precision"] in ("int8", "fp16")


def test_it_explains_and_exports(default_server):
    api, images = default_server.api, [photo("gravel", 9), photo("grass", 9), photo("coffee")]
    explained = api.post("/explain", files=as_files(images)).json()["results"]
    assert len(explained[0]["heat_map"]) == 14
    session = InferenceSession(api.get("/versions/1/model.onnx").content, providers=["CPUExecutionProvider"])
    labels = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
    for image, served in zip(images, explained, strict=True):
        [column], [confidence], *_ = session.run(None, {"pixels": decode(image, 224)[None]})
        assert (labels[column] if column >= 0 else None) == served["label"]
        assert confidence == pytest.approx(served["confidence"], abs=0.05)


def test_mirror_images_are_told_apart_with_no_setting(default_server):
    with default_server.new_project("imagenet") as api:
        with default_server.paused_worker():
            for side in ("left", "right"):
                job = api.enrol(side, [arrow(side, number) for number in range(5)], wait=False)["job"]
        api.finished(job)
        for side in ("left", "right"):
            labels = api.labels([arrow(side, number) for number in range(10, 20)])
            # How many get null depends on the CPU's int8 arithmetic. None may get the other side's name.
            assert set(labels) <= {side, None}
            assert labels.count(side) >= 8


def test_a_project_keeps_its_network_until_another_is_named(data_dir, default_server):
    def backbone(server):
        return server.api.get("/base").json()["backbone"]

    shutil.copytree(default_server.data_dir / "cache", data_dir / "cache", dirs_exist_ok=True)  # Its graphs.
    with Server(data_dir, backbone="", base="none", worker=False) as server:
        assert (server.api.get("/base").json()["name"], backbone(server)) == ("none", VIT_S)
        assert server.api.put("/base?starter=imagenet").json()["base"]["backbone"] == VIT_S
        refused = server.api.put("/base?backbone=vit-s", content=b"a file")
        assert (refused.status_code, "`starter`" in refused.json()["detail"]) == (422, True)
        with server.new_project(backbone="vit-s") as api:
            assert api.get("/base").json()["backbone"] == VIT_S
    with Server(data_dir, backbone="siglip2-b", worker=False) as server:
        eventually(lambda: backbone(server) == "siglip2-b")
        assert server.api.get("/base").json()["name"] == "imagenet"
        server.api.put("/base?starter=none&backbone=vit-s").raise_for_status()
    with Server(data_dir, backbone="siglip2-b", worker=False) as server:
        assert backbone(server) == VIT_S
