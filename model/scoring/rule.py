"""The scoring rule: features of the two streams to scores, probabilities and a label. `docs/scoring.md` explains it.

It uses only what NumPy and torch have in common, so that an exported model is a trace of it. `xp` is either module.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from geoshot.model.scoring.calibration import Calibration
from geoshot.model.vectors import Floats, log_sum_exp, unit, whiten

Stream = Literal["both", "base", "novel"]

# A photo that is a shot has a distance of 0, or after rounding a little less.
_TINY = 1e-6
# No score reaches 1, so a threshold of 1 names nothing.
_SUREST = 0.9999


@dataclass(frozen=True)
class Scores:
    """One row an image. Columns are the base classes and then the novel ones."""

    cosines: Any
    scores: Any
    probabilities: Any


class Scorer(Protocol):
    """`partners` gives each column the other stream's column of the same label, or itself if there is none."""

    @property
    def calibration(self) -> Calibration: ...

    @property
    def partners(self) -> NDArray[np.int64]: ...

    def score(self, base_features: Any, novel_features: Any, stream: Stream = "both", xp: Any = np) -> Scores:
        """From unit features [N, D] by each top. The argmax of the scores is Eq. 2.

        Probabilities sum to 1 less the probability that the image is of no known class.
        """


@dataclass(frozen=True)
class BaseStream:
    """Scores are products with the weights. Those are cosines, except where a weight's length is not 1."""

    calibration: Calibration
    weights: Floats
    lengths: Floats

    def score(self, features: Any, xp: Any = np) -> Scores:
        scores = features @ self.weights.T
        unknown = 0 * features[:, :1] + self.calibration.threshold  # "None of them" competes as one more class.
        logits = self.calibration.scale * xp.concatenate([scores, unknown], axis=1)
        return Scores(scores / self.lengths, scores, softmax(logits, xp)[:, :-1])


@dataclass(frozen=True)
class Choice:
    """Which class a photo is most like. `weights` are the classes' and then the negatives', by the novel top."""

    weights: Floats
    allowances: Floats
    sharpness: float

    def log_probabilities(self, cosines: Any, xp: Any = np) -> Any:
        logits = self.sharpness * (cosines + self.allowances)
        return logits - log_sum_exp(logits, xp)


@dataclass(frozen=True)
class Radii:
    """Whether a photo is near enough to a class to be of it, and not a lookalike that was never enrolled.

    The distance has two parts. The overall one is by the base top, since fine-tuning pulls all photos towards the
    classes that it knows. The other is by the novel top, along the `telling` directions [D, R] in which the classes
    differ: a new scene hardly moves a photo along those, and another product does.
    """

    whitening: Floats
    prototypes: Floats
    usual_distance: float
    telling: Floats
    telling_weights: Floats
    telling_factor: float
    radii: Floats
    steepness: float

    def nearness(self, base_features: Any) -> Any:
        """The cosine with each class's mean, by the whitened base top."""
        return unit(whiten(base_features, self.whitening)) @ self.prototypes.T

    def log_probabilities(self, nearness: Any, novel_features: Any, xp: Any = np) -> Any:
        overall = (1 - nearness) / self.usual_distance
        telling = 1 - unit(novel_features @ self.telling) @ self.telling_weights.T
        distances = xp.clip(overall + self.telling_factor * telling, _TINY, None)
        return log_sigmoid(self.steepness * xp.log(self.radii / distances), xp)


@dataclass(frozen=True)
class NovelStream:
    """Negatives compete in the choice, but have no radius and no column."""

    calibration: Calibration
    choice: Choice
    radii: Radii

    def score(self, base_features: Any, novel_features: Any, xp: Any = np) -> tuple[Scores, Any]:
        """Also gives the nearness to each class. A score is the threshold at even odds, and 1 at certainty."""
        classes = len(self.radii.radii)
        cosines = novel_features @ self.choice.weights.T
        nearness = self.radii.nearness(base_features)
        chosen = self.choice.log_probabilities(cosines, xp)[:, :classes]
        log_probabilities = chosen + self.radii.log_probabilities(nearness, novel_features, xp)
        probabilities = xp.exp(log_probabilities)
        threshold = self.calibration.threshold
        above = (1 - threshold) * (2 * xp.clip(probabilities, None, _SUREST) - 1)
        # Tiny probabilities would all round to the same score. Their logarithms keep them in order.
        below = (log_probabilities + math.log(2)) / self.calibration.scale
        scores = threshold + xp.where(probabilities >= 0.5, above, below)
        return Scores(cosines[:, :classes], scores, probabilities), nearness


