"""What each release has stored opens in this one. If this fails, mend the code: an archive is never made again."""

import hashlib
import json
import tarfile
import zipfile
from io import BytesIO
from pathlib import Path

import pytest

from helpers import Api, Server

STORED = Path(__file__).parents[2] / "stored"


def like(now, then):
    """`now`, less the fields that were added since `then`."""
    if isinstance(then, dict):
        return {name: like(now[name], value) for name, value in then.items()}
    if isinstance(then, list):
        return [like(*pair) for pair in zip(now, then, strict=True)]
    return now


def originals(export):
    with zipfile.ZipFile(BytesIO(export)) as archive:
        images = (name for name in archive.namelist() if not name.endswith(".json"))
        return sorted(hashlib.sha256(archive.read(name)).hexdigest() for name in images)


@pytest.mark.slow
@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_data_folder_a_base_and_an_export_of_a_release_open_whole(release, tmp_path, monkeypatch):
    # The folder has no cache, so this also shows that graphs are built again with no network.
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "no hub cache"))
    with tarfile.open(STORED / f"{release}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    expected = json.loads((tmp_path / "expected.json").read_text())
    export = (tmp_path / "export.zip").read_bytes()
    with Server(tmp_path / "data", base=tmp_path / "tiny.geoshot", device="cpu", precision="fp32") as server:
        api = server.api
        for path, answer in expected["answers"].items():
            assert like(api.get(path).raise_for_status().json(), answer) == answer, path
        with Api(server.url, expected["key"]) as till:
            for name, then in expected["predictions"].items():
                (result,) = till.predict([(tmp_path / name).read_bytes()])
                cosines = {entry["label"]: entry["cosine"] for entry in result["top"]}
                assert (result["top"][0]["label"], cosines) == (then["best"], pytest.approx(then["cosines"], abs=1e-3))
                assert result["label"] == then["best"]
        assert originals(api.get("/export").content) == originals(export)
        imported = api.post("/import", content=export).json()
        assert (imported["shots"], imported["duplicates"]) == (0, len(originals(export)))

        (review,) = api.items("/review")
        job = api.finished(api.post(f"/review/{review['id']}", json={"class": "yellow"}).json()["job"])
        assert api.get(f"/versions/{job['version']}").json()["classes_added"] == 1
        assert api.labels([(tmp_path / "lime.png").read_bytes()]) == ["AC/DC"]
        api.post("/versions/1/activate").raise_for_status()

        with Api(server.url, server.key, "waiting") as waiting:
            (queued,) = waiting.items("/jobs")
            assert waiting.finished(queued)["version"] == 1
