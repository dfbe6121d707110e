"""What the text tower knows, worked out once by `scripts/make_siglip_prior.py` so that nobody has to download it."""

from importlib.resources import files

import numpy as np
from safetensors.numpy import load

from geoshot.model.vectors import Floats

FILE = "prior.safetensors"


def metric() -> Floats:
    """[D, D]: stretches the directions in which things differ, and shrinks those in which their scenes do."""
    return _read("metric")


def imagenet_embeddings() -> Floats:
    """[1000, D]: the unit text embeddings of ImageNet's classes, to compare with features before the metric."""
    return _read("imagenet")


def _read(name: str) -> Floats:
    return load(files(__package__).joinpath(FILE).read_bytes())[name].astype(np.float32)
