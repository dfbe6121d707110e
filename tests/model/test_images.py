import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from geoshot.model.errors import InputError, LimitError
from geoshot.model.images import decode
from helpers import encode, picture, png_declaring

PHOTO = picture("coffee").resize((300, 200))
GREY = PHOTO.convert("L")
OTHER = PHOTO.rotate(180)
JPEG = encode(PHOTO, quality=95)
# How a camera held each way stores the picture, by the EXIF specification's definition of rows and columns.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: a[:, ::-1].swapaxes(0, 1),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: a[::-1].swapaxes(0, 1),
}


def difference(data, expected):
    plain = np.asarray(expected.convert("RGB").resize((96, 96), Image.Resampling.BICUBIC))
    return np.abs(decode(data, 96).astype(int) - plain).mean()


def tiff(array, tmp_path, **options):
    tifffile.imwrite(tmp_path / "deep.tif", array, **options)
    return (tmp_path / "deep.tif").read_bytes()


def chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_comes_out_upright(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(STORED[orientation](np.asarray(PHOTO)))
    quality = {} if kind == "TIFF" else {"quality": 90}
    assert difference(encode(stored, kind, exif=exif.tobytes(), **quality), PHOTO) < 4


SAME_PICTURE = {
    "progressive": lambda: encode(PHOTO, quality=95, progressive=True),
    "cmyk": lambda: encode(PHOTO.convert("CMYK"), quality=95),
    "two frames": lambda: encode(PHOTO, "MPO", quality=95, save_all=True, append_images=[OTHER.copy()]),
    "animated gif": lambda: encode(PHOTO, "GIF", save_all=True, append_images=[OTHER.copy()]),
    "animated png": lambda: encode(PHOTO, "PNG", save_all=True, append_images=[OTHER.copy()]),
    "two pages": lambda: encode(PHOTO, "TIFF", save_all=True, append_images=[OTHER.copy()], compression="tiff_lzw"),
    "motion photo": lambda: JPEG + b"\0\0\0\x18ftypmp42" + bytes(9000),
    "damaged exif": lambda: encode(PHOTO, quality=95, exif=b"Exif\0\0MM\0*\x7f\xff\xff\xff"),
    "damaged profile": lambda: encode(PHOTO, quality=95, icc_profile=b"not a profile" * 20),
    "bmp": lambda: encode(PHOTO, "BMP"),
    "ycbcr tiff": lambda: encode(PHOTO.convert("YCbCr"), "TIFF", compression="tiff_lzw"),
    "lab tiff": lambda: encode(PHOTO.convert("LAB"), "TIFF"),
    "opaque alpha": lambda: encode(PHOTO.convert("RGBA"), "PNG"),
}


@pytest.mark.parametrize("form", SAME_PICTURE)
def test_a_file_as_devices_save_it_gives_the_plain_picture(form):
    assert difference(SAME_PICTURE[form](), PHOTO) < 3


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("form", ["grey png", "grey tiff", "big-endian grey tiff", "colour tiff", "packed colour tiff"])
def test_deep_pictures_are_scaled_by_the_bits_in_use(bits, form, tmp_path):
    source = PHOTO if "colour" in form else GREY
    deep = np.rint(np.asarray(source) / 255 * (2**bits - 1)).astype(np.uint16)
    options = {"big": {"byteorder": ">"}, "pac": {"compression": "zlib", "byteorder": ">"}}.get(form[:3], {})
    data = encode(Image.fromarray(deep), "PNG") if "png" in form else tiff(deep, tmp_path, **options)
    assert difference(data, source) < 1


def test_twelve_bits_in_a_sixteen_bit_colour_png():
    rows = b"".join(b"\0" + row.tobytes() for row in (np.asarray(PHOTO).astype(np.uint16) * 16).astype(">u2"))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *PHOTO.size, 16, 2, 0, 0, 0))
    data = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    assert difference(data, PHOTO) < 1


