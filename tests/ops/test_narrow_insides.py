"""The insides of fused ops, in each consumer of the primitives. onnx.reference rounds as the standard's bodies do."""

import numpy as np
import pytest
from graphs import graph, proto, run, run_onnxruntime
from onnx.reference import ReferenceEvaluator
from single_ops import floats, ours, single, with_microsoft

import graphcert
from graphcert.interp.values import Mode
from graphcert.ops.analysis import Analyzer
from graphcert.verify.proof.prover import Prover
from graphcert.verify.proposals import Proposals

HALF = np.float16
ONES, ROW = np.ones(4, HALF), HALF([[[40000, 30000, -400, 10]]])
ATTENTION = "({0}[1,1,S,64] x) => ({0}[1,1,S,64] y) {{ [fused] y = Attention(x, x, x) }}"
OVERFLOWING = [
    ("Attention(x, x, x)", 23, {"x": np.full((1, 1, 2, 64), 100, HALF)}),
    ("Attention<softmax_precision=1>(x, x, x)", 24, {"x": np.full((1, 1, 2, 64), 100, HALF)}),
    ("LayerNormalization(x, g, b)", 18, {"x": HALF([[3, 3, 3, 0, 0, 0, 0]]), "g": HALF([6e4]), "b": HALF([-1e4])}),
    ("GroupNormalization<num_groups=1, stash_type=10>(x, g, g)", 21, {"x": ROW, "g": ONES[:1]}),
    ("ReduceLogSum(x)", 18, {"x": HALF([4e4, 4e4])}),
    ("RotaryEmbedding(x, c, c)", 23, {"x": HALF([[[[4e4, 2e4]]]]), "c": HALF([[[2]]])}),
]


@pytest.mark.parametrize(("node", "opset", "feeds"), OVERFLOWING)
def test_strict_mode_loses_what_the_standard_does_and_exact_mode_nothing(node, opset, feeds):
    with np.errstate(all="ignore"):
        (want,) = ReferenceEvaluator(single(node, opset, **feeds)).run(None, feeds)
    assert not np.isfinite(want).all()
    assert (np.isfinite(ours(node, opset, **feeds)[0]) == np.isfinite(want)).all()
    assert np.isfinite(ours(node, opset, mode=Mode.EXACT, **feeds)[0]).all()


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_attention_rounds_its_scores(device):
    q, v = (floats(1, 2, 6, 16) / 4 + 8).astype(HALF), floats(1, 2, 6, 16).astype(HALF)[..., ::-1].copy()
    model, feeds = single("Attention(q, q, v)", 23, q=q, v=v), {"q": q, "v": v}
    (got,), (want,) = graphcert.Session(model, device).run(None, feeds), ReferenceEvaluator(model).run(None, feeds)
    np.testing.assert_allclose(got, want, atol=3e-3)
    assert np.abs(got - ours("Attention(q, q, v)", 23, mode=Mode.EXACT, **feeds)[0]).max() > 0.01


@pytest.mark.parametrize("dtype", ["float16", "float"])
def test_attention_is_safe_only_if_its_scores_are(dtype):
    model, sizes = proto(ATTENTION.format(dtype), 23), {"S": (1, 4)}
    assert graphcert.check_fp16(model, dims=sizes, ranges={"x": (-80, 80)}).verdict == "proved_safe"
    report = graphcert.check_fp16(model, dims=sizes, ranges={"x": (-100, 100)})
    assert (report.verdict, report.node) == ("overflow", "fused") and "in its scores" in report.message
    witness = {"x": report.witness["x"].astype(HALF)}
    assert np.isnan(run_onnxruntime(proto(ATTENTION.format("float16"), 23), witness)[0]).any()


@pytest.mark.parametrize(
    "node",
    [
        "RMSNormalization<stash_type=10>(x, g)",  # It divides by the infinity, and gives zeros.
        "com.microsoft.SkipLayerNormalization(x, x, g)",
        "com.microsoft.SkipSimplifiedLayerNormalization(x, x, g)",
    ],
)
def test_an_overflow_inside_a_norm_is_laid_to_it(node):
    model = with_microsoft(f"(float16[1,1,4] x, float16[4] g) => (float16[1,1,4] y) {{ [norm] y = {node} }}", 23)
    report = graphcert.check_fp16(model, inputs={"x": ROW, "g": ONES}, ranges={"g": (0, 1)})
    assert (report.verdict, report.node, report.tensors["(inside y)"].status) == ("overflow", "norm", "overflows")
    assert graphcert.check_fp16(model, ranges={"x": (-100, 100), "g": (0, 1)}).verdict == "proved_safe"


def test_a_euclidean_norm_squares_as_the_standards_body_does():
    x = HALF([300, 1])
    assert np.isinf(ours("ReduceL2(x)", 18, x=x)[0]).all() and ours("LpNormalization(x)", 22, x=x)[0][0] == 1


def test_the_steps_of_a_standard_body_are_insides():
    text = "(float16[2,2] x, int64[2] t, float16[2] w) => (float16 y) { [loss] y = NegativeLogLikelihoodLoss(x, t, w) }"
    feeds = {"x": np.full((2, 2), 4e4, HALF), "t": np.array([0, 1]), "w": ONES[:2]}
    report = graphcert.check_fp16(proto(text, 22), inputs=feeds)
    assert report.node == "loss" and "in its ReduceSum step" in report.message


def test_a_masked_score_that_overflows_does_no_harm():
    model = proto("(float16[1,1,2,4] q, float16[1,1,2,4] k, float16[2,2] m) => (float16[1,1,2,4] y)"
                  "{ y = Attention(q, k, k, m) }", 23)  # fmt: skip
    q = np.full((1, 1, 2, 4), 5, HALF)
    assert graphcert.check_fp16(model, inputs={"q": q, "k": -q, "m": HALF([[0, -65504], [0, 0]])}).node is None


def test_attention_may_not_be_narrowed():
    text = """(float16[1,1,S,64] x) => (float16[1,1,S,64] y)
        { w = Cast<to=1>(x) a = Attention(w, w, w) y = Cast<to=10>(a) }"""
    wide, narrow = proto(text, 23), proto(ATTENTION.format("float16"), 23)
    assert graphcert.verify_rewrite(wide, narrow).verdict == "different"


def test_the_repair_widens_a_node_whose_insides_do_not_fit():
    text = """(float[1,1,S,64] x) => (float[1,1,S,S] y)
        { t = Transpose<perm=[0,1,3,2]>(x) a = Attention(x, x, x) s = Sigmoid(t) p = MatMul(a, s) y = Tanh(p) }"""
    model = proto(text, 23)
    fixed = graphcert.fix_fp16(model, inputs={"x": np.full((1, 1, 2, 64), 60, np.float32)}).model
    assert np.isfinite(run_onnxruntime(fixed, {"x": np.full((1, 1, 2, 64), 120, np.float32)})[0]).all()


def test_no_proof_of_float_safety_passes_over_an_inside():
    text = "(float16[N,4] x, float16[4] g) => (float16[N,4] y) {{ {} }}"
    wide = graph(text.format("y = RMSNormalization(x, g)"), 23)
    narrow = graph(text.format("y = RMSNormalization<stash_type=10>(x, g)"), 23)
    assert not Prover(Analyzer(), Proposals()).prove(wide, narrow).is_whole
    feeds = {"x": ROW[0], "g": ONES}
    assert run(wide, feeds)[0].any() and not run(narrow, feeds)[0].any()
