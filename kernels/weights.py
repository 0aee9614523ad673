"""Weights as a device holds them: matrices with their terms contiguous, and narrow integers as bytes."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.dtypes import UINT8, Array, DType
from graphcert.graph.traversal import reached
from graphcert.interp.compiled.codes import Region, Storage
from graphcert.interp.layout import Buffer, View
from graphcert.interp.values import STORAGES, Held, InMemory, Packed
from graphcert.kernels.dataflow import is_weight, operands, seen_through, shape_of, size_of
from graphcert.ops import prim
from graphcert.ops.packing import unpacked
from graphcert.ops.primitives import reshape, strided
from graphcert.ops.tensor import Tensor, cast
from graphcert.ops.views import move_axis

Derive = Callable[[Hashable, DType, tuple[int, ...], Callable[[], Sequence[Array]]], Tensor]
"""Gives a weight of this type and shape, which is uploaded once for its key. Its pieces follow one another."""

_INT8 = np.dtype(np.int8)
_LONGEST_EXPANSION = 48


class Viewed(NamedTuple):
    """A weight, and the reshapes and transposes that a product takes it through, the innermost first."""

    held: Held
    views: tuple[Tensor, ...]

    @staticmethod
    def of(x: Tensor) -> "Viewed | None":
        views: list[Tensor] = []
        while isinstance(x.prim, prim.Reshape | prim.Transpose | prim.Rounding) and operands(x):
            views.insert(0, x)
            (x,) = x.args
        is_fixed = is_weight(x) and x.known is None and all(dims.static(y.shape) is not None for y in views)
        return Viewed(x.prim.held, tuple(views)) if is_fixed and isinstance(x.prim, InMemory) else None

    @property
    def key(self) -> Hashable:
        return self.held, *((x.prim, x.shape) for x in self.views)

    @property
    def has_contiguous_terms(self) -> bool:
        view = seen_through(View.whole(Buffer(Region.ABSOLUTE), Storage.U8, self.held.shape), self.views)
        return view is not None and view.strides[-2] == 1

    def turned(self) -> Array:
        """With its last two axes exchanged."""
        array = self.held.array
        for x in self.views:
            array = array.transpose(x.prim.order) if isinstance(x.prim, prim.Transpose) else array.reshape(shape_of(x))
        return array.swapaxes(-1, -2)


def side_by_side(matrices: Sequence[Tensor], derive: Derive) -> Tensor:
    """Right operands that are weights, as one whose terms are contiguous. Only single matrices can be several.

    Every kind of product reads that layout well, so one copy of a weight serves a prompt and a single token alike.
    """
    weights, first = [weight for x in matrices if (weight := Viewed.of(x))], matrices[0]
    if len(weights) == 1 and weights[0].has_contiguous_terms:
        return first
    shape = (*shape_of(first)[:-2], sum(shape_of(x)[-1] for x in matrices), shape_of(first)[-2])
    turned = derive(tuple(weight.key for weight in weights), first.dtype, shape, lambda: [w.turned() for w in weights])
    return move_axis(turned, first.rank - 1, first.rank - 2)


def is_narrow_weight(x: Tensor) -> bool:
    """Integers of fewer than 8 bits."""
    return is_weight(x) and dtypes.is_integer(x.dtype) and x.dtype not in STORAGES


def as_bytes(x: Tensor, derive: Derive) -> Tensor:
    """A narrow weight as a tensor of bytes. If it is packed in the file, it stays so in memory."""
    assert isinstance(x.prim, InMemory)
    held, bits = x.prim.held, dtypes.stored_bits(x.dtype)
    if not isinstance(held, Packed):
        return derive((held, _INT8), _INT8, held.shape, lambda: [held.array.astype(_INT8)])
    packed = derive((held, UINT8), UINT8, (held.bytes.size,), lambda: [held.bytes.view(UINT8)])
    fields = reshape(strided(unpacked(packed, bits), 0, 0, size_of(x)), x.shape)
    sign = 1 << bits - 1
    return cast(fields ^ sign, _INT8) - sign if dtypes.integer_range(x.dtype)[0] else fields


def expansion_of(x: Tensor) -> set[Tensor]:
    """All that makes `x`, if it is dequantized from weights of a byte or less. Otherwise nothing."""
    made: set[Tensor] = set()

    def needs(y: Tensor) -> Sequence[Tensor]:
        is_plain = isinstance(y.prim, prim.Map | prim.Rounding | prim.Restriding | prim.Gather)
        if is_plain and operands(y) and len(made) < _LONGEST_EXPANSION:
            made.add(y)
            return y.args
        return ()

    leaves = [y for y in reached([x], needs) - made if y.known is None and not isinstance(y.prim, prim.Iota)]
    is_narrow = bool(leaves) and all(map(is_weight, leaves)) and max(leaves, key=size_of).dtype.itemsize == 1
    return made if is_narrow else set()
