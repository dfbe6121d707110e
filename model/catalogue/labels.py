"""Takes classes and their metadata from the rows of tables."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath

from geoshot.model.box import Box
from geoshot.model.catalogue import columns
from geoshot.model.catalogue.boxes import BoxColumns
from geoshot.model.catalogue.columns import ClassColumns
from geoshot.model.catalogue.contents import Catalogue, ReadOptions, Split, differ_in_case
from geoshot.model.catalogue.filenames import split_named
from geoshot.model.catalogue.matching import PhotoFinder
from geoshot.model.catalogue.tables import CLASS_HEADINGS, Row, Table, heading_key, parse_table
from geoshot.model.errors import InputError
from geoshot.model.names import name_key


@dataclass(frozen=True)
class PhotoTable:
    """A table whose rows name photos. With `bare_names` they lack their endings, and may be article numbers."""

    table: Table
    finder: PhotoFinder
    photo_columns: list[int]
    bare_names: bool
    asked_column: str | None

    @classmethod
    def parse(
        cls, path: PurePosixPath, text: str, finder: PhotoFinder, bare_names: bool, asked_column: str | None
    ) -> "PhotoTable | None":
        table = parse_table(path, text, finder.is_like_a_photo)
        if table is None:
            return None
        found = columns.bare_name_columns(table, finder) if bare_names else columns.photo_columns(table, finder)
        return cls(table, finder, found, bare_names, asked_column) if found else None

    @cached_property
    def class_columns(self) -> ClassColumns | None:
        """Judged by the rows that name a photo, as those of totals or units would mislead."""
        if self.asked_column is None and (lists := columns.lists_of_photos(self.table, self.photo_columns)):
            return lists
        rows = [row for row in self.table.rows if any(map(self.finder.knows, self.photo_cells(row)))]
        return columns.class_columns(replace(self.table, rows=rows), self.other_columns, self.asked_column)

    @cached_property
    def other_columns(self) -> list[int]:
        """Those that may be the class or metadata."""
        headings = self.table.headings
        taken = {self._split_column, *self.box_columns.edges, *self.box_columns.sizes}
        for column in self.photo_columns:
            if not self.bare_names or not headings[column] or columns.is_photo_heading(headings[column]):
                taken.add(column)
        return [column for column in self.table.columns if column not in taken]

    @cached_property
    def box_columns(self) -> BoxColumns:
        return BoxColumns.of(self.table)

    def class_names(self) -> list[str]:
        if self.class_columns is None:
            return []
        if self.class_columns.holding == "names":
            return self.table.values(self.class_columns.indexes[0])
        return [self.table.headings[column] for column in self.class_columns.indexes]

    def photo_cells(self, row: Row) -> list[str]:
        return [name for column in self.photo_columns for name in self.finder.names_in(row.cells[column])]

    def rows_of_one_class(self) -> list[Row]:
        """Where each class lists its photos in a column, every cell counts as a row of its own."""
        if self.class_columns is None or self.class_columns.holding != "photos":
            return self.table.rows
        return [row.only(column) for column in self.photo_columns for row in self.table.rows if row.cells[column]]

    def photos_named(self, cell: str) -> list[PurePosixPath]:
        return self.finder.find(cell, self.table.path.parent)

    def split_of(self, row: Row, photo: PurePosixPath) -> Split | None:
        """From a column, or else from the name of the photo's folder or of the table."""
        cell = "" if self._split_column is None else row.cells[self._split_column]
        names = [cell, *reversed(photo.parts[:-1]), self.table.path.stem]
        return next(filter(None, map(split_named, names)), None)

    @cached_property
    def _split_column(self) -> int | None:
        return columns.split_column(self.table)


class Metadata:
    """Gathers what the rows say of each class. A class's rows must agree, or leave the cell empty."""

    def __init__(self) -> None:
        self._values: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._headings: dict[str, str] = {}

    def add(self, class_name: str, table: Table, row: Row, metadata_columns: list[int]) -> None:
        for column in metadata_columns:
            if heading := table.headings[column]:
                heading = self._headings.setdefault(name_key(heading), heading)
                self._values[name_key(class_name), heading].add(row.cells[column])

    def put_into(self, catalogue: Catalogue) -> None:
        in_conflict: dict[str, list[str]] = defaultdict(list)
        for (class_key, heading), cells in self._values.items():
            listed = catalogue.classes[class_key]
            values = cells - {""}
            if not values:
                listed.blank.append(heading)
            elif len(values) == 1:
                listed.metadata[heading] = values.pop()
            else:
                in_conflict[heading].append(listed.name)
        for heading, names in in_conflict.items():
            shown = ", ".join(names[:10]) + (f" and {len(names) - 10} more" if names[10:] else "")
            catalogue.notes.append(f"The column {heading!r} was not kept for classes whose rows differ in it: {shown}")


