"""Integer tensors that are linear in their own positions, as the index grids of attention masks are."""

from collections.abc import Mapping
from dataclasses import dataclass

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import INT64
from graphcert.passes.analysis.reshaping import RESHAPES
from graphcert.passes.value import Unknown, Value

_MAX_DEPTH = 12


@dataclass(frozen=True)
class Linear:
    """`offset`, plus for some axes the position along it times a step. Axes count from the back, as -1, -2, ...

    Each axis also has the Range that its positions came from.
    """

    offset: Dim
    axes: Mapping[int, tuple[Dim, Value]]

    def least(self) -> Dim:
        if not all(dims.at_most(0, step) for step, _ in self.axes.values()):
            raise Unknown
        return self.offset


def linear(x: Value, depth: int = _MAX_DEPTH) -> Linear:
    """The rule does not apply if `x` is not of this form."""
    if x.dtype != INT64 or not depth:
        raise Unknown
    if x.type.elements is not None and len(x.dims) == 1 and x.op != "Range":
        if any(s.low < 0 or s.high > dims.MAX_DIM for s in dims.symbols(*x.dims)):  # Data may wrap.
            raise Unknown
        return Linear(x.dims[0], {})
    if x.op == "Range" and x.args[2].dims == (1,):
        return Linear(linear(x.args[0], depth - 1).offset, {-1: (1, x)})
    if x.op == "Expand":
        return _broadcast(x.args[0], x, depth)
    if x.op in RESHAPES:
        source = x.args[0]
        old, new = ([i - v.rank for i, dim in enumerate(v.shape) if dim != 1] for v in (source, x))
        if [source.shape[i] for i in old] == [x.shape[i] for i in new]:
            inner, moved = linear(source, depth - 1), dict(zip(old, new))
            return Linear(inner.offset, {moved[axis]: term for axis, term in inner.axes.items() if axis in moved})
    if x.op in ("Add", "Mul"):
        a, b = sorted((_broadcast(arg, x, depth) for arg in x.args), key=lambda side: len(side.axes))
        if x.op == "Add" and not a.axes.keys() & b.axes.keys():
            return _unwrapped(Linear(a.offset + b.offset, {**a.axes, **b.axes}))
        if x.op == "Mul" and not a.axes:
            axes = {axis: (step * a.offset, positions) for axis, (step, positions) in b.axes.items()}
            return _unwrapped(Linear(a.offset * b.offset, axes))
    raise Unknown


def _unwrapped(pattern: Linear) -> Linear:
    """The form holds only while no element passes the ends of int64."""
    terms = [pattern.offset, *(step * positions.shape[0] for step, positions in pattern.axes.values())]
    if sum(max(map(abs, dims.bounds(term))) for term in terms) > dtypes.integer_range(INT64)[1]:
        raise Unknown
    return pattern


def _broadcast(operand: Value, result: Value, depth: int) -> Linear:
    """An axis that counts must be the result's own, and not one that may be repeated."""
    inner = linear(operand, depth - 1)
    axes = {axis: term for axis, term in inner.axes.items() if operand.shape[axis] != 1}
    if any(operand.shape[axis] != result.shape[axis] for axis in axes):
        raise Unknown
    return Linear(inner.offset, axes)
