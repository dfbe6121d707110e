import pytest
import torch

from geoshot.model.vectors import whiten
from geoshot.training.whitening import whitening_directions


@pytest.mark.parametrize("rows", [6, 400])
def test_whitening_shrinks_the_direction_that_varies_within_classes(rows):
    torch.manual_seed(0)
    labels = torch.arange(rows) % 2
    features = torch.zeros(rows, 8)
    features[:, 0] = torch.randn(rows)
    features[:, 1] = 5 * labels
    # All of the variance is in one of eight directions, so that shrinks by 1 / sqrt(1 + 8).
    scaled = whiten(torch.eye(8), whitening_directions(features, labels, 8)).diagonal()
    torch.testing.assert_close(scaled, torch.tensor([1 / 3] + [1.0] * 7), atol=1e-3, rtol=0)


def test_classes_of_one_row_change_nothing():
    torch.manual_seed(0)
    features = torch.randn(90, 128)
    labels = torch.cat([torch.arange(5).repeat(4), torch.arange(5, 75)])
    with_lone_rows = whiten(torch.eye(128), whitening_directions(features, labels, 32))
    without = whiten(torch.eye(128), whitening_directions(features[:20], labels[:20], 32))
    torch.testing.assert_close(with_lone_rows, without, atol=1e-4, rtol=0)
