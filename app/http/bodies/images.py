"""Reads images from a request in any of its three shapes: files in a form, one raw body, or base64 in JSON."""

import asyncio
import codecs
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import IO

import msgspec
from starlette.requests import Request

from geoshot.app.http.bodies.forms import BOX_HINT, CURL_HINT, LOOKS_LIKE_A_PATH, PREVIEW_BYTES, is_form, read_form
from geoshot.app.http.bodies.json_images import StringLengthGuard, base64_uploads, parse_json
from geoshot.app.http.bodies.spool import Part, Spool
from geoshot.app.http.bodies.streams import declared_length, stream
from geoshot.app.settings import Settings
from geoshot.app.uploads import ImageLimits, Limit, Upload
from geoshot.model.errors import InputError


class _JsonBody(msgspec.Struct):
    images: list[msgspec.Raw]
    box: msgspec.Raw = msgspec.Raw()
    boxes: msgspec.Raw = msgspec.Raw()


@asynccontextmanager
async def images_of(request: Request, settings: Settings) -> AsyncIterator[list[Upload]]:
    """All of the body is taken in before the first image is given out. They can be read until the block ends."""
    limits = ImageLimits.of(settings)
    with Spool(settings.tmp_dir) as spool:
        if is_form(request):
            yield spool.uploads(await read_form(request, spool.write, limits))
            return
        start = await _read_plain_body(request, spool, limits)
        if _is_json(start):
            yield await asyncio.to_thread(_json_images, spool, limits)
        else:
            _require_a_file(start)
            yield spool.uploads([Part("the body", 0, spool.size)])


@asynccontextmanager
async def whole_body(request: Request, settings: Settings, limit: Limit) -> AsyncIterator[Upload]:
    with Spool(settings.tmp_dir) as spool:
        async for chunk in stream(request, limit):
            spool.write(chunk)
        [upload] = spool.uploads([Part("The body", 0, spool.size)])
        yield upload


async def save_file(request: Request, file: IO[bytes], limit: Limit) -> str | None:
    """Write the raw body, or the one file of a form, to `file`. Gives its name, if it has one."""
    name = None
    if is_form(request):
        limits = ImageLimits(size=limit, total=limit, count=Limit(1, "has more than one file"))
        [part] = await read_form(request, file.write, limits)
        name = part.filename
    else:
        async for chunk in stream(request, limit):
            file.write(chunk)
    file.flush()
    return name


async def _read_plain_body(request: Request, spool: Spool, limits: ImageLimits) -> bytes:
    """Writes an image or JSON to the spool, and gives its first bytes."""
    start = b""
    guard = StringLengthGuard(limits.size)
    async for chunk in stream(request, limits.total):
        start += chunk[: PREVIEW_BYTES - len(start)]
        spool.write(chunk)
        if _is_json(start):
            guard.check(chunk)
        elif start.strip():  # While there are only spaces, it may yet turn out to be JSON.
            limits.size.check(max(spool.size, declared_length(request)), "The image")
        else:
            limits.size.check(spool.size, "The image")
    return start


def _is_json(start: bytes) -> bool:
    """The content decides, since curl declares every body to be a URL-encoded form."""
    return start.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"["))


def _require_a_file(start: bytes) -> None:
    if not start:
        raise InputError('The request has no image. Send files in a form, one image as the body, or {"images": [...]}.')
    if LOOKS_LIKE_A_PATH.fullmatch(start):
        raise InputError(f"The body is the text {start.decode(errors='replace')!r}, not that file. {CURL_HINT}")


def _json_images(spool: Spool, limits: ImageLimits) -> list[Upload]:
    body = parse_json(spool.contents(), _JsonBody, '{"images": ["<base64 or data URL>"]}', limits.count)
    limits.count.check(len(body.images), "The request")
    if body.box or body.boxes:
        raise InputError(BOX_HINT)
    if not body.images:
        raise InputError('"images" is empty.')
    return base64_uploads("images", body.images, limits.size)
