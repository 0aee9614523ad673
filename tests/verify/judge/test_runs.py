"""The judge of runtimes: what it lets pass, each with the allowance that is needed for it, and what it does not."""

import math

import numpy as np
import pytest
from graphs import graph

from graphcert.graph.window import Finding
from graphcert.interp.values import hold
from graphcert.verify.evaluation import Evaluator, Trial
from graphcert.verify.judge import runs, variants
from graphcert.verify.judge.judge import PastMargin, Void
from graphcert.verify.judge.runs import Partly, RunTerms, judge_run

F32, F16 = np.float32, np.float16
RNG = np.random.default_rng(0)
X = RNG.standard_normal(256).astype(F32)
NAMES = {"float32": "float", "float64": "double"}


def judged(body, x, *outputs, opset=20, sample=False, **terms):
    """The graph takes `x`, and gives `y` and then `z`."""
    x = np.asarray(x)
    with np.errstate(all="ignore"):
        results = [np.asarray(y(x) if callable(y) else y) for y in outputs]
    shape = ",".join(map(str, x.shape))
    head = f"({NAMES.get(x.dtype.name, x.dtype.name)}[{shape}] x) => ({', '.join('yz'[: len(results)])})"
    trial = Trial({"x": x}, sample=sample)
    return judge_run(Evaluator(), graph(f"{head} {body}", opset), trial, list(map(hold, results)), RunTerms(**terms))


def gelu(x):
    return (x / 2 * (1 + np.vectorize(math.erf)(x.astype(float) / 2**0.5))).astype(x.dtype)


def tanh_gelu(x):
    return (x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))).astype(x.dtype)


def norm(epsilon):
    return lambda x: (x - x.mean()) / np.sqrt(x.var() + F32(epsilon))


NORM = "<float[1] s = {1}> { y = LayerNormalization<epsilon=1e-5>(x, s) }"
NEEDED = {
    "approximate_functions": ("{ y = Elu(x) }", X * F32(1e-6), lambda x: np.where(x < 0, np.exp(x) - 1, x)),
    "regrouped_terms": (
        "<float m = {3}, float s = {0.1}> { d = Sub(x, m) y = Mul(d, s) }",
        F32([3]),
        lambda x: (x.astype(float) * F32(0.1) - F32(3) * F32(0.1)).astype(F32),  # With a fused multiply-add.
    ),
    "beside_a_pole": (
        """<float a = {3}, float b = {0.3333335}, float c = {1e-8}>
            { t = Div(x, a) d = Sub(t, b) e = Add(d, c) y = Reciprocal(e) }""",
        F32([1, 4, 7, 10]),
        lambda x: np.where(x == 1, F32(1e12), 1 / (x / 3 - F32(0.3333335))),
    ),
    "flushed_denormals": ("<float k = {1e30}> { s = Mul(x, x) y = Mul(s, k) }", F32([1e-19, 1]), F32([0, 1e30])),
}


@pytest.mark.parametrize("name", NEEDED)
def test_each_allowance_is_needed(name, monkeypatch):
    assert {allowance.__name__ for allowance in runs.FOR_RUNTIMES} == {"own_error", *NEEDED}
    assert not isinstance(judged(*NEEDED[name], sample=True), Finding)
    monkeypatch.setattr(runs, "FOR_RUNTIMES", [x for x in runs.FOR_RUNTIMES if x.__name__ != name])
    assert isinstance(judged(*NEEDED[name], sample=True), Finding)


def test_fp16_may_overflow_or_be_computed_in_float32():
    body, x = "{ s = Mul(x, x) y = Div(s, x) }", F16([300, 1, 2, 3])
    assert judged(body, x, F16([np.inf, 1, 2, 3])) is None and judged(body, x, x) is None


def test_an_overflow_decides_nothing_where_noise_is_as_large_as_the_output():
    body, x = "<float k = {1e9}> { h = Cast<to=10>(x) w = Cast<to=1>(h) y = Mul(w, k) }", F32([1e-9, 2e-9])
    assert judged(body, x, F32([np.inf, np.inf])).noisy


