"""Every proof rests on the dim algebra, so each answer that it gives is held to plain integers."""

import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from graphcert.graph import dims

RANGES = {"a": (0, dims.MAX_DIM), "b": (1, dims.MAX_DIM), "c": (-4, 9)}
A, B, C = (dims.symbol(name, *ends) for name, ends in RANGES.items())
OPERATIONS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (operator.floordiv, operator.floordiv),
    "%": (operator.mod, operator.mod),
    "min": (dims.minimum, min),
    "max": (dims.maximum, max),
    "==": (lambda x, y: dims.is_zero(x - y), lambda x, y: int(x == y)),
}
trees = st.recursive(
    st.sampled_from(list(RANGES)) | st.integers(-4, 8),
    lambda inner: st.tuples(st.sampled_from(list(OPERATIONS)), inner, inner),
    max_leaves=7,
)
sizes = st.fixed_dictionaries({name: st.integers(low, min(high, 12)) for name, (low, high) in RANGES.items()})


def evaluate(tree, leaves, side):
    if isinstance(tree, tuple):
        return OPERATIONS[tree[0]][side](*(evaluate(branch, leaves, side) for branch in tree[1:]))
    return leaves.get(tree, tree)


@settings(max_examples=1500)
@given(trees, trees, st.lists(sizes, min_size=4, max_size=4))
def test_the_algebra_agrees_with_integers(left, right, bindings):
    for values in bindings:
        try:
            x, y = (evaluate(tree, values, 1) for tree in (left, right))
        except ZeroDivisionError:
            continue
        p, q = (evaluate(tree, {"a": A, "b": B, "c": C}, 0) for tree in (left, right))
        assert dims.substitute(p, values) == x
        assert dims.bounds(p)[0] <= x <= dims.bounds(p)[1]
        assert dims.at_most(p, q) in (None, x <= y)
        assert dims.equal(p, q) in (None, x == y)
        assert not (dims.vanishes_with(p, q) and y == 0 and x != 0)


def test_what_it_can_decide():
    assert (B * (A + B) * 8) // (A + B) == 8 * B
    assert dims.maximum(B, dims.minimum(B, 512)) == B
    assert ((B + 1) // 2 + 1) // 2 == (B + 3) // 4
    assert dims.at_most(B, B * B) is True
    assert dims.at_most(B // 2, B) is True
    assert dims.equal(B + 1, B) is False


def test_what_it_must_not_decide():
    assert dims.equal(A, B) is None
    assert dims.minimum(A, 1) != 1
    assert B // 2 * 2 != B
    assert dims.symbol("batch-size") != dims.symbol("batch") - dims.symbol("size")
