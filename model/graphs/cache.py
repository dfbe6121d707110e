"""The cache of built graphs. Anything in it can be deleted, and is then built again from the base."""

import hashlib
import platform
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from geoshot.model.files import write_atomically
from geoshot.model.graphs.sessions import RUNTIME_VERSION, Device

Precision = Literal["int8", "fp16", "fp32"]

# Raise this when a change to the export makes cached graphs wrong.
_GRAPH_VERSION = 3


class Report(BaseModel):
    """What a build found out, kept beside its graphs.

    `agreement` is the mean cosine between the trunk's features and fp32's. `top_weights` names the arrays that a
    session of the top must be given.
    """

    precision: Precision
    agreement: float
    image_size: int
    top_weights: list[str]
    checksum: int = 0


@dataclass(frozen=True)
class Graphs:
    trunk: bytes
    top: bytes
    report: Report


def graph_folder(cache: Path, trunk_id: str, device: Device, precision: Precision | None) -> Path:
    """One folder for each kind of machine, since the check against fp32 holds only where it ran."""
    simd = np.show_config("dicts").get("SIMD Extensions")
    machine = f"{_GRAPH_VERSION} {RUNTIME_VERSION} {platform.machine()} {simd}"
    machine_id = hashlib.sha256(machine.encode()).hexdigest()[:8]
    return cache / f"{trunk_id}-{device}-{precision or 'auto'}-{machine_id}"


def write_graphs(folder: Path, trunk: bytes, top: bytes, report: Report) -> Graphs:
    report = report.model_copy(update={"checksum": _checksum(trunk, top, report)})
    write_atomically(folder / "trunk.onnx", trunk)
    write_atomically(folder / "top.onnx", top)
    write_atomically(folder / "report.json", report.model_dump_json().encode())
    return Graphs(trunk, top, report)


def read_graphs(folder: Path) -> Graphs | None:
    """None if they are missing or damaged."""
    try:
        report = Report.model_validate_json((folder / "report.json").read_bytes())
        trunk = (folder / "trunk.onnx").read_bytes()
        top = (folder / "top.onnx").read_bytes()
    except (OSError, ValueError):
        return None
    return Graphs(trunk, top, report) if _checksum(trunk, top, report) == report.checksum else None


def _checksum(trunk: bytes, top: bytes, report: Report) -> int:
    checksum = 0
    for part in (trunk, top, report.model_dump_json(exclude={"checksum"}).encode()):
        checksum = zlib.crc32(part, checksum)
    return checksum
