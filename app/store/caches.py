"""This machine's cached activations and thumbnails, all filed under the digest of their photo."""

import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from geoshot.app.settings import Settings
from geoshot.model.graphs.cache import Report
from geoshot.model.graphs.encoder import ActivationCache

_IMPORT_SECONDS = 3600


def activation_cache(settings: Settings, trunk_id: str, report: Report) -> ActivationCache:
    return ActivationCache(_root(settings), trunk_id, report.precision)


def thumbnail_path(settings: Settings, digest: str, size: int) -> Path:
    return _root(settings) / digest / f"{size}.jpg"


def forget(settings: Settings, digests: Iterable[str]) -> None:
    for digest in digests:
        shutil.rmtree(_root(settings) / digest, ignore_errors=True)


def trim(settings: Settings, wanted: set[str]) -> None:
    """Drop photos that are not `wanted` any more, then the least recently used until the rest fits the cap."""
    entries: list[tuple[float, int, str]] = []
    for folder in _root(settings).glob("*"):
        with suppress(OSError):  # Another process may be trimming too.
            files = [file.stat() for file in folder.iterdir()]
            entries.append((max((f.st_mtime for f in files), default=0), sum(f.st_size for f in files), folder.name))
    room = settings.cache_mb * 1e6
    for used, size, digest in sorted(entries, reverse=True):
        # An import fills the cache before its shots have rows.
        keep = digest in wanted or used > time.time() - _IMPORT_SECONDS
        room -= size * keep
        if not keep or room < 0:
            forget(settings, [digest])


def _root(settings: Settings) -> Path:
    return settings.cache_dir / "photos"
