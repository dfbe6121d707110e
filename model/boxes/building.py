"""Fetches the proposer's weights, and builds its graph for this machine. Needs torch."""

import logging
from pathlib import Path

import numpy as np
import torch

from geoshot.model.boxes import IMAGE_SIZE, PROPOSER, REPOSITORY
from geoshot.model.boxes.network import export_proposer
from geoshot.model.boxes.proposer import Proposer, proposer_folder
from geoshot.model.graphs.cache import Precision, Report, write_graphs
from geoshot.model.graphs.fusion import fuse_attention
from geoshot.model.graphs.precision import to_fp16, to_int8
from geoshot.model.graphs.sessions import Device
from geoshot.model.images import Pixels
from geoshot.model.networks.hub import find_weights
from geoshot.model.probes import probe_pixels

logger = logging.getLogger(__name__)

# Least mean cosine between the embeddings by the fast graph and by fp32. They only choose which boxes are tried.
_TOLERANCE = 0.9


def build_proposer(cache: Path, weights_dir: Path | None, device: Device, forced: Precision | None = None) -> None:
    """The graph is the device's fast form if that agrees with fp32."""
    graph = export_proposer(find_weights(PROPOSER, REPOSITORY, weights_dir))
    report = Report(precision="fp32", agreement=1, image_size=IMAGE_SIZE, top_weights=[])
    if forced is None:
        scene = _scene_of_probes()
        precision: Precision = "fp16" if device == "cuda" else "int8"
        fused = fuse_attention(graph, precision)
        fast = to_fp16(fused) if precision == "fp16" else to_int8(fused, scene[None])
        exact, quick = (Proposer(each, device, torch.get_num_threads()).propose(scene) for each in (graph, fast))
        agreement = float((exact.embeddings * quick.embeddings).sum(1).mean())
        if agreement >= _TOLERANCE:
            graph = fast
            report = report.model_copy(update={"precision": precision, "agreement": agreement})
        else:
            logger.warning("%s agrees with fp32 to only %.3f here, so the proposer uses fp32", precision, agreement)
    write_graphs(proposer_folder(cache, device, forced), graph, b"", report)


def _scene_of_probes() -> Pixels:
    photos = probe_pixels(IMAGE_SIZE // 2)
    return np.vstack([np.hstack([photos[0], photos[1]]), np.hstack([photos[2], photos[3]])])
