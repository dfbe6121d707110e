import json
import signal
import subprocess
import sys
from functools import partial
from statistics import median

import pytest
import torch

from geoshot.model.base import read_base
from geoshot.model.errors import InputError
from geoshot.model.version import Shot
from geoshot.training.losses.objective import LossSettings
from geoshot.training.search.generator import SPACE, LstmSearch, RandomSearch, loss_of
from geoshot.training.search.loss_search import ROUND, search, split_classes
from helpers import SUBJECTS, environment, eventually, geoshot, write_classes

PLANTED = (8, 12, 0, 40, 5, 25, 10, 5, 2, 33)


def nearness(choices):
    return -sum(abs(a - b) / (size - 1) for a, b, size in zip(choices, PLANTED, SPACE, strict=True)) / len(SPACE)


def trials_until_near(generator, most):
    for done in range(0, most, ROUND):
        proposals = generator.propose(ROUND)
        if max(rewards := [nearness(choices) for choices in proposals]) > -0.12:
            return done + ROUND
        generator.learn(proposals, rewards)
    return most


def test_the_generator_finds_a_planted_optimum_sooner_than_random_search(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # As in a search: the generator is too small to share.
    by_lstm = median(trials_until_near(LstmSearch(seed), 400) for seed in range(3))
    by_chance = median(trials_until_near(RandomSearch(seed), 20_000) for seed in range(9))
    assert by_lstm <= 200 < by_chance / 2


def test_the_space_is_the_papers():
    least, most = loss_of((0,) * 10, alone=False), loss_of(tuple(size - 1 for size in SPACE), alone=True)
    assert (least.cosine, least.metric_terms, least.tcl.margin, least.angular.angle) == (1, [], 0, 10)
    assert (most.cosine, most.wcfc, most.qcl.magnitude, most.qcl.margin, most.angular.angle) == (0, 0, 1, 5, 60)
    assert loss_of((0,) * 10, alone=True) is None


class Formula:
    def __init__(self, reward):
        self.rewards = lambda requests: (reward(request.loss, request.seed) for request in requests)


def noise(loss, seed):
    return torch.rand(1, generator=torch.Generator().manual_seed(hash((loss.hmtl.margin, seed)))).item() / 100


@pytest.mark.parametrize(("worth", "beats"), [(0, False), (0.1, True)])
def test_a_lucky_trial_does_not_beat_the_default_loss_and_a_better_loss_does(worth, beats):
    trials = Formula(lambda loss, seed: noise(loss, seed) + worth * loss.tcl.magnitude)
    found = search(RandomSearch(0), trials, 30, False, lambda *_: None, lambda *_: None)
    assert len(found.rewards) == 30
    assert max(found.rewards) > found.default
    assert found.beats_default == beats


def test_validation_classes_are_never_trained_on():
    shots = [Shot(f"{name}{number}", name, "") for name in "abcdefgh" for number in range(3)]
    train, val = split_classes(shots, None, 0)
    assert (len(train), len(val)) == (15, 9)
    assert not {shot.label for shot in train} & {shot.label for shot in val}
    with pytest.raises(InputError, match="'a' is in both"):
        split_classes(shots, shots[:9], 0)
    with pytest.raises(InputError, match="needs 3 classes"):
        split_classes(shots[:15], None, 0)


def test_a_search_resumes_after_an_interruption_and_train_takes_its_best_loss_alone(tmp_path):
    folder, out = write_classes(tmp_path / "photos", SUBJECTS[:8], 8), tmp_path / "loss.json"
    network = ["--backbone", "c64f", "--image-size", "32"]
    command = ["search-loss", folder, "--out", out, "--steps", "2", "--alone", "--parallel", "2", *network]
    with subprocess.Popen([sys.executable, "-m", "geoshot.app", *command, "--trials", "999"], env=environment()) as run:
        eventually(lambda: (tmp_path / "loss.json.png").exists() or run.poll())
        run.send_signal(signal.SIGINT)
    # A trial that has run is taken from the log, as this mark shows.
    [log] = tmp_path.glob(".loss.json.resume/*.trials")
    lines = log.read_text().split("\n")
    lines[2] = json.dumps(dict.fromkeys(json.loads(lines[2]), 0.123))
    log.write_text("\n".join(lines) + '\n{"cut sho')
    result = geoshot(*command, "--trials", 12)
    assert result.returncode == 0, result.stderr
    found = LossSettings.model_validate_json(out.read_bytes())
    assert (len(found.search["rewards"]), found.search["rewards"][0]) == (12, 0.123)
    assert ("Nothing beat" in result.stdout) == (found.cosine == 1) != found.search["beats_default"]
    assert (tmp_path / "loss.json.png").read_bytes().startswith(b"\x89PNG")

    out.write_text(json.dumps(found.search["best"]))
    result = geoshot("train", folder, "--out", tmp_path / "base", "--loss", out, "--epochs", 10, *network)
    assert result.returncode == 0, result.stderr
    base = read_base(tmp_path / "base")
    head = base.arrays("head")
    assert base.header.scale == base.header.calibration.scale
    assert ((head["held_out"] @ head["weights"].T).argmax(1) == head["held_out_labels"]).mean() > 0.7
