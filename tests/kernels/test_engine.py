"""Plans in the simulator, with its checks on, against the interpreter."""

from pathlib import Path

import numpy as np
import pytest
from command import command
from graphs import graph, proto
from hunting import hunt
from kernel_cases import CASES, ONE_KERNEL, case, feeds, problem

import graphcert
from graphcert.fuzz.case import Case
from graphcert.graph.read import read_model
from graphcert.interp.interpreter import Run
from graphcert.interp.values import hold
from graphcert.kernels import render
from graphcert.kernels.engine import Engine
from graphcert.kernels.simulator import KernelFault, Simulator

MODELS = sorted((Path(__file__).parents[1] / "corpus" / "models").glob("*.onnx"))


class Watched(Simulator):
    def __init__(self, wave=64):
        super().__init__({32: "gfx1100", 64: "gfx942"}[wave], checked=True)
        self.sources, self.uploaded, self.products = [], 0, []

    def compile(self, source, names):
        self.sources.append(source)
        return super().compile(source, names)

    def upload(self, address, array):
        self.uploaded += array.nbytes
        super().upload(address, array)

    def multiply(self, product, *addresses):
        self.products.append(product)
        super().multiply(product, *addresses)


def samples(path):
    return [dict(np.load(found)) for found in sorted(path.parent.glob(f"{path.stem}.*.npz"))]


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_a_real_architecture_runs_wholly_on_the_device(path):
    subject = read_model(path).graph
    for wave, direct, arrays in zip((64, 32, 64), ({}, {"direct_work": 0}, {}), samples(path)):
        engine = Engine(Watched(wave), **direct)
        assert (problem(engine, subject, arrays), engine.on_host) == (None, set())


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("dtype", "wave"), [("float", 32), ("float16", 64), ("bfloat16", 32), ("double", 64)])
def test_each_kind_of_kernel(name, dtype, wave):
    subject, engine = case(name, dtype), Engine(Watched(wave), direct_work=0)
    assert (problem(engine, subject, feeds(subject, 5, 24)), engine.on_host) == (None, set())


@pytest.mark.parametrize("name", ONE_KERNEL)
@pytest.mark.parametrize("wave", [32, 64])
def test_a_norm_is_one_launch_at_any_length_of_row(name, wave):
    subject, engine = case(name, "float16" if wave == 32 else "float"), Engine(Watched(wave))
    lengths = (2, 130, 1023, 2048, 8192, 20_001)
    assert [problem(engine, subject, feeds(subject, 3, length)) for length in lengths] == [None] * len(lengths)
    assert engine.cost.launches == len(lengths)


def test_a_new_length_compiles_nothing_and_uploads_only_the_inputs():
    path = next(path for path in MODELS if path.stem == "bert_ts")
    subject, engine, sample = read_model(path).graph, Engine(Watched()), samples(path)[0]

    def run(length):
        arrays = {name: np.resize(x, (3, length)) for name, x in sample.items()}
        engine.run(subject, {name: hold(x) for name, x in arrays.items()}, Run())
        return len(engine.device.sources), engine.device.uploaded

    compiled, uploaded = run(7)
    for length in (11, 13, 17, 19):
        assert run(length)[0] == compiled
    assert engine.device.uploaded - uploaded < uploaded / 10


def test_loads_are_wide_and_names_stay_out_of_the_source():
    engine, subject = Engine(Watched()), graph('(float16[N,64] "*/ x") => (float16[N,64] y) { y = Exp("*/ x") }')
    assert problem(engine, subject, {"*/ x": np.ones((3, 64), np.float16)}) is None
    (source,) = engine.device.sources
    assert source.count("*(const Pack<u16, 8>*)") == 1 and "*/ x" not in source


def test_transposes_are_folded_into_the_product_and_sibling_products_joined():
    text = """(float[N,3] x) => (float[2,N] y) <float[3,2] p = {1, 2, 3, 4, 5, 6}, float[2,3] q = {6, 5, 4, 3, 2, 1}>
        { a = MatMul(x, p) b = Gemm<transB=1>(x, q) t = Transpose(a) c = MatMul(t, b)
          u = Transpose(b) y = MatMul(c, u) }"""
    engine = Engine(Watched())
    assert problem(engine, graph(text), {"x": np.arange(15, dtype=np.float32).reshape(5, 3)}) is None
    found = [(p.n, p.a.transposed, p.b.transposed) for p in engine.device.products]
    assert (found, engine.cost.launches) == ([(4, False, False), (2, True, False), (5, False, True)], 3)


