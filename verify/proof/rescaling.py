"""Accuracy of rewrites that only move constant factors, or fold a shift into the bias of a sum.

A product errs by a share of its own size, wherever its factors stand. So if both sides add up the same data in the same
way, and differ only in where constants multiply it, the bounds on their errors are within a few ulps of each other. A
sum is different, since its terms may cancel: a factor or a shift may cross one only where that is a long sum and its
bias, whose own error outweighs the change. Overflow is left to range analysis.
"""

import math
from typing import NamedTuple

import numpy as np

from graphcert.graph.dtypes import DType
from graphcert.verify.proof import floats
from graphcert.verify.proof.constants import NOUGHT, ULPS, UNIT, alike, inverse, plus, times
from graphcert.verify.proof.matching import Facts, Reasoner
from graphcert.verify.proof.reals import SUMS
from graphcert.verify.proof.terms import Term

_MAX_STRETCH = 2.0**24
"""How far from 1 the constant factors of one product may take a value, so that only those below 1e-30 underflow."""


class _Product(NamedTuple):
    """`stated` are the constants as they are applied, and `factors` the data, each with the power 1 or -1."""

    constant: Term
    stated: tuple[Term, ...]
    factors: tuple[tuple[Term, int], ...]


class Rescaling:
    """For terms that are computed in `dtype`, which is float32 or float64."""

    def __init__(self, reasoner: Reasoner, dtype: DType) -> None:
        self._reasoner = reasoner
        self._dtype = dtype

    def same(self, a: Term, b: Term, facts: Facts) -> bool:
        """Whether `b` is `a`, and about as accurate."""
        if not a.is_float or not b.is_float or a.kind == "tuple":
            return self._reasoner.exact.same(a, b, facts)
        # Where `before` does not round, `after` may not begin to.
        rounds = a.kind in ("op", "fold", "choice", "unsigned") or a.ground
        return self._reasoner.exact.same(a, b, facts) or (rounds and self._scaled(a, UNIT, b, UNIT, facts))

    def _scaled(self, a: Term, by_a: Term, b: Term, by_b: Term, facts: Facts) -> bool:
        """The same for `by_a * a` and `by_b * b`."""
        self._reasoner.step()
        old, new = self._product(a), self._product(b)
        by_a, by_b = times(by_a, old.constant), times(by_b, new.constant)
        if len(old.factors) != len(new.factors) or len(new.factors) > 2 or not self._is_modest(new, facts):
            return False
        if not new.factors:
            return self._alike(by_a, by_b, facts)
        for first in range(len(old.factors)):
            (x, power), *rest = old.factors[first:] + old.factors[:first]
            for (y, other), *others in (new.factors, new.factors[::-1])[: len(new.factors)]:
                if power != other or not all(p == q and self.same(u, v, facts) for (u, p), (v, q) in zip(rest, others)):
                    continue
                if self._alike(by_a, by_b, facts) and self._applied(x, y, facts):
                    return True
                if power == 1 and self._sums(x, by_a, y, by_b, facts):
                    return True
        return False

    def _applied(self, a: Term, b: Term, facts: Facts) -> bool:
        """The same continuous function of operands that are the same."""
        if self._reasoner.exact.same(a, b, facts):
            return True
        if "choice" in (a.kind, b.kind):
            return self._reasoner.exact.in_both_cases(a, b, facts, self.same)
        if a.kind != b.kind or a.kind not in ("op", "fold") or a.tag != b.tag or a.tag[0] in floats.JUMPING:
            return False
        if a.kind == "fold":
            bodies = self._reasoner.opened(a, b, facts)
            return bodies is not None and self.same(*bodies, facts)
        orders = (b.args, b.args[::-1])[: 1 + (a.tag[0] in ("add", "mul", "max", "min"))]
        return any(all(map(self.same, a.args, args, [facts] * 2)) for args in orders)

    def _sums(self, a: Term, by_a: Term, b: Term, by_b: Term, facts: Facts) -> bool:
        """Each is a long sum, scaled and shifted by constants. `after` adds at most one bias."""
        found = []
        for x, by, most in ((a, by_a, math.inf), (b, by_b, 1)):
            shift, biases = NOUGHT, 0
            while self._is_op(x, "add") and any(arg.ground for arg in x.args) and biases < most:
                data, bias = x.args if x.args[1].ground else x.args[::-1]
                inner = self._product(data)
                if [power for _, power in inner.factors] != [1]:
                    return False
                if most == 1 and not (self._is_modest(inner, facts) and self._is_accurate(bias, facts)):
                    return False
                shift, by, x, biases = (
                    plus(shift, times(by, bias)),
                    times(by, inner.constant),
                    inner.factors[0][0],
                    biases + 1,
                )
            found.append((x, by, shift))
        (a, by_a, old_shift), (b, by_b, new_shift) = found
        if not self._alike(old_shift, new_shift, facts):
            return False
        if "choice" in (a.kind, b.kind) and old_shift is NOUGHT is new_shift:
            return self._reasoner.exact.in_both_cases(a, b, facts, lambda x, y, at: self._scaled(x, by_a, y, by_b, at))
        if a.kind != "fold" or b.kind != "fold" or a.tag != b.tag or a.tag[0] not in SUMS or a.tag[1] != self._dtype:
            return False
        bodies = self._reasoner.opened(a, b, facts)
        return bodies is not None and self._scaled(bodies[0], by_a, bodies[1], by_b, facts)

    def _is_op(self, x: Term, *functions: str) -> bool:
        return x.kind == "op" and x.tag[0] in functions and (x.tag[1] is None or x.tag[1] == self._dtype)

    def _product(self, x: Term) -> _Product:
        if x.ground:
            return _Product(x, (x,), ())
        if x.kind == "unsigned":
            return self._product(x.args[0])
        if not self._is_op(x, "mul", "div", "neg"):
            return _Product(UNIT, (), ((x, 1),))
        left = self._product(x.args[0])
        right = _Product(floats.number(-1), (), ()) if x.tag[0] == "neg" else self._product(x.args[1])
        if x.tag[0] == "div":
            right = _Product(inverse(right.constant), right.stated, tuple((f, -power) for f, power in right.factors))
        if len(left.factors) + len(right.factors) > 2 and x.tag[0] != "neg":  # Longer products keep their order.
            halves = (x.args[0], 1), (x.args[1], -1 if x.tag[0] == "div" else 1)
            return _Product(UNIT, (), halves)
        return _Product(times(left.constant, right.constant), left.stated + right.stated, left.factors + right.factors)

    def _alike(self, a: Term, b: Term, facts: Facts) -> bool:
        return alike(self._reasoner, a, b, self._dtype, facts)

    def _is_accurate(self, x: Term, facts: Facts) -> bool:
        """Whether `after` computes a constant to its last few bits."""
        if x.kind in ("number", "table"):
            return True
        strict, exact = (self._reasoner.values([x], facts, strict=mode) for mode in (True, False))
        if strict is None or exact is None:
            return False
        return bool((np.abs(strict[0] - exact[0]) <= ULPS * np.finfo(self._dtype).eps * np.abs(exact[0])).all())

    def _is_modest(self, found: _Product, facts: Facts) -> bool:
        stretch = 1.0
        for x in found.stated:
            values = self._reasoner.values([x], facts, strict=False)
            if values is None or not self._is_accurate(x, facts):
                return False
            peak = float(np.abs(values[0]).max(initial=0))
            stretch *= max(peak, 1 / peak) if peak and found.factors else 1
        return stretch <= _MAX_STRETCH
