"""Integer terms: polynomials in a normal form, over sizes, indices and integer data.

A polynomial is a sum of monomials, each a whole factor times a product of atoms. An atom is any other integer term: a
symbol, a quotient, a minimum. A flag is a term that is only ever 0 or 1, which is what comparisons give. Every term has
bounds, and the constructors use them to decide what they can, so most equal integers come out as the same term.

Those that do not are left to Z3: two different terms may still be equal. A constructor gives up, with `TooHard`, on a
polynomial that is too long. Some make sense only under a condition, which their docstrings state; elsewhere the term's
value and its bounds mean nothing.

This is the prover's own algebra. It shares no code with the dims that the rules reason about, so that it can audit
them.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, reduce
from typing import Literal, TypeAlias

from graphcert.graph import dtypes
from graphcert.graph.dtypes import BOOL, DType
from graphcert.ops.prim import Function
from graphcert.verify.proof.terms import Term, TermKind, TooHard, in_order, make, subterms

Factors: TypeAlias = tuple[Term, ...]
"""The atoms of a monomial, `in_order`, each as often as its power."""
Expansion: TypeAlias = dict[Factors, int]
"""The whole factor of each monomial."""

MAX_SIZE = 1 << 62
"""No tensor has a longer axis."""

_MAX_MONOMIALS = 400


def whole(value: int) -> Term:
    return make("whole", int(value), (), (int(value), int(value)))


ZERO, ONE = whole(0), whole(1)


def _atom(kind: TermKind, tag: object, args: tuple[Term, ...], low: int, high: int) -> Term:
    return whole(low) if low == high else make(kind, tag, args, (low, high))


def symbol(name: str, low: int, high: int) -> Term:
    return make("symbol", name, (), (low, high))


def variable(number: int, size: Term) -> Term:
    """An index from 0 to below `size`. It may be mentioned only where there is such an index."""
    return make("variable", number, (size,), (0, max(min(size.high, MAX_SIZE) - 1, 0)))


def expanded(x: Term) -> Expansion:
    """Any integer term as a polynomial. `collected` is the way back."""
    if x.kind == "polynomial":
        return {tuple(x.args[i] for i in places): factor for factor, places in x.tag}
    if x.kind == "whole":
        return {(): x.tag} if x.tag else {}
    return {(x,): 1}


def _rank(monomial: Factors) -> tuple[int, list[int]]:
    """Sorts monomials by degree first, so that the leading one is fit for long division."""
    return len(monomial), [atom.order for atom in reversed(monomial)]


def _bounds(monomial: Factors, factor: int) -> tuple[int, int]:
    low = high = factor
    for atom in monomial:
        ends = low * atom.low, low * atom.high, high * atom.low, high * atom.high
        low, high = min(ends), max(ends)
    return low, high


def collected(polynomial: Expansion) -> Term:
    """The simplest term for a polynomial: a number, a lone atom, or the monomials with the leading one first."""
    monomials = sorted((monomial for monomial, factor in polynomial.items() if factor), key=_rank, reverse=True)
    if not any(monomials):  # None has an atom.
        return whole(polynomial.get((), 0))
    if len(monomials) == 1 and len(monomials[0]) == 1 and polynomial[monomials[0]] == 1:
        return monomials[0][0]
    if len(monomials) > _MAX_MONOMIALS:
        raise TooHard
    places: dict[Term, int] = {}
    tag = tuple((polynomial[m], tuple(places.setdefault(atom, len(places)) for atom in m)) for m in monomials)
    lows, highs = zip(*(_bounds(monomial, polynomial[monomial]) for monomial in monomials))
    return _atom("polynomial", tag, tuple(places), sum(lows), sum(highs))


def add(*parts: Term) -> Term:
    total: Expansion = {}
    for part in parts:
        for monomial, factor in expanded(part).items():
            total[monomial] = total.get(monomial, 0) + factor
    return collected(total)


def scale(x: Term, by: int) -> Term:
    return collected({monomial: factor * by for monomial, factor in expanded(x).items()})


def subtract(a: Term, b: Term) -> Term:
    return add(a, scale(b, -1))


def multiply(a: Term, b: Term) -> Term:
    if a is ONE or b is ONE:
        return b if a is ONE else a
    total: Expansion = {}
    right = expanded(b)
    for left_atoms, left_factor in expanded(a).items():
        for right_atoms, right_factor in right.items():
            # A flag times itself is the flag.
            fresh = (atom for atom in right_atoms if not (_is_flag(atom) and atom in left_atoms))
            monomial = tuple(in_order((*left_atoms, *fresh)))
            total[monomial] = total.get(monomial, 0) + left_factor * right_factor
    return collected(total)


def product(factors: Iterable[Term]) -> Term:
    return reduce(multiply, factors, ONE)


def _is_flag(x: Term) -> bool:
    return x.low >= 0 and x.high <= 1


def _least(x: Term) -> int:
    """A lower bound that knows each index to be below its size, which an interval cannot say.

    In what is subtracted, an index gives way to its size less 1, and a remainder to its divisor less 1. So `n - i` is
    seen to be at least 1.
    """
    if x.low >= 0 or x.kind != "polynomial":
        return x.low

    def at_its_greatest(atom: Term) -> Term:
        return add(atom.args[-1], whole(-1)) if atom.kind in ("variable", "remainder") else atom

    parts = []
    for monomial, factor in expanded(x).items():
        is_subtracted = factor < 0 and all(atom.low >= 0 for atom in monomial)
        parts.append(scale(product(map(at_its_greatest, monomial) if is_subtracted else monomial), factor))
    return max(x.low, add(*parts).low)


def _leads_with_minus(x: Term) -> bool:
    """Of `x` and `-x`, it is true of just one. `x` is not 0."""
    return next(iter(expanded(x).values())) < 0


def positive(x: Term) -> Term:
    """1 where `x` is above 0, and 0 elsewhere."""
    if _is_flag(x):
        return x
    opposite = subtract(ONE, x)  # It is above 0 just where `x` is not.
    if _least(x) > 0:
        return ONE
    if x.high <= 0 or _least(opposite) > 0:
        return ZERO
    if _leads_with_minus(x):  # So that a test and its opposite share one atom.
        return negation(_atom("positive", None, (opposite,), 0, 1))
    return _atom("positive", None, (x,), 0, 1)


def zero(x: Term) -> Term:
    """1 where `x` is 0, and 0 elsewhere."""
    if x.low > 0 or x.high < 0:
        return ZERO
    if _is_flag(x):
        return negation(x)
    if x.low == -1 and x.high == 0:
        return add(x, ONE)
    x = scale(x, -1) if _leads_with_minus(x) else x
    return _atom("zero", None, (x,), 0, 1)


def negation(flag: Term) -> Term:
    return subtract(ONE, flag)


def nonzero(x: Term) -> Term:
    return negation(zero(x))


def equal(a: Term, b: Term) -> Term:
    return zero(subtract(a, b))


def less(a: Term, b: Term) -> Term:
    return positive(subtract(b, a))


def at_most(a: Term, b: Term) -> Term:
    return negation(less(b, a))


def as_test(condition: Term) -> tuple[Term, bool]:
    """The condition as a test, and whether the test is 1 or else 0 where the condition is not 0.

    A test is a flag that is no polynomial, so that splitting into cases can replace it as a whole.
    """
    flag = nonzero(condition)
    if flag.kind != "polynomial":
        return flag, True
    opposite = negation(flag)
    if opposite.kind == "polynomial":
        opposite = _atom("zero", None, (flag,), 0, 1)
    return opposite, False


def choice(condition: Term, chosen: Term, otherwise: Term) -> Term:
    """`chosen` where the condition is not 0, and `otherwise` elsewhere. The options may be floats.

    The option that is not taken need not make sense: it may read past the end of a tensor.
    """
    test, straight = as_test(condition)
    chosen, otherwise = (chosen, otherwise) if straight else (otherwise, chosen)
    if test.kind == "whole" or chosen is otherwise:
        return chosen if test is ONE else otherwise
    if chosen.holds is not None and otherwise.holds is not None:
        return make("choice", None, (test, chosen, otherwise), holds=wider(chosen.holds, otherwise.holds))
    if {chosen, otherwise} == {ZERO, ONE}:
        return test if chosen is ONE else negation(test)
    low, high = min(chosen.low, otherwise.low), max(chosen.high, otherwise.high)
    return _atom("choice", None, (test, chosen, otherwise), low, high)


def wider(a: DType, b: DType) -> DType:
    """A float type that holds the values of both."""
    if dtypes.holds_all(a, b):
        return a
    return b if dtypes.holds_all(b, a) else dtypes.FLOAT64


@lru_cache(1 << 12)
def extreme(kind: Literal["min", "max"], a: Term, b: Term) -> Term:
    """The less or the greater of two integers."""
    a, b = in_order((a, b))
    for smaller, larger in ((a, b), (b, a)):
        if at_most(smaller, larger) is ONE:
            return smaller if kind == "min" else larger
    pick = min if kind == "min" else max
    return _atom(kind, None, (a, b), pick(a.low, b.low), pick(a.high, b.high))


def _long_division(top: Term, bottom: Term) -> tuple[Term, Term]:
    """Some `q` and `r` with `top == q * bottom + r`, where `r` is as short as it gets.

    Each monomial that the leading one of `bottom` divides is taken out. So is the whole part of a number by a number.
    """
    (lead, lead_factor), *others = expanded(bottom).items()
    quotient = ZERO
    for monomial, factor in expanded(top).items():
        are_numbers = not monomial and not others
        if Counter(lead) <= Counter(monomial) and (factor % lead_factor == 0 or are_numbers):
            atoms = tuple(in_order((Counter(monomial) - Counter(lead)).elements()))
            step = collected({atoms: factor // lead_factor})
            rest = subtract(top, multiply(step, bottom))
            if not others or len(expanded(rest)) < len(expanded(top)):
                quotient = add(quotient, step)
                top = rest
    return quotient, top


def divided(top: Term, bottom: Term) -> tuple[Term, Term]:
    """The floored quotient and the remainder. They make sense only where `bottom` is positive."""
    if bottom.high < 1:
        return ZERO, ZERO
    quotient, rest = _long_division(top, bottom)
    if _least(rest) >= 0 and less(rest, bottom) is ONE:
        return quotient, rest
    ends = [end // size for end in (rest.low, rest.high) for size in (max(bottom.low, 1), bottom.high)]
    more = _atom("quotient", None, (rest, bottom), min(ends), max(ends))
    return add(quotient, more), _atom("remainder", None, (rest, bottom), 0, bottom.high - 1)


def floor_divide(a: Term, b: Term) -> Term:
    """The floored quotient for a divisor of either sign, and 0 where `b` is 0."""
    by_negative = choice(less(b, ZERO), divided(scale(a, -1), scale(b, -1))[0], ZERO)
    return choice(positive(b), divided(a, b)[0], by_negative)


def truncating_divide(a: Term, b: Term) -> Term:
    """The quotient rounded towards 0, as ONNX's Div gives it. It makes sense only where `b` is not 0."""
    size = divided(absolute(a), absolute(b))[0]
    return choice(equal(less(a, ZERO), less(b, ZERO)), size, scale(size, -1))


