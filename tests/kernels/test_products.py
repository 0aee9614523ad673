"""Matrix products and attention: which way they go, what they fuse, and that they round as strict mode does."""

import time

import numpy as np
import pytest
from graphs import graph, proto
from kernel_cases import case, feeds, problem
from watched import Watched

import graphcert
from graphcert.interp.interpreter import Run
from graphcert.interp.values import hold
from graphcert.kernels.engine import Engine

ATTENTION = """(float16[1,2,N,16] q, float16[1,2,M,16] k, float16[1,2,M,16] v, float16[N,M] m) => (float16[1,2,N,16] y)
    { t = Transpose<perm=[0, 1, 3, 2]>(k) s = MatMul(q, t) a = Add(s, m) w = Softmax(a) y = MatMul(w, v) }"""


@pytest.mark.parametrize(
    ("name", "launches"), [("product and epilogue", 1), ("attention written out", 1), ("attention by parts", 1)]
)
def test_all_around_a_product_joins_its_kernel(name, launches):
    subject, engine = case(name, "float16"), Engine(Watched(), direct_work=0)
    assert problem(engine, subject, feeds(subject, 5, 24)) is None
    assert (engine.cost.launches, engine.arena_size, engine.device.products) == (launches, 0, [])


def test_bfloat16_goes_to_blas_as_it_is():
    subject, engine = case("product and epilogue", "bfloat16"), Engine(Watched(), products="blas")
    assert problem(engine, subject, feeds(subject, 5, 24)) is None
    assert [(x.dtype.name, x.result.name) for x in engine.device.products] == [("bfloat16", "bfloat16")]


@pytest.mark.parametrize("products", ["own", "blas"])
def test_a_half_product_is_not_rounded_before_its_bias(products):
    text = "(float16[2,2] x, float16[2,1] w, float16[1] b) => (float16[2,1] y) { y = Gemm(x, w, b) }"
    arrays = {"x": [[200, 200]] * 2, "w": [[200], [200]], "b": [-60000]}
    session = graphcert.Session(proto(text), "sim", products=products)
    assert session.run(None, {k: np.float16(v) for k, v in arrays.items()})[0].tolist() == [[20000]] * 2


def attended(**arrays):
    """By the fused kernel and by the interpreter. The last of 100 keys lies in a second tile."""
    given = {"q": np.zeros((1, 2, 12, 16)), "k": np.zeros((1, 2, 100, 16)), "v": np.ones((1, 2, 100, 16))}
    given = {name: np.float16(x) for name, x in (given | {"m": np.zeros((12, 100))} | arrays).items()}
    engine = Engine(Watched(), direct_work=0)
    (y,) = engine.run(graph(ATTENTION), {name: hold(x) for name, x in given.items()}, Run())
    assert "take_online" in engine.device.sources[0].split("__global__")[-1]
    return y.declared(), graphcert.Session(proto(ATTENTION)).run(None, given)[0]


def test_scores_overflow_as_in_strict_mode():
    ours, strict = attended(q=np.full((1, 2, 12, 16), 100), k=np.full((1, 2, 100, 16), 100))
    assert np.isnan(ours).all() and np.isnan(strict).all()


def test_a_weight_is_rounded_once_it_is_normalized():
    """The last is 2e-8, and so 0 in float16. Before the division it is 2e-6, which would add 0.001 to the result."""
    mask, values = np.zeros((12, 100)), np.zeros((1, 2, 100, 16))
    mask[:, -1], values[:, :, -1] = -13.1, 60000
    ours, strict = attended(m=mask, v=values)
    assert not ours.any() and not strict.any()


def test_hidden_keys_and_hidden_rows():
    mask = np.zeros((12, 100))
    mask[0], mask[1, :-1], mask[2, 1:], mask[3, 70] = -np.inf, -np.inf, -np.inf, np.inf
    ours, strict = attended(m=mask)
    np.testing.assert_array_equal(ours, strict)
    assert np.isnan(ours[0, 0, :4, 0]).tolist() == [True, False, False, True]


