"""Everything that lasts: the database and the stored files. A file is checked against its digest when it is read."""

import hashlib
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Protocol

from obstore.exceptions import BaseError as StorageError
from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from geoshot.app.errors import DamagedError, NotFoundError
from geoshot.app.settings import Settings
from geoshot.app.store.database import Database
from geoshot.app.store.files import OWNER_FILE, FileStore, base_file, has_digest, shot_file
from geoshot.app.store.tables import BaseRow, DeploymentRow
from geoshot.model.base import Base, read_base
from geoshot.model.box import Crop
from geoshot.model.errors import InputError


class Photo(Protocol):
    """A shot or a test photo."""

    @property
    def id(self) -> str: ...

    @property
    def digest(self) -> str: ...

    @property
    def crop(self) -> Crop | None: ...


def file_of(photo: Photo) -> str:
    return shot_file(photo.crop.file_id if photo.crop else photo.id)


def file_digest_of(photo: Photo) -> str:
    return photo.crop.file_digest if photo.crop else photo.digest


@dataclass(frozen=True)
class Store:
    settings: Settings
    database: Database
    files: FileStore

    @classmethod
    def open(cls, settings: Settings, longest_stall: float = 60) -> Store:
        # Shots are the user's own photos, so other accounts on the machine stay out.
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (settings.cache_dir, settings.tmp_dir):
            folder.mkdir(mode=0o700, exist_ok=True)
        try:
            store = cls(settings, Database(settings.database, longest_stall), FileStore(settings))
            with store.database.alone("schema"):
                store.database.migrate()
                store._bind()
        except OperationalError as error:
            raise InputError(f"Cannot use the database: {str(error.orig).splitlines()[0]}") from None
        except StorageError as error:
            raise InputError(f"Cannot use the file store: {str(error).splitlines()[0]}") from None
        return store

    def base(self, base_id: str, session: Session | None = None) -> Base:
        """A caller that holds a lock gives its `session`, as all other connections may be waiting for that lock."""
        with nullcontext(session) if session else self.database.read() as reader:
            row = reader.get_one(BaseRow, base_id)
        path = self.files.local_path(base_file(base_id))
        if self.files.is_remote and not has_digest(path, row.digest):
            self.files.download(base_file(base_id))
        if not has_digest(path, row.digest):
            raise self._damaged(f"The base {row.name!r}")
        return read_base(path)

    def read_checked(self, key: str, digest: str | None, subject: str) -> bytes:
        """With `digest` None, only a file that is missing counts as damaged."""
        try:
            data = self.files.get(key)
        except FileNotFoundError:
            raise self._damaged(subject) from None
        if digest not in (None, hashlib.sha256(data).hexdigest()):
            raise self._damaged(subject)
        return data

    def read_shot(self, photo: Photo) -> bytes:
        """The whole original, also for a box."""
        return self.read_checked(file_of(photo), file_digest_of(photo), f"The photo {photo.id}")

    def is_intact(self, photo: Photo) -> bool:
        try:
            self.read_shot(photo)
        except DamagedError:
            return False
        return True

    def read_photo(self, key: str) -> bytes:
        """For a request, which may race with the photo's deletion."""
        try:
            return self.files.get(key)
        except FileNotFoundError:
            raise NotFoundError("The image is no longer stored.") from None

    def _damaged(self, subject: str) -> DamagedError:
        # This raises if the whole store is missing, as when a disk is not mounted. That is an outage, not damage.
        self.files.get(OWNER_FILE)
        return DamagedError(f"{subject} has lost its file, or the file is damaged. See `geoshot check`.")

    def _bind(self) -> None:
        """Rows and files belong together. Apart, shots would be lost to other replicas, or tidied away as leftovers."""
        with self.database.write() as session:
            deployment = session.scalar(select(DeploymentRow)) or session.merge(DeploymentRow())
        try:
            owner = self.files.get(OWNER_FILE).decode(errors="replace")
        except FileNotFoundError:
            owner = None
        if owner == deployment.id and deployment.bound:
            return
        where = self.settings.storage_url or self.settings.data_dir / "files"
        is_new = owner in (None, deployment.id) and not deployment.bound
        if not is_new and not self._holds_our_bases():
            if owner is None:
                raise InputError(
                    f"This database's files are not in {where}. All replicas and workers need the same --storage-url."
                )
            raise InputError(f"The files in {where} belong to another database. See --database-url and --storage-url.")
        self.files.put(OWNER_FILE, deployment.id.encode())
        with self.database.write() as session:
            session.get_one(DeploymentRow, deployment.id).bound = True

    def _holds_our_bases(self) -> bool:
        """Then the store is ours after all, and it is only its owner file that was lost or damaged."""
        with self.database.read() as session:
            ours = {base_file(base_id) for base_id in session.scalars(select(BaseRow.id))}
        return any(key in ours for key, _ in self.files.listing("bases"))
