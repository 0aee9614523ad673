"""A second evaluator of primitives, in plain NumPy, by which the prover confirms what a node of constants gives.

It shares the op definitions with the interpreter, and nothing else: not even the `known` elements that tracing works
out. Each tensor is an `Enclosure`. Elements that are only moved stay in their own type, and in a view where NumPy has
one, so a large weight costs little.

It is `TooHard` to evaluate a primitive that fails, or a cast of a float that the integer type cannot hold.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, assert_never, cast

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import BOOL, FLOAT32, FLOAT64, INT64, Array, DType
from graphcert.ops import prim
from graphcert.ops.prim import Combiner, Function
from graphcert.ops.tensor import Tensor, between
from graphcert.verify.proof import enclosures
from graphcert.verify.proof.enclosures import COMBINERS, Enclosure, at_ends, exact, rounded
from graphcert.verify.proof.floats import precision
from graphcert.verify.proof.terms import TooHard

_ON_INTEGERS: Mapping[str, Callable[..., Any]] = {
    **{str(name): function for name, function in COMBINERS.items()},
    "sub": np.subtract,
    "neg": np.negative,
    "abs": np.abs,
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "fmod": np.fmod,
    "pow": np.power,
    "eq": np.equal,
    "lt": np.less,
    "le": np.less_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
}


def evaluate(results: Sequence[Tensor], max_elements: int) -> list[Enclosure]:
    """The results of one node, rounded to their types. They follow from constants alone, and have no symbols."""
    order = list(between((), results))
    if any(cast(int, x.size) > max_elements for x in order):
        raise TooHard
    uses = Counter([*results, *(arg for x in order for arg in x.args)])
    values: dict[Tensor, Enclosure] = {}
    with np.errstate(all="ignore"):
        for x in order:
            values[x] = _primitive(x, [values[arg] for arg in x.args])
            for arg in x.args:
                uses[arg] -= 1
                if not uses[arg]:
                    del values[arg]
        return [_as_result(values[x], x.dtype) for x in results]


def _primitive(x: Tensor, args: Sequence[Enclosure]) -> Enclosure:
    shape = cast(tuple[int, ...], x.shape)
    match x.prim:
        case prim.Constant(weight):
            return exact(weight.array)
        case prim.Number(value):
            return _number(cast(float, value), x.dtype)
        case prim.Dims():
            return exact(np.array(x.values(), INT64))
        case prim.Iota():
            return exact(np.arange(shape[0], dtype=INT64))
        case prim.Reshape():
            return at_ends(lambda a: a.reshape(shape), *args)
        case prim.Transpose(order):
            return at_ends(lambda a: a.transpose(order), *args)
        case prim.Broadcast():
            return at_ends(lambda a: np.broadcast_to(a, shape), *args)
        case prim.Strided(axis, start, step):
            return at_ends(lambda a: a[_along(axis, slice(start, None, step))][_along(axis, slice(shape[axis]))], *args)
        case prim.Windows(axis, step, dilation):
            return at_ends(partial(_windows, axis=axis, size=shape[-1], step=step, dilation=dilation), *args)
        case prim.Concat(axis):
            return at_ends(lambda *parts: np.concatenate(_of_one_type(*parts), axis), *args)
        case prim.Pad(before):
            return at_ends(partial(_padded, shape=shape, before=cast(tuple[int, ...], before)), *args)
        case prim.Gather(axis):
            return _gathered(x, axis, args[0], _indices(x, args[1:]))
        case prim.Scatter(combiner):
            scatter = partial(_scattered, _indices(x, args[2:]))
            if combiner is None:
                return at_ends(partial(scatter, None), *args[:2])
            return _combined(combiner, scatter, args[:2], x.dtype)
        case prim.Reduce(combiner, axes):
            return _combined(combiner, partial(_reduced, axes), args, x.dtype)
        case prim.Scan(combiner, axis):
            return _combined(combiner, lambda how, a: COMBINERS[how].accumulate(a, axis, a.dtype), args, x.dtype)
        case prim.MatMul():
            if dtypes.is_float(x.dtype):
                return enclosures.product(args[0], args[1], precision(x.dtype))
            return exact(_as_integers(_native(args[0].low) @ _native(args[1].low), x.dtype))
        case prim.Argsort(descending):
            return exact(_sorting(_native(args[0].settled), descending))
        case prim.Map(function):
            return _mapped(function, args, x.args[-1].dtype, x.dtype)
        case prim.Rounding():
            return _as_result(args[0], x.dtype)
        case prim.Given() | prim.Jitter() | prim.Opaque() | prim.Carried() | prim.Repeat() | prim.Outcome():
            raise TooHard  # No plain trace of constants has these.
        case other:
            assert_never(other)


def _as_result(x: Enclosure, dtype: DType) -> Enclosure:
    """A node computes in its precision, and its result is then rounded to its own type."""
    if not dtypes.is_float(dtype) or x.low.dtype == dtype:
        return x
    return rounded(rounded(x, precision(dtype)), dtype)


def _number(value: float, dtype: DType) -> Enclosure:
    """A float in an op's formula may or may not be rounded to the precision before it is used."""
    if not dtypes.is_float(dtype):
        return exact(_as_integers(np.array(int(value) % (1 << 64), np.uint64), dtype))
    stated, held = np.float64(value), np.float64(value).astype(precision(dtype))
    return exact(held) if held == stated or np.isnan(held) else enclosures.span([stated, held])


