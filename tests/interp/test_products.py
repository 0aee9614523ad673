"""Matrix products at the edges of tiles, blocks and threads."""

import ml_dtypes
import numpy as np
import pytest
from graphs import proto

import graphcert
from graphcert.graph.errors import RunError

NAMES = {"float32": "float", "float64": "double", "float16": "float16", "bfloat16": "bfloat16", "int64": "int64"}
SIZES = [(1, 1, 1), (5, 3, 15), (6, 128, 16), (7, 129, 17), (13, 300, 257), (2, 140, 600), (300, 131, 3), (3, 200, 32)]
SIZES += [(200, 65, 70), (7, 64, 128), (190, 70, 1100)]


def small_integers(seed, dtype, *shape):
    """Their sums are exact in every type, so a product has one right answer."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16, np.int64])
@pytest.mark.parametrize(
    ("left", "right"), [("0,1,2", "0,1,2"), ("0,2,1", "0,1,2"), ("0,1,2", "0,2,1"), ("2,1,0", "1,2,0")]
)
def test_every_layout_and_edge(dtype, left, right):
    name = NAMES[np.dtype(dtype).name]
    text = f"""({name}[A,B,C] a, {name}[D,E,F] b) => ({name}[G,M,N] y) {{
        p = Transpose<perm=[{left}]>(a) q = Transpose<perm=[{right}]>(b) y = MatMul(p, q) }}"""
    session = graphcert.Session(proto(text), threads=2)
    for m, k, n in SIZES:
        for batches in [(1, 1), (2, 1), (1, 2), (3, 3)]:
            a, b = small_integers(0, dtype, batches[0], m, k), small_integers(1, dtype, batches[1], k, n)
            stored = [x.transpose(np.argsort(eval(order))) for x, order in ((a, left), (b, right))]
            (y,) = session.run(None, dict(zip("ab", stored)))
            np.testing.assert_array_equal(y, (a.astype(float) @ b.astype(float)).astype(dtype), strict=True)


def test_an_element_has_the_same_bits_whatever_else_is_multiplied():
    session = graphcert.Session(proto("(float[M,K] a, float[K,N] b) => (float[M,N] y) { y = MatMul(a, b) }"))
    a, b = np.random.default_rng(0).standard_normal((2, 300, 300), np.float32)
    (whole,) = session.run(None, {"a": a, "b": b})
    (part,) = session.run(None, {"a": a[7:9], "b": b[:, 33:36]})
    np.testing.assert_array_equal(part, whole[7:9, 33:36])


LARGE = """(float[N,C,H,H] x, float[C,C,3,3] w, int64[K] i) => (float y, float z, float g)
    <int64[2] axes = {2, 3}> {
    c = Conv<pads=[1,1,1,1]>(x, w) t = Tanh(c) y = Softmax(t) z = ReduceSum<keepdims=0>(y, axes) g = Gather(y, i) }"""


def large_inputs(index):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((3, 20, 70, 70), np.float32), rng.standard_normal((20, 20, 3, 3), np.float32) / 9
    return {"x": x, "w": w, "i": np.array([index])}


def test_threads_change_no_bit():
    alone = graphcert.Session(proto(LARGE), threads=1).run(None, large_inputs(2))
    for threads in (2, 5):
        session = graphcert.Session(proto(LARGE), threads=threads)
        for _ in range(5):
            for got, want in zip(session.run(None, large_inputs(2)), alone):
                np.testing.assert_array_equal(got, want)


def test_a_fault_releases_the_other_threads():
    session = graphcert.Session(proto(LARGE), threads=3)
    for _ in range(5):
        with pytest.raises(RunError, match="index 3 is out of range"):
            session.run(None, large_inputs(3))
    assert np.isfinite(session.run(["g"], large_inputs(0))[0]).all()


def test_a_bad_number_of_threads_is_refused():
    with pytest.raises(graphcert.GraphcertError, match="threads must be"):
        graphcert.Session(proto(LARGE), threads=0)
