"""A person's labels for predicted photos: the review queue, and corrections of single answers."""

import base64
import hashlib
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from sqlalchemy import Select, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from geoshot.app.errors import ConflictError
from geoshot.app.projects import jobs, shots, undo
from geoshot.app.projects.classes import ensure_classes
from geoshot.app.projects.test_photos import insert_test_photos
from geoshot.app.store import caches, trash
from geoshot.app.store.database import find_in_project, in_batches, page
from geoshot.app.store.files import review_file
from geoshot.app.store.reserve import works_on_a_full_disk
from geoshot.app.store.staging import Staged, Staging
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ClassRow, DiscardRow, ProjectRow, ReviewRow, ShotRow, TestPhotoRow, new_id, now
from geoshot.app.uploads import Upload
from geoshot.model.vectors import Floats

logger = logging.getLogger(__name__)

UNCERTAIN_BELOW = 0.8
# Photos wait in memory until they are stored. Past this many bytes, further ones are not kept.
_MOST_WAITING = 100_000_000
_STORED_AS = "<f2"


class Reviews:
    """Fills the queue."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._writer = ThreadPoolExecutor(1, "review")
        self._waiting_bytes = 0
        self._counting = threading.Lock()

    def consider(
        self,
        project: ProjectRow,
        base_id: str,
        uploads: list[Upload],
        results: list[dict[str, Any]],
        features: Sequence[Any],
    ) -> None:
        """Keep the photos of one prediction that the project wants, least certain first.

        They are stored in the background, so that a prediction never waits for the disk.
        """
        readable = [at for at, result in enumerate(results) if "error" not in result]
        wanted = [at for at in readable if project.review_all or _is_uncertain(results[at])]
        for at in sorted(wanted, key=lambda at: results[at]["confidence"]):
            data = uploads[at].read()
            with self._counting:
                if self._waiting_bytes + len(data) > _MOST_WAITING:
                    return
                self._waiting_bytes += len(data)
            row = ReviewRow(
                id=new_id(),
                project_id=project.id,
                filename=results[at]["filename"],
                confidence=results[at]["confidence"],
                prediction={"base": base_id, "features": [_encode(vector) for vector in features[at]]},
            )
            self._writer.submit(self._keep_in_background, row, data)

    def _keep_in_background(self, row: ReviewRow, data: bytes) -> None:
        try:
            keep(self._store, row, data)
        except Exception as error:
            logger.warning("A prediction could not be kept for review: %s", error)
        finally:
            with self._counting:
                self._waiting_bytes -= len(data)


def keep(store: Store, row: ReviewRow, data: bytes) -> None:
    """In a full queue, it takes the place of the most certain photo."""
    row.digest = hashlib.sha256(data).hexdigest()
    most = store.settings.max_reviews
    queue = _least_certain_first(row.project_id)
    with store.database.read() as session:
        last = session.scalar(queue.offset(most - 1).limit(1))
        if last and last.confidence <= row.confidence:
            return
        for table in (ReviewRow, DiscardRow, ShotRow, TestPhotoRow):
            if session.scalar(select(table.digest).filter_by(project_id=row.project_id, digest=row.digest)):
                return
    store.files.put(review_file(row.id), data)
    try:
        with store.database.write() as session:
            session.add(row)
            surplus = list(session.scalars(queue.offset(most)))
            _remove(session, surplus)
    except IntegrityError:  # The project has been deleted, or another replica has kept the same photo.
        store.files.delete([review_file(row.id)])
        return
    if surplus:
        _remove_files(store, surplus)


def list_reviews(store: Store, project_id: str, limit: int, offset: int) -> tuple[list[ReviewRow], int]:
    with store.database.read() as session:
        return page(session, _least_certain_first(project_id), limit, offset)


def get_review(store: Store, project_id: str, review_id: str) -> ReviewRow:
    with store.database.read() as session:
        return _find(session, project_id, review_id)


def make_shots(
    store: Store, project_id: str, review_ids: Sequence[str], class_name: str | None
) -> tuple[shots.Added, undo.Change]:
    """Of the class, or with None negatives."""
    began = now()
    added, settled = _settle(
        store, project_id, review_ids, class_name, lambda session, staged: _add(store, session, project_id, staged)
    )
    change = undo.addition(project_id, added, began)
    change.settled_reviews = settled
    return added, change


def make_test_photos(
    store: Store, project_id: str, review_ids: Sequence[str], label: str | None
) -> tuple[list[tuple[TestPhotoRow, bool]], undo.Change]:
    added, settled = _settle(
        store, project_id, review_ids, label, lambda session, staged: insert_test_photos(session, project_id, staged)
    )
    new_tests = [row.id for row, is_duplicate in added if not is_duplicate]
    return added, undo.Change(project_id, new_tests=new_tests, settled_reviews=settled)


@works_on_a_full_disk
def discard(store: Store, project_id: str, review_id: str) -> None:
    """Its digest is remembered, so that the same photo is not kept again."""
    with store.database.write() as session:
        row = _find(session, project_id, review_id)
        session.merge(DiscardRow(project_id=project_id, digest=row.digest))
        _remove(session, [row])
        trash.request_erasure(session, project_id)
    _remove_files(store, [row])


def remove(store: Store, row: ReviewRow) -> None:
    """For a photo whose file is damaged. Unlike a discarded one, it may be kept again."""
    with store.database.write() as session:
        _remove(session, list(session.scalars(select(ReviewRow).filter_by(id=row.id))))
    _remove_files(store, [row])


def correct(
    area: Staging, project_id: str, staged: Sequence[Staged], may_move: bool
) -> tuple[shots.Added, undo.Change, list[str | None]]:
    """Make the photos shots of their class and of no other. Also gives the classes that they were taken from."""
    began = now()

    def insert(session: Session) -> tuple[shots.Added, list[ShotRow], list[str | None]]:
        added = _add(area.store, session, project_id, staged)
        right_ids = {row.id for row, _ in added.shots}
        in_project = select(ShotRow).filter_by(project_id=project_id)
        same_photos = in_batches(session, in_project, ShotRow.digest, {photo.digest for photo in staged})
        wrong = [row for row in same_photos if row.id not in right_ids]
        class_ids = dict.fromkeys(row.class_id for row in wrong)
        names = [class_id and session.get_one(ClassRow, class_id).name for class_id in class_ids]
        if wrong and not may_move:
            where = "a negative" if names[0] is None else f"a shot of {names[0]!r}"
            raise ConflictError(f"{wrong[0].filename} is {where} already. Only an admin can move it.")
        if wrong:
            shots.remove_shots(session, project_id, wrong)
        return added, wrong, names

    added, wrong, names = area.commit(project_id, insert)
    trash.empty(area.store)
    change = undo.addition(project_id, added, began)
    change.former_shots = [undo.as_it_is(row, undo.FormerShot) for row in wrong]
    return added, change, names


def features_of(row: ReviewRow, base_id: str) -> list[Floats]:
    """The photo's features by each top. There are none if another base, or release 0.1.0, made the prediction."""
    if row.prediction.get("base") != base_id:
        return []
    return [np.frombuffer(base64.b64decode(text), _STORED_AS).astype(np.float32) for text in row.prediction["features"]]


