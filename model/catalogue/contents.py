"""How a catalogue is to be read, and what it turns out to hold."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, Literal

from geoshot.model.box import Box
from geoshot.model.errors import InputError
from geoshot.model.names import clean_name, name_key

ClassFrom = Literal["top", "parent", "filename", "table"]
Split = Literal["train", "val", "test"]


@dataclass(frozen=True)
class ReadOptions:
    """With `keep_unlabelled`, a row whose class is empty gives a photo of no class. Otherwise it is skipped."""

    class_from: ClassFrom | None = None
    class_column: str | None = None
    encoding: str = "utf-8"
    keep_unlabelled: bool = False


@dataclass(frozen=True)
class Entry:
    """One photo, or a `box` in one. `label` is None for a photo of no class.

    Only an export has test photos, and an `original_name` for a file that it had to rename.
    """

    path: PurePosixPath
    label: str | None
    split: Split | None = None
    is_test_photo: bool = False
    original_name: str | None = None
    box: Box | None = None


@dataclass
class ListedClass:
    """`blank` has the keys of metadata whose cells are empty. `keep_empty` asks for the class even with no photo."""

    name: str
    metadata: dict[str, Any] = field(default_factory=dict)
    blank: list[str] = field(default_factory=list)
    keep_empty: bool = False


@dataclass
class Catalogue:
    """`classes` are by their `name_key`, and may include some with no photo. `notes` say what was left out."""

    class_from: ClassFrom | Literal["manifest"]
    entries: list[Entry] = field(default_factory=list)
    classes: dict[str, ListedClass] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _spellings: set[str] = field(default_factory=set, compare=False)

    def add_class(self, name: str) -> ListedClass:
        """The first spelling of a name stands for all of them."""
        name = clean_name(name)
        spelling = unicodedata.normalize("NFC", name)
        key = name_key(name)
        if key in self.classes and spelling not in self._spellings:
            self.notes.append(f"{name!r} counts as {self.classes[key].name!r}, since class names ignore letter case")
        self._spellings.add(spelling)
        return self.classes.setdefault(key, ListedClass(name))

    def add_photo(
        self, path: PurePosixPath, name: str | None, split: Split | None = None, box: Box | None = None
    ) -> None:
        try:
            label = None if name is None else self.add_class(name).name
        except InputError as error:
            self.skip(path, str(error))
        else:
            self.entries.append(Entry(path, label, split, box=box))

    def skip(self, path: PurePosixPath, reason: str) -> None:
        self.notes.append(f"{path} was skipped. {reason}")


def describe_part(path: object, box: Sequence[int] | None) -> str:
    """How a message names a photo, or a box in it."""
    return str(path) if box is None else f"{path} [{','.join(map(str, box))}]"


def differ_in_case(first: str, second: str) -> InputError:
    return InputError(
        f"{first!r} and {second!r} differ only in letter case, which class names ignore. "
        "Rename one of them, or put their photos together."
    )


class Repeats:
    """Spots a photo that comes twice."""

    def __init__(self) -> None:
        self._paths_by_label: dict[str, dict[str, str]] = defaultdict(dict)

    def is_new(self, digest: str, label: str, path: str) -> bool:
        """Whether this class has not had the photo yet."""
        paths = self._paths_by_label[digest]
        if label in paths:
            return False
        # Two rows of a table may give one file two classes.
        paths[label] = f"{path} again, as {label!r}" if path in paths.values() else path
        return True

    def notes(self) -> list[str]:
        shared = (sorted(paths.values()) for paths in self._paths_by_label.values() if len(paths) > 1)
        return sorted(f"The same photo is in several classes: {', '.join(paths)}" for paths in shared)
