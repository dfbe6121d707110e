"""Copies everything that lasts from one store to an empty one, while the first is in use.

A backup is a data folder, so one copy serves to back up, to restore, and to move between SQLite and PostgreSQL.
"""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import select

from geoshot.app.settings import Settings
from geoshot.app.store.files import base_file, review_file, shot_file
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ProjectRow, Table
from geoshot.model.errors import InputError

# These describe one deployment at one moment, and would mislead another.
_LEFT_OUT = ("deployment", "logins", "posts", "trash", "workers")
_PASSES = 50
_TRANSFERS = 8

type Rows = dict[str, list[dict[str, Any]]]


@dataclass(frozen=True)
class Copied:
    """`damaged` are files that the source has lost, or that do not match their digest."""

    projects: int
    shots: int
    damaged: list[str]

    def summary(self) -> str:
        """Damage is an error, so that a scheduled backup does not pass over it."""
        text = f"Copied {self.projects:,} projects with {self.shots:,} shots"
        if self.damaged:
            raise InputError(f"{text}, but {len(self.damaged)} files are lost or damaged: {', '.join(self.damaged)}")
        return f"{text}."


def back_up(settings: Settings, folder: Path) -> Copied:
    if not settings.has_database:
        raise InputError(f"There is nothing to back up in {settings.data_dir}. See --data-dir and --database-url.")
    with _opened(settings) as source, _opened(_in_folder(settings, folder)) as target:
        return copy(source, target)


def restore(settings: Settings, folder: Path) -> Copied:
    if not (folder / "geoshot.db").is_file():
        raise InputError(f"{folder} is no backup: it has no geoshot.db.")
    with tempfile.TemporaryDirectory() as scratch:
        for file in folder.glob("geoshot.db*"):  # Opening migrates a database, and the backup must stay as it is.
            shutil.copyfile(file, Path(scratch, file.name))
        reading = _in_folder(settings, Path(scratch)).model_copy(update={"storage_url": str(folder / "files")})
        with _opened(reading) as source, _opened(settings) as target:
            return copy(source, target)


def copy(source: Store, target: Store) -> Copied:
    """The rows of one moment, and their files. Rows go last, so a copy that was cut short can be run again."""
    with target.database.read() as session:
        if session.scalar(select(ProjectRow.id)):
            raise InputError("The destination holds projects already. Give a new folder, or an empty database.")
    intact: dict[str, bool] = {}
    missing: set[str] = set()
    for _ in range(_PASSES):
        rows = _read_rows(source)
        wanted = _files_of(rows)
        with ThreadPoolExecutor(_TRANSFERS) as pool:
            keys = list(wanted.keys() - intact.keys())
            results = dict(zip(keys, pool.map(partial(_copy_file, source, target, wanted), keys), strict=True))
        intact |= {key: result for key, result in results.items() if result is not None}
        # A file that is gone was deleted since the rows were read, unless later rows still want it.
        missing_before = missing
        missing = wanted.keys() - intact.keys()
        if missing <= missing_before:
            break
    else:
        raise InputError("Shots are being deleted faster than they can be copied. Try again later.")
    target.files.delete(intact.keys() - wanted.keys())
    with target.database.write() as session:
        for name, values in rows.items():
            if values:
                session.execute(Table.metadata.tables[name].insert(), values)
    return Copied(len(rows["projects"]), len(rows["shots"]), sorted(key for key in wanted if not intact.get(key)))


def _read_rows(source: Store) -> Rows:
    """Each table comes after those that it refers to."""
    with source.database.read() as session:
        tables = (table for table in Table.metadata.sorted_tables if table.name not in _LEFT_OUT)
        rows = {table.name: [dict(row) for row in session.execute(select(table)).mappings()] for table in tables}
    if not rows["projects"]:
        raise InputError("The source holds no project. If it is a backup, it was cut short.")
    return rows


def _files_of(rows: Rows) -> dict[str, str | None]:
    """With the digest of each, where that is known."""
    photos = rows["shots"] + rows["test_photos"]
    return (
        {version["file"]: version["digest"] for version in rows["versions"] if version["file"]}
        | {base_file(base["id"]): base["digest"] for base in rows["bases"] if base["digest"]}
        | {shot_file(photo["file_id"] or photo["id"]): photo["file_digest"] or photo["digest"] for photo in photos}
        | {review_file(review["id"]): review["digest"] for review in rows["reviews"]}
    )


def _copy_file(source: Store, target: Store, digests: dict[str, str | None], key: str) -> bool | None:
    """Whether it is intact, or None if it is not there."""
    try:
        data = source.files.get(key)
    except FileNotFoundError:
        return None
    target.files.put(key, data)
    return digests[key] in (None, hashlib.sha256(data).hexdigest())


def _in_folder(settings: Settings, folder: Path) -> Settings:
    return settings.model_copy(update={"data_dir": folder, "database_url": None, "storage_url": None})


@contextmanager
def _opened(settings: Settings) -> Iterator[Store]:
    store = Store.open(settings)
    try:
        yield store
    finally:
        store.database.engine.dispose()  # SQLite then folds its log into the one file.
