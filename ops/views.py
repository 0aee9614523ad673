"""Rearrangements that many ops share, written over the primitives."""

from collections.abc import Sequence

from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import DType
from graphcert.ops.primitives import broadcast, iota, reshape, strided, transpose
from graphcert.ops.tensor import Tensor, literal


def full(shape: Sequence[Dim], value: Dim | float, dtype: DType) -> Tensor:
    return broadcast(literal(value, dtype), shape)


def unsqueeze(x: Tensor, axis: int) -> Tensor:
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def squeeze(x: Tensor, axis: int) -> Tensor:
    return reshape(x, (*x.shape[:axis], *x.shape[axis + 1 :]))


def pick(x: Tensor, axis: int, index: int) -> Tensor:
    """One slice, without its axis."""
    return squeeze(strided(x, axis, index, 1), axis)


def flip(x: Tensor, axis: int) -> Tensor:
    return strided(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def move_axis(x: Tensor, source: int, target: int) -> Tensor:
    order = [i for i in range(x.rank) if i != source]
    order.insert(target, source)
    return transpose(x, order)


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """A vector laid along one axis of `rank`, ready to broadcast."""
    return reshape(x, [x.size if i == axis else 1 for i in range(rank)])


def positions(shape: Sequence[Dim], axis: int) -> Tensor:
    """Each element's index along one axis, ready to broadcast to `shape`."""
    return along(iota(shape[axis]), axis, len(shape))