@dataclass(frozen=True)
class Border:
    """Between a trained base's classes and the novel ones. `weights` are the former's, as the novel top sees them."""

    weights: Floats
    head_start: float

    def lead(self, novel_cosines: Any, novel_features: Any, xp: Any = np) -> Any:
        """How far the best novel class is ahead of the best base class."""
        return _best(novel_cosines, xp) + self.head_start - _best(novel_features @ self.weights.T, xp)


@dataclass(frozen=True)
class CalibratedScorer:
    """`novel` is None while no class is enrolled. Only a trained base has a `border`."""

    calibration: Calibration
    partners: NDArray[np.int64]
    base: BaseStream
    novel: NovelStream | None = None
    border: Border | None = None

    def score(self, base_features: Any, novel_features: Any, stream: Stream = "both", xp: Any = np) -> Scores:
        if stream == "novel" and self.novel is None:
            return Scores(*[base_features[:, :0]] * 3)
        if stream == "base" or self.novel is None:
            return self.base.score(base_features, xp)
        novel, nearness = self.novel.score(base_features, novel_features, xp)
        if stream == "novel" or not len(self.base.weights):
            return novel
        base = self.base.score(base_features, xp)
        if self.border is None:
            # The user's classes come before a starter's, so only a photo that is far from them all is the base's.
            lead = _best(nearness, xp) - self.calibration.near
        else:
            lead = self.border.lead(novel.cosines, novel_features, xp)
        return self._merged(base, novel, lead, xp)

    def _merged(self, base: Scores, novel: Scores, lead: Any, xp: Any) -> Scores:
        """The novel stream answers where its `lead` is positive. The other's scores go down to trail by that much."""
        base_best = _best(base.scores, xp)
        novel_best = _best(novel.scores, xp)
        base_drop = xp.where(lead > 0, xp.clip(base_best - novel_best + lead, 0, None), 0 * lead)
        novel_drop = xp.where(lead > 0, 0 * lead, xp.clip(novel_best - base_best - lead, 0, None))
        novel_share = xp.exp(log_sigmoid(self.calibration.scale * lead, xp))

        # Where both streams name the same label they have nothing to settle, and the surer one answers.
        is_best = xp.concatenate([base.scores >= base_best, novel.scores >= novel_best], axis=1)
        has_partner = self.partners != xp.arange(len(self.partners))
        agreed = is_best & is_best[:, self.partners] & has_partner
        own_scores = xp.concatenate([base.scores, novel.scores], axis=1)
        scores = xp.concatenate([base.scores - base_drop, novel.scores - novel_drop], axis=1)
        scores = xp.where(agreed, own_scores, scores)
        all_or_nothing = xp.where(novel_best > base_best, xp.ones_like(lead), xp.zeros_like(lead))
        novel_share = xp.where(agreed.any(1)[:, None], all_or_nothing, novel_share)

        shares = [(1 - novel_share) * base.probabilities, novel_share * novel.probabilities]
        probabilities = pooled_by_label(xp.concatenate(shares, axis=1), scores, self.partners, xp)
        return Scores(xp.concatenate([base.cosines, novel.cosines], axis=1), scores, probabilities)


def pooled_by_label(probabilities: Any, scores: Any, partners: Any, xp: Any = np) -> Any:
    """A label that is in both streams is listed by its higher score, which gets the probability of both."""
    rivals = scores[:, partners]
    pooled = xp.where(scores > rivals, probabilities + probabilities[:, partners], probabilities)
    return xp.where(scores < rivals, 0 * pooled, pooled)


def is_known(best_score: Any, threshold: float) -> Any:
    """A threshold of 0 or less calls nothing unknown."""
    return best_score >= (threshold if threshold > 0 else -np.inf)


def softmax(logits: Any, xp: Any = np) -> Any:
    return xp.exp(logits - log_sum_exp(logits, xp))


def log_sigmoid(values: Any, xp: Any = np) -> Any:
    """In a form that overflows for no value."""
    return xp.clip(values, None, 0) - xp.log(1 + xp.exp(-xp.abs(values)))


def _best(scores: Any, xp: Any) -> Any:
    return xp.amax(scores, axis=1, keepdims=True)
