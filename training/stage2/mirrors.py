"""Finds the classes whose mirror image is another class, such as a left and a right arrow, and tells them apart.

Pretrained networks were taught that mirroring changes nothing, so their features hardly show it. But the trunk's
activations still say what lies to the left and what to the right.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from geoshot.model.graphs.encoder import Encoder
from geoshot.model.networks.parts import Top, left_right_balance
from geoshot.model.scoring.initial import cohesions_of
from geoshot.model.vectors import Floats, unit, whiten
from geoshot.model.version import Shot
from geoshot.model.views import MIRRORED, PLAIN
from geoshot.training.data.activations import features_of
from geoshot.training.data.datasets import Progress, counted, no_progress

_SHOTS_PER_CLASS = 5
_COMMON_DIRECTIONS = 16
# Two classes are alike if a shot of each is at most this many times as far apart as two shots of one.
_ALIKE = 1.4
# With one shot each, this cosine makes them alike.
_ALIKE_ALONE = 0.88
# Under this cosine, two classes lean to opposite sides. One shot may do so by chance, and has to lean more clearly.
_OPPOSITE, _OPPOSITE_ALONE = -0.55, -0.8
# What the usual lean of such a class is scaled to. The top counts about 1.5 and more as clear.
_CLEAR_LEAN = 2.5


def mirror_classes(
    groups: dict[str, list[Shot]], encoder: Encoder, top: Top, progress: Progress = no_progress
) -> dict[str, Floats]:
    """The groups that are alike but for leaning to opposite sides, each with its mean lean [C]."""
    if len(groups) < 2:
        return {}
    names = np.array(list(groups))
    samples = [shots[:_SHOTS_PER_CLASS] for shots in groups.values()]
    shots, labels = _flattened(samples)
    encoded = counted(encoder.encode(shots), len(shots), progress, "Comparing the classes")
    alike = _alike(features_of(encoded, top), labels)
    # Only these need a pass through the trunk in mirror image.
    suspects = np.flatnonzero(alike.any(1))
    if not len(suspects):
        return {}
    shots, labels = _flattened([samples[number] for number in suspects])
    in_pairs = encoder.encode(shots, [[PLAIN, MIRRORED]] * len(shots))
    encoded = counted(in_pairs, 2 * len(shots), progress, "Looking for mirror images")
    balances = np.concatenate([left_right_balance(torch.from_numpy(row[None]).float()).numpy() for row in encoded])
    # What a shot and its mirror image have in common is no lean, and must not be taken for one in other photos.
    common = np.linalg.svd(balances[0::2] + balances[1::2], full_matrices=False).Vh[:_COMMON_DIRECTIONS]
    leans = _means(whiten(balances[0::2] - balances[1::2], common.T) / 2, labels)
    limits = np.where(np.bincount(labels) > 1, _OPPOSITE, _OPPOSITE_ALONE)
    opposite = unit(leans) @ unit(leans).T < np.minimum(limits, limits[:, None])
    found = (alike[np.ix_(suspects, suspects)] & opposite).any(1)
    return dict(zip(names[suspects[found]].tolist(), leans[found], strict=True))


def emphasise_sides(top: Top, leans: Floats) -> None:
    """Make a transformer's top show these `leans` [classes, C]."""
    if top.sides is not None:
        directions = np.linalg.svd(unit(leans), full_matrices=False)
        strongest = (directions.Vh.T * directions.S)[:, : top.sides.shape[1]]
        gain = _CLEAR_LEAN / np.linalg.norm(leans @ strongest, axis=1).mean()
        top.sides.zero_()
        top.sides[:, : strongest.shape[1]] = torch.from_numpy(gain * strongest)


def _alike(features: Floats, labels: NDArray[np.int64]) -> Any:
    """[classes, classes], false on the diagonal."""
    means = _means(unit(features), labels)
    within = 1 - cohesions_of(features, labels)
    limits = np.nan_to_num(_ALIKE * (within + within[:, None]) / 2, nan=1 - _ALIKE_ALONE)
    return (1 - means @ means.T < limits) & ~np.eye(len(means), dtype=bool)


def _means(rows: Floats, labels: NDArray[np.int64]) -> Floats:
    starts = np.cumsum(np.bincount(labels))[:-1]
    return np.stack([own.mean(0) for own in np.split(rows, starts)])


def _flattened(samples: list[list[Shot]]) -> tuple[list[Shot], NDArray[np.int64]]:
    labels = np.repeat(np.arange(len(samples)), [len(sample) for sample in samples])
    return [shot for sample in samples for shot in sample], labels
