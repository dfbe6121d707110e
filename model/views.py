"""Random views of a shot. Hue never changes, since colour can be the class."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from geoshot.model.images import Pixels, decode, open_picture, to_pixels

VIEWS_PER_CLASS = 20
# A picture counts as small if it has fewer pixels than this along a side, or the network sees fewer.
_SMALL = 100
# A crop keeps at least this share of the picture.
_LEAST_AREA, _LEAST_AREA_IF_SMALL = 0.3, 0.75
_STRETCH = 0.25
# A turned view is between these multiples of the picture wide.
_WIDTHS, _WIDTHS_IF_SMALL = (0.8, 1.5), (0.9, 1.1)
_MOST_DEGREES = 25
_BRIGHTNESS = 0.25


class View(NamedTuple):
    """Number 0 is the photo as it is, odd numbers are crops, and the others are turned and seen from further away."""

    number: int
    mirrored: bool = False

    @property
    def turned(self) -> bool:
        return self.number > 0 and self.number % 2 == 0

    @property
    def name(self) -> str:
        """Its key in the cache, which must change if its pixels do."""
        return f"{'t' * self.turned}{self.number}{'f' * self.mirrored}"


PLAIN, MIRRORED = View(0), View(0, mirrored=True)


def views_per_shot(shots: int, per_class: int = VIEWS_PER_CLASS) -> int:
    """How many views, the plain one included, bring a class to about `per_class`."""
    return max(1, round(per_class / shots))


def training_views(count: int, flip: bool) -> list[View]:
    """The plain view and then others, of which half of each kind are mirrored if `flip`."""
    return [View(number, flip and number % 4 in (0, 1) and number > 0) for number in range(count)]


def render(data: bytes, size: int, views: list[View]) -> list[Pixels]:
    """The same file and view always give the same pixels, so that they can be cached."""
    numbers = {view.number for view in views}
    pixels = {0: decode(data, size)} if 0 in numbers else {}
    if numbers != {0}:
        picture = open_picture(data, size * 3 // 2)
        pixels |= {number: _augmented(picture, size, number, len(data)) for number in numbers - {0}}
    return [np.ascontiguousarray(pixels[number][:, :: -1 if mirrored else 1]) for number, mirrored in views]


def _augmented(picture: Image.Image, size: int, number: int, seed: int) -> Pixels:
    random = np.random.default_rng([number, seed])
    small = min(size, *picture.size) < _SMALL
    if View(number).turned:
        pixels = _turned(picture, size, random.uniform(*(_WIDTHS_IF_SMALL if small else _WIDTHS)), random)
    else:
        pixels = _cropped(picture, size, random.uniform(_LEAST_AREA_IF_SMALL if small else _LEAST_AREA, 1), random)
    return (pixels * random.uniform(1 - _BRIGHTNESS, 1 + _BRIGHTNESS)).clip(0, 255).astype(np.uint8)


def _cropped(picture: Image.Image, size: int, area: float, random: np.random.Generator) -> Pixels:
    stretch = math.exp(random.uniform(-_STRETCH, _STRETCH))
    width = min(1, math.sqrt(area * stretch))
    height = min(1, math.sqrt(area / stretch))
    left = random.uniform(0, 1 - width)
    top = random.uniform(0, 1 - height)
    box = (left * picture.width, top * picture.height, (left + width) * picture.width, (top + height) * picture.height)
    return to_pixels(picture, size, box)


def _turned(picture: Image.Image, size: int, width: float, random: np.random.Generator) -> Pixels:
    """Copies of the picture fill the room around it, as its neighbours would on a shelf."""
    tile = to_pixels(picture, round(size / width))
    plane = Image.fromarray(np.tile(tile, (3, 3, 1)))
    corner = (plane.width - size) // 2
    degrees = random.uniform(-_MOST_DEGREES, _MOST_DEGREES)
    turned = plane.rotate(degrees, Image.Resampling.BILINEAR)
    return np.asarray(turned.crop((corner, corner, corner + size, corner + size)))
