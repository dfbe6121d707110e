"""A post's files, from before their rows exist until it is committed, refused or found abandoned.

While a post is open it has a row in the database and a marker among the files, and its shots' ids begin with its own.
Its files are swept only if both are there. The row makes a sweep and a commit exclude each other. The marker goes
before the post is acknowledged, so a database from an older backup cannot condemn a shot that it never saw.
"""

import hashlib
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from geoshot.app.errors import InDoubtError, UnavailableError
from geoshot.app.process.background import logged
from geoshot.app.store import caches, originals, trash
from geoshot.app.store.damage import mend_from
from geoshot.app.store.database import OUTAGES, REQUEST_PATIENCE, in_batches, patiently
from geoshot.app.store.files import is_partial, post_marker, shot_file
from geoshot.app.store.store import Store
from geoshot.app.store.tables import PHOTO_TABLES, PostRow, new_id, now
from geoshot.model.box import Box, Crop, digest_of_part

logger = logging.getLogger(__name__)


_ID_LENGTH = 26
_TOO_SLOW = "The post stalled for so long that it was given up (GEOSHOT_ABANDONED_AFTER). Nothing was stored."
_NO_DATABASE = "The database is not available. Nothing was stored."


@dataclass(frozen=True)
class Staged:
    """A checked image whose file is stored, but which no row refers to yet. `class_name` is None for a negative."""

    id: str
    class_name: str | None
    filename: str
    digest: str
    crop: Crop | None = None


class Staging:
    """Files go to the store before their rows, so that a row never lacks its file."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.id = new_id()[:_ID_LENGTH]
        # A request that is cut off discards while its other threads may still stage or commit.
        self._lock = threading.Lock()
        self._closed = False
        self._renewed: float | None = None
        self._begun: list[str] = []
        self._written: list[Staged] = []
        # By digest: the files that boxes are cut from, each named after its first box, and a lock for writing each.
        self._originals: dict[str, str] = {}
        self._writing: dict[str, threading.Lock] = {}

    def __enter__(self) -> Staging:
        return self

    def __exit__(self, *_: object) -> None:
        self.discard()

    def stage(self, class_name: str | None, filename: str, data: bytes, box: Box | None = None) -> Staged:
        """The file is written once for all of its boxes."""
        with self._lock:
            self._keep_open()
            shot_id = f"{self.id}{len(self._begun):06x}"
            self._begun.append(shot_id)
        digest = hashlib.sha256(data).hexdigest()
        crop = None
        if box is None:
            self.store.files.put(shot_file(shot_id), data)
        else:
            crop = Crop(self._write_once(shot_id, digest, data), digest, box)
        staged = Staged(shot_id, class_name, filename, digest_of_part(digest, box), crop)
        self._written.append(staged)
        caches.note_staged(self.store.settings, self.id, staged.digest)
        return staged

    def commit[Result](self, project_id: str, insert: Callable[[Session], Result]) -> Result:
        """All or nothing. Files that `insert` gives no row are removed, after they have mended any damaged twin."""
        mend_from(self.store, project_id, self._written)
        with self._lock:
            self._keep_open()
            try:
                with self.store.database.change(project_id) as (session, _):
                    if not _close(session, self.id):
                        raise UnavailableError(_TOO_SLOW)
                    result = insert(session)
                    unused = set(self._begun) - self._with_rows(session)
                    spared = originals.share(session, project_id, self._originals)
                    trash.add(session, map(shot_file, unused | spared))
            except InDoubtError:
                self._require_landed(project_id, len(unused) < len(self._begun))
            self._closed = True
        logged(lambda: self.store.files.delete([post_marker(self.id)]))
        if unused or spared:
            trash.empty(self.store)
        return result

    def discard(self) -> None:
        """Of no effect after a commit. What it cannot remove is left to the sweep."""
        with self._lock:
            is_open = self._renewed is not None and not self._closed
            self._closed = True
            if is_open:
                logged(self._remove)
            caches.staged_list(self.store.settings, self.id).unlink(missing_ok=True)

    def _write_once(self, shot_id: str, digest: str, data: bytes) -> str:
        with self._writing.setdefault(digest, threading.Lock()):
            if digest not in self._originals:
                self.store.files.put(shot_file(shot_id), data)
                self._originals[digest] = shot_id
            return self._originals[digest]

    def _keep_open(self) -> None:
        if self._closed:
            raise UnavailableError("The request was cut off.")
        first = self._renewed is None
        if self._renewed is not None and time.monotonic() - self._renewed < self.store.settings.abandoned_after / 4:
            return
        try:
            with self.store.database.write() as session:
                renewal = update(PostRow).filter_by(id=self.id).values(renewed_at=now()).returning(PostRow.id)
                if first:
                    session.merge(PostRow(id=self.id, renewed_at=now()))
                elif session.scalar(renewal) is None:
                    raise UnavailableError(_TOO_SLOW)
        except InDoubtError:
            raise UnavailableError(_NO_DATABASE) from None
        if first:
            self.store.files.put(post_marker(self.id), b"")
        self._renewed = time.monotonic()

    def _require_landed(self, project_id: str, has_shots: bool) -> None:
        """After a commit that got no answer. The files stay unless it is known to have failed."""

        def landed() -> bool:
            with self.store.database.change(project_id) as (session, _):  # Waits for a commit that is under way.
                return bool(self._with_rows(session)) if has_shots else session.get(PostRow, self.id) is None

        self._closed = True
        try:
            self._closed = patiently(landed, REQUEST_PATIENCE)
        except OUTAGES:
            raise InDoubtError("The database went away as the shots were committed. Post them again.") from None
        if not self._closed:
            raise UnavailableError(_NO_DATABASE)

    def _with_rows(self, session: Session) -> set[str]:
        return {
            found for table in PHOTO_TABLES for found in in_batches(session, select(table.id), table.id, self._begun)
        }

    def _remove(self) -> None:
        # A write that is still running, or that timed out, may yet land. The sweep then has to find the post open.
        all_landed = len(self._written) == len(self._begun)
        self.store.files.delete(map(shot_file, self._begun))
        if all_landed:
            self.store.files.delete([post_marker(self.id)])
            with self.store.database.write() as session:
                _close(session, self.id)


def sweep(store: Store) -> None:
    """Put the files of abandoned posts in the trash."""
    limit = timedelta(seconds=store.settings.abandoned_after)
    with store.database.read() as session:
        abandoned = list(session.scalars(select(PostRow.id).where(PostRow.renewed_at < now() - limit)))
    if not abandoned:
        return
    marked = {key for key, _ in store.files.listing("posts")}
    files = list(store.files.listing("shots"))
    for post_id in abandoned:
        own = [key for key, _ in files if key.startswith(shot_file(post_id))]
        own += [key for key, written in files if is_partial(key) and written < now() - limit / 2]
        with store.database.write() as session:
            still = select(PostRow).where(PostRow.id == post_id, PostRow.renewed_at < now() - limit)
            if session.scalar(still.with_for_update()) and _close(session, post_id) and post_marker(post_id) in marked:
                trash.add(session, [*own, post_marker(post_id)])
                logger.info("Removing the %d files of a post that was cut off", len(own))


def _close(session: Session, post_id: str) -> bool:
    """Whether it was open. Only one of the commit and the sweep can find it so."""
    return session.scalar(delete(PostRow).filter_by(id=post_id).returning(PostRow.id)) is not None
