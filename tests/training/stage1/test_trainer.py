from dataclasses import replace

import numpy as np
import pytest
import torch

from geoshot.model.centres import class_centres
from geoshot.model.networks.parts import Top
from geoshot.training.data.activations import Activations
from geoshot.training.data.sampling import Rows
from geoshot.training.losses.objective import LossSettings
from geoshot.training.stage1.backbone_choice import best_backbone
from geoshot.training.stage1.few_shot import few_shot_accuracy
from geoshot.training.stage1.rate_choice import RATES, choose_rate
from geoshot.training.stage1.trainer import Stage1

CPU = torch.device("cpu")
ROWS_PER_CLASS = 40

pytestmark = pytest.mark.usefixtures("one_thread")


class Layers(torch.nn.Sequential):
    def forward(self, activations):
        return super().forward(activations), None


def clusters(classes, two_sided=True, device=CPU, **loss):
    """A stage 1, its training rows and its validation rows.

    A `two_sided` class lies at a point and at its opposite, so that class means are useless until the top has learnt.
    """
    torch.manual_seed(0)
    labels = torch.arange(classes).repeat(ROWS_PER_CLASS)
    points = torch.randn(classes, 8)[labels]
    if two_sided:
        points *= torch.randint(2, (len(labels), 1)) * 2 - 1
    points += 0.1 * torch.randn(len(labels), 8)
    top = Top(Layers(torch.nn.Linear(8, 64), torch.nn.GELU(), torch.nn.Linear(64, 16)), 16).to(device)
    stage = Stage1(top, Activations(points.half().numpy(), len(labels), device), classes, LossSettings(**loss))
    rows = Rows(torch.arange(len(labels), device=device), labels.to(device))
    is_val = rows.rows < 10 * classes
    return stage, rows.where(~is_val), rows.where(is_val)


@pytest.mark.parametrize("wcfc_type", [1, 2])
def test_training_learns_what_class_means_cannot_and_learns_the_scale(wcfc_type):
    stage, train, val = clusters(6, wcfc_type=wcfc_type)
    start = stage.class_means(train, whitened=False)
    trained = stage.fit(start, train, 3e-3, 200)
    assert stage.accuracy(start, val) < 0.8
    assert stage.accuracy(trained, val) > 0.97
    assert trained.scale > 1.05 * start.scale


@pytest.mark.parametrize("kind", ["published", "from_scratch"])
def test_a_long_run_learns_the_scale_itself_and_not_its_logarithm(kind):
    stage, train, _ = clusters(6)
    start = stage.class_means(train, whitened=False)
    trained = replace(stage, **{kind: True}).fit(start, train, 1e-3, 200)
    # Adam moves a number by about its rate in a step, and the rate averages half of 1e-3.
    assert 0.01 < abs(trained.scale - start.scale) < 0.2


@pytest.mark.parametrize("classes", [2, 40])
def test_wcfc_weighs_the_same_however_many_classes_a_batch_has(classes):
    weights = torch.eye(classes, classes + 1)
    features = 0.6 * weights
    features[:, -1] = 0.8
    terms = LossSettings().terms(features, weights, torch.arange(classes), torch.tensor(9.0))
    assert terms["wcfc"].item() == pytest.approx(-np.log(0.6))


def test_wcfc_draws_each_weight_to_the_centre_of_its_class():
    stage, train, _ = clusters(6)

    def gap(loss):
        trained = replace(stage, loss=loss).fit(stage.class_means(train, whitened=False), train, 3e-3, 100)
        centres = class_centres(stage.activations.features(trained.top, train.rows), train.labels)
        return 1 - torch.cosine_similarity(centres, trained.weights).mean()

    assert gap(LossSettings()) < gap(LossSettings(wcfc=0)) / 2


def test_on_cuda_training_learns_too(cuda):
    stage, train, val = clusters(6, device=torch.device("cuda"))
    assert stage.activations.tensor.is_cuda
    assert stage.accuracy(stage.fit(stage.class_means(train, whitened=True), train, 3e-3, 200), val) > 0.97


def test_whitening_lets_class_means_ignore_what_varies_within_every_class():
    torch.manual_seed(0)
    labels = torch.arange(4).repeat(ROWS_PER_CLASS)
    points = torch.eye(4, 64)[labels]
    points[:, -1] = 8 * torch.randn(len(labels))
    activations = Activations(points.numpy().astype(np.float16), len(labels), CPU)
    stage = Stage1(Top(Layers(), 64), activations, 4, LossSettings())
    rows = Rows(torch.arange(len(labels)), labels)
    assert stage.accuracy(stage.class_means(rows, whitened=False), rows) < 0.8
    assert stage.accuracy(stage.initial_classifier(rows), rows) > 0.9


@pytest.mark.slow
def test_training_is_chosen_where_it_helps_held_out_classes():
    stage, train, val = clusters(12)
    assert choose_rate(stage, train, train, val, 900) == RATES[-1]


@pytest.mark.parametrize("classes", [4, 12])
def test_classes_that_their_means_tell_apart_are_not_trained_on(classes):
    stage, train, val = clusters(classes, two_sided=False)
    assert choose_rate(stage, train, train, val, 60) == 0


def test_in_few_shot_accuracy_the_held_out_classes_count_for_half():
    # Classes 0 and 1 cannot be told apart, so one of them is always right. The six others are all right.
    labels = torch.arange(8).repeat(5)
    features = torch.eye(8)[labels.clamp(min=1)]
    assert few_shot_accuracy(features, labels) == pytest.approx(7 / 8)
    assert few_shot_accuracy(features, labels, held_out=torch.arange(8) < 2) == pytest.approx((1 / 2 + 1) / 2)


@pytest.mark.parametrize(("small", "chosen"), [(0.81, "siglip2-b"), (0.83, "vit-s")])
def test_the_small_network_is_chosen_only_on_a_clear_lead(small, chosen):
    assert best_backbone({"siglip2-b": 0.8, "vit-s": small}) == chosen
