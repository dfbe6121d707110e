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
from geoshot.model.graphs.precision import to_fp16, to_int8, with_fp16_result
from geoshot.model.graphs.sessions import Device, open_trunk
from geoshot.model.images import Pixels
from geoshot.model.networks.backbones import Network
from geoshot.model.probes import probe_pixels

logger = logging.getLogger(__name__)

OPSET = 20
# Least mean cosine between the features of the fast trunk and of fp32, over the probe photos.
TOLERANCE = 0.98
_FAST_PRECISION: dict[Device, Precision] = {"cpu": "int8", "cuda": "fp16"}


def export_trunk(network: Network) -> bytes:
    return trace(network.trunk, _blank_images(network), "pixels", ["activations"])


def export_top(network: Network, activations: Tensor) -> tuple[bytes, list[str]]:
    """A graph with no weights of its own, and their names: each session is given the base's or a version's."""
    top = copy.deepcopy(network.top)
    top.forward = lambda halves: top.explain(halves.float())  # type: ignore[assignment, return-value]
    model = _translate(top, activations.half(), "activations", ["features", "map"])
    graph = model.graph

    # The weights pass for inputs while the optimiser runs. It would fold constants into others, and merge equal ones.
    weights = [graph.initializers.pop(name) for name in top.state_dict() if name in graph.initializers]
    placeholders = [_placeholder(weight) for weight in weights]
    for weight in weights:
        weight.const_value = None
    graph.inputs.extend(weights)
    _optimise(model)
    del graph.inputs[1:]

    names = []
    for weight, placeholder in zip(weights, placeholders, strict=True):
        if weight.uses():
            weight.const_value = placeholder
            graph.register_initializer(weight)
            names.append(str(weight.name))
    return _serialised(model), names


def graphs_of(network: Network, cache: Path, device: Device, precision: Precision | None = None) -> Graphs:
    """From the cache, or built into it."""
    folder = graph_folder(cache, network.trunk_id(), device, precision)
    return read_graphs(folder) or build_graphs(network, folder, device, precision)


@torch.no_grad()
def build_graphs(network: Network, folder: Path, device: Device, precision: Precision | None = None) -> Graphs:
    """Write the graphs to `folder`. The trunk is the device's fast form if that agrees with fp32."""
    size = network.backbone.image_size
    if precision is None:
        # A network from scratch may never have seen anything like the probes, so they could not vouch for it.
        precision = "fp32" if network.from_scratch else _FAST_PRECISION[device]
    trunk = export_trunk(network)
    agreement = 1.0

    if precision != "fp32":
        probes = probe_pixels(size)
        fused = fuse_attention(trunk, precision)
        fast = to_fp16(fused) if precision == "fp16" else to_int8(fused, probes)
        agreement = _agreement(network, fast, device, probes)
        if agreement >= TOLERANCE:
            trunk = fast
        else:
            logger.warning("%s agrees with fp32 to only %.3f here, so fp32 is used", precision, agreement)
            precision = "fp32"
            agreement = 1.0

    top, names = export_top(network, network.trunk(_blank_images(network)))
    report = Report(precision=precision, agreement=agreement, image_size=size, top_weights=names)
    return write_graphs(folder, with_fp16_result(trunk), top, report)


def _agreement(network: Network, trunk: bytes, device: Device, probes: Pixels) -> float:
    """The mean cosine between the features by the graph `trunk` and those by the network's own."""
    # int8 convolutions took their ranges from the probes, so here they are mirrored and have red and blue swapped.
    photos = np.ascontiguousarray(probes[:, :, ::-1, ::-1])
    session = open_trunk(trunk, device, torch.get_num_threads())
    activations = np.concatenate([session.run(None, {"pixels": photo[None]})[0] for photo in photos])
    features = network.top(torch.tensor(activations))
    exact = network.top(network.trunk(torch.tensor(photos)))
    return torch.cosine_similarity(features, exact).mean().item()


def _blank_images(network: Network) -> Tensor:
    size = network.backbone.image_size
    return torch.zeros(2, size, size, 3, dtype=torch.uint8)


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


def _placeholder(weight: ir.Value) -> ir.ExternalTensor:
    """Has the weight's name, type and shape. Its values are supplied when a session is opened."""
    tensor = weight.const_value
    assert tensor is not None
    shape = ir.Shape(tensor.shape.numpy())
    return ir.ExternalTensor("supplied", 0, tensor.nbytes, tensor.dtype, shape=shape, name=str(weight.name))


def _serialised(model: ir.Model) -> bytes:
    graph: bytes = ir.to_proto(model).SerializeToString()
    return graph
