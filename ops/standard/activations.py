"""Activation functions.

A default is the float32 that the schema stores, so that spelling the attribute out changes nothing.
"""

import math

from graphcert.graph import dtypes
from graphcert.graph.dtypes import BOOL, FLOAT64
from graphcert.ops.primitives import broadcast, reshape
from graphcert.ops.registry import op
from graphcert.ops.tensor import (
    Tensor,
    absolute,
    cast,
    convert,
    elementwise,
    exp,
    maximum,
    minimum,
    opaque,
    tanh,
    where,
)
from graphcert.ops.tracing import require, same_shape
from graphcert.ops.views import full


@op("Relu", since=6)
def relu(x: Tensor) -> Tensor:
    return maximum(x, 0)


@op("LeakyRelu", since=6)
def leaky_relu(x: Tensor, *, alpha: float = 0.009999999776482582) -> Tensor:
    return where(x < 0, alpha * x, x)


@op("PRelu", since=7)
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return where(x < 0, broadcast(slope, x.shape) * x, x)


@op("ThresholdedRelu", since=10)
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x > alpha, x, 0)


@op("Shrink", since=9)
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    real = x if dtypes.is_float(x.dtype) else cast(x, FLOAT64)
    # Whole steps stay in the integer type, since float64 does not hold every int64.
    y = x if bias.is_integer() else real
    return cast(where(real < -lambd, y + bias, where(real > lambd, y - bias, 0)), x.dtype)


@op("Elu", since=6)
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x < 0, alpha * elementwise("expm1", x), x)


@op("Selu", since=6)
def selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return gamma * elu(x, alpha=alpha)


@op("Celu", since=12)
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return maximum(x, 0) + minimum(alpha * elementwise("expm1", x / alpha), 0)


@op("Sigmoid", since=6)
def sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + exp(-x))


@op("HardSigmoid", since=6)
def hard_sigmoid(x: Tensor, *, alpha: float = 0.20000000298023224, beta: float = 0.5) -> Tensor:
    # The standard defines HardSwish both by 1/6 and by this op, whose float32 attribute can only come close to it.
    slope = 1 / 6 if alpha == 0.1666666716337204 else alpha
    return maximum(minimum(slope * x + beta, 1), 0)


@op("HardSwish", since=14)
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6)


@op("Swish", since=24)
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * sigmoid(x if alpha == 1 else alpha * x)


@op("Softplus")
def softplus(x: Tensor) -> Tensor:
    """log(1 + exp(x)), in a form that does not overflow."""
    return maximum(x, 0) + elementwise("log1p", exp(-absolute(x)))


@op("Softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (1 + absolute(x))


@op("Mish", since=18)
def mish(x: Tensor) -> Tensor:
    return x * tanh(softplus(x))


@op("Gelu", since=20)
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    require(approximate in ("none", "tanh"), "{!r} is no approximation of Gelu", approximate)
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + elementwise("erf", x / math.sqrt(2)))


def _gated(gate: Tensor, value: Tensor) -> Tensor:
    shape = same_shape(gate.shape, value.shape)
    return broadcast(gate, shape) * broadcast(value, shape)


@op("SwiGLU", since=28)
def swiglu(gate: Tensor, value: Tensor, *, alpha: float = 1.0) -> Tensor:
    return _gated(swish(gate, alpha=alpha), value)


@op("GeGLU", since=29)
def geglu(gate: Tensor, value: Tensor, *, approximate: str = "none") -> Tensor:
    return _gated(gelu(gate, approximate=approximate), value)


@op("Dropout", since=7)
def dropout_with_float_mask(x: Tensor, *, ratio: float = 0.5) -> list[Tensor]:
    return [x, full(x.shape, 1, x.dtype)]


@op("Dropout", since=10)
def dropout_by_attribute(x: Tensor, *, ratio: float = 0.5) -> list[Tensor]:
    return [x, full(x.shape, 1, BOOL)]


@op("Dropout", since=12)
def dropout(
    x: Tensor,
    ratio: Tensor | None = None,
    training_mode: Tensor | None = None,
    kept: Tensor | None = None,
    *,
    seed: int | None = None,
) -> list[Tensor]:
    """`kept` is no input of ONNX's. In training mode the interpreter draws that mask, and adds it to the node."""
    if kept is not None:
        share = 0.5 if ratio is None else 1 - convert(reshape(ratio, ()), x.dtype)
        return [x * cast(kept, x.dtype) / share, kept]
    if training_mode is None or training_mode.scalar() == 0:
        return dropout_by_attribute(x)
    return [opaque(x.dtype, x.shape), opaque(BOOL, x.shape)]
