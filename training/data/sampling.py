"""Rows of training data with their classes, and ways to draw batches of them."""

from dataclasses import dataclass

import torch
from torch import Tensor

_PER_CLASS = 4


@dataclass(frozen=True)
class Rows:
    """Some rows of the cached activations, and their class numbers."""

    rows: Tensor
    labels: Tensor

    def where(self, mask: Tensor) -> "Rows":
        return Rows(self.rows[mask], self.labels[mask])

    def spread(self, count: int) -> "Rows":
        """Up to `count` rows, taken from each class in turn."""
        order, place = shuffled_by_class(self.labels)
        return self.where(order[(place + torch.rand(len(place), device=place.device)).argsort()[:count]])


def batches(labels: Tensor, size: int, steps: int) -> Tensor:
    """Row numbers [steps, size]. A class's share grows with the root of its size, so small ones are not drowned."""
    chances = torch.bincount(labels)[labels].float().rsqrt()
    return torch.multinomial(chances, steps * size, True).view(steps, size)


def balanced_batches(labels: Tensor, size: int, steps: int) -> Tensor:
    """Row numbers [steps, size] with equally many, at least four, of each class drawn: pairs for the metric losses.

    A batch has no class twice, and no row twice unless its class runs out.
    """
    order = shuffled_by_class(labels)[0]
    sizes = labels[order].unique_consecutive(return_counts=True)[1]
    classes = min(size // _PER_CLASS, len(sizes))
    per_deck = len(sizes) // classes
    decks = torch.rand(-(-steps // per_deck), len(sizes), device=labels.device).argsort(1)
    drawn = decks[:, : per_deck * classes].reshape(-1, classes, 1)[:steps]
    # One row from each of equal stretches of the class, which start anywhere in it.
    each = size // classes
    edges = torch.arange(each + 1, device=labels.device) * sizes[drawn] // each
    start = _below(sizes[drawn])
    places = (start + edges[..., :-1] + _below(edges.diff())) % sizes[drawn]
    return order[(sizes.cumsum(0) - sizes)[drawn] + places].flatten(1)


def shuffled_by_class(labels: Tensor, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
    """An order of the rows, by class and at random within each, and each one's place in its class."""
    order = (labels + torch.rand(len(labels), generator=generator, dtype=torch.float64, device=labels.device)).argsort()
    sizes = torch.bincount(labels)
    return order, torch.arange(len(labels), device=labels.device) - (sizes.cumsum(0) - sizes)[labels[order]]


def _below(limits: Tensor) -> Tensor:
    return (torch.rand(limits.shape, device=limits.device) * limits).long()
