"""Cached trunk activations as one tensor: on the GPU if they fit, else in memory, else on disk."""

import itertools
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

MEMORY_LIMIT = 2 * 2**30
# A training step sees this share of a ViT's patch tokens, drawn anew each time: an augmentation that also saves work.
_TOKENS_SEEN = 0.3
# A ViT's activations begin with its class token, once raw and once standardised.
_CLASS_TOKENS = 2
_CPU_BATCH = 32
_GPU_BATCH = 512


def torch_device(name: str) -> torch.device:
    return torch.device("cuda" if name == "cuda" and torch.cuda.is_available() else "cpu")


def stack_rows(rows: Iterable[NDArray[Any]], count: int, spill_to: Path | None = None) -> NDArray[Any]:
    """`count` rows as one array. Past the memory limit, it is a map of a temporary file in the folder `spill_to`."""
    rows = iter(rows)
    first = next(rows)
    rows = itertools.chain([first], rows)
    shape = (count, *first.shape)
    if count * first.nbytes <= MEMORY_LIMIT:
        array = np.empty(shape, first.dtype)
        for index, row in enumerate(rows):
            array[index] = row
        return array
    # Written before it is mapped: through a map, a full disk would kill the process.
    with tempfile.TemporaryFile(dir=spill_to) as file:
        file.writelines(row.tobytes() for row in rows)
        file.flush()
        return np.memmap(file, first.dtype, "r+", shape=shape)


class Activations:
    """One row for each view: a transformer's tokens [T, C], or a CNN's maps [C, H, W]. Training is on `device`."""

    def __init__(
        self, rows: Iterable[NDArray[Any]], count: int, device: torch.device, spill_to: Path | None = None
    ) -> None:
        self.device = device
        self.hold(stack_rows(rows, count, spill_to))

    def hold(self, array: NDArray[Any]) -> None:
        """Make this array the rows. It moves to the GPU if it takes under half of the memory that is free there."""
        self.tensor = torch.from_numpy(array)
        if self.device.type == "cuda" and array.nbytes < torch.cuda.mem_get_info(self.device)[0] // 2:
            self.tensor = self.tensor.to(self.device)

    def __len__(self) -> int:
        return len(self.tensor)

    @property
    def _holds_tokens(self) -> bool:
        return self.tensor.ndim == 3

    def take(self, rows: Tensor, thinned: bool = False) -> Tensor:
        """These rows in fp32. A `thinned` row of tokens keeps its class token and a random share of the others."""
        rows = rows.to(self.tensor.device)
        if not (thinned and self._holds_tokens):
            return self.tensor.index_select(0, rows).to(self.device).float()
        count, width = self.tensor.shape[1:]
        priorities = torch.rand(len(rows), count, device=rows.device)
        # Above every random priority, so that the class tokens stay first and in their order.
        priorities[:, 0] = 3
        priorities[:, 1] = 2
        kept = priorities.topk(_CLASS_TOKENS + round((count - _CLASS_TOKENS) * _TOKENS_SEEN)).indices
        taken = self.tensor.view(-1, width).index_select(0, (rows[:, None] * count + kept).flatten())
        return taken.view(len(rows), -1, width).to(self.device).float()

    def for_training(self, rows: Tensor, published: bool) -> Tensor:
        """A batch for stage 1, augmented unless the method is the `published` one."""
        if published or not self._holds_tokens:
            return self.take(rows)
        taken = self.take(rows, thinned=True)
        # The class token sums up the whole scene. With another image's blended in, the top learns to trust patches.
        own = taken[:, :_CLASS_TOKENS]
        taken[:, :_CLASS_TOKENS] = own.lerp(own.roll(1, 0), torch.rand(len(own), 1, 1, device=own.device))
        return taken

    @torch.no_grad()
    def features(self, top: nn.Module, rows: Tensor | None = None) -> Tensor:
        """[N, D] of these rows or of all, by a top that is being trained and so has no graph to serve it yet."""
        rows = torch.arange(len(self)) if rows is None else rows
        batch_size = _GPU_BATCH if self.tensor.is_cuda else _CPU_BATCH
        return torch.cat([top(self.take(batch)) for batch in rows.split(batch_size)])
