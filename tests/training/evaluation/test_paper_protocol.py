import numpy as np
import pytest

from geoshot.training.evaluation.paper_protocol import paper_accuracies
from geoshot.training.optimise import Rates
from geoshot.training.stage2.published import published_margin, published_rates


def test_the_four_accuracies_by_hand():
    # Five base columns and two novel ones. Three base images, and then a novel one that a base class wins.
    scores = np.array(
        [[9, 0, 0, 0, 0, 1, 1], [5, 0, 0, 0, 0, 8, 1], [2, 3, 4, 5, 1, 6, 7], [9, 0, 0, 0, 0, 8, 1]], np.float32
    )
    with_prior = scores + np.array([0, 0, 0, 0, 0, 2, 2], np.float32)
    assert paper_accuracies(scores, with_prior, np.array([0, 0, 0, 5]), 5) == pytest.approx(
        {
            "novel_alone_top1": 1,
            "base_alone_top1": 2 / 3,
            "both_top1": (0 + 1 / 3) / 2,
            "both_with_prior_top1": (1 + 1 / 3) / 2,
            "novel_alone_top5": 1,
            "base_alone_top5": 1,
            "both_top5": (1 + 2 / 3) / 2,
            "both_with_prior_top5": (1 + 2 / 3) / 2,
        }
    )


@pytest.mark.parametrize("score", [0.5, np.nan])
def test_a_network_that_tells_nothing_apart_gets_nothing_right(score):
    scores = np.full((2, 3), score, np.float32)
    assert paper_accuracies(scores, scores, np.array([0, 1]), 0)["novel_alone_top1"] == 0


def test_table_vi_goes_by_network_and_shots():
    assert published_rates("c64f", 1) == Rates(1e-3, 1e-3, constant=True)
    assert published_rates("c64f", 5) == Rates(1e-5, 1e-2, constant=True)
    assert published_rates("resnet12", 5) == Rates(1e-4, 1e-3, constant=True)
    assert published_margin("resnet-s") == 0.6
    assert published_margin("resnet10") == 0.4
