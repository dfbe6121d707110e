"""geoshot and its peers on the same episodes.

usage: python benchmarks/accuracy.py FOLDER --base FILE|imagenet|none --cases 5x1 5x5 [--episodes N] [--cache-dir DIR]

FOLDER has train and test splits. The peers use the base's backbone as it was pretrained, frozen, and all training
images of the base classes. A case CLASSESxSHOTSxEPISODES has its own number of episodes.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from geoshot.app.cli.offline.work import open_base, shots_and_tests
from geoshot.app.settings import Settings
from geoshot.model.names import name_key
from geoshot.model.networks.backbones import arrays_of, load_pretrained, split
from geoshot.model.vectors import unit
from geoshot.model.version import Recipe
from geoshot.training.data.datasets import load_unlabelled, no_progress
from geoshot.training.evaluation.episodes import TestSet, draw_episodes, summarise


def class_means(features, labels, queries):
    names = np.unique(labels)
    means = unit(np.stack([features[labels == name].mean(0) for name in names]))
    return names[(queries @ means.T).argmax(1)]


def nearest_neighbour(features, labels, queries):
    return labels[(queries @ features.T).argmax(1)]


def logistic_regression(features, labels, queries):
    model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=300))
    return model.fit(features, labels).predict(queries)


class Peers:
    def __init__(self, base, encoder, pool, tests):
        backbone = base.header.backbone
        self.encoder, self.tests = encoder, tests
        self.top = encoder.runtime.open_top(arrays_of(split(*load_pretrained(backbone.name, backbone.image_size)).top))
        self.queries = encoder.runtime.top_features(tests.activations, self.top)
        self.base_shots = [shot for shot in pool if name_key(shot.label) in tests.base_names]
        self.base_features = self.features(self.base_shots)

    def features(self, shots):
        rows = [self.encoder.runtime.top_features(row[None], self.top)[0] for row in self.encoder.encode(shots)]
        return np.reshape(rows, (len(shots), self.queries.shape[1]))

    def measure(self, shots):
        features = np.concatenate([self.base_features, self.features(shots)])
        labels = np.array([name_key(shot.label) for shot in self.base_shots + shots])
        peers = (class_means, nearest_neighbour, logistic_regression)
        return {peer.__name__: self.tests.accuracies(peer(features, labels, self.queries), shots) for peer in peers}


def fed_in_parts(enroller, shots, part_of):
    """The result of one job for each part, in order."""
    parts, novel, so_far = [part_of(index) for index in range(len(shots))], None, []
    for part in sorted(set(parts)):
        so_far += [shot for shot, own in zip(shots, parts, strict=True) if own == part]
        novel = enroller.enrol(so_far, novel, Recipe()).novel
    return novel


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--base", required=True)
    parser.add_argument("--cases", nargs="+", required=True)
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--unrelated", type=Path, help="photos that should all be called unknown")
    parser.add_argument("--cache-dir", type=Path)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--published", action="store_true", help="also run the method as published")
    parser.add_argument("--shot-by-shot", action="store_true", help="also post one shot of each class at a time")
    parser.add_argument("--classes-per-job", type=int, help="also post this many classes at a time")
    options = parser.parse_args()

    with open_base(Settings(), options.base, options.cache_dir) as (base, enroller):
        pool, images = shots_and_tests(base, options.folder, None, no_progress)
        tests = TestSet(
            base, enroller.encoder, images + (load_unlabelled(options.unrelated) if options.unrelated else [])
        )
        peers = None if options.no_peers else Peers(base, enroller.encoder, pool, tests)
        for case in options.cases:
            ways, count, episodes, *_ = (*map(int, case.split("x")), options.episodes)
            results = {}
            for shots in draw_episodes(pool, base, ways, count, episodes, seed=0):
                versions = {"geoshot": enroller.enrol(shots, None, Recipe()).novel}
                if options.published:
                    versions["published"] = enroller.enrol(shots, None, Recipe(method="published")).novel
                if options.shot_by_shot:
                    versions["shot_by_shot"] = fed_in_parts(enroller, shots, lambda index, k=count: index % k)
                if size := options.classes_per_job:
                    versions["in_rounds"] = fed_in_parts(enroller, shots, lambda index, n=count * size: index // n)
                measured = {name: tests.measure(novel, shots) for name, novel in versions.items()}
                for name, metrics in (measured | (peers.measure(shots) if peers else {})).items():
                    results.setdefault(name, []).append(metrics)
            print(f"{ways} classes, {count} shots, {episodes} episodes, {tests.runtime.report.precision}")
            for name, metrics in results.items():
                print(
                    f"  {name}:", ", ".join(f"{key} {value}" for key, value in summarise(metrics).items()), flush=True
                )


if __name__ == "__main__":
    main()
