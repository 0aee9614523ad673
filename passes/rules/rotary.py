"""Fuse rotary position embeddings, however they are spelled."""

from graphcert.passes.attention import rotation, standard
from graphcert.passes.rule import Replacement, rule
from graphcert.passes.value import Value

_TURNED = """Add(Mul(_, _), Mul(_, _)) | Concat(Sub(_, _) | Add(_, _), Add(_, _))
    | Reshape(Concat(Unsqueeze(...), Unsqueeze(...)), _)"""
_EXAMPLE = """(float[B,2,S,4] x, float[S,2] angles) => (float[B,2,S,4] y) <int64[2] halves = {2, 2}>
    { both = Concat<axis=1>(angles, angles) cos = Cos(both) sin = Sin(both) a, b = Split<axis=3>(x, halves)
      minus = Neg(b) partners = Concat<axis=3>(minus, a) p = Mul(x, cos) q = Mul(partners, sin) y = Add(p, q) }"""


@rule(_TURNED, example=_EXAMPLE, target="onnxruntime", guesses=1)
def onnxruntime_rotary(root: Value) -> Replacement:
    """Pairs of a head's elements that are turned by cosines and sines -> onnxruntime's RotaryEmbedding."""
    return rotation.fused(root, rotation.onnxruntime)


@rule(_TURNED, example=_EXAMPLE, opset=23, guesses=1)
def rotary(root: Value) -> Replacement:
    """Pairs of a head's elements that are turned by cosines and sines -> RotaryEmbedding, from opset 23."""
    return rotation.fused(root, rotation.standard) if root.scope.opset >= standard.FIRST_OPSET else None


@rule(
    "Concat(turned, rest)",
    example="""(float[B,2,S,6] x, float[B,S,2] cos, float[B,S,2] sin) => (float[B,2,S,6] y) <int64[2] parts = {4, 2}>
        { a, b = Split<axis=3>(x, parts) r = RotaryEmbedding(a, cos, sin) y = Concat<axis=3>(r, b) }""",
    opset=23,
    guesses=1,
)
def partial_rotary(root: Value, turned: Value, rest: Value) -> Replacement:
    """A RotaryEmbedding of the first part of each head, joined to the rest -> one of the whole."""
    behind = turned
    while behind.op in ("Transpose", "Reshape"):
        behind = behind.args[0]
    return rotation.widened(root, turned, rest) if behind.op.endswith("RotaryEmbedding") else None
