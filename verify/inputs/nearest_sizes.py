"""The search with Z3 for sizes that meet a graph's requirements.

A search that passes the solver's limit gives None, as one does that has no answer.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from typing import Any

import z3

from graphcert.graph import dims
from graphcert.graph.dims import Atom, Dim, Symbol
from graphcert.verify.solver import new_solver

LARGEST = 1 << 17


def as_z3(dim: Dim, context: z3.Context) -> Any:
    """The dim as Z3 takes it, for finding sizes to try. No proof rests on it: the prover has terms of its own."""

    def atom(part: Atom) -> Any:
        if isinstance(part, Symbol):
            return z3.Int(part.name, context)
        args = [as_z3(arg, context) for arg in part.args]
        if part.kind == "zero":
            return z3.If(args[0] == 0, 1, 0, context)
        if part.kind == "//":  # Z3's division floors only where the divisor is positive.
            return z3.If(args[1] > 0, args[0] / args[1], z3.If(args[1] < 0, -args[0] / -args[1], 0, context))
        return reduce(lambda a, b: z3.If(a < b if part.kind == "min" else a > b, a, b), args)

    total = z3.IntVal(0, context)
    for monomial, coefficient in dims.terms(dim).items():
        total += reduce(lambda a, b: a * b, map(atom, monomial), z3.IntVal(coefficient, context))
    return total


def nearest(
    symbols: Sequence[Symbol],
    conditions: Collection[Dim],
    wish: Mapping[str, int],
    pinned: Collection[str],
    *,
    far: bool,
) -> dict[str, int] | None:
    """Sizes at which no condition is 0. The pinned ones are as wished; each other is as near as the earlier allow.

    With `far`, they need not be small enough to run.
    """
    solver = new_solver()
    context = solver.ctx
    unknowns = {s.name: z3.Int(s.name, context) for s in symbols}
    solver.add([as_z3(condition, context) != 0 for condition in conditions])
    for s in symbols:
        if s.name in pinned:
            low = high = wish[s.name]
        else:
            low = max(s.low, min(wish[s.name], 1))
            high = s.high if far else min(s.high, max(LARGEST, wish[s.name]))
        solver.add(unknowns[s.name] >= low, unknowns[s.name] <= high)
    if solver.check() != z3.sat:
        return None
    model = solver.model()
    for name, unknown in unknowns.items():
        for reach in (0, *(1 << power for power in range(32 if far else 18))):
            low, high = wish[name] - reach // 4, wish[name] + reach  # Sizes that only shrink end at the trivial 1.
            if low <= model.eval(unknown, True).as_long() <= high:
                break
            if solver.check(unknown >= low, unknown <= high) == z3.sat:
                model = solver.model()
                break
        solver.add(unknown == model.eval(unknown, True))
    return {name: model.eval(unknown, True).as_long() for name, unknown in unknowns.items()}
