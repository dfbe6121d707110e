"""The five losses of Yue et al., "Loss Architecture Search for Few-Shot Object Recognition".

Each takes features [N, D] and labels [N], and the last two the class centres [C, D]. Distances are Euclidean. A batch
with no pair to compare gives zero.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

# The distance given to a pair that must not count, so that no minimum or maximum picks it.
_FAR = 1e6


def hmtl(features: Tensor, labels: Tensor, margin: float) -> Tensor:
    """Hard mining triplet loss: each anchor's farthest positive against its nearest negative."""
    farthest, nearest = _hardest(features, labels)
    return F.relu(margin + farthest - nearest).sum() / (farthest >= 0).sum().clamp(min=1)


def msml(features: Tensor, labels: Tensor, margin: float) -> Tensor:
    """Margin sample mining loss: the batch's farthest positive pair against its nearest negative pair."""
    farthest, nearest = _hardest(features, labels)
    return F.relu(margin + farthest.max() - nearest.min())


def angular(features: Tensor, labels: Tensor, degrees: float) -> Tensor:
    """Angular loss: bounds the angle at the negative, over every triplet in the batch."""
    positive, negative = _pairs(labels)
    squares = _squared_distances(features, features)
    # By Apollonius, 4 d(n, (a + p) / 2)² = 2 d(a, n)² + 2 d(p, n)² - d(a, p)². The axes are a, p and n.
    bound = math.tan(math.radians(degrees)) ** 2
    near = (1 + bound) * squares.masked_fill(~positive, -_FAR)
    away = 2 * bound * squares.masked_fill(~negative, _FAR)
    excess = F.relu(near[:, :, None] - away[:, None] - away[None])
    return excess.sum() / (positive.sum(1) * negative.sum(1)).sum().clamp(min=1)


def tcl(features: Tensor, labels: Tensor, centres: Tensor, margin: float) -> Tensor:
    """Triplet centre loss: a feature's own centre against the nearest other one."""
    return F.relu(margin + _to_own(features, labels, centres) - _to_nearest_other(features, labels, centres)).mean()


def qcl(features: Tensor, labels: Tensor, centres: Tensor, margin: float) -> Tensor:
    """Quadruplet centre loss: a feature's own centre against the closest two centres, one of them of the batch."""
    closest = _to_nearest_other(centres[labels], labels, centres).min()
    return F.relu(margin + _to_own(features, labels, centres) - closest).mean()


def _pairs(labels: Tensor) -> tuple[Tensor, Tensor]:
    """[N, N] masks of the positive pairs (two rows of one class) and of the negative pairs (of two classes)."""
    same = labels[:, None] == labels
    return same.clone().fill_diagonal_(False), ~same


def _hardest(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's distance to the farthest row of its own class, and to the nearest of another class."""
    positive, negative = _pairs(labels)
    distances = _root(_squared_distances(features, features))
    farthest = distances.masked_fill(~positive, -_FAR).amax(1)
    nearest = distances.masked_fill(~negative, _FAR).amin(1)
    return farthest, nearest


def _to_own(features: Tensor, labels: Tensor, centres: Tensor) -> Tensor:
    return _root((features - centres[labels]).square().sum(1))


def _to_nearest_other(points: Tensor, labels: Tensor, centres: Tensor) -> Tensor:
    return _root(_squared_distances(points, centres).scatter(1, labels[:, None], _FAR).amin(1))


def _squared_distances(first: Tensor, second: Tensor) -> Tensor:
    return torch.addmm(first.square().sum(1, keepdim=True) + second.square().sum(1), first, second.T, alpha=-2)


def _root(squares: Tensor) -> Tensor:
    """The root's slope is infinite at zero, where a photo meets its copy."""
    return squares.clamp(min=1e-8).sqrt()
