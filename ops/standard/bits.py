"""Reading the bits of one type as another."""

import ml_dtypes

from graphcert.graph import dtypes
from graphcert.graph.dtypes import BOOL, UINT8, Array, DType
from graphcert.graph.errors import UnsupportedError
from graphcert.ops.registry import op
from graphcert.ops.tensor import Tensor, opaque
from graphcert.ops.tracing import require


def _width(dtype: DType) -> int:
    if dtype.kind in "Oc":
        raise UnsupportedError("a BitCast of strings or complex numbers is not implemented")
    return 8 if dtype == BOOL else int((ml_dtypes.finfo if dtypes.is_float(dtype) else ml_dtypes.iinfo)(dtype).bits)


def _target(source: DType, to: int) -> DType:
    dtype = dtypes.from_onnx(to)
    require(_width(source) == _width(dtype), "{} and {} differ in width", source, dtype)
    return dtype


def _shapes(x: Tensor, *, to: int) -> Tensor:
    return opaque(_target(x.dtype, to), x.shape)


@op("BitCast", since=26, direct=True, shapes=_shapes)
def bit_cast(x: Array, *, to: int) -> Array:
    """Only a value of the declared type has bits, so the operand is rounded in every mode."""
    dtype = _target(x.dtype, to)
    if dtype == BOOL and (x.view(UINT8) > 1).any():
        raise UnsupportedError("a BitCast to bool of a byte other than 0 or 1 is not implemented")
    return x.view(dtype)
