from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from geoshot.model.images import decode
from geoshot.model.views import PLAIN, Photo
from geoshot.training.data.augmentation import MIRRORED, training_views
from helpers import encode, photo


@pytest.mark.parametrize("flip", [False, True])
def test_views_keep_the_hue_and_flip_only_if_allowed(flip):
    red_then_blue = np.zeros((64, 256, 3), np.uint8)
    red_then_blue[:, :128, 0] = 180
    red_then_blue[:, 128:, 2] = 180
    shot = Photo(encode(Image.fromarray(red_then_blue), "PNG"), 32)
    views = [view.render(shot) for view in training_views(9, flip)]
    assert all(pixels[..., 1].max() == 0 for pixels in views)
    assert any(pixels[16, 12, 2] > pixels[16, 19, 2] for pixels in views) == flip


def test_a_views_name_decides_its_pixels_on_any_thread_and_in_any_order():
    data = photo("cat")
    views = [*training_views(9, flip=True), MIRRORED]

    def render(view):
        return view.render(Photo(data, 112)).tobytes()

    in_order = [render(view) for view in views]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(render, views[::-1])) == in_order[::-1]
    assert len({view.name for view in views}) == len(set(in_order)) == len(views)


def test_the_plain_view_is_what_a_prediction_sees():
    assert np.array_equal(PLAIN.render(Photo(photo("cat"), 32)), decode(photo("cat"), 32))


def test_a_published_view_is_the_picture_shifted_by_up_to_8_of_84_pixels_over_zeros():
    ramp = np.arange(1, 85, dtype=np.uint8)
    pixels = np.stack([*np.meshgrid(ramp, ramp), np.full((84, 84), 255, np.uint8)], axis=2)
    shot = Photo(encode(Image.fromarray(pixels), "PNG"), 84)
    shifts = set()
    for view in training_views(200, flip=False, published=True):
        shifted = view.render(shot)
        across, down = shifted[42, 42, :2].astype(int) - 43
        padded = np.pad(pixels, ((8,), (8,), (0,)))
        assert np.array_equal(shifted, padded[8 + down : 92 + down, 8 + across : 92 + across])
        shifts.add(across)
    assert shifts == set(range(-8, 9))
