"""All of a project's shots as a zip of class folders, and back."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Any

from pydantic import BaseModel, ValidationError
from sqlalchemy import select

from geoshot.app.projects import catalogue
from geoshot.app.store.files import shot_file
from geoshot.app.store.staging import Staged, Staging
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ClassRow, ShotRow
from geoshot.app.uploads import Limit, printable
from geoshot.model.catalogue.folders import MANIFEST, NEGATIVES, Repeats, is_clutter, sort_into_classes
from geoshot.model.cores import usable_cores
from geoshot.model.errors import InputError, LimitError
from geoshot.model.images import open_picture
from geoshot.model.names import clean_name, name_key

_UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.I)
_UTF8_FLAG = 0x800
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError, OSError)


class Manifest(BaseModel):
    """The real name of each folder (None for the negatives), and of each file that had to be renamed."""

    format: int = 1
    classes: dict[str, str | None]
    filenames: dict[str, str] = {}


@dataclass(frozen=True)
class Member:
    info: zipfile.ZipInfo
    path: str
    class_name: str | None
    filename: str


@dataclass(frozen=True)
class Imported:
    added: catalogue.Added
    notes: list[str]


def export_zip(store: Store, project_id: str) -> Iterator[bytes]:
    """Piece by piece, so that neither memory nor disk has to hold it."""
    with store.database.read() as session:
        classes = list(session.scalars(select(ClassRow).filter_by(project_id=project_id).order_by(ClassRow.key)))
        shots = list(session.scalars(select(ShotRow).filter_by(project_id=project_id).order_by(ShotRow.position)))
    taken: dict[str, int] = {}
    folders = {row.id: _free_name("", row.name, taken) for row in classes} | {None: NEGATIVES}
    manifest = Manifest(classes={folders[row.id]: row.name for row in classes} | {NEGATIVES: None})
    pipe = _Pipe()
    with zipfile.ZipFile(pipe, "w") as archive:
        for shot in shots:
            try:
                data = store.files.get(shot_file(shot.id))
            except FileNotFoundError:
                with store.database.read() as session:
                    if session.get(ShotRow, shot.id) is None:  # Deleted since the export began.
                        continue
                raise
            path = _free_name(f"{folders[shot.class_id]}/", shot.filename, taken)
            if PurePosixPath(path).name != shot.filename:
                manifest.filenames[path] = shot.filename
            # Some unpackers cannot stream a stored member whose size comes after it, so deflate, at no compression.
            archive.writestr(zipfile.ZipInfo(path, shot.created_at.timetuple()[:6]), data, zipfile.ZIP_DEFLATED, 0)
            yield pipe.take()
        archive.writestr(MANIFEST, manifest.model_dump_json(indent=1), zipfile.ZIP_DEFLATED)
    yield pipe.take()


def import_zip(
    store: Store,
    project_id: str,
    file: IO[bytes],
    prepare: Callable[[list[Staged]], None],
    progress: Callable[[int, int], None],
) -> Imported:
    """Unreadable images are skipped and reported; the rest become shots together. Nothing is unpacked by name."""
    settings, size = store.settings, Limit.megabytes(store.settings, "max_image_mb")
    try:
        archive = zipfile.ZipFile(file)
    except _UNREADABLE as error:
        raise InputError(f"The upload is not a zip file, or is incomplete ({error}).") from None
    members, empty_classes, notes = _list_members(archive, size)
    most = settings.max_import_images
    Limit(most, f"is over the limit of {most:,} images (GEOSHOT_MAX_IMPORT_IMAGES)").check(len(members), "The zip")
    Limit.megabytes(settings, "max_import_mb").check(sum(m.info.file_size for m in members), "The unpacked zip")

    def stage(member: Member) -> Staged | str:
        try:
            data = _unpack(archive, member.info, size)
            open_picture(data, 32, settings.max_megapixels)
        except InputError as error:
            return f"{member.path} {error}, and was skipped"
        return area.stage(member.class_name, member.filename, data)

    staged, repeats = list[Staged](), Repeats()
    with Staging(store) as area, ThreadPoolExecutor(usable_cores()) as pool:
        for start in range(0, len(members), 64):
            some, before = members[start : start + 64], len(staged)
            for member, result in zip(some, list(pool.map(stage, some)), strict=True):
                if isinstance(result, str):
                    notes.append(result)
                else:
                    staged.append(result)
                    repeats.is_new(result.digest, name_key(result.class_name or ""), member.path)
            prepare(staged[before:])
            progress(start + len(some), len(members))
        if not staged and not empty_classes:
            raise InputError(" ".join(["The zip has no readable image in a class folder.", *notes[:3]]))
        return Imported(catalogue.add_shots(area, project_id, staged, empty_classes), notes + repeats.notes())


def _list_members(archive: zipfile.ZipFile, size: Limit) -> tuple[list[Member], list[str], list[str]]:
    """The images, the classes that have none, and notes on what is left out."""
    files = {_path_of(info): info for info in archive.infolist() if not info.filename.endswith(("/", "\\"))}
    notes = [f"{str(path)!r} points outside the zip, and was skipped" for path in files if ".." in path.parts]
    manifests = [path for path in files if path.name == MANIFEST and not is_clutter(path.parent / "x")]
    if not manifests:
        listing = sort_into_classes(files)
        members = [Member(files[e.path], str(e.path), e.label, printable(e.path.name)) for e in listing.entries]
        return members, [], notes + listing.notes
    try:
        manifest = Manifest.model_validate_json(_unpack(archive, files[manifests[0]], size).decode("utf-8-sig"))
    except ValidationError, InputError, UnicodeDecodeError:
        raise InputError(f"{MANIFEST} is damaged. Remove it to name the classes after their folders.") from None
    if manifest.format > 1:
        raise InputError(f"{MANIFEST} has format {manifest.format}, which needs a newer geoshot.")
    # A file manager may have changed the case or the normal form of the paths.
    names = {name_key(folder): name for folder, name in manifest.classes.items()}
    filenames = {name_key(path): name for path, name in manifest.filenames.items()}
    members, root = [], manifests[0].parent
    for path, info in files.items():
        parts = path.relative_to(root).parts if path.is_relative_to(root) else ()
        if len(parts) > 1 and not is_clutter(PurePosixPath(*parts[name_key(parts[0]) in names :])):
            name, filename = (
                names.get(name_key(parts[0]), parts[0]),
                filenames.get(name_key("/".join(parts)), path.name),
            )
            members.append(Member(info, str(path), name and clean_name(name), printable(filename)))
        elif not is_clutter(path):
            notes.append(f"{str(path)!r} was skipped. It is in no class folder.")
    used = {member.class_name for member in members}
    return members, [name for name in names.values() if name and name not in used], notes


def _path_of(info: zipfile.ZipInfo) -> PurePosixPath:
    name = info.filename
    if not info.flag_bits & _UTF8_FLAG:
        # macOS writes UTF-8 without saying so, and zipfile then reads it as the DOS code page.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return PurePosixPath(name.replace("\\", "/").lstrip("/"))


def _unpack(archive: zipfile.ZipFile, info: zipfile.ZipInfo, size: Limit) -> bytes:
    if info.file_size > size.most:
        raise LimitError(size.message)
    # zipfile bounds what it inflates by the size asked for with these two methods only.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError("is packed with a method other than Deflate")
    try:
        with archive.open(info) as member:
            return member.read(info.file_size)
    except _UNREADABLE as error:
        raise InputError(
            "is protected by a password" if info.flag_bits & 1 else f"cannot be unpacked ({error})"
        ) from None


def _free_name(folder: str, name: str, taken: dict[str, int]) -> str:
    """A path that is safe and unused on Windows, macOS and Linux, and that no reader takes for clutter."""
    safe = _UNSAFE.sub("_", name.encode()[:180].decode(errors="ignore")) or "_"
    if _WINDOWS_DEVICE.fullmatch(safe) or is_clutter(PurePosixPath(safe)):
        safe = f"_{safe}_"
    stem, suffix = (PurePosixPath(safe).stem, PurePosixPath(safe).suffix) if folder else (safe, "")
    path, first = folder + safe, name_key(folder + safe)
    while name_key(path) in taken:
        taken[first] += 1
        path = f"{folder}{stem} ({taken[first]}){suffix}"
    taken[name_key(path)] = 1
    return path


class _Pipe(io.RawIOBase):
    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, data: Any) -> int:
        self._pieces.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)
