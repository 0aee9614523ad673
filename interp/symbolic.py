"""A stretch of nodes as one tape for many sizes: traced with symbols, and lowered on an example (`sizes.py`).

Bound to any sizes that pass its guards, it gives the same bits and the same known elements as a tape for those alone.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from graphcert.graph import dtypes
from graphcert.graph.dims import Expr
from graphcert.graph.errors import GraphcertError
from graphcert.graph.traversal import needs_first, reached
from graphcert.graph.types import MAX_TRACKED
from graphcert.interp.segment import Head, Segment, TapeSegment, assemble
from graphcert.interp.sizes import Binding, Example, SizeNeeded, planning_on, within_a_word
from graphcert.interp.tracer import Stretch, Trace, members, trace
from graphcert.interp.values import InMemory, Mode
from graphcert.ops.repetition import taking_loops
from graphcert.ops.tensor import Tensor
from graphcert.ops.tracing import symbolic


@dataclass(frozen=True, eq=False)
class TapePlan:
    segment: TapeSegment
    guards: Mapping[Expr, tuple[float, float]]

    @property
    def head(self) -> Head:
        return self.segment.head

    def bound(self, binding: Binding) -> Segment | None:
        for dim, (low, high) in self.guards.items():
            if not low <= binding(dim) <= high:
                return None
        return self.segment.bound(binding)


def plan(stretch: Stretch, example: Example, mode: Mode, threads: int) -> TapePlan | None:
    """None if an op needs a number. Also if the nodes fail, which a tape for the example's own sizes then explains."""
    try:
        with taking_loops(True), symbolic("") as demands:
            traced = trace(stretch)
        if demands.unknowns:
            return None
        for requirement in demands.requirements:
            example.guard(requirement.holds, 1, 1)
        for shortcut in demands.shortcuts:
            example.guard(shortcut, 0, 0)
        with planning_on(example):
            _keep_known(traced, example, mode)
            return TapePlan(assemble(traced, mode, threads), example.guards)
    except (SizeNeeded, GraphcertError):
        return None


def _keep_known(traced: Trace, example: Example, mode: Mode) -> None:
    """Rules out the sizes at which the numbers would show other elements of a tensor than the symbols do.

    Numbers show more, which matters in three places. Later nodes go by what is known of a result. Known floats are
    rounded in every mode, which shows where they turn into integers. And known indices are checked even if no tape
    needs them. Numbers also wrap, where an expression does not.
    """
    wanted = members(traced.wanted.values())
    needed = reached(wanted, lambda x: x.args if x.known is None else ())
    of_data: set[Tensor] = set()
    at_stake = list(wanted)
    for x in needs_first([x for results in traced.results for x in results], lambda x: x.args):
        if x.known is not None:
            for element in x.known.flat:
                if isinstance(element, Expr):
                    within_a_word(element)
        elif isinstance(x.prim, InMemory) or not of_data.isdisjoint(x.args):
            of_data.add(x)
        elif mode is not Mode.STRICT and x.function == "cast" and dtypes.is_float(x.args[0].dtype):
            at_stake += [] if dtypes.is_float(x.dtype) else [x.args[0]]
        if x not in needed:
            at_stake += [index for index, _ in x.indices]
    for x in at_stake:
        if x.known is None and x not in of_data:
            example.guard(x.size, MAX_TRACKED + 1, math.inf)
