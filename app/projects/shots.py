"""Adding, moving and deleting shots. Each change asks for a job in its own transaction.

The functions that take a session are steps, which a caller can join into one change.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from geoshot.app.errors import ConflictError, NotFoundError
from geoshot.app.projects import jobs
from geoshot.app.projects.classes import changeable_class, class_named, ensure_classes, is_base_label, relabel_tests
from geoshot.app.store import caches, trash
from geoshot.app.store.database import find_in_project, in_batches
from geoshot.app.store.reserve import works_on_a_full_disk
from geoshot.app.store.staging import Staged, Staging
from geoshot.app.store.store import Store, file_of
from geoshot.app.store.tables import ClassRow, JobRow, ProjectRow, ShotRow, TestPhotoRow
from geoshot.model.names import name_key


@dataclass(frozen=True)
class Added:
    """`shots` follows the staged images, and the flag marks one that its class had already."""

    classes: dict[str, ClassRow]
    shots: list[tuple[ShotRow, bool]]
    job: JobRow


def add_shots(area: Staging, project_id: str, staged: Sequence[Staged], empty_classes: Sequence[str] = ()) -> Added:
    """All or nothing."""
    names = [shot.class_name for shot in staged if shot.class_name is not None]

    def insert(session: Session) -> Added:
        classes = ensure_classes(area.store, session, project_id, [*names, *empty_classes])
        shots = insert_shots(session, project_id, classes, staged)
        return Added(classes, shots, jobs.request_job(session, project_id))

    return area.commit(project_id, insert)


def move_shots(
    store: Store, project_id: str, shot_ids: Sequence[str], class_name: str | None
) -> tuple[list[ShotRow], JobRow]:
    """To a class, which is made if need be, or to the negatives. Gives the shots as the target now has them."""
    with store.database.change(project_id) as (session, _):
        shots = [find_shot(session, project_id, shot_id) for shot_id in dict.fromkeys(shot_ids)]
        target = None
        if class_name is not None:
            target = ensure_classes(store, session, project_id, [class_name])[name_key(class_name)].id
        moved, doubles = _move(session, project_id, shots, target)
        job = remove_shots(session, project_id, doubles)
    remove_files(store, doubles)
    return moved, job


def merge_class(store: Store, project_id: str, name: str, into: str) -> JobRow:
    """Shots that the target has already are deleted, and not moved."""
    with store.database.change(project_id) as (session, project):
        source = changeable_class(store, session, project, name)
        if not class_named(session, project_id, into) and not is_base_label(store, session, project, into):
            raise NotFoundError(f"There is no class {into!r} to merge into.")
        [target] = ensure_classes(store, session, project_id, [into]).values()
        if target is source:
            raise ConflictError("A class cannot be merged into itself.")
        shots = _shots_of(session, [source])
        _, doubles = _move(session, project_id, shots, target.id)
        relabel_tests(session, source, target.name)
        job = remove_shots(session, project_id, doubles, [source])
    remove_files(store, doubles)
    return job


@works_on_a_full_disk
def delete_shot(store: Store, project_id: str, shot_id: str) -> JobRow:
    with store.database.change(project_id) as (session, _):
        shot = find_shot(session, project_id, shot_id)
        job = remove_shots(session, project_id, [shot])
    remove_files(store, [shot])
    return job


@works_on_a_full_disk
def delete_class(store: Store, project_id: str, name: str) -> JobRow:
    """With its shots. Test photos with its name stay, and their right answer is null from now on."""
    with store.database.change(project_id) as (session, project):
        row = changeable_class(store, session, project, name)
        shots = _shots_of(session, [row])
        job = remove_shots(session, project_id, shots, [row])
    remove_files(store, shots)
    return job


@works_on_a_full_disk
def delete_held(store: Store, project_id: str) -> JobRow:
    """Every held shot, and the classes that have no others."""
    in_project = select(ShotRow).filter_by(project_id=project_id)
    with store.database.change(project_id) as (session, _):
        held = list(session.scalars(in_project.where(ShotRow.held.is_not(None))))
        staying = set(session.scalars(select(ShotRow.class_id).filter_by(project_id=project_id, held=None)))
        emptied = {shot.class_id for shot in held} - staying - {None}
        classes = [session.get_one(ClassRow, class_id) for class_id in emptied]
        job = remove_shots(session, project_id, held, classes)
    remove_files(store, held)
    return job


def get_shot(store: Store, project_id: str, shot_id: str) -> ShotRow:
    with store.database.read() as session:
        return find_shot(session, project_id, shot_id)


def find_shot(session: Session, project_id: str, shot_id: str) -> ShotRow:
    return find_in_project(session, ShotRow, project_id, shot_id, "shot")


def insert_shots(
    session: Session, project_id: str, classes: dict[str, ClassRow], staged: Sequence[Staged], imported: bool = False
) -> list[tuple[ShotRow, bool]]:
    """Each staged image's row, and whether its class had it already. `classes` are by key."""
    in_project = select(ShotRow).filter_by(project_id=project_id)
    same_photos = in_batches(session, in_project, ShotRow.digest, {shot.digest for shot in staged})
    present = {(row.class_id, row.digest): row for row in same_photos}
    last_position = session.scalar(select(func.max(ShotRow.position)).filter_by(project_id=project_id)) or 0
    needs_approval = session.get_one(ProjectRow, project_id).publish == "manual"
    results = []
    for position, shot in enumerate(staged, last_position + 1):
        class_id = None if shot.class_name is None else classes[name_key(shot.class_name)].id
        new = ShotRow(
            id=shot.id,
            project_id=project_id,
            class_id=class_id,
            position=position,
            digest=shot.digest,
            crop=shot.crop,
            filename=shot.filename,
            imported=imported,
            held="for_approval" if needs_approval else None,
        )
        row = present.setdefault((class_id, shot.digest), new)
        row.imported = row.imported and imported
        session.add(row)
        results.append((row, row is not new))
    return results


