"""Rewrites of a trace, before it is planned, into primitives that suit a GPU better.

Scatters are put in order, and each matrix product gets a form by its shape: a loop for each element if it is small, a
sum if it has few rows, and otherwise a product of tiles, which those that share an operand share. The trace is changed
in place: a tensor becomes a `Reshape` of its replacement, so that all who hold it see the change.

Nothing here fails. What matches no rewrite stays as it is.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT64, INT32
from graphcert.graph.limits import MAX_ELEMENTS
from graphcert.interp.sizes import Size, at_most
from graphcert.kernels.convolution import Convolution
from graphcert.kernels.dataflow import Marks, in_order, is_empty, operands, shape_of, size_of
from graphcert.kernels.tuning import Tuning
from graphcert.kernels.weights import Derive, Viewed, as_bytes, expansion_of, is_narrow_weight, side_by_side
from graphcert.ops import prim
from graphcert.ops.primitives import broadcast, gather, iota, matmul, reduce, reshape, scatter, strided
from graphcert.ops.tensor import Tensor, cast, maximum, where
from graphcert.ops.views import full, move_axis, unsqueeze

_DIRECT_DEPTH = 256
_FEW_ROWS = 8
"""Each of them reads the other operand again, mostly from a cache."""

_ROWS_THAT_DEQUANTIZE = 64
"""Up to so many fit one tile, so dequantizing a weight on the way costs no more than storing it would."""


def recast(wanted: Sequence[Tensor], derive: Derive, tuning: Tuning) -> Marks:
    marks = Marks()
    for x in filter(operands, in_order(wanted)):
        if x.prim == prim.Scatter(None):
            _become(x, _last_update(*x.args))
        elif any(map(is_narrow_weight, x.args)):
            x.args = (as_bytes(x.args[0], derive),)
    siblings: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
    for x in (x for x in in_order(wanted) if isinstance(x.prim, prim.MatMul) and operands(x)):
        convolution = Convolution.of(x)
        if _is_direct(x, convolution, tuning):
            marks.dots.add(x)
        elif not tuning.fuses or (convolution and x.dtype == FLOAT64):
            continue
        elif convolution:
            product, result = convolution.by_pixels()
            _with_laid_out_weights([product], derive, joins=False)
            marks.images[product] = convolution.image
            _become(x, result)
        else:
            is_matrix = Viewed.of(x.args[1]) and x.args[1].rank == 2
            siblings[x.args[0] if is_matrix else x].append(x)
    for group in siblings.values():
        is_few = _has_few_rows(group[0])
        _with_laid_out_weights(group, derive, joins=not is_few)
        for x in group if is_few else ():
            _as_sum(x, marks)
        if not is_few and isinstance(group[0].prim, prim.MatMul) and (expansion := expansion_of(group[0].args[1])):
            marks.inner |= expansion if at_most(_rows(group[0]), _ROWS_THAT_DEQUANTIZE) else set()
    return marks


def _become(x: Tensor, other: Tensor) -> None:
    x.prim, x.args = prim.Reshape(), (other,)


def _is_batched(x: Tensor) -> bool:
    return math.prod(x.args[1].shape[:-2]) != 1


def _rows(x: Tensor) -> Size:
    """Those that each matrix of the right operand is multiplied with."""
    return x.shape[-2] if _is_batched(x) else math.prod(x.shape[:-1])


def _has_few_rows(x: Tensor) -> bool:
    """Tiles beat a sum from two rows on, unless the other operand is dequantized or is the cache of a few heads."""
    return at_most(_rows(x), 1 if Viewed.of(x.args[1]) else _FEW_ROWS)


def _is_direct(x: Tensor, convolution: Convolution | None, tuning: Tuning) -> bool:
    """There are no tiles of integers, and a depthwise convolution would fill one column of each.

    And for a small batch of small matrices, laying the operands out would cost more than the product.
    """
    depth = shape_of(x.args[0])[-1]
    if not dtypes.is_float(x.dtype) or depth == 0:
        return True
    if convolution and x.dtype == FLOAT64 and not at_most(size_of(x.args[1]), MAX_ELEMENTS):
        return True
    if not tuning.fuses or not _is_batched(x):
        return False
    work = size_of(x) * depth
    if convolution:
        return at_most(depth, _DIRECT_DEPTH) and (x.shape[-2] == 1 or tuning.is_small(work))
    # A decoder's work grows with each token, and its plan must not depend on how far it has come.
    return (isinstance(work, int) or not _has_few_rows(x)) and at_most(depth, _DIRECT_DEPTH) and tuning.is_small(work)


def _with_laid_out_weights(group: Sequence[Tensor], derive: Derive, *, joins: bool) -> None:
    """Products of one tensor with several weights, such as a query, a key and a value, share one matrix.

    If it `joins` them, they also become one product.
    """
    matrices = [x.args[1] for x in group]
    if not Viewed.of(matrices[0]):
        return
    if len(group) > 1 and sum(map(size_of, matrices)) > MAX_ELEMENTS:
        for x in group:
            _with_laid_out_weights([x], derive, joins=False)
        return
    left, weights, start = group[0].args[0], side_by_side(matrices, derive), 0
    whole = matmul(left, weights) if joins and len(group) > 1 else None
    for x in group:
        if whole is None:
            x.args = left, strided(weights, weights.rank - 1, start, x.shape[-1])
        else:
            _become(x, strided(whole, x.rank - 1, start, x.shape[-1]))
        start += shape_of(x)[-1]


def _as_sum(x: Tensor, marks: Marks) -> None:
    """It is bound by reading the right operand, which a reduction does with wide loads in either layout."""
    left, right = x.args
    terms = unsqueeze(left, left.rank - 1) * unsqueeze(move_axis(right, right.rank - 1, right.rank - 2), right.rank - 2)
    total, expansion = reduce("add", terms, [terms.rank - 1]), expansion_of(right)
    marks.inner |= {terms, *expansion}
    marks.unpacking |= {terms} if expansion else set()
    marks.vectors[total] = left
    _become(x, total)


def _last_update(x: Tensor, updates: Tensor, *indices: Tensor) -> Tensor:
    """Threads that wrote to one place would race. So each place first learns the number of its last update."""
    rest = shape_of(x)[len(indices) :]
    picks = shape_of(updates)[: updates.rank - len(rest)]
    count = math.prod(picks)
    if is_empty(updates):
        return x
    numbers = reshape(cast(iota(count), INT32), picks)
    last = scatter(full(x.shape[: len(indices)], -1, INT32), indices, numbers, "max")
    chosen = gather(reshape(updates, (count, *rest)), [maximum(last, 0)])
    return where(broadcast(reshape(last >= 0, (*last.shape, *(1,) * len(rest))), x.shape), chosen, x)
