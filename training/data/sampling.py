"""Rows of training data with their classes, and ways to draw batches of them."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

_LEAST_ROWS_PER_CLASS = 4


@dataclass(frozen=True)
class Rows:
    """The numbers of some rows of the cached activations, and their class numbers."""

    rows: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.rows)

    def __add__(self, other: Self) -> Self:
        return type(self)(torch.cat([self.rows, other.rows]), torch.cat([self.labels, other.labels]))

    def where(self, selection: Tensor) -> Self:
        """By a mask, or by places."""
        return type(self)(self.rows[selection], self.labels[selection])

    def even_sample(self, count: int) -> Self:
        """Up to `count` rows at random, taken from each class in turn."""
        order, place_in_class = shuffled_by_class(self.labels)
        turns = place_in_class + torch.rand(len(self), device=order.device)
        return self.where(order[turns.argsort()[:count]])


def batches(labels: Tensor, size: int, steps: int) -> Tensor:
    """Row numbers [steps, size]. A class's share grows with the root of its size, so small ones are not drowned."""
    chances = torch.bincount(labels)[labels].float().rsqrt()
    return torch.multinomial(chances, steps * size, replacement=True).view(steps, size)


def balanced_batches(labels: Tensor, size: int, steps: int) -> Tensor:
    """Row numbers [steps, size] with equally many, at least four, of each class drawn: pairs for the metric losses.

    A batch has no class twice, and no row twice unless its class runs out.
    """
    order, _ = shuffled_by_class(labels)
    _, class_sizes = labels[order].unique_consecutive(return_counts=True)
    class_starts = class_sizes.cumsum(0) - class_sizes
    classes_per_batch = min(size // _LEAST_ROWS_PER_CLASS, len(class_sizes))
    rows_per_class = size // classes_per_batch

    # Classes are dealt like cards, from as many shuffled decks as it takes.
    batches_per_deck = len(class_sizes) // classes_per_batch
    decks = torch.rand(math.ceil(steps / batches_per_deck), len(class_sizes), device=labels.device).argsort(1)
    dealt = decks[:, : batches_per_deck * classes_per_batch].reshape(-1, classes_per_batch, 1)[:steps]

    # A dealt class is cut into equal stretches, from a random row on, and each stretch gives one row.
    sizes = class_sizes[dealt]
    edges = torch.arange(rows_per_class + 1, device=labels.device) * sizes // rows_per_class
    places = (_random_below(sizes) + edges[..., :-1] + _random_below(edges.diff())) % sizes
    return order[class_starts[dealt] + places].flatten(1)


def shuffled_by_class(labels: Tensor, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
    """An order of the rows, by class and at random within each, and in that order each row's place in its class."""
    tie_breaks = torch.rand(len(labels), generator=generator, dtype=torch.float64, device=labels.device)
    order = (labels + tie_breaks).argsort()
    class_sizes = torch.bincount(labels)
    class_starts = class_sizes.cumsum(0) - class_sizes
    return order, torch.arange(len(labels), device=labels.device) - class_starts[labels[order]]


def _random_below(limits: Tensor) -> Tensor:
    return (torch.rand(limits.shape, device=limits.device) * limits).long()
