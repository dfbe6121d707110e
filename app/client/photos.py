"""Photos as callers give them, made into the files of a form."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from geoshot.app.process.terminal import as_text

type Photo = str | os.PathLike[str] | bytes | IO[bytes]
# Left, top, right and bottom, in pixels of the upright photo.
type Edges = Sequence[float]

_FILES_PER_REQUEST = 64
_BYTES_PER_REQUEST = 200_000_000


class File(NamedTuple):
    name: str
    data: bytes


def as_file(photo: Photo) -> File:
    if isinstance(photo, bytes):
        return File("photo", photo)
    if isinstance(photo, str | os.PathLike):
        return File(as_text(Path(photo).name), Path(photo).read_bytes())
    return File(as_text(Path(str(getattr(photo, "name", "photo"))).name), photo.read())


def as_files(photos: Photo | Iterable[Photo]) -> Iterator[File]:
    """A lone path or file counts as one photo, although Python could iterate over it."""
    if isinstance(photos, str | os.PathLike | bytes) or hasattr(photos, "read"):
        return iter([as_file(photos)])  # type: ignore[arg-type]
    return map(as_file, photos)


def as_form(files: Iterable[File]) -> list[tuple[str, File]]:
    return [("files", file) for file in files]


def as_parameter(boxes: Iterable[Edges]) -> list[str]:
    return [",".join(map(str, box)) for box in boxes]


def in_requests[Item](files: Iterable[Item], size_of: Callable[[Item], int], boxes: int = 0) -> Iterator[list[Item]]:
    """In batches that are well within a server's default limits, where each of a file's `boxes` counts as an image."""
    most_files = max(1, _FILES_PER_REQUEST // max(1, boxes))
    batch: list[Item] = []
    size = 0
    for file in files:
        if batch and (len(batch) == most_files or size + size_of(file) > _BYTES_PER_REQUEST):
            yield batch
            batch = []
            size = 0
        batch.append(file)
        size += size_of(file)
    if batch:
        yield batch
