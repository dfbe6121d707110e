"""Makes a base file from a folder of classes."""

import random
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from geoshot.model.base import Base, Header, write_base
from geoshot.model.errors import InputError
from geoshot.model.networks.backbones import Network, arrays_of
from geoshot.model.probes import probe_pixels
from geoshot.model.scoring.calibration import calibrate_base
from geoshot.model.scoring.initial import group_shots
from geoshot.model.vectors import unit
from geoshot.model.version import Shot
from geoshot.training.checkpoints import Checkpoints, fingerprint
from geoshot.training.data.datasets import Dataset
from geoshot.training.stage1.deep import in_two_again
from geoshot.training.stage1.preparation import Preparation, Prepared, TrainOptions, Workplace
from geoshot.training.stage1.trainer import BATCH, DEEP_RATE, RATES, SCRATCH_RATE, Trained, default_steps

# Anchors of each kind in a base file. Each is about 150 kB for a small ViT.
MAX_ANCHORS = 320
_SCRATCH_EPOCHS, _LEAST_SCRATCH_STEPS, _DEEP_EPOCHS = 30, 1000, 5
_ROWS_TO_START_FROM, _STEPS_AFTER_CENTRING = 2000, 300


@dataclass(frozen=True)
class TrainResult:
    """Accuracies are on the validation images. That of frozen class means is known if only the top was trained."""

    base: Base
    images: int
    validation_images: int
    accuracy: float | None
    class_means_accuracy: float | None


def train_base(network: Network, data: Dataset, out: Path, options: TrainOptions, at: Workplace) -> TrainResult | None:
    """None for a member of a team that does not lead it."""
    torch.manual_seed(options.seed)
    shots, val_shots = _hold_out(data, random.Random(options.seed))
    run = fingerprint(shots + val_shots, len(shots), options, network.trunk_id(), at.team.size, at.device)
    if at.team.from_leader(run) != run:
        raise InputError("The processes of this run differ in their images, options or kind of device.")
    checkpoints = Checkpoints(at.folder, run)
    preparation, deep = Preparation(shots, val_shots, options, at), None
    if options.goes_deep(network):
        deep = _train_deep(replace(preparation, val_shots=[]).on_pixels(network), options, checkpoints)
        network = in_two_again(network, deep.top)
    if not at.team.leads:
        preparation.help_encode(network)
        return None
    prepared = preparation.on_activations(network)
    stage = replace(prepared.stage, checkpoints=checkpoints)
    prepared = replace(prepared, stage=stage)
    trained = _centred(prepared, deep) if deep else _train_top(prepared, options)
    if not options.loss.cosine:  # No loss has fitted the weights for classifying.
        trained = replace(trained, weights=replace(stage, top=trained.top).class_means(prepared.train, False).weights)
    accuracy, baseline = stage.accuracy(trained, prepared.val) if val_shots else None, None
    if accuracy is not None and not deep:
        means = stage.class_means(prepared.plain, whitened=False)
        baseline = stage.accuracy(means, prepared.val)
        if accuracy < baseline and not stage.published:
            trained, accuracy = means, baseline
    base = _write(out, network, preparation.labels, prepared, trained)
    return TrainResult(base, len(shots), len(val_shots), accuracy, baseline)


def _train_top(prepared: Prepared, options: TrainOptions) -> Trained:
    stage, train, val, rate = prepared.stage, prepared.train, prepared.val, options.learning_rate
    steps = default_steps(len(train.rows)) if options.epochs is None else _steps(options.epochs, prepared)
    if rate is None and stage.published:
        rate = RATES[-1]
    elif rate is None:
        rate = stage.choose_rate(train, prepared.plain, val, steps) if len(val.rows) else 0.0
    return stage.fit(stage.start(train), train, rate, steps)


