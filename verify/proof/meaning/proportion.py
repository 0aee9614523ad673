"""Whether two terms are equal over the reals up to a constant factor, without multiplying them out.

The scale of attention may sit on the queries, on the keys, on the scores or in a weight. Multiplied out, a score is a
sum over three axes of products of two weights, which is too large to compare. So both terms keep their structure here.
Each part of one is matched with a part of the other that is a constant multiple of it, and the constants are carried
outwards, through products and sums along axes, until they cancel. At any other function they must have.

Addends and factors are matched one to one, so nothing cancels, and no NaN can be lost or made. Where that fails on
terms that are small, they are multiplied out after all.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from graphcert.graph.dtypes import FLOAT64, DType
from graphcert.verify.proof import floats, integers
from graphcert.verify.proof.constants import Factor, alike, times
from graphcert.verify.proof.integers import ONE, ZERO
from graphcert.verify.proof.matching import Premises, Reasoner
from graphcert.verify.proof.meaning.tabulation import is_tabulated
from graphcert.verify.proof.reals import SUMS, RealMatcher, unrounded
from graphcert.verify.proof.substitution import substitute
from graphcert.verify.proof.terms import Term, TooHard, subterms

Part = TypeVar("Part")

_UNIT = Factor()
_MAX_POWER = 4
_MAX_ADDENDS = 24
_SUMS_MULTIPLIED_OUT = 2


class Ratio(NamedTuple):
    """The first term is `old` times something, and the second `new` times the same.

    Of two zeros that is true for any constants, and `is_open` says so.
    """

    old: Factor = _UNIT
    new: Factor = _UNIT
    is_open: bool = False


class _Product(NamedTuple):
    """A `constant` times the factors. Each of those has the power 1 or -1."""

    constant: Factor
    factors: tuple[tuple[Term, int], ...] = ()


class ProportionMatcher(RealMatcher):
    def __init__(self, reasoner: Reasoner, dtype: DType, *, exactly: bool = False) -> None:
        super().__init__(reasoner, dtype, exactly=exactly)
        self._ratios: dict[Hashable, Ratio | None] = {}

    def _floats(self, a: Term, b: Term, facts: Premises, signed: bool) -> bool:
        ratio = self._ratio(a, b, facts)
        if ratio is not None and self._agree(ratio, Ratio()):
            return True
        if _is_small(a) and _is_small(b):
            with suppress(TooHard):
                return super()._floats(a, b, facts, signed)
        return False

    def _agree(self, first: Ratio, second: Ratio, *, exactly: bool = False) -> bool:
        """Whether both are one ratio, but for the rounding of folded constants."""
        if first.is_open or second.is_open:
            return True
        old, new = first.old * second.new, first.new * second.old
        return old.is_like(new, self._dtype, exactly=exactly or self._exactly)

    def _ratio(self, a: Term, b: Term, facts: Premises) -> Ratio | None:
        a, b = unrounded(a), unrounded(b)
        if _is_zero(a) and _is_zero(b):
            return Ratio(is_open=True)
        if a is b:
            return Ratio()
        if (a, b, facts) not in self._ratios:
            self.reasoner.step()
            self._ratios[a, b, facts] = self._of_terms(a, b, facts)
        return self._ratios[a, b, facts]

    def _of_terms(self, a: Term, b: Term, facts: Premises) -> Ratio | None:
        old, new = _addends(a), _addends(b)
        if old == [_Product(_UNIT, ((a, 1),))] and new == [_Product(_UNIT, ((b, 1),))]:
            return self._of_atoms(a, b, facts)
        is_choice = "choice" in (a.kind, b.kind)
        if not is_choice and (ratio := self._of_sums(old, new, facts)):
            return ratio
        # A choice may stand around a sum on one side, and inside it on the other.
        choices = (x for x in (a, b, *(x for part in (*old, *new) for x, _ in part.factors)) if x.kind == "choice")
        test = next((x.args[0] for x in choices), None)
        return None if test is None else self._in_both_cases(test, a, b, facts)

    def _of_sums(self, old: Sequence[_Product], new: Sequence[_Product], facts: Premises) -> Ratio | None:
        """The ratio that all addends share.

        A constant addend may be all that is left when the others cancel, so it must have that ratio exactly.
        """
        shared = Ratio(is_open=True)

        def matches(p: _Product, q: _Product) -> bool:
            nonlocal shared
            ratio = self._of_products(p, q, facts)
            if ratio is None or not self._agree(ratio, shared, exactly=not p.factors):
                return False
            shared = ratio if shared.is_open else shared
            return True

        with_factors_first = sorted(old, key=lambda addend: not addend.factors)
        return shared if _pair_off(with_factors_first, new, lambda p: [x for x, _ in p.factors], matches) else None

    def _of_products(self, p: _Product, q: _Product, facts: Premises) -> Ratio | None:
        total = Ratio(p.constant, q.constant)

        def matches(old: tuple[Term, int], new: tuple[Term, int]) -> bool:
            nonlocal total
            ratio = self._ratio(old[0], new[0], facts) if old[1] == new[1] else None
            if ratio is not None:
                join = Factor.__mul__ if old[1] > 0 else Factor.__truediv__
                total = Ratio(join(total.old, ratio.old), join(total.new, ratio.new))
            return ratio is not None

        return total if _pair_off(p.factors, q.factors, lambda factor: factor[:1], matches) else None

    def _of_atoms(self, a: Term, b: Term, facts: Premises) -> Ratio | None:
        """Of terms that are neither sums nor products of two."""
        if a.ground and b.ground and (ratio := self._of_constants(a, b, facts)):
            return ratio
        if "choice" in (a.kind, b.kind):
            return self._in_both_cases((a if a.kind == "choice" else b).args[0], a, b, facts)
        if _is_sum(a) and _is_sum(b):
            bodies = self.reasoner.opened(a, b, facts)
            return None if bodies is None else self._ratio(*bodies, facts)
        if a.kind == b.kind and (a.kind in ("op", "fold", "round")) and not floats.traits(a).jumps:
            return Ratio() if self._applied(a, b, facts) else None
        is_same = self.reasoner.exact.same(a, b, facts)
        is_same = is_same or (not self._exactly and is_tabulated(a, b, self._dtype, self.reasoner, facts))
        return Ratio() if is_same else None

    def _of_constants(self, a: Term, b: Term, facts: Premises) -> Ratio | None:
        """Of two tables, as of a weight and the same weight with a scale folded into it."""
        values = self.reasoner.values([a, b], facts, strict=False)
        if values is None:
            return None
        old, new = values
        if np.array_equal(old, new):
            return Ratio()
        with np.errstate(all="ignore"):
            quotients = (new / old)[old != 0]
        # Each element of a fold has a rounding of its own, and in the median they cancel.
        factor = float(np.median(quotients)) if quotients.size else 0
        if not 0 < abs(factor) < math.inf:
            return None
        scaled = times(a, floats.number(factor))
        is_multiple = alike(self.reasoner, scaled, b, self._dtype, facts, exactly=self._exactly)
        return Ratio(Factor(1 / factor, frozenset({a, b}))) if is_multiple else None

    def _in_both_cases(self, test: Term, a: Term, b: Term, facts: Premises) -> Ratio | None:
        """The ratio that the terms have whichever way the test goes."""
        shared = Ratio(is_open=True)
        for value, fact in ((ONE, test), (ZERO, integers.negation(test))):
            if not self.reasoner.rules_out(fact, facts):
                ratio = self._ratio(substitute(a, {test: value}), substitute(b, {test: value}), (*facts, fact))
                if ratio is None or not self._agree(ratio, shared):
                    return None
                shared = ratio if shared.is_open else shared
        return shared


def _pair_off(
    old: Sequence[Part],
    new: Sequence[Part],
    terms: Callable[[Part], Sequence[Term]],
    matches: Callable[[Part, Part], bool],
) -> bool:
    """Whether each part of one side matches a part of its own on the other. The likeliest partner is tried first."""
    if len(old) != len(new):
        return False
    left = list(new)
    for part in old:
        marks = frozenset[Hashable]().union(*map(_marks, terms(part)))
        left.sort(key=lambda other: len(marks ^ frozenset[Hashable]().union(*map(_marks, terms(other)))))
        partner = next((i for i, other in enumerate(left) if matches(part, other)), None)
        if partner is None:
            return False
        del left[partner]
    return True


@lru_cache(1 << 10)
def _marks(x: Term) -> frozenset[Hashable]:
    """What tells most unequal terms apart: the tensors that they read, their free indices and their functions."""
    parts = list(subterms([x], lambda part: part.is_float))
    functions = (part.tag[0] for part in parts if part.kind == "op" and not _is_arithmetic(part))
    return frozenset((*x.free, *functions, *(part.tag for part in parts if part.kind in ("load", "table"))))


def _is_sum(x: Term) -> bool:
    return x.kind == "fold" and x.tag[0] in SUMS


def _is_zero(x: Term) -> bool:
    """Whether it is 0, or a sum of inputs' elements that each have the weight 0."""
    if not _is_sum(x) or not floats.is_op(body := unrounded(x.args[0]), "mul"):
        return floats.value_of(x) == 0
    return any(floats.value_of(a) == 0 and _is_element(b) for a, b in (body.args, body.args[::-1]))


