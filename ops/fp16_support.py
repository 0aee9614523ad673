"""What a conversion to fp16 must know of an op, and no trace shows: its types, and what onnxruntime does.

Tests hold each table to onnxruntime.
"""

from collections.abc import Callable, Mapping

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import BFLOAT16, FLOAT16, DType
from graphcert.graph.ir import Node, Weight, schema

_FLOAT32_ONLY: Mapping[str, Callable[[Node], bool]] = {
    "EyeLike": lambda node: True,
    "ScatterElements": lambda node: node.attr("reduction") in ("add", "mul"),
    "ScatterND": lambda node: node.attr("reduction") in ("add", "mul", "max", "min"),
    "ai.onnx.ml.TreeEnsemble": lambda node: True,
}
"""Where onnxruntime has no fp16 kernel it casts to float32 by itself, so the table is short."""

_AS_THEY_ARE = frozenset(
    """SequenceConstruct SequenceInsert SplitToSequence Optional MeanVarianceNormalization AffineGrid BitCast
    MelWeightMatrix""".split()
)
"""What a container holds keeps its type. Two more are defined by functions that take only float32, and two have a
result whose type does not follow their operands'."""

_MICROSOFT_WITH_BFLOAT16 = """Attention BiasGelu FastGelu FusedMatMul GatherBlockQuantized Gelu GroupQueryAttention
    MatMulNBits MoE MultiHeadAttention QuickGelu RotaryEmbedding SkipLayerNormalization
    SkipSimplifiedLayerNormalization""".split()
_MICROSOFT_WITHOUT = """BiasAdd BiasSoftmax BiasSplitGelu EmbedLayerNormalization FusedConv FusedGemm GroupNorm
    SkipGroupNorm""".split()
_ONNXRUNTIME_HALVES: Mapping[str, tuple[DType, ...]] = {
    **dict.fromkeys(("LayerNormalization", "SimplifiedLayerNormalization"), (FLOAT16, BFLOAT16)),
    **{f"com.microsoft.{op}": (FLOAT16, BFLOAT16) for op in _MICROSOFT_WITH_BFLOAT16},
    **{f"com.microsoft.{op}": (FLOAT16,) for op in _MICROSOFT_WITHOUT},
}
"""The 16-bit floats that onnxruntime's own ops take, for which onnx has no schema. Those that quantize are left out."""

_FLOAT32_SLOTS = {"com.microsoft.GroupQueryAttention": (12, 13)}
"""The scales of a quantized cache."""

_STATISTICS = {
    **dict.fromkeys(("LayerNormalization", "SimplifiedLayerNormalization"), slice(1, None)),
    "com.microsoft.SkipLayerNormalization": slice(1, 3),
    "com.microsoft.SkipSimplifiedLayerNormalization": slice(1, 3),
}

_CANCELLING = frozenset({"GroupNormalization", "MeanVarianceNormalization"})


def takes_either_float(node: Node, slot: int) -> bool:
    """Whether that operand may be fp16 as well as float32, by the standard and in onnxruntime on a CPU."""
    if node.subgraphs or node.op in _AS_THEY_ARE or (node.kind in _FLOAT32_ONLY and _FLOAT32_ONLY[node.kind](node)):
        return False
    rules = schema(node.op, node.opset, node.domain)
    if rules is None:
        return node.kind in _ONNXRUNTIME_HALVES and slot not in _FLOAT32_SLOTS.get(node.kind, ())
    formal = rules.inputs[min(slot, len(rules.inputs) - 1)] if rules.inputs else None
    return formal is not None and {"tensor(float16)", "tensor(float)"} <= set(formal.types)


def lacks_type(node: Node, half: DType) -> bool:
    """Whether the op takes or gives fp16 somewhere, but not this 16-bit float. Conv has bfloat16 only from opset 22."""
    rules = schema(node.op, node.opset, node.domain)
    if rules is None:
        return half not in _ONNXRUNTIME_HALVES.get(node.kind, (half,))
    formals = (formal.types for formal in (*rules.inputs, *rules.outputs))
    return any("tensor(float16)" in types and f"tensor({half})" not in types for types in formals)


def attributes_for(node: Node, dtype: DType, *, like_operand: bool) -> Mapping[str, object] | None:
    """Those with which it makes floats of this type. None if its operands alone decide the type.

    With `like_operand` an operand has that type too, so an `output_dtype` is needless, and is dropped. onnxruntime
    moves a lone fp16 node to float32 without changing that attribute, and then cannot load what it has made.
    """
    if node.kind == "Cast":
        return {**node.attrs, "to": dtypes.to_onnx(dtype)}
    if node.kind == "ConstantOfShape":
        value = node.attrs["value"].array if "value" in node.attrs else np.zeros(1)
        return {"value": Weight(value.astype(dtype))}
    if like_operand and "output_dtype" in node.attrs:
        return {name: value for name, value in node.attrs.items() if name != "output_dtype"}
    stated = {name: dtypes.to_onnx(dtype) for name in ("dtype", "output_dtype") if node.attrs.get(name)}
    return {**node.attrs, **stated} if stated else None


def statistics(node: Node) -> list[str]:
    """The results that have the type of its insides, whatever type its operands have."""
    return list(filter(None, node.outputs[_STATISTICS.get(node.kind, slice(0))]))


def fails_when_flat(node: Node) -> bool:
    """Whether onnxruntime may give NaN where the elements that the node normalizes are all about equal.

    The standard's bodies for these ops take the variance as `E[x^2] - E[x]^2`, which rounding can make negative. That
    happens in float32 too, but fp16 makes near elements equal, and moves the levels at which it does.
    """
    return node.kind in _CANCELLING
