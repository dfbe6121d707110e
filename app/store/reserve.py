"""Keeps some disk space in reserve, since even a deletion has to write to the database before it frees anything."""

import errno
import functools
import os
import shutil
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Concatenate

from geoshot.app.store.store import Store

_RESERVED_BYTES = 16_000_000
_PIECE_BYTES = 64_000
_POSTGRESQL_DISK_FULL = "53100"

_changing = threading.RLock()


def keep_reserve(store: Store) -> None:
    """Make it whole once there is room to spare. A PostgreSQL server has a disk of its own."""
    if store.database.is_sqlite and shutil.disk_usage(_path(store).parent).free > 2 * _RESERVED_BYTES:
        _fill(store)


def works_on_a_full_disk[**Arguments, Result](
    delete: Callable[Concatenate[Store, Arguments], Result],
) -> Callable[Concatenate[Store, Arguments], Result]:
    """If the deletion finds the disk full, it borrows the reserve and tries once more."""

    @functools.wraps(delete)
    def with_reserve(store: Store, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        try:
            return delete(store, *arguments, **options)
        except Exception as error:
            if not (store.database.is_sqlite and is_disk_full(error)):
                raise
        with _changing:
            _path(store).unlink(missing_ok=True)
            try:
                return delete(store, *arguments, **options)
            finally:
                _fill(store)  # At once, or whatever filled the disk would take this space from the next deletion.

    return with_reserve


def is_disk_full(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    cause = getattr(error, "orig", None)
    # SQLite reports a full disk as an I/O error when it cannot grow the index of its log.
    in_sqlite = getattr(cause, "sqlite_errorcode", None) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
    return in_sqlite or getattr(cause, "sqlstate", None) == _POSTGRESQL_DISK_FULL


def _fill(store: Store) -> None:
    """To its full size, or with as much as fits."""
    with _changing, suppress(OSError), _path(store).open("ab", buffering=0) as file:
        while file.tell() < _RESERVED_BYTES:
            file.write(os.urandom(_PIECE_BYTES))  # Zeros take no room on a disk that compresses.


def _path(store: Store) -> Path:
    return store.database.sqlite_file.with_name("reserve")
