from dataclasses import replace

import numpy as np
import pytest

from geoshot.model.scoring import Calibration, Radii, Scorer, is_known

AXES = np.eye(4, dtype=np.float32)
SCORER = Scorer(
    Calibration(scale=10, threshold=0.3, cohesion=0.7), AXES[:2], AXES[2:], np.array([0.1, 0]), AXES[:0], np.arange(4)
)
BASE_FEATURES, NOVEL_FEATURES = np.array([[0.6, 0, 0.8, 0]]), np.array([[0.8, 0, 0.6, 0]])


def test_each_stream_is_scored_with_its_own_features():
    result = SCORER.score(BASE_FEATURES, NOVEL_FEATURES)
    np.testing.assert_allclose(result.cosines, [[0.6, 0, 0.6, 0]])
    np.testing.assert_allclose(result.scores, [[0.6, 0, 0.7, 0]], atol=1e-7)
    total = np.exp(6) + 1 + np.exp(7) + 1 + np.exp(3)
    np.testing.assert_allclose(result.probabilities, np.exp([[6, 0, 7, 0]]) / total, rtol=1e-5)


@pytest.mark.parametrize(("stream", "scores"), [("base", [0.6, 0]), ("novel", [0.7, 0])])
def test_one_stream_alone(stream, scores):
    np.testing.assert_allclose(SCORER.score(BASE_FEATURES, NOVEL_FEATURES, stream).scores, [scores], atol=1e-7)


@pytest.mark.parametrize(("radius", "winner"), [(0.79, 2), (0.81, 0)])
def test_without_anchors_a_class_wins_only_inside_its_radius(radius, winner):
    scorer = replace(SCORER, radii=Radii(np.zeros((4, 0)), AXES[2:], np.array([radius, radius])))
    assert scorer.score(BASE_FEATURES, NOVEL_FEATURES).scores.argmax() == winner


def test_a_nearer_negative_gives_the_image_back_to_the_base():
    assert replace(SCORER, negatives=NOVEL_FEATURES).score(BASE_FEATURES, NOVEL_FEATURES).scores.argmax() == 0
    assert replace(SCORER, negatives=AXES[1:2]).score(BASE_FEATURES, NOVEL_FEATURES).scores.argmax() == 2


def test_a_label_in_both_streams_keeps_its_whole_probability():
    twinned = replace(SCORER, partners=np.array([2, 1, 0, 3])).score(BASE_FEATURES, NOVEL_FEATURES)
    np.testing.assert_allclose(
        twinned.probabilities[0, [0, 2]], [0, np.exp(7) / (np.exp(7) + 2 + np.exp(3))], atol=1e-6
    )


def test_the_prior_gives_each_group_its_share():
    published = replace(SCORER, calibration=Calibration(scale=10, threshold=-1, cohesion=0.7), novel_prior=0.8)
    probabilities = published.score(BASE_FEATURES, NOVEL_FEATURES).probabilities[0]
    assert [probabilities[:2].sum(), probabilities[2:].sum()] == pytest.approx([0.2, 0.8], abs=1e-5)


def test_a_threshold_of_zero_calls_nothing_unknown():
    assert is_known(np.array([-0.2, 0.2, 0.4]), 0.3).tolist() == [False, False, True]
    assert is_known(np.array([-0.2]), 0).all()