@pytest.mark.parametrize("dtype", ["int4", "uint4"])
def test_weights_of_four_bits_stay_packed(dtype):
    from ml_dtypes import int4, uint4
    from onnx import numpy_helper

    steps = np.random.default_rng(0).integers(0, 16, (129, 65)) - 8 * (dtype == "int4")
    model = proto(
        "(float[N,129] x) => (float[N,65] y) <float s = {0.5}> { d = DequantizeLinear(w, s) y = MatMul(x, d) }", 21
    )
    model.graph.initializer.append(numpy_helper.from_array(steps.astype({"int4": int4, "uint4": uint4}[dtype]), "w"))
    session = graphcert.Session(model, device := Watched())
    for rows in 1, 20:
        x = np.ones((rows, 129), np.float32)
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], x @ steps / 2)
        assert rows > 1 or device.uploaded < 0.7 * steps.size


class Timed(Watched):
    """A card on which one way always takes longer."""

    is_timed = True

    def __init__(self, blas_is_faster):
        super().__init__()
        self.identity, self.blas_is_faster, self.timings = f"timed {time.monotonic()}", blas_is_faster, 0

    def seconds(self, work):
        before, self.timings = len(self.products), self.timings + 1
        work()
        return float((len(self.products) > before) != self.blas_is_faster)


@pytest.mark.parametrize("name", ["residual block", "attention written out"])
@pytest.mark.parametrize("blas_is_faster", [True, False])
def test_the_card_decides_and_is_asked_once(name, blas_is_faster, tmp_path, monkeypatch):
    device, subject = Timed(blas_is_faster), case(name, "float16")
    monkeypatch.setattr("graphcert.kernels.choices.cache_folder", lambda: tmp_path)
    for is_first in True, False:
        engine, device.timings = Engine(device, direct_work=0), 0
        for size in (5, 24), (7, 70):
            assert problem(engine, subject, feeds(subject, *size)) is None
        assert (device.timings > 0) == is_first
        device.products.clear()
        problem(engine, subject, feeds(subject, 5, 24))
        assert bool(device.products) == blas_is_faster


def test_a_weight_may_be_reshaped_by_a_size_that_varies():
    text = f"""(float[N,K] x) => (y) <float[96] w = {{{", ".join(map(str, range(96)))}}}, int64[1] rest = {{-1}}>
        {{ k = Shape<start=1>(x) s = Concat<axis=0>(k, rest) m = Reshape(w, s) y = MatMul(x, m) }}"""
    session = graphcert.Session(proto(text), "sim")
    for terms in 4, 8, 6:
        x = np.ones((3, terms), np.float32)
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], x @ np.arange(96).reshape(terms, -1))


def test_attention_by_einsum_stores_no_scores():
    text = """(float16[2,C,16] q, float16[2,C,16] k, float16[2,C,16] v) => (float16[2,C,16] y)
        { s = Einsum<equation="bid,bjd->bij">(q, k) w = Softmax(s) y = Einsum<equation="bij,bjd->bid">(w, v) }"""
    subject, engine = graph(text), Engine(Watched(), direct_work=0)
    assert problem(engine, subject, feeds(subject, 1, 24)) is None
    assert (engine.cost.launches, engine.arena_size) == (1, 0)


def test_the_rows_of_a_small_product_are_computed_once():
    text = """(float16[R,1,32] x, float16[32,32] w, float16[32] b, float16[R,2,16,C] k) => (y)
        <int64[4] s = {0, 2, 1, 16}> { p = MatMul(x, w) a = Add(p, b) q = Reshape(a, s) y = MatMul(q, k) }"""
    subject, engine = graph(text), Engine(Watched(), direct_work=0)
    assert problem(engine, subject, feeds(subject, 16, 24)) is None
    assert engine.cost.launches == 2


@pytest.mark.parametrize("rows", [1, 4, 20])
def test_a_sum_of_negative_zeros_in_a_product_is_zero(rows):
    session = graphcert.Session(proto("(float[R,4] a, float[4,2] b) => (float[R,2] y) { y = MatMul(a, b) }"), "sim")
    (y,) = session.run(None, {"a": -np.ones((rows, 4), np.float32), "b": np.zeros((4, 2), np.float32)})
    assert not np.signbit(y).any()
