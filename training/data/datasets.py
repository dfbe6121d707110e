"""A catalogue on disk as shots, with what cannot be used left out and reported."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from geoshot.model.box import Crop, digest_of_part
from geoshot.model.catalogue.boxes import require_inside
from geoshot.model.catalogue.contents import Entry, ReadOptions, Repeats, describe_part
from geoshot.model.catalogue.reader import read_catalogue
from geoshot.model.catalogue.sources import Source, open_source, read_photo
from geoshot.model.cores import usable_cores
from geoshot.model.errors import InputError
from geoshot.model.images import open_picture
from geoshot.model.version import Shot
from geoshot.training.progress import Progress, counted, no_progress

# A check needs no detail, and a small picture decodes quickly.
_CHECK_SIZE = 32


@dataclass(frozen=True)
class Dataset:
    """A shot's id is its path, with its box if it has one, and its label the name of its class.

    Images outside any split count as `train`.
    """

    train: list[Shot] = field(default_factory=list)
    val: list[Shot] = field(default_factory=list)
    test: list[Shot] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_file(shot: Shot, encoding: str = "utf-8") -> bytes:
    """`encoding` is that of the names in a zip, if the shot lies in one."""
    return read_photo(shot.crop.file_id if shot.crop else shot.id, encoding)


def load_dataset(
    path: Path, options: ReadOptions | None = None, progress: Progress = no_progress, with_test: bool = True
) -> Dataset:
    """From a folder or a zip, in any layout that an import takes."""
    options = options or ReadOptions()
    with open_source(path, options.encoding) as source:
        catalogue = read_catalogue(source, options)
        entries = [entry for entry in catalogue.entries if with_test or entry.split != "test"]
        labelled = [entry for entry in entries if entry.label is not None]
        if len(labelled) < len(entries):
            catalogue.notes.append(f"Photos of no class were left out: {len(entries) - len(labelled):,}")
        return _checked(path, source, labelled, catalogue.notes, progress)


def load_unlabelled(path: Path, encoding: str = "utf-8", progress: Progress = no_progress) -> list[Shot]:
    """Every readable photo of a folder or a zip, whatever its layout."""
    with open_source(path, encoding) as source:
        return _checked(path, source, [Entry(photo, None) for photo in source.photos], [], progress).train


def _checked(root: Path, source: Source, entries: list[Entry], notes: list[str], progress: Progress) -> Dataset:
    # Training images come first, so that a photo which is also in a later split is dropped from that one.
    entries = sorted(entries, key=lambda entry: entry.split in ("val", "test"))
    dataset = Dataset(notes=notes)
    repeats = Repeats()
    with ThreadPoolExecutor(usable_cores()) as pool:
        results = pool.map(partial(_digest_or_error, source), entries)
        for entry, result in zip(entries, counted(results, len(entries), progress, "Checking images"), strict=True):
            if isinstance(result, InputError):
                dataset.notes.append(f"{entry.path} {result}, and was skipped")
                continue
            shot = _shot_of(root / entry.path, entry, result)
            if repeats.is_new(shot.digest, entry.label or "", describe_part(entry.path, entry.box)):
                getattr(dataset, entry.split or "train").append(shot)
    dataset.notes.extend(repeats.notes())
    return dataset


def _shot_of(path: Path, entry: Entry, file_digest: str) -> Shot:
    crop = Crop(str(path), file_digest, entry.box) if entry.box else None
    return Shot(describe_part(path, entry.box), entry.label, digest_of_part(file_digest, entry.box), crop)


def _digest_or_error(source: Source, entry: Entry) -> str | InputError:
    try:
        data = source.read(entry.path)
        open_picture(data, _CHECK_SIZE)
    except InputError as error:
        return error
    if entry.box:
        require_inside(str(entry.path), data, [entry.box])
    return hashlib.sha256(data).hexdigest()
