"""A few public-domain photos: real input for checking a graph, whatever it was trained on."""

from importlib.resources import files

import numpy as np

from geoshot.model.images import Pixels, decode


def probe_pixels(size: int) -> Pixels:
    folder = files(__name__)
    names = sorted(file.name for file in folder.iterdir() if file.name.endswith(".jpg"))
    return np.stack([decode((folder / name).read_bytes(), size) for name in names])
