"""Keeps this replica's snapshots in step with the database. While that is down, the last ones serve."""

import logging
import threading
import time
from collections import defaultdict
from weakref import WeakValueDictionary

import numpy as np
from sqlalchemy import select

from geoshot.app.errors import InDoubtError
from geoshot.app.process.builder import run_builder
from geoshot.app.projects.keys import Keyring
from geoshot.app.projects.versions import load_weights, recipe_of, shots_of
from geoshot.app.serving.snapshot import LoadedBase, LoadedVersion, Snapshot
from geoshot.app.store import caches
from geoshot.app.store.database import REQUEST_PATIENCE, patiently
from geoshot.app.store.store import Store
from geoshot.app.store.tables import BaseRow, ClassRow, ProjectRow, VersionRow
from geoshot.model.base import Base
from geoshot.model.cores import usable_cores
from geoshot.model.graphs.cache import graph_folder, read_graphs
from geoshot.model.graphs.encoder import Encoder
from geoshot.model.graphs.runtime import Runtime
from geoshot.model.graphs.sessions import Device
from geoshot.model.scoring.base_classes import BaseClasses
from geoshot.model.scoring.fitting import make_scorer
from geoshot.model.scoring.initial import group_shots, initial_class, with_classes
from geoshot.model.version import ClassWeights, Recipe, Shot, VersionWeights

logger = logging.getLogger(__name__)

# An initial weight is needed at once, and more shots than this add little to it.
INITIAL_SHOTS = 8
_POLL = 0.1


