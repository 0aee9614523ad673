"""What holds of the first or the last element of each row, which is how a mask is known not to hide a whole row.

A mask that is padded on the right starts with a 1, and one that is padded on the left ends with one. Positions start
at 0, so a causal mask shows its first key too. Such an *edge* is followed through views and elementwise work. In a
reduction along its axis it is a witness: the sum of a mask is then at least 1, and the greatest score is finite.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TypeAlias

from graphcert.graph import dims
from graphcert.graph.dims import Shape
from graphcert.graph.domain import MaskKind
from graphcert.graph.dtypes import DType
from graphcert.graph.ranges import Range
from graphcert.ops import prim
from graphcert.ops.tensor import Tensor
from graphcert.verify.ranges.bounds import Bounds, Edge, Witness, between, rounded
from graphcert.verify.ranges.pointwise import Rule

Edges: TypeAlias = Mapping[Edge, Range]


def of_mask(kind: MaskKind, rank: int) -> Edges:
    """The other kinds say nothing of an edge that they do not say of all elements."""
    if not rank or kind not in ("right", "left"):
        return {}
    return {Edge(rank - 1, 0 if kind == "right" else -1): Range(1.0, 1.0)}


def through_map(x: Tensor, rule: Rule, args: list[Bounds], plain: Bounds) -> Bounds:
    """The `plain` bounds of an elementwise result, with those edges of its operands at which it is narrower."""
    shifts = [x.rank - arg.rank for arg in x.args]
    edges = {}
    for axis, place in {(axis + shift, place) for arg, shift in zip(args, shifts) for axis, place in arg.edges}:
        there = rule([_at(arg, Edge(axis - shift, place)) for arg, shift in zip(args, shifts)])
        if not there.nan and (there.range.low > plain.range.low or there.range.high < plain.range.high):
            edges[Edge(axis, place)] = there.range
    return replace(plain, edges=edges) if edges else plain


def _at(x: Bounds, edge: Edge) -> Bounds:
    return between(*x.edges[edge]) if edge in x.edges else between(*x.range, x.nan)


def after_rounding(x: Bounds, dtype: DType) -> Edges:
    return {edge: rounded(between(*ends), dtype).range for edge, ends in x.edges.items()}


def through_view(x: Tensor, args: list[Bounds]) -> Edges:
    """The edges that a primitive which only moves elements leaves at the ends of its rows."""
    if isinstance(x.prim, prim.Concat):
        return _joined(x, x.prim.axis, args)
    if len(args) != 1:
        return {}
    moved = ((_moved(x, edge), edge.place, ends) for edge, ends in args[0].edges.items())
    return {Edge(axis, place): ends for axis, place, ends in moved if axis is not None}


def _moved(x: Tensor, edge: Edge) -> int | None:
    """The axis along which these elements are still first or last, if there is one."""
    old = x.args[0].shape
    match x.prim:
        case prim.Reshape():
            return _same_axis(old, edge.axis, x.shape)
        case prim.Transpose(order):
            return order.index(edge.axis)
        case prim.Broadcast():
            return edge.axis + x.rank - len(old)
        case prim.Strided(axis, start, step):
            end = (start, 0) if edge.place == 0 else (start + (x.shape[axis] - 1) * step, old[axis] - 1)
            return edge.axis if axis != edge.axis or end[0] == end[1] else None
    return None


def _same_axis(old: Shape, axis: int, new: Shape) -> int | None:
    """Two axes have the same rows if they are as long, and their elements are as far apart."""
    stride = dims.product(old[axis + 1 :])
    return next((i for i, dim in enumerate(new) if dim == old[axis] and dims.product(new[i + 1 :]) == stride), None)


def _joined(x: Tensor, axis: int, parts: list[Bounds]) -> Edges:
    """The first part gives the first elements and the last part the last, unless it may be empty."""
    if not any(edge.axis == axis for part in parts for edge in part.edges):
        return {}
    ends = {edge: _at(parts[edge.place], edge) for edge in (Edge(axis, 0), Edge(axis, -1))}
    return {edge: end.range for edge, end in ends.items() if not end.nan and _has_elements(x.args[edge.place], axis)}


def _has_elements(x: Tensor, axis: int) -> bool:
    return dims.bounds(x.shape[axis])[0] > 0


def witnesses(x: Tensor, axes: tuple[int, ...], terms: Bounds) -> Iterator[Witness]:
    """Those that the edges of its `terms` give the reduction `x`."""
    for edge, ends in terms.edges.items():
        if edge.axis in axes and all(_has_elements(x.args[0], axis) for axis in axes):
            yield Witness(between(*ends, rank=x.args[0].rank))
