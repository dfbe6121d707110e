from pathlib import Path

import pytest
from PIL import Image

from geoshot.app.cli.remote import drawing
from geoshot.app.client.answers import Detection, FoundObject
from geoshot.model.box import Box
from geoshot.model.errors import InputError


def test_each_photo_gets_a_drawing_of_its_own_and_none_is_overwritten(tmp_path):
    photos = [tmp_path / name for name in ("a/1.jpg", "a/1.png", "a/1.png.jpg", "b/1.jpg")]
    paths = drawing.drawing_paths(photos, Path("out"))
    assert (paths[photos[0]], len(set(paths.values()))) == (Path("out/a/1.jpg"), 4)
    with pytest.raises(InputError, match="overwrite"):
        drawing.drawing_paths(photos, tmp_path)


def test_a_box_is_drawn_where_it_is_in_the_upright_photo_even_if_that_is_shrunk(tmp_path, monkeypatch):
    monkeypatch.setattr(drawing, "_LONGEST_SIDE", 400)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (800, 400), "white").save(tmp_path / "turned.jpg", exif=exif)
    found = FoundObject(Box(100, 400, 300, 700), "Crème", 0.9)
    drawing.save_drawing(tmp_path / "turned.jpg", Detection("turned.jpg", 400, 800, [found], 1), tmp_path / "out.jpg")
    drawn = Image.open(tmp_path / "out.jpg").convert("L")
    assert drawn.size == (200, 400)
    assert [drawn.getpixel((x, 300)) < 160 for x in (40, 50, 100, 150, 160)] == [False, True, False, True, False]
