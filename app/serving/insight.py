"""Shows why: heat maps, nearest shots, and a map of the feature space."""

import base64
import io
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from geoshot.app.serving.snapshot import Snapshot
from geoshot.model.images import Pixels
from geoshot.model.vectors import Floats, unit

_NEAREST_SHOTS = 6
_MAP_SHOTS, _MAP_BASE_CLASSES = 400, 100


def explain(snapshot: Snapshot, pixels: Pixels, top_k: int) -> dict[str, Any]:
    """The heat map comes from the winning stream's top: its class-token attention, or a class activation map."""
    outputs = snapshot.base.runtime.explain(pixels, snapshot.version.tops)
    ranked = snapshot.rank([features for features, _ in outputs], "both", top_k)
    column, base_count = ranked[0][0] if ranked else -1, len(snapshot.base.labels)
    features, where = outputs[-1 if column >= base_count else 0]
    if where.shape[-1] == 1:
        heat = where[..., 0]
    else:
        weights = _novel_weights(snapshot) if column >= base_count else snapshot.base.classes.weights
        heat = where @ (features if column < 0 else weights[column - base_count * (column >= base_count)])
    # A ViT parks much of its attention on a few arbitrary patches. Clipping and smoothing tone those down.
    low, high = max(0.0, float(heat.min())), float(np.quantile(heat, 0.97))
    heat = (heat - low).clip(0, max(high - low, 0))
    heat = (heat + 2 * sliding_window_view(np.pad(heat, 1, "edge"), (3, 3)).mean((2, 3))) / 3
    heat /= max(heat.max(), 1e-9)
    return snapshot.answer([entry for _, entry in ranked]) | {
        "heat_map": heat.astype(float).round(3).tolist(),
        "overlay": _overlay(pixels, heat),
        "nearest": _nearest_shots(snapshot, outputs[0][0]),
    }


def feature_map(snapshot: Snapshot) -> dict[str, list[dict[str, Any]]]:
    """The paper's Figure 4: base weights and shots by t-SNE, before and after fine-tuning, laid out alike."""
    records, weights = snapshot.novel.shots, snapshot.base.classes.weights
    rows = np.array([row for row in _current_rows(snapshot) if str(records.groups[row]) in snapshot.names], int)
    if len(rows) > _MAP_SHOTS:  # Whole classes, so that each is seen as it is.
        rows = rows[np.argsort(records.groups[rows], kind="stable")][:_MAP_SHOTS]
    nearness = (weights @ records.before[rows].T).max(1, initial=-1)
    columns = np.argsort(-nearness, kind="stable")[:_MAP_BASE_CLASSES]
    points: list[dict[str, Any]] = [{"kind": "base", "label": snapshot.base.labels[c], "shot": None} for c in columns]
    points += [
        {"kind": "shot", "label": snapshot.names[str(records.groups[row])], "shot": str(records.ids[row])}
        for row in rows
    ]
    maps, places = {}, None
    for name, features in (("before", records.before), ("after", records.after)):
        places = _tsne(np.concatenate([weights[columns], features[rows]]), places)
        low, high = places.min(0, initial=0), places.max(0, initial=0)
        spread = 0.5 + (places - (low + high) / 2) / max(float((high - low).max()), 1e-9)
        maps[name] = [
            point | {"x": round(x, 4), "y": round(y, 4)} for point, (x, y) in zip(points, spread.tolist(), strict=True)
        ]
    return maps


def _novel_weights(snapshot: Snapshot) -> Floats:
    classes = snapshot.novel.classes
    return classes.weights[~classes.negative]


def _current_rows(snapshot: Snapshot) -> list[int]:
    """The version's shot records, less those that have been deleted or moved since."""
    records = snapshot.novel.shots
    pairs = zip(records.ids.tolist(), records.groups.tolist(), strict=True)
    return [row for row, (shot, group) in enumerate(pairs) if snapshot.groups.get(shot) == group]


def _nearest_shots(snapshot: Snapshot, base_features: Floats) -> list[dict[str, Any]]:
    records, rows = snapshot.novel.shots, np.array(_current_rows(snapshot), int)
    cosines = records.before[rows].astype(np.float32) @ base_features
    return [
        {
            "id": str(records.ids[row]),
            "class": snapshot.names.get(records.groups[row]),
            "cosine": round(float(cosine), 4),
        }
        for cosine, row in sorted(zip(cosines, rows, strict=True), reverse=True)[:_NEAREST_SHOTS]
    ]


def _overlay(pixels: Pixels, heat: Floats) -> str:
    """The picture with what was not looked at dimmed, as a data URL."""
    smooth = Image.fromarray((255 * heat).astype(np.uint8)).resize(pixels.shape[1::-1], Image.Resampling.BICUBIC)
    file = io.BytesIO()
    Image.fromarray((pixels * (0.2 + 0.8 * np.asarray(smooth)[..., None] / 255)).astype(np.uint8)).save(
        file, "JPEG", quality=85
    )
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def _tsne(features: Floats, start: Floats | None, steps: int = 300) -> Floats:
    """Exact t-SNE (van der Maaten and Hinton, 2008), which is quick enough for a few hundred points."""
    count = len(features)
    if count < 3:
        return np.eye(count, 2, dtype=np.float32)
    features = unit(features.astype(np.float32))
    distances = 2 - 2 * features @ features.T + 1e4 * np.eye(count, dtype=np.float32)
    distances -= distances.min(1, keepdims=True)
    low, high = np.full((count, 1), -3, np.float32), np.full((count, 1), 9, np.float32)
    for _ in range(20):  # Each point's bandwidth, by bisection on its entropy.
        middle = (low + high) / 2
        near = np.exp(-np.minimum(distances * np.exp(middle), 60))
        near /= near.sum(1, keepdims=True)
        too_wide = -(near * np.log(near)).sum(1, keepdims=True) > np.log(min(12, count / 2))
        low, high = np.where(too_wide, middle, low), np.where(too_wide, high, middle)
    affinity = (near + near.T) / (2 * count)
    places = np.random.default_rng(0).normal(0, 1e-2, (count, 2)).astype(np.float32) if start is None else start.copy()
    velocity = np.zeros_like(places)
    for step in range(steps):
        squares = (places**2).sum(1)
        kernel = 1 / (1 + np.maximum(squares[:, None] + squares - 2 * places @ places.T, 0))
        np.fill_diagonal(kernel, 0)
        pull = ((4 if start is None and step < 60 else 1) * affinity - kernel / kernel.sum()) * kernel
        velocity = 0.8 * velocity - count / 2 * (pull.sum(1, keepdims=True) * places - pull @ places)
        places += velocity
    return places
