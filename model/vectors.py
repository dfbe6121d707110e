"""Small operations on feature vectors, which work on NumPy arrays and torch tensors alike."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float32]
type Halves = NDArray[np.float16]


def unit(vectors: Any) -> Any:
    """Scaled to length 1 along the last axis. Zeros stay zeros."""
    return vectors / ((vectors * vectors).sum(axis=-1, keepdims=True) + 1e-20) ** 0.5


def whiten(features: Any, directions: Any) -> Any:
    """Shrink the directions [D, R] in which the images of one class differ."""
    return features - (features @ directions) @ directions.T


def log_sum_exp(values: Any, xp: Any = np) -> Any:
    """log(sum(exp(values))) of each row, as a column, without overflow. `xp` is numpy or torch."""
    peak = xp.amax(values, axis=1, keepdims=True)
    return peak + xp.log(xp.exp(values - peak).sum(axis=1, keepdims=True))
