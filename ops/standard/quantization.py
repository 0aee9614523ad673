"""Linear quantization, and products of quantized matrices."""

from graphcert.graph import dims, dtypes
from graphcert.graph.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT32, UINT8, DType
from graphcert.graph.errors import UnsupportedError
from graphcert.ops.primitives import broadcast, gather, iota, reduce, reshape
from graphcert.ops.registry import op
from graphcert.ops.standard.conversion import converted
from graphcert.ops.standard.linear import matrix_product
from graphcert.ops.tensor import Tensor, cast, convert, elementwise, equal, maximum, minimum, where
from graphcert.ops.tracing import require, same_shape
from graphcert.ops.views import along, squeeze, unsqueeze


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """The scale or zero point of each element of `x`: one for the tensor, for each slice, or for each block."""
    require(block_size >= 0, "a block cannot have {} elements", block_size)
    if parameter.size == 1 and not (block_size and parameter.rank == x.rank):
        return reshape(parameter, ())
    if not block_size:
        require(parameter.rank == 1, "a scale or zero point of shape {} needs a block size", parameter.shape)
        per_axis = -x.rank <= axis < x.rank
        return broadcast(along(parameter, x.axis(axis), x.rank) if per_axis else reshape(parameter, ()), x.shape)
    axis = x.axis(axis)
    blocks = (*x.shape[:axis], (x.shape[axis] + block_size - 1) // block_size, *x.shape[axis + 1 :])
    same_shape(parameter.shape, blocks)
    return gather(broadcast(parameter, blocks), [iota(x.shape[axis]) / block_size], axis)


def requantized(steps: Tensor, zero_point: Tensor | None, dtype: DType) -> Tensor:
    """A real number of steps from the zero point, as the nearest value of an integer type."""
    whole = elementwise("round", steps)
    whole = whole if zero_point is None else whole + convert(zero_point, steps.dtype)
    low, high = dtypes.integer_range(dtype)
    return cast(minimum(maximum(whole, low), high), dtype)


def _quotient(x: Tensor, scale: Tensor, precision: DType) -> Tensor:
    """A division in half precision is rounded in every mode, since it decides which step `x` falls on."""
    if precision in (FLOAT16, BFLOAT16):
        x, scale = (cast(cast(operand, precision), FLOAT32) for operand in (x, scale))
        return cast(cast(x / scale, precision), FLOAT32)
    wide = FLOAT64 if precision in (FLOAT64, INT32) else FLOAT32
    return convert(x, wide) / convert(scale, wide)


@op("QuantizeLinear", since=10, attributes=("axis", "block_size", "output_dtype", "saturate"))
def quantize(x: Tensor, scale: Tensor, zero_point: Tensor | None = None, **attrs: int) -> Tensor:
    """Before opset 23 the standard names no precision, and onnxruntime divides 16-bit floats in float32."""
    precision = dtypes.to_onnx(FLOAT32) if scale.dtype in (FLOAT16, BFLOAT16) else 0
    return quantize_in_precision(x, scale, zero_point, precision=precision, **attrs)


@op("QuantizeLinear", since=23)
def quantize_in_precision(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    implied = UINT8 if zero_point is None else zero_point.dtype
    dtype = dtypes.from_onnx(output_dtype) if output_dtype else implied
    require(zero_point is None or zero_point.dtype == dtype, "the zero point must be of the type {}", dtype)
    if precision and dtypes.from_onnx(precision) not in (FLOAT16, BFLOAT16, FLOAT32, FLOAT64):
        raise UnsupportedError(f"quantizing in the precision {dtypes.from_onnx(precision)} is not implemented")
    steps = _quotient(x, _spread(scale, x, axis, block_size), dtypes.from_onnx(precision) if precision else scale.dtype)
    zero = None if zero_point is None else _spread(zero_point, x, axis, block_size)
    if dtypes.is_float(dtype):
        return converted(steps if zero is None else steps + convert(zero, steps.dtype), dtype, saturate)
    return requantized(steps, zero, dtype)


@op("DequantizeLinear", since=10)
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = dtypes.from_onnx(output_dtype) if output_dtype else scale.dtype
    if dtype not in (FLOAT16, BFLOAT16, FLOAT32, FLOAT64):
        raise UnsupportedError(f"dequantizing to {dtype} is not implemented")
    steps = convert(x, dtype)
    if zero_point is not None:
        steps = steps - _spread(convert(zero_point, dtype), x, axis, block_size)
    return steps * _spread(convert(scale, dtype), x, axis, block_size)


@op("DynamicQuantizeLinear", since=11)
def quantize_dynamically(x: Tensor) -> list[Tensor]:
    low = minimum(reduce("min", x, range(x.rank)), 0)
    high = maximum(reduce("max", x, range(x.rank)), 0)
    scale = where(equal(low, high), 1, (high - low) / 255)
    zero_point = requantized(-low / scale, None, UINT8)
    return [requantized(x / scale, zero_point, UINT8), scale, zero_point]


def _per_row(parameter: Tensor) -> Tensor:
    """A left operand's scale or zero point, in which a vector runs down the rows."""
    if parameter.size == 1:
        return reshape(parameter, ())
    return unsqueeze(parameter, 1) if parameter.rank == 1 else parameter


def _centered(x: Tensor, zero_point: Tensor | None, dtype: DType) -> Tensor:
    return cast(x, dtype) if zero_point is None else cast(x, dtype) - broadcast(cast(zero_point, dtype), x.shape)


@op("MatMulInteger", since=10)
def integer_product(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    a_zero = a_zero if a_zero is None or a.rank == 1 else _per_row(a_zero)
    return matrix_product(_centered(a, a_zero, INT32), _centered(b, b_zero, INT32))


@op("QLinearMatMul", since=10)
def quantized_product(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    if dims.equal(y_scale.size, 1) is False or dims.equal(y_zero.size, 1) is False:
        raise UnsupportedError("QLinearMatMul is implemented with one output scale only")
    left, right = unsqueeze(a, 0) if a.rank == 1 else a, unsqueeze(b, 1) if b.rank == 1 else b
    dtype = INT32 if dtypes.is_integer(a.dtype) and dtypes.is_integer(b.dtype) else FLOAT32
    sums = matrix_product(_centered(left, _per_row(a_zero), dtype), _centered(right, b_zero, dtype))
    scale = convert(_per_row(a_scale), FLOAT32) * convert(b_scale, FLOAT32) / convert(y_scale, FLOAT32)
    steps = convert(sums, FLOAT32) * broadcast(scale, sums.shape)
    zero = broadcast(y_zero, sums.shape)
    floats = dtypes.is_float(zero.dtype)
    y = converted(steps + convert(zero, FLOAT32), zero.dtype, 1) if floats else requantized(steps, zero, zero.dtype)
    y = squeeze(y, y.rank - 2) if a.rank == 1 else y
    return squeeze(y, y.rank - 1) if b.rank == 1 else y
