"""What loses accuracy in fp16 as a dim grows, though samples of a short length do not show it.

A sum outgrows its terms, and a term is lost once the total is 2,048 times as large. Where a running sum becomes an
angle it is a *phase*. Only its last few digits are left by the sine, while the errors of all its terms add up.
"""

from collections.abc import Iterator

from graphcert.graph import dims
from graphcert.graph.ir import Node
from graphcert.graph.traversal import reached
from graphcert.ops import prim
from graphcert.ops.flow import Flow, Point, upstream
from graphcert.ops.tensor import is_inside

SHIFTS = frozenset({"add", "sub", "max", "min"})
KEEP_SIZE = SHIFTS | {"cast", "convert", "neg", "abs", "pow"}

_LONG = 2048


def carriers(point: Point) -> Iterator[Point]:
    """The users that are about as large as it is."""
    for user in (user for user in point.users if user.is_float):
        scales = user.function == "mul" or (user.function == "div" and point is user.args[0])
        if scales or point in user.moved or user.function in KEEP_SIZE or user.combiner:
            yield user


def growing_sums(flow: Flow) -> list[Point]:
    """Running sums, scatters that add, and totals along an axis that may be long."""
    floats = (point for point in flow.points if point.is_float)
    return [point for point in floats if _runs_up(point) or _scatters(point) or _is_long_total(point)]


def phase_makers(flow: Flow) -> set[Node]:
    """Every node that a phase follows from, matrix products too."""

    def onward(point: Point) -> Iterator[Point]:
        yield from carriers(point)
        yield from (user for user in point.users if isinstance(user.prim, prim.MatMul) and _is_outer(user))

    def is_phase(point: Point) -> bool:
        return any(user.traits.periodic for carrier in reached([point], onward) for user in carrier.users)

    phases = (point for point in flow.points if point.is_float and _runs_up(point) and is_phase(point))
    return {point.node for point in upstream(phases) if point.node and point.is_float}


def _is_outer(product: Point) -> bool:
    return product.args[0].tensor.shape[-1] == 1


def _runs_up(point: Point) -> bool:
    """Whether it is a running total along an axis, or one that a loop carries from trip to trip."""
    if isinstance(point.prim, prim.Scan):
        return point.combiner in ("add", "mul")
    is_carried = bool(point.name) and point.node is None and len(point.moved) > 1
    return is_carried and point in reached(carriers(point), carriers)


def _scatters(point: Point) -> bool:
    return isinstance(point.prim, prim.Scatter) and point.combiner in ("add", "mul")


def _is_long_total(point: Point) -> bool:
    """One that its node divides, as for a mean or a softmax, is never stored. Nor does a fixed length grow."""
    if not isinstance(point.prim, prim.Reduce) or point.combiner != "add":
        return False
    count = dims.product(point.args[0].tensor.shape[axis] for axis in point.prim.axes)
    if isinstance(count, int) or dims.bounds(count)[1] <= _LONG:
        return False
    within = reached([point], lambda p: () if p.name else (user for user in carriers(p) if user.function != "div"))
    return any(p.name or is_inside(p.tensor) for p in within)
