import json
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import command
from graphs import ops, proto, run_onnxruntime
from hypothesis import HealthCheck, assume, given, settings
from onnx.reference import ReferenceEvaluator

import graphcert
from graphcert.fuzz.case import Case
from graphcert.fuzz.targets.probe import Bench, Probe
from graphcert.graph.read import read_model

CORPUS = Path(__file__).parents[2] / "corpus"
INDEX = json.loads((CORPUS / "fp16" / "index.json").read_text())
RNG = np.random.default_rng(0)


def casts_back_and_forth(model):
    results = {node.output[0] for node in model.graph.node if node.op_type == "Cast" and node.attribute[0].i in (1, 10)}
    return [node.name for node in model.graph.node if node.output[0] in results and node.input[0] in results]


def fixed(model, **options):
    result = graphcert.fix_fp16(model, **options)
    onnx.checker.check_model(result.model, full_check=True)
    source = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    assert (result.model.graph.input, result.model.graph.output) == (source.graph.input, source.graph.output)
    assert result.report.exit_code == 0 and not casts_back_and_forth(result.model)
    return result


@pytest.mark.parametrize("name", INDEX)
def test_the_corpus_is_blamed_and_repaired(name):
    path = CORPUS / INDEX[name].get("model", f"fp16/{name}.onnx")
    inputs = dict(np.load(CORPUS / "fp16" / f"{name}.inputs.npz"))
    if "first_overflow" in INDEX[name]:
        assert graphcert.check_fp16(path, inputs=inputs).node == INDEX[name]["first_overflow"]
    model = fixed(path, inputs=inputs).model
    run_onnxruntime(model, inputs)
    values, want = (
        ReferenceEvaluator(model).run(None, inputs, intermediate=True),
        np.load(CORPUS / "fp16" / f"{name}.expected.npy"),
    )
    assert np.abs(values[model.graph.output[0].name] - want).max() < 0.02 * np.abs(want).max()
    products = [values[node.output[0]].dtype for node in model.graph.node if node.op_type in ("MatMul", "Gemm")]
    assert products.count(np.float16) >= 0.8 * len(products)


@pytest.mark.parametrize("name", ["square_overflows", "residual_overflows_fp32"])
def test_an_overflow_is_found_without_inputs(name):
    report = graphcert.check_fp16(
        CORPUS / "fp16" / f"{name}.onnx", dims={"seq": (1, 16)}, ranges={"attention_mask": (0, 1)}
    )
    assert report.verdict == "overflow"
    assert graphcert.check_fp16(CORPUS / "fp16" / f"{name}.onnx", inputs=report.witness).node == report.node


@pytest.mark.parametrize("name", ["bert_ts", "bert_dy", "llama_ts"])
def test_a_transformer_is_converted_on_proved_ranges(name):
    bounds = {"dims": {"seq": (1, 32)}, "ranges": {"attention_mask": (0, 1)}}
    report = fixed(CORPUS / "models" / f"{name}.onnx", **bounds).report
    assert (report.verdict, report.repair.basis) == ("proved_safe", "proved")
    assert report.repair.half_products >= 0.8 * report.repair.products


@pytest.mark.parametrize(
    ("body", "x", "node"),
    [
        ("[a] s = Mul(x, x) [b] r = Sqrt(s) y = Div(x, r)", 300, "a"),
        ("[a] e = Exp(x) t = Tanh(e) [b] s = Mul(x, x) y = Mul(t, s)", 300, "b"),
        ("[a] e = Exp(x) y = Tanh(e)", 20, None),
        ("n = Neg(x) [a] e = Exp(n) d = Add(e, one) y = Div(one, d)", -20, None),
        ("z = Relu(x) [a] y = Log(z)", -3, None),
        ("[a] y = Exp(x)", 100, None),
        ("s = Mul(x, x) e = Add(s, tiny) r = Sqrt(e) [a] y = Div(x, r)", 0, "a"),
        ("[a] m = Mul(x, huge) y = Div(m, huge)", 1, "a"),
        ("y = If(yes) <then_branch = t () => (float[N] p) { [a] s = Mul(x, x) p = Sqrt(s) },"
         " else_branch = e () => (float[N] q) { q = Abs(x) }>", 300, "a"),
    ],
)  # fmt: skip
def test_only_a_harmful_overflow_is_a_finding(body, x, node):
    constants = "<float one = {1}, float tiny = {1e-12}, float huge = {1e6}, bool yes = {1}>"
    model = proto(f"(float[N] x) => (float[N] y) {constants} {{ {body} }}")
    inputs = {"x": np.float32([x, 0.5])}
    report = graphcert.check_fp16(model, inputs=inputs)
    assert (report.node, report.converted, report.verdict) == (node, True, "overflow" if node else "none_found")
    repair = graphcert.fix_fp16(model, inputs=inputs)
    if repair.report.repair.narrows:
        got, want = (graphcert.Session(side).run(None, inputs)[0] for side in (repair.model, model))
        np.testing.assert_allclose(got, want, rtol=5e-3, atol=1e-6)
    else:
        assert (repair.model, repair.report.exit_code) == (None, 3)


