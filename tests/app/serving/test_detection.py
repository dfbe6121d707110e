"""/detect on the real proposer. The recipe in docs/boxes.md covers classes that are taught from boxes."""

import asyncio
import shutil

import pytest
from PIL import ExifTags, Image

from geoshot.app.errors import UnavailableError
from geoshot.app.serving.detection.proposing import LazyProposer
from geoshot.app.settings import Settings
from helpers import as_files, encode, photos
from scenes import assert_found, table_with

PLACES = {"cat": (100, 80, 550, 380), "coffee": (650, 450, 1100, 750), "rocket": (80, 480, 500, 760)}


def test_classes_from_whole_photos_are_found_in_a_turned_photo(server, project, proposer_cache):
    def detect(*images, **params):
        return project.post("/detect", files=as_files(images), params=params).raise_for_status().json()["results"]

    shutil.copytree(proposer_cache, server.data_dir / "cache", dirs_exist_ok=True)
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = 6
    scene = encode(table_with(PLACES).transpose(Image.Transpose.ROTATE_90), exif=tags.tobytes())
    project.enrol("cat", photos("cat", 3), wait=False)
    project.enrol("coffee", photos("coffee", 3))

    result, unreadable = detect(scene, b"no image")
    assert (result["width"], result["height"]) == (1200, 800)
    assert_found(result["objects"], [("cat", PLACES["cat"]), ("coffee", PLACES["coffee"])])
    assert "is not an image" in unreadable["error"]
    for found in result["objects"]:
        [predicted] = project.predict([scene], box=",".join(map(str, found["box"])))
        assert (predicted["label"], predicted["confidence"]) == (found["label"], found["confidence"])

    project.delete("/classes/cat").raise_for_status()
    [result] = detect(scene, unknown=True)
    assert_found(result["objects"][:1], [("coffee", PLACES["coffee"])])
    assert {found["label"] for found in result["objects"][1:]} == {None}
    assert detect(scene, threshold=1)[0]["objects"] == []


def test_a_project_with_no_classes_has_no_objects_and_a_bad_file_is_refused(server):
    [result] = server.api.post("/detect", content=encode(table_with(PLACES))).json()["results"]
    assert result["objects"] == []
    assert server.api.post("/detect", content=b"no image").status_code == 422


def test_missing_weights_are_named_and_the_next_request_tries_again(tmp_path, proposer_cache):
    settings = Settings(data_dir=tmp_path, weights_dir=tmp_path / "weights", device="cpu")

    async def load_twice():
        proposer = LazyProposer(settings, "cpu", 1)
        with pytest.raises(UnavailableError, match=r"owlvit-b32.model\.safetensors is missing\. Download it from"):
            await proposer.loaded()
        shutil.copytree(proposer_cache, settings.cache_dir)
        await proposer.loaded()

    asyncio.run(load_twice())
