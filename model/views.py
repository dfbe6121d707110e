"""A view is one way to turn a photo into the network's input. Serving needs only the plain one."""

from dataclasses import dataclass, field
from typing import Protocol, Self

from PIL import Image

from geoshot.model.box import Box
from geoshot.model.images import Pixels, open_picture, to_pixels
from geoshot.model.version import Shot


@dataclass(frozen=True)
class Photo:
    """A file, or a box in it, for a network that takes `size` pixels a side. Its views share the decoding."""

    data: bytes
    size: int
    box: Box | None = None
    _decoded: dict[int, Image.Image] = field(default_factory=dict)

    @classmethod
    def of(cls, shot: Shot, data: bytes, size: int) -> Self:
        """`data` is the shot's whole file, also if the shot is only a box in it."""
        return cls(data, size, shot.crop.box if shot.crop else None)

    def picture(self, least_side: int) -> Image.Image:
        if least_side not in self._decoded:
            self._decoded[least_side] = open_picture(self.data, least_side, box=self.box)
        return self._decoded[least_side]


class View(Protocol):
    @property
    def name(self) -> str:
        """Its key in the cache of activations, which must change if its pixels do."""

    def render(self, photo: Photo) -> Pixels:
        """[size, size, 3]. The same file always gives the same pixels, on any thread."""


@dataclass(frozen=True)
class PlainView:
    """The photo as a prediction sees it."""

    name = "0"

    def render(self, photo: Photo) -> Pixels:
        return to_pixels(photo.picture(photo.size), photo.size)


PLAIN = PlainView()
