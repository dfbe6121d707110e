"""Boxes in a catalogue."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from geoshot.model.box import Box, parse_box
from geoshot.model.catalogue.tables import Row, Table, heading_key
from geoshot.model.errors import InputError

_EDGE_HEADINGS = ("xmin", "ymin", "xmax", "ymax")
# Labelling tools put the photo's size beside each box. It says nothing of the class.
_SIZE_HEADINGS = ("width", "height")
# With three digits after it, the comma could also mark thousands.
_DECIMAL_COMMA = re.compile(r"^(\d+),(\d{1,2}|\d{4,})$")


@dataclass(frozen=True)
class BoxColumns:
    """Both are empty for a table without boxes."""

    edges: list[int]
    sizes: list[int]

    @classmethod
    def of(cls, table: Table) -> "BoxColumns":
        keys = [heading_key(heading) for heading in table.headings]
        lacking = [key for key in _EDGE_HEADINGS if key not in keys]
        if len(lacking) == len(_EDGE_HEADINGS):
            return cls([], [])
        if lacking:
            raise InputError(f"{table.path} has no column {lacking[0]}. A box needs {', '.join(_EDGE_HEADINGS)}.")
        sizes = [column for column, key in enumerate(keys) if key in _SIZE_HEADINGS]
        return cls([keys.index(key) for key in _EDGE_HEADINGS], sizes)

    def box_in(self, table: Table, row: Row) -> Box | None:
        """None if its cells are empty, which means the whole photo."""
        cells = [_DECIMAL_COMMA.sub(r"\1.\2", row.cells[column]) for column in self.edges]
        return checked_box(cells, table.where(row)) if any(cells) else None


def checked_box(edges: Sequence[str | int], where: str) -> Box:
    try:
        return parse_box([str(edge) for edge in edges])
    except InputError as error:
        raise InputError(f"{where} has a bad box. {error}") from None


def require_inside(path: str, data: bytes, boxes: Sequence[Box]) -> None:
    """A file that is no image passes, since that costs only itself and is reported elsewhere."""
    from geoshot.model.images import upright_size  # Here, since NumPy and Pillow are slow to load.

    try:
        size = upright_size(data)
    except InputError:
        return
    try:
        for box in boxes:
            box.require_inside(*size)
    except InputError as error:
        raise InputError(f"{path} {error}.") from None
