"""A stretch of nodes as one plan for many sizes: traced with symbols, and lowered on an example (`sizes.py`).

Bound to any sizes that pass its guards, it gives the same known elements as a segment for those alone. A tape also
gives the same bits.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from graphcert.graph import dtypes
from graphcert.graph.dims import Expr
from graphcert.graph.errors import GraphcertError
from graphcert.graph.traversal import needs_first, reached
from graphcert.graph.types import MAX_TRACKED
from graphcert.interp.plans import Plan
from graphcert.interp.segment import Head, Segment
from graphcert.interp.sizes import Binding, Example, SizeNeeded, planning_on, within_a_word
from graphcert.interp.tracer import Stretch, Trace, members
from graphcert.interp.values import InMemory, Mode
from graphcert.ops.tensor import Tensor
from graphcert.ops.tracing import symbolic


@dataclass(frozen=True, eq=False)
class GuardedPlan:
    """`plan` has symbols for sizes, and is right wherever they pass the guards of the `example` that it was made on."""

    plan: Plan
    example: Example

    @property
    def head(self) -> Head:
        return self.plan.head

    def bound(self, binding: Binding) -> Segment | None:
        binding.derivations = self.example.derivations
        for dim, (low, high) in self.example.guards.items():
            if not low <= binding(dim) <= high:
                return None
        return self.plan.bound(binding)


def plan(
    stretch: Stretch, example: Example, mode: Mode, tracing: Callable[[Stretch], Trace], lower: Callable[[Trace], Plan]
) -> GuardedPlan | None:
    """None if an op needs a number. Also if the nodes fail, which a segment for the example's own sizes then explains.

    `tracing` and `lower` are a back end's.
    """
    try:
        with symbolic("") as demands:
            traced = tracing(stretch)
        if demands.unknowns or traced.end == stretch.start:
            return None
        for requirement in demands.requirements:
            example.guard(requirement.holds, 1, 1)
        for shortcut in demands.shortcuts:
            example.guard(shortcut, 0, 0)
        with planning_on(example), symbolic(""):  # What a back end builds on top fits by construction.
            _keep_known(traced, example, mode)
            return GuardedPlan(lower(traced), example)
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
