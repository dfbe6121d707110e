"""Brings pictures of more than 8 bits a channel down to 8.

A 16-bit file does not say how many of its bits the camera used, so that is told from its brightest area.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

type Box = tuple[int, int, int, int]

_CAMERA_BITS = (8, 10, 12, 14, 16)


def has_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Ask before the image is loaded. In a BMP, 16 is the number of bits of all three channels together."""
    return image.mode == "RGB" and image.format != "BMP" and any(";16" in str(tile.args) for tile in image.tile)


def grey_strips(image: Image.Image, boxes: list[Box]) -> Iterator[Image.Image]:
    """For integers of 16 or 32 bits and for floats. Values below zero move black down."""
    black = 0.0
    peak = 0.0
    for box in boxes:
        values = _values(image, box)
        peak = max(peak, _brightest_area(values))
        if values.min() < 0:
            black = min(black, -_brightest_area(-values))
    white = 1.0 if image.mode == "F" and peak - black <= 1 else _full_scale(peak - black)
    for box in boxes:
        yield _eight_bits(_values(image, box) - black, white)


def colour_strips(
    image: Image.Image, boxes: list[Box], reopen: Callable[[], ImageFile.ImageFile]
) -> Iterator[Image.Image]:
    """Pillow keeps only the high byte of 16-bit colour, which is nearly black for a 12-bit camera."""
    high_peak = max(_brightest_area(_values(image, box)) for box in boxes)
    white = _full_scale(256 * high_peak + 255)
    if white == 2**16 - 1:
        yield from map(image.crop, boxes)
        return
    low_bytes = _with_bytes_swapped(reopen())
    for box in boxes:
        yield _eight_bits(256 * _values(image, box) + _values(low_bytes, box), white)


def _with_bytes_swapped(image: ImageFile.ImageFile) -> Image.Image:
    """Has Pillow read 16-bit colour in the opposite byte order, so that it keeps each low byte."""

    def swapped(arguments: Any) -> Any:
        if isinstance(arguments, tuple):  # A TIFF's decoder takes more than the layout of the bytes.
            return (swapped(arguments[0]), *arguments[1:])
        return "RGB;16L" if arguments.endswith("B") else "RGB;16B"

    image.tile = [tile._replace(args=swapped(tile.args)) for tile in image.tile]
    return image


def _values(image: Image.Image, box: Box) -> NDArray[np.float32]:
    values = np.asarray(image.crop(box)).astype(np.float32)
    return np.nan_to_num(values, posinf=0, neginf=0) if image.mode == "F" else values


def _brightest_area(values: NDArray[np.float32]) -> float:
    """The highest value that all of some 3 x 3 pixels reach. A sensor's stuck pixels and lines are thinner."""
    down = _least_of_three_rows(values)
    down_and_across = _least_of_three_rows(down.swapaxes(0, 1))
    return float(down_and_across.max())


def _least_of_three_rows(values: NDArray[np.float32]) -> NDArray[np.float32]:
    if len(values) < 3:
        return values
    # Not np.minimum, whose overloads mypy 2.5 never finishes checking here.
    least: NDArray[np.float32] = np.min([values[:-2], values[1:-1], values[2:]], axis=0)
    return least


def _full_scale(peak: float) -> float:
    """White, for the camera of fewest bits that can give `peak`."""
    return next((2.0**bits - 1 for bits in _CAMERA_BITS if peak < 2**bits), peak)


def _eight_bits(values: NDArray[np.floating], white: float) -> Image.Image:
    return Image.fromarray(np.rint(values * (255 / white)).clip(0, 255).astype(np.uint8))
