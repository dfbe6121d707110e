"""Stage 2: fine-tunes a copy of the top and the novel weights under the geometric constraints."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geoshot.model.networks.parts import Top
from geoshot.model.networks.siglip.network import SiglipTop
from geoshot.training.data.activations import Activations
from geoshot.training.data.sampling import batches
from geoshot.training.losses.geometric import aws, cosine_softmax, cosines, wcfc
from geoshot.training.optimise import OnProgress, Rates, attention_boost, optimise, run_top

# SigLIP's wider top gets a quarter of this.
RATE = 4e-4
_PUBLISHED_RATE = 1e-4
AWS_MARGIN, _AWS_CLASSES = 0.5, 128
_BATCH, _ANCHOR_BATCH = 32, 24


@dataclass(frozen=True)
class Tuning:
    """What the paper's experiments vary: the three weights of Eq. 8 and the margin of Eq. 7. None is the usual."""

    cross_entropy: float = 1
    wcfc: float = 1
    aws: float = 1
    margin: float | None = None
    rates: Rates | None = None


@dataclass(frozen=True)
class Examples:
    """Activations with their class numbers and their features by the base top."""

    activations: Activations
    labels: Tensor
    base_features: Tensor


@dataclass(frozen=True)
class Stage2:
    """`anchors` are replayed base examples. `partners` pairs the base and novel classes that share a label."""

    base_weights: Tensor
    scale: float
    shots: Examples
    anchors: Examples | None
    partners: Tensor
    tuning: Tuning = field(default_factory=Tuning)

    def fit(self, top: Top, initial_weights: Tensor, steps: int, on_progress: OnProgress | None) -> Tensor:
        """Train `top` in place and give the novel weights.

        Unlike in the paper, the novel scores compete with the base stream's, as they will in prediction, and anchors
        show the top what is not novel.
        """
        weights, shots, anchors = nn.Parameter(initial_weights.clone()), self.shots, self.anchors
        size = min(_BATCH, 12 * len(weights))
        picks = batches(shots.labels, size, steps)
        replays = batches(anchors.labels, _ANCHOR_BATCH, steps) if anchors else picks[:, :0]
        others = self.base_weights
        columns = torch.arange(len(self.partners), device=others.device)
        rivals = others[(self.partners == columns)[: len(others)]]

        def losses(step: int) -> dict[str, Tensor]:
            rows = picks[step]
            labels = shots.labels[rows]
            activations, base_features = shots.activations.take(rows, thinned=True), shots.base_features[rows]
            targets = len(others) + labels
            if anchors:
                rows = replays[step]
                activations = torch.cat([activations, anchors.activations.take(rows, thinned=True)])
                base_features = torch.cat([base_features, anchors.base_features[rows]])
                targets = torch.cat([targets, anchors.labels[rows]])
            features = run_top(top, activations)
            novel_scores = cosines(features, weights)
            scores = torch.cat([F.normalize(base_features) @ self.base_weights.T, novel_scores], 1)
            is_twin = (columns == self.partners[targets, None]) & (columns != targets[:, None])
            cross_entropy = F.cross_entropy(self.scale * scores.masked_fill(is_twin, -1), targets)
            terms = self._eq8(cross_entropy, wcfc(features[:size], weights, labels, mean=True), weights, rivals)
            if anchors:
                terms["anchor"] = 1 - F.cosine_similarity(features[size:], base_features[size:]).mean()
            return terms

        rate = RATE / 4 if isinstance(top.body, SiglipTop) else RATE
        rates = self.tuning.rates or Rates(rate, attention_boost=attention_boost(top))
        optimise(top, [weights], losses, steps, rates, on_progress)
        return F.normalize(weights.detach(), dim=1)

    def fit_as_published(self, top: Top, initial_weights: Tensor, steps: int, on_progress: OnProgress | None) -> Tensor:
        """Eq. 8 and nothing else: no base example, and base weights scored with the novel top's features."""
        weights, shots = nn.Parameter(initial_weights.clone()), self.shots
        picks = batches(shots.labels, min(100, len(shots.labels)), steps)
        others = self.base_weights

        def losses(step: int) -> dict[str, Tensor]:
            rows = picks[step]
            features, labels = run_top(top, shots.activations.take(rows)), shots.labels[rows]
            cross_entropy = cosine_softmax(features, torch.cat([others, weights]), len(others) + labels, self.scale)
            return self._eq8(cross_entropy, wcfc(features, weights, labels), weights, others)

        optimise(top, [weights], losses, steps, self.tuning.rates or Rates(_PUBLISHED_RATE), on_progress)
        return F.normalize(weights.detach(), dim=1)

    def _eq8(self, cross_entropy: Tensor, clustering: Tensor, weights: Tensor, others: Tensor) -> dict[str, Tensor]:
        tuning = self.tuning
        # Pairs grow with the square of the classes, so among many a step takes only some classes' pairs.
        if len(weights) > _AWS_CLASSES:
            shuffled = weights[torch.randperm(len(weights), device=weights.device)]
            weights, others = shuffled[:_AWS_CLASSES], torch.cat([others, shuffled[_AWS_CLASSES:]])
        return {
            "cross_entropy": tuning.cross_entropy * cross_entropy,
            "wcfc": tuning.wcfc * clustering,
            "aws": tuning.aws * aws(weights, others, AWS_MARGIN if tuning.margin is None else tuning.margin),
        }
