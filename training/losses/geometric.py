"""The losses of Jung and Lee, "Few-Shot Learning with Geometric Constraints", one function to an equation."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

WcfcType = Literal[1, 2]

_LOG_KNEE = 0.05


def cosines(features: Tensor, weights: Tensor) -> Tensor:
    """[N, D] against [C, D] gives [N, C]."""
    return F.normalize(features, dim=-1) @ F.normalize(weights, dim=-1).T


def cosine_softmax(features: Tensor, weights: Tensor, labels: Tensor, scale: Tensor | float) -> Tensor:
    """Eq. 1."""
    return F.cross_entropy(scale * cosines(features, weights), labels)


def class_centres(features: Tensor, labels: Tensor, classes: int, kind: WcfcType = 2) -> Tensor:
    """g(f) for each class [C, D]: Eq. 4 (type 1) or Eq. 5 (type 2). Zero for a class with no feature."""
    terms = _summands(features, kind)
    return F.normalize(terms.new_zeros(classes, terms.shape[1]).index_add(0, labels, terms), dim=-1)


def wcfc(features: Tensor, weights: Tensor, labels: Tensor, kind: WcfcType = 2, mean: bool = False) -> Tensor:
    """Eq. 3, weight-centric feature clustering, over the classes in the batch: their sum, or their `mean`."""
    # Each row stands in for its class, so that the work does not grow with the number of classes.
    same = (labels[:, None] == labels).to(features.dtype)
    agreement = F.cosine_similarity(same @ _summands(features, kind), weights[labels])
    shares = 1 / same.sum(1)
    total = (shares * _minus_log(agreement)).sum()
    return total / shares.sum() if mean else total


def aws(novel_weights: Tensor, base_weights: Tensor, margin: float) -> Tensor:
    """Eq. 6 and 7, angular weight separation. Zero once no pair is closer than the margin."""
    u = torch.cat([cosines(base_weights, novel_weights), cosines(novel_weights, novel_weights)])
    itself = torch.arange(len(u), device=u.device)[:, None] == torch.arange(len(base_weights), len(u), device=u.device)
    too_close = (u > margin) & ~itself
    return (too_close * _minus_log(1 - u)).sum() / too_close.sum().clamp(min=1)


def _summands(features: Tensor, kind: WcfcType) -> Tensor:
    return features if kind == 1 else F.normalize(features, dim=-1)


def _minus_log(x: Tensor) -> Tensor:
    """-log x, continued as its tangent below a knee.

    Eq. 3 is undefined at a cosine of zero or less and Eq. 7 at one. Clamping would leave no gradient just where it
    is needed most.
    """
    return -x.clamp(min=_LOG_KNEE).log() + F.relu(_LOG_KNEE - x) / _LOG_KNEE
