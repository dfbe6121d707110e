from math import sqrt

import numpy as np
import pytest
import torch

from geoshot.model.centres import class_centres


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_eq_5_by_hand_counts_a_long_feature_no_more_than_a_short_one(array):
    features = array([[30.0, 0], [3, 4], [0, 4]])
    centres = class_centres(features, array([2, 0, 2]), classes=4)
    np.testing.assert_allclose(centres, [[0.6, 0.8], [0, 0], [sqrt(0.5), sqrt(0.5)], [0, 0]], atol=1e-6)
