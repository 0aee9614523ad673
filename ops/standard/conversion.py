"""Casts between element types."""

import math

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT64, DType
from graphcert.ops.registry import op
from graphcert.ops.tensor import Tensor, absolute, cast, elementwise, equal, log, maximum, minimum, where


def converted(
    x: Tensor, dtype: DType, saturate: int, *, saturate_infinity: bool = True, round_mode: str = "up"
) -> Tensor:
    """ONNX's cast, with its rules for floats of 8 bits or fewer, most of which lack an infinity.

    Before opset 24 the `fnuz` types turn an infinity into NaN even when they saturate.
    """
    if x.dtype == dtype or not dtypes.is_float(dtype) or dtype.itemsize > 1:
        return cast(x, dtype)
    if dtype.name == "float8_e8m0fnu":
        return _power_of_two(x, dtype, saturate, round_mode)
    wide, most = cast(x, FLOAT64), dtypes.float_format(dtype)[2]
    clamped = minimum(maximum(wide, -most), most)
    if not dtype.name.startswith("float8"):  # These lack a NaN too.
        return cast(where(equal(wide, wide), clamped, 0), dtype)
    unsigned_zero = dtype.name.endswith("fnuz")
    if saturate and unsigned_zero and not saturate_infinity:
        clamped = where(absolute(wide) < math.inf, clamped, wide)
    y = cast(clamped if saturate else wide, dtype)
    y = y if dtype.name == "float8_e5m2" else where(absolute(y) < math.inf, y, math.nan)
    return where(equal(y, 0), 0, y) if unsigned_zero else y


def _power_of_two(x: Tensor, dtype: DType, saturate: int, round_mode: str) -> Tensor:
    """The cast to float8e8m0, which has no sign, no zero and no mantissa. ONNX leaves a negative `x` open."""
    wide, most = absolute(cast(x, FLOAT64)), dtypes.float_format(dtype)[2]
    inside = minimum(maximum(wide, 1 / most), most)
    near = elementwise("pow", 2, elementwise("round", log(inside) / math.log(2)))
    below = where(near > inside, near / 2, near)
    upwards = {"up": inside > below, "down": inside < below, "nearest": inside >= 1.5 * below}[round_mode]
    y = where(upwards, 2 * below, below)
    return cast(y if saturate else where(equal(inside, wide), y, math.nan), dtype)


@op("Cast", since=6)
def cast_before_opset_24(x: Tensor, *, to: int, saturate: int = 1) -> Tensor:
    return converted(x, dtypes.from_onnx(to), saturate, saturate_infinity=False)


@op("Cast", since=24)
def cast_to(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(x, dtypes.from_onnx(to), saturate, round_mode=round_mode)


@op("CastLike", since=15)
def cast_like_before_opset_24(x: Tensor, like: Tensor, *, saturate: int = 1) -> Tensor:
    return converted(x, like.dtype, saturate, saturate_infinity=False)


@op("CastLike", since=24)
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(x, like.dtype, saturate, round_mode=round_mode)