def _train_deep(prepared: Prepared, options: TrainOptions, checkpoints: Checkpoints) -> Trained:
    stage = replace(prepared.stage, checkpoints=checkpoints)
    if stage.from_scratch:
        rate, steps = SCRATCH_RATE, max(_LEAST_SCRATCH_STEPS, _steps(_SCRATCH_EPOCHS, prepared))
    else:
        rate, steps = DEEP_RATE, max(default_steps(0), _steps(_DEEP_EPOCHS, prepared))
    rate = rate if options.learning_rate is None else options.learning_rate
    steps = steps if options.epochs is None else _steps(options.epochs, prepared)
    start = stage.start(prepared.train.spread(max(_ROWS_TO_START_FROM, 5 * stage.classes)))
    return stage.fit(start, prepared.train, rate, steps, "Training the network")


def _centred(prepared: Prepared, deep: Trained) -> Trained:
    """Training from scratch leaves all features in a narrow cone, where a new class's mean is near everything."""
    stage = prepared.stage
    if stage.published or stage.top.centre.any():
        return replace(deep, top=stage.top)
    stage.top.centre = stage.activations.features(stage.top, prepared.plain.spread(_ROWS_TO_START_FROM).rows).mean(0)
    start = replace(stage.class_means(prepared.train, whitened=False), scale=deep.scale)
    settled = stage.fit(start, prepared.train, RATES[1], _STEPS_AFTER_CENTRING if stage.loss.cosine else 0)
    return replace(settled, rate=deep.rate)


def _steps(epochs: int, prepared: Prepared) -> int:
    return -(-epochs * len(prepared.train.rows) // (BATCH * prepared.stage.team.size))


def _write(out: Path, network: Network, labels: list[str], prepared: Prepared, trained: Trained) -> Base:
    activations = prepared.stage.activations
    # Without validation images, the training images and their augmented views have to do.
    held = (prepared.val if len(prepared.val.rows) else prepared.train).spread(MAX_ANCHORS)
    replayed = prepared.plain.spread(MAX_ANCHORS)
    held_features = unit(activations.features(trained.top, held.rows)).cpu().numpy()
    with torch.no_grad():
        unrelated = network.trunk(torch.tensor(probe_pixels(network.backbone.image_size)))
        unrelated_features = unit(trained.top(unrelated.to(activations.device))).cpu().numpy()
    weights, held_labels = trained.weights.cpu().numpy(), held.labels.cpu().numpy()
    if not np.isfinite(held_features).all() or not np.isfinite(weights).all():
        raise InputError("Training diverged. Use a lower --learning-rate, or lower weights in the loss file.")
    calibration = calibrate_base(weights, held_features, held_labels, unrelated_features)
    header = Header(
        backbone=network.backbone,
        trunk_id=network.trunk_id(),
        labels=labels,
        scale=trained.scale if prepared.stage.loss.cosine else calibration.scale,
        calibration=calibration,
        learning_rate=trained.rate,
    )
    return write_base(
        out,
        header,
        trunk=arrays_of(network.trunk),
        top=arrays_of(trained.top),
        head={"weights": weights, "held_out": held_features, "held_out_labels": held_labels},
        anchors={
            "held_out": activations.take(held.rows).cpu().numpy().astype(np.float16),
            "replayed": activations.take(replayed.rows).cpu().numpy().astype(np.float16),
            "replayed_labels": replayed.labels.cpu().numpy(),
        },
    )


def _hold_out(data: Dataset, draw: random.Random) -> tuple[list[Shot], list[Shot]]:
    """The training shots, and the validation shots: the folder's own, or up to a sixth of each class."""
    classes = group_shots(data.train)
    if len(classes) < 2:
        raise InputError(
            f"Training needs at least two classes with readable images, and the folder has {len(classes)}."
        )
    val = [shot for shot in data.val if shot.label in classes]
    covered = {shot.label for shot in val}
    for label, shots in classes.items():
        draw.shuffle(shots)
        if label not in covered and len(shots) >= 3:
            count = min(max(1, len(shots) // 6), max(5, 2000 // len(classes)))
            val += [shots.pop() for _ in range(count)]
    return [shot for label in sorted(classes) for shot in classes[label]], val
