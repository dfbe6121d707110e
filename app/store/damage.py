"""Finds the shots and test photos whose files are lost or changed, marks their rows, and mends them from copies."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import select

from geoshot.app.errors import DamagedError
from geoshot.app.process.background import logged
from geoshot.app.store import originals, trash
from geoshot.app.store.database import in_batches
from geoshot.app.store.store import Photo, Store, file_digest_of, file_of
from geoshot.app.store.tables import PHOTO_TABLES

logger = logging.getLogger(__name__)

_READERS = 8


def damaged_among[Row: Photo](store: Store, photos: Sequence[Row]) -> list[Row]:
    """Reads every file, once."""
    by_file = {file_of(photo): photo for photo in photos}
    with ThreadPoolExecutor(_READERS) as pool:
        intact = dict(zip(by_file, pool.map(store.is_intact, by_file.values()), strict=True))
    return [photo for photo in photos if not intact[file_of(photo)]]


def with_intact[Row: Photo, Result](
    store: Store, project_id: str, photos: list[Row], work: Callable[[list[Row]], Result]
) -> Result | None:
    """Do `work` on the photos. Any that turn out to be damaged are marked and left out, and None means all were."""
    if not photos:
        return None
    try:
        return work(photos)
    except DamagedError:
        damaged = damaged_among(store, photos)
    logged(lambda: mark(store, project_id, damaged, damaged=True))
    return with_intact(store, project_id, [photo for photo in photos if photo not in damaged], work)


def mark(store: Store, project_id: str, photos: Sequence[Photo], damaged: bool) -> set[str]:
    """Gives the ids of those that still have a row. The others were deleted, which is why they have no file."""
    if not photos:
        return set()
    ids = [photo.id for photo in photos]
    with store.database.change(project_id) as (session, _):
        rows = [row for table in PHOTO_TABLES for row in in_batches(session, select(table), table.id, ids)]
        for row in rows:
            if damaged and not row.damaged:
                logger.warning("The file of the photo %s is lost or damaged. Posting it again mends it.", row.id)
            row.damaged = damaged
    return {row.id for row in rows}


def mend_from(store: Store, project_id: str, copies: Sequence[Photo]) -> list[Photo]:
    """Mend each damaged photo of the project from the stored copy with its digest, and give those photos."""
    by_digest = {file_digest_of(copy): copy for copy in copies}
    with store.database.read() as session:
        twins = originals.with_file_digest(session, by_digest, project_id=project_id)
    broken = damaged_among(store, twins)
    for key, digest in {file_of(twin): file_digest_of(twin) for twin in broken}.items():
        store.files.put(key, store.read_shot(by_digest[digest]))
    still_there = mark(store, project_id, broken + [twin for twin in twins if twin.damaged], damaged=False)
    if deleted_meanwhile := [file_of(twin) for twin in broken if twin.id not in still_there]:
        with store.database.write() as session:
            trash.add(session, deleted_meanwhile)
    return [*broken]
