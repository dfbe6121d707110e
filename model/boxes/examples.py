"""Shows the proposer a shot, to learn what kind of thing it should look for."""

import numpy as np

from geoshot.model.box import Box
from geoshot.model.boxes import IMAGE_SIZE
from geoshot.model.boxes.geometry import intersection_over_union
from geoshot.model.boxes.proposer import Proposals
from geoshot.model.images import Pixels, decode, decode_boxes, upright_size
from geoshot.model.vectors import Floats

_GREY = 128
# A small box is shown with only this many of its own lengths on each side. In all of the photo it would be lost.
_MOST_SURROUNDINGS = 4
# Proposals that overlap the shot by this share of the best overlap are all taken to be of it.
_NEARLY_AS_GOOD = 0.8


def as_scene(data: bytes, box: Box | None) -> tuple[Pixels, Floats]:
    """The proposer's input, and where the shot is in that, in fractions. A whole photo is put on a plain ground."""
    if box is None:
        margin = IMAGE_SIZE // 4
        pixels = np.pad(decode(data, IMAGE_SIZE // 2), ((margin,), (margin,), (0,)), constant_values=_GREY)
        return pixels, np.array([0.25, 0.25, 0.75, 0.75], np.float32)
    width, height = upright_size(data)
    reach = _MOST_SURROUNDINGS * max(box.width, box.height)
    window = Box(
        max(box.left - reach, 0),
        max(box.top - reach, 0),
        min(box.right + reach, width),
        min(box.bottom + reach, height),
    )
    [pixels] = decode_boxes(data, IMAGE_SIZE, [window])
    place = (np.array(box) - np.tile(window[:2], 2)) / np.tile((window.width, window.height), 2)
    return pixels, place.astype(np.float32)


def embedding_at(proposals: Proposals, place: Floats) -> Floats:
    """Many patches propose nearly the same box. Only the one that is surest of an object describes it well."""
    [overlaps] = intersection_over_union(place[None], proposals.boxes)
    objectness = np.where(overlaps >= _NEARLY_AS_GOOD * overlaps.max(), proposals.objectness, -np.inf)
    embedding: Floats = proposals.embeddings[objectness.argmax()]
    return embedding
