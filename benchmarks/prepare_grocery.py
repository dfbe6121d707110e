"""Lay out the Grocery Store data set as class folders of links.

usage: python benchmarks/prepare_grocery.py GroceryStoreDataset OUT CACHE_DIR

OUT/test is for reporting, and OUT/dev for every choice. Each has:

  all/train, all/test   the 81 products
  base                  the training photos of the 41 even class ids
  packs                 each product's pack shot
  packaged.txt          the names of the 31 cartons and tubs

OUT/dev uses no test photo. The training photos come in runs of near copies, so a random split of them flatters every
method. Each product's photos are clustered instead, and whole clusters are held out, along with `val.txt`.
"""

import csv
import hashlib
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.cluster import AgglomerativeClustering

from geoshot.app.cli.offline.bases import open_base
from geoshot.app.settings import Settings
from geoshot.model.version import Shot

PHOTOS_PER_CLUSTER = 4
LEAST_TRAINING_SHARE = 0.42


def read_split(dataset, split):
    """Each product's photos, by its name."""
    photos = defaultdict(list)
    for line in (dataset / f"{split}.txt").read_text().splitlines():
        path = dataset / line.split(", ")[0]
        photos[path.parent.name].append(path)
    return photos


def link(photos, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for photo in photos:
        # The splits number their files alike.
        (folder / f"{len(list(folder.iterdir())):03}-{photo.name}").symlink_to(photo.resolve())


def split_by_cluster(photos, encoder, top, random):
    """Photos to train on, and the rest."""
    shots = [Shot(str(path), None, hashlib.sha256(path.read_bytes()).hexdigest()) for path in photos]
    [features] = encoder.features(shots, [top])
    count = max(2, len(photos) // PHOTOS_PER_CLUSTER)
    clusters = AgglomerativeClustering(count).fit_predict(features)
    train = []
    for cluster in random.permutation(count)[:-1]:
        if len(train) < max(5, LEAST_TRAINING_SHARE * len(photos)):
            train += [photo for photo, own in zip(photos, clusters, strict=True) if own == cluster]
    return train, [photo for photo in photos if photo not in train]


def prepare(dataset, out, base, encoder):
    top = encoder.runtime.open_top(base.arrays("top"))
    train = read_split(dataset, "train")
    val = read_split(dataset, "val")
    test = read_split(dataset, "test")
    with (dataset / "classes.csv").open() as file:
        products = [(name, int(number), pack) for name, number, _, _, pack, _ in list(csv.reader(file))[1:]]
    random = np.random.default_rng(0)
    for name, number, pack in products:
        dev_train, dev_test = split_by_cluster(train[name], encoder, top, random)
        for part, own_train, own_test in (("test", train[name], test[name]), ("dev", dev_train, dev_test + val[name])):
            link(own_train, out / part / "all" / "train" / name)
            link(own_test, out / part / "all" / "test" / name)
            link([dataset / pack.lstrip("/")], out / part / "packs" / name)
            if number % 2 == 0:
                link(own_train, out / part / "base" / name)
    for part in ("test", "dev"):
        (out / part / "packaged.txt").write_text("\n".join(name for name, _, pack in products if "Packages" in pack))


if __name__ == "__main__":
    source, out, cache = map(Path, sys.argv[1:])
    with open_base(Settings(), "none", cache) as (base, enroller):
        prepare(source / "dataset", out, base, enroller.encoder)
