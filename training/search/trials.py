"""A trial of a loss: a run of stage 1, short or full, that is scored on classes which it never saw."""

import copy
import math
from dataclasses import dataclass, replace

import torch

from geoshot.training.data.sampling import Rows
from geoshot.training.losses.objective import LossSettings
from geoshot.training.search.rewards import REWARDS, Reward
from geoshot.training.stage1.context import TrainOptions
from geoshot.training.stage1.fitting import train_top, train_whole
from geoshot.training.stage1.preparation import Prepared
from geoshot.training.stage1.trainer import Classifier, Stage1

_ROWS_FOR_A_CENTRE = 256


@dataclass(frozen=True)
class Trial:
    """Trials with the same seed see the same batches. Without `steps`, the loss is trained just as `train` would."""

    loss: LossSettings
    steps: int | None = None
    seed: int = 0

    @property
    def key(self) -> str:
        return f"{self.seed} {self.steps or 'full'} {self.loss.model_dump_json(exclude={'search'})}"


@dataclass(frozen=True)
class TrialSetup:
    """All that the trials of a search have in common. `asked` are the rows of the validation classes.

    A short trial begins at `start`. `rate` and `full_steps` are those of a full run with the default loss.
    """

    prepared: Prepared
    options: TrainOptions
    asked: Rows
    start: Classifier
    rate: float
    full_steps: int
    scored_by: Reward

    def reward(self, trial: Trial) -> float:
        stage = self.stage_of(trial)
        trained = self.train(trial)
        if not all(weights.isfinite().all() for weights in trained.top.parameters()):
            return 0.0
        return REWARDS[self.scored_by](stage, trained, self.asked)

    def stage_of(self, trial: Trial) -> Stage1:
        return replace(self.prepared.stage, loss=trial.loss, seed=trial.seed)

    def train(self, trial: Trial) -> Classifier:
        torch.manual_seed(trial.seed)
        stage = self.stage_of(trial)
        rows = self.prepared.train
        if trial.steps:
            # A top has to move about as far in fewer steps. A network from scratch learns as fast as it can already.
            haste = 1 if stage.from_scratch else math.sqrt(self.full_steps / trial.steps)
            trained = stage.fit(self.start, rows, haste * self.rate, trial.steps)
        else:
            train_in_full = train_whole if stage.from_scratch else train_top
            trained = train_in_full(replace(self.prepared, stage=stage), self.options)
        if not stage.from_scratch:
            return trained
        top = copy.deepcopy(trained.top)  # `train` centres the features of such a network.
        top.centre = stage.activations.features(top, rows.even_sample(_ROWS_FOR_A_CENTRE).rows).mean(0)
        return replace(trained, top=top)
