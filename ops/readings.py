"""The second reading of each disputed form: what onnxruntime does where it departs from the standard.

A reading takes the op's own definition as `standard`, then the operands and attributes. Its shapes are onnxruntime's.
Its values are too, or else they at least differ from the standard's wherever onnxruntime's do.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import BOOL, FLOAT64, INT64
from graphcert.graph.limits import check_size
from graphcert.ops.primitives import concat, gather, iota, pad, reduce, reshape, strided
from graphcert.ops.standard import indexing
from graphcert.ops.standard.sliding import SAME, Slide, explicit_pads, leading_pad, per_axis
from graphcert.ops.tensor import Tensor, absolute, cast, constant, elementwise, literal, maximum, minimum, vector, where
from graphcert.ops.tracing import require
from graphcert.ops.views import full
from graphcert.ops.views import squeeze as without_axis

Standard: TypeAlias = Callable[..., Any]

GREATEST_ENDS = (2**31 - 1, 2**63 - 1)


def other_values(standard: Standard, *operands: Tensor | None, **attrs: Any) -> list[Tensor]:
    """For a form too rare to be worth modelling: the standard's shapes, with every element changed."""

    def changed(y: Tensor) -> Tensor:
        return ~y if y.dtype == BOOL else where(y < 1, y + 1, full((), 0, y.dtype))

    results = standard(*operands, **attrs)
    return list(map(changed, results if isinstance(results, list) else [results]))


def pool(standard: Standard, x: Tensor, **attrs: Any) -> Any:
    return standard(x, **{**attrs, "placing": _pool_slides})


