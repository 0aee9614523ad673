"""Each of the judge's allowances is needed: a right rewrite passes with it, and is accused without it."""

import numpy as np
import onnx
import pytest
from graphs import graph, proto

import graphcert
from graphcert.graph.window import Finding
from graphcert.verify.evaluation import Evaluator, Trial
from graphcert.verify.judge import allowances
from graphcert.verify.judge.hearing import JudgeOptions
from graphcert.verify.judge.judge import PastMargin, judge

RNG = np.random.default_rng(0)
ORDINARY = RNG.standard_normal(64)
TABLES = ("EXCUSES", "FOR_MEANING", "FOR_ACCURACY", "FOR_STEPS")


def pair(before, after, x, type_="float", result=None):
    head = f"({type_}[N] x) => ({result or type_}[N] y)"
    trial = Trial({"x": np.array(x, "float32" if type_ == "float" else type_)}, sample=True)
    return graph(head + before), graph(head + after), trial


BY_THREE, BY_A_THIRD = "<float k = {3}> { y = Div(x, k) }", "<float k = {0.33333334}> { y = Mul(x, k) }"
SIGNAL = "<float c = {0.3}, int64[3] row = {1, -1, 1}, int64[1] flat = {-1}> { s = Reshape(x, row)"
BIAS_FOLDED = (
    "<float b = {100.1}, float mean = {100.09}, float s = {1.7}> { t = Add(x, b) d = Sub(t, mean) y = Mul(d, s) }",
    "<float s = {1.7}, float c = {0.016998291}> { t = Mul(x, s) y = Add(t, c) }",  # b * s - mean * s, in float32
    [0],
)
UNSEEN_FLOOR = "<float k = {%s}, float low = {-5}> { m = %s(x, k) f = Floor(m) c = Min(f, low) y = Mul(m, c) }"
WHOLE_PRODUCT = (
    "<float16[4,1] signs = {15360, 48128, 15360, 48128}, float16 eighth = {12288}, float16 root = {13736}>"
    "{ h = Cast<to=10>(x)"
)
NEEDED = {
    "unspecified_nan": pair("{ y = Div(x, x) }", "{ s = Sign(x) y = Abs(s) }", [0, 1]),
    "same_in_its_type": pair("{ y = Identity(x) }", "<float k = {9.3132257e-10}> { y = Add(x, k) }", [1]),
    "lost_alike": pair(
        "{ w = Cast<to=1>(x) s = Mul(w, w) h = Cast<to=10>(s) y = Div(h, x) }",
        "{ h = Mul(x, x) y = Div(h, x) }",
        [1000, 1],
        "float16",
    ),
    "last_bit": pair(BY_THREE, BY_A_THIRD, ORDINARY),
    "float64_insides": pair(
        SIGNAL + " t = DFT(s) m = Mul(t, c) y = Reshape(m, flat) }",
        SIGNAL + " m = Mul(s, c) t = DFT(m) y = Reshape(t, flat) }",
        [1] * 5,
    ),
    "rounded_results": pair(
        """<float a = {1}, float b = {3}>
            { t = Div(a, b) u = Mul(t, b) d = Sub(u, t) e = Sub(d, t) f = Sub(e, t) y = Add(x, f) }""",
        "<float f = {-5.9604645e-8}> { y = Add(x, f) }",
        [0],
    ),
    "new_constants": pair(
        "<float k = {3}, float one = {1}> { t = Div(x, k) y = Sub(t, one) }",
        "<float k = {0.33333334}, float one = {1}> { t = Mul(x, k) y = Sub(t, one) }",
        [3, 6, 9],
    ),
    "old_constants": pair(*BIAS_FOLDED),
    "shared_cast": pair(
        "{ w = Cast<to=1>(x) s = Mul(w, w) h = Cast<to=10>(s) d = Cast<to=1>(h) y = Sub(d, s) }",
        "{ w = Cast<to=1>(x) s = Mul(w, w) h = Mul(x, x) d = Cast<to=1>(h) y = Sub(d, s) }",
        [*ORDINARY[:4], *[1] * 8],
        "float16",
        "float",
    ),
    "own_error": pair(BY_THREE, BY_A_THIRD, [7, 5]),
    "excused_meaning": pair(*BIAS_FOLDED),
    "neighbouring_inputs": pair(
        "<float one = {1}> { s = Mul(x, x) y = Sub(s, one) }",
        "<float one = {1}, float k = {7.75}> { q = Div(x, k) p = Mul(q, k) s = Mul(p, x) y = Sub(s, one) }",
        1 - np.arange(1, 33) / 2048,
    ),
    "neighbouring_factors": pair(
        WHOLE_PRODUCT + " p = MatMul(h, signs) y = Mul(p, eighth) }",
        WHOLE_PRODUCT + " s = Mul(h, root) t = Mul(signs, root) y = MatMul(s, t) }",
        [301, 300, 417, 417],
        "int32",
        "float16",
    ),
    "noise_beside_steps": pair(UNSEEN_FLOOR % (41, "Div"), UNSEEN_FLOOR % (0.024390243, "Mul"), [41, 82]),
}


