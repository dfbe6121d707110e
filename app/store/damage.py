"""Finds the shots and test photos whose files are lost or changed, marks their rows, and mends them from copies."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import select

from geoshot.app.errors import DamagedError
from geoshot.app.process.background import logged
from geoshot.app.store import trash
from geoshot.app.store.database import in_batches
from geoshot.app.store.files import shot_file
from geoshot.app.store.store import Photo, Store
from geoshot.app.store.tables import ShotRow, TestPhotoRow

logger = logging.getLogger(__name__)

PHOTO_TABLES = (ShotRow, TestPhotoRow)
_READERS = 8


def damaged_among[Row: Photo](store: Store, photos: Sequence[Row]) -> list[Row]:
    """Reads every file."""
    with ThreadPoolExecutor(_READERS) as pool:
        intact = list(pool.map(store.is_intact, photos))
    return [photo for photo, is_intact in zip(photos, intact, strict=True) if not is_intact]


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
    by_digest = {copy.digest: copy for copy in copies}
    twins = []
    with store.database.read() as session:
        for table in PHOTO_TABLES:
            twins += in_batches(session, select(table).filter_by(project_id=project_id), table.digest, by_digest)
    broken = damaged_among(store, twins)
    for twin in broken:
        store.files.put(shot_file(twin.id), store.read_shot(by_digest[twin.digest]))
    still_there = mark(store, project_id, broken + [twin for twin in twins if twin.damaged], damaged=False)
    if deleted_meanwhile := [shot_file(twin.id) for twin in broken if twin.id not in still_there]:
        with store.database.write() as session:
            trash.add(session, deleted_meanwhile)
    return broken
