"""Deliberate losses of precision."""

import numpy as np
import pytest
from conversions import normal, weight, with_weights
from graphs import graph, proto

import graphcert
from graphcert import GraphcertError, verify_rewrite
from graphcert.verify.judge.lossy import lowers_precision

WEIGHT = np.random.default_rng(0).normal(size=(32, 16)).astype(np.float32)
SCALE = np.float32(np.abs(WEIGHT).max() / 127)


def layer(type_="float", w=WEIGHT, activation="Relu"):
    return with_weights(f"({type_}[N,32] x) => ({type_}[N,16] y) {{ p = MatMul(x, w) y = {activation}(p) }}", w=w)


def quantized(scale):
    text = """(float[N,32] x) => (float[N,16] y) { q, s, z = DynamicQuantizeLinear(x) i = MatMulInteger(q, w, z)
        f = Cast<to=1>(i) both = Mul(s, scale) p = Mul(f, both) y = Relu(p) }"""
    return with_weights(text, w=np.round(WEIGHT / SCALE).astype(np.int8), scale=np.float32(scale))


@pytest.mark.parametrize(
    ("after", "low", "high"),
    [(layer("float16", WEIGHT.astype(np.float16)), 1e-4, 1e-3), (quantized(SCALE), 2e-3, 3e-2)],
)
def test_a_conversion_differs_unless_it_is_meant_and_then_its_error_is_reported(after, low, high):
    plain = verify_rewrite(layer(), after)
    assert plain.verdict == "different"
    assert "--lossy" in plain.warnings[0]
    verification = verify_rewrite(layer(), after, lossy=True)
    assert verification.verdict == "equivalent"
    assert low < verification.errors["y"].relative < high


@pytest.mark.parametrize(
    "after", [layer("float16", WEIGHT.astype(np.float16), "LeakyRelu<alpha=0.05>"), quantized(SCALE * 1.25)]
)
def test_more_error_than_the_precision_explains_is_a_difference(after):
    assert verify_rewrite(layer(), after, lossy=True).kind == "accuracy"


def test_an_overflow_on_the_samples_is_a_difference():
    after = layer("float16", WEIGHT.astype(np.float16))
    verification = verify_rewrite(layer(), after, lossy=True, inputs={"x": np.full((1, 32), 3e4, np.float32)})
    assert (verification.kind, verification.node) == ("overflow", "p")


@pytest.mark.parametrize(("to", "lowers"), [(10, True), (16, True), (3, True), (9, False), (11, False)])
def test_a_cast_to_a_narrow_number_lowers_the_precision(to, lowers):
    before = graph("(float[N] x) => (float[N] y) { y = Abs(x) }")
    after = graph(f"(float[N] x) => (float[N] y) {{ h = Cast<to={to}>(x) y = Cast<to=1>(h) }}")
    assert lowers_precision(before, after) == lowers


def test_an_error_over_the_budget_is_a_difference_though_rounding_explains_it():
    verification = verify_rewrite(layer(), quantized(SCALE), lossy=True, max_error=1e-3)
    assert (verification.verdict, verification.kind, verification.node) == ("different", "accuracy", "i")
    assert 0.999 < verification.errors["y"].cosine < 1
    with pytest.raises(GraphcertError, match="needs --lossy"):
        verify_rewrite(layer(), layer(), max_error=0.1)


def stack(prefix="", steps=None, halved=None):
    """Four layers, each with its weight rounded to so many `steps`. The `prefix` goes on the names of the values."""
    body, weights = [], {}
    for i in range(4):
        w, step = weight(32, 32, seed=i), np.float32(0.7 / (steps[i] if steps else 1))
        if steps:
            weights |= {f"q{i}": np.round(w / step).astype(np.int8), f"s{i}": step / (1 + (i == halved))}
            body.append(f"w{i} = DequantizeLinear(q{i}, s{i})")
        else:
            weights[f"w{i}"] = w
        x, y = f"{prefix}h{i}" if i else "x", f"{prefix}h{i + 1}" if i < 3 else "y"
        body.append(f"[product{i}] {prefix}p{i} = MatMul({x}, w{i}) {prefix}t{i} = Tanh({prefix}p{i})")
        body.append(f"{y} = Add({prefix}t{i}, {x})")
    return with_weights(f"(float[N,32] x) => (float[N,32] y) {{ {' '.join(body)} }}", **weights)


@pytest.mark.parametrize("prefix", ["", "renamed_"])
def test_the_coarsest_layer_ranks_first_unless_another_is_wrong(prefix):
    options = {"lossy": True, "inputs": {"x": normal(8, 32)}}
    coarse = verify_rewrite(stack(), stack(prefix, (127, 127, 12, 127)), **options)
    first = coarse.sources[0]
    assert (coarse.verdict, first.node, first.measured, first.is_wrong) == ("equivalent", "product2", True, False)
    assert first.error == pytest.approx(coarse.errors["y"].error, rel=0.1)
    wrong = verify_rewrite(stack(), stack(prefix, (1.2, 127, 127, 127), halved=3), **options)
    assert (wrong.verdict, wrong.node, wrong.counterpart) == ("different", "product3", "product3")
    assert wrong.sources[0].is_wrong and wrong.sources[0].error < wrong.sources[1].error


