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