def absolute(x: Term) -> Term:
    return extreme("max", x, scale(x, -1))


def flattened(index: Sequence[Term], shape: Sequence[Term]) -> Term:
    """The row-major position of an index. Digits that were split off one number are joined again."""
    position = ZERO
    for digit, size in zip(index, shape):
        position = add(multiply(position, size), digit)
        for atom in position.args if position.kind == "polynomial" else ():
            if atom.kind == "remainder":
                position = _rejoined(position, atom)
    return position


def _rejoined(position: Term, remainder: Term) -> Term:
    """The position with `x % n` written as `x - x // n * n`, if that cancels the `x // n` in it."""
    top, bottom = remainder.args
    quotient, _ = divided(top, bottom)
    if quotient not in position.args:
        return position
    spelled_out = subtract(top, multiply(quotient, bottom))
    shorter = _with_atoms(position, lambda atom: spelled_out if atom is remainder else atom)
    return position if quotient in shorter.args else shorter


def _with_atoms(x: Term, image: Callable[[Term], Term]) -> Term:
    """The polynomial with each atom replaced by its image."""
    return add(*(scale(product(map(image, monomial)), factor) for monomial, factor in expanded(x).items()))


def unflattened(position: Term, shape: Sequence[Term]) -> tuple[Term, ...]:
    """The index at a row-major position. It makes sense only where the shape has such an element."""
    digits = []
    for size in shape[:0:-1]:
        position, digit = divided(position, size)
        digits.append(digit)
    return (position, *digits[::-1]) if shape else ()


