"""Use onnxruntime's own fused ops, with `--target onnxruntime`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcert.graph import dims
from graphcert.graph.dtypes import FLOAT32, INT32
from graphcert.graph.ir import Node
from graphcert.ops.standard.normalization import EPSILON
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
from graphcert.passes.analysis.positions import linear
from graphcert.passes.analysis.reordering import permutation
from graphcert.passes.analysis.reshaping import reshaped
from graphcert.passes.rule import Replacement, rule
from graphcert.passes.value import Unknown, Value, build, build_many, integers

_TARGET = "onnxruntime"
_OWN_LAYER_NORM, _OWN_RMS_NORM = "onnxruntime.LayerNormalization", "onnxruntime.SimplifiedLayerNormalization"
_SKIP_NORMS = {
    "LayerNormalization": "com.microsoft.SkipLayerNormalization",
    "RMSNormalization": "com.microsoft.SkipSimplifiedLayerNormalization",
    "SimplifiedLayerNormalization": "com.microsoft.SkipSimplifiedLayerNormalization",
}
_STEPS_TO_SOFTMAX = 8


def _own_norm(op: str, *operands: Value, **attrs: Any) -> Value:
    """One of the norms that onnxruntime adds to the default domain. `build` would find that the opset lacks it."""
    scope = operands[0].scope
    return Value(scope, scope.draft(op, tuple(x.name for x in operands), 1, attrs).outputs[0])


@rule(
    LAYER_NORM,
    example="""(float[N,4] x) => (float[N,4] y) <float eps = {0.00001}>
        { m = ReduceMean<axes=[-1]>(x) c = Sub(x, m) s = Mul(c, c) v = ReduceMean<axes=[-1]>(s) e = Add(v, eps)
          d = Sqrt(e) y = Div(c, d) }""",
    opset=13,
    target=_TARGET,
)
def early_layer_norm(root: Value, x: Value, mean: Value, variance: Value, epsilon: Value) -> Replacement:
    """(x - mean) / sqrt(variance + epsilon) -> onnxruntime's LayerNormalization, before opset 17."""
    if root.scope.opset >= 17:
        return None
    ones = unit_scale(root, x, mean, variance)
    return root.smallest(_own_norm("LayerNormalization", x, ones, axis=-ones.rank, epsilon=scalar(epsilon)))


@rule(
    RMS_NORM,
    example="""(float[N,4] x) => (float[N,4] y) <int64[1] last = {-1}, float eps = {0.00001}>
        { s = Mul(x, x) v = ReduceMean(s, last) e = Add(v, eps) d = Sqrt(e) y = Div(x, d) }""",
    target=_TARGET,
)
def early_rms_norm(root: Value, x: Value, mean: Value, epsilon: Value) -> Replacement:
    """x / sqrt(mean(x * x) + epsilon) -> SimplifiedLayerNormalization, before opset 23."""
    if root.scope.opset >= 23:
        return None
    ones = unit_scale(root, x, mean)
    return root.smallest(_own_norm("SimplifiedLayerNormalization", x, ones, axis=-ones.rank, epsilon=scalar(epsilon)))


@rule(
    f"Mul((norm := {_OWN_LAYER_NORM}(x, 1) | {_OWN_RMS_NORM}(x, 1)), c) | Add((norm := {_OWN_LAYER_NORM}(x, _)), c)",
    example="""(float[N,2] x, float[2] g) => (float[N,2] y) <float[2] ones = {1, 1}>
        { n = SimplifiedLayerNormalization(x, ones) y = Mul(n, g) }""",
    target=_TARGET,
)
def affine_into_early_norm(root: Value, norm: Value, x: Value, c: Value) -> Replacement:
    """The scale and the bias after one of these two that has none -> its operands."""
    if norm.is_shared or len(norm.node.outputs) > 1 or root.shape != x.shape:
        return None
    kept = norm.args[: 1 if root.op == "Mul" else 2]
    return _own_norm(norm.node.op, *kept, per_element(c, x, norm.node.attrs.get("axis", -1)), **norm.node.attrs)