SMALL, POSITIVE = X * F32(1e-4), np.abs(X) + F32(0.5)
LONG = RNG.uniform(0.25, 0.75, 1 << 15).astype(F32)
HALVED = "{ h = Cast<to=10>(x) y = Cast<to=1>(h) }"
APPROXIMATIONS = {
    "a sigmoid by tanh": ("{ y = Sigmoid(x) }", X * 5, lambda x: (1 + np.tanh(x / 2)) / 2),
    "tanh by exp": ("{ y = Tanh(x) }", SMALL, lambda x: 1 - 2 / (np.exp(2 * x) + 1)),
    "asinh by log": ("{ y = Asinh(x) }", SMALL, lambda x: np.log(x + np.sqrt(x * x + 1))),
    "softplus by log": ("{ y = Softplus(x) }", X * 4, lambda x: np.log(1 + np.exp(x))),
    "a sum term by term": ("<int64 a = {0}> { y = CumSum(x, a) }", LONG, np.cumsum),
    "a zero point that is scaled first": (
        "<float s = {0.1}, int8 z = {-3}> { y = DequantizeLinear(x, s, z) }",
        np.int8([-3, 7]),
        F32([7.5e-9, 1]),
    ),
    "a dropped Cast to fp16": (HALVED, X, X),
    "statistics of float64 in float32": (
        NORM.replace("float[", "double["),
        X.astype(float),
        lambda x: norm(1e-5)(x.astype(F32)).astype(float),
    ),
    "a window in float32": ("<int64 n = {2}> { y = BlackmanWindow(n) }", X, F32([-1.49e-8, 1])),
    "a transform that mixes its terms": (
        "{ y = DFT<onesided=1>(x) }",
        F32([50, 1e-3, -50, 0]).reshape(1, 4, 1),
        F32([[[1e-3, 0], [100, -1e-3 + 4e-6], [-1e-3, 0]]]),
    ),
}


@pytest.mark.parametrize("name", APPROXIMATIONS)
def test_what_a_runtime_may_approximate(name, monkeypatch):
    assert judged(*APPROXIMATIONS[name]) is None
    monkeypatch.setattr(runs, "APPROXIMATE", variants.Variant("as it is", lambda y: y))
    assert isinstance(judged(*APPROXIMATIONS[name]), Finding)


def test_our_own_kernels_may_not_approximate():
    assert isinstance(judged(*APPROXIMATIONS["tanh by exp"], own=True), Finding)


def test_the_last_bits_of_a_double_are_no_finding():
    x = X.astype(float)
    assert judged("{ y = Exp(x) }", x, lambda x: np.nextafter(np.nextafter(np.exp(x), 9), 9)) is None
    assert judged("{ y = Exp(x) }", x, lambda x: np.exp(x.astype(F32)).astype(float)).kind == "value"


