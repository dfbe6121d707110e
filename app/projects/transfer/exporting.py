"""A project's shots and test photos as a zip of class folders, with a manifest of their real names."""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from sqlalchemy import select

from geoshot.app.errors import DamagedError
from geoshot.app.process.background import logged
from geoshot.app.projects.transfer.plan import PhotoRow
from geoshot.app.store import damage
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ClassRow, ShotRow, TestPhotoRow
from geoshot.model.catalogue.contents import describe_part
from geoshot.model.catalogue.filenames import BOXED_PHOTOS, MANIFEST, NEGATIVES, TEST_PHOTOS, is_hidden, may_be_photo
from geoshot.model.catalogue.manifest import ExportedBox, Manifest
from geoshot.model.names import name_key

_UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.I)
_LONGEST_NAME_BYTES = 180


def export_zip(store: Store, project_id: str) -> Iterator[bytes]:
    """Piece by piece, so that neither memory nor disk has to hold it. The manifest names what was damaged."""
    manifest, paths, labels = _lay_out(store, project_id)
    rows_by_path = defaultdict(list)
    for row, path in paths.items():
        rows_by_path[path].append(row)
    pipe = _Pipe()
    with zipfile.ZipFile(pipe, "w") as archive:
        for path, rows in rows_by_path.items():
            try:
                data = store.read_shot(rows[0])
            except DamagedError:
                for row in _damaged_and_not_deleted(store, rows):
                    manifest.left_out[row.id] = describe_part(path, row.box)
                continue
            for row in rows:
                _record(manifest, row, path, labels[row])
            member = zipfile.ZipInfo(path, rows[0].created_at.timetuple()[:6])
            # Some unpackers cannot stream a stored member whose size comes after it, so deflate, at no compression.
            archive.writestr(member, data, zipfile.ZIP_DEFLATED, 0)
            yield pipe.take()
        archive.writestr(MANIFEST, manifest.model_dump_json(indent=1), zipfile.ZIP_DEFLATED)
    yield pipe.take()


def _record(manifest: Manifest, row: PhotoRow, path: str, label: str | None) -> None:
    """Whatever its path does not say."""
    if row.crop:
        is_test_photo = isinstance(row, TestPhotoRow)
        box = ExportedBox(path=path, box=row.crop.box, label=label, filename=row.filename, is_test_photo=is_test_photo)
        manifest.boxes.append(box)
    elif PurePosixPath(path).name != row.filename:
        manifest.filenames[path] = row.filename


def _lay_out(store: Store, project_id: str) -> tuple[Manifest, dict[PhotoRow, str], dict[PhotoRow, str | None]]:
    """The manifest's folders, each photo's path in the zip, and each photo's class or label."""
    with store.database.read() as session:
        classes = session.scalars(select(ClassRow).filter_by(project_id=project_id).order_by(ClassRow.key)).all()
        shots = session.scalars(select(ShotRow).filter_by(project_id=project_id).order_by(ShotRow.position)).all()
        oldest_first = select(TestPhotoRow).filter_by(project_id=project_id).order_by(TestPhotoRow.created_at)
        tests = session.scalars(oldest_first).all()
    names = _SafeNames()
    manifest = Manifest(classes={NEGATIVES: None})
    paths: dict[PhotoRow, str] = {}
    labels: dict[PhotoRow, str | None] = {}

    class_folders: dict[str | None, str] = {None: NEGATIVES}
    for row in classes:
        folder = class_folders[row.id] = names.folder("", row.name)
        manifest.classes[folder] = row.name
        if row.details:
            manifest.metadata[folder] = row.details
    for shot in shots:
        paths[shot] = names.photo(class_folders[shot.class_id], shot)
        labels[shot] = manifest.classes[class_folders[shot.class_id]]

    label_folders = {"": f"{TEST_PHOTOS}/{NEGATIVES}"}
    for test in tests:
        if test.key not in label_folders:
            label_folders[test.key] = names.folder(f"{TEST_PHOTOS}/", test.label or "")
            manifest.test_labels[PurePosixPath(label_folders[test.key]).name] = test.label
        paths[test] = names.photo(label_folders[test.key], test)
        labels[test] = test.label
    return manifest, paths, labels


def _damaged_and_not_deleted(store: Store, rows: list[PhotoRow]) -> list[PhotoRow]:
    """A photo that was deleted after the export began has no file either."""
    with store.database.read() as session:
        damaged = [row for row in rows if session.get(type(row), row.id)]
    logged(lambda: damage.mark(store, rows[0].project_id, damaged, damaged=True))
    return damaged


class _SafeNames:
    """Gives paths that are safe and unused on Windows, macOS and Linux, and that the reader does not pass over."""

    def __init__(self) -> None:
        # For each path in use, the last number that was tried to tell another file from it.
        self._last_number: dict[str, int] = {}
        self._boxed_by_digest: dict[str, str] = {}

    def folder(self, parent: str, name: str) -> str:
        return self._unused(parent + _safe(name), "")

    def photo(self, folder: str, row: PhotoRow) -> str:
        """A photo with boxes may show several classes, so it goes in none of their folders, and comes once."""
        if row.crop is None:
            return self._file(folder, row.filename)
        if row.crop.file_digest not in self._boxed_by_digest:
            self._boxed_by_digest[row.crop.file_digest] = self._file(BOXED_PHOTOS, row.filename)
        return self._boxed_by_digest[row.crop.file_digest]

    def _file(self, folder: str, name: str) -> str:
        safe = PurePosixPath(_safe(name))
        return self._unused(f"{folder}/{safe.stem}", safe.suffix)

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
