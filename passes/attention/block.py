"""A softmax between two products, and all that is done to the scores on their way."""

from __future__ import annotations

import math
import string
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from graphcert.graph.dims import Shape
from graphcert.graph.dtypes import FLOAT16, FLOAT32
from graphcert.passes.analysis.reordering import transposed
from graphcert.passes.analysis.reshaping import RESHAPES
from graphcert.passes.attention.probe import scalar_factor
from graphcert.passes.value import Unknown, Value, build

PRODUCT_PATTERN = "MatMul(_, _) | Einsum(_, _)"
ABSORBING = -(2.0**126)
"""Adding such a float32 to a score gives itself, so it does not matter whether a mask adds it or selects it."""

_MILDEST_FILL = -1000.0
_MAX_STEPS = 12


@dataclass(frozen=True)
class Addend:
    """A float that is added to the scores, at a point where they have the shape `frame`.

    One that `selects` is 0 or a fill, and that fill also takes the place of all earlier addends.
    """

    value: Value
    frame: Shape
    selects: bool = False


@dataclass(frozen=True)
class Scores:
    """`softcap * tanh(queries @ keys * scale / softcap)`, or without a softcap just the product, plus the addends.

    `frames` are the shapes that they pass through. Those differ only in how the axes ahead of the last two are grouped.
    With `needs_bounds`, the lowest float stands for a milder fill, which is the same only while no score comes near it.
    """

    queries: Value
    keys: Value
    frames: tuple[Shape, ...]
    scale: float = 1.0
    softcap: float = 0.0
    addends: tuple[Addend, ...] = ()
    needs_bounds: bool = False


@dataclass(frozen=True)
class Block:
    """`softmax(scores) @ values`, with its axes put in `order`. If `is_guarded`, weights that are NaN become 0."""

    scores: Scores
    values: Value
    order: list[int]
    is_guarded: bool


def block_ending_in(root: Value) -> Block:
    """The rule does not apply if there is none."""
    if root.dtype not in (FLOAT16, FLOAT32):
        raise Unknown
    for slot in (0, 1) if root.op == "Einsum" and len(root.args) == 2 else (0,):
        with suppress(Unknown):
            softmax, is_guarded = _softmax(root.args[slot])
            scores = _scores(softmax.args[0], _MAX_STEPS)
            values, order = _mixed(root, slot)
            if values.rank >= 2:
                return Block(scores, values, order, is_guarded)
    raise Unknown


def _softmax(weights: Value) -> tuple[Value, bool]:
    """The Softmax that gives these weights, and whether a guard follows it."""
    is_guarded = False
    while weights.op != "Softmax":
        if weights.op == "Where" and weights.args[0].op == "IsNaN" and weights.args[1].is_all(0):
            weights, is_guarded = weights.args[2], True
        elif _regroups(weights):
            weights = weights.args[0]
        else:
            raise Unknown
    if weights.rank < 2 or weights.attr("axis") % weights.rank != weights.rank - 1:
        raise Unknown
    return weights, is_guarded


def _regroups(y: Value) -> bool:
    return y.op in RESHAPES and y.rank >= 2 and y.args[0].shape[-2:] == y.shape[-2:]


def _scores(y: Value, steps: int) -> Scores:
    if not steps:
        raise Unknown
    if y.op in ("MatMul", "Einsum"):
        return Scores(*_multiplied(y), (y.shape,))
    if product := scalar_factor(y):
        return _scaled(product[0], product[1], steps - 1)
    if _regroups(y):
        inner = _scores(y.args[0], steps - 1)
        return replace(inner, frames=(*inner.frames, y.shape))
    for x, other in (y.args[-2:], y.args[-2:][::-1]) if y.op in ("Add", "Sub", "Where", "Max") else ():
        with suppress(Unknown):
            if x.rank == y.rank:
                return _masked(y, x, other, _scores(x, steps - 1))
    raise Unknown


