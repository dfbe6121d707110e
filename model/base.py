"""The base file: safetensors, with a JSON header. Reading it needs no torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from geoshot.model.errors import InputError
from geoshot.model.files import write_atomically
from geoshot.model.scoring.calibration import Calibration

type Arrays = dict[str, NDArray[Any]]

FORMAT_VERSION = 2
_HEADER_KEY = "geoshot"
# The array of a transformer's top that tells mirror images apart, and its number of columns.
SIDES = "sides"
SIDE_DIRECTIONS = 32


class Backbone(BaseModel):
    """A network and its preprocessing."""

    model_config = ConfigDict(frozen=True)

    name: str
    image_size: int = Field(ge=16, le=1024)
    mean: tuple[float, ...] = Field(min_length=3, max_length=3)
    std: tuple[float, ...] = Field(min_length=3, max_length=3)


class Header(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = FORMAT_VERSION
    backbone: Backbone
    trunk_id: str = Field(pattern="^[0-9a-f]{32}$")
    labels: list[str]
    scale: float = Field(gt=0, description="s of Eq. 1, as stage 1 left it")
    calibration: Calibration = Field(description="For the base alone, before any class is enrolled")
    learning_rate: float = Field(default=0.0, description="The strength that stage 1 chose; 0 for no training")
    allows_flip: bool = Field(
        default=True,
        description="False after `train --no-flip`: shots are then not mirrored either, unless a project says so",
    )


@dataclass(frozen=True)
class Base:
    path: Path
    header: Header

    def arrays(self, group: str) -> Arrays:
        """One group of arrays, read when asked for. It is empty if the file has none of that name.

        "trunk" and "top" are the network, "head" the class weights, "anchors" the activations of a few training images
        of each class, and "seen" the digests of all the training images.
        """
        with safe_open(self.path, "numpy") as file:
            names = [name for name in file.keys() if name.startswith(f"{group}.")]  # noqa: SIM118
            return {name.removeprefix(f"{group}."): file.get_tensor(name) for name in names}


def with_sides(top: Arrays) -> Arrays:
    """A top that was stored in format 1 has no such array, which is the same as one of zeros."""
    return {SIDES: np.zeros((len(top["centre"]), SIDE_DIRECTIONS), np.float32)} | top


def write_base(path: Path, header: Header, **groups: Arrays) -> Base:
    tensors = {f"{group}.{name}": array for group, arrays in groups.items() for name, array in arrays.items()}
    write_atomically(path, save(tensors, {_HEADER_KEY: header.model_dump_json()}))
    return Base(path, header)


def read_base(path: Path, shown_as: str | None = None) -> Base:
    """Checks the header, and reads no weights yet. Errors call the file `shown_as`."""
    name = shown_as or str(path)
    if not path.is_file():
        raise InputError(f"There is no base file at {name}.")
    try:
        with safe_open(path, "numpy") as file:
            fields = json.loads((file.metadata() or {})[_HEADER_KEY])
            version = int(fields["format"])
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{name} has base format {version}, and this geoshot reads up to {FORMAT_VERSION}. Upgrade geoshot."
                )
            header = Header.model_validate(fields)
            if file.get_slice("head.weights").get_shape()[0] != len(header.labels):
                raise InputError(f"{name} is damaged: its labels and class weights differ in number.")
            if file.get_slice("head.held_out").get_shape()[:1] != file.get_slice("head.held_out_labels").get_shape():
                raise InputError(f"{name} is damaged: its anchors and their labels differ in number.")
    except SafetensorError as error:
        raise InputError(f"{name} is truncated or is not a geoshot base file ({error}).") from None
    except ValidationError as error:
        raise InputError(f"{name} has a damaged header: {error.errors()[0]['loc']}.") from None
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{name} holds tensors, but is not a base file written by `geoshot train`.") from None
    return Base(path, header)
