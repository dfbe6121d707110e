"""Keeps this replica's snapshots in step with the database. While that is down, the last ones serve."""

import logging
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import select

from geoshot.app.errors import DamagedError, InDoubtError, NotFoundError, UnavailableError
from geoshot.app.projects.contents import read_contents
from geoshot.app.projects.keys import Keyring
from geoshot.app.serving.joining import join
from geoshot.app.serving.loader import Loader
from geoshot.app.serving.snapshot import Snapshot
from geoshot.app.store.database import REQUEST_PATIENCE, patiently
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ProjectRow, VersionRow
from geoshot.model.graphs.sessions import Device

logger = logging.getLogger(__name__)

_POLL = 0.1
_RETRY_DAMAGED = 5
_NO_REVISION = -1


@dataclass(frozen=True)
class Unservable:
    """A project whose base is damaged. It can still be given a new base, or be deleted."""

    project: ProjectRow
    why: str


class LiveProjects:
    def __init__(self, store: Store, keys: Keyring, device: Device) -> None:
        self.store = store
        self.keys = keys
        self.loader = Loader(store, device)
        # Both are by name, and are replaced as a whole.
        self.projects: dict[str, Snapshot] = {}
        self.unservable: dict[str, Unservable] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._publishing = threading.Lock()
        self._revisions: dict[str, int] = {}

    def start(self) -> None:
        for project_id in self._poll():
            self.refresh(project_id)
        threading.Thread(target=self._follow, daemon=True).start()

    def project_named(self, name: str) -> ProjectRow | None:
        found = self.projects.get(name) or self.unservable.get(name)
        return found.project if found else None

    def snapshot_of(self, project: ProjectRow) -> Snapshot:
        """The one that serves now."""
        snapshot = self.projects.get(project.name)
        if snapshot and snapshot.project.id == project.id:
            return snapshot
        if unservable := self.unservable.get(project.name):
            raise UnavailableError(unservable.why)
        raise NotFoundError("The project has been deleted.")

    def apply(self, project_id: str) -> None:
        """Refresh after a change. That is stored already, so no failure here may read as a refusal."""
        try:
            patiently(lambda: self.refresh(project_id), REQUEST_PATIENCE)
        except Exception as error:
            logger.exception("A change is stored, but cannot be loaded")
            message = "The change is stored, but this replica could not load it yet. Its log says why."
            raise InDoubtError(message) from error

    def refresh(self, project_id: str) -> None:
        """When it returns, every change committed before the call is being served."""
        with self._locks[project_id]:
            current = next((each for each in self.projects.values() if each.project.id == project_id), None)
            with self.store.database.read() as session:
                project = session.get(ProjectRow, project_id)
                if project is None:
                    return self._publish(project_id, None)
                if current and _revision(current) == project.revision:
                    return None
                active = session.get_one(VersionRow, (project_id, project.active_version))
                contents = read_contents(session, project_id)
            version = current.version if current else None
            try:
                if version is None or (version.number, version.file) != (active.number, active.file):
                    version = self.loader.active_version(project, active)
            except DamagedError as error:
                if version:
                    raise
                self._publish(project_id, Unservable(project, str(error)))
            finally:
                # If the new one cannot be loaded, the old one serves on, but with today's classes.
                if version:
                    self._publish(project_id, join(self.store, project, version, contents))

    def _publish(self, project_id: str, state: Snapshot | Unservable | None) -> None:
        with self._publishing:
            projects = {name: other for name, other in self.projects.items() if other.project.id != project_id}
            unservable = {name: other for name, other in self.unservable.items() if other.project.id != project_id}
            if isinstance(state, Snapshot):
                projects[state.project.name] = state
            elif state:
                logger.error("The project %s cannot be served. %s", state.project.name, state.why)
                unservable[state.project.name] = state
            self.projects = projects
            self.unservable = unservable

    def _poll(self) -> list[str]:
        """Bring the keys up to date, and give the projects that are behind."""
        self.keys.reload_admin_key()
        with self.store.database.read() as session:
            revisions = dict(session.execute(select(ProjectRow.id, ProjectRow.revision)).all())
        if revisions != self._revisions:
            self.keys.reload()
            self._revisions = revisions
        loaded = {snapshot.project.id: _revision(snapshot) for snapshot in self.projects.values()}
        loaded |= {each.project.id: _NO_REVISION for each in self.unservable.values()}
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
        """It pauses after a failure, since the next try starts as soon as this thread has ended."""
        try:
            with suppress(NotFoundError):  # The project was deleted meanwhile, which the next try finds.
                self.refresh(project_id)
        except Exception:
            logger.exception("Cannot load the latest state of a project, so its loaded version serves on")
            time.sleep(1)
        if any(each.project.id == project_id for each in self.unservable.values()):
            time.sleep(_RETRY_DAMAGED)


def _revision(snapshot: Snapshot) -> int:
    """The revision that it is up to date with. One whose active version could not be loaded is with none."""
    return snapshot.project.revision if snapshot.version.number == snapshot.project.active_version else _NO_REVISION
