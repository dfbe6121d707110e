"""Makes a base file from a folder of classes."""

import random
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from geoshot.model.backbones import Network, arrays_of
from geoshot.model.base import Base, Header, write_base
from geoshot.model.errors import InputError
from geoshot.model.novel import Method, Shot
from geoshot.model.probes import probe_pixels
from geoshot.model.vectors import unit
from geoshot.training.activations import Activations, torch_device
from geoshot.training.augment import views_per_shot
from geoshot.training.calibration import calibrate_base
from geoshot.training.datasets import Dataset, Progress, counted, no_progress
from geoshot.training.encoder import Encoder
from geoshot.training.initial import group_shots
from geoshot.training.stage1 import BATCH, RATES, LossSettings, Rows, Stage1, default_steps, shuffled_by_class

# Anchors of each kind in a base file. Each is about 150 kB for a small ViT.
MAX_ANCHORS = 320


@dataclass(frozen=True)
class TrainOptions:
    epochs: int | None = None
    learning_rate: float | None = None
    method: Method = "calibrated"
    flip: bool = True
    seed: int = 0
    loss: LossSettings = field(default_factory=LossSettings)


@dataclass(frozen=True)
class TrainResult:
    """Accuracies are on the validation images, and None if there are none."""

    base: Base
    images: int
    validation_images: int
    accuracy: float | None
    class_means_accuracy: float | None


def train_base(
    network: Network,
    encoder: Encoder,
    data: Dataset,
    out: Path,
    options: TrainOptions,
    progress: Progress = no_progress,
) -> TrainResult:
    torch.manual_seed(options.seed)
    classes, val_shots = _hold_out(data, random.Random(options.seed))
    labels, device = sorted(classes), torch_device(encoder.runtime.device)
    shots = [shot for label in labels for shot in classes[label]]
    views = [views_per_shot(len(classes[shot.group])) for shot in shots] + [1] * len(val_shots)
    encoded = counted(encoder.encode(shots + val_shots, views, options.flip), sum(views), progress)
    activations = Activations(encoded, sum(views), device, spill_to=out.parent)

    number, counts = {label: index for index, label in enumerate(labels)}, torch.tensor(views, device=device)
    shot_labels = torch.tensor([number[shot.group] for shot in shots + val_shots], device=device)
    rows = Rows(torch.arange(sum(views), device=device), shot_labels.repeat_interleave(counts))
    in_val = rows.rows >= sum(views) - len(val_shots)
    train, val, plain = rows.where(~in_val), rows.where(in_val), rows.where((counts.cumsum(0) - counts)[: len(shots)])

    published = options.method == "published"
    stage = Stage1(network.top.to(device), activations, len(labels), options.loss, published, progress)
    steps = default_steps(len(train.rows)) if options.epochs is None else -(-options.epochs * len(train.rows) // BATCH)
    rate = options.learning_rate
    if rate is None:
        rate = RATES[-1] if published else stage.choose_rate(train, plain, val, steps) if val_shots else 0.0
    trained = stage.fit(stage.class_means(train, whitened=not published), train, rate, steps)
    accuracy = baseline = None
    if val_shots:
        means = stage.class_means(plain, whitened=False)
        accuracy, baseline = stage.accuracy(trained, val), stage.accuracy(means, val)
        if accuracy < baseline and not published:
            trained, accuracy = means, baseline

    # Without validation images, the training images and their augmented views have to do.
    held, replayed = _spread(val if val_shots else train), _spread(plain)
    held_features = unit(activations.features(trained.top, held.rows)).cpu().numpy()
    with torch.no_grad():
        unrelated = network.trunk(torch.tensor(probe_pixels(network.backbone.image_size)))
        unrelated_features = unit(trained.top(unrelated.to(device))).cpu().numpy()
    weights, held_labels = trained.weights.cpu().numpy(), held.labels.cpu().numpy()
    header = Header(
        backbone=network.backbone,
        trunk_id=network.trunk_id(),
        labels=labels,
        scale=trained.scale,
        calibration=calibrate_base(weights, held_features, held_labels, unrelated_features),
        learning_rate=trained.rate,
    )
    base = write_base(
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
    return TrainResult(base, len(shots), len(val_shots), accuracy, baseline)


def _hold_out(data: Dataset, draw: random.Random) -> tuple[dict[str, list[Shot]], list[Shot]]:
    """The training shots by class, and the validation shots: the folder's own, or up to a sixth of each class."""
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
    return classes, val


def _spread(rows: Rows) -> Rows:
    """Up to MAX_ANCHORS rows, taken from each class in turn."""
    order, place = shuffled_by_class(rows.labels)
    return rows.where(order[(place + torch.rand(len(place), device=place.device)).argsort()[:MAX_ANCHORS]])
