import pytest
import torch

from geoshot.training.data.sampling import balanced_batches, batches


def test_a_class_of_a_hundred_times_the_rows_is_drawn_ten_times_as_often():
    torch.manual_seed(0)
    labels = torch.tensor([0] * 2 + [1] * 200)
    small, large = labels[batches(labels, 64, 200)].flatten().bincount()
    assert large / small == pytest.approx(10, rel=0.1)


def test_balanced_batches_hold_four_different_rows_of_each_class_drawn():
    torch.manual_seed(0)
    labels = torch.cat([torch.arange(2, 9).repeat(6), torch.full((200,), 9)])
    drawn = balanced_batches(labels, 12, 400)
    for rows in drawn:
        assert len(rows.unique()) == 12
        assert labels[rows].unique(return_counts=True)[1].tolist() == [4, 4, 4]
    assert labels[drawn].flatten().bincount()[2:].max() < 0.16 * drawn.numel()
    assert len(drawn.unique()) > 0.9 * len(labels)
