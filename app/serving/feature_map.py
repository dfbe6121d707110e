"""Figure 4 of Jung and Lee: base weights and shots in two dimensions, before and after fine-tuning."""

from collections import Counter
from typing import Any

import numpy as np

from geoshot.app.serving.listings import search_key
from geoshot.app.serving.snapshot import Snapshot
from geoshot.model.vectors import Floats, unit

_MOST_SHOTS = 400
_MOST_BASE_CLASSES = 100
_PERPLEXITY = 12


def feature_map(snapshot: Snapshot, search: str) -> dict[str, Any]:
    records = snapshot.novel.shots
    weights = snapshot.base.classes.weights
    names = {row: snapshot.names.get(records.groups[row]) for row in snapshot.current_records}
    labels = {row: name for row, name in names.items() if name is not None}  # Negatives are not shown.
    rows = _sample(labels, search)
    nearness = (weights @ records.before[rows].T).max(1, initial=-1)
    columns = np.argsort(-nearness, kind="stable")[:_MOST_BASE_CLASSES]

    points: list[dict[str, Any]] = [{"kind": "base", "label": snapshot.base.labels[c], "shot": None} for c in columns]
    points += [{"kind": "shot", "label": labels[row], "shot": str(records.ids[row])} for row in rows]
    before = _layout(np.concatenate([weights[columns], records.before[rows]]), None)
    after = _layout(np.concatenate([weights[columns], records.after[rows]]), before)
    return {
        "before": _placed(points, before),
        "after": _placed(points, after),
        "shots": len(labels),
        "classes": len(set(labels.values())),
    }


def _sample(labels: dict[int, str], search: str) -> list[int]:
    """The classes take turns, so that each is seen. Those that match the search come first."""
    wanted = search_key(search)
    matching = {label for label in set(labels.values()) if wanted in search_key(label)}
    seen = Counter[str]()
    order = []
    for row, label in labels.items():
        order.append((label not in matching, seen[label], row))
        seen[label] += 1
    return sorted(row for _, _, row in sorted(order)[:_MOST_SHOTS])


def _layout(features: Floats, start: Floats | None) -> Floats:
    """By t-SNE. Starting from the other map's places keeps the two alike."""
    from sklearn.manifold import TSNE  # Here, since it is slow to import and only the map needs it.
    from threadpoolctl import threadpool_limits

    count = len(features)
    if count < 3:
        return np.eye(count, 2, dtype=np.float32)
    tsne = TSNE(
        perplexity=min(_PERPLEXITY, (count - 1) / 3),
        init="random" if start is None else start.copy(),
        early_exaggeration=4 if start is None else 1,
        learning_rate=max(1.0, count / 8),
        max_iter=400,
        random_state=0,
    )
    with threadpool_limits(1, "openmp"):  # More would take the cores that predictions need.
        places: Floats = tsne.fit_transform(unit(features.astype(np.float32)))
    return places


def _placed(points: list[dict[str, Any]], places: Floats) -> list[dict[str, Any]]:
    """In the unit square."""
    if not points:
        return []
    low = places.min(0)
    high = places.max(0)
    scaled = 0.5 + (places - (low + high) / 2) / max(float((high - low).max()), 1e-9)
    return [point | {"x": round(x, 4), "y": round(y, 4)} for point, (x, y) in zip(points, scaled.tolist(), strict=True)]
