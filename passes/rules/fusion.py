"""Use the standard's fused ops, where the model's opset has them."""

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.dtypes import FLOAT32
from graphcert.passes.analysis.formulas import (
    FUSED_TYPES,
    GELU,
    LAYER_NORM,
    RMS_NORM,
    per_element,
    scalar,
    spelled_gelu,
    unit_scale,
)
from graphcert.passes.rule import Replacement, rule
from graphcert.passes.value import Unknown, Value, build


@rule(
    LAYER_NORM,
    example="""(float[N,4] x) => (float[N,4] y) <int64[1] last = {-1}, float two = {2}, float eps = {0.00001}>
        { m = ReduceMean(x, last) c = Sub(x, m) s = Pow(c, two) v = ReduceMean(s, last) e = Add(v, eps) d = Sqrt(e)
          y = Div(c, d) }""",
)
def layer_norm(root: Value, x: Value, mean: Value, variance: Value, epsilon: Value) -> Replacement:
    """(x - mean) / sqrt(variance + epsilon) over trailing axes -> LayerNormalization, from opset 17."""
    if root.scope.opset < 17:
        return None
    ones = unit_scale(root, x, mean, variance)
    return root.smallest(build("LayerNormalization", x, ones, axis=-ones.rank, epsilon=scalar(epsilon)))


@rule(
    RMS_NORM,
    example="""(float[N,4] x) => (float[N,4] y) <int64[1] last = {-1}, float eps = {0.00001}>
        { s = Mul(x, x) v = ReduceMean(s, last) e = Add(v, eps) d = Sqrt(e) y = Div(x, d) }""",
    opset=23,
)
def rms_norm(root: Value, x: Value, mean: Value, epsilon: Value) -> Replacement:
    """x / sqrt(mean(x * x) + epsilon) over trailing axes -> RMSNormalization, from opset 23."""
    if root.scope.opset < 23:
        return None
    ones = unit_scale(root, x, mean)
    return root.smallest(build("RMSNormalization", x, ones, axis=-ones.rank, epsilon=scalar(epsilon)))


@rule(
    "Mul((norm := LayerNormalization(x, 1) | RMSNormalization(x, 1)), c) | Add((norm := LayerNormalization(x, _)), c)",
    example="""(float[N,2] x, float[2] g) => (float[N,2] y) <float[2] ones = {1, 1}>
        { n = LayerNormalization(x, ones) y = Mul(n, g) }""",
)
def affine_into_norm(root: Value, norm: Value, x: Value, c: Value) -> Replacement:
    """The scale and the bias after a norm that has none -> its operands."""
    if norm.is_shared or len(norm.node.outputs) > 1 or root.shape != x.shape:
        return None
    operand = per_element(c, x, norm.attr("axis"))
    return norm.with_operands({1 if root.op == "Mul" else 2: operand})


@rule(
    GELU,
    example="""(float[N] x) => (float[N] y) <float root = {1.4142135}, float one = {1}, float half = {0.5}>
        { d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half) }""",
    opset=20,
)
def gelu(root: Value) -> Replacement:
    """x * (1 + erf(x / sqrt(2))) / 2, or its tanh form, however it is grouped -> Gelu, from opset 20."""
    if root.scope.opset < 20:
        return None
    x, approximate = spelled_gelu(root)
    return root.smallest(build("Gelu", x, approximate=None if approximate == "none" else approximate))


def _is(c: Value, number: float) -> bool:
    """Whether a constant is `number`, rounded to its type."""
    return c.is_constant and c.array.size == 1 and c.array.item() == c.dtype.type(number)


def _without_factor(y: Value, factor: float) -> Value | None:
    if y.op == "Div":
        return y.args[0] if _is(y.args[1], 1 / factor) else None
    pairs = (y.args, y.args[::-1]) if y.op == "Mul" else ()
    return next((x for x, c in pairs if _is(c, factor)), None)


_RAMP = "(ramp := Clip(Add(x, 3), 0, 6))"


@rule(
    f"Div({_RAMP} | Mul(x, {_RAMP}), _) | Mul({_RAMP} | Mul(x, {_RAMP}), _)",
    example="""(float[N] x) => (float[N] y) <float zero = {0}, float three = {3}, float six = {6}>
        { a = Add(x, three) c = Clip(a, zero, six) y = Div(c, six) }""",
)
def hard_sigmoid(root: Value, x: Value, ramp: Value) -> Replacement:
    """clip(x + 3, 0, 6) / 6, alone or times x, as MobileNetV3 is exported -> HardSigmoid."""
    scaled = _without_factor(root, 1 / 6)
    if scaled is None or x.dtype != FLOAT32 or root.shape != x.shape:
        return None
    gate = build("HardSigmoid", x, alpha=np.float32(1 / 6))
    return root.smallest(gate if scaled == ramp else x * gate)


