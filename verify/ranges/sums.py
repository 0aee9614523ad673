"""Bounds through the primitives that combine many elements, with the rounding of each partial result.

A runtime may add in any order. So each sum is bounded twice: as it is over the reals, and with every term taken by its
size. The second bounds every partial sum, and with it the rounding. If a partial sum may overflow, the result could be
anything. A symbolic axis counts with the most elements that its dim allows.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim, Expr
from graphcert.graph.dtypes import FLOAT64, Array, DType
from graphcert.ops import prim
from graphcert.ops.prim import Combiner
from graphcert.ops.tensor import Tensor
from graphcert.verify.ranges import pointwise, relations
from graphcert.verify.ranges.bounds import (
    MAX_KEPT,
    Ball,
    Bounds,
    Witness,
    anything,
    between,
    errors,
    inner_type,
    rounded,
    union,
)
from graphcert.verify.ranges.views import rearranged

_PANEL = 1 << 21


def _count(size: Dim, rank: int) -> Bounds:
    low, high = dims.bounds(size)
    return between(float(max(low, 0)), float(high), rank=rank)


def _summed(terms: Bounds, sizes: Bounds, count: Dim, dtype: DType) -> tuple[Bounds, float]:
    """The bounds of a sum with its own rounding, and that rounding as a share of the terms' sizes.

    `terms` bounds the exact sum, and `sizes` the sum of its terms' sizes. In any order, n additions err by at most n
    roundings of the latter.
    """
    if not dtypes.is_float(dtype):
        return rounded(terms, dtype), 0
    most = dims.bounds(count)[1] + 1
    share, least = errors(inner_type(dtype))
    slack = (sizes.high * share + least) * most
    if not (sizes.high + slack < dtypes.float_format(inner_type(dtype))[2]).all():
        return anything(dtype, terms.low.ndim), math.inf
    return rounded(between(terms.low - slack, terms.high + slack, terms.nan), inner_type(dtype)), most * share


def _total(source: Bounds, shape: dims.Shape, axes: tuple[int, ...]) -> Bounds:
    """The bounds of the exact sum along these axes, which are kept with size 1."""
    alike = dims.product(shape[axis] for axis in axes if source.low.shape[axis] == 1)
    own = between(source.low.sum(axes, keepdims=True), source.high.sum(axes, keepdims=True), source.nan)
    return pointwise.multiplied(own, _count(alike, len(shape)))


def _keeping_sign(total: Bounds, *operands: Bounds) -> Bounds:
    """No rounding makes a sum negative if no term is."""
    positive = all(x.range.low >= 0 for x in operands)
    return total.within(0, math.inf) if positive else total


def _extreme(combiner: Combiner, terms: Bounds, axes: tuple[int, ...], witnesses: Sequence[Witness]) -> Bounds:
    """The greatest or the least of rows that are not empty. It is at least as far out as any one of their elements."""
    if combiner == "min":
        mirrored = [Witness(pointwise.negated(witness.bounds)) for witness in witnesses]
        return pointwise.negated(_extreme("max", pointwise.negated(terms), axes, mirrored))
    bounds = terms.merged(axes)
    floors = [witness.bounds.low for witness in witnesses] + [terms.low.max(axes, keepdims=True)] * (not terms.nan)
    for floor in floors:
        bounds = bounds.within(floor, math.inf)
    return bounds


def _sum(x: Tensor, axes: tuple[int, ...], terms: Bounds, witnesses: Sequence[Witness]) -> tuple[Bounds, float]:
    """As `_summed`. Where no term is negative, no rounding takes the sum below one of them."""
    shape = x.args[0].shape
    total, sizes = _total(terms, shape, axes), _total(pointwise.absolute(terms), shape, axes)
    witnesses = witnesses if terms.range.low >= 0 else ()
    for witness in witnesses:
        total = total.within(witness.bounds.low * witness.least, math.inf)
    bounds, error = _summed(total, sizes, dims.product(shape[axis] for axis in axes), x.dtype)
    if not dtypes.is_float(x.dtype):
        return bounds, error
    for witness in witnesses:
        term = rounded(witness.bounds, inner_type(x.dtype)).low
        bounds = bounds.within(term - errors(inner_type(x.dtype))[1], math.inf)  # A denormal may be flushed.
    return _keeping_sign(bounds, terms), error


def reduce(x: Tensor, reduction: prim.Reduce, source: Bounds, witnesses: Sequence[Witness]) -> Bounds:
    """The `witnesses` have the rank of the operand, and one bound along the axes that are combined."""
    combiner, axes = reduction.combiner, reduction.axes
    shape = x.args[0].shape
    terms = source.plain()
    count = dims.product(shape[axis] for axis in axes)
    error = 0.0
    if combiner == "add":
        bounds, error = _sum(x, axes, terms, witnesses)
    elif combiner == "mul":
        factor = terms.range.peak * (1 + 2.0**-20) if terms.range.peak > 1 else 1  # With the rounding of each step.
        peak = np.float64(factor) ** float(dims.bounds(count)[1])
        bounds = rounded(between(-peak, peak, terms.nan or peak > 1e38, len(shape)), inner_type(x.dtype))
    elif all(dims.bounds(shape[axis])[0] > 0 for axis in axes):
        bounds = _extreme(combiner, terms, axes, witnesses)
    else:
        bounds = anything(x.dtype, len(shape))
    bounds = rearranged(bounds, lambda ends: ends.squeeze(axes))
    return relations.through_reduction(x, reduction, source, bounds, error) if dtypes.is_float(x.dtype) else bounds


def as_mean(x: Tensor, plain: Bounds, known: Mapping[Tensor, Bounds]) -> Bounds:
    """The `plain` bounds of a quotient, tightened if it is a sum over the symbolic count of its terms.

    Intervals alone would divide the longest sum by the least count.
    """
    kept, divisor = x.args
    if not (isinstance(kept.prim, prim.Reshape) and isinstance(divisor.prim, prim.Number)):
        return plain
    total, count = kept.args[0], divisor.prim.value
    if not (isinstance(total.prim, prim.Reduce) and total.combiner == "add" and isinstance(count, Expr)):
        return plain
    shape, axes = total.args[0].shape, total.prim.axes
    rows = tuple(1 if axis in axes else dim for axis, dim in enumerate(shape))
    if x.shape != rows or count != dims.product(shape[axis] for axis in axes) or not known[total].is_bounded:
        return plain
    terms = known[total.args[0]].plain().merged(axes)
    share, least = errors(inner_type(x.dtype))
    # That of the sum, as in `_summed`, and then that of the count on its way to a float.
    slack = terms.magnitude * share * (dims.bounds(count)[1] + 1) + 2 * least
    slack = slack + (terms.magnitude + slack) * 2 * share
    return plain.within(terms.low - slack, terms.high + slack)


def scan(x: Tensor, combiner: Combiner, axis: int, source: Bounds) -> Bounds:
    if combiner != "add":
        return anything(x.dtype, x.rank)
    terms = source.plain().merged([axis])
    count = between(1, float(dims.bounds(x.shape[axis])[1]), rank=x.rank)
    total = pointwise.multiplied(terms, count)
    sizes = pointwise.multiplied(pointwise.absolute(terms), count)
    return _summed(total, sizes, x.shape[axis], x.dtype)[0]


def matmul(x: Tensor, left: Bounds, right: Bounds) -> Bounds:
    """A bound for each column, worked out in panels of columns so that a large weight is never whole in float64.

    If the rows on the left are the weights of a softmax, each result is at most a mix of the rows on the right.
    """
    if not (left.is_bounded and right.is_bounded):
        return anything(x.dtype, x.rank)
    if left.low is left.high and left.low.size > right.low.size and left.relation is None:
        # A weight on the left, as a convolution has it, goes to the right.
        return _turned(_product(x, _turned(right), _turned(left)))
    return _product(x, left, right)


def _turned(x: Bounds) -> Bounds:
    return rearranged(x, lambda ends: ends.swapaxes(-1, -2))


def _product(x: Tensor, left: Bounds, right: Bounds) -> Bounds:
    """Of `x` or of its transpose, which have the same type, rank and depth."""
    depth = min((x.args[0].shape[-1], x.args[1].shape[-2]), key=dims.complexity)
    share = left.relation
    a = left.plain(x.rank)
    b = rearranged(right, lambda ends: ends.reshape((1,) * (x.rank - ends.ndim) + ends.shape))
    matrices = math.prod(map(max, a.low.shape[:-2], b.low.shape[:-2]))
    if matrices * math.prod(a.low.shape[-2:]) * b.low.shape[-1] > _PANEL * 64:
        a = a.merged(range(x.rank - 1))
    width = max(1, _PANEL // math.prod(b.low.shape[:-1]))
    panels = (rearranged(b, partial(_columns, i, width)) for i in range(0, b.low.shape[-1], width))
    ends = [_products(a, left.ball, panel, depth) for panel in panels]
    low, high, sizes = (np.concatenate(side, -1) for side in zip(*ends))
    if share is not None and share.kind == "share" and share.axes == (x.args[0].rank - 1,):
        mixed = b.merged([x.rank - 2])
        low = np.maximum(low, share.factor * np.minimum(mixed.low, 0))
        high = np.minimum(high, share.factor * np.maximum(mixed.high, 0))
        sizes = np.minimum(sizes, share.factor * mixed.magnitude)
    bounds = _summed(between(low, high, left.nan or right.nan), between(0, sizes), depth, x.dtype)[0]
    return _keeping_sign(bounds, left, right) if dtypes.is_float(x.dtype) else bounds


def _columns(start: int, count: int, ends: Array) -> Array:
    return ends[..., start : start + count].astype(FLOAT64)


def _products(a: Bounds, ball: Ball | None, b: Bounds, depth: Dim) -> tuple[Array, Array, Array]:
    """The ends of the exact sums, and the greatest sums of their terms' sizes.

    Each interval is taken as a centre and a radius, which makes the bounds products of matrices themselves.
    """
    if not isinstance(depth, int) or depth > MAX_KEPT or not depth:
        terms, count = pointwise.multiplied(a.merged([-1]), b.merged([-2])), _count(depth, 0)
        total = pointwise.multiplied(terms, count)
        return total.low, total.high, terms.magnitude * count.high

    def across(ends: Array) -> Array:
        return np.broadcast_to(ends, (*ends.shape[:-1], depth))

    def down(ends: Array) -> Array:
        return np.broadcast_to(ends, (*ends.shape[:-2], depth, ends.shape[-1]))

    fixed = b.low is b.high  # A weight, which has no radius.
    middle = down(b.low if fixed else (b.low + b.high) / 2)
    size = down(np.abs(b.low) if fixed else b.magnitude)

    def sums(rows: Bounds) -> tuple[Array, Array]:
        centre = across((rows.low + rows.high) / 2)
        radius = across((rows.high - rows.low) / 2) @ size
        return centre @ middle, radius if fixed else radius + np.abs(centre) @ down((b.high - b.low) / 2)

    centre, radius = sums(a)
    sizes = across(a.magnitude) @ size
    low, high = centre - radius, centre + radius
    if ball is not None:  # By Cauchy and Schwarz, the ball's part is at most the norm of the scaled column.
        centre, radius = sums(ball.rest.plain(a.low.ndim).merged(range(a.low.ndim - 1)))
        radius = radius + np.sqrt(across(ball.scale[None] ** 2) @ size**2)
        low, high = np.maximum(low, centre - radius), np.minimum(high, centre + radius)
    margin = sizes * depth * 2.0**-50  # For this arithmetic itself.
    return low - margin, high + margin, sizes


def scatter(x: Tensor, combiner: Combiner | None, source: Bounds, updates: Bounds, *indices: Bounds) -> Bounds:
    """Any update may land on any place, and in a sum all of them may land on one."""
    picked = x.args[1].rank - (x.rank - len(indices))
    new = rearranged(
        updates.merged(range(picked)), lambda ends: ends.reshape((1,) * len(indices) + ends.shape[picked:])
    )
    if combiner not in ("add", "mul"):
        return union([source, new])
    if combiner == "mul":
        return anything(x.dtype, x.rank)
    count = dims.product(x.args[1].shape[:picked])
    times = between(0, float(dims.bounds(count)[1]))
    pairs = (source.plain(), new), (pointwise.absolute(source.plain()), pointwise.absolute(new))
    total, sizes = (pointwise.added(old, pointwise.multiplied(more, times)) for old, more in pairs)
    return _summed(total, sizes, count, x.dtype)[0]
