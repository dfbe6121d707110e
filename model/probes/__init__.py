"""A few public-domain photos: real input for checking a graph, whatever it was trained on."""

from importlib.resources import files

import numpy as np

from geoshot.model.images import Pixels, decode


def probe_pixels(size: int) -> Pixels:
    photos = sorted((file for file in files(__name__).iterdir() if file.name.endswith(".jpg")), key=lambda f: f.name)
    return np.stack([decode(photo.read_bytes(), size) for photo in photos])
