"""What loses accuracy in fp16 as a dim grows, though samples of a short length do not show it.

A sum outgrows its terms, and a term is lost once the total is 2,048 times as large. Where a running sum becomes an
angle it is a *phase*. Only its last few digits are left by the sine, while the errors of all its terms add up.
"""

from collections.abc import Iterator

from graphcert.graph import dims
from graphcert.graph.dims import Dim
from graphcert.graph.ir import Node
from graphcert.graph.traversal import reached
from graphcert.ops import prim
from graphcert.ops.flow import Flow, Point, downstream, upstream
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


def running_sums(flow: Flow) -> list[Point]:
    """Running totals, and scatters that add or multiply. Kernels keep such totals in the operands' type."""
    return [point for point in flow.points if point.is_float and (_runs_up(point) or _scatters(point))]


def outgrowing(flow: Flow) -> set[Node]:
    """The nodes that hold a sum along a dim that may be long, or over a loop's trips, until it is divided by a count.

    No sample shows how large that gets, so the products on its way are among them.
    """
    data = downstream(flow.inputs)

    def is_ratio(point: Point) -> bool:
        """Whether it is divided by what the inputs or the sizes decide, as a mean or a softmax is."""
        quotients = reached([point], lambda x: x.copied or [arg for arg in x.args if x.function == "mul"])
        divisors = (x.args[1] for x in quotients if x.function == "div")
        return any(x in data or x.numbers is None for x in divisors)

    def onward(point: Point) -> Iterator[Point]:
        for user in (*carriers(point), *(x for x in point.users if isinstance(x.prim, prim.MatMul))):
            others = [arg for arg in user.args if arg is not point and user.function == "mul"]
            if not (user.function == "div" and is_ratio(user)) and not any(map(is_ratio, others)):
                yield user

    def is_total(point: Point) -> bool:
        if isinstance(point.prim, prim.MatMul):
            depths = point.args[0].tensor.shape[-1], point.args[1].tensor.shape[-2]
            return all(map(_is_long, depths)) and not any(map(is_ratio, point.args))
        if isinstance(point.prim, prim.Reduce) and point.combiner == "add":
            return _is_long(dims.product(point.args[0].tensor.shape[axis] for axis in point.prim.axes))
        if isinstance(point.prim, prim.Scan) and point.combiner == "add":
            return _is_long(point.tensor.shape[point.prim.axis])
        sums = reached(_sums_of(point), _sums_of) if _is_carried(point) else set()
        return point in sums and any(x.function in ("add", "sub") and point in reached([x], _sums_of) for x in sums)

    # One that its own node divides is never stored.
    grown = reached((point for point in flow.points if point.is_float and is_total(point)), onward)
    stored = [point for point in grown if point.name or is_inside(point.tensor)]
    return {x.node for point in stored for x in (point, *point.users) if x.node and x.is_float}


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
    return _is_carried(point) and point in reached(carriers(point), carriers)


def _scatters(point: Point) -> bool:
    return isinstance(point.prim, prim.Scatter) and point.combiner in ("add", "mul")


def _is_carried(point: Point) -> bool:
    """Whether a loop hands it from trip to trip."""
    return bool(point.name) and point.node is None and len(point.moved) > 1


def _sums_of(point: Point) -> Iterator[Point]:
    return (user for user in point.users if point in user.copied or user.function in ("add", "sub"))


def _is_long(count: Dim) -> bool:
    """A fixed length does not grow."""
    return not isinstance(count, int) and dims.bounds(count)[1] > _LONG
