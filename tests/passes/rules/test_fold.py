import numpy as np
import pytest
from graphs import constant, ops, optimized
from outcomes import becomes, stays

import graphcert
from graphcert.passes.growth import MAX_GROWTH


def test_a_chain_of_constants_becomes_one():
    text = "(float[N,2] x) => (float[N,2] y) <float[2] a = {4, 9}> { r = Sqrt(a) n = Neg(r) y = Sub(x, n) }"
    assert constant(becomes(text, "Sub"), "n").tolist() == [-2, -3]


def test_a_fill_of_a_known_shape_is_a_constant():
    text = "(float[N,2,3] x) => (float[2,3] y) { s = Shape<start=1>(x) y = ConstantOfShape<value=float[1] {7}>(s) }"
    assert constant(becomes(text, ""), "y").tolist() == [[7] * 3] * 2


@pytest.mark.parametrize(
    ("last", "expected"), [("Mul(x, f)", "Mul"), ("Concat<axis=0>(x, f)", "ConstantOfShape Concat")]
)
def test_a_fill_above_the_size_limit_is_not_stored(last, expected):
    text = f"""(float[{MAX_GROWTH // 4 + 100}] x) => (float[?] y)
        {{ s = Shape(x) f = ConstantOfShape<value=float[1] {{7}}>(s) y = {last} }}"""
    assert becomes(text, expected).ByteSize() < 1000


@pytest.mark.parametrize(
    "text",
    [
        "(float[2] x) => (float[2] y) { r = RandomNormal<shape=[2], seed=1.0>() y = Add(x, r) }",
        "(float[2] x, float[2] d) => (float[2] y) <float[2] d = {1, 4}> { r = Sqrt(d) y = Mul(x, r) }",
        """(float[2] x) => (float[2] y) <float[2] w = {1, 2}, float s = {0.5}>
            { q = QuantizeLinear(w, s) d = DequantizeLinear(q, s) y = Mul(x, d) }""",
        "(float16[1] x) => (float16[1] y) <float16[1] a = {27648}> { s = Mul(a, a) y = Add(x, s) }",
    ],
    ids=["random", "overridable default", "quantized", "overflow"],
)
def test_what_is_never_folded(text):
    stays(text)


def branches(condition):
    return f"""(float[N,4] x) => (float[N,4] y) <int64[1] four = {{4}}> {{ {condition} y = If(c) <
        then_branch = t () => (float[N,4] p) {{ p = Abs(x) }},
        else_branch = e () => (float[N,4] q) {{ q = Neg(x) }}> }}"""


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("c = Constant<value=bool {0}>()", "Neg"),
        ("s = Shape<start=1>(x) c = Equal(s, four)", "Abs"),
        ("s = Shape<end=1>(x) c = Equal(s, four)", "Shape Equal If Abs Neg"),
    ],
)
def test_an_if_on_a_known_condition_is_its_branch(condition, expected):
    becomes(branches(condition), expected)


def test_a_branch_that_cannot_run_is_gone_before_it_keeps_the_model_from_loading():
    text = """(float[S,1,6] x) => (float[S,1,3,2] y) <int64[3] tail = {1, 3, 2}, int64[1] three = {3}>
        { s = Shape<end=1>(x) t = Concat<axis=0>(s, tail) r = Reshape(x, t) c = LessOrEqual(s, three) y = If(c) <
          then_branch = a () => (p) { p = Abs(r) }, else_branch = b () => (q) { q = Add(r, x) }> }"""
    becomes(text, "Reshape Abs")


def test_a_loop_of_constants_is_run():
    text = """() => (float y) <int64 trips = {3}, float two = {2}> { y = Loop(trips, "", two) <body = step
        (int64 i, bool go, float h) => (bool on, float next) { on = Identity(go) next = Mul(h, two) }> }"""
    model = optimized(text).model
    assert (ops(model), constant(model, "y")) == ([], np.float32(16))


def test_a_result_behind_one_that_is_left_out():
    result = optimized('() => (int64[2] counts) <int64[3] k = {6, 6, 7}> { y, at, "", counts = Unique(k) }')
    assert not result.certificate.rejected
    assert graphcert.Session(result.model).run(None, {})[0].tolist() == [2, 1]
