"""What strict, exact and jitter mode each round, and what none of them may change."""

import numpy as np
import pytest
from graphs import graph, run
from stepping import run_by_steps

from graphcert.interp.values import Mode

pytestmark = pytest.mark.parametrize("execute", [run, run_by_steps])
ALL_MODES = pytest.mark.parametrize("mode", Mode)


@pytest.mark.parametrize(("name", "dtype", "large"), [("float16", np.float16, 256), ("float", np.float32, 2.0**64)])
def test_strict_overflows_where_exact_does_not(execute, name, dtype, large):
    subject = graph(f"({name}[N] x) => ({name}[N] y) {{ s = Mul(x, x) y = Div(s, x) }}")
    feeds = {"x": np.array([2, large], dtype)}
    assert execute(subject, feeds)[0].tolist() == [2, np.inf]
    assert execute(subject, feeds, Mode.EXACT)[0].tolist() == [2, large]


@pytest.mark.parametrize("body", ["y = ReduceSum<keepdims=0>(x)", "y = MatMul(x, x)"])
def test_fp16_accumulates_wider_inside_a_node(execute, body):
    """In fp16 itself, a running sum of ones would stop at 2048."""
    assert execute(graph(f"(float16[N] x) => (float16 y) {{ {body} }}"), {"x": np.ones(5000, np.float16)}) == [5000]


def test_only_the_output_of_a_node_can_overflow_fp16(execute):
    subject = graph("(float16[2] x) => (float16[1] mean, float16[1] sum) { mean = ReduceMean(x) sum = ReduceSum(x) }")
    assert execute(subject, {"x": np.full(2, 60000, np.float16)}) == [60000, np.inf]


def test_each_node_is_rounded_though_they_share_a_pass(execute):
    subject = graph("(float16[1] a, float16[1] b) => (float16[1] y) { s = Add(a, b) y = Sub(s, a) }")
    feeds = {"a": np.array([2048], np.float16), "b": np.array([1], np.float16)}
    assert (execute(subject, feeds), execute(subject, feeds, Mode.EXACT)) == ([0], [1])


@ALL_MODES
def test_casts_round(execute, mode):
    subject = graph("(float[N] x) => (float[N] y) { h = Cast<to=10>(x) y = Cast<to=1>(h) }")
    assert execute(subject, {"x": np.array([2049, 1e5, 1e-9], "f")}, mode)[0].tolist() == [2048, np.inf, 0]


def test_a_cast_that_loses_nothing_does_not_round_in_exact_mode(execute):
    subject = graph("(float16[1] x) => (float[1] y) { r = Reciprocal(x) y = Cast<to=1>(r) }")
    assert execute(subject, {"x": np.array([3], np.float16)}, Mode.EXACT) == [1 / 3]


@ALL_MODES
@pytest.mark.parametrize("name", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integers_wrap(execute, mode, name):
    subject = graph(f"({name}[N] x, {name}[N] d) => ({name}[N] y) {{ s = Add(x, x) y = Div(s, d) }}")
    x, d = np.array([np.iinfo(name).max - 1, 3], name), np.array([2, 2], name)
    assert execute(subject, {"x": x, "d": d}, mode)[0].tolist() == ((x + x) // d).tolist()


@pytest.mark.parametrize(("name", "dtype"), [("float16", np.float16), ("float", np.float32)])
def test_jitter_moves_inexact_results_by_at_most_an_ulp(execute, name, dtype):
    subject = graph(f"({name}[N] x) => ({name}[N] y) {{ y = Reciprocal(x) }}")
    x = np.arange(1, 2000).astype(dtype)
    exact, moved = (execute(subject, {"x": x}, mode)[0] for mode in (Mode.EXACT, Mode.JITTER))
    np.testing.assert_array_equal(moved != exact, exact.astype(dtype) != exact)
    assert (abs(moved - exact) <= np.spacing(exact.astype(dtype))).all()
    assert 0.4 < (moved > exact).mean() < 0.6


def test_jitter_repeats_with_its_seed(execute):
    subject, feeds = graph("(float[N] x) => (float[N] y) { y = Exp(x) }"), {"x": np.linspace(1, 2, 50, dtype="f")}
    first, again, other = (execute(subject, feeds, Mode.JITTER, shake=shake)[0] for shake in (1, 1, 2))
    assert (first == again).all() and (first != other).all()


@pytest.mark.parametrize(
    "body",
    [
        "y = Neg(r)",
        "y = Transpose(r)",
        "y = Max(r, r)",
        "y = Relu(r)",
        "y = MaxPool<kernel_shape=[2], pads=[1, 0]>(r)",
        "p = Constant<value_ints=[0, 0, 1, 0, 0, 0]>() y = Pad(r, p)",
    ],
)
def test_jitter_leaves_alone_what_is_only_moved_or_chosen(execute, body):
    subject = graph(f"(float[1,1,N] x) => (float[1,1,N] r, float[?,?,?] y) {{ r = Reciprocal(x) {body} }}")
    r, y = execute(subject, {"x": np.arange(3, 99, 2, dtype="f").reshape(1, 1, -1)}, Mode.JITTER)
    assert set(abs(y).ravel()) <= {0, *r.ravel()}


@ALL_MODES
@pytest.mark.parametrize("limit", ["m = Identity(p)", "m = Min(p, most)", "n = Abs(p) m = Max(n, k)"])
def test_a_size_computed_in_floats_is_the_same_in_all_modes(execute, mode, limit):
    """10 * 0.7 is 7 in float32, and just below it in float64."""
    subject = graph(f"""(float[N] x) => (float[?] y) <float k = {{0.7}}, float most = {{100}}> {{
        s = Shape(x) f = Cast<to=1>(s) p = Mul(f, k) {limit}
        w = Floor(m) i = Cast<to=7>(w) y = ConstantOfShape(i) }}""")
    assert execute(subject, {"x": np.zeros(10, "f")}, mode)[0].shape == (7,)


@ALL_MODES
def test_computed_scales_resize_alike_in_all_modes(execute, mode):
    subject = graph("""(float[N] x) => (float[?] y) <float[1] wanted = {70}> {
        s = Shape(x) f = Cast<to=1>(s) scales = Div(wanted, f)
        y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, "", scales) }""")
    want = np.floor(np.arange(70, dtype="f") / np.float32(0.7))
    np.testing.assert_array_equal(execute(subject, {"x": np.arange(100, dtype="f")}, mode, shake=3)[0], want)


@ALL_MODES
@pytest.mark.parametrize(
    ("source", "target", "code"), [("int64", "uint64", 13), ("uint64", "int64", 7), ("bool", "uint8", 2)]
)
def test_a_cast_that_changes_no_bits_still_changes_the_type(execute, mode, source, target, code):
    x = np.array([-1, 0]).astype(source)
    (y,) = execute(graph(f"({source}[2] x) => ({target}[2] y) {{ y = Cast<to={code}>(x) }}"), {"x": x}, mode)
    np.testing.assert_array_equal(y, x.astype(target), strict=True)


def test_a_scatter_orders_uint64_without_a_sign(execute):
    subject = graph("""(uint64[1] x, uint64[1] u) => (uint64[1] y) <int64[1] i = {0}> {
        y = ScatterElements<reduction="max">(x, i, u) }""")
    assert execute(subject, {"x": np.array([1], np.uint64), "u": np.array([2**63], np.uint64)}) == [2**63]
