"""Limits how many requests with uploads the server works on at once."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import IO

from starlette.requests import Request

from geoshot.app.errors import UnavailableError
from geoshot.app.http.bodies.images import images_of, save_file, whole_body
from geoshot.app.http.bodies.tensors import Inference, inference_of
from geoshot.app.serving.metrics import Metrics
from geoshot.app.settings import Settings
from geoshot.app.uploads import Limit, Upload


class Admission:
    """Each method reads a body, and holds one of the `max_requests` slots until its `async with` block ends.

    A request takes its slot only once all of its body has arrived, so slow or stalled uploads keep nobody out.
    While every slot is taken, new requests are refused before they send their bodies, and those under way wait.
    """

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings = settings
        self._in_flight = metrics.requests_in_flight
        self._slots = asyncio.Semaphore(settings.max_requests)

    def images(self, request: Request) -> AbstractAsyncContextManager[list[Upload]]:
        return self._admit(images_of(request, self._settings))

    def inference(self, request: Request) -> AbstractAsyncContextManager[tuple[Inference, list[Upload]]]:
        return self._admit(inference_of(request, self._settings))

    def body(self, request: Request, limit: Limit) -> AbstractAsyncContextManager[Upload]:
        """The body as it is, whatever it holds."""
        return self._admit(whole_body(request, self._settings, limit))

    def file(self, request: Request, file: IO[bytes], limit: Limit) -> AbstractAsyncContextManager[str | None]:
        """Writes the one file that was sent to `file`, and gives its name if it has one."""

        @asynccontextmanager
        async def saved() -> AsyncIterator[str | None]:
            yield await save_file(request, file, limit)

        return self._admit(saved())

    @asynccontextmanager
    async def _admit[Body](self, reading: AbstractAsyncContextManager[Body]) -> AsyncIterator[Body]:
        if self._slots.locked():
            most = self._settings.max_requests
            raise UnavailableError(f"The server is busy with {most} requests, its limit (GEOSHOT_MAX_REQUESTS).")
        async with reading as body, self._slots:
            with self._in_flight.track_inprogress():
                yield body
