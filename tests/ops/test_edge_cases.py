"""What neither ONNX's node tests nor onnxruntime can vouch for."""

import time

import ml_dtypes
import numpy as np
import pytest
from graphs import graph, proto, run

import graphcert
from graphcert.graph import dims
from graphcert.graph.errors import LimitError, RunError, UnsupportedError
from graphcert.graph.types import TensorType
from graphcert.interp.values import Mode
from graphcert.ops.agreement import second_reading
from graphcert.ops.analysis import Analyzer


def scattered(reduction, dtype, data, updates):
    text = f"""({dtype}[2] x, {dtype}[2] u) => ({dtype}[2] y) <int64[2] i = {{0, 0}}>
        {{ y = ScatterElements<reduction = "{reduction}">(x, i, u) }}"""
    return run(graph(text, 29), {"x": np.array(data, dtype), "u": np.array(updates, dtype)})[0].tolist()


def test_scatter_orders_uint64_as_unsigned():
    assert scattered("max", "uint64", [1, 2], [2**63, 5]) == [2**63, 2]
    assert scattered("min", "uint64", [2**63, 2], [2**64 - 1, 5]) == [5, 2]


def test_scatter_mean_of_integers_floors_and_does_not_overflow():
    assert scattered("mean", "int64", [2**63 - 1, 7], [2**63 - 1, 2**63 - 2]) == [2**63 - 2, 7]
    assert scattered("mean", "int8", [-128, -7], [-128, -127]) == [-128, -7]


def test_scatter_adds_bools_as_or():
    assert scattered("add", "bool", [True, False], [True, True]) == [True, False]


@pytest.mark.parametrize(
    ("op", "dtype", "values", "want"),
    [
        ("ReduceL2", "int32", [3 << 20, 4 << 20], 5 << 20),
        ("ReduceL2", "int64", [3 << 40, -4 << 40], 5 << 40),
        ("ReduceLogSum", "int32", [1 << 30] * 3, 21),
        ("ReduceMean", "int32", [1 << 30] * 3, 1 << 30),
        ("ReduceMean", "int64", [2**63 - 1, 2**63 - 2], 2**63 - 2),
        ("ReduceMean", "int64", [-(2**63), 1 - 2**63], 1 - 2**63),
        ("ReduceMean", "uint64", [2**64 - 1, 2**64 - 3], 2**64 - 2),
        ("ReduceMean", "int32", [4, -1], 1),
        ("ReduceMean", "int32", [-4, 1], -1),
        ("ReduceMean", "int32", [], 0),
    ],
)
@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_an_integer_reduction_whose_result_fits_does_not_overflow(op, dtype, values, want, device):
    session = graphcert.Session(proto(f"({dtype}[1,{len(values)}] x) => ({dtype}[1,1] y) {{ y = {op}(x) }}"), device)
    assert session.run(None, {"x": np.array([values], dtype)})[0].tolist() == [[want]]


def test_squeeze_with_an_empty_list_of_axes_drops_none():
    subject = graph("(float[1,2] x) => (float[?,?] y) <int64[0] none = {}> { y = Squeeze(x, none) }")
    assert run(subject, {"x": np.zeros((1, 2), np.float32)})[0].shape == (1, 2)


def test_reshaping_many_broadcast_axes_is_analysed_quickly():
    subject = graph("""(float[A,B,C,D,E] x, float[F,G,H,I,J] y, float[K,L] z) => (float[K,L] r)
        { sum = Add(x, y) shape = Shape(z) r = Reshape<allowzero = 1>(sum, shape) }""")
    given = {p.name: TensorType(p.type.dtype, tuple(dims.symbol(str(d)) for d in p.type.shape)) for p in subject.inputs}
    start = time.process_time()
    assert Analyzer().analyze(subject, given).failure is None
    assert time.process_time() - start < 2


def test_relu_adds_no_jitter():
    subject = graph("(float[N] x) => (float[N] a, float[N] b) { a = Exp(x) b = Relu(a) }")
    a, b = run(subject, {"x": np.linspace(-1, 1, 9, dtype=np.float32)}, Mode.JITTER)
    np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize(("opset", "expected"), [(23, [np.nan, 240]), (24, [240, 240])])
def test_saturating_an_infinity_depends_on_the_opset(opset, expected):
    subject = graph("(float[2] x) => (float8e4m3fnuz[2] y) { y = Cast<to = 18>(x) }", opset)
    (y,) = run(subject, {"x": np.array([np.inf, 1e9], np.float32)})
    assert y.dtype == ml_dtypes.float8_e4m3fnuz
    np.testing.assert_array_equal(y.astype(float), expected)


@pytest.mark.parametrize("mode", ["reflect", "wrap", "edge"])
@pytest.mark.parametrize("size", [1, 2, 3])
def test_pads_wider_than_the_data_follow_numpy(mode, size):
    subject = graph(f'(float[N] x) => (float[M] y) <int64[2] p = {{7, 5}}> {{ y = Pad<mode = "{mode}">(x, p) }}', 19)
    x = np.arange(size, dtype=np.float32)
    np.testing.assert_array_equal(run(subject, {"x": x})[0], np.pad(x, (7, 5), mode))


