"""Padding and cropping."""

from collections.abc import Callable, Sequence

from graphcert.graph import dims
from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import INT64
from graphcert.graph.errors import UnsupportedError
from graphcert.ops.primitives import gather, iota, pad, reshape, strided
from graphcert.ops.registry import op
from graphcert.ops.standard.arithmetic import mod
from graphcert.ops.standard.shapes import listed
from graphcert.ops.tensor import Tensor, absolute, literal, maximum, minimum
from graphcert.ops.tracing import require, require_at_most


def _edge(at: Tensor, size: Dim) -> Tensor:
    return minimum(maximum(at, 0), size - 1)


def _wrap(at: Tensor, size: Dim) -> Tensor:
    return mod(at, literal(dims.maximum(size, 1), INT64))


def _reflect(at: Tensor, size: Dim) -> Tensor:
    return size - 1 - absolute(_wrap(at, 2 * size - 2) - (size - 1))


_SOURCES: dict[str, Callable[[Tensor, Dim], Tensor]] = {"edge": _edge, "wrap": _wrap, "reflect": _reflect}
"""For each mode, the element that a position outside an axis repeats."""


def _extended(x: Tensor, axis: int, before: Dim, after: Dim, mode: str) -> Tensor:
    """A negative amount crops first, and the border repeats what is left."""
    first, size = dims.maximum(-before, 0), x.shape[axis] + before + after
    kept = x.shape[axis] - first - dims.maximum(-after, 0)
    usual = dims.is_positive(kept)
    require(dims.maximum(usual, dims.is_zero(size)), "an empty axis has no elements to repeat", usual=usual)
    return gather(x, [first + _SOURCES[mode](iota(size) - dims.maximum(before, 0), kept)], axis)


def padded(x: Tensor, before: Sequence[Dim], after: Sequence[Dim], mode: str, fill: Tensor) -> Tensor:
    """The amounts, one for each axis, may be negative."""
    if mode != "constant" and mode not in _SOURCES:
        raise UnsupportedError(f"padding in the mode {mode!r} is not implemented")
    shape = [a + size + b for a, size, b in zip(before, x.shape, after)]
    for size in shape:
        require_at_most(0, size, "the pads leave a dim of {}", size)
    if mode == "constant":
        x = pad(x, [dims.maximum(a, 0) for a in before], [dims.maximum(b, 0) for b in after], reshape(fill, ()))
    for axis, (a, b) in enumerate(zip(before, after)):
        if mode == "constant":
            x = strided(x, axis, dims.maximum(-a, 0), shape[axis])
        elif a != 0 or b != 0:
            x = _extended(x, axis, a, b, mode)
    return x


@op("Pad", since=2)
def pad_by_attributes(x: Tensor, *, pads: Sequence[int], mode: str = "constant", value: float = 0.0) -> Tensor:
    require(len(pads) == 2 * x.rank, "{} pads do not fit {} axes", len(pads), x.rank)
    return padded(x, pads[: x.rank], pads[x.rank :], mode, literal(value, x.dtype))


@op("Pad", since=11)
def pad_by_inputs(
    x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None, *, mode: str = "constant"
) -> Tensor:
    chosen = range(x.rank) if axes is None else [x.axis(axis) for axis in axes.ints()]
    amounts = listed(pads)
    require(len(amounts) == 2 * len(chosen), "{} pads do not fit {} axes", len(amounts), len(chosen))
    if len(set(chosen)) < len(chosen):
        raise UnsupportedError("Pad is undefined when an axis repeats")
    sides = dict(zip(chosen, amounts)), dict(zip(chosen, amounts[len(chosen) :]))
    before, after = ([side.get(axis, 0) for axis in range(x.rank)] for side in sides)
    return padded(x, before, after, mode, literal(0, x.dtype) if value is None else value)
