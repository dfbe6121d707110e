"""The shots and scenes of `objects.py`. The `dev` split draws both from the training photos alone."""

import csv
import io
import random
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from PIL import Image

from geoshot.model.box import Box
from geoshot.model.images import upright_size

SHOTS = 5
# A scene of pasted photos has this many cells across and down, each a square of this side.
_GRIDS = ((2, 2), (3, 2))
_CELL = 400


@dataclass(frozen=True)
class Example:
    """A shot. With no box, it is the whole photo."""

    label: str
    data: bytes
    box: Box | None


@dataclass(frozen=True)
class Scene:
    data: bytes
    objects: list[tuple[str, Box]]


@dataclass(frozen=True)
class ObjectSet:
    """`scenes` are by the name of their kind."""

    shots: list[Example]
    scenes: dict[str, list[Scene]]


def cards(folder: Path, split: str, seed: int, most_scenes: int) -> ObjectSet:
    def read(part):
        by_photo = defaultdict(list)
        with (folder / f"{part}_labels.csv").open() as table:
            for row in csv.DictReader(table):
                box = Box(*(int(row[edge]) for edge in ("xmin", "ymin", "xmax", "ymax")))
                by_photo[row["filename"]].append((row["class"], box))
        return [_scene(folder / part / name, objects) for name, objects in sorted(by_photo.items())]

    return _boxed_set("Cards", read("train"), read("test") if split == "test" else None, seed, most_scenes)


def blood_cells(folder: Path, split: str, seed: int, most_scenes: int) -> ObjectSet:
    def read_scene(name):
        objects = []
        for found in ElementTree.parse(folder / "Annotations" / f"{name}.xml").iter("object"):
            box = Box(*(int(found.findtext(f"bndbox/{edge}")) for edge in ("xmin", "ymin", "xmax", "ymax")))
            objects.append((found.findtext("name"), box))
        return _scene(folder / "JPEGImages" / f"{name}.jpg", objects)

    def read(part):
        return [read_scene(name) for name in (folder / f"ImageSets/Main/{part}.txt").read_text().split()]

    return _boxed_set("Blood cells", read("train"), read("test") if split == "test" else None, seed, most_scenes)


def groceries(folder: Path, split: str, seed: int, most_scenes: int, products: int) -> ObjectSet:
    """Taught from whole photos. An object is a pasted photo, which may show one carton or a heap of apples."""

    def read(part):
        by_product = defaultdict(list)
        for line in (folder / f"{part}.txt").read_text().splitlines():
            path = folder / line.partition(",")[0]
            by_product[path.parent.name].append(path)
        return by_product

    draw = random.Random(seed)
    training = read("train")
    names = draw.sample(sorted(training), products)
    chosen = {name: draw.sample(training[name], SHOTS) for name in names}
    source = read("test") if split == "test" else training
    pool = {name: [path for path in source[name] if path not in chosen[name]] for name in names}
    shots = [Example(name, path.read_bytes(), None) for name in names for path in chosen[name]]
    apart = [_pasted(pool, draw, touching=False) for _ in range(most_scenes // 2)]
    touching = [_pasted(pool, draw, touching=True) for _ in range(most_scenes // 2)]
    return ObjectSet(shots, {"Groceries, apart": apart, "Groceries, edge to edge": touching})


def empty_scenes(folder: Path, count: int) -> list[Scene]:
    paths = random.Random(0).sample(sorted(folder.glob("*.JPEG")), count)
    return [Scene(path.read_bytes(), []) for path in paths]


def _scene(path, objects):
    """A few published boxes are empty, or end a pixel outside their photo."""
    data = path.read_bytes()
    width, height = upright_size(data)
    inside = [
        (label, box._replace(right=min(box.right, width), bottom=min(box.bottom, height))) for label, box in objects
    ]
    return Scene(data, [(label, box) for label, box in inside if box.width > 0 and box.height > 0])


def _boxed_set(name, training, testing, seed, most_scenes):
    """With `testing` None, the scenes are training photos that gave no shot."""
    draw = random.Random(seed)
    by_label = defaultdict(list)
    for scene in training:
        for label, box in scene.objects:
            by_label[label].append(Example(label, scene.data, box))
    shots = [shot for label in sorted(by_label) for shot in draw.sample(by_label[label], SHOTS)]
    taught = {shot.data for shot in shots}
    scenes = testing or [scene for scene in training if scene.data not in taught]
    return ObjectSet(shots, {name: draw.sample(scenes, min(most_scenes, len(scenes)))})


def _pasted(pool, draw, touching):
    """Photos of different products: one filling each cell, or two to five of any size on a plain ground."""
    across, down = draw.choice(_GRIDS)
    cells = [(column * _CELL, row * _CELL) for column in range(across) for row in range(down)]
    if not touching:
        cells = draw.sample(cells, draw.randint(2, min(5, len(cells))))
    ground = tuple(draw.randint(90, 240) for _ in range(3))
    canvas = Image.new("RGB", (across * _CELL, down * _CELL), ground)
    objects = []
    for (left, top), name in zip(cells, draw.sample(sorted(pool), len(cells)), strict=True):
        photo = Image.open(draw.choice(pool[name]))
        if touching:
            photo = photo.resize((_CELL, _CELL))
        else:
            scale = _CELL * draw.uniform(0.55, 0.9) / max(photo.size)
            photo = photo.resize((round(scale * photo.width), round(scale * photo.height)))
            left += draw.randint(0, _CELL - photo.width)
            top += draw.randint(0, _CELL - photo.height)
        canvas.paste(photo, (left, top))
        objects.append((name, Box(left, top, left + photo.width, top + photo.height)))
    file = io.BytesIO()
    canvas.save(file, "JPEG", quality=92)
    return Scene(file.getvalue(), objects)
