"""Finds the header and the rows in a CSV or TSV file, as spreadsheets save them. Every cell stays text."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePosixPath

from geoshot.model.catalogue.filenames import PHOTO_ENDINGS, is_table
from geoshot.model.catalogue.sources import Source
from geoshot.model.catalogue.text import decode_text, wrong_encoding
from geoshot.model.errors import InputError, LimitError

# Headings that a column of classes has, the most telling first. A `category` beside a `product` is only metadata.
CLASS_HEADINGS = (
    {"label", "labels", "labelname", "class", "classes", "classname", "classlabel"},
    {"product", "productname", "producttitle", "item", "itemname", "article", "articlename", "name", "title"},
    {"category", "categoryname", "species", "breed", "type", "target"},
    {"sku", "articlenumber", "productid", "itemid", "classid", "ean", "gtin"},
)
PHOTO_HEADING = re.compile(r"id|(image|img|photo|picture|file)+(name|path|id|url)?\d*|path")

_SEPARATORS = ",;\t|"
_LARGEST_MB = 64
# So many rows are enough to tell which separator a table has.
_SAMPLE_ROWS = 500
_SAMPLE_BYTES = 4000
_PHOTO_BESIDE_A_TAB = re.compile(rf'{PHOTO_ENDINGS}"?\t|\t[^\r\n]*{PHOTO_ENDINGS}"?\r?$'.encode(), re.I | re.M)
# Exports write ="007" to keep a spreadsheet from taking it for a number.
_FORCED_TEXT = re.compile(r'^="([^"]*)"$')


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    def only(self, column: int) -> "Row":
        return Row(self.line, [cell if index == column else "" for index, cell in enumerate(self.cells)])


@dataclass(frozen=True)
class Table:
    """Each row has a cell for each heading. A table without a header has empty headings."""

    path: PurePosixPath
    headings: list[str]
    rows: list[Row]

    @property
    def columns(self) -> list[int]:
        """The columns that hold something."""
        return [index for index, heading in enumerate(self.headings) if heading or self.values(index)]

    def values(self, column: int) -> list[str]:
        return [row.cells[column] for row in self.rows if row.cells[column]]

    def where(self, row: Row) -> str:
        return f"Line {row.line} of {self.path}"


def heading_key(heading: str) -> str:
    """What `Class Name`, `class_name` and `classname` have in common."""
    return re.sub(r"[\W_]", "", heading.casefold())


def tables_in(source: Source) -> list[PurePosixPath]:
    return sorted(path for path in source.files if is_table(path) or _is_tabbed_text(source, path))


def _is_tabbed_text(source: Source, path: PurePosixPath) -> bool:
    """Excel gives a table with tabs the ending .txt. A read-me has it too, in whatever encoding, so look at bytes."""
    if path.suffix.lower() != ".txt":
        return False
    try:
        start = b"" if source.size(path) > _LARGEST_MB * 1e6 else source.read(path)[:_SAMPLE_BYTES]
    except InputError:
        return False
    return bool(_PHOTO_BESIDE_A_TAB.search(start.replace(b"\0", b"")))


def read_text(source: Source, path: PurePosixPath, encoding: str) -> str:
    try:
        if source.size(path) > _LARGEST_MB * 1e6:
            raise LimitError(f"is over the limit of {_LARGEST_MB} MB for a table")
        data = source.read(path)
    except InputError as error:
        raise type(error)(f"{path} {error}.") from None
    # Like a marked name in a zip, a table that says it is UTF-8 needs no `encoding`.
    text = decode_text(data, "utf-8" if data.startswith(codecs.BOM_UTF8) else encoding, str(path))
    if "\0" in text:
        raise wrong_encoding(str(path), encoding)
    return text.removeprefix("\ufeff")


def parse_table(path: PurePosixPath, text: str, is_subject: Callable[[str], bool]) -> Table | None:
    """`is_subject` recognises what the rows are about, such as a photo's name. None if no cell is such."""
    separator = max(_SEPARATORS, key=lambda candidate: _fit(text, candidate, is_subject))
    if not any(is_subject(cell.strip()) for cells in _lenient_rows(text, separator) for cell in cells):
        return None
    rows = _rows(path, text, separator)
    header = _header(rows, is_subject)
    if header is None:
        rows = [row for row in rows if _filled(row.cells) > 1 or any(map(is_subject, row.cells))]
        headings = [""] * max(len(row.cells) for row in rows)
    else:
        rows = [row for row in rows if row.line > header.line and row.cells != header.cells]
        headings = header.cells
    return Table(path, headings, [_fitted(path, row, len(headings)) for row in rows])


def _lenient_rows(text: str, separator: str) -> list[list[str]]:
    try:
        return list(csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []


def _fit(text: str, separator: str, is_subject: Callable[[str], bool]) -> tuple[int, int, int]:
    """The right separator sets the subjects apart, and gives the rows one width. The comma in 1,95 may do the last."""
    sample = "".join(islice(io.StringIO(text, newline=""), _SAMPLE_ROWS))
    rows = [cells for cells in _lenient_rows(sample, separator) if len(cells) > 1]
    with_subject = sum(any(is_subject(cell.strip()) for cell in cells) for cells in rows)
    widths = Counter(len(cells) for cells in rows)
    [(width, rows_of_that_width)] = widths.most_common(1) or [(0, 0)]
    return with_subject, rows_of_that_width, width


def _rows(path: PurePosixPath, text: str, separator: str) -> list[Row]:
    """Strictly, since a quote that is never closed would swallow all the rows after it."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    rows = []
    line = 1
    try:
        for cells in reader:
            rows.append(Row(line, [_FORCED_TEXT.sub(r"\1", cell.strip()) for cell in cells]))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"Line {line} of {path} has a quote that does not close at a cell's end ({error}).") from None
    return [row for row in rows if any(row.cells)]


def _header(rows: list[Row], is_subject: Callable[[str], bool]) -> Row | None:
    """Titles may stand above it, and rows whose subject is unknown below it."""
    above_data = []
    for row in rows:
        if _filled(row.cells) < 2:
            continue
        if any(map(is_subject, row.cells)):
            break
        above_data.append(row)
    # Of rows that are equally like a header, the last one wins.
    return max(reversed(above_data), key=_likeness_to_header, default=None)


def _likeness_to_header(row: Row) -> tuple[int, int, bool]:
    keys = [heading_key(cell) for cell in row.cells]
    known = [key for key in keys if PHOTO_HEADING.fullmatch(key) or any(key in group for group in CLASS_HEADINGS)]
    has_number = any(re.fullmatch(r"[\d.,]+", cell) for cell in row.cells)
    return len(known), _filled(row.cells), not has_number


def _fitted(path: PurePosixPath, row: Row, width: int) -> Row:
    if any(row.cells[width:]):
        raise InputError(
            f"Line {row.line} of {path} has more cells than the header. A cell that holds the separator needs quotes."
        )
    return Row(row.line, [*row.cells, *[""] * width][:width])


def _filled(cells: list[str]) -> int:
    return len([cell for cell in cells if cell])
