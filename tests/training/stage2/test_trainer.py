"""Stage 2 on made-up points. Each loss has a test that fails without it."""

import copy

import pytest
import torch

from geoshot.model.centres import class_centres
from geoshot.model.networks.parts import Top
from geoshot.training.data.activations import Activations
from geoshot.training.losses.geometric import cosines
from geoshot.training.optimise import Rates
from geoshot.training.stage2.trainer import Examples, Stage2, Tuning

CLASSES = 6
ROWS_PER_CLASS = 20

pytestmark = pytest.mark.usefixtures("one_thread")


class Layers(torch.nn.Sequential):
    def forward(self, activations):
        return super().forward(activations), None


class Run:
    """A novel class lies at a point and at its opposite, so its mean is useless until the top has learnt."""

    def __init__(self, steps=150, **factors):
        torch.manual_seed(0)
        base_top = Top(Layers(torch.nn.Linear(8, 64), torch.nn.GELU(), torch.nn.Linear(64, 16)), 16)
        base_points, novel_points = 2 * torch.randn(2, CLASSES, 8)
        self.anchors = examples(base_top, base_points, two_sided=False)
        self.shots = examples(base_top, novel_points, two_sided=True)
        self.unseen = examples(base_top, novel_points, two_sided=True)
        self.base_weights = class_centres(self.anchors.base_features, self.anchors.labels)
        self.top = copy.deepcopy(base_top)
        self.weights = class_centres(self.shots.base_features, self.shots.labels)
        if steps:
            tuning = Tuning(rates=Rates(top=3e-3, head=3e-3), **factors)
            stage = Stage2(self.base_weights, 12, self.shots, self.anchors, torch.arange(2 * CLASSES), tuning)
            self.weights = stage.fit(self.top, self.weights, steps, None)

    def accuracy(self):
        answers = cosines(self.unseen.activations.features(self.top), self.weights).argmax(1)
        return (answers == self.unseen.labels).float().mean()

    def gap_from_weights_to_centres(self):
        centres = class_centres(self.shots.activations.features(self.top), self.shots.labels)
        return 1 - torch.cosine_similarity(centres, self.weights).mean()

    def highest_cosine_between_weights(self):
        return (self.weights @ torch.cat([self.weights, self.base_weights]).T).fill_diagonal_(0).max()


def examples(top, centres, two_sided):
    labels = torch.arange(CLASSES).repeat(ROWS_PER_CLASS)
    points = centres[labels] + 0.1 * torch.randn(len(labels), 8)
    if two_sided:
        points[len(labels) // 2 :] *= -1
    activations = Activations(points.half().numpy(), len(labels), torch.device("cpu"))
    return Examples(activations, labels, activations.features(top))


def test_cross_entropy_learns_what_class_means_cannot():
    assert Run(steps=0).accuracy() < 0.9
    assert Run(wcfc=0, aws=0).accuracy() == 1


def test_wcfc_draws_each_weight_to_the_centre_of_its_class():
    assert Run().gap_from_weights_to_centres() < Run(wcfc=0).gap_from_weights_to_centres() / 2


def test_aws_parts_weights_that_are_nearer_than_the_margin():
    assert Run(steps=0).highest_cosine_between_weights() > 0.6
    assert Run(cross_entropy=0, wcfc=0).highest_cosine_between_weights() < 0.51


def test_the_anchors_stay_where_the_base_top_has_them():
    run = Run()
    moved = run.anchors.activations.features(run.top)
    assert torch.cosine_similarity(moved, run.anchors.base_features).mean() > 0.9
