"""Everything that lasts: the database and the stored files."""

from contextlib import nullcontext
from dataclasses import dataclass

from obstore.exceptions import BaseError as StorageError
from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from geoshot.app.errors import NotFoundError
from geoshot.app.settings import Settings
from geoshot.app.store.database import Database
from geoshot.app.store.files import OWNER_FILE, FileStore, base_file, file_digest, shot_file
from geoshot.app.store.tables import BaseRow, DeploymentRow
from geoshot.model.base import Base, read_base
from geoshot.model.errors import InputError
from geoshot.model.version import Shot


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
        path = self.files.local_path(base_file(base_id))
        if self.files.is_remote:  # A cached copy may be damaged where only its digest would show it.
            with nullcontext(session) if session else self.database.read() as reader:
                digest = reader.get_one(BaseRow, base_id).digest
            if file_digest(path) != digest:
                self.files.local_path(base_file(base_id), fresh=True)
        return read_base(path)

    def read_photo(self, key: str) -> bytes:
        """For a request, which may race with the photo's deletion."""
        try:
            return self.files.get(key)
        except FileNotFoundError:
            raise NotFoundError("The image is no longer stored.") from None

    def read_shot(self, shot: Shot) -> bytes:
        return self.files.get(shot_file(shot.id))

    def _bind(self) -> None:
        """Rows and files belong together. Apart, shots would be lost to other replicas, or tidied away as leftovers."""
        with self.database.write() as session:
            deployment = session.scalar(select(DeploymentRow)) or session.merge(DeploymentRow())
        try:
            owner = self.files.get(OWNER_FILE).decode()
        except FileNotFoundError:
            owner = None
        where = self.settings.storage_url or self.settings.data_dir / "files"
        if owner not in (None, deployment.id):
            raise InputError(f"The files in {where} belong to another database. See --database-url and --storage-url.")
        if deployment.bound and owner is None:
            raise InputError(
                f"This database's files are not in {where}. All replicas and workers need the same --storage-url."
            )
        if not deployment.bound:
            self.files.put(OWNER_FILE, deployment.id.encode())
            with self.database.write() as session:
                session.get_one(DeploymentRow, deployment.id).bound = True
