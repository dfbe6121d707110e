import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from geoshot.model.errors import InputError, LimitError
from geoshot.model.images import decode, measure, open_thumbnail
from helpers import encode, picture, png_declaring

PHOTO = picture("coffee").resize((300, 200))
GREY = PHOTO.convert("L")
OTHER = PHOTO.rotate(180)
JPEG = encode(PHOTO, quality=95)
PNG = encode(PHOTO, "PNG")
QUICKLY = {"HEIF": {"enc_params": {"preset": "ultrafast"}}, "AVIF": {"speed": 10}}
# How a camera held each way stores the picture, by the EXIF specification's definition of rows and columns.
STORED = {
    1: lambda pixels: pixels,
    2: lambda pixels: pixels[:, ::-1],
    3: lambda pixels: pixels[::-1, ::-1],
    4: lambda pixels: pixels[::-1],
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: lambda pixels: pixels[:, ::-1].swapaxes(0, 1),
    7: lambda pixels: pixels[::-1, ::-1].swapaxes(0, 1),
    8: lambda pixels: pixels[::-1].swapaxes(0, 1),
}
SIDEWAYS = Image.fromarray(STORED[6](np.asarray(PHOTO)))


def difference(data, expected):
    """The mean distance, in levels of 255, between the decoded file and a picture."""
    plain = np.asarray(expected.convert("RGB").resize((96, 96), Image.Resampling.BICUBIC))
    return np.abs(decode(data, 96).astype(int) - plain).mean()


def exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags.tobytes()


def tiff(array, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, array, **options)
    return file.getvalue()


def chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def after_the_header(png, extra):
    end_of_header = 33
    return png[:end_of_header] + extra + png[end_of_header:]


def after_the_pixels(png, extra):
    return png.removesuffix(chunk(b"IEND", b"")) + extra + chunk(b"IEND", b"")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_comes_out_upright(kind, orientation):
    stored = Image.fromarray(STORED[orientation](np.asarray(PHOTO)))
    quality = {} if kind == "TIFF" else {"quality": 90}
    assert difference(encode(stored, kind, exif=exif(orientation), **quality, **QUICKLY.get(kind, {})), PHOTO) < 4


SAME_PICTURE = {
    "progressive": lambda: encode(PHOTO, quality=95, progressive=True),
    "cmyk": lambda: encode(PHOTO.convert("CMYK"), quality=95),
    "two frames": lambda: encode(PHOTO, "MPO", quality=95, save_all=True, append_images=[OTHER.copy()]),
    "animated gif": lambda: encode(PHOTO, "GIF", save_all=True, append_images=[OTHER.copy()], disposal=2),
    "animated png": lambda: encode(PHOTO, "PNG", save_all=True, append_images=[OTHER.copy()]),
    "animated webp": lambda: encode(PHOTO, "WEBP", save_all=True, append_images=[OTHER.copy()], quality=95),
    "animated avif": lambda: encode(PHOTO, "AVIF", save_all=True, append_images=[OTHER.copy()], quality=95, speed=10),
    "two pages": lambda: encode(PHOTO, "TIFF", save_all=True, append_images=[OTHER.copy()], compression="tiff_lzw"),
    "tiled tiff": lambda: tiff(np.asarray(PHOTO), tile=(64, 64), compression="zlib"),
    "motion photo": lambda: JPEG + b"\0\0\0\x18ftypmp42" + bytes(9000),
    "progressive motion photo": lambda: encode(PHOTO, quality=95, progressive=True) + b"\0\0\0\x18ftypmp42",
    "damaged exif": lambda: encode(PHOTO, quality=95, exif=b"Exif\0\0MM\0*\x7f\xff\xff\xff"),
    "damaged profile": lambda: encode(PHOTO, quality=95, icc_profile=b"not a profile" * 20),
    "damaged png profile": lambda: after_the_header(PNG, chunk(b"iCCP", b"name\0\x07")),
    "wrong checksum on png exif": lambda: after_the_header(PNG, chunk(b"eXIf", exif(3)[6:])[:-4] + bytes(4)),
    "png exif after the pixels": lambda: after_the_pixels(encode(SIDEWAYS, "PNG"), chunk(b"eXIf", exif(6)[6:])),
    "bmp": lambda: encode(PHOTO, "BMP"),
    "ycbcr tiff": lambda: encode(PHOTO.convert("YCbCr"), "TIFF", compression="tiff_lzw"),
    "lab tiff": lambda: encode(PHOTO.convert("LAB"), "TIFF"),
    "opaque alpha": lambda: encode(PHOTO.convert("RGBA"), "PNG"),
}


@pytest.mark.parametrize("form", SAME_PICTURE)
def test_a_file_as_devices_save_it_gives_the_plain_picture(form):
    assert difference(SAME_PICTURE[form](), PHOTO) < 3


JPEG_LAYOUTS = {
    "baseline": {},
    "restart markers": {"restart_marker_rows": 1},
    "progressive": {"progressive": True},
    "progressive with a thumbnail": {"progressive": True, "comment": encode(PHOTO.resize((8, 8)))},
}


