"""Sets up the trials of a search: their classes, images, learning rate and length."""

import random
from dataclasses import replace

import torch

from geoshot.model.errors import InputError
from geoshot.model.networks.backbones import Network
from geoshot.model.scoring.initial import group_shots
from geoshot.model.version import Shot
from geoshot.training.losses.objective import LossSettings
from geoshot.training.search.trials import Trial, TrialSetup
from geoshot.training.stage1.context import TrainingContext, TrainOptions
from geoshot.training.stage1.preparation import Preparation
from geoshot.training.stage1.rate_choice import RATES, SCRATCH_RATE
from geoshot.training.stage1.trainer import BATCH, default_steps

_SCRATCH_STEPS = 200
_LEAST_CLASSES = 3
# A trial is short, and would not get to see more.
_MOST_TRAINING_IMAGES = 4000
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
    val: list[Shot],
    options: TrainOptions,
    steps: int | None,
    context: TrainingContext,
) -> TrialSetup:
    """A pretrained top learns on cached activations. A network from scratch gets a short run on pixels."""
    torch.manual_seed(options.seed)
    most_images = _MOST_TRAINING_IMAGES
    if network.from_scratch:
        steps = steps or _SCRATCH_STEPS
        most_images = BATCH * steps
    if len(train) > most_images:
        classes = [group for _, group in sorted(group_shots(train).items())]
        train = _sample(classes, most_images, random.Random(options.seed))
    preparation = Preparation(train, val, options, context)
    if network.from_scratch:
        prepared = preparation.on_pixels(network)
    else:
        prepared = preparation.on_activations(network, context.open_encoder(network))
    setup = TrialSetup(
        prepared.stage,
        start=prepared.stage.initial_classifier(prepared.train),
        train=prepared.train,
        val=prepared.val,
        rate=options.learning_rate or SCRATCH_RATE,
        steps=steps or default_steps(len(prepared.train)) // 4,
    )
    if network.from_scratch or options.learning_rate:
        return setup
    # The rate that suits the default loss best, of those that the trials of `train` would try.
    candidates = [replace(setup, rate=2 * rate) for rate in RATES[1:]]
    return max(candidates, key=lambda candidate: candidate.reward(Trial(LossSettings())))


def _sample(classes: list[list[Shot]], most_images: int, draw: random.Random) -> list[Shot]:
    classes = draw.sample(classes, min(len(classes), max(_LEAST_CLASSES, most_images // _IMAGES_PER_CLASS)))
    per_class = most_images // len(classes)
    return [shot for group in classes for shot in draw.sample(group, min(len(group), per_class))]
