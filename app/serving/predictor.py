"""Takes uploads through decode, trunk and tops, sharing the cores between requests."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from geoshot.app.errors import UnavailableError
from geoshot.app.serving.batcher import Batcher
from geoshot.app.serving.metrics import Metrics
from geoshot.app.serving.snapshot import LoadedVersion
from geoshot.app.settings import Settings
from geoshot.app.uploads import Upload
from geoshot.model.errors import InputError
from geoshot.model.graphs.runtime import CUDA_BATCHES
from geoshot.model.graphs.sessions import Device
from geoshot.model.images import Pixels, decode
from geoshot.model.vectors import Floats

# An image's unit features by the base top, and by the novel top if there is one.
type Features = list[Floats]


class Predictor:
    """Use it from the event loop only."""

    def __init__(self, settings: Settings, device: Device, cores: int, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        self._pool = ThreadPoolExecutor(cores, "predict")
        self._batcher = Batcher(self._run, CUDA_BATCHES[-1]) if device == "cuda" else None
        # A request has no more images under way than this, so that a large one does not hold up the others.
        self._window = CUDA_BATCHES[-1] if self._batcher else cores
        self._requests = self._images = 0
        metrics.requests_in_flight.set_function(lambda: self._requests)

    @contextmanager
    def admitted(self) -> Iterator[None]:
        if self._requests >= self._settings.max_requests:
            raise UnavailableError(
                f"The server is busy with {self._requests} requests, its limit (GEOSHOT_MAX_REQUESTS)."
            )
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1

    async def features(
        self, version: LoadedVersion, uploads: Sequence[Upload], abandoned: Callable[[], Awaitable[bool]]
    ) -> list[Features | InputError]:
        async def one(upload: Upload) -> Features:
            if self._batcher is None:
                return await self.in_pool(lambda: self._run(version, [self.decode(version, upload)])[0])
            pixels = await self.in_pool(lambda: self.decode(version, upload))
            return await asyncio.wrap_future(self._batcher.submit(version, pixels))

        return await self.each(uploads, one, abandoned)

    async def each[Result](
        self,
        uploads: Sequence[Upload],
        work: Callable[[Upload], Awaitable[Result]],
        abandoned: Callable[[], Awaitable[bool]],
    ) -> list[Result | InputError]:
        """Each upload's result, or why it is unreadable. A lone one that is unreadable raises."""
        results: dict[int, Result | InputError] = {}
        waiting = enumerate(uploads)

        async def lane() -> None:
            for index, upload in waiting:
                try:
                    if index >= self._window and await abandoned():
                        raise InputError("was dropped, as the client had gone")
                    results[index] = await work(upload)
                except InputError as error:
                    results[index] = upload.blame(error)
                finally:
                    self._images -= 1

        self._images += len(uploads)
        try:
            # Every lane ends before this does, even after a fault, as they read from the request's spool.
            ends = await asyncio.gather(*(lane() for _ in uploads[: self._window]), return_exceptions=True)
        finally:
            self._images -= sum(1 for _ in waiting)
        for end in (*ends, results.get(0) if len(uploads) == 1 else None):
            if isinstance(end, BaseException):
                raise end
        return [results[index] for index in range(len(uploads))]

    def in_pool[Result](self, work: Callable[[], Result]) -> Awaitable[Result]:
        asked = time.perf_counter()

        def after_waiting() -> Result:
            self._metrics.observe("wait", time.perf_counter() - asked)
            return work()

        return asyncio.get_running_loop().run_in_executor(self._pool, after_waiting)

    def decode(self, version: LoadedVersion, upload: Upload) -> Pixels:
        with self._metrics.timed("decode"):
            return decode(upload.read(), version.base.runtime.report.image_size, self._settings.max_megapixels)

    def _run(self, version: LoadedVersion, images: list[Pixels]) -> list[Features]:
        with self._metrics.timed("network"):
            by_top = version.base.runtime.features(np.stack(images), version.tops, alone=self._images == 1)
        return [list(features) for features in zip(*by_top, strict=True)]
