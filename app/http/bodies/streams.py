"""A request's body as chunks, which are counted against a limit as they arrive."""

import asyncio
import zlib
from collections.abc import AsyncIterator

from starlette.requests import Request

from geoshot.app.http.errors import HttpError
from geoshot.app.uploads import Limit

_LONGEST_PAUSE_SECONDS = 60
# How zlib is told which header and trailer to expect.
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_UNPACKED_CHUNK_BYTES = 2**18


def declared_length(request: Request) -> int:
    """0 for a chunked body, which declares none."""
    return int(request.headers.get("content-length", 0))


async def stream(request: Request, limit: Limit) -> AsyncIterator[bytes]:
    """The body as it was sent."""
    limit.check(declared_length(request), "The request")
    chunks = request.stream()
    total = 0
    while True:
        try:
            async with asyncio.timeout(_LONGEST_PAUSE_SECONDS):
                chunk = await anext(chunks, None)
        except TimeoutError:
            raise HttpError(408, f"No part of the body came for {_LONGEST_PAUSE_SECONDS} seconds.") from None
        if chunk is None:
            return
        total += len(chunk)
        limit.check(total, "The request")
        yield chunk


def unpacked(request: Request, limit: Limit) -> AsyncIterator[bytes]:
    """The body with its Content-Encoding undone. The limit holds for what it becomes, too."""
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding == "identity":
        return stream(request, limit)
    if encoding not in _WINDOW_BITS:
        raise HttpError(415, f"The Content-Encoding must be gzip or deflate, not {encoding[:50]!r}.")
    return _inflated(stream(request, limit), encoding, limit)


async def _inflated(chunks: AsyncIterator[bytes], encoding: str, limit: Limit) -> AsyncIterator[bytes]:
    inflater = zlib.decompressobj(_WINDOW_BITS[encoding])
    total = 0
    try:
        async for packed in chunks:
            while piece := inflater.decompress(packed, _UNPACKED_CHUNK_BYTES):
                packed = inflater.unconsumed_tail
                total += len(piece)
                limit.check(total, "The unpacked request")
                yield piece
                await asyncio.sleep(0)  # One small chunk can unpack for a long time, so let other requests run.
            if inflater.unused_data:
                raise zlib.error("more follows its end")
        if not inflater.eof:
            raise zlib.error("it is cut short")
    except zlib.error as error:
        raise HttpError(400, f"The body is not valid {encoding}: {error}.") from None
