"""How often `label` is right, wrong or null, with default settings on the imagenet starter.

usage: python benchmarks/labels.py FOLDER EVERYDAY_PHOTOS [--protocols NAME ...] [--episodes N] [--cache-dir DIR]

FOLDER is `dev` or `test` from prepare_grocery.py. The protocols `one_class`, `five_classes`, `one_shot`, `open_set` and
`small_jobs` also take any folder whose `all` has train and test splits. docs/accuracy.md describes the protocols.
"""

import argparse
import random
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from geoshot.app.cli.offline.bases import open_base
from geoshot.app.settings import Settings
from geoshot.model.scoring.fitting import CONSTANTS, make_scorer
from geoshot.model.scoring.initial import group_shots
from geoshot.model.scoring.rule import is_known
from geoshot.model.version import Recipe
from geoshot.training.data.datasets import load_dataset, load_unlabelled
from geoshot.training.evaluation.episodes import run_episodes, sample_of_each_class
from geoshot.training.evaluation.measuring import TestSet
from geoshot.training.evaluation.metrics import calibration_error, describe

ENROLLED_SHARE = 0.8
SHOTS = 5
CORRECTED_CLASSES = 10
CORRECTIONS = 3
# The truth of an everyday photo, and the label of a photo that gets null.
NO_NAME = ""


@dataclass(frozen=True)
class Answers:
    """For each test photo. `best` is the first of `top`, which is the label unless its score is too low."""

    truth: np.ndarray
    labels: np.ndarray
    best: np.ndarray
    scores: np.ndarray
    confidence: np.ndarray

    def of(self, names):
        rows = np.isin(self.truth, list(names))
        return Answers(*(column[rows] for column in vars(self).values()))

    def right(self):
        return np.mean(self.labels == self.truth)

    def wrong(self):
        return np.mean((self.labels != self.truth) & (self.labels != NO_NAME))

    def null(self):
        return np.mean(self.labels == NO_NAME)

    def named(self, names):
        return np.mean(np.isin(self.labels, list(names)))

    def calibration_error(self):
        return calibration_error(self.confidence, self.best == self.truth)


class Bench:
    """A data set's shots and test photos, and the product's answers for any choice of shots."""

    constants = CONSTANTS

    def __init__(self, base, enroller, folder, everyday, queries=None):
        self.enroller = enroller
        self.folder = folder
        data = load_dataset(folder / "all")
        self.pool = group_shots(data.train)
        self.names = sorted(self.pool)
        images = sample_of_each_class(data.test, queries) + everyday
        self.truth = np.array([image.label or NO_NAME for image in images])
        self.tests = TestSet(base, enroller.encoder, images)
        self.base_labels = np.array([f"imagenet {label}" for label in base.header.labels], np.str_)
        self.open_set_answers = []
        self.lone_answers = {}

    @cached_property
    def packaged(self):
        """The classes that look most alike."""
        path = self.folder / "packaged.txt"
        return path.read_text().split("\n") if path.exists() else self.names

    @cached_property
    def pack_shots(self):
        return load_dataset(self.folder / "packs").train

    @cached_property
    def everyday_labels(self):
        """With nothing enrolled."""
        return self.ask([], [NO_NAME]).labels

    def shots(self, names, count=SHOTS):
        """A class has the same shots in every episode, since running the trunk takes most of the time."""
        shots = []
        for name in names:
            own = self.pool[name]
            shots += random.Random(f"{name} 0").sample(own, len(own))[:count]
        return shots

    def catalogue(self, episode):
        """The names to enrol, and the absent ones."""
        names = random.Random(episode).sample(self.names, len(self.names))
        count = round(ENROLLED_SHARE * len(names))
        return names[:count], names[count:]

    def learn(self, shots, rows, previous=None):
        """The version, and its top's features of these rows of the test photos."""
        novel = self.enroller.enrol(shots, previous, Recipe()).novel
        if not novel.top:
            return novel, self.tests.base_features[rows]
        runtime = self.tests.runtime
        return novel, runtime.top_features(self.tests.activations[rows], runtime.open_top(novel.top))

    def ask(self, shots, names, previous=None):
        """Enrol the shots, and answer for the test photos of the classes with these names."""
        rows = np.flatnonzero(np.isin(self.truth, list(names)))
        novel, features = self.learn(shots, rows, previous)
        scorer = make_scorer(self.tests.base_classes, novel, constants=self.constants)
        result = scorer.score(self.tests.base_features[rows], features)
        columns = result.scores.argmax(1)
        scores = result.scores.max(1)
        best = np.concatenate([self.base_labels, novel.classes.ids[~novel.classes.negative]])[columns]
        labels = np.where(is_known(scores, scorer.calibration.threshold), best, NO_NAME)
        return Answers(self.truth[rows], labels, best, scores, result.probabilities[np.arange(len(rows)), columns])

    def ask_of_lone_class(self, name):
        """Two protocols begin with these answers."""
        key = (name, self.constants)
        if key not in self.lone_answers:
            self.lone_answers[key] = self.ask(self.shots([name]), [*self.packaged, NO_NAME])
        return self.lone_answers[key]

    def figures(self, answers, enrolled):
        own = answers.of(enrolled)
        products = answers.of(self.names)
        absent = answers.of(set(self.names) - set(enrolled))
        figures = {
            "right": own.right(),
            "wrong": own.wrong(),
            "right first": np.mean(own.best == own.truth),
            "absent claimed": absent.named(enrolled),
            "absent null": absent.null(),
            "ece": products.calibration_error(),
        }
        if NO_NAME in answers.truth:
            figures["everyday changed"] = np.mean(answers.of([NO_NAME]).labels != self.everyday_labels)
        return figures


