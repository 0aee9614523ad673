"""The sign of a zero is no part of a model's meaning, until an op reads the bits."""

import numpy as np
import pytest
from graphs import ops, proto, run

import graphcert
from graphcert.graph.read import read_model

BRANCHES = """y = If(c) <then_branch = p () => (int32[N] t) { t = BitCast<to=6>(a) },
    else_branch = q () => (int32[N] e) { e = Cast<to=6>(x) }>"""


def model(body, output="int32[N] y"):
    return proto(f"(float[N] x, bool c) => ({output}) <float zero = {{0}}, float one = {{1}}> {{ {body} }}", 26)


@pytest.mark.parametrize(
    "body",
    [
        "a = Add(x, zero) y = BitCast<to=6>(a)",
        "a = Add(x, zero) s = Sin(a) y = BitCast<to=6>(s)",
        "unread = Add(x, zero) a = Add(x, zero) b = BitCast<to=6>(a) i = Cast<to=6>(unread) y = Add(b, i)",
        f"a = Add(x, zero) {BRANCHES}",
    ],
)
def test_adding_zero_stays_ahead_of_a_bit_cast(body):
    result = graphcert.optimize(model(body))
    (y,) = run(read_model(result.model).graph, {"x": np.array([-0.0], np.float32), "c": np.array(True)})
    assert y.tolist() == [0]
    assert result.certificate.declined
    assert not result.certificate.rejected


def test_adding_zero_stays_ahead_of_a_string():
    assert ops(graphcert.optimize(model("a = Add(x, zero) y = Cast<to=8>(a)", "string[N] y")).model) == ["Add", "Cast"]


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = Mul(x, one) y = BitCast<to=6>(a)", ["BitCast"]),
        ("a = Add(x, zero) i = Cast<to=12>(a) y = BitCast<to=6>(i)", ["Cast", "BitCast"]),
        ("b = BitCast<to=6>(x) a = Add(x, zero) i = Cast<to=6>(a) y = Add(b, i)", ["BitCast", "Cast", "Add"]),
    ],
)
def test_what_changes_no_bit_that_is_read_goes(body, left):
    assert ops(graphcert.optimize(model(body)).model) == left


def test_verify_tries_a_negative_zero():
    found = graphcert.verify_rewrite(model("a = Add(x, zero) y = BitCast<to=6>(a)"), model("y = BitCast<to=6>(x)"))
    assert (found.verdict, found.kind) == ("different", "value")
