"""Trains a base on a data set, from holding images out to writing the file."""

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
from geoshot.training.stage1.fitting import centred, train_top, train_whole
from geoshot.training.stage1.mirror_images import with_sides
from geoshot.training.stage1.preparation import Preparation
from geoshot.training.stage1.whole_network import as_trunk_and_top
from geoshot.training.stage2.published import published_loss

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
    if options.method == "published":
        options = replace(options, loss=published_loss(options.loss, network.backbone.name))
    processes = context.processes
    shots, val_shots = hold_out(data, random.Random(options.seed))
    run = fingerprint(shots + val_shots, len(shots), options, network.trunk_id(), processes.size, context.device)
    if processes.from_leader(run) != run:
        raise InputError("The processes of this run differ in their images, options or kind of device.")
    preparation = Preparation(shots, val_shots, options, context, Checkpoints(context.state_folder, run))

    whole = None
    if options.trains_trunk(network):
        whole = train_whole(replace(preparation, val_shots=[]).on_pixels(network), options)
        network = as_trunk_and_top(network, whole.top)
    encoder = context.open_encoder(network)
    if not processes.is_leader:
        preparation.help_encode(network, encoder)
        return None

    prepared = preparation.on_activations(network, encoder)
    stage = prepared.stage
    classifier = centred(prepared, whole) if whole else train_top(prepared, options)
    class_means_accuracy = None
    if val_shots and not whole:
        class_means_accuracy = stage.accuracy(stage.class_means(prepared.plain, whitened=False), prepared.val)
    classifier = with_sides(prepared, classifier)
    accuracy = stage.accuracy(classifier, prepared.val) if val_shots else None
    base = write_trained_base(out, network, encoder, preparation, prepared, classifier)
    return TrainResult(base, len(shots), len(val_shots), accuracy, class_means_accuracy, sorted(prepared.leans))


def hold_out(data: Dataset, draw: random.Random) -> tuple[list[Shot], list[Shot]]:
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
