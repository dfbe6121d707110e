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


def with_fp16_result(graph: bytes) -> bytes:
    """Activations are cached in fp16, and a photo must score the same whether or not they come from the cache."""
    model = onnx.load_from_string(graph)
    [result] = model.graph.output
    [last] = [node for node in model.graph.node if result.name in node.output]
    last.output[0] = "unrounded"
    model.graph.node.append(helper.make_node("Cast", ["unrounded"], [result.name], to=onnx.TensorProto.FLOAT16))
    result.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    rounding: bytes = model.SerializeToString()
    return rounding


def to_int8(graph: bytes, probes: Pixels) -> bytes:
    """Quantises the matrix products of a network that does its work in those (ViT, ConvNeXt), else its convolutions."""
    model = onnx.load_from_string(graph)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    products = [node for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in constants]
    if not products:
        return _quantise_convolutions(model, probes)

    # The nodes that take the place of a node, by the name of its output.
    replacements: dict[str, list[onnx.NodeProto]] = {}
    for node in model.graph.node:
        if node.op_type == "Gelu":  # The quicker GELU is off by far less than one int8 step.
            replacements[node.output[0]] = [helper.make_node("FastGelu", node.input, node.output, domain=CONTRIB)]

    reader_of = {name: node for node in model.graph.node for name in node.input}
    for product in products:
        name = product.output[0]
        weight = constants[product.input[1]]
        integers, scales = _quantise_weight(numpy_helper.to_array(weight))
        # Named after the product, since the exporter lets equal weights share one tensor.
        model.graph.initializer.append(numpy_helper.from_array(integers, f"{name}/weight"))
        model.graph.initializer.append(numpy_helper.from_array(scales, f"{name}/scales"))

        # The addition of a bias moves into the product.
        bias = ""
        output = name
        reader = reader_of[name]
        if reader.op_type == "Add" and constants.keys() & reader.input:
            [bias] = constants.keys() & reader.input
            output = reader.output[0]
            replacements[output] = []

        inputs, outputs = weight.dims
        if inputs > outputs:  # Of a block's products, only the one after the MLP's activation narrows.
            replacements[name] = _int8_product_by_token(name, product.input[0], bias, output)
        else:
            replacements[name] = [_int8_product(name, product.input[0], bias, output)]

    nodes = [new for node in model.graph.node for new in replacements.get(node.output[0], [node])]
    return _rebuilt(model, nodes)


def _rebuilt(model: onnx.ModelProto, nodes: list[onnx.NodeProto]) -> bytes:
    """The model with these nodes and the weights that they read, and with ONNX Runtime's own operators allowed."""
    read = {name for node in nodes for name in node.input}
    weights = [tensor for tensor in model.graph.initializer if tensor.name in read]
    graph = helper.make_graph(nodes, "trunk", model.graph.input, model.graph.output, weights)
    opsets = [*(opset for opset in model.opset_import if opset.domain != CONTRIB), helper.make_opsetid(CONTRIB, 1)]
    result: bytes = helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version).SerializeToString()
    return result


def _quantise_weight(weight: Any) -> tuple[Any, Any]:
    """The integers of a weight [K, N], and one scale for each of its N columns.

    Without VNNI, x86 adds the products of two neighbouring rows in 16 bits and saturates. Bounding each pair's sum
    avoids that and keeps half a bit more than 7-bit weights would.
    """
    even_rows = np.pad(weight, ((0, len(weight) % 2), (0, 0)))
    pair_sums = even_rows[0::2] + even_rows[1::2]
    largest = np.maximum(np.abs(weight).max(0), np.abs(pair_sums).max(0))
    scales = (largest / 127).clip(min=1e-12).astype(np.float32)
    return np.rint(weight / scales).astype(np.int8), scales


def _int8_product(name: str, source: str, bias: str, output: str) -> onnx.NodeProto:
    """To ONNX, an empty name is an input that is left out: the weight's zero point, and `bias` if there is none."""
    inputs = [source, f"{name}/weight", f"{name}/scales", "", bias]
    return helper.make_node("DynamicQuantizeMatMul", inputs, [output], domain=CONTRIB)


def _int8_product_by_token(name: str, source: str, bias: str, output: str) -> list[onnx.NodeProto]:
    """Divides each token by its largest value before the product, and multiplies it back afterwards.

    After the MLP's activation a few tokens are huge. With one scale for all, they would leave the others no precision.
    """
    axis, floor, peak, scale, inverse, scaled, raw = (f"{name}/{part}" for part in range(7))
    nodes = [
        helper.make_node("Constant", [], [axis], value_ints=[-1]),
        helper.make_node("Constant", [], [floor], value_float=1.0),
        helper.make_node("ReduceMax", [source, axis], [peak]),
        helper.make_node("Max", [peak, floor], [scale]),
        helper.make_node("Reciprocal", [scale], [inverse]),
        helper.make_node("Mul", [source, inverse], [scaled]),
        _int8_product(name, scaled, "", raw),
        helper.make_node("Mul", [raw, scale], [name]),
    ]
    if bias:
        nodes.append(helper.make_node("Add", [name, bias], [output]))
    return nodes


class _ProbeReader:
    """Hands out the probes as ONNX Runtime's calibration asks for them."""

    def __init__(self, probes: Pixels) -> None:
        self._feeds: Iterator[dict[str, Pixels]] = ({"pixels": probe[None]} for probe in probes)

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self._feeds, None)


def _quantise_convolutions(model: onnx.ModelProto, probes: Pixels) -> bytes:
    from onnxruntime import quantization

    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "fp32.onnx")
        result = Path(folder, "int8.onnx")
        onnx.save(model, source)
        quantization.quantize_static(
            source,
            result,
            _ProbeReader(probes),
            op_types_to_quantize=["Conv", "Add", "MaxPool", "Relu"],
            per_channel=True,
            reduce_range=True,  # 7-bit weights cannot saturate on a CPU without VNNI.
            activation_type=quantization.QuantType.QUInt8,
            calibration_providers=["CPUExecutionProvider"],
        )
        return result.read_bytes()
