"""Copies of photos with the objects that were found drawn on them."""

import io
import os
import zlib
from pathlib import Path

from matplotlib.font_manager import findfont
from PIL import ImageDraw, ImageFont

from geoshot.app.cli.remote.printing import UNKNOWN
from geoshot.app.client.answers import Detection
from geoshot.model.catalogue.filenames import without_photo_ending
from geoshot.model.errors import InputError
from geoshot.model.files import write_atomically
from geoshot.model.images import open_thumbnail

_LONGEST_SIDE = 4096
# All are dark enough for white text.
_COLOURS = ("#c2185b", "#1565c0", "#2e7d32", "#bf360c", "#6a1b9a", "#00695c", "#c62828", "#283593")
_NO_NAME = "#555555"


def drawing_paths(photos: list[Path], folder: Path) -> dict[Path, Path]:
    """A JPEG for each photo, under its own name and sub-folders."""
    whole_paths = {photo: Path(os.path.abspath(photo)) for photo in photos}  # noqa: PTH100 - links keep their names
    root = os.path.commonpath(path.parent for path in whole_paths.values())
    drawings = {}
    taken = set()
    for photo, path in whole_paths.items():
        drawing = folder / path.relative_to(root).with_name(f"{without_photo_ending(path.name)}.jpg")
        while drawing in taken:  # As with 1.jpg and 1.png.
            drawing = drawing.with_stem(f"{drawing.stem}_")
        taken.add(drawing)
        drawings[photo] = drawing
    if {photo.resolve() for photo in photos} & {drawing.resolve() for drawing in taken}:
        raise InputError(f"Drawing into {folder} would overwrite the photos. Give --draw another folder.")
    return drawings


def save_drawing(photo: Path, detection: Detection, path: Path) -> None:
    picture = open_thumbnail(photo.read_bytes(), _LONGEST_SIDE)
    scale = picture.width / detection.width
    line = max(2, max(picture.size) // 400)
    # Pillow's own font lacks the letters of most languages.
    font = ImageFont.truetype(findfont("DejaVu Sans"), 6 * line)
    canvas = ImageDraw.Draw(picture)
    for found in reversed(detection.objects):  # So that the surest is on top.
        colour = _NO_NAME if found.label is None else _COLOURS[zlib.crc32(found.label.encode()) % len(_COLOURS)]
        left, top, right, bottom = (edge * scale for edge in found.box)
        canvas.rectangle((left, top, right, bottom), outline=colour, width=line)
        caption = UNKNOWN if found.label is None else f"{found.label} {found.confidence:.0%}"
        width = font.getlength(caption) + 2 * line
        height = font.size + 2 * line
        x = max(0, min(left, picture.width - width))
        y = max(0, top - height)
        canvas.rectangle((x, y, x + width, y + height), fill=colour)
        canvas.text((x + line, y + height / 2), caption, "white", font, anchor="lm")
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=90)
    write_atomically(path, file.getvalue())
