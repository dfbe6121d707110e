"""The networks that a worker keeps loaded between jobs."""

import functools
from dataclasses import dataclass

from geoshot.app.projects.bases import open_base
from geoshot.app.serving.loaded import LoadedBase, LoadedVersion
from geoshot.app.store.store import Store
from geoshot.model.cores import usable_cores
from geoshot.model.graphs.export import graphs_of
from geoshot.model.graphs.runtime import Runtime
from geoshot.model.graphs.sessions import Device
from geoshot.model.networks.backbones import load_network
from geoshot.training.stage2.enrolment import Enroller

_BASES_IN_MEMORY = 3


@dataclass(frozen=True)
class Trainable:
    """A base in both forms: as it serves, and ready to learn."""

    base: LoadedBase
    enroller: Enroller


class Workbench:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.trainable = functools.lru_cache(_BASES_IN_MEMORY)(self._load)
        # The next job usually compares its version with this one, whose features of the test photos are known.
        self.last_measured: LoadedVersion | None = None

    def clear(self) -> None:
        self.trainable.cache_clear()
        self.last_measured = None

    def _load(self, base_id: str, device: Device) -> Trainable:
        settings = self._store.settings
        network = load_network(open_base(self._store, base_id))
        graphs = graphs_of(network, settings.cache_dir, device, settings.forced_precision)
        top = network.top
        del network  # The graphs stand in for its trunk, which is most of the weights.
        base = LoadedBase.open(self._store, base_id, Runtime(graphs, device, usable_cores()))
        return Trainable(base, Enroller(base.file, top, base.encoder, settings.tmp_dir))
