"""A project as it is served at one moment: a version joined to today's classes. Never changed, only replaced."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from geoshot.app.store.tables import ProjectRow
from geoshot.model.base import Base
from geoshot.model.graphs.encoder import Encoder
from geoshot.model.graphs.runtime import Runtime
from geoshot.model.graphs.sessions import Session
from geoshot.model.names import name_key
from geoshot.model.scoring.base_classes import BaseClasses
from geoshot.model.scoring.rule import Scorer, Stream, is_known
from geoshot.model.vectors import Floats
from geoshot.model.version import Shot, VersionWeights, rows_of


@dataclass(frozen=True, eq=False)
class LoadedBase:
    id: str
    name: str
    file: Base
    classes: BaseClasses
    encoder: Encoder
    top: Session

    @property
    def runtime(self) -> Runtime:
        return self.encoder.runtime

    @property
    def labels(self) -> list[str]:
        return self.file.header.labels


@dataclass(frozen=True, eq=False)
class LoadedVersion:
    """`top` is the base's own where the version has none."""

    number: int
    base: LoadedBase
    novel: VersionWeights
    top: Session

    @property
    def tops(self) -> list[Session]:
        return [self.base.top] if self.top is self.base.top else [self.base.top, self.top]


@dataclass(frozen=True, eq=False)
class Snapshot:
    """`novel` is the version's, less deleted classes and plus those it lacks. `names` and `shots` are by id.

    `labels` name the scorer's columns.
    """

    project: ProjectRow
    version: LoadedVersion
    novel: VersionWeights
    names: dict[str, str]
    shots: dict[str, list[Shot]]
    scorer: Scorer
    labels: list[str]

    @property
    def base(self) -> LoadedBase:
        return self.version.base

    @cached_property
    def class_ids(self) -> dict[str, str]:
        """By each name's key."""
        return {name_key(name): class_id for class_id, name in self.names.items()}

    @cached_property
    def groups(self) -> dict[str, str]:
        """By shot id."""
        return {shot.id: group for group, shots in self.shots.items() for shot in shots}

    @cached_property
    def trials(self) -> dict[str, tuple[str, str]]:
        """For each shot that the version's job could leave out: its class then, and what it was taken for."""
        tested = rows_of(self.novel.shots, self.novel.shots.tested)
        return dict(
            zip(tested.ids.tolist(), zip(tested.groups.tolist(), tested.taken_for.tolist(), strict=True), strict=True)
        )

    @property
    def threshold(self) -> float:
        return max(0, self.scorer.calibration.threshold) if self.project.threshold is None else self.project.threshold

    def rank(self, features: list[Floats], stream: Stream, top_k: int) -> list[tuple[int, dict[str, Any]]]:
        """For one image's features by each top: the best columns, one for each label, and their entries."""
        result = self.scorer.score(features[0][None], features[-1][None], stream)
        scores, first = result.scores[0], len(self.base.labels) if stream == "novel" else 0
        probabilities = result.probabilities[0]
        wanted = min(2 * top_k, len(scores))
        best = np.argpartition(-scores, wanted - 1)[:wanted] if wanted else np.zeros(0, int)
        entries: dict[int, tuple[int, dict[str, Any]]] = {}
        for index in sorted(map(int, best), key=lambda index: -scores[index]):
            column = first + index
            entry = {
                "label": self.labels[column],
                "stream": "base" if column < len(self.base.labels) else "novel",
                "cosine": round(float(result.cosines[0, index]), 5),
                "score": round(float(scores[index]), 5),
                "probability": round(float(probabilities[index]), 6),
            }
            entries.setdefault(min(column, int(self.scorer.partners[column])), (column, entry))
        return list(entries.values())[:top_k]

    def answer(self, top: list[dict[str, Any]], threshold: float | None = None) -> dict[str, Any]:
        known = top and is_known(top[0]["score"], self.threshold if threshold is None else threshold)
        return {
            "label": top[0]["label"] if known else None,
            "confidence": top[0]["probability"] if top else 0.0,
            "top": top,
        }
