"""Arithmetic on enclosures: for each element, the least and the greatest value that rounding can explain.

A node computes in its *precision*, which is float32 or float64. IEEE 754 fixes the bits of `+ - * /` and of a root, so
exact operands give an exact result. A library function may be `ULPS` off, and a sum may take its terms in any order:
those widen the enclosure. Rounding keeps order, so later operations round the two ends as they would any value between.

Where the ends fall on two sides of a step, a pole or an overflow, no narrow enclosure exists, and that is `TooHard`.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT32, FLOAT64, Array, DType
from graphcert.ops.prim import TRAITS, Combiner, Function
from graphcert.verify.proof import ground
from graphcert.verify.proof.terms import TooHard

ULPS = 4
"""Of the precision. It covers NumPy's own error in float64 too."""

MAX_INEXACT = 1 << 24
"""Elements of a tensor that is widened, which takes several copies of it in float64."""

COMBINERS: Mapping[Combiner, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}

_FUNCTIONS: Mapping[Function, Callable[..., Any]] = {
    **ground.FUNCTIONS,
    "sub": np.subtract,
    "erf": np.vectorize(math.erf, [float]),
}
_TURNING_AT_ZERO = ("abs", "cosh", "div", "pow")


class Enclosure(NamedTuple):
    """Where an element is an infinity or a NaN, both ends are. Floats may be held in another type than the declared."""

    low: Array
    high: Array

    @property
    def is_exact(self) -> bool:
        """Whether every bit is fixed, the sign of a zero too. That is always so for integers."""
        return self.low is self.high

    @property
    def settled(self) -> Array:
        """The elements, for an operation that can take no doubt about them."""
        if not self.is_exact and not np.array_equal(self.low, self.high, equal_nan=True):
            raise TooHard
        return self.low


def exact(values: Any) -> Enclosure:
    array = np.asarray(values)
    return Enclosure(array, array)


def span(values: Sequence[Any]) -> Enclosure:
    """The least enclosure of all these. It never fixes the sign of a zero."""
    arrays = [x.astype(FLOAT32) if x.dtype.kind == "V" else x for x in map(np.asarray, values)]
    low, high = np.array(reduce(np.minimum, arrays)), np.array(reduce(np.maximum, arrays))
    is_nan = reduce(np.logical_and, map(np.isnan, arrays))
    if not np.all((np.isfinite(low) & np.isfinite(high)) | (low == high) | is_nan):
        raise TooHard
    return Enclosure(low, high)


def at_ends(change: Callable[..., Any], *args: Enclosure) -> Enclosure:
    """For a change that only moves elements, or that never falls where an operand rises."""
    low = np.asarray(change(*(x.low for x in args)))
    return Enclosure(low, low if all(x.is_exact for x in args) else np.asarray(change(*(x.high for x in args))))


def rounded(x: Enclosure, dtype: DType) -> Enclosure:
    """To nearest even, once."""

    def nearest(values: Array) -> Array:
        if dtypes.is_float(values.dtype) and dtypes.holds_all(dtype, values.dtype):
            return values
        is_native = dtype.kind == "f" and dtype.itemsize > 1 and values.dtype.kind in "fiub"
        if is_native or (dtype.itemsize > 1 and values.dtype == FLOAT32):
            return values.astype(dtype)
        return ground.rounded(values.astype(FLOAT64), dtype)  # ml_dtypes would round twice, by way of float32.

    y = at_ends(nearest, x)
    return y if y.is_exact else span([y.low, y.high])


def applied(function: Function, args: Sequence[Enclosure], precision: DType) -> Enclosure:
    """An elementwise function of floats. A comparison gives bools."""
    traits = TRAITS[function]
    if not traits.reproducible:
        return rounded(_library(function, args, precision), precision)
    # A number in an op's formula may need more than the precision has.
    working = FLOAT64 if any(x.low.dtype == FLOAT64 for x in args) else precision
    first, last = args[0], args[-1]
    if all(x.is_exact for x in args):
        y = exact(_FUNCTIONS[function](*(x.low.astype(working, copy=False) for x in args)))
    elif function == "eq" and first is last:
        y = exact(~np.isnan(first.low))
    elif function == "eq":
        y = exact(applied("le", [first, last], precision).low & applied("le", [last, first], precision).low)
    elif function == "mul" and first is last:
        y = at_ends(np.square, _at_corners("abs", [first], working))
    elif function == "fmod":
        y = span([np.fmod(first.settled.astype(working), last.settled.astype(working))])
    else:
        y = _at_corners(function, args, working)
    if traits.compares:
        return exact(y.settled)
    if traits.jumps and not y.is_exact:
        y = span([y.settled])
    return y if traits.exact else rounded(y, precision)