@pytest.mark.parametrize("length", [-1, 4])
def test_a_sequence_length_out_of_range_fails(length):
    subject = graph("(float[3,1] x, int64[1] n) => (float[3,1] y) { y = ReverseSequence(x, n) }")
    with pytest.raises(RunError):
        run(subject, {"x": np.zeros((3, 1), np.float32), "n": np.array([length])})


@pytest.mark.parametrize(
    "node",
    [
        "RandomNormal<shape = [99999, 99999]>()",
        "RandomUniform<shape = [99999, 99999]>()",
        "Multinomial<sample_size = 9999999999>(x)",
    ],
)
def test_a_huge_draw_is_refused_before_it_is_made(node):
    subject = graph(f"(float[1,2] x) => (float[A,B] y) {{ y = {node} }}")
    assert Analyzer().analyze(subject).failure is None
    with pytest.raises(LimitError):
        run(subject, {"x": np.zeros((1, 2), np.float32)})


@pytest.mark.parametrize(
    ("node", "x", "mean", "deviation"),
    [
        ("RandomNormalLike<mean = 2.0, scale = 3.0>(x)", np.zeros((1, 9999)), 2, 3),
        ("RandomNormal<shape = [1, 9999], seed = 1.0>()", np.zeros((1, 1)), 0, 1),
        ("RandomUniformLike<low = -1.0, high = 5.0>(x)", np.zeros((1, 9999)), 2, 3**0.5),
        ("Bernoulli(x)", np.full((1, 9999), 0.2), 0.2, 0.4),
        ("Multinomial<sample_size = 9999>(x)", np.array([[np.log(4), -np.inf, 0]]), 0.4, 0.8),
    ],
)
def test_draws_are_seeded_and_have_their_distribution(node, x, mean, deviation):
    subject, feeds = graph(f"(double[1,N] x) => (double[1,M] y) {{ y = {node} }}"), {"x": x}
    (y,) = run(subject, feeds)
    np.testing.assert_allclose([y.mean(), y.std()], [mean, deviation], atol=deviation / 20)
    assert np.array_equal(y, run(subject, feeds)[0])
    assert not np.array_equal(y, run(subject, feeds, seed=1)[0])


@pytest.mark.parametrize(
    ("attrs", "want"),
    [
        ('round_mode="up"', [2.0**-127, 1, 2, 2, 4, 2.0**127, np.nan]),
        ('round_mode="down"', [2.0**-127, 1, 1, 1, 2, 2.0**127, np.nan]),
        ('round_mode="nearest", saturate=0', [np.nan, 1, 1, 2, 4, np.nan, np.nan]),
    ],
)
def test_a_cast_to_a_power_of_two(attrs, want):
    subject = graph(f"(float[7] x) => (float[7] y) {{ p = Cast<to=24, {attrs}>(x) y = Cast<to=1>(p) }}", 24)
    (y,) = run(subject, {"x": np.float32([0, 1, 1.4999999, 1.5, 3, np.inf, np.nan])})
    np.testing.assert_array_equal(y, np.float32(want))


def test_before_opset_24_an_infinity_saturates_but_in_the_types_with_one_zero():
    def cast(to):
        text = f"(float[1] x) => (float[1] y) {{ n = Cast<to={to}>(x) y = Cast<to=1>(n) }}"
        return run(graph(text, 21), {"x": np.float32([np.inf])})[0].item()

    assert cast(17) == 448 and np.isnan(cast(18))


def test_a_pattern_whose_end_python_reads_otherwise_is_refused():
    subject = graph(r'(string[1] x) => (bool[1] y) { y = RegexFullMatch<pattern="a$.*">(x) }', 20)
    with pytest.raises(UnsupportedError, match="last line break"):
        run(subject, {"x": np.array(["a\n"], object)})


def test_the_second_reading_of_a_slice_leaves_its_forward_axis_alone():
    text = f"""(float[2,3] x) => (float[?,?] y) <int64[2] ends = {{{2**63 - 1}, {2**63 - 1}}},
        int64[2] starts = {{0, -1}}, int64[2] steps = {{1, -1}}> {{ y = Slice(x, starts, ends, "", steps) }}"""
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert run(second_reading(graph(text), Analyzer()).graph, {"x": x})[0].tolist() == x[:, ::-1].tolist()


def test_a_quantized_product_of_integers_and_floats_keeps_the_fractions():
    text = """(int8[1,1] a, float b) => (int8[1,1] y) <float one = {1}, float zero = {0}, int8 none = {0},
        int64[2] shape = {1, 1}> { m = Reshape(b, shape) q = Cast<to=17>(m) z = Cast<to=17>(zero)
        y = QLinearMatMul(a, one, none, q, one, z, one, none) }"""
    assert run(graph(text, 21), {"a": np.int8([[4]]), "b": np.array(1.5, np.float32)})[0].tolist() == [[6]]
