"""Loads bases and versions for this replica. They share trunks, and what no snapshot refers to any more is freed."""

import logging
import threading
from weakref import WeakValueDictionary

from geoshot.app.errors import DamagedError
from geoshot.app.process.background import logged
from geoshot.app.process.builder import run_builder
from geoshot.app.projects import holds, versions
from geoshot.app.projects.bases import open_base
from geoshot.app.serving.joining import join_as_if_activated
from geoshot.app.serving.loaded import LoadedBase, LoadedVersion
from geoshot.app.serving.snapshot import Snapshot
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ProjectRow, VersionRow
from geoshot.model.base import Base
from geoshot.model.cores import usable_cores
from geoshot.model.graphs.cache import graph_folder, read_graphs
from geoshot.model.graphs.runtime import Runtime
from geoshot.model.graphs.sessions import Device
from geoshot.model.version import VersionWeights

logger = logging.getLogger(__name__)

# Each takes as much memory as a top, which is some 30 MB.
_PREVIEWS_KEPT = 2


class Loader:
    def __init__(self, store: Store, device: Device) -> None:
        self.store = store
        self.device = device
        self.cores = usable_cores()
        self._loading = threading.Lock()
        self._previewing = threading.Lock()
        self._runtimes: WeakValueDictionary[str, Runtime] = WeakValueDictionary()
        self._bases: WeakValueDictionary[str, LoadedBase] = WeakValueDictionary()
        # By project id and version number, the most recently used last.
        self._previews: dict[tuple[str, int], Snapshot] = {}

    def base(self, base_id: str) -> LoadedBase:
        if loaded := self._bases.get(base_id):
            return loaded
        with self._loading:
            file = open_base(self.store, base_id)
            runtime = self._runtimes.get(file.header.trunk_id) or self._runtime(file)
            self._runtimes[file.header.trunk_id] = runtime
            loaded = LoadedBase.open(self.store, base_id, runtime)
            runtime.warm([loaded.top])
            return self._bases.setdefault(base_id, loaded)

    def active_version(self, project: ProjectRow, row: VersionRow) -> LoadedVersion:
        """One that is damaged has learnt nothing, so its classes are served from their shots until a job has run."""
        try:
            weights = versions.load_weights(self.store, row)
        except DamagedError as error:
            logger.warning("%s The project %s is served from its shots meanwhile.", error, project.name)
            if row.damaged:  # The job that was asked for then may have failed, or been cancelled.
                logged(lambda: holds.start_job(self.store, project.id, release=False))
            else:
                logged(lambda: versions.mark_damaged(self.store, row))
            weights = None
        return self._version(project, row, weights)

    def preview(self, live: Snapshot, number: int) -> Snapshot:
        """The project as it would be served if that version were activated now. The live version is as it serves."""
        if number == live.version.number:
            return live
        project = live.project
        with self._previewing:
            preview = self._previews.pop((project.id, number), None)
            if preview is None or preview.project.revision < project.revision:
                row = versions.get_version(self.store, project.id, number)
                if preview and preview.version.file == row.file:
                    version = preview.version
                else:
                    version = self._version(project, *versions.read_version(self.store, project.id, number))
                preview = join_as_if_activated(self.store, project, version, live.contents)
            self._previews[project.id, number] = preview
            if len(self._previews) > _PREVIEWS_KEPT:
                del self._previews[next(iter(self._previews))]
            return preview

    def _version(self, project: ProjectRow, row: VersionRow, weights: VersionWeights | None) -> LoadedVersion:
        version = LoadedVersion.open(row.number, row.file, self.base(row.base_id), weights, versions.recipe_of(project))
        if self.device == "cuda":
            version.base.runtime.warm([version.top])
        return version

    def _runtime(self, base: Base) -> Runtime:
        settings = self.store.settings
        folder = graph_folder(settings.cache_dir, base.header.trunk_id, self.device, settings.forced_precision)
        graphs = read_graphs(folder)
        if graphs is None:
            logger.info("Building the graphs of %s for this machine", base.header.backbone.name)
            run_builder(settings, "graphs", base.path, device=self.device)
            graphs = read_graphs(folder)
        if graphs is None:
            raise RuntimeError(f"The graphs in {folder} vanished as they were built.")
        return Runtime(graphs, self.device, self.cores, for_latency=True)
