"""Recognizing norms and activations that are spelled out, for the rules that fuse them."""

import math
from collections.abc import Iterator, Mapping
from typing import Literal, TypeAlias

import numpy as np

from graphcert.graph.dtypes import FLOAT16, FLOAT32
from graphcert.passes.value import Unknown, Value, integers

FUSED_TYPES = (FLOAT16, FLOAT32)  # What runtimes have fused ops for. Their float32 epsilon would not do for double.

LAYER_NORM = """Div(
    (centered := Sub(x, (mean := ReduceMean(x, ...)))),
    Sqrt(Add((variance := ReduceMean(Pow(centered, 2) | Mul(centered, centered), ...)), epsilon)))"""
RMS_NORM = "Div(x, Sqrt(Add((mean := ReduceMean(Pow(x, 2) | Mul(x, x), ...)), epsilon)))"
GELU = "Mul(_, _) | Div(_, 2) | Add(Mul(_, _), Mul(_, _))"
"""The last steps that `spelled_gelu` may find."""

_Polynomial: TypeAlias = Mapping[tuple[int, int], float]
"""The coefficient for each power of a value and of its curve, which is the Erf or Tanh of a Gelu."""

_ARITHMETIC = ("Add", "Mul", "Div", "Pow")
_MAX_DEPTH = 5
_GELU: _Polynomial = {(1, 0): 0.5, (1, 1): 0.5}
_CURVE_OPERANDS: Mapping[str, _Polynomial] = {
    "Erf": {(1, 0): math.sqrt(0.5)},
    "Tanh": {(1, 0): math.sqrt(2 / math.pi), (3, 0): 0.044715 * math.sqrt(2 / math.pi)},
}


def scalar(c: Value) -> float:
    if c.array.size != 1:
        raise Unknown
    return float(c.array.item())


def unit_scale(root: Value, x: Value, *means: Value) -> Value:
    """Ones in the shape of the trailing axes of `x` that all of these means are taken over, and keep."""
    if not x.rank:
        raise Unknown
    counts = set()
    for mean in means:
        axes: list[int] = sorted(axis % x.rank for axis in mean.attr("axes") or ())
        if not axes or not mean.attr("keepdims") or axes != list(range(axes[0], x.rank)):
            raise Unknown
        counts.add(len(axes))
    shape = integers(x.shape[-max(counts) :])
    if len(counts) > 1 or 0 in shape or x.dtype not in FUSED_TYPES or root.shape != x.shape:
        raise Unknown
    return x.constant(np.ones(shape, x.dtype))


def per_element(c: Value, x: Value, axis: int) -> Value:
    """A scale or a bias in exactly the shape that is normalized from `axis` on. Some runtimes take no other."""
    axis = axis % x.rank - x.rank
    if c.shape == x.shape[axis:]:
        return c
    shape = integers(x.shape[axis:])
    if set(c.shape[:axis]) - {1} or c.rank > x.rank or any(a not in (1, b) for a, b in zip(c.shape[::-1], shape[::-1])):
        raise Unknown
    return c.constant(np.broadcast_to(c.array.reshape(c.array.shape[axis:]), shape))


def spelled_gelu(y: Value) -> tuple[Value, Literal["none", "tanh"]]:
    """The value whose Gelu `y` is, and the approximation. The rule does not apply if there is none.

    Both `y` and the operand of its curve are multiplied out, so it does not matter how the factors are grouped.
    """
    terms = list(_terms(y, depth=3)) if y.dtype in FUSED_TYPES else []
    for curve in (term for term in terms if term.op in _CURVE_OPERANDS):
        inner = set(_terms(curve.args[0], _MAX_DEPTH))
        for x in (term for term in terms if term in inner and not term.is_constant and term.shape == y.shape):
            if _is(y, _GELU, x, curve) and _is(curve.args[0], _CURVE_OPERANDS[curve.op], x, curve):
                return x, "none" if curve.op == "Erf" else "tanh"
    raise Unknown


def _terms(y: Value, depth: int) -> Iterator[Value]:
    """What `y` is made from by a few steps of arithmetic. None of it joins the window."""
    for operand in (Value(y.scope, name) for name in y.node.inputs) if depth and y.op in _ARITHMETIC else ():
        yield operand
        yield from _terms(operand, depth - 1)


def _is(y: Value, wanted: _Polynomial, x: Value, curve: Value) -> bool:
    """Whether `y` is this polynomial, but for the rounding of its constants. Terms that may cancel stay equal."""
    try:
        found = _multiplied_out(y, {x: (1, 0), curve: (0, 1)}, _MAX_DEPTH)
    except Unknown:
        return False
    ulp = float(np.finfo(x.dtype).eps)
    if found.keys() != wanted.keys() or len(set(found.values())) > len(set(wanted.values())):
        return False
    return all(math.isclose(found[key], wanted[key], rel_tol=ulp) for key in wanted)


def _multiplied_out(y: Value, variables: Mapping[Value, tuple[int, int]], depth: int) -> _Polynomial:
    if y in variables:
        return {variables[y]: 1.0}
    if y.is_constant and 2.0**-8 <= scalar(y) <= 2.0**8:  # Others could overflow on the way.
        return {(0, 0): scalar(y)}
    if y.op not in _ARITHMETIC or not depth:
        raise Unknown
    a, b = (_multiplied_out(arg, variables, depth - 1) for arg in y.args)
    if y.op == "Add" and a.keys().isdisjoint(b):
        return {**a, **b}
    if y.op == "Mul" and 1 in (len(a), len(b)):
        return {(i + k, j + m): p * q for (i, j), p in a.items() for (k, m), q in b.items()}
    if y.op == "Div" and b.keys() == {(0, 0)}:
        return {key: p / b[0, 0] for key, p in a.items()}
    if y.op == "Pow" and a == {(1, 0): 1} and b in ({(0, 0): 2}, {(0, 0): 3}):
        return {(int(b[0, 0]), 0): 1.0}
    raise Unknown