def _scaled(x: Value, factor: float, steps: int) -> Scores:
    is_capped = x.op == "Tanh"
    inner = _scores(x.args[0] if is_capped else x, steps)
    if not 0 < factor < math.inf or (is_capped and (inner.addends or inner.softcap)):
        raise Unknown
    addends = tuple(replace(addend, value=_times(addend.value, factor)) for addend in inner.addends)
    softcap = factor if is_capped else inner.softcap * factor
    return replace(inner, scale=inner.scale * factor, softcap=softcap, addends=addends)


def _times(addend: Value, factor: float) -> Value:
    """No factor changes a mask of 0 and -inf."""
    is_mask = addend.op == "Where" and all(x.is_all(0) or x.is_all(-math.inf) for x in addend.args[1:])
    return addend if is_mask else addend * factor


def _masked(y: Value, x: Value, other: Value, inner: Scores) -> Scores:
    """`y` is made of the `inner` scores `x`, and an `other` operand."""
    if y.op == "Add":
        addend = other
    elif y.op == "Sub" and x == y.args[0]:
        addend = -other
    elif y.op == "Where" and _fill(other) <= _MILDEST_FILL:
        is_mild = _fill(other) > ABSORBING
        if is_mild and y.dtype != FLOAT32:
            raise Unknown
        fill, zero = np.array(np.finfo(FLOAT32).min if is_mild else _fill(other), y.dtype), np.zeros((), y.dtype)
        switch = build("Where", y.args[0], *((zero, fill) if x == y.args[1] else (fill, zero)))
        addends = (*inner.addends, Addend(switch, x.shape, selects=True))
        return replace(inner, addends=addends, needs_bounds=inner.needs_bounds or is_mild)
    elif y.op == "Max" and _fill(other) <= ABSORBING and len(inner.addends) == 1:
        (only,) = inner.addends
        return replace(inner, addends=(Addend(build("Max", only.value, _fill(other)), only.frame),))
    else:
        raise Unknown
    return replace(inner, addends=(*inner.addends, Addend(addend, x.shape)))


def _fill(c: Value) -> float:
    if c.array.size != 1:
        raise Unknown
    return float(c.array.item())


def _multiplied(y: Value) -> tuple[Value, Value]:
    """The operands of a product, as MatMul would take them."""
    if len(y.args) != 2 or min(x.rank for x in (y, *y.args)) < 2 or any(x.is_constant for x in y.args):
        raise Unknown
    if y.op == "MatMul":
        return y.args[0], y.args[1]
    *terms, result = _subscripts(y)
    batch, row, column = result[:-2], result[-2], result[-1]
    (a, left), (b, right) = sorted(zip(y.args, terms), key=lambda pair: row not in pair[1])
    depth = "".join(letter for letter in left if letter not in result)
    return _ordered(a, left, batch + row + depth), _ordered(b, right, batch + depth + column)


def _mixed(y: Value, slot: int) -> tuple[Value, list[int]]:
    """What the weights in this slot multiply, as MatMul would take it, and the order of the axes of `y`."""
    if y.op == "MatMul":
        return y.args[1], list(range(y.rank))
    *terms, result = _subscripts(y)
    weights, own = terms[slot], terms[1 - slot]
    column = "".join(letter for letter in own if letter not in weights)
    if sorted(product := weights[:-1] + column) != sorted(result):
        raise Unknown
    return _ordered(y.args[1 - slot], own, weights[:-2] + weights[-1] + column), list(map(product.index, result))


def _subscripts(y: Value) -> list[str]:
    """Those of an Einsum's operands and then of its result, with letters for the ellipsis."""
    equation = "".join(y.attr("equation").split())
    terms = equation.replace("->", ",").split(",")
    if "->" not in equation:
        raise Unknown
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    return [term.replace("...", spare[: x.rank - len(term) + 3]) for term, x in zip(terms, (*y.args, y))]


def _ordered(x: Value, own: str, wanted: str) -> Value:
    if sorted(own) != sorted(wanted) or len(set(own)) < len(own):
        raise Unknown
    return transposed(x, list(map(own.index, wanted)))


def guarded(y: Value) -> Value:
    """With 0 for NaN. On a fused op's result it does what a block's guard did on the weights."""
    return build("Where", build("IsNaN", y), np.zeros((), y.dtype), y)
