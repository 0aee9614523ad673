"""Scores whose row may have no visible key at all. Such a row is *blind*.

What a softmax makes of it depends on the fill. Under `-inf` every weight is NaN. A finite fill near the end of float32
absorbs the score that it is added to, so all such keys tie, whichever number it is and whether it was added or
selected. So unlike `hiding`, this keeps the fills apart, and needs no visible key.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from graphcert.graph.dtypes import FLOAT32, FLOAT64
from graphcert.graph.ranges import Range
from graphcert.verify.proof import floats, integers
from graphcert.verify.proof.integers import ONE, ZERO, choice
from graphcert.verify.proof.matching import Premises, Reasoner
from graphcert.verify.proof.meaning import hiding
from graphcert.verify.proof.meaning.hiding import Extent
from graphcert.verify.proof.reals import unrounded
from graphcert.verify.proof.substitution import substitute
from graphcert.verify.proof.terms import Term, make, subterms

LOWEST = float(np.finfo(np.float32).min)
ABSORBING, _ABSORBED = -(2.0**126), 2.0**72
"""A fill up to the first is unchanged by adding a number of less than the second in size, even in float64."""

_EMPTY = Range(math.inf, -math.inf)


@dataclass(frozen=True)
class Filled:
    """A term that is each of the `fills` where its flag is 1. Elsewhere it is `visible`, and lies `within` these ends.

    No two flags are 1 at once.
    """

    fills: Mapping[float, Term]
    visible: Term
    within: Range

    def at_most(self, limit: float) -> Term:
        """Whether it is a fill that does not exceed the limit."""
        return _any(*(flag for fill, flag in self.fills.items() if fill <= limit))

    @property
    def hidden(self) -> Term:
        return _any(*self.fills.values())


def _any(*flags: Term) -> Term:
    return reduce(lambda a, b: integers.extreme("max", a, b), flags, ZERO)


def _both(a: Term, b: Term) -> Term:
    return integers.extreme("min", a, b)


def has_absorbing_fill(x: Term) -> bool:
    parts = subterms([x], lambda part: part.is_float and part.kind != "fold")
    return any((floats.value_of(part) or 0) <= ABSORBING for part in parts)


def filled(x: Term, extent: Extent) -> Filled | None:
    """None where a fill is used in a way that is not known here, or might not absorb what it meets."""
    x = unrounded(x)
    if not has_absorbing_fill(x):
        ends = extent(x)
        return Filled({}, x, ends) if ends is not None and ends.peak < _ABSORBED else None
    if (fill := floats.value_of(x)) is not None:
        return Filled({fill: ONE}, floats.number(0), _EMPTY)
    parts = [part for arg in x.args if arg.is_float and (part := filled(arg, extent))]
    if len(parts) != 2 or x.kind == "fold":
        return None
    if x.kind == "choice":
        return _chosen(x.args[0], *parts)
    if floats.is_op(x, "add") and x.tag[1] == FLOAT32:
        return _sum(*parts)
    if floats.is_op(x, "mul", "div"):
        return _scaled(parts[0], x)
    return _clamped(parts[0], floats.value_of(x.args[1])) if floats.is_op(x, "max") else None


def with_lowest_selected(score: Term, extent: Extent) -> Term | None:
    """A score that selects a milder fill, with `LOWEST` in its place.

    Both tie in a blind row. In any other they weigh nothing, if every visible score lies far enough above.
    """
    score = unrounded(score)
    if score.kind != "choice" or has_absorbing_fill(score):
        return None
    parts = hiding.split(score, extent)
    test, *options = score.args
    fills = [(floats.value_of(option) or 0) <= hiding.FILL for option in options]
    if parts is None or not parts.is_far_below or sum(fills) != 1 or hiding.has_fill(options[fills.index(False)]):
        return None
    return choice(test, *(floats.number(LOWEST) if is_fill else option for is_fill, option in zip(fills, options)))


def _chosen(test: Term, a: Filled, b: Filled) -> Filled:
    fills = {fill: choice(test, a.fills.get(fill, ZERO), b.fills.get(fill, ZERO)) for fill in {**a.fills, **b.fills}}
    visible = b.visible if a.hidden is ONE else a.visible if b.hidden is ONE else choice(test, a.visible, b.visible)
    return Filled(fills, visible, Range(min(a.within.low, b.within.low), max(a.within.high, b.within.high)))


def _sum(a: Filled, b: Filled) -> Filled | None:
    """Two finite fills are added as float32 adds them, which mostly overflows."""
    cases = [
        (fill, _both(flag, integers.negation(y.hidden))) for x, y in ((a, b), (b, a)) for fill, flag in x.fills.items()
    ]
    with np.errstate(over="ignore"):
        for (first, p), (second, q) in ((p, q) for p in a.fills.items() for q in b.fills.items()):
            cases.append((float(np.float32(first) + np.float32(second)), _both(p, q)))
    fills = {fill: _any(*(flag for other, flag in cases if other == fill)) for fill, _ in cases}
    within = Range(a.within.low + b.within.low, a.within.high + b.within.high)
    if within.low < -_ABSORBED or within.high > _ABSORBED:
        return None
    return Filled(fills, floats.apply("add", FLOAT64, [a.visible, b.visible]), within)


def _scaled(score: Filled, x: Term) -> Filled | None:
    """`x` multiplies or divides it. Of the fills, only `-inf` is sure to stay one."""
    by = floats.value_of(x.args[1])
    if by is None or not 0 < by < math.inf or set(score.fills) != {-math.inf}:
        return None
    within = Range(*(end * by if floats.is_op(x, "mul") else end / by for end in score.within))
    visible = floats.apply(x.tag[0], FLOAT64, [score.visible, x.args[1]])
    return Filled(score.fills, visible, within) if within.low > -_ABSORBED and within.high < _ABSORBED else None


def _clamped(score: Filled, floor: float | None) -> Filled | None:
    if floor is None or floor > ABSORBING:
        return None
    fills = {fill: flag for fill, flag in score.fills.items() if fill > floor}
    return Filled({**fills, floor: score.at_most(floor)}, score.visible, score.within)


def canonical(score: Filled, visible: Term, reasoner: Reasoner, facts: Premises) -> Term | None:
    """The score with `LOWEST` for its finite fill. None if it may take two, since a blind row would tell them apart."""
    finite = [flag for fill, flag in score.fills.items() if fill > -math.inf and flag is not ZERO]
    if len(finite) > 1:
        finite = [flag for flag in finite if not reasoner.rules_out(flag, facts)]
    if len(finite) > 1:
        return None
    tied = choice(_any(*finite), floats.number(LOWEST), visible)
    return choice(score.at_most(-math.inf), floats.number(-math.inf), tied)


class Blindness:
    """Hands out flags that say "every key of the row is hidden". Nothing is known of one, but when two are the same."""

    def __init__(self) -> None:
        self._rows: list[tuple[Term, Term, Term]] = []
        self._names = 0

    def forget(self) -> None:
        """The facts have changed."""
        self._rows.clear()

    def flag(self, hidden: Term, key: Term, reasoner: Reasoner, facts: Premises) -> Term:
        """1 where `hidden` is 1 for every value of the variable `key`."""
        if key is ZERO:
            return hidden
        size, row = key.args[0], hidden.free - {key}
        if hidden is ZERO or reasoner.rules_out(hidden, facts):
            return integers.zero(size)
        for other, other_key, flag in self._rows:
            is_alike = (flag.free <= row or row <= flag.free) and reasoner.equal(size, other_key.args[0], facts)
            if is_alike and reasoner.equal(substitute(hidden, {key: other_key}), other, facts):
                return flag
        self._names += 1
        index = tuple(sorted(row, key=lambda variable: variable.tag))
        self._rows.append((hidden, key, make("load", ("blind", self._names), index, (0, 1))))
        return self._rows[-1][2]
