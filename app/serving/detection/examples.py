"""The proposer's embeddings of some of a project's shots, which tell it what kind of thing to look for."""

import asyncio
from itertools import chain, zip_longest
from weakref import WeakKeyDictionary

import numpy as np

from geoshot.app.errors import DamagedError
from geoshot.app.serving.detection.proposing import LazyProposer
from geoshot.app.serving.snapshot import Snapshot
from geoshot.app.store import caches
from geoshot.app.store.store import Store
from geoshot.model.boxes.examples import as_scene, embedding_at
from geoshot.model.boxes.proposer import PROPOSER_ID
from geoshot.model.vectors import Floats
from geoshot.model.version import Shot

# Each costs one run of the proposer. They need not cover every class, as they stand only for kinds of thing.
MOST_EXAMPLES = 32
_CACHED_AS = "example"


class Examples:
    """Use it from the event loop only. Embeddings are cached with their photos, and are erased with them."""

    def __init__(self, store: Store, proposer: LazyProposer) -> None:
        self._store = store
        self._proposer = proposer
        self._cache = caches.photo_cache(store.settings, PROPOSER_ID, "any")
        self._embeddings: WeakKeyDictionary[Snapshot, list[Floats]] = WeakKeyDictionary()
        self._locks: WeakKeyDictionary[Snapshot, asyncio.Lock] = WeakKeyDictionary()

    async def of(self, snapshot: Snapshot) -> list[Floats]:
        async with self._locks.setdefault(snapshot, asyncio.Lock()):
            if snapshot not in self._embeddings:
                embeddings = [await self._embedding(shot) for shot in _chosen_shots(snapshot)]
                self._embeddings[snapshot] = [embedding for embedding in embeddings if embedding is not None]
            return self._embeddings[snapshot]

    async def _embedding(self, shot: Shot) -> Floats | None:
        """None if its file is damaged, or has just been deleted."""
        halves = await asyncio.to_thread(self._cache.get, shot.digest, _CACHED_AS)
        if halves is None:
            try:
                data = await asyncio.to_thread(self._store.read_shot, shot)
            except DamagedError:
                return None
            pixels, place = await asyncio.to_thread(as_scene, data, shot.crop.box if shot.crop else None)
            halves = embedding_at(await self._proposer.propose(pixels), place).astype(np.float16)
            await asyncio.to_thread(self._cache.put, shot.digest, _CACHED_AS, halves)
        return halves.astype(np.float32)


def _chosen_shots(snapshot: Snapshot) -> list[Shot]:
    """One from each class in turn. The newest come first, so that teaching a missed object has an effect."""
    contents = snapshot.contents
    by_class: dict[str, list[Shot]] = {}
    for shot in reversed(contents.shots):
        if shot.label and shot.id not in contents.held and shot.id not in contents.damaged:
            by_class.setdefault(shot.label, []).append(shot)
    in_turns = chain.from_iterable(zip_longest(*by_class.values()))
    return list(filter(None, in_turns))[:MOST_EXAMPLES]
