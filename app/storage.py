"""Stored files: shots, review images, versions and bases, in a folder or an S3 bucket.

Keys are made of our own ids, never of a user's text.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import IO

import obstore
from obstore.store import LocalStore, from_url

from geoshot.app.settings import Settings
from geoshot.model.files import write_atomically


def shot_file(shot_id: str) -> str:
    return f"shots/{shot_id}"


def review_file(review_id: str) -> str:
    return f"reviews/{review_id}"


def version_file(attempt: str) -> str:
    return f"versions/{attempt}"


def base_file(base_id: str) -> str:
    return f"bases/{base_id}"


class Storage:
    def __init__(self, settings: Settings) -> None:
        url = settings.storage_url or str(settings.data_dir / "files")
        self._copies = settings.cache_dir
        self._store = from_url(url) if "://" in url else LocalStore(Path(url).resolve(), mkdir=True)
        self._folder = self._store.prefix if isinstance(self._store, LocalStore) else None

    def put(self, key: str, content: bytes | IO[bytes]) -> None:
        if self._folder:
            write_atomically(self._folder / key, content)  # obstore would not wait for the disk.
        else:
            self._store.put(key, content)

    def get(self, key: str) -> bytes:
        if self._folder:
            return (self._folder / key).read_bytes()
        return self._store.get(key).bytes().to_bytes()

    def local_path(self, key: str, fresh: bool = False) -> Path:
        """The file on this machine: itself, or a cached copy that is fetched again if `fresh`."""
        if self._folder:
            return self._folder / key
        if fresh or not (self._copies / key).exists():
            write_atomically(self._copies / key, self.get(key))
        return self._copies / key

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            with suppress(FileNotFoundError):
                self._store.delete(key)

    def listing(self, folder: str) -> Iterator[tuple[str, datetime]]:
        for batch in obstore.list(self._store, folder):
            yield from ((item["path"], item["last_modified"]) for item in batch)
