"""How a product takes an operand that is never stored, such as dequantized weights.

The operand is cut along its *free* axis, the one that is not summed over. One *panel* is computed into a thread's
scratch area, where it stays in the cache, and is multiplied as a stored operand would be. So the bits are the same.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from graphcert.graph import dims
from graphcert.interp.compiled.codes import TILE_BYTES, TILE_ROWS, Region
from graphcert.interp.layout import WIDTHS, Buffer, Matrices, View, ceil_div

_CACHED_BYTES = 1 << 18
_LEAST_EXTENT = 64  # The other operand is read anew for each panel.


class Panels(NamedTuple):
    """`source` has the free axis as its rows. Each of its matrices makes `number` panels of `extent` rows."""

    source: Matrices
    extent: int
    number: int

    @staticmethod
    def of(source: Matrices, is_left: bool, width: int, threads: int) -> Panels | None:
        """For result elements of `width` bytes. None unless both axes are fixed, and one runs through neighbours."""
        runs = source.rows.runs(), source.columns.runs()
        if (
            any(len(axis) != 1 or dims.static(axis[0]) is None for axis in runs)
            or min(axis[0][1] for axis in runs) != 1
        ):
            return None
        (free, _), (depth, _) = (axis[0] for axis in runs)
        tile = TILE_ROWS if is_left else TILE_BYTES // width
        most = max(_CACHED_BYTES // (depth * WIDTHS[source.rows.storage]), _LEAST_EXTENT)
        count = ceil_div(ceil_div(free, most), threads) * threads
        extent = min(ceil_div(free, count * tile) * tile, free)
        return Panels(source, extent, ceil_div(free, extent))

    @property
    def strides(self) -> tuple[int, int]:
        """Of the source's two axes."""
        return self.source.rows.runs()[0][1], self.source.columns.runs()[0][1]

    @property
    def size(self) -> int:
        """Of one panel in bytes, up to a whole cache line."""
        return int(
            ceil_div(self.extent * math.prod(self.source.columns.shape) * WIDTHS[self.source.rows.storage], 64) * 64
        )

    @property
    def operand(self) -> Matrices:
        """The source as the product reads it: with a panel's strides, and at an address that each panel shifts."""
        batch, free, depth = (math.prod(view.shape) for view in self.source)
        strides = (0, depth, 1) if self.strides[1] == 1 else (0, 1, self.extent)
        nowhere, storage = Buffer(Region.ABSOLUTE), self.source.rows.storage
        return Matrices(*(View(nowhere, storage, 0, (n,), (step,)) for n, step in zip((batch, free, depth), strides)))
