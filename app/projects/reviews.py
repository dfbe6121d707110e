"""The review queue: the least certain predictions, kept only if the project asks for it."""

import hashlib
import logging
from concurrent.futures import ThreadPoolExecutor
from threading import BoundedSemaphore
from typing import Any

from sqlalchemy import delete, select

from geoshot.app.errors import NotFoundError
from geoshot.app.process.background import logged
from geoshot.app.projects import catalogue
from geoshot.app.store import caches, trash
from geoshot.app.store.database import page
from geoshot.app.store.files import review_file
from geoshot.app.store.staging import Staging
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ReviewRow, ShotRow, new_id
from geoshot.app.uploads import Upload

logger = logging.getLogger(__name__)

UNCERTAIN_BELOW = 0.8
_WAITING_TO_BE_KEPT = 8


class Reviews:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._writer, self._room = ThreadPoolExecutor(1, "review"), BoundedSemaphore(_WAITING_TO_BE_KEPT)

    def offer(self, project_id: str, uploads: list[Upload], results: list[dict[str, Any]]) -> None:
        """Kept in the background, least certain first. When the writer is behind, predictions do not wait for it."""
        uncertain = [pair for pair in zip(uploads, results, strict=True) if is_uncertain(pair[1])]
        for upload, result in sorted(uncertain, key=lambda pair: pair[1]["confidence"]):
            data = upload.read()
            if not self._room.acquire(blocking=False):
                return
            self._writer.submit(self._try_keep, project_id, data, result)

    def listing(self, project_id: str, limit: int, offset: int) -> tuple[list[ReviewRow], int]:
        with self._store.database.read() as session:
            return page(
                session,
                select(ReviewRow).filter_by(project_id=project_id).order_by(ReviewRow.confidence),
                limit,
                offset,
            )

    def find(self, project_id: str, review_id: str) -> ReviewRow:
        with self._store.database.read() as session:
            row = session.get(ReviewRow, review_id)
        if row is None or row.project_id != project_id:
            raise NotFoundError(f"There is no review item {review_id!r}.")
        return row

    def settle(self, project_id: str, review_id: str, class_name: str | None) -> catalogue.Added:
        """Make it a shot of the class, or a negative."""
        row = self.find(project_id, review_id)
        with Staging(self._store) as area:
            staged = area.stage(class_name, row.filename, self._store.read_photo(review_file(row.id)))
            added = catalogue.add_shots(area, project_id, [staged])
        logged(lambda: self.dismiss([row]))  # The shot is stored, so the answer must not be a refusal.
        return added

    def dismiss(self, rows: list[ReviewRow]) -> None:
        with self._store.database.write() as session:
            session.execute(delete(ReviewRow).where(ReviewRow.id.in_([row.id for row in rows])))
            trash.add(session, (review_file(row.id) for row in rows))
        trash.empty(self._store)
        caches.forget(self._store.settings, [row.digest for row in rows])

    def _try_keep(self, project_id: str, data: bytes, result: dict[str, Any]) -> None:
        try:
            self._keep(project_id, data, result)
        except Exception as error:
            logger.warning("A prediction could not be kept for review: %s", error)
        finally:
            self._room.release()

    def _keep(self, project_id: str, data: bytes, result: dict[str, Any]) -> None:
        store, most = self._store, self._store.settings.max_reviews
        row = ReviewRow(
            id=new_id(),
            project_id=project_id,
            digest=hashlib.sha256(data).hexdigest(),
            filename=result["filename"],
            confidence=result["confidence"],
            prediction={"label": result["label"], "top": result["top"][:5]},
        )
        ranked = select(ReviewRow).filter_by(project_id=project_id).order_by(ReviewRow.confidence)
        with store.database.read() as session:
            last = session.scalar(ranked.offset(most - 1).limit(1))
            known = (
                select(table.id).filter_by(project_id=project_id, digest=row.digest) for table in (ReviewRow, ShotRow)
            )
            if (last and last.confidence <= row.confidence) or any(session.scalar(query) for query in known):
                return
        store.files.put(review_file(row.id), data)
        with store.database.write() as session:
            session.add(row)
            surplus = list(session.scalars(ranked.offset(most)))
        if surplus:
            self.dismiss(surplus)


def is_uncertain(result: dict[str, Any]) -> bool:
    return "error" not in result and (result["label"] is None or result["confidence"] < UNCERTAIN_BELOW)
