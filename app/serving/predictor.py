"""Takes uploads through decode, trunk and tops, sharing the cores between requests."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import numpy as np

from geoshot.app.projects.lanes import in_lane, in_small_lane
from geoshot.app.serving.batcher import Batcher
from geoshot.app.serving.loaded import LoadedVersion
from geoshot.app.serving.metrics import Metrics
from geoshot.app.settings import Settings
from geoshot.app.uploads import Upload
from geoshot.model.errors import InputError
from geoshot.model.graphs.runtime import CUDA_BATCHES
from geoshot.model.graphs.sessions import Device
from geoshot.model.images import Pixels, decode, decode_boxes
from geoshot.model.vectors import Floats

# An image's unit features by the base top, and by the novel top if there is one.
type Features = list[Floats]
# Tells whether the caller has gone, and no longer waits for an answer.
type Abandoned = Callable[[], Awaitable[bool]]


class Predictor:
    """Use it from the event loop only."""

    def __init__(self, settings: Settings, device: Device, cores: int, metrics: Metrics) -> None:
        self._settings = settings
        self._metrics = metrics
        self._batcher = Batcher(self._run_network, CUDA_BATCHES[-1]) if device == "cuda" else None
        # A request has no more images under way than this, so that a large one does not hold up the others.
        self._images_at_once = CUDA_BATCHES[-1] if self._batcher else cores
        self._images_under_way = 0

    @property
    def has_one_image(self) -> bool:
        """That image may then take all cores. Any thread may ask."""
        return self._images_under_way == 1

    async def features(
        self, version: LoadedVersion, uploads: Sequence[Upload], abandoned: Abandoned
    ) -> list[Features | InputError]:
        """One for each upload, or for each box of an upload that has boxes."""
        size = version.base.runtime.report.image_size

        def run_unbatched(pixels: Pixels, _: bytes) -> list[Features]:
            return self._run_network(version, [pixels])

        async def features_of(upload: Upload) -> list[Features]:
            if upload.boxes:
                crops = await self.decoded(upload, lambda data: decode_boxes(data, size, upload.boxes))
                return await self.features_of_pixels(version, crops)
            if self._batcher is None:
                return await self.with_pixels(version, upload, run_unbatched)
            return await self.features_of_pixels(version, [await self.decoded(upload, partial(decode, size=size))])

        results: list[Features | InputError] = []
        for upload, outcome in zip(uploads, await self.each(uploads, features_of, abandoned), strict=True):
            results += [outcome] * max(1, len(upload.boxes)) if isinstance(outcome, InputError) else outcome
        return results

    async def features_of_pixels(self, version: LoadedVersion, images: Sequence[Pixels]) -> list[Features]:
        """On the CPU they join the queue a few at a time, so that other requests get their turn in between."""
        if self._batcher:
            return await asyncio.gather(*(asyncio.wrap_future(self._batcher.submit(version, one)) for one in images))
        turns = asyncio.Semaphore(self._images_at_once)

        async def run(image: Pixels) -> Features:
            async with turns:
                work = partial(self._run_network, version, [image], shares_cores=len(images) > 1)
                [features] = await asyncio.wrap_future(in_small_lane(work))
                return features

        return await asyncio.gather(*map(run, images))

    def decoded[Result](self, upload: Upload, decode_file: Callable[[bytes], Result]) -> Awaitable[Result]:
        return self._in_lane(upload, decode_file, lambda result, _: result)

    def with_pixels[Result](
        self, version: LoadedVersion, upload: Upload, work: Callable[[Pixels, bytes], Result]
    ) -> Awaitable[Result]:
        """Decodes the upload for the version's network, and on the same thread calls `work` with that and the file."""
        return self._in_lane(upload, partial(decode, size=version.base.runtime.report.image_size), work)

    async def each[Result](
        self, uploads: Sequence[Upload], work: Callable[[Upload], Awaitable[Result]], abandoned: Abandoned
    ) -> list[Result | InputError]:
        """Each upload's result, or why it is unreadable. If the only upload is unreadable, that error is raised."""
        results: dict[int, Result | InputError] = {}
        waiting = enumerate(uploads)

        async def work_through_waiting() -> None:
            for index, upload in waiting:
                self._images_under_way += 1
                try:
                    if index >= self._images_at_once and await abandoned():
                        raise InputError("was dropped, as the client had gone")
                    results[index] = await work(upload)
                except InputError as error:
                    results[index] = upload.blame(error)
                finally:
                    self._images_under_way -= 1

        tasks = [work_through_waiting() for _ in uploads[: self._images_at_once]]
        # All of them must end even if one fails, as they read from a body that is closed once this returns.
        for failure in await asyncio.gather(*tasks, return_exceptions=True):
            if failure is not None:
                raise failure
        if len(uploads) == 1 and isinstance(results[0], InputError):
            raise results[0]
        return [results[index] for index in range(len(uploads))]

    def _in_lane[Decoded, Result](
        self, upload: Upload, decode_file: Callable[[bytes], Decoded], work: Callable[[Decoded, bytes], Result]
    ) -> Awaitable[Result]:
        asked_at = time.perf_counter()

        def decode_and_work(data: bytes) -> Result:
            self._metrics.observe("wait", time.perf_counter() - asked_at)
            with self._metrics.timed("decode"):
                decoded = decode_file(data)
            return work(decoded, data)

        return asyncio.wrap_future(in_lane(self._settings, upload, decode_and_work))

    def _run_network(self, version: LoadedVersion, images: list[Pixels], shares_cores: bool = False) -> list[Features]:
        alone = self.has_one_image and not shares_cores
        with self._metrics.timed("network"):
            by_top = version.base.runtime.features(np.stack(images), version.tops, alone)
        return [list(features) for features in zip(*by_top, strict=True)]
