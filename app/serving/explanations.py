"""Shows why a photo got its answer: where the network looked, and which shots are nearest."""

import base64
import io
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from geoshot.app.serving.snapshot import Snapshot
from geoshot.model.images import Pixels
from geoshot.model.vectors import Floats

_NEAREST_SHOTS = 6
PICTURE_SIZE = 768


def explain(snapshot: Snapshot, pixels: Pixels, picture: Image.Image, top_k: int, alone: bool) -> dict[str, Any]:
    """The heat map comes from the winning stream's top: its attention, or for a CNN a class activation map."""
    by_top = snapshot.base.runtime.explain(pixels, snapshot.version.tops, alone)
    ranked = snapshot.rank([features for features, _ in by_top], "both", top_k)
    column = ranked[0][0] if ranked else None
    novel_won = column is not None and column >= len(snapshot.base.labels)
    features, by_patch = by_top[-1] if novel_won else by_top[0]
    if by_patch.shape[-1] == 1:
        heat = _smoothed(by_patch[..., 0])
    else:
        heat = _smoothed(by_patch @ (features if column is None else _class_weight(snapshot, column)))
    picture.thumbnail((PICTURE_SIZE, PICTURE_SIZE))
    return snapshot.answer([entry for _, entry in ranked]) | {
        "heat_map": heat.astype(float).round(3).tolist(),
        "overlay": _data_url(_dimmed(pixels, heat)),
        "picture": _data_url(picture),
        "nearest": _nearest_shots(snapshot, by_top[0][0]),
    }


def _class_weight(snapshot: Snapshot, column: int) -> Floats:
    novel = snapshot.novel.classes
    weight: Floats = np.concatenate([snapshot.base.classes.weights, novel.weights[~novel.negative]])[column]
    return weight


def _smoothed(heat: Floats) -> Floats:
    """From 0 to 1. A ViT parks much of its attention on a few arbitrary patches, which this tones down."""
    low = max(0.0, float(heat.min()))
    high = float(np.quantile(heat, 0.97))
    heat = (heat - low).clip(0, max(high - low, 0))
    neighbourhood = sliding_window_view(np.pad(heat, 1, "edge"), (3, 3)).mean((2, 3))
    heat = heat + 2 * neighbourhood
    return heat / max(float(heat.max()), 1e-9)


def _nearest_shots(snapshot: Snapshot, base_features: Floats) -> list[dict[str, Any]]:
    records = snapshot.novel.shots
    rows = snapshot.current_records
    cosines = records.before[rows].astype(np.float32) @ base_features
    return [
        {
            "id": str(records.ids[rows[index]]),
            "class": snapshot.names.get(records.groups[rows[index]]),
            "cosine": round(float(cosines[index]), 4),
        }
        for index in np.argsort(-cosines)[:_NEAREST_SHOTS]
    ]


def _dimmed(pixels: Pixels, heat: Floats) -> Image.Image:
    """The picture with what was not looked at dimmed."""
    height, width, _ = pixels.shape
    mask = Image.fromarray((255 * heat).astype(np.uint8)).resize((width, height), Image.Resampling.BICUBIC)
    brightness = 0.2 + 0.8 * np.asarray(mask)[..., None] / 255
    return Image.fromarray((pixels * brightness).astype(np.uint8))


def _data_url(picture: Image.Image) -> str:
    file = io.BytesIO()
    picture.info.clear()
    picture.save(file, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
