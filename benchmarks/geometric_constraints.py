"""The experiments of Jung and Lee, "Few-Shot Learning with Geometric Constraints", on the published method.

usage: python benchmarks/geometric_constraints.py FOLDER --base FILE [--episodes N] [--shots 1 5 20] [--rows NAME...]

FOLDER has train and test splits. Episodes have 5 novel classes, and are tested on 15 images of each base and novel
class. Every row sees the same episodes and images. `--rows` leaves out the other tunings, such as 110 or "Margin 0.2".
"""

import argparse
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from geoshot.app.cli.offline.bases import open_base
from geoshot.app.cli.offline.run_evaluate import EvaluationImages, shots_and_tests
from geoshot.app.settings import Settings
from geoshot.model.version import Recipe
from geoshot.training.evaluation.episodes import draw_episodes, run_episodes
from geoshot.training.evaluation.measuring import TestSet
from geoshot.training.evaluation.metrics import estimate, summarise
from geoshot.training.optimise import Rates
from geoshot.training.stage2.trainer import Tuning

PUBLISHED = Recipe(method="published")
COLUMNS = ("novel_alone_top1", "both_top1", "base_alone_top1")
CLASSES = 5
QUERIES = 15
MOST_SHOTS = 20
# A name of three digits gives the weights of cross-entropy, WCFC and AWS.
TUNINGS = {
    **{"".join(map(str, weights)): Tuning(*weights) for weights in product((1, 0), repeat=3) if any(weights)},
    **{f"Margin {margin}": Tuning(margin=margin) for margin in (0.0, 0.2, 0.4, 0.8)},
}
# Section VI-B, at the rate that it gives for ResNetS.
SINGLE_STAGE = Tuning(wcfc=0, aws=0, rates=Rates(1e-4, 1e-4, constant=True, sgd=True))


def ablations(rows, enroller, tests, shots):
    yield "No fine-tuning", tests.measure(tests.without_fine_tuning(shots, PUBLISHED), shots)
    for name in dict.fromkeys(["111", *rows]):
        novel = enroller.enrol(shots, None, PUBLISHED, tuning=TUNINGS[name]).novel
        yield name, tests.measure(novel, shots)
    novel = enroller.enrol(shots, None, PUBLISHED, tuning=SINGLE_STAGE).novel
    yield "Single stage", tests.measure(novel, shots, shared_top=True)


def incremental(enroller, tests, shots):
    yield "At once", tests.measure(enroller.enrol(shots, None, PUBLISHED).novel, shots)
    novel = None
    for count in (1, 2, 5, 10, MOST_SHOTS):
        so_far = [shot for index, shot in enumerate(shots) if index % MOST_SHOTS < count]
        novel = enroller.enrol(so_far, novel, PUBLISHED).novel
    yield "Incremental", tests.measure(novel, shots)


def on_sampled_images(experiment, enroller, tests, draw, shots):
    return experiment(enroller, tests.sample(shots, QUERIES, draw), shots)


def print_table(results, shots, reference):
    print(f"\n| {shots} shots | Novel | Both | Base | Less {reference}'s: Novel | Both | Base |")
    for title, episodes in results.items():
        means = summarise(episodes)
        cells = [f"{100 * means[column].mean:.1f}" for column in COLUMNS]
        # Episodes differ far more than the rows do, so the intervals are those of the paired differences.
        pairs = list(zip(episodes, results[reference], strict=True))
        gaps = [str(estimate([own[column] - other[column] for own, other in pairs])) for column in COLUMNS]
        print("|", " | ".join([title, *cells, *gaps]), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--base", required=True)
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--shots", type=int, nargs="+", default=[1, 5, MOST_SHOTS], choices=[1, 5, MOST_SHOTS])
    parser.add_argument("--rows", nargs="+", default=list(TUNINGS), choices=TUNINGS)
    parser.add_argument("--cache-dir", type=Path)
    options = parser.parse_args()

    with open_base(Settings(), options.base, options.cache_dir) as (base, enroller):
        pool, images = shots_and_tests(base, EvaluationImages(options.folder))
        tests = TestSet(base, enroller.encoder, images)
        for shots in options.shots:
            is_incremental = shots == MOST_SHOTS
            experiment = incremental if is_incremental else partial(ablations, options.rows)
            reference = "At once" if is_incremental else "111"
            episodes = draw_episodes(pool, base, CLASSES, shots, options.episodes, seed=0)
            measure = partial(on_sampled_images, experiment, enroller, tests, np.random.default_rng(0))
            print_table(run_episodes(episodes, measure), shots, reference)


if __name__ == "__main__":
    main()
