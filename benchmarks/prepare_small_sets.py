"""Lay out three small cases, in which training has little to go on or little to gain.

usage: python benchmarks/prepare_small_sets.py GROCERY_ALL CIFAR IMAGENET_PHOTOS OUT

Each of OUT/few, OUT/easy and OUT/textures gets a `base` of training images, and `all` classes in train and test splits.

few: 12 grocery products, three of them the base. easy: 12 unlike CIFAR-100 classes, four of them the base. textures:
grey, turned patches of 12 photos, four of them the base; training patches come from the left half and test patches
from the right.

OUT/arrows has no base, and two classes that are each other's mirror image.
"""

import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw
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


def draw_arrow(side: str, number: int) -> Image.Image:
    """Points "left" or "right", in a colour, size, place and background of its own."""
    draw = random.Random(f"{side}{number}")
    image = Image.new("RGB", (256, 256), tuple(draw.randint(170, 255) for _ in range(3)))
    x = draw.randint(105, 150)
    y = draw.randint(90, 165)
    size = draw.uniform(60, 95)
    direction = 1 if side == "right" else -1
    outline = [(-1, -0.2), (0.2, -0.2), (0.2, -0.6), (1, 0), (0.2, 0.6), (0.2, 0.2), (-1, 0.2)]
    corners = [(x + size * across * direction, y + size * down) for across, down in outline]
    ImageDraw.Draw(image).polygon(corners, tuple(draw.randint(0, 140) for _ in range(3)))
    return image


def arrows(out: Path) -> None:
    for side in ("left", "right"):
        for split, numbers in (("train", range(100, 125)), ("test", range(125, 165))):
            [folder] = places(out, split, side, in_base=False)
            for number in numbers:
                draw_arrow(side, number).save(folder / f"{number}.jpg", quality=90)


if __name__ == "__main__":
    grocery, cifar, imagenet, out = map(Path, sys.argv[1:])
    draw = random.Random(1)
    products = draw.sample(sorted(path.name for path in (grocery / "train").iterdir()), 12)
    subset(grocery, products, 3, out / "few", 20, 40)
    subset(cifar, EASY.split(), 4, out / "easy", 20, 40)
    textures(imagenet, out / "textures", draw)
    arrows(out / "arrows")
