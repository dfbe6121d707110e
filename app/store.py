"""Everything that lasts: the database and the stored files."""

from dataclasses import dataclass

from geoshot.app.database import Database
from geoshot.app.errors import not_found
from geoshot.app.settings import Settings
from geoshot.app.storage import Storage, base_file, shot_file
from geoshot.model.base import Base, read_base
from geoshot.model.errors import InputError
from geoshot.model.novel import Shot


@dataclass(frozen=True)
class Store:
    settings: Settings
    database: Database
    files: Storage

    @classmethod
    def open(cls, settings: Settings) -> "Store":
        # Shots are the user's own photos, so other accounts on the machine stay out.
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (settings.data_dir / "files", settings.cache_dir, settings.tmp_dir):
            folder.mkdir(mode=0o700, exist_ok=True)
        database = Database(settings.database)
        database.migrate()
        return cls(settings, database, Storage(settings))

    def base(self, base_id: str) -> Base:
        try:
            return read_base(self.files.local_path(base_file(base_id)))
        except InputError:  # A cached copy may be damaged.
            return read_base(self.files.local_path(base_file(base_id), fresh=True))

    def read_photo(self, key: str) -> bytes:
        """For a request, which may race with the photo's deletion."""
        try:
            return self.files.get(key)
        except FileNotFoundError:
            raise not_found("The image is no longer stored.") from None

    def read_shot(self, shot: Shot) -> bytes:
        return self.files.get(shot_file(shot.id))