def test_every_allowance_has_a_case():
    assert {allowance.__name__ for table in TABLES for allowance in getattr(allowances, table)} == NEEDED.keys()


@pytest.mark.parametrize("name", NEEDED)
def test_an_allowance_is_needed(name, monkeypatch):
    before, after, trial = NEEDED[name]
    terms = JudgeOptions(samples=0) if name in ("last_bit", "own_error") else JudgeOptions(set(before.nodes))
    assert not isinstance(judge(Evaluator(), before, after, trial, terms), Finding)
    for table in TABLES:
        monkeypatch.setattr(allowances, table, [kept for kept in getattr(allowances, table) if kept.__name__ != name])
    assert isinstance(judge(Evaluator(), before, after, trial, terms), Finding)


@pytest.mark.parametrize(("scale", "verdict"), [(0.3, "equivalent"), (0.303, "different"), (0.297, "different")])
def test_an_error_of_one_ratio_is_no_noise_even_in_fp16(scale, verdict):
    a, b, k = np.array([0.6, 0.5, scale], np.float16).view(np.uint16)
    head = f"(float16[N,8] x) => (float16[N,8] y) <float16 a = {{{a}}}, float16 b = {{{b}}}, float16 k = {{{k}}}>"
    before, after = head + "{ t = Tanh(x) u = Mul(t, a) y = Mul(u, b) }", head + "{ t = Tanh(x) y = Mul(t, k) }"
    assert graphcert.verify_rewrite(proto(before), proto(after)).verdict == verdict


@pytest.mark.parametrize(
    "total",
    [
        "a = Add(x, z)",
        "a = Sum(x, z)",
        "c = Concat<axis=1>(x, z) a = ReduceSum(c, last)",
        "c = Concat<axis=1>(x, z) a = MatMul(c, ones)",
        "c = Concat<axis=1>(x, z) r = CumSum(c, axis) a = Gather<axis=1>(r, last)",
    ],
)
def test_a_sum_absorbs_a_term_alike_however_it_is_spelled(total):
    head = """(float[N,1] x, float[N,1] z) => (float[N,1] y)
        <int64[1] last = {1}, int64 axis = {1}, float[2,1] ones = {1, 1}>"""
    before, after = proto(f"{head} {{ {total} y = Sub(a, z) }}"), proto(f"{head} {{ y = Identity(x) }}")
    assert graphcert.verify_rewrite(before, after).verdict == "equivalent"


@pytest.mark.parametrize(("limit", "verdict"), [(-900, "equivalent"), (-9, "different")])
def test_an_underflow_that_float64_has_too_may_be_removed(limit, verdict):
    head = "(float[N,4] x) => (bool[N,4] y)"
    before = proto(head + "<float k = {-900}> { s = Softmax(x) l = Log(s) y = Less(l, k) }")
    after = proto(head + f"<float k = {{{limit}}}> {{ l = LogSoftmax(x) y = Less(l, k) }}")
    assert graphcert.verify_rewrite(before, after).verdict == verdict


def test_the_noise_of_a_huge_new_constant_does_not_excuse_its_overflow():
    text = "(float[32] x) => (float[32] y) <float w = {%s}> { h = Mul(x, w) y = Sin(h) }"
    trial = Trial.given({"x": np.linspace(1.1, 4, 32, dtype="f")}, {}, 0, sample=False)
    assert judge(Evaluator(), graph(text % "1.1"), graph(text % "1.1e38"), trial).kind == "overflow"


def test_a_weight_that_is_stored_in_a_narrower_type_is_no_fold():
    weights = np.random.default_rng(0).standard_normal((4, 4), "f")
    before, after = (proto("(float[N,4] x) => (float[N,4] y) { v = Cast<to=1>(w) y = MatMul(x, v) }") for _ in "ab")
    for model, stored in ((before, weights), (after, weights.astype(np.float16))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(stored, "w"))
    assert graphcert.verify_rewrite(before, after).verdict == "different"
    assert graphcert.verify_rewrite(before, after, lossy=True).verdict == "equivalent"


def test_an_overflow_past_the_margin_is_not_laid_to_a_step_that_has_moved():
    head = "(float[N] x, float[N] z) => (float[N] y) <float k = {%s}, float low = {-5}, float tiny = {1e-20}>"
    step = "{ m = %s(x, k) f = Floor(m) c = Min(f, low) %s y = Mul(b, c) }"
    before = graph(head % 41 + step % ("Div", "a = Mul(z, tiny) b = Mul(a, z)"))
    after = graph(head % 0.024390243 + step % ("Mul", "a = Mul(z, z) b = Mul(a, tiny)"))
    trial = Trial({"x": np.float32([41, 82]), "z": np.float32([1e20, 2])})
    assert isinstance(judge(Evaluator(), before, after, trial), PastMargin)
