"""This machine's caches: activations and thumbnails, filed under the digest of their photo, and copies of bases."""

import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sqlalchemy import select

from geoshot.app.process.background import repeat
from geoshot.app.settings import Settings
from geoshot.app.store.store import Store
from geoshot.app.store.tables import BaseRow, PostRow, ReviewRow, ShotRow, TestPhotoRow
from geoshot.model.graphs.cache import Report
from geoshot.model.graphs.encoder import ActivationCache

_HOUR = 3600


def activation_cache(settings: Settings, trunk_id: str, report: Report) -> ActivationCache:
    return photo_cache(settings, trunk_id, report.precision)


def photo_cache(settings: Settings, network_id: str, precision: str) -> ActivationCache:
    return ActivationCache(_photos(settings), network_id, precision)


def thumbnail_path(settings: Settings, digest: str, size: int) -> Path:
    return _photos(settings) / digest / f"{size}.jpg"


def keep_tidy(store: Store) -> None:
    """Every replica and worker does this, since each may have a data folder of its own."""
    repeat(lambda: forget_deleted(store), store.settings.erase_every)
    repeat(lambda: trim(store.settings), 60)


def forget(settings: Settings, digests: Iterable[str]) -> None:
    for digest in digests:
        shutil.rmtree(_photos(settings) / digest, ignore_errors=True)


def forget_deleted(store: Store) -> None:
    # The folders are listed before the rows are read, so that nothing new is taken for deleted.
    cached = {folder.name for folder in _photos(store.settings).glob("*")}
    base_copies = list(store.settings.cache_dir.glob("bases/*"))
    staged_lists = list(store.settings.tmp_dir.glob("*.staged"))
    with store.database.read() as session:
        for table in (ShotRow, TestPhotoRow, ReviewRow):
            cached -= set(session.scalars(select(table.digest)))
        removed_bases = set(session.scalars(select(BaseRow.id).filter_by(digest=None)))
        open_posts = session.scalars(select(PostRow.id)).all()
    # An import fills the cache before its shots have rows.
    importing = {digest for post_id in open_posts for digest in _noted_by(store.settings, post_id)}
    forget(store.settings, cached - importing)
    for path in staged_lists:
        if path.stem not in open_posts:  # Its process was killed, or it would have removed the list itself.
            path.unlink(missing_ok=True)
    for copy in base_copies:
        if copy.name in removed_bases:
            copy.unlink(missing_ok=True)


def note_staged(settings: Settings, post_id: str, digest: str) -> None:
    """Keeps the photo's cache from `forget_deleted` for as long as the post is open."""
    with suppress(OSError), staged_list(settings, post_id).open("a") as file:
        file.write(f"{digest}\n")


def staged_list(settings: Settings, post_id: str) -> Path:
    return settings.tmp_dir / f"{post_id}.staged"


def trim(settings: Settings) -> None:
    """Drop the least recently used photos until the rest fit the cap, and what crashes have left in `tmp`."""
    entries: list[tuple[float, int, str]] = []
    for folder in _photos(settings).glob("*"):
        with suppress(OSError):  # Another process may be trimming too.
            files = [file.stat() for file in folder.iterdir()]
            last_used = max((file.st_mtime for file in files), default=0)
            entries.append((last_used, sum(file.st_size for file in files), folder.name))
    total = 0
    for _, size, digest in sorted(entries, reverse=True):
        total += size
        if total > settings.cache_mb * 1e6:
            forget(settings, [digest])
    for leftover in settings.tmp_dir.glob("*"):
        with suppress(OSError):
            if leftover.stat().st_mtime < time.time() - 24 * _HOUR:
                remove = shutil.rmtree if leftover.is_dir() else Path.unlink
                remove(leftover)


def _noted_by(settings: Settings, post_id: str) -> list[str]:
    try:
        return staged_list(settings, post_id).read_text().split()
    except FileNotFoundError:  # The post is on another machine, or has just ended.
        return []


def _photos(settings: Settings) -> Path:
    return settings.cache_dir / "photos"
