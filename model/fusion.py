"""Replaces the steps of each ViT attention with ONNX Runtime's fused operator, which copies far less."""

import onnx
from onnx import helper

CONTRIB = "com.microsoft"


def fuse_attention(graph: bytes, heads: int) -> bytes:
    model = onnx.load_from_string(graph)
    readers = {name: node for node in model.graph.node for name in node.input}
    nodes, packed = [], ""
    for node in model.graph.node:
        if node.op_type == "MatMul" and "/qkv" in node.name:
            after = readers[node.output[0]]
            packed = (after if after.op_type == "Add" else node).output[0]
        elif node.op_type == "MatMul" and "/proj" in node.name and packed:
            *parts, mixed = (f"{node.name}/{part}" for part in ("query", "key", "value", "mixed"))
            nodes += [
                helper.make_node("Split", [packed], parts, f"{mixed}/split", axis=-1, num_outputs=3),
                helper.make_node("MultiHeadAttention", parts, [mixed], mixed, domain=CONTRIB, num_heads=heads),
            ]
            node.input[0], packed = mixed, ""
        nodes.append(node)
    return rebuilt(model, nodes)


def rebuilt(model: onnx.ModelProto, nodes: list[onnx.NodeProto]) -> bytes:
    """The model with those of `nodes` that its outputs need, and with ONNX Runtime's own operators allowed."""
    needed, kept = {output.name for output in model.graph.output}, []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    graph = helper.make_graph(kept[::-1], "trunk", model.graph.input, model.graph.output, model.graph.initializer)
    opsets = [*(opset for opset in model.opset_import if opset.domain != CONTRIB), helper.make_opsetid(CONTRIB, 1)]
    result: bytes = helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version).SerializeToString()
    return result
