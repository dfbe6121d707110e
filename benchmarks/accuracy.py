"""geoshot and its peers on the same episodes.

usage: python benchmarks/accuracy.py FOLDER --base FILE|imagenet|none --cases 5x1 5x5 [--episodes N] [--cache-dir DIR]

FOLDER has train and test splits. The peers use the base's backbone as it was pretrained, frozen, and all training
images of the base classes. A case CLASSESxSHOTSxEPISODES has its own number of episodes.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from geoshot.app.cli.offline.bases import open_base
from geoshot.app.cli.offline.run_evaluate import EvaluationImages, shots_and_tests
from geoshot.app.settings import Settings
from geoshot.model.centres import class_centres
from geoshot.model.names import name_key
from geoshot.model.networks.backbones import arrays_of, load_pretrained, split
from geoshot.model.version import Recipe
from geoshot.training.evaluation.episodes import draw_episodes, run_episodes, sample_of_each_class
from geoshot.training.evaluation.measuring import TestSet
from geoshot.training.evaluation.metrics import describe


def class_means(features, labels, queries):
    names, numbers = np.unique(labels, return_inverse=True)
    return names[(queries @ class_centres(features, numbers).T).argmax(1)]


def nearest_neighbour(features, labels, queries):
    return labels[(queries @ features.T).argmax(1)]


def logistic_regression(features, labels, queries):
    model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=300))
    return model.fit(features, labels).predict(queries)


class Peers:
    def __init__(self, base, pool, tests):
        backbone = base.header.backbone
        pretrained = split(*load_pretrained(backbone.name, backbone.image_size))
        self.tests = tests
        self.top = tests.runtime.open_top(arrays_of(pretrained.top))
        self.queries = tests.runtime.top_features(tests.activations, self.top)
        self.base_shots = [shot for shot in pool if name_key(shot.label) in tests.base_names]
        self.base_features = self.features(self.base_shots) if self.base_shots else self.queries[:0]

    def features(self, shots):
        [features] = self.tests.encoder.features(shots, [self.top])
        return features

    def measure(self, shots):
        features = np.concatenate([self.base_features, self.features(shots)])
        labels = np.array([name_key(shot.label) for shot in self.base_shots + shots])
        for peer in (class_means, nearest_neighbour, logistic_regression):
            yield peer.__name__, self.tests.accuracies(peer(features, labels, self.queries), shots)


def enrol_in_jobs(enroller, shots, job_numbers):
    """The last version, where each shot is posted before the job of its number."""
    novel = None
    posted = []
    for job in sorted(set(job_numbers)):
        posted += [shot for shot, own_job in zip(shots, job_numbers, strict=True) if own_job == job]
        novel = enroller.enrol(posted, novel, Recipe()).novel
    return novel


def compare(enroller, tests, peers, options, shots_per_class, shots):
    """One episode. Its `shots` come class by class."""
    places = np.arange(len(shots))
    yield "geoshot", tests.measure(enroller.enrol(shots, None, Recipe()).novel, shots)
    if options.published:
        yield "published", tests.measure(enroller.enrol(shots, None, Recipe(method="published")).novel, shots)
    if options.shot_by_shot:
        yield "shot_by_shot", tests.measure(enrol_in_jobs(enroller, shots, places % shots_per_class), shots)
    if options.classes_per_job:
        job_numbers = places // (shots_per_class * options.classes_per_job)
        yield "in_rounds", tests.measure(enrol_in_jobs(enroller, shots, job_numbers), shots)
    if peers:
        yield from peers.measure(shots)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--base", required=True)
    parser.add_argument("--cases", nargs="+", required=True)
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--unrelated", type=Path, help="photos that should all be called unknown")
    parser.add_argument("--queries", type=int, help="test on this many photos of each class, and not on all")
    parser.add_argument("--cache-dir", type=Path)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--published", action="store_true", help="also run the method as published")
    parser.add_argument("--shot-by-shot", action="store_true", help="also post one shot of each class at a time")
    parser.add_argument("--classes-per-job", type=int, help="also post this many classes at a time")
    options = parser.parse_args()

    with open_base(Settings(), options.base, options.cache_dir) as (base, enroller):
        pool, images = shots_and_tests(base, EvaluationImages(options.folder, unrelated=options.unrelated))
        tests = TestSet(base, enroller.encoder, sample_of_each_class(images, options.queries))
        peers = None if options.no_peers else Peers(base, pool, tests)
        for case in options.cases:
            classes, shots, *own_count = map(int, case.split("x"))
            count = own_count[0] if own_count else options.episodes
            episodes = draw_episodes(pool, base, classes, shots, count, seed=0)
            results = run_episodes(episodes, partial(compare, enroller, tests, peers, options, shots))
            print(f"{classes} classes, {shots} shots, {count} episodes, {tests.runtime.report.precision}")
            for title, metrics in results.items():
                print(f"  {title}: {describe(metrics)}", flush=True)


if __name__ == "__main__":
    main()
