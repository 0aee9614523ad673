"""Bounds on a tensor, channel by channel, and what rounding does to them.

The ends are two arrays that broadcast to the tensor. An axis of size 1 has one bound for all its places, as a symbolic
axis always does, and a longer one has a bound for each. That keeps one large channel from widening the others. Whether
an element may be NaN is one flag for the whole tensor.

Ends are float64, so integers past 2**53 are blurred and are widened. `anything` is what is left when nothing is known.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT32, FLOAT64, Array, DType
from graphcert.graph.ranges import Range

if TYPE_CHECKING:
    from graphcert.verify.ranges.curves import Curve
    from graphcert.verify.ranges.relations import Relation

MAX_KEPT = 1 << 18
"""Elements of a bound. Larger ones are merged along their first axes, except those of weights."""

_EXACT_INTEGERS = 2.0**53


class Edge(NamedTuple):
    """The elements that are first, or last, along an axis."""

    axis: int
    place: Literal[0, -1]


class Witness(NamedTuple):
    """Each row of a reduction holds at least `least` elements within these `bounds`, none of them NaN."""

    bounds: Bounds
    least: int = 1


@dataclass(frozen=True, eq=False)
class Ball:
    """Along the last axis, a row without NaN is `scale * u + rest`, where the Euclidean norm of `u` is at most 1."""

    scale: Array
    rest: Bounds


@dataclass(frozen=True, eq=False)
class Bounds:
    """Every element that is not NaN lies between `low` and `high`, which have the tensor's rank and broadcast to it.

    Bounds with one `origin` describe the very same tensor. A weight is its own `low` and `high`, in its own type.
    The elements of one of its `edges` are not NaN, and lie in a narrower range.

    A float that was rounded has the origin from before that as `unrounded`. If the rounding made an end infinite,
    `overflow` is the peak from before it.
    """

    low: Array
    high: Array
    nan: bool = False
    relation: Relation | None = None
    ball: Ball | None = None
    curve: Curve | None = None
    edges: Mapping[Edge, Range] = field(default_factory=dict)
    overflow: float | None = None
    unrounded: object | None = None
    origin: object = field(default_factory=object)

    @property
    def nan_origin(self) -> object:
        """Bounds that share it describe tensors with NaN in the same places, as one and its cast to another float."""
        return self.origin if self.unrounded is None else self.unrounded

    @cached_property
    def range(self) -> Range:
        """The least and the greatest of all its ends."""
        if not self.low.size:
            return Range(0.0, 0.0)
        if self.low.dtype.itemsize == 2 and dtypes.is_float(self.low.dtype) and self.low.size > MAX_KEPT:
            peak = float((self.low.view(np.uint16) & 0x7FFF).max().view(self.low.dtype))  # NumPy is slow on halves.
            return Range(-peak, peak)
        return Range(float(self.low.min()), float(self.high.max()))

    @property
    def is_bounded(self) -> bool:
        """Whether no element is infinite. One may still be NaN."""
        return self.range.peak < math.inf

    @property
    def is_finite(self) -> bool:
        return not self.nan and self.is_bounded

    @property
    def magnitude(self) -> Array:
        """The greatest absolute value, channel by channel."""
        return np.asarray(np.maximum(np.abs(self.low), np.abs(self.high)))

    @property
    def point(self) -> float | None:
        """The one number that all elements are, if there is one."""
        return self.range.low if self.range.low == self.range.high and not self.nan else None

    def merged(self, axes: Iterable[int]) -> Bounds:
        """With one bound for all places along these axes."""
        axes = tuple(axis for axis in axes if self.low.shape[axis] != 1)
        low, high = self.low, self.high
        if axes and low.dtype.itemsize == 2:  # Only a weight has such ends, and NumPy is slow on them.
            low = high = low.astype(FLOAT32)
        if axes:
            low, high = low.min(axes, keepdims=True), high.max(axes, keepdims=True)
        return Bounds(low.astype(FLOAT64, copy=False), high.astype(FLOAT64, copy=False), self.nan)

    def plain(self, rank: int | None = None) -> Bounds:
        """The ends alone, in float64 and of modest size, with leading axes added up to `rank`."""
        shape = self.low.shape
        first_kept = next(axis for axis in range(len(shape) + 1) if math.prod(shape[axis:]) <= MAX_KEPT)
        small = self.merged(range(first_kept))
        wanted = (1,) * ((rank or 0) - len(shape)) + small.low.shape
        return Bounds(small.low.reshape(wanted), small.high.reshape(wanted), self.nan)

    def within(self, low: Array | float, high: Array | float) -> Bounds:
        """Tightened by what is known in another way."""
        low, high = np.broadcast_arrays(np.maximum(self.low, low), np.minimum(self.high, high))
        return replace(self, low=low, high=high)


def between(low: Array | float, high: Array | float, nan: object = False, rank: int = 0) -> Bounds:
    """Plain bounds with these ends, which may be NaN if any of `nan` is true.

    An end that came out as NaN, as inf - inf does, is open.
    """
    low, high = np.broadcast_arrays(np.asarray(low, FLOAT64), np.asarray(high, FLOAT64))
    low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    return Bounds(low, high, bool(np.any(nan))).plain(rank)  # type: ignore[call-overload]


def anything(dtype: DType | None, rank: int) -> Bounds:
    """Every value of the type. For a float or an unknown type, that includes infinities and NaN."""
    if dtype is not None and (dtypes.is_integer(dtype) or dtype == dtypes.BOOL):
        low, high = dtypes.integer_range(dtype)
        return between(float(low), float(high), rank=rank)
    return between(-math.inf, math.inf, nan=True, rank=rank)


def exactly(array: Array) -> Bounds:
    """The bounds of a constant, which are its own elements."""
    if not array.size:
        return between(0, 0, rank=array.ndim)
    if array.dtype.kind in "OSUc":
        return anything(None, array.ndim)
    ends = array if array.size > MAX_KEPT else array.astype(FLOAT64)
    own = Bounds(ends, ends)
    if dtypes.is_integer(array.dtype) and own.range.peak >= _EXACT_INTEGERS:  # float64 has rounded these.
        return between(np.nextafter(own.plain().low, -np.inf), np.nextafter(own.plain().high, np.inf))
    return anything(array.dtype, array.ndim) if math.isnan(own.range.high) else own


def union(parts: Sequence[Bounds]) -> Bounds:
    """Plain bounds that hold of each part."""
    hull = parts[0].plain()
    for part in map(Bounds.plain, parts[1:]):
        hull = between(np.minimum(hull.low, part.low), np.maximum(hull.high, part.high), hull.nan or part.nan)
    return hull


def inner_type(dtype: DType) -> DType:
    """What a node computes in."""
    return FLOAT32 if dtypes.is_float(dtype) and dtype != FLOAT64 else dtype


def errors(dtype: DType) -> tuple[float, float]:
    """Rounding moves a number by at most the first of these times its size, plus the second."""
    bits, least, _ = dtypes.float_format(dtype)
    # Runtimes may flush float32's denormals to 0.
    return 2.0**-bits, 2.0 ** (least if least < -100 else least - bits)


def rounded(x: Bounds, dtype: DType) -> Bounds:
    """The bounds after a rounding to this type.

    Rounding is monotone, so it is enough to round the ends outwards. Integers that may wrap could be anything.
    """
    if not dtypes.is_float(dtype):
        low, high = dtypes.integer_range(dtype)
        fits = max(low, -_EXACT_INTEGERS) <= x.range.low and x.range.high <= min(high, _EXACT_INTEGERS - 1)
        return x if fits and not x.nan else anything(dtype, x.low.ndim)
    bits, least, greatest = dtypes.float_format(dtype)

    def upwards(end: Array) -> Array:
        step = np.ldexp(1.0, np.maximum(np.frexp(end)[1] - 1, least) - bits)
        raised = np.where(np.isfinite(end), np.ceil(end / step) * step, end) if dtype != FLOAT64 else end
        flushed = (raised < 0) & (raised > -errors(dtype)[1])
        return np.where(raised > greatest, np.inf, np.where(flushed, 0, np.maximum(raised, -greatest)))

    wide = x.plain()
    return Bounds(-upwards(-wide.low), upwards(wide.high), x.nan)
