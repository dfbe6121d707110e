"""Overlaps between boxes [N, 4], each as left, top, right and bottom in any one unit."""

import numpy as np

from geoshot.model.vectors import Floats

_TINY = 1e-12


def areas(boxes: Floats) -> Floats:
    result: Floats = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    return result


def intersection_over_union(first: Floats, second: Floats) -> Floats:
    """[N, M]"""
    shared = _shared_areas(first, second)
    result: Floats = shared / (areas(first)[:, None] + areas(second) - shared + _TINY)
    return result


def share_inside(first: Floats, second: Floats) -> Floats:
    """[N, M]: how much of each of the first boxes lies inside each of the second."""
    result: Floats = _shared_areas(first, second) / (areas(first)[:, None] + _TINY)
    return result


def _shared_areas(first: Floats, second: Floats) -> Floats:
    starts = np.maximum(first[:, None, :2], second[:, :2])
    ends = np.minimum(first[:, None, 2:], second[:, 2:])
    result: Floats = (ends - starts).clip(0).prod(2)
    return result
