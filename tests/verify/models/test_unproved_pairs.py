"""Pairs of models that look like one expression, or like one node at two opsets, and are not."""

from dataclasses import replace

import pytest
from graphs import graph

from graphcert.graph.window import PARTS, Evidence, Window
from graphcert.ops.analysis import Analyzer
from graphcert.verify.models.comparison import proved_parts
from graphcert.verify.models.outcome import Result, SearchOptions
from graphcert.verify.models.readings import by_both_readings
from graphcert.verify.rewrites.conversion_check import _only_moves

DEFAULTED = "(float[2] x, float k = {%s}) => (float[2] y) { y = Mul(x, k) }"
FOREIGN = "(float[2] x) => (float[2] y) { a = custom.Mystery<mode=%s>(x) y = %s(a) }"
BESIDE = "(float[2] x) => (float[2] y, float[2] z) { y = custom.Mystery<mode=%s>(x) z = Abs(x) }"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (DEFAULTED % 2, DEFAULTED % 3),
        (FOREIGN % (1, "Abs"), FOREIGN % (2, "Abs")),
        (FOREIGN % (1, "Abs"), FOREIGN % (1, "Neg")),
        (FOREIGN % (1, "Abs"), FOREIGN.replace("a =", "n = Neg(x) a =").replace(">(x)", ">(n)") % (1, "Abs")),
        (BESIDE % 1, BESIDE % 2),
    ],
)
def test_nothing_is_proved(before, after):
    assert proved_parts(graph(before), graph(before), Analyzer()) == PARTS
    assert proved_parts(graph(before), graph(after), Analyzer()) == ()


def test_a_node_at_another_opset_must_read_the_same_operands():
    before = graph("(float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }", 13)
    moved = replace(before.nodes[0], opset=14)
    for node, is_same in ((moved, True), (replace(moved, inputs=("b", "a")), False)):
        assert _only_moves(Window("restate", "y", before, replace(before, nodes=(node,))), Analyzer()) == is_same


def test_a_proof_by_one_reading_does_not_outweigh_a_doubt_by_the_other():
    disputed = graph("(float[4] x) => (float[2] y) <int64[1] k = {2}> { y, i = TopK<sorted=0>(x, k) }")
    proved = Result("equivalent", Evidence("proved", "by the first reading", proved=PARTS))
    results = iter([proved, Result("inconclusive", Evidence("unchecked", "by the second", trials=3))])
    assert by_both_readings(lambda *_: next(results), disputed, disputed, SearchOptions()).verdict == "inconclusive"