class LiveProjects:
    def __init__(self, store: Store, keys: Keyring, device: Device) -> None:
        self.store, self.keys = store, keys
        self.device, self.cores = device, usable_cores()
        self.projects: dict[str, Snapshot] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._loading, self._publishing = threading.RLock(), threading.Lock()
        # What no snapshot refers to any more is freed.
        self._runtimes: WeakValueDictionary[str, Runtime] = WeakValueDictionary()
        self._bases: WeakValueDictionary[str, LoadedBase] = WeakValueDictionary()
        self._initial: dict[str, dict[tuple[object, ...], ClassWeights]] = {}
        self._revisions: dict[str, int] = {}

    def start(self) -> None:
        for project_id in self._poll():
            self.refresh(project_id)
        threading.Thread(target=self._follow, daemon=True).start()

    def apply(self, project_id: str) -> None:
        """Refresh after a change. That is stored already, so no failure here may read as a refusal."""
        try:
            patiently(lambda: self.refresh(project_id), REQUEST_PATIENCE)
        except Exception as error:
            logger.exception("A change is stored, but cannot be loaded")
            raise InDoubtError(
                "The change is stored, but this replica could not load it yet. Its log says why."
            ) from error

    def refresh(self, project_id: str) -> None:
        """When it returns, every change committed before the call is being served."""
        with self._locks[project_id]:
            current = next((snapshot for snapshot in self.projects.values() if snapshot.project.id == project_id), None)
            with self.store.database.read() as session:
                project = session.get(ProjectRow, project_id)
                if project is None:
                    return self._publish(project_id, None)
                if current and _revision(current) == project.revision:
                    return None
                row = session.get_one(VersionRow, (project_id, project.active_version))
                classes = select(ClassRow.id, ClassRow.name).filter_by(project_id=project_id)
                names, shots = dict(session.execute(classes).all()), shots_of(session, project_id)
            version = current.version if current else None
            try:
                if version is None or version.number != row.number:
                    version = self.load_version(row, recipe_of(project))
            finally:
                # If the new one cannot be loaded, the old one serves on, but with today's classes.
                if version:
                    self._publish(project_id, self.join(project, version, names, shots))

    def load_version(self, row: VersionRow, recipe: Recipe) -> LoadedVersion:
        base = self.load_base(row.base_id)
        novel = load_weights(self.store, row) or VersionWeights.empty(base.classes.held_out, recipe)
        top = base.runtime.open_top(novel.top) if novel.top else base.top
        if self.device == "cuda":
            base.runtime.warm([top])
        return LoadedVersion(row.number, base, novel, top)

    def load_base(self, base_id: str) -> LoadedBase:
        if loaded := self._bases.get(base_id):
            return loaded
        with self._loading:
            with self.store.database.read() as session:
                name = session.get_one(BaseRow, base_id).name
            file = self.store.base(base_id)
            trunk_id = file.header.trunk_id
            runtime = self._runtimes[trunk_id] = self._runtimes.get(trunk_id) or self._load_runtime(file)
            file = self.store.base(base_id)  # Building graphs takes long, and a cached copy may not have lasted.
            cache = caches.activation_cache(self.store.settings, trunk_id, runtime.report)
            encoder, top = Encoder(runtime, self.store.read_shot, cache), runtime.open_top(file.arrays("top"))
            runtime.warm([top])
            return self._bases.setdefault(base_id, LoadedBase(base_id, name, file, BaseClasses.of(file), encoder, top))

    def join(self, project: ProjectRow, version: LoadedVersion, names: dict[str, str], shots: list[Shot]) -> Snapshot:
        """Mask the classes that are gone, and give those that the version lacks their initial weights."""
        groups, stored = group_shots(shots), version.novel
        owners = stored.shots.groups_by_id()
        # A class that has none of the shots it was trained on any more is in truth a new one.
        kept = [group for group, members in groups.items() if any(owners.get(shot.id) == group for shot in members)]
        lacking = [groups[group][:INITIAL_SHOTS] for group in sorted(groups.keys() - set(kept))]
        novel = with_classes(stored, kept, self._initial_classes(project.id, version, lacking))
        base_classes = version.base.classes.with_names(names)
        labels = [*version.base.labels, *(names[class_id] for class_id in novel.classes.ids[~novel.classes.negative])]
        for class_id, column in base_classes.namesakes.items():
            labels[column] = names[class_id]
        return Snapshot(
            project, version, novel, names, groups, make_scorer(base_classes, novel, project.novel_prior), labels
        )

    def _initial_classes(
        self, project_id: str, version: LoadedVersion, lacking: list[list[Shot]]
    ) -> list[ClassWeights]:
        known, rows = self._initial.get(project_id, {}), {}
        for shots in lacking:
            key = (version.number, *shots)
            try:
                rows[key] = known.get(key) or self._initial_class(version, shots)
            except FileNotFoundError:  # Deleted since it was read; the next refresh knows.
                logger.warning("A shot of %s has no file", shots[0].group)
        self._initial[project_id] = rows
        return list(rows.values())

    @staticmethod
    def _initial_class(version: LoadedVersion, shots: list[Shot]) -> ClassWeights:
        activations = np.stack(list(version.base.encoder.encode(shots)))
        features = [version.base.runtime.top_features(activations, top) for top in version.tops]
        return initial_class(version.novel, shots, features[0], features[-1])

    def _load_runtime(self, base: Base) -> Runtime:
        settings = self.store.settings
        folder = graph_folder(settings.cache_dir, base.header.trunk_id, self.device, settings.forced_precision)
        if (graphs := read_graphs(folder)) is None:
            logger.info("Building the graphs of %s for this machine", base.header.backbone.name)
            run_builder(settings, "graphs", base.path, device=self.device)
            graphs = read_graphs(folder)
        if graphs is None:
            raise RuntimeError(f"The graphs in {folder} vanished as they were built.")
        return Runtime(graphs, self.device, self.cores, for_latency=True)

    def _publish(self, project_id: str, snapshot: Snapshot | None) -> None:
        with self._publishing:
            others = {name: other for name, other in self.projects.items() if other.project.id != project_id}
            self.projects = others | ({snapshot.project.name: snapshot} if snapshot else {})
        if snapshot is None:
            self._initial.pop(project_id, None)

    def _poll(self) -> list[str]:
        """Bring the keys up to date, and give the projects that are behind."""
        self.keys.reload_admin_key()
        with self.store.database.read() as session:
            revisions = dict(session.execute(select(ProjectRow.id, ProjectRow.revision)).all())
        if revisions != self._revisions:
            self.keys.reload()
            self._revisions = revisions
        loaded = {snapshot.project.id: _revision(snapshot) for snapshot in self.projects.values()}
        return [key for key in revisions.keys() | loaded.keys() if revisions.get(key) != loaded.get(key)]

    def _follow(self) -> None:
        """Each project is refreshed on a thread of its own, so that loading a new base holds up no other."""
        threads: dict[str, threading.Thread] = {}
        while True:
            time.sleep(_POLL)
            threads = {key: thread for key, thread in threads.items() if thread.is_alive()}
            try:
                for project_id in set(self._poll()) - threads.keys():
                    threads[project_id] = threading.Thread(target=self._try_refresh, args=(project_id,), daemon=True)
                    threads[project_id].start()
            except Exception as error:
                logger.warning("Cannot read the database, so the loaded versions serve on: %s", error)
                time.sleep(0.5)

    def _try_refresh(self, project_id: str) -> None:
        try:
            self.refresh(project_id)
        except Exception:
            logger.exception("Cannot load the latest state of a project, so its loaded version serves on")
            time.sleep(1)


def _revision(snapshot: Snapshot) -> int:
    """The revision that it is up to date with. One whose active version could not be loaded is with none."""
    return snapshot.project.revision if snapshot.version.number == snapshot.project.active_version else -1
