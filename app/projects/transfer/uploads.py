"""Files that a client has sent ahead of its import. They wait for a day, so that an import which is cut can resume.

They have no rows, and nothing is predicted from them or trained on them.
"""

from collections.abc import Iterable
from datetime import timedelta

from sqlalchemy import select

from geoshot.app.errors import DamagedError
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ProjectRow, now
from geoshot.model.catalogue.listing import sha256_of
from geoshot.model.errors import InputError
from geoshot.model.images import open_picture

KEPT_FOR = timedelta(days=1)
_FOLDER = "uploads"


def check_image(store: Store, data: bytes) -> None:
    """The message of an error reads on from the file's name."""
    open_picture(data, 32, store.settings.max_megapixels)


def keep_upload(store: Store, project_id: str, digest: str, data: bytes) -> None:
    if sha256_of(data) != digest:
        raise InputError("The file has changed since its SHA-256 digest was taken.")
    try:
        check_image(store, data)
    except InputError as error:
        raise type(error)(f"The file {error}.") from None
    store.files.put(_key(project_id, digest), data)


def uploaded_digests(store: Store, project_id: str) -> set[str]:
    prefix = _key(project_id, "")
    return {key.removeprefix(prefix) for key, _ in store.files.listing(_FOLDER) if key.startswith(prefix)}


def read_upload(store: Store, project_id: str, digest: str) -> bytes:
    """One that is damaged is dropped, so that the client is asked for it again."""
    try:
        return store.read_checked(_key(project_id, digest), digest, "An uploaded photo")
    except DamagedError:
        drop_uploads(store, project_id, [digest])
        raise


def drop_uploads(store: Store, project_id: str, digests: Iterable[str]) -> None:
    store.files.delete(_key(project_id, digest) for digest in digests)


def sweep_uploads(store: Store) -> None:
    """Drop those that have waited too long, and those of projects that have been deleted."""
    files = list(store.files.listing(_FOLDER))  # Before the projects, so that a new one is never missed.
    if not files:
        return
    with store.database.read() as session:
        prefixes = tuple(_key(project_id, "") for project_id in session.scalars(select(ProjectRow.id)))
    too_old = now() - KEPT_FOR
    store.files.delete(key for key, written in files if written < too_old or not key.startswith(prefixes))


def _key(project_id: str, digest: str) -> str:
    return f"{_FOLDER}/{project_id}-{digest}"
