"""Finds the classes whose mirror image is another class, such as a left and a right arrow, and tells them apart.

Pretrained networks were taught that mirroring changes nothing, so their features often hardly show it. But the trunk's
activations still say what lies to the left and what to the right. A photo's *lean* is the part of that balance which
mirroring reverses.

Each question here is put to left-out shots: does an assumption help to predict a shot from the other shots?
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from geoshot.model.graphs.encoder import Encoder
from geoshot.model.networks.parts import Top, left_right_balance
from geoshot.model.vectors import Floats, unit, whiten
from geoshot.model.version import Shot
from geoshot.model.views import PLAIN, View
from geoshot.training.data.augmentation import MIRRORED
from geoshot.training.progress import Progress, counted, no_progress

_SHOTS_PER_CLASS = 5
_ROWS_AT_ONCE = 32
# A class's only shot cannot be left out. Another shot of that class is taken to have this cosine with it.
_USUAL_COHESION = 0.88
# How many of its nearest classes each class is compared with.
_NEIGHBOURS = 3
# Up to this many shots of other classes show how ordinary photos are balanced.
_ORDINARY_SHOTS = 64
# What the usual lean of a mirror class is scaled to. The top counts about 1.5 and more as clear.
_CLEAR_LEAN = 2.5


@dataclass(frozen=True)
class _Sample:
    """Some shots of one class in one view: their unit features, and their left-right balances."""

    features: Floats
    balances: Floats


def mirror_classes(
    groups: dict[str, list[Shot]], encoder: Encoder, top: Top, progress: Progress = no_progress
) -> dict[str, Floats]:
    """The groups whose mirror image is another group, each with its mean lean [C]."""
    if len(groups) < 2:
        return {}

    def read(names: list[str], count: int, view: View, phase: str) -> dict[str, _Sample]:
        return _read({name: groups[name][:count] for name in names}, view, encoder, top, progress, phase)

    plain = read(list(groups), _SHOTS_PER_CLASS, PLAIN, "Comparing the classes")
    # A mirrored shot costs a pass through the trunk. So only the suspects have more than one mirrored.
    pairs = _suspected_pairs(plain, read(list(groups), 1, MIRRORED, "Looking for mirror images"))
    if not pairs:
        return {}
    mirrored = read(sorted(set(itertools.chain(*pairs))), _SHOTS_PER_CLASS, MIRRORED, "Looking for mirror images")
    pairs = [pair for pair in pairs if _mirror_leans(*pair, plain, mirrored, ordinary=[])]

    # The lean must also be one that the project's other photos do not have, or showing it would unsettle those.
    paired = set(itertools.chain(*pairs))
    others = [balance for name in plain if name not in paired for balance in plain[name].balances]
    ordinary = others[:: 1 + len(others) // _ORDINARY_SHOTS]
    leans: dict[str, Floats] = {}
    for pair in pairs:
        leans |= _mirror_leans(*pair, plain, mirrored, ordinary)
    return leans


def emphasise_sides(top: Top, leans: Floats) -> None:
    """Make a transformer's top show these `leans` [classes, C], beside any that it shows already."""
    if top.sides is None:
        return
    free_columns = torch.nonzero(~top.sides.any(0))[:, 0]
    if not len(free_columns):
        return
    directions = np.linalg.svd(unit(leans), full_matrices=False)
    strongest = (directions.Vh.T * directions.S)[:, : len(free_columns)]
    gain = _CLEAR_LEAN / np.linalg.norm(leans @ strongest, axis=1).mean()
    top.sides[:, free_columns[: strongest.shape[1]]] = torch.from_numpy(gain * strongest).to(top.sides)


