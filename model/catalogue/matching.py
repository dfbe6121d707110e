"""Finds the photo that a table's cell names, whatever its letter case and its kind of slashes."""

import posixpath
import re
from collections import defaultdict
from pathlib import PurePosixPath
from urllib.parse import unquote

from geoshot.model.catalogue.filenames import has_photo_ending, without_photo_ending
from geoshot.model.names import name_key

type Parts = tuple[str, ...]

_BETWEEN_NAMES = re.compile(r"[,;|\n]")
_WEB_ADDRESS = re.compile(r"https?://[^?#]*", re.I)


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

    def names_in(self, cell: str) -> list[str]:
        """A web shop's export lists all of a product's photos in one cell, often as addresses."""
        names = [_without_query(name.strip()) for name in _BETWEEN_NAMES.split(cell) if name.strip()]
        if len(names) > 1 and all(map(has_photo_ending, names)) and _parts(cell) not in self._by_tail:
            return names
        return [_without_query(cell)] if cell else []

    def knows(self, cell: str) -> bool:
        """Whether any photo has a file name that is in the cell."""
        return any(_parts(name)[-1:] in self._by_tail for name in self.names_in(cell))

    def is_like_a_photo(self, cell: str) -> bool:
        """Also if that photo is missing."""
        return any(map(has_photo_ending, self.names_in(cell))) or self.knows(cell)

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


def _without_query(name: str) -> str:
    """Only the file name of an address counts. Nothing is ever fetched from it."""
    address = _WEB_ADDRESS.match(name)
    return unquote(address[0]) if address else name


def _parts(path: str) -> Parts:
    return tuple(posixpath.normpath(name_key(path).replace("\\", "/")).split("/"))
