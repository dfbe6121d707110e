"""The review queue: photos that were sent for prediction, kept for a person to label if the project asks for it."""

import base64
import hashlib
import logging
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from sqlalchemy import Select, delete, select

from geoshot.app.errors import NotFoundError
from geoshot.app.process.background import logged
from geoshot.app.projects import shots
from geoshot.app.store import caches, trash
from geoshot.app.store.database import page
from geoshot.app.store.files import review_file
from geoshot.app.store.staging import Staging
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ProjectRow, ReviewRow, ShotRow, TestPhotoRow, new_id
from geoshot.app.uploads import Upload
from geoshot.model.vectors import Floats

logger = logging.getLogger(__name__)

UNCERTAIN_BELOW = 0.8
# Photos wait in memory until they are stored. Past this many bytes, further ones are not kept.
_MOST_WAITING = 100_000_000


class Reviews:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._writer = ThreadPoolExecutor(1, "review")
        self._waiting_bytes = 0
        self._counting = threading.Lock()

    def offer(self, project_id: str, uploads: list[Upload], results: list[dict[str, Any]]) -> None:
        self.consider(ProjectRow(id=project_id), "", uploads, results, [[] for _ in uploads])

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
        wanted = [at for at in readable if project.review_all or is_uncertain(results[at])]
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

    def listing(self, project_id: str, limit: int, offset: int) -> tuple[list[ReviewRow], int]:
        with self._store.database.read() as session:
            return page(session, _least_certain_first(project_id), limit, offset)

    def find(self, project_id: str, review_id: str) -> ReviewRow:
        with self._store.database.read() as session:
            row = session.get(ReviewRow, review_id)
        if row is None or row.project_id != project_id:
            raise NotFoundError(f"There is no photo {review_id!r} to review. It may have been labelled or discarded.")
        return row

    def settle(self, project_id: str, review_id: str, class_name: str | None) -> shots.Added:
        """Make it a shot of the class, or a negative."""
        row = self.find(project_id, review_id)
        with Staging(self._store) as area:
            staged = area.stage(class_name, row.filename, self._store.read_photo(review_file(row.id)))
            added = shots.add_shots(area, project_id, [staged])
        logged(lambda: self.dismiss([row]))  # The shot is stored, so the answer must not be a refusal.
        return added

    def dismiss(self, rows: list[ReviewRow]) -> None:
        with self._store.database.write() as session:
            session.execute(delete(ReviewRow).where(ReviewRow.id.in_([row.id for row in rows])))
            trash.add(session, (review_file(row.id) for row in rows))
        trash.empty(self._store)
        caches.forget(self._store.settings, [row.digest for row in rows])

    def _keep_in_background(self, row: ReviewRow, data: bytes) -> None:
        try:
            self._keep(row, data)
        except Exception as error:
            logger.warning("A prediction could not be kept for review: %s", error)
        finally:
            with self._counting:
                self._waiting_bytes -= len(data)

    def _keep(self, row: ReviewRow, data: bytes) -> None:
        """In a full queue, it takes the place of the most certain photo."""
        row.digest = hashlib.sha256(data).hexdigest()
        most = self._store.settings.max_reviews
        queue = _least_certain_first(row.project_id)
        with self._store.database.read() as session:
            last = session.scalar(queue.offset(most - 1).limit(1))
            if last and last.confidence <= row.confidence:
                return
            for table in (ReviewRow, ShotRow, TestPhotoRow):
                if session.scalar(select(table.digest).filter_by(project_id=row.project_id, digest=row.digest)):
                    return
        self._store.files.put(review_file(row.id), data)
        with self._store.database.write() as session:
            session.add(row)
            surplus = list(session.scalars(queue.offset(most)))
        if surplus:
            self.dismiss(surplus)


def is_uncertain(result: dict[str, Any]) -> bool:
    return "error" not in result and (result["label"] is None or result["confidence"] < UNCERTAIN_BELOW)


def features_of(row: ReviewRow, base_id: str) -> list[Floats]:
    """The photo's features by each top. There are none if another base, or release 0.1.0, made the prediction."""
    if row.prediction.get("base") != base_id:
        return []
    return [np.frombuffer(base64.b64decode(text), "<f4") for text in row.prediction["features"]]


def _encode(vector: Floats) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


def _least_certain_first(project_id: str) -> Select[ReviewRow]:
    return select(ReviewRow).filter_by(project_id=project_id).order_by(ReviewRow.confidence, ReviewRow.id)
