import numpy as np
import pytest
import torch

from geoshot.model.errors import InputError
from geoshot.model.graphs.export import build_graphs
from geoshot.model.graphs.runtime import Runtime
from geoshot.model.networks.backbones import arrays_of, new_network
from geoshot.model.networks.scratch import ARCHITECTURES
from geoshot.model.vectors import unit
from geoshot.training.data.pictures import Pictures
from geoshot.training.data.sampling import Rows
from geoshot.training.losses.objective import LossSettings
from geoshot.training.stage1.trainer import Stage1
from geoshot.training.stage1.whole_network import as_one_top, as_trunk_and_top

CPU = torch.device("cpu")
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), np.uint8)
WIDTHS = {
    "c64f": 256,
    "c64f-dropout": 1024,
    "resnet-s": 512,
    "resnet10": 512,
    "resnet10-dropout": 1024,
    "resnet12": 512,
}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("geoshot.training.stage1.trainer.BATCH", 4)


def after_one_step(network, blocks, device=CPU):
    whole = as_one_top(network, blocks).to(device)
    stage = Stage1(whole, Pictures(PIXELS, 6, device), 2, LossSettings(), from_scratch=network.from_scratch)
    rows = Rows(torch.arange(6, device=device), torch.arange(6, device=device) % 2)
    return as_trunk_and_top(network, stage.fit(stage.class_means(rows, whitened=False), rows, 1e-3, 1).top)


def changed_arrays(before, after):
    new_arrays = arrays_of(after)
    return {name for name, array in arrays_of(before).items() if not np.array_equal(array, new_arrays[name])}


@torch.no_grad()
def features_of_first_image(network):
    return network.top(network.trunk(torch.tensor(PIXELS[:1])))[0].numpy()


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_network_trains_throughout_and_ends_without_a_relu(name):
    network = new_network(name, 32)
    trained = after_one_step(network, None)
    assert changed_arrays(network.trunk, trained.trunk) == arrays_of(network.trunk).keys()
    features = features_of_first_image(trained)
    assert features.shape == (WIDTHS[name],)
    assert features.min() < 0


# With c64f, which the tests of `train` serve, these have every kind of layer that the six networks have.
@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet-s", "resnet10-dropout"])
def test_a_trained_network_serves_the_features_that_it_learnt(name, tmp_path):
    trained = after_one_step(new_network(name, 32), None)
    runtime = Runtime(build_graphs(trained, tmp_path, "cpu"), "cpu", 1)
    [(served, where)] = runtime.explain(PIXELS[0], [runtime.open_top(arrays_of(trained.top))])
    np.testing.assert_allclose(served, unit(features_of_first_image(trained)), atol=1e-4)
    assert where.shape[2] == 1


def test_on_cuda_a_network_trains_from_scratch(cuda):
    network = new_network("resnet-s", 32)
    trained = after_one_step(network, None, torch.device("cuda"))
    assert changed_arrays(network.trunk, trained.trunk) == arrays_of(network.trunk).keys()


def test_c64f_has_the_papers_size_and_refuses_large_images():
    assert len(new_network("c64f", None).top.centre) == 1600
    with pytest.raises(InputError, match="at most 128"):
        new_network("c64f", 224)


@pytest.mark.parametrize(
    ("name", "expected"), [("vit-s", {"blocks.9", "blocks.10"}), ("resnet18", {"layer3.1", "layer4.0"})]
)
def test_only_the_last_three_blocks_of_a_pretrained_network_learn(name, expected):
    network = new_network(name, 32)
    changed = changed_arrays(network.trunk, after_one_step(network, 3).trunk)
    assert {".".join(array.split(".")[2:4]) for array in changed} == expected
    assert not any("running_" in array for array in changed)
