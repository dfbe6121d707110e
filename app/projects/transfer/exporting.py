"""A project's shots and test photos as a zip of class folders, with a manifest of their real names."""

import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from sqlalchemy import select

from geoshot.app.errors import DamagedError
from geoshot.app.process.background import logged
from geoshot.app.store import damage
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ClassRow, ShotRow, TestPhotoRow
from geoshot.model.catalogue.filenames import MANIFEST, NEGATIVES, TEST_PHOTOS, is_hidden, may_be_photo
from geoshot.model.catalogue.manifest import Manifest
from geoshot.model.names import name_key

_UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.I)
_LONGEST_NAME_BYTES = 180


def export_zip(store: Store, project_id: str) -> Iterator[bytes]:
    """Piece by piece, so that neither memory nor disk has to hold it. The manifest names what was damaged."""
    manifest, paths = _lay_out(store, project_id)
    pipe = _Pipe()
    with zipfile.ZipFile(pipe, "w") as archive:
        for row, path in paths.items():
            try:
                data = store.read_shot(row)
            except DamagedError:
                if _is_damaged_and_not_deleted(store, row):
                    manifest.left_out[row.id] = path
                continue
            if PurePosixPath(path).name != row.filename:
                manifest.filenames[path] = row.filename
            # Some unpackers cannot stream a stored member whose size comes after it, so deflate, at no compression.
            archive.writestr(zipfile.ZipInfo(path, row.created_at.timetuple()[:6]), data, zipfile.ZIP_DEFLATED, 0)
            yield pipe.take()
        archive.writestr(MANIFEST, manifest.model_dump_json(indent=1), zipfile.ZIP_DEFLATED)
    yield pipe.take()


def _lay_out(store: Store, project_id: str) -> tuple[Manifest, dict[ShotRow | TestPhotoRow, str]]:
    """The manifest's folders, and each photo's path in the zip."""
    with store.database.read() as session:
        classes = session.scalars(select(ClassRow).filter_by(project_id=project_id).order_by(ClassRow.key)).all()
        shots = session.scalars(select(ShotRow).filter_by(project_id=project_id).order_by(ShotRow.position)).all()
        oldest_first = select(TestPhotoRow).filter_by(project_id=project_id).order_by(TestPhotoRow.created_at)
        tests = session.scalars(oldest_first).all()
    names = _SafeNames()
    manifest = Manifest(classes={NEGATIVES: None})
    paths: dict[ShotRow | TestPhotoRow, str] = {}

    class_folders: dict[str | None, str] = {None: NEGATIVES}
    for row in classes:
        folder = class_folders[row.id] = names.folder("", row.name)
        manifest.classes[folder] = row.name
        if row.details:
            manifest.metadata[folder] = row.details
    for shot in shots:
        paths[shot] = names.file(f"{class_folders[shot.class_id]}/", shot.filename)

    label_folders = {"": f"{TEST_PHOTOS}/{NEGATIVES}"}
    for test in tests:
        if test.key not in label_folders:
            label_folders[test.key] = names.folder(f"{TEST_PHOTOS}/", test.label or "")
            manifest.test_labels[PurePosixPath(label_folders[test.key]).name] = test.label
        paths[test] = names.file(f"{label_folders[test.key]}/", test.filename)
    return manifest, paths


def _is_damaged_and_not_deleted(store: Store, row: ShotRow | TestPhotoRow) -> bool:
    """A photo that was deleted after the export began has no file either."""
    with store.database.read() as session:
        if session.get(type(row), row.id) is None:
            return False
    logged(lambda: damage.mark(store, row.project_id, [row], damaged=True))
    return True


class _SafeNames:
    """Gives paths that are safe and unused on Windows, macOS and Linux, and that the reader does not pass over."""

    def __init__(self) -> None:
        # For each path in use, the last number that was tried to tell another file from it.
        self._last_number: dict[str, int] = {}

    def folder(self, parent: str, name: str) -> str:
        return self._unused(parent + _safe(name), "")

    def file(self, parent: str, name: str) -> str:
        safe = PurePosixPath(_safe(name))
        return self._unused(parent + safe.stem, safe.suffix)

    def _unused(self, stem: str, suffix: str) -> str:
        path = stem + suffix
        wanted = name_key(path)
        while name_key(path) in self._last_number:
            self._last_number[wanted] += 1
            path = f"{stem} ({self._last_number[wanted]}){suffix}"
        self._last_number[name_key(path)] = 1
        return path


def _safe(name: str) -> str:
    shortened = name.encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")
    safe = _UNSAFE.sub("_", shortened) or "_"
    if _WINDOWS_DEVICE.fullmatch(safe) or is_hidden(safe) or not may_be_photo(PurePosixPath(safe)):
        return f"_{safe}_"
    return safe


class _Pipe(io.RawIOBase):
    """Holds what is written to it until that is taken."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, data: Any) -> int:
        self._pieces.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        data = b"".join(self._pieces)
        self._pieces.clear()
        return data
