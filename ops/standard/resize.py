"""Resize, one axis at a time.

Coordinates are float64 tensors, which no mode rounds or moves. Where one picks an element, each step is cast to
float32, as onnxruntime computes it, so that ties fall the same way. Interpolation uses them unrounded.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import FLOAT32, FLOAT64, INT64
from graphcert.graph.errors import UnsupportedError
from graphcert.ops.primitives import gather, iota, reduce, reshape
from graphcert.ops.registry import op
from graphcert.ops.standard import shapes
from graphcert.ops.tensor import (
    Tensor,
    absolute,
    cast,
    constant,
    convert,
    elementwise,
    floor,
    literal,
    maximum,
    minimum,
    opaque,
    where,
)
from graphcert.ops.tracing import has_shortcut, is_symbolic, require, require_at_most, unknown_dim
from graphcert.ops.views import along, unsqueeze

_CROP = "tf_crop_and_resize"
_MAX_SHORT_NUMERATOR = 1 << 10
_HALF = 0.5 + 1e-6  # A tie that float32 has missed by a rounding is still a tie.


@dataclass(frozen=True)
class ResizedAxis:
    """One axis, from `size` to `resized`. Without a `scale`, it is their ratio. `roi` serves `tf_crop_and_resize`."""

    size: Dim
    resized: Dim
    scale: float | None = None
    roi: tuple[float, float] = (0.0, 1.0)

    @property
    def is_identity(self) -> bool:
        return self.size == self.resized and self.scale in (None, 1) and self.roi == (0, 1)

    def ratio(self) -> Tensor:
        return _real(self.resized) / _real(self.size) if self.scale is None else _real(self.scale)


def _real(value: Dim | float) -> Tensor:
    return literal(value, FLOAT64)


def _single(x: Tensor) -> Tensor:
    return cast(cast(x, FLOAT32), FLOAT64)


def scaled_size(size: Dim, scale: float) -> Dim:
    """Exact for a scale of a few bits, such as 2 or 0.75. Others multiply in float32, where 10 * 0.7 is 7."""
    require(0 < scale < math.inf, "cannot resize by {}", scale)
    numerator, denominator = scale.as_integer_ratio()
    if numerator <= _MAX_SHORT_NUMERATOR or denominator == 1:
        return size * numerator // denominator
    return int(np.float32(size) * np.float32(scale)) if isinstance(size, int) else unknown_dim(0, _most(size, scale))


def _most(size: Dim, scale: float) -> int:
    return max(math.ceil(dims.bounds(size)[1] * scale * (1 + 2**-20)), 0)


def _coordinates(stretch: ResizedAxis, mode: str, rounded: Callable[[Tensor], Tensor]) -> Tensor:
    """Where in the input each element of the output lies."""
    at, scale = cast(iota(stretch.resized), FLOAT64), rounded(stretch.ratio())
    last, gaps = stretch.size - 1, dims.maximum(stretch.resized - 1, 1)
    several = _real(stretch.resized) > 1
    centres = rounded((at + 0.5) / scale)
    match mode:
        case "asymmetric":
            return rounded(at / scale)
        case "half_pixel":
            return rounded(centres - 0.5)
        case "tf_half_pixel_for_nn":
            return centres
        case "pytorch_half_pixel":
            return where(several, rounded(centres - 0.5), 0)
        case "half_pixel_symmetric":
            adjustment = rounded(_real(stretch.resized) / rounded(scale * stretch.size))
            offset = rounded(_real(stretch.size) / 2 * rounded(1 - adjustment))
            return rounded(offset + (at + 0.5) / scale - 0.5)  # onnxruntime takes these steps in float64.
        case "align_corners":
            return rounded(rounded(at * last) / gaps)
        case "tf_crop_and_resize":
            start, end = map(_real, stretch.roi)
            spread = rounded(rounded(rounded(at * rounded(end - start)) * last) / gaps)
            return where(several, rounded(rounded(start * last) + spread), rounded(0.5 * rounded(start + end) * last))
    raise UnsupportedError(f"the coordinate transformation {mode!r} is not implemented")


def clamped(places: Tensor, size: Dim) -> Tensor:
    """Whole floats as indices. NaN gives 0."""
    return cast(where(places > 0, minimum(places, size - 1), 0), INT64)


def nearest_indices(
    stretch: ResizedAxis, coordinate_transformation_mode: str = "half_pixel", nearest_mode: str = "round_prefer_floor"
) -> Tensor:
    """The int64 index of the input element that each output element copies."""
    if stretch.is_identity:
        return iota(stretch.size)
    at = _coordinates(stretch, coordinate_transformation_mode, _single)
    shift = {"floor": 0.0, "ceil": 0.0, "round_prefer_floor": -_HALF, "round_prefer_ceil": _HALF}[nearest_mode]
    upwards = nearest_mode in ("ceil", "round_prefer_floor")
    return clamped(elementwise("ceil" if upwards else "floor", at + shift), stretch.size)


def cubic_weights(distance: Tensor, a: float) -> Tensor:
    """Keys' kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return where(distance <= 1, near, where(distance < 2, far, 0))


