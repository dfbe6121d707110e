"""A catalogue with each photo's digest in place of its bytes. A client sends one, to learn which files to upload."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from geoshot.model.box import Box
from geoshot.model.catalogue.contents import Catalogue, ListedClass, describe_part
from geoshot.model.errors import InputError

SHA256_PATTERN = "^[0-9a-f]{64}$"
_READERS = 4


class ListedPhoto(Struct, frozen=True, forbid_unknown_fields=True):
    """`sha256` is None for a file that cannot be read, or that is no image. A file comes once for each of its boxes."""

    path: str
    filename: str
    label: str | None
    sha256: Annotated[str, Meta(pattern=SHA256_PATTERN, max_length=64)] | None
    is_test_photo: bool = False
    box: Box | None = None

    @property
    def name(self) -> str:
        return describe_part(self.path, self.box)


class Listing(Struct, frozen=True, forbid_unknown_fields=True):
    class_from: str
    photos: list[ListedPhoto]
    classes: list[ListedClass]
    notes: list[str]

    def with_unreadable(self, causes: dict[str, str]) -> "Listing":
        """`causes` are by digest, and read on from a file's name."""
        photos = []
        notes = list(self.notes)
        for photo in self.photos:
            if photo.sha256 in causes:
                notes.append(_skipped(photo.path, causes[photo.sha256]))
                photo = replace(photo, sha256=None)
            photos.append(photo)
        return replace(self, photos=photos, notes=list(dict.fromkeys(notes)))


def by_file(photos: Iterable[ListedPhoto]) -> dict[str, list[ListedPhoto]]:
    """Those that can be read, by their files' digests."""
    groups = defaultdict(list)
    for photo in photos:
        if photo.sha256:
            groups[photo.sha256].append(photo)
    return groups


def sha256_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def list_catalogue(catalogue: Catalogue, digest_of: Callable[[PurePosixPath], str]) -> Listing:
    """`digest_of` is called from several threads, and raises `InputError` for a file that it cannot read."""

    def attempt(path: PurePosixPath) -> str | InputError:
        try:
            return digest_of(path)
        except InputError as error:
            return error

    paths = list(dict.fromkeys(entry.path for entry in catalogue.entries))
    with ThreadPoolExecutor(_READERS) as pool:
        digests = dict(zip(paths, pool.map(attempt, paths), strict=True))
    notes = list(catalogue.notes)
    notes += [_skipped(str(path), str(digest)) for path, digest in digests.items() if isinstance(digest, InputError)]
    photos = []
    for entry in catalogue.entries:
        digest = digests[entry.path]
        photo = ListedPhoto(
            path=_encodable(str(entry.path)),
            filename=_encodable(entry.original_name or entry.path.name),
            label=entry.label,
            sha256=digest if isinstance(digest, str) else None,
            is_test_photo=entry.is_test_photo,
            box=entry.box,
        )
        photos.append(photo)
    return Listing(catalogue.class_from, photos, list(catalogue.classes.values()), list(map(_encodable, notes)))


def _skipped(path: str, cause: str) -> str:
    return f"{path} {cause}, and was skipped"


def _encodable(text: str) -> str:
    """A name on disk may be bytes that are not UTF-8, which JSON cannot carry."""
    return text.encode(errors="backslashreplace").decode()
