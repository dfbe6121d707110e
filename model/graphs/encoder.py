"""Trunk activations of shots and their augmented views, through a cache on disk. Needs no torch."""

import io
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from geoshot.model.errors import InputError
from geoshot.model.graphs.runtime import Runtime
from geoshot.model.images import Pixels
from geoshot.model.vectors import Halves
from geoshot.model.version import Shot
from geoshot.model.views import PLAIN, View, render

_VIEWS_AT_ONCE = 128


class ActivationCache:
    """One file a view. A file that is missing, damaged or cannot be written is only a miss."""

    def __init__(self, folder: Path, trunk_id: str, precision: str) -> None:
        self._folder, self._prefix = folder, f"{trunk_id}-{precision}"

    def get(self, digest: str, view: str) -> Halves | None:
        path = self._path(digest, view)
        with suppress(OSError, ValueError, EOFError):
            data = path.read_bytes()
            if zlib.crc32(memoryview(data)[:-4]).to_bytes(4) == data[-4:]:
                os.utime(path)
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
    def __init__(self, runtime: Runtime, read: Callable[[Shot], bytes], cache: ActivationCache | None = None) -> None:
        self.runtime, self._read, self._cache = runtime, read, cache

    def encode(self, shots: Sequence[Shot], views: Sequence[Sequence[View]] | None = None) -> Iterator[Halves]:
        """Each shot's `views`, in order. If none are given, each photo as it is."""
        with ThreadPoolExecutor(self.runtime.cores) as pool:
            waiting: list[tuple[Shot, Sequence[View]]] = []
            for request in zip(shots, [[PLAIN]] * len(shots) if views is None else views, strict=True):
                waiting.append(request)
                if sum(len(wanted) for _, wanted in waiting) >= _VIEWS_AT_ONCE:
                    yield from self._encode_some(waiting, pool)
                    waiting = []
            yield from self._encode_some(waiting, pool)

    def _encode_some(self, requests: list[tuple[Shot, Sequence[View]]], pool: ThreadPoolExecutor) -> Iterator[Halves]:
        def look_up(request: tuple[Shot, Sequence[View]]) -> tuple[list[Any], list[Pixels]]:
            shot, views = request
            found = [self._cache.get(shot.digest, view.name) if self._cache else None for view in views]
            missing = [view for view, hit in zip(views, found, strict=True) if hit is None]
            return found, self._pixels(shot, missing)

        looked_up = list(pool.map(look_up, requests))
        fresh = self.runtime.encode([view for _, pixels in looked_up for view in pixels], pool)
        for (shot, views), (found, _) in zip(requests, looked_up, strict=True):
            for view, activations in zip(views, found, strict=True):
                if activations is None:
                    activations = next(fresh)
                    if self._cache:
                        self._cache.put(shot.digest, view.name, activations)
                yield activations

    def _pixels(self, shot: Shot, views: list[View]) -> list[Pixels]:
        if not views:
            return []
        try:
            return render(self._read(shot), self.runtime.report.image_size, views)
        except InputError as error:
            raise InputError(f"The shot {shot.id} {error}.") from error
