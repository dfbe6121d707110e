"""The views that one job trains on, and how they are read."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from geoshot.model.graphs.encoder import Encoder
from geoshot.model.networks.parts import Top
from geoshot.model.vectors import Floats
from geoshot.model.version import Shot
from geoshot.model.views import View
from geoshot.training.data.activations import Activations
from geoshot.training.progress import counted
from geoshot.training.stage2.reporting import Reporter


@dataclass(frozen=True)
class ShotViews:
    """One row for each view, in the order of the classes and then of their `shots`.

    `shot_numbers` and `labels` give each row's shot and class. `plain` are the rows that are not augmented, one for
    each shot.
    """

    shots: list[Shot]
    shot_numbers: NDArray[np.int64]
    labels: NDArray[np.int64]
    plain: NDArray[np.int64]
    activations: Activations
    base_features: Floats


class ViewReader:
    """Most of a job's views were in the last job too, so their features by the base top are remembered."""

    def __init__(self, encoder: Encoder, base_top: Top, spill_to: Path | None) -> None:
        self._encoder = encoder
        self._base_top = base_top
        self._spill_to = spill_to
        self._remembered: dict[tuple[str, View], Floats] = {}

    def read(self, groups: dict[str, list[Shot]], views: dict[Shot, list[View]], reporter: Reporter) -> ShotViews:
        """Each shot's `views` start with the plain one."""
        shots = [shot for group in groups.values() for shot in group]
        shot_labels = np.repeat(np.arange(len(groups)), [len(group) for group in groups.values()])
        shot_numbers = np.repeat(np.arange(len(shots)), [len(views[shot]) for shot in shots])
        plain = np.searchsorted(shot_numbers, np.arange(len(shots)))

        count = len(shot_numbers)
        encoded = counted(self._encoder.encode(shots, [views[shot] for shot in shots]), count, reporter)
        activations = Activations(encoded, count, self._base_top.centre.device, self._spill_to)

        keys = [(shot.digest, view) for shot in shots for view in views[shot]]
        new_rows = [row for row, key in enumerate(keys) if key not in self._remembered]
        if new_rows:
            features = features_by(self._base_top, activations, reporter, torch.tensor(new_rows))
            # Copies, since one row that is kept would keep its whole array in memory.
            self._remembered |= {keys[row]: feature.copy() for row, feature in zip(new_rows, features, strict=True)}
        self._remembered = {key: self._remembered[key] for key in keys}
        base_features = np.stack([self._remembered[key] for key in keys])
        return ShotViews(shots, shot_numbers, shot_labels[shot_numbers], plain, activations, base_features)


def features_by(top: Top, activations: Activations, reporter: Reporter, rows: torch.Tensor | None = None) -> Floats:
    """Of these rows, or of all."""
    rows = torch.arange(len(activations)) if rows is None else rows
    parts = [activations.features(top, rows[some]) for some in reporter.slices(len(rows))]
    return torch.cat(parts).cpu().numpy()