@pytest.mark.parametrize("dtype", ["float16", "float"])
def test_an_overflow_in_a_loop_is_found_though_its_results_are_finite(dtype):
    model = proto(f"""({dtype}[N] x) => ({dtype}[N] y) <int64 n = {{1}}> {{ [loop] y = Loop(n, "", x) <body = b
        (int64 i, bool c, {dtype}[N] p) => (bool d, {dtype}[N] q)
        {{ d = Identity(c) s = Mul(p, p) r = Sqrt(s) q = Div(x, r) }}> }}""")
    report = graphcert.check_fp16(model, inputs={"x": np.float32([300, 1])})
    assert report.node == "loop" and "in its value 's'" in report.message
    assert graphcert.check_fp16(model, inputs={"x": np.float32([30, 1])}).node is None


def test_a_masks_infinity_is_no_finding_but_its_constant_is_named():
    text = """(float[N,4] x, bool[N,4] m) => (float[N,4] y) <float zero = {0}, float low = {-3e38}>
        { b = Where(m, zero, low) s = Add(x, b) y = Softmax(s) }"""
    inputs = {"x": np.float32([[1, 2, 3, 0]]), "m": np.array([[True, True, False, False]])}
    report = graphcert.check_fp16(proto(text), inputs=inputs)
    assert (report.verdict, report.tensors["s"].status) == ("none_found", "overflows")
    assert "'low' reaches 3e+38" in report.warnings[0]


def test_a_mask_that_takes_the_place_of_scores_is_clamped():
    text = """(float[N,4] x, bool[N,4] m) => (float[N,4] y) <float low = {-3e38}>
        { s = Where(m, x, low) y = Softmax(s) }"""
    inputs = {"x": np.float32([[10, 20, 30, 40]]), "m": np.ones((1, 4), bool)}
    repaired = fixed(proto(text), inputs=inputs)
    assert repaired.report.repair.repairs == {"clamped mask": 1}
    assert run_onnxruntime(repaired.model, {**inputs, "m": ~inputs["m"]})[0].tolist() == [[0.25] * 4]


def test_an_epsilon_that_underflows_is_named():
    text = "(float[N] x) => (float[N] y) <float e = {1e-12}> { s = Mul(x, x) [plus] a = Add(s, e) y = Sqrt(a) }"
    assert "epsilon 1e-12 of 'plus' is 0" in graphcert.check_fp16(proto(text), ranges={"x": (1, 2)}).warnings[0]


