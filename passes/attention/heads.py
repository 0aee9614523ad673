"""Where an attention's queries, keys and values come from.

Fused ops take them in two layouts: as *heads*, [batch, heads, length, size], or as *rows*, [batch, length, heads *
size]. A probe follows each operand back through its views, and finds the values that have its elements in either order.
A layout that the graph lacks is built from the other, and the rules for views then cancel what they can.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphcert.graph import dims
from graphcert.graph.dims import Dim, Shape
from graphcert.graph.dtypes import Array
from graphcert.passes.analysis.reordering import transposed
from graphcert.passes.analysis.reshaping import reshaped
from graphcert.passes.attention.probe import Link, Probe
from graphcert.passes.value import Unknown, Value, build, integers

_SWAP = [0, 2, 1, 3]


@dataclass(frozen=True)
class Operand:
    """It has `shape` as heads, and its elements are those of `source` times `factor`.

    If it `is_rows`, they lie there in the order of rows, as some `columns` of the last axis if those are given.
    """

    shape: Shape
    source: Value
    is_rows: bool
    factor: float = 1.0
    columns: range | None = None

    @property
    def count(self) -> int:
        """How many heads it has."""
        return integers(self.shape[1:2])[0]

    def rows(self, root: Value) -> Value:
        batch, heads, length, size = self.shape
        if not self.is_rows:
            return merged(root, self.heads(root))
        x = self.source
        if self.columns:
            x = build("Slice", x, starts=[self.columns.start], ends=[self.columns.stop], axes=[x.rank - 1])
        return reshaped(root, x, (batch, length, heads * size))

    def heads(self, root: Value) -> Value:
        return split(root, self.rows(root), self.count) if self.is_rows else reshaped(root, self.source, self.shape)


def split(root: Value, rows: Value, count: int) -> Value:
    """Rows as heads."""
    batch, length, width = rows.shape
    return transposed(reshaped(root, rows, (batch, length, count, width // count)), _SWAP)


def merged(root: Value, heads: Value) -> Value:
    """Heads as rows."""
    batch, count, length, size = heads.shape
    return reshaped(root, transposed(heads, _SWAP), (batch, length, count * size))


def grouped(leading: Shape, frames: Sequence[Shape], queries: Value, probe: Probe) -> tuple[Dim, int]:
    """The batch and the number of heads, which together make up the `leading` axes of the scores."""
    if own := next((frame for frame in frames if len(frame) > 3), None):
        return own[0], math.prod(integers(own[1:-2]))
    total, (size,) = dims.product(leading), integers(queries.shape[-1:])
    for link in probe.links(queries, scaled=True):  # Heads that are folded into the batch were once side by side.
        width = link.value.shape[-1]
        count = width // size if isinstance(width, int) and size and width % size == 0 else 1
        if count > 1 and (batch := dims.divide_exactly(total, count)) is not None:
            return batch, count
    return total, 1


class Operands:
    """The views behind one operand of a product whose `leading` axes are this `batch` and so many `heads`."""

    def __init__(
        self, x: Value, leading: Shape, batch: Dim, heads: int, probe: Probe, *, is_turned: bool, scaled: bool
    ) -> None:
        """Keys come `is_turned`: with their last two axes swapped."""
        self._probe = probe
        self._x = x
        self._is_turned = is_turned
        length, size = x.shape[-2:][:: -1 if is_turned else 1]
        self._shape = (batch, heads, length, *integers([size]))
        self._links = []
        for link in probe.links(x, scaled=scaled):
            index = link.index.swapaxes(-1, -2) if is_turned else link.index
            try:
                index = np.broadcast_to(index, (*probe.sizes(leading), *index.shape[-2:]))
                self._links.append(replace(link, index=index.reshape(probe.sizes(self._shape))))
            except ValueError:
                raise Unknown from None

    @property
    def repeats(self) -> int:
        """How many heads in a row are one and the same."""
        first = self._links[-1].index[0, :, 0, 0]
        count = int((first == first[0]).sum())
        return count if len(first) % count == 0 and (first.reshape(-1, count) == first[::count, None]).all() else 1

    def found(self, repeats: int = 1, *, as_heads: bool = False) -> Operand:
        """With each run of so many heads as one. It is in rows if it can be, unless it is wanted `as_heads`."""
        batch, count, length, size = self._shape
        shape = batch, count // repeats, length, size
        links = [replace(link, index=link.index[:, ::repeats]) for link in self._links]
        in_rows = [replace(link, index=link.index.transpose(_SWAP)) for link in links]
        heads = self._in_order(links, shape)
        rows = self._in_order(in_rows, (batch, length, shape[1] * size))
        if heads and (as_heads or not rows) and (as_heads or not _columns(in_rows[-1])):
            return Operand(shape, heads.value, False, heads.factor)
        if rows:
            return Operand(shape, rows.value, True, rows.factor)
        if columns := _columns(in_rows[-1]):
            return Operand(shape, links[-1].value, True, links[-1].factor, columns)
        if repeats > 1 or self._x.rank < 2:
            raise Unknown
        order = [*range(self._x.rank - 2), self._x.rank - 1, self._x.rank - 2]
        return Operand(shape, transposed(self._x, order) if self._is_turned else self._x, False)

    def _in_order(self, links: Sequence[Link], shape: Shape) -> Link | None:
        """The earliest value that has just these elements in this order, and if possible this shape too."""
        count = links[0].index.size
        whole = (link for link in links[::-1] if math.prod(self._probe.sizes(link.value.shape)) == count)
        fitting = [link for link in whole if _counts_up(link.index)]
        return next((link for link in fitting if link.value.shape == shape), next(iter(fitting), None))


def _counts_up(index: Array) -> bool:
    return bool(np.array_equal(index.ravel(), np.arange(index.size)))


def _columns(link: Link) -> range | None:
    """The run of columns that the index takes from each row of the value, if that is all it does."""
    picked = columns_of(link, math.prod(link.index.shape[2:]))
    return range(picked[0], picked[-1] + 1) if picked is not None and _counts_up(picked - picked[0]) else None


def columns_of(link: Link, count: int) -> Array | None:
    """The `count` columns that the index takes from each row of the value in turn, if that is all it does."""
    width, rows = link.value.shape[-1], link.index.reshape(-1, count)
    if not isinstance(width, int) or rows[0].max() >= width:
        return None
    return rows[0] if np.array_equal(rows, rows[0] + width * np.arange(len(rows))[:, None]) else None


@dataclass(frozen=True)
class Cache:
    """Keys or values of which the `new` ones are appended to the `past`, to give the `present`."""

    past: Value
    new: Operand
    present: Value


def cache_of(operand: Operand, root: Value, probe: Probe) -> Cache | None:
    """None also if a node ahead of `root` needs the present, so that the fused op could not be the one to give it."""
    present = operand.source
    if operand.is_rows or present.op != "Concat" or present.shape != operand.shape or len(present.args) != 2:
        return None
    if present.attr("axis") % 4 != 2 or not root.may_take_over(present):
        return None
    past, new = present.args
    views = Operands(new, new.shape[:2], new.shape[0], operand.count, probe, is_turned=False, scaled=False)
    return Cache(past, views.found(), present)
