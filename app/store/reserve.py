"""Keeps some disk space in reserve, since even a deletion has to write to the database before it frees anything."""

import errno
import functools
import os
import shutil
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Concatenate

from geoshot.app.store.store import Store
from geoshot.model.files import write_atomically

_RESERVED_BYTES = 16_000_000
_POSTGRESQL_DISK_FULL = "53100"


def keep_reserve(store: Store) -> None:
    """Make it anew once there is room to spare. A PostgreSQL server has a disk of its own."""
    if not store.database.is_sqlite or _path(store).exists():
        return
    if shutil.disk_usage(_path(store).parent).free > 2 * _RESERVED_BYTES:
        write_atomically(_path(store), os.urandom(_RESERVED_BYTES))  # Zeros take no room on a disk that compresses.


def works_on_a_full_disk[**Arguments, Result](
    delete: Callable[Concatenate[Store, Arguments], Result],
) -> Callable[Concatenate[Store, Arguments], Result]:
    """If the deletion finds the disk full, give up the reserve and try it once more."""

    @functools.wraps(delete)
    def with_reserve(store: Store, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        try:
            return delete(store, *arguments, **options)
        except Exception as error:
            if not is_disk_full(error):
                raise
        _path(store).unlink(missing_ok=True)
        return delete(store, *arguments, **options)

    return with_reserve


def is_disk_full(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    cause = getattr(error, "orig", None)
    # SQLite reports a full disk as an I/O error when it cannot grow the index of its log.
    in_sqlite = getattr(cause, "sqlite_errorcode", None) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
    return in_sqlite or getattr(cause, "sqlstate", None) == _POSTGRESQL_DISK_FULL


def _path(store: Store) -> Path:
    return store.database.sqlite_file.with_name("reserve")
