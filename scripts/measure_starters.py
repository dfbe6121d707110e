"""Measures what `training/stage1/starter.py` assumes of each starter network before a project has shots of its own.

usage: python scripts/measure_starters.py CLASSES EVERYDAY_PHOTOS CACHE_DIR

CLASSES has a folder of photos for each product, such as `dev/all/test` from benchmarks/prepare_grocery.py.
EVERYDAY_PHOTOS show ImageNet's classes, and their names start with the class's WordNet id.
"""

import sys
from pathlib import Path

import numpy as np
from timm.data.imagenet_info import ImageNetInfo

from geoshot.app.cli.offline.bases import open_base
from geoshot.app.settings import Settings
from geoshot.model.centres import class_centres
from geoshot.model.scoring.initial import cohesions_of
from geoshot.model.starters import STARTER_BACKBONES
from geoshot.model.vectors import log_sum_exp
from geoshot.training.data.datasets import load_dataset, load_unlabelled

# The share of the everyday photos that may count as near so large a catalogue.
NEAR_SHARE = 0.04
# The share of them that may be left without a label.
UNKNOWN_SHARE = 0.01
PHOTOS_PER_CLASS = 8


def likeliest_scale(scores, columns):
    scales = np.arange(10, 300)
    own = scores[np.arange(len(columns)), columns]
    return scales[np.argmin([(log_sum_exp(scale * scores)[:, 0] - scale * own).sum() for scale in scales])]


def measure(base, enroller, products, everyday):
    encoder = enroller.encoder
    top = encoder.runtime.open_top(base.arrays("top"))
    names, labels = np.unique([shot.label for shot in products], return_inverse=True)
    random = np.random.default_rng(0)
    rows = np.concatenate(
        [random.permutation(np.flatnonzero(labels == n))[:PHOTOS_PER_CLASS] for n in range(len(names))]
    )
    [product_features] = encoder.features([products[row] for row in rows], [top])
    [everyday_features] = encoder.features(everyday, [top])
    nearness = (everyday_features @ class_centres(product_features, labels[rows]).T).max(1)
    scores = everyday_features @ enroller.base_classes.weights.T
    ids = ImageNetInfo().label_names()
    columns = [ids.index(Path(shot.id).name.partition("_")[0]) for shot in everyday]
    return {
        "scale": likeliest_scale(scores, columns),
        "threshold": np.quantile(scores.max(1), UNKNOWN_SHARE),
        "cohesion": np.nanmean(cohesions_of(product_features, labels[rows])),
        "near": np.quantile(nearness, 1 - NEAR_SHARE),
        "everyday accuracy": np.mean(scores.argmax(1) == columns),
    }


if __name__ == "__main__":
    classes, photos, cache = map(Path, sys.argv[1:])
    for backbone in STARTER_BACKBONES:
        with open_base(Settings(backbone=backbone), "imagenet", cache) as (base, enroller):
            figures = measure(base, enroller, load_dataset(classes).train, load_unlabelled(photos))
        print(backbone, *(f"{name}={value:.3g}" for name, value in figures.items()))