@torch.no_grad()
def _read(
    groups: dict[str, list[Shot]], view: View, encoder: Encoder, top: Top, progress: Progress, phase: str
) -> dict[str, _Sample]:
    shots = list(itertools.chain(*groups.values()))
    encoded = counted(encoder.encode(shots, [[view]] * len(shots)), len(shots), progress, phase)
    features = []
    balances = []
    for batch in itertools.batched(encoded, _ROWS_AT_ONCE):
        activations = torch.from_numpy(np.stack(batch)).to(top.centre.device).float()
        features.append(unit(top(activations)).cpu().numpy())
        balances.append(left_right_balance(activations).cpu().numpy())
    starts = np.cumsum([len(own) for own in groups.values()])[:-1]
    samples = map(_Sample, np.split(np.concatenate(features), starts), np.split(np.concatenate(balances), starts))
    return dict(zip(groups, samples, strict=True))


def _suspected_pairs(plain: dict[str, _Sample], first_mirrored: dict[str, _Sample]) -> list[tuple[str, str]]:
    """Classes that the network does not tell apart, and those where it takes a mirrored shot of one for the other."""
    names = list(plain)
    means = unit(np.stack([sample.features.mean(0) for sample in plain.values()]))
    pairs = set()
    for batch in itertools.batched(range(len(names)), _ROWS_AT_ONCE):
        rows = list(batch)
        neighbours = np.argsort(-means[rows] @ means.T)[:, : 1 + _NEIGHBOURS]
        taken_for = (np.concatenate([first_mirrored[names[row]].features for row in rows]) @ means.T).argmax(1)
        for row, near, mistaken in zip(rows, neighbours, taken_for, strict=True):
            alike = [other for other in near if _are_one_class(plain[names[row]], plain[names[other]])]
            pairs |= {(min(row, other), max(row, other)) for other in [*alike, mistaken] if other != row}
    return [(names[first], names[second]) for first, second in sorted(pairs)]


def _mirror_leans(
    first: str, second: str, plain: dict[str, _Sample], mirrored: dict[str, _Sample], ordinary: list[Floats]
) -> dict[str, Floats]:
    """The mean lean of both classes if each, mirrored, looks like the other and leans as it does. Otherwise nothing."""
    if not (_are_one_class(plain[first], mirrored[second]) and _are_one_class(mirrored[first], plain[second])):
        return {}
    as_they_are = np.concatenate([plain[first].balances, plain[second].balances])
    reversed_sides = np.concatenate([mirrored[first].balances, mirrored[second].balances])
    # What a shot and its mirror image have in common is no lean. Nor is anything that the `ordinary` balances show.
    left_aside = np.linalg.qr(np.stack([*(as_they_are + reversed_sides), *ordinary]).T).Q
    leans = whiten(as_they_are - reversed_sides, left_aside) / 2
    first_leans, second_leans = np.split(leans, [len(plain[first].balances)])

    # With the second class mirrored, all the shots should share one lean. For each class, that has to predict
    # left-out shots better than no lean does, and by more than one shot could by chance.
    errors = _left_out_errors(np.concatenate([first_leans, -second_leans]))
    for own_errors, own_leans in zip(np.split(errors, [len(first_leans)]), (first_leans, second_leans), strict=True):
        if own_errors.sum() >= (1 - 1 / len(leans)) * (own_leans**2).sum():
            return {}
    return {first: first_leans.mean(0), second: second_leans.mean(0)}


def _are_one_class(first: _Sample, second: _Sample) -> bool:
    """Whether left-out shots are predicted as well by both samples together as by their own."""
    together = _left_out_errors(np.concatenate([first.features, second.features])).sum()
    apart = _left_out_errors(first.features).sum() + _left_out_errors(second.features).sum()
    # A few shots of one class often seem a little apart by chance, so half of one shot's error is forgiven.
    error_per_shot = apart / (len(first.features) + len(second.features))
    return bool(together <= apart + error_per_shot / 2)


def _left_out_errors(rows: Floats) -> Any:
    """Each row's squared distance from the mean of the other rows."""
    if len(rows) == 1:
        return np.array([2 * (1 - _USUAL_COHESION)])
    means_of_others = (rows.sum(0) - rows) / (len(rows) - 1)
    return ((rows - means_of_others) ** 2).sum(1)
