"""Stage 1: trains a top and its class weights on cached activations, at a strength chosen on held-out data."""

import copy
import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geoshot.model.networks.parts import Top
from geoshot.training.checkpoints import Checkpoints
from geoshot.training.data.activations import Activations
from geoshot.training.data.datasets import Progress, no_progress
from geoshot.training.data.sampling import Rows, balanced_batches, batches, shuffled_by_class
from geoshot.training.losses.geometric import class_centres, cosines
from geoshot.training.losses.objective import LossSettings
from geoshot.training.optimise import Rates, attention_boost, optimise, run_top
from geoshot.training.process_group import ALONE, ProcessGroup
from geoshot.training.whitening import whitening_directions

BATCH = 64
_INITIAL_SCALE = 9.0
RATES = (0.0, 2e-5, 7e-5, 2.5e-4)
# For more than the last block, where trials would take too long.
SCRATCH_RATE, DEEP_RATE = 4e-3, 3e-5
# With fewer classes, too few are left to train on when some are held out.
_CLASSES_TO_HOLD_SOME_OUT = 8
# Few-shot accuracies nearer than this are a tie.
_TIE = 0.01


@dataclass(frozen=True)
class Trained:
    top: Top
    weights: Tensor
    scale: float = _INITIAL_SCALE
    rate: float = 0.0


@dataclass(frozen=True)
class Stage1:
    """`published` leaves out what the paper lacks: whitening, dropped and mixed tokens, and the quicker attention."""

    top: Top
    activations: Activations
    classes: int
    loss: LossSettings
    published: bool = False
    progress: Progress = no_progress
    seed: int = 0
    from_scratch: bool = False
    team: ProcessGroup = ALONE
    checkpoints: Checkpoints | None = None

    def start(self, train: Rows) -> Trained:
        """A network from scratch is not whitened: it learns a metric of its own.

        Its weights start from class means too. Among thousands of classes, random ones take many epochs to sort out.
        """
        if not self.from_scratch:
            return self.class_means(train, whitened=not self.published)
        features = self.activations.features(self.top, train.rows)
        return Trained(self.top, class_centres(features - features.mean(0), train.labels, self.classes))

    def class_means(self, train: Rows, whitened: bool) -> Trained:
        top = copy.deepcopy(self.top)
        features = self.activations.features(top, train.rows)
        if whitened:
            top.centre = features.mean(0)
            top.directions = whitening_directions(features, train.labels, top.directions.shape[1])
            features = top.finish(features)
        return Trained(top, class_centres(features, train.labels, self.classes, self.loss.wcfc_type))

    def fit(self, start: Trained, train: Rows, rate: float, steps: int, phase: str = "Training") -> Trained:
        if not rate or not steps:
            return start
        top, weights = copy.deepcopy(start.top), nn.Parameter(start.weights.clone())
        log_scale = nn.Parameter(weights.new_tensor(start.scale).log())
        team = self.team
        torch.manual_seed(self.seed)
        picks = (balanced_batches if self.loss.metric_terms else batches)(train.labels, BATCH, steps * team.size)

        def losses(step: int) -> dict[str, Tensor]:
            number = step * team.size + team.rank
            # A batch's chance depends on nothing before it, so a resumed run is the run that was interrupted.
            torch.manual_seed(hash((self.seed, number)))
            batch = train.where(picks[number])
            features = run_top(top, self.activations.for_training(batch.rows, self.published))
            return self.loss.terms(features, weights, batch.labels, log_scale.exp(), self.published)

        def report(done: float, _: object) -> None:
            self.progress(phase, done, 1)

        rates = Rates(rate, attention_boost=1 if self.published else attention_boost(top))
        if self.from_scratch:
            rates = Rates(rate, rate, from_scratch=True)
        checkpoint = self.checkpoints.of(phase) if self.checkpoints else None
        optimise(top, [weights, log_scale], losses, steps, rates, report, team, checkpoint)
        torch.manual_seed(self.seed)
        return Trained(top, F.normalize(weights.detach(), dim=1), log_scale.exp().item(), rate)

    def accuracy(self, trained: Trained, val: Rows) -> float:
        answers = cosines(self.activations.features(trained.top, val.rows), trained.weights).argmax(1)
        return (answers == val.labels).float().mean().item()

    def choose_rate(self, train: Rows, plain: Rows, val: Rows, steps: int) -> float:
        """Training can harm later classes, so: none unless it clearly helps, and then as much as does no harm.

        A trial is a short run without a quarter of the classes, scored by few-shot accuracy on those and on the
        validation images of the rest. `plain` are the training rows that are not augmented.
        """
        held = torch.zeros(self.classes, dtype=torch.bool, device=val.labels.device)
        if self.classes >= _CLASSES_TO_HOLD_SOME_OUT:
            held[torch.randperm(self.classes)[: self.classes // 4]] = True
        seen, extra = train.where(~held[train.labels]), plain.where(held[plain.labels])
        extra = extra.where(torch.randperm(len(extra.rows))[:2000])
        unseen = Rows(torch.cat([val.rows, extra.rows]), torch.cat([val.labels, extra.labels]))
        start, scores = self.class_means(seen, whitened=True), []
        for rate in RATES:
            # A third of the steps at twice the rate moves about as far.
            trial = self.fit(start, seen, 2 * rate, steps // 3, f"Trying the rate {rate:g}")
            if held.any():
                scores.append(few_shot_accuracy(self.activations.features(trial.top, unseen.rows), unseen.labels, held))
            else:
                scores.append(self.accuracy(trial, val))
        tie = _TIE if held.any() else 1.5 / len(val.rows)
        best = [rate for rate, score in zip(RATES, scores, strict=True) if score >= max(scores) - tie]
        # Where no class could be held out, harm would go unseen, so the gentlest wins.
        return best[-1] if held.any() and best[0] else best[0]


def default_steps(rows: int) -> int:
    return min(max(150, round(14 * math.sqrt(rows))), 4000)


def few_shot_accuracy(features: Tensor, labels: Tensor, held: Tensor) -> float:
    """Class means of one and of three shots among all classes, with the held-out ones counting for half."""
    features, labels, held = features.cpu(), labels.cpu(), held.cpu()
    generator, results = torch.Generator().manual_seed(0), []
    sizes = torch.bincount(labels, minlength=len(held))
    for shots in (1, 3) * 15:
        order, place = shuffled_by_class(labels, generator)
        ordered = labels[order]
        is_shot = place < (sizes[ordered] - 1).clamp(1, shots)
        means = class_centres(features[order[is_shot]], ordered[is_shot], len(held))
        asked = ordered[~is_shot]
        right = (cosines(features[order[~is_shot]], means).argmax(1) == asked).float()
        results += [right[group].mean().item() for group in (held[asked], ~held[asked]) if group.any()]
    return sum(results) / max(1, len(results))