def combined(combiner: Combiner, total: Callable[..., Array], args: Sequence[Enclosure], precision: DType) -> Enclosure:
    """A reduction, a scan or a scatter of floats, in any order. `total(combiner, *arrays)` takes them in one order."""
    if TRAITS[combiner].exact:  # The order decides only which of two zeros is taken.
        return span([total(combiner, *(end.astype(FLOAT64) for end in ends)) for ends in zip(*args)])
    lows, highs = ([_wide(end) for end in ends] for ends in zip(*args))
    sizes = [np.maximum(np.abs(low), np.abs(high)) for low, high in zip(lows, highs)]
    roundings = np.maximum(total("add", *map(np.ones_like, sizes)) - 1, 0)
    _, least, greatest = dtypes.float_format(precision)
    if combiner == "add":
        safe = total("add", *map(_finite, sizes)) < greatest / 2
        low, high = total("add", *lows), total("add", *highs)
    else:
        safe = total("add", *(np.abs(_finite(np.log2(size))) for size in sizes)) < -least
        low = high = total("mul", *(_wide(x.settled) for x in args))
    if not np.all(safe):  # In some order, a partial result may leave the range of the type.
        raise TooHard
    return rounded(_widened(low, high, _growth(roundings, precision) * total(combiner, *sizes)), precision)


def product(a: Enclosure, b: Enclosure, precision: DType) -> Enclosure:
    """Of matrices of floats, in any order, and whether or not a multiplication is fused with its addition."""
    (left, left_doubt), (right, right_doubt) = _centred(a), _centred(b)
    left_size, right_size = np.abs(_finite(left)) + left_doubt, np.abs(_finite(right)) + right_doubt
    size, depth = _wide(left_size @ right_size), left.shape[-1]
    bits, least, greatest = dtypes.float_format(precision)
    if not np.all(size < greatest / 2):
        raise TooHard
    error = _growth(depth + 1, precision) * size + (size > 0) * depth * 2.0 ** (least - bits)
    if not (a.is_exact and b.is_exact):
        if not (np.isfinite(left).all() and np.isfinite(right).all()):
            raise TooHard
        error += left_doubt @ right_size + left_size @ right_doubt
    middle = left @ right
    return rounded(_widened(middle, middle, error), precision)


def _library(function: Function, args: Sequence[Enclosure], precision: DType) -> Enclosure:
    """A function whose last bits are the library's to choose. The result is in float64."""
    args = [at_ends(_wide, x) for x in args]
    if function == "tan":
        y = exact(np.tan(args[0].settled))
    elif TRAITS[function].periodic:  # Its slope is at most 1.
        at_low = _FUNCTIONS[function](args[0].low)
        y = _widened(at_low, at_low, args[0].high - args[0].low)
    elif function == "pow" and not np.all(args[0].low > 0):  # Such a base has powers only at whole exponents.
        y = _at_corners(function, [args[0], exact(args[1].settled)], FLOAT64)
    else:
        y = _at_corners(function, args, FLOAT64)
    bits, least, _ = dtypes.float_format(precision)

    def moved(end: Array, way: int) -> Array:
        """No library changes a sign, or makes something of a 0."""
        step = ULPS * 2.0**-bits * np.maximum(np.abs(_finite(end)), 2.0**least)
        return np.asarray(np.copysign(np.maximum(np.abs(end) + way * np.sign(end) * step, 0), end))

    return span([moved(_wide(y.low), -1), moved(_wide(y.high), 1)])


def _at_corners(function: Function, args: Sequence[Enclosure], working: DType) -> Enclosure:
    """For a function that is monotonic in each operand, on either side of 0."""

    def points(x: Enclosure) -> list[Array]:
        ends = [end.astype(working, copy=False) for end in ([x.low] if x.is_exact else x)]
        if function in _TURNING_AT_ZERO and not x.is_exact:
            ends += [np.where((x.low <= 0) & (x.high >= 0), zero, ends[0]) for zero in (0.0, -0.0)]
        return ends

    return span([_FUNCTIONS[function](*corner) for corner in itertools.product(*map(points, args))])


def _widened(low: Array, high: Array, error: Array) -> Enclosure:
    error = np.where(np.isfinite(low), error, 0)
    return span([low - error, high + error])


def _growth(roundings: Any, precision: DType) -> Any:
    """The relative error of so many roundings. Each counts as a whole ulp, half of which is for NumPy's own."""
    return np.expm1(roundings * 2.0 ** -dtypes.float_format(precision)[0])


def _centred(x: Enclosure) -> tuple[Array, Array]:
    """The middle of each element, and how far it may be from there."""
    low = _wide(x.low)
    if x.is_exact:
        return low, np.broadcast_to(0.0, low.shape)
    doubt = _finite(x.high - low) / 2
    return low + doubt, doubt


def _wide(values: Array) -> Array:
    if values.size > MAX_INEXACT:
        raise TooHard
    return np.asarray(values, FLOAT64)


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0)
