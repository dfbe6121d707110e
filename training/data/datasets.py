"""A folder of images as shots, with what cannot be used left out and reported."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from geoshot.model.catalogue.folders import Entry, Listing, Repeats, read_folder, walk
from geoshot.model.cores import usable_cores
from geoshot.model.errors import InputError
from geoshot.model.images import open_picture
from geoshot.model.version import Shot
from geoshot.training.progress import Progress as Progress
from geoshot.training.progress import counted as counted
from geoshot.training.progress import no_progress as no_progress


@dataclass(frozen=True)
class Dataset:
    """A shot's id is its path and its label the name of its class. Images outside any split count as `train`."""

    train: list[Shot]
    val: list[Shot]
    test: list[Shot]
    notes: list[str]


def read_file(shot: Shot) -> bytes:
    return Path(shot.id).read_bytes()


def load_dataset(root: Path, progress: Progress = no_progress, with_test: bool = True) -> Dataset:
    return _load(root, read_folder(root), progress, with_test)


def load_unlabelled(root: Path, progress: Progress = no_progress) -> list[Shot]:
    listing = Listing([Entry(path, "", None) for path in walk(root)[0]])
    return [replace(shot, label=None) for shot in _load(root, listing, progress, True).train]


def _load(root: Path, listing: Listing, progress: Progress, with_test: bool) -> Dataset:
    entries = [entry for entry in listing.entries if with_test or entry.split != "test"]
    # Training images come first, so that a photo which is also in a later split is dropped from that one.
    entries.sort(key=lambda entry: entry.split in ("val", "test"))

    def inspect(entry: Entry) -> str | Exception:
        try:
            data = (root / entry.path).read_bytes()
            open_picture(data, 32)
        except (InputError, OSError) as error:
            return error
        return hashlib.sha256(data).hexdigest()

    dataset, repeats = Dataset([], [], [], listing.notes), Repeats()
    with ThreadPoolExecutor(usable_cores()) as pool:
        for done, (entry, result) in enumerate(zip(entries, pool.map(inspect, entries), strict=True), 1):
            if isinstance(result, Exception):
                cause = f"cannot be read ({result.strerror})" if isinstance(result, OSError) else result
                dataset.notes.append(f"{entry.path} {cause}, and was skipped")
            elif repeats.is_new(result, entry.label, str(entry.path)):
                getattr(dataset, entry.split or "train").append(Shot(str(root / entry.path), entry.label, result))
            progress("Checking images", done, len(entries))
    dataset.notes.extend(repeats.notes())
    return dataset
