"""Calibrates a trained classifier, and writes it as a base with its anchors."""

from pathlib import Path

import numpy as np

from geoshot.model.base import Base, Header, write_base
from geoshot.model.errors import InputError
from geoshot.model.graphs.encoder import Encoder
from geoshot.model.networks.backbones import Network, arrays_of
from geoshot.model.scoring.calibration import calibrate_base
from geoshot.model.vectors import unit
from geoshot.training.data.activations import Activations
from geoshot.training.data.seen import seen_record
from geoshot.training.stage1.preparation import Preparation, Prepared
from geoshot.training.stage1.trainer import Classifier

# Of each kind: held-out ones check a version, and replayed ones train it. Each is about 150 kB for a small ViT.
MAX_ANCHORS = 320


def write_trained_base(
    out: Path, network: Network, encoder: Encoder, preparation: Preparation, prepared: Prepared, classifier: Classifier
) -> Base:
    activations = prepared.stage.activations
    # Without validation images, the training images and their augmented views have to do.
    held_out = (prepared.val if len(prepared.val) else prepared.train).even_sample(MAX_ANCHORS)
    replayed = prepared.plain.even_sample(MAX_ANCHORS)
    held_out_features = unit(activations.features(classifier.top, held_out.rows)).cpu().numpy()
    held_out_labels = held_out.labels.cpu().numpy()
    weights = classifier.weights.cpu().numpy()
    if not (np.isfinite(held_out_features).all() and np.isfinite(weights).all()):
        raise InputError("Training diverged. Use a lower --learning-rate, or lower weights in the loss file.")

    probes = encoder.encode_probes()
    unrelated_features = unit(Activations(probes, len(probes), activations.device).features(classifier.top))
    calibration = calibrate_base(weights, held_out_features, held_out_labels, unrelated_features.cpu().numpy())
    options = preparation.options
    header = Header(
        backbone=network.backbone,
        trunk_id=network.trunk_id(),
        labels=preparation.labels,
        scale=classifier.scale if options.loss.cosine else calibration.scale,
        calibration=calibration,
        learning_rate=classifier.rate,
        allows_flip=options.flip is not False,
    )
    return write_base(
        out,
        header,
        trunk=arrays_of(network.trunk),
        top=arrays_of(classifier.top),
        head={"weights": weights, "held_out": held_out_features, "held_out_labels": held_out_labels},
        anchors={
            "held_out": activations.take(held_out.rows).half().cpu().numpy(),
            "replayed": activations.take(replayed.rows).half().cpu().numpy(),
            "replayed_labels": replayed.labels.cpu().numpy(),
        },
        seen=seen_record(preparation.shots + preparation.val_shots),
    )
