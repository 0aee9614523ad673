"""Which channels keep their own bounds under a new shape, which may be symbolic.

Both shapes are split into *pieces*, factors of their axes, so that they agree as far as possible from the front and
from the back. `[N, 6, H, W]` and `[N, 2, 3 * H * W]` agree in `N` and 2. Those pieces keep their bounds. What lies
between them is merged, unless it is static and small.
"""

import math
from typing import NamedTuple, cast

import numpy as np

from graphcert.graph import dims
from graphcert.graph.dims import Dim, Shape
from graphcert.verify.ranges.bounds import MAX_KEPT, Bounds


class _Piece(NamedTuple):
    axis: int
    size: Dim


def regrouped(source: Bounds, old: Shape, new: Shape) -> Bounds:
    """The plain bounds of a tensor of the shape `old`, once it has the shape `new`."""
    source = source.plain().merged(axis for axis, dim in enumerate(old) if not isinstance(dim, int))
    if source.low.size == 1:
        return Bounds(source.low.reshape((1,) * len(new)), source.high.reshape((1,) * len(new)), source.nan)
    before, after = ([_Piece(*pair) for pair in enumerate(shape) if pair[1] != 1] for shape in (old, new))
    old_front, new_front = _take_common(before, after, 0)
    old_back, new_back = _take_common(before, after, -1)
    old_pieces, new_pieces = [*old_front, *before, *old_back[::-1]], [*new_front, *after, *new_back[::-1]]

    # An axis that has a bound for each place is static, and so are its pieces.
    split = [1 if source.low.shape[axis] == 1 else cast(int, size) for axis, size in old_pieces]
    pieces = Bounds(source.low.reshape(split), source.high.reshape(split), source.nan)
    return _joined(_with_middle(pieces, len(old_front), before, after), new_pieces, new)


def _take_common(old: list[_Piece], new: list[_Piece], end: int) -> tuple[list[_Piece], list[_Piece]]:
    """Take off that end of both lists the pieces in which they agree, outermost first."""
    taken: tuple[list[_Piece], list[_Piece]] = [], []
    while old and new:
        a, b = old[end].size, new[end].size
        common = math.gcd(a, b) if isinstance(a, int) and isinstance(b, int) else a if a == b else 1
        if common == 1:
            break
        for pieces, own in zip((old, new), taken):
            axis, size = pieces[end]
            own.append(_Piece(axis, common))
            if size == common:
                pieces.pop(end)
            else:
                pieces[end] = _Piece(axis, size // common)
    return taken


def _with_middle(x: Bounds, start: int, old: list[_Piece], new: list[_Piece]) -> Bounds:
    """The bounds once the pieces `old`, which are the axes from `start` on, have become the pieces `new`."""
    end = start + len(old)
    front, middle, back = x.low.shape[:start], x.low.shape[start:end], x.low.shape[end:]
    before, after = (dims.static(piece.size for piece in side) for side in (old, new))
    if (
        before is None
        or after is None
        or math.prod(middle) == 1
        or math.prod(before) != math.prod(after)  # Then the reshape runs only where the tensor is empty.
        or math.prod(front + before + back) > MAX_KEPT
    ):
        x, before, after = x.merged(range(start, end)), (1,) * len(old), (1,) * len(new)
    low, high = (np.broadcast_to(ends, front + before + back).reshape(front + after + back) for ends in (x.low, x.high))
    return Bounds(low, high, x.nan)


def _joined(x: Bounds, pieces: list[_Piece], shape: Shape) -> Bounds:
    """From an axis for each piece to the axes of `shape`. The last ones are the first to keep their bounds."""
    room, spread, kept = MAX_KEPT, list(x.low.shape), [1] * len(shape)
    for axis in reversed(range(len(shape))):
        own, size = [i for i, piece in enumerate(pieces) if piece.axis == axis], shape[axis]
        if isinstance(size, int) and 0 < size <= room and any(x.low.shape[i] != 1 for i in own):
            room, kept[axis] = room // size, size
            sizes = dims.static(pieces[i].size for i in own) or ()
        else:
            x, sizes = x.merged(own), (1,) * len(own)
        for i, length in zip(own, sizes):
            spread[i] = length
    low, high = (np.broadcast_to(ends, spread).reshape(kept) for ends in (x.low, x.high))
    return Bounds(low, high, x.nan)