ZERO = "<float k = {0}> "
WRONG = {
    "a scale off by 0.1%": ("value", "{ y = Sigmoid(x) }", X, lambda x: F32(1.001) / (1 + np.exp(-x))),
    "a scale off by 1% in fp16": ("value", "{ y = Exp(x) }", X.astype(F16), lambda x: np.exp(x) * F16(1.01)),
    "another epsilon": ("value", NORM, X / 10, norm(1e-6)),
    "the other Gelu": ("value", "{ y = Gelu(x) }", X, tanh_gelu),
    "one element": ("value", "{ y = Gelu(x) }", X, lambda x: gelu(x) + F32(1e-3) * (np.arange(x.size) == 7)),
    "a half rounded up": ("value", "{ y = Round(x) }", F32([0.5, 2.5, 0.3]), lambda x: np.floor(x + F32(0.5))),
    "a tie in a comparison": ("value", "<float k = {1}> { y = Greater(x, k) }", F32([1, 0.3]), lambda x: x >= 1),
    "the last of equal maxima": ("value", "{ y = ArgMax(x) }", F32([2, 0.3, 2]), np.int64([2])),
    "a rounded quotient": ("value", "<int64 k = {2}> { y = Div(x, k) }", np.int64([-3, 4]), lambda x: x // 2),
    "the last bit of a long integer": ("value", "{ y = Abs(x) }", np.int64([2**40 + 1]), np.int64([2**40])),
    "a NaN": ("overflow", "{ y = Relu(x) }", F32([1, -1]), F32([1, np.nan])),
    "an infinity": ("overflow", "{ y = Softplus(x) }", F32([100, 0]), lambda x: np.log(1 + np.exp(x))),
    "a number for an infinity": ("value", "{ y = Log(x) }", F32([0, 1]), F32([-100, 0])),
    "another shape": ("shape", "{ y = Relu(x) }", POSITIVE, POSITIVE[None]),
    "another type": ("interface", "{ y = Relu(x) }", POSITIVE, POSITIVE.astype(float)),
}


@pytest.mark.parametrize("name", WRONG)
def test_faults(name):
    kind, *case = WRONG[name]
    outcome = judged(*case)
    assert (outcome.kind, outcome.output) == (kind, "y")


def test_the_right_forms_of_those_pass():
    assert judged("{ y = Gelu(x) }", X, gelu) is None
    assert judged(NORM, X / 10, norm(1e-5)) is None


OPEN = {
    "integer arithmetic overflows": ("{ y = Mul(x, x) }", np.int32([1 << 20, 2]), np.int32([2**31 - 1, 4])),
    "cast out of range": ("{ y = Cast<to=3>(x) }", F32([1000, 1]), np.int8([5, 1])),
    "a NaN reaches a maximum": (ZERO + "{ s = Sqrt(x) r = Relu(s) y = Equal(r, k) }", F32([-1, 1]), [True, False]),
    "random numbers": ("{ y = RandomNormalLike(x) }", X, X),
    "disagree on the order of an unsorted TopK": (
        "<int64[1] k = {3}> { y, i = TopK<sorted=0>(x, k) }",
        F32([1, 4, 2, 3]),
        F32([3, 4, 2]),
    ),
}


@pytest.mark.parametrize("reason", OPEN)
def test_an_open_result_decides_nothing(reason):
    outcome = judged(*OPEN[reason])
    assert isinstance(outcome, Void) and reason in outcome.reason


def test_an_open_result_excuses_no_other_output():
    body, x = "{ y = Mul(x, x) z = Abs(x) }", np.int32([1 << 20, -2])
    assert isinstance(judged(body, x, np.int32([7, 4]), np.abs), Partly)
    assert judged(body, x, np.int32([7, 4]), x).output == "z"


def test_a_runtime_with_short_integers_owes_no_long_ones():
    case = "{ y = Abs(x) }", np.int64([2**40 + 1]), np.int64([1])
    assert "32 bits" in judged(*case, integer_bits=32).reason


def test_either_reading_of_a_disputed_form_passes():
    body, x = "<int64[0] none = {}> { y = Squeeze(x, none) }", F32([[1, 2]])
    assert judged(body, x, x) is None and judged(body, x, x[0]) is None


def test_the_margin_holds_for_generated_inputs_only():
    case = "{ s = Add(x, x) y = Sub(s, x) }", F32([1e30]), F32([np.inf])
    assert isinstance(judged(*case), PastMargin)
    assert judged(*case, sample=True).kind == "overflow"
    assert isinstance(judged("{ s = Add(x, x) y = Relu(s) }", F32([-3e38, 1]), F32([np.nan, 2])), PastMargin)
    assert judged("{ m = Identity(x) y = Exp(m) }", F32([-3e38, 0]), F32([0, 1.01])).kind == "value"


def test_a_costly_graph_is_sampled_only_for_the_outputs_in_doubt(monkeypatch):
    body, y = "{ y = Gelu(x) z = Exp(x) }", gelu(X)
    assert judged(body, X, y, np.exp(X) * F32(1.0001), costly=True).output == "z"
    monkeypatch.setattr(runs, "FOR_RUNTIMES", [])
    assert judged(body, X, y, np.exp, costly=True) is None and isinstance(judged(body, X, y, np.exp), Finding)


@pytest.mark.parametrize(("costly", "hearings"), [(False, 2), (True, 1)])
@pytest.mark.parametrize("off", [0, 1])
def test_the_other_reading_is_heard_once_for_all_outputs(costly, hearings, off, monkeypatch):
    names = [f"y{i}" for i in range(6)]
    body = "c = Clip(x, low) " + " ".join(f"{name} = Neg(c)" for name in names)
    subject = graph(f"(float[2] x) => ({', '.join(names)}) <float low = {{0}}> {{ {body} }}")
    given = [hold(-F32([np.finfo(F32).max, 1 + off * (name == "y4")])) for name in names]  # As onnxruntime clamps.
    heard, decide = [], runs._decide
    monkeypatch.setattr(runs, "_decide", lambda *args: heard.append(args) or decide(*args))
    outcome = judge_run(Evaluator(), subject, Trial({"x": F32([np.inf, 1])}), given, RunTerms(costly=costly))
    assert outcome is not None if off else (outcome, len(heard) <= hearings) == (None, True)