def _native(values: Array) -> Array:
    """In a type that NumPy has arithmetic for."""
    if values.dtype.kind in "iub" or (values.dtype.kind == "f" and values.dtype.itemsize > 1):
        return values
    return values.astype(FLOAT32 if dtypes.is_float(values.dtype) else np.int8)


def _as_integers(values: Any, dtype: DType) -> Array:
    """Integers wrapped into this type."""
    array = _native(np.asarray(values))
    return (array if dtype.kind in "iub" else array.astype(np.int8)).astype(dtype, copy=False)


def _of_one_type(*arrays: Array) -> Sequence[Array]:
    """Floats of one declared type may be held in several."""
    if len({array.dtype for array in arrays}) == 1:
        return arrays
    wide = FLOAT64 if any(array.dtype == FLOAT64 for array in arrays) else FLOAT32
    return [array.astype(wide, copy=False) for array in arrays]


def _along(axis: int, *picks: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, *picks, ...)


def _windows(values: Array, axis: int, size: int, step: int, dilation: int) -> Array:
    every = np.lib.stride_tricks.sliding_window_view(np.arange(values.shape[axis]), (size - 1) * dilation + 1)
    return np.moveaxis(values.take(every[::step, ::dilation], axis), axis + 1, -1)


def _padded(values: Array, fill: Array, shape: Sequence[int], before: Sequence[int]) -> Array:
    values, fill = _of_one_type(values, fill)
    padded = np.full(shape, fill, values.dtype)
    padded[tuple(slice(start, start + size) for start, size in zip(before, values.shape))] = values
    return padded


def _indices(x: Tensor, args: Sequence[Enclosure]) -> tuple[Array, ...]:
    sizes = [cast(int, size) for _, size in x.indices]
    arrays = [_native(index.low) for index in args]
    if any(a.size and not -size <= int(a.min()) <= int(a.max()) < size for a, size in zip(arrays, sizes)):
        raise TooHard
    return tuple(array.astype(INT64, copy=False) for array in arrays)


def _gathered(x: Tensor, axis: int, source: Enclosure, indices: Sequence[Array]) -> Enclosure:
    return at_ends(lambda values: values[_along(axis, *indices)].reshape(cast(tuple[int, ...], x.shape)), source)


def _scattered(indices: tuple[Array, ...], combiner: Combiner | None, values: Array, updates: Array) -> Array:
    values, updates = _of_one_type(values, updates)
    result = values.copy()
    if combiner is None:
        result[_along(0, *indices)] = updates
    else:
        COMBINERS[combiner].at(result, indices, updates)
    return result


def _reduced(axes: tuple[int, ...], combiner: Combiner, values: Array) -> Array:
    start = prim.identity(combiner, values.dtype)
    return np.asarray(COMBINERS[combiner].reduce(values, axes, values.dtype, initial=start))


def _combined(combiner: Combiner, total: Callable[..., Array], args: Sequence[Enclosure], dtype: DType) -> Enclosure:
    if dtypes.is_float(dtype):
        return enclosures.combined(combiner, total, args, precision(dtype))
    return exact(_as_integers(total(combiner, *(_native(x.low) for x in args)), dtype))


def _sorting(values: Array, descending: bool) -> Array:
    """Equal elements keep their order either way."""
    if not descending:
        return np.argsort(values, kind="stable").astype(INT64)
    return np.asarray(values.shape[-1] - 1 - _sorting(values[..., ::-1], False))[..., ::-1]


def _mapped(function: Function, args: Sequence[Enclosure], source: DType, dtype: DType) -> Enclosure:
    """`source` is the type of the operands."""
    if function == "where":
        return at_ends(lambda test, *options: np.where(test, *_of_one_type(*options)), *args)
    if function in ("cast", "convert"):
        return _cast(args[0], source, dtype, dtype if function == "cast" else precision(dtype))
    if dtypes.is_float(source):
        return enclosures.applied(function, args, precision(source))
    arrays = [_native(x.low) for x in args]
    if (function in ("div", "fmod") and not arrays[1].all()) or (function == "pow" and (arrays[1] < 0).any()):
        raise TooHard
    return exact(_as_integers(_ON_INTEGERS[function](*arrays), dtype))


def _cast(x: Enclosure, source: DType, dtype: DType, rounds_to: DType) -> Enclosure:
    if not dtypes.is_float(source):
        integers = _native(x.low)
        return rounded(exact(integers), rounds_to) if dtypes.is_float(dtype) else exact(_as_integers(integers, dtype))
    if dtypes.is_float(dtype):
        return x if dtypes.holds_all(dtype, source) else rounded(x, rounds_to)
    if dtype == BOOL:
        return exact(~enclosures.applied("eq", [x, exact(np.float32(0))], precision(source)).low)
    whole = at_ends(lambda values: np.trunc(_native(values)), x).settled
    low, high = dtypes.integer_range(dtype)
    if whole.size and not low <= float(whole.min()) <= float(whole.max()) <= high:
        raise TooHard
    return exact(_as_integers(whole.astype(dtype if dtype.kind in "iu" else np.int8), dtype))
