"""Bounds on each primitive's result, from those on its operands.

This module picks the rule, from `pointwise.py`, `views.py` or `sums.py`, and tightens what it gives by all else that is
known. The result is rounded as the node computes it, which for an fp16 node is in float32; rounding to the stored type
comes later. What no rule covers could be anything.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import assert_never

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim, Expr
from graphcert.graph.dtypes import FLOAT64, DType
from graphcert.graph.ranges import Range
from graphcert.ops import prim
from graphcert.ops.prim import Function
from graphcert.ops.tensor import Tensor
from graphcert.verify.ranges import curves, edges, guards, integers, pointwise, pools, relations, sums, views
from graphcert.verify.ranges.bounds import (
    MAX_KEPT,
    Ball,
    Bounds,
    Edge,
    anything,
    between,
    exactly,
    inner_type,
    rounded,
    union,
)


def round_to(x: Bounds, dtype: DType) -> Bounds:
    """The bounds after a rounding to this type, with as much of all else that is known as survives it."""
    ends = rounded(x, dtype)
    if not dtypes.is_float(dtype):
        return ends
    return replace(
        relations.after_rounding(x, ends, dtype),
        curve=curves.after_rounding(x, dtype),
        edges=edges.after_rounding(x, dtype),
        overflow=x.range.peak if not ends.is_bounded and x.is_bounded else None,
        unrounded=x.nan_origin,
    )


def of_modest_size(bounds: Bounds) -> Bounds:
    """With fewer channels, if there are too many to keep. A weight costs nothing, since it is its own bounds."""
    if bounds.low.size <= MAX_KEPT or bounds.low is bounds.high:
        return bounds
    ball = None if bounds.ball is None else Ball(bounds.ball.scale, bounds.ball.rest.plain())
    return replace(bounds.plain(), relation=bounds.relation, ball=ball, edges=bounds.edges)


def of_elements(x: Tensor) -> Bounds:
    """The bounds of a tensor that shape analysis follows by value."""
    ends = np.array([dims.bounds(v) if isinstance(v, Expr) else (v, v) for v in x.values()], FLOAT64).reshape(-1, 2)
    shape = dims.static(x.shape) or ()
    bounds = between(ends[:, 0].reshape(shape), ends[:, 1].reshape(shape), np.isnan(ends))
    return bounds if dtypes.is_float(x.dtype) else rounded(bounds, x.dtype)


def bounded(x: Tensor, known: Mapping[Tensor, Bounds]) -> Bounds:
    """The bounds of `x`, given those of its args and of all that they are traced from."""
    if 0 in x.shape:
        return between(0, 0, rank=x.rank)
    if x.known is not None and not dtypes.is_float(x.dtype):
        return of_elements(x)
    args = [known[arg] for arg in x.args]
    bounds = _by_rule(x, args, known)
    moved = edges.through_view(x, args)
    return replace(bounds, edges=moved) if moved else bounds


def _by_rule(x: Tensor, args: list[Bounds], known: Mapping[Tensor, Bounds]) -> Bounds:
    match x.prim:
        case prim.Constant(weight):
            return exactly(weight.array)
        case prim.Number(value):
            return _number(x, value)
        case prim.Iota():
            counts = between(0, float(max(dims.bounds(x.shape[0])[1] - 1, 0)), rank=1)
            return replace(counts, edges={Edge(0, 0): Range(0.0, 0.0)})
        case prim.Argsort():
            return between(0, float(dims.bounds(x.shape[-1])[1]), rank=x.rank)
        case prim.Map(function):
            return _map(x, function, args, known)
        case prim.Reshape():
            return views.reshape(x, *args)
        case prim.Transpose(order):
            return views.transpose(order, *args)
        case prim.Broadcast():
            return views.broadcast(x, *args)
        case prim.Strided() as strided:
            return views.strided(x, strided, *args)
        case prim.Windows(axis):
            return views.windows(axis, *args)
        case prim.Concat(axis):
            return views.concat(x, axis, *args)
        case prim.Pad():
            return views.pad(x, *args)
        case prim.Gather(axis):
            return views.gather(x, axis, *args)
        case prim.Reduce() as reduction:
            witnesses = [*edges.witnesses(x, reduction.axes, *args), *pools.witnesses(x, reduction.axes, known)]
            return sums.reduce(x, reduction, args[0], witnesses)
        case prim.Scan(combiner, axis):
            return sums.scan(x, combiner, axis, *args)
        case prim.MatMul():
            return sums.matmul(x, *args)
        case prim.Scatter(combiner):
            return sums.scatter(x, combiner, *args)
        case prim.Rounding():
            return round_to(args[0], x.dtype)
        case (
            prim.Given() | prim.Dims() | prim.Jitter() | prim.Opaque() | prim.Carried() | prim.Repeat() | prim.Outcome()
        ):
            return anything(x.dtype, x.rank)
        case other:
            assert_never(other)


def _number(x: Tensor, value: Dim | float) -> Bounds:
    low, high = dims.bounds(value) if isinstance(value, Expr) else (value, value)
    wide = between(float(low), float(high), low != low)
    # A runtime may keep it wide, or round it first. 0.5 and 2 stay what they are either way.
    return union([wide, rounded(wide, inner_type(x.dtype))])


def _map(x: Tensor, function: Function, args: list[Bounds], known: Mapping[Tensor, Bounds]) -> Bounds:
    source = x.args[-1].dtype
    converts = function in ("cast", "convert")
    target = x.dtype if function == "cast" else inner_type(x.dtype)
    if converts and dtypes.holds_all(target, inner_type(source)):
        return args[0]
    if converts and dtypes.is_float(source) and dtypes.is_float(target):
        return round_to(args[0], target)
    rule = partial(pointwise.mapped, function, source, x.dtype)
    bounds = guards.through_map(x, function, args, rule([arg.plain(x.rank) for arg in args]))
    bounds = curves.through_map(x, rule, args, edges.through_map(x, rule, args, bounds))
    if not dtypes.is_float(x.dtype):
        bounds = rounded(bounds, x.dtype)
        return integers.as_demanded(x, bounds, known) if function == "where" else bounds
    if converts:
        return round_to(bounds, target)
    bounds = sums.as_mean(x, bounds, known) if function == "div" else bounds
    bounds = relations.through_map(x, function, args, bounds)
    return bounds if x.traits.exact else round_to(bounds, target)
