"""Equality over the reals. It shows meaning only: rounding is ignored, and no denominator is taken to be 0.

Each term is multiplied out into summands. A summand is a constant times some factors, summed over the variables that it
binds; a factor is whatever is not a sum, a product or a quotient. The terms are equal if like summands have like
constants in total. Factors are compared in the same way, operand by operand.

Infinities and NaNs are no reals, so it refuses a step that could make or hide one. Too many summands are `TooHard`.
"""

from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from graphcert.graph.dtypes import FLOAT64, DType
from graphcert.ops.prim import Function
from graphcert.verify.proof import floats, integers
from graphcert.verify.proof.constants import NOUGHT, UNIT, alike, as_stated, inverse, plus, times
from graphcert.verify.proof.matching import Matcher, Premises, Reasoner
from graphcert.verify.proof.substitution import substitute
from graphcert.verify.proof.terms import Term, TooHard, orders, subterms

SUMS = ("add", "dot", "scattered sum")
"""The names of the folds that add."""

_PARTIAL: tuple[Function, ...] = ("sqrt", "log", "log1p", "pow", "asin", "acos", "acosh", "atanh")
"""The functions that are NaN on some reals."""

_MAX_SUMMANDS = 48
_MAX_BOUND = 3


class _Summand(NamedTuple):
    """The sum, over the `bound` variables, of a constant times the factors. Each factor has the power 1 or -1."""

    bound: tuple[Term, ...]
    constant: Term
    factors: tuple[tuple[Term, int], ...]


class RealMatcher(Matcher):
    """Both terms are multiplied out, and their summands matched. Constants may differ by a rounding to `dtype`."""

    def __init__(self, reasoner: Reasoner, dtype: DType, *, exactly: bool = False) -> None:
        super().__init__(reasoner)
        self._dtype = dtype
        self._exactly = exactly

    def _floats(self, a: Term, b: Term, facts: Premises, signed: bool) -> bool:
        a, b = unrounded(a), unrounded(b)
        if a is b or (a.ground and b.ground and not a.free | b.free and self.reasoner.exact.same(a, b, facts)):
            return True
        if "choice" in (a.kind, b.kind):
            return self.in_both_cases(a, b, facts, self.same)
        if not _is_algebra(a) and not _is_algebra(b):
            smooth = a.kind in ("op", "fold") and not floats.traits(a).jumps
            return self._applied(a, b, facts) if smooth else self.reasoner.exact.same(a, b, facts)
        if self._same_summands(a, b, facts):
            return True
        stated = b if self._exactly else self._as_stated(b)
        return stated is not b and self._same_summands(a, stated, facts)

    def _as_stated(self, x: Term) -> Term:
        """The sum or product with each number `as_stated`. Arithmetic in float64 has its own."""
        self.reasoner.step()
        if floats.is_op(x, "add", "mul", "div") and x.tag[1] != FLOAT64:
            args = tuple(map(self._as_stated, x.args))
            return x if args == x.args else floats.apply(x.tag[0], x.tag[1], args)
        return as_stated(x, self._dtype)

    def _same_summands(self, a: Term, b: Term, facts: Premises) -> bool:
        """Whether the summands of both terms add up alike.

        Those that differ only in their constants form a group, with a total constant for each side.
        """
        groups: list[tuple[_Summand, list[Term]]] = []
        for side, term in enumerate((a, b)):
            for summand in self._summands(term, facts if side else None):
                for first, totals in groups:
                    if (constant := self._as_multiple(summand, first, facts)) is not None:
                        if totals[side] is not NOUGHT and any(_may_be_infinite(x) for x, _ in first.factors):
                            return False
                        totals[side] = plus(self.reasoner, totals[side], constant, facts)
                        break
                else:
                    groups.append((summand, [NOUGHT, summand.constant] if side else [summand.constant, NOUGHT]))
        # What only `after` computes, and cancels, could be NaN.
        if any(old is NOUGHT and not _is_plain(first) for first, (old, _) in groups):
            return False
        # An addend that rounds away, such as an epsilon beside 1, may be all that is left when the rest cancels.
        biased = any(first.bound for first, _ in groups)
        for first, (old, new) in groups:
            exactly = self._exactly or (len(groups) > 1 and not (first.factors or biased))
            if not alike(self.reasoner, old, new, self._dtype, facts, exactly=exactly):
                return False
        return True

    def _applied(self, a: Term, b: Term, facts: Premises) -> bool:
        """Whether both are the same function, of operands that are equal over the reals."""
        if a.kind != "op" or b.kind != "op":
            return self.congruent(a, b, facts, False)
        # At the edge of a function's domain, a constant that is off by a rounding makes a NaN.
        inner = type(self)(self.reasoner, self._dtype, exactly=True) if floats.is_op(a, *_PARTIAL) else self
        return a.tag[0] == b.tag[0] and any(
            all(inner.same(x, y, facts) for x, y in zip(a.args, args))
            for args in orders(b.args, floats.is_op(a, "max", "min"))
        )

    def _summands(self, x: Term, facts: Premises | None) -> list[_Summand]:
        """The term multiplied out.

        `facts` are given for `after`, where a factor that may be NaN must not meet a sum that may be empty.
        """
        x = unrounded(x)
        self.reasoner.step()
        if x.ground:
            return [_Summand((), x, ())]
        if not _is_algebra(x):
            return [_Summand((), UNIT, ((x, 1),))]
        if _is_cube(x):
            square = floats.apply("mul", FLOAT64, [x.args[0], x.args[0]])
            return self._summands(floats.apply("mul", FLOAT64, [square, x.args[0]]), facts)
        if x.kind == "fold":
            bound = self.reasoner.elements.variables([variable.args[0] for variable in x.args[1:]])
            inner = self._summands(substitute(x.args[0], dict(zip(x.args[1:], bound))), facts)
            return [summand._replace(bound=(*bound, *summand.bound)) for summand in inner]
        left = self._summands(x.args[0], facts)
        right = [_Summand((), floats.number(-1), ())] if x.tag[0] == "neg" else self._summands(x.args[1], facts)
        if x.tag[0] == "div":
            right = [_reciprocal(x.args[1], right)]
        if len(left) * len(right) > _MAX_SUMMANDS:
            raise TooHard
        if x.tag[0] == "add":
            return left + right
        if facts is not None and (self._may_hide_nan(left, right, facts) or self._may_hide_nan(right, left, facts)):
            raise TooHard
        return [
            _Summand(p.bound + q.bound, times(p.constant, q.constant), p.factors + q.factors)
            for p in left
            for q in right
        ]

    def _may_hide_nan(self, sums: Sequence[_Summand], factors: Sequence[_Summand], facts: Premises) -> bool:
        """Whether multiplying out would move a factor that may be NaN into a sum that may be empty."""
        sizes = (variable.args[0] for summand in sums for variable in summand.bound)
        return not all(map(_is_plain, factors)) and not all(
            self.reasoner.holds(integers.positive(size), facts) for size in sizes
        )

    def _as_multiple(self, summand: _Summand, first: _Summand, facts: Premises) -> Term | None:
        """The constant of `summand` in the variables of `first`, if the rest of both is the same."""
        if (len(summand.bound), len(summand.factors)) != (len(first.bound), len(first.factors)):
            return None
        for bound in self._pairings(summand.bound, first.bound, facts):
            images = dict(zip(summand.bound, bound))
            left = list(first.factors)
            for factor, power in summand.factors:
                factor = substitute(factor, images)
                twin = next((pair for pair in left if pair[1] == power and self.same(pair[0], factor, facts)), None)
                if twin is None:
                    break
                left.remove(twin)
            else:
                return substitute(summand.constant, images)
        return None

    def _pairings(self, own: Sequence[Term], theirs: Sequence[Term], facts: Premises) -> Iterator[Sequence[Term]]:
        """The orders of `theirs` in which each variable has the size of its partner in `own`."""
        for order in permutations(theirs) if len(theirs) <= _MAX_BOUND else [theirs]:
            # Sizes are compared without the variables, whose very mention says that the sizes are not 0.
            if all(self.reasoner.equal(x.args[0], y.args[0], facts) for x, y in zip(own, order)):
                yield order


