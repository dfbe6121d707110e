"""Loss architecture search by successive halving: many losses get short trials, and ever fewer get longer ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from geoshot.training.losses.objective import LossSettings
from geoshot.training.progress import Progress, counted
from geoshot.training.search.generator import RandomSearch, has_a_term, loss_of, single_losses
from geoshot.training.search.runner import TrialRunner
from geoshot.training.search.trials import Trial

# The generator learns after this many trials, however many run at once.
TRIALS_PER_ROUND = 8
_FINALISTS = 3
# The trials of a heat are about this many times as long as those of the heat before.
_GROWTH = 4
_FRESH_SEEDS = (1, 2, 3)


@dataclass(frozen=True)
class Heat:
    """Losses with their rewards after the same number of `steps`, which is None for full runs."""

    steps: int | None
    losses: list[LossSettings]
    rewards: list[float]

    def best(self, count: int) -> list[LossSettings]:
        """The best that differ, best first."""
        ranked = sorted(zip(self.rewards, self.losses, strict=True), key=lambda pair: -pair[0])
        different = {loss.model_dump_json(): loss for _, loss in ranked}
        return list(different.values())[:count]


@dataclass(frozen=True)
class Findings:
    """The first of the `heats` has every loss that was tried, and the last the finalists, trained in full.

    The winner of so many contests may only be lucky. So if it leads the default loss, both are trained in full again
    with fresh seeds, which gives `best_again` and `default_again`.
    """

    heats: list[Heat]
    default_in_first_heat: float
    default_in_full: float
    best_again: list[float]
    default_again: list[float]

    @property
    def best(self) -> LossSettings:
        return self.heats[-1].best(1)[0]

    @property
    def beats_default(self) -> bool:
        """Its worst run beats the default's best. A loss that is merely as good does that one time in twenty."""
        return bool(self.best_again) and min(self.best_again) > max(self.default_again)


def search(
    generator: RandomSearch,
    runner: TrialRunner,
    count: int,
    steps: int,
    full_steps: int,
    alone: bool,
    progress: Progress,
    on_round: Callable[[list[float], float], None],
) -> Findings:
    """Try `count` losses for `steps` each: `alone`, or added to the default.

    `on_round` gets the rewards of the first heat so far, and the default's.
    """

    def run(phase: str, trials: list[Trial]) -> list[float]:
        return list(counted(runner.rewards(trials), len(trials), progress, phase))

    default = LossSettings()
    [default_in_first_heat] = runner.rewards([Trial(default, steps)])

    def after_round(rewards: list[float]) -> None:
        progress("Trying losses", len(rewards), count)
        on_round(rewards, default_in_first_heat)

    heats = [first_heat(generator, runner, count, steps, alone, after_round)]
    for size, length in middle_heats(count, steps, full_steps):
        losses = heats[-1].best(size)
        rewards = run(f"Trying the best {len(losses)} for {length} steps", [Trial(loss, length) for loss in losses])
        heats.append(Heat(length, losses, rewards))

    finalists = heats[-1].best(_FINALISTS)
    default_in_full, *rewards = run("Training the finalists in full", [Trial(loss) for loss in [default, *finalists]])
    heats.append(Heat(None, finalists, rewards))
    if max(rewards) <= default_in_full:
        return Findings(heats, default_in_first_heat, default_in_full, [], [])

    [best] = heats[-1].best(1)
    again = run("Checking the winner", [Trial(loss, seed=seed) for seed in _FRESH_SEEDS for loss in (best, default)])
    return Findings(heats, default_in_first_heat, default_in_full, again[0::2], again[1::2])


def first_heat(
    generator: RandomSearch,
    runner: TrialRunner,
    count: int,
    steps: int,
    alone: bool,
    after_round: Callable[[list[float]], None] = lambda rewards: None,
) -> Heat:
    """Each term by itself, and then what the generator proposes as it learns from the rewards."""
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
        rewards += runner.rewards([Trial(loss, steps) for loss in losses])
        if proposals:
            generator.learn(proposals, rewards[-len(proposals) :])
        after_round(rewards)
    return Heat(steps, tried, rewards)


def middle_heats(count: int, steps: int, full_steps: int) -> list[tuple[int, int]]:
    """How many losses each heat between the first and the last has, and their steps. Both change by a fixed factor."""
    if count <= _FINALISTS or full_steps <= steps:
        return []
    heats = 1 + max(1, round(math.log(full_steps / steps, _GROWTH)))
    sizes = np.geomspace(count, _FINALISTS, heats)[1:-1]
    lengths = np.geomspace(steps, full_steps, heats)[1:-1]
    return [(round(size), round(length)) for size, length in zip(sizes, lengths, strict=True)]
