"""Which nodes a foreign pass has replaced, and whether a trial tested them."""

import numpy as np
import pytest
from graphs import proto

from graphcert.fuzz.targets.tallies import reaching, replaced_nodes
from graphcert.graph.read import read_model
from graphcert.interp.values import Mode
from graphcert.verify.evaluation import Evaluator, Trial


def graph(body, output="float[N] y"):
    constants = "float one = {1}, float two = {2}, int64[1] zero = {0}, int64 none = {0}"
    return read_model(proto(f"(float[N] x, bool c) => ({output}) <{constants}> {{ {body} }}")).graph


@pytest.mark.parametrize(
    ("before", "after", "replaced"),
    [
        ("a = Relu(x) y = Neg(a)", "b = Relu(x) y = Neg(b)", []),
        ("d = Exp(x) y = Neg(x)", "d = Log(x) y = Neg(x)", []),
        ("a = Relu(x) y = Neg(a)", "a = Relu(x) y = Neg(x)", ["a"]),
        ("a = Abs(x) b = Abs(a) y = Neg(b)", "a = Abs(x) y = Neg(a)", ["b"]),
        ("a = Mul(x, one) y = Neg(a)", "a = Mul(x, two) y = Neg(a)", ["a"]),
        ("a = Exp(x) y = Sub(a, x)", "a = Exp(x) y = Sub(x, a)", ["y"]),
        ("a = Identity(one) n = Neg(a) y = Add(x, n)", "n = Neg(one) y = Add(x, n)", ["a"]),
        ("a = Neg(one) y = Clip(x, a, two)", "y = Clip(x, one, two)", ["a"]),
        ("y = Neg(x)", "a = Neg(x) y = Relu(a)", ["y"]),
    ],
)
def test_replaced_nodes(before, after, replaced):
    assert [node.outputs[0] for node in replaced_nodes(graph(before), graph(after))] == replaced


BRANCHES = "<then_branch = t () => (float[N] a) { a = Exp(x) }, else_branch = e () => (float[N] b) { b = Neg(x) }>"
BODY = "<body = l (int64 i, bool go, float[N] v) => (bool on, float[N] a) { on = Identity(go) a = Exp(v) }>"


@pytest.mark.parametrize(
    ("body", "flag", "is_reached"),
    [
        ("a = Exp(x) y = Neg(a)", True, True),
        ("a = Exp(x) y = Neg(x)", True, False),
        (f"y = If(c) {BRANCHES}", True, True),
        (f"y = If(c) {BRANCHES}", False, False),
        (f"y = Loop(none, c, x) {BODY}", True, False),
        ("a = Exp(x) s = Shape(a) y = Reshape(x, s)", True, False),
        ("a = Exp(x) e = Slice(a, zero, zero) y = Concat<axis=0>(x, e)", True, False),
    ],
)
def test_a_trial_tests_only_what_ran_and_reached_an_output(body, flag, is_reached):
    trial = Trial({"x": np.ones(3, np.float32), "c": np.array(flag)})
    assert ("a" in reaching(Evaluator().evaluate(graph(body), trial, Mode.STRICT))) == is_reached