def wrapped(x: Term, dtype: DType) -> Term:
    """`x` as the type holds it. Wrapping commutes with sums and products, so inner wraps are dropped."""
    low, high = dtypes.integer_range(dtype)
    if low <= x.low and x.high <= high:
        return x
    if dtype == BOOL:
        raise TooHard
    period = high - low + 1

    def opened(atom: Term) -> Term:
        return atom.args[0] if atom.kind == "wrap" and atom.high - atom.low + 1 >= period else atom

    def nearest_zero(factor: int) -> int:
        return (factor + period // 2) % period - period // 2

    x = collected({monomial: nearest_zero(factor) for monomial, factor in expanded(_with_atoms(x, opened)).items()})
    if x.kind == "whole":
        return whole((x.tag - low) % period + low)
    return x if low <= x.low and x.high <= high else make("wrap", dtype, (x,), (low, high))


def apply(function: Function, dtype: DType, args: Sequence[Term]) -> Term:
    """The elementwise primitive on operands of an integer type, or bool.

    A function that has no formula here becomes `bits`, which equals only the same function of equal operands.
    """
    a, b = args[0], args[-1]
    match function:
        case "add":
            exact = add(a, b)
        case "sub":
            exact = subtract(a, b)
        case "mul":
            exact = multiply(a, b)
        case "neg":
            exact = scale(a, -1)
        case "abs":
            exact = absolute(a)
        case "div":
            exact = truncating_divide(a, b)
        case "fmod":
            rest = divided(absolute(a), absolute(b))[1]
            exact = choice(less(a, ZERO), scale(rest, -1), rest)
        case "pow" if b.kind == "whole" and 0 <= b.tag <= 4:
            exact = product([a] * b.tag)
        case "min" | "max":
            return extreme(function, a, b)
        case "eq":
            return equal(a, b)
        case "lt":
            return less(a, b)
        case "le":
            return at_most(a, b)
        case "and" | "or" if _is_flag(a) and _is_flag(b):
            return extreme("min" if function == "and" else "max", a, b)
        case "xor" if _is_flag(a) and _is_flag(b):
            if ONE in (a, b):
                return negation(a if b is ONE else b)
            return nonzero(subtract(a, b))
        case "and" | "or" | "xor":
            return make("bits", (function, dtype), tuple(in_order(args)), dtypes.integer_range(dtype))
        case _:
            return make("bits", (function, dtype), tuple(args), dtypes.integer_range(dtype))
    return wrapped(exact, dtype)


def is_of_sizes(x: Term) -> bool:
    """Whether it reads nothing but dims."""
    return not x.free and all(part.kind not in ("load", "fold") for part in subterms([x]))


def count(sizes: Iterable[Term]) -> int:
    """The most indices that these sizes allow."""
    return math.prod(max(size.high, 0) for size in sizes)
