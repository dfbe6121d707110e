"""Most tests call the command's work in this process, which saves importing torch again for each."""

import subprocess
import sys

import pytest

from geoshot.app.cli.offline.run_train import run_train
from geoshot.app.settings import Settings
from geoshot.model.base import read_base
from geoshot.training.stage1.context import TrainOptions
from helpers import SUBJECTS, environment, geoshot, photo, write_classes

pytestmark = pytest.mark.slow


def train(folder, out, network, **options):
    run_train(Settings(device="cpu"), folder, out, network, TrainOptions(**options))
    return read_base(out)


def held_out_accuracy(base):
    head = base.arrays("head")
    return ((head["held_out"] @ head["weights"].T).argmax(1) == head["held_out_labels"]).mean()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("classes"), SUBJECTS[:4], 40)


def test_an_easy_folder_is_not_trained_at_all(trained_base):
    assert read_base(trained_base).header.learning_rate == 0


def test_train_takes_a_messy_folder_a_cnn_and_a_loss_file_from_windows(tmp_path, cache_dir):
    root = write_classes(tmp_path / "data" / "wrapper", ["cat", "coffee"], 12)
    (root / "single").mkdir()
    (root / "single" / "ONLY.JPG").write_bytes(photo("rocket"))
    (root / "cat" / "broken.jpg").write_text("oops")
    loss = tmp_path / "loss.json"
    loss.write_text('{\r\n"wcfc_type": 1\r\n}\r\n', encoding="utf-16")
    network = ["--backbone", "resnet18", "--image-size", 64, "--cache-dir", cache_dir]
    options = ["--epochs", 1, "--learning-rate", 1e-5, "--loss", loss, "--no-flip"]
    result = geoshot("train", tmp_path / "data", "--out", tmp_path / "new" / "base", *network, *options)
    assert result.returncode == 0, result.stderr
    assert "cat/broken.jpg is not an image" in result.stderr
    assert "Running the trunk: 100%" in result.stderr
    assert "Validation accuracy: 100.0% of 4 held-out images" in result.stdout
    header = read_base(tmp_path / "new" / "base").header
    assert header.labels == ["cat", "coffee", "single"]
    assert not header.allows_flip


def test_two_processes_under_torchrun_train_one_network(folder, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    meeting = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    options = ["--backbone", "c64f-dropout", "--image-size", "28", "--epochs", "16"]
    command = [*torchrun, *meeting, "-m", "geoshot.app", "train", folder, *options, "--out", tmp_path / "base"]
    settings = environment(device="cpu") | {"GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("(cpu, 2 processes)") == 1
    # The second process ran the trunk on the held-out images. With other weights than the first's, they would not fit.
    assert held_out_accuracy(read_base(tmp_path / "base")) > 0.9
