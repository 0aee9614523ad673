"""Plans in the simulator, with its checks on, against the interpreter."""

from pathlib import Path

import numpy as np
import pytest
from command import command
from graphs import graph, proto
from hunting import hunt
from kernel_cases import CASES, ONE_KERNEL, TILED, case, feeds, problem, types_of
from watched import Watched

import graphcert
from graphcert.fuzz.case import Case
from graphcert.graph.read import read_model
from graphcert.interp.interpreter import Run
from graphcert.interp.values import hold
from graphcert.kernels import render
from graphcert.kernels.device import Placed
from graphcert.kernels.engine import Engine
from graphcert.kernels.simulator import KernelFault, Simulator

MODELS = sorted((Path(__file__).parents[1] / "corpus" / "models").glob("*.onnx"))


def samples(path):
    return [dict(np.load(found)) for found in sorted(path.parent.glob(f"{path.stem}.*.npz"))]


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_a_real_architecture_runs_wholly_on_the_device(path):
    subject = read_model(path).graph
    plain, large = Engine(Watched()), Engine(Watched("gfx1100"), direct_work=0, products="own")
    first, *others = samples(path)
    for engine, arrays in (large, first), *((plain, arrays) for arrays in (first, *others)):
        assert (problem(engine, subject, arrays), engine.on_host) == (None, set())


SETTINGS = {
    "float": ("gfx1100", "own"),
    "float16": ("gfx942", "own"),
    "bfloat16": ("sm_90", "own"),
    "double": ("gfx942", "blas"),
}


@pytest.mark.parametrize(("name", "dtype"), [(name, dtype) for name in CASES for dtype in types_of(name)])
def test_each_kind_of_kernel(name, dtype):
    """In float16 also with symbols, which the second size gets and the third is bound to."""
    target, products = SETTINGS[dtype]
    subject, engine = case(name, dtype), Engine(Watched(target), direct_work=0, products=products)
    for size in ((5, 24), (3, 70), (7, 67))[: 3 if dtype == "float16" else 1]:
        assert (problem(engine, subject, feeds(subject, *size)), engine.on_host) == (None, set())


@pytest.mark.parametrize("name", TILED)
def test_each_kind_of_large_kernel_by_blas_or_on_other_cores(name):
    subject, is_even = case(name, "float16"), list(TILED).index(name) % 2 == 0
    engine = Engine(Watched("gfx1201"), direct_work=0, products="blas" if is_even else "own")
    assert problem(engine, subject, feeds(subject, 3, 136)) is None


@pytest.mark.parametrize("name", ONE_KERNEL)
@pytest.mark.parametrize(("dtype", "target"), [("float16", "gfx1100"), ("float", "gfx942")])
def test_a_norm_is_one_launch_at_any_length_of_row(name, dtype, target):
    subject = case(name, dtype)
    for length in 2, 130, 1023, 2048, 8192, 20_001:
        engine = Engine(Watched(target))
        assert (problem(engine, subject, feeds(subject, 3, length)), engine.cost.launches) == (None, 1)


def test_a_long_row_is_shared_out_among_blocks():
    subject, engine = graph("(float[N] x) => (float[1] y) { y = ReduceSum(x) }"), Engine(Watched())
    assert problem(engine, subject, {"x": np.random.default_rng(0).random(40_001, np.float32)}) is None
    assert engine.cost.launches == 2


def test_sorting_is_stable_and_takes_nan_for_the_greatest():
    text = "(float[2,N] x, int64[1] k) => (float[2,?] y, int64[2,?] i) { y, i = TopK<largest=%d>(x, k) }"
    x = np.random.default_rng(0).choice(np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1, 2]), (2, 1100))
    for largest in 0, 1:
        sessions = (graphcert.Session(proto(text % largest), device) for device in (Watched(), "cpu"))
        ours, theirs = (session.run(None, {"x": x, "k": np.array([1100])}) for session in sessions)
        np.testing.assert_array_equal(ours[1], theirs[1])


