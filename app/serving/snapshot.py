"""A project as it is served at one moment: a version joined to today's classes. Never changed, only replaced."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from geoshot.app.projects.contents import Contents
from geoshot.app.serving.loaded import LoadedBase, LoadedVersion
from geoshot.app.store.tables import ProjectRow
from geoshot.model.names import name_key
from geoshot.model.scoring.initial import group_shots
from geoshot.model.scoring.rule import Scorer, Stream, is_known
from geoshot.model.vectors import Floats
from geoshot.model.version import Shot, VersionWeights, rows_of

# The threshold applies to a score as the caller sees it.
SCORE_DECIMALS = 5


@dataclass(frozen=True, eq=False)
class Snapshot:
    """`novel` is the version's weights, less the classes that are gone or held and plus those that it lacks.

    `labels` name the scorer's columns. `capped_threshold` is the one that follows from the project's `max_error`.
    """

    project: ProjectRow
    contents: Contents
    version: LoadedVersion
    novel: VersionWeights
    scorer: Scorer
    labels: list[str]
    capped_threshold: float | None = None

    @property
    def base(self) -> LoadedBase:
        return self.version.base

    @property
    def names(self) -> dict[str, str]:
        """By class id."""
        return self.contents.names

    @cached_property
    def class_ids(self) -> dict[str, str]:
        """By each name's key."""
        return {name_key(name): class_id for class_id, name in self.names.items()}

    @cached_property
    def shots(self) -> dict[str, list[Shot]]:
        """By class id, held ones included. Each negative is a group of its own."""
        return group_shots(self.contents.shots)

    @cached_property
    def groups(self) -> dict[str, str]:
        """By shot id."""
        return {shot.id: shot.group for shot in self.contents.shots}

    @cached_property
    def trials(self) -> dict[str, tuple[str, str]]:
        """For each shot that the version's job could leave out: its class then, and what it was taken for."""
        tested = rows_of(self.novel.shots, self.novel.shots.tested)
        outcomes = zip(tested.groups.tolist(), tested.taken_for.tolist(), strict=True)
        return dict(zip(tested.ids.tolist(), outcomes, strict=True))

    @cached_property
    def current_records(self) -> list[int]:
        """The rows of the version's shot records, less the shots that have been deleted or moved since."""
        learnt_as = self.novel.shots.groups_by_id().items()
        return [row for row, (shot_id, group) in enumerate(learnt_as) if self.groups.get(shot_id) == group]

    @cached_property
    def classes_by_photo(self) -> dict[str, list[str | None]]:
        """By digest: the ids of the classes that have the photo as a shot, with None for the negatives."""
        classes: dict[str, list[str | None]] = {}
        for shot in self.contents.shots:
            classes.setdefault(shot.digest, []).append(shot.label)
        return classes

    @cached_property
    def test_digests(self) -> set[str]:
        return {photo.digest for photo in self.contents.tests}

    @property
    def derived_threshold(self) -> float:
        return max(0, self.scorer.calibration.threshold)

    @property
    def threshold(self) -> float:
        if self.project.threshold is not None:
            return self.project.threshold
        return self.derived_threshold if self.capped_threshold is None else self.capped_threshold

    def predict(self, features: list[Floats], stream: Stream, top_k: int, threshold: float | None) -> dict[str, Any]:
        """From one image's features by each top."""
        return self.answer([entry for _, entry in self.rank(features, stream, top_k)], threshold)

    def rank(self, features: list[Floats], stream: Stream, top_k: int) -> list[tuple[int, dict[str, Any]]]:
        """The best columns, one for each label, each with its entry for `top`."""
        result = self.scorer.score(features[0][None], features[-1][None], stream)
        scores = result.scores[0]
        base_count = len(self.base.labels)
        first_column = base_count if stream == "novel" else 0
        wanted = min(2 * top_k, len(scores))  # A label can have a column in each stream.
        best = np.argpartition(-scores, wanted - 1)[:wanted].tolist() if wanted else []
        by_label: dict[str, tuple[int, dict[str, Any]]] = {}
        for index in sorted(best, key=lambda index: (-scores[index], index)):
            column = first_column + index
            entry = {
                "label": self.labels[column],
                "stream": "base" if column < base_count else "novel",
                "cosine": round(float(result.cosines[0, index]), SCORE_DECIMALS),
                "score": round(float(scores[index]), SCORE_DECIMALS),
                "probability": round(float(result.probabilities[0, index]), 6),
            }
            if class_id := self.class_ids.get(name_key(self.labels[column])):
                entry |= {"id": class_id, "metadata": self.contents.metadata[class_id]}
            by_label.setdefault(self.labels[column], (column, entry))
        return list(by_label.values())[:top_k]

    def answer(self, top: list[dict[str, Any]], threshold: float | None = None) -> dict[str, Any]:
        if not top:
            return {"label": None, "confidence": 0.0, "top": top}
        known = is_known(top[0]["score"], self.threshold if threshold is None else threshold)
        return {"label": top[0]["label"] if known else None, "confidence": top[0]["probability"], "top": top}
