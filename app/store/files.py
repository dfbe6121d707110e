"""Stored files: shots, review images, versions and bases, in a folder or an S3 bucket.

Keys are made of our own ids, never of a user's text.
"""

import functools
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

import obstore
from obstore.store import LocalStore, S3Store

from geoshot.app.settings import Settings
from geoshot.model.errors import InputError
from geoshot.model.files import write_atomically

# Holds the id of the database that these files belong to.
OWNER_FILE = "deployment"

# obstore's default of 30 seconds covers a whole request, which a large file on a slow link can never meet.
# A download may take as long as it needs, if it does not stall. An upload is silent until it ends, so a large one
# gets a long limit for each of its parts of 5 MB.
_WHILE_DATA_FLOWS = {"timeout": timedelta(days=1), "read_timeout": timedelta(seconds=30)}
_FOR_EACH_PART = {"timeout": timedelta(minutes=10)}
_SMALL_UPLOAD = 1_000_000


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


def has_digest(path: Path, digest: str | None) -> bool:
    """A base file is large and often asked for, so its digest is worked out again only when the file has changed."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return False
    return digest == _remembered_digest(path, status.st_size, status.st_ctime_ns)


@functools.lru_cache
def _remembered_digest(path: Path, size: int, changed_at: int) -> str:
    return file_digest(path)


class FileStore:
    def __init__(self, settings: Settings) -> None:
        url = settings.storage_url or str(settings.data_dir / "files")
        self._copies = settings.cache_dir
        self._folder = _folder_of(url)
        self.is_remote = self._folder is None
        self._store = LocalStore(self._folder) if self._folder else _bucket(url, _WHILE_DATA_FLOWS)
        self._large_uploads = self._store if self._folder else _bucket(url, _FOR_EACH_PART)

    def put(self, key: str, content: bytes | IO[bytes]) -> None:
        if self._folder:
            write_atomically(self._folder / key, content)  # obstore would not wait for the disk.
        elif isinstance(content, bytes) and len(content) < _SMALL_UPLOAD:
            self._store.put(key, content)
        else:
            self._large_uploads.put(key, content, max_concurrency=4)

    def get(self, key: str) -> bytes:
        if self._folder:
            return (self._folder / key).read_bytes()
        return self._store.get(key).bytes().to_bytes()

    def local_path(self, key: str) -> Path:
        """Where the file is on this machine. For a bucket, that is where `download` puts it."""
        return (self._folder or self._copies) / key

    def download(self, key: str) -> None:
        """Of no effect if the bucket has no such file."""
        with suppress(FileNotFoundError):
            write_atomically(self.local_path(key), self.get(key))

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


def _bucket(url: str, timeouts: Any) -> S3Store:
    """Its endpoint, region and keys come from the usual AWS_ variables."""
    plain = any(name.startswith("AWS_ENDPOINT") and value.startswith("http://") for name, value in os.environ.items())
    # By default an outage would hold each request for three minutes.
    retries = timedelta(seconds=10)
    return S3Store.from_url(
        url, client_options=timeouts | {"allow_http": plain}, retry_config={"max_retries": 4, "retry_timeout": retries}
    )