def test_a_new_length_plans_and_compiles_nothing_and_uploads_only_the_inputs():
    path = next(path for path in MODELS if path.stem == "bert_ts")
    subject, engine, sample = read_model(path).graph, Engine(Watched()), samples(path)[0]

    def run(length):
        arrays = {name: np.resize(x, (3, length)) for name, x in sample.items()}
        engine.run(subject, {name: hold(x) for name, x in arrays.items()}, Run())
        return engine.plans, len(engine.device.sources)

    assert (run(7), run(11)) == ((1, 1), (2, 2))
    uploaded = engine.device.uploaded
    assert {run(length) for length in (13, 16, 19, 30)} == {(2, 2)}
    assert engine.device.uploaded - uploaded < uploaded / 10


def test_a_plan_that_needs_numbers_soon_compiles_nothing():
    subject, engine = case("recurrent", "float"), Engine(Watched())
    for rows in 11, 13:
        assert problem(engine, subject, feeds(subject, rows, 24)) is None
    compiled = len(engine.device.sources)
    assert (problem(engine, subject, feeds(subject, 17, 24)), len(engine.device.sources)) == (None, compiled)


def test_a_graph_is_replayed_on_other_inputs_and_sizes():
    nodes = " ".join(f"s{i} = Softmax<axis={i % 2}>(h{i}) h{i + 1} = Add(s{i}, h0)" for i in range(6))
    subject, engine = graph(f"(float[N,4] h0) => (float[N,4] h6) {{ {nodes} }}"), Engine(Watched())
    for rows in 3, 5, 6, 7, 5:
        assert problem(engine, subject, {"h0": np.random.default_rng(rows).random((rows, 4), np.float32)}) is None
    assert engine.device.graphs == 1


def test_loads_are_wide_and_names_stay_out_of_the_source():
    engine, subject = Engine(Watched()), graph('(float16[N,64] "*/ x") => (float16[N,64] y) { y = Exp("*/ x") }')
    assert problem(engine, subject, {"*/ x": np.ones((3, 64), np.float16)}) is None
    (source,) = engine.device.sources
    assert source.count("*(const Pack<u16, 8>*)") == 1 and "*/ x" not in source


def test_transposes_are_folded_into_the_product_and_sibling_products_joined():
    p, q = (", ".join(str(i % step) for i in range(400)) for step in (3, 7))
    text = f"""(float[N,40] x) => (float[10,N] y) <float[40,10] p = {{{p}}}, float[10,40] q = {{{q}}}>
        {{ a = MatMul(x, p) b = Gemm<transB=1>(x, q) t = Transpose(a) c = MatMul(t, b)
           u = Transpose(b) y = MatMul(c, u) }}"""
    engine = Engine(Watched(), products="blas")
    assert problem(engine, graph(text), {"x": np.arange(720, dtype=np.float32).reshape(18, 40)}) is None
    found = [(p.n, p.a.transposed, p.b.transposed) for p in engine.device.products]
    assert (found, engine.cost.launches) == ([(20, False, True), (10, True, False), (18, False, True)], 3)


def test_buffers_are_reused():
    nodes = " ".join(f"h{i + 1} = MatMul(h{i}, w)" for i in range(30))
    engine, subject = Engine(Watched()), graph(f"(float[N,16] h0, float[16,16] w) => (float[N,16] h30) {{ {nodes} }}")
    engine.run(subject, {name: hold(np.ones((16, 16), np.float32)) for name in ("h0", "w")}, Run())
    assert engine.arena_size == 2 * 16 * 16 * 4


def test_a_long_chain_is_cut_into_kernels():
    nodes = " ".join(f"t{i} = Tanh(h{i}) h{i + 1} = Add(t{i}, h{i})" for i in range(600))
    engine, subject = Engine(Watched()), graph(f"(float[N] h0) => (float[N] h600) {{ {nodes} }}")
    assert problem(engine, subject, {"h0": np.float32([-1, 0, 0.5])}) is None
    assert 1 < engine.cost.launches < 120


def test_a_specialized_model_takes_one_plan():
    text = "(float[N,4] x) => (float[N,4] y) { s = Softmax(x) y = Add(s, x) }"
    model, x = graphcert.optimize(proto(text), specialize={"N": [2]}).model, np.ones((2, 4), np.float32)
    session = graphcert.Session(model, "sim")
    assert session.run(None, {"x": x})[0].tolist() == [[1.25] * 4] * 2
    assert session._interpreter.cost.launches == 1


