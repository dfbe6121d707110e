"""The paths on a command line: images to read, and files to write."""

import os
from pathlib import Path

from geoshot.app.process.terminal import note
from geoshot.model.catalogue.contents import ReadOptions
from geoshot.model.errors import InputError
from geoshot.training.data.datasets import Dataset, load_dataset
from geoshot.training.progress import Progress


def load_with_notes(path: Path, reading: ReadOptions, progress: Progress, with_test: bool = True) -> Dataset:
    """Tells the user of each file that is left out."""
    data = load_dataset(path, reading, progress, with_test)
    for line in data.notes:
        note(line)
    return data


def check_writable(path: Path) -> None:
    """So that a command fails before its long work, and not after it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write to {path.parent}.")
