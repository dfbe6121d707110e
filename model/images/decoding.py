"""From a file to upright sRGB pixels. The message of an error follows the file's name: "is empty"."""

import math
import traceback
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from geoshot.model.errors import InputError, LimitError
from geoshot.model.images import colour, jpeg, png, sources
from geoshot.model.images.budget import WORK_PER_FILE_BYTE, Demand, Lane, memory_for
from geoshot.model.images.sources import FORMATS, Source

type Pixels = NDArray[np.uint8]
type _Size = tuple[int, int]

MAX_MEGAPIXELS = 250
# A picture is converted and shrunk in strips of about this size, so that a huge one is never copied whole.
_STRIP_PIXELS = 1_000_000
# All the copies of a strip together, and those of the shrunk picture.
_STRIP_BYTES_PER_PIXEL = 40
_RESULT_BYTES_PER_PIXEL = 8
# The file itself, and the copies that Pillow and a codec make of it.
_FILE_COPIES = 4
# A picture is measured for one size, so that every route accepts the same pictures.
_MEASURED_SIZE = (224, 224)
_SOURCES = {
    "WEBP": sources.Webp,
    "AVIF": sources.Heif,
    "HEIF": sources.Heif,
    "TIFF": sources.Tiff,
    "BMP": sources.Bmp,
}
# What undoes each EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Blocks this large go straight back to the system when freed. Smaller ones would stay with each thread.
Image.core.set_block_size(64 * 2**20)  # type: ignore[attr-defined]
Image.MAX_IMAGE_PIXELS = MAX_MEGAPIXELS * 1_000_000
# Pillow warns of large pictures and damaged metadata, which are both dealt with here.
warnings.filterwarnings("ignore", module=r"PIL\.")


def decode(data: bytes, size: int) -> Pixels:
    """A file as the network's input [size, size, 3]."""
    return to_pixels(open_picture(data, size), size)


def to_pixels(picture: Image.Image, size: int, box: tuple[float, float, float, float] | None = None) -> Pixels:
    """Squeezes rather than crops, so that the edges stay in view."""
    return np.asarray(picture.resize((size, size), Image.Resampling.BICUBIC, box))


def open_picture(data: bytes, size: int, max_megapixels: float = MAX_MEGAPIXELS) -> Image.Image:
    """A file's first frame as upright sRGB. Each side is shrunk by itself, to no less than `size`."""
    with _opened(data, max_megapixels) as source:
        source.shrink_while_decoding((size, size))
        # Twice the size is kept, which leaves the last step to a better filter than the mean of a block.
        least_size = (2 * size, 2 * size)
        with memory_for(_demand(source, least_size)), closing(source):
            return _upright(_shrunk(source, least_size), source)


def open_thumbnail(data: bytes, longest_side: int) -> Image.Image:
    """A file's first frame as upright sRGB, in its own proportions. It is never enlarged."""
    with _opened(data, MAX_MEGAPIXELS) as source:
        width, height = source.image.size
        scale = min(1, longest_side / max(width, height))
        size = (max(1, round(scale * width)), max(1, round(scale * height)))
        source.shrink_while_decoding(size)
        with memory_for(_demand(source, size)), closing(source):
            return _upright(_shrunk(source, size).resize(size, Image.Resampling.BICUBIC), source)


def measure(data: bytes, max_megapixels: float = MAX_MEGAPIXELS) -> Demand:
    """What decoding a file will take. It is quick, as it reads no pixels."""
    with _opened(data, max_megapixels) as source:
        source.shrink_while_decoding(_MEASURED_SIZE)
        return _demand(source, _MEASURED_SIZE)


@contextmanager
def _opened(data: bytes, max_megapixels: float) -> Iterator[Source]:
    """Whatever fails, here or in the block, becomes an error whose message is for the user."""
    too_large = f"is over the limit of {max_megapixels:g} megapixels (GEOSHOT_MAX_MEGAPIXELS)"
    if not data:
        raise InputError("is empty")
    try:
        source = _source_of(data)
        if source.pixels > max_megapixels * 1_000_000:
            raise Image.DecompressionBombError
        yield source
    except Image.DecompressionBombError:
        raise LimitError(too_large) from None
    except UnidentifiedImageError:
        raise InputError(f"is not an image in a supported format ({', '.join(FORMATS)})") from None
    except MemoryError:
        raise LimitError("is too large for the memory that is free") from None
    except Exception as error:  # Each codec has its own exceptions for a broken file.
        traceback.clear_frames(error.__traceback__)  # They would keep the codec's buffers as long as the error lives.
        raise InputError(f"is a damaged or incomplete image ({str(error).strip()})") from None


def _source_of(data: bytes) -> Source:
    # These two may have to be mended before Pillow can open them.
    if data.startswith(jpeg.SIGNATURE):
        return jpeg.Jpeg(data)
    if data.startswith(png.SIGNATURE):
        return png.Png(data)
    image = sources.open_image(data)
    return _SOURCES.get(str(image.format), Source)(data, image)


def _demand(source: Source, least_size: _Size) -> Demand:
    width, height = source.image.size
    across, down = _shrink_factors(source.image, least_size)
    strip_pixels = width * min(height, _strip_rows(width, down))
    result_pixels = width * height / (across * down)
    memory = (
        source.memory()
        + _FILE_COPIES * len(source.data)
        + _STRIP_BYTES_PER_PIXEL * strip_pixels
        + _RESULT_BYTES_PER_PIXEL * result_pixels
    )
    work = max(memory, source.work_per_pixel * source.pixels, WORK_PER_FILE_BYTE * len(source.data))
    return Demand(math.ceil(memory), Lane.of(work))


def _shrunk(source: Source, least_size: _Size) -> Image.Image:
    """The picture as sRGB, in which each pixel is the mean of a block of the file's."""
    source.load()
    width, height = source.image.size
    across, down = _shrink_factors(source.image, least_size)
    profile = source.image.info.get("icc_profile")
    result = Image.new("RGB", (math.ceil(width / across), math.ceil(height / down)))
    top = 0
    for strip in source.strips(_strip_rows(width, down)):
        shrunk = colour.on_white(strip).reduce((across, down))
        result.paste(colour.to_srgb(shrunk, profile, source.nclx), (0, top))
        top += shrunk.height
    return result


def _shrink_factors(image: Image.Image, least_size: _Size) -> _Size:
    least_width, least_height = least_size
    return max(1, image.width // least_width), max(1, image.height // least_height)


def _strip_rows(width: int, block_height: int) -> int:
    """A whole number of blocks, so that no block lies in two strips."""
    return block_height * max(1, _STRIP_PIXELS // (width * block_height))


def _upright(picture: Image.Image, source: Source) -> Image.Image:
    """Call once the source is loaded: by then the TIFF and HEIF readers have turned it and cleared the tag."""
    turn = None
    with suppress(Exception):  # Damaged metadata does not spoil the picture.
        # Not the image's own method, which for a PNG would decode all of it in search of more metadata.
        exif = Image.Image.getexif(source.image)
        turn = _TURNS.get(exif.get(ExifTags.Base.Orientation, 1))
    return picture if turn is None else picture.transpose(turn)
