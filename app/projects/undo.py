"""Taking back a post of photos, a correction, a review label, a move or a merge.

The answer to such a change holds a signed token that says what was changed. The server stores nothing, so the token
works on every replica, and whoever made the change can take back that change and no other.
"""

import base64
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import select
from sqlalchemy.orm import Session

from geoshot.app.admin_key import sign, signed_text
from geoshot.app.errors import ConflictError, DomainError, GoneError
from geoshot.app.projects import classes, shots, test_photos
from geoshot.app.store.database import in_batches
from geoshot.app.store.files import review_file
from geoshot.app.store.staging import Staged, Staging
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ClassRow, Hold, JobRow, ReviewRow, ShotRow, TestPhotoRow
from geoshot.model.box import Crop
from geoshot.model.names import name_key

UNDO_SECONDS = 3600
_CHANGED_SINCE = "This cannot be undone: it has been undone already, or its photos have been moved or deleted since."


class FormerShot(msgspec.Struct):
    id: str
    class_id: str | None
    position: int
    digest: str
    filename: str
    imported: bool
    held: Hold | None
    crop: Crop | None


class FormerClass(msgspec.Struct):
    id: str
    name: str
    key: str
    details: dict[str, Any]
    imported: bool
    created_at: datetime


class FormerReview(msgspec.Struct):
    id: str
    digest: str
    filename: str
    confidence: float
    prediction: dict[str, Any]
    created_at: datetime


class Change(msgspec.Struct):
    """What a change did. It holds no photo: one that has to come back is copied from where the change left it."""

    project_id: str
    # The shots that it moved or deleted, as they were.
    former_shots: list[FormerShot] = []
    # The class id of each shot that it moved or added.
    placed_shots: dict[str, str | None] = {}
    new_classes: list[str] = []
    new_tests: list[str] = []
    merged_class: FormerClass | None = None
    # The key of the label that a merge gave to each test photo.
    relabelled_tests: dict[str, str] = {}
    settled_reviews: list[FormerReview] = []


def as_it_is[Former](row: object, kind: type[Former]) -> Former:
    return msgspec.convert(row, kind, from_attributes=True)


def token_of(change: Change, admin_key: str) -> str:
    text = base64.urlsafe_b64encode(zlib.compress(msgspec.json.encode(change))).decode()
    return sign(admin_key, "undo", text, UNDO_SECONDS)


def _change_in(token: str, admin_key: str, project_id: str) -> Change:
    text = signed_text(admin_key, "undo", token)
    if text is None:
        raise GoneError("This can no longer be undone. A change can be undone for an hour.")
    change = msgspec.json.decode(zlib.decompress(base64.urlsafe_b64decode(text)), type=Change)
    if change.project_id != project_id:
        raise ConflictError("That change was made in another project.")
    return change


def addition(project_id: str, added: shots.Added, began: datetime) -> Change:
    """Of a post that `began` at this time. Duplicates were there before it, so they stay."""
    return Change(
        project_id,
        placed_shots={row.id: row.class_id for row, is_duplicate in added.shots if not is_duplicate},
        new_classes=[row.id for row in added.classes.values() if row.created_at >= began],
    )


@contextmanager
def moving(store: Store, project_id: str, shot_ids: Sequence[str], target: str | None) -> Iterator[Change]:
    """Wrap a move of shots to the class `target` in this. The change is complete when the block has ended."""
    change = Change(project_id)
    in_project = select(ShotRow).filter_by(project_id=project_id)
    with store.database.read() as session:
        before = [as_it_is(row, FormerShot) for row in in_batches(session, in_project, ShotRow.id, shot_ids)]
        is_new_class = target is not None and classes.class_named(session, project_id, target) is None
    yield change
    with store.database.read() as session:
        after = {row.id: row.class_id for row in in_batches(session, in_project, ShotRow.id, shot_ids)}
        if target and is_new_class and (row := classes.class_named(session, project_id, target)):
            change.new_classes = [row.id]
    change.former_shots = [shot for shot in before if (shot.id, shot.class_id) not in after.items()]
    change.placed_shots = {shot.id: after[shot.id] for shot in change.former_shots if shot.id in after}


@contextmanager
def merging(store: Store, project_id: str, name: str, into: str) -> Iterator[Change]:
    """Like `moving`, for a merge."""
    with store.database.read() as session:
        source = classes.class_named(session, project_id, name)
        shot_ids = list(session.scalars(select(ShotRow.id).filter_by(class_id=source.id))) if source else []
        test_ids = list(session.scalars(select(TestPhotoRow.id).filter_by(project_id=project_id, key=name_key(name))))
        merged_class = as_it_is(source, FormerClass) if source else None
    with moving(store, project_id, shot_ids, into) as change:
        change.merged_class = merged_class
        change.relabelled_tests = dict.fromkeys(test_ids, name_key(into))
        yield change


