"""Dims that a graph requires to be equal, merged into one before any size is solved for.

A table that is exported with an input for each column has hundreds of unnamed batch dims, and one size.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from graphcert.graph import dims
from graphcert.graph.dims import Call, Dim, Expr, Symbol
from graphcert.graph.traversal import reached


@dataclass(frozen=True, eq=False)
class Merged:
    """Each dim has a *leader*: the first of those that it equals.

    `symbols` are the leaders, within the bounds of all that follow them, and `conditions` is what must hold of those.
    """

    leaders: Mapping[str, str]
    symbols: tuple[Symbol, ...]
    conditions: tuple[Dim, ...]
    _replacements: Mapping[str, Dim]

    def renamed(self, condition: Dim) -> Dim:
        return dims.substitute(condition, self._replacements)


@lru_cache(1 << 8)
def merged(symbols: tuple[Symbol, ...], conditions: tuple[Dim, ...]) -> Merged:
    """None of the conditions may be 0."""
    by_name = {s.name: s for s in symbols}
    equals: defaultdict[str, list[str]] = defaultdict(list)
    for a, b in filter(None, map(_equated, conditions)):
        if a in by_name and b in by_name:
            equals[a].append(b)
            equals[b].append(a)
    leaders: dict[str, str] = {}
    joined: list[Symbol] = []
    replacements: dict[str, Dim] = {}
    for name in (name for name in by_name if name not in leaders):
        group = reached([name], equals.__getitem__)
        lows, highs = zip(*((by_name[member].low, by_name[member].high) for member in group))
        leaders |= dict.fromkeys(group, name)
        joined.append(Symbol(name, max(lows), min(highs)))
        replacements |= dict.fromkeys(group if len(group) > 1 else (), dims.symbol(name, min(lows), max(highs)))
    rest = dict.fromkeys(dims.substitute(condition, replacements) for condition in conditions)
    return Merged(leaders, tuple(joined), tuple(rest), replacements)


def _equated(condition: Dim) -> tuple[str, str] | None:
    """The two symbols, if it says just that they are equal."""
    atom = condition.atom if isinstance(condition, Expr) else None
    if not isinstance(atom, Call) or atom.kind != "zero":
        return None
    terms = dims.terms(atom.args[0])
    names = [monomial[0].name for monomial in terms if len(monomial) == 1 and isinstance(monomial[0], Symbol)]
    return (names[0], names[1]) if len(names) == len(terms) == 2 and sorted(terms.values()) == [-1, 1] else None
