import numpy as np
import pytest

from geoshot.training.evaluation.metrics import Estimate, calibration_error, summarise


def test_calibration_error_by_hand():
    confidences = np.array([0.9, 0.9, 0.3, 1])
    assert calibration_error(confidences, np.array([1, 0, 0, 1])) == pytest.approx((0.8 + 0.3) / 4)


def test_a_summary_has_students_interval_over_the_episodes_that_have_the_metric():
    summary = summarise([{"novel": 0.1, "base": 0.9}, *({"novel": value} for value in (0.2, 0.3, 0.4, 0.5))])
    assert summary["novel"].mean == pytest.approx(0.3)
    assert summary["novel"].interval == pytest.approx(2.776 * (0.025 / 5) ** 0.5, rel=1e-3)
    assert summary["base"] == Estimate(0.9, None)
