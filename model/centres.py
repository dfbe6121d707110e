"""A class as the mean direction of its features: Eq. 5 of Jung and Lee. Works on NumPy arrays and torch tensors."""

from typing import Any

import numpy as np

from geoshot.model.vectors import unit


def class_centres(features: Any, labels: Any, classes: int | None = None) -> Any:
    """Eq. 5: for each class, the sum of its unit features [N, D], as a unit vector. Gives [classes, D]."""
    return unit(class_sums(unit(features), labels, classes))


def class_sums(rows: Any, labels: Any, classes: int | None = None) -> Any:
    """The sum of each class's rows, or zero if it has none. By default the highest label is the last class."""
    shape = (classes or int(labels.max()) + 1, rows.shape[1])
    if not isinstance(rows, np.ndarray):
        return rows.new_zeros(shape).index_add(0, labels, rows)
    sums = np.zeros(shape, rows.dtype)
    # np.add.at is quick only along one axis.
    places = labels[:, None] * shape[1] + np.arange(shape[1])
    np.add.at(sums.reshape(-1), places.reshape(-1), rows.reshape(-1))
    return sums
