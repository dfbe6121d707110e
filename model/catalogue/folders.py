"""The one reader of class folders, on disk or in a zip."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from geoshot.model.errors import InputError
from geoshot.model.names import clean_name, name_key

# The two extras of an export. The folder is hidden, so that training does not take the negatives for a class.
MANIFEST, NEGATIVES = "geoshot-manifest.json", ".negatives"

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "validation"), "val"
)
_CLUTTER = {"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}
# Anything else is tried as an image, since photos often have a wrong extension or none.
_NOT_PHOTOS = {".txt", ".md", ".csv", ".tsv", ".json", ".xml", ".yaml", ".yml", ".xmp", ".aae", ".mov", ".mp4", ".zip"}


@dataclass(frozen=True)
class Entry:
    path: PurePosixPath
    label: str
    split: str | None


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def is_clutter(path: PurePosixPath) -> bool:
    """What file managers, cameras and data set authors leave beside the photos."""
    hidden = any(part.startswith(".") or part.lower() in _CLUTTER for part in path.parts)
    return hidden or path.name in ("README", "LICENSE") or path.suffix.lower() in _NOT_PHOTOS


def walk(root: Path) -> tuple[list[PurePosixPath], list[PurePosixPath]]:
    """The files under `root`, and its empty folders, without clutter. Links are followed, but not in circles."""
    files: list[PurePosixPath] = []
    empty: list[PurePosixPath] = []

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read the folder {error.filename}: {error.strerror}.")

    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder)
        relative = PurePosixPath(here.relative_to(root).as_posix())
        above = {(root / parent).resolve() for parent in (relative, *relative.parents)}
        folders[:] = [n for n in folders if not is_clutter(relative / n / "x") and (here / n).resolve() not in above]
        found = [relative / name for name in names if not is_clutter(relative / name)]
        files += found
        if not found and not folders:
            empty.append(relative)
    return sorted(files), sorted(empty)


def read_folder(root: Path) -> Listing:
    files, empty = walk(root)
    listing = sort_into_classes(files)
    if not listing.entries:
        raise InputError(f"{root} has no class folders with images. Put each class's images in a sub-folder of it.")
    listing.notes += [f"{folder} has no images" for folder in empty]
    return listing


def sort_into_classes(paths: Iterable[PurePosixPath]) -> Listing:
    """A file's class is its outermost folder, after any wrapping folders and any train, val or test folder."""
    files = sorted(path for path in paths if not is_clutter(path))
    depth = 0
    while _is_wrapper(files, depth):
        depth += 1
    outer = {name.lower() for name in _folders_at(files, depth)}
    has_splits = outer <= _SPLITS.keys() and bool(_folders_at(files, depth + 1))
    listing, spellings = Listing(), dict[str, str]()
    for path in files:
        folders = path.parts[depth + has_splits : -1]
        try:
            if not folders:
                raise InputError("It is in no class folder.")
            label = clean_name(folders[0])
        except InputError as error:
            listing.notes.append(f"{str(path)!r} was skipped. {error}")
            continue
        split = _SPLITS[path.parts[depth].lower()] if has_splits else None
        listing.entries.append(Entry(path, spellings.setdefault(name_key(label), label), split))
    return listing


def _is_wrapper(files: list[PurePosixPath], depth: int) -> bool:
    """A lone folder that holds folders. With images of its own and just one sub-folder, it is a class instead."""
    outer, inner = _folders_at(files, depth), _folders_at(files, depth + 1)
    if len(outer) != 1 or outer.pop().lower() in _SPLITS:
        return False
    return len(inner) > any(len(path.parts) == depth + 2 for path in files)


def _folders_at(files: list[PurePosixPath], depth: int) -> set[str]:
    return {path.parts[depth] for path in files if len(path.parts) > depth + 1}


class Repeats:
    """Spots a photo that comes twice."""

    def __init__(self) -> None:
        self._seen: dict[str, dict[str, str]] = defaultdict(dict)

    def is_new(self, digest: str, label: str, path: str) -> bool:
        """Whether this class has not had the photo yet."""
        places = self._seen[digest]
        return places.setdefault(label, path) == path

    def notes(self) -> list[str]:
        shared = (sorted(places.values()) for places in self._seen.values() if len(places) > 1)
        return sorted(f"The same photo is in several classes: {', '.join(paths)}" for paths in shared)
