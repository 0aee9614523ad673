"""`compare`, on onnxruntime as it is and with faults planted in it, and on saved results."""

import json
import os
import shlex
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import command
from faulty_runtimes import fused, planted, right
from graphs import proto

import graphcert
from graphcert.fuzz.runtimes import trying

CORPUS = Path(__file__).parents[1] / "corpus" / "models"
BLOCK = """(float[N,4] x) => (float[N,4] y, int64[N,1] best)
    <float[4,4] w = {1, -2, 0.5, 0.3, 0.7, 1, -1, 2, 0.1, 0.2, 0.3, -0.4, 2, 1, 0.6, -1}, float[4] b = {1, 0.5, -1, 2}>
    { m = MatMul(x, w) a = Add(m, b) t = Tanh(a) s = Sigmoid(x) r = Add(t, s) y = Softmax(r)
      best = ArgMax<axis=1>(y) }"""
X = {"x": np.random.default_rng(0).standard_normal((5, 4)).astype(np.float32)}


def compared(model, runtime, **options):
    return graphcert.compare(proto(model) if isinstance(model, str) else model, runtime, **{"effort": 0, **options})


def chain(ops):
    """Each node's result is `v` and its position."""
    nodes = " ".join(f"v{i + 1} = {op}(v{i})" for i, op in enumerate(ops))
    return proto(f"(float[N,8] v0) => (float[N,8] v{len(ops)}) {{ {nodes} }}")


def when(results, act):
    def run(model, inputs):
        if fused(model, results) is not None:
            act()
        return right(model, inputs)

    return run


@pytest.mark.parametrize("runtime", ["onnxruntime", "onnxruntime:cpu", "onnxruntime:CPUExecutionProvider", right])
def test_a_right_runtime(runtime):
    report = compared(BLOCK, runtime, inputs=X)
    assert (report.verdict, report.exit_code, report.node, report.trials) == ("equivalent", 0, None, 4)


def test_no_alarm_on_a_transformer():
    report = compared(CORPUS / "bert_ts.onnx", "onnxruntime", inputs=CORPUS / "bert_ts.a.npz")
    assert (report.verdict, report.warnings) == ("equivalent", ())


@pytest.mark.parametrize("group", [["s"], ["y"], ["m", "a"], ["m", "a", "t"], ["s", "r"]])
def test_it_names_the_node_or_the_fusion(group):
    report = compared(BLOCK, planted(group, "a scale off by 0.1%"))
    assert (report.verdict, report.kind, report.node) == ("different", "value", group[-1])
    assert list(report.group) == group


def test_the_calls_grow_as_the_logarithm():
    report = compared(chain(["Sin", "Neg"] * 128), planted(["v150", "v151"], "a scale off by 2%"))
    assert report.group == ("v150", "v151") and report.calls <= 20


def test_a_fault_that_the_outputs_hide_shows_in_a_stretch():
    report = compared(chain(["Sin", "Tanh", *["Sigmoid"] * 14]), planted(["v1", "v2"], "a scale off by 2%"))
    assert report.group == ("v1", "v2") and "the whole model's outputs do not show it" in report.message


def test_a_fault_at_one_kind_of_size_or_value():
    spoiled = planted(["t"], "a lost sign")

    def on(is_wrong):
        return lambda model, inputs: (spoiled if any(map(is_wrong, inputs.values())) else right)(model, inputs)

    long, large = on(lambda x: len(x) > 64), on(lambda x: np.abs(x).max() > 100)
    assert [compared(BLOCK, runtime, effort=1).node for runtime in (long, large)] == ["t", "t"]
    assert compared(BLOCK, long, effort=0.3, dims={"N": (1, 64)}).verdict == "equivalent"


@pytest.mark.parametrize(
    ("act", "kind", "said"),
    [
        (lambda: 1 / 0, "failure", "ZeroDivision"),
        (os.abort, "abort", "SIGABRT"),
        (lambda: time.sleep(99), "hang", "in 1 s"),
    ],
)
def test_an_error_a_crash_and_a_hang_are_findings(act, kind, said):
    report = compared(chain(["Sin", "Neg", "Abs"]), when(["v2"], act), timeout=1)
    assert (report.exit_code, report.kind, report.node) == (1, kind, "v2") and said in report.message


