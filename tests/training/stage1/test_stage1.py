import json
import re

import numpy as np
import pytest
import torch

from geoshot.model.base import read_base
from geoshot.model.networks.parts import Top
from geoshot.model.vectors import whiten
from geoshot.training.data import activations as activations_module
from geoshot.training.data.activations import Activations
from geoshot.training.data.sampling import Rows
from geoshot.training.evaluation.episodes import auroc, calibration_error, summarise
from geoshot.training.losses.objective import LossSettings
from geoshot.training.stage1.backbone_choice import best_backbone
from geoshot.training.stage1.trainer import RATES, Stage1
from geoshot.training.whitening import whitening_directions
from helpers import SUBJECTS, geoshot, photo, write_classes

CPU = torch.device("cpu")


class Layers(torch.nn.Sequential):
    def forward(self, activations):
        return super().forward(activations), None


def mirrored_clusters(classes, device=CPU, **options):
    """Each class lies at a point and at its opposite, so that class means are useless until the top has learnt."""
    torch.manual_seed(0)
    labels = torch.arange(classes).repeat(40)
    points = torch.randn(classes, 8)[labels] * (torch.randint(2, (len(labels), 1)) * 2 - 1) + 0.1 * torch.randn(
        len(labels), 8
    )
    top = Top(Layers(torch.nn.Linear(8, 64), torch.nn.GELU(), torch.nn.Linear(64, 16)), 16).to(device)
    stage = Stage1(top, Activations(points.half().numpy(), len(labels), device), classes, LossSettings(**options))
    rows = Rows(torch.arange(len(labels), device=device), labels.to(device))
    return stage, rows.where(rows.rows >= 10 * classes), rows.where(rows.rows < 10 * classes)


@pytest.mark.parametrize("kind", [1, 2])
def test_training_learns_what_class_means_cannot_and_learns_the_scale(kind):
    stage, train, val = mirrored_clusters(6, wcfc_type=kind)
    start = stage.class_means(train, whitened=False)
    trained = stage.fit(start, train, 3e-3, 200)
    assert stage.accuracy(start, val) < 0.8 < 0.97 < stage.accuracy(trained, val)
    assert trained.scale > start.scale


def test_on_cuda_training_learns_too(cuda):
    stage, train, val = mirrored_clusters(6, torch.device("cuda"))
    assert stage.activations.tensor.is_cuda
    assert stage.accuracy(stage.fit(stage.class_means(train, whitened=True), train, 3e-3, 200), val) > 0.97


def test_training_is_chosen_where_it_helps_held_out_classes():
    stage, train, val = mirrored_clusters(12)
    assert stage.choose_rate(train, train, val, 900) == RATES[-1]


def test_an_easy_folder_is_not_trained_at_all(trained_base):
    assert read_base(trained_base).header.learning_rate == 0


@pytest.mark.parametrize("rows", [6, 400])
def test_whitening_shrinks_the_direction_that_varies_within_classes(rows):
    torch.manual_seed(0)
    features = torch.zeros(rows, 8)
    features[:, 0], features[:, 1] = torch.randn(rows), 5 * (labels := torch.arange(rows) % 2)
    # All of the variance is in one of eight directions, so that shrinks by 1 / sqrt(1 + 8).
    scaled = whiten(torch.eye(8), whitening_directions(features, labels, 8)).diagonal()
    torch.testing.assert_close(scaled, torch.tensor([1 / 3] + [1.0] * 7), atol=1e-3, rtol=0)


def test_activations_that_outgrow_memory_go_to_disk_and_read_the_same(tmp_path, monkeypatch):
    rows = np.arange(5 * 12 * 3, dtype=np.float16).reshape(5, 12, 3)
    monkeypatch.setattr(activations_module, "MEMORY_LIMIT", 10)
    with pytest.raises(FileNotFoundError):
        Activations(rows, 5, CPU, tmp_path / "missing")
    stored = Activations(rows, 5, CPU, tmp_path)
    assert stored.take(torch.tensor([4, 1])).tolist() == rows[[4, 1]].tolist()
    thinned = stored.take(torch.tensor([3]), thinned=True)[0].tolist()
    assert thinned[:2] == rows[3, :2].tolist()
    assert len(thinned) == 5
    assert all(token in rows[3, 2:].tolist() for token in thinned[2:])


