"""Lay out the Grocery Store data set as class folders of links.

usage: python benchmarks/prepare_grocery.py GroceryStoreDataset OUT

OUT/all has the 81 classes in train and test splits, and OUT/base the training images of the 41 even class ids.
"""

import sys
from pathlib import Path


def prepare(dataset: Path, out: Path) -> None:
    for split in ("train", "test"):
        for line in (dataset / f"{split}.txt").read_text().splitlines():
            path, class_id, _ = line.split(", ")
            photo = (dataset / path).resolve()
            in_base = split == "train" and int(class_id) % 2 == 0
            for folder in [out / "all" / split] + [out / "base"] * in_base:
                link = folder / photo.parent.name / photo.name
                link.parent.mkdir(parents=True, exist_ok=True)
                link.unlink(missing_ok=True)
                link.symlink_to(photo)


if __name__ == "__main__":
    prepare(Path(sys.argv[1], "dataset"), Path(sys.argv[2]))