@pytest.mark.parametrize("layout", JPEG_LAYOUTS)
@pytest.mark.parametrize("size", [16, 96, 224])
@pytest.mark.parametrize("lost_bytes", [1, 2])
def test_a_jpeg_without_its_end_marker_gives_the_same_pixels(layout, size, lost_bytes):
    whole = encode(PHOTO, quality=95, **JPEG_LAYOUTS[layout])
    assert np.array_equal(decode(whole[:-lost_bytes], size), decode(whole, size))


@pytest.mark.parametrize("layout", JPEG_LAYOUTS)
def test_a_jpeg_that_lacks_pixels_is_refused_wherever_it_is_cut(layout):
    whole = encode(PHOTO, quality=95, **JPEG_LAYOUTS[layout])
    before_the_last_scan = whole.rindex(b"\xff\xda")
    before_a_restart_marker = whole.find(b"\xff\xd3")
    for cut in [*range(2000, len(whole) - 200, 499), -200, before_the_last_scan, max(before_a_restart_marker, 2000)]:
        with pytest.raises(InputError):
            decode(whole[:cut], 16)


@pytest.mark.parametrize("place", [after_the_header, after_the_pixels])
@pytest.mark.parametrize("title", [b"XML:com.adobe.xmp", b"History"])
@pytest.mark.parametrize("megabytes", [2, 70])
def test_a_png_with_a_long_editing_history_is_read(place, title, megabytes):
    history = chunk(b"iTXt", title + b"\0\1\0\0\0" + zlib.compress(b"<layer/>" * 125_000 * megabytes, 1))
    assert difference(place(encode(SIDEWAYS, "PNG", exif=exif(6)), history), PHOTO) < 1


def test_an_orientation_in_a_pngs_editing_history_still_applies():
    texts = PngImagePlugin.PngInfo()
    texts.add_itxt("XML:com.adobe.xmp", '<x tiff:Orientation="6"/>' + "<layer/>" * 250_000, zip=True)
    assert difference(encode(SIDEWAYS, "PNG", pnginfo=texts), PHOTO) < 1


@pytest.fixture
def small_strips(monkeypatch):
    """Has even a small picture take the path of a huge one."""
    monkeypatch.setattr("geoshot.model.images.regions._STRIP_PIXELS", 5000)
    monkeypatch.setattr("geoshot.model.images.png._STREAMED_FROM_PIXELS", 0)
    monkeypatch.setattr("geoshot.model.images.png._INFLATED_AT_ONCE", 1000)


@pytest.mark.parametrize("form", ["RGB", "RGBA", "LA", "transparent colour", "flat"])
def test_a_png_decoded_in_strips_has_exactly_the_same_pixels(form, request):
    image = PHOTO.copy()
    if form in ("RGBA", "LA"):
        image = image.convert(form)
        image.putalpha(OTHER.convert("L"))
    elif form == "flat":
        image.paste("teal", (0, 0, *image.size))
    elif form == "transparent colour":
        image.paste((1, 2, 3), (50, 50, 200, 150))
        image.info["transparency"] = (1, 2, 3)
    data = encode(image, "PNG", exif=exif(6))
    in_one_piece = decode(data, 32)
    request.getfixturevalue("small_strips")
    assert np.array_equal(decode(data, 32), in_one_piece)
    with pytest.raises(InputError, match="incomplete"):
        decode(data[: len(data) * 3 // 4], 32)


def colour_png(deep):
    """Pillow cannot write 16-bit colour."""
    height, width, _ = deep.shape
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0))
    rows = b"".join(b"\0" + row.tobytes() for row in deep.astype(">u2"))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows, 1)) + chunk(b"IEND", b"")


DEEP_FORMS = {
    "grey png": (GREY, lambda deep: encode(Image.fromarray(deep), "PNG")),
    "grey tiff": (GREY, tiff),
    "big-endian grey tiff": (GREY, lambda deep: tiff(deep, byteorder=">")),
    "colour png": (PHOTO, colour_png),
    "colour tiff": (PHOTO, tiff),
    "packed colour tiff": (PHOTO, lambda deep: tiff(deep, compression="zlib", byteorder=">")),
}


def deepened(image, bits):
    return np.rint(np.asarray(image) / 255 * (2**bits - 1)).astype(np.uint16)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("form", DEEP_FORMS)
def test_deep_pictures_are_scaled_by_the_bits_in_use(bits, form):
    source, save = DEEP_FORMS[form]
    assert difference(save(deepened(source, bits)), source) < 1


@pytest.mark.parametrize("stuck", [np.s_[0, 0], np.s_[::40, ::50], np.s_[80:82, 90:92], np.s_[:, 7]], ids=str)
@pytest.mark.parametrize("form", DEEP_FORMS)
def test_stuck_pixels_do_not_set_the_exposure(stuck, form, small_strips):
    source, save = DEEP_FORMS[form]
    deep = deepened(source, 12)
    deep[stuck] = 65535
    assert difference(save(deep), source) < 2


