"""Where rounding noise arises inside a node, written into a trace for jitter mode.

Every mode's lowering rounds or moves a node's result. That misses the noise of a formula that cancels: it is an ulp of
the addends, not of the sum. So this rewrites the primitives that add, reduce and multiply matrices, and those that
saturate, with the primitive `Jitter`, which moves each element that its type cannot hold.

Arithmetic on positions alone, such as where a Resize reads, gets none. It is the same on every run.
"""

import math
from collections.abc import Mapping, Sequence
from typing import cast

from graphcert.graph import dims, dtypes
from graphcert.graph.dtypes import FLOAT32, FLOAT64
from graphcert.ops import prim
from graphcert.ops.prim import Function
from graphcert.ops.primitives import concat, iota, matmul, reduce, scan, scatter, strided, transpose
from graphcert.ops.tensor import Tensor, absolute, between, convert, equal, literal, where

_LAST_BIT = 2.0**-52
_LOW_BIT = 2.0**-48
_FILL = -1e29
_CHEAP_TO_READ = 1 << 16
_BELOW_ONE = 1 - 2.0**-48
_SATURATIONS: Mapping[Function, Mapping[float, float]] = {
    "exp": {0: 1e-300, math.inf: 1e300},
    "expm1": {1: _BELOW_ONE, math.inf: 1e300},
    "sinh": {math.inf: 1e300},
    "cosh": {math.inf: 1e300},
    "tanh": {1: _BELOW_ONE},
    "erf": {1: _BELOW_ONE},
}
"""For each function, the magnitudes that it reaches only because float64 runs out, and what stands in for them."""


def with_noise(result: Tensor, operands: Sequence[Tensor]) -> Tensor:
    """A node's result, computed from the same operands with noise inside."""
    noisy = {x: x for x in operands}
    data = {x for x in operands if x.known is None}
    positions: set[Tensor] = set()
    for x in between(operands, [result]):
        if not data.isdisjoint(x.args):
            data.add(x)
        elif isinstance(x.prim, prim.Iota) or not positions.isdisjoint(x.args):
            positions.add(x)
        y = x.with_args(noisy[arg] for arg in x.args)
        if dtypes.is_float(x.dtype) and x not in positions:
            y = _noisy(y, operands)
            y.known = x.known  # What decides a shape is the same in every mode.
        noisy[x] = y
    return noisy[result]


def _noisy(y: Tensor, operands: Sequence[Tensor]) -> Tensor:
    match y.prim:
        case prim.Map("add" | "sub") if all(map(_is_short_integer, y.args)):
            return y
        case prim.Map("add" | "sub" as function):
            a, b = (x if x in operands or isinstance(x.prim, prim.Number) else _jitter(x) for x in y.args)
            return _added(a, b if function == "add" else -b)
        case prim.Map(function) if function in _SATURATIONS:
            return _unsaturated(y, _SATURATIONS[function])
        case prim.MatMul():
            return _multiplied(*y.args)
        case prim.Reduce("add", axes):
            (x,) = y.args
            count = dims.product(x.shape[axis] for axis in axes)
            return _summed(y, reduce("add", absolute(x), axes), _least(x, axes), count)
        case prim.Scan("add", axis):
            (x,) = y.args
            return _summed(y, scan("add", absolute(x), axis), scan("min", _nonzero_sizes(x), axis), x.shape[axis])
        case prim.Scatter("add"):
            x, updates, *indices = y.args
            least = scatter(_nonzero_sizes(x), indices, _nonzero_sizes(updates), "min")
            return _summed(y, scatter(absolute(x), indices, absolute(updates), "add"), least, 1)
    return y


def _is_short_integer(x: Tensor) -> bool:
    """Whether it has been converted from 16 bits or fewer, as a quantized weight has. Sums of two such are exact."""
    while len(x.moved_args) == 1:
        (x,) = x.moved_args
    return x.function == "convert" and dtypes.is_integer(x.args[0].dtype) and x.args[0].dtype.itemsize <= 2


def _jitter(x: Tensor) -> Tensor:
    """At the precision that a node computes in."""
    return Tensor(prim.Jitter(FLOAT64 if x.dtype == FLOAT64 else FLOAT32), (x,), x.dtype, x.shape)


def _marked_inexact(y: Tensor, lost: Tensor) -> Tensor:
    """A sum that lost a whole term even in float64 only looks exact. Setting its last bit lets jitter move it."""
    return where(lost, y * (1 + _LAST_BIT), y)


def _added(a: Tensor, b: Tensor) -> Tensor:
    """A mask's fill absorbs a score alike on every runtime. Noise on it would hide all that a blind row gives."""
    y = a + b
    lost = (equal(y, a) & ~equal(b, 0)) | (equal(y, b) & ~equal(a, 0))
    return _marked_inexact(y, lost & (y > _FILL) if y.dtype == FLOAT32 else lost)


def _multiplied(a: Tensor, b: Tensor) -> Tensor:
    """Each term moves by its own ulp, unless the sum is exact. The errors ride along as more rows of `a`.

    So the larger operand, which may be most of a model, is read once. The fourth root makes the noise as large as in
    `_summed`.
    """
    if cast(int, a.size) > max(cast(int, b.size), _CHEAP_TO_READ):
        return _flipped(_multiplied(_flipped(b), _flipped(a)))
    rows, count = a.shape[-2:]
    distinct = a * (1 + convert(iota(count) + 1, a.dtype) * _LOW_BIT)  # Equal terms must not move alike.
    errors = where(absolute(a) < math.inf, _jitter(distinct) - distinct, 0) * cast(int, count) ** 0.25
    both = matmul(concat([a, errors], a.rank - 2), b)
    y, noise = (strided(both, both.rank - 2, start, rows) for start in (0, rows))
    last = [a.rank - 1]
    lost = _least(a, last, keepdims=True) < reduce("max", absolute(a), last, keepdims=True) * _LAST_BIT
    return where((lost | ~equal(_jitter(y), y)) & (absolute(y) < math.inf), y + noise, y)


def _flipped(x: Tensor) -> Tensor:
    return transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def _summed(y: Tensor, size: Tensor, least: Tensor, count: dims.Dim) -> Tensor:
    """`size` is the sum of the magnitudes of the `count` terms, and `least` the smallest that is not 0.

    The sum moves as `size` does, and so not at all where every partial sum is exact. The errors of many terms partly
    cancel, but those of the partial sums grow with their number, which the fourth root stands between.
    """
    size = _marked_inexact(size, least < size * _LAST_BIT)
    noise = (_jitter(size) - size) / max(cast(int, count), 1) ** 0.25
    return where((size < math.inf) & ~equal(noise, 0), y + noise, y)


def _nonzero_sizes(x: Tensor) -> Tensor:
    return where(equal(x, 0), math.inf, absolute(x))


def _least(x: Tensor, axes: Sequence[int], keepdims: bool = False) -> Tensor:
    return reduce("min", _nonzero_sizes(x), axes, keepdims)


def _unsaturated(y: Tensor, stand_ins: Mapping[float, float]) -> Tensor:
    """Where the operand is finite, the true result is strictly inside the function's range."""
    (x,), result = y.args, y
    for end, inside in stand_ins.items():
        stuck = equal(absolute(y), end) & (absolute(x) < math.inf)
        stuck = stuck & (x < 0) if (y.function, end) == ("expm1", 1) else stuck
        result = where(stuck, where(y < 0, -inside, literal(inside, y.dtype)), result)
    return result
