"""Pixels in place of activations, for a run that trains the trunk too."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from geoshot.training.data.activations import Activations
from geoshot.training.data.augmentation import PUBLISHED_PADDING

_MOST_SHIFT = PUBLISHED_PADDING
_MOST_TURN = math.radians(10)
_MOST_LOG_ZOOM = 0.15
_MOST_SHEAR = 0.15


class Pictures(Activations):
    """Rows of pixels [S, S, 3], augmented anew at each step. With `flip`, half of them are mirrored."""

    flip = True

    def for_training(self, rows: Tensor, published: bool) -> Tensor:
        # Not torchvision's RandomAffine: it moves all images of a batch alike, and is slow when given one at a time.
        pixels = self.take(rows).permute(0, 3, 1, 2)
        grid = F.affine_grid(self._random_moves(len(rows), published), list(pixels.shape), align_corners=False)
        moved = F.grid_sample(pixels, grid, padding_mode="zeros" if published else "border", align_corners=False)
        return moved.permute(0, 2, 3, 1)

    def _random_moves(self, count: int, published: bool) -> Tensor:
        """Affine matrices [count, 2, 3]. The paper only shifts and flips; we also turn, zoom and shear a little."""
        draws = 2 * torch.rand(7, count, device=self.device) - 1
        if published:
            draws[3:] = 0
        across, down, side, turn, zoom, stretch, shear = draws
        width = (_MOST_LOG_ZOOM * (zoom + stretch / 2)).exp()
        height = (_MOST_LOG_ZOOM * (zoom - stretch / 2)).exp()
        if self.flip:
            width *= side.sign()
        cos = (_MOST_TURN * turn).cos()
        sin = (_MOST_TURN * turn).sin()
        # The grid runs from -1 to 1, so a side is 2 long.
        first_row = [width * cos, height * (_MOST_SHEAR * shear - sin), 2 * _MOST_SHIFT * across]
        second_row = [width * sin, height * cos, 2 * _MOST_SHIFT * down]
        return torch.stack(first_row + second_row, 1).view(-1, 2, 3)
