"""Trains a base on a data set, from holding images out to writing the file."""

import copy
import math
import random
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from geoshot.model.base import Base
from geoshot.model.errors import InputError
from geoshot.model.networks.backbones import Network
from geoshot.model.scoring.initial import group_shots
from geoshot.model.version import Shot
from geoshot.training.checkpoints import Checkpoints, fingerprint
from geoshot.training.data.datasets import Dataset
from geoshot.training.stage1.base_file import write_trained_base
from geoshot.training.stage1.context import TrainingContext, TrainOptions
from geoshot.training.stage1.mirror_images import with_sides
from geoshot.training.stage1.preparation import Preparation, Prepared
from geoshot.training.stage1.rate_choice import RATES, SCRATCH_RATE, TRUNK_RATE, choose_rate
from geoshot.training.stage1.trainer import BATCH, Classifier, default_steps
from geoshot.training.stage1.whole_network import as_trunk_and_top

_SCRATCH_EPOCHS = 30
_LEAST_SCRATCH_STEPS = 1000
_TRUNK_EPOCHS = 5
# Enough for a mean of the features, without a pass over every image.
_ROWS_FOR_A_MEAN = 2000
_STEPS_AFTER_CENTRING = 300
# Shared among the classes, though each may hold out five.
_MOST_HELD_OUT = 2000


@dataclass(frozen=True)
class TrainResult:
    """Accuracies are on the validation images. That of frozen class means is known if only the top was trained."""

    base: Base
    images: int
    validation_images: int
    accuracy: float | None
    class_means_accuracy: float | None
    mirror_classes: list[str]


def train_base(
    network: Network, data: Dataset, out: Path, options: TrainOptions, context: TrainingContext
) -> TrainResult | None:
    """Every process of a group calls this, and all but the leader get None."""
    torch.manual_seed(options.seed)
    processes = context.processes
    shots, val_shots = _hold_out(data, random.Random(options.seed))
    run = fingerprint(shots + val_shots, len(shots), options, network.trunk_id(), processes.size, context.device)
    if processes.from_leader(run) != run:
        raise InputError("The processes of this run differ in their images, options or kind of device.")
    preparation = Preparation(shots, val_shots, options, context, Checkpoints(context.state_folder, run))

    whole = None
    if options.trains_trunk(network):
        whole = _train_whole(replace(preparation, val_shots=[]).on_pixels(network), options)
        network = as_trunk_and_top(network, whole.top)
    encoder = context.open_encoder(network)
    if not processes.is_leader:
        preparation.help_encode(network, encoder)
        return None

    prepared = preparation.on_activations(network, encoder)
    stage = prepared.stage
    classifier = _centred(prepared, whole) if whole else _train_top(prepared, options)
    if not options.loss.cosine:  # No loss has fitted the weights for classifying.
        means = replace(stage, top=classifier.top).class_means(prepared.train, whitened=False)
        classifier = replace(classifier, weights=means.weights)
    class_means_accuracy = None
    if val_shots and not whole:
        frozen = stage.class_means(prepared.plain, whitened=False)
        class_means_accuracy = stage.accuracy(frozen, prepared.val)
        if not stage.published and stage.accuracy(classifier, prepared.val) < class_means_accuracy:
            classifier = frozen
    classifier = with_sides(prepared, classifier)
    accuracy = stage.accuracy(classifier, prepared.val) if val_shots else None
    base = write_trained_base(out, network, encoder, preparation, prepared, classifier)
    return TrainResult(base, len(shots), len(val_shots), accuracy, class_means_accuracy, sorted(prepared.leans))


def _hold_out(data: Dataset, draw: random.Random) -> tuple[list[Shot], list[Shot]]:
    """The training shots, and the validation shots: the data set's own, or up to a sixth of each class."""
    classes = group_shots(data.train)
    if len(classes) < 2:
        raise InputError(
            f"Training needs at least two classes with readable images, and there are {len(classes)}. "
            "Put each class's images in a sub-folder, or see --class-from."
        )
    val = [shot for shot in data.val if shot.label in classes]
    have_val = {shot.label for shot in val}
    most_per_class = max(5, _MOST_HELD_OUT // len(classes))
    for label, shots in classes.items():
        draw.shuffle(shots)
        if label not in have_val and len(shots) >= 3:
            count = min(max(1, len(shots) // 6), most_per_class)
            val += [shots.pop() for _ in range(count)]
    return [shot for label in sorted(classes) for shot in classes[label]], val


def _train_top(prepared: Prepared, options: TrainOptions) -> Classifier:
    stage = prepared.stage
    steps = default_steps(len(prepared.train)) if options.epochs is None else _steps_of(options.epochs, prepared)
    if options.learning_rate is not None:
        rate = options.learning_rate
    elif stage.published:
        rate = RATES[-1]
    elif len(prepared.val):
        rate = choose_rate(stage, prepared.train, prepared.plain, prepared.val, steps)
    else:
        rate = 0.0  # Nothing could show that training helps.
    return stage.fit(stage.initial_classifier(prepared.train), prepared.train, rate, steps)


def _train_whole(prepared: Prepared, options: TrainOptions) -> Classifier:
    stage = prepared.stage
    if options.epochs is not None:
        steps = _steps_of(options.epochs, prepared)
    elif stage.from_scratch:
        steps = max(_LEAST_SCRATCH_STEPS, _steps_of(_SCRATCH_EPOCHS, prepared))
    else:
        steps = max(default_steps(0), _steps_of(_TRUNK_EPOCHS, prepared))
    usual_rate = SCRATCH_RATE if stage.from_scratch else TRUNK_RATE
    rate = usual_rate if options.learning_rate is None else options.learning_rate
    start = stage.initial_classifier(prepared.train.even_sample(max(_ROWS_FOR_A_MEAN, 5 * stage.classes)))
    return stage.fit(start, prepared.train, rate, steps, "Training the network")


def _centred(prepared: Prepared, whole: Classifier) -> Classifier:
    """The classifier that `whole` has become, on activations, and with its features measured from their mean.

    Training from scratch leaves all features in a narrow cone, where a new class's mean is near everything.
    """
    stage = prepared.stage
    is_centred = stage.top.centre.any()
    if stage.published or is_centred:
        return replace(whole, top=stage.top)
    top = copy.deepcopy(stage.top)
    top.centre = stage.activations.features(top, prepared.plain.even_sample(_ROWS_FOR_A_MEAN).rows).mean(0)
    start = replace(stage, top=top).class_means(prepared.train, whitened=False)
    steps = _STEPS_AFTER_CENTRING if stage.loss.cosine else 0
    settled = stage.fit(replace(start, scale=whole.scale), prepared.train, RATES[1], steps)
    return replace(settled, rate=whole.rate)


def _steps_of(epochs: int, prepared: Prepared) -> int:
    return math.ceil(epochs * len(prepared.train) / (BATCH * prepared.stage.processes.size))
