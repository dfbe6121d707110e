"""The one decoder and the one preprocessing, shared by training, enrolment and prediction."""

import io
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageFile, UnidentifiedImageError

from geoshot.model.errors import InputError, LimitError

type Pixels = NDArray[np.uint8]

# A fixed list, because Pillow hands some other formats to external programs.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF")
MAX_MEGAPIXELS = 250
_STRIP_PIXELS = 4_000_000
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
Image.init()
# Blocks this large go straight back to the system when freed. Smaller ones would stay with each thread.
Image.core.set_block_size(64 * 2**20)  # type: ignore[attr-defined]
Image.MAX_IMAGE_PIXELS = MAX_MEGAPIXELS * 1_000_000
# Pillow warns of large pictures and damaged metadata, which are both dealt with here.
warnings.filterwarnings("ignore", module=r"PIL\.")


class _PixelBudget:
    """Makes threads take turns, so that together they decode no more than one picture of the largest size."""

    def __init__(self, pixels: int) -> None:
        self._free = pixels
        self._changed = threading.Condition()

    @contextmanager
    def hold(self, pixels: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._free >= pixels)
            self._free -= pixels
        try:
            yield
        finally:
            with self._changed:
                self._free += pixels
                self._changed.notify_all()


_budget = _PixelBudget(MAX_MEGAPIXELS * 1_000_000)


def decode(data: bytes, size: int, max_megapixels: float = MAX_MEGAPIXELS) -> Pixels:
    """A file as the network's input [size, size, 3]."""
    return to_pixels(open_picture(data, size, max_megapixels), size)


def to_pixels(picture: Image.Image, size: int, box: tuple[float, float, float, float] | None = None) -> Pixels:
    """Squeeze rather than crop, so that the edges stay in view."""
    return np.asarray(picture.resize((size, size), Image.Resampling.BICUBIC, box))


def open_picture(data: bytes, size: int, max_megapixels: float = MAX_MEGAPIXELS) -> Image.Image:
    """A file's first frame as upright sRGB, shrunk while decoding but to no less than `size` on either side.

    The message of an error reads on from the file's name.
    """
    if not data:
        raise InputError("is empty")
    too_large = LimitError(f"is over the limit of {max_megapixels:g} megapixels (GEOSHOT_MAX_MEGAPIXELS)")
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            pixels = image.width * image.height
            if pixels > min(max_megapixels, MAX_MEGAPIXELS) * 1_000_000:
                raise too_large
            with _budget.hold(pixels):
                picture = _to_srgb(_shrink(image, data, size), image.info.get("icc_profile"))
                turn = _upright(image)
                image.close()  # Frees the full-size pixels before the next thread takes its turn.
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise InputError(f"is not an image in a supported format ({', '.join(FORMATS)})") from None
    except MemoryError:
        raise LimitError("is too large for the memory that is free") from None
    except Exception as error:  # Each codec has its own exceptions for a broken file.
        raise InputError(f"is a damaged or incomplete image ({str(error).strip()})") from None
    return picture if turn is None else picture.transpose(turn)


def _upright(image: Image.Image) -> Image.Transpose | None:
    """Call once loaded: by then the TIFF and HEIF readers have turned the picture and cleared the tag."""
    with suppress(Exception):  # Damaged metadata does not spoil the picture.
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _shrink(image: ImageFile.ImageFile, data: bytes, size: int) -> Image.Image:
    """Decode to opaque 8-bit L, RGB or CMYK. In strips, so that a huge picture is never copied whole."""
    if image.format in ("JPEG", "MPO"):
        image.draft(None, (size, size))
    read_strip = _strip_reader(image, data)
    across, down = (max(1, side // (2 * size)) for side in image.size)
    rows = down * max(1, _STRIP_PIXELS // (image.width * down))
    strips = [
        _flatten(read_strip((0, top, image.width, min(top + rows, image.height)))).reduce((across, down))
        for top in range(0, image.height, rows)
    ]
    if len(strips) == 1:
        return strips[0]
    shrunk = Image.new(strips[0].mode, (strips[0].width, sum(strip.height for strip in strips)))
    for index, strip in enumerate(strips):
        shrunk.paste(strip, (0, index * rows // down))
    return shrunk


def _strip_reader(image: ImageFile.ImageFile, data: bytes) -> Callable[[tuple[int, int, int, int]], Image.Image]:
    """Load the image, and give a function that cuts out a box with 8 bits a channel."""
    deep_colour = image.mode == "RGB" and any(";16" in str(tile.args) for tile in image.tile) and image.format != "BMP"
    image.load()
    if image.mode.startswith(("I", "F")):
        # Pillow finds no extremes in big-endian data, and a NaN would hide them.
        rows = max(1, _STRIP_PIXELS // image.width)
        strips = (_finite(image.crop((0, top, image.width, top + rows))) for top in range(0, image.height, rows))
        extremes = np.array([(strip.min(), strip.max()) for strip in strips])
        black, peak = min(0.0, float(extremes.min())), float(extremes.max())
        white = 1.0 if image.mode == "F" and peak - black <= 1 else _full_scale(peak - black)
        return lambda box: _eight_bits(_finite(image.crop(box)) - black, white)
    if deep_colour and (high := int(np.max(image.getextrema()))) < 64:
        # Pillow keeps only the high byte of 16-bit colour, which is nearly black for a 12-bit camera.
        low_bytes = _open_low_bytes(data)
        white = _full_scale(256 * high + 255)
        return lambda box: _eight_bits(256 * _finite(image.crop(box)) + _finite(low_bytes.crop(box)), white)
    return image.crop


def _open_low_bytes(data: bytes) -> Image.Image:
    """Read 16-bit colour in the opposite byte order, so that Pillow keeps each low byte."""

    def swapped(raw_mode: str) -> str:
        return "RGB;16L" if raw_mode.endswith("B") else "RGB;16B"

    image = Image.open(io.BytesIO(data), formats=FORMATS)
    image.tile = [
        tile._replace(args=(swapped(tile.args[0]), *tile.args[1:]) if isinstance(tile.args, tuple) else "RGB;16L")
        for tile in image.tile
    ]
    return image


def _finite(image: Image.Image) -> NDArray[np.float32]:
    return np.nan_to_num(np.asarray(image).astype(np.float32), posinf=0, neginf=0)


def _full_scale(peak: float) -> float:
    """White for the smallest camera depth that holds `peak`: files do not say how many of their bits are used."""
    return next((2.0**bits - 1 for bits in (8, 10, 12, 14, 16) if peak < 2**bits), peak)


def _eight_bits(values: NDArray[np.floating], white: float) -> Image.Image:
    return Image.fromarray(np.rint(values * (255 / white)).clip(0, 255).astype(np.uint8))


def _flatten(strip: Image.Image) -> Image.Image:
    if strip.has_transparency_data:
        cutout = strip.convert("RGBA")
        flat = Image.new("RGB", strip.size, "white")
        flat.paste(cutout, mask=cutout)
        return flat
    return strip if strip.mode in ("L", "RGB", "CMYK") else strip.convert("RGB")


def _to_srgb(picture: Image.Image, profile: object) -> Image.Image:
    transform = _srgb_transform(profile, picture.mode) if profile and isinstance(profile, bytes) else None
    return picture.convert("RGB") if transform is None else transform.apply(picture)


@lru_cache(maxsize=8)
def _srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a damaged profile or one for another colour space, which viewers ignore too."""
    try:
        # Threads share the transform, and its one-pixel cache is not safe for that.
        return ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except ImageCms.PyCMSError:
        return None
