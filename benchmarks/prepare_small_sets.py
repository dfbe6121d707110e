"""Lay out three small cases, in which training has little to go on or little to gain.

usage: python benchmarks/prepare_small_sets.py GROCERY_ALL CIFAR IMAGENET_PHOTOS OUT

Each of OUT/few, OUT/easy and OUT/textures gets a `base` of training images, and `all` classes in train and test splits.

few: 12 grocery products, three of them the base. easy: 12 unlike CIFAR-100 classes, four of them the base. textures:
grey, turned patches of 12 photos, four of them the base; training patches come from the left half and test patches
from the right.
"""

import random
import sys
from pathlib import Path

from PIL import Image
from prepare_cifar import places, subset

EASY = "bottle motorcycle skyscraper chimpanzee clock pear cockroach telephone mountain lawn_mower tiger couch"
TEXTURES = (
    "quilt paper_towel coral_reef maze radiator manhole_cover jigsaw_puzzle worm_fence chainlink_fence corn broom knot"
)


def textures(photos: Path, out: Path, draw: random.Random) -> None:
    for number, name in enumerate(TEXTURES.split()):
        photo = Image.open(next(photos.glob(f"n????????_{name}.JPEG"))).convert("L").resize((512, 384))
        for split, left, count in (("train", 0, 20), ("test", 256, 40)):
            folders = places(out, split, name, number < 4)
            for index in range(count):
                x = left + draw.randrange(128)
                y = draw.randrange(256)
                patch = photo.crop((x, y, x + 128, y + 128)).rotate(draw.uniform(0, 360), Image.Resampling.BICUBIC)
                for folder in folders:
                    patch.crop((19, 19, 109, 109)).save(folder / f"{index}.png")


if __name__ == "__main__":
    grocery, cifar, imagenet, out = map(Path, sys.argv[1:])
    draw = random.Random(1)
    products = draw.sample(sorted(path.name for path in (grocery / "train").iterdir()), 12)
    subset(grocery, products, 3, out / "few", 20, 40)
    subset(cifar, EASY.split(), 4, out / "easy", 20, 40)
    textures(imagenet, out / "textures", draw)
