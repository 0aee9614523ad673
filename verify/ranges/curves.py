"""Tensors that are an elementwise function of one earlier tensor, as an activation is, however it was written.

Intervals alone take the factors of `x * sigmoid(x)` to be unrelated, and give it a lower bound of minus the peak. But
on a short piece of the line they lose little. So where two functions of the same `x` meet, the steps that led to them
are taken again on each piece, by the same rules and with the same roundings. A channel then gets the bounds of the
pieces that its `x` may lie in.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import BOOL, Array, DType
from graphcert.ops.tensor import Tensor
from graphcert.verify.ranges.bounds import Bounds, between, rounded
from graphcert.verify.ranges.pointwise import Rule

_STEPS = np.concatenate([2 ** np.arange(-3, 4, 1 / 8), 2.0 ** np.arange(4, 17), [np.inf]])
_CUTS = np.concatenate([-_STEPS[::-1], [0], _STEPS])
"""The ends of the pieces. They lie closest where activations bend."""

_MAX_DEPTH = 48
"""Steps from the root, of which a rounding is one. The longest activations take about 30 in fp16."""


@dataclass(frozen=True, eq=False)
class Curve:
    """A function of the finite tensor `root`: a `rule` on other such functions and on scalars, or `root` itself."""

    root: Bounds
    rule: Rule | None = None
    operands: tuple[Curve | Bounds, ...] = ()
    depth: int = 0

    @cached_property
    def pieces(self) -> Bounds:
        """Its bounds on each piece. Few are ever asked for."""
        if self.rule is None:
            cuts = np.clip(_CUTS, *self.root.range)
            return between(cuts[:-1], cuts[1:])
        return self.rule([x.pieces if isinstance(x, Curve) else between(*x.range, x.nan, 1) for x in self.operands])


def through_map(x: Tensor, rule: Rule, args: list[Bounds], plain: Bounds) -> Bounds:
    """The `plain` bounds of an elementwise result, with its curve if it has one, and tightened by that."""
    if not (dtypes.is_float(x.dtype) or x.dtype == BOOL):  # An integer may wrap.
        return plain
    operands = [_operand(x, own, bounds) for own, bounds in zip(x.args, args)]
    curves = [operand for operand in operands if isinstance(operand, Curve)]
    if any(operand is None for operand in operands) or len({id(curve.root.origin) for curve in curves}) != 1:
        return plain
    curve = Curve(curves[0].root, rule, tuple(filter(None, operands)), 1 + max(curve.depth for curve in curves))
    if len({id(bounds.origin) for bounds, operand in zip(args, operands) if isinstance(operand, Curve)}) > 1:
        plain = plain.within(*_by_channel(curve))
    return replace(plain, curve=curve)


def _operand(x: Tensor, own: Tensor, bounds: Bounds) -> Curve | Bounds | None:
    """What the operand `own` is to a curve that leads to `x`: a part of it, a scalar, or neither."""
    if all(dim == 1 for dim in own.shape):
        return bounds
    if own.shape != x.shape:
        return None
    if bounds.curve is not None and bounds.curve.depth < _MAX_DEPTH:
        return bounds.curve
    return Curve(bounds) if dtypes.is_float(own.dtype) and bounds.is_finite else None


def _by_channel(curve: Curve) -> tuple[Array, Array]:
    root, count = curve.root.plain(), len(_CUTS) - 1
    first = np.searchsorted(_CUTS, root.low, "right") - 1
    last = np.maximum(np.searchsorted(_CUTS, root.high, "left") - 1, first)
    onward = np.triu(np.ones((count, count), bool))  # Row i of a table is for the runs that start at piece i.
    lows = np.minimum.accumulate(np.where(onward, curve.pieces.low, np.inf), 1)
    highs = np.maximum.accumulate(np.where(onward, curve.pieces.high, -np.inf), 1)
    return lows[first, last], highs[first, last]


def after_rounding(x: Bounds, dtype: DType) -> Curve | None:
    if x.curve is None or x.curve.depth >= _MAX_DEPTH:
        return None
    return Curve(x.curve.root, lambda pieces: rounded(pieces[0], dtype), (x.curve,), x.curve.depth + 1)
