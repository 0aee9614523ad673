"""Deliberate rounding: a huge shift that is added and taken off again, as in `(x + 1.5 * 2**23) - 1.5 * 2**23`.

Over the reals that does nothing. In floats it drops the low half of the bits or more, and that is why it was written.
In between, the sum may be scaled, negated, clamped or cast, and the shift may come off in parts. A large offset that is
only nearly undone, as in `(x + 5000) - 4990`, is no such idiom unless it leaves next to no fraction.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT64, Array, DType
from graphcert.graph.ir import Graph, Names, Node
from graphcert.graph.traversal import reached
from graphcert.ops.analysis import Analyzer
from graphcert.ops.flow import Flow, Point, flow_of, names

_NEARLY = 1 / 8
"""The share of a shift that may stay, as when it also adds a zero point."""


@dataclass(frozen=True)
class Shift:
    """`start` is the sum that rounds. `span` has the values from there up to the one that is shifted back."""

    start: Point
    span: set[str]


class _Shifted(NamedTuple):
    """A value that is `scale` times the sum that rounded, plus other things, and that has `left` times the shift."""

    scale: float
    left: float


def shifts(flow: Flow) -> Iterator[Shift]:
    for point in flow.points:
        for x, shift, sign in _sums(point):
            bits = dtypes.float_format(point.tensor.dtype)[0]
            if x.numbers is None and (size := _size(shift)) >= 2.0 ** (bits // 2):
                shifted = _followed(point, shift, sign)
                slack = _NEARLY if size >= 2.0 ** (bits - bits // 4) else 0
                ends = [end for end, (scale, left) in shifted.items() if abs(left) <= slack * abs(scale)]
                if ends:
                    yield Shift(point, _span(set(shifted), ends))


def _span(shifted: set[Point], ends: Sequence[Point]) -> set[str]:
    between = reached(ends, lambda point: shifted.intersection(point.args))
    return names(between) | {name for end in ends if end.node for name in end.node.outputs if name}


def with_rounding_stated(graph: Graph) -> Graph:
    """The same graph, but each shift is added in float64 and then cast back. Exact mode, too, rounds at a Cast."""
    flow = flow_of(graph, Analyzer())
    starts = (shift.start for shift in shifts(flow))
    nodes = {start.node for start in starts if start.node and start.tensor.dtype != FLOAT64}
    fresh = Names.of(graph).fresh

    def cast(source: str, result: str, dtype: DType, like: Node) -> Node:
        return Node("Cast", (source,), (result,), max(like.opset, 6), attrs={"to": dtypes.to_onnx(dtype)})

    def widened(node: Node) -> Iterator[Node]:
        wide = {name: fresh(name) for name in (*node.inputs, *node.outputs) if name and flow.values[name].is_float}
        yield from (cast(name, wide[name], FLOAT64, node) for name in dict.fromkeys(node.inputs) if name in wide)
        inputs, outputs = (tuple(wide.get(name, name) for name in side) for side in (node.inputs, node.outputs))
        yield replace(node, inputs=inputs, outputs=outputs, name=node.label)
        for name in filter(wide.__contains__, node.outputs):
            yield cast(wide[name], name, flow.values[name].tensor.dtype, node)

    def restated(inner: Graph) -> Graph:
        if nodes.isdisjoint(inner.all_nodes()):
            return inner
        parts = (widened(node) if node in nodes else [node.map_subgraphs(restated)] for node in inner.nodes)
        return replace(inner, nodes=tuple(node for part in parts for node in part))

    return restated(graph)


def _sums(point: Point) -> list[tuple[Point, Point, int]]:
    """Each way to read the point as `x` or `-x`, plus `sign * shift`."""
    if not point.is_float or point.function not in ("add", "sub"):
        return []
    a, b = point.args
    return [(a, b, 1), (b, a, 1)] if point.function == "add" else [(a, b, -1), (b, a, 1)]


def _amount(point: Point) -> float | None:
    """The largest element of a constant, with its sign."""
    numbers = point.numbers
    if numbers is not None:
        return float(numbers.flat[_magnitudes(numbers).argmax()]) if numbers.size else None
    source = point.source
    amounts = [_amount(arg) for arg in source.args] if source.function in ("neg", "mul") else [None]
    if None in amounts:
        return None
    return float(np.prod(np.array(amounts))) * (-1 if source.function == "neg" else 1)


def _magnitudes(numbers: Array) -> Array:
    """In the same order. NumPy is slow on floats of 16 bits, whose bits without the sign serve as well."""
    is_narrow = dtypes.is_float(numbers.dtype) and numbers.itemsize == 2
    return np.asarray(numbers.view(np.uint16) & 0x7FFF if is_narrow else np.abs(numbers))


def _size(shift: Point) -> float:
    """That of a constant, or of one that is scaled or chosen by data, as in `Sign(x) * 2**23`. Otherwise 0."""
    source = shift.source
    parts = [shift, *(source.args if source.function == "mul" and _amount(shift) is None else source.moved)]
    return max((abs(amount) for amount in map(_amount, parts) if amount and abs(amount) < np.inf), default=0)


def _followed(start: Point, shift: Point, sign: int) -> dict[Point, _Shifted]:
    """The values that follow linearly from a sum, for as long as much of the shift is left in them."""
    shifted = {start: _Shifted(1, sign)}

    def onward(point: Point) -> Iterator[Point]:
        for user in point.users if shifted[point].left else ():
            if user not in shifted and (after := _through(user, point, shifted[point], shift)):
                shifted[user] = after
                yield user

    reached([start], onward)
    return shifted


def _through(user: Point, point: Point, before: _Shifted, shift: Point) -> _Shifted | None:
    scale, left = before
    if point in user.copied or user.function in ("max", "min"):
        return before
    if user.function == "neg":
        return _Shifted(-scale, -left)
    if user.function not in ("add", "sub", "mul", "div"):
        return None
    is_first = user.args[0] is point
    other = user.args[is_first]
    amount, whole = _amount(other), _amount(shift)
    if user.function in ("mul", "div"):
        if not amount or (user.function == "div" and not is_first):
            return None
        factor = amount if user.function == "mul" else 1 / amount
        return _Shifted(scale * factor, left * factor)
    added = float(other.source is shift.source) if amount is None or not whole else amount / whole
    if user.function == "add":
        return _Shifted(scale, left + added)
    return _Shifted(scale, left - added) if is_first else _Shifted(-scale, added - left)