def test_a_declined_model_is_inconclusive():
    def declining(model, inputs):
        raise graphcert.Unsupported("no Softmax")

    report = compared(BLOCK, declining, effort=1)
    assert (report.exit_code, report.calls) == (3, 3) and "no Softmax" in report.message
    assert compared("(double[2] x) => (double[2] y) { y = Tan(x) }", "onnxruntime").exit_code == 3


def test_an_op_without_a_definition_is_inconclusive():
    model = proto("(float[2] x) => (float[2] y) { y = custom.Op(x) }")
    model.opset_import.add(domain="custom", version=1)
    assert "custom.Op 'y' cannot be run" in compared(model, lambda model, inputs: [inputs["x"]]).message


def test_what_lies_around_random_numbers_is_judged():
    text = "(float[N] x) => (float[N] y) { a = Tanh(x) r = RandomNormalLike(a) s = Add(a, r) y = Sin(s) }"
    report = compared(text, "onnxruntime")
    assert report.verdict == "equivalent" and "random numbers" in report.warnings[0]
    assert compared(text, planted(["y"], "a scale off by 0.1%")).node == "y"


def test_sequences_and_control_flow():
    text = """(float[N] x, bool c) => (float[?] y) { t = Tanh(x) q = SequenceConstruct(t, x)
        j = ConcatFromSequence<axis=0>(q)
        y = If(c) <then_branch = a () => (float[?] p) { p = Sin(j) },
                   else_branch = b () => (float[?] n) { n = Neg(j) }> }"""
    assert compared(text, "onnxruntime").verdict == "equivalent"
    assert [compared(text, planted([name], "a scale off by 2%")).node for name in "tjy"] == list("tjy")


def test_a_model_with_external_data(tmp_path, monkeypatch):
    model = proto("(float[N,32] x) => (float[N,32] y) { t = Tanh(x) m = MatMul(t, w) y = Sin(m) }")
    weight = np.random.default_rng(0).standard_normal((32, 32)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True)
    monkeypatch.setattr(trying, "_IN_MEMORY", 0)
    assert compared(tmp_path / "model.onnx", "onnxruntime").verdict == "equivalent"
    assert compared(tmp_path / "model.onnx", planted(["t", "m"], "a scale off by 2%")).group == ("t", "m")


def test_a_runtime_that_writes_to_its_inputs_or_drops_an_output():
    def scribbling(model, inputs):
        outputs = right(model, inputs)
        for x in inputs.values():
            x[...] = 0
        return outputs

    assert compared(BLOCK, scribbling, timeout=None).verdict == "equivalent"
    assert compared(BLOCK, lambda model, inputs: right(model, inputs)[:1]).kind == "interface"


def test_the_command_and_its_replay(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(proto(BLOCK), "model.onnx")
    Path("my_runtime.py").write_text("import faulty_runtimes\nrun = faulty_runtimes.planted('ma', 'a lost sign')\n")
    files = "--json", "report.json", "--html", "report.html", "--counterexample", "shown.npz"
    code, out, _ = command(capsys, "compare", "model.onnx", "--runtime", "my_runtime.py:run", *files)
    report = json.loads(Path("report.json").read_text())
    assert (code, report["verdict"], report["kind"], report["node"]) == (1, "different", "value", "a")
    assert report["ops"] == ["MatMul", "Add"] and "only together with: m (MatMul)" in out
    assert "Around the wrong node" in Path("report.html").read_text()
    assert command(capsys, *shlex.split(out.split("replay: graphcert")[1]))[:1] == (1,)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "give either --runtime"),
        (["--runtime", "tensorrt"], "there is no runtime 'tensorrt'"),
        (["--runtime", "onnxruntime:cuda"], "no provider 'cuda'"),
        (["--runtime", "os:sep"], "not a function"),
        (["--runtime", "operator:is_"], "returned bool"),
        (["--runtime", "onnxruntime", "--timeout", "-1"], "positive number"),
        (["--runtime", "onnxruntime", "--dim", "M=2"], "no symbolic dim 'M'"),
        (["--results", "model.onnx"], "exactly one --inputs"),
    ],
)
def test_bad_usage(words, said, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(proto(BLOCK), "model.onnx")
    code, _, error = command(capsys, "compare", "model.onnx", *words)
    assert code == 2 and said in error


def test_a_runtime_may_refuse_an_invalid_file():
    model = proto(BLOCK)
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("m", onnx.TensorProto.FLOAT16, None))
    with pytest.raises(graphcert.GraphcertError, match="not valid ONNX"):
        compared(model, "onnxruntime")


