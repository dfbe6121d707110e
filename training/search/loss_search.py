"""Loss architecture search: proposes losses, tries them, and checks the best against the default loss."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt
from statistics import mean, variance

from geoshot.training.losses.objective import LossSettings
from geoshot.training.progress import Progress, counted
from geoshot.training.search.generator import RandomSearch, has_a_term, loss_of, single_losses
from geoshot.training.search.trials import Trial, TrialRunner

# The generator learns after this many trials, however many run at once.
TRIALS_PER_ROUND = 8
_FINALISTS = 3
_FINAL_SEEDS = (1, 2, 3)
# A final run is this many times as long as a trial.
FINAL_LENGTH = 3


@dataclass(frozen=True)
class Findings:
    """`rewards` are the trials' and `default_reward` the default loss's, all with one seed.

    The best of many short, noisy trials may only be lucky or quick to start. So the finalists and the default loss run
    again in a final, longer and with fresh seeds. `best` is the finalist that won it.
    """

    rewards: list[float]
    default_reward: float
    best: LossSettings
    best_in_final: list[float]
    default_in_final: list[float]

    @property
    def beats_default(self) -> bool:
        """By more than two standard errors."""
        gain = mean(self.best_in_final) - mean(self.default_in_final)
        error = sqrt((variance(self.best_in_final) + variance(self.default_in_final)) / len(self.best_in_final))
        return gain > 2 * error


def search(
    generator: RandomSearch,
    runner: TrialRunner,
    count: int,
    alone: bool,
    progress: Progress,
    on_round: Callable[[list[float], float], None],
) -> Findings:
    """Try `count` losses: `alone`, or added to the default. `on_round` gets the rewards so far and the default's."""
    [default_reward] = runner.rewards([Trial(LossSettings())])
    tried: list[LossSettings] = []
    rewards: list[float] = []
    while len(tried) < count:
        # Always a whole round is proposed, so that a longer search begins as the shorter one did.
        proposals = generator.propose(TRIALS_PER_ROUND) if tried else single_losses()
        if alone:
            proposals = [choices for choices in proposals if has_a_term(choices)]
        proposals = proposals[: count - len(tried)]
        losses = [loss_of(choices, alone) for choices in proposals]
        tried += losses
        for reward in runner.rewards([Trial(loss) for loss in losses]):
            rewards.append(reward)
            progress("Trying losses", len(rewards), count)
        if proposals:
            generator.learn(proposals, rewards[-len(proposals) :])
        on_round(rewards, default_reward)

    finalists = _finalists(tried, rewards)
    default_in_final, *in_final = _run_final(runner, [LossSettings(), *finalists], progress)
    winner = max(range(len(finalists)), key=lambda number: mean(in_final[number]))
    return Findings(rewards, default_reward, finalists[winner], in_final[winner], default_in_final)


def _finalists(losses: list[LossSettings], rewards: list[float]) -> list[LossSettings]:
    """The best few that differ."""
    best_first = sorted(zip(rewards, losses, strict=True), key=lambda pair: -pair[0])
    different = {loss.model_dump_json(): loss for _, loss in best_first}
    return list(different.values())[:_FINALISTS]


def _run_final(runner: TrialRunner, losses: list[LossSettings], progress: Progress) -> list[list[float]]:
    """Each loss's rewards, one for each seed."""
    trials = [Trial(loss, seed, FINAL_LENGTH) for loss in losses for seed in _FINAL_SEEDS]
    rewards = counted(runner.rewards(trials), len(trials), progress, "Checking the best")
    return [list(own) for own in itertools.batched(rewards, len(_FINAL_SEEDS))]