def _interpolate(
    x: Tensor, axis: int, stretch: ResizedAxis, at: Tensor, cubic: float | None, antialias: int, exclude_outside: int
) -> Tensor:
    if not dtypes.is_float(x.dtype):
        raise UnsupportedError("ONNX does not say how interpolated integers are rounded")
    reach: Dim = 1 if cubic is None else 2
    if antialias and stretch.scale is not None:
        reach = math.ceil((1 if cubic is None else 2) / min(stretch.scale, 1))
    elif antialias:
        reach = dims.maximum(reach, -(-reach * stretch.size // dims.maximum(stretch.resized, 1)))
    at = unsqueeze(at, 1)
    places = floor(at) + cast(iota(2 * reach) - (reach - 1), FLOAT64)
    distance = absolute(places - at) * minimum(stretch.ratio(), 1) if antialias else absolute(places - at)
    weights = maximum(1 - distance, 0) if cubic is None else cubic_weights(distance, cubic)
    if exclude_outside:
        weights = where((places >= 0) & (places < stretch.size), weights, 0)
    if exclude_outside or antialias:
        weights = weights / reduce("add", weights, [1], keepdims=True)
    weights = reshape(convert(weights, x.dtype), weights.shape + (1,) * (x.rank - axis - 1))
    return reduce("add", gather(x, [clamped(places, stretch.size)], axis) * weights, [axis + 1])


def _by_sizes(old: Sequence[Dim], new: Sequence[Dim], policy: str) -> list[ResizedAxis]:
    if policy == "stretch":
        return list(map(ResizedAxis, old, new))
    choose = {"not_larger": min, "not_smaller": max}[policy]
    lengths, limits = dims.static(old), dims.static(new)
    if lengths is None or limits is None:
        return [ResizedAxis(size, unknown_dim()) for size in old]
    scale = choose(np.float32(limit / length) for length, limit in zip(lengths, limits))
    return [ResizedAxis(n, math.floor(float(scale * np.float32(n)) + 0.5), float(scale)) for n in lengths]


def stretches(
    x: Tensor,
    roi: Tensor | None,
    scales: Tensor | None,
    sizes: Tensor | None,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> dict[int, ResizedAxis]:
    """What Resize's operands ask of each axis that they name. `roi` is None unless it takes effect."""
    axes = [x.axis(axis) for axis in axes] or range(x.rank)
    old = [x.shape[axis] for axis in axes]
    factors = [] if scales is None else shapes.listed(scales)
    targets = () if sizes is None else shapes.sizes(sizes)
    require(sorted((len(factors), len(targets))) == [0, len(axes)], "expected {} scales or sizes", len(axes))
    if len(set(axes)) < len(axes):
        raise UnsupportedError("ONNX does not say what resizing an axis twice means")
    resized = [ResizedAxis(n, scaled_size(n, scale), scale) for n, scale in zip(old, map(float, factors))]  # type: ignore[arg-type]
    resized = resized or _by_sizes(old, targets, keep_aspect_ratio_policy)
    ends = [] if roi is None else roi.values()
    if ends:
        require(len(ends) == 2 * len(axes), "expected a roi of {} values, not {}", 2 * len(axes), len(ends))
        resized = [
            ResizedAxis(s.size, s.resized, s.scale, (ends[i], ends[len(axes) + i])) for i, s in enumerate(resized)
        ]
    if factors and any(s.roi[1] - s.roi[0] != 1 for s in resized):
        raise UnsupportedError("ONNX's text and its shape inference disagree on the size of a scaled crop")
    return dict(zip(axes, resized))


@op("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    transformation = coordinate_transformation_mode
    roi = roi if transformation == _CROP else None
    if is_symbolic() and any(v is not None and v.size != 0 and v.known is None for v in (roi, scales, sizes)):
        named = [x.axis(axis) for axis in axes] or range(x.rank)
        return opaque(x.dtype, tuple(unknown_dim() if i in named else size for i, size in enumerate(x.shape)))
    plan = stretches(x, roi, scales, sizes, axes, keep_aspect_ratio_policy)
    plan = {axis: stretch for axis, stretch in plan.items() if not stretch.is_identity}
    # The last axis goes first: its gather moves single elements, so it should see the fewest.
    for axis, stretch in sorted(plan.items(), reverse=True):
        if stretch.scale is None:
            has_shortcut(dims.is_zero(stretch.size - stretch.resized))
            require_at_most(dims.minimum(stretch.resized, 1), stretch.size, "cannot stretch an empty axis")
        if mode == "nearest":
            x = gather(x, [nearest_indices(stretch, transformation, nearest_mode)], axis)
        else:
            at = _coordinates(stretch, transformation, lambda exact: exact)
            cubic = {"linear": None, "cubic": cubic_coeff_a}[mode]
            x = _interpolate(x, axis, stretch, at, cubic, antialias, exclude_outside)
    for axis, stretch in plan.items() if transformation == _CROP else ():
        at = along(_coordinates(stretch, _CROP, _single), axis, x.rank)
        x = where((at < 0) | (at > stretch.size - 1), extrapolation_value, x)
    return x


@op("Upsample", since=9)
def upsample(x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    require(scales.known is None or min(scales.values(), default=1) >= 1, "Upsample cannot shrink")
    return resize(x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


@op("Upsample", since=7)
def upsample_by_attribute(x: Tensor, *, scales: Sequence[float], mode: str = "nearest") -> Tensor:
    return upsample(x, constant(np.array(scales, FLOAT32)), mode=mode)


@op("Resize", since=10)
def resize_in_opset_10(x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    """The text gives only the shape. As in onnxruntime, the nearest element is the next one where an axis shrinks."""
    if mode != "nearest" or (is_symbolic() and scales.known is None):
        return resize(x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric")
    for axis, stretch in sorted(stretches(x, None, scales, None).items(), reverse=True):
        if not stretch.is_identity:
            shrinks = stretch.scale is not None and stretch.scale < 1
            x = gather(x, [nearest_indices(stretch, "asymmetric", "ceil" if shrinks else "floor")], axis)
    return x
