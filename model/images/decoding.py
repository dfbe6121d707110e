"""From a file to upright sRGB pixels. The message of an error follows the file's name: "is empty"."""

import math
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from geoshot.model.box import Box
from geoshot.model.errors import InputError, LimitError
from geoshot.model.images import jpeg, png, sources
from geoshot.model.images.budget import WORK_PER_FILE_BYTE, Demand, Lane, memory_for
from geoshot.model.images.regions import Size, block_of, cut, region_of, strip_rows
from geoshot.model.images.sources import FORMATS, Source

type Pixels = NDArray[np.uint8]

MAX_MEGAPIXELS = 250
# All the copies of a strip together, and those of the shrunk picture.
_STRIP_BYTES_PER_PIXEL = 40
_RESULT_BYTES_PER_PIXEL = 8
# The file itself, and the copies that Pillow and a codec make of it.
_FILE_COPIES = 4
# A picture is measured for one size, so that every route accepts the same pictures.
_MEASURED_SIDE = 224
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


def decode_boxes(data: bytes, size: int, boxes: Sequence[Box]) -> list[Pixels]:
    """Each box as the network's input. It has the same pixels whichever other boxes come with it."""
    return [to_pixels(picture, size) for picture in open_boxes(data, size, boxes)]


def open_picture(data: bytes, size: int, max_megapixels: float = MAX_MEGAPIXELS, box: Box | None = None) -> Image.Image:
    """A file's first frame, or a box in it, as upright sRGB. Each side is shrunk by itself, to no less than `size`."""
    [picture] = _open_together(data, size, [box], max_megapixels)
    return picture


def open_boxes(data: bytes, size: int, boxes: Sequence[Box]) -> list[Image.Image]:
    """As `open_picture` gives each. Boxes that need the same resolution share one decoding."""
    by_divisor: dict[int, list[Box | None]] = {}
    with _opened(data, MAX_MEGAPIXELS, boxes) as source:
        for box in boxes:
            by_divisor.setdefault(_divisor(source, box, size), []).append(box)
    pictures: dict[Box | None, Image.Image] = {}
    for group in by_divisor.values():
        pictures.update(zip(group, _open_together(data, size, group, MAX_MEGAPIXELS), strict=True))
    return [pictures[box] for box in boxes]


def open_thumbnail(data: bytes, longest_side: int, box: Box | None = None) -> Image.Image:
    """A file's first frame, or a box in it, as upright sRGB in its own proportions. It is never enlarged."""
    with _opened(data, MAX_MEGAPIXELS, [box]) as source:
        region = region_of(box, source)
        scale = min(1, longest_side / max(region.width, region.height))
        size = (max(1, round(scale * region.width)), max(1, round(scale * region.height)))
        _shrink_by(source, min(region.width // size[0], region.height // size[1]))
        with memory_for(_demand(source, [box], size)), closing(source):
            [picture] = cut(source, [box], size)
            return _upright(picture.resize(size, Image.Resampling.BICUBIC), source)


def upright_size(data: bytes) -> Size:
    """The width and height that boxes refer to. It reads no pixels."""
    with _opened(data, MAX_MEGAPIXELS) as source:
        return source.upright_size


def measure(data: bytes, max_megapixels: float = MAX_MEGAPIXELS, boxes: Sequence[Box] = ()) -> Demand:
    """What decoding a file, or these boxes in it, will take. It is quick, as it reads no pixels."""
    parts: list[Box | None] = [*boxes] or [None]
    with _opened(data, max_megapixels, boxes) as source:
        _shrink_by(source, min(_divisor(source, box, _MEASURED_SIDE) for box in parts))
        return _demand(source, parts, (_MEASURED_SIDE, _MEASURED_SIDE))


def _open_together(data: bytes, size: int, boxes: list[Box | None], max_megapixels: float) -> list[Image.Image]:
    with _opened(data, max_megapixels, boxes) as source:
        _shrink_by(source, min(_divisor(source, box, size) for box in boxes))
        # Twice the size is kept, which leaves the last step to a better filter than the mean of a block.
        least_size = (2 * size, 2 * size)
        with memory_for(_demand(source, boxes, least_size)), closing(source):
            return [_upright(picture, source) for picture in cut(source, boxes, least_size)]


def _divisor(source: Source, box: Box | None, size: int) -> int:
    """The most that the codec can shrink the photo by, and still leave the box `size` pixels a side."""
    shortest = min(source.full_size if box is None else (box.width, box.height))
    return max(divisor for divisor in source.divisors if divisor <= max(1, shortest // size))


def _shrink_by(source: Source, divisor: int) -> None:
    width, height = source.full_size
    source.shrink_while_decoding((max(1, width // divisor), max(1, height // divisor)))


@contextmanager
def _opened(data: bytes, max_megapixels: float, boxes: Sequence[Box | None] = ()) -> Iterator[Source]:
    """Whatever fails, here or in the block, becomes an error whose message is for the user."""
    too_large = f"is over the limit of {max_megapixels:g} megapixels (GEOSHOT_MAX_MEGAPIXELS)"
    if not data:
        raise InputError("is empty")
    try:
        source = _source_of(data)
        if source.pixels > max_megapixels * 1_000_000:
            raise Image.DecompressionBombError
        for box in filter(None, boxes):
            box.require_inside(*source.upright_size)
        yield source
    except InputError:
        raise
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


def _demand(source: Source, boxes: list[Box | None], least_size: Size) -> Demand:
    width, height = source.image.size
    strip_pixels = width * min(height, strip_rows(source, least_size))
    regions = [region_of(box, source) for box in boxes]
    result_pixels = sum(region.width * region.height / math.prod(block_of(region, least_size)) for region in regions)
    memory = (
        source.memory()
        + _FILE_COPIES * len(source.data)
        + _STRIP_BYTES_PER_PIXEL * strip_pixels
        + _RESULT_BYTES_PER_PIXEL * result_pixels
    )
    work = max(memory, source.work_per_pixel * source.pixels, WORK_PER_FILE_BYTE * len(source.data))
    return Demand(math.ceil(memory), Lane.of(work))


def _upright(picture: Image.Image, source: Source) -> Image.Image:
    return picture.transpose(_TURNS[source.orientation]) if source.orientation in _TURNS else picture
