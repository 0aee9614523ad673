"""The nodes that a guard needs in float32, whatever the ranges say.

A *guard* is a constant that matters only on some inputs, so samples need not show it at work:
- An *epsilon* keeps a value from 0 or from 1, by a margin that fp16 loses.
- A *fill* is a large number that hides an element or clamps an infinity. fp16 loses it, or what is added to it.

Each is followed through the primitives, from where it enters to where it has done its work. So are the sums that
`growth.py` finds, which outgrow their terms as a fill does. When in doubt a node is kept wide, which costs only a cast.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT64, Array, DType
from graphcert.graph.ir import Node
from graphcert.graph.ranges import HALF_NORMAL
from graphcert.graph.traversal import reached
from graphcert.ops import prim
from graphcert.ops.flow import Flow, Point, downstream
from graphcert.passes.fp16.growth import KEEP_SIZE, SHIFTS, carriers, running_sums

_SMALL, _LARGE = 4 * HALF_NORMAL, 1000.0
_MARGIN_LOST = 0.01
AMPLE = HALF_NORMAL / 16
"""Beside an epsilon this large, squares that underflow in fp16 do not matter."""

_SHALLOW = 2.0**-7
"""A mask is deep if the floats near it lie further apart. Rounding changes a score's weight by half of that."""


class Guards:
    """Of one graph. `masks` are the inputs that are added to scores, with the greatest size that each may have.

    `half` is the type that it is converted to.
    """

    def __init__(self, flow: Flow, masks: Mapping[str, float], half: DType) -> None:
        self._flow = flow
        self._data = downstream(flow.inputs)
        primitives = [point for point in flow.points if not point.name and any(arg.is_float for arg in point.args)]
        self._epsilons = [point for point in primitives if _takes_epsilon(point, half) and not self._is_ample(point)]
        self._fills = [point for point in primitives if point.is_float and _takes_fill(point)]
        self._filled = reached(self._fills, carriers)
        self._sums = running_sums(flow)
        shallow = _SHALLOW * 2.0 ** dtypes.float_format(half)[0]
        self._given_masks = [flow.values[name] for name, depth in masks.items() if depth > shallow]

    def wide(self, spared: Collection[Node], products: Set[Node], may_vanish: Callable[[str], bool]) -> set[Node]:
        """Those that make or read a value in which a guard may be at work. It ends at the `spared` nodes.

        What an epsilon keeps from 0 is made in float32 too, as far back as the values `may_vanish`. The
        `products` go by their ranges instead, unless they weigh such values, as a mel filter weighs powers.
        """

        def followed(starts: Iterable[Point], onward: Callable[[Point], Iterable[Point]]) -> set[Point]:
            def open_(points: Iterable[Point]) -> Iterator[Point]:
                return (point for point in points if point.node not in spared)

            return reached(open_(starts), lambda point: open_(onward(point)))

        small: set[Point] = set()

        def small_users(point: Point) -> Iterator[Point]:
            small.add(point)
            return (user for user in point.users if user.is_float and self._stays_small(user, point, small))

        def vanishing_args(point: Point) -> list[Point]:
            if isinstance(point.prim, prim.MatMul) and not sums_magnitudes(point.node):
                return []
            return [arg for arg in point.args if arg.is_float and (not arg.name or may_vanish(arg.name))]

        def sums_magnitudes(node: Node | None) -> bool:
            return node is not None and all(map(may_vanish, node.reads))

        guarded = followed(self._epsilons, small_users)
        amplified = [user for point in guarded for user in point.users if user.function in ("mul", "div")]
        guarded |= followed((*self._fills, *self._sums, *self._given_masks), carriers)
        makers = followed(self._epsilons, vanishing_args) | followed(amplified, _factors)
        nodes = _nodes((*guarded, *makers, *(user for point in guarded for user in point.users)))
        weighted_sums = set(filter(sums_magnitudes, _nodes(makers)))
        return {node for node in nodes - set(spared) if node not in products or node in weighted_sums}

    def is_filled(self, name: str) -> bool:
        return self._flow.values[name] in self._filled

    @property
    def tests_for_nan(self) -> bool:
        equalities = (point.args for point in self._flow.points if point.function == "eq")
        return any(a.is_float and a.source is b.source for a, b in equalities)

    def _is_ample(self, point: Point) -> bool:
        """Whether it adds a fused norm's own epsilon, which is at work only in there, and which fp16 would hold."""
        literals = (arg.source.prim for arg in point.args)
        if not any(isinstance(x, prim.Number) and isinstance(x.value, float) and x.value >= AMPLE for x in literals):
            return False
        small = {point}

        def small_users(source: Point) -> list[Point]:
            small.add(source)
            return [user for user in source.users if user.is_float and self._stays_small(user, source, small)]

        return not any(user.name for user in reached([point], small_users))

    def _stays_small(self, user: Point, point: Point, small: Collection[Point]) -> bool:
        """An epsilon's inverse counts too. Its work is done once it scales data, which is 0 there."""
        if user.function in ("mul", "div"):
            return all(arg in small or arg not in self._data for arg in user.args)
        return point in user.moved or user.function in KEEP_SIZE or user.function == "sqrt" or bool(user.combiner)


def _nodes(points: Iterable[Point]) -> set[Node]:
    return {point.node for point in points if point.node}


def _mixes(point: Point) -> bool:
    """Whether it picks its elements from several places, or by an index."""
    return bool(point.moved) and len(point.args) > 1


def _takes_epsilon(point: Point, half: DType) -> bool:
    shifts = point.function in SHIFTS or point.traits.compares or _mixes(point)
    return shifts and any(_is_epsilon(arg, half) for arg in point.args if arg.is_float)


def _is_epsilon(point: Point, half: DType) -> bool:
    numbers = _few_distinct(point)
    if numbers.size != 1 or not np.isfinite(numbers[0]):
        return False
    with np.errstate(over="ignore"):
        margin, moved = abs(numbers[0] - np.round(numbers[0])), abs(numbers[0] - float(numbers.astype(half)[0]))
    return bool(margin and (margin < _SMALL or moved > _MARGIN_LOST * margin))


def _takes_fill(point: Point) -> bool:
    shifts = point.function in SHIFTS or point.function == "mul" or _mixes(point)
    return shifts and any(_is_fill(arg) for arg in point.args if arg.is_float)


def _is_fill(point: Point) -> bool:
    """fp16 holds an infinity. A literal is the op's own, such as the bound of a Clip that states none."""
    sizes = np.abs(_few_distinct(point))
    return not isinstance(point.source.prim, prim.Number) and bool(((sizes >= _LARGE) & (sizes < np.inf)).any())


def _few_distinct(point: Point) -> Array:
    """The numbers in a constant that has one or two, as a table of masks does; none for anything else."""
    numbers = point.numbers
    for part in () if numbers is None else (numbers.flat[:64], numbers):  # Most weights are told by their start.
        if (distinct := np.unique(part)).size > 2:
            break
        if part is numbers:
            return distinct.astype(FLOAT64)
    return np.zeros(0)


def _factors(point: Point) -> list[Point]:
    """The arguments that lead back to an elementwise product, where small rows underflow ahead of the divisor."""

    def multiplies(arg: Point) -> bool:
        while len(arg.args) == 1 and (arg.moved or arg.combiner):
            arg = arg.args[0]
        return arg.function in ("mul", "pow")

    return [arg for arg in point.args if arg.is_float and multiplies(arg)]
