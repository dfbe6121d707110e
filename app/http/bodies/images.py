"""Reads images from a request: multipart files, one raw body, or base64 in JSON. Limits hold while it streams in."""

import asyncio
import binascii
import codecs
import mmap
import re
import tempfile
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import PureWindowsPath
from typing import IO, Any

import msgspec
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.requests import Request

from geoshot.app.http.errors import HttpError
from geoshot.app.settings import Settings
from geoshot.app.uploads import ImageLimits, Limit, Upload, printable
from geoshot.model.errors import InputError, LimitError

_IN_MEMORY = 4_000_000
_STALLED_AFTER = 60
_FORGOTTEN_AT = "In curl, a file needs an @ before its path: -F files=@photo.jpg"
_LOOKS_LIKE_A_PATH = re.compile(rb"[^\0\n]{1,1000}\.(jpe?g|png|webp|avif|hei[cf]|tiff?|bmp|gif|zip|geoshot)", re.I)
_BASE64_URL_SAFE = bytes.maketrans(b"-_", b"+/")


class JsonStrings:
    """Refuses an image in JSON that is too large, while it still streams in."""

    def __init__(self, size: Limit) -> None:
        self._size, self._since_quote = size, 0

    def check(self, chunk: bytes) -> None:
        self._since_quote = len(chunk) - chunk.rfind(b'"') if b'"' in chunk else self._since_quote + len(chunk)
        self._size.check(self._since_quote * 0.7, "An image in the JSON body")  # Base64 in lines is under 1 / 0.7.


@dataclass
class Part:
    filename: str
    start: int
    size: int = 0


class _Form:
    """Writes a form's files to `spool`, one after the other."""

    def __init__(self, boundary: bytes, spool: IO[bytes], size: Limit, count: Limit) -> None:
        self.parts: list[Part] = []
        self._spool, self._size, self._count = spool, size, count
        self._header, self._disposition, self._text = b"", b"", bytearray()
        self._part: Part | None = None
        self._paths: list[str] = []
        self._ended, self._seen = False, 0
        callbacks: Any = {
            "on_header_field": self._on_header,
            "on_header_value": self._on_header,
            "on_header_end": self._on_header_end,
            "on_headers_finished": self._on_start,
            "on_part_data": self._on_data,
            "on_part_end": self._on_part_end,
            "on_end": self._on_end,
        }
        self.parser = MultipartParser(boundary, callbacks)

    def finish(self) -> list[Part]:
        if not self._ended:
            raise HttpError(400, "The form is incomplete: the body ends before its closing boundary.")
        # Upload widgets repeat a file's name in a field. Any other path is a photo that would be lost in silence.
        for path in self._paths:
            if PureWindowsPath(path).name not in {part.filename for part in self.parts}:
                raise InputError(f"The form holds the text {path!r}, not that file. {_FORGOTTEN_AT}")
        if not self.parts:
            raise InputError(f"The form holds no file. {_FORGOTTEN_AT}")
        return self.parts

    def _on_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _on_header_end(self) -> None:
        name = b"content-disposition"
        if self._header.lower().startswith(name):
            self._disposition = self._header[len(name) :]
        self._header = b""

    def _on_start(self) -> None:
        self._seen += 1
        self._count.check(self._seen - 100, "The form")  # Fields that are no files must not be endless either.
        name = parse_options_header(self._disposition)[1].get(b"filename")
        self._part = None if name is None else Part(printable(name.decode(errors="replace")), self._spool.tell())
        self._disposition, self._text = b"", bytearray()

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        if self._part is None:
            self._text += data[start : min(end, start + 1100 - len(self._text))]
            return
        self._part.size += end - start
        self._size.check(self._part.size, self._part.filename)
        self._spool.write(memoryview(data)[start:end])

    def _on_part_end(self) -> None:
        if self._part is None:
            if _LOOKS_LIKE_A_PATH.fullmatch(self._text):
                self._paths.append(self._text.decode(errors="replace"))
            if b"\0" in self._text:
                raise InputError("A field of the form holds binary data but has no filename. Send it as a file.")
        elif self._part.filename or self._part.size:  # A browser sends neither for a file input left empty.
            self._part.filename = self._part.filename or f"file {len(self.parts) + 1}"
            self.parts.append(self._part)
            self._count.check(len(self.parts), "The request")

    def _on_end(self) -> None:
        self._ended = True


async def stream(request: Request, limit: Limit) -> AsyncIterator[bytes]:
    limit.check(int(request.headers.get("content-length", 0)), "The request")
    chunks, total = aiter(request.stream()), 0
    while True:
        try:
            async with asyncio.timeout(_STALLED_AFTER):
                chunk = await anext(chunks, None)
        except TimeoutError:
            raise HttpError(408, f"No part of the body came for {_STALLED_AFTER} seconds.") from None
        if chunk is None:
            return
        total += len(chunk)
        limit.check(total, "The request")
        yield chunk


