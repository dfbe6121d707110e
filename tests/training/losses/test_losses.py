from math import exp, log, sqrt

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from geoshot.training.losses.geometric import aws, cosine_softmax, wcfc

T = torch.tensor
AXES = T([[2.0, 0], [0, 5]])


def test_cosine_softmax_by_hand():
    # The cosines are (0.6, 0.8) and (1, 0).
    loss = cosine_softmax(T([[3.0, 4], [7, 0]]), AXES, T([1, 0]), 10)
    assert loss.item() == pytest.approx((log(1 + exp(-2)) + log(1 + exp(-10))) / 2, rel=1e-5)


def test_wcfc_by_hand():
    features = T([[3.0, 0], [0, 4], [3, 4]])
    labels = T([0, 0, 1])
    # Class 0's mean is (0.6, 0.8) in type 1 and the diagonal in type 2. Class 1 has a cosine of 0.8 in both.
    assert wcfc(features, AXES, labels, 1).item() == pytest.approx(-log(0.6) - log(0.8), rel=1e-5)
    assert wcfc(features, AXES, labels, 2).item() == pytest.approx(-log(sqrt(0.5)) - log(0.8), rel=1e-5)
    assert wcfc(features, AXES, labels, 1, mean=True).item() == pytest.approx((-log(0.6) - log(0.8)) / 2, rel=1e-5)


def test_wcfc_ignores_a_class_that_is_not_in_the_batch():
    assert wcfc(T([[3.0, 4]]), AXES, T([1]), mean=True).item() == pytest.approx(-log(0.8), rel=1e-5)


def test_aws_by_hand():
    # Against the base: 0.6 and 0.8. Between the novel two: 0.96, counted in both orders.
    novel = T([[3.0, 4], [4, 3]])
    base = T([[1.0, 0]])
    assert aws(novel, base, 0.5).item() == pytest.approx((-log(0.4) - log(0.2) - 2 * log(0.05) + 2 * 0.2) / 4, rel=1e-4)
    assert aws(novel[:1], base, 0.5).item() == pytest.approx(-log(0.4), rel=1e-5)
    assert aws(novel[1:], AXES, 0.7).item() == pytest.approx(-log(0.2), rel=1e-5)


def test_aws_of_some_classes_counts_their_pairs_with_all_others():
    # The second class has 0.8 with the base and 0.6 with the third. The first has 0.8 with the third.
    novel = T([[0.0, 1, 0], [1, 0, 0], [3, 4, 0]])
    base = T([[4.0, 0, 3]])
    assert aws(novel, base, 0.5, T([1])).item() == pytest.approx((-log(0.2) - log(0.4)) / 2, rel=1e-5)


def test_aws_is_off_once_no_pair_passes_the_margin():
    assert aws(T([[3.0, 4]]), AXES, 0.81).item() == 0


@pytest.mark.parametrize("feature", [[0.0, 1], [-0.9, 0.1]])
def test_wcfc_still_pulls_at_a_cosine_of_zero_or_less(feature):
    features = T([feature], requires_grad=True)
    wcfc(features, AXES[:1], T([0])).backward()
    assert -100 < features.grad[0, 0] < 0


def test_aws_still_parts_two_weights_that_are_all_but_the_same():
    weights = T([[1.0, 0], [1, 1e-3]], requires_grad=True)
    aws(weights, AXES[:0], 0.5).backward()
    assert weights.grad[0, 1] > 0 > weights.grad[1, 1]


def matrices(rows):
    return arrays("f", (rows, 3), elements=st.integers(-4, 4)).filter(lambda a: a.any(1).all()).map(T)


@given(matrices(5), matrices(3), arrays("int64", 5, elements=st.integers(0, 2)).map(T), st.floats(0.1, 50))
def test_the_losses_are_finite_not_negative_and_blind_to_length(features, weights, labels, factor):
    def total(f, w):
        return torch.stack([cosine_softmax(f, w, labels, 10), wcfc(f, w, labels), aws(w[1:], w[:1], 0.437)])

    features.requires_grad_()
    weights.requires_grad_()
    losses = total(features, weights)
    losses.sum().backward()
    assert torch.isfinite(torch.cat([features.grad, weights.grad])).all()
    assert (losses > -1e-5).all()
    torch.testing.assert_close(total(features * 4, weights * factor), losses, atol=1e-3, rtol=1e-3)
