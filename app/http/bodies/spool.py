"""Where a request's body waits until its images have been decoded."""

import io
import mmap
import tempfile
import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, ClassVar, Self

from geoshot.app.uploads import Upload

# For all requests together. It holds an image of the largest default size, even as base64.
MEMORY_BYTES = 128_000_000


@dataclass
class Part:
    """Where one file lies in a spool."""

    filename: str
    start: int
    size: int = 0


class Spool:
    """Keeps a body in memory, so that predictions need no disk. It moves to a file in `folder` when memory runs out.

    Write to it and close it on the event loop. Once it is written, any thread may read it.
    """

    _in_memory: ClassVar[int] = 0  # The bytes that all spools hold there.

    def __init__(self, folder: Path) -> None:
        self.size = 0
        self._folder = folder
        self._file: IO[bytes] = io.BytesIO()
        self._reading = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if isinstance(self._file, io.BytesIO):
            Spool._in_memory -= self.size
        self._file.close()

    def write(self, data: bytes) -> None:
        if isinstance(self._file, io.BytesIO):
            if Spool._in_memory + len(data) <= MEMORY_BYTES:
                Spool._in_memory += len(data)
            else:
                self._move_to_disk(self._file.getvalue())
        self.size += len(data)
        self._file.write(data)

    def contents(self) -> memoryview:
        """All that was written, without a copy of it."""
        if isinstance(self._file, io.BytesIO):
            return memoryview(self._file.getvalue())
        self._file.flush()
        return memoryview(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))

    def uploads(self, parts: list[Part]) -> list[Upload]:
        return [Upload(part.filename, part.size, partial(self._read, part)) for part in parts]

    def _read(self, part: Part) -> bytes:
        with self._reading:
            self._file.seek(part.start)
            return self._file.read(part.size)

    def _move_to_disk(self, written: bytes) -> None:
        self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115 - `__exit__` closes it
        Spool._in_memory -= self.size
        self._file.write(written)
