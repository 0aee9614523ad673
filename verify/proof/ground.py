"""Computing terms that depend on no input, for every value of their index variables at once.

Each variable runs along an axis of its own, so a term's values are one NumPy array. Floats are float64, and in strict
mode are rounded after each operation. Integers are int64, or Python's own where those might overflow.

It is `TooHard` to compute a term that reads an input or a dim, has too many values, or needs what is not implemented
here: erf, a sum of floats, a bitwise function.
"""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT64, INT64, Array, DType
from graphcert.ops.prim import Function
from graphcert.verify.proof import integers
from graphcert.verify.proof.terms import Term, TooHard, in_order

MAX_GRID = 1 << 25

FUNCTIONS: Mapping[Function, Callable[..., Any]] = {
    "add": np.add,
    "mul": np.multiply,
    "div": np.divide,
    "fmod": np.fmod,
    "pow": np.power,
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    # As the interpreter has them: NaN if either is, and of two zeros the first.
    "max": lambda a, b: np.where((a >= b) | (a != a), a, b),
    "min": lambda a, b: np.where((a <= b) | (a != a), a, b),
    "eq": np.equal,
    "lt": np.less,
    "le": np.less_equal,
}


def grid(terms: Iterable[Term]) -> dict[Term, Array]:
    """Each free variable's values, along an axis of its own."""
    variables = in_order({variable for term in terms for variable in term.free})
    if not all(variable.ground and variable.args[0].kind == "whole" for variable in variables):
        raise TooHard
    if integers.count(variable.args[0] for variable in variables) > MAX_GRID:
        raise TooHard
    return {
        variable: np.arange(variable.args[0].tag).reshape(-1, *[1] * i) for i, variable in enumerate(variables[::-1])
    }


def settled(x: Term) -> float | None:
    """The value of an operation on numbers, if strict and exact mode agree on it."""
    try:
        strict, exact = (float(evaluate(x, {}, strict=mode)) for mode in (True, False))
    except TooHard:
        return None
    return strict if strict.hex() == exact.hex() else None


def rounded(values: Array, dtype: DType) -> Array:
    """To nearest even, once, and past the greatest value to infinity."""
    if dtype.kind == "f" and dtype.itemsize > 1:
        return np.asarray(values.astype(dtype), FLOAT64)
    bits, least, greatest = dtypes.float_format(dtype)
    step = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - 1, least) - bits)
    nearest = np.rint(values / step) * step
    return np.where(np.abs(nearest) > greatest, np.copysign(np.inf, values), nearest)


def is_held(values: Any, dtype: DType) -> Any:
    """For each value, whether the type has it."""
    with np.errstate(all="ignore"):
        return rounded(np.asarray(values, FLOAT64), dtype) == values


def evaluate(x: Term, given: Mapping[Term, Array], *, strict: bool) -> Array:
    """The values of `x`, in strict or exact mode. `given` holds the variables, and may stand in for any other term."""
    with np.errstate(all="ignore"):
        return _Calculator(given, strict)[x]


class _Calculator(dict[Term, Array]):
    """The values of terms, each computed when it is first looked up."""

    def __init__(self, given: Mapping[Term, Array], strict: bool) -> None:
        super().__init__(given)
        self._given = given
        self._strict = strict

    def __missing__(self, x: Term) -> Array:
        values = self._float(x) if x.is_float else self._integer(x)
        return self.setdefault(x, np.asarray(values, FLOAT64 if x.is_float else _exact_type(x)))

    def _any(self, x: Term) -> Any:
        """A term of a kind that may be an integer or a float."""
        if x.kind == "choice":
            return np.where(*(self[arg] for arg in x.args))
        if x.kind == "table":  # An index is out of range only where the element is not chosen.
            array = x.tag.array
            return array[tuple(np.clip(self[i], 0, n - 1).astype(INT64) for i, n in zip(x.args, array.shape))]
        raise TooHard

    def _float(self, x: Term) -> Any:
        match x.kind:
            case "number":
                return float.fromhex(x.tag)
            case "real" | "unsigned":
                return self[x.args[0]] + 0
            case "round":
                return rounded(self[x.args[0]], x.tag[0]) if self._strict or x.tag[1] else self[x.args[0]]
            case "op" if x.tag[0] in FUNCTIONS:
                values = np.asarray(FUNCTIONS[x.tag[0]](*(self[arg] for arg in x.args)))
                return rounded(values, x.tag[1]) if self._strict and x.tag[1] is not None else values
        return self._any(x)

    def _integer(self, x: Term) -> Any:
        if x.kind in ("compare", "truncated"):
            return self._decided(x)
        if x.kind == "fold" and x.tag[0] == "add":
            return self._total(x)
        if x.kind in ("choice", "table", "fold"):
            return self._any(x)
        args = [self[arg].astype(_exact_type(x, *x.args), copy=False) for arg in x.args]
        match x.kind:
            case "whole":
                return x.tag
            case "polynomial":
                return sum(functools.reduce(np.multiply, [args[i] for i in places], factor) for factor, places in x.tag)
            case "quotient":  # A divisor is below 1 only where the term is not chosen.
                return np.floor_divide(args[0], np.maximum(args[1], 1))
            case "remainder":
                return np.mod(args[0], np.maximum(args[1], 1))
            case "min":
                return np.minimum(*args)
            case "max":
                return np.maximum(*args)
            case "zero":
                return args[0] == 0
            case "positive":
                return args[0] > 0
            case "wrap":
                return (args[0] - x.low) % (x.high - x.low + 1) + x.low
        raise TooHard

    def _decided(self, x: Term) -> Array:
        """An integer that comes from floats. Among constants, it must not depend on the mode."""
        values = self._from_floats(x)
        if x.ground and not np.array_equal(values, _Calculator(self._given, not self._strict)._from_floats(x)):
            raise TooHard
        return values

    def _from_floats(self, x: Term) -> Array:
        args = [self[arg] for arg in x.args]
        if x.kind == "compare":
            return np.asarray(FUNCTIONS[x.tag](*args), INT64)
        fits = (args[0] > max(x.low - 1, -(2.0**62))) & (args[0] < min(x.high + 1, 2.0**62))
        if not fits.all():  # The standard does not say what such a cast gives.
            raise TooHard
        return np.asarray(args[0], INT64)

    def _total(self, x: Term) -> Array:
        """An integer sum. Its variables get axes ahead of those of the free ones."""
        body, *variables = x.args
        sizes = [variable.args[0] for variable in variables]
        outer = np.broadcast_shapes(*(self[variable].shape for variable in x.free))
        if not x.ground or integers.count(sizes) * np.prod(outer) > MAX_GRID or _exact_type(x, body) is object:
            raise TooHard
        shape = (*(size.tag for size in sizes), *outer)
        inner = {v: np.arange(shape[i]).reshape(-1, *[1] * (len(shape) - i - 1)) for i, v in enumerate(variables)}
        terms = _Calculator({variable: self[variable] for variable in x.free} | inner, self._strict)[body]
        return np.asarray(np.broadcast_to(terms, shape).sum(tuple(range(len(variables)))))


def _exact_type(*terms: Term) -> Any:
    """Python's own integers, where int64 might not do."""
    sizes = [max(-x.low, x.high) for x in terms]
    if terms[0].kind == "polynomial":  # Its monomials may be larger than their sum.
        ends = [max(-x.low, x.high, 1) for x in terms[0].args]
        sizes.append(sum(abs(factor) * math.prod(ends[i] for i in places) for factor, places in terms[0].tag))
    return object if max(sizes) >= 1 << 61 else INT64
