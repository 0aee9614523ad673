"""Finds attention in a trace, however it was written: a product, work on each of its rows, and a product with those.

No op is known by name, so the fused ops and their spelled-out forms are the same here. Masks, caps and roundings are
whatever primitives stand between the two products.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphcert.graph.dtypes import FLOAT64
from graphcert.graph.traversal import needs_first, reached
from graphcert.kernels.dataflow import Dataflow, operands, shape_of, size_of
from graphcert.ops import prim
from graphcert.ops.tensor import Tensor

_WIDEST_HEAD = 256
_MOST_OF_A_MASK = 80


class Attention(NamedTuple):
    """`between` is all that follows from the `scores` and leads to the `result`. The `masks` are the other tensors
    that it needs with an element for each query and key.
    """

    scores: Tensor
    result: Tensor
    between: set[Tensor]
    masks: set[Tensor]


def attentions(flow: Dataflow) -> Iterator[Attention]:
    taken: set[Tensor] = set()
    for x in flow.order:
        if _is_tiled(flow, x) and (attention := _ending_in(flow, x)) and attention.scores not in taken:
            taken.add(x)
            yield attention


def _is_tiled(flow: Dataflow, x: Tensor) -> bool:
    is_product = isinstance(x.prim, prim.MatMul) and bool(operands(x)) and x.dtype != FLOAT64
    return is_product and x not in flow.marks.dots and x not in flow.marks.images


def _ending_in(flow: Dataflow, result: Tensor) -> Attention | None:
    weights = result.args[0]
    keys, size, rows = weights.shape[-1], size_of(weights), math.prod(weights.shape[:-1])

    def is_of_rows(x: Tensor) -> bool:
        """Whether each element follows from the same row of its operands, with rows counted in row-major order."""
        if isinstance(x.prim, prim.Reduce):
            return x.prim.axes == (x.args[0].rank - 1,) and size_of(x) == rows and size_of(x.args[0]) == size
        is_shaped = size_of(x) == rows or (size_of(x) == size and x.shape[-1] == keys)
        is_unmoved = x.prim == prim.Transpose(tuple(range(x.rank)))
        return is_shaped and (
            is_unmoved or isinstance(x.prim, prim.Map | prim.Rounding | prim.Reshape | prim.Broadcast)
        )

    if keys == 1 or math.prod(result.shape[:-1]) != rows:
        return None
    order = list(needs_first([weights], lambda x: operands(x) if is_of_rows(x) else ()))
    products = [x for x in order if _is_tiled(flow, x) and x.shape[-2:] == weights.shape[-2:] and size_of(x) == size]
    if not products:
        return None
    scores = products[0]
    between = {scores}
    for x in order:
        if is_of_rows(x) and not between.isdisjoint(x.args):
            between.add(x)
    for x in between:
        spread = (user for user in flow.users[x] if user is not result and size_of(user) != size_of(x) == rows)
        is_used_elsewhere = x in flow.wanted or x is result.args[1] or not {*flow.users[x]} <= {result, *between}
        if is_used_elsewhere or (any(True for _ in spread) and x.shape[-1:] != (1,)):
            return None
    heads = shape_of(scores.args[0])[-1], shape_of(result)[-1]
    fits = all(isinstance(head, int) and head <= _WIDEST_HEAD for head in heads)
    if not fits or not any(isinstance(x.prim, prim.Reduce) for x in between):
        return None
    return Attention(scores, result, between, _masks([arg for x in between - {scores} for arg in x.args], between))


def _masks(starts: Sequence[Tensor], between: set[Tensor]) -> set[Tensor]:
    """None if they take too many steps to be made again in each kernel."""

    def is_mask(x: Tensor) -> bool:
        is_plain = isinstance(x.prim, prim.Map | prim.Rounding | prim.Restriding | prim.Pad) and bool(operands(x))
        return is_plain and x not in between and x.rank > 1 and 1 not in x.shape[-2:]

    masks = set(filter(is_mask, reached(starts, lambda x: x.args if is_mask(x) else ())))
    return masks if len(masks) <= _MOST_OF_A_MASK else set()
