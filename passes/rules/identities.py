"""Drop arithmetic, logic and casts that change nothing."""

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT16, FLOAT32, FLOAT64
from graphcert.passes.analysis.reshaping import reshaped
from graphcert.passes.analysis.shape_values import shape_vector
from graphcert.passes.analysis.uniform import uniform
from graphcert.passes.rule import Replacement, rule
from graphcert.passes.value import Unknown, Value, build

_NEUTRAL = {"Add": 0, "Sub": 0, "Or": 0, "Xor": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": 1}
_OPTIONAL_ZEROS = {
    "Conv": (2,),
    "ConvTranspose": (2,),
    "Gemm": (2,),
    "LayerNormalization": (2,),
    "RNN": (3, 5),
    "GRU": (3, 5),
    "LSTM": (3, 5, 6, 7),
}


@rule(
    " | ".join(f"{op}(x, c)" for op in _NEUTRAL),
    example="(float[N] x) => (float[N] y) <float one = {1}> { a = Mul(one, x) y = Abs(a) }",
)
def neutral_operand(root: Value, x: Value, c: Value) -> Replacement:
    """x + 0, x * 1, And(x, true) and the like -> x. Only an exact 0 or 1 counts."""
    if uniform(c) != _NEUTRAL[root.op]:
        return None
    if root.shape == x.shape:
        return x
    expanded = build("Expand", x, c.args[-1]) if c.op in ("Expand", "ConstantOfShape") else None
    if expanded is not None and expanded.shape == root.shape:
        return expanded
    return root.smallest(build("Expand", x, shape_vector(root, c.shape)))


@rule(
    "Where(condition, a, b)",
    example="(float[N] a, float[N] b) => (float[N] y) <bool c = {1}> { w = Where(c, a, b) y = Abs(w) }",
)
def decided_where(root: Value, condition: Value, a: Value, b: Value) -> Replacement:
    """A Where that always picks the same side -> that side."""
    flag = 1 if a == b else uniform(condition)
    chosen = a if flag else b
    return chosen if flag is not None and chosen.shape == root.shape else None


@rule(
    "Where(Not(condition), a, b)",
    example="(bool[N] c, float[N] a, float[N] b) => (float[N] y) { n = Not(c) y = Where(n, a, b) }",
)
def negated_where(condition: Value, a: Value, b: Value) -> Replacement:
    """Where(Not(c), a, b) -> Where(c, b, a)."""
    return build("Where", condition, b, a)


@rule("Not(Not(x)) | Neg(Neg(x))", example="(float[N] x) => (float[N] y) { a = Neg(x) b = Neg(a) y = Exp(b) }")
def undone(x: Value) -> Replacement:
    """Two negations cancel."""
    return x


@rule(
    " | ".join(f"{op}((once := {op}(_)))" for op in ("Relu", "Abs", "Floor", "Ceil", "Round", "Sign")),
    example="(float[N] x) => (float[N] y) { a = Relu(x) y = Relu(a) }",
)
def applied_twice(once: Value) -> Replacement:
    """Relu, Abs and the roundings do nothing a second time."""
    return once


@rule(
    "Mul(x, (inverse := Reciprocal(v) | Div(1, v)))",
    example="(float[N,4] x, float[N,1] v) => (float[N,4] y) { s = Sqrt(v) r = Reciprocal(s) y = Mul(x, r) }",
)
def divide_directly(x: Value, inverse: Value, v: Value) -> Replacement:
    """x * (1 / v) -> x / v, for floats."""
    return x / v if dtypes.is_float(x.dtype) and not inverse.is_shared and inverse.shape == v.shape else None


@rule(
    "Add((inner := Add(x, a)), b) | Mul((inner := Mul(x, a)), b)",
    example="(int64[N] x) => (int64[N] y) <int64 a = {2}, int64 b = {3}> { s = Add(x, a) y = Add(s, b) }",
)
def merge_integer_constants(root: Value, inner: Value, x: Value, a: Value, b: Value) -> Replacement:
    """(x + a) + b -> x + (a + b), and the same for products. Not for floats, where a large `a` would absorb `b`."""
    if inner.is_shared or not dtypes.is_integer(x.dtype) or x.is_constant or min(a.array.size, b.array.size) > 1:
        return None
    with np.errstate(over="ignore"):
        return root.rebuilt(x, np.asarray(a.array + b.array if root.op == "Add" else a.array * b.array))


@rule("CastLike(x, like)", example="(float[N] x, double z) => (double[N] y) { y = CastLike(x, z) }")
def cast_like(root: Value, x: Value, like: Value) -> Replacement:
    """CastLike -> Cast, which needs no second operand."""
    return build("Cast", x, to=dtypes.to_onnx(like.dtype), **root.node.attrs)


@rule("Cast(x)", example="(float[N] x) => (float[N] y) { c = Cast<to=1>(x) y = Abs(c) }")
def same_type_cast(root: Value, x: Value) -> Replacement:
    """A Cast to the type that the value has -> the value."""
    saturates = dtypes.is_float(x.dtype) and x.dtype.itemsize == 1
    return x if x.dtype == root.dtype and not saturates else None


@rule(
    "Cast((wide := Cast(x)))",
    example="(float16[N] x) => (int32[N] y) { w = Cast<to=1>(x) y = Cast<to=6>(w) }",
)
def lossless_cast(root: Value, wide: Value, x: Value) -> Replacement:
    """A Cast that loses nothing is skipped by the Cast after it."""
    # An integer wraps where the same number as a float is out of range.
    changes_kind = dtypes.is_float(wide.dtype) != dtypes.is_float(x.dtype) and dtypes.is_integer(root.dtype)
    if not dtypes.holds_all(wide.dtype, x.dtype) or (changes_kind and not dtypes.holds_all(root.dtype, x.dtype)):
        return None
    return None if root.dtype.hasobject else root.rebuilt(x)  # A number's text depends on its type.


@rule(
    "Dropout(x, ...)",
    example="(float[N] x) => (float[N] y) { d = Dropout(x) y = Abs(d) }",
)
def inference_dropout(root: Value, x: Value) -> Replacement:
    """Dropout outside training -> its input."""
    return None if root.attr("training_mode") or any(mask.uses for mask in root.outputs[1:]) else [x]


@rule(
    " | ".join(f"{op}(...)" for op in _OPTIONAL_ZEROS),
    example="(float[N,2] x, float[2,3] w) => (float[N,3] y) <float[3] b = {0, 0, 0}> { y = Gemm(x, w, b) }",
)
def zero_operand(root: Value) -> Replacement:
    """A bias or an initial recurrent state that is all zeros is left out."""
    names = root.node.inputs
    zeros = [i for i in _OPTIONAL_ZEROS[root.op] if any(names[i : i + 1]) and uniform(Value(root.scope, names[i])) == 0]
    return root.with_operands(dict.fromkeys(zeros)) if zeros else None


@rule(
    "Max(x) | Min(x) | Sum(x) | Mean(x) | Clip(x)",
    example="(float[N] x) => (float[N] y) { s = Sum(x) y = Abs(s) }",
)
def single_operand(root: Value, x: Value) -> Replacement:
    """Max, Min, Sum and Mean of one operand, and Clip of integers without bounds -> the operand."""
    return None if root.op == "Clip" and dtypes.is_float(x.dtype) else x  # A missing bound may clamp an infinity.


@rule(
    " | ".join(f"Reduce{kind}(x, ...)" for kind in ("Sum", "Mean", "Max", "Min", "Prod")),
    example="(float[N,1] x) => (float[N,1] y) <int64[1] last = {-1}> { s = ReduceMean(x, last) y = Abs(s) }",
)
def reduce_nothing(root: Value, x: Value) -> Replacement:
    """A sum, mean, product or extreme over axes of size 1 -> its input, without those axes unless they are kept."""
    axes = root.attr("axes") or (() if root.attr("noop_with_empty_axes") else range(x.rank))
    return reshaped(root, x, root.shape) if all(x.shape[axis] == 1 for axis in axes) else None


@rule(
    "MaxPool(x) | AveragePool(x) | Resize(x, ...)",
    example="(float[N,2,S] x) => (float[N,2,S] y) { p = MaxPool<kernel_shape=[1]>(x) y = Abs(p) }",
)
def resample_nothing(root: Value, x: Value) -> Replacement:
    """A pool of single elements with no stride or padding, or a Resize by 1 -> its input."""
    if root.shape != x.shape or len(root.node.outputs) > 1:
        return None
    if root.op != "Resize":
        single = {*root.attr("kernel_shape"), *(root.attr("strides") or ())} == {1}
        return x if single and not any(root.attr("pads") or ()) else None
    # The other modes shift the positions even at a scale of 1, and a scale just above 1 keeps the shape.
    centered = root.attr("coordinate_transformation_mode") in ("half_pixel", "pytorch_half_pixel", "asymmetric")
    stretches = root.attr("keep_aspect_ratio_policy") in (None, "stretch")
    return x if centered and stretches and set(root.attr("scales") or ()) <= {1} else None


@rule(
    "Clip((inner := Clip(x, ...) | Relu(x)), ...) | Relu((inner := Clip(x, ...)))"
    " | Min((inner := Max(x, _)), _) | Max((inner := Min(x, _)), _)",
    example="(float[N] x) => (float[N] y) <float low = {-1}, float six = {6}> { r = Relu(x) y = Clip(r, low, six) }",
)
def merge_clamps(root: Value, inner: Value, x: Value) -> Replacement:
    """Two clamps by constant scalars -> one Clip."""
    types = (FLOAT16, FLOAT32, FLOAT64) if root.scope.opset >= 12 else (FLOAT16, FLOAT32)  # As onnxruntime's Clip has.
    if inner.is_shared or x.dtype not in types or root.shape != x.shape:
        return None
    (low, high), (outer_low, outer_high) = _clamp(inner, x), _clamp(root, inner)
    # Each end is what the pair makes of an infinity, which is right also where the ranges do not meet.
    ends = [min(max(end, outer_low), outer_high) for end in (min(low, high), high)]
    if np.isnan([low, high, outer_low, outer_high]).any() or not np.isfinite(ends).all():
        return None
    return build("Clip", x, min=ends[0], max=ends[1])


def _clamp(y: Value, x: Value) -> tuple[float, float]:
    if y.op == "Relu":
        return 0.0, np.inf
    if y.op == "Clip":
        given = [y.attr("min"), y.attr("max")]
    else:
        bound = next((arg for arg in y.args if arg != x), x).array
        given = [bound, None] if y.op == "Max" else [None, bound]
    if any(np.size(bound) != 1 for bound in given):
        raise Unknown
    low, high = (end if bound is None else float(np.ravel(bound)[0]) for bound, end in zip(given, (-np.inf, np.inf)))
    return low, high