@rule(
    GELU,
    example="""(float[N] x) => (float[N] y) <float root = {1.4142135}, float one = {1}, float half = {0.5}>
        { d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half) }""",
    target=_TARGET,
)
def early_gelu(root: Value) -> Replacement:
    """x * (1 + erf(x / sqrt(2))) / 2 -> onnxruntime's Gelu, and its tanh form -> FastGelu, before opset 20."""
    if root.scope.opset >= 20 or not root.rank:
        return None
    x, approximate = spelled_gelu(root)
    return root.smallest(build("com.microsoft.Gelu" if approximate == "none" else "com.microsoft.FastGelu", x))


def _is_bias(c: Value, x: Value) -> bool:
    return c.rank == 1 and c.shape == x.shape[-1:] and dims.at_most(1, c.shape[0]) is True


@rule(
    " | ".join(f"{op}((biased := Add(x, bias)))" for op in ("Gelu", "com.microsoft.Gelu", "com.microsoft.FastGelu")),
    example="(float[N,4] x, float[4] b) => (float[N,4] y) { s = Add(b, x) y = Gelu(s) }",
    opset=20,
    target=_TARGET,
)
def bias_into_gelu(root: Value, biased: Value, x: Value, bias: Value) -> Replacement:
    """A bias, then a Gelu -> BiasGelu or FastGelu."""
    if biased.is_shared or x.dtype not in FUSED_TYPES or not _is_bias(bias, x):
        return None
    by_tanh = root.node.op == "FastGelu" or root.node.attrs.get("approximate") == "tanh"
    return build("com.microsoft.FastGelu" if by_tanh else "com.microsoft.BiasGelu", x, bias)


@rule(
    "Mul(x, Sigmoid(x | Mul(x, alpha))) | Swish(x)",
    example="(float[N] x) => (float[N] y) <float k = {1.702}> { m = Mul(x, k) s = Sigmoid(m) y = Mul(x, s) }",
    target=_TARGET,
)
def quick_gelu(root: Value, x: Value, alpha: Value | None = None) -> Replacement:
    """x * Sigmoid(alpha * x), and Swish, for which onnxruntime has no kernel -> QuickGelu."""
    if x.dtype not in FUSED_TYPES or root.shape != x.shape:
        return None
    if root.op == "Swish":
        return build("com.microsoft.QuickGelu", x, alpha=root.attr("alpha"))
    return root.smallest(build("com.microsoft.QuickGelu", x, alpha=scalar(alpha) if alpha else 1.0))


def _addends(y: Value) -> list[Value]:
    """What a sum adds up, in the order of adding, through the sums within it that nothing else uses."""
    if y.op not in ("Add", "Sum"):
        return [y]
    groups = [[arg] if arg.is_shared or len(y.args) > 2 else _pair(arg) for arg in y.args]
    return [part for group in sorted(groups, key=len, reverse=True) for part in group]


def _pair(y: Value) -> list[Value]:
    return y.args if y.op in ("Add", "Sum") and len(y.node.inputs) == 2 else [y]


def _normalizes_rows(node: Node, x: Value) -> bool:
    """Whether the node is a norm of `x` along its last axis, in float32, with no further results."""
    plain = node.kind in _SKIP_NORMS and node.inputs[0] == x.name and len(node.outputs) == 1
    return plain and node.attrs.get("axis", -1) in (-1, x.rank - 1) and node.attrs.get("stash_type", 1) == 1


def _rows_of(y: Value) -> Value:
    """The rows of a table that `y` holds in order, one for each position, along its second axis from the back."""
    if y.op == "Slice" and y.args[0].is_constant and y.attr("starts") == (0,) and y.attr("steps") in (None, (1,)):
        table, (axis,), first = y.args[0], y.attr("axes") or (0,), 0
        if axis % y.rank != y.rank - 2:
            raise Unknown
    elif y.op == "Gather" and y.attr("axis") == 0 and y.args[0].rank == 2:
        table, counting = y.args[0], linear(y.args[1])
        (first,) = integers([counting.offset])
        if first < 0 or list(counting.axes) != [-1] or counting.axes[-1][0] != 1:
            raise Unknown
    else:
        raise Unknown
    if dims.product(y.shape[:-2]) != 1:
        raise Unknown
    matrix = reshaped(y, table, table.shape[-2:])
    return build("Slice", matrix, starts=[first], ends=integers(matrix.shape[:1])) if first else matrix


