"""Test photos, which versions are measured on and never trained on. None of these changes needs a job."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from geoshot.app.projects.shots import remove_files
from geoshot.app.store import trash
from geoshot.app.store.database import find_in_project, in_batches, page
from geoshot.app.store.reserve import works_on_a_full_disk
from geoshot.app.store.staging import Staged, Staging
from geoshot.app.store.store import Store, file_of
from geoshot.app.store.tables import TestPhotoRow
from geoshot.model.names import clean_name, name_key


def add_test_photos(area: Staging, project_id: str, staged: Sequence[Staged]) -> list[tuple[TestPhotoRow, bool]]:
    """All or nothing."""
    return area.commit(project_id, lambda session: insert_test_photos(session, project_id, staged))


def insert_test_photos(
    session: Session, project_id: str, staged: Sequence[Staged], imported: bool = False
) -> list[tuple[TestPhotoRow, bool]]:
    """Each staged image's row, and whether it was a test photo already.

    A photo has one right answer, so one that comes again keeps the label that it has.
    """
    in_project = select(TestPhotoRow).filter_by(project_id=project_id)
    same_photos = in_batches(session, in_project, TestPhotoRow.digest, {photo.digest for photo in staged})
    present = {row.digest: row for row in same_photos}
    results = []
    for photo in staged:
        new = TestPhotoRow(
            id=photo.id,
            project_id=project_id,
            digest=photo.digest,
            crop=photo.crop,
            filename=photo.filename,
            imported=imported,
        )
        set_label(new, photo.class_name)
        row = present.setdefault(photo.digest, new)
        row.imported = row.imported and imported
        session.add(row)
        results.append((row, row is not new))
    return results


def set_label(row: TestPhotoRow, label: str | None) -> None:
    row.label = None if label is None else clean_name(label)
    row.key = name_key(row.label or "")


def relabel(store: Store, project_id: str, photo_id: str, label: str | None) -> TestPhotoRow:
    with store.database.change(project_id) as (session, _):
        row = _find(session, project_id, photo_id)
        set_label(row, label)
        row.imported = False  # It is a correction now, which a mirror must leave alone.
        return row


@works_on_a_full_disk
def delete_test_photo(store: Store, project_id: str, photo_id: str) -> None:
    with store.database.change(project_id) as (session, _):
        row = _find(session, project_id, photo_id)
        remove_test_photos(session, project_id, [row])
    remove_files(store, [row])


def remove_test_photos(session: Session, project_id: str, rows: Sequence[TestPhotoRow]) -> None:
    """Call `remove_files` once this is committed."""
    for row in rows:
        session.delete(row)
    trash.add(session, {file_of(row) for row in rows})
    if rows:
        trash.request_erasure(session, project_id)


def get_test_photo(store: Store, project_id: str, photo_id: str) -> TestPhotoRow:
    with store.database.read() as session:
        return _find(session, project_id, photo_id)


def list_test_photos(
    store: Store, project_id: str, label: str | None, limit: int, offset: int
) -> tuple[list[TestPhotoRow], int]:
    """Oldest first. With `label` None all of them, and with an empty one those that have no label."""
    query = select(TestPhotoRow).filter_by(project_id=project_id).order_by(TestPhotoRow.created_at, TestPhotoRow.id)
    if label is not None:
        query = query.filter_by(key=name_key(label))
    with store.database.read() as session:
        return page(session, query, limit, offset)


def _find(session: Session, project_id: str, photo_id: str) -> TestPhotoRow:
    return find_in_project(session, TestPhotoRow, project_id, photo_id, "test photo")
