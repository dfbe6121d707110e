"""Rewrites an fp32 trunk graph in int8 for the CPU or fp16 for CUDA."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from geoshot.model.graphs.fusion import CONTRIB
from geoshot.model.images import Pixels


def to_fp16(graph: bytes) -> bytes:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    converted: bytes = convert_float_to_float16(onnx.load_from_string(graph), keep_io_types=True).SerializeToString()
    return converted


def to_int8(graph: bytes, probes: Pixels) -> bytes:
    """Matrix products where the work is in those (ViT, ConvNeXt), and convolutions otherwise."""
    model = onnx.load_from_string(graph)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    products = [node for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in constants]
    if not products:
        return _quantise_convolutions(model, probes)
    readers = {name: node for node in model.graph.node for name in node.input}
    # The quicker GELU is off by far less than one int8 step.
    gelus = (node for node in model.graph.node if node.op_type == "Gelu")
    replacements = {
        node.output[0]: [helper.make_node("FastGelu", node.input, node.output, domain=CONTRIB)] for node in gelus
    }
    for product in products:
        bias, last = "", product
        after = readers[product.output[0]]
        if after.op_type == "Add" and (shifts := [name for name in after.input if name in constants]):
            bias, last = shifts[0], after
            replacements[after.output[0]] = []
        weight = constants[product.input[1]]
        integers, scales = _quantise_weight(numpy_helper.to_array(weight))
        name = product.output[0]
        # Named after the product, since the exporter lets equal weights share one tensor.
        model.graph.initializer.append(numpy_helper.from_array(integers, f"{name}/weight"))
        model.graph.initializer.append(numpy_helper.from_array(scales, f"{name}/scales"))
        # Of a block's products, only the one after the MLP's activation narrows.
        inputs, outputs = weight.dims
        replacements[name] = _int8_product(product, bias, last.output[0], by_token=inputs > outputs)
    return _rebuilt(model, [new for node in model.graph.node for new in replacements.get(node.output[0], [node])])


def _rebuilt(model: onnx.ModelProto, nodes: list[onnx.NodeProto]) -> bytes:
    """The model with these nodes and the weights that they read, and with ONNX Runtime's own operators allowed."""
    read = {name for node in nodes for name in node.input}
    weights = [tensor for tensor in model.graph.initializer if tensor.name in read]
    graph = helper.make_graph(nodes, "trunk", model.graph.input, model.graph.output, weights)
    opsets = [*(opset for opset in model.opset_import if opset.domain != CONTRIB), helper.make_opsetid(CONTRIB, 1)]
    result: bytes = helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version).SerializeToString()
    return result


def _quantise_weight(weight: Any) -> tuple[Any, Any]:
    """Per output column of [K, N].

    Without VNNI, x86 adds the products of two neighbouring rows in 16 bits and saturates. Bounding each pair's sum
    avoids that and keeps half a bit more than 7-bit weights would.
    """
    pairs = np.pad(weight, ((0, len(weight) % 2), (0, 0))).reshape(-1, 2, weight.shape[1]).sum(1)
    scales = (np.maximum(np.abs(weight).max(0), np.abs(pairs).max(0)) / 127).clip(min=1e-12).astype(np.float32)
    return np.rint(weight / scales).astype(np.int8), scales


def _int8_product(product: onnx.NodeProto, bias: str, output: str, by_token: bool) -> list[onnx.NodeProto]:
    source, name = product.input[0], product.output[0]

    def multiply(rows: str, shift: str, result: str) -> onnx.NodeProto:
        return helper.make_node(
            "DynamicQuantizeMatMul", [rows, f"{name}/weight", f"{name}/scales", "", shift], [result], domain=CONTRIB
        )

    if not by_token:
        return [multiply(source, bias, output)]
    # After the MLP's activation a few tokens are huge. Scaled alike, they would leave the others no precision.
    axis, floor, peak, scale, inverse, rows, raw = (f"{name}/{part}" for part in range(7))
    return [
        helper.make_node("Constant", [], [axis], value_ints=[-1]),
        helper.make_node("Constant", [], [floor], value_float=1.0),
        helper.make_node("ReduceMax", [source, axis], [peak]),
        helper.make_node("Max", [peak, floor], [scale]),
        helper.make_node("Reciprocal", [scale], [inverse]),
        helper.make_node("Mul", [source, inverse], [rows]),
        multiply(rows, "", raw),
        helper.make_node("Mul", [raw, scale], [name]),
        *([helper.make_node("Add", [name, bias], [output])] if bias else []),
    ]


class _Probes:
    def __init__(self, probes: Pixels) -> None:
        self._feeds: Iterator[dict[str, Pixels]] = ({"pixels": probe[None]} for probe in probes)

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self._feeds, None)


def _quantise_convolutions(model: onnx.ModelProto, probes: Pixels) -> bytes:
    from onnxruntime import quantization

    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "fp32.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        quantization.quantize_static(
            source,
            result,
            _Probes(probes),
            op_types_to_quantize=["Conv", "Add", "MaxPool", "Relu"],
            per_channel=True,
            reduce_range=True,  # 7-bit weights cannot saturate on a CPU without VNNI.
            activation_type=quantization.QuantType.QUInt8,
            calibration_providers=["CPUExecutionProvider"],
        )
        return result.read_bytes()
