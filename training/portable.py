"""A version as one ONNX file: trunk, both tops and the scoring rule. It holds no anchor."""

import copy
import json
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from geoshot.model.base import Base
from geoshot.model.graphs.cache import Graphs
from geoshot.model.graphs.export import export_trunk, trace
from geoshot.model.networks.backbones import Network, load_arrays
from geoshot.model.scoring.base_classes import BaseClasses
from geoshot.model.scoring.fitting import make_scorer
from geoshot.model.scoring.rule import Scorer, is_known
from geoshot.model.vectors import unit
from geoshot.model.version import VersionWeights

_OUTPUTS = ["label", "confidence", "scores", "probabilities"]


class _Head(nn.Module):
    """All that follows the trunk. The label is a column number, or -1 for none."""

    def __init__(self, network: Network, novel: VersionWeights, scorer: Scorer, threshold: float) -> None:
        super().__init__()
        self.base_top = network.top
        self.novel_top = copy.deepcopy(network.top)
        if novel.top:
            load_arrays(self.novel_top, novel.top)
        self.scorer = _in_torch(scorer)
        self.threshold = threshold

    def forward(self, activations: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        activations = activations.float()
        base_features = unit(self.base_top(activations))
        novel_features = unit(self.novel_top(activations))
        result = self.scorer.score(base_features, novel_features, xp=torch)
        best, column = result.scores.max(1)
        label = torch.where(is_known(best, self.threshold), column, -1)
        confidence = result.probabilities.gather(1, column[:, None])[:, 0]
        return label, confidence, result.scores, result.probabilities


def export_request(base: Base, network: Network, graphs: Graphs, folder: Path) -> None:
    """Reads `novel` and `request.json` from the folder, and writes `model.onnx` there."""
    request = json.loads((folder / "request.json").read_bytes())
    novel = VersionWeights.from_bytes((folder / "novel").read_bytes())
    scorer = make_scorer(BaseClasses.of(base).with_names(request["names"]), novel, request["novel_prior"])
    size = network.backbone.image_size
    precision = "fp32" if request["fp32"] else graphs.report.precision
    trunk = export_trunk(network) if request["fp32"] else graphs.trunk
    with torch.no_grad():
        example = network.trunk(torch.zeros(2, size, size, 3, dtype=torch.uint8))
        example = example if request["fp32"] else example.half()  # As the trunk that serves gives them.
        head = trace(_Head(network, novel, scorer, request["threshold"]).eval(), example, "activations", _OUTPUTS)
    model = _joined(onnx.load_from_string(trunk), onnx.load_from_string(head))
    if precision == "int8":  # Its scales span a batch, so an image's scores would depend on the other images.
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    metadata = {
        "labels": request["labels"],
        "version": request["version"],
        "precision": precision,
        "preprocessing": {
            "size": size,
            "colour": "sRGB",
            "layout": "NHWC",
            "dtype": "uint8",
            "resize": "bicubic, no crop",
        },
        "calibration": {"scale": scorer.calibration.scale, "threshold": request["threshold"]},
    }
    onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in metadata.items()})
    onnx.save(model, folder / "model.onnx")


def _joined(trunk: onnx.ModelProto, head: onnx.ModelProto) -> onnx.ModelProto:
    trunk = onnx.compose.add_prefix(trunk, "trunk/", rename_inputs=False)  # Both graphs number their nodes alike.
    graph = onnx.compose.merge_graphs(trunk.graph, head.graph, [("trunk/activations", "activations")], name="geoshot")
    return onnx.helper.make_model(graph, opset_imports=trunk.opset_import, ir_version=trunk.ir_version)


def _in_torch(part: Any) -> Any:
    """A scorer, or a part of one, with tensors in place of its arrays."""
    if isinstance(part, np.ndarray):
        return torch.tensor(part)
    if is_dataclass(part) and not isinstance(part, type):
        return replace(part, **{name: _in_torch(value) for name, value in vars(part).items()})
    return part