class RegroupingMatcher(RealMatcher):
    """For terms that differ only in how their sums are grouped. It multiplies nothing out, so it stays cheap."""

    def _same_summands(self, a: Term, b: Term, facts: Premises) -> bool:
        if not floats.is_op(a, "add") or not floats.is_op(b, "add"):
            return not a.ground and not b.ground and self.congruent(a, b, facts, False)
        left = self._addends(b)
        for addend in self._addends(a):
            twin = next((other for other in left if self.same(addend, other, facts)), None)
            if twin is None:
                return False
            left.remove(twin)
        return not left

    def _addends(self, x: Term) -> list[Term]:
        self.reasoner.step()
        x = unrounded(x)
        return [part for arg in x.args for part in self._addends(arg)] if floats.is_op(x, "add") else [x]

    def _as_stated(self, x: Term) -> Term:
        return x


def _reciprocal(divisor: Term, summands: Sequence[_Summand]) -> _Summand:
    """A product is turned over factor by factor. A sum stays whole, as one factor."""
    only, *others = summands
    if others or only.bound:
        return _Summand((), UNIT, ((divisor, -1),))
    return _Summand((), inverse(only.constant), tuple((factor, -power) for factor, power in only.factors))


def _is_plain(summand: _Summand) -> bool:
    """Whether it is finite on finite inputs."""
    return all(x.kind == "load" and power > 0 for x, power in summand.factors)


def _may_be_infinite(x: Term) -> bool:
    """Whether the term has a constant that is not finite, as a mask has."""
    constants = (part.tag.array if part.kind == "table" else floats.value_of(part) or 0 for part in subterms([x]))
    return not all(np.isfinite(values).all() for values in constants)


def unrounded(x: Term) -> Term:
    """The term without its last roundings. A Cast stays: it rounds in exact mode too, and so is part of the meaning."""
    while x.kind == "unsigned" or (x.kind == "round" and not x.tag[1]):
        x = x.args[0]
    return x


def _is_algebra(x: Term) -> bool:
    """Whether the term is a constant, or can be multiplied out."""
    is_sum = x.kind == "fold" and x.tag[0] in SUMS
    return x.ground or floats.is_op(x, "add", "mul", "div", "neg") or is_sum or _is_cube(x)


def _is_cube(x: Term) -> bool:
    """A square is a product already."""
    return floats.is_op(x, "pow") and floats.value_of(x.args[1]) == 3