def test_a_half_product_is_not_rounded_before_its_bias():
    text = "(float16[1,2] x, float16[2,1] w, float16[1] b) => (float16[1,1] y) { y = Gemm(x, w, b) }"
    arrays = {"x": [[200, 200]], "w": [[200], [200]], "b": [-60000]}
    found = graphcert.Session(proto(text), "sim").run(None, {k: np.array(v, np.float16) for k, v in arrays.items()})
    assert found[0].tolist() == [[20000]]


def test_buffers_are_reused():
    nodes = " ".join(f"h{i + 1} = MatMul(h{i}, w)" for i in range(30))
    engine, subject = Engine(Watched()), graph(f"(float[N,16] h0, float[16,16] w) => (float[N,16] h30) {{ {nodes} }}")
    plans, engine.execute = [], lambda plan, addresses: plans.append(plan)
    engine.run(subject, {name: hold(np.ones((16, 16), np.float32)) for name in ("h0", "w")}, Run())
    assert plans[0].arena_size == 2 * 16 * 16 * 4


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
    text = "(float[N] x) => (float[2] y) <int64[1] k = {2}> { e = Neg(x) t, i = TopK(e, k) y = Abs(t) }"
    assert graphcert.Session(proto(text), "sim").run(None, {"x": np.float32([3, 1, 2])})[0].tolist() == [1, 2]
    assert "TopK has no kernel" in caplog.text


def test_the_command_line(capsys, tmp_path):
    path = next(path for path in MODELS if path.stem == "dlrm_ts")
    for device in ("cpu", "sim"):
        args = "--inputs", path.with_suffix(".a.npz"), "--output", tmp_path / f"{device}.npz", "--device", device
        assert command(capsys, "run", path, *args)[0] == 0
    for want, got in zip(*(np.load(tmp_path / f"{device}.npz").values() for device in ("cpu", "sim")), strict=True):
        np.testing.assert_allclose(got, want, 1e-5, strict=True)


@pytest.mark.parametrize(
    ("right", "planted", "wave", "cause"),
    [
        ("__syncthreads();", "", 64, "race|unwritten shared"),
        ("column < ", "column <= ", 64, "out of bounds"),
        ("#define WAVE 32", "#define WAVE 64", 32, "wave"),
    ],
)
def test_a_fault_planted_in_a_real_kernel_is_caught(monkeypatch, right, planted, wave, cause):
    monkeypatch.setattr(render, "module", lambda kernels, whole=render.module: whole(kernels).replace(right, planted))
    subject = case("layer norm", "float")
    with pytest.raises(KernelFault, match=cause):
        problem(Engine(Watched(wave)), subject, feeds(subject, 3, 2000))


def test_a_short_campaign_finds_nothing():
    harvest = hunt("sim", graphs=30)
    assert (harvest.failures, harvest.coverage.counts["judged"] > 25) == ([], True)


def test_the_fuzzer_finds_a_wrong_formula(monkeypatch):
    monkeypatch.setattr(render, "module", lambda kernels, whole=render.module: whole(kernels).replace("expf", "expm1f"))
    text = "(float[N] x) => (float[N] y) { a = Abs(x) e = Exp(a) y = Neg(e) }"
    (failure,) = hunt("sim", cases=[Case(proto(text).SerializeToString())]).failures
    assert (failure.kind, failure.nodes) == ("value", 1)


def test_planning_for_a_new_size_fetches_no_input_from_the_device():
    class WithArrays(Simulator):
        fetched = ()

        def adopt(self, value):
            return value

        def download(self, address, array):
            self.fetched += (address,)
            super().download(address, array)

    engine = Engine(device := WithArrays())
    subject = graph("(float[N,4] x) => (float[N,4] y) { y = Neg(x) }")
    for rows in (3, 5, 7):
        x = np.ones((rows, 4), np.float32)
        memory = device.allocate(x.nbytes)
        device.upload(memory.address, x)
        (y,) = engine.run(subject, {"x": engine.adopt((memory, x.dtype, x.shape, None))}, Run())
        assert device.fetched == ()
    np.testing.assert_array_equal(y.declared(), -x)
