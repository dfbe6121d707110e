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
    """A `novel_prior` is the share of the probability that the novel classes get together."""

    calibration: Calibration
    partners: NDArray[np.int64]
    base_weights: Floats
    novel_weights: Floats
    novel_prior: float | None = None

    def score(self, base_features: Any, novel_features: Any, stream: Stream = "both", xp: Any = np) -> Scores:
        base_weights = self.base_weights[:0] if stream == "novel" else self.base_weights
        novel_weights = self.novel_weights[:0] if stream == "base" else self.novel_weights
        base = base_features @ base_weights.T
        novel = novel_features @ novel_weights.T
        cosines = xp.concatenate([base, novel], axis=1)
        if not cosines.shape[1]:
            return Scores(cosines, cosines, cosines)
        scores = cosines
        if self.novel_prior is not None and base.shape[1] and novel.shape[1]:
            scores = with_prior(base, novel, self.novel_prior, self.calibration.scale, xp)
        probabilities = softmax(self.calibration.scale * scores, xp)
        if stream == "both":
            probabilities = pooled_by_label(probabilities, scores, self.partners, xp)
        return Scores(cosines, scores, probabilities)


def with_prior(base: Any, novel: Any, novel_prior: float, scale: float, xp: Any = np) -> Any:
    """Scores for the paper's "Both with prior": a softmax within each group, times the group's prior."""
    shifted = []
    for cosines, prior in ((base, 1 - novel_prior), (novel, novel_prior)):
        log_probabilities = scale * cosines - log_sum_exp(scale * cosines, xp) + math.log(prior)
        shifted.append(1 + log_probabilities / scale)  # Back to the range of a cosine, with 1 for certainty.
    return xp.concatenate(shifted, axis=1)