def take_back(store: Store, project_id: str, token: str, admin_key: str) -> JobRow | None:
    """All or nothing. Gives the job that trains on the result, unless only test photos were concerned."""
    change = _change_in(token, admin_key, project_id)
    with Staging(store) as area, _review_files(store, change):
        deleted = [shot for shot in change.former_shots if shot.id not in change.placed_shots]
        copies = {shot.id: _copy_of(area, project_id, shot) for shot in deleted}

        def restore(session: Session) -> tuple[list[ShotRow | TestPhotoRow], JobRow | None]:
            _restore_class(session, change)
            new_shots = _restore_shots(session, change, copies)
            _restore_reviews(session, change)
            new_tests = in_batches(session, select(TestPhotoRow), TestPhotoRow.id, change.new_tests)
            test_photos.remove_test_photos(session, project_id, new_tests)
            if not (change.placed_shots or change.former_shots or change.merged_class):
                return new_tests, None
            emptied = _emptied_classes(session, change, new_shots)
            return [*new_shots, *new_tests], shots.remove_shots(session, project_id, new_shots, emptied)

        removed, job = area.commit(project_id, restore)
    shots.remove_files(store, removed)
    return job


@contextmanager
def _review_files(store: Store, change: Change) -> Iterator[None]:
    """Stores them before their rows come back, and removes those that get no row."""
    ids = [review.id for review in change.settled_reviews]
    try:
        for review in change.settled_reviews:
            store.files.put(review_file(review.id), _photo(store, change.project_id, review.digest))
        yield
    except DomainError:
        with store.database.read() as session:
            with_rows = in_batches(session, select(ReviewRow.id), ReviewRow.id, ids)
        store.files.delete(map(review_file, set(ids) - set(with_rows)))
        raise


def _copy_of(area: Staging, project_id: str, shot: FormerShot) -> Staged:
    box = shot.crop.box if shot.crop else None
    return area.stage(None, shot.filename, _photo(area.store, project_id, shot.digest), box)


def _photo(store: Store, project_id: str, digest: str) -> bytes:
    with store.database.read() as session:
        shot = session.scalar(select(ShotRow).filter_by(project_id=project_id, digest=digest))
        photo = shot or session.scalar(select(TestPhotoRow).filter_by(project_id=project_id, digest=digest))
    if photo is None:
        raise ConflictError(_CHANGED_SINCE)
    return store.read_shot(photo)


def _restore_class(session: Session, change: Change) -> None:
    """With the id that it had, since programs may have stored that."""
    former = change.merged_class
    if former is None:
        return
    if session.get(ClassRow, former.id) or classes.class_named(session, change.project_id, former.name):
        raise ConflictError(f"This cannot be undone: there is a class {former.name!r} again.")
    session.add(ClassRow(project_id=change.project_id, **msgspec.structs.asdict(former)))
    for photo in in_batches(session, select(TestPhotoRow), TestPhotoRow.id, change.relabelled_tests):
        if photo.key == change.relabelled_tests[photo.id]:
            test_photos.set_label(photo, former.name)
    session.flush()


def _restore_shots(session: Session, change: Change, copies: dict[str, Staged]) -> list[ShotRow]:
    """Puts back those that were moved or deleted, and gives those that were added. `copies` are by former ids."""
    placed = {row.id: row for row in in_batches(session, select(ShotRow), ShotRow.id, change.placed_shots)}
    if {row.id: row.class_id for row in placed.values()} != change.placed_shots:
        raise ConflictError(_CHANGED_SINCE)
    for former in change.former_shots:
        is_there = select(ShotRow.id).filter_by(
            project_id=change.project_id, class_id=former.class_id, digest=former.digest
        )
        if session.scalar(is_there) or (former.class_id and session.get(ClassRow, former.class_id) is None):
            raise ConflictError(_CHANGED_SINCE)
        if former.id in placed:
            moved = placed.pop(former.id)
            moved.class_id = former.class_id
            moved.imported = former.imported
        else:
            copy = copies[former.id]
            fields = msgspec.structs.asdict(former) | {"id": copy.id, "crop": copy.crop}
            session.add(ShotRow(project_id=change.project_id, **fields))
    return list(placed.values())


def _restore_reviews(session: Session, change: Change) -> None:
    for former in change.settled_reviews:
        if session.scalar(select(ReviewRow.id).filter_by(project_id=change.project_id, digest=former.digest)):
            raise ConflictError(_CHANGED_SINCE)
        session.add(ReviewRow(project_id=change.project_id, **msgspec.structs.asdict(former)))


def _emptied_classes(session: Session, change: Change, leaving: list[ShotRow]) -> list[ClassRow]:
    """The classes that the change made, unless other shots have joined them since."""
    leaving_ids = {shot.id for shot in leaving}
    return [
        row
        for row in in_batches(session, select(ClassRow), ClassRow.id, change.new_classes)
        if set(session.scalars(select(ShotRow.id).filter_by(class_id=row.id))) <= leaving_ids
    ]
