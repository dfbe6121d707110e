"""Cached trunk activations as one tensor: on the GPU if they fit, else in memory, else on disk."""

import itertools
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from geoshot.model.vectors import Halves

MEMORY_LIMIT = 2 * 2**30
# A training step sees this share of a ViT's patch tokens, drawn anew each time: an augmentation that also saves work.
_TOKENS_SEEN = 0.3
_BATCH = 32


def torch_device(name: str) -> torch.device:
    return torch.device("cuda" if name == "cuda" and torch.cuda.is_available() else "cpu")


class Activations:
    def __init__(self, rows: Iterable[Halves], count: int, device: torch.device, spill_to: Path | None = None) -> None:
        rows = iter(rows)
        first = next(rows)
        shape, size = (count, *first.shape), count * first.nbytes
        if size <= MEMORY_LIMIT:
            array = np.empty(shape, np.float16)
        else:
            with tempfile.TemporaryFile(dir=spill_to) as file:
                array = np.memmap(file, np.float16, "w+", shape=shape)
        for index, row in enumerate(itertools.chain([first], rows)):
            array[index] = row
        self.device, self.tensor = device, torch.from_numpy(array)
        if device.type == "cuda" and size < torch.cuda.mem_get_info(device)[0] // 2:
            self.tensor = self.tensor.to(device)

    def __len__(self) -> int:
        return len(self.tensor)

    def take(self, rows: Tensor, thinned: bool = False) -> Tensor:
        rows = rows.to(self.tensor.device)
        if not thinned or self.tensor.ndim != 3:
            return self.tensor.index_select(0, rows).to(self.device).float()
        count, width = self.tensor.shape[1:]
        lots = torch.rand(len(rows), count, device=rows.device)
        lots[:, 0], lots[:, 1] = 3, 2  # The class token, raw and standardised, keeps its two places.
        tokens = rows[:, None] * count + lots.topk(2 + round((count - 2) * _TOKENS_SEEN)).indices
        taken = self.tensor.view(-1, width).index_select(0, tokens.flatten())
        return taken.view(len(rows), -1, width).to(self.device).float()

    @torch.no_grad()
    def features(self, top: nn.Module, rows: Tensor | None = None) -> Tensor:
        rows = torch.arange(len(self)) if rows is None else rows
        return torch.cat([top(self.take(some)) for some in rows.split(_BATCH * (16 if self.tensor.is_cuda else 1))])
