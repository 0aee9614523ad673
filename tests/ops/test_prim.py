"""Every primitive has its traits, and every function of `Map` runs in the interpreter and has a kernel's formula."""

import math
import operator
from typing import get_args

import numpy as np
import pytest

from graphcert.graph.dtypes import BOOL, FLOAT32, FLOAT64, INT32
from graphcert.interp.compiled.codes import Storage
from graphcert.interp.formula import Formula
from graphcert.interp.layout import PACKED, WIDTHS
from graphcert.interp.values import STORAGES, hold
from graphcert.kernels import render, scalars
from graphcert.ops import prim
from graphcert.ops.tensor import Tensor

FUNCTIONS = [name for literal in get_args(prim.Function) for name in get_args(literal)]

_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "pow": pow, "max": max, "min": min}
_COMPARISONS = {"eq": operator.eq, "lt": operator.lt, "le": operator.le}
_BITS = {"and": operator.and_, "or": operator.or_, "xor": operator.xor, "shl": operator.lshift, "shr": operator.rshift}
_SIGNS = {"neg": operator.neg, "abs": abs}
_LIBRARY = [math.sqrt, math.floor, math.ceil, math.exp, math.expm1, math.log, math.log1p, math.erf, round]
_ANGLES = [math.sin, math.cos, math.tan, math.asin, math.acos, math.atan]
_ANGLES += [math.sinh, math.cosh, math.tanh, math.asinh, math.atanh]


def cases():
    """Each is a function, its operands, the type of its result, and that result."""
    for dtype, a, b in ((FLOAT64, 7.5, 2.0), (INT32, 7, 2)):
        x, y = np.array(a, dtype), np.array(b, dtype)
        yield from ((name, [x, y], dtype, f(a, b)) for name, f in _ARITHMETIC.items())
        yield from ((name, [x, y], BOOL, f(a, b)) for name, f in _COMPARISONS.items())
        yield from ((name, [np.array(-a, dtype)], dtype, f(-a)) for name, f in _SIGNS.items())
        yield "div", [x, y], dtype, dtype.type(a / b)
        yield "fmod", [x, y], dtype, math.fmod(a, b)
        yield "where", [np.array(False), x, y], dtype, b
        yield "cast", [x], FLOAT32, a
        yield "convert", [x], FLOAT32, a
    yield from ((name, [np.array(7, INT32), np.array(2, INT32)], INT32, f(7, 2)) for name, f in _BITS.items())
    yield from ((f.__name__, [np.array(0.625)], FLOAT64, f(0.625)) for f in _LIBRARY + _ANGLES)
    yield "acosh", [np.array(1.625)], FLOAT64, math.acosh(1.625)


def test_the_traits_have_a_row_for_every_function_and_primitive():
    by_their_function = {prim.Map, prim.Reduce, prim.Scan}
    assert set(prim.TRAITS) == {*FUNCTIONS, *get_args(prim.Primitive)} - by_their_function


def test_every_function_has_a_case():
    assert {name for name, *_ in cases()} == set(FUNCTIONS)


def test_the_interpreter_computes_every_function():
    for function, arrays, dtype, expected in cases():
        operands = {Tensor(prim.Given(), (), x.dtype, ()): hold(x) for x in arrays}
        (result,) = Formula(operands, [Tensor(prim.Map(function), tuple(operands), dtype, ())])(operands)
        assert result.item() == pytest.approx(float(expected), rel=1e-12), function


def test_the_kernels_have_a_formula_for_every_function():
    for function, arrays, dtype, _ in cases():
        source, names = arrays[-1].dtype, [f"operand{i}" for i in range(len(arrays))]
        if function in ("cast", "convert"):
            text = scalars.conversion(source, dtype)
        else:
            text = scalars.formula(function, source, len(arrays))
        assert all(name in text.format(*names) for name in names), function


def test_the_prelude_has_every_combiner():
    assert all(
        f"struct {scalars.COMBINERS[combiner]} " in render.header("prelude.h") for combiner in get_args(prim.Combiner)
    )


def test_the_tables_of_storages_agree():
    assert set(WIDTHS) == set(Storage)
    assert set(scalars.STORED_AS) - set(PACKED) == set(STORAGES.values()) == set(Storage) - {Storage.IOTA, *PACKED}
    assert all(WIDTHS[storage] == dtype.itemsize for dtype, storage in STORAGES.items())