def _looked_up(y: Value) -> tuple[Value, Value]:
    """The table of an embedding, and its indices as the kernel wants them: in int32, and never negative."""
    table, indices = y.args
    if y.attr("axis") != 0 or table.rank != 2 or indices.rank != 2:
        raise Unknown
    (rows,) = integers(table.shape[:1])
    return table, build("Gather", y.constant(np.arange(rows, dtype=INT32)), indices)


@rule(
    f"LayerNormalization(x, gamma, beta) | {_OWN_LAYER_NORM}(x, gamma, beta)",
    example="""(int64[B,4] ids, int64[B,4] at, float[5,8] words, float[4,8] places, float[8] g, float[8] b)
        => (float[B,4,8] y)
        { w = Gather(words, ids) p = Gather(places, at) s = Add(w, p) y = LayerNormalization(s, g, b) }""",
    target=_TARGET,
)
def embedding_norm(root: Value, x: Value, gamma: Value, beta: Value) -> Replacement:
    """The embeddings of tokens, positions and perhaps segments, added and normalized -> EmbedLayerNormalization."""
    if x.is_shared or x.rank != 3 or x.dtype != FLOAT32 or not _normalizes_rows(root.node, x):
        return None
    parts = _addends(x)
    whole = [part for part in parts if part.op == "Gather" and part.shape == x.shape]
    others = [part for part in parts if part not in whole]
    if len(parts) not in (2, 3) or len(others) > 1 or not (_is_bias(gamma, x) and _is_bias(beta, x)):
        return None
    (words, ids), *rest = map(_looked_up, whole)
    places, positions = (_rows_of(others[0]), None) if others else rest.pop(0)
    segments, segment_ids = rest[0] if rest else (None, None)
    if places.shape[1:] != x.shape[2:] or (others and not _counts_positions(others[0], places, x)):
        return None
    operands = ids, segment_ids, words, places, segments, gamma, beta, None, positions
    epsilon = root.node.attrs.get("epsilon", EPSILON)
    return root.smallest(build_many("com.microsoft.EmbedLayerNormalization", 2, *operands, epsilon=epsilon)[0])


def _counts_positions(y: Value, table: Value, x: Value) -> bool:
    """Whether `y` has a row of the table for each position of `x`, and not one row for all of them."""
    length, rows = x.shape[1], table.shape[0]
    return y.shape[-2] in (length, dims.minimum(length, rows)) and dims.at_most(2, rows) is True


def _with_skip(total: Value, norm: Node, outputs: int) -> list[Value]:
    """The results of the skip norm that stands for a sum and the node that normalizes it."""
    parts, weights = _addends(total), [Value(total.scope, name) for name in norm.inputs[1:] if name]
    whole, biases = [x for x in parts if x.shape == total.shape], [x for x in parts if x.shape != total.shape]
    if total.rank not in (2, 3) or total.dtype not in FUSED_TYPES or len(whole) != 2 or len(biases) > 1:
        raise Unknown
    if not all(x.is_constant and _is_bias(x, total) and x.dtype == total.dtype for x in weights + biases):
        raise Unknown
    no_beta = [None] if norm.op == "LayerNormalization" and len(weights) == 1 else []
    epsilon = norm.attrs.get("epsilon", EPSILON)
    return build_many(_SKIP_NORMS[norm.op], outputs, *whole, *weights, *no_beta, *biases, epsilon=epsilon)


@rule(
    "_",
    example="""(float[N,2] x, float[N,2] skip) => (float[N,2] s, float[N,2] y) <float[2] g = {2, 3}>
        { s = Add(x, skip) y = LayerNormalization(s, g) }""",
    default=False,
)
def skip_norm(root: Value) -> Replacement:
    """A residual sum and its norm -> SkipLayerNormalization or its simplified form. On a CPU that is slower."""
    if root.op in ("Add", "Sum") and root.is_shared:  # The sum becomes the last result, and the norm then the first.
        norm = next((user for user in root.scope.users[root.name] if _normalizes_rows(user, root)), None)
        return _with_skip(root, norm, 4)[3] if norm else None
    if root.node.kind not in _SKIP_NORMS or not _normalizes_rows(root.node, total := root.args[0]):
        return None
    if total.op != _SKIP_NORMS[root.node.op]:
        return None if total.is_shared else _with_skip(total, root.node, 1)[0]
    fused, count = total.node, 2 if root.node.op == "LayerNormalization" else 1
    same = [name for name in fused.inputs[2 : 2 + count] if name] == [x.name for x in root.args[1:]]
    same = same and fused.attrs.get("epsilon") == root.node.attrs.get("epsilon", EPSILON)
    root.scope.seen.add(fused)
    return (
        Value(root.scope, fused.outputs[0])
        if same and fused.outputs[0] and fused.outputs[3:] == (total.name,)
        else None
    )


