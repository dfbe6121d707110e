"""Runs the proposer in ONNX Runtime. Needs no torch."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geoshot.model.boxes import PROPOSER, REVISION
from geoshot.model.graphs.cache import Precision, graph_folder
from geoshot.model.graphs.sessions import Device, open_trunk
from geoshot.model.images import Pixels
from geoshot.model.vectors import Floats, unit

# Its graph and the embeddings of shots are cached under this.
PROPOSER_ID = f"{PROPOSER}-{REVISION[:8]}"


@dataclass(frozen=True)
class Proposals:
    """One row for each patch of the picture. `boxes` are in fractions of its width and height.

    `objectness` is what OWL-ViT adds to a box's cosine with any query, so it is high where there is some object.
    """

    boxes: Floats
    objectness: Floats
    embeddings: Floats


class Proposer:
    def __init__(self, graph: bytes, device: Device, threads: int) -> None:
        self._session = open_trunk(graph, device, threads)

    def propose(self, pixels: Pixels) -> Proposals:
        [[rows]] = self._session.run(None, {"pixels": pixels[None]})
        centres, sizes, objectness, embeddings = np.split(rows, [2, 4, 5], axis=1)
        boxes = np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=1)
        return Proposals(boxes.clip(0, 1), objectness[:, 0], unit(embeddings))


def proposer_folder(cache: Path, device: Device, precision: Precision | None) -> Path:
    return graph_folder(cache, PROPOSER_ID, device, precision)
