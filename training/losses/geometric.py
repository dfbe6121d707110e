"""The losses of Jung and Lee, "Few-Shot Learning with Geometric Constraints", one function to an equation."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from geoshot.model.centres import class_centres, class_sums

WcfcType = Literal[1, 2]

_LOG_KNEE = 0.05
_LEAST_LENGTH = 1e-12


def cosines(features: Tensor, weights: Tensor) -> Tensor:
    """[N, D] against [C, D] gives [N, C]."""
    # Dividing the result spares a normalised copy of the weights, which is costly with thousands of classes.
    products = F.normalize(features, dim=-1) @ weights.T
    lengths: Tensor = torch.linalg.vector_norm(weights, dim=-1)
    return products / lengths.clamp(min=_LEAST_LENGTH)


def cosine_softmax(features: Tensor, weights: Tensor, labels: Tensor, scale: Tensor | float) -> Tensor:
    """Eq. 1."""
    return F.cross_entropy(scale * cosines(features, weights), labels)


def centres_by_type(features: Tensor, labels: Tensor, classes: int, kind: WcfcType) -> Tensor:
    """g(f) for each class [C, D]: Eq. 4 for type 1, and Eq. 5 for type 2. Zero for a class with no feature."""
    if kind == 1:
        return F.normalize(class_sums(features, labels, classes), dim=-1)
    centres: Tensor = class_centres(features, labels, classes)
    return centres


def wcfc(features: Tensor, weights: Tensor, labels: Tensor, kind: WcfcType = 2, mean: bool = False) -> Tensor:
    """Eq. 3, weight-centric feature clustering, over the classes in the batch: their sum, or their `mean`."""
    # A class is numbered by its first row in the batch, so that the work does not grow with the number of classes.
    first_rows = (labels[:, None] == labels).int().argmax(1)
    is_first = first_rows == torch.arange(len(labels), device=labels.device)
    centres = centres_by_type(features, first_rows, len(labels), kind)
    total = (is_first * _minus_log(F.cosine_similarity(centres, weights[labels]))).sum()
    return total / is_first.sum() if mean else total


def aws(novel_weights: Tensor, base_weights: Tensor, margin: float, classes: Tensor | None = None) -> Tensor:
    """Eq. 6 and 7, angular weight separation. Zero once no pair is closer than the margin.

    With the numbers of some novel `classes`, only the pairs that start from one of those count.
    """
    all_classes = torch.arange(len(novel_weights), device=novel_weights.device)
    classes = all_classes if classes is None else classes
    own = novel_weights[classes]
    u = torch.cat([cosines(own, novel_weights), cosines(own, base_weights)], 1)
    itself = F.pad(classes[:, None] == all_classes, (0, len(base_weights)))
    too_close = (u > margin) & ~itself
    return (too_close * _minus_log(1 - u)).sum() / too_close.sum().clamp(min=1)


def _minus_log(x: Tensor) -> Tensor:
    """-log x, continued as its tangent below a knee.

    Eq. 3 is undefined at a cosine of zero or less and Eq. 7 at one. Clamping would leave no gradient just where it
    is needed most.
    """
    return -x.clamp(min=_LOG_KNEE).log() + F.relu(_LOG_KNEE - x) / _LOG_KNEE
