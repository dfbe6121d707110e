import json
import re
import subprocess
import sys
import zipfile

import pytest

from geoshot.model.base import read_base
from geoshot.model.networks.backbones import new_network
from geoshot.training.checkpoints import Checkpoint
from helpers import SUBJECTS, arrow, environment, photo, photos, write_classes

SCRATCH = ["--backbone", "c64f", "--image-size", "28"]


@pytest.fixture(scope="module")
def four_classes(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("classes"), SUBJECTS[:4], 40)


def held_out_accuracy(path):
    head = read_base(path).arrays("head")
    return ((head["held_out"] @ head["weights"].T).argmax(1) == head["held_out_labels"]).mean()


def write_files(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def evaluate(run, folder, base):
    """The means of one episode that enrols the folder's one new class."""
    run("evaluate", folder, "--base", base, "--classes", 1, "--shots", 2, "--episodes", 1, "--json", f"{base}.json")
    [case] = json.loads(base.with_suffix(".json").read_text())["cases"]
    return {name: value["mean"] for name, value in case.items() if isinstance(value, dict)}


def test_an_easy_folder_is_not_trained_at_all(trained_base):
    assert read_base(trained_base).header.learning_rate == 0


def test_train_takes_a_messy_folder_a_cnn_and_a_loss_file_from_windows(run, tmp_path):
    root = write_classes(tmp_path / "data" / "wrapper", ["cat", "coffee"], 12)
    write_files(root, {"single/ONLY.JPG": photo("rocket"), "cat/broken.jpg": b"oops"})
    loss = tmp_path / "loss.json"
    loss.write_text('{\r\n"cosine": 0, "wcfc_type": 1, "hmtl": {"magnitude": 1}\r\n}\r\n', encoding="utf-16")
    out = tmp_path / "new" / "base"
    options = ["--backbone", "resnet18", "--image-size", 64, "--epochs", 3, "--learning-rate", 1e-5, "--loss", loss]
    printed = run("train", tmp_path / "data", "--out", out, *options)
    assert "cat/broken.jpg is not an image" in printed
    assert "Running the trunk: 100%" in printed
    assert "Validation accuracy: 100.0% of 4 held-out images" in printed
    header = read_base(out).header
    assert header.labels == ["cat", "coffee", "single"]
    assert header.scale == header.calibration.scale  # No cosine loss has learnt one.


def test_train_reads_a_zip_with_a_table_once_it_is_told_the_encoding(run, tmp_path):
    with zipfile.ZipFile(tmp_path / "shop.zip", "w") as archive:
        rows = ["file;label"]
        for subject, label in (("coffee", "Café"), ("cat", "007")):
            for number, data in enumerate(photos(subject, 3)):
                archive.writestr(f"images/{subject}{number}.jpg", data)
                rows.append(f"{subject}{number}.jpg;{label}")
        archive.writestr("labels.csv", "\r\n".join(rows).encode("cp1252"))
    command = ["train", tmp_path / "shop.zip", "--out", tmp_path / "base", "--backbone", "vit-s", "--learning-rate", 0]
    assert "encoding" in run(*command, fails=True)
    run(*command, "--encoding", "cp1252", "--class-from", "table")
    assert read_base(tmp_path / "base").header.labels == ["007", "Café"]


def test_a_folder_without_classes_says_what_is_expected(run, tmp_path):
    folder = write_files(tmp_path / "photos", {"1.jpg": photo("cat")})
    assert "in a sub-folder" in run("train", folder, "--out", tmp_path / "base", *SCRATCH, fails=True)


def test_a_mistyped_key_in_a_loss_file_is_named(run, tmp_path):
    (tmp_path / "loss.json").write_text('{"wcfc_typ": 1}', encoding="utf-8-sig")
    printed = run("train", tmp_path, "--out", tmp_path / "base", "--loss", tmp_path / "loss.json", fails=True)
    assert "unknown key 'wcfc_typ'. Did you mean wcfc_type?" in printed


def test_without_a_backbone_train_takes_the_network_that_tells_the_classes_apart(run, tmp_path, monkeypatch):
    def load(name, *settings):
        """The small network stands in for the default too, with a top that gives every image the same features."""
        network = new_network("vit-s", *settings)
        if name == "siglip2-b":
            network.top.body.norm.weight.detach().zero_()
        return network

    monkeypatch.setattr("geoshot.app.cli.offline.training_setup.new_network", load)
    folder = write_classes(tmp_path / "classes", ["cat", "coffee"], 3)
    printed = run("train", folder, "--out", tmp_path / "base", "--learning-rate", 0)
    assert re.search(r"Chose vit-s\..* siglip2-b 50\.0%, vit-s 100\.0%", printed)
    assert "Validation accuracy: 100.0%" in printed


@pytest.mark.parametrize("flip", [[], ["--no-flip"]])
def test_a_base_tells_left_arrows_from_right_ones_also_after_a_class_is_enrolled(run, tmp_path, flip):
    sides = ("left", "right")
    files = {f"base/{side}/{number}.jpg": arrow(side, number) for side in sides for number in range(8)}
    files |= {f"all/test/{side}/{number}.jpg": arrow(side, number) for side in sides for number in range(8, 14)}
    files |= {f"all/train/cat/{number}.jpg": photo("cat", number) for number in range(2)}
    write_files(tmp_path, files | {"all/test/cat/1.jpg": photo("cat", 2)})
    base = tmp_path / "arrows"
    printed = run("train", tmp_path / "base", "--out", base, "--backbone", "vit-s", "--learning-rate", 0, *flip)
    assert "Mirror images of another class: left, right" in printed
    assert read_base(base).header.allows_flip == (not flip)
    means = evaluate(run, tmp_path / "all", base)
    assert means["base"] == means["novel"] == 1


def test_an_interrupted_run_resumes_to_the_same_base_and_that_enrols(run, four_classes, tmp_path, monkeypatch):
    save = Checkpoint.save

    def save_and_stop(checkpoint, model, optimiser, steps_done):
        if steps_done == 10:
            save(checkpoint, model, optimiser, steps_done)
            raise KeyboardInterrupt

    command = ["train", four_classes, *SCRATCH, "--epochs", 10, "--out"]
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "is_due", True)
        patch.setattr(Checkpoint, "save", save_and_stop)
        run(*command, tmp_path / "resumed", fails=True)
    assert not (tmp_path / "resumed").exists()
    printed = run(*command, tmp_path / "resumed")
    assert "Resuming from" in printed
    assert "Training the network: 25%" not in printed
    assert "Training the network: 25%" in run(*command, tmp_path / "unbroken")
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "unbroken").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["resumed", "unbroken"]
    means = evaluate(run, write_classes(tmp_path / "more", [*SUBJECTS[:4], "coins"], 48), tmp_path / "resumed")
    assert min(means["base"], means["novel"]) > 0.9


@pytest.mark.slow
def test_two_processes_under_torchrun_train_one_network(four_classes, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    meeting = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    options = [*SCRATCH, "--epochs", "24", "--method", "published", "--out", tmp_path / "base"]
    command = [*torchrun, *meeting, "-m", "geoshot.app", "train", four_classes, *options]
    settings = environment(device="cpu") | {"GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("(cpu, 2 processes)") == 1
    # The second process ran the trunk on the held-out images. With other weights than the first's, they would not fit.
    assert held_out_accuracy(tmp_path / "base") > 0.9
