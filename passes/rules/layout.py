"""Sink Transposes through the ops that can take them, until they cancel."""

from weakref import WeakKeyDictionary

from graphcert.passes.analysis.reordering import inverse, moved, permutation, transposed, untransposed
from graphcert.passes.analysis.sinking import Plan, plan
from graphcert.passes.rule import Replacement, rule
from graphcert.passes.value import Value

_PLANS: WeakKeyDictionary[object, Plan] = WeakKeyDictionary()
"""For the scope of each sweep, the moves that are yet to be made. It is planned at its first node."""


@rule(
    "_",
    example="""(float[N,3,W] x) => (float[N,W] y) <float[3] b = {1, 2, 3}, int64[1] last = {2}>
        { t = Transpose<perm=[0, 2, 1]>(x) s = Add(t, b) y = ReduceMax<keepdims=0>(s, last) }""",
)
def sink_transpose(root: Value) -> Replacement:
    """op(Transpose(x)) -> Transpose(op(x)), for each node of a block that ends up with fewer or smaller Transposes."""
    if root.scope not in _PLANS:
        _PLANS[root.scope] = plan(root.scope)
    step = _PLANS[root.scope].pop(root.name, None)
    if step is None:
        return None
    move = moved(root, *step)
    return [transposed(result, inverse(move.order)) for result in move.results]


@rule(
    "Transpose((inner := Transpose(_)))",
    example="""(float[N,3,W] x) => (float[W,N,3] y)
        { t = Transpose<perm=[1, 2, 0]>(x) y = Transpose<perm=[1, 2, 0]>(t) }""",
)
def merge_transposes(root: Value, inner: Value) -> Replacement:
    """Two Transposes -> one, or none."""
    return transposed(*untransposed(inner, permutation(root)))
