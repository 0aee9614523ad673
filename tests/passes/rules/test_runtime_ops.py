import numpy as np
import pytest
from graphs import optimized
from outcomes import becomes

NUMBERS = """<float half = {0.5}, float one = {1}, float two = {2}, float three = {3}, float eps = {0.00001},
    float root = {1.4142135}, float over_root = {0.70710678}, float cubic = {0.044715}, float slope = {0.79788456},
    float quick = {1.702}, float[4] g = {1, 2, -3, 4}, float[4] b = {0.5, 0, -1, 2}, float[4] c = {3, 1, 2, -2}>"""


def of(body, outputs="y"):
    results = ", ".join(f"float[?,?,?] {name}" for name in outputs.split())
    return f"(float[B,S,4] x, float[B,S,4] skip, float[4,4] w) => ({results}) {NUMBERS} {{ {body} }}"


def fuses(text, expected, opset=17, **options):
    """With the meaning of every rewrite proved."""
    becomes(text, expected, opset, target="onnxruntime", **options)
    options.pop("feeds", None)
    rewrites = optimized(text, opset, target="onnxruntime", **options).certificate.rewrites
    assert [found.rule for found in rewrites if "meaning" not in found.proved] == []


GATED = "a = Add(e, one) h = Mul(s, half) y = Mul(h, a)"
CUBED = "p = Pow(s, three) q = Mul(p, cubic) u = Add(s, q) i = Mul(u, slope) e = Tanh(i)"
FACTORED = "p = Mul(s, cubic) q = Mul(p, s) u = Add(one, q) v = Mul(s, slope) i = Mul(v, u) e = Tanh(i)"


@pytest.mark.parametrize(
    ("body", "opset", "expected"),
    [
        (f"s = Abs(x) d = Div(s, root) e = Erf(d) {GATED}", 17, "Abs Gelu"),
        (f"s = Add(b, x) d = Div(s, root) e = Erf(d) {GATED}", 17, "BiasGelu"),
        (f"s = Add(x, skip) d = Mul(s, over_root) e = Erf(d) {GATED}", 17, "Add Gelu"),
        ("d = Div(x, root) e = Erf(d) h = Mul(e, half) a = Add(h, half) y = Mul(x, a)", 17, "Gelu"),
        (f"s = Add(x, b) {CUBED} {GATED}", 17, "FastGelu"),
        (f"s = Add(x, b) {FACTORED} {GATED}", 20, "FastGelu"),
        (f"s = Add(x, b) d = Div(s, two) e = Erf(d) {GATED}", 17, "Add Div Erf Add Mul Mul"),
        ("m = Mul(x, quick) s = Sigmoid(m) y = Mul(s, x)", 17, "QuickGelu"),
        ("s = Sigmoid(x) y = Mul(s, x)", 24, "QuickGelu"),
    ],
)
def test_activations(body, opset, expected):
    fuses(of(body), expected, opset)


NORMALIZED = "s = Pow(z, two) v = ReduceMean<axes=[-1]>(s) e = Add(v, eps) d = Sqrt(e) n = Div(z, d) k = Mul(g, n)"


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        ("m = ReduceMean<axes=[-1]>(x) z = Sub(x, m)", "LayerNormalization"),
        ("z = Abs(x)", "Abs SimplifiedLayerNormalization Add"),
    ],
)
def test_norms_at_an_opset_that_lacks_them(first, expected):
    fuses(of(f"{first} {NORMALIZED} y = Add(k, b)"), expected, 13)


RESIDUAL = "p = MatMul(x, w) q = Add(c, p) s = Add(skip, q)"


@pytest.mark.parametrize("outputs", ["y", "y s"])
@pytest.mark.parametrize(
    ("norm", "fused"),
    [
        ("LayerNormalization(s, g, b)", "SkipLayerNormalization"),
        ("LayerNormalization(s, g)", "SkipLayerNormalization"),
        ("RMSNormalization(s, g)", "SkipSimplifiedLayerNormalization"),
    ],
)
def test_a_skip_norm_is_made_only_on_request(norm, fused, outputs):
    text = of(f"{RESIDUAL} y = {norm}", outputs)
    fuses(text, f"MatMul Sum {norm.partition('(')[0]}", 23)
    fuses(text, f"MatMul {fused}", 23, enable=["skip_norm"])


def table(name, rows):
    return f"float[{rows},4] {name} = {{{', '.join(str(i * i % 7 + rows) for i in range(4 * rows))}}}"


@pytest.mark.parametrize(
    ("positions", "expected"),
    [
        ("n = Shape<start=1>(ids) i = Slice(counting, zero, n, second) p = Gather(places, i)", "Gather Gather"),
        ("p = Gather(places, at)", "Gather Gather Gather"),
    ],
)
def test_embeddings_take_negative_indices_as_gather_does(positions, expected):
    text = f"""(int64[B,S] ids, int64[B,S] kinds, int64[B,S] at) => (float[B,S,4] y)
        <{table("words", 5)}, {table("places", 3)}, {table("segments", 2)}, int64[1,3] counting = {{0, 1, 2}},
         int64[1] zero = {{0}}, int64[1] second = {{1}}, float[4] g = {{1, 2, 3, 4}}, float[4] b = {{4, 3, 2, 1}}>
        {{ w = Gather(words, ids) k = Gather(segments, kinds) s = Add(w, k) {positions} t = Add(s, p)
           y = LayerNormalization(t, g, b) }}"""
    whole = {"ids": np.array([[4, -1, -5]] * 2), "kinds": np.array([[0, 1, -1]] * 2), "at": np.array([[2, -3, 1]] * 2)}
    feeds = [
        {name: x[:rows, :length] for name, x in whole.items()} for rows, length in [(2, 3), (1, 1), (0, 2), (2, 0)]
    ]
    fuses(text, f"{expected} EmbedLayerNormalization", feeds=feeds)


@pytest.mark.parametrize(
    ("last", "expected"),
    [("y = Abs(m)", "FusedMatMul Abs"), ("y = Softmax(m)", "Transpose MatMul Mul Softmax")],
)
def test_a_product_takes_in_its_transpose_and_scale_outside_an_attention(last, expected):
    fuses(of(f"t = Transpose<perm=[0, 2, 1]>(skip) p = MatMul(x, t) m = Mul(p, three) {last}"), expected)


def test_nothing_is_fused_without_the_target():
    becomes(of(f"s = Add(x, b) {CUBED} {GATED}"), "Add Pow Mul Add Mul Tanh Add Mul Mul", 17)
