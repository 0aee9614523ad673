"""Bounds on the elementwise primitive, before its result is rounded.

This is interval arithmetic, channel by channel, on operands that are `plain` and of one rank. Each rule also says
whether the result may be NaN, and that of a library function allows for its error. Where a function has no rule, as a
tangent or a shift has none, its result could be anything.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Literal, NamedTuple, TypeAlias, assert_never

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import BOOL, Array, DType
from graphcert.ops.prim import Function
from graphcert.verify.ranges.bounds import Bounds, anything, between

_LIBRARY_ERROR = 2.0**-20
"""No runtime's exp or tanh is correctly rounded."""

_INF = math.inf


Rule: TypeAlias = Callable[[list[Bounds]], Bounds]
"""`mapped`, for one function and its types."""


class _Rising(NamedTuple):
    """A library function that rises over its `domain`, and is NaN outside it. Its values stay within `image`."""

    compute: Callable[[Array], Array]
    domain: tuple[float, float] = (-_INF, _INF)
    image: tuple[float, float] = (-_INF, _INF)


_RISING: dict[Function, _Rising] = {
    "exp": _Rising(np.exp, image=(0, _INF)),
    "expm1": _Rising(np.expm1, image=(-1, _INF)),
    "log": _Rising(np.log, domain=(0, _INF)),
    "log1p": _Rising(np.log1p, domain=(-1, _INF)),
    "tanh": _Rising(np.tanh, image=(-1, 1)),
    "erf": _Rising(np.vectorize(math.erf, otypes=[float]), image=(-1, 1)),
    "atan": _Rising(np.arctan),
    "sinh": _Rising(np.sinh),
    "asinh": _Rising(np.arcsinh),
    "asin": _Rising(np.arcsin, domain=(-1, 1)),
    "acosh": _Rising(np.arccosh, domain=(1, _INF), image=(0, _INF)),
    "atanh": _Rising(np.arctanh, domain=(-1, 1)),
}
_STEPS: dict[Function, Callable[[Array], Array]] = {"floor": np.floor, "ceil": np.ceil, "round": np.rint}


def _has_zero(x: Bounds) -> Array:
    return np.asarray((x.low <= 0) & (x.high >= 0))


