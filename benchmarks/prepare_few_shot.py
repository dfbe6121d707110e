"""Split the classes of CIFAR-100 or Omniglot at random, with seed 0, for the few-shot papers' experiments.

usage: python benchmarks/prepare_few_shot.py cifar|omniglot DATASET OUT

OUT/base gets the training classes, OUT/validation the validation classes and OUT/novel the test classes.

cifar: DATASET has train and test folders of class folders. 60, 20 and 20 classes. OUT/novel/train has the shots, and
OUT/novel/test the test images of the novel and the base classes.

omniglot: DATASET has a folder for each of the 50 alphabets. 800, 400 and 423 characters. As is usual, each training
character's three quarter turns are further training classes.
"""

import random
import sys
from pathlib import Path

from PIL import Image


def in_three(classes: list[Path], base: int, validation: int) -> tuple[list[Path], list[Path], list[Path]]:
    order = random.Random(0).sample(sorted(classes), len(classes))
    return order[:base], order[base : base + validation], order[base + validation :]


def link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.symlink_to(source.resolve(), target_is_directory=True)


def cifar(dataset: Path, out: Path) -> None:
    base, validation, novel = in_three(list((dataset / "train").iterdir()), 60, 20)
    for place, classes in (("base", base), ("validation", validation), ("novel/train", novel)):
        for folder in classes:
            link(folder, out / place / folder.name)
    for folder in base + novel:
        link(dataset / "test" / folder.name, out / "novel/test" / folder.name)


def omniglot(dataset: Path, out: Path) -> None:
    parts = in_three(list(dataset.glob("*/character*")), 800, 400)
    for place, classes in zip(("base", "validation", "novel"), parts, strict=True):
        for folder in classes:
            target = out / place / f"{folder.parent.name} {folder.name}"
            link(folder, target)
            if place == "base":
                add_turned_classes(target)


def add_turned_classes(character: Path) -> None:
    for degrees in (90, 180, 270):
        turned = character.with_name(f"{character.name} at {degrees}")
        turned.mkdir()
        for drawing in character.glob("*.png"):
            Image.open(drawing).rotate(degrees).save(turned / drawing.name)


if __name__ == "__main__":
    {"cifar": cifar, "omniglot": omniglot}[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
