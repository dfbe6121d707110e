"""What scoring needs to know of a base."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from geoshot.model.base import Base, Header
from geoshot.model.names import name_key
from geoshot.model.vectors import Floats


@dataclass(frozen=True)
class BaseClasses:
    """A base's class weights, and the features and labels of its held-out anchors. A starter has no anchors.

    `namesakes` gives the base column of each enrolled class that has a base label's name. The two are no rivals.
    """

    header: Header
    weights: Floats
    held_out: Floats
    held_out_labels: NDArray[np.int64]
    namesakes: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, base: Base) -> Self:
        head = base.arrays("head")
        return cls(base.header, head["weights"], head["held_out"], head["held_out_labels"])

    @property
    def is_starter(self) -> bool:
        return not len(self.held_out)

    @cached_property
    def columns(self) -> dict[str, int]:
        """By each label's key."""
        return {name_key(label): column for column, label in enumerate(self.header.labels)}

    def with_names(self, names: dict[str, str]) -> Self:
        """For a project whose classes have these names, by id."""
        keys = {class_id: name_key(name) for class_id, name in names.items()}
        namesakes = {class_id: self.columns[key] for class_id, key in keys.items() if key in self.columns}
        return replace(self, namesakes=namesakes)

    def partners(self, ids: Iterable[str]) -> NDArray[np.int64]:
        """For each base column and then each of these classes, the other column of the same label, or else itself."""
        result = list(range(len(self.weights)))
        for column, class_id in enumerate(ids, len(self.weights)):
            namesake = self.namesakes.get(class_id, column)
            result.append(namesake)
            result[namesake] = column
        return np.array(result, np.int64)
