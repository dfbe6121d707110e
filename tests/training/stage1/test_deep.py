import subprocess
import sys

import numpy as np
import pytest
import torch

from geoshot.model.base import read_base
from geoshot.model.errors import InputError
from geoshot.model.graphs.export import build_graphs
from geoshot.model.graphs.runtime import Runtime
from geoshot.model.networks.backbones import arrays_of, load_network, new_network
from geoshot.model.networks.parts import Top
from geoshot.model.networks.scratch import ARCHITECTURES
from geoshot.model.vectors import unit
from geoshot.training.checkpoints import Checkpoint
from geoshot.training.data.sampling import Rows
from geoshot.training.losses.objective import LossSettings
from geoshot.training.optimise import Rates, optimise
from geoshot.training.stage1.deep import Pictures, as_one_top, in_two_again
from geoshot.training.stage1.trainer import Stage1
from helpers import SUBJECTS, environment, eventually, geoshot, photos, write_classes

CPU = torch.device("cpu")
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), np.uint8)
SCRATCH = ["--backbone", "c64f-dropout", "--image-size", "28"]


def a_step(network, blocks, device=CPU):
    whole, store = as_one_top(network, blocks).to(device), Pictures(PIXELS, 6, device)
    stage = Stage1(whole, store, 2, LossSettings(), from_scratch=network.from_scratch)
    rows = Rows(torch.arange(6, device=device), torch.arange(6, device=device) % 2)
    return in_two_again(network, stage.fit(stage.class_means(rows, False), rows, 1e-3, 1).top)


def changed(before, after):
    return {name for name, array in arrays_of(before).items() if not np.array_equal(array, arrays_of(after)[name])}


@pytest.mark.parametrize(("name", "width"), [*zip(ARCHITECTURES, (256, 1024, 512, 512, 1024, 512), strict=True)])
def test_each_network_trains_throughout_ends_without_a_relu_and_serves(name, width, tmp_path):
    network = new_network(name, 32)
    trained = a_step(network, None)
    assert changed(network.trunk, trained.trunk) == arrays_of(network.trunk).keys()
    with torch.no_grad():
        features = trained.top(trained.trunk(torch.tensor(PIXELS[:1])))
    assert features.shape == (1, width)
    assert features.min() < 0
    runtime = Runtime(build_graphs(trained, tmp_path, "cpu"), "cpu", 1)
    [(served, where)] = runtime.explain(PIXELS[0], [runtime.open_top(arrays_of(trained.top))])
    np.testing.assert_allclose(served, unit(features[0].numpy()), atol=1e-4)
    assert where.shape[2] == 1


def test_on_cuda_a_network_trains_from_scratch(cuda):
    network = new_network("resnet-s", 32)
    assert changed(network.trunk, a_step(network, None, torch.device("cuda")).trunk) == arrays_of(network.trunk).keys()


def test_c64f_has_the_papers_size_and_refuses_large_images():
    assert len(new_network("c64f", None).top.centre) == 1600
    with pytest.raises(InputError, match="at most 128"):
        new_network("c64f", 224)


@pytest.mark.parametrize(
    ("name", "blocks", "expected"),
    [("vit-s", 3, {"blocks.9", "blocks.10"}), ("resnet18", 3, {"layer3.1", "layer4.0"})],
)
def test_only_the_last_blocks_of_a_pretrained_network_learn(name, blocks, expected):
    network = new_network(name, 32)
    before, after = arrays_of(network.trunk), arrays_of(a_step(network, blocks).trunk)
    names = [name for name in before if not np.array_equal(before[name], after[name])]
    assert {".".join(name.split(".")[2:4]) for name in names} == expected
    assert not any("running_" in name for name in names)


def test_augmented_pixels_flip_only_if_allowed():
    halves = np.zeros((1, 32, 32, 3), np.uint8)
    halves[:, :, 16:] = 255
    pictures = Pictures(halves, 1, CPU)
    for pictures.flip in (False, True):
        views = pictures.for_training(torch.zeros(40, dtype=torch.long), False)
        assert (views[:, 16, 2] > views[:, 16, 29]).any() == pictures.flip
        assert len(views.sum((1, 2, 3)).unique()) > 30


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("deep"), SUBJECTS[:4], 40)


def held_out_accuracy(base):
    head = base.arrays("head")
    return ((head["held_out"] @ head["weights"].T).argmax(1) == head["held_out_labels"]).mean()


def test_a_loop_goes_on_from_its_checkpoint_and_repeats_no_step(tmp_path):
    top, seen = Top(torch.nn.Linear(1, 1), 1), []

    def losses(step):
        seen.append(step)
        return {"size": top.body.weight.square().sum()}

    for steps in (3, 5):
        optimise(top, [], losses, steps, Rates(0.1), checkpoint=Checkpoint(tmp_path / "state"))
    assert seen == [0, 1, 2, 3, 4]


def test_an_interrupted_run_resumes_to_the_same_base_and_that_serves(folder, tmp_path, server):
    command = ["train", folder, *SCRATCH, "--epochs", "30", "--out"]
    with subprocess.Popen([sys.executable, "-m", "geoshot.app", *command, tmp_path / "a"], env=environment()) as run:
        eventually(lambda: list(tmp_path.glob(".a.resume/*.checkpoint")) or run.poll())
        run.kill()
    assert not (tmp_path / "a").exists()
    assert "Resuming from" in geoshot(*command, tmp_path / "a").stderr
    assert "Resuming from" not in geoshot(*command, tmp_path / "b").stderr
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]
    with server.new_project() as api:
        api.finished(api.put("/base", content=(tmp_path / "a").read_bytes()).raise_for_status().json()["job"])
        api.enrol("coins", photos("coins", 5))
        assert api.labels(photos("coffee", 1, 50) + photos("coins", 1, 50), threshold=0) == ["coffee", "coins"]
    server.api.delete(f"/projects/{api.name}")


def test_two_processes_under_torchrun_train_one_network(folder, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    meeting = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    train = ["-m", "geoshot.app", "train", folder, *SCRATCH, "--epochs", "16", "--out", tmp_path / "base"]
    settings = environment(device="cpu") | {"GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run([*torchrun, *meeting, *train], env=settings, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("(cpu, 2 processes)") == 1
    base = read_base(tmp_path / "base")
    # The second process ran the trunk on the held-out images. With other weights than the first's, they would not fit.
    assert held_out_accuracy(base) > 0.9
    assert load_network(base).from_scratch
