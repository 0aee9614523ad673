"""Compose chains of Reshape, Transpose, Squeeze, Unsqueeze and Flatten."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from graphcert.graph.dims import Shape
from graphcert.passes.analysis.filled import where_filled
from graphcert.passes.analysis.layouts import Layout
from graphcert.passes.analysis.pointwise import BROADCASTING, POINTWISE
from graphcert.passes.analysis.reordering import permutation, transposed
from graphcert.passes.analysis.reshaping import RESHAPES, reshaped
from graphcert.passes.rule import Replacement, rule
from graphcert.passes.value import Unknown, Value

_VIEWS = RESHAPES | {"Transpose"}
_MAX_CHAIN = 8
_MOST_VIEWS = 3
_MAX_RANK = 6  # Many runtimes transpose no more axes than this.

_Way: TypeAlias = tuple[Shape, list[int]]
"""A shape to give a value, and then an order of its axes. A last reshape follows if it must."""


@rule(
    " | ".join(f"{op}(...)" for op in sorted(_VIEWS)),
    example="""(float[2,3,S,8] x) => (float[2,3,8,S] y) <int64[3] flat = {6, -1, 8}, int64[4] back = {2, 3, 8, -1}>
        { a = Reshape(x, flat) t = Transpose<perm=[0, 2, 1]>(a) y = Reshape(t, back) }""",
)
def compose_views(root: Value) -> Replacement:
    """A chain of views -> nothing, one reshape, one Transpose, or at most a Transpose between two reshapes."""
    chain = [root]
    while chain[-1].op in _VIEWS and len(chain) <= _MAX_CHAIN:
        chain.append(Value(root.scope, chain[-1].node.inputs[0]))
    if chain[-1].op == "Expand" and len(chain) > 2 and chain[-2].op == "Reshape" and chain[-2].rank < chain[-1].rank:
        chain.pop()  # That pair repeats slices, and may yet become a Gather.
    candidates = []
    for length in range(len(chain) - 1, 0, -1):
        if length == 1 and root.shape != chain[1].shape:  # A single view can only turn out to be none.
            continue
        source = chain[length]
        # Nodes on a value that nothing else uses are all new, so they must be fewer than those that go.
        most = _MOST_VIEWS if source.is_shared else max(root.saving(source) - 1, 1)
        for shape, order in _ways(chain[: length + 1]):
            try:
                moved = tuple(shape[axis] for axis in order)
                if (shape != source.shape) + (order != sorted(order)) + (moved != root.shape) <= most:
                    view = transposed(reshaped(root, source, shape), order)
                    candidates.append((length, reshaped(root, view, root.shape)))
            except Unknown:
                continue
    length, best = max(candidates, key=lambda item: root.saving(item[1]), default=(0, root))
    # Skipping a view that others share saves nothing now, but frees it once they have all done so.
    skips = length > 1 and best.op in _VIEWS and best.node.inputs[0] == chain[length].name
    adds_transpose = best.op == "Transpose" and root.op != "Transpose"
    if not length or root.saving(best) < (0 if skips and not adds_transpose else 1):
        return None
    root.scope.seen.update(link.node for link in chain[:length])
    return best


def _ways(chain: list[Value]) -> Sequence[_Way]:
    """Ways to compute the first value of the chain from its last."""
    root, source = chain[0], chain[-1]
    if all(link.op != "Transpose" for link in chain[:-1]):
        return [(root.shape, list(range(root.rank)))]
    try:
        steps = [(None, permutation(y)) if y.op == "Transpose" else (y.shape, None) for y in chain[-2::-1]]
        return _ways_with_transposes(source.shape, tuple(steps), root.shape)
    except Unknown:
        return []


@lru_cache(1 << 10)
def _ways_with_transposes(
    start: Shape, steps: tuple[tuple[Shape | None, tuple[int, ...] | None], ...], end: Shape
) -> Sequence[_Way]:
    """Each step is a new shape or else an order of the axes. Every layer of a model asks the same."""
    layout = Layout.of(start)
    for new_shape, new_order in steps:
        if new_order is not None:
            layout = layout.transposed(list(new_order))
        else:  # If the source is empty, any way that ends in the right shape will do.
            layout = layout.reshaped(where_filled(new_shape or (), start))
    shape, order = layout.permutation()
    ways: list[_Way] = [(end, list(range(len(end))))] if order == sorted(order) else []
    if (first := layout.grouping(start, of_source=True)) is not None:
        ways.append((start, first))
    if (last := layout.grouping(end, of_source=False)) is not None:
        ways.append((tuple(end[i] for i in np.argsort(last)), last))
    return [*ways, (shape, order)] if len(order) <= _MAX_RANK else ways


@rule(
    "Reshape(y, _) | Squeeze(y, ...) | Unsqueeze(y, ...) | Flatten(y)",
    example="""(float[N,4] x) => (float[N,4] y) <int64[1] at = {1}, float two = {2}>
        { u = Unsqueeze(x, at) e = Exp(u) m = Mul(e, two) y = Squeeze(m, at) }""",
)
def reshape_through_pointwise(root: Value, y: Value) -> Replacement:
    """Two reshapes with elementwise ops of one value in between -> one, or none."""
    steps: list[tuple[Value, int]] = []
    while y.op in POINTWISE and not y.is_shared and len(steps) < _MAX_CHAIN:
        tensors = [slot for slot, name in enumerate(y.node.inputs) if name and Value(y.scope, name).shape != ()]
        if len(tensors) != 1:
            return None
        steps.append((y, tensors[0]))
        y = y.args[tensors[0]]
    if not steps or y.op not in RESHAPES:
        return None
    rebuilt = y.args[0]
    for step, slot in reversed(steps):
        rebuilt = step.with_operands({slot: rebuilt})[0]
    return root.smallest(reshaped(root, rebuilt, root.shape))


@rule(
    "Unsqueeze(...) | Reshape(...)",
    example="""(float[N,4] x) => (float[N,1] y) <int64[1] last = {1}>
        { s = ReduceSum<keepdims=0>(x, last) y = Unsqueeze(s, last) }""",
)
def keep_reduced_dims(root: Value) -> Replacement:
    """A reduction, then a reshape that puts its axes back -> the reduction with keepdims."""
    y = root.args[0]
    if not y.op.startswith(("Reduce", "ArgM")) or y.is_shared or y.attr("keepdims"):
        return None
    with_axes = y.rebuilt(*y.args, keepdims=1)
    return with_axes if with_axes.shape == root.shape else None


@rule(
    " | ".join(f"{op}(...)" for op in sorted(BROADCASTING | {"GatherElements"})),
    example="""(float[B,S] a, float[B,S] b) => (float[B,S] y) <int64[1] rest = {-1}>
        { s = Shape<start=1>(a) t = Concat<axis=0>(rest, s) r = Reshape<allowzero=1>(a, t) y = Add(r, b) }""",
)
def reshape_only_when_empty(root: Value) -> Replacement:
    """A Reshape that can change only an empty shape goes, where the shape of a later result does not depend on it."""
    for slot, name in enumerate(root.node.inputs[: 1 if root.op == "GatherElements" else None]):
        if (operand := _unreshaped_where_filled(Value(root.scope, name))) is not None:
            result = root.with_operands({slot: operand})[0]
            needs = root.scope.workshop.analyzer.infer(result.node, root.scope.types).requirements
            if result.shape == root.shape and (root.op == "GatherElements" or not needs):
                return root.smallest(result)
    return None


def _unreshaped_where_filled(y: Value) -> Value | None:
    """`y` without such a Reshape, which may stand behind a Cast or be the indices of a Gather."""
    if y.op in ("Cast", "Gather") and not y.is_shared:
        inner = _unreshaped_where_filled(Value(y.scope, y.node.inputs[-1]))
        return y.rebuilt(*y.args[:-1], inner) if inner is not None else None
    if y.op != "Reshape":
        return None
    x = Value(y.scope, y.node.inputs[0])
    return y.args[0] if x.rank == y.rank and where_filled(y.shape, x.shape) == x.shape else None
