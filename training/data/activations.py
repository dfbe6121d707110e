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

from geoshot.model.networks.parts import Top
from geoshot.model.vectors import Floats

MEMORY_LIMIT = 2 * 2**30
# A training step sees this share of a ViT's patch tokens, drawn anew each time: an augmentation that also saves work.
_TOKENS_SEEN = 0.3
_BATCH = 32


def torch_device(name: str) -> torch.device:
    return torch.device("cuda" if name == "cuda" and torch.cuda.is_available() else "cpu")


@torch.no_grad()
def features_of(rows: Iterable[NDArray[Any]], top: Top) -> Floats:
    """For activations that are needed only once, and so are not kept."""
    device = top.centre.device
    batches = (torch.from_numpy(np.stack(batch)).to(device).float() for batch in itertools.batched(rows, _BATCH))
    return torch.cat([top(batch) for batch in batches]).cpu().numpy()


class Activations:
    def __init__(
        self, rows: Iterable[NDArray[Any]], count: int, device: torch.device, spill_to: Path | None = None
    ) -> None:
        rows = iter(rows)
        first = next(rows)
        shape, rows = (count, *first.shape), itertools.chain([first], rows)
        if count * first.nbytes <= MEMORY_LIMIT:
            array = np.empty(shape, first.dtype)
            for index, row in enumerate(rows):
                array[index] = row
        else:
            # Written before it is mapped: through a map, a full disk would kill the process.
            with tempfile.TemporaryFile(dir=spill_to) as file:
                file.writelines(row.tobytes() for row in rows)
                file.flush()
                array = np.memmap(file, first.dtype, "r+", shape=shape)
        self.device = device
        self.hold(array)

    def hold(self, array: NDArray[Any]) -> None:
        self.tensor = torch.from_numpy(array)
        if self.device.type == "cuda" and array.nbytes < torch.cuda.mem_get_info(self.device)[0] // 2:
            self.tensor = self.tensor.to(self.device)

    def __len__(self) -> int:
        return len(self.tensor)

    def take(self, rows: Tensor, thinned: bool = False) -> Tensor:
        rows = rows.to(self.tensor.device)
        if not thinned or self.tensor.ndim != 3:
            return self.tensor.index_select(0, rows).to(self.device).float()
        count, width = self.tensor.shape[1:]
        lots = torch.rand(len(rows), count, device=rows.device)
        lots[:, 0], lots[:, 1] = 3, 2  # A ViT's class token, raw and standardised, keeps its two places.
        tokens = rows[:, None] * count + lots.topk(2 + round((count - 2) * _TOKENS_SEEN)).indices
        taken = self.tensor.view(-1, width).index_select(0, tokens.flatten())
        return taken.view(len(rows), -1, width).to(self.device).float()

    def for_training(self, rows: Tensor, published: bool) -> Tensor:
        """A ViT's class token sums up the scene. With another image's blended in, the top learns to trust patches."""
        taken = self.take(rows, thinned=not published)
        if taken.ndim == 3 and not published:
            own = taken[:, :2]
            taken[:, :2] = own.lerp(own.roll(1, 0), torch.rand(len(own), 1, 1, device=own.device))
        return taken

    @torch.no_grad()
    def features(self, top: nn.Module, rows: Tensor | None = None) -> Tensor:
        rows = torch.arange(len(self)) if rows is None else rows
        return torch.cat([top(self.take(some)) for some in rows.split(_BATCH * (16 if self.tensor.is_cuda else 1))])
