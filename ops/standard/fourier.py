"""Fourier transforms, as a few layers of small matrix products.

They are worked in float64, since a long transform in float32 would lose more than one node's rounding explains.
"""

import math
from typing import TypeAlias

from graphcert.graph import dims
from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import FLOAT64
from graphcert.graph.errors import UnsupportedError
from graphcert.graph.limits import MAX_ELEMENTS
from graphcert.ops.primitives import concat, iota, matmul, pad, reshape, strided, transpose, windows
from graphcert.ops.registry import op
from graphcert.ops.tensor import Tensor, absolute, cast, convert, elementwise, equal, literal, minimum, opaque, where
from graphcert.ops.tracing import require, require_at_most, same
from graphcert.ops.views import along, full, move_axis, pick, unsqueeze

Complex: TypeAlias = tuple[Tensor, Tensor]

_LARGEST_MATRIX = 64


def turned(steps: Tensor, period: Dim) -> Complex:
    """The cosine and sine of so many integer steps, none negative, around a circle. Quarter turns are exact."""

    def cosine(quarter_steps: Tensor) -> Tensor:
        phase = elementwise("fmod", quarter_steps, 4 * period)
        from_zero = cast(absolute(phase - 2 * period) - period, FLOAT64)
        return elementwise("sin", from_zero / period * (math.pi / 2))

    return cosine(4 * steps), cosine(4 * steps + 3 * period)


def _conjugate(z: Complex) -> Complex:
    return z[0], -z[1]


def _times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _reshaped(z: Complex, *shape: Dim) -> Complex:
    return reshape(z[0], shape), reshape(z[1], shape)


def _swapped(z: Complex) -> Complex:
    return transpose(z[0], (0, 2, 1)), transpose(z[1], (0, 2, 1))


def _resized(z: Complex, length: Dim) -> Complex:
    """Each row cut to this length, or filled up to it with zeros."""
    kept, zero = dims.minimum(z[0].shape[1], length), literal(0, FLOAT64)
    real, imaginary = (pad(strided(part, 1, 0, kept), (0, 0), (0, length - kept), zero) for part in z)
    return real, imaginary


def _roots(rows: int, columns: int, period: int) -> Complex:
    return _conjugate(turned(along(iota(rows), 0, 2) * iota(columns), period))


def _transform(z: Complex, n: int) -> Complex:
    """The forward transform of each row of `n` elements."""
    rows = z[0].shape[0]
    if n <= _LARGEST_MATRIX:
        (a, b), (c, d) = z, _roots(n, n, n)
        return matmul(a, c) - matmul(b, d), matmul(a, d) + matmul(b, c)
    height = max(factor for factor in range(1, _LARGEST_MATRIX + 1) if n % factor == 0)
    if height == 1:
        return _as_convolution(z, n)
    # Cooley and Tukey's split: a row is folded into a table, whose columns and then rows are transformed.
    width = n // height
    z = _transform(_reshaped(_swapped(_reshaped(z, rows, height, width)), rows * width, height), height)
    z = _times(_reshaped(z, rows, width, height), _roots(width, height, n))
    z = _transform(_reshaped(_swapped(z), rows * height, width), width)
    return _reshaped(_swapped(_reshaped(z, rows, height, width)), rows, n)


def _inverse(z: Complex, n: int) -> Complex:
    real, imaginary = _transform(_conjugate(z), n)
    return real / n, -imaginary / n


def _as_convolution(z: Complex, n: int) -> Complex:
    """Bluestein's way for a length with no small factor: a circular convolution over a power of two."""
    size = 1 << (2 * n - 2).bit_length()
    chirp = _conjugate(turned(iota(n) * iota(n), 2 * n))
    lag = along(minimum(iota(size), size - iota(size)), 1, 2)
    spectra = _transform(_resized(_times(z, chirp), size), size), _transform(turned(lag * lag, 2 * n), size)
    return _times(_resized(_inverse(_times(*spectra), size), n), chirp)


