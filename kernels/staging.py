"""Puts a host array of any strides into row-major order, a piece at a time, on its way to a device."""

from collections.abc import Iterator

import numpy as np

from graphcert.graph.dtypes import Array

PIECE = 16 << 20
"""The most bytes that are copied for one piece."""

# A tile of this edge fits in a core's own cache. It is no power of two, so that its rows fall in different cache sets.
_EDGE = 224


def pieces(array: Array, offset: int = 0) -> Iterator[tuple[int, Array]]:
    """Contiguous arrays, each with its offset in bytes. A piece is valid only until the next is asked for."""
    if array.flags.c_contiguous:
        yield offset, array
        return
    row = array.nbytes // len(array)
    if row > PIECE:
        for i in range(len(array)):
            yield from pieces(array[i], offset + i * row)
        return
    rows = min(len(array), PIECE // row)
    buffer = np.empty((rows, *array.shape[1:]), array.dtype)
    steps = [abs(stride) for size, stride in zip(array.shape, array.strides) if size > 1 and stride]
    fill = _transpose if steps and steps[-1] > min(steps) else np.copyto
    for start in range(0, len(array), rows):
        part = array[start : start + rows]
        fill(piece := buffer[: len(part)], part)
        yield offset + start * row, piece


def _transpose(target: Array, source: Array) -> None:
    """NumPy alone would miss the cache at each element. Here a tile is read in its own order, and turned in cache."""
    if source.size <= _EDGE**2:
        target[...] = source.copy(order="K")
        return
    longest = max(source.shape)
    cut = -(-longest // _EDGE) // 2 * _EDGE or longest // 2
    before = (slice(None),) * source.shape.index(longest)
    for half in slice(cut), slice(cut, None):
        _transpose(target[*before, half], source[*before, half])
