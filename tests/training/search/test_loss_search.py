import random
from itertools import pairwise
from statistics import median

import pytest

from geoshot.model.errors import InputError
from geoshot.model.version import Shot
from geoshot.training.progress import no_progress
from geoshot.training.search.generator import SPACE, LstmSearch, RandomSearch, loss_of
from geoshot.training.search.loss_search import TRIALS_PER_ROUND, search
from geoshot.training.search.preparation import split_classes

PLANTED = (8, 12, 0, 40, 5, 25, 10, 5, 2, 33)


def nearness(choices):
    gaps = [abs(own - best) / (options - 1) for own, best, options in zip(choices, PLANTED, SPACE, strict=True)]
    return -sum(gaps) / len(gaps)


def trials_until_near(generator, most):
    for done in range(TRIALS_PER_ROUND, most, TRIALS_PER_ROUND):
        proposals = generator.propose(TRIALS_PER_ROUND)
        rewards = [nearness(choices) for choices in proposals]
        if max(rewards) > -0.12:
            return done
        generator.learn(proposals, rewards)
    return most


@pytest.mark.slow
def test_the_generator_finds_a_planted_optimum_sooner_than_random_search(one_thread):
    by_lstm = median(trials_until_near(LstmSearch(seed), 208) for seed in range(3))
    by_chance = median(trials_until_near(RandomSearch(seed), 800) for seed in range(9))
    assert by_lstm <= 200
    assert by_chance > 400


def test_the_space_is_the_papers():
    least = loss_of((0,) * 10, alone=False)
    most = loss_of(tuple(options - 1 for options in SPACE), alone=True)
    assert (least.cosine, least.metric_terms, least.tcl.margin, least.angular.angle) == (1, [], 0, 10)
    assert (most.cosine, most.wcfc, most.qcl.magnitude, most.qcl.margin, most.angular.angle) == (0, 0, 1, 5, 60)


class NoisyRunner:
    """In place of training: a reward is luck, and what the loss's TCL term is worth in a short run or a full one."""

    def __init__(self, when_short=0, in_full=0, luck=0):
        self.when_short = when_short
        self.in_full = in_full
        self.luck = luck

    def rewards(self, trials):
        for trial in trials:
            worth = self.when_short if trial.steps else self.in_full
            yield random.Random(f"{self.luck} {trial.key}").random() / 100 + worth * trial.loss.tcl.magnitude


def searched(runner, count=30, generator=None, alone=False):
    return search(generator or RandomSearch(0), runner, count, 10, 640, alone, no_progress, lambda *_: None)


def test_a_loss_that_is_better_in_full_runs_beats_the_default():
    findings = searched(NoisyRunner(when_short=0.1, in_full=0.1))
    assert findings.beats_default
    assert findings.best.tcl.magnitude == 1


def test_a_loss_that_only_starts_quickly_does_not_beat_the_default():
    findings = searched(NoisyRunner(when_short=0.1, in_full=-0.1))
    assert max(findings.heats[0].rewards) > findings.default_in_first_heat + 0.05
    assert not findings.beats_default


def test_luck_seldom_beats_the_default():
    assert sum(searched(NoisyRunner(luck=luck)).beats_default for luck in range(100)) <= 8


def test_ever_fewer_losses_get_ever_longer_trials():
    findings = searched(NoisyRunner(when_short=0.1), count=192)
    assert [(len(heat.losses), heat.steps) for heat in findings.heats] == [(192, 10), (48, 40), (12, 160), (3, None)]
    for earlier, later in pairwise(findings.heats):
        rewards = zip(earlier.losses, earlier.rewards, strict=True)
        dropped = [reward for loss, reward in rewards if loss not in later.losses]
        assert max(dropped) <= sorted(earlier.rewards)[-len(later.losses)]


def test_a_search_without_the_default_loss_skips_a_proposal_that_has_no_term():
    class EmptyFirst(RandomSearch):
        def propose(self, count):
            return [(0, 10) * 5, *super().propose(count - 1)]

    findings = searched(NoisyRunner(), 20, EmptyFirst(0), alone=True)
    assert len(findings.heats[0].rewards) == 20


def test_validation_classes_are_never_trained_on():
    shots = [Shot(f"{name}{number}", name, "") for name in "abcdefgh" for number in range(3)]
    train, val = split_classes(shots, None, 0)
    assert (len(train), len(val)) == (15, 9)
    assert not {shot.label for shot in train} & {shot.label for shot in val}
    with pytest.raises(InputError, match="'a' is in both"):
        split_classes(shots, shots[:9], 0)
    with pytest.raises(InputError, match="needs 3 classes"):
        split_classes(shots[:15], None, 0)
