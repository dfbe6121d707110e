"""Stored files: shots, review images, versions and bases, in a folder or an S3 bucket.

Keys are made of our own ids, never of a user's text.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import IO
from urllib.parse import unquote, urlsplit

import obstore
from obstore.store import LocalStore, S3Store

from geoshot.app.settings import Settings
from geoshot.model.errors import InputError
from geoshot.model.files import write_atomically

# Holds the id of the database that these files belong to.
OWNER_FILE = "deployment"


def shot_file(shot_id: str) -> str:
    return f"shots/{shot_id}"


def review_file(review_id: str) -> str:
    return f"reviews/{review_id}"


def version_file(attempt: str) -> str:
    return f"versions/{attempt}"


def base_file(base_id: str) -> str:
    return f"bases/{base_id}"


def post_marker(post_id: str) -> str:
    return f"posts/{post_id}"


def is_partial(key: str) -> bool:
    """What a crash leaves of a file that was being written to a folder."""
    return key.endswith(".partial")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class FileStore:
    def __init__(self, settings: Settings) -> None:
        url = settings.storage_url or str(settings.data_dir / "files")
        self._copies, self._folder = settings.cache_dir, _folder_of(url)
        self.is_remote = self._folder is None
        self._store = LocalStore(self._folder) if self._folder else _bucket(url)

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
        if self._folder:
            for key in keys:
                (self._folder / key).unlink(missing_ok=True)
        elif keys := list(keys):
            self._store.delete(keys)

    def listing(self, folder: str) -> Iterator[tuple[str, datetime]]:
        for batch in obstore.list(self._store, folder):
            yield from ((item["path"], item["last_modified"]) for item in batch)


def _folder_of(url: str) -> Path | None:
    if url.startswith("s3://"):
        return None
    if "://" in url and not url.startswith("file://"):
        raise InputError("The storage URL must be s3://bucket/prefix or a folder.")
    folder = Path(unquote(urlsplit(url).path) if "://" in url else url).resolve()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _bucket(url: str) -> S3Store:
    """Its endpoint, region and keys come from the usual AWS_ variables."""
    plain = any(name.startswith("AWS_ENDPOINT") and value.startswith("http://") for name, value in os.environ.items())
    # By default an outage would hold each request for three minutes.
    retries = timedelta(seconds=10)
    return S3Store.from_url(
        url, client_options={"allow_http": plain}, retry_config={"max_retries": 4, "retry_timeout": retries}
    )
