"""Chooses how strongly to train the top. Training fits it to the base's classes, which can harm later ones."""

from collections.abc import Iterator

import torch

from geoshot.training.data.sampling import Rows
from geoshot.training.stage1.few_shot import few_shot_accuracy
from geoshot.training.stage1.trainer import Classifier, Stage1

# The candidates. With 0, the classes are the means of their images.
RATES = (0.0, 2e-5, 7e-5, 2.5e-4)
# For more than the last block, trials would take too long.
SCRATCH_RATE = 4e-3
TRUNK_RATE = 3e-5

# With fewer classes, too few are left to train on when a quarter is held out.
_LEAST_CLASSES_TO_HOLD_OUT = 8
_MOST_HELD_OUT_ROWS = 2000
# Few-shot accuracies that are nearer than this are a tie.
_TIE = 0.01


def choose_rate(stage: Stage1, train: Rows, plain: Rows, val: Rows, steps: int) -> float:
    """No training unless it clearly helps, and then as much as does no harm.

    A trial is a short run without a quarter of the classes. It is scored by few-shot accuracy on those classes, and on
    the validation images of the rest. `plain` are the training rows that are not augmented.
    """
    if stage.classes < _LEAST_CLASSES_TO_HOLD_OUT:
        # Harm to later classes would go unseen, so the gentlest rate wins that is within one image of the best.
        scores = [stage.accuracy(trial, val) for trial in _trials(stage, train, steps)]
        return _best_rates(scores, tie=1.5 / len(val))[0]

    held_out = torch.zeros(stage.classes, dtype=torch.bool, device=val.labels.device)
    held_out[torch.randperm(stage.classes)[: stage.classes // 4]] = True
    spare = plain.where(held_out[plain.labels])
    asked = val + spare.where(torch.randperm(len(spare))[:_MOST_HELD_OUT_ROWS])
    scores = [
        few_shot_accuracy(stage.activations.features(trial.top, asked.rows), asked.labels, held_out)
        for trial in _trials(stage, train.where(~held_out[train.labels]), steps)
    ]
    best = _best_rates(scores, _TIE)
    return 0.0 if 0.0 in best else best[-1]


def _trials(stage: Stage1, train: Rows, steps: int) -> Iterator[Classifier]:
    start = stage.class_means(train, whitened=True)
    for rate in RATES:
        # A third of the steps at twice the rate moves about as far.
        yield stage.fit(start, train, 2 * rate, steps // 3, f"Trying the rate {rate:g}")


def _best_rates(scores: list[float], tie: float) -> list[float]:
    return [rate for rate, score in zip(RATES, scores, strict=True) if score >= max(scores) - tie]
