"""Loss architecture search: proposes losses, tries them, and checks the best against the default loss."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import sqrt
from statistics import mean, variance

import torch

from geoshot.model.errors import InputError
from geoshot.model.networks.backbones import Network
from geoshot.model.scoring.initial import group_shots
from geoshot.model.version import Shot
from geoshot.training.data.datasets import Progress
from geoshot.training.losses.objective import LossSettings
from geoshot.training.search.generator import RandomSearch, loss_of, single_losses
from geoshot.training.search.trials import Request, Trial, Trials
from geoshot.training.stage1.preparation import Preparation, TrainOptions, Workplace
from geoshot.training.stage1.trainer import BATCH, RATES, SCRATCH_RATE, default_steps

# The generator learns after this many trials, however many run at once.
ROUND = 8
_FINALISTS, _FRESH_SEEDS, FINAL_LENGTH = 3, (1, 2, 3), 3
_SCRATCH_STEPS = 200
_LEAST_CLASSES = 3
# A trial is short, and would not get to see more.
_MOST_TRAINING_IMAGES, _MOST_VALIDATION_IMAGES = 4000, 1500


@dataclass(frozen=True)
class Findings:
    """`rewards` are the trials' and `default` the default loss's, all with one seed.

    The best of many short, noisy trials may only be lucky or quick to start. So the finalists and the default loss run
    again, longer and with fresh seeds, and `best` is the finalist that then did best.
    """

    rewards: list[float]
    default: float
    best: LossSettings
    best_again: list[float]
    default_again: list[float]

    @property
    def gain(self) -> float:
        return mean(self.best_again) - mean(self.default_again)

    @property
    def beats_default(self) -> bool:
        """By more than two standard errors."""
        error = sqrt((variance(self.best_again) + variance(self.default_again)) / len(self.best_again))
        return self.gain > 2 * error


def split_classes(shots: list[Shot], others: list[Shot] | None, seed: int) -> tuple[list[Shot], list[Shot]]:
    """Shots to train on, and shots of the validation classes: `others`, or else a quarter of the classes."""
    draw, classes = random.Random(seed), group_shots(shots)
    held = {name: group for name, group in sorted(group_shots(others or shots).items()) if len(group) > 1}
    if others is None:
        count = min(len(held), max(_LEAST_CLASSES, len(classes) // 4))
        held = {name: held[name] for name in draw.sample(list(held), count)}
    elif shared := sorted(held.keys() & classes.keys()):
        raise InputError(f"The validation classes must be other classes, but {shared[0]!r} is in both folders.")
    train = [shot for shot in shots if shot.group not in held]
    if min(len(held), len(group_shots(train))) < _LEAST_CLASSES:
        raise InputError(
            f"The search needs {_LEAST_CLASSES} classes to train on, and {_LEAST_CLASSES} others with at least two "
            "images each to validate on."
        )
    names = draw.sample(list(held), min(len(held), _MOST_VALIDATION_IMAGES // 10))
    each = _MOST_VALIDATION_IMAGES // len(names)
    return train, [shot for name in names for shot in draw.sample(held[name], min(each, len(held[name])))]


def prepare_trial(
    network: Network, train: list[Shot], val: list[Shot], options: TrainOptions, steps: int | None, at: Workplace
) -> Trial:
    """A pretrained top learns on cached activations. A network from scratch gets a short run on pixels."""
    torch.manual_seed(options.seed)
    steps = steps or (_SCRATCH_STEPS if network.from_scratch else None)
    most = BATCH * steps if steps and network.from_scratch else _MOST_TRAINING_IMAGES
    shots = _some_whole_classes(train, most, random.Random(options.seed))
    preparation = Preparation(shots, val, options, at)
    if network.from_scratch:
        prepared, rate = preparation.on_pixels(network), SCRATCH_RATE
    else:
        prepared, rate = preparation.on_activations(network), RATES[-1]
    trial = Trial(
        prepared.stage,
        prepared.stage.start(prepared.train),
        prepared.train,
        prepared.val,
        options.learning_rate or rate,
        steps or default_steps(len(prepared.train.rows)) // 4,
    )
    if network.from_scratch or options.learning_rate:
        return trial
    rates = [replace(trial, rate=2 * rate) for rate in RATES[1:]]
    return max(rates, key=lambda candidate: candidate.reward(Request(LossSettings())))


def search(
    generator: RandomSearch,
    trials: Trials,
    count: int,
    alone: bool,
    progress: Progress,
    on_round: Callable[[list[float], float], None],
) -> Findings:
    """`on_round` is given the rewards so far and the default loss's."""
    [default], tried = trials.rewards([Request(LossSettings())]), list[tuple[LossSettings, float]]()
    while len(tried) < count:
        # Always a whole round, so that a longer search begins as the shorter one did.
        proposed = generator.propose(ROUND) if tried else single_losses()
        proposals = [(choices, loss) for choices in proposed if (loss := loss_of(choices, alone))]
        losses = [loss for _, loss in proposals[: count - len(tried)]]
        for loss, reward in zip(losses, trials.rewards([Request(loss) for loss in losses]), strict=True):
            tried.append((loss, reward))
            progress("Trying losses", len(tried), count)
        rewards = [reward for _, reward in tried]
        if losses:
            generator.learn([choices for choices, _ in proposals[: len(losses)]], rewards[-len(losses) :])
        on_round(rewards, default)
    ranked = [loss for loss, _ in sorted(tried, key=lambda pair: -pair[1])]
    finalists = list({loss.model_dump_json(): loss for loss in ranked}.values())[:_FINALISTS]
    requests = [Request(loss, seed, FINAL_LENGTH) for loss in (LossSettings(), *finalists) for seed in _FRESH_SEEDS]
    results: list[float] = []
    for reward in trials.rewards(requests):
        results.append(reward)
        progress("Checking the best", len(results), len(requests))
    default_again, *again = (results[at : at + len(_FRESH_SEEDS)] for at in range(0, len(results), len(_FRESH_SEEDS)))
    best, best_again = max(zip(finalists, again, strict=True), key=lambda pair: mean(pair[1]))
    return Findings(rewards, default, best, best_again, default_again)


def _some_whole_classes(shots: list[Shot], most: int, draw: random.Random) -> list[Shot]:
    """About `most` shots, from so few classes that each keeps ten if it has them."""
    classes = [group for _, group in sorted(group_shots(shots).items())]
    if len(shots) <= most:
        return shots
    classes = draw.sample(classes, min(len(classes), max(_LEAST_CLASSES, most // 10)))
    return [shot for group in classes for shot in draw.sample(group, min(len(group), max(2, most // len(classes))))]
