"""Replaces the steps of each ViT attention with one fused operator, which copies far less."""

from typing import Any

import onnx
import onnx_ir as ir
from onnxscript.rewriter import pattern, rewrite

from geoshot.model.graphs.cache import Precision

CONTRIB = "com.microsoft"
_OPSET_WITH_ATTENTION = 23
_SWAP_HEADS_AND_TOKENS = [0, 2, 1, 3]


def fuse_attention(graph: bytes, precision: Precision) -> bytes:
    """A graph with no such attention comes back as it is.

    int8 gets ONNX's own operator, the quicker on the CPU. fp16 gets ONNX Runtime's, which has flash attention on CUDA.
    """

    def fused(op: Any, packed: ir.Value, by_head: ir.Value, scale: ir.Value, **_: ir.Value) -> Any:
        heads = _constant(by_head)[2] // 3
        parts = op.Split(packed, axis=-1, num_outputs=3, _outputs=3)
        if precision == "int8":
            return op.Attention(*parts, q_num_heads=heads, kv_num_heads=heads, scale=_constant(scale))
        return op.MultiHeadAttention(*parts, num_heads=heads, scale=_constant(scale), _domain=CONTRIB)

    model = rewrite(ir.from_proto(onnx.load_from_string(graph)), [pattern.RewriteRule(_attention, fused)])
    if any(node.op_type == "Attention" for node in model.graph):
        model.opset_imports[""] = _OPSET_WITH_ATTENTION
    result: bytes = ir.to_proto(model).SerializeToString()
    return result


def _attention(op: Any, packed: Any, by_head: Any, scale: Any, by_token: Any) -> Any:
    """What `vit._attend` exports to, between its two linear layers."""
    heads = op.Transpose(op.Reshape(packed, by_head), perm=_SWAP_HEADS_AND_TOKENS)
    query, key, value = op.Split(heads, axis=1, _outputs=3)
    logits = op.MatMul(query, op.Transpose(key, perm=[0, 1, 3, 2]))
    weights = op.Softmax(op.Mul(logits, scale), axis=-1)
    mixed = op.MatMul(weights, value)
    return op.Reshape(op.Transpose(mixed, perm=_SWAP_HEADS_AND_TOKENS), by_token)


def _constant(value: ir.Value) -> Any:
    assert value.const_value is not None
    return value.const_value.numpy().tolist()
