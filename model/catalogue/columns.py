"""Decides what each column of a table is: photos, classes or metadata."""

import re
from dataclasses import dataclass
from typing import Literal

from geoshot.model.catalogue.filenames import names_storage, split_named
from geoshot.model.catalogue.matching import PhotoFinder
from geoshot.model.catalogue.tables import CLASS_HEADINGS, PHOTO_HEADING, Row, Table, heading_key
from geoshot.model.errors import InputError

_YES = re.compile(r"1([.,]0+)?|true|yes|y|x|✓", re.I)
_NO = re.compile(r"(0([.,]0+)?|false|no|n)?", re.I)
# Text from a web page has no-break spaces, and a cell may be wrapped by hand. Neither makes another class.
_ODD_SPACES = re.compile(r" ?[\xa0\t\r\n]+ ?")
_AMOUNT = re.compile(r"\W{0,2}\d+[.,]\d+\W{0,2}")


@dataclass(frozen=True)
class ClassColumns:
    """One column of `names`, or a column for each class, which has `marks` for its photos or lists the `photos`.

    `is_guess` is true for a column that was taken only because the table has no other.
    """

    indexes: list[int]
    holding: Literal["names", "marks", "photos"] = "names"
    is_guess: bool = False

    def names_in(self, table: Table, row: Row) -> list[str]:
        if self.holding == "photos":
            return [table.headings[index] for index in self.indexes if row.cells[index]]
        if self.holding == "names":
            return [_ODD_SPACES.sub(" ", row.cells[index]) for index in self.indexes if row.cells[index]]
        for index in self.indexes:
            if not _is_mark(row.cells[index]):
                raise InputError(f"Its cell under {table.headings[index]!r} is {row.cells[index]!r}, and not 0 or 1.")
        marked = [table.headings[index] for index in _marked(row, self.indexes)]
        return [name for name in marked if name != "Unlabeled"]  # Roboflow's column for photos with no class.


def photo_columns(table: Table, finder: PhotoFinder) -> list[int]:
    """The columns that are mostly names of photos, at least one of which is there."""
    found = []
    for column in table.columns:
        values = table.values(column)
        like_photos = list(filter(finder.is_like_a_photo, values))
        if 2 * len(like_photos) >= len(values) and any(map(finder.knows, like_photos)):
            found.append(column)
    return found


def bare_name_columns(table: Table, finder: PhotoFinder) -> list[int]:
    """The column that names photos without their endings. Other columns may hold a few such words by chance."""

    def photos_named(column: int) -> tuple[int, bool]:
        return len(set(filter(finder.knows, table.values(column)))), is_photo_heading(table.headings[column])

    best = max(table.columns, key=photos_named)
    count, has_photo_heading = photos_named(best)
    is_enough = count > 0 if has_photo_heading else 2 * count >= len(table.rows)
    return [best] if is_enough else []


def is_photo_heading(heading: str) -> bool:
    return bool(PHOTO_HEADING.fullmatch(heading_key(heading)))


def split_column(table: Table) -> int | None:
    for column in table.columns:
        is_split_heading = heading_key(table.headings[column]) in ("split", "set", "subset", "dataset", "")
        if is_split_heading and all(map(split_named, table.values(column))):
            return column
    return None


def class_columns(table: Table, candidates: list[int], asked_for: str | None) -> ClassColumns | None:
    """None if no column stands out."""
    if asked_for is not None:
        chosen = _headed(table, table.columns, {heading_key(asked_for)})
        return ClassColumns(chosen[:1]) if chosen else None
    marks = _mark_columns(table, candidates)
    with_marks = [column for column in marks if table.values(column)]
    for rank, headings in enumerate(CLASS_HEADINGS):
        # A column of marks that is headed `title` is a class of that name. One headed `label` has the classes 0 and 1.
        named = _headed(table, [column for column in candidates if rank == 0 or column not in with_marks], headings)
        if named:
            return ClassColumns([_only_one(table, named)])
    if _is_one_column_for_each_class(table, marks, candidates):
        return ClassColumns(marks, "marks")
    others = [column for column in candidates if _may_hold_classes(table, column)]
    return ClassColumns(others, is_guess=True) if len(others) == 1 else None


def lists_of_photos(table: Table, photo_columns: list[int]) -> ClassColumns | None:
    """For a table of nothing but photos, under headings that are not `image 1` and `image 2`, or `front` and `back`."""
    headings = [table.headings[column] for column in photo_columns]
    if len(headings) < 2 or any(map(table.values, set(table.columns) - set(photo_columns))):
        return None
    if any(not heading or is_photo_heading(heading) or names_storage(heading) for heading in headings):
        return None
    return ClassColumns(photo_columns, "photos", is_guess=True)


def _headed(table: Table, columns: list[int], headings: set[str]) -> list[int]:
    return [column for column in columns if heading_key(table.headings[column]) in headings]


def _only_one(table: Table, columns: list[int]) -> int:
    """Data sets often give each class twice, as a number and as a name."""
    with_words = [column for column in columns if not all(value.isdigit() for value in table.values(column))]
    columns = with_words or columns
    if len(columns) > 1:
        headings = " and ".join(repr(table.headings[column]) for column in columns)
        raise InputError(
            f"In {table.path}, the columns {headings} could each be the class. Set `class_column` to one of them."
        )
    return columns[0]


def _mark_columns(table: Table, candidates: list[int]) -> list[int]:
    """A slip in one cell must cost only its row, and not a whole class."""

    def is_mostly_marks(column: int) -> bool:
        values = table.values(column)
        return not values or 2 * len(list(filter(_is_mark, values))) > len(values)

    return [column for column in candidates if table.headings[column] and is_mostly_marks(column)]


def _is_mark(cell: str) -> bool:
    return bool(_YES.fullmatch(cell) or _NO.fullmatch(cell))


def _marked(row: Row, columns: list[int]) -> list[int]:
    return [column for column in columns if _YES.fullmatch(row.cells[column])]


def _is_one_column_for_each_class(table: Table, marks: list[int], candidates: list[int]) -> bool:
    """Columns such as `organic` and `in stock` have marks too, but not one to a row."""
    if len(marks) == 1:
        return marks == candidates and all(_marked(row, marks) for row in table.rows)
    with_one_mark = [row for row in table.rows if len(_marked(row, marks)) == 1]
    return bool(marks) and (marks == candidates or 2 * len(with_one_mark) > len(table.rows))


def _may_hold_classes(table: Table, column: int) -> bool:
    values = table.values(column)
    is_row_number = not table.headings[column] and values == [str(number) for number in range(len(values))]
    return not is_row_number and not all(map(_AMOUNT.fullmatch, values))
