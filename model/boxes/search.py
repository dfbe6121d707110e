"""Chooses which of the proposer's boxes are worth naming, and keeps each object once. `docs/boxes.md` explains it.

A part of an object is often named as surely as the whole. So the proposer's rank decides between boxes that overlap,
and the scoring rule says only what is in them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from geoshot.model.box import MAX_BOXES, Box
from geoshot.model.boxes.geometry import intersection_over_union, share_inside
from geoshot.model.boxes.proposer import Proposals
from geoshot.model.vectors import Floats


@dataclass(frozen=True)
class Constants:
    """The same for every project. They were chosen on development splits."""

    # A box's rank is its cosine with the nearest example, plus this many times its objectness.
    objectness_weight: float = 0.5
    # Lower cosines say nothing more, so among boxes that are like no example the clearest objects come first.
    least_likeness: float = 0.5
    # Boxes with a higher intersection over union are the same box.
    same_box: float = 0.5
    # A box with this share of it inside an object is a part of that. One that holds this share of it is a group.
    part: float = 0.7
    # A box that ranks this far under another, and has `touching` of itself inside that, is a scrap of it.
    scrap_margin: float = 0.1
    touching: float = 0.2
    # Boxes that rank this far under the best one are not tried.
    widest_margin: float = 0.3
    # The search ends when this many boxes in a row have got no name.
    patience: int = 4
    # A box that got no name is an unknown object if its objectness is at least this.
    least_objectness: float = -0.58


CONSTANTS = Constants()
# Fixed, so that the answer does not depend on the number of cores.
_AT_ONCE = 4
_LEAST_SIDE = 8


class Verdict(NamedTuple):
    box: Box
    label: str | None
    confidence: float


class Search:
    """Have `next_boxes` named and `record` the verdicts, until it gives none. Then ask for the `objects`."""

    def __init__(
        self,
        proposals: Proposals,
        examples: Sequence[Floats],
        size: tuple[int, int],
        unknown: bool = False,
        constants: Constants = CONSTANTS,
    ) -> None:
        """`size` is the photo's. With `unknown`, every clear object is tried, and is kept even if it gets no name."""
        self._constants = constants
        corners = np.rint(proposals.boxes * np.tile(size, 2)).astype(np.float32)
        ranks = _ranks(proposals, examples, constants)
        rows = _distinct(corners, ranks, constants.same_box)
        # From here on, a box is known by its place in the order of rank.
        self._boxes = [Box(*map(int, row)) for row in corners[rows]]
        self._ranks = ranks[rows]
        self._inside = share_inside(corners[rows], corners[rows])
        self._is_promising = self._ranks >= self._ranks.max(initial=-np.inf) - constants.widest_margin
        self._is_wanted_unnamed = (proposals.objectness[rows] >= constants.least_objectness) & unknown
        self._verdicts: dict[int, Verdict] = {}
        self._named: list[int] = []
        self._misses_in_a_row = 0

    def waiting(self) -> list[Box]:
        """The boxes that may yet be tried, best first."""
        return [self._boxes[place] for place in self._waiting()]

    def next_boxes(self) -> list[Box]:
        """The best ones whose turn does not depend on each other's names."""
        best = self._waiting()[:_AT_ONCE]
        return [self._boxes[place] for turn, place in enumerate(best) if not self._clashes(place, best[:turn])]

    def record(self, verdicts: Sequence[Verdict]) -> None:
        for verdict in verdicts:
            place = self._boxes.index(verdict.box)
            self._verdicts[place] = verdict
            if verdict.label is None:
                self._misses_in_a_row += 1
            else:
                self._misses_in_a_row = 0
                self._named.append(place)

    def objects(self) -> list[Verdict]:
        """Surest first, and those with no name last."""
        kept = sorted(self._named, key=lambda place: -self._verdicts[place].confidence)
        for place in sorted(self._verdicts):
            if self._is_wanted_unnamed[place] and not self._clashes(place, kept):
                kept.append(place)
        return [self._verdicts[place] for place in kept]

    def _waiting(self) -> list[int]:
        is_open = self._is_wanted_unnamed.copy()
        if self._misses_in_a_row < self._constants.patience:
            is_open |= self._is_promising
        untried = [place for place in np.flatnonzero(is_open).tolist() if place not in self._verdicts]
        return [place for place in untried if not self._clashes(place, self._named) and not self._is_scrap(place)]

    def _clashes(self, place: int, others: list[int]) -> bool:
        """Whether it is a part of one of the others, a group that holds one, or a scrap of one."""
        part = self._constants.part
        is_nested = (self._inside[place, others] >= part).any() or (self._inside[others, place] >= part).any()
        return bool(is_nested) or self._is_scrap_of(place, others)

    def _is_scrap(self, place: int) -> bool:
        """The scraps of an object that has no name must not get one."""
        return self._is_scrap_of(place, list(self._verdicts))

    def _is_scrap_of(self, place: int, others: list[int]) -> bool:
        is_far_better = self._ranks[others] >= self._ranks[place] + self._constants.scrap_margin
        return bool((is_far_better & (self._inside[place, others] >= self._constants.touching)).any())


def _ranks(proposals: Proposals, examples: Sequence[Floats], constants: Constants) -> Floats:
    directions = np.reshape(examples, (-1, proposals.embeddings.shape[1]))
    likeness = (proposals.embeddings @ directions.T).max(1, initial=constants.least_likeness)
    ranks: Floats = likeness + constants.objectness_weight * proposals.objectness
    return ranks


def _distinct(corners: Floats, ranks: Floats, same_box: float) -> NDArray[np.intp]:
    """Non-maximum suppression: the best row of each set of like boxes, best first."""
    is_large_enough = (corners[:, 2:] - corners[:, :2]).min(1) >= _LEAST_SIDE
    left = np.argsort(-ranks, kind="stable")
    left = left[is_large_enough[left]]
    kept: list[int] = []
    while len(left) and len(kept) < MAX_BOXES:
        kept.append(left[0])
        [overlaps] = intersection_over_union(corners[left[:1]], corners[left])
        left = left[overlaps < same_box]
    return np.array(kept, np.intp)
