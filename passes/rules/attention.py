"""Fuse attention: a softmax between two products, however it is spelled."""

from graphcert.graph import dims
from graphcert.passes.attention import onnxruntime, standard
from graphcert.passes.attention.block import PRODUCT_PATTERN
from graphcert.passes.attention.reading import Guess, reading_of
from graphcert.passes.rule import Replacement, rule
from graphcert.passes.value import Value

_BODY = "<float half = {0.5}> { p = MatMul(q, k) s = Mul(p, half) w = Softmax(s) y = MatMul(w, v) }"
_OF_ANY_SIZE = f"(float[B,2,S,4] q, float[B,2,4,T] k, float[B,2,T,4] v) => (float[B,2,S,4] y) {_BODY}"
_OF_ONE_SIZE = f"(float[1,2,3,4] q, float[1,2,4,5] k, float[1,2,5,4] v) => (float[1,2,3,4] y) {_BODY}"


@rule(PRODUCT_PATTERN, example=_OF_ANY_SIZE, target="onnxruntime", guesses=len(Guess))
def onnxruntime_attention(root: Value, guess: int) -> Replacement:
    """Attention, with its heads, groups, scale, mask and cache -> onnxruntime's MultiHeadAttention."""
    reading = reading_of(root, Guess(guess))
    is_grouped = reading.keys.count < reading.queries.count
    is_slower = is_grouped and root.scope.opset >= standard.FIRST_OPSET and not standard.may_be_empty(reading)
    return None if reading.block.scores.softcap or is_slower else onnxruntime.fused(reading)


@rule(PRODUCT_PATTERN, example=_OF_ONE_SIZE, opset=23, guesses=len(Guess))
def attention(root: Value, guess: int) -> Replacement:
    """Attention that is never empty, with its groups, scale, softcap, mask and cache -> Attention, from opset 23."""
    if root.scope.opset < standard.FIRST_OPSET:
        return None
    reading = reading_of(root, Guess(guess))
    return None if standard.may_be_empty(reading) else standard.fused(reading)


@rule(PRODUCT_PATTERN, example=_OF_ANY_SIZE, opset=23, with_opset=True, guesses=len(Guess))
def attention_unless_empty(root: Value, guess: int) -> Replacement:
    """The same where an input's batch or length may be 0, at which onnxruntime does not run Attention."""
    if root.scope.opset < standard.FIRST_OPSET:
        return None
    reading = reading_of(root, Guess(guess))
    sizes = standard.may_be_empty(reading)
    is_the_callers_choice = sizes and not any(symbol.depends_on_data for symbol in dims.symbols(*sizes))
    return standard.fused(reading) if is_the_callers_choice else None