def test_a_float_tiff_runs_from_zero_to_one_and_may_hold_nan(tmp_path):
    values = np.asarray(GREY).astype(np.float32) / 255
    values[0, 0] = np.nan
    assert difference(tiff(values, tmp_path), GREY) < 1


@pytest.mark.parametrize("form", ["RGBA", "LA", "palette png", "palette gif", "webp"])
def test_cut_outs_are_put_on_white(form):
    pixels = np.zeros((96, 96), np.uint8)
    pixels[:, 48:] = 1
    palette = Image.fromarray(pixels).convert("P")
    palette.putpalette([10, 10, 10, 90, 90, 90])
    palette.info["transparency"] = 0
    if form.startswith("palette"):
        data = encode(palette, form[-3:].upper(), transparency=0)
    elif form == "webp":
        data = encode(palette.convert("RGBA"), "WEBP", lossless=True)
    else:
        data = encode(palette.convert("RGBA").convert(form), "PNG")
    assert decode(data, 96)[40, [10, 80]].tolist() == [[255] * 3, [90] * 3]


def test_a_colour_profile_is_applied():
    # sRGB with its red and blue primaries exchanged, so that ignoring it gives the wrong hue.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"tXYZ").replace(b"bXYZ", b"rXYZ").replace(b"tXYZ", b"bXYZ")
    stored = Image.fromarray(np.asarray(PHOTO)[..., ::-1])
    assert difference(encode(stored, "PNG", icc_profile=swapped), PHOTO) < 1


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (30_000, 40), (8, 20_000), (3000, 2900)])
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_the_whole_picture_stays_in_view(size, kind):
    corners = np.array([[[200, 0, 0], [0, 200, 0]], [[0, 0, 200], [200, 200, 200]]], np.uint8)
    image = Image.fromarray(corners).resize(size, Image.Resampling.NEAREST)
    assert difference(encode(image, kind, quality=95, subsampling=0), image) < 3


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"<html>404</html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (encode(PHOTO, "PPM"), "not an image"),
        (JPEG[: len(JPEG) // 2], "incomplete"),
        (encode(PHOTO, "PNG")[:20_000], "incomplete"),
    ],
    ids=["empty", "html", "postscript", "unlisted format", "half a jpeg", "half a png"],
)
def test_what_is_no_whole_image_is_refused_with_the_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        decode(data, 96)


@pytest.mark.parametrize("side", [16_000, 60_000])
def test_a_small_file_that_declares_a_huge_picture_is_refused(side):
    with pytest.raises(LimitError, match="250 megapixels"):
        decode(png_declaring(side, side), 96)


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_DATA")
def test_many_large_pictures_at_once_fit_under_a_memory_cap(tmp_path):
    """Eight of 144 megapixels would take 4.6 GB together."""
    Image.new("RGBA", (12_000, 12_000), (9, 99, 199, 255)).save(tmp_path / "large.png", compress_level=1)
    script = """
import resource, sys
from concurrent.futures import ThreadPoolExecutor
from geoshot.model.images import decode
resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)
data = open(sys.argv[1], "rb").read()
print({tuple(p[5, 5].tolist()) for p in ThreadPoolExecutor(8).map(lambda _: decode(data, 224), range(8))})
"""
    command = [sys.executable, "-c", script, tmp_path / "large.png"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.stdout.strip() == "{(9, 99, 199)}", result.stderr


SMALL = [encode(PHOTO.resize((24, 16)), kind) for kind in ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF")]


@given(
    st.sampled_from(SMALL),
    st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 255)), max_size=6),
    st.floats(0.3, 2),
)
def test_any_damage_gives_a_picture_or_a_message(data, changes, share):
    damaged = bytearray(data[: int(share * len(data))])
    for place, value in changes:
        damaged[place % len(damaged)] = value
    try:
        pixels = decode(bytes(damaged), 32, max_megapixels=4)
    except InputError as error:
        assert str(error).startswith("is ")
    else:
        assert (pixels.shape, pixels.dtype) == ((32, 32, 3), np.uint8)
