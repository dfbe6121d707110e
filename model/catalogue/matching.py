"""Finds the photo that a table's cell names, whatever its letter case and its kind of slashes."""

import posixpath
from collections import defaultdict
from pathlib import PurePosixPath

from geoshot.model.catalogue.filenames import without_photo_ending
from geoshot.model.names import name_key

type Parts = tuple[str, ...]


class PhotoFinder:
    """With `endings` false, it finds `007.jpg` for the cell `007`."""

    def __init__(self, photos: list[PurePosixPath], endings: bool = True) -> None:
        self._by_path: dict[Parts, list[PurePosixPath]] = defaultdict(list)
        self._by_tail: dict[Parts, list[PurePosixPath]] = defaultdict(list)
        self._folders: set[str] = set()
        for photo in photos:
            parts = _parts(str(photo) if endings else without_photo_ending(str(photo)))
            self._by_path[parts].append(photo)
            self._folders.update(parts[:-1])
            for start in range(len(parts)):
                self._by_tail[parts[start:]].append(photo)

    def knows(self, cell: str) -> bool:
        """Whether any photo has the file name that the cell ends with."""
        return _parts(cell)[-1:] in self._by_tail

    def find(self, cell: str, folder: PurePosixPath) -> list[PurePosixPath]:
        """For a table that lies in `folder`. Several photos mean that the cell is ambiguous."""
        found = self._by_path.get(_parts(f"{folder}/{cell}")) or self._by_end_of_path(_parts(cell))
        if len(found) > 1:
            found = [photo for photo in found if photo.is_relative_to(folder)] or found
        if len(found) > 1:
            found = [photo for photo in found if cell.endswith(photo.name)] or found
        return found

    def _by_end_of_path(self, parts: Parts) -> list[PurePosixPath]:
        """A path from another machine starts with folders that are not here. One that is here has to match."""
        while parts and parts not in self._by_tail and parts[0] not in self._folders:
            parts = parts[1:]
        return self._by_tail.get(parts, [])


def _parts(path: str) -> Parts:
    return tuple(posixpath.normpath(name_key(path).replace("\\", "/")).split("/"))
