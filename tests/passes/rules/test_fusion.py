import pytest
from graphs import proto
from outcomes import becomes

import graphcert

NUMBERS = """<int64[1] first = {0}, int64[1] last = {-1}, float zero = {0}, float half = {0.5}, float one = {1},
    float two = {2}, float three = {3}, float four = {4}, float six = {6}, float eps = {0.00001},
    float root = {1.4142135}, float rough = {1.4}, float cubic = {0.044715}, float slope = {0.7978845608}>"""


def of(body, scale="4"):
    return f"(float[N,4] x, float[{scale}] g, float[4] b) => (float[N,4] y) {NUMBERS} {{ {body} }}"


def normalized(x, axis="last", power="two"):
    return f"s = Pow({x}, {power}) v = ReduceMean(s, {axis}) e = Add(v, eps) d = Sqrt(e) n = Div({x}, d) k = Mul(g, n)"


@pytest.mark.parametrize(
    ("axis", "power", "scale", "expected"),
    [
        ("last", "two", "4", "LayerNormalization"),
        ("last", "two", "N,1", "LayerNormalization Mul Add"),
        ("first", "two", "4", "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add"),
        ("last", "four", "4", "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add"),
    ],
)
def test_layer_norm(axis, power, scale, expected):
    becomes(of(f"m = ReduceMean(x, last) c = Sub(x, m) {normalized('c', axis, power)} y = Add(k, b)", scale), expected)


@pytest.mark.parametrize(
    ("axis", "opset", "expected"),
    [
        ("last", 23, "RMSNormalization Add"),
        ("last", 22, "Pow ReduceMean Add Sqrt Div Mul Add"),
        ("first", 23, "Pow ReduceMean Add Sqrt Div Mul Add"),
    ],
)
def test_rms_norm(axis, opset, expected):
    becomes(of(f"{normalized('x', axis)} y = Add(k, b)"), expected, opset)


SHIFTED = "m = ReduceMax<axes=[{0}]>(x) d = Sub(x, m) e = Exp(d) s = ReduceSum<axes=[{0}]>(e) y = Div(e, s)"
RAMP = "a = Add(x, three) c = Clip(a, zero, six)"
GATED = "a = Add(e, one) h = Mul(x, half) y = Mul(h, a)"


@pytest.mark.parametrize(
    ("body", "opset", "expected"),
    [
        (f"d = Div(x, root) e = Erf(d) {GATED}", 20, "Gelu"),
        (f"d = Div(x, root) e = Erf(d) {GATED}", 19, "Div Erf Add Mul Mul"),
        (f"d = Div(x, rough) e = Erf(d) {GATED}", 20, "Div Erf Add Mul Mul"),
        (f"p = Pow(x, three) q = Mul(p, cubic) s = Add(x, q) i = Mul(s, slope) e = Tanh(i) {GATED}", 20, "Gelu"),
        ("s = Sigmoid(x) y = Mul(s, x)", 24, "Swish"),
        ("s = Sigmoid(x) y = Mul(s, x)", 23, "Sigmoid Mul"),
        ("s = HardSigmoid<alpha=0.16666667>(x) y = Mul(s, x)", 14, "HardSwish"),
        (f"{RAMP} d = Div(c, six) y = Mul(d, x)", 14, "HardSwish"),
        (f"{RAMP} d = Div(c, six) y = Mul(d, x)", 13, "HardSigmoid Mul"),
        (f"{RAMP} m = Mul(x, c) y = Div(m, six)", 14, "HardSwish"),
        (f"{RAMP} d = Div(c, four) y = Mul(d, x)", 14, "Add Clip Div Mul"),
        ("s = HardSigmoid(x) y = Mul(s, x)", 14, "HardSigmoid Mul"),
        ("m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last) y = Div(e, s)", 18, "Softmax"),
        (
            "m = ReduceMax(x, first) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last) y = Div(e, s)",
            18,
            "ReduceMax Sub Exp ReduceSum Div",
        ),
        ("e = Exp(x) s = ReduceSum(e, last) y = Div(e, s)", 18, "Exp ReduceSum Div"),
        (SHIFTED.format(1), 11, "Softmax"),
        (SHIFTED.format(0), 11, "ReduceMax Sub Exp ReduceSum Div"),
        ("s = Softmax<axis=0>(x) y = Log(s)", 18, "LogSoftmax"),
        ("s = Softmax(x) l = Log(s) y = Mul(s, l)", 18, "Softmax Log Mul"),
    ],
)
def test_activations(body, opset, expected):
    becomes(of(body), expected, opset)


@pytest.mark.parametrize(
    ("pad", "user", "expected"),
    [
        ("Pad(x, p)", "Conv<pads=[1, 0]>(q, w)", "Conv"),
        ("Pad(x, ends, zero, last)", "Conv(q, w)", "Conv"),
        ("Pad(x, p, one)", "Conv(q, w)", "Pad Conv"),
        ('Pad<mode="reflect">(x, p)', "Conv(q, w)", "Pad Conv"),
        ("Pad(x, crop)", "Conv(q, w)", "Pad Conv"),
        ("Pad(x, p)", 'Conv<auto_pad="SAME_UPPER">(q, w)', "Pad Conv"),
        ("Pad(x, p)", "AveragePool<kernel_shape=[3], strides=[2]>(q)", "AveragePool"),
        ("Pad(x, p)", "AveragePool<kernel_shape=[2]>(q)", "Pad AveragePool"),
        ("Pad(x, p)", "AveragePool<kernel_shape=[4], pads=[1, 1]>(q)", "Pad AveragePool"),
        ("Pad(x, p)", "MaxPool<kernel_shape=[3]>(q)", "Pad MaxPool"),
    ],
)
def test_padding(pad, user, expected):
    text = f"""(float[N,1,5] x, float[2,1,3] w) => (float[N,?,?] y) <int64[6] p = {{0, 0, 1, 0, 0, 2}},
        int64[6] crop = {{0, 0, -1, 0, 0, 1}}, int64[2] ends = {{1, 2}}, int64[1] last = {{-1}}, float zero = {{0}},
        float one = {{1}}> {{ q = {pad} y = {user} }}"""
    becomes(text, expected)


def test_a_gelu_whose_one_is_a_last_bit_off_stays():
    """Far below 0 the sum cancels, and leaves that bit times x."""
    text = """(float[N] x) => (float[N] y) <float half = {0.5}, float k = {0.70710677}, float one = {0.9999999}>
        { m = Mul(half, x) d = Mul(x, k) e = Erf(d) a = Add(one, e) y = Mul(m, a) }"""
    made = graphcert.optimize(proto(text), target="onnxruntime").certificate
    assert (made.nodes_after, made.rejected) == (5, ())
