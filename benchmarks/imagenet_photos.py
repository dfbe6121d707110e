"""How much enrolling costs the starter base on one photo of each ImageNet class.

usage: python benchmarks/imagenet_photos.py PHOTOS FOLDER CACHE_DIR

PHOTOS sort into ImageNet's order of classes, and FOLDER holds the classes to enrol.
"""

import sys
from dataclasses import replace
from pathlib import Path

from geoshot.app.offline import open_base, shots_and_tests
from geoshot.app.settings import Settings
from geoshot.model.novel import Recipe
from geoshot.training.datasets import load_unlabelled, no_progress
from geoshot.training.evaluation import TestSet, draw_episodes, summarise

if __name__ == "__main__":
    photos, folder, cache = map(Path, sys.argv[1:])
    with open_base(Settings(), "imagenet", cache) as (base, enroller):
        pool, images = shots_and_tests(base, folder, None, no_progress)
        labelled = [
            replace(shot, label=name) for shot, name in zip(load_unlabelled(photos), base.header.labels, strict=True)
        ]
        # Products that ImageNet has a name for are neither enrolled nor counted.
        names = {label.lower() for label in base.header.labels}
        tests = TestSet(base, enroller.encoder, labelled + [shot for shot in images if shot.label.lower() not in names])
        for ways, episodes in ((1, 24), (5, 14)):
            drawn = draw_episodes(pool, base, ways, 5, episodes, seed=0)
            results = summarise([tests.measure(enroller.enrol(shots, None, Recipe()).novel, shots) for shots in drawn])
            print(
                f"{ways} classes, 5 shots, {episodes} episodes:",
                *(f"{name} {value}," for name, value in results.items()),
            )