def test_a_small_highlight_does_set_the_exposure():
    dark = np.full((96, 96), 4000, np.uint16)
    dark[40:43, 40:43] = 65535
    assert decode(tiff(dark), 96)[0, 0].tolist() == [16] * 3


def test_a_float_tiff_runs_from_zero_to_one_and_may_hold_nan_and_strays():
    values = np.asarray(GREY).astype(np.float32) / 255
    values[0, :3] = [np.nan, -9999, 9999]
    assert difference(tiff(values), GREY) < 1


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [("RGBA", "PNG", {}), ("LA", "PNG", {}), ("P", "PNG", {}), ("P", "GIF", {}), ("RGBA", "WEBP", {"lossless": True})],
)
def test_cut_outs_are_put_on_white(mode, kind, options):
    cutout = Image.new("P", (96, 96), 0)
    cutout.paste(1, (48, 0, 96, 96))
    cutout.putpalette([10, 10, 10, 90, 90, 90])
    cutout.info["transparency"] = 0
    if mode != "P":
        cutout = cutout.convert("RGBA").convert(mode)
    assert decode(encode(cutout, kind, **options), 96)[40, [10, 80]].tolist() == [[255] * 3, [90] * 3]


def test_a_colour_profile_is_applied():
    # sRGB with its red and blue primaries exchanged, so that ignoring it gives the wrong hue.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"tXYZ").replace(b"bXYZ", b"rXYZ").replace(b"tXYZ", b"bXYZ")
    stored = Image.fromarray(np.asarray(PHOTO)[..., ::-1])
    assert difference(encode(stored, "PNG", icc_profile=swapped), PHOTO) < 1


# From linear sRGB, as published in SMPTE EG 432-1 and ITU-R BT.2087.
TO_P3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])


def srgb_curve(light):
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def pq_curve(light):
    power = (light * 203 / 10_000) ** (2610 / 16384)
    return ((107 + 2413 * power) / (128 + 2392 * power)) ** (2523 / 32)


def hlg_curve(light):
    shown = light * 203 / 1000 + 1e-9
    scene = shown * (shown @ [0.2627, 0.6780, 0.0593])[..., None] ** (-0.2 / 1.2)
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), 0.17883 * np.log(np.abs(12 * scene - 0.28467)) + 0.55991)


@pytest.mark.parametrize("kind", ["HEIF", "AVIF", "PNG"])
@pytest.mark.parametrize(
    ("primaries", "transfer", "matrix", "curve"),
    [
        (12, 13, TO_P3, srgb_curve),
        (9, 13, TO_BT2020, srgb_curve),
        (9, 16, TO_BT2020, pq_curve),
        (9, 18, TO_BT2020, hlg_curve),
        (1, 5, np.eye(3), lambda light: light ** (1 / 2.8)),
    ],
    ids=["display p3", "bt2020", "pq", "hlg", "gamma"],
)
def test_colours_stated_by_numbers_are_applied(kind, primaries, transfer, matrix, curve):
    values = np.asarray(PHOTO) / 255
    light = np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
    stored = Image.fromarray(np.rint(255 * curve(light @ matrix.T)).astype(np.uint8))
    if kind == "PNG":
        data = after_the_header(encode(stored, kind), chunk(b"cICP", bytes([primaries, transfer, 0, 1])))
    else:
        as_srgb = encode(stored, kind, quality=100, chroma=444, subsampling="4:4:4", **QUICKLY[kind])
        data = as_srgb.replace(b"nclx\0\1\0\x0d", b"nclx" + struct.pack(">HH", primaries, transfer))
    assert difference(encode(stored, "PNG"), PHOTO) > 4
    assert difference(data, PHOTO) < 2.5


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (30_000, 40), (8, 20_000), (1500, 1400)])
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_the_whole_picture_stays_in_view(size, kind):
    corners = np.array([[[200, 0, 0], [0, 200, 0]], [[0, 0, 200], [200, 200, 200]]], np.uint8)
    image = Image.fromarray(corners).resize(size, Image.Resampling.NEAREST)
    assert difference(encode(image, kind, quality=95, subsampling=0), image) < 3


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize(("longest_side", "size"), [(30, (30, 20)), (120, (120, 80)), (1000, (300, 200))])
def test_a_thumbnail_is_upright_and_keeps_the_proportions(kind, longest_side, size):
    thumbnail = open_thumbnail(encode(SIDEWAYS, kind, quality=95, exif=exif(6)), longest_side)
    assert thumbnail.size == size
    assert np.abs(np.asarray(thumbnail).astype(int) - np.asarray(PHOTO.resize(size))).mean() < 6
    assert not thumbnail.info


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"<html>404</html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (encode(PHOTO, "PPM"), "not an image"),
        (JPEG[: len(JPEG) // 2], "incomplete"),
        (PNG[:20_000], "incomplete"),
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
        measure(bytes(damaged), max_megapixels=4)
        pixels = decode(bytes(damaged), 32)
    except InputError as error:
        assert str(error).startswith("is ")
    else:
        assert pixels.shape == (32, 32, 3)
        assert pixels.dtype == np.uint8
