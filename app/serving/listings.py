"""Classes, shots and versions as they are listed, with the marks that the live snapshot gives them."""

import unicodedata
from collections import Counter
from typing import Any

from sqlalchemy import ColumnElement, select

from geoshot.app.errors import NotFoundError
from geoshot.app.projects.shots import Added
from geoshot.app.serving.snapshot import Snapshot
from geoshot.app.store.database import page
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ShotRow, TestPhotoRow, VersionRow
from geoshot.model.names import name_key

ENOUGH_SHOTS = 5
# A class is confused with another that takes at least this share of its left-out shots.
_CONFUSED = 0.3

type Listed = dict[str, Any]


def search_key(text: str) -> str:
    """Without case or accents, so that "creme" finds "Crème"."""
    decomposed = unicodedata.normalize("NFKD", name_key(text))
    return "".join(character for character in decomposed if not unicodedata.combining(character))


def list_classes(snapshot: Snapshot, kind: str | None, search: str, limit: int, offset: int) -> tuple[list[Any], int]:
    """Novel classes by name, then the base's. A base label that has shots is listed once, as novel."""
    novel_keys = [] if kind == "base" else sorted(snapshot.class_ids)
    base_keys = [] if kind == "novel" else list(snapshot.base.classes.columns)
    keys = list(dict.fromkeys(novel_keys + base_keys))
    if wanted := search_key(search):
        keys = [key for key in keys if wanted in search_key(key)]
    describe = _describe_base_class if kind == "base" else _describe_any_class
    return [describe(snapshot, key) for key in keys[offset : offset + limit]], len(keys)


def get_class(snapshot: Snapshot, name: str) -> Listed:
    key = name_key(name)
    if key not in snapshot.class_ids and key not in snapshot.base.classes.columns:
        raise NotFoundError(f"There is no class {name!r}.")
    return _describe_any_class(snapshot, key)


def describe_added(snapshot: Snapshot, added: Added) -> Listed:
    """For a post of shots to one class, or of negatives."""
    described = None
    for target in added.classes.values():
        described = {"id": target.id, "name": target.name, "kind": "novel", "shots": 0}
        if target.id in snapshot.names:  # Or else another request has deleted it since.
            described = _describe_novel_class(snapshot, target.id)
    return {"class": described, "shots": [_describe_posted(snapshot, *shot) for shot in added.shots]}


def _describe_posted(snapshot: Snapshot, row: ShotRow, duplicate: bool) -> Listed:
    others = [class_id for class_id in snapshot.classes_by_photo.get(row.digest, []) if class_id != row.class_id]
    return {
        "id": row.id,
        "filename": row.filename,
        "box": row.box,
        "duplicate": duplicate,
        "held": row.id in snapshot.contents.held,
        "also_in": [snapshot.names.get(class_id or "") for class_id in others],
        "also_test": row.digest in snapshot.test_digests,
    }


def list_shots(
    store: Store, snapshot: Snapshot, which: ColumnElement[bool], limit: int, offset: int
) -> tuple[list[Any], int]:
    query = select(ShotRow).filter_by(project_id=snapshot.project.id).where(which).order_by(ShotRow.position)
    with store.database.read() as session:
        rows, total = page(session, query, limit, offset)
    return [describe_shot(snapshot, row) for row in rows], total


def shots_of_class(class_id: str | None) -> ColumnElement[bool]:
    """With None, the negatives."""
    return ShotRow.class_id == class_id


def shots_marked(held: bool | None, damaged: bool | None) -> ColumnElement[bool]:
    """Whichever of the two is None does not matter."""
    is_held = ShotRow.held.is_not(None)
    which: ColumnElement[bool] = ShotRow.id.is_not(None)
    if held is not None:
        which &= is_held if held else ~is_held
    if damaged is not None:
        which &= ShotRow.damaged == damaged
    return which


def describe_shot(snapshot: Snapshot, row: ShotRow) -> Listed:
    group, taken_for = snapshot.trials.get(row.id, (None, None))
    return {
        "id": row.id,
        "filename": row.filename,
        "box": row.box,
        "class": snapshot.names.get(row.class_id or ""),
        "created_at": row.created_at,
        "looks_like": _other_name(snapshot, group, taken_for) if group == row.class_id else None,
        "held": row.held is not None,
        "held_because": row.held,
        "damaged": row.damaged,
    }


def describe_test_photo(snapshot: Snapshot, row: TestPhotoRow) -> Listed:
    return {
        "id": row.id,
        "filename": row.filename,
        "box": row.box,
        "class": row.label,
        "label": row.label,
        "created_at": row.created_at,
        "also_shot": row.digest in snapshot.classes_by_photo,
        "damaged": row.damaged,
    }


def describe_version(snapshot: Snapshot, row: VersionRow) -> Listed:
    names = snapshot.names
    described = row.summary | {
        "number": row.number,
        "active": row.number == snapshot.version.number,
        "pruned": row.pruned,
        "damaged": row.damaged,
        "base_id": row.base_id,
        "job_id": row.job_id,
        "created_at": row.created_at,
        "recall": {names[key]: value for key, value in row.summary.get("recall", {}).items() if key in names},
    }
    if "changed_class_ids" in row.summary:
        described["changed_classes"] = [names[key] for key in row.summary["changed_class_ids"] if key in names]
    return described


def _describe_any_class(snapshot: Snapshot, key: str) -> Listed:
    if key in snapshot.class_ids:
        return _describe_novel_class(snapshot, snapshot.class_ids[key])
    return _describe_base_class(snapshot, key)


def _describe_base_class(snapshot: Snapshot, key: str) -> Listed:
    column = snapshot.base.classes.columns[key]
    return {"id": f"base-{column}", "name": snapshot.base.labels[column], "kind": "base", "shots": 0}


def _describe_novel_class(snapshot: Snapshot, class_id: str) -> Listed:
    contents = snapshot.contents
    shot_ids = [shot.id for shot in snapshot.shots.get(class_id, [])]
    trials = (snapshot.trials[shot_id] for shot_id in shot_ids if shot_id in snapshot.trials)
    taken_for = [answer for class_then, answer in trials if class_then == class_id]
    rivals = Counter(filter(None, (_other_name(snapshot, class_id, answer) for answer in taken_for)))
    recall = taken_for.count(class_id) / len(taken_for) if taken_for else None
    return {
        "id": class_id,
        "name": snapshot.names[class_id],
        "kind": "novel",
        "metadata": contents.metadata[class_id],
        "shots": len(shot_ids),
        "held_shots": sum(shot_id in contents.held for shot_id in shot_ids),
        "damaged_shots": sum(shot_id in contents.damaged for shot_id in shot_ids),
        "cover": next((shot_id for shot_id in shot_ids if shot_id not in contents.damaged), None),
        "recall": recall,
        "confused_with": [name for name, count in rivals.most_common(3) if count >= _CONFUSED * len(taken_for)],
        "suspect_shots": rivals.total(),
        "needs_shots": len(shot_ids) < ENOUGH_SHOTS or (recall is not None and recall < 1 - _CONFUSED),
    }


def _other_name(snapshot: Snapshot, group: str | None, taken_for: str | None) -> str | None:
    """What a left-out shot was taken for, if that is another class of the user's. ImageNet's guesses are not."""
    if not group or not taken_for or taken_for == group:
        return None
    base = snapshot.base.classes
    name = snapshot.names.get(taken_for)
    if name is None and not base.is_starter and name_key(taken_for) in base.columns:
        name = taken_for
    return name if name and name_key(name) != name_key(snapshot.names.get(group, "")) else None