def one_class(bench, name):
    yield "One class", bench.figures(bench.ask_of_lone_class(name), [name])


def five_classes(bench, episode, shots=SHOTS, title="Five classes"):
    names = random.Random(episode).sample(bench.names, min(5, len(bench.names) - 1))
    answers = bench.ask(bench.shots(names, shots), [*bench.names, NO_NAME])
    yield title, bench.figures(answers, names)


def one_shot(bench, episode):
    return five_classes(bench, episode, shots=1, title="Five classes of one shot")


def negatives(bench, name):
    shots = bench.shots([name])
    answers = bench.ask_of_lone_class(name).of(bench.packaged)
    claimed = Counter(answers.truth[(answers.labels == name) & (answers.truth != name)])
    if not claimed:
        return
    [(lookalike, _)] = claimed.most_common(1)
    for count in (0, 1, 5):
        if count:
            posted = [replace(shot, label=None) for shot in bench.shots([lookalike], count)]
            answers = bench.ask(shots + posted, [name, lookalike])
        figures = {"claims": answers.of([lookalike]).named([name]), "right": answers.of([name]).right()}
        yield f"{count} negatives", figures


def catalogue(bench, episode):
    names, _ = bench.catalogue(episode)
    pack_shots = [shot for shot in bench.pack_shots if shot.label in names]
    before = bench.ask(pack_shots, [*bench.names, NO_NAME])
    yield "Catalogue", bench.figures(before, names)

    corrected = names[:CORRECTED_CLASSES]
    others = names[CORRECTED_CLASSES:]
    after = bench.ask(pack_shots + bench.shots(corrected, CORRECTIONS), names)
    figures = {
        "corrected right": after.of(corrected).right(),
        "others' change in right": after.of(others).right() - before.of(others).right(),
        "others' change in wrong": after.of(others).wrong() - before.of(others).wrong(),
    }
    yield "Corrections", figures


def open_set(bench, episode):
    names, _ = bench.catalogue(episode)
    answers = bench.ask(bench.shots(names), [*bench.names, NO_NAME])
    bench.open_set_answers.append((answers.of(bench.names), names))
    yield "Open set", bench.figures(answers, names)


def small_jobs(bench, episode):
    """The open set with one job for each class, and then one job for one more shot of each."""
    names, _ = bench.catalogue(episode)
    posts = [bench.shots([name]) for name in names]
    posts += [bench.shots([name], SHOTS + 1)[SHOTS:] for name in names]
    shots = []
    novel = None
    for post in posts[:-1]:
        shots += post
        novel = bench.enroller.enrol(shots, novel, Recipe()).novel
    yield "Many small jobs", bench.figures(bench.ask(shots + posts[-1], bench.names, novel), names)
    yield "One job", bench.figures(bench.ask(bench.shots(names, SHOTS + 1), bench.names), names)


USUAL_PROTOCOLS = (one_class, five_classes, negatives, catalogue, open_set)
PROTOCOLS = {protocol.__name__: protocol for protocol in (*USUAL_PROTOCOLS, one_shot, small_jobs)}


def run(protocol, bench, count):
    """Each title's figures, by episode. The protocols of a few classes vary more, and get more episodes."""
    episodes = range(count)
    if protocol in (one_class, negatives):
        episodes = bench.packaged
    elif protocol in (five_classes, one_shot):
        episodes = range(4 * count)
    return run_episodes(episodes, partial(protocol, bench))


def save_open_set_answers(bench, path):
    """For error_cap.py, as arrays [episodes, photos]."""
    np.savez(
        path,
        scores=[answers.scores for answers, _ in bench.open_set_answers],
        right=[answers.best == answers.truth for answers, _ in bench.open_set_answers],
        known=[np.isin(answers.truth, names) for answers, names in bench.open_set_answers],
        threshold=bench.tests.base_classes.header.calibration.threshold,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("everyday", type=Path)
    parser.add_argument("--protocols", nargs="+", choices=PROTOCOLS, default=[p.__name__ for p in USUAL_PROTOCOLS])
    parser.add_argument("--episodes", type=int, default=5)
    parser.add_argument("--queries", type=int, help="test on this many photos of each class, and not on all")
    parser.add_argument("--cache-dir", type=Path)
    parser.add_argument("--save-answers", type=Path, help="an .npz file for the open set's scores")
    options = parser.parse_args()
    with open_base(Settings(), "imagenet", options.cache_dir) as (base, enroller):
        bench = Bench(base, enroller, options.folder, load_unlabelled(options.everyday), options.queries)
        print(f"{enroller.device}, {bench.tests.runtime.report.precision}")
        for name in options.protocols:
            for title, episodes in run(PROTOCOLS[name], bench, options.episodes).items():
                print(f"{title}, {len(episodes)} episodes: {describe(episodes)}", flush=True)
            if name == "open_set" and options.save_answers:
                save_open_set_answers(bench, options.save_answers)


if __name__ == "__main__":
    main()
