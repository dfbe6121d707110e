import numpy as np
import pytest
import torch

from geoshot.training.data import activations
from geoshot.training.data.activations import Activations
from geoshot.training.data.pictures import Pictures

CPU = torch.device("cpu")
TOKENS = np.arange(5 * 12 * 3, dtype=np.float16).reshape(5, 12, 3)


def test_activations_that_outgrow_memory_go_to_disk_and_read_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(activations, "MEMORY_LIMIT", 10)
    with pytest.raises(FileNotFoundError):
        Activations(TOKENS, 5, CPU, tmp_path / "missing")
    stored = Activations(TOKENS, 5, CPU, tmp_path)
    assert stored.take(torch.tensor([4, 1])).tolist() == TOKENS[[4, 1]].tolist()


def test_a_thinned_row_keeps_its_class_tokens_and_some_of_its_patches():
    [thinned] = Activations(TOKENS, 5, CPU).take(torch.tensor([3]), thinned=True).tolist()
    assert thinned[:2] == TOKENS[3, :2].tolist()
    assert len(thinned) == 5
    assert all(token in TOKENS[3, 2:].tolist() for token in thinned[2:])


@pytest.mark.parametrize("flip", [False, True])
def test_pictures_are_moved_anew_each_time_and_flip_only_if_allowed(flip):
    torch.manual_seed(0)
    dark_left_half = np.zeros((1, 32, 32, 3), np.uint8)
    dark_left_half[:, :, 16:] = 255
    pictures = Pictures(dark_left_half, 1, CPU)
    pictures.flip = flip
    views = pictures.for_training(torch.zeros(40, dtype=torch.long), published=False)
    assert (views[:, 16, 2] > views[:, 16, 29]).any() == flip
    assert len(views.sum((1, 2, 3)).unique()) > 30
