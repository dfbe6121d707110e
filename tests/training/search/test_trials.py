from dataclasses import replace

import numpy as np
import pytest
import torch

from geoshot.app.cli.offline.training_setup import training_context
from geoshot.app.settings import Settings
from geoshot.model.networks.backbones import arrays_of, load_network, new_network
from geoshot.training.data.datasets import Dataset, load_dataset
from geoshot.training.losses.objective import LossSettings
from geoshot.training.progress import no_progress
from geoshot.training.search.preparation import set_up_trials, split_classes
from geoshot.training.search.runner import trial_runner
from geoshot.training.search.trials import Trial
from geoshot.training.stage1.context import TrainOptions
from geoshot.training.stage1.new_base import train_base
from helpers import SUBJECTS, write_classes

LOSS = LossSettings(hmtl={"magnitude": 1})
OPTIONS = TrainOptions(epochs=20, loss=LOSS)

pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture
def context(tmp_path, cache_dir):
    with training_context(Settings(device="cpu"), tmp_path / "out", cache_dir, "utf-8", no_progress) as context:
        torch.set_num_threads(1)
        yield context


@pytest.fixture
def classes(tmp_path):
    return split_classes(load_dataset(write_classes(tmp_path / "photos", SUBJECTS[:6], 8)).train, None, 0)


@pytest.fixture
def network():
    torch.manual_seed(0)
    return new_network("c64f", 28)


@pytest.fixture
def setup(network, classes, context):
    return set_up_trials(network, *classes, replace(OPTIONS, loss=LossSettings()), "means", context)


@pytest.mark.slow
def test_a_full_trial_ends_with_the_trunk_that_train_makes(setup, network, classes, context, tmp_path):
    train, _ = classes
    trained = load_network(train_base(network, Dataset(train), tmp_path / "base", OPTIONS, context).base)
    in_the_trial = arrays_of(setup.train(Trial(LOSS)).top.body.trunk)
    for name, weights in arrays_of(trained.trunk).items():
        np.testing.assert_allclose(in_the_trial[name], weights, atol=1e-5)


@pytest.mark.parametrize("reward", ["means", "fine-tuned"])
def test_a_reward_is_high_for_true_classes_and_near_chance_for_shuffled_ones(setup, reward):
    setup = replace(setup, scored_by=reward)
    shuffled = replace(setup.asked, labels=torch.arange(len(setup.asked)) % 3)
    assert setup.reward(Trial(LOSS, 3)) > 0.8
    assert replace(setup, asked=shuffled).reward(Trial(LOSS, 3)) < 0.55


def test_on_cuda_the_trials_share_one_copy_of_the_images(cuda, network, classes, context, tmp_path):
    setup = set_up_trials(network, *classes, OPTIONS, "fine-tuned", replace(context, device=torch.device("cuda")))
    with trial_runner(setup, 4, 1, tmp_path / "log") as runner:
        assert min(runner.rewards([Trial(LOSS, 3), Trial(LOSS)])) > 0.8
        assert not torch.multiprocessing.active_children()
    assert setup.prepared.stage.activations.tensor.is_cuda