@rule(
    "Add((biased := Add((product := MatMul(_, _)), bias)), skip)",
    example="""(float[B,S,4] x, float[4,4] w, float[4] b) => (float[B,S,4] y)
        { p = MatMul(x, w) s = Add(p, b) y = Add(s, x) }""",
    target=_TARGET,
)
def residual_sum(root: Value, biased: Value, product: Value, bias: Value, skip: Value) -> Replacement:
    """A product's bias and a residual -> one Sum. onnxruntime then does not make its slower skip norm of them."""
    if biased.is_shared or root.dtype != FLOAT32 or not _is_bias(bias, product) or skip.shape != product.shape:
        return None
    return build("Sum", product, bias, skip)


def _is_in_attention(product: Value) -> bool:
    """Whether a Softmax is a few steps before or behind a product. Its Transposes and scale are then attention's."""
    scope = product.scope
    before: Sequence[Node] = [product.node]
    behind: Sequence[Node] = [product.node]
    for _ in range(_STEPS_TO_SOFTMAX):
        before = [scope.producers[name] for node in before for name in node.reads[:3] if name in scope.producers]
        behind = [user for node in behind for name in node.outputs for user in scope.users.get(name, ())]
        if any(node.kind in ("Softmax", "Exp") for node in (*before, *behind)):
            return True
        before, behind = ([node for node in dict.fromkeys(side) if node.kind != "MatMul"] for side in (before, behind))
    return False


def _without_transpose(x: Value) -> tuple[Value, int]:
    """An operand of a product, and whether its matrices are to be transposed."""
    swaps = x.op == "Transpose" and permutation(x) == (*range(x.rank - 2), x.rank - 1, x.rank - 2)
    return (x.args[0], 1) if swaps and not x.is_shared else (x, 0)


@rule(
    "MatMul(a, b)",
    example="(float[B,S,4] x) => (float[B,S,S] y) { t = Transpose<perm=[0, 2, 1]>(x) y = MatMul(x, t) }",
    target=_TARGET,
)
def transpose_into_product(root: Value, a: Value, b: Value) -> Replacement:
    """A product of transposed matrices in batches, outside an attention -> FusedMatMul."""
    (a, first), (b, second) = _without_transpose(a), _without_transpose(b)
    if not (first or second) or min(a.rank, b.rank) < 2 or root.dtype != FLOAT32 or _is_in_attention(root):
        return None
    return build("com.microsoft.FusedMatMul", a, b, transA=first, transB=second)


@rule(
    " | ".join(f"{op}((product := MatMul(a, b) | com.microsoft.FusedMatMul(a, b)), c)" for op in ("Mul", "Div")),
    example="(float[B,S,4] x, float[4,3] w) => (float[B,S,3] y) <float k = {8}> { p = MatMul(x, w) y = Div(p, k) }",
    target=_TARGET,
)
def scale_into_product(root: Value, product: Value, a: Value, b: Value, c: Value) -> Replacement:
    """A product times a constant scalar, outside an attention -> FusedMatMul."""
    if product.is_shared or root.dtype != FLOAT32 or root.shape != product.shape or not 2.0**-20 < scalar(c) < 2.0**20:
        return None
    if min(a.rank, b.rank) < 2 or product.node.attrs.get("alpha", 1) != 1 or _is_in_attention(product):
        return None
    alpha = float(np.float32(scalar(c) if root.op == "Mul" else 1 / scalar(c)))
    return build("com.microsoft.FusedMatMul", a, b, **{**product.node.attrs, "alpha": alpha})
