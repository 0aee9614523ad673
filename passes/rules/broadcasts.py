"""Leave broadcasting to the ops that do it anyway."""

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT32, INT64
from graphcert.passes.analysis.pointwise import BROADCASTING, POINTWISE, tensor_operands
from graphcert.passes.analysis.reshaping import RESHAPES, reshaped
from graphcert.passes.rule import Replacement, rule
from graphcert.passes.value import Value, build, integers

_MAX_REPEATED = 1024


def _unexpanded(x: Value) -> Value | None:
    """What `x` is a broadcast of."""
    if x.op == "ConstantOfShape":
        value = x.attr("value")
        return x.constant(np.zeros((), FLOAT32) if value is None else value.array.reshape(()))
    only_leading_ones = x.op in RESHAPES and x.shape == (1,) * (x.rank - x.args[0].rank) + x.args[0].shape
    return x.args[0] if x.op == "Expand" or only_leading_ones else None


def _never_zero(x: Value) -> bool:
    source = _unexpanded(x) or x
    return source.is_constant and bool(source.array.all())


@rule(
    "Expand(x, _) | Tile(x, _)",
    example="(float[N,4] x) => (float[N,4] y) <int64[2] t = {1, 4}> { e = Expand(x, t) y = Abs(e) }",
)
def expand_nothing(root: Value, x: Value) -> Replacement:
    """An Expand or Tile that repeats nothing -> its input, with any new leading axes."""
    return reshaped(root, x, root.shape) if (1,) * (root.rank - x.rank) + x.shape == root.shape else None


@rule(
    "Expand(inner, target)",
    example="""(float[1,1] x) => (float[3,4] y) <int64[2] a = {1, 4}, int64[2] b = {3, 4}>
        { e = Expand(x, a) y = Expand(e, b) }""",
)
def merge_expands(root: Value, inner: Value, target: Value) -> Replacement:
    """A broadcast, then an Expand -> the Expand, where its target alone gives the shape."""
    source = None if inner.op == "ConstantOfShape" else _unexpanded(inner)
    if source is None:
        return None
    expanded = build("Expand", source, target)
    return expanded if expanded.shape == root.shape else None


@rule(
    " | ".join(f"{op}(...)" for op in sorted(BROADCASTING)),
    example="(float[N,4] x, float[4] b) => (float[N,4] y) { s = Shape(x) e = Expand(b, s) y = Add(x, e) }",
)
def implicit_broadcast(root: Value) -> Replacement:
    """An operand is not expanded, or filled with a constant, where the op broadcasts it to the same result."""
    for slot, arg in enumerate(root.args):
        source = _unexpanded(arg)
        if source is not None and (unexpanded := root.with_operands({slot: source})[0]).shape == root.shape:
            return unexpanded
    return None


@rule(
    " | ".join(f"{op}(...)" for op in sorted(POINTWISE)),
    example="(float[4] x) => (float[3,4] y) <int64[2] t = {3, 4}> { e = Expand(x, t) y = Exp(e) }",
)
def expand_last(root: Value) -> Replacement:
    """An elementwise op moves before the Expand of its operand, which then often meets an op that broadcasts."""
    # Runtimes lack an Expand for bfloat16 and the narrower types.
    if root.dtype.type.__module__ != "numpy":
        return None
    # An empty result hides a division by 0, which is an error in integers.
    if root.op in ("Div", "Mod") and dtypes.is_integer(root.dtype) and not _never_zero(root.args[1]):
        return None
    for slot, arg in enumerate(tensor_operands(root)):
        if arg.op == "Expand" and not arg.is_shared:
            source, target = arg.args
            expanded = build("Expand", root.with_operands({slot: source})[0], target)
            if expanded.shape == root.shape:
                return expanded
    return None


@rule(
    "MatMul(_, _)",
    example="""(float[B,3,4] x, float[4,5] w) => (float[B,3,5] y) <int64[2] matrix = {4, 5}>
        { b = Shape<end=1>(x) t = Concat<axis=0>(b, matrix) e = Expand(w, t) y = MatMul(x, e) }""",
)
def implicit_batch_broadcast(root: Value) -> Replacement:
    """A matrix is not expanded over batch dims that the other operand has."""
    for slot, arg in enumerate(root.args):
        source = arg.args[0] if arg.op == "Expand" else None
        if source is not None and source.rank >= 2 and source.shape[-2:] == arg.shape[-2:]:
            unexpanded = root.with_operands({slot: source})[0]
            if unexpanded.shape == root.shape:
                return unexpanded
    return None


@rule(
    "Reshape((spread := Expand(spaced, _)), _)",
    example="""(float[B,2,S] x) => (float[B,6,S] y) <int64[1] at = {2}, int64[4] t = {1, 1, 3, 1}>
        { u = Unsqueeze(x, at) e = Expand(u, t) b = Shape<end=1>(x) s = Shape<start=2>(x)
          six = Constant<value_ints=[6]>() r = Concat<axis=0>(b, six, s) y = Reshape<allowzero=1>(e, r) }""",
)
def repeat_by_gather(root: Value, spread: Value, spaced: Value) -> Replacement:
    """Unsqueeze, Expand, Reshape that repeat each slice of a fixed axis, as for grouped attention heads -> Gather."""
    if spread.is_shared or spaced.op not in ("Unsqueeze", "Reshape", "Transpose") or spread.rank != spaced.rank:
        return None
    for axis in range(spaced.rank - 2):  # Along the last axis, Gather would copy one element at a time.
        head, tail = spaced.shape[: axis + 1], spaced.shape[axis + 2 :]
        if spaced.shape == (*head, 1, *tail) and spread.shape == (*head, spread.shape[axis + 1], *tail):
            size, count = integers(spread.shape[axis : axis + 2])
            if root.shape == (*head[:-1], size * count, *tail) and size * count <= _MAX_REPEATED:
                is_spacing = spaced.op != "Transpose" and spaced.args[0].shape == (*head, *tail)
                x = spaced.args[0] if is_spacing else build("Squeeze", spaced, axes=[axis + 1])  # It joins the views.
                return build("Gather", x, np.repeat(np.arange(size, dtype=INT64), count), axis=axis)
    return None
