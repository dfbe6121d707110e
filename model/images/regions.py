"""Cuts regions out of a picture as its strips go by, and shrinks each. A region is a box in the file's own pixels."""

import math

from PIL import Image

from geoshot.model.box import Box
from geoshot.model.images import colour
from geoshot.model.images.sources import Source

type Size = tuple[int, int]

# A picture is converted and shrunk in strips of about this size, so that a huge one is never copied whole.
_STRIP_PIXELS = 1_000_000
# For each EXIF orientation: whether the file's columns run from right to left, and its rows from bottom to top.
_REVERSED = {2: (True, False), 3: (True, True), 4: (False, True), 6: (False, True), 7: (True, True), 8: (True, False)}


def region_of(box: Box | None, source: Source) -> Box:
    """Where a box of the upright photo lies in the pixels that the codec will give. None is the whole picture."""
    width, height = source.image.size
    if box is None:
        return Box(0, 0, width, height)
    full_width, full_height = source.full_size
    left, top, right, bottom = Box(box.top, box.left, box.bottom, box.right) if source.is_sideways else box
    columns_reversed, rows_reversed = _REVERSED.get(source.orientation, (False, False))
    if columns_reversed:
        left, right = full_width - right, full_width - left
    if rows_reversed:
        top, bottom = full_height - bottom, full_height - top
    across = width / full_width
    down = height / full_height
    return Box(round(left * across), round(top * down), round(right * across), round(bottom * down))


def block_of(region: Box, least_size: Size) -> Size:
    """How many pixels across and down are averaged into one."""
    least_width, least_height = least_size
    return max(1, region.width // least_width), max(1, region.height // least_height)


def strip_rows(source: Source, least_size: Size) -> int:
    """A whole number of the whole picture's blocks, so that none of those lies in two strips."""
    _, block_height = block_of(region_of(None, source), least_size)
    return block_height * max(1, _STRIP_PIXELS // (source.image.width * block_height))


def cut(source: Source, boxes: list[Box | None], least_size: Size) -> list[Image.Image]:
    """Each box as sRGB, not yet upright. Each of its pixels is the mean of a block of the file's."""
    source.load()
    cutters = [_Cutter(source, region_of(box, source), least_size) for box in boxes]
    top = 0
    for strip in source.strips(strip_rows(source, least_size)):
        for cutter in cutters:
            cutter.take(strip, top)
        top += strip.height
    return [cutter.result for cutter in cutters]


class _Cutter:
    def __init__(self, source: Source, region: Box, least_size: Size) -> None:
        self._source = source
        self._region = region
        self._block = across, down = block_of(region, least_size)
        self.result = Image.new("RGB", (math.ceil(region.width / across), math.ceil(region.height / down)))
        self._rows_done = 0
        # The rows of a block that the next strip will complete.
        self._left_over: Image.Image | None = None

    def take(self, strip: Image.Image, strip_top: int) -> None:
        region = self._region
        top = max(region.top - strip_top, 0)
        bottom = min(region.bottom - strip_top, strip.height)
        if top >= bottom:
            return
        rows = colour.on_white(_cropped(strip, Box(region.left, top, region.right, bottom)))
        if self._left_over:
            rows = _stacked(self._left_over, rows)
        is_last = strip_top + bottom == region.bottom
        ready = rows.height if is_last else rows.height - rows.height % self._block[1]
        self._left_over = rows.crop((0, ready, rows.width, rows.height)) if ready < rows.height else None
        if ready:
            shrunk = rows.reduce(self._block, (0, 0, rows.width, ready))
            profile = self._source.image.info.get("icc_profile")
            self.result.paste(colour.to_srgb(shrunk, profile, self._source.nclx), (0, self._rows_done))
            self._rows_done += shrunk.height


def _cropped(picture: Image.Image, box: Box) -> Image.Image:
    """With no copy if the box is all of it."""
    return picture if (box.width, box.height) == picture.size else picture.crop(box)


def _stacked(upper: Image.Image, lower: Image.Image) -> Image.Image:
    both = Image.new(upper.mode, (upper.width, upper.height + lower.height))
    both.paste(upper)
    both.paste(lower, (0, upper.height))
    return both
