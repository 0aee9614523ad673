"""Proofs of meaning between models that are spelled in wholly different ways.

The prover is called directly where a pair is wrong, since `verify` would find the difference before it asked.
"""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import graph, run_onnxruntime

import graphcert
from graphcert.fuzz.generate import attention_forms as forms
from graphcert.fuzz.generate.attention_forms import Layer, Spelling
from graphcert.graph.domain import Domain, with_sizes
from graphcert.graph.read import read_model
from graphcert.interp.values import Mode
from graphcert.ops.analysis import Analyzer
from graphcert.verify.evaluation import Evaluator
from graphcert.verify.inputs import distributions
from graphcert.verify.inputs.generate import Inputs
from graphcert.verify.proof.attempt import Level
from graphcert.verify.proof.links import Links
from graphcert.verify.proof.meaning.lockstep import prove_meaning
from graphcert.verify.proof.prover import Prover
from graphcert.verify.proposals import Proposals

FORMS = Path(__file__).parents[2] / "corpus" / "forms"
PLAIN = Spelling(fill=-10_000.0)
DECODER = Layer(causal=True, rotation="halves", cache=True)


def proof(before, after, domain):
    before, analyzer = with_sizes(before, domain.sizes_in(before)), Analyzer()
    inputs = Inputs(before, analyzer, domain, 0)
    trial = inputs.trial(inputs.sizes.ordinary()[0], distributions.NORMAL)
    runs = tuple(Evaluator().evaluate(side, trial, Mode.STRICT) for side in (before, after))
    return prove_meaning(before, after, Prover(analyzer, Proposals()), lambda: runs, domain, Links())


def layer_proof(old, new, spelling, domain=None):
    before, after = (read_model(forms.model(*form)).graph for form in ((old, PLAIN), (new, spelling)))
    return proof(before, after, domain or forms.domain([old, new], [spelling]))


RIGHT = {
    "packed weights": (Layer(), Spelling(packed=True)),
    "the scale on the queries": (Layer(), Spelling(scale_on="queries")),
    "the scale on both": (Layer(scale=1.7), Spelling(scale_on="both")),
    "the scale in a weight": (Layer(), Spelling(scale_on="weight")),
    "hidden by Where": (Layer(causal=True), Spelling(hides_by="Where", fill=-math.inf)),
    "a guard behind the softmax": (Layer(), Spelling(softmax="guarded", fill=-math.inf)),
    "a softmax written out": (Layer(), Spelling(softmax="written out")),
    "is_causal": (Layer(causal=True, padded=False), Spelling("Attention")),
    "groups and a softcap": (Layer(heads=4, softcap=3), Spelling("Attention")),
    "a decoder as Attention": (DECODER, Spelling("Attention")),
    "a decoder as MultiHeadAttention": (DECODER, Spelling("MultiHeadAttention")),
    "a decoder as GroupQueryAttention": (replace(DECODER, groups=1, window=3), Spelling("GroupQueryAttention")),
}


@pytest.mark.parametrize("name", RIGHT)
def test_spellings_of_one_layer_are_proved(name):
    layer, spelling = RIGHT[name]
    assert layer_proof(layer, layer, spelling).level is Level.MEANING


@pytest.mark.parametrize("op", ["written out", "Attention", "MultiHeadAttention", "GroupQueryAttention"])
def test_onnxruntime_takes_the_spellings_for_one_layer_too(op):
    rng = np.random.default_rng(0)
    shapes = {"x": (1, 3, 8), "past_key": (1, 2, 4, 32), "past_value": (1, 2, 4, 32)}
    feed = {name: rng.standard_normal(shape, "f") for name, shape in shapes.items()} | {"mask": np.ones((1, 7), int)}
    old, new = (run_onnxruntime(forms.model(DECODER, way), feed) for way in (PLAIN, Spelling(op, packed=True)))
    for want, got in zip(old, new, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-4)


SLIPS = [
    {"scale": 1.001},
    {"softcap": 500},
    {"padded": False},
    {"causal": False},
    {"window": 12},
    {"rotation": "interleaved"},
    {"rotation": None},
    {"base": 10_001},
]


@pytest.mark.parametrize("op", ["written out", "Attention"])
@pytest.mark.parametrize("slip", SLIPS, ids=str)
def test_a_slip_is_not_proved(slip, op):
    attempt = layer_proof(DECODER, replace(DECODER, **slip), Spelling(op))
    assert attempt.level < Level.MEANING and attempt.obstacle.kind == "pair"


