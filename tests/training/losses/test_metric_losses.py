from math import sqrt

import pytest
import torch
from pytorch_metric_learning import distances, losses, miners, reducers

from geoshot.training.losses.metric import angular, hmtl, msml, qcl, tcl
from geoshot.training.losses.objective import METRIC_TERMS, LossSettings

T = torch.tensor
# Two classes on a line: 0 and 2, then 3 and 7.
POINTS = T([[0.0, 0], [2, 0], [3, 0], [7, 0]])
LABELS = T([0, 0, 1, 1])
CENTRES = T([[1.0, 0], [4, 0], [4, 2]])
EUCLIDEAN = distances.LpDistance(normalize_embeddings=False)


def random_batch():
    return torch.randn(24, 5, generator=torch.Generator().manual_seed(0)), torch.arange(24) % 5


def test_hmtl_by_hand():
    # Farthest positives: 2, 2, 4, 4. Nearest negatives: 3, 1, 1, 5.
    assert hmtl(POINTS, LABELS, 0.5).item() == pytest.approx((0 + 1.5 + 3.5 + 0) / 4)


def test_msml_by_hand():
    assert msml(POINTS, LABELS, 0.5).item() == pytest.approx(0.5 + 4 - 1)
    assert msml(POINTS + 10 * LABELS[:, None], LABELS, 0.5).item() == 0


def test_angular_by_hand():
    # Midpoints 1 and 5 are each 2 and 6, and 5 and 3, from their negatives. At 30 degrees, 4 tan² is 4 / 3.
    assert angular(POINTS, LABELS, 30).item() == pytest.approx(2 * (16 - 4 / 3 * 9) / 8, rel=1e-5)


def test_tcl_by_hand():
    # Own centres: 1, 1, 1, 3. Nearest others: 4, 2, 2, sqrt(13).
    assert tcl(POINTS, LABELS, CENTRES, 1.5).item() == pytest.approx((0 + 0.5 + 0.5 + 4.5 - sqrt(13)) / 4, rel=1e-5)


def test_qcl_by_hand():
    # The closest two centres are 2 apart.
    assert qcl(POINTS, LABELS, CENTRES, 0.5).item() == pytest.approx((0 + 0 + 0 + 1.5) / 4)


def test_hmtl_is_pytorch_metric_learnings_batch_hard_triplet_loss():
    features, labels = random_batch()
    theirs = losses.TripletMarginLoss(0.7, distance=EUCLIDEAN, reducer=reducers.MeanReducer())
    expected = theirs(features, labels, miners.BatchHardMiner(distance=EUCLIDEAN)(features, labels))
    torch.testing.assert_close(hmtl(features, labels, 0.7), expected)


def test_the_angular_loss_counts_the_triplets_that_pytorch_metric_learning_mines():
    # Their angular loss is the smooth upper bound, so only their miner can be compared.
    features, labels = random_batch()
    features = torch.nn.functional.normalize(features)
    a, p, n = (features[rows] for rows in miners.AngularMiner(45)(features, labels))
    triplets = len(miners.AngularMiner(0)(features, labels)[0])
    expected = ((a - p).square() - 4 * (n - (a + p) / 2).square()).sum() / triplets
    assert expected > 0
    torch.testing.assert_close(angular(features, labels, 45), expected)


@pytest.mark.parametrize("labels", [[0, 0, 1, 1], [0, 0, 0, 0], [0, 1, 2, 3]])
def test_copies_of_a_photo_and_batches_without_pairs_keep_finite_gradients(labels):
    features = torch.ones(4, 3, requires_grad=True)
    weights = torch.ones(4, 3, requires_grad=True)
    every = LossSettings(**{name: {"magnitude": 1} for name in METRIC_TERMS})
    terms = every.terms(features, weights, T(labels), T(9.0))
    sum(terms.values()).backward()
    assert terms.keys() == {"cosine", "wcfc", *METRIC_TERMS}
    assert all(-1e-5 < term < 10 for term in terms.values())
    assert torch.cat([features.grad, weights.grad]).isfinite().all()
