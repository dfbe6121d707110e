"""What a base file says about its own cosines, and how `train` measures that."""

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from geoshot.model.vectors import Floats, log_sum_exp


class Calibration(BaseModel):
    """Part of a base's header. A starter's comes from `scripts/measure_starters.py`."""

    model_config = ConfigDict(frozen=True)

    scale: float = Field(gt=0, description="Turns base scores into logits whose softmax is an honest probability")
    threshold: float = Field(description="An image whose best score is lower belongs to no known class")
    cohesion: float = Field(gt=0, le=1, description="The usual cosine between two images of one class")
    # The starters of base format 1 have no such field, and all of them are ViT-S.
    near: float = Field(
        default=0.399, description="For a starter: a cosine with a class that everyday photos stay under"
    )


def calibrate_base(weights: Floats, known: Floats, labels: NDArray[np.int64], unrelated: Floats) -> Calibration:
    """From unit features of held-out images with their `labels`, and of `unrelated` photos."""
    cosines = known @ weights.T
    lowest_known = float(np.quantile(cosines.max(1), 0.05))
    usual_unrelated = float((unrelated @ weights.T).max(1).mean())
    # Later photos stray further than held-out ones do, so the threshold lies halfway down to the unrelated photos.
    # It keeps some distance from the known ones even if the unrelated score as high.
    threshold = max(0.01, min((lowest_known + usual_unrelated) / 2, 0.85 * lowest_known))
    # Two images stray from their class's weight independently, so their cosine is about the square of this one.
    with_own_weight = float(cosines[np.arange(len(labels)), labels].mean().clip(0.2, 0.99))
    with_unknown = np.pad(cosines, ((0, 0), (0, 1)), constant_values=threshold)
    return Calibration(scale=fit_scale(with_unknown, labels), threshold=threshold, cohesion=with_own_weight**2)


def fit_scale(scores: Floats, labels: NDArray[np.int64]) -> float:
    """The likeliest scale for held-out `scores` [N, C].

    A few flawless answers would ask for an infinite one, so a log-normal prior holds it near 25, which is usual.
    """
    scales = np.geomspace(4, 100, 60)
    own = scores[np.arange(len(labels)), labels]
    surprise = np.array([(log_sum_exp(scale * scores)[:, 0] - scale * own).sum() for scale in scales])
    prior_surprise = (np.log(scales / 25) / 0.2) ** 2 / 2
    return float(scales[np.argmin(surprise + prior_surprise)])