def _is_element(x: Term) -> bool:
    return all(map(_is_element, x.args[1:])) if x.kind == "choice" else x.kind == "load"


def _is_arithmetic(x: Term) -> bool:
    return floats.is_op(x, "add", "mul", "div", "neg")


def _is_small(x: Term) -> bool:
    """Whether few sums along axes would meet if it were multiplied out."""
    parts = subterms([x], lambda part: _is_arithmetic(part) or _is_sum(part) or part.kind in ("choice", "round"))
    return sum(map(_is_sum, parts)) <= _SUMS_MULTIPLIED_OUT


def _addends(x: Term) -> list[_Product]:
    """A constant is multiplied into a sum, and nothing else is."""
    addends = []
    for addend in _flattened(_UNIT, x):
        addends.append(addend)
        if len(addends) > _MAX_ADDENDS:
            raise TooHard
    return addends


def _flattened(scale: Factor, x: Term) -> Iterator[_Product]:
    constant, factors = _product(x)
    scale = scale * constant
    match factors:
        case [(only, 1)] if floats.is_op(only, "add") and not only.ground:
            for arg in only.args:
                yield from _flattened(scale, arg)
        case _:
            yield _Product(scale, _with_one_exponential(factors))


def _product(x: Term) -> _Product:
    x = unrounded(x)
    if constant := Factor.of(x):
        return _Product(constant)
    if _is_sum(x) and len(x.args) == 1:  # Of one term.
        return _product(x.args[0])
    if floats.is_op(x, "neg"):
        return _joined(_Product(Factor(-1.0)), _product(x.args[0]))
    if floats.is_op(x, "mul", "div"):
        first, second = map(_product, x.args)
        return _joined(first, second if floats.is_op(x, "mul") else _inverted(second))
    exponent = floats.value_of(unrounded(x.args[1])) if floats.is_op(x, "pow") else None
    if exponent is None or not (abs(exponent) == 0.5 or abs(exponent) in range(1, _MAX_POWER + 1)):
        return _Product(_UNIT, ((x, 1),))
    base = _product(floats.apply("sqrt", FLOAT64, x.args[:1]) if abs(exponent) == 0.5 else x.args[0])
    power = _joined(*[base] * math.ceil(abs(exponent)))
    return power if exponent > 0 else _inverted(power)


def _joined(*products: _Product) -> _Product:
    constant = _UNIT
    for product in products:
        constant *= product.constant
    return _Product(constant, tuple(factor for product in products for factor in product.factors))


def _inverted(product: _Product) -> _Product:
    return _Product(_UNIT / product.constant, tuple((x, -power) for x, power in product.factors))


def _with_one_exponential(factors: Sequence[tuple[Term, int]]) -> tuple[tuple[Term, int], ...]:
    """`exp(a) * exp(b)` is `exp(a + b)`, and `1 / exp(a)` is `exp(-a)`."""
    exponentials = [(x, power) for x, power in factors if floats.is_op(x, "exp")]
    if [power for _, power in exponentials] in ([], [1]):
        return tuple(factors)
    total = floats.number(-0.0)
    for x, power in exponentials:
        total = floats.apply("add" if power > 0 else "sub", FLOAT64, [total, x.args[0]])
    others = (factor for factor in factors if factor not in exponentials)
    return (*others, (floats.apply("exp", FLOAT64, [total]), 1))