def test_the_metrics_by_hand():
    assert auroc(np.array([3, 2]), np.array([1, 2])) == 0.875
    assert calibration_error(np.array([0.9, 0.9, 0.3, 1]), np.array([1, 0, 0, 1])) == pytest.approx((0.8 + 0.3) / 4)
    estimate = summarise([{"novel": value} for value in (0.1, 0.2, 0.3, 0.4, 0.5)])["novel"]
    assert (estimate.mean, estimate.interval) == pytest.approx((0.3, 2.776 * 0.025**0.5 / 5**0.5), rel=0.02)


def test_train_takes_a_messy_folder_a_cnn_and_a_loss_file_from_windows(tmp_path):
    root = write_classes(tmp_path / "data" / "wrapper", ["cat", "coffee"], 12)
    (root / "single").mkdir()
    (root / "single" / "ONLY.JPG").write_bytes(photo("rocket"))
    (root / "cat" / "broken.jpg").write_text("oops")
    (loss := tmp_path / "loss.json").write_text('{\r\n"wcfc_type": 1\r\n}\r\n', encoding="utf-16")
    options = ["--backbone", "resnet18", "--image-size", 64, "--epochs", 3, "--learning-rate", 1e-5, "--loss", loss]
    result = geoshot("train", tmp_path / "data", "--out", tmp_path / "new" / "base", *options)
    assert result.returncode == 0, result.stderr
    assert "cat/broken.jpg is not an image" in result.stderr
    assert "Running the trunk: 100%" in result.stderr
    assert "Validation accuracy: 100.0% of 4 held-out images" in result.stdout
    assert read_base(tmp_path / "new" / "base").header.labels == ["cat", "coffee", "single"]


def test_a_mistyped_key_in_a_loss_file_is_named(tmp_path):
    (tmp_path / "loss.json").write_text('{"wcfc_typ": 1}', encoding="utf-8-sig")
    result = geoshot("train", tmp_path, "--out", tmp_path / "base", "--loss", tmp_path / "loss.json")
    assert result.returncode == 1
    assert "unknown key 'wcfc_typ'. Did you mean wcfc_type?" in result.stderr


def test_evaluate_reports_a_table_and_the_same_json_for_the_same_seed(trained_base, tmp_path, cache_dir):
    write_classes(tmp_path / "train", SUBJECTS[6:], 3)
    write_classes(tmp_path / "test", SUBJECTS[:2] + SUBJECTS[6:], 6)
    options = ["--base", trained_base, "--classes", 2, "--shots", 3, "--episodes", 2, "--cache-dir", cache_dir]
    for name in "ab":
        result = geoshot("evaluate", tmp_path, *options, "--json", tmp_path / f"{name}.json")
        assert result.returncode == 0, result.stderr
    assert "Harmonic mean" in result.stdout
    assert (tmp_path / "a.json").read_text() == (tmp_path / "b.json").read_text()
    [case] = json.loads((tmp_path / "a.json").read_text())["cases"]
    assert min(case[name]["mean"] for name in ("base", "novel", "joint", "harmonic_mean")) > 0.9
    assert case["joint"]["interval"] is not None
    assert min(case[f"{name}_top1"]["mean"] for name in ("novel_alone", "both", "base_alone")) > 0.9


def test_train_compares_the_two_networks_unless_it_is_told_which(tmp_path, cache_dir):
    folder = write_classes(tmp_path / "classes", ["grass", "gravel"], 6)
    options = ["--out", tmp_path / "base", "--epochs", 1, "--learning-rate", 2e-5, "--cache-dir", cache_dir]
    result = geoshot("train", folder, *options, backbone="")
    assert result.returncode == 0, result.stderr
    assert re.search(r"Chose siglip2-b\..* siglip2-b [\d.]+%, vit-s [\d.]+%", result.stderr)
    assert read_base(tmp_path / "base").header.backbone.name == "siglip2-b"
    assert "Validation accuracy: 100.0%" in result.stdout


@pytest.mark.parametrize(("small", "chosen"), [(0.81, "siglip2-b"), (0.83, "vit-s")])
def test_the_small_network_is_chosen_only_on_a_clear_lead(small, chosen):
    assert best_backbone({"siglip2-b": 0.8, "vit-s": small}) == chosen
