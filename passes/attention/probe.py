"""Running a few nodes at small sizes, to learn what they do however they are spelled."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphcert.graph import dims
from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import INT32, Array
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Node
from graphcert.graph.traversal import needs_first
from graphcert.graph.types import is_shape
from graphcert.interp.interpreter import Run
from graphcert.interp.values import Held, Mode, hold, hold_weight
from graphcert.ops.registry import is_pure
from graphcert.passes.analysis.reshaping import RESHAPES
from graphcert.passes.value import Unknown, Value, integers

MOVES = RESHAPES | {"Transpose", "Expand", "Tile", "Slice", "Split", "Gather", "Concat", "Identity"}
"""Each element of their results is one of their operands'."""

_SIZES = (3, 5, 7, 11, 13, 17, 19, 23)
"""Primes, so that no two products of dims are equal by chance."""
_MAX_ELEMENTS = 1 << 26
_MAX_LINKS = 16


@dataclass(frozen=True)
class Link:
    """A value that a later one is a view of: `index` has the place here of each element there, times `factor`."""

    value: Value
    index: Array
    factor: float


def scalar_factor(y: Value) -> tuple[Value, float] | None:
    """`x` and `c`, if `y` is `x * c` for a constant `c`."""
    orders = {"Mul": (1, -1), "Div": (1,)}.get(y.op, ())
    for x, c in (y.args[::order] for order in orders):
        if c.is_constant and c.array.size == 1 and x.rank == y.rank and (number := float(c.array.item())):
            return x, number if y.op == "Mul" else 1 / number
    return None


class Probe:
    """Each symbolic dim gets a size when it is first met. The rule does not apply if a node cannot be run."""

    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}

    def sizes(self, shape: Sequence[Dim]) -> tuple[int, ...]:
        for symbol in dims.symbols(*shape):
            size = _SIZES[len(self._sizes) % len(_SIZES)]
            self._sizes.setdefault(symbol.name, min(max(size, symbol.low), symbol.high))
        return tuple(integers([dims.substitute(dim, self._sizes) for dim in shape]))

    def places(self, shape: Sequence[Dim]) -> Array:
        """An array in which each element is its own place."""
        sizes = self.sizes(shape)
        if not 0 < (count := int(np.prod(sizes, dtype=object))) <= _MAX_ELEMENTS or min(sizes, default=1) < 1:
            raise Unknown
        return np.arange(count, dtype=INT32).reshape(sizes)

    def array(self, y: Value, given: Mapping[Value, Array]) -> Array:
        """The elements of `y`, which must follow from the `given` values, constants and shapes."""
        scope = y.scope
        held = {x.name: hold(array) for x, array in given.items()}

        def makers(names: Sequence[str]) -> list[Node]:
            for x in (Value(scope, name) for name in names if name not in held):
                if weight := scope.weight(x.name):
                    held[x.name] = hold_weight(weight)
                elif is_shape(x.type):
                    held[x.name] = hold(np.array(self.sizes(x.dims), x.dtype).reshape(self.sizes(x.shape)))
            return [Value(scope, name).node for name in names if name not in held]

        for node in list(needs_first(makers([y.name]), lambda node: makers(node.reads))):
            if node.subgraphs or not is_pure(node):
                raise Unknown
            run = Run(max_elements=_MAX_ELEMENTS)
            try:
                results = scope.workshop.interpreters[Mode.STRICT].step(node, [held[name] for name in node.reads], run)
            except GraphcertError:
                raise Unknown from None
            held.update((name, x) for name, x in zip(node.outputs, results) if isinstance(x, Held))
        if y.name not in held:
            raise Unknown
        return held[y.name].declared()

    def links(self, y: Value, *, scaled: bool = False) -> Iterator[Link]:
        """`y`, then each value further back of which it is a mere view. If `scaled`, also past constant factors."""
        link = Link(y, self.places(y.shape), 1.0)
        for _ in range(_MAX_LINKS):
            yield link
            y = link.value
            if scaled and (product := scalar_factor(y)):
                link = Link(product[0], link.index, link.factor * product[1])
                continue
            sources = set(y.args if y.op == "Concat" else y.args[:1]) if y.op in MOVES else set()
            if len(sources) != 1:
                return
            (x,) = sources
            try:
                index = link.index if y.op in RESHAPES else self.array(y, {x: self.places(x.shape)}).take(link.index)
            except Unknown:
                return
            link = Link(x, index, link.factor)
