"""Unpacks a request's body in small pieces, so that its limits hold for what it becomes."""

import asyncio
import zlib
from collections.abc import AsyncIterator

from starlette.requests import Request

from geoshot.app.http.bodies.images import stream
from geoshot.app.http.errors import HttpError
from geoshot.app.uploads import Limit

_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_PIECE = 2**18


def unpacked(request: Request, limit: Limit) -> AsyncIterator[bytes]:
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding == "identity":
        return stream(request, limit)
    if encoding not in _WINDOW_BITS:
        raise HttpError(415, f"The Content-Encoding must be gzip or deflate, not {encoding[:50]!r}.")
    return _inflated(stream(request, limit), encoding, limit)


async def _inflated(chunks: AsyncIterator[bytes], encoding: str, limit: Limit) -> AsyncIterator[bytes]:
    inflater, total = zlib.decompressobj(_WINDOW_BITS[encoding]), 0
    try:
        async for chunk in chunks:
            while piece := inflater.decompress(chunk, _PIECE):
                chunk, total = inflater.unconsumed_tail, total + len(piece)
                limit.check(total, "The unpacked request")
                yield piece
                await asyncio.sleep(0)  # One small chunk can unpack for a long time.
            if inflater.unused_data:
                raise zlib.error("more follows its end")
        if not inflater.eof:
            raise zlib.error("it is cut short")
    except zlib.error as error:
        raise HttpError(400, f"The body is not valid {encoding}: {error}.") from None
