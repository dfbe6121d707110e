"""The files of photos that have boxes. A project keeps each once, for as long as any of its boxes is left."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from geoshot.app.store.database import in_batches
from geoshot.app.store.files import shot_file
from geoshot.app.store.tables import PHOTO_TABLES, ShotRow, TestPhotoRow


def with_file_digest(session: Session, digests: Collection[str], **where: str) -> list[ShotRow | TestPhotoRow]:
    """The shots and test photos, whole or boxed, whose files have these digests."""
    rows: list[ShotRow | TestPhotoRow] = []
    for table in PHOTO_TABLES:
        for column in (table.digest, table.file_digest):
            rows += in_batches(session, select(table).filter_by(**where), column, digests)
    return rows


def share(session: Session, project_id: str, new_file_ids: dict[str, str]) -> set[str]:
    """Point new boxes at the files that the project had already, and give the ids of the new files that this spares.

    `new_file_ids` is by digest. Call it with the project's lock, so that no such file is deleted meanwhile.
    """
    boxed = [row for row in with_file_digest(session, new_file_ids, project_id=project_id) if row.box]
    new = set(new_file_ids.values())
    older = {row.file_digest: row.file_id for row in boxed if row.file_id not in new}
    for row in boxed:
        if row.file_id in new:
            row.file_id = older.get(row.file_digest, row.file_id)
    return {file_id for digest, file_id in new_file_ids.items() if digest in older}


def still_used(session: Session, keys: Collection[str]) -> set[str]:
    """Those of the stored files that some box is cut from."""
    ids = [key.removeprefix(shot_file("")) for key in keys]
    used = [found for table in PHOTO_TABLES for found in in_batches(session, select(table.file_id), table.file_id, ids)]
    return {shot_file(file_id) for file_id in used if file_id}