@rule(
    "Mul(x, (gate := HardSigmoid(x) | Sigmoid(x)))",
    example="(float[N] x) => (float[N] y) { g = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, g) }",
)
def swish(root: Value, x: Value, gate: Value) -> Replacement:
    """x * HardSigmoid(x) -> HardSwish, from opset 14, and x * Sigmoid(x) -> Swish, from opset 24."""
    if gate.is_shared or x.dtype not in FUSED_TYPES:
        return None
    if gate.op == "Sigmoid":
        return build("Swish", x) if root.scope.opset >= 24 else None
    hard = gate.attr("alpha") == np.float32(1 / 6) and gate.attr("beta") == 0.5
    return build("HardSwish", x) if hard and root.scope.opset >= 14 else None


@rule(
    "Div((weights := Exp(Sub(x, (top := ReduceMax(x, ...))))), (total := ReduceSum(weights, ...)))",
    example="""(float[N,S] x) => (float[N,S] y) <int64[1] last = {-1}>
        { m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last) y = Div(e, s) }""",
)
def softmax(root: Value, x: Value, top: Value, total: Value) -> Replacement:
    """exp(x - max(x)) over its sum along one axis -> Softmax.

    Without the maximum it stays: beside an infinite element the others are 0 there, where Softmax gives NaN.
    """
    axes, other = ([axis % x.rank for axis in reduction.attr("axes") or ()] for reduction in (total, top))
    if len(axes) != 1 or other != axes or not total.attr("keepdims") or not top.attr("keepdims"):
        return None
    return root.smallest(build("Softmax", x, axis=axes[0])) if root.scope.opset >= 13 or axes == [x.rank - 1] else None


@rule(
    "Log((weights := Softmax(x)))",
    example="(float[N,4] x) => (float[N,4] y) { s = Softmax(x) y = Log(s) }",
)
def log_softmax(weights: Value, x: Value) -> Replacement:
    """Log(Softmax(x)) -> LogSoftmax(x), which stays finite where the weights underflow."""
    return None if weights.is_shared or not dtypes.is_float(x.dtype) else build("LogSoftmax", x, **weights.node.attrs)


@rule(
    "Conv((padded := Pad(x, ...)), ...)",
    example="""(float[N,1,S] x, float[2,1,3] w) => (float[N,2,S] y) <int64[6] p = {0, 0, 1, 0, 0, 1}>
        { q = Pad(x, p) y = Conv(q, w) }""",
)
def pad_into_conv(root: Value, padded: Value, x: Value) -> Replacement:
    """Zero padding of the spatial axes -> the Conv's own pads."""
    return root.with_operands({0: x}, pads=_joined_pads(root, padded))


@rule(
    "AveragePool((padded := Pad(x, ...)))",
    example="""(float[N,1,5] x) => (float[N,1,5] y) <int64[6] p = {0, 0, 1, 0, 0, 1}>
        { q = Pad(x, p) y = AveragePool<kernel_shape=[3]>(q) }""",
)
def pad_into_average_pool(root: Value, padded: Value, x: Value) -> Replacement:
    """Zero padding of the spatial axes -> the pool's own pads, counted in the average."""
    pads = _joined_pads(root, padded)
    if root.attr("ceil_mode") or (any(root.attr("pads") or ()) and not root.attr("count_include_pad")):
        return None
    # onnxruntime refuses pads as long as the kernel, and an input that is empty without them.
    if any(pad >= size for pad, size in zip(pads, root.attr("kernel_shape") * 2)):
        return None
    filled = all(dims.at_most(1, size) for size in x.shape[2:])
    return root.with_operands({0: x}, pads=pads, count_include_pad=1) if filled else None


def _joined_pads(y: Value, padded: Value) -> list[int]:
    """The pads of a Conv or a pool, with those of the Pad before it."""
    fill = padded.attr("constant_value") or padded.attr("value") or 0
    if padded.is_shared or padded.attr("mode") != "constant" or np.any(fill) or y.attr("auto_pad") != "NOTSET":
        raise Unknown
    pads = np.zeros((2, padded.rank), int)
    pads[:, list(padded.attr("axes") or range(padded.rank))] = np.reshape(padded.attr("pads"), (2, -1))
    if pads[:, :2].any() or (pads < 0).any():
        raise Unknown
    return [int(pad) for pad in pads[:, 2:].ravel() + (y.attr("pads") or 0)]
