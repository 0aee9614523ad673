"""Arithmetic on constants over the reals, and when two constants differ only by the rounding of a fold.

A constant is a ground term: a number, or a formula on tables. To fold is to compute it ahead of time and store it in
the graph's type, which rounds it. float64 stands in for the reals here, so where float64 itself would overflow or lose
an addend, the arithmetic is `TooHard`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT64, Array, DType
from graphcert.verify.proof import floats, ground
from graphcert.verify.proof.matching import Premises, Reasoner
from graphcert.verify.proof.terms import Term, TooHard, subterms

NOUGHT, UNIT = floats.number(0), floats.number(1)
ULPS = 2
"""By how much a folded constant may miss its exact value."""

_FAR = 1e150
"""A product beyond this, either way from 1, may be about to leave float64's range."""

_ORDINARY = 64
"""Within this factor of 1, every float type of 16 bits or more has all of its precision."""

_KEPT = 2.0**-26
"""An addend below this share of the other keeps under half of its bits."""


def times(a: Term, b: Term) -> Term:
    product = floats.apply("mul", FLOAT64, [a, b])
    value = floats.value_of(product)
    if value is not None and not 1 / _FAR < abs(value) < _FAR and 0 not in map(floats.value_of, (a, b)):
        raise TooHard
    return product


def plus(reasoner: Reasoner, a: Term, b: Term, facts: Premises) -> Term:
    """The sum in float64, which must not lose the smaller term: the larger one may yet cancel."""
    if a is NOUGHT or b is NOUGHT:
        return b if a is NOUGHT else a
    values = reasoner.values([a, b], facts, strict=False)
    if values is None:
        raise TooHard
    small, large = np.minimum(*map(np.abs, values)), np.maximum(*map(np.abs, values))
    if ((small > 0) & (small < large * _KEPT)).any():
        raise TooHard
    return floats.apply("add", FLOAT64, [a, b])


def inverse(x: Term) -> Term:
    return floats.apply("div", FLOAT64, [UNIT, x])


def as_stated(x: Term, dtype: DType) -> Term:
    """An exact number of an op's formula, such as Gelu's root of 2, as a graph that spells the op out would hold it."""
    value = floats.value_of(x)
    is_normal = value is not None and dtype.itemsize > 1 and 1 / _ORDINARY < abs(value) < _ORDINARY
    return floats.number(dtype.type(value)) if is_normal and x.holds == FLOAT64 else x


def alike(reasoner: Reasoner, a: Term, b: Term, dtype: DType, facts: Premises, *, exactly: bool = False) -> bool:
    """Whether both are finite, and `b` is `a` as a fold to `dtype` would round it. With `exactly`, nothing may round.

    By how much they may differ depends on which of them the type holds:

    - Both: neither needed rounding, so they must be equal.
    - Only `b`: it is the rounded one, and may be `ULPS` off.
    - Not `b`: it is still a formula. It must be one number, whose error all terms of a sum share, and some constant in
      either must look rounded.
    """
    values = reasoner.values([a, b], facts, strict=False)
    if values is None:
        return False
    old, new = values

    def is_held(term: Term, elements: Array) -> Any:
        # float64 is as far as this arithmetic goes, so there it can only tell that something was computed.
        return term.kind != "op" if dtype == FLOAT64 else ground.is_held(elements, dtype)

    if_rounded = np.where(is_held(a, old), 0, _ulp(dtype))
    if_unrounded = 0 if a.free or b.free else _slack(a, b, dtype)
    slack = np.where(is_held(b, new), if_rounded, if_unrounded)
    with np.errstate(all="ignore"):
        near = np.abs(old - new) <= ULPS * slack * np.abs(old)
    agree = old == new if exactly else (old == new) | near
    return bool((np.isfinite(old) & agree).all())


def _ulp(dtype: DType) -> float:
    return 2.0 ** -dtypes.float_format(dtype)[0]


def _slack(a: Term, b: Term, dtype: DType) -> float:
    """The relative ulp of the coarsest constant that only one of them has, and that uses its last bits."""
    ours, theirs = set(subterms([a])), set(subterms([b]))
    slack = _ulp(FLOAT64)
    if any(term.kind == "op" and term.tag[0] == "add" for term in theirs - ours):  # An addend's ulp is not the sum's.
        return slack
    return max(slack, *(_own_ulp(term, dtype) for term in ours ^ theirs), 0)


def _own_ulp(term: Term, dtype: DType) -> float:
    """The relative ulp of a table, or of a number that uses its last bits. Any other term looks exact, and gives 0."""
    value = floats.value_of(term)
    own = dtype if term.holds is None or dtypes.holds_all(dtype, term.holds) else term.holds
    upper_bits = (dtypes.float_format(own)[0] + 1) // 2 + 1
    uses_lower_bits = value is not None and math.frexp(value)[0] * 2**upper_bits % 1 != 0
    return _ulp(own) if term.kind == "table" or uses_lower_bits else 0


@dataclass(frozen=True)
class Factor:
    """A product of scalar constants, which is finite and not 0. `sources` are those that it was made from."""

    value: float = 1.0
    sources: frozenset[Term] = frozenset()

    @staticmethod
    def of(x: Term) -> Factor | None:
        value = floats.exact_value(x)
        return Factor(value, frozenset(subterms([x]))) if value is not None and 0 < abs(value) < math.inf else None

    def __mul__(self, other: Factor) -> Factor:
        return self._with(other, self.value * other.value)

    def __truediv__(self, other: Factor) -> Factor:
        return self._with(other, self.value / other.value)

    def _with(self, other: Factor, value: float) -> Factor:
        if not 1 / _FAR < abs(value) < _FAR:
            raise TooHard
        return Factor(value, self.sources | other.sources)

    def is_like(self, new: Factor, dtype: DType, *, exactly: bool = False) -> bool:
        """As `alike`: two that the type holds must be equal, and otherwise some source must look rounded."""
        slack = _ulp(FLOAT64)
        if not exactly and not (ground.is_held(self.value, dtype) and ground.is_held(new.value, dtype)):
            slack = max(slack, *(_own_ulp(source, dtype) for source in self.sources ^ new.sources), 0)
        return abs(self.value - new.value) <= ULPS * slack * abs(self.value)
