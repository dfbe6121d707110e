"""Sets up the trials of a search: their classes, images, learning rate and length."""

import math
import random
from dataclasses import replace

import torch

from geoshot.model.errors import InputError
from geoshot.model.networks.backbones import Network
from geoshot.model.scoring.initial import group_shots
from geoshot.model.version import Shot
from geoshot.training.data.datasets import Dataset
from geoshot.training.data.sampling import Rows
from geoshot.training.progress import no_progress
from geoshot.training.search.rewards import Reward
from geoshot.training.search.trials import TrialSetup
from geoshot.training.stage1.context import TrainingContext, TrainOptions
from geoshot.training.stage1.fitting import top_rate, top_steps, whole_rate, whole_start, whole_steps
from geoshot.training.stage1.new_base import hold_out
from geoshot.training.stage1.preparation import Preparation
from geoshot.training.stage1.rate_choice import RATES

_SCRATCH_STEPS = 200
_SHARE_OF_A_FULL_RUN = 1 / 16
_LEAST_CLASSES = 3
_MOST_VALIDATION_IMAGES = 1500
# Where images have to be left out, whole classes go, so that each of the others can keep this many.
_IMAGES_PER_CLASS = 10


def split_classes(shots: list[Shot], others: list[Shot] | None, seed: int) -> tuple[list[Shot], list[Shot]]:
    """Shots to train on, and shots of the validation classes: `others`, or else a quarter of the classes."""
    draw = random.Random(seed)
    classes = group_shots(shots)
    held_out = {name: group for name, group in sorted(group_shots(others or shots).items()) if len(group) > 1}
    if others is None:
        count = min(len(held_out), max(_LEAST_CLASSES, len(classes) // 4))
        held_out = {name: held_out[name] for name in draw.sample(list(held_out), count)}
    elif held_out.keys() & classes.keys():
        shared = min(held_out.keys() & classes.keys())
        raise InputError(f"The validation classes must be other classes, but {shared!r} is in both folders.")
    train = [shot for shot in shots if shot.group not in held_out]
    if min(len(held_out), len(group_shots(train))) < _LEAST_CLASSES:
        raise InputError(
            f"The search needs {_LEAST_CLASSES} classes to train on, and {_LEAST_CLASSES} others with at least two "
            "images each to validate on."
        )
    return train, _sample(list(held_out.values()), _MOST_VALIDATION_IMAGES, draw)


def set_up_trials(
    network: Network,
    train: list[Shot],
    asked: list[Shot],
    options: TrainOptions,
    scored_by: Reward,
    context: TrainingContext,
) -> TrialSetup:
    """The images of `train` are prepared just as the `train` command would. `asked` are of the validation classes."""
    torch.manual_seed(options.seed)
    shots, held_out = hold_out(Dataset(train), random.Random(options.seed))
    preparation = Preparation(shots, held_out + asked, options, context)
    if network.from_scratch:
        prepared = preparation.on_pixels(network)
    else:
        prepared = preparation.on_activations(network, context.open_encoder(network))

    # The validation classes are numbered after the training classes.
    stage = prepared.stage
    is_asked = prepared.val.labels >= stage.classes
    asked_rows = Rows(prepared.val.rows[is_asked], prepared.val.labels[is_asked] - stage.classes)
    prepared = replace(prepared, val=prepared.val.where(~is_asked))

    if network.from_scratch:
        start = whole_start(prepared)
        rate = whole_rate(prepared, options)
        full_steps = whole_steps(prepared, options)
    else:
        start = stage.initial_classifier(prepared.train)
        # Where the default loss is best left untrained, another loss may still help.
        rate = top_rate(prepared, options) or RATES[1]
        full_steps = top_steps(prepared, options)
    quiet = replace(prepared, stage=replace(stage, progress=no_progress))
    return TrialSetup(quiet, options, asked_rows, start, rate, full_steps, scored_by)


def first_steps(setup: TrialSetup) -> int:
    """The usual length of the shortest trials."""
    if setup.prepared.stage.from_scratch:
        return min(_SCRATCH_STEPS, setup.full_steps)
    return math.ceil(_SHARE_OF_A_FULL_RUN * setup.full_steps)


def _sample(classes: list[list[Shot]], most_images: int, draw: random.Random) -> list[Shot]:
    classes = draw.sample(classes, min(len(classes), max(_LEAST_CLASSES, most_images // _IMAGES_PER_CLASS)))
    per_class = most_images // len(classes)
    return [shot for group in classes for shot in draw.sample(group, min(len(group), per_class))]
