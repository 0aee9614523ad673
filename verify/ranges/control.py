"""Bounds across the borders of an If, a Loop and a Scan.

What a loop carries is bounded by an *invariant*: bounds that hold at the start, and that the body provably maps into
themselves. One is guessed by taking the body a few times, and widening what still grows. A value for which that finds
none, such as a running total, could be anything.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.ir import Graph, Node
from graphcert.graph.types import Type, tensor_type
from graphcert.ops import scans
from graphcert.verify.ranges.bounds import Bounds, anything, between, union
from graphcert.verify.ranges.views import rearranged

Trip: TypeAlias = Callable[[Sequence[Bounds]], list[Bounds]]
"""From the bounds of a body's inputs to those of its outputs."""

_WIDENINGS = (1, 4, 16)
"""How many times further out an end is put, in each round in which it has grown."""


def unbounded(type_: Type) -> Bounds:
    stated = tensor_type(type_)
    return anything(stated.dtype, len(stated.shape or ()))


def fitted(x: Bounds, type_: Type) -> Bounds:
    """Plain bounds for a value of this type, whose shape may be known less well than that of `x`."""
    shape, x = tensor_type(type_).shape or (), x.plain()
    if len(shape) != x.low.ndim:
        return between(*x.range, x.nan, len(shape))
    return x.merged(axis for axis, dim in enumerate(shape) if dim != x.low.shape[axis])


def either(branches: Sequence[Sequence[Bounds]], types: Sequence[Type]) -> list[Bounds]:
    """The results of an If, which have these types."""
    return [union([fitted(x, type_) for x in sides]) for type_, *sides in zip(types, *branches)]


@dataclass(frozen=True)
class Repetition:
    """The body of a Loop or a Scan, with the `types` of its values. Each `trip` also notes their bounds.

    The last trip is always taken on the invariant, so what it notes holds of every real one. Without `searches`, that
    is the only trip.
    """

    body: Graph
    types: Mapping[str, Type]
    trip: Trip
    searches: bool

    def results(self, node: Node, operands: Sequence[Bounds | None], types: Sequence[Type]) -> list[Bounds]:
        """Those of the node, which have these `types`. There are none for a SequenceMap, or a Scan of opset 8."""
        taken = [unbounded(self.types[port.name]) for port in self.body.inputs]
        if node.kind == "Loop":
            if operands and (count := operands[0]):
                taken[0] = between(0, max(count.range.high - 1, 0))
            last, rows = self._carried(taken, 2, operands[2:], 1)
            stacks = [_stacked(row, 0) for row in rows]
        elif node.kind == "Scan" and not (scan := scans.layout(node)).batched:
            for i, (x, course) in enumerate(zip(operands[scan.states :], scan.inputs), scan.states):
                taken[i] = fitted(_sliced(x, course.axis), self.types[self.body.inputs[i].name]) if x else taken[i]
            last, rows = self._carried(taken, 0, operands[: scan.states], 0)
            stacks = [_stacked(row, course.axis) for row, course in zip(rows, scan.outputs)]
        else:
            self.trip(taken)
            return []
        return [fitted(x, type_) for x, type_ in zip([*last, *stacks], types)]

    def _carried(
        self, taken: list[Bounds], start: int, initial: Sequence[Bounds | None], first_output: int
    ) -> tuple[list[Bounds], list[Bounds]]:
        """The last state, and the body's outputs behind it. The state is taken from the input `start` on."""
        end = start + len(initial)
        types = [self.types[port.name] for port in self.body.inputs[start:end]]
        first = [unbounded(type_) if x is None else fitted(x, type_) for x, type_ in zip(initial, types)]
        state = first if self.searches else list(map(unbounded, types))
        rounds = 0
        while True:  # Past the widenings, each round gives up on a value, and at last on all of them.
            given = self.trip([*taken[:start], *state, *taken[end:]])[first_output:]
            new = [fitted(x, type_) for x, type_ in zip(given, types)]
            holds = [_holds(old, x, type_) for old, x, type_ in zip(state, new, types)]
            if all(holds):
                return [union(pair) for pair in zip(first, new)], given[len(state) :]
            keeps = rounds < len(_WIDENINGS) + 2
            state = [
                old if ok and keeps else _widened(old, x, t, rounds) for old, x, t, ok in zip(state, new, types, holds)
            ]
            rounds += 1


def _holds(outer: Bounds, inner: Bounds, type_: Type) -> bool:
    """Whether every tensor of this type within the `inner` bounds is within the `outer` ones."""

    def covers(x: Bounds) -> bool:
        return bool((outer.low <= x.low).all() and (x.high <= outer.high).all()) and (outer.nan or not x.nan)

    return covers(inner) or covers(unbounded(type_))


def _widened(old: Bounds, new: Bounds, type_: Type, rounds: int) -> Bounds:
    """The next guess. An integer that keeps growing is a count, which no widening catches."""
    dtype = tensor_type(type_).dtype
    if rounds >= (len(_WIDENINGS) if dtype is not None and dtypes.is_float(dtype) else 1):
        return unbounded(type_)
    hull, factor = union([old, new]), _WIDENINGS[rounds]
    if factor == 1:
        return hull
    # All channels move together, since each may feed any other.
    low, high = hull.range
    if (new.low < old.low).any():
        low = min(low * factor, 0)
    if (new.high > old.high).any():
        high = max(high * factor, 0)
    return between(low, high, hull.nan, hull.low.ndim)


def _sliced(x: Bounds, axis: int) -> Bounds:
    """Any one slice along an axis. Where the rank is unknown, the bounds have no axes and hold of it as they are."""
    x = x.plain()
    return rearranged(x.merged([axis]), lambda ends: ends.squeeze(axis)) if -x.low.ndim <= axis < x.low.ndim else x


def _stacked(row: Bounds, axis: int) -> Bounds:
    row, rank = row.plain(), row.low.ndim + 1
    return rearranged(row, lambda ends: np.expand_dims(ends, axis)) if -rank <= axis < rank else row
