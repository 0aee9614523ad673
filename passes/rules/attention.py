"""Fuse attention: a softmax between two products, however it is spelled."""

from graphcert.passes.attention import onnxruntime, standard
from graphcert.passes.attention.reading import Guess, reading_of
from graphcert.passes.rule import Replacement, rule
from graphcert.passes.value import Value

_PRODUCT = "MatMul(_, _) | Einsum(_, _)"
_EXAMPLE = """(float[B,2,S,4] q, float[B,2,4,T] k, float[B,2,T,4] v) => (float[B,2,S,4] y) <float half = {0.5}>
    { p = MatMul(q, k) s = Mul(p, half) w = Softmax(s) y = MatMul(w, v) }"""


@rule(_PRODUCT, example=_EXAMPLE, target="onnxruntime", guesses=len(Guess))
def onnxruntime_attention(root: Value, guess: int) -> Replacement:
    """Attention, with its heads, scale, mask and cache -> onnxruntime's MultiHeadAttention."""
    reading = reading_of(root, Guess(guess))
    return onnxruntime.fused(reading) if onnxruntime.can_fuse(reading) else None


@rule(_PRODUCT, example=_EXAMPLE, opset=23, guesses=len(Guess))
def attention(root: Value, guess: int) -> Replacement:
    """Attention, with its heads, groups, scale, softcap, mask and cache -> Attention, from opset 23."""
    return standard.fused(reading_of(root, Guess(guess))) if root.scope.opset >= standard.FIRST_OPSET else None


@rule(
    "com.microsoft.MultiHeadAttention(...)",
    example="""(float[B,S,2] x) => (float[B,S,2] y)
        <float[2,2] a = {1, 0, 0.5, 1}, float[2,2] b = {0, 1, 1, 0.5}, float[2,2] c = {1, 2, 3, 4}>
        { q = MatMul(x, a) k = MatMul(x, b) v = MatMul(x, c)
          y = com.microsoft.MultiHeadAttention<num_heads=1>(q, k, v) }""",
    target="onnxruntime",
    guesses=1,
)
def attention_with_projections(root: Value) -> Replacement:
    """MultiHeadAttention of three products of one input -> onnxruntime's Attention, which joins them."""
    return onnxruntime.with_projections(root)


@rule(
    "com.microsoft.MultiHeadAttention(...)",
    example="""(float[B,S,2] x, float[B,T,2] k, float[B,T,2] v) => (float[B,S,2] y) <float[2] b = {1, 2}>
        { q = Add(x, b) y = com.microsoft.MultiHeadAttention<num_heads=1>(q, k, v) }""",
    target="onnxruntime",
)
def attention_with_biases(root: Value) -> Replacement:
    """Constants that are added to the operands of MultiHeadAttention -> its own bias."""
    return onnxruntime.with_biases(root)