@pytest.mark.parametrize(
    ("node", "bad", "cause"),
    [("Gather(x, i)", [0, 3], "index 3 is out of range for a dim of 3"), ("Div(x, i)", [0], "divided by 0")],
)
def test_a_fault_names_its_node_and_the_next_run_is_clean(node, bad, cause):
    session = graphcert.Session(proto(f"(int64[N] x, int64[M] i) => (int64[?] y) {{ [culprit] y = {node} }}"), "sim")
    with pytest.raises(graphcert.GraphcertError, match=f"'culprit': .*{cause}"):
        session.run(None, {"x": np.array([4, 4, 4]), "i": np.array(bad)})
    assert set(session.run(None, {"x": np.array([4, 4, 4]), "i": np.array([1])})[0]) == {4}


def test_an_op_without_a_kernel_is_named(caplog):
    text = "(float[N] x) => (float[?] y) { e = Neg(x) t = Unique(e) y = Abs(t) }"
    assert graphcert.Session(proto(text), "sim").run(None, {"x": np.float32([2, 1, 2])})[0].tolist() == [2, 1]
    assert "Unique has no kernel" in caplog.text


def test_the_command_line(capsys, tmp_path):
    path = next(path for path in MODELS if path.stem == "dlrm_ts")
    for device in ("cpu", "sim"):
        args = "--inputs", path.with_suffix(".a.npz"), "--output", tmp_path / f"{device}.npz", "--device", device
        assert command(capsys, "run", path, *args)[0] == 0
    for want, got in zip(*(np.load(tmp_path / f"{device}.npz").values() for device in ("cpu", "sim")), strict=True):
        np.testing.assert_allclose(got, want, 1e-5, strict=True)


@pytest.mark.parametrize(
    ("right", "planted", "target", "cause"),
    [
        ("__syncthreads();", "", "gfx942", "race|unwritten shared"),
        ("column < ", "column <= ", "gfx942", "out of bounds"),
        ("#define WAVE 32", "#define WAVE 64", "gfx1100", "wave"),
    ],
)
def test_a_fault_planted_in_a_real_kernel_is_caught(monkeypatch, right, planted, target, cause):
    monkeypatch.setattr(render, "module", lambda *given, whole=render.module: whole(*given).replace(right, planted))
    subject = case("layer norm", "float")
    with pytest.raises(KernelFault, match=cause):
        problem(Engine(Watched(target)), subject, feeds(subject, 3, 2000))


def test_a_short_campaign_finds_nothing():
    harvest = hunt("sim", graphs=30)
    assert (harvest.failures, harvest.coverage.counts["judged"] > 25) == ([], True)


def test_the_fuzzer_finds_a_wrong_formula(monkeypatch):
    monkeypatch.setattr(render, "module", lambda *given, whole=render.module: whole(*given).replace("expf", "expm1f"))
    text = "(float[N] x) => (float[N] y) { a = Abs(x) e = Exp(a) y = Neg(e) }"
    (failure,) = hunt("sim", cases=[Case(proto(text).SerializeToString())]).failures
    assert (failure.kind, failure.nodes) == ("value", 1)


def test_planning_for_a_new_size_fetches_no_input_from_the_device():
    class WithArrays(Simulator):
        fetched = ()

        def download(self, address, array):
            self.fetched += (address,)
            super().download(address, array)

    engine = Engine(device := WithArrays())
    subject = graph("(float[N,4] x) => (float[N,4] y) { y = Neg(x) }")
    for rows in (3, 5, 7):
        x = np.ones((rows, 4), np.float32)
        memory = device.allocate(x.nbytes)
        device.upload(memory.address, x)
        (y,) = engine.run(subject, {"x": engine.adopt(device.share(Placed(memory, x.dtype, x.shape, None)))}, Run())
        assert device.fetched == ()
    np.testing.assert_array_equal(y.declared(), -x)


def test_a_sum_that_was_split_for_few_rows_is_not_for_many():
    subject = graph("(float[R,C] x) => (y) <int64[1] a = {0}> { y = ReduceSum(x, a) }")
    engine = Engine(Watched())
    for size in (50_000, 3), (60_000, 4), (4, 20_000):
        assert problem(engine, subject, feeds(subject, *size)) is None
    assert engine.arena_size < 5e6
