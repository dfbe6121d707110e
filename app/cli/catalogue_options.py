"""The options of every command that reads a catalogue."""

from typing import Annotated

from typer import Option

from geoshot.model.catalogue.contents import ClassFrom

ClassFromOption = Annotated[
    ClassFrom | None,
    Option(
        "--class-from",
        help="The outermost folder, the one that holds the photo, the file's name, or a CSV or TSV table.  "
        "[default: whichever alone makes sense]",
    ),
]
ClassColumn = Annotated[str | None, Option(help="The heading of the table's column of classes.", metavar="HEADING")]
Encoding = Annotated[str, Option(help="Of tables, and of a zip's unmarked names, such as cp1252 or gbk.")]
