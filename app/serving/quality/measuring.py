"""Runs a project's test photos through a snapshot, and tells right answers from wrong ones."""

import itertools
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from geoshot.app.projects.contents import Contents, LabelledPhoto
from geoshot.app.serving.loaded import LoadedVersion
from geoshot.app.serving.snapshot import SCORE_DECIMALS, Snapshot
from geoshot.app.store.damage import with_intact
from geoshot.app.store.store import Store
from geoshot.model.names import name_key
from geoshot.model.scoring.rule import is_known
from geoshot.model.vectors import Floats
from geoshot.model.version import Shot

type Flags = NDArray[np.bool_]

_ENCODED_AT_ONCE = 32
_SCORED_AT_ONCE = 256


@dataclass(frozen=True)
class Verdicts:
    """`wrong` is a name that should not have been given, and `missed` is null for a photo of a known class."""

    right: Flags
    wrong: Flags
    missed: Flags

    def counts(self, rows: list[int] | slice = slice(None)) -> dict[str, int]:
        return {name: int(flags[rows].sum()) for name, flags in vars(self).items()}


@dataclass(frozen=True)
class Measurement:
    """One row for each test photo that could be read.

    `guesses` are the best labels and `scores` theirs, before any threshold. `known` marks the photos whose label
    the version can give, and `also_shots` those that it may have been trained on.
    """

    photos: list[LabelledPhoto]
    guesses: list[str | None]
    scores: NDArray[np.float64]
    guessed_right: Flags
    known: Flags
    also_shots: Flags

    def verdicts(self, threshold: float, known: Flags | None = None) -> Verdicts:
        known = self.known if known is None else known
        named = is_known(self.scores, threshold) & np.isfinite(self.scores)
        wrong = named & ~self.guessed_right
        missed = ~named & known
        return Verdicts(~wrong & ~missed, wrong, missed)

    def only(self, photos: Collection[LabelledPhoto]) -> Measurement:
        rows = [row for row, photo in enumerate(self.photos) if photo in photos]
        flags = (self.guessed_right[rows], self.known[rows], self.also_shots[rows])
        return Measurement(
            [self.photos[row] for row in rows], [self.guesses[row] for row in rows], self.scores[rows], *flags
        )


def measure(store: Store, snapshot: Snapshot) -> Measurement:
    """Only the first measurement of a photo with a version runs a network."""
    features = features_of_tests(store, snapshot.project.id, snapshot.version, snapshot.contents)
    photos = [photo for photo in snapshot.contents.tests if photo.digest in features]
    guesses: list[str | None] = [None] * len(photos)
    scores = np.full(len(photos), -np.inf)
    for start in range(0, len(photos) if snapshot.labels else 0, _SCORED_AT_ONCE):
        rows = slice(start, start + _SCORED_AT_ONCE)
        by_top = np.stack([features[photo.digest] for photo in photos[rows]], axis=1)
        by_column = snapshot.scorer.score(by_top[0], by_top[-1]).scores
        guesses[rows] = [snapshot.labels[column] for column in by_column.argmax(1)]
        scores[rows] = [round(score, SCORE_DECIMALS) for score in by_column.max(1).tolist()]
    pairs = zip(guesses, photos, strict=True)
    guessed_right = [guess is not None and name_key(guess) == photo.key for guess, photo in pairs]
    return Measurement(
        photos,
        guesses,
        scores,
        guessed_right=np.array(guessed_right, bool),
        known=_among([photo.key for photo in photos], set(map(name_key, snapshot.labels))),
        also_shots=_among([photo.digest for photo in photos], snapshot.classes_by_photo),
    )


def features_of_tests(
    store: Store,
    project_id: str,
    version: LoadedVersion,
    contents: Contents,
    on_progress: Callable[[], None] = lambda: None,
) -> dict[str, Floats]:
    """By digest. A photo whose file is damaged is left out."""
    remembered = version.remembered.test_features
    intact = [photo for photo in contents.tests if photo.id not in contents.damaged]
    usable = [Shot(photo.id, None, photo.digest, photo.crop) for photo in intact]

    def remember(photos: list[Shot]) -> None:
        by_photo = np.stack(version.features_of(photos), axis=1)
        remembered.update(zip((photo.digest for photo in photos), by_photo, strict=True))

    def remember_intact(photos: tuple[Shot, ...]) -> None:
        with_intact(store, project_id, list(photos), remember)

    with version.remembered.measuring:
        new = [photo for photo in usable if photo.digest not in remembered]
        pool = ThreadPoolExecutor(version.base.runtime.cores)
        try:
            for _ in pool.map(remember_intact, itertools.batched(new, _ENCODED_AT_ONCE, strict=False)):
                on_progress()
        finally:
            pool.shutdown(cancel_futures=True)
        return {photo.digest: remembered[photo.digest] for photo in usable if photo.digest in remembered}


def _among(values: list[str], others: Collection[str]) -> Flags:
    return np.array([value in others for value in values], bool)
