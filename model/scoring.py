"""The one scoring rule: features of the two streams to calibrated scores, probabilities and a label.

`Scorer.score` uses only what NumPy and torch have in common, so that an exported model is a trace of it.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from geoshot.model.vectors import Floats, log_sum_exp, unit, whiten

Stream = Literal["both", "base", "novel"]


class Calibration(BaseModel):
    model_config = ConfigDict(frozen=True)

    scale: float = Field(gt=0, description="Turns scores into logits whose softmax is an honest probability")
    threshold: float = Field(description="An image whose best score is lower belongs to no known class")
    cohesion: float = Field(gt=0, le=1, description="The usual cosine between two images of one class")


@dataclass(frozen=True)
class Scores:
    """One row an image. Columns are the base classes and then the novel ones."""

    cosines: Any
    scores: Any
    probabilities: Any


@dataclass(frozen=True)
class Radii:
    """Where there are no anchors to weigh the streams on, a class claims only what lies near its shots.

    Nearness is measured on the base top's features, which fine-tuning cannot collapse.
    """

    directions: Floats
    prototypes: Floats
    radii: Floats

    def margins(self, base_features: Any) -> Any:
        return unit(whiten(base_features, self.directions)) @ self.prototypes.T - self.radii


@dataclass(frozen=True)
class Scorer:
    """`partners` gives each column's twin in the other stream, or the column itself if its label has only one."""

    calibration: Calibration
    base_weights: Floats
    novel_weights: Floats
    offsets: Floats
    negatives: Floats
    partners: NDArray[np.int64]
    negative_offset: float = 0.0
    radii: Radii | None = None
    novel_gain: float = 1.0
    novel_prior: float | None = None

    def score(self, base_features: Any, novel_features: Any, stream: Stream = "both", xp: Any = np) -> Scores:
        """Unit features [N, D] of each stream. The argmax of `scores` is Eq. 2, calibrated.

        Probabilities sum to 1 less the probability that the image is of no known class.
        """
        base = base_features @ self.base_weights[: 0 if stream == "novel" else None].T
        novel = novel_features @ self.novel_weights[: 0 if stream == "base" else None].T
        unknown = 0 * base_features[:, :1] + self.calibration.threshold
        if not novel.shape[1]:
            scores = base
        elif self.novel_prior is not None and base.shape[1]:
            scores = self._with_prior(base, novel, self.novel_prior, xp)
        else:
            level = xp.amax(xp.concatenate([base, unknown], axis=1), axis=1, keepdims=True)
            scores = xp.concatenate([base, self._novel_scores(novel, level, base_features, novel_features, xp)], axis=1)
        # A label takes the higher of its two scores, so the lower must take no share of the probability.
        counted = xp.where(scores < scores[:, self.partners], scores - 100, scores) if stream == "both" else scores
        logits = self.calibration.scale * xp.concatenate([counted, unknown], axis=1)
        probabilities = xp.exp(logits - log_sum_exp(logits, xp))[:, :-1]
        return Scores(xp.concatenate([base, novel], axis=1), scores, probabilities)

    def _novel_scores(self, cosines: Any, level: Any, base_features: Any, novel_features: Any, xp: Any) -> Any:
        """Place the best novel class above or below `level`, the score to beat, and the others behind it."""
        scores = cosines + self.offsets
        best = xp.amax(scores, axis=1, keepdims=True)
        if self.radii is None:
            margin = best - level
        else:
            margin = xp.amax(self.radii.margins(base_features), axis=1, keepdims=True)
        if len(self.negatives):
            nearest = xp.amax(novel_features @ self.negatives.T, axis=1, keepdims=True) + self.negative_offset
            margin = xp.minimum(margin, self.novel_gain * (best - nearest))
        return level + margin + self.novel_gain * (scores - best)

    def _with_prior(self, base: Any, novel: Any, prior: float, xp: Any) -> Any:
        """The paper's "Both with prior": a softmax within each group, times the group's prior."""
        scale = self.calibration.scale
        groups = ((base, 1 - prior), (novel, prior))
        shifted = [
            group + 1 + (float(np.log(share)) - log_sum_exp(scale * group, xp)) / scale for group, share in groups
        ]
        return xp.concatenate(shifted, axis=1)


def is_known(best_score: Any, threshold: float) -> Any:
    """A threshold of 0 or less calls nothing unknown."""
    return best_score >= (threshold if threshold > 0 else -np.inf)