def test_the_search_climbs_to_a_corner_of_the_domain():
    model = proto("(float16[1,32] x) => (float16[1,1] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(RNG.choice([-2600, 2600], (32, 1)).astype("f2"), "w"))
    report = graphcert.check_fp16(model, ranges={"x": (-1, 1)})
    assert report.verdict == "overflow" and np.abs(report.witness["x"]).max() <= 1
    assert graphcert.check_fp16(model, ranges={"x": (-0.75, 0.75)}).verdict == "proved_safe"


@pytest.mark.parametrize(
    ("body", "scale", "repair"),
    [
        ("s = Mul(x, x) y = Div(s, n)", 600, "divide_before_squaring"),
        ("s = Mul(x, x) m = ReduceMean(s, last) y = Mul(m, z)", 60, "divide_inside_mean"),
        ("s = Mul(x, x) m = ReduceMean(s, last) r = Sqrt(m) y = Div(x, r)", 3000, "rescaled norm"),
        ("p = MatMul(x, w) y = Div(p, n)", 250, "scaled product"),
        ("e = Exp(x) a = Add(e, n) y = Log(a)", 12, "node in float32"),
    ],
)
def test_the_cheapest_repair_is_chosen(body, scale, repair):
    model = proto(f"(float16[N,64] x) => (float16[N,?] y) <int64[1] last = {{-1}}> {{ {body} }}")
    weights = {"n": np.float16(4096), "z": np.float16([0.5, 1]), "w": np.full((64, 2), 30, np.float16)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    x = np.full((2, 64), scale / 4, np.float16)
    x[:, 0] = scale * (5 if repair == "divide_inside_mean" else 1)
    assert graphcert.check_fp16(model, inputs={"x": x}).verdict == "overflow"
    made = fixed(model, inputs={"x": x}).report.repair.repairs
    assert repair in made and (repair == "scaled product" or len(made) == 1), made


def test_positions_stay_wide():
    text = """(float[S,2] x, int64[S,1] at) => (float[S,2] y) <float[2] rate = {1, 0.01}>
        { p = Cast<to=1>(at) a = Mul(p, rate) c = Cos(a) y = Mul(x, c) }"""
    model = fixed(proto(text), inputs={"x": np.ones((2, 2), np.float32), "at": np.array([[0], [1]])}).model
    (y,) = graphcert.Session(model).run(None, {"x": np.ones((1, 2), np.float32), "at": np.array([[30001]])})
    np.testing.assert_allclose(y[0], np.cos([30001, 300.01]), atol=2e-3)


def test_a_model_that_cannot_be_repaired_is_not_written(capsys, tmp_path):
    onnx.save(proto("(float16[N] x) => (float16[N] y) { y = Mul(x, x) }"), tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", x=np.float16([300]))
    code, out, _ = command(
        capsys, "fp16", tmp_path / "m.onnx", "--inputs", tmp_path / "in.npz", "--fix", tmp_path / "f"
    )
    assert (code, (tmp_path / "f").exists()) == (1, False) and "nothing was written" in out


def test_the_command_line(capsys, tmp_path):
    model, report = tmp_path / "m.onnx", tmp_path / "r.json"
    onnx.save(proto("(float16[N] x) => (float16[N] y) { [square] s = Mul(x, x) y = Sqrt(s) }"), model)
    code, out, _ = command(capsys, "fp16", model, "--json", report, "--counterexample", tmp_path / "w.npz")
    saved = json.loads(report.read_text())
    assert (code, saved["format"], saved["verdict"], saved["node"]) == (1, 1, "overflow", "square")
    assert command(capsys, *shlex.split(out.splitlines()[-1])[2:])[0] == 1
    assert command(capsys, "fp16", model, "--range", "x=-200:200", "--json", report)[0] == 0
    saved = json.loads(report.read_text())
    assert (saved["verdict"], saved["tensors"]["s"]["proved"]) == ("proved_safe", [0, 40000])
    assert command(capsys, "fp16", model, "--range", "x=-2000:2000", "--fix", model, "--json", report)[0] == 0
    assert json.loads(report.read_text())["verdict"] == "proved_safe"
    assert ops(onnx.load(model)) == ["Cast", "Mul", "Sqrt", "Cast"]


def test_the_certificate_counts_rewrites_that_are_proved_not_to_overflow():
    text = "(float16[N] x) => (float16[N] y) <float16 n = {{{}}}> {{ s = Mul(x, x) y = Div(s, n) }}"
    made = [graphcert.optimize(proto(text.format(bits))).certificate.rewrites[0] for bits in (27648, 16384)]
    assert [(r.fp16, r.fp16_proved) for r in made] == [(1, 1), (1, 0)]  # Divided by 4,096, and by 2.


@settings(max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
@given(graphcert.fuzz.models(floats=["float32", "float16"], max_nodes=6))
def test_any_graph_is_repaired_validly_or_refused(model):
    first = Probe(Bench(), read_model(model).graph, Case(b"")).first
    assume(first and first[0].inputs)
    try:
        result = graphcert.fix_fp16(model, inputs=first[0].inputs)
    except graphcert.GraphcertError as error:
        assume("no finite output" not in str(error) and "no float16 or float32" not in str(error))
        raise
    assert (result.model is not None) == (result.report.exit_code == 0)
    if result.model is not None:
        onnx.checker.check_model(result.model, full_check=True)
        assert (result.model.graph.input, result.model.graph.output) == (model.graph.input, model.graph.output)


LAST = "int64[1] last = {-1}"


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (  # An underflow in fp16 that a float32 node divides by.
            "(float16[N] x) => (float[N] y) { s = Mul(x, x) w = Cast<to=1>(s) y = Reciprocal(w) }",
            {"ranges": {"x": (1e-5, 1)}},
        ),
        (  # The default's shape is not the input's.
            "(float[n] r) => (float16[1] y) <float[2] r = {0, 20000}> { h = Cast<to=10>(r) y = ReduceSum(h) }",
            {"ranges": {"r": (0, 20000)}, "dims": {"n": (1, 8)}},
        ),
        (  # float64 cannot tell these integers apart.
            "(int64[N] i) => (float16[N] y) <int64 a = {4611686018427388404}, int64 b = {4611686018427387904}>"
            " { s = Max(i, a) d = Sub(s, b) h = Cast<to=10>(d) y = Mul(h, h) }",
            {"ranges": {"i": (0, 1)}},
        ),
        (  # 2051 is 2052 in fp16.
            "(float[N] x) => (float[N] y) <float c = {2051}, int64 k = {2051}, float big = {60000}>"
            " { i = Cast<to=7>(c) d = Sub(i, k) f = Cast<to=1>(d) m = Mul(f, big) y = Mul(m, x) }",
            {"ranges": {"x": (1, 2)}},
        ),
        (
            '(float[N] x) => (float[N] y) <int64 n = {2}> { y = Loop(n, "", x) <body = b (int64 i, bool c, float[N] p)'
            " => (bool d, float[N] q) { d = Identity(c) q = Mul(p, p) }> }",
            {"ranges": {"x": (20, 30)}},
        ),
        (  # The standard leaves no window, and onnxruntime one.
            "(float[1,1,1,1] x) => (float[1,1,?,?] y) { p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)"
            " y = Mul(p, p) }",
            {"ranges": {"x": (200, 300)}},
        ),
        (  # Its bounds are by channel, on an axis whose size is open.
            "(float[N,D] x) => (float[?] y) <float[2] g = {1, 70000}, int64[1] s = {-1}>"
            " { n = LayerNormalization(x, g) y = Reshape(n, s) }",
            {"ranges": {"x": (-1, 1)}},
        ),
    ],
)
def test_what_can_overflow_is_never_proved_safe(text, options):
    assert graphcert.check_fp16(proto(text), **options).verdict != "proved_safe"


@pytest.mark.parametrize(
    ("text", "options", "unseen"),
    [
        (
            f"(float[N,2] x) => (float[N,2] y) <{LAST}> {{ e = Exp(x) s = ReduceSum(e, last) y = Div(e, s) }}",
            {"ranges": {"x": (-20, 5)}},
            {"x": np.float32([[-20, -19]])},
        ),
        (
            "(float[N,2] x) => (float[N,2] y) { s = Softmax(x) y = Log(s) }",
            {"ranges": {"x": (-10, 10)}},
            {"x": np.float32([[-10, 10]])},
        ),
        (
            "(float[N] x, bool c) => (float[N] y) <float k = {1e5}> { y = If(c) <then_branch = a () => (float[N] p)"
            " { p = Abs(x) }, else_branch = b () => (float[N] q) { m = Mul(x, k) q = Div(m, k) }> }",
            {"inputs": {"x": np.float32([1, 2]), "c": np.array(True)}},
            {"x": np.float32([1, 2]), "c": np.array(False)},
        ),
        (
            "(float[N,4] x, bool[N,4] m) => (float[N,4] y) <float zero = {0}, float low = {-3e38}>"
            " { b = Where(m, zero, low) s = Add(x, b) y = Softmax(s) }",
            {"ranges": {"x": (-50, 50)}},
            {"x": np.float32([[10, 20, 30, 40]]), "m": np.zeros((1, 4), bool)},
        ),
        (
            "(float[N] x) => (bool[N] y) <float k = {3001}> { y = Equal(x, k) }",
            {"ranges": {"x": (0, 4000)}},
            {"x": np.float32([3000, 3001])},
        ),
        (
            "(int8[N] x) => (float[N] y) <float s = {0.5}> { d = DequantizeLinear<output_dtype=1>(x, s) y = Relu(d) }",
            {},
            {"x": np.int8([3, -3])},
        ),
    ],
)
def test_a_repair_holds_on_inputs_that_it_has_not_seen(text, options, unseen):
    model, spare = proto(text, 23), proto("(float[1] v) => (float[1] z) { z = Relu(v) }").graph
    for part in ("input", "node", "output"):  # So that there is something to convert.
        getattr(model.graph, part).extend(getattr(spare, part))
    unseen = {**unseen, "v": np.float32([0.5])}
    options = {**options, "ranges": {**options.get("ranges", {}), "v": (-1, 1)}}
    if "inputs" in options:
        options["inputs"] = {**options["inputs"], "v": unseen["v"]}
    got, want = (graphcert.Session(side).run(None, unseen)[0] for side in (fixed(model, **options).model, model))
    np.testing.assert_allclose(got, want, rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize(
    ("dtype", "x", "cause"),
    [("float", [], "no finite output"), ("float", [np.nan], "no finite output"), ("bfloat16", [1], "no float16 or")],
)
def test_a_repair_that_would_show_nothing_is_refused(dtype, x, cause):
    with pytest.raises(graphcert.GraphcertError, match=cause):
        graphcert.fix_fp16(proto(f"({dtype}[N] x) => ({dtype}[N] y) {{ y = Mul(x, x) }}"), inputs={"x": np.float32(x)})
