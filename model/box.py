"""A box is a part of a photo: left, top, right and bottom, in pixels of the upright picture."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from geoshot.model.errors import InputError

# In one photo of a request. They are all cut in one pass, so this bounds its memory.
MAX_BOXES = 100
_FORM = "left,top,right,bottom in pixels, such as 10,20,300,400"


class Box(NamedTuple):
    """It holds the pixels from `left` and `top` up to, but not including, `right` and `bottom`."""

    left: int
    top: int
    right: int
    bottom: int

    def __str__(self) -> str:
        return ",".join(map(str, self))

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    def require_inside(self, width: int, height: int) -> None:
        """The message follows the photo's name, as the decoder's do."""
        if self.right > width or self.bottom > height:
            raise InputError(f"is {width} x {height} pixels when upright, so the box {self} reaches outside it")


@dataclass(frozen=True)
class Crop:
    """Where a boxed shot comes from: the file that has the whole photo, that file's SHA-256, and the box in it."""

    file_id: str
    file_digest: str
    box: Box


def digest_of_part(file_digest: str, box: Box | None) -> str:
    """Stands for the pixels that are used, so two boxes in one photo are never taken for the same shot."""
    return file_digest if box is None else hashlib.sha256(f"{file_digest} {box}".encode()).hexdigest()


def parse_box(edges: str | Sequence[str | float]) -> Box:
    """From four numbers, or a text with commas between them. They are rounded to whole pixels."""
    if isinstance(edges, str):
        edges = edges.strip().removeprefix("[").removesuffix("]").split(",")
    subject = f"The box {','.join(map(str, edges))[:100]!r}"
    try:
        numbers = [float(edge) for edge in edges]
    except ValueError:
        numbers = []
    if len(numbers) != 4 or not all(map(math.isfinite, numbers)):
        raise InputError(f"{subject} is not four numbers. Give {_FORM}.")
    if min(numbers) >= 0 and 0 < max(numbers) <= 1:
        raise InputError(f"{subject} looks like fractions of the photo. Give {_FORM}.")
    box = Box(*map(round, numbers))
    if box.width < 0 or box.height < 0:
        raise InputError(f"{subject} is reversed. Give {_FORM}, and not a width and a height.")
    if box.width == 0 or box.height == 0:
        raise InputError(f"{subject} is empty. Give {_FORM}.")
    if box.left < 0 or box.top < 0:
        raise InputError(f"{subject} reaches outside the photo, whose top left corner is 0,0.")
    return box
