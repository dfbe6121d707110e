"""Random views of a shot, to train on. Hue never changes, since colour can be what tells two classes apart.

torchvision's Random* classes draw from one generator for the whole process. Views are cached and are rendered on many
threads, so each draws from a generator of its own, and hands the numbers to torchvision's functions.
"""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2 import functional as transforms

from geoshot.model.images import Pixels, to_pixels
from geoshot.model.views import PLAIN, Photo, View

VIEWS_PER_CLASS = 20
# As a share of the side: the paper pads 84 pixels by 8.
PUBLISHED_PADDING = 8 / 84


@dataclass(frozen=True)
class _Strength:
    """A crop keeps at least `least_area` of the picture. A turned view is between `widths` pictures wide."""

    least_area: float
    widths: tuple[float, float]


_USUAL = _Strength(least_area=0.3, widths=(0.8, 1.5))
# A small picture has little detail to spare. It is small if it, or the network's input, has a side under this.
_SMALL_SIDE = 100
_GENTLE = _Strength(least_area=0.75, widths=(0.9, 1.1))
_MOST_LOG_STRETCH = 0.25
_MOST_DEGREES = 25
_BRIGHTNESS = (0.75, 1.25)


@dataclass(frozen=True)
class RandomView:
    """An odd `number` gives a crop, and an even one the picture turned. Either is made brighter or darker."""

    number: int

    @property
    def is_crop(self) -> bool:
        return self.number % 2 == 1

    @property
    def name(self) -> str:
        return str(self.number) if self.is_crop else f"t{self.number}"

    def render(self, photo: Photo) -> Pixels:
        random = np.random.default_rng([self.number, len(photo.data)])
        picture = photo.picture(photo.size * 3 // 2)  # Larger than the input, so that a crop stays sharp.
        strength = _GENTLE if min(photo.size, *picture.size) < _SMALL_SIDE else _USUAL
        move = _cropped if self.is_crop else _turned
        pixels = move(picture, photo.size, strength, random)
        return (pixels * random.uniform(*_BRIGHTNESS)).clip(0, 255).astype(np.uint8)


@dataclass(frozen=True)
class PaddedView:
    """The paper's view: the picture is padded with zeros, and cropped to its old size at a random place."""

    number: int

    @property
    def name(self) -> str:
        return f"p{self.number}"

    def render(self, photo: Photo) -> Pixels:
        padding = round(PUBLISHED_PADDING * photo.size)
        padded = np.pad(PLAIN.render(photo), ((padding,), (padding,), (0,)))
        top, left = np.random.default_rng([self.number, len(photo.data)]).integers(2 * padding + 1, size=2)
        return padded[top : top + photo.size, left : left + photo.size]


@dataclass(frozen=True)
class MirroredView:
    original: View

    @property
    def name(self) -> str:
        return f"{self.original.name}f"

    def render(self, photo: Photo) -> Pixels:
        return np.asarray(transforms.horizontal_flip(Image.fromarray(self.original.render(photo))))


MIRRORED = MirroredView(PLAIN)


def views_per_shot(shots: int, per_class: int = VIEWS_PER_CLASS) -> int:
    """How many views of each of a class's shots, the plain one included, bring the class to about `per_class`."""
    return max(1, round(per_class / shots))


def training_views(count: int, flip: bool, published: bool = False) -> list[View]:
    """The plain view and then random ones. With `flip`, half of each kind are mirrored."""
    views: list[View] = [PLAIN]
    for number in range(1, count):
        view = PaddedView(number) if published else RandomView(number)
        mirrored = flip and number % 4 in (0, 1)
        views.append(MirroredView(view) if mirrored else view)
    return views


def _cropped(picture: Image.Image, size: int, strength: _Strength, random: np.random.Generator) -> Pixels:
    area = random.uniform(strength.least_area, 1)
    stretch = math.exp(random.uniform(-_MOST_LOG_STRETCH, _MOST_LOG_STRETCH))
    width = min(1, math.sqrt(area * stretch))
    height = min(1, math.sqrt(area / stretch))
    left = random.uniform(0, 1 - width)
    top = random.uniform(0, 1 - height)
    box = (left * picture.width, top * picture.height, (left + width) * picture.width, (top + height) * picture.height)
    # Not torchvision's resized_crop: it cuts at whole pixels, which leaves a small picture few different crops.
    return to_pixels(picture, size, box)


def _turned(picture: Image.Image, size: int, strength: _Strength, random: np.random.Generator) -> Pixels:
    """Copies of the picture fill the space around it, as its neighbours would on a shelf."""
    tile = to_pixels(picture, round(size / random.uniform(*strength.widths)))
    shelf = Image.fromarray(np.tile(tile, (3, 3, 1)))
    turned = transforms.rotate(shelf, random.uniform(-_MOST_DEGREES, _MOST_DEGREES), InterpolationMode.BILINEAR)
    corner = (shelf.width - size) // 2
    return np.asarray(transforms.crop(turned, corner, corner, size, size))