def _encode(vector: Floats) -> str:
    return base64.b64encode(vector.astype(_STORED_AS).tobytes()).decode()


def _least_certain_first(project_id: str) -> Select[ReviewRow]:
    return select(ReviewRow).filter_by(project_id=project_id).order_by(ReviewRow.confidence, ReviewRow.id)


def _is_uncertain(result: dict[str, Any]) -> bool:
    return result["label"] is None or result["confidence"] < UNCERTAIN_BELOW


def _find(session: Session, project_id: str, review_id: str) -> ReviewRow:
    return find_in_project(session, ReviewRow, project_id, review_id, "photo to review")


def _settle[Result](
    store: Store,
    project_id: str,
    review_ids: Sequence[str],
    label: str | None,
    insert: Callable[[Session, list[Staged]], Result],
) -> tuple[Result, list[undo.FormerReview]]:
    """The photos leave the queue in the transaction that stores them, so two people cannot both label one."""
    rows = [get_review(store, project_id, review_id) for review_id in dict.fromkeys(review_ids)]
    with Staging(store) as area:
        staged = [area.stage(label, row.filename, store.read_photo(review_file(row.id))) for row in rows]

        def move(session: Session) -> Result:
            _remove(session, [_find(session, project_id, row.id) for row in rows])
            return insert(session, staged)

        result = area.commit(project_id, move)
    trash.empty(store)
    return result, [undo.as_it_is(row, undo.FormerReview) for row in rows]


def _add(store: Store, session: Session, project_id: str, staged: Sequence[Staged]) -> shots.Added:
    names = [photo.class_name for photo in staged if photo.class_name is not None]
    classes = ensure_classes(store, session, project_id, names)
    rows = shots.insert_shots(session, project_id, classes, staged)
    return shots.Added(classes, rows, jobs.request_job(session, project_id))


def _remove(session: Session, rows: Sequence[ReviewRow]) -> None:
    for row in rows:
        session.delete(row)
    trash.add(session, [review_file(row.id) for row in rows])


def _remove_files(store: Store, rows: Sequence[ReviewRow]) -> None:
    trash.empty(store)
    caches.forget(store.settings, [row.digest for row in rows])
