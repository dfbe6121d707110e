"""Trunk activations of shots and their augmented views, through a cache on disk. Needs no torch."""

import io
import itertools
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from geoshot.model.errors import InputError
from geoshot.model.graphs.runtime import Runtime
from geoshot.model.graphs.sessions import Session
from geoshot.model.images import Pixels
from geoshot.model.probes import probe_pixels
from geoshot.model.vectors import Floats, Halves
from geoshot.model.version import Shot
from geoshot.model.views import PLAIN, Photo, View

# These bound the pixels and the activations that are in memory at a time.
_VIEWS_AT_ONCE = 128
_FEATURES_AT_ONCE = 32


class _Request(NamedTuple):
    shot: Shot
    views: Sequence[View]


class _Lookup(NamedTuple):
    """For each view of a request, its `cached` activations or None. `missing` has the pixels of the latter."""

    cached: list[Halves | None]
    missing: list[Pixels]


class ActivationCache:
    """One file for each view, ending in a checksum. A file that is missing, damaged or unwritable is only a miss."""

    def __init__(self, folder: Path, trunk_id: str, precision: str) -> None:
        self._folder = folder
        self._prefix = f"{trunk_id}-{precision}"

    def get(self, digest: str, view: str) -> Halves | None:
        path = self._path(digest, view)
        with suppress(OSError, ValueError, EOFError):
            data = path.read_bytes()
            if zlib.crc32(memoryview(data)[:-4]).to_bytes(4) == data[-4:]:
                os.utime(path)  # The cache is trimmed by time of last use.
                activations: Halves = np.load(io.BytesIO(data))
                return activations
        return None

    def put(self, digest: str, view: str, activations: Halves) -> None:
        file = io.BytesIO()
        np.save(file, activations)
        path = self._path(digest, view)
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.getvalue() + zlib.crc32(file.getbuffer()).to_bytes(4))

    def _path(self, digest: str, view: str) -> Path:
        return self._folder / digest / f"{self._prefix}-{view}"


class Encoder:
    """The one way from a file to its activations and features, for serving, training and evaluation alike."""

    def __init__(self, runtime: Runtime, read: Callable[[Shot], bytes], cache: ActivationCache | None = None) -> None:
        self.runtime = runtime
        self._read = read
        self._cache = cache

    def encode(self, shots: Sequence[Shot], views: Sequence[Sequence[View]] | None = None) -> Iterator[Halves]:
        """The activations of each shot's `views`, in order. If none are given, of each photo as it is."""
        views = [[PLAIN]] * len(shots) if views is None else views
        with ThreadPoolExecutor(self.runtime.cores) as pool:
            waiting: list[_Request] = []
            for shot, own_views in zip(shots, views, strict=True):
                waiting.append(_Request(shot, own_views))
                if sum(len(request.views) for request in waiting) >= _VIEWS_AT_ONCE:
                    yield from self._encode_some(waiting, pool)
                    waiting = []
            yield from self._encode_some(waiting, pool)

    def encode_probes(self) -> list[Halves]:
        """The activations of the probe photos, which belong to no class."""
        with ThreadPoolExecutor(self.runtime.cores) as pool:
            return list(self.runtime.encode(list(probe_pixels(self.runtime.report.image_size)), pool))

    def features(
        self, shots: Sequence[Shot], tops: Sequence[Session], on_progress: Callable[[int, int], None] | None = None
    ) -> list[Floats]:
        """Unit features [N, D] of one or more shots, by each top. `on_progress` gets the shots done and their total."""
        by_batch = []
        done = 0
        for batch in itertools.batched(self.encode(shots), _FEATURES_AT_ONCE):
            activations = np.stack(batch)
            by_batch.append([self.runtime.top_features(activations, top) for top in tops])
            done += len(batch)
            if on_progress:
                on_progress(done, len(shots))
        return [np.concatenate(by_top) for by_top in zip(*by_batch, strict=True)]

    def _encode_some(self, requests: list[_Request], pool: ThreadPoolExecutor) -> Iterator[Halves]:
        lookups = list(pool.map(self._look_up, requests))
        fresh = self.runtime.encode([pixels for lookup in lookups for pixels in lookup.missing], pool)
        for request, lookup in zip(requests, lookups, strict=True):
            for view, activations in zip(request.views, lookup.cached, strict=True):
                if activations is None:
                    activations = next(fresh)
                    if self._cache:
                        self._cache.put(request.shot.digest, view.name, activations)
                yield activations

    def _look_up(self, request: _Request) -> _Lookup:
        shot, views = request
        cached = [self._cache.get(shot.digest, view.name) if self._cache else None for view in views]
        missing = [view for view, activations in zip(views, cached, strict=True) if activations is None]
        if not missing:
            return _Lookup(cached, [])
        try:
            photo = Photo.of(shot, self._read(shot), self.runtime.report.image_size)
            return _Lookup(cached, [view.render(photo) for view in missing])
        except InputError as error:
            raise InputError(f"The shot {shot.id} {error}.") from error
