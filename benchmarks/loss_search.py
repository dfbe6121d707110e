"""What the loss search rests on: whether short trials predict full runs, and whether its generator beats chance.

usage: python benchmarks/loss_search.py prediction|strategies|terms FOLDER [--validation FOLDER] [--backbone NAME] ...

prediction  Trains random losses for each of the search's lengths, and gives rank correlations with their full runs.
strategies  Runs the first heat with the generator and with random search, and tries their finalists with a fresh seed.
terms       Trains the winner in `--loss FILE` in full, against each term alone and itself with each term left out.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from scipy.stats import spearmanr

from geoshot.app.cli.offline.training_setup import training_context
from geoshot.app.settings import Settings
from geoshot.model.networks.backbones import new_network
from geoshot.training.data.datasets import load_dataset
from geoshot.training.evaluation.metrics import estimate
from geoshot.training.losses.objective import METRIC_TERMS, LossSettings
from geoshot.training.progress import no_progress
from geoshot.training.search.generator import LstmSearch, RandomSearch, loss_of
from geoshot.training.search.loss_search import first_heat, middle_heats
from geoshot.training.search.preparation import first_steps, set_up_trials, split_classes
from geoshot.training.search.rewards import REWARDS
from geoshot.training.search.runner import TrialRunner
from geoshot.training.search.trials import Trial
from geoshot.training.stage1.context import TrainOptions

# No search uses this seed, or a later one.
FRESH_SEED = 100


def prediction(setup, steps, options):
    losses = [loss_of(choices, options.alone) for choices in RandomSearch(0).propose(options.trials)]
    in_full = [setup.reward(Trial(loss, seed=FRESH_SEED)) for loss in losses]
    default = setup.reward(Trial(LossSettings(), seed=FRESH_SEED))
    print(f"Full runs of {setup.full_steps} steps: {min(in_full):.1%} to {max(in_full):.1%}, default {default:.1%}")
    print("| Steps |", " | ".join(REWARDS), "|")
    for length in [steps, *(length for _, length in middle_heats(len(losses), steps, setup.full_steps))]:
        by_loss = [each_reward(setup, Trial(loss, length)) for loss in losses]
        cells = [rank_correlation(rewards, in_full) for rewards in zip(*by_loss, strict=True)]
        print(f"| {length} |", " | ".join(cells), "|")


def each_reward(setup, trial):
    trained = setup.train(trial)
    return [reward(setup.stage_of(trial), trained, setup.asked) for reward in REWARDS.values()]


def rank_correlation(first, second):
    """Spearman's, with a 95% interval by Fisher's transformation."""
    correlation = spearmanr(first, second).statistic
    reach = 1.96 * np.sqrt(1.06 / (len(first) - 3))
    low, high = np.tanh(np.arctanh(correlation) + np.array([-reach, reach]))
    return f"{correlation:.2f} ({low:.2f} to {high:.2f})"


def strategies(setup, steps, options):
    finalists = {LstmSearch: [], RandomSearch: []}
    last_trials = {LstmSearch: [], RandomSearch: []}
    with tempfile.TemporaryDirectory() as folder:
        runner = TrialRunner(partial(map, setup.reward), Path(folder, "log"))
        for seed in range(options.seeds):
            for strategy in finalists:
                heat = first_heat(strategy(seed), runner, options.trials, steps, options.alone)
                again = runner.rewards([Trial(loss, steps, FRESH_SEED + seed) for loss in heat.best(3)])
                finalists[strategy].append(mean(again))
                last_trials[strategy].append(mean(heat.rewards[-16:]))
    print(f"| {options.trials} trials of {steps} steps | Generator | Random | Difference |")
    for title, rewards in (("Best three, again", finalists), ("Last 16 trials", last_trials)):
        generator, chance = np.array(list(rewards.values()))
        print(
            f"| {title} | {100 * generator.mean():.1f} | {100 * chance.mean():.1f} | {estimate(generator - chance)} |"
        )


def terms(setup, _steps, options):
    best = json.loads(options.loss.read_bytes())["search"]["best"]
    losses = {"Searched": best, "Default loss": {}}
    for name in METRIC_TERMS:
        losses[f"{name} alone"] = {"cosine": 0, "wcfc": 0, name: best[name] | {"magnitude": 1}}
    for name in LossSettings(**best).metric_terms:
        losses[f"Searched, without {name}"] = best | {name: {}}
    rewards = {}
    for title, loss in losses.items():
        trials = [Trial(LossSettings(**loss), seed=FRESH_SEED + seed) for seed in range(options.seeds)]
        rewards[title] = np.array([setup.reward(trial) for trial in trials])
        print(f"| {title} | {100 * rewards[title].mean():.1f} | {estimate(rewards[title] - rewards['Searched'])} |")


EXPERIMENTS = {"prediction": prediction, "strategies": strategies, "terms": terms}


def read_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int, default=45)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--loss", type=Path)
    as_in_the_search = parser.add_argument_group("as for geoshot search-loss")
    as_in_the_search.add_argument("--validation", type=Path)
    as_in_the_search.add_argument("--backbone", default="vit-s-21k")
    as_in_the_search.add_argument("--cache-dir", type=Path)
    for name in ("--image-size", "--steps", "--epochs"):
        as_in_the_search.add_argument(name, type=int)
    for name in ("--alone", "--no-flip"):
        as_in_the_search.add_argument(name, action="store_true")
    return parser.parse_args()


def main(options, scratch):
    others = load_dataset(options.validation).train if options.validation else None
    train, asked = split_classes(load_dataset(options.folder).train, others, seed=0)
    torch.manual_seed(0)
    network = new_network(options.backbone, options.image_size)
    training = TrainOptions(options.epochs, flip=False if options.no_flip else None)
    with training_context(Settings(), scratch / "loss", options.cache_dir, "utf-8", no_progress) as context:
        setup = set_up_trials(network, train, asked, training, "means", context)
        EXPERIMENTS[options.experiment](setup, options.steps or first_steps(setup), options)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(read_options(), Path(scratch))
