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

_RATE = 4e-4
_SIGLIP_RATE = 1e-4  # Its top is wider.
_AWS_MARGIN = 0.5
_AWS_CLASSES = 128
_BATCH = 32
_VIEWS_PER_CLASS_IN_BATCH = 12
_ANCHOR_BATCH = 24
_PUBLISHED_BATCH = 100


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
        weights = nn.Parameter(initial_weights.clone())
        shots = self.shots
        anchors = self.anchors
        batch_size = min(_BATCH, _VIEWS_PER_CLASS_IN_BATCH * len(weights))
        shot_batches = batches(shots.labels, batch_size, steps)
        anchor_batches = batches(anchors.labels, _ANCHOR_BATCH, steps) if anchors else shot_batches[:, :0]
        base_count = len(self.base_weights)
        columns = torch.arange(len(self.partners), device=weights.device)
        # A base class and a novel class of the same name must not be pushed apart.
        rivals = self.base_weights[(self.partners == columns)[:base_count]]

        def losses(step: int) -> dict[str, Tensor]:
            rows = shot_batches[step]
            labels = shots.labels[rows]
            activations = shots.activations.take(rows, thinned=True)
            base_features = shots.base_features[rows]
            targets = base_count + labels
            if anchors:
                rows = anchor_batches[step]
                activations = torch.cat([activations, anchors.activations.take(rows, thinned=True)])
                base_features = torch.cat([base_features, anchors.base_features[rows]])
                targets = torch.cat([targets, anchors.labels[rows]])
            features = run_top(top, activations)
            scores = torch.cat([F.normalize(base_features) @ self.base_weights.T, cosines(features, weights)], 1)
            is_namesake = (columns == self.partners[targets, None]) & (columns != targets[:, None])
            cross_entropy = F.cross_entropy(self.scale * scores.masked_fill(is_namesake, -1), targets)
            clustering = wcfc(features[:batch_size], weights, labels, mean=True)
            terms = self._eq8(cross_entropy, clustering, weights, rivals)
            if anchors:
                terms["anchor"] = 1 - F.cosine_similarity(features[batch_size:], base_features[batch_size:]).mean()
            return terms

        rate = _SIGLIP_RATE if isinstance(top.body, SiglipTop) else _RATE
        rates = self.tuning.rates or Rates(rate, attention_boost=attention_boost(top))
        optimise(top, [weights], losses, steps, rates, on_progress)
        return F.normalize(weights.detach(), dim=1)

    def fit_as_published(
        self, top: Top, initial_weights: Tensor, steps: int, rates: Rates, on_progress: OnProgress | None
    ) -> Tensor:
        """Eq. 8 and nothing else: no base example, and base weights scored with the novel top's features."""
        weights = nn.Parameter(initial_weights.clone())
        shot_batches = batches(self.shots.labels, min(_PUBLISHED_BATCH, len(self.shots.labels)), steps)

        def losses(step: int) -> dict[str, Tensor]:
            rows = shot_batches[step]
            labels = self.shots.labels[rows]
            features = run_top(top, self.shots.activations.take(rows))
            all_weights = torch.cat([self.base_weights, weights])
            cross_entropy = cosine_softmax(features, all_weights, len(self.base_weights) + labels, self.scale)
            return self._eq8(cross_entropy, wcfc(features, weights, labels), weights, self.base_weights)

        optimise(top, [weights], losses, steps, rates, on_progress)
        return F.normalize(weights.detach(), dim=1)

    def _eq8(self, cross_entropy: Tensor, clustering: Tensor, weights: Tensor, others: Tensor) -> dict[str, Tensor]:
        """The three terms of Eq. 8, each with its factor. AWS keeps `weights` apart, and away from `others`."""
        tuning = self.tuning
        # Pairs grow with the square of the classes, so among many a step takes only some classes' pairs.
        some = None
        if len(weights) > _AWS_CLASSES:
            some = torch.randperm(len(weights), device=weights.device)[:_AWS_CLASSES]
        margin = _AWS_MARGIN if tuning.margin is None else tuning.margin
        return {
            "cross_entropy": tuning.cross_entropy * cross_entropy,
            "wcfc": tuning.wcfc * clustering,
            "aws": tuning.aws * aws(weights, others, margin, some),
        }
