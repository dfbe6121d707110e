"""A searched loss against the default loss, each single loss, and itself with each term left out.

usage: python benchmarks/searched_losses.py FOLDER LOSS_FILE... [--validation FOLDER] [--backbone NAME] ...

The loss files come from `geoshot search-loss` with the same options. Each loss runs as long as its finalists, with
seeds that the search never used. A single loss keeps the margin that the first file gives it.
"""

import argparse
import json
from pathlib import Path
from statistics import mean

import torch

from geoshot.app.cli.offline.training_setup import training_context
from geoshot.app.settings import Settings
from geoshot.model.networks.backbones import new_network
from geoshot.training.data.datasets import load_dataset
from geoshot.training.losses.objective import METRIC_TERMS, LossSettings
from geoshot.training.progress import no_progress
from geoshot.training.search.loss_search import FINAL_LENGTH
from geoshot.training.search.preparation import set_up_trials, split_classes
from geoshot.training.search.trials import Trial
from geoshot.training.stage1.context import TrainOptions

FIRST_SEED = 100


def rivals(reports):
    yield "Default loss", {}
    for report in reports:
        yield f"Best of {len(report['rewards'])} by {report['strategy']}", report["best"]
    best = reports[0]["best"]
    for name in METRIC_TERMS:
        yield f"{name} alone", {"cosine": 0, "wcfc": 0, name: best[name] | {"magnitude": 1}}
    for name in LossSettings(**best).metric_terms:
        yield f"Searched, without {name}", best | {name: {}}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--validation", type=Path)
    parser.add_argument("--backbone", default="vit-s-21k")
    parser.add_argument("--image-size", type=int)
    parser.add_argument("--no-flip", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cache-dir", type=Path)
    options = parser.parse_args()

    reports = [json.loads(file.read_bytes())["search"] for file in options.files]
    others = load_dataset(options.validation).train if options.validation else None
    train, val = split_classes(load_dataset(options.folder).train, others, seed=0)
    torch.manual_seed(0)
    network = new_network(options.backbone, options.image_size)
    training = TrainOptions(learning_rate=reports[0]["learning_rate"], flip=not options.no_flip)
    with training_context(Settings(), options.files[0], options.cache_dir, "utf-8", no_progress) as context:
        setup = set_up_trials(network, train, val, training, reports[0]["steps"], context)
        for name, loss in rivals(reports):
            trials = [Trial(LossSettings(**loss), FIRST_SEED + seed, FINAL_LENGTH) for seed in range(options.seeds)]
            rewards = [100 * setup.reward(trial) for trial in trials]
            print(f"| {name} | {mean(rewards):.1f} | {min(rewards):.1f} to {max(rewards):.1f} |", flush=True)


if __name__ == "__main__":
    main()
