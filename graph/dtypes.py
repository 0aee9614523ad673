"""Element types. They are NumPy dtypes, with ml_dtypes supplying the narrow ones."""

from functools import cache, lru_cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray

from graphcert.graph.errors import ModelError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
STRING: DType = np.dtype(object)


@cache
def from_onnx(code: int) -> DType:
    try:
        return onnx.helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise ModelError(f"{code} is not an ONNX element type") from None


@cache
def to_onnx(dtype: DType) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))


@cache
def is_float(dtype: DType) -> bool:
    return dtype.name.startswith(("float", "bfloat"))


@cache
def is_integer(dtype: DType) -> bool:
    return dtype.name.startswith(("int", "uint"))


@cache
def stored_bits(dtype: DType) -> int:
    """Of one element in a file."""
    narrow = dtype.itemsize == 1 and dtype != BOOL
    return int((ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo)(dtype).bits) if narrow else 8 * dtype.itemsize


def is_packed(dtype: DType) -> bool:
    return stored_bits(dtype) < 8


@cache
def integer_range(dtype: DType) -> tuple[int, int]:
    """The least and greatest value of an integer type, or of bool."""
    if dtype == BOOL:
        return 0, 1
    info = ml_dtypes.iinfo(dtype)
    return int(info.min), int(info.max)


@cache
def float_format(dtype: DType) -> tuple[int, int, float]:
    """A float type's stored mantissa bits, least normal exponent and greatest finite value."""
    info = ml_dtypes.finfo(dtype)
    return int(info.nmant), int(info.minexp), float(info.max)


@cache
def holds_all(wide: DType, narrow: DType) -> bool:
    """Whether every value of `narrow` is a value of `wide`, so that the cast loses nothing."""
    if wide == narrow:
        return True
    if not all(is_float(t) or is_integer(t) or t == BOOL for t in (wide, narrow)):
        return False
    if is_float(wide) and wide.itemsize == 1:  # These differ in which zeros, infinities and NaNs they have.
        return False
    if is_float(narrow):
        if not is_float(wide):
            return False
        bits, least, most = float_format(narrow)
        wide_bits, wide_least, wide_most = float_format(wide)
        return wide_bits >= bits and wide_least <= least and wide_most >= most
    low, high = integer_range(narrow)
    if is_float(wide):
        return max(-low, high) <= 1 << (float_format(wide)[0] + 1)
    wide_low, wide_high = integer_range(wide)
    return wide_low <= low and high <= wide_high


@lru_cache(maxsize=1 << 10)
def is_representable(value: float, dtype: DType) -> bool:
    with np.errstate(all="ignore"):
        return float(dtype.type(float(value))) == value
