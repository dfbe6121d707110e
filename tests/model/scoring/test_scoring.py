"""The rule on made-up features, where each class is a point with noise around it."""

from dataclasses import fields
from types import SimpleNamespace

import numpy as np
import pytest

from geoshot.model.scoring.base_classes import BaseClasses
from geoshot.model.scoring.calibration import Calibration
from geoshot.model.scoring.fitting import Constants, make_scorer
from geoshot.model.scoring.initial import initial_class, with_classes
from geoshot.model.scoring.rule import is_known
from geoshot.model.vectors import unit
from geoshot.model.version import Recipe, Shot, VersionWeights

WIDTH = 128
AXES = np.eye(WIDTH, dtype=np.float32)
BASE_LABELS = ["goldfish", "carton", "shelf"]
# Products look like a carton, and each has something of its own.
THINGS = dict(zip(BASE_LABELS, AXES, strict=False)) | {
    name: unit(AXES[1] + AXES[3] + AXES[4 + number]) for number, name in enumerate(["oat", "soy", "rice", "juice"])
}
THINGS["oat light"] = unit(THINGS["oat"] + 0.4 * AXES[20])
CALIBRATION = Calibration(scale=25, threshold=0.2, cohesion=0.89, near=0.5)


def photos(thing, count=50, noise=0.03, seed=1):
    return unit(THINGS[thing] + np.random.default_rng(seed).normal(0, noise, (count, WIDTH)).astype("f"))


class Project:
    def __init__(self, classes, negatives=(), anchors=0, noise=0.03, method="calibrated", novel_prior=None):
        header = SimpleNamespace(labels=BASE_LABELS, calibration=CALIBRATION, scale=10)
        held_out = np.concatenate([photos(label, anchors, seed=2) for label in BASE_LABELS])
        base = BaseClasses(header, AXES[:3], held_out, np.arange(3).repeat(anchors))
        novel = VersionWeights.empty(held_out, Recipe(method=method))
        rows = []
        for number, name in enumerate([*classes, *negatives]):
            label = name if name in classes else None
            features = photos(name, 5 if label else 1, noise, seed=10 + number)
            rows.append(initial_class(novel, [Shot(name, label, "")] * len(features), features, features))
        base = base.with_names({name: name for name in classes})
        self.scorer = make_scorer(base, with_classes(novel, [], rows), novel_prior)
        self.names = np.array([*BASE_LABELS, *classes])

    def score(self, features, stream="both"):
        return self.scorer.score(features, features, stream)

    def first(self, features):
        return set(self.names[self.score(features).scores.argmax(1)])

    def labels(self, features):
        scores = self.score(features).scores
        return set(np.where(is_known(scores.max(1), CALIBRATION.threshold), self.names[scores.argmax(1)], None))


def test_a_photo_gets_its_name_a_lookalike_null_and_an_everyday_photo_its_everyday_label():
    project = Project(["oat"])
    assert Project([]).labels(photos("soy")) == {"carton"}
    assert [project.labels(photos(thing)) for thing in ("oat", "soy", "goldfish")] == [{"oat"}, {None}, {"goldfish"}]
    assert project.first(photos("soy")) == {"oat"}


def test_the_radius_follows_the_spread_of_the_shots():
    varied = photos("oat", noise=0.06)
    assert Project(["oat"], noise=0.06).labels(varied) == {"oat"}
    assert Project(["oat"], noise=0.01).labels(varied) == {None}


def test_a_new_scene_counts_for_less_than_a_step_towards_another_class():
    project = Project(["oat", "soy", "rice"])
    towards_others = unit(THINGS["soy"] + THINGS["rice"] - 2 * (THINGS["oat"] @ THINGS["soy"]) * THINGS["oat"])
    in_new_scene, blended = (unit(THINGS["oat"] + 0.5 * step)[None] for step in (AXES[50], towards_others))
    assert in_new_scene @ THINGS["oat"] == pytest.approx(blended @ THINGS["oat"])
    assert (project.labels(in_new_scene), project.labels(blended)) == ({"oat"}, {None})


def test_a_negative_takes_its_lookalike_and_leaves_the_class():
    assert Project(["oat"]).labels(photos("oat light", noise=0.01)) == {"oat"}
    project = Project(["oat"], ["oat light"])
    assert (project.labels(photos("oat light", noise=0.01)), project.labels(photos("oat"))) == ({None}, {"oat"})


def test_beside_a_trained_base_a_near_class_leaves_the_base_its_photos():
    project = Project(["oat"], anchors=10)
    assert [project.labels(photos(thing)) for thing in ("carton", "oat", "soy")] == [{"carton"}, {"oat"}, {None}]


def test_shots_under_a_base_label_never_turn_its_photos_to_null():
    project = Project(["carton"], anchors=10, noise=0.005)
    varied = photos("carton", noise=0.1)
    assert project.labels(varied) == {"carton"}
    assert project.score(varied).probabilities.max(1).min() > 0.9


@pytest.mark.parametrize("anchors", [0, 10])
def test_probabilities_leave_room_for_the_unknown_and_scores_stay_within_one(anchors):
    project = Project(["oat", "soy"], anchors=anchors)
    known = project.score(np.concatenate([photos("oat"), photos("goldfish")]))
    assert 0.8 < known.probabilities.sum(1).min() <= known.probabilities.sum(1).max() <= 1 + 1e-6
    assert known.scores.max() <= 1
    assert project.score(photos("juice")).probabilities.max() < 0.3


def test_each_stream_is_scored_with_its_own_features_and_can_be_asked_alone():
    scorer, base_features, novel_features = Project(["oat"]).scorer, photos("goldfish", 1), photos("oat", 1)
    both = scorer.score(base_features, novel_features).cosines
    assert both[0, [0, 3]].min() > 0.9
    for stream, columns in (("base", slice(3)), ("novel", slice(3, 4))):
        np.testing.assert_allclose(scorer.score(base_features, novel_features, stream).cosines, both[:, columns])
    assert Project([]).score(base_features, "novel").scores.shape == (1, 0)


def test_the_published_prior_gives_each_group_its_share():
    probabilities = Project(["oat"], method="published", novel_prior=0.8).score(photos("soy", 1)).probabilities[0]
    assert [probabilities[:3].sum(), probabilities[3:].sum()] == pytest.approx([0.2, 0.8], abs=1e-5)


def test_a_threshold_of_zero_calls_nothing_unknown():
    assert is_known(np.array([-0.2, 0.2, 0.4]), 0.3).tolist() == [False, False, True]
    assert is_known(np.array([-0.2]), 0).all()


def test_the_manual_gives_every_constant_with_its_value(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "scoring.md").read_text()
    assert [field.name for field in fields(Constants) if f"| `{field.name}` | {field.default:g} |" not in page] == []
