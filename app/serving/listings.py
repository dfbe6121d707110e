"""Classes and shots as they are listed, with the marks that the served version gives them."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from sqlalchemy import select

from geoshot.app.errors import NotFoundError
from geoshot.app.serving.snapshot import Snapshot
from geoshot.app.store.database import page
from geoshot.app.store.store import Store
from geoshot.app.store.tables import ClassRow, ShotRow
from geoshot.model.names import name_key

ENOUGH_SHOTS = 5
# A class is confused with another that takes at least this share of its left-out shots.
_CONFUSED = 0.3


def list_classes(snapshot: Snapshot, kind: str | None, search: str, limit: int, offset: int) -> tuple[list[Any], int]:
    """Novel classes by name, then the base's. A base label that has shots is listed once, as novel."""
    novel = sorted((key, class_id) for key, class_id in snapshot.class_ids.items()) if kind != "base" else []
    base = [
        pair for pair in snapshot.base.classes.columns.items() if kind == "base" or pair[0] not in snapshot.class_ids
    ]
    wanted = name_key(search)
    found: list[Any] = [which for key, which in (*novel, *(base if kind != "novel" else [])) if wanted in key]
    return [_describe(snapshot, which) for which in found[offset : offset + limit]], len(found)


def get_class(snapshot: Snapshot, name: str) -> dict[str, Any]:
    key = name_key(name)
    which = snapshot.class_ids.get(key, snapshot.base.classes.columns.get(key))
    if which is None:
        raise NotFoundError(f"There is no class {name!r}.")
    return _describe(snapshot, which)


def describe_class(snapshot: Snapshot, row: ClassRow) -> dict[str, Any]:
    """Also for a class that another request has deleted since."""
    gone = {"id": row.id, "name": row.name, "kind": "novel", "shots": 0}
    return _describe(snapshot, row.id) if row.id in snapshot.names else gone


def list_shots(
    store: Store, snapshot: Snapshot, class_id: str | None, limit: int, offset: int
) -> tuple[list[Any], int]:
    query = select(ShotRow).filter_by(project_id=snapshot.project.id, class_id=class_id).order_by(ShotRow.position)
    with store.database.read() as session:
        rows, total = page(session, query, limit, offset)
    return [describe_shot(snapshot, row) for row in rows], total


def describe_shot(snapshot: Snapshot, row: ShotRow) -> dict[str, Any]:
    group, taken_for = snapshot.trials.get(row.id, (None, None))
    return {
        "id": row.id,
        "filename": row.filename,
        "class": snapshot.names.get(row.class_id or ""),
        "created_at": row.created_at,
        "looks_like": _other_name(snapshot, group, taken_for) if group == row.class_id else None,
    }


def _describe(snapshot: Snapshot, which: str | int) -> dict[str, Any]:
    if isinstance(which, int):
        return {"id": f"base-{which}", "name": snapshot.base.labels[which], "kind": "base", "shots": 0}
    shots, trials = snapshot.shots.get(which, []), list(_trials(snapshot, which))
    rivals = Counter(name for taken_for in trials if (name := _other_name(snapshot, which, taken_for)))
    recall = trials.count(which) / len(trials) if trials else None
    return {
        "id": which,
        "name": snapshot.names[which],
        "kind": "novel",
        "shots": len(shots),
        "cover": shots[0].id if shots else None,
        "recall": recall,
        "confused_with": [name for name, count in rivals.most_common(3) if count >= _CONFUSED * len(trials)],
        "suspect_shots": rivals.total(),
        "needs_shots": len(shots) < ENOUGH_SHOTS or (recall is not None and recall < 1 - _CONFUSED),
    }


def _trials(snapshot: Snapshot, class_id: str) -> Iterator[str]:
    for shot in snapshot.shots.get(class_id, []):
        group, taken_for = snapshot.trials.get(shot.id, (None, ""))
        if group == class_id:
            yield taken_for


def _other_name(snapshot: Snapshot, group: str | None, taken_for: str | None) -> str | None:
    """What a left-out shot was taken for, if that is another class of the user's. ImageNet's guesses are not."""
    if not group or not taken_for or taken_for == group:
        return None
    own_base = not snapshot.base.classes.is_starter and name_key(taken_for) in snapshot.base.classes.columns
    name = snapshot.names.get(taken_for, taken_for if own_base else None)
    return name if name and name_key(name) != name_key(snapshot.names.get(group, "")) else None
