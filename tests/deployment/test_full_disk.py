"""A server with SQLite whose data folder is on a disk with no room left."""

import shutil
from contextlib import suppress

import pytest

from stack import Replica, eventually, small_disk, swatch

pytestmark = pytest.mark.slow

COLOURS = ("red", "blue", "lime")


def fill(disk):
    with suppress(OSError), (disk / "filler").open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))


@pytest.fixture
def disk(can_mount, tmp_path):
    with small_disk(tmp_path / "disk", 50) as folder:
        yield folder


@pytest.fixture
def replica(disk, tiny_base, tmp_path):
    shutil.copytree(tiny_base.with_name("cache"), disk / "data/cache")
    with Replica(tmp_path / "log", data_dir=disk / "data", base=tiny_base, device="cpu") as running:
        running.wait()
        for colour in COLOURS:
            running.http.post(f"/classes/{colour}/shots", content=swatch(colour, 0)).raise_for_status()
        eventually((disk / "data/reserve").exists)
        yield running


def test_a_full_disk_refuses_shots_but_predicts_and_deletes_however_often_it_fills(disk, replica):
    large_photo = swatch("red", 1) + bytes(30_000_000)
    fill(disk)
    assert replica.http.post("/classes/white/shots", content=swatch("white", 0)).status_code == 507
    assert replica.http.post("/predict", files={"files": large_photo}).json()["results"][0]["label"] == "red"
    for colour in COLOURS:
        assert replica.http.delete(f"/classes/{colour}").status_code == 202, colour
        fill(disk)  # As a log, a cache or a client that keeps posting would.
    assert replica.http.get("/classes").json()["items"] == []