def test_other_heads_are_not_proved():
    assert layer_proof(Layer(), Layer(heads=4, groups=4), Spelling("Attention")).level < Level.MEANING


@pytest.mark.parametrize("kind", ["any", "left"])
def test_fills_differ_where_a_query_may_see_no_key(kind):
    layer = Layer(causal=True)
    assert layer_proof(layer, layer, Spelling(fill=-math.inf), Domain(masks={"mask": kind})).level < Level.MEANING


def test_a_fill_hides_nothing_beside_scores_without_a_bound():
    domain = replace(forms.domain([DECODER], []), ranges={})
    assert layer_proof(DECODER, DECODER, Spelling(fill=-math.inf), domain).level < Level.MEANING


@pytest.mark.parametrize(("value", "is_proved"), [("Tanh", True), ("Sqrt", False), ("Log", False)])
def test_a_guard_is_dead_only_where_its_value_is_finite(value, is_proved):
    head = f"(float[N] x) => (float[N] y) <float zero = {{0}}> {{ v = {value}(x)"
    before, after = graph(f"{head} n = IsNaN(v) y = Where(n, zero, v) }}"), graph(f"{head} y = Identity(v) }}")
    assert (proof(before, after, Domain()).level is Level.MEANING) == is_proved


@pytest.mark.parametrize("form", ["ort", "fused_dy"])
def test_a_bert_is_proved_equal_to_its_fused_form(form):
    report = graphcert.verify_rewrite(
        FORMS / "bert_eager_ts.onnx", FORMS / f"bert_{form}.onnx", mask={"attention_mask": "right"}
    )
    assert (report.verdict, report.proved, report.unproved) == ("equivalent", ("interface", "meaning"), None)


def test_a_dead_guard_in_the_original_does_not_cost_the_proof():
    before, after = (forms.model(Layer(), way) for way in (Spelling(softmax="guarded", fill=-math.inf), PLAIN))
    report = graphcert.verify_rewrite(before, after, mask={"mask": "right"})
    assert "meaning" in report.proved and any("a mask hides" in words for words in report.assumptions)


@pytest.mark.parametrize(
    ("layer", "old", "new"),
    [
        (Layer(rotation="halves"), Spelling(packed=True, scale_on="weight"), Spelling("Attention", packed=True)),
        (DECODER, Spelling("MultiHeadAttention", packed=True), Spelling(packed=True, fill=-math.inf)),
        (Layer(causal=True), PLAIN, Spelling("GroupQueryAttention")),
    ],
    ids=["a packed weight scaled in part", "only the cache has a partner", "a counted mask, by both readings"],
)
def test_verify_proves(layer, old, new):
    domain = forms.domain([layer], [old, new])
    pair = forms.model(layer, old), forms.model(layer, new)
    assert (
        "meaning" in graphcert.verify_rewrite(*pair, dims=domain.dims, ranges=domain.ranges, mask=domain.masks).proved
    )


def test_the_report_names_where_the_proof_stopped():
    head = '<ir_version: 10, opset_import: ["" : 18]> g (float[N,2] x) => (float[N,2] y) <float[2,2] w = {1,2,3,4}>'
    before, after = (
        onnx.parser.parse_model(f"{head} {{ h = MatMul(x, w) {body} }}")
        for body in ("y = Sin(h)", "n = Neg(h) s = Sin(n) y = Neg(s)")
    )
    report = graphcert.verify_rewrite(before, after)
    assert report.to_json()["unproved"] == {"kind": "pair", "new": "y", "old": "y"}


def test_a_small_piece_of_a_bias_does_not_bound_the_rest():
    text = """(double[S,S] x) => (double[S,S] y)
        <int64 zero = {0}, int64 one = {1}, int64[1] last = {-1}, double none = {0}, double fill = {%s}> {
        shape = Shape(x) n = Gather(shape, zero) key = Range(zero, n, one) query = Unsqueeze(key, last)
        seen = LessOrEqual(key, query) hidden = Where(seen, none, fill)
        m = Min(n, one) a = Range(zero, m, one) b = Range(m, n, one) p = Cast<to=11>(a) q = Cast<to=11>(b)
        bias = Concat<axis=0>(p, q) s = Tanh(x) u = Add(s, hidden) t = Add(u, bias) y = Softmax(t) }"""
    before, after = graph(text % "-inf"), graph(text % "-10000")
    assert proof(before, after, Domain()).level < Level.MEANING
    assert proof(before, after, Domain({"S": (1, 1000)})).level is Level.MEANING
