"""Builds the primitives that move, combine or index elements, each by its shape rule. `prim.py` lists them all.

Axes are counted from the front here; `Tensor.axis` converts ONNX's negative ones.
"""

from collections.abc import Callable, Sequence
from functools import reduce as fold

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim, Shape
from graphcert.graph.dtypes import INT64, Array
from graphcert.ops import elements, prim
from graphcert.ops.prim import Combiner, Primitive
from graphcert.ops.tensor import Tensor, objects, trackable
from graphcert.ops.tracing import broadcast_shape, require, require_at_most, same_shape


def _moved(primitive: Primitive, args: tuple[Tensor, ...], shape: Shape, move: Callable[..., Array]) -> Tensor:
    sizes = trackable(shape, *args)
    known = None if sizes is None else np.asarray(move(*(arg.known for arg in args)), object).reshape(sizes)
    return Tensor(primitive, args, args[0].dtype, shape, known)


def iota(size: Dim) -> Tensor:
    """0, 1, ... in int64."""
    sizes = trackable((size,))
    return Tensor(prim.Iota(), (), INT64, (size,), None if sizes is None else objects(range(sizes[0]), sizes))


def reshape(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    shape = tuple(shape)
    if shape == x.shape:
        return x
    require(dims.is_zero(dims.product(shape) - x.size), "cannot reshape {} to {}", x.shape, shape)
    return _moved(prim.Reshape(), (x,), shape, lambda known: known)


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    order = tuple(order)
    require(sorted(order) == list(range(x.rank)), "{} is no permutation of {} axes", order, x.rank)
    return _moved(prim.Transpose(order), (x,), tuple(x.shape[i] for i in order), lambda known: known.transpose(order))


def broadcast(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """`x` repeated to exactly this shape."""
    shape = tuple(shape)
    if shape == x.shape:
        return x
    require(x.rank <= len(shape), "cannot broadcast {} to {}", x.shape, shape)
    for old, new in zip(reversed(x.shape), reversed(shape)):
        if old != new and old != 1:
            alike = dims.is_zero(old - new)
            require(
                dims.maximum(alike, dims.is_zero(old - 1)), "cannot broadcast {} to {}", x.shape, shape, usual=alike
            )
    return _moved(prim.Broadcast(), (x,), shape, lambda known: np.broadcast_to(known, shape))  # type: ignore[arg-type]


def strided(x: Tensor, axis: int, start: Dim, size: Dim, step: int = 1) -> Tensor:
    """The elements `start + i * step` along an axis, for `i` below `size`. They must all exist."""
    if start == 0 and step == 1 and size == x.shape[axis]:
        return x
    view, shape = prim.Strided(axis, start, step), (*x.shape[:axis], size, *x.shape[axis + 1 :])
    if not isinstance(start, int) or not isinstance(size, int):
        return Tensor(view, (x,), x.dtype, shape)
    length, ends = x.shape[axis], (start, start + (size - 1) * step)
    require(size >= 0, "a slice cannot have {} elements", size)
    if size:
        require(min(ends) >= 0, "a slice cannot reach element {}", min(ends))
        require_at_most(max(ends) + 1, length, "a slice reaches element {} of {}", max(ends), length)
    return _moved(view, (x,), shape, lambda k: k.take([start + i * step for i in range(size)], axis))


def windows(x: Tensor, axis: int, size: Dim, step: int = 1, dilation: int = 1) -> Tensor:
    """Every whole window along an axis: that axis now counts windows, and a new last axis runs within one."""
    span = (size - 1) * dilation + 1
    require(step > 0 and dilation > 0, "strides and dilations must be positive")
    require_at_most(1, size, "a window cannot have {} elements", size)
    require_at_most(span, x.shape[axis], "a window of {} does not fit in {}", span, x.shape[axis])
    shape = (*x.shape[:axis], (x.shape[axis] - span) // step + 1, *x.shape[axis + 1 :], size)
    return Tensor(prim.Windows(axis, step, dilation), (x,), x.dtype, shape)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    require(len({part.rank for part in parts}) == 1, "cannot join the shapes {}", [list(p.shape) for p in parts])
    others = fold(same_shape, (part.shape[:axis] + part.shape[axis + 1 :] for part in parts))
    shape = (*others[:axis], dims.total([part.shape[axis] for part in parts]), *others[axis:])
    return _moved(prim.Concat(axis), tuple(parts), shape, lambda *known: np.concatenate(known, axis))


def pad(x: Tensor, before: Sequence[Dim], after: Sequence[Dim], fill: Tensor) -> Tensor:
    """`x` inside a border of the scalar `fill`. The amounts, one for each axis, are not negative."""
    if all(amount == 0 for amount in (*before, *after)):
        return x
    require(len(before) == len(after) == x.rank and fill.rank == 0, "the pads do not fit rank {}", x.rank)
    for amount in (*before, *after):
        require_at_most(0, amount, "cannot pad by {}", amount)
    shape = tuple(a + size + b for a, size, b in zip(before, x.shape, after))
    return Tensor(prim.Pad(tuple(before)), (x, fill), x.dtype, shape)


def reduce(combiner: Combiner, x: Tensor, axes: Sequence[int], keepdims: bool = False) -> Tensor:
    """Over no elements the result is the combiner's identity: 0, 1, or an end of the type's range."""
    axes = tuple(sorted(set(axes)))
    if not axes:
        return x
    shape = tuple(size for i, size in enumerate(x.shape) if i not in axes)
    known = None
    if x.known is not None and not shape and dtypes.is_integer(x.dtype):
        terms = x.values() or [prim.identity(combiner, x.dtype)]
        total = fold(lambda a, b: a if a is None else elements.compute(combiner, x.dtype, x.dtype, a, b), terms)
        known = None if total is None else objects([total], ())
    result = Tensor(prim.Reduce(combiner, axes), (x,), x.dtype, shape, known)
    return reshape(result, [1 if i in axes else size for i, size in enumerate(x.shape)]) if keepdims else result


def scan(combiner: Combiner, x: Tensor, axis: int) -> Tensor:
    """Running totals, each of which includes its own element."""
    return Tensor(prim.Scan(combiner, axis), (x,), x.dtype, x.shape)


def argsort(x: Tensor, descending: bool = False) -> Tensor:
    """The indices that sort the last axis. Equal elements keep their order, and NaN is the greatest."""
    return Tensor(prim.Argsort(descending), (x,), INT64, x.shape)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Products of the matrices in the last two axes. The other axes broadcast."""
    require(a.rank >= 2 and b.rank >= 2, "cannot multiply the shapes {} and {}", a.shape, b.shape)
    require(dims.is_zero(a.shape[-1] - b.shape[-2]), "cannot multiply the shapes {} and {}", a.shape, b.shape)
    shape = (*broadcast_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return Tensor(prim.MatMul(), (a, b), a.dtype, shape)


def gather(x: Tensor, indices: Sequence[Tensor], axis: int = 0) -> Tensor:
    """NumPy's `x[:, ..., :, i, j, ...]`: integer tensors, broadcast together, index the axes from `axis` on.

    A negative index counts from the end. One out of range fails the run.
    """
    shape = _indexed_shape(x, indices, axis)
    if any(index.known is None or dims.static(index.values()) is None for index in indices):
        return Tensor(prim.Gather(axis), (x, *indices), x.dtype, shape)
    picks = (slice(None),) * axis
    return _moved(prim.Gather(axis), (x, *indices), shape, lambda k, *at: k[(*picks, *(i.astype(int) for i in at))])


def scatter(x: Tensor, indices: Sequence[Tensor], updates: Tensor, combiner: Combiner | None = None) -> Tensor:
    """A copy of `x` in which `updates` replace, or combine with, what `gather` would read. Later updates come last."""
    updates = broadcast(updates, _indexed_shape(x, indices, 0))
    return Tensor(prim.Scatter(combiner), (x, updates, *indices), x.dtype, x.shape)


def _indexed_shape(x: Tensor, indices: Sequence[Tensor], axis: int) -> Shape:
    require(axis + len(indices) <= x.rank, "{} indices are too many for the shape {}", len(indices), x.shape)
    for index, size in zip(indices, x.shape[axis:]):
        for at in () if index.known is None else index.values():
            require_at_most(dims.maximum(at + 1, -at), size, "index {} is out of range for a dim of {}", at, size)
    return (*x.shape[:axis], *broadcast_shape((), *(i.shape for i in indices)), *x.shape[axis + len(indices) :])