def sort_by_tables(
    tables: list[PhotoTable], photos: list[PurePosixPath], options: ReadOptions, metadata: Metadata
) -> Catalogue:
    catalogue = Catalogue("table")
    with_row: set[PurePosixPath] = set()
    for photo_table in tables:
        assert photo_table.class_columns is not None
        table = photo_table.table
        class_columns = photo_table.class_columns
        metadata_columns = [column for column in photo_table.other_columns if column not in class_columns.indexes]
        if class_columns.holding != "names":
            _refuse_headings_that_differ_in_case(photo_table.class_names())
        for row in photo_table.rows_of_one_class():
            own_photos = list(dict.fromkeys(_photos_in(photo_table, row, catalogue)))
            with_row.update(own_photos)
            try:
                name = _class_in(class_columns.names_in(table, row), catalogue, options)
            except InputError as error:
                subject = ", ".join(photo_table.photo_cells(row)) or "no photo"
                catalogue.notes.append(f"{table.where(row)} ({subject}) was skipped. {error}")
                continue
            if name is not None:
                metadata.add(name, table, row, metadata_columns)
                if not photo_table.photo_cells(row):
                    catalogue.notes.append(f"{table.where(row)} ({name}) names no photo.")
            for photo in own_photos:
                box = photo_table.box_columns.box_in(table, row)
                catalogue.add_photo(photo, name, photo_table.split_of(row, photo), box)
    for photo in photos:
        if photo not in with_row:
            catalogue.skip(photo, "No row of a table names it.")
    return catalogue


def describe_by_photo(photo_table: PhotoTable, catalogue: Catalogue, metadata: Metadata) -> None:
    """For a table that names photos whose classes come from elsewhere. It gives them metadata and boxes."""
    table = photo_table.table
    boxes: dict[PurePosixPath, list[Box | None]] = defaultdict(list)
    labels = {entry.path: entry.label for entry in catalogue.entries}
    metadata_columns = [
        column for column in photo_table.other_columns if heading_key(table.headings[column]) not in CLASS_HEADINGS[0]
    ]
    for row in table.rows:
        for photo in _photos_in(photo_table, row, catalogue):
            if label := labels.get(photo):
                metadata.add(label, table, row, metadata_columns)
            if photo_table.box_columns.edges:
                boxes[photo].append(photo_table.box_columns.box_in(table, row))
    catalogue.entries = [
        replace(entry, box=box) for entry in catalogue.entries for box in boxes.get(entry.path, [entry.box])
    ]


def describe_by_class(path: PurePosixPath, text: str, catalogue: Catalogue, metadata: Metadata) -> bool:
    """For a table with a row for each class, such as a price list. Gives whether it is one."""

    def is_class(cell: str) -> bool:
        return name_key(cell) in catalogue.classes

    found = table_of_classes(path, text, is_class)
    if found is None:
        return False
    table, class_column = found
    metadata_columns = [column for column in table.columns if column != class_column]
    for row in table.rows:
        name = row.cells[class_column]
        if is_class(name):
            metadata.add(name, table, row, metadata_columns)
        else:
            catalogue.notes.append(f"{table.where(row)} was skipped. There is no photo of the class {name!r}.")
    return True


def table_of_classes(path: PurePosixPath, text: str, is_class: Callable[[str], bool]) -> tuple[Table, int] | None:
    """The table, and its column that names the most classes."""
    table = parse_table(path, text, is_class)
    if table is None or len(table.columns) < 2 or not any(table.headings):
        return None
    return table, max(table.columns, key=lambda column: len(set(filter(is_class, table.values(column)))))


def _refuse_headings_that_differ_in_case(headings: list[str]) -> None:
    spellings: dict[str, str] = {}
    for heading in headings:
        if (first := spellings.setdefault(name_key(heading), heading)) != heading:
            raise differ_in_case(first, heading)


def _photos_in(photo_table: PhotoTable, row: Row, catalogue: Catalogue) -> Iterator[PurePosixPath]:
    where = photo_table.table.where(row)
    for cell in photo_table.photo_cells(row):
        found = photo_table.photos_named(cell)
        if len(found) > 1:
            raise InputError(f"{where} names {cell}, which may be {found[0]} or {found[1]}. Give its whole path there.")
        if not found:
            catalogue.notes.append(f"{where} names {cell}, but there is no such photo.")
        yield from found


def _class_in(names: list[str], catalogue: Catalogue, options: ReadOptions) -> str | None:
    if len(names) > 1:
        raise InputError(f"A photo has one class, and this row has {' and '.join(map(repr, names))}.")
    if names:
        return catalogue.add_class(names[0]).name
    if options.keep_unlabelled:
        return None
    raise InputError("It has no class.")
