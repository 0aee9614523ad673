"""Which graphs are the same expression, and so are proved equal with no more ado."""

import pytest
from graphs import graph

from graphcert.verify.hashing import is_same

BRANCHES = """<then_branch = a () => (float[2] p) { p = %s(x) }, else_branch = b () => (float[2] q) { q = %s(x) }>"""


def side(body):
    head = "(float[2] x, bool[N] flag) => (float[2] y) <bool yes = {1}, bool no = {0}, bool[2] both = {1, 1}>"
    return graph(f"{head} {{ {body} }}")


@pytest.mark.parametrize(("condition", "taken"), [("yes", "Abs"), ("no", "Neg"), ("both", None), ("flag", None)])
def test_an_if_is_only_the_branch_that_it_takes(condition, taken):
    before = side(f"y = If({condition}) {BRANCHES % ('Abs', 'Neg')}")
    assert [op for op in ("Abs", "Neg") if is_same(before, side(f"y = {op}(x)"))] == [taken] * bool(taken)


def test_a_new_if_may_fail_though_its_branches_are_the_same():
    plain, branched = side("y = Abs(x)"), side(f"y = If(flag) {BRANCHES % ('Abs', 'Abs')}")
    assert is_same(branched, plain) and not is_same(plain, branched)
