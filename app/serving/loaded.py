"""A base and a version with their networks loaded, ready to run."""

import threading
from dataclasses import dataclass, field

from geoshot.app.projects.bases import open_base
from geoshot.app.store import caches
from geoshot.app.store.store import Store
from geoshot.app.store.tables import BaseRow
from geoshot.model.base import Base
from geoshot.model.graphs.encoder import Encoder
from geoshot.model.graphs.runtime import Runtime
from geoshot.model.graphs.sessions import Session
from geoshot.model.scoring.base_classes import BaseClasses
from geoshot.model.vectors import Floats
from geoshot.model.version import ClassWeights, Recipe, Shot, VersionWeights


@dataclass(frozen=True, eq=False)
class LoadedBase:
    id: str
    name: str
    file: Base
    classes: BaseClasses
    encoder: Encoder
    top: Session

    @classmethod
    def open(cls, store: Store, base_id: str, runtime: Runtime) -> LoadedBase:
        with store.database.read() as session:
            name = session.get_one(BaseRow, base_id).name
        file = open_base(store, base_id)
        cache = caches.activation_cache(store.settings, file.header.trunk_id, runtime.report)
        encoder = Encoder(runtime, store.read_shot, cache)
        return cls(base_id, name, file, BaseClasses.of(file), encoder, runtime.open_top(file.arrays("top")))

    @property
    def runtime(self) -> Runtime:
        return self.encoder.runtime

    @property
    def labels(self) -> list[str]:
        return self.file.header.labels


@dataclass(frozen=True, eq=False)
class Remembered:
    """What has been worked out with one version, so that the next snapshot of it is quick to make."""

    initial_classes: dict[tuple[Shot, ...], ClassWeights] = field(default_factory=dict)
    # By digest: the features by each top, [tops, D].
    test_features: dict[str, Floats] = field(default_factory=dict)
    measuring: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True, eq=False)
class LoadedVersion:
    """`top` is the base's own where the version has none. `file` is where its weights came from."""

    number: int
    file: str | None
    base: LoadedBase
    novel: VersionWeights
    top: Session
    remembered: Remembered = field(default_factory=Remembered)

    @classmethod
    def open(
        cls, number: int, file: str | None, base: LoadedBase, weights: VersionWeights | None, recipe: Recipe
    ) -> LoadedVersion:
        novel = weights or VersionWeights.empty(base.classes.held_out, recipe)
        top = base.runtime.open_top(novel.top) if novel.top else base.top
        return cls(number, file, base, novel, top)

    @property
    def tops(self) -> list[Session]:
        return [self.base.top] if self.top is self.base.top else [self.base.top, self.top]

    def features_of(self, photos: list[Shot]) -> list[Floats]:
        """The features [N, D] of stored photos by each top, from their cached activations where there are any."""
        return self.base.encoder.features(photos, self.tops)
