"""Photos with several things in them, for the tests of /detect."""

import numpy as np
from PIL import Image

from geoshot.model.box import Box
from geoshot.model.boxes.geometry import intersection_over_union
from helpers import picture


def table_with(places):
    """Each subject's picture in its box, on a plain ground of 1200 x 800 pixels."""
    table = Image.new("RGB", (1200, 800), (200, 205, 210))
    for subject, place in places.items():
        box = Box(*place)
        table.paste(picture(subject).resize((box.width, box.height)), box)
    return table


def assert_found(objects, expected):
    """`expected` has one label and box for each object, and no label twice."""
    boxes = {found["label"]: found["box"] for found in objects}
    assert sorted(found["label"] for found in objects) == sorted(label for label, _ in expected), objects
    for label, box in expected:
        assert intersection_over_union(np.array([boxes[label]]), np.array([box])) > 0.5, objects