def _corners(function: Callable[[Array, Array], Array], a: Bounds, b: Bounds) -> tuple[Array, Array]:
    """The ends of a function that is monotone in each operand."""
    values = [function(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    return reduce(np.minimum, values), reduce(np.maximum, values)


def _loosened(low: Array, high: Array, nan: object) -> Bounds:
    """These ends, moved outwards by the error of a library function."""
    shrink, grow = 1 - _LIBRARY_ERROR, 1 + _LIBRARY_ERROR
    return between(np.minimum(low * shrink, low * grow), np.maximum(high * shrink, high * grow), nan)


def negated(x: Bounds) -> Bounds:
    return Bounds(-x.high, -x.low, x.nan)


def absolute(x: Bounds) -> Bounds:
    return between(np.where(_has_zero(x), 0, np.minimum(np.abs(x.low), np.abs(x.high))), x.magnitude, x.nan)


def added(a: Bounds, b: Bounds) -> Bounds:
    cancels = ((a.high == _INF) & (b.low == -_INF)) | ((a.low == -_INF) & (b.high == _INF))
    return between(a.low + b.low, a.high + b.high, cancels | a.nan | b.nan)


def multiplied(a: Bounds, b: Bounds) -> Bounds:
    undefined = (_has_zero(a) & (b.magnitude == _INF)) | (_has_zero(b) & (a.magnitude == _INF))
    return between(*_corners(lambda x, y: np.where((x == 0) | (y == 0), 0, x * y), a, b), undefined | a.nan | b.nan)


def squared(x: Bounds) -> Bounds:
    size = absolute(x)
    return between(size.low**2, size.high**2, x.nan)


def _divided(a: Bounds, b: Bounds) -> Bounds:
    low, high = _corners(np.divide, a, b)
    pole = _has_zero(b)
    undefined = (pole & _has_zero(a)) | ((a.magnitude == _INF) & (b.magnitude == _INF))
    return between(np.where(pole, -_INF, low), np.where(pole, _INF, high), undefined | a.nan | b.nan)


def _power(base: Bounds, exponent: Bounds) -> Bounds | None:
    """None unless the exponent is one positive integer, or the base keeps clear of negatives and of a pole."""
    nan, number = base.nan or exponent.nan, exponent.point
    if number is not None and number > 0 and number.is_integer():
        ends = absolute(base) if number % 2 == 0 else base
        return _loosened(ends.low**number, ends.high**number, nan)
    if nan or base.range.low < 0 or (base.range.low == 0 and exponent.range.low <= 0):
        return None
    return _loosened(*_corners(np.power, base, exponent), False)


def _compared(function: Literal["eq", "lt", "le"], a: Bounds, b: Bounds) -> Bounds:
    """The low end is 1 where the comparison surely holds, and the high end where it may."""
    match function:
        case "eq":
            surely = (a.low == b.high) & (a.high == b.low)
            maybe = (a.low <= b.high) & (b.low <= a.high)
        case "lt":
            surely, maybe = a.high < b.low, a.low < b.high
        case "le":
            surely, maybe = a.high <= b.low, a.low <= b.high
    blurred = 2.0**53 <= max(a.range.peak, b.range.peak) < 2.0**65  # float64 cannot tell such integers apart.
    return between(surely & (not (a.nan or b.nan or blurred)), maybe | blurred)


def _converted(x: Bounds, source: DType, dtype: DType) -> Bounds:
    if dtype == BOOL:
        return between(~_has_zero(x), (x.magnitude > 0) | x.nan)
    if dtypes.is_float(source) and not dtypes.is_float(dtype):
        return between(np.trunc(x.low), np.trunc(x.high), x.nan)
    return x


def _risen(rising: _Rising, x: Bounds) -> Bounds:
    first, last = rising.domain
    outside = (x.low < first) | (x.high > last) | x.nan
    low, high = (rising.compute(np.clip(end, first, last)) for end in (x.low, x.high))
    return _loosened(low, high, outside).within(*rising.image)


def _selected(condition: Bounds, chosen: Bounds, otherwise: Bounds) -> Bounds:
    """An option counts only in the channels where it may be taken."""
    options = [(condition.high > 0, chosen), (condition.low < 1, otherwise)]
    low = np.minimum(*(np.where(possible, x.low, _INF) for possible, x in options))
    high = np.maximum(*(np.where(possible, x.high, -_INF) for possible, x in options))
    return between(low, high, condition.nan or any(x.nan and possible.any() for possible, x in options))


def _extreme(pick: Callable[[Array, Array], Array], a: Bounds, b: Bounds) -> Bounds:
    return between(pick(a.low, b.low), pick(a.high, b.high), a.nan or b.nan)


def _of_floats(function: Function, a: Bounds, b: Bounds) -> Bounds | None:
    """The rules that hold for floats alone. For a function of one operand, `b` is `a`."""
    if function in _RISING:
        return _risen(_RISING[function], a)
    if function in _STEPS:
        return between(_STEPS[function](a.low), _STEPS[function](a.high), a.nan)
    match function:
        case "sqrt":
            return between(np.sqrt(np.maximum(a.low, 0)), np.sqrt(np.maximum(a.high, 0)), (a.low < 0) | a.nan)
        case "sin" | "cos":
            return between(-1, 1, not a.is_finite)
        case "acos":
            return between(0, 3.1416, a.nan or a.range.peak > 1)
        case "cosh":
            return _loosened(np.ones(()), np.cosh(a.magnitude), a.nan)
        case "div":
            return _divided(a, b)
        case "pow":
            return _power(a, b)
        case "fmod":
            size = np.minimum(a.magnitude, b.magnitude)
            return between(-size, size, _has_zero(b) | b.nan | (not a.is_finite))
    return None


def _of_integers(function: Function, dtype: DType, a: Bounds, b: Bounds) -> Bounds | None:
    """The rules that hold for integers and bools alone."""
    if function in ("div", "fmod"):
        size = a.magnitude if function == "div" else np.minimum(a.magnitude, b.magnitude)
        return between(-size if min(a.range.low, b.range.low) < 0 else 0, size)
    if dtype == BOOL and function in ("and", "or"):
        pick = np.minimum if function == "and" else np.maximum
        return between(pick(a.low, b.low), pick(a.high, b.high))
    if dtype == BOOL and function == "xor":
        return absolute(added(a, negated(b)))
    return None


def mapped(function: Function, source: DType, dtype: DType, args: list[Bounds]) -> Bounds:
    """The bounds of a function from operands of the type `source` to a result of the type `dtype`."""
    bounds = _by_rule(function, source, dtype, args) or anything(dtype, 0)
    return bounds.plain(args[0].low.ndim)


def _by_rule(function: Function, source: DType, dtype: DType, args: list[Bounds]) -> Bounds | None:
    a, b = args[0], args[-1]
    match function:
        case "add":
            return added(a, b)
        case "sub":
            return added(a, negated(b))
        case "mul":
            return multiplied(a, b)
        case "neg":
            return negated(a)
        case "abs":
            return absolute(a)
        case "max":
            return _extreme(np.maximum, a, b)
        case "min":
            return _extreme(np.minimum, a, b)
        case "where":
            return _selected(*args)
        case "eq" | "lt" | "le":
            return _compared(function, a, b)
        case "cast" | "convert":
            return _converted(a, source, dtype)
        case "div" | "fmod" | "pow" | "and" | "or" | "xor":
            return _of_floats(function, a, b) if dtypes.is_float(source) else _of_integers(function, dtype, a, b)
        case "sqrt" | "floor" | "ceil" | "round" | "exp" | "expm1" | "log" | "log1p" | "erf":
            return _of_floats(function, a, b) if dtypes.is_float(source) else None
        case "sin" | "cos" | "asin" | "acos" | "atan" | "sinh" | "cosh" | "tanh" | "asinh" | "acosh" | "atanh":
            return _of_floats(function, a, b) if dtypes.is_float(source) else None
        case "tan" | "shl" | "shr":
            return None
        case other:
            assert_never(other)
