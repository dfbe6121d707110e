import numpy as np
import pytest
from PIL import ExifTags, Image

from geoshot.model.box import Box, parse_box
from geoshot.model.errors import InputError
from geoshot.model.images import decode, decode_boxes, measure, open_thumbnail, upright_size
from helpers import encode, picture

PHOTO = picture("coffee").resize((300, 200))
BOX = Box(130, 20, 280, 110)
QUICKLY = {"HEIF": {"enc_params": {"preset": "ultrafast"}}, "AVIF": {"speed": 10}}
# How a camera stores the upright picture, for each EXIF orientation.
TURNS = ["FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_90", "TRANSVERSE", "ROTATE_270"]


def distance(pixels, expected):
    plain = np.asarray(expected.resize(pixels.shape[1::-1], Image.Resampling.BICUBIC))
    return np.abs(pixels.astype(int) - plain).mean()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF"])
@pytest.mark.parametrize(("orientation", "turn"), list(enumerate(TURNS, 2)))
def test_a_box_is_in_pixels_of_the_upright_photo(kind, orientation, turn):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    data = encode(PHOTO.transpose(Image.Transpose[turn]), kind, exif=tags.tobytes(), **QUICKLY.get(kind, {}))
    assert upright_size(data) == PHOTO.size
    assert distance(decode_boxes(data, 40, [BOX])[0], PHOTO.crop(BOX)) < 6


@pytest.mark.parametrize("kind", ["JPEG", "BMP"])
def test_a_small_box_in_a_large_photo_is_sharp(kind):
    stripes = Image.fromarray(np.tile(np.uint8([0, 0, 255, 255]), (224, 56))).convert("RGB")
    scene = Image.new("RGB", (4000, 3000), "grey")
    scene.paste(stripes, (2001, 1403))
    [_, small] = decode_boxes(
        encode(scene, kind, quality=95), 224, [Box(0, 0, 4000, 3000), Box(2001, 1403, 2225, 1627)]
    )
    assert distance(small, stripes) < 4


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_box_has_the_same_pixels_alone_among_others_and_across_strips(kind, monkeypatch):
    data = encode(PHOTO, kind)
    boxes = [Box(0, 0, 300, 200), BOX, Box(7, 11, 30, 190), Box(299, 199, 300, 200), BOX]
    alone = [decode_boxes(data, 16, [box])[0] for box in boxes]
    assert np.array_equal(alone[0], decode(data, 16))
    monkeypatch.setattr("geoshot.model.images.regions._STRIP_PIXELS", 500)
    monkeypatch.setattr("geoshot.model.images.png._STREAMED_FROM_PIXELS", 0)
    assert np.array_equal(decode_boxes(data, 16, boxes), alone)


def test_the_thumbnail_of_a_box_has_its_proportions():
    thumbnail = open_thumbnail(encode(PHOTO, quality=95), 50, BOX)
    assert thumbnail.size == (50, 30)
    assert distance(np.asarray(thumbnail), PHOTO.crop(BOX)) < 6


def test_a_small_box_is_budgeted_for_the_resolution_that_it_needs():
    data = encode(Image.new("RGB", (4000, 3000)))
    assert measure(data).memory < 4000 * 3000 * 4 < measure(data, boxes=[BOX]).memory


def test_a_box_outside_the_photo_is_refused_with_the_photos_size():
    with pytest.raises(InputError, match=r"^is 300 x 200 pixels when upright, so the box 0,0,200,201 reaches outside"):
        measure(encode(PHOTO), boxes=[BOX, Box(0, 0, 200, 201)])


@pytest.mark.parametrize(
    "edges", ["130,20,280,110", "[130, 20, 280, 110]", "129.6,20.2,280,110", ["130", 20, 280, 110]]
)
def test_a_box_is_read_as_programs_write_it(edges):
    assert parse_box(edges) == BOX


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not four numbers"),
        ("1,2,3", "not four numbers"),
        ("1,2,30,nan", "not four numbers"),
        ("1,2,30,1e999", "not four numbers"),
        ("0.1,0.2,0.6,0.9", "fractions"),
        ("50,10,40,90", "reversed"),
        ("10,10,10,90", "empty"),
        ("0,0,0,0", "empty"),
        ("-5,0,10,10", "outside"),
    ],
)
def test_a_bad_box_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_box(text)
