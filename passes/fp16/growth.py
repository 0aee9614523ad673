"""What loses accuracy in fp16 as a dim grows, though samples of a short length do not show it.

A sum outgrows its terms, and a term is lost once the total is 2,048 times as large. Where a running sum becomes an
angle it is a *phase*. Only its last few digits are left by the sine, while the errors of all its terms add up.
"""

from collections.abc import Callable, Iterator

from graphcert.graph import dims
from graphcert.graph.dims import Dim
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


def running_sums(flow: Flow) -> list[Point]:
    """Running totals, and scatters that add or multiply. Kernels keep such totals in the operands' type."""
    return [point for point in flow.points if point.is_float and (_runs_up(point) or _scatters(point))]


def outgrowing(flow: Flow) -> set[Node]:
    """The nodes that hold a sum along a dim that may be long, or over a loop's trips, until it is divided by a count.

    No sample shows how large that gets, so the products on its way are among them.
    """
    # One that its own node divides is never stored.
    grown = reached((point for point in flow.points if point.is_float and _is_long_total(point)), _growing_users)
    stored = [point for point in grown if point.name or is_inside(point.tensor)]
    return {x.node for point in stored for x in (point, *point.users) if x.node and x.is_float}


def _is_long_total(point: Point) -> bool:
    """The weights of a softmax add up to 1 however many they are, so a product with them is none."""
    if isinstance(point.prim, prim.MatMul):
        depths = point.args[0].tensor.shape[-1], point.args[1].tensor.shape[-2]
        return all(map(_is_long, depths)) and not any(_is_divided(arg, _is_long_sum) for arg in point.args)
    if isinstance(point.prim, prim.Scan) and point.combiner == "add":
        return _is_long(point.tensor.shape[point.prim.axis])
    sums = reached(_sums_of(point), _sums_of) if _is_carried(point) else set()
    is_summed_up = point in sums and any(x.function in ("add", "sub") and point in reached([x], _sums_of) for x in sums)
    return is_summed_up or _is_long_sum(point)


def _is_long_sum(point: Point) -> bool:
    if not isinstance(point.prim, prim.Reduce) or point.combiner != "add":
        return False
    return _is_long(dims.product(point.args[0].tensor.shape[axis] for axis in point.prim.axes))


def _growing_users(point: Point) -> Iterator[Point]:
    def sums(x: Point) -> bool:
        return isinstance(x.prim, prim.Reduce | prim.Scan | prim.MatMul)

    others = (user for user in point.users if isinstance(user.prim, prim.MatMul) or user.function == "sqrt")
    for user in (*carriers(point), *others):
        scales = (
            [user] if user.function == "div" else [x for x in user.args if x is not point and user.function == "mul"]
        )
        if not any(_is_divided(scale, sums) for scale in scales):
            yield user


def _is_divided(point: Point, is_total: Callable[[Point], bool]) -> bool:
    """Whether it is a quotient by a size or by such a total, as a mean or a softmax is and a sigmoid is not."""

    def parts(x: Point) -> list[Point]:
        return x.copied or (x.args if x.function in ("add", "mul", "div", "max", "sqrt", "pow") else [])

    def is_size(x: Point) -> bool:
        elements = () if x.tensor.known is None else x.tensor.known.flat
        return any(isinstance(number, dims.Expr) for number in (*elements, getattr(x.prim, "value", None)))

    quotients = reached([point], lambda x: x.copied or (x.args if x.function == "mul" else []))
    divisors = reached((x.args[1] for x in quotients if x.function == "div"), parts)
    return any(is_total(x) or is_size(x) for x in divisors)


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