def _pool_slides(
    x: Tensor,
    kernel: Sequence[int],
    auto_pad: str,
    pads: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    ceil_mode: int,
) -> list[Slide]:
    rank = len(kernel)
    require(x.rank == rank + 2 >= 3, "the kernel {} does not fit the shape {}", tuple(kernel), x.shape)

    def slide(length: Dim, size: int, step: int, dilation: int, border: tuple[Dim, Dim]) -> Slide:
        before, after = border
        if auto_pad in SAME:  # The total may be negative, and the count goes by that.
            total = ((length + step - 1) // step - 1) * step + size - length
            before = leading_pad(dims.maximum(total, 0), auto_pad)
            after = total - before
        span = (size - 1) * dilation + 1
        room = length + before + after - span
        if ceil_mode:
            count = (length + before + dims.minimum(after - span + step, 0) + step - 1) // step
        elif span - step <= dims.bounds(before + after)[0]:  # A plainer formula, since less than a stride is missing.
            count = dims.maximum(room, 0) // step + 1
        else:
            count = dims.maximum(room // step, dims.minimum((room + step - 1) // step, 0)) + 1
        return Slide(size, step, dilation, before, dims.maximum(after, 0), count, span + step)

    steps, gaps = per_axis(strides, rank, 1), per_axis(dilations, rank, 1)
    return list(map(slide, x.shape[2:], kernel, steps, gaps, explicit_pads(auto_pad, pads, rank)))


def centred_windows(standard: Standard, x: Tensor, *operands: Tensor | None, **attrs: Any) -> Any:
    """Half of the elements that are left over behind the last window go ahead of the first."""
    weights = (w.shape[2:] for w in operands if w is not None and w.rank == x.rank)
    kernel = attrs.get("kernel_shape") or next(weights, ())
    for axis, length, size, step in zip(range(2, x.rank), x.shape[2:], kernel, attrs["strides"]):
        spare = length - ((length + step - 1) // step - 1) * step - size
        x = gather(x, [minimum(iota(length) + dims.maximum(spare, 0) // 2, length - 1)], axis)
    return standard(x, *operands, **attrs)


def conv_transpose(standard: Standard, x: Tensor, *operands: Tensor | None, **attrs: Any) -> Tensor:
    asked = standard(x, *operands, **attrs)
    y: Tensor = standard(
        x, *operands, **{k: v for k, v in attrs.items() if k not in ("auto_pad", "pads", "output_shape")}
    )
    for axis, (whole, size) in enumerate(zip(y.shape[2:], asked.shape[2:]), 2):
        kept = dims.minimum(whole, size)
        y = strided(y, axis, leading_pad(whole - kept, attrs.get("auto_pad", "NOTSET")), kept)
    if not attrs.get("output_shape"):
        return y
    return pad(y, [0] * y.rank, [size - kept for size, kept in zip(asked.shape, y.shape)], literal(0, y.dtype))


def resize(standard: Standard, x: Tensor, *operands: Tensor | None, **attrs: Any) -> Tensor:
    y: Tensor = standard(x, *operands, **attrs)
    unchanged = [dims.is_zero(old - new) for old, new in zip(x.shape, y.shape)]
    if dims.product(unchanged) == 0:
        return y
    for axis, size in enumerate(y.shape):
        x = x if size == x.shape[axis] else gather(x, [minimum(iota(size), x.shape[axis] - 1)], axis)
    return where(literal(dims.product(unchanged), INT64) > 0, x, y)


def top_k(standard: Standard, x: Tensor, k: Tensor, **attrs: Any) -> list[Tensor]:
    """The sorted order, turned by one place so that no element stays where it was."""
    axis = x.axis(attrs.get("axis", -1))

    def turned(y: Tensor) -> Tensor:
        first = dims.minimum(y.shape[axis], 1)
        return concat([strided(y, axis, first, y.shape[axis] - first), strided(y, axis, 0, first)], axis)

    return list(map(turned, standard(x, k, **attrs)))


def squeeze(standard: Standard, x: Tensor, axes: Tensor) -> Any:
    return standard(x, axes if axes.ints() else None)


def slice_(standard: Standard, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None, steps: Tensor) -> Any:
    def end_of(end: Dim, step: int) -> Dim:
        greatest = dims.maximum(*(dims.is_zero(end - most) for most in GREATEST_ENDS))
        return dims.select(greatest, -(2**63), end) if step < 0 else end

    return standard(x, starts, vector(list(map(end_of, ends.values(), steps.ints()))), axes, steps)


def split_to_sequence(standard: Standard, x: Tensor, split: Tensor, **attrs: Any) -> tuple[Tensor, ...]:
    axis = x.axis(attrs.get("axis", 0))
    return tuple(part if split.rank else without_axis(part, axis) for part in standard(x, split, **attrs))


def clip(standard: Standard, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Any:
    if not dtypes.is_float(x.dtype):
        return standard(x, low, high)
    most = literal(dtypes.float_format(x.dtype)[2], x.dtype)
    return standard(x, -most if low is None else low, most if high is None else high)


def saturating(standard: Standard, x: Tensor, *axes: Tensor | None, **attrs: Any) -> Tensor:
    y: Tensor = standard(x, *axes, **attrs)
    if y.known is not None and dims.static(y.values()) is None:  # Sums and products of dims are taken to fit.
        return y
    (least, most), real = dtypes.integer_range(x.dtype), standard(cast(x, FLOAT64), *axes, **attrs)
    return where(real < float(least), least, where(real > float(most), most, y))


def one_hot(standard: Standard, *operands: Tensor, **attrs: Any) -> Tensor:
    return indexing.one_hot(*operands, **attrs)


def dropout(standard: Standard, x: Tensor, **attrs: Any) -> list[Tensor]:
    y, mask = standard(x, **attrs)
    return [y, full(mask.shape, 0, mask.dtype)]


def lone_query(standard: Standard, query: Tensor, *operands: Tensor | None, **attrs: Any) -> list[Tensor]:
    lone = literal(dims.is_zero(query.shape[-2] - 1), INT64) > 0
    causal, open_ = (standard(query, *operands, **{**attrs, "is_causal": flag}) for flag in (1, 0))
    return [where(lone, a, b) for a, b in zip(open_, causal)]


def lowest_hides(standard: Standard, *operands: Tensor | None, **attrs: Any) -> Any:
    return standard(*operands, **attrs, lowest_hides=True)


def finite_scores(standard: Standard, *operands: Tensor | None, **attrs: Any) -> list[Tensor]:
    *others, scores = standard(*operands, **attrs)
    return [*others, maximum(scores, -dtypes.float_format(scores.dtype)[2])]


def int8_activations(standard: Standard, x: Tensor, *operands: Tensor | None, **attrs: Any) -> Any:
    """Each block along the last axis is rounded to 127 steps on either side of 0."""
    if not x.rank or not dtypes.is_float(x.dtype) or attrs["block_size"] < 1:
        return standard(x, *operands, **attrs)
    (*outer, depth), size = x.shape, attrs["block_size"]
    count = (depth + size - 1) // size
    padded = pad(x, [0] * x.rank, [*[0] * len(outer), -depth % size], literal(0, x.dtype))
    blocks = reshape(padded, (*outer, count, size))
    step = reduce("max", absolute(blocks), [x.rank], keepdims=True) / 127
    rounded = where(step > 0, elementwise("round", blocks / step) * step, blocks)
    return standard(strided(reshape(rounded, padded.shape), x.rank - 1, 0, depth), *operands, **attrs)


def without_zero_points(standard: Standard, *operands: Tensor | None, **attrs: Any) -> Any:
    return standard(*operands[:3], None, *operands[4:], **attrs)


def range_(standard: Standard, start: Tensor, limit: Tensor, delta: Tensor, **attrs: Any) -> Tensor:
    """Each element is the one before it plus the step, rounded."""
    steps = np.full(check_size(standard(start, limit, delta, **attrs).shape), delta.scalar(), start.dtype)
    steps[:1] = start.scalar()
    return constant(np.cumsum(steps, dtype=start.dtype))
