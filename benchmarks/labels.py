"""How often `label` is right, wrong or null, with default settings on the imagenet starter.

usage: python benchmarks/labels.py FOLDER EVERYDAY_PHOTOS [--protocols NAME ...] [--episodes N] [--cache-dir DIR]

FOLDER is `dev` or `test` from prepare_grocery.py. The `open_set` and `lookalikes` protocols also take any folder whose
`all` has train and test splits. docs/accuracy.md describes the protocols.
"""

import argparse
import random
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from geoshot.app.cli.offline.work import open_base
from geoshot.app.settings import Settings
from geoshot.model.scoring.fitting import make_scorer
from geoshot.model.scoring.initial import group_shots
from geoshot.model.scoring.rule import is_known
from geoshot.model.version import Recipe
from geoshot.training.data.datasets import load_dataset, load_unlabelled
from geoshot.training.evaluation.episodes import TestSet, calibration_error, estimate

ENROLLED_SHARE = 0.8
SHOTS = 5


@dataclass(frozen=True)
class Answers:
    """For each test photo. `truth` is empty for an everyday photo, and `labels` for null."""

    truth: np.ndarray
    labels: np.ndarray
    best: np.ndarray
    confidence: np.ndarray

    def of(self, names):
        rows = np.isin(self.truth, list(names))
        return Answers(*(column[rows] for column in vars(self).values()))

    def right(self):
        return np.mean(self.labels == self.truth)

    def wrong(self):
        return np.mean((self.labels != self.truth) & (self.labels != ""))

    def null(self):
        return np.mean(self.labels == "")

    def named(self, names):
        return np.mean(np.isin(self.labels, list(names)))

    def calibration_error(self):
        return calibration_error(self.confidence, self.best == self.truth)


class Bench:
    def __init__(self, base, enroller, folder, everyday, draws):
        self.enroller = enroller
        self.folder = folder
        data = load_dataset(folder / "all")
        self.pool = group_shots(data.train)
        self.names = sorted(self.pool)
        self.draws = draws
        images = data.test + everyday
        self.truth = np.array([image.label or "" for image in images])
        self.tests = TestSet(base, enroller.encoder, images)
        self.tests.activations = self.tests.activations.astype(np.float32)  # Once, and not for each episode.
        self.base_labels = np.array([f"imagenet {label}" for label in base.header.labels])
        self.before = self.ask([])

    def shots(self, name, episode, count=SHOTS):
        """Episodes share a few draws of shots, since running the trunk takes most of the time."""
        return random.Random(f"{name} {episode % self.draws}").sample(self.pool[name], len(self.pool[name]))[:count]

    def catalogue(self, episode):
        """The names to enrol, and the absent ones."""
        names = random.Random(episode).sample(self.names, len(self.names))
        count = round(ENROLLED_SHARE * len(names))
        return names[:count], names[count:]

    def packaged(self):
        path = self.folder / "packaged.txt"
        return path.read_text().split("\n") if path.exists() else self.names

    def packs(self, names):
        return [shot for shot in load_dataset(self.folder / "packs").train if shot.label in names]

    def learn(self, shots):
        novel = self.enroller.enrol(shots, None, Recipe()).novel
        return novel, self.tests.novel_features(novel)

    def scorer(self, novel):
        return make_scorer(self.tests.base_classes, novel)

    def ask(self, shots):
        novel, features = self.learn(shots)
        scorer = self.scorer(novel)
        result = scorer.score(self.tests.base_features, features)
        columns = result.scores.argmax(1)
        best = np.concatenate([self.base_labels, novel.classes.ids[~novel.classes.negative]])[columns]
        labels = np.where(is_known(result.scores.max(1), scorer.calibration.threshold), best, "")
        return Answers(self.truth, labels, best, result.probabilities[np.arange(len(columns)), columns])

    def everyday_changed(self, answers):
        return np.mean(answers.of([""]).labels != self.before.of([""]).labels)


