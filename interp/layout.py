"""Strided views of buffers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import NamedTuple, assert_never

from graphcert.interp.compiled.codes import Storage
from graphcert.interp.sizes import Size, SizeNeeded, at_most, quotient, settled, typical
from graphcert.ops import prim

PACKED: Mapping[int, int] = {Storage.U4: 2, Storage.I4: 2, Storage.U2: 4, Storage.I2: 4}
"""How many elements share a byte."""

WIDTHS: Mapping[int, int] = {
    Storage.F32: 4,
    Storage.F64: 8,
    Storage.F16: 2,
    Storage.BF16: 2,
    Storage.I8: 1,
    Storage.U8: 1,
    Storage.I16: 2,
    Storage.U16: 2,
    Storage.I32: 4,
    Storage.U32: 4,
    Storage.I64: 8,
    Storage.IOTA: 1,
    **dict.fromkeys(PACKED, 1),
}
"""In bytes, or in the units of a packed address."""


def ceil_div(total: Size, size: Size) -> Size:
    return (total + size - 1) // size


@dataclass(eq=False, slots=True)
class Buffer:
    """`first` and `last` are the instructions that touch it."""

    region: int
    start: Size = 0
    size: Size = 0
    first: int = -1
    last: int = -1


class View(NamedTuple):
    """Offset and strides count elements. Like the sizes, they may have symbols in them (`sizes.py`)."""

    buffer: Buffer
    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def whole(buffer: Buffer, storage: Storage, shape: tuple[int, ...], offset: int = 0) -> View:
        return View(buffer, storage, offset, shape, row_major(shape))

    def laid_out(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> View:
        return View(self.buffer, self.storage, self.offset + shift, tuple(shape), tuple(strides))

    def runs(self) -> tuple[tuple[int, int], ...]:
        """The fewest sizes and strides that give the same elements in the same order, innermost first."""
        return _runs(self.shape, self.strides)

    @property
    def is_contiguous(self) -> bool:
        runs = self.runs()
        return not runs or (len(runs) == 1 and runs[0][1] == 1)

    @property
    def bytes_read(self) -> int:
        """An element that is repeated counts once."""
        count = typical(math.prod(size for size, stride in self.runs() if stride != 0))
        return 0 if self.storage is Storage.IOTA else count * WIDTHS[self.storage] // PACKED.get(self.storage, 1)

    def fields(self, storage: Storage) -> View:
        """Its bytes as a packed storage. The last axis, of size 1, then runs through a byte."""
        count = PACKED[storage]
        strides = (*(stride * count for stride in self.strides[:-1]), 1)
        return View(self.buffer, storage, self.offset * count, (*self.shape[:-1], count), strides)

    def transposed(self, order: Sequence[int]) -> View:
        return self.laid_out([self.shape[i] for i in order], [self.strides[i] for i in order])

    def broadcast(self, shape: tuple[int, ...]) -> View:
        return self if shape == self.shape else self.laid_out(shape, _spread(self.shape, self.strides, len(shape)))

    def sliced(self, axis: int, start: int, size: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis] = size = settled(size)
        strides[axis] *= 1 if size in (0, 1) else step
        return self.laid_out(shape, strides, 0 if size == 0 else start * self.strides[axis])

    def through(
        self, view: prim.Transpose | prim.Broadcast | prim.Strided | prim.Windows, shape: tuple[int, ...]
    ) -> View:
        """The result of that primitive, which has this shape."""
        match view:
            case prim.Transpose(order):
                return self.transposed(order)
            case prim.Broadcast():
                return self.broadcast(shape)
            case prim.Strided(axis, start, step):
                ends = () if shape[axis] == 0 else (start, start + (shape[axis] - 1) * step)
                if not all(at_most(0, end) and at_most(end + 1, self.shape[axis]) for end in ends):
                    raise SizeNeeded  # Only a trace with numbers has checked that.
                return self.sliced(axis, settled(start), shape[axis], step)
            case prim.Windows(axis, step, dilation):
                within = self.strides[axis] * (dilation if shape[-1] != 1 else 1)
                return self.laid_out(shape, (*self.sliced(axis, 0, shape[axis], step).strides, within))
            case other:
                assert_never(other)

    def split(self, count: int) -> tuple[View, View] | None:
        """Its outer axes, and inner ones of `count` elements. None if no axes multiply to that."""
        outer = list(self.runs()[::-1])
        inner: list[tuple[int, int]] = []
        while count != 1:
            if not outer:
                return None
            size, stride = outer.pop()
            if (rest := quotient(count, size)) is not None:
                inner.insert(0, (size, stride))
                count = rest
            elif (rest := quotient(size, count)) is not None:
                inner.insert(0, (count, stride))
                outer.append((rest, stride * count))
                count = 1
            else:
                return None
        first, second = (self.laid_out([n for n, _ in runs], [step for _, step in runs]) for runs in (outer, inner))
        return first, second

    def reshaped(self, shape: tuple[int, ...]) -> View | None:
        """None if strides cannot express it."""
        if self.is_contiguous or math.prod(shape) in (0, 1):
            return View.whole(self.buffer, self.storage, shape, self.offset)
        runs, strides = list(self.runs()[::-1]), []
        left, stride = runs.pop()
        for size in reversed(shape):
            if left == 1 and runs:
                left, stride = runs.pop()
            if (rest := quotient(left, size)) is None:
                return None
            strides.append(stride)
            left, stride = rest, stride * size
        return self.laid_out(shape, strides[::-1])


# The same few shapes come up again and again, and this is much of the time that planning takes.
@lru_cache(maxsize=1 << 12)
def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


@lru_cache(maxsize=1 << 12)
def _runs(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
    runs: list[tuple[int, int]] = []
    for size, stride in zip(shape[::-1], strides[::-1]):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1] = (runs[-1][0] * size, runs[-1][1])
        elif size != 1:
            runs.append((size, stride))
    return tuple(runs)


def _spread(shape: tuple[int, ...], strides: tuple[int, ...], rank: int) -> tuple[int, ...]:
    return (0,) * (rank - len(shape)) + tuple([0 if size == 1 else step for size, step in zip(shape, strides)])


@lru_cache(maxsize=1 << 12)
def described(shape: tuple[int, ...], strides: tuple[int, ...], target: tuple[int, ...]) -> tuple[int, ...]:
    """The rank, sizes and strides in the descriptor of a view that is broadcast to `target`."""
    runs = _runs(target, strides if shape == target else _spread(shape, strides, len(target))) or ((1, 0),)
    return len(runs), *chain(*runs)


class Matrices(NamedTuple):
    """Three views of one buffer. An element lies at the sum of its offsets in each."""

    batch: View
    rows: View
    columns: View

    @staticmethod
    def of(view: View, rows: int, columns: int) -> Matrices | None:
        """The view's elements, in their order, as matrices of this size."""
        shape, strides = view.shape, view.strides
        if shape[-2:] == (rows, columns):
            parts = slice(-2), slice(-2, -1), slice(-1, None)
            return Matrices(*[view.laid_out(shape[part], strides[part]) for part in parts])
        first = view.split(columns)
        second = first and first[0].split(rows)
        return Matrices(*second, first[1]) if first and second else None

    @property
    def transposed(self) -> Matrices:
        return Matrices(self.batch, self.columns, self.rows)