def _is_complex(x: Tensor) -> bool:
    require(x.rank >= 2, "expected a signal and its parts, not the shape {}", x.shape)
    parts = x.shape[-1]
    require(dims.is_zero((parts - 1) * (parts - 2)), "a number has one or two parts, not {}", parts)
    return parts != 1


def _spectrum(x: Tensor, axis: int, length: Dim | None, inverse: int, onesided: int) -> Tensor:
    """`x` is float64."""
    has_two_parts, axis = _is_complex(x), x.axis(axis)
    require(axis < x.rank - 1, "the last axis holds the parts of a number, and cannot be transformed")
    to_real = bool(inverse and onesided)
    implied = 2 * (x.shape[axis] - 1) if to_real else x.shape[axis]
    n = implied if length is None else length
    require_at_most(0, n, "a transform cannot have the length {}", n)
    if isinstance(n, int) and n > MAX_ELEMENTS // 4:
        raise UnsupportedError(f"a transform of length {n} is not implemented")
    if onesided and x.shape[-1] == (1 if inverse else 2):
        raise UnsupportedError("a one-sided transform is implemented between a real signal and a complex spectrum")
    x = move_axis(x, axis, x.rank - 2)
    others, count = x.shape[:-2], n // 2 + 1 if onesided and not inverse else n
    shape = (*others, count, 1 if to_real else 2)
    if not isinstance(n, int) or not isinstance(x.shape[-1], int):  # How the work is split depends on the length.
        return move_axis(opaque(FLOAT64, shape), x.rank - 2, axis)
    if n == 0:
        return move_axis(full(shape, 0, FLOAT64), x.rank - 2, axis)
    x = reshape(x, (dims.product(others), *x.shape[-2:]))
    z = pick(x, 2, 0), pick(x, 2, 1) if has_two_parts else full(x.shape[:2], 0, FLOAT64)
    if to_real:
        # Each bin also stands for its mirror image, except those that are their own.
        own_mirror = equal(iota(n), 0) | equal(2 * iota(n), n)
        real, imaginary = _resized(_resized(z, n // 2 + 1), n)
        y = _inverse((where(own_mirror, real, 2 * real), where(own_mirror, 0, 2 * imaginary)), n)[0]
    else:
        z = _resized((_inverse if inverse else _transform)(_resized(z, n), n), count)
        y = concat([unsqueeze(part, 2) for part in z], 2)
    return move_axis(reshape(y, shape), len(others), axis)


@op("DFT", since=17)
def transform_by_attribute(
    x: Tensor, length: Tensor | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    n = None if length is None else length.scalar()
    return convert(_spectrum(convert(x, FLOAT64), axis, n, inverse, onesided), x.dtype)


@op("DFT", since=20)
def transform(
    x: Tensor, length: Tensor | None = None, axis: Tensor | None = None, *, inverse: int = 0, onesided: int = 0
) -> Tensor:
    (chosen,) = [-2] if axis is None else axis.ints()
    return transform_by_attribute(x, length, axis=chosen, inverse=inverse, onesided=onesided)


@op("STFT", since=17)
def short_time_transform(
    x: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None, *, onesided: int = 1
) -> Tensor:
    if x.rank == 2:  # The standard wants an axis of parts, but exporters leave it out and onnxruntime lets them.
        x = unsqueeze(x, 2)
    require(x.rank == 3, "expected a batch of signals, not the shape {}", x.shape)
    require(window is None or window.rank == 1, "a window must be a vector")
    implied = x.shape[1] if window is None else window.size
    size = implied if length is None else length.scalar()
    require_at_most(1, step.scalar(), "a step must be positive")
    frames = move_axis(windows(convert(x, FLOAT64), 1, size, step.ints()[0]), 3, 2)
    if window is not None:
        frames = frames * reshape(convert(window, FLOAT64), (same(window.size, size), 1))
    return convert(_spectrum(frames, 2, None, 0, onesided), x.dtype)