@asynccontextmanager
async def images_of(request: Request, settings: Settings) -> AsyncIterator[list[Upload]]:
    """All of the body is taken in before the first image is given out. A large one waits on disk."""
    limits = ImageLimits.of(settings)
    with new_spool(settings) as spool:
        if parts := await _read_form(request, spool, limits.total, limits.size, limits.count):
            yield spooled_uploads(spool, parts)
        elif await _read_body(request, spool, limits.total, limits.size):
            yield await asyncio.to_thread(_json_images, spool, limits)
        else:
            yield spooled_uploads(spool, [Part("the body", 0, spool.tell())])


def new_spool(settings: Settings) -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=str(settings.tmp_dir))


def spooled_uploads(spool: IO[bytes], parts: list[Part]) -> list[Upload]:
    lock = threading.Lock()

    def read(part: Part) -> bytes:
        with lock:
            spool.seek(part.start)
            return spool.read(part.size)

    return [Upload(part.filename, partial(read, part)) for part in parts]


async def save_file(request: Request, file: IO[bytes], limit: Limit) -> str | None:
    """Write the raw body, or the one file of a form, to `file`. Gives its name, if it has one."""
    parts = await _read_form(request, file, limit, limit, Limit(1, "has more than one file"))
    if parts is None:
        async for chunk in stream(request, limit):
            file.write(chunk)
    file.flush()
    return parts[0].filename if parts else None


async def _read_form(request: Request, spool: IO[bytes], total: Limit, size: Limit, count: Limit) -> list[Part] | None:
    kind, options = parse_options_header(request.headers.get("content-type"))
    if kind.lower() != b"multipart/form-data":
        return None
    if not options.get(b"boundary"):
        raise HttpError(400, "The Content-Type has no boundary. Let the HTTP client set that header for a form.")
    try:
        form = _Form(options[b"boundary"], spool, size, count)
        async for chunk in stream(request, total):
            form.parser.write(chunk)
    except FormParserError as error:
        raise HttpError(400, f"The form is malformed: {error}.") from None
    return form.finish()


async def _read_body(request: Request, spool: IO[bytes], total: Limit, size: Limit) -> bool:
    """Gives whether it is JSON, which the content decides: curl calls every body a form."""
    start, is_json, strings = b"", False, JsonStrings(size)
    async for chunk in stream(request, total):
        if len(start) < 1100:
            start += chunk[:1100]
            is_json = start.removeprefix(codecs.BOM_UTF8).lstrip()[:1] in (b"{", b"[")
        spool.write(chunk)
        if is_json:
            strings.check(chunk)
        else:
            size.check(
                max(spool.tell(), int(request.headers.get("content-length", 0)) if start.strip() else 0), "The image"
            )
    if not start:
        raise InputError('The request has no image. Send files in a form, one image as the body, or {"images": [...]}.')
    if not is_json and _LOOKS_LIKE_A_PATH.fullmatch(start):
        raise InputError(f"The body is the text {start.decode(errors='replace')!r}, not that file. {_FORGOTTEN_AT}")
    return is_json


class _JsonBody(msgspec.Struct):
    images: list[msgspec.Raw]


def _json_images(spool: IO[bytes], limits: ImageLimits) -> list[Upload]:
    texts = parse_json(spool, _JsonBody, '{"images": ["<base64 or data URL>"]}', limits.count).images
    limits.count.check(len(texts), "The request")
    if not texts:
        raise InputError('"images" is empty.')
    return base64_uploads("images", texts, limits.size)


def parse_json[Body](spool: IO[bytes], kind: type[Body], expected: str, count: Limit) -> Body:
    """A large body is mapped, not read."""
    small = spool.tell() <= _IN_MEMORY
    spool.seek(0)
    body = memoryview(spool.read() if small else mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ))
    # Counted before parsing, since a gigabyte of "1,1,1" would need many times that in memory.
    commas = sum(bytes(body[at : at + 2**22]).count(b",") for at in range(0, len(body), 2**22))
    count.check((commas - 100) / 2, "The request")
    try:
        return msgspec.json.decode(body[3:] if bytes(body[:3]) == codecs.BOM_UTF8 else body, type=kind)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise InputError(f"The JSON body must be {expected}: {str(error)[:300]}.") from None


def base64_uploads(name: str, texts: list[msgspec.Raw], size: Limit) -> list[Upload]:
    """Each string is decoded only when its turn comes."""
    return [Upload(f"{name}[{index}]", partial(_from_base64, text, size)) for index, text in enumerate(texts)]


def _from_base64(raw: msgspec.Raw, size: Limit) -> bytes:
    try:
        text = msgspec.json.decode(raw, type=str).encode("ascii").strip()
        if text.startswith((b"http:", b"https:", b"file:")):
            raise InputError("is a URL, and the server never fetches one. Send the image itself")
        if text.startswith(b"data:"):
            text = text.partition(b",")[2]
        text = text.translate(_BASE64_URL_SAFE, b" \t\r\n=")
        data = binascii.a2b_base64(text + b"=" * (-len(text) % 4), strict_mode=True)
    except (ValueError, msgspec.DecodeError) as error:
        raise InputError(f"is not a base64 string ({error})") from None
    if len(data) > size.most:
        raise LimitError(size.message)
    return data
