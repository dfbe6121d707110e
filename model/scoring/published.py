"""The paper's own test: the argmax of plain cosines, with no calibration and no unknown."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geoshot.model.scoring.calibration import Calibration
from geoshot.model.scoring.rule import Scores, Stream, pooled_by_label, softmax
from geoshot.model.vectors import Floats, log_sum_exp


@dataclass(frozen=True)
class PublishedScorer:
    calibration: Calibration
    partners: NDArray[np.int64]
    base_weights: Floats
    novel_weights: Floats
    novel_prior: float | None = None

    def score(self, base_features: Any, novel_features: Any, stream: Stream = "both", xp: Any = np) -> Scores:
        base = base_features @ self.base_weights[: 0 if stream == "novel" else None].T
        novel = novel_features @ self.novel_weights[: 0 if stream == "base" else None].T
        scores = cosines = xp.concatenate([base, novel], axis=1)
        if not cosines.shape[1]:
            return Scores(cosines, cosines, cosines)
        if self.novel_prior is not None and base.shape[1] and novel.shape[1]:
            scores = with_prior(base, novel, self.novel_prior, self.calibration.scale, xp)
        probabilities = softmax(self.calibration.scale * scores, xp)
        if stream == "both":
            probabilities = pooled_by_label(probabilities, scores, self.partners, xp)
        return Scores(cosines, scores, probabilities)


def with_prior(base: Any, novel: Any, novel_prior: float, scale: float, xp: Any = np) -> Any:
    """Scores for the paper's "Both with prior": a softmax within each group, times the group's prior."""
    groups = ((base, 1 - novel_prior), (novel, novel_prior))
    shifted = [cosines + 1 + (math.log(prior) - log_sum_exp(scale * cosines, xp)) / scale for cosines, prior in groups]
    return xp.concatenate(shifted, axis=1)
