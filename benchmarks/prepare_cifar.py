"""Lay out CIFAR-100 for the class-incremental protocol, as class folders of links.

usage: python benchmarks/prepare_cifar.py CIFAR OUT [TRAIN_PER_CLASS] [TEST_PER_CLASS]

CIFAR has train and test folders of class folders. OUT/base gets the first 60 classes, and OUT/all all 100.
"""

import sys
from pathlib import Path


def prepare(dataset: Path, out: Path, train: int = 500, test: int = 100) -> None:
    for split, count in (("train", train), ("test", test)):
        for number, folder in enumerate(sorted((dataset / split).iterdir())):
            for root in [out / "all" / split] + [out / "base"] * (split == "train" and number < 60):
                (root / folder.name).mkdir(parents=True)
                for photo in sorted(folder.iterdir())[:count]:
                    (root / folder.name / photo.name).symlink_to(photo.resolve())


if __name__ == "__main__":
    prepare(Path(sys.argv[1]), Path(sys.argv[2]), *map(int, sys.argv[3:]))
