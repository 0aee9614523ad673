"""Constant tensors as terms.

An element of a constant is a `table` term on its index. Two tables are the same if their content is, so a constant is
first brought to its smallest form: one that only repeats another, as after an Expand, gives the same term. Strings and
complex numbers are `TooHard`.
"""

from collections.abc import Sequence

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import Array
from graphcert.graph.ir import Weight
from graphcert.verify.proof import counting, floats, integers
from graphcert.verify.proof.terms import Table, Term, TooHard, make


class ConstantTerms:
    """The elements of one constant.

    Axes along which nothing changes are dropped, and integers that step evenly become a formula in the index. So
    does a triangle or a band.
    """

    def __init__(self, weight: Weight) -> None:
        array = weight.array
        if array.dtype.kind in "OSUc":
            raise TooHard
        self._floats = dtypes.is_float(array.dtype)
        array = array if array.size else np.zeros((1,) * array.ndim, array.dtype)
        self._axes = [axis for axis in range(array.ndim) if _varies(array, axis)]
        kept = array[tuple(slice(None) if axis in self._axes else 0 for axis in range(array.ndim))]
        smallest = weight if kept.shape == weight.array.shape else Weight(kept)
        self._table = Table(smallest.digest, np.asarray(kept))
        self._bounds = (0, 0) if self._floats else (int(kept.min()), int(kept.max()))
        has_small_integers = not self._floats and max(map(abs, self._bounds)) < 1 << 31
        self._steps = _steps(self._table.array) if has_small_integers else None
        self._band = counting.band(self._table.array)

    def at(self, index: Sequence[Term]) -> Term:
        index = [index[axis] for axis in self._axes]
        if self._band is not None:
            return integers.choice(self._band.holds(index), _number(self._band.inside), _number(self._band.outside))
        if self._steps is None:
            return entry(self._table, index, self._bounds)
        first = integers.whole(int(self._table.array.flat[0]))
        return integers.add(first, *map(integers.scale, index, self._steps))


def entry(table: Table, index: Sequence[Term], bounds: tuple[int, int]) -> Term:
    """The table's element, which at a known index is a number. An index out of range means nothing, and is clamped."""
    array = table.array
    is_float = dtypes.is_float(array.dtype)
    if array.ndim == 1 and is_float and _is_even(part := array[max(index[0].low, 0) : max(index[0].high + 1, 0)]):
        return _number(part[0])  # As in the part of a joined bias that stands for none.
    if any(place.kind != "whole" for place in index):
        return make("table", table, tuple(index), bounds, array.dtype if is_float else None)
    return _number(array[tuple(min(max(place.tag, 0), size - 1) for place, size in zip(index, array.shape))])


def _is_even(part: Array) -> bool:
    return part.size > 0 and not _varies(part, 0)


def _number(element: Array) -> Term:
    return floats.number(float(element)) if dtypes.is_float(element.dtype) else integers.whole(int(element))


def _varies(array: Array, axis: int) -> bool:
    """Whether any bit changes along the axis. Its two ends are compared first, which mostly settles it."""
    bits = np.moveaxis(array.view(f"u{array.dtype.itemsize}"), axis, 0)
    return bool((bits[0] != bits[-1]).any() or (bits != bits[0]).any())


def _steps(array: Array) -> list[int] | None:
    """By how much the elements grow along each axis. None unless that is the same everywhere."""
    differences: list[Array] = [np.diff(array.astype(np.int64), axis=axis) for axis in range(array.ndim)]
    return [int(along.item(0)) for along in differences] if all(np.ptp(along) == 0 for along in differences) else None
