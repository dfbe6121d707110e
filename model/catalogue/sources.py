"""The files of a catalogue, in a folder or in a zip. Nothing in a zip is ever unpacked under its own name."""

import os
import threading
import zipfile
import zlib
from abc import ABC, abstractmethod
from contextlib import ExitStack
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple, Self

from geoshot.model.catalogue.filenames import is_hidden, may_be_photo
from geoshot.model.catalogue.zip_names import name_of, open_zip
from geoshot.model.errors import InputError

_PASSWORD_FLAG = 0x1
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError, OSError)


class Stamp(NamedTuple):
    """`text` changes when a file does. `changed_at` is when that last happened, or 0 if the text relies on no clock."""

    text: str
    changed_at: float


class Source(ABC):
    """`files` leave out hidden ones. `name` is that of the folder that holds them, if there is one."""

    files: list[PurePosixPath]
    notes: list[str]
    name: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def photos(self) -> list[PurePosixPath]:
        return [path for path in self.files if may_be_photo(path)]

    @abstractmethod
    def read(self, path: PurePosixPath) -> bytes:
        """Threads may call it at once. The message of an error reads on from the file's name."""

    @abstractmethod
    def size(self, path: PurePosixPath) -> int:
        """In bytes, without reading it."""

    @abstractmethod
    def stamp(self, path: PurePosixPath) -> Stamp:
        """Without reading it."""

    @abstractmethod
    def close(self) -> None: ...


class FolderSource(Source):
    """Links are followed, but not in circles."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.name = root.resolve().name
        self.files = []
        self.notes = []
        self._walk(PurePosixPath(), {root.resolve()})
        self.files.sort()

    def read(self, path: PurePosixPath) -> bytes:
        try:
            return (self._root / path).read_bytes()
        except OSError as error:
            raise _unreadable(error) from None

    def size(self, path: PurePosixPath) -> int:
        return self._status(path).st_size

    def stamp(self, path: PurePosixPath) -> Stamp:
        # A copy can keep a file's time of modification, but not the time at which its status changed.
        status = self._status(path)
        return Stamp(f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}", status.st_ctime)

    def close(self) -> None:
        """A folder holds nothing open."""

    def _status(self, path: PurePosixPath) -> os.stat_result:
        try:
            return (self._root / path).stat()
        except OSError as error:
            raise _unreadable(error) from None

    def _walk(self, folder: PurePosixPath, ancestors: set[Path]) -> None:
        try:
            with os.scandir(self._root / folder) as found:
                visible = [item for item in found if not is_hidden(item.name)]
        except OSError as error:
            raise InputError(f"Cannot read the folder {error.filename}: {error.strerror}.") from None
        if not visible and folder.parts:
            self.notes.append(f"{folder} has no images")
        for item in visible:
            if not item.is_dir():
                self.files.append(folder / item.name)
                continue
            target = Path(item).resolve()
            if target not in ancestors:
                self._walk(folder / item.name, ancestors | {target})


class ZipSource(Source):
    """`encoding` is that of the names which the zip does not mark as UTF-8. Closing it closes `file`."""

    def __init__(self, file: IO[bytes], encoding: str = "utf-8", subject: str = "The upload") -> None:
        self._file = file
        try:
            self._archive = open_zip(file)
        except _ZIP_ERRORS as error:
            raise InputError(f"{subject} is not a zip file, or is incomplete ({error}).") from None
        self._reading = threading.Lock()
        self._members: dict[PurePosixPath, zipfile.ZipInfo] = {}
        self.notes = []
        for member in self._archive.infolist():
            self._add(member, encoding)
        self.files = list(self._members)

    def read(self, path: PurePosixPath) -> bytes:
        member = self._members[path]
        if member.flag_bits & _PASSWORD_FLAG:
            raise InputError("is protected by a password")
        # Only with these two methods does zipfile inflate no more than it is asked for.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError("is packed with a method other than Deflate")
        try:
            with self._reading, self._archive.open(member) as file:
                return file.read(member.file_size)
        except _ZIP_ERRORS as error:
            raise InputError(f"cannot be unpacked ({error})") from None

    def size(self, path: PurePosixPath) -> int:
        return self._members[path].file_size

    def stamp(self, path: PurePosixPath) -> Stamp:
        member = self._members[path]
        return Stamp(f"{member.file_size}-{member.CRC}-{member.date_time}", 0)

    def close(self) -> None:
        self._file.close()

    def _add(self, member: zipfile.ZipInfo, encoding: str) -> None:
        name = name_of(member, encoding).replace("\\", "/")
        path = PurePosixPath(name.lstrip("/"))
        if name.endswith("/") or not path.parts:
            return
        if ".." in path.parts:
            self.notes.append(f"{path} points outside the zip, and was skipped")
        elif path in self._members:
            self.notes.append(f"{path} is in the zip twice, and the earlier one was skipped")
            self._members[path] = member
        elif not any(map(is_hidden, path.parts)):
            self._members[path] = member


def open_source(path: Path, encoding: str = "utf-8") -> Source:
    if not path.exists():
        raise InputError(f"There is no folder or zip {path}.")
    if path.is_dir():
        return FolderSource(path)
    with ExitStack() as on_failure:
        source = ZipSource(on_failure.enter_context(path.open("rb")), encoding, str(path))
        on_failure.pop_all()
    return source


def read_photo(path: str, encoding: str = "utf-8") -> bytes:
    """The bytes of a file, whose path may lead into a zip, as in `photos.zip/cat/1.jpg`."""
    whole = Path(path)
    archive = next((parent for parent in whole.parents if parent.is_file()), None)
    if archive is None:
        return whole.read_bytes()
    source = _opened_zip(archive, encoding, archive.stat().st_mtime_ns, os.getpid())
    return source.read(PurePosixPath(whole.relative_to(archive).as_posix()))


@lru_cache(maxsize=4)
def _opened_zip(path: Path, encoding: str, modified: int, process: int) -> Source:
    """The last two only tell cached zips apart: a forked process must not share its place in the file."""
    return open_source(path, encoding)


def _unreadable(error: OSError) -> InputError:
    return InputError(f"cannot be read ({error.strerror})")
