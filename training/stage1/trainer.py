"""Stage 1: trains a top and its class weights."""

import copy
import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geoshot.model.centres import class_centres
from geoshot.model.networks.parts import Top
from geoshot.training.checkpoints import Checkpoints
from geoshot.training.data.activations import Activations
from geoshot.training.data.sampling import Rows, balanced_batches, batches
from geoshot.training.losses.geometric import centres_by_type, cosines
from geoshot.training.losses.objective import LossSettings
from geoshot.training.optimise import Rates, attention_boost, optimise, run_top
from geoshot.training.process_group import SINGLE_PROCESS, ProcessGroup
from geoshot.training.progress import Progress, no_progress
from geoshot.training.whitening import whitening_directions

BATCH = 64
_INITIAL_SCALE = 9.0
_SCRATCH_WEIGHT_DECAY = 0.05
_LEAST_STEPS = 150
_MOST_STEPS = 4000


@dataclass(frozen=True)
class Classifier:
    """A top with its class `weights` [C, D] and the `scale` of Eq. 1. `rate` is the learning rate that trained it."""

    top: Top
    weights: Tensor
    scale: float = _INITIAL_SCALE
    rate: float = 0.0


class _Scale:
    """s of Eq. 1 while it learns. It moves far more quickly `by_logarithm`, which suits a short run.

    In a long run that would let it grow into the thousands, and WCFC could then squeeze all classes into one direction.
    """

    def __init__(self, start: Tensor, by_logarithm: bool) -> None:
        self.parameter = nn.Parameter(start.log() if by_logarithm else start)
        self._by_logarithm = by_logarithm

    def value(self) -> Tensor:
        return self.parameter.exp() if self._by_logarithm else self.parameter


@dataclass(frozen=True)
class Stage1:
    """`top` is the one to start from, and is never changed.

    `published` leaves out what the paper lacks: whitening, dropped and mixed tokens, quicker attention, weight decay.
    """

    top: Top
    activations: Activations
    classes: int
    loss: LossSettings
    published: bool = False
    progress: Progress = no_progress
    seed: int = 0
    from_scratch: bool = False
    processes: ProcessGroup = SINGLE_PROCESS
    checkpoints: Checkpoints | None = None

    def initial_classifier(self, train: Rows) -> Classifier:
        if not self.from_scratch:
            return self.class_means(train, whitened=not self.published)
        # A network from scratch learns a metric of its own, so it is not whitened. Its weights start from class means
        # all the same: among thousands of classes, random ones take many epochs to sort out.
        features = self.activations.features(self.top, train.rows)
        return Classifier(self.top, class_centres(features - features.mean(0), train.labels, self.classes))

    def class_means(self, train: Rows, whitened: bool) -> Classifier:
        """A classifier that needs no training."""
        top = copy.deepcopy(self.top)
        features = self.activations.features(top, train.rows)
        if whitened:
            top.centre = features.mean(0)
            top.directions = whitening_directions(features, train.labels, top.directions.shape[1])
            features = top.finish(features)
        return Classifier(top, centres_by_type(features, train.labels, self.classes, self.loss.wcfc_type))

    def fit(self, start: Classifier, train: Rows, rate: float, steps: int, phase: str = "Training") -> Classifier:
        if not rate or not steps:
            return start
        top = copy.deepcopy(start.top)
        weights = nn.Parameter(start.weights.clone())
        scale = _Scale(weights.new_tensor(start.scale), by_logarithm=not (self.published or self.from_scratch))
        torch.manual_seed(self.seed)
        draw_batches = balanced_batches if self.loss.metric_terms else batches
        all_batches = draw_batches(train.labels, BATCH, steps * self.processes.size)

        def losses(step: int) -> dict[str, Tensor]:
            number = step * self.processes.size + self.processes.rank
            # Each batch has a seed of its own, so that a resumed run draws what an unbroken one would have.
            torch.manual_seed(hash((self.seed, number)))
            batch = train.where(all_batches[number])
            features = run_top(top, self.activations.for_training(batch.rows, self.published))
            return self.loss.terms(features, weights, batch.labels, scale.value())

        def report(done: float, _losses: object) -> None:
            self.progress(phase, done, 1)

        checkpoint = self.checkpoints.of(phase) if self.checkpoints else None
        optimise(top, [weights, scale.parameter], losses, steps, self._rates(rate), report, self.processes, checkpoint)
        # A run that resumes after its last step has drawn nothing, and must go on as one that has.
        torch.manual_seed(self.seed)
        return Classifier(top, F.normalize(weights.detach(), dim=1), scale.value().item(), rate)

    def accuracy(self, classifier: Classifier, asked: Rows) -> float:
        answers = cosines(self.activations.features(classifier.top, asked.rows), classifier.weights).argmax(1)
        return (answers == asked.labels).float().mean().item()

    def _rates(self, rate: float) -> Rates:
        if self.from_scratch:
            weight_decay = 0 if self.published else _SCRATCH_WEIGHT_DECAY
            return Rates(top=rate, head=rate, from_scratch=True, weight_decay=weight_decay)
        return Rates(top=rate, attention_boost=1 if self.published else attention_boost(self.top))


def default_steps(rows: int) -> int:
    return min(max(_LEAST_STEPS, round(14 * math.sqrt(rows))), _MOST_STEPS)
