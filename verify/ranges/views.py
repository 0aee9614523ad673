"""Bounds through the primitives that only move elements.

The arrays of ends are moved as the elements are, so that each channel keeps its own bound. Where that cannot be
followed, as along a symbolic axis or through indices that are data, the ends along that axis are merged into one.
Nothing is rounded here, and no value becomes unbounded.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from graphcert.graph import dims
from graphcert.graph.dtypes import Array
from graphcert.ops import prim
from graphcert.ops.tensor import Tensor
from graphcert.verify.ranges import relations
from graphcert.verify.ranges.bounds import MAX_KEPT, Ball, Bounds, between, union
from graphcert.verify.ranges.reshapes import regrouped


def rearranged(x: Bounds, move: Callable[[Array], Array]) -> Bounds:
    """The bounds with both ends moved. A weight's two ends stay one array."""
    low = move(x.low)
    return Bounds(low, low if x.high is x.low else move(x.high), x.nan)


def reshape(x: Tensor, source: Bounds) -> Bounds:
    old, new, whole = x.args[0].shape, x.shape, dims.static(x.shape)
    if whole is not None and source.low.shape == old:
        bounds = rearranged(source, lambda ends: ends.reshape(whole))
    else:
        bounds = regrouped(source, old, new)
    ball = source.ball if old[-1:] == new[-1:] else None
    ball = ball and Ball(ball.scale, regrouped(ball.rest, old, new))
    return replace(bounds, relation=relations.through_view(x, source.relation), ball=ball)


def transpose(order: tuple[int, ...], source: Bounds) -> Bounds:
    ball = source.ball if order[-1:] == (len(order) - 1,) else None
    ball = ball and Ball(ball.scale, rearranged(ball.rest, lambda ends: ends.transpose(order)))
    return replace(rearranged(source, lambda ends: ends.transpose(order)), ball=ball)


def broadcast(x: Tensor, source: Bounds) -> Bounds:
    bounds = rearranged(source, lambda ends: ends.reshape((1,) * (x.rank - ends.ndim) + ends.shape))
    return replace(bounds, relation=relations.through_view(x, source.relation))


def strided(x: Tensor, view: prim.Strided, source: Bounds) -> Bounds:
    axis, start, step = view.axis, view.start, view.step
    size = x.shape[axis]
    if source.low.shape[axis] == 1 or not isinstance(start, int) or not isinstance(size, int):
        bounds = source.merged([axis])
    else:
        bounds = rearranged(source, lambda ends: ends.take(start + step * np.arange(size), axis))
    return replace(bounds, relation=relations.through_view(x, source.relation))


def windows(axis: int, source: Bounds) -> Bounds:
    return rearranged(source.merged([axis]), lambda ends: ends[..., None])


def concat(x: Tensor, axis: int, *parts: Bounds) -> Bounds:
    sizes = dims.static(arg.shape[axis] for arg in x.args)
    present = [(part.plain(), cast(int, arg.shape[axis])) for part, arg in zip(parts, x.args) if 0 not in arg.shape]
    others = np.broadcast_shapes(*(part.merged([axis]).low.shape for part, _ in present))
    if sizes is None or sum(sizes) * math.prod(others) > MAX_KEPT:
        return union([part.merged([axis]) for part, _ in present])

    def filled(ends: Array, size: int) -> Array:
        return np.broadcast_to(ends, (*others[:axis], size, *others[axis + 1 :]))

    low = np.concatenate([filled(part.low, size) for part, size in present], axis)
    high = np.concatenate([filled(part.high, size) for part, size in present], axis)
    return between(low, high, any(part.nan for part, _ in present))


def pad(x: Tensor, source: Bounds, fill: Bounds) -> Bounds:
    padded = [axis for axis, (old, new) in enumerate(zip(x.args[0].shape, x.shape)) if old != new]
    return union([source.merged(padded), fill])


def gather(x: Tensor, axis: int, source: Bounds, *indices: Bounds) -> Bounds:
    """The bounds of all rows that the first index may pick, as one."""
    end = axis + len(indices)
    first, last = indices[0].range
    if 0 <= first <= last < source.low.shape[axis]:
        source = rearranged(source, lambda ends: ends[(*(slice(None),) * axis, slice(int(first), int(last) + 1))])
    picked = (1,) * (x.rank - x.args[0].rank + len(indices))
    return rearranged(
        source.merged(range(axis, end)), lambda ends: ends.reshape(ends.shape[:axis] + picked + ends.shape[end:])
    )
