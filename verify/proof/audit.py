"""Deriving again what the dim algebra concluded, so that a slip there is not a false proof.

The rules and shape analysis both reason with `graph/dims.py`, which records each conclusion as a `Claim`: that a
function gave this result on these dims. Here a claim is stated in the prover's own integers, and Z3 looks for sizes at
which it fails.

A verdict is True if every claim holds, False if one may fail, and None if Z3 cannot tell.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial, reduce
from typing import Any
from weakref import WeakKeyDictionary

from graphcert.graph import dims
from graphcert.graph.claims import Claim
from graphcert.graph.dims import Dim, Symbol
from graphcert.graph.traversal import needs_first
from graphcert.graph.window import Origins
from graphcert.ops.analysis import Analyzer
from graphcert.verify.proof import integers, smt
from graphcert.verify.proof.index_functions import from_dim
from graphcert.verify.proof.integers import ONE, ZERO, at_most, equal, negation, whole, zero
from graphcert.verify.proof.terms import Term, TooHard


def combined(verdicts: Iterable[bool | None]) -> bool | None:
    """False if one is, and None if one is unknown."""
    distinct = set(verdicts)
    if False in distinct:
        return False
    return None if None in distinct else True


def audit(claims: Iterable[Claim]) -> bool | None:
    """Whether they all hold, for all sizes that their symbols allow. None if Z3 cannot tell."""
    return combined(map(_holds, claims))


class Edges:
    """Audits the types at windows' edges, through every node that they follow from."""

    def __init__(self, analyzer: Analyzer) -> None:
        self._analyzer = analyzer
        self._verdicts: WeakKeyDictionary[Origins, dict[str, bool | None]] = WeakKeyDictionary()

    def audit(self, origins: Origins, names: Iterable[str]) -> bool | None:
        """The verdict on the types of these values. `origins` says how their graph came by its types."""
        verdicts = self._verdicts.setdefault(origins, {})
        names = list(names)

        def needs(name: str) -> Sequence[str]:
            return origins.producers[name].reads if name in origins.producers and name not in verdicts else ()

        for name in (name for name in needs_first(names, needs) if name not in verdicts):
            node = origins.producers.get(name)
            if node is None:
                verdicts[name] = self._entry(origins)
            else:
                inference = self._analyzer.infer(node, origins.types)
                # The claims vouch only for the type that they led to.
                follows = True if inference.outputs[node.outputs.index(name)] == origins.types[name] else None
                verdicts[name] = combined([follows, audit(inference.claims), *(verdicts[read] for read in node.reads)])
        return combined(verdicts[name] for name in names)

    def _entry(self, origins: Origins) -> bool | None:
        """A model's inputs are given. What a subgraph is handed follows from the node that holds it."""
        if origins.outer is None:
            return True
        outer, node = origins.outer
        return combined([audit(self._analyzer.infer(node, outer.types).claims), self.audit(outer, node.reads)])


@lru_cache(1 << 16)
def _holds(claim: Claim) -> bool | None:
    try:
        given, goals = _meaning(claim.function, claim.args, claim.result)
        doubts = (smt.solve([*given, negation(goal)]).possible for goal in goals if goal is not ONE)
        return combined(None if doubt is None else not doubt for doubt in doubts)
    except TooHard:
        return None


def _term(dim: Dim, images: Mapping[str, Dim] | None = None) -> Term:
    """A dim as a term, with the symbols that have `images` replaced."""

    def named(symbol: Symbol) -> Term:
        return _term(images[symbol.name]) if images and symbol.name in images else _symbol(symbol)

    return from_dim(dim, named) if images else _plain_term(dim)


@lru_cache(1 << 12)
def _plain_term(dim: Dim) -> Term:
    return from_dim(dim, _symbol)


def _symbol(symbol: Symbol) -> Term:
    return integers.symbol(symbol.name, symbol.low, symbol.high)


def _within(x: Term, low: int, high: int) -> list[Term]:
    return [at_most(whole(low), x), at_most(x, whole(high))]


def _meaning(function: str, args: tuple[Any, ...], result: Any) -> tuple[list[Term], list[Term]]:
    """A claim as flags: those that may be assumed, and those that must then be 1. `function` is one of `dims`."""
    if function == "substitute":
        dim, images = args[0], dict(args[1])
        replaced = [symbol for symbol in dim.symbols if symbol.name in images]
        given = [flag for s in replaced for flag in _within(_term(images[s.name]), s.low, s.high)]
        return given, [equal(_term(dim, images), _term(result))]
    if function == "assuming":
        symbols = {s.name: _symbol(s) for s in dims.symbols(args[0])}
        narrowed = [flag for name, size in result for flag in _within(symbols[name], *_stated_range(size))]
        return [equal(_term(args[0]), whole(args[1]))], narrowed
    terms = list(map(_term, args))
    a, b = terms[0], terms[-1]
    match function:
        case "bounds":
            return [], _within(a, *result)
        case "fits":
            return [], (_within(a, *args[1:]) if result else [])
        case "at_most" | "equal":
            flag = at_most(a, b) if function == "at_most" else equal(a, b)
            return [], [flag if result else negation(flag)]
        case "vanishes_with":
            return [zero(b)], ([zero(a)] if result else [])
        case "divide_exactly":
            return [], [equal(a, integers.multiply(_term(result), b))]
        case "broadcast":
            fits = reduce(integers.add, (equal(a, b), equal(a, ONE), equal(b, ONE)))
            given = [fits, at_most(ZERO, a), at_most(ZERO, b)]
            return given, [equal(_term(result), integers.choice(equal(a, ONE), b, a))]
        case "minimum":
            value = reduce(partial(integers.extreme, "min"), terms)
        case "maximum":
            value = reduce(partial(integers.extreme, "max"), terms)
        case "is_zero":
            value = zero(a)
        case "is_positive":
            value = integers.positive(a)
        case "add":
            value = integers.add(a, b)
        case "multiply":
            value = integers.multiply(a, b)
        case _:
            assert function == "floor_divide", f"nothing states what {function} means"
            value = integers.floor_divide(a, b)
    return [], [equal(value, _term(result))]


def _stated_range(size: Dim) -> tuple[int, int]:
    """Of a number or a symbol."""
    return (size, size) if isinstance(size, int) else (size.symbols[0].low, size.symbols[0].high)
