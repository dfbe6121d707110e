"""The review queue as it is listed: each photo is scored again, so that it is offered today's classes."""

from typing import Any

import numpy as np

from geoshot.app.projects.reviews import features_of
from geoshot.app.serving.snapshot import Snapshot
from geoshot.app.store.tables import ReviewRow
from geoshot.model.names import name_key

_CANDIDATES = 5


def describe(snapshot: Snapshot, row: ReviewRow) -> dict[str, Any]:
    """From the features that the prediction had. They are close to those that a later version would find."""
    features = features_of(row, snapshot.base.id)
    if features:
        answer = snapshot.predict(features, "both", _CANDIDATES, threshold=None)
    else:
        answer = _stored_answer(snapshot, row)
    return {"id": row.id, "filename": row.filename, "created_at": row.created_at} | answer


def alike_together(snapshot: Snapshot, rows: list[ReviewRow]) -> list[ReviewRow]:
    """The same rows, each followed by the one most like it of those that are left."""
    features = {row.id: features_of(row, snapshot.base.id) for row in rows}
    comparable = [row for row in rows if features[row.id]]
    if not comparable:
        return rows
    vectors = np.stack([features[row.id][0] for row in comparable])
    order = [0]
    while len(order) < len(comparable):
        likeness = vectors @ vectors[order[-1]]
        likeness[order] = -np.inf
        order.append(int(likeness.argmax()))
    return [comparable[at] for at in order] + [row for row in rows if not features[row.id]]


def _stored_answer(snapshot: Snapshot, row: ReviewRow) -> dict[str, Any]:
    """What was predicted at the time, if the row holds it, less the classes that are gone."""
    known = snapshot.class_ids.keys() | snapshot.base.classes.columns.keys()
    top = [entry for entry in row.prediction.get("top", []) if name_key(entry["label"]) in known]
    label = row.prediction.get("label")
    is_current = label is not None and name_key(label) in known
    return {"label": label if is_current else None, "confidence": row.confidence, "top": top}
