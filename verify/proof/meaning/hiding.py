"""Which scores of a softmax a mask hides, and when their weights are exactly 0.

Models hide a key in many ways: they add -10000, the lowest float or `-inf` to its score, or put one of those in its
place. These are all the same if the row has a visible key, and the scores are so bounded that every hidden one lies far
below every visible one. The exponential of their gap is then 0, in float64 as in any narrower type.

`split` takes a score's term apart into a flag that says whether it is hidden, and what it is otherwise. It gives None
where a fill is used in a way that it does not know.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT64
from graphcert.graph.ranges import Range
from graphcert.verify.proof import counting, floats, integers
from graphcert.verify.proof.integers import ONE, ZERO, choice
from graphcert.verify.proof.matching import Premises, Reasoner
from graphcert.verify.proof.reals import unrounded
from graphcert.verify.proof.substitution import substitute
from graphcert.verify.proof.terms import Term, make, subterms

Extent: TypeAlias = Callable[[Term], Range | None]
"""The ends of a term that is known to be finite, and None for any other."""

FILL = -1000.0
"""A constant up to this may hide a score. Whether it does is decided by the bounds."""

_COARSE_FILL = -1e5

_VANISHING = 760
"""The exponential of minus this is 0 in float64, with room for the rounding of the bounds."""

_COARSEST_ROUNDING = 2.0**-2
_EMPTY = Range(math.inf, -math.inf)


@dataclass(frozen=True)
class Score:
    """Where `hidden` is 0, the score is `visible`, and lies `within` these ends. Elsewhere it is at most `ceiling`."""

    hidden: Term
    visible: Term
    within: Range
    ceiling: float = -math.inf

    @property
    def is_far_below(self) -> bool:
        """Whether a hidden score has no weight beside a visible one."""
        return self.ceiling + abs(self.ceiling) * 1e-9 < self.within.low - _VANISHING or self.ceiling == -math.inf

    @property
    def highest(self) -> float:
        return max(self.within.high, self.ceiling)


def has_fill(x: Term, at_most: float = FILL) -> bool:
    """Whether a constant that may hide enters the term, other than through a sum along an axis or an integer."""
    parts = subterms([x], lambda part: part.is_float and part.kind != "fold")
    return any((floats.value_of(part) or 0) <= at_most for part in parts)


def split(x: Term, extent: Extent) -> Score | None:
    x = unrounded(x)
    if not has_fill(x):
        ends = extent(x)
        return None if ends is None else Score(ZERO, x, ends)
    if (fill := floats.value_of(x)) is not None:
        return Score(ONE, floats.number(0), _EMPTY, fill)
    if floats.is_op(x, "mul", "div") and (factor := floats.value_of(x.args[1])) is not None:
        score = split(x.args[0], extent)
        return _scaled(score, x, factor) if score and 0 < factor < math.inf else None
    parts = [split(arg, extent) for arg in x.args if arg.is_float]
    scores = [score for score in parts if score]
    if len(scores) < len(parts):
        return None
    if x.kind == "choice":
        return _chosen(x.args[0], *scores)
    if x.kind == "round":
        return _cast(scores[0], x)
    if floats.is_op(x, "add"):
        return _sum(*scores)
    return _clamped(*scores) if floats.is_op(x, "max") else None


def _scaled(score: Score, x: Term, by: float) -> Score:
    """`x` multiplies or divides it by a positive number."""
    factor = by if floats.is_op(x, "mul") else 1 / by
    visible = floats.apply(x.tag[0], FLOAT64, [score.visible, x.args[1]])
    return Score(score.hidden, visible, Range(*(end * factor for end in score.within)), score.ceiling * factor)


def _chosen(test: Term, a: Score, b: Score) -> Score:
    visible = b.visible if a.hidden is ONE else a.visible if b.hidden is ONE else choice(test, a.visible, b.visible)
    within = Range(min(a.within.low, b.within.low), max(a.within.high, b.within.high))
    return Score(choice(test, a.hidden, b.hidden), visible, within, max(a.ceiling, b.ceiling))


def _cast(score: Score, x: Term) -> Score | None:
    """`x` rounds it to a narrower type, in which a fill may become `-inf`, or the type's lowest number."""
    dtype = x.tag[0]
    greatest = dtypes.float_format(dtype)[2]
    peak = 0 if score.hidden is ONE else score.within.peak
    if score.ceiling > 0 or peak > greatest:
        return None
    margin = peak * _COARSEST_ROUNDING + 1
    within = Range(score.within.low - margin, score.within.high + margin)
    keeps_infinity = score.ceiling == -math.inf and dtype.itemsize > 1
    ceiling = -math.inf if keeps_infinity else max(score.ceiling, -greatest) * (1 - _COARSEST_ROUNDING)
    return Score(score.hidden, floats.rounded(score.visible, dtype, explicit=True), within, ceiling)


def _sum(a: Score, b: Score) -> Score:
    within = Range(a.within.low + b.within.low, a.within.high + b.within.high)
    ceiling = max(a.ceiling + b.highest, b.ceiling + a.highest)
    visible = floats.apply("add", FLOAT64, [a.visible, b.visible])
    return Score(integers.extreme("max", a.hidden, b.hidden), visible, within, ceiling)


def _clamped(score: Score, floor: Score) -> Score | None:
    """A maximum with a fill, which no visible score reaches."""
    if floor.hidden is not ONE or floor.ceiling > score.within.low:
        return None
    return replace(score, ceiling=max(score.ceiling, floor.ceiling))


def with_sums_sealed(score: Term) -> Term:
    """Each sum that has a coarse fill in it as a term of its own, so that it is not regrouped.

    Such a fill rounds away what it is added to, and so the order of the additions is part of the meaning.
    """
    x = unrounded(score)
    if x.kind not in ("op", "choice") or not has_fill(x, _COARSE_FILL):
        return score
    args = tuple(with_sums_sealed(arg) if arg.is_float else arg for arg in x.args)
    inner = make(x.kind, x.tag, args, holds=x.holds)
    return make("fold", ("sealed", None), (inner,), holds=x.holds) if floats.is_op(x, "add") else inner


def sees_a_key(hidden: Term, key: Term, reasoner: Reasoner, facts: Premises) -> bool:
    """Whether, whatever the other indices are, `hidden` is 0 for some value of the variable `key`."""
    if key is ZERO:
        return reasoner.holds(integers.negation(hidden), facts)
    size = key.args[0]
    return any(
        reasoner.holds(integers.extreme("min", integers.at_most(ZERO, place), integers.less(place, size)), facts)
        and reasoner.holds(integers.negation(substitute(hidden, {key: place})), facts)
        for place in dict.fromkeys(_likely_places(hidden, key))
    )


def _likely_places(hidden: Term, key: Term) -> Iterator[Term]:
    """The first key, the last, and those on either side of where some test changes, as at a query's own position."""
    yield ZERO
    yield integers.subtract(key.args[0], ONE)
    for part in subterms([hidden]):
        if edge := counting.boundary(part, key):
            yield integers.subtract(edge[0], ONE)
            yield edge[0]
