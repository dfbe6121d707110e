"""Writes what this release stores as one small archive: `PYTHONPATH=tests:benchmarks python tests/stored/make.py`.

It holds a base file, a data folder, an export, and what the server answered. The network is untrained and the
pictures are drawn, so it has nobody's data.
"""

import json
import shutil
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import timm
import torch
from PIL import Image, ImageDraw
from safetensors.torch import save_file

from geoshot.app.projects.keys import _digest
from geoshot.app.projects.lifecycle import create_project
from geoshot.app.settings import Settings
from geoshot.app.store.store import Store
from helpers import Api, Server, as_files, class_path, encode, eventually, geoshot

BACKBONE = "test_vit.r160_in1k"
BASE_COLOURS = ("red", "blue")
NOVEL_COLOURS = {"AC/DC": "lime", "牛奶": "white"}
KNOWN_KEY = "a key that opens only this archive"
# Each release works these out afresh.
DERIVED = ("threshold_in_use", "needs_shots")


def drawing(colour, number):
    picture = Image.new("RGB", (160, 160), colour)
    ImageDraw.Draw(picture).rectangle((0, 0, 15, 16 * number + 15), "grey")
    return encode(picture, "PNG")


def drawings(colour, count):
    return [drawing(colour, number) for number in range(count)]


def train_base(scratch, out):
    """Weights of three values and no position embedding, as both make the archive much smaller."""
    torch.manual_seed(0)
    weights = timm.create_model(BACKBONE).state_dict()
    for tensor in weights.values():
        if tensor.ndim > 1:
            tensor.copy_(torch.randn_like(tensor).mul(0.7).trunc().sign() / 8)
    weights["pos_embed"].zero_()
    (scratch / BACKBONE).mkdir()
    save_file(weights, scratch / BACKBONE / "model.safetensors")
    for colour in BASE_COLOURS:
        (folder := scratch / "classes" / colour).mkdir(parents=True)
        for number, data in enumerate(drawings(colour, 6)):
            (folder / f"{number}.png").write_bytes(data)
    options = {"backbone": BACKBONE, "image_size": 160, "learning_rate": 0, "weights_dir": scratch}
    result = geoshot("train", scratch / "classes", "--out", out, **options)
    assert result.returncode == 0, result.stderr


def fill(server):
    """Something of every kind in `default`, with a trained version that serves and a later one that was rolled back."""
    api = server.api
    with server.paused_worker():
        for name, colour in NOVEL_COLOURS.items():
            api.enrol(name, drawings(colour, 3), wait=False)
        api.post(f"{class_path('AC/DC')}/shots?box=0,20,150,160", content=drawing("lime", 3)).raise_for_status()
        job = api.post("/negatives", files=as_files(drawings("black", 1))).json()["job"]
    api.finished(job)
    api.enrol("牛奶", [drawing("white", 4)])
    api.post("/versions/1/activate").raise_for_status()  # That holds the shot.
    api.patch(class_path("牛奶"), json={"metadata": {"sku": "0042", "price": 1.95}}).raise_for_status()
    api.post(f"{class_path('AC/DC')}/tests", content=drawing("lime", 5)).raise_for_status()
    api.post("/tests", content=drawing("purple", 0)).raise_for_status()
    api.post("/keys", json={"scope": "predict", "name": "till"}).raise_for_status()
    api.patch("/projects/default", json={"review": True, "threshold": 0.25}).raise_for_status()
    api.predict([drawing("yellow", 0)], threshold=1)
    eventually(lambda: api.items("/review"))
    api.patch("/projects/default", json={"review": False, "threshold": None, "max_error": 0.5}).raise_for_status()


def record(api, root):
    (root / "export.zip").write_bytes(api.get("/export").raise_for_status().content)
    # Not /jobs: one that has ended is removed after 90 days.
    paths = ["/projects/default", "/classes", "/negatives", "/versions", "/versions/1", "/keys", "/review"]
    paths += ["/tests", "/shots?held=true", *(f"{class_path(name)}/shots" for name in NOVEL_COLOURS)]

    def stored_only(fields):
        return {name: value for name, value in fields.items() if name not in DERIVED}

    answers = {path: api.get(path).raise_for_status().json(object_hook=stored_only) for path in paths}
    predictions = {}
    for colour in (*BASE_COLOURS, *NOVEL_COLOURS.values()):
        (root / f"{colour}.png").write_bytes(drawing(colour, 7))
        (result,) = api.predict([drawing(colour, 7)])
        cosines = {entry["label"]: entry["cosine"] for entry in result["top"]}
        predictions[f"{colour}.png"] = {"best": result["top"][0]["label"], "cosines": cosines}
    expected = {"key": KNOWN_KEY, "answers": answers, "predictions": predictions}
    (root / "expected.json").write_text(json.dumps(expected, indent=1))


def leave_a_queued_job(server, root):
    """In a second project, on the same base: there is no route for that, as a new project takes a starter."""
    store = Store.open(Settings(data_dir=server.data_dir))
    create_project(store, "waiting", server.api.get("/base").json()["id"])
    store.database.engine.dispose()
    with Api(server.url, server.key, "waiting") as api:
        eventually(lambda: api.get("/classes").is_success)
        api.post("/import", content=(root / "export.zip").read_bytes()).raise_for_status()


def strip(data):
    for name in ("cache", "tmp"):
        shutil.rmtree(data / name)
    for name in ("admin-key", "url", "reserve"):
        (data / name).unlink()
    with closing(sqlite3.connect(data / "geoshot.db")) as database, database:
        database.execute("UPDATE keys SET digest = ?", [_digest(KNOWN_KEY)])
    for file in data.glob("*.db"):
        with closing(sqlite3.connect(file)) as database:
            database.execute("VACUUM")


def main():
    with tempfile.TemporaryDirectory() as temporary:
        (root := Path(temporary, "stored")).mkdir()
        train_base(root.parent, root / "tiny.geoshot")
        settings = {"base": root / "tiny.geoshot", "device": "cpu", "precision": "fp32"}
        with Server(root / "data", **settings) as server:
            fill(server)
            record(server.api, root)
        with Server(root / "data", worker=False, **settings) as server:
            leave_a_queued_job(server, root)
        server.log.unlink()
        strip(root / "data")
        with tarfile.open(Path(__file__).with_name(f"{version('geoshot')}.tar.xz"), "w:xz", preset=9) as archive:
            archive.add(root, ".", filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False))


if __name__ == "__main__":
    main()
