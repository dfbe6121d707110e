"""Searches for the constants of the scoring rule on development data. Never give it a test split.

usage: PYTHONPATH=benchmarks python scripts/choose_constants.py GROCERY_DEV [OTHER_FOLDER ...] --cache-dir DIR

The folders are as for benchmarks/labels.py. Each episode is trained once. The search then starts from today's constants
and moves one at a time, in ever smaller steps, while that lowers the cost of the answers.

`head_start` and `anchor_budget` act only beside a trained base. Compare those with benchmarks/accuracy.py.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from labels import Bench, catalogue, five_classes, one_class, one_shot, open_set, run

from geoshot.app.cli.offline.bases import open_base
from geoshot.app.settings import Settings
from geoshot.model.scoring.fitting import CONSTANTS

SEARCHED = ("radius", "radius_growth", "whitening_power", "telling_factor", "steepness", "prior_shots", "allowance")
STEPS = (1.25, 1.08)
# A constant moves only for at least this gain, in shares of the photos, so that it does not follow noise.
LEAST_GAIN = 0.0005

# What each figure costs, where a right answer gains 1. Users act on a name, so a wrong one costs more than null.
# With a few classes enrolled, more of the photos are of absent ones, and claiming those costs more.
FEW_CLASSES = {"right": -1, "wrong": 2, "absent claimed": 1.5, "ece": 0.3}
MANY_CLASSES = {"right": -1, "wrong": 2, "absent claimed": 0.4, "ece": 0.3}
CORRECTIONS = {"corrected right": -0.3, "others' change in right": -0.3, "others' change in wrong": 1.5}
COSTS = {"Catalogue": MANY_CLASSES, "Open set": MANY_CLASSES, "Corrections": CORRECTIONS}


class RememberingBench(Bench):
    """The constants play no part in training, so each set of shots is learnt only once."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.learnt = {}

    def learn(self, shots, rows, previous=None):
        key = (tuple(shots), rows.tobytes())
        if key not in self.learnt:
            novel, features = super().learn(shots, rows, previous)
            self.learnt[key] = (replace(novel, top={}), features)  # A top is large, and scoring does not need it.
        return self.learnt[key]


def cost_on(bench, protocols, episodes):
    costs = []
    for protocol in protocols:
        for title, results in run(protocol, bench, episodes).items():
            prices = COSTS.get(title, FEW_CLASSES)
            costs.append(np.mean([sum(price * result[name] for name, price in prices.items()) for result in results]))
    return np.mean(costs)


def total_cost(constants, grocery, others, episodes):
    """Products are what the rule is most used for, so they count for twice as much as all other sets together."""
    for bench in (grocery, *others):
        bench.constants = constants
    cost = 2 * cost_on(grocery, (one_class, five_classes, catalogue, open_set), episodes)
    for bench in others:
        cost += cost_on(bench, (one_class, five_classes, one_shot, open_set), 1) / len(others)
    return cost / 3


def search(cost_of):
    best = CONSTANTS
    lowest = cost_of(best)
    print(f"{lowest:.4f} to start with", flush=True)
    for step in STEPS:
        for name in SEARCHED:
            for factor in (step, 1 / step):
                while True:
                    trial = replace(best, **{name: float(f"{getattr(best, name) * factor:.3g}")})
                    cost = cost_of(trial)
                    if cost > lowest - LEAST_GAIN:
                        break
                    best = trial
                    lowest = cost
                    print(f"{lowest:.4f} with {name} {getattr(best, name)}", flush=True)
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--episodes", type=int, default=5)
    parser.add_argument("--cache-dir", type=Path)
    options = parser.parse_args()
    with open_base(Settings(), "imagenet", options.cache_dir) as (base, enroller):
        grocery, *others = (RememberingBench(base, enroller, folder, []) for folder in options.folders)
        print(search(lambda constants: total_cost(constants, grocery, others, options.episodes)))


if __name__ == "__main__":
    main()