def remove_shots(
    session: Session, project_id: str, shots: Sequence[ShotRow], classes: Sequence[ClassRow] = ()
) -> JobRow:
    """Also removes `classes`, with whatever shots they have. Call `remove_files` once this is committed."""
    doomed = {shot.id: shot for shot in (*shots, *_shots_of(session, classes))}
    for shot in doomed.values():
        session.delete(shot)
    session.flush()
    for row in classes:
        session.delete(row)
    if doomed or classes:
        trash.request_erasure(session, project_id)
    return jobs.withdraw(session, project_id, {file_of(shot) for shot in doomed.values()})


def remove_files(store: Store, photos: Sequence[ShotRow | TestPhotoRow]) -> None:
    """Only a head start: housekeeping would remove the files and their caches within the minute."""
    trash.empty(store)
    caches.forget(store.settings, {photo.digest for photo in photos})


def _shots_of(session: Session, classes: Sequence[ClassRow]) -> list[ShotRow]:
    return in_batches(session, select(ShotRow), ShotRow.class_id, [row.id for row in classes])


def _move(
    session: Session, project_id: str, shots: list[ShotRow], class_id: str | None
) -> tuple[list[ShotRow], list[ShotRow]]:
    """Gives the class's row of each shot, and the shots that stay behind because the class has their photo already."""
    in_class = session.scalars(select(ShotRow).filter_by(project_id=project_id, class_id=class_id))
    by_digest = {row.digest: row for row in in_class}
    doubles = []
    for shot in shots:
        if by_digest.setdefault(shot.digest, shot) is not shot:
            doubles.append(shot)
        elif shot.class_id != class_id:
            shot.class_id = class_id
            shot.imported = False  # It is a correction now, which a mirror must leave alone.
    session.flush()
    return [by_digest[shot.digest] for shot in shots], doubles
