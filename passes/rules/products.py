"""Simplify what stands around matrix products."""

from collections.abc import Callable

from graphcert.passes.rule import Replacement, rule
from graphcert.passes.value import Value, build

_POINTWISE = frozenset({"Cast", "Add", "Sub", "Mul", "Div", "Relu", "Gelu", "Tanh", "Sigmoid"})


@rule(
    "Reshape(y, _)",
    example="""(float[B,S,4] x, float[4,3] w, float[3] b) => (float[B,S,3] y) <int64[2] rows = {-1, 4}, int64[1] n = {3}>
        { flat = Reshape(x, rows) p = Gemm(flat, w, b)
          lead = Shape<end=2>(x) target = Concat<axis=0>(lead, n) y = Reshape(p, target) }""",
)
def product_without_reshapes(root: Value, y: Value) -> Replacement:
    """Reshape, product, Reshape -> the product alone, where the reshapes only collapse and restore batch dims.

    The other operand is a matrix, on either side. A bias, a Cast or an activation may stand in between.
    """
    found = _through_pointwise(y, _product_of_unreshaped)
    return found if found is not None and found.shape == root.shape else None


def _through_pointwise(y: Value, inner: Callable[[Value], Value | None], depth: int = 4) -> Value | None:
    """`y` computed anew from what `inner` gives for a value that it depends on, element by element."""
    found = None if y.is_shared else inner(y)
    if found is not None or y.is_shared or y.op not in _POINTWISE or not depth:
        return found
    args = y.args
    for i, arg in enumerate(args):
        others = args[:i] + args[i + 1 :]
        if arg.shape == y.shape and all(other.rank <= 1 for other in others):
            found = _through_pointwise(arg, inner, depth - 1)
            if found is not None and found.rank >= 1 and found.shape[-1:] == y.shape[-1:]:
                return y.rebuilt(*args[:i], found, *args[i + 1 :])
    return None


def _unreshaped(x: Value, kept: int) -> Value | None:
    """`x` without a Reshape that left its last `kept` dims alone."""

    def source(found: Value) -> Value | None:
        original = found.args[0] if found.op in ("Reshape", "Flatten") else None
        fits = original is not None and min(original.rank, found.rank) >= max(kept, 2)
        return original if original is not None and fits and original.shape[-kept:] == found.shape[-kept:] else None

    return source(x) or _through_pointwise(x, source)


def _product_of_unreshaped(y: Value) -> Value | None:
    if y.op == "MatMul":
        a, b = y.args
        if b.rank == 2 and (left := _unreshaped(a, 1)):
            return build("MatMul", left, b)
        if a.rank == 2 and (right := _unreshaped(b, 2)):
            return build("MatMul", a, right)
    if y.op == "Gemm" and not y.attr("transA") and y.attr("alpha") == 1 and y.attr("beta") == 1:
        a, b, *bias = y.args
        left = _unreshaped(a, 1)
        if left is None or any(c.rank > 1 and c.shape[0] != 1 for c in bias):
            return None
        product = build("MatMul", left, build("Transpose", b, perm=[1, 0]) if y.attr("transB") else b)
        return product + bias[0] if bias else product
    return None
