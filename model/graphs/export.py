"""Builds the ONNX graphs of a network, and checks the fast one against fp32."""

import copy
import logging
from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript.optimizer import optimize_ir
from torch import Tensor, nn

from geoshot.model.graphs.cache import Graphs, Precision, Report, graph_folder, read_graphs, write_graphs
from geoshot.model.graphs.fusion import fuse_attention
from geoshot.model.graphs.precision import to_fp16, to_int8
from geoshot.model.graphs.sessions import Device, open_trunk
from geoshot.model.images import Pixels
from geoshot.model.networks.backbones import Network
from geoshot.model.probes import probe_pixels

logger = logging.getLogger(__name__)

OPSET = 20
# Least mean cosine between the features of the fast trunk and of fp32, over the probe photos.
TOLERANCE = 0.98


def export_trunk(network: Network) -> bytes:
    size = network.backbone.image_size
    return trace(network.trunk, torch.zeros(2, size, size, 3, dtype=torch.uint8), "pixels", ["activations"])


def export_top(network: Network, activations: Tensor) -> tuple[bytes, list[str]]:
    """A graph with no weights of its own, and their names: each session is given the base's or a version's."""
    top = copy.deepcopy(network.top)
    top.forward = top.explain  # type: ignore[assignment]
    model = _translate(top, activations, "activations", ["features", "map"])
    graph = model.graph
    weights = [graph.initializers.pop(name) for name in top.state_dict() if name in graph.initializers]
    # They pass for inputs while the optimiser runs, or it would fold them into other constants and merge equal ones.
    tensors = {weight: weight.const_value for weight in weights}
    for weight in weights:
        weight.const_value = None
    graph.inputs.extend(weights)
    _optimise(model)
    del graph.inputs[1:]
    names = []
    for weight, tensor in tensors.items():
        if weight.uses() and weight.name and tensor is not None:
            weight.const_value = _placeholder(weight.name, tensor)
            graph.register_initializer(weight)
            names.append(weight.name)
    return _serialised(model), names


def graphs_of(network: Network, cache: Path, device: Device, precision: Precision | None = None) -> Graphs:
    folder = graph_folder(cache, network.trunk_id(), device, precision)
    return read_graphs(folder) or build_graphs(network, folder, device, precision)


@torch.no_grad()
def build_graphs(network: Network, folder: Path, device: Device, precision: Precision | None = None) -> Graphs:
    """Write the graphs to `folder`. The trunk is the device's fast form if that agrees with fp32."""
    probes = probe_pixels(network.backbone.image_size)
    # Static int8 takes its ranges from the probes, so the check needs other pictures.
    checks: Pixels = np.ascontiguousarray(probes[:, :, ::-1, ::-1])
    activations = network.trunk(torch.tensor(checks))
    trunk, agreement = export_trunk(network), 1.0
    # A network from scratch may never have seen anything like the probes, so they could not vouch for it.
    precision = precision or ("fp32" if network.from_scratch else "fp16" if device == "cuda" else "int8")
    if precision != "fp32":
        fast = fuse_attention(trunk, precision)
        fast = to_fp16(fast) if precision == "fp16" else to_int8(fast, probes)
        session = open_trunk(fast, device, torch.get_num_threads())
        results = np.concatenate([session.run(None, {"pixels": check[None]})[0] for check in checks])
        agreement = torch.cosine_similarity(network.top(torch.tensor(results)), network.top(activations)).mean().item()
        if agreement >= TOLERANCE:
            trunk = fast
        else:
            logger.warning("%s agrees with fp32 to only %.3f here, so fp32 is used", precision, agreement)
            precision, agreement = "fp32", 1.0
    top, names = export_top(network, activations[:2])
    report = Report(precision=precision, agreement=agreement, image_size=network.backbone.image_size, top_weights=names)
    return write_graphs(folder, trunk, top, report)


def trace(module: nn.Module, example: Tensor, source: str, results: list[str]) -> bytes:
    """A graph for batches of any size. `example` needs two rows or more, or torch takes its size as fixed."""
    model = _translate(module, example, source, results)
    _optimise(model)
    return _serialised(model)


def _translate(module: nn.Module, example: Tensor, source: str, results: list[str]) -> ir.Model:
    program = torch.onnx.export(
        module,
        (example,),
        opset_version=OPSET,
        input_names=[source],
        output_names=results,
        dynamic_shapes=({0: "batch"},),
        optimize=False,
        verbose=False,
    )
    assert program is not None
    return program.model


def _optimise(model: ir.Model) -> None:
    optimize_ir(model)
    # Each node carries a stack trace, whose paths would go out with every downloaded model.
    ClearMetadataAndDocStringPass()(model)


def _placeholder(name: str, like: ir.TensorProtocol) -> ir.ExternalTensor:
    return ir.ExternalTensor("supplied", 0, like.nbytes, like.dtype, shape=ir.Shape(like.shape.numpy()), name=name)


def _serialised(model: ir.Model) -> bytes:
    graph: bytes = ir.to_proto(model).SerializeToString()
    return graph
