"""Settle ahead of time what follows from shapes, and compute the rest once."""

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.dtypes import INT64
from graphcert.ops.registry import is_pure
from graphcert.passes.analysis.filled import where_filled
from graphcert.passes.analysis.reshaping import by_computed_target, by_constant_target
from graphcert.passes.analysis.shape_values import shape_scalar, shape_vector
from graphcert.passes.rule import Replacement, rule
from graphcert.passes.value import Value, build, integers


@rule(
    "_",
    example="""(float[batch,128,512] x) => (int64[2] y) <int64[1] from = {1}, int64[1] to = {3}>
        { s = Shape(x) y = Slice(s, from, to) }""",
)
def static_shape_value(root: Value) -> Replacement:
    """Shape, Size, and all that is computed from them, become constants where the dims that they use are fixed."""
    entries = integers(root.dims)
    if len(root.outputs) > 1 or all(arg.is_constant for arg in root.args):
        return None
    return np.array(entries, root.dtype).reshape(integers(root.shape))


@rule(
    "_",
    example="""(float[B,S] x) => (int64[2] a, int64[2] b) { a = Shape(x) e = Exp(x) b = Shape(e) }""",
)
def same_shape_value(root: Value) -> Replacement:
    """A value that is known to equal an earlier one is replaced by it, so that equal dims are computed once."""
    if root.type.elements is None or dtypes.is_float(root.dtype) or len(root.outputs) > 1:
        return None
    return next((Value(root.scope, name) for name in root.scope.earlier(root.type)), None)


@rule(
    "_",
    example="""(float[B,S,8] x) => (int64[2] y) <int64 i = {0}, int64 j = {1}, int64[1] front = {0}>
        { s = Shape(x) b = Gather(s, i) n = Gather(s, j) bs = Unsqueeze(b, front) ns = Unsqueeze(n, front)
          y = Concat<axis=0>(ns, bs) }""",
)
def rebuild_shape_value(root: Value) -> Replacement:
    """A vector or scalar of dims is built anew from the oldest values that hold them, where that takes fewer nodes."""
    entries = root.dims
    if root.dtype != INT64 or root.rank > 1 or dims.static(entries) is not None or not is_pure(root.node):
        return None
    if len(root.outputs) > 1:
        return None
    rewritten = shape_vector(root, entries) if root.rank else shape_scalar(root, entries[0])
    # A pick from an older vector saves nothing yet, but frees the younger one once all its picks have moved.
    moves = root.op == rewritten.op == "Gather" and rewritten.args[0] != root.args[0] and root.saving(rewritten) == 0
    return rewritten if moves and rewritten.args[0].node not in root.scope.drafts else root.smallest(rewritten)


@rule(
    "Reshape(x, target)",
    example="""(float[B,S,8] x) => (float[B,S,2,4] y) <int64[2] heads = {2, 4}>
        { lead = Shape<end=2>(x) target = Concat<axis=0>(lead, heads) y = Reshape(x, target) }""",
)
def constant_reshape_target(root: Value, x: Value, target: Value) -> Replacement:
    """A computed Reshape target becomes a constant, with 0 and -1 where that is right at size 0 too."""
    if target.is_constant:
        return None
    shape = root.shape
    if dims.at_most(1, dims.product(shape)):  # Then the node runs only where `x` is not empty.
        shape = where_filled(shape, x.shape)
    return by_constant_target(x, shape) or root.smallest(by_computed_target(root, x, shape))


@rule(
    "Expand(x, target)",
    example="""(float[B,1,S] x) => (float[B,4,S] y) <int64[1] four = {4}>
        { b = Shape<end=1>(x) s = Shape<start=2>(x) target = Concat<axis=0>(b, four, s) y = Expand(x, target) }""",
)
def constant_expand_target(root: Value, x: Value, target: Value) -> Replacement:
    """In a computed Expand target, 1 serves for every dim that stays as it is. Often a constant remains."""
    if target.is_constant:
        return None
    old = (1,) * (root.rank - x.rank) + x.shape
    entries = tuple(1 if before == after else after for before, after in zip(old, root.shape))
    expanded = build("Expand", x, shape_vector(root, entries))
    return expanded if dims.static(entries) is not None else root.smallest(expanded)
