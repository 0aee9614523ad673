"""Move the products and biases that feed onnxruntime's fused attention into it."""

from dataclasses import dataclass

import numpy as np

from graphcert.graph import dims
from graphcert.graph.dtypes import Array
from graphcert.passes.attention.heads import columns_of
from graphcert.passes.attention.probe import Probe
from graphcert.passes.rule import Replacement, rule
from graphcert.passes.value import Unknown, Value, build, integers

_KEY_MASK, _BIAS, _PAST = 4, 5, 6
"""Slots of the operands of MultiHeadAttention."""

_LONG = 384
"""From so many queries on, the blockwise kernel that MultiHeadAttention has for unmasked scores is the fastest."""


@dataclass(frozen=True)
class _Projection:
    """`x @ weights + bias`, which the graph takes from the MatMul `product`."""

    product: Value
    x: Value
    weights: Array
    bias: Array


@rule(
    "com.microsoft.MultiHeadAttention(...)",
    example="""(float[B,S,2] x) => (float[B,S,2] y)
        <float[2,2] a = {1, 0, 0.5, 1}, float[2,2] b = {0, 1, 1, 0.5}, float[2,2] c = {1, 2, 3, 4}>
        { q = MatMul(x, a) k = MatMul(x, b) v = MatMul(x, c)
          y = com.microsoft.MultiHeadAttention<num_heads=1>(q, k, v) }""",
    target="onnxruntime",
    guesses=1,
)
def attention_with_projections(root: Value) -> Replacement:
    """MultiHeadAttention of three products of one input -> onnxruntime's Attention, which joins them."""
    operands = _operands(root)
    if len(root.outputs) > 1 or any(operands[_PAST:]) or operands[3] or not all(operands[:3]):
        return None
    is_unmasked = not (operands[_KEY_MASK] or operands[_BIAS] or root.attr("unidirectional"))
    if is_unmasked and dims.at_most(_LONG, root.shape[1]):
        return None
    parts = [_projection(x) for x in operands[:3] if x]
    if len({part.x for part in parts}) > 1 or parts[0].x.shape[:-1] != root.shape[:-1]:
        return None
    widths = [len(part.bias) for part in parts]
    result = build(
        "com.microsoft.Attention",
        parts[0].x,
        np.concatenate([part.weights for part in parts], 1),
        np.concatenate([part.bias for part in parts]),
        operands[_KEY_MASK],
        None,
        operands[_BIAS],
        qkv_hidden_sizes=widths if len(set(widths)) > 1 else None,
        **root.node.attrs,
    )
    # A product that others need too would be computed twice.
    is_alone = root.scope.falling_with(root.node).issuperset(part.product.node for part in parts)
    root.scope.look_through([root.name], {x.name for x in (parts[0].x, *operands[3:]) if x})
    return result if is_alone else None


@rule(
    "com.microsoft.MultiHeadAttention(...)",
    example="""(float[B,S,2] x, float[B,T,2] k, float[B,T,2] v) => (float[B,S,2] y) <float[2] b = {1, 2}>
        { q = Add(x, b) y = com.microsoft.MultiHeadAttention<num_heads=1>(q, k, v) }""",
    target="onnxruntime",
)
def attention_with_biases(root: Value) -> Replacement:
    """Constants that are added to the operands of MultiHeadAttention -> its own bias."""
    operands = _operands(root)
    rows = [x for x in operands[:3] if x and x.rank == 3]
    if len(rows) < 3 or operands[3]:
        return None
    parts = [_unbiased(x) if not x.is_shared else (x, None) for x in rows]
    if all(bias is None for _, bias in parts):
        return None
    biases = [_no_bias(x) if bias is None else bias for x, bias in parts]
    return root.with_operands({**{slot: x for slot, (x, _) in enumerate(parts)}, 3: np.concatenate(biases)})


def _operands(root: Value) -> list[Value | None]:
    names = (*root.node.inputs, *[""] * _PAST)[: max(len(root.node.inputs), _PAST)]
    return [Value(root.scope, name) if name else None for name in names]


def _no_bias(x: Value) -> Array:
    """Adding -0 changes no float."""
    return np.full(integers(x.shape[-1:]), -0.0, x.dtype)


def _unbiased(y: Value) -> tuple[Value, Array | None]:
    """What `y` is without a constant that is added to each of its rows, and that constant."""
    if y.op == "Add":
        operands = [Value(y.scope, name) for name in y.node.inputs]
        for x, bias in (operands, operands[::-1]):
            if bias.is_constant and x.shape == y.shape and bias.shape[-1:] == (bias.array.size,) == y.shape[-1:]:
                return y.args[operands.index(x)], bias.array.ravel()
    return y, None


def _projection(rows: Value) -> _Projection:
    """The rows may be some columns of a wider product."""
    if rows.rank != 3:
        raise Unknown
    *_, last = Probe().links(rows)
    product, bias = _unbiased(last.value)
    columns = columns_of(last, *integers(rows.shape[2:]))
    if product.op != "MatMul" or product.args[1].rank != 2 or columns is None:
        raise Unknown
    x, weights = product.args
    return _Projection(product, x, weights.array[:, columns], (_no_bias(product) if bias is None else bias)[columns])