def test_a_layer_counts_by_what_reaches_the_output():
    text = "(float[N] x) => (float[N] y) {{ {} a = Add(p, far) b = Sub(a, far) y = Add(b, q) }}"
    exact = "p = Tanh(x) n = Neg(x) q = Mul(n, tiny)"
    rounded = "t = Tanh(x) h = Cast<to=10>(t) [fine] p = Cast<to=1>(h) m = Neg(x) g = Cast<to=16>(m) n = Cast<to=1>(g)"
    models = (
        with_weights(text.format(x), far=np.float32(1), tiny=np.float32(1e-3))
        for x in (exact, f"{rounded} q = Mul(n, tiny)")
    )
    first, second = verify_rewrite(*models, lossy=True, inputs={"x": normal(500)}).sources[:2]
    assert (first.node, second.node) == ("h", "g") and first.local < second.local


def test_logits_are_judged_by_their_spread_and_report_their_top_token():
    text = "(float[N,32] x) => (float[N,16] y) {{ p = MatMul(x, w) {} }}"
    rounded = "a = Add(p, bias) h = Cast<to=16>(a) y = Cast<to=1>(h)"
    models = (
        with_weights(text.format(x), w=weight(32, 16), bias=np.float32(-200)) for x in ("y = Add(p, bias)", rounded)
    )
    verification = verify_rewrite(*models, lossy=True, inputs={"x": normal(50, 32)})
    off = verification.errors["y"]
    assert verification.verdict == "different" and off.relative < 0.002 and 0 < off.same_top < off.rows == 50


def test_only_the_models_own_outputs_are_reported():
    text = "(float[N] x) => (float[N] y, float[N] z) {{ {} y = Abs(r) z = mine.Op(r) }}"
    models = [with_weights(text.format(x)) for x in ("r = Relu(x)", "h = Cast<to=10>(x) f = Cast<to=1>(h) r = Relu(f)")]
    verification = verify_rewrite(*models, lossy=True)
    assert (verification.verdict, list(verification.errors)) == ("equivalent", ["y"])
    assert verify_rewrite(*models, lossy=True, max_error=1e-6).verdict == "different"


def test_a_product_is_not_taken_for_the_same_with_its_bias():
    weights = {"w": weight(32, 16), "b": normal(16) / 10}
    before = with_weights("(float[N,32] x) => (float[N,16] y) { g = Gemm(x, w, b) y = Tanh(g) }", **weights)
    text = "(float[N,32] x) => (float[N,16] y) { f = Cast<to=1>(w) p = MatMul(x, f) g = Add(p, b) y = Tanh(g) }"
    after = with_weights(text, **weights | {"w": weights["w"].astype(np.float16)})
    (source,) = verify_rewrite(before, after, lossy=True).sources
    assert (source.node, source.is_wrong) == ("p", False) and source.local < 1e-3


def test_a_calibrated_model_may_clip_within_the_budget():
    before = with_weights("(float[N] x) => (float[N] y) { y = Neg(x) }")
    text = "(float[N] x) => (float[N] y) { q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = Neg(d) }"
    after, inputs = with_weights(text, s=np.float32(2.2 / 127), z=np.int8(0)), {"x": normal(2000)}
    assert verify_rewrite(before, after, lossy=True, inputs=inputs).verdict == "equivalent"
    assert verify_rewrite(before, after, lossy=True, inputs=inputs, max_error=0.03).verdict == "different"


@pytest.mark.parametrize(("condition", "verdict"), [("Identity(k)", "different"), ("Equal(k, k)", "equivalent")])
def test_a_branch_that_the_samples_leave_out_is_taken_or_named(condition, verdict):
    text = """(float[N] x, bool k) => (float[N] y) {{ c = {} [choice] y = If(c) <
        then_branch = t () => (float[N] p) {{ p = Abs(x) }}, else_branch = e () => (float[N] q) {{ q = {}(x) }}> }}"""
    models = (with_weights(text.format(condition, op)) for op in ("Relu", "Neg"))
    verification = verify_rewrite(*models, lossy=True, inputs={"x": normal(9), "k": np.array(True)})
    assert verification.verdict == verdict
    assert any("else_branch of 'choice'" in warning for warning in verification.warnings) == (verdict == "equivalent")


def test_only_the_budget_counts_where_noise_changes_the_shape():
    head = "(float[256] x, float[256] v) => (float[?] y) <float far = {1024}, float k = {%s}>"
    body = """{ h = Cast<to=10>(x) s = Cast<to=1>(h) w = Mul(s, far) f = Floor(w) n = Cast<to=7>(f)
        m = ReduceSum(n) c = Shape(x) r = Mod(m, c) a = Mul(v, k) y = Slice(a, r, c) }"""
    sample = {"x": np.linspace(1, 2, 256, dtype=np.float32), "v": np.ones(256, np.float32)}
    for factor, verdict in ((1.01, "equivalent"), (1.2, "different")):
        before, after = (proto(head % k + body) for k in (1, factor))
        assert graphcert.verify_rewrite(before, after, lossy=True, inputs=sample).verdict == verdict