def lookalikes(bench, episodes):
    packaged = bench.packaged()
    cases = [("One product", [name], packaged, episode) for episode in range(bench.draws) for name in packaged]
    for episode in range(4 * episodes):
        names = random.Random(episode).sample(bench.names, min(5, len(bench.names) - 1))
        cases.append(("Five products", names, bench.names, episode))
    for title, names, others, episode in cases:
        answers = bench.ask([shot for name in names for shot in bench.shots(name, episode)])
        absent = answers.of(set(others) - set(names))
        figures = {"recall": answers.of(names).right(), "others claimed": absent.named(names)}
        figures |= {"others null": absent.null(), "everyday changed": bench.everyday_changed(answers)}
        yield title, figures | {"ece": answers.of(others).calibration_error()}


def negatives(bench, episodes):
    packaged = bench.packaged()
    for episode in range(bench.draws):
        for name in packaged:
            shots = bench.shots(name, episode)
            answers = bench.ask(shots)
            others = answers.of(set(packaged) - {name})
            claimed = Counter(others.truth[others.labels == name])
            if not claimed:
                continue
            lookalike = claimed.most_common(1)[0][0]
            for count in (0, 1, 5):
                posted = [replace(shot, label=None) for shot in bench.shots(lookalike, episode, count)]
                after = bench.ask(shots + posted) if posted else answers
                figures = {"claims": after.of([lookalike]).named([name]), "recall": after.of([name]).right()}
                yield f"{count} negatives", figures


def open_set_figures(bench, answers, names, absent):
    own = answers.of(names)
    return {
        "right": own.right(),
        "wrong": own.wrong(),
        "right first": np.mean(own.best == own.truth),
        "absent null": answers.of(absent).null(),
        "everyday changed": bench.everyday_changed(answers),
        "ece": answers.of(bench.names).calibration_error(),
    }


def catalogue(bench, episodes):
    for episode in range(episodes):
        names, absent = bench.catalogue(episode)
        before = bench.ask(packs := bench.packs(names))
        yield "Catalogue", open_set_figures(bench, before, names, absent)
        corrected, others = names[:10], names[10:]
        after = bench.ask(packs + [shot for name in corrected for shot in bench.shots(name, episode, 3)])
        yield (
            "Corrections",
            {
                "corrected right": after.of(corrected).right(),
                "others' change in right": after.of(others).right() - before.of(others).right(),
                "others' change in wrong": after.of(others).wrong() - before.of(others).wrong(),
            },
        )


def open_set(bench, episodes):
    for episode in range(episodes):
        names, absent = bench.catalogue(episode)
        answers = bench.ask([shot for name in names for shot in bench.shots(name, episode)])
        yield "Open set", open_set_figures(bench, answers, names, absent)


PROTOCOLS = {protocol.__name__: protocol for protocol in (lookalikes, negatives, catalogue, open_set)}


def report(results):
    by_title = {}
    for title, figures in results:
        by_title.setdefault(title, []).append(figures)
    for title, episodes in by_title.items():
        figures = (f"{name} {estimate([episode[name] for episode in episodes])}" for name in episodes[0])
        print(f"{title}, {len(episodes)} episodes:", ", ".join(figures), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("everyday", type=Path)
    parser.add_argument("--protocols", nargs="+", choices=PROTOCOLS, default=list(PROTOCOLS))
    parser.add_argument("--episodes", type=int, default=8)
    parser.add_argument("--draws", type=int, default=1, help="how many different sets of shots a class has")
    parser.add_argument("--cache-dir", type=Path)
    options = parser.parse_args()
    with open_base(Settings(), "imagenet", options.cache_dir) as (base, enroller):
        bench = Bench(base, enroller, options.folder, load_unlabelled(options.everyday), options.draws)
        for name in options.protocols:
            report(PROTOCOLS[name](bench, options.episodes))


if __name__ == "__main__":
    main()
