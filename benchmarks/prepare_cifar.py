"""Lay out CIFAR-100 for the class-incremental protocol, as class folders of links.

usage: python benchmarks/prepare_cifar.py CIFAR OUT [TRAIN_PER_CLASS] [TEST_PER_CLASS]

CIFAR has train and test folders of class folders. OUT/base gets the first 60 classes, and OUT/all all 100.
"""

import sys
from pathlib import Path


def places(out: Path, split: str, name: str, in_base: bool) -> list[Path]:
    """Makes the folders that a class's images of this split go in."""
    folders = [out / "all" / split / name]
    if in_base and split == "train":
        folders.append(out / "base" / name)
    for folder in folders:
        folder.mkdir(parents=True)
    return folders


def subset(dataset: Path, names: list[str], base: int, out: Path, train: int = 500, test: int = 100) -> None:
    """The first `base` of the names are the base's classes. Each class gets `train` and `test` images."""
    for number, name in enumerate(names):
        for split, count in (("train", train), ("test", test)):
            for folder in places(out, split, name, number < base):
                for photo in sorted((dataset / split / name).iterdir())[:count]:
                    (folder / photo.name).symlink_to(photo.resolve())


if __name__ == "__main__":
    dataset, out = map(Path, sys.argv[1:3])
    subset(dataset, sorted(path.name for path in (dataset / "train").iterdir()), 60, out, *map(int, sys.argv[3:]))
