"""Accuracy of rewrites that only move constant factors, or fold a shift into the bias of a sum.

A product errs by a share of its own size, wherever its factors stand. So if both sides add up the same data in the same
way, and differ only in where constants multiply it, the bounds on their errors are within a few ulps of each other. A
sum is different, since its terms may cancel: a factor or a shift may cross one only where that is a long sum and its
bias, whose own error outweighs the change. Overflow is left to range analysis.

Both terms are taken apart together, from the top. Each product is split into its constant and at most two factors of
data, and the constants gathered so far are carried down as a `_Goal`, until they are alike. Any other shape of term is
not shown, and gives False.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from graphcert.graph.dtypes import Array, DType
from graphcert.ops.prim import Function
from graphcert.verify.proof import floats
from graphcert.verify.proof.constants import NOUGHT, ULPS, UNIT, alike, as_stated, inverse, plus, times
from graphcert.verify.proof.matching import Premises, Reasoner
from graphcert.verify.proof.reals import SUMS
from graphcert.verify.proof.terms import Term, orders, subterms

_MAX_STRETCH = 2.0**24
"""How far from 1 all the moved factors together may take a value, so that only those below 1e-30 underflow."""


class _Scaled(NamedTuple):
    """A product, as one `constant` times the `factors` of data, each with the power 1 or -1.

    `stated` are the constants as the term applies them, one by one.
    """

    constant: Term
    stated: tuple[Term, ...]
    factors: tuple[tuple[Term, int], ...]


class _Goal(NamedTuple):
    """That `by_b * b` is `by_a * a`, where constants may yet stretch a value by `room`."""

    by_a: Term
    by_b: Term
    room: float
    facts: Premises

    def unscaled(self) -> "_Goal":
        return self._replace(by_a=UNIT, by_b=UNIT)


class Rescaling:
    """For terms that are computed in `dtype`, which is float32 or float64."""

    def __init__(self, reasoner: Reasoner, dtype: DType) -> None:
        self._reasoner = reasoner
        self._dtype = dtype
        self._changed: list[tuple[Term, Term]] = []
        self._outlines: dict[Term, int] = {}
        self._numbers: dict[Hashable, int] = {}
        self._stretches: dict[Hashable, float] = {}

    def same(self, a: Term, b: Term, facts: Premises) -> bool:
        """Whether `b` is `a`, and about as accurate.

        What `before` computes in one way, `after` must too: two copies cancel exactly only if they round alike.
        """
        if not self._same(a, b, _Goal(UNIT, UNIT, _MAX_STRETCH, facts)):
            return False
        kept = {self._outline(x) for x in subterms([b]) if x.is_float}
        ways = {(self._outline(old), self._outline(new)) for old, new in self._changed}
        return len(ways) == len(dict(ways)) and all(old == new or old not in kept for old, new in ways)

    def _same(self, a: Term, b: Term, goal: _Goal) -> bool:
        """Whether two values are the same but for rounding, with no factor left over. Notes each pair that differs."""
        if self._reasoner.exact.same(a, b, goal.facts):
            return True
        if not a.is_float or not b.is_float or a.kind == "tuple" or (self._rounds(b) and not self._rounds(a)):
            return False
        same = self._scaled(a, b, goal.unscaled())
        if same and not a.ground:
            self._changed.append((a, b))
        return same

    def _scaled(self, a: Term, b: Term, goal: _Goal) -> bool:
        """Whether the goal holds of two products.

        Their factors are paired in either order. All but one pair must be the same, and that one takes on the
        constants.
        """
        self._reasoner.step()
        old, new = self._product(a), self._product(b)
        if len(old.factors) != len(new.factors) or not all(self._is_accurate(x, goal.facts) for x in new.stated):
            return False
        room = goal.room / self._stretch(old, new, goal.facts) if new.factors else goal.room
        if room < 1:
            return False
        goal = _Goal(times(goal.by_a, old.constant), times(goal.by_b, new.constant), room, goal.facts)
        if not new.factors:
            return self._alike(goal.by_a, goal.by_b, goal)
        for (x, power), *old_rest in permutations(old.factors):
            for (y, new_power), *new_rest in permutations(new.factors):
                rest_is_same = (p == q and self._same(u, v, goal) for (u, p), (v, q) in zip(old_rest, new_rest))
                if power != new_power or not all(rest_is_same):
                    continue
                if self._alike(goal.by_a, goal.by_b, goal) and self._applied(x, y, goal.unscaled()):
                    return True
                if power == 1 and self._sums(x, y, goal):
                    return True
        return False

    def _applied(self, a: Term, b: Term, goal: _Goal) -> bool:
        """Whether both are the same continuous function, of operands that are the same."""
        exact = self._reasoner.exact
        if exact.same(a, b, goal.facts):
            return True
        if "choice" in (a.kind, b.kind):
            return exact.in_both_cases(a, b, goal.facts, lambda x, y, at: self._same(x, y, goal._replace(facts=at)))
        if a.kind != b.kind or a.kind not in ("op", "fold") or a.tag != b.tag or floats.traits(a).jumps:
            return False
        if a.kind == "fold":
            bodies = self._reasoner.opened(a, b, goal.facts)
            return bodies is not None and self._same(*bodies, goal)
        if a.tag[0] == "pow" and not exact.same(a.args[1], b.args[1], goal.facts):
            return False
        commutes = floats.traits(a).commutes
        return any(all(self._same(x, y, goal) for x, y in zip(a.args, args)) for args in orders(b.args, commutes))

    def _sums(self, a: Term, b: Term, goal: _Goal) -> bool:
        """Whether the goal holds of two long sums, each scaled and shifted by constants.

        The shifts must come to the same total, and `after` may add only one.
        """
        a, old, old_shifts = self._unshifted(a)
        b, new, new_shifts = self._unshifted(b)
        if len(new_shifts) > 1 or not all(self._is_accurate(x, goal.facts) for x in (*new_shifts, *new.stated)):
            return False
        totals = [NOUGHT, NOUGHT]
        for side, (by, shifts) in enumerate(((goal.by_a, old_shifts), (goal.by_b, new_shifts))):
            for shift in shifts:
                totals[side] = plus(self._reasoner, totals[side], times(by, shift), goal.facts)
        room = goal.room / self._stretch(old, new, goal.facts)
        if room < 1 or not self._alike(totals[0], totals[1], goal):
            return False
        goal = _Goal(times(goal.by_a, old.constant), times(goal.by_b, new.constant), room, goal.facts)
        if "choice" in (a.kind, b.kind) and not old_shifts and not new_shifts:
            cases = self._reasoner.exact.in_both_cases
            return cases(a, b, goal.facts, lambda x, y, at: self._scaled(x, y, goal._replace(facts=at)))
        if a.kind != "fold" or b.kind != "fold" or a.tag != b.tag or a.tag[0] not in SUMS or a.tag[1] != self._dtype:
            return False
        bodies = self._reasoner.opened(a, b, goal.facts)
        return bodies is not None and self._scaled(*bodies, goal)

    def _unshifted(self, x: Term) -> tuple[Term, _Scaled, list[Term]]:
        """What is left of `x` without the constants that scale and shift it, its factor, and the shifts."""
        scale, shifts = _Scaled(UNIT, (), ()), []
        while self._is_op(x, "add") and any(arg.ground for arg in x.args):
            data, bias = x.args if x.args[1].ground else x.args[::-1]
            inner = self._product(data)
            if [power for _, power in inner.factors] != [1]:
                break
            shifts.append(times(scale.constant, bias))
            scale = _Scaled(times(scale.constant, inner.constant), scale.stated + inner.stated, ())
            x = inner.factors[0][0]
        return x, scale, shifts

    def _is_op(self, x: Term, *functions: Function) -> bool:
        """Whether it is one of these, and rounds to no other type than ours."""
        return floats.is_op(x, *functions) and (x.tag[1] is None or x.tag[1] == self._dtype)

    def _product(self, x: Term) -> _Scaled:
        """The term as a product. One that is none is its own single factor."""
        if x.ground:
            return _Scaled(stated := as_stated(x, self._dtype), (stated,), ())
        if x.kind == "unsigned":
            return self._product(x.args[0])
        if not self._is_op(x, "mul", "div", "neg"):
            return _Scaled(UNIT, (), ((x, 1),))
        left = self._product(x.args[0])
        right = _Scaled(floats.number(-1), (), ()) if x.tag[0] == "neg" else self._product(x.args[1])
        if x.tag[0] == "div":
            right = _Scaled(inverse(right.constant), right.stated, tuple((f, -power) for f, power in right.factors))
        if len(left.factors) + len(right.factors) > 2:  # Longer products keep their order.
            return _Scaled(UNIT, (), ((x.args[0], 1), (x.args[1], -1 if x.tag[0] == "div" else 1)))
        return _Scaled(times(left.constant, right.constant), left.stated + right.stated, left.factors + right.factors)

    def _rounds(self, x: Term) -> bool:
        """Whether its last step may round. Where `before`'s does not, `after`'s may not."""
        product = self._product(x)
        scales_exactly = all(floats.is_power_of_two(floats.value_of(constant) or 0) for constant in product.stated)
        if len(product.factors) != 1 or not scales_exactly:
            return True
        ((core, power),) = product.factors
        if power < 0:
            return True
        if core.kind == "fold":
            return core.tag[0] not in ("max", "min")
        return core.kind == "op" and not floats.traits(core).exact

    def _alike(self, a: Term, b: Term, goal: _Goal) -> bool:
        return alike(self._reasoner, a, b, self._dtype, goal.facts)

    def _is_accurate(self, x: Term, facts: Premises) -> bool:
        """Whether a constant is computed to its last few bits."""
        if x.kind in ("number", "table"):
            return True
        strict, exact = (self._reasoner.values([x], facts, strict=mode) for mode in (True, False))
        if strict is None or exact is None:
            return False
        return bool((np.abs(strict[0] - exact[0]) <= ULPS * np.finfo(self._dtype).eps * np.abs(exact[0])).all())

    def _stretch(self, old: _Scaled, new: _Scaled, facts: Premises) -> float:
        """How far from 1 the constants that only one side has may take a value."""
        alone = len(old.stated) == len(new.stated) == len(old.factors) == len(new.factors) == 1
        if alone and self._reasoner.exact.same(old.factors[0][0], new.factors[0][0], facts):
            return 1  # A weight that took in a factor, which was counted where it stood.
        return math.prod(self._stretch_of(x, facts) for x in _in_one(old.stated, new.stated))

    def _stretch_of(self, x: Term, facts: Premises) -> float:
        """A weight is met at many indices, so it is measured once, as a whole."""
        if x.kind != "table":
            values = self._reasoner.values([x], facts, strict=False)
            return math.inf if values is None else _furthest_from_one(values[0])
        if x.tag not in self._stretches:
            self._stretches[x.tag] = _furthest_from_one(x.tag.array)
        return self._stretches[x.tag]

    def _outline(self, x: Term) -> int:
        """Equal for terms that differ only in which elements they read."""
        for term in subterms([x], lambda term: term.is_float and term not in self._outlines):
            if term.is_float and term not in self._outlines:
                parts = (self._outlines[arg] for arg in term.args if arg.is_float)
                self._outlines[term] = self._numbers.setdefault((term.kind, term.tag, *parts), len(self._numbers))
        return self._outlines[x]


def _furthest_from_one(values: Array) -> float:
    """As a factor. Zeros do not count."""
    sizes = np.abs(values[values != 0]).astype(np.float64)
    return float(max(sizes.max(initial=1), 1 / sizes.min(initial=1)))


def _in_one(a: Sequence[Term], b: Sequence[Term]) -> list[Term]:
    """The terms that only one of them has, as often as it has them more."""
    return [*(Counter(a) - Counter(b)).elements(), *(Counter(b) - Counter(a)).elements()]
