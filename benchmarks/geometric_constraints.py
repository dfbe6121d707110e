"""The experiments of Jung and Lee, "Few-Shot Learning with Geometric Constraints", on the published method.

usage: python benchmarks/geometric_constraints.py FOLDER --base FILE [--episodes N] [--cache-dir DIR]

FOLDER has train and test splits. Episodes have 5 novel classes, and are tested on 15 images of each base and novel
class. Every row sees the same episodes and images.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np

from geoshot.app.cli.offline.work import open_base, shots_and_tests
from geoshot.app.settings import Settings
from geoshot.model.version import Recipe
from geoshot.training.data.datasets import no_progress
from geoshot.training.evaluation.episodes import TestSet, draw_episodes, summarise
from geoshot.training.stage2.trainer import Tuning

PUBLISHED = Recipe(method="published")
COLUMNS = ("novel_alone_top1", "both_top1", "both_with_prior_top1", "base_alone_top1")
WAYS, QUERIES, MOST_SHOTS = 5, 15, 20
TUNINGS = {
    **{"".join(map(str, weights)): Tuning(*weights) for weights in product((1, 0), repeat=3) if any(weights)},
    **{f"Margin {margin}": Tuning(margin=margin) for margin in (0.0, 0.2, 0.4, 0.8)},
}


def ablations(enroller, tests, shots):
    yield "No fine-tuning", tests.measure(tests.without_fine_tuning(shots, PUBLISHED), shots)
    for name, tuning in TUNINGS.items():
        novel = enroller.enrol(shots, None, PUBLISHED, tuning=tuning).novel
        yield name, tests.measure(novel, shots)
        if tuning == Tuning(wcfc=0, aws=0):
            yield "Single stage", tests.measure(novel, shots, shared_top=True)


def incremental(enroller, tests, shots):
    yield "At once", tests.measure(enroller.enrol(shots, None, PUBLISHED).novel, shots)
    novel = None
    for count in (1, 2, 5, 10, MOST_SHOTS):
        so_far = [shot for index, shot in enumerate(shots) if index % MOST_SHOTS < count]
        novel = enroller.enrol(so_far, novel, PUBLISHED).novel
    yield "Incremental", tests.measure(novel, shots)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--base", required=True)
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--cache-dir", type=Path)
    options = parser.parse_args()

    with open_base(Settings(), options.base, options.cache_dir) as (base, enroller):
        pool, images = shots_and_tests(base, options.folder, None, no_progress)
        tests = TestSet(base, enroller.encoder, images)
        for experiment, count in ((ablations, 1), (ablations, 5), (incremental, MOST_SHOTS)):
            results, draw = {}, np.random.default_rng(0)
            for shots in draw_episodes(pool, base, WAYS, count, options.episodes, seed=0):
                for name, metrics in experiment(enroller, tests.sample(shots, QUERIES, draw), shots):
                    results.setdefault(name, []).append(metrics)
            # Episodes differ far more than the rows do, so the interval is that of the paired difference.
            first = next(iter(results.values()))
            print(f"\n| {count} shots | Novel | Both | Both with prior | Base | Both, less the first row's |")
            for name, episodes in results.items():
                gaps = [{"both_top1": a["both_top1"] - b["both_top1"]} for a, b in zip(episodes, first, strict=True)]
                cells = [f"{100 * summarise(episodes)[column].mean:.1f}" for column in COLUMNS]
                print("|", " | ".join([name, *cells, str(summarise(gaps)["both_top1"])]), "|", flush=True)


if __name__ == "__main__":
    main()
