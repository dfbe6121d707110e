"""Reads the files of a multipart form. Starlette's own reader can limit no file's size, and puts large ones on disk."""

import re
from collections.abc import Callable
from pathlib import PureWindowsPath

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.requests import Request

from geoshot.app.http.bodies.spool import Part
from geoshot.app.http.bodies.streams import stream
from geoshot.app.http.errors import HttpError
from geoshot.app.uploads import ImageLimits, printable
from geoshot.model.errors import InputError

# Without the @, curl sends a file's path in place of the file. It is the commonest mistake of a first try.
CURL_HINT = "In curl, a file needs an @ before its path: -F files=@photo.jpg"
# Other texts in a body are passed over. Passing over a box would use the whole photo without a word.
BOX_HINT = "A box goes in the URL and not in the body: ?box=10,20,300,400"
LOOKS_LIKE_A_PATH = re.compile(rb"[^\0\n]{1,1000}\.(jpe?g|png|webp|avif|hei[cf]|tiff?|bmp|gif|zip|geoshot)", re.I)
# Enough of a text to tell whether it is such a path.
PREVIEW_BYTES = 1100
_MAX_TEXT_FIELDS = 100


def is_form(request: Request) -> bool:
    media_type, _ = parse_options_header(request.headers.get("content-type"))
    return media_type.lower() == b"multipart/form-data"


async def read_form(request: Request, write: Callable[[bytes], object], limits: ImageLimits) -> list[Part]:
    """Passes the form's files to `write`, one after the other, and says where each of them lies."""
    _, options = parse_options_header(request.headers.get("content-type"))
    if not options.get(b"boundary"):
        raise HttpError(400, "The Content-Type has no boundary. Let the HTTP client set that header for a form.")
    form = _Form(write, limits)
    try:
        parser = form.parser(options[b"boundary"])
        async for chunk in stream(request, limits.total):
            parser.write(chunk)
    except FormParserError as error:
        raise HttpError(400, f"The form is malformed: {error}.") from None
    return form.finish()


class _Form:
    """Follows the parser's events. Each field of a form is either a file or a text."""

    def __init__(self, write: Callable[[bytes], object], limits: ImageLimits) -> None:
        self._write = write
        self._limits = limits
        self._files: list[Part] = []
        self._paths_in_texts: list[str] = []
        self._bytes_written = 0
        self._fields_seen = 0
        self._ended = False
        # Of the field that is being read:
        self._header = b""
        self._disposition = b""
        self._file: Part | None = None
        self._text = b""

    def parser(self, boundary: bytes) -> MultipartParser:
        return MultipartParser(
            boundary,
            {
                "on_header_field": self._on_header,
                "on_header_value": self._on_header,
                "on_header_end": self._on_header_end,
                "on_headers_finished": self._on_field_start,
                "on_part_data": self._on_data,
                "on_part_end": self._on_field_end,
                "on_end": self._on_end,
            },
        )

    def finish(self) -> list[Part]:
        if not self._ended:
            raise HttpError(400, "The form is incomplete: the body ends before its closing boundary.")
        # Upload widgets repeat a file's name in a text. Any other path is a photo that would be lost in silence.
        filenames = {file.filename for file in self._files}
        for path in self._paths_in_texts:
            if PureWindowsPath(path).name not in filenames:
                raise InputError(f"The form holds the text {path!r}, not that file. {CURL_HINT}")
        if not self._files:
            raise InputError(f"The form holds no file. {CURL_HINT}")
        return self._files

    def _on_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _on_header_end(self) -> None:
        name = b"content-disposition"
        if self._header.lower().startswith(name):
            self._disposition = self._header[len(name) :]
        self._header = b""

    def _on_field_start(self) -> None:
        self._fields_seen += 1
        self._limits.count.check(self._fields_seen - _MAX_TEXT_FIELDS, "The form")
        _, options = parse_options_header(self._disposition)
        self._disposition = b""
        self._text = b""
        self._file = None
        if b"filename" in options:
            self._file = Part(printable(options[b"filename"].decode(errors="replace")), self._bytes_written)
        elif options.get(b"name") in (b"box", b"boxes"):
            raise InputError(BOX_HINT)

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        piece = data[start:end]
        if self._file is None:
            self._text = (self._text + piece)[:PREVIEW_BYTES]
            return
        self._file.size += len(piece)
        self._limits.size.check(self._file.size, self._file.filename)
        self._write(piece)
        self._bytes_written += len(piece)

    def _on_field_end(self) -> None:
        if self._file is None:
            if LOOKS_LIKE_A_PATH.fullmatch(self._text):
                self._paths_in_texts.append(self._text.decode(errors="replace"))
            if b"\0" in self._text:
                raise InputError("A field of the form holds binary data but has no filename. Send it as a file.")
        elif self._file.filename or self._file.size:  # A browser sends neither for a file input left empty.
            self._file.filename = self._file.filename or f"file {len(self._files) + 1}"
            self._files.append(self._file)
            self._limits.count.check(len(self._files), "The request")

    def _on_end(self) -> None:
        self._ended = True