Y, BEST = right(proto(BLOCK), X)
SAVED = {
    "by name": {"best": BEST, "y": Y},
    "in order": {"arr_0": Y, "arr_1": BEST},
    "in fp16 and int32": {"y": Y.astype(np.float16), "best": BEST.astype(np.int32)},
    "widened": {"y": Y.astype(">f8"), "best": BEST.astype(float)},
    "flat, with the inputs": {"y": Y.ravel(), "best": BEST.ravel(), **X},
    "without an output": {"y": Y},
    "with other arrays": {"y": Y, "best": BEST, "seconds": np.float64(1)},
    "as TensorFlow names them": {"y:0": Y, "best:0": BEST},
}


def judged(tmp_path, arrays, text=BLOCK, inputs=X):
    np.savez(tmp_path / "out.npz", **arrays)
    return graphcert.compare(proto(text), inputs=inputs, results=tmp_path / "out.npz")


@pytest.mark.parametrize("how", SAVED)
def test_saved_results(how, tmp_path):
    assert judged(tmp_path, SAVED[how]).verdict == "equivalent"
    wrong = {name: x * x.dtype.type(1.02) if x.size == Y.size and name != "x" else x for name, x in SAVED[how].items()}
    report = judged(tmp_path, wrong)
    assert (report.verdict, report.kind, report.node, report.runtime) == ("different", "value", None, None)


def test_a_missing_output_is_said_and_a_wrong_integer_is_found(tmp_path):
    assert "not judged: 'best'" in judged(tmp_path, {"y": Y}).warnings[0]
    assert judged(tmp_path, {"y": Y, "best": 3 - BEST}).node == "best"
    assert graphcert.compare(proto(BLOCK), inputs=X, results=[Y, BEST]).verdict == "equivalent"


@pytest.mark.parametrize(("inner", "group"), [("matsr", ("t",)), ("mr", ("a", "t", "s", "r"))])
def test_saved_inner_values_locate_the_node(inner, group, tmp_path):
    model = proto(BLOCK)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    results = dict(zip(["y", "best", *inner], planted(["t"], "a scale off by 0.1%")(model, X)))
    report = judged(tmp_path, results)
    assert (report.node, report.group) == (group[-1], group)


@pytest.mark.parametrize(
    ("arrays", "said"),
    [
        ({"arr_0": Y}, "1 unnamed arrays"),
        ({"output_0": Y, "output_1": BEST}, "lack 'y', 'best', and hold 'output_0', 'output_1'"),
        ({"arr_0": BEST, "arr_1": Y}, "is it another output"),
        (X, "lack 'y', 'best', and hold 'x'"),
        ({"y": np.array(["text"])}, "but the model gives float32"),
    ],
)
def test_ambiguous_results_are_refused(arrays, said, tmp_path):
    with pytest.raises(graphcert.GraphcertError, match=said):
        judged(tmp_path, arrays)


def spoiling(spoil):
    """A runtime whose first output goes through `spoil`."""

    def run(model, inputs):
        first, *others = right(model, inputs)
        return [spoil(first), *others]

    return run


@pytest.mark.parametrize("is_wrong", [lambda n, m: min(n, m) > 8, lambda n, m: m % 16 == 0])
def test_whole_tiles_are_tried(is_wrong):
    runtime = spoiling(lambda y: 0 * y if is_wrong(*y.shape) else y)
    assert compared("(float[N,M] x) => (float[N,M] y) { y = Tanh(x) }", runtime, effort=1).node == "y"


@pytest.mark.parametrize(("spoil", "kind"), [(np.ravel, "shape"), (lambda y: y.astype(np.int32), "interface")])
def test_random_numbers_have_a_shape_and_a_type(spoil, kind):
    text = "(float[N,3] x) => (float[N,3] y, float[N,3] z) { y = RandomUniformLike(x) z = Tanh(x) }"
    assert compared(text, spoiling(spoil)).kind == kind


def test_an_overflow_elsewhere_excuses_no_crash():
    text = """(float[N] x, int32[N] i) => (float[N] y, int32[N] h) <int32 big = {2147483647}>
        { y = Tanh(x) a = Max(i, big) h = Mul(a, big) }"""
    report = compared(text, when(["y"], os.abort))
    assert (report.kind, report.node) == ("abort", "y")


def test_results_without_any_output_are_inconclusive():
    inner = {"s": 1 / (1 + np.exp(-X["x"]))}
    assert graphcert.compare(proto(BLOCK), inputs=X, results=inner).verdict == "inconclusive"
