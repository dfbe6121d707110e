"""Finding, making and renaming classes, and their metadata. Changes that touch their shots are in `shots.py`."""

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from geoshot.app.errors import ConflictError, NotFoundError
from geoshot.app.store.database import in_batches
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ClassRow, ProjectRow, TestPhotoRow, VersionRow
from geoshot.model.errors import InputError
from geoshot.model.names import clean_name, name_key

MOST_METADATA_BYTES = 4096


def change_class(
    store: Store, project_id: str, name: str, new_name: str | None = None, metadata: dict[str, Any] | None = None
) -> ClassRow:
    """What is None stays as it is. This needs no job, since versions know a class by its id."""
    with store.database.change(project_id) as (session, project):
        row = changeable_class(store, session, project, name)
        if metadata is not None:
            row.details = checked_metadata(metadata, row.name)
        if new_name is not None:
            _rename(session, row, clean_name(new_name))
        return row


def checked_metadata(metadata: dict[str, Any], class_name: str) -> dict[str, Any]:
    try:
        size = len(json.dumps(metadata, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode())
    except ValueError as error:
        raise InputError(f"The metadata of {class_name!r} is not valid JSON: {error}.") from None
    if size > MOST_METADATA_BYTES:
        raise InputError(f"The metadata of {class_name!r} takes {size:,} bytes, and the limit is 4 kB.")
    return metadata


def ensure_classes(
    store: Store, session: Session, project_id: str, names: Sequence[str], imported: bool = False
) -> dict[str, ClassRow]:
    """The class of each name, by its key. A new class is spelt as its first name in the list."""
    spellings: dict[str, str] = {}
    for name in dict.fromkeys(names):
        spellings.setdefault(name_key(name), clean_name(name))
    in_project = select(ClassRow).filter_by(project_id=project_id)
    classes = {row.key: row for row in in_batches(session, in_project, ClassRow.key, spellings)}
    missing = [key for key in spellings if key not in classes]
    if missing:
        count = session.scalar(select(func.count()).where(ClassRow.project_id == project_id)) or 0
        check_class_count(store, count + len(missing))
        for key in missing:
            classes[key] = ClassRow(project_id=project_id, name=spellings[key], key=key, imported=imported)
        session.add_all(classes.values())
        session.flush()
    return classes


def check_class_count(store: Store, count: int) -> None:
    if count > store.settings.max_classes:
        raise InputError(f"A project has at most {store.settings.max_classes:,} classes (GEOSHOT_MAX_CLASSES).")


def class_named(session: Session, project_id: str, name: str) -> ClassRow | None:
    return session.scalar(select(ClassRow).filter_by(project_id=project_id, key=name_key(clean_name(name))))


def changeable_class(store: Store, session: Session, project: ProjectRow, name: str) -> ClassRow:
    if row := class_named(session, project.id, name):
        return row
    if is_base_label(store, session, project, name):
        raise ConflictError(f"{name!r} is a class of the base, which only a new base can change.")
    raise NotFoundError(f"There is no class {name!r}.")


def is_base_label(store: Store, session: Session, project: ProjectRow, name: str) -> bool:
    active = session.get_one(VersionRow, (project.id, project.active_version))
    labels = store.base(active.base_id, session).header.labels
    return name_key(name) in map(name_key, labels)


def relabel_tests(session: Session, row: ClassRow, label: str) -> None:
    """Give the test photos of a class another label, so that they follow a rename or a merge."""
    photos = update(TestPhotoRow).filter_by(project_id=row.project_id, key=row.key)
    session.execute(photos.values(label=label, key=name_key(label)))


def _rename(session: Session, row: ClassRow, name: str) -> None:
    taken = class_named(session, row.project_id, name)
    if taken and taken is not row:
        raise ConflictError(f"There is a class {taken.name!r} already. Merge into it instead.")
    relabel_tests(session, row, name)
    row.name = name
    row.key = name_key(name)
    row.imported = False  # It is a correction now, which a mirror must leave alone.
