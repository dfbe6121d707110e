"""Changes to a project's classes and shots. Each one asks for a job in its own transaction."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from geoshot.app.errors import ConflictError, NotFoundError
from geoshot.app.projects import jobs
from geoshot.app.store import caches, trash
from geoshot.app.store.files import shot_file
from geoshot.app.store.staging import Staged, Staging
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ClassRow, JobRow, ShotRow, VersionRow
from geoshot.model.errors import InputError
from geoshot.model.names import clean_name, name_key


@dataclass(frozen=True)
class Added:
    """`shots` follows the staged images; the flag marks one that its class had already."""

    classes: dict[str, ClassRow]
    shots: list[tuple[ShotRow, bool]]
    job: JobRow


def add_shots(area: Staging, project_id: str, staged: Sequence[Staged], empty_classes: Sequence[str] = ()) -> Added:
    """All or nothing."""

    def insert(session: Session) -> Added:
        names = [*(shot.class_name for shot in staged if shot.class_name is not None), *empty_classes]
        classes = _ensure_classes(area.store, session, project_id, names)
        return Added(classes, _insert(session, project_id, classes, staged), jobs.request_job(session, project_id))

    return area.commit(project_id, insert)


def rename_class(store: Store, project_id: str, name: str, new_name: str) -> None:
    """Needs no job: versions know a class by its id."""
    new_name = clean_name(new_name)
    with store.database.change(project_id) as (session, project):
        row = _changeable(store, session, project_id, project.active_version, name)
        if (taken := _class_named(session, project_id, new_name)) and taken is not row:
            raise ConflictError(f"There is a class {taken.name!r} already. Merge into it instead.")
        row.name, row.key = new_name, name_key(new_name)


def merge_class(store: Store, project_id: str, name: str, into: str) -> JobRow:
    with store.database.change(project_id) as (session, project):
        source = _changeable(store, session, project_id, project.active_version, name)
        if not _class_named(session, project_id, into) and not _is_base_label(
            store, session, project_id, project.active_version, into
        ):
            raise NotFoundError(f"There is no class {into!r} to merge into.")
        [target] = _ensure_classes(store, session, project_id, [into]).values()
        if target is source:
            raise ConflictError("A class cannot be merged into itself.")
        doubles = _move(session, list(session.scalars(select(ShotRow).where(ShotRow.class_id == source.id))), target.id)
        session.delete(source)
        job = jobs.withdraw(session, project_id, files_of(doubles))
    remove_files(store, doubles)
    return job


def delete_class(store: Store, project_id: str, name: str) -> JobRow:
    with store.database.change(project_id) as (session, project):
        row = _changeable(store, session, project_id, project.active_version, name)
        shots = list(session.scalars(select(ShotRow).where(ShotRow.class_id == row.id)))
        session.delete(row)
        job = jobs.withdraw(session, project_id, files_of(shots))
    remove_files(store, shots)
    return job


def move_shot(store: Store, project_id: str, shot_id: str, class_name: str | None) -> tuple[ShotRow, JobRow]:
    """To a class, which is made if need be, or to the negatives. Gives the shot that the target now has."""
    with store.database.change(project_id) as (session, _):
        shot = find_shot(session, project_id, shot_id)
        target = None
        if class_name is not None:
            target = _ensure_classes(store, session, project_id, [class_name])[name_key(class_name)].id
        doubles = [] if target == shot.class_id else _move(session, [shot], target)
        same = select(ShotRow).filter_by(project_id=project_id, class_id=target, digest=shot.digest)
        moved, job = session.scalars(same).one(), jobs.withdraw(session, project_id, files_of(doubles))
    remove_files(store, doubles)
    return moved, job


def delete_shot(store: Store, project_id: str, shot_id: str) -> JobRow:
    with store.database.change(project_id) as (session, _):
        session.delete(shot := find_shot(session, project_id, shot_id))
        job = jobs.withdraw(session, project_id, files_of([shot]))
    remove_files(store, [shot])
    return job


def find_shot(session: Session, project_id: str, shot_id: str) -> ShotRow:
    shot = session.get(ShotRow, shot_id)
    if shot is None or shot.project_id != project_id:
        raise NotFoundError(f"There is no shot {shot_id!r}.")
    return shot


def files_of(shots: Sequence[ShotRow]) -> list[str]:
    return [shot_file(shot.id) for shot in shots]


def remove_files(store: Store, shots: Sequence[ShotRow]) -> None:
    """Once their deletion is committed."""
    trash.empty(store)
    caches.forget(store.settings, {shot.digest for shot in shots})


def _class_named(session: Session, project_id: str, name: str) -> ClassRow | None:
    return session.scalar(select(ClassRow).filter_by(project_id=project_id, key=name_key(clean_name(name))))


def _is_base_label(store: Store, session: Session, project_id: str, version: int, name: str) -> bool:
    base = store.base(session.get_one(VersionRow, (project_id, version)).base_id, session)
    return name_key(name) in map(name_key, base.header.labels)


def _changeable(store: Store, session: Session, project_id: str, version: int, name: str) -> ClassRow:
    if row := _class_named(session, project_id, name):
        return row
    if _is_base_label(store, session, project_id, version, name):
        raise ConflictError(f"{name!r} is a class of the base, which only a new base can change.")
    raise NotFoundError(f"There is no class {name!r}.")


def _ensure_classes(store: Store, session: Session, project_id: str, names: list[str]) -> dict[str, ClassRow]:
    """By their keys."""
    spellings = {name_key(name): clean_name(name) for name in reversed(dict.fromkeys(names))}
    query = select(ClassRow).where(ClassRow.project_id == project_id)
    rows = session.scalars(query.where(ClassRow.key.in_(spellings)) if len(spellings) <= 1 else query)
    classes = {row.key: row for row in rows if row.key in spellings}
    if missing := [key for key in reversed(spellings) if key not in classes]:
        count = session.scalar(select(func.count()).where(ClassRow.project_id == project_id)) or 0
        if count + len(missing) > store.settings.max_classes:
            raise InputError(f"A project has at most {store.settings.max_classes:,} classes (GEOSHOT_MAX_CLASSES).")
        classes |= {key: ClassRow(project_id=project_id, name=spellings[key], key=key) for key in missing}
        session.add_all(classes.values())
        session.flush()
    return classes


def _insert(
    session: Session, project_id: str, classes: dict[str, ClassRow], staged: Sequence[Staged]
) -> list[tuple[ShotRow, bool]]:
    query = select(ShotRow).where(ShotRow.project_id == project_id)
    if len(staged) <= 1000:
        query = query.where(ShotRow.digest.in_({shot.digest for shot in staged}))
    present = {(row.class_id, row.digest): row for row in session.scalars(query)}
    position = session.scalar(select(func.max(ShotRow.position)).where(ShotRow.project_id == project_id)) or 0
    result = []
    for place, shot in enumerate(staged, position + 1):
        class_id = None if shot.class_name is None else classes[name_key(shot.class_name)].id
        new = ShotRow(
            id=shot.id,
            project_id=project_id,
            class_id=class_id,
            position=place,
            digest=shot.digest,
            filename=shot.filename,
        )
        row = present.setdefault((class_id, shot.digest), new)
        session.add(row)
        result.append((row, row is not new))
    return result


def _move(session: Session, shots: list[ShotRow], class_id: str | None) -> list[ShotRow]:
    """Gives those that the class has already, which are deleted instead."""
    if not shots:
        return []
    present = set(session.scalars(select(ShotRow.digest).filter_by(project_id=shots[0].project_id, class_id=class_id)))
    doubles = [shot for shot in shots if shot.digest in present]
    for shot in shots:
        if shot.digest in present:
            session.delete(shot)
        else:
            shot.class_id = class_id
    session.flush()
    return doubles
