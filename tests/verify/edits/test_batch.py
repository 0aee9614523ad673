"""A freed graph that is right at small batches only."""

import pytest
from graphs import graph

from graphcert.verify.edits.batch import NotFreed, check_freed
from graphcert.verify.models.outcome import SearchOptions

ORIGINAL = "(float[1,2] x) => (float[1,2] y) { y = Relu(x) }"
FREED = """(float[n,2] x) => (float[n,2] y) <int64[1] k = {%d}, int64[1] zero = {0}, float[7] t = {0,0,0,0,0,0,0}>
    { s = Shape<end=1>(x) r = Relu(x) %s }"""


@pytest.mark.parametrize(
    ("size", "body", "cause", "is_wrong"),
    [
        (4, "g = Equal(s, k) y = Where(g, x, r)", "at n=4", True),
        (40, "g = Greater(s, k) y = Where(g, x, r)", "at n=41", True),
        (5, "y = Slice(r, zero, k, zero)", "at n=6", True),
        (0, "q = Gather(t, s) y = Add(r, q)", "does not run at n=7", True),
        (5000, "g = Greater(s, k) y = Where(g, x, r)", "too large to try", False),
    ],
)
def test_the_sizes_that_it_hints_at_are_tried(size, body, cause, is_wrong):
    with pytest.raises(NotFreed, match=cause) as refusal:
        check_freed(graph(ORIGINAL), graph(FREED % (size, body)), [("x", 0)], "n", SearchOptions())
    assert refusal.value.is_wrong == is_wrong
