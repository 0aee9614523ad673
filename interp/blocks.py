"""A product whose left operand is huge and is made on the spot, such as the weights of an attention, by blocks of rows.

Each row of such an operand follows from a row of the queries alone. So the primitives that make it are traced again for
a few rows, inside a loop, and no tensor of the square of the length is stored. Every element is computed by the same
steps as before, so no bit changes.

Where heads share their keys, the axis of the rows holds several *stacks* of them, and a block takes the same rows of
each.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple, cast

from graphcert.graph.traversal import needs_first
from graphcert.interp.compiled.codes import TILE_ROWS
from graphcert.interp.sizes import SizeNeeded, at_most
from graphcert.ops import prim
from graphcert.ops.primitives import concat, gather, iota, reshape, transpose
from graphcert.ops.repetition import loop
from graphcert.ops.tensor import Tensor

HUGE = 1 << 22
"""In elements."""

_BLOCK = 1 << 19
_LEAST_ROWS = 4 * TILE_ROWS
"""The other operands are gathered anew for each block."""

_SHRINKS = 8
"""A tensor that is so many times smaller than the operand is computed whole."""


class _Rows(NamedTuple):
    """A tensor, with the axis along which it is cut."""

    tensor: Tensor
    axis: int


class Blocked(NamedTuple):
    """The `result` takes the place of a product, and the `unmade` tensors are then not needed."""

    result: Tensor
    unmade: set[Tensor]


def by_blocks(product: Tensor, uses: Mapping[Tensor, int]) -> Blocked | None:
    """None if the operand is small, is not made by a product, or is needed whole by something else."""
    left = product.args[0]
    if at_most(left.size + 1, HUGE) or not at_most(2 * _LEAST_ROWS, left.shape[-2]):
        return None
    if not at_most(2 * product.size, left.size):
        return None
    size = _size(left)
    order = _cut(_Rows(product, product.rank - 2), left, uses)
    length = math.gcd(*(cast(int, x.shape[axis]) for x, axis in order))
    height = max(_BLOCK * length // size // TILE_ROWS * TILE_ROWS, _LEAST_ROWS)
    inner = {x for (x, _), sources in order.items() if sources is not None}
    made = inner - {product}
    used_within = Counter(arg for x in inner for arg in x.args)
    if length < 2 * height or not any(isinstance(x.prim, prim.MatMul) for x in made):
        return None
    if any(uses[x] > used_within[x] for x in made):
        return None

    def block(start: Tensor | int, rows: int) -> Tensor:
        """With the stacks on an axis of their own."""
        y = _block(order, length, start + iota(rows))
        return reshape(y, (*y.shape[:-2], y.shape[-2] // rows, rows, y.shape[-1]))

    count, axis = length // height, product.rank - 1
    _, (blocks,) = loop(count, lambda trip, _: ((), [block(trip * height, height)]), ())
    blocks = transpose(blocks, [*range(1, axis + 1), 0, axis + 1, axis + 2])
    parts = [reshape(blocks, (*blocks.shape[:axis], count * height, product.shape[-1]))]
    parts += [block(count * height, length % height)] if length % height else []
    return Blocked(reshape(concat(parts, axis), product.shape), made)


def _size(x: Tensor) -> int:
    """At such sizes planning is a small part of the work, so it may as well be done for each."""
    if not isinstance(size := x.size, int):
        raise SizeNeeded
    return size


def _cut(start: _Rows, left: Tensor, uses: Mapping[Tensor, int]) -> dict[_Rows, list[_Rows | Tensor] | None]:
    """In order, each tensor that is cut, with its operands, cut or whole. One without any is gathered from."""
    known: dict[_Rows, list[_Rows | Tensor] | None] = {}
    size = _size(left)

    def needs(rows: _Rows) -> list[_Rows]:
        x = rows.tensor
        is_own_mask = uses[x] == 1 and x.shape[rows.axis + 1 :] == left.shape[-1:] and x.function is not None
        is_small = _size(x) * _SHRINKS < size and rows != start and not is_own_mask
        is_of_rows = isinstance(x.prim, prim.Reduce) or x.shape[-1] == 1  # As a softmax's maximum is.
        operands = None if is_small and not (is_of_rows and _follows_from_large(x, size)) else list(_operands(rows))
        known[rows] = None if operands is None or len(operands) != len(x.args) or not x.args else operands
        return [operand for operand in known[rows] or () if isinstance(operand, _Rows)]

    return {rows: known[rows] for rows in needs_first([start], needs)}


def _follows_from_large(x: Tensor, size: int) -> bool:
    """Whether it is a reduction of a large tensor, or follows from one by a few steps on one number for each row."""
    chain = needs_first([x], lambda y: y.args if y.shape[-1:] == (1,) and not isinstance(y.prim, prim.Reduce) else ())
    return any(isinstance(y.prim, prim.Reduce) and _size(y.args[0]) * _SHRINKS >= size for y in chain)


def _operands(rows: _Rows) -> Iterator[_Rows | Tensor]:
    """None are given if the primitive mixes the rows."""
    x, axis = rows
    match x.prim:
        case prim.Map() | prim.Rounding() | prim.Jitter() | prim.Broadcast():
            for arg in x.args:
                own = axis - x.rank + arg.rank
                yield _Rows(arg, own) if own >= 0 and arg.shape[own] == x.shape[axis] else arg
        case prim.MatMul() if axis == x.rank - 2:
            yield from (_Rows(x.args[0], x.args[0].rank - 2), x.args[1])
        case prim.Reduce(_, axes):
            yield _Rows(x.args[0], [i for i in range(x.args[0].rank) if i not in axes][axis])
        case prim.Transpose(order):
            yield _Rows(x.args[0], order[axis])
        case prim.Concat(along) | prim.Strided(along) if along != axis:
            yield from (_Rows(arg, axis) for arg in x.args)
        case prim.Reshape():
            old, behind = x.args[0].shape, math.prod(x.shape[axis + 1 :])
            same = (i for i in range(len(old)) if old[i] != 1 and math.prod(old[i + 1 :]) == behind)
            yield from [_Rows(x.args[0], i) for i in same][:1]


def _block(order: Mapping[_Rows, list[_Rows | Tensor] | None], length: int, places: Tensor) -> Tensor:
    """These rows of each stack of the last tensor."""
    blocks: dict[_Rows, Tensor] = {}
    for rows, operands in order.items():
        x, axis = rows
        stacks = x.shape[axis] // length
        height = stacks * places.shape[0]
        if operands is None:
            picks = places if stacks == 1 else reshape(reshape(iota(stacks) * length, (stacks, 1)) + places, (height,))
            blocks[rows] = gather(x, [picks], axis)
        else:
            args = tuple(blocks[arg] if isinstance(arg, _Rows) else arg for arg in operands)
            blocks[rows] = Tensor(x.prim, args, x.dtype, (*x.shape[:axis], height, *x.shape[axis + 1 :]))
    return blocks[rows]
