"""`--opset`: each form of a node against onnxruntime, before and after."""

import numpy as np
import onnx
import pytest
from command import command
from graphs import ops, proto, run_onnxruntime
from opset_edits import converted, edits

import graphcert
from graphcert.passes.edits.opsets import versions

IMAGE = "(float[N,2,3,4] x) => (float[?,?,?,?] y)"
ROWS = "(float[N,6] x) => (float[?,?] y)"
QUANTIZED = "q = QuantizeLinear<axis=2, output_dtype=3>(x, s) y = DequantizeLinear<axis=2>(q, s)"

FORMS = [
    (11, 18, f"{IMAGE} {{ y = ReduceMax<axes=[1,-1]>(x) }}", "ReduceMax"),
    (18, 10, f"{IMAGE} <int64[1] a = {{-1}}> {{ y = ReduceSum(x, a) }}", "ReduceSum"),
    (18, 13, f"{ROWS} {{ a = ReduceMean<noop_with_empty_axes=1>(x) y = Neg(a) }}", "Neg"),
    (9, 13, f"{ROWS} {{ y = Slice<starts=[1], ends=[-1], axes=[1]>(x) }}", "Slice"),
    (9, 13, f"{ROWS} {{ y = Clip<min=-0.5>(x) }}", "Clip"),
    (9, 19, f"{ROWS} {{ y = Pad<pads=[0,1,0,2], value=1.5>(x) }}", "Pad"),
    (18, 10, f"{ROWS} <int64[2] p = {{1,2}}, int64[1] a = {{-1}}> {{ y = Pad(x, p, , a) }}", "Pad"),
    (9, 13, f"{ROWS} {{ y, i = TopK<k=2>(x) }}", "TopK"),
    (11, 13, f"{ROWS} {{ y = Softmax(x) }}", "Softmax"),
    (11, 14, f"{IMAGE} {{ y = Softmax(x) }}", "Flatten Softmax Reshape"),
    (13, 11, f"{IMAGE} {{ y = LogSoftmax<axis=1>(x) }}", "Transpose LogSoftmax Transpose"),
    (13, 18, f"{ROWS} {{ a, b = Split<axis=1>(x) y = Add(a, b) }}", "Split Add"),
    (18, 11, f"{ROWS} {{ a, b, c, y = Split<axis=1, num_outputs=4>(x) }}", None),
    (18, 13, "(float[N,M] x) => (float[?,?] y) { a, y = Split<axis=1, num_outputs=2>(x) }", None),
    (18, 13, "(float[N,M,K] x) => (int64[2] y) { y = Shape<start=1>(x) }", "Shape Slice"),
    (7, 19, f"{IMAGE} {{ y = Upsample<scales=[1.0,1.0,2.0,3.0]>(x) }}", "Resize"),
    (10, 13, f"{IMAGE} <float[4] s = {{1,1,2,0.5}}> {{ y = Resize(x, s) }}", "Resize Resize"),
    (18, 11, f"{IMAGE} <float[2] s = {{3,2}}> {{ y = Resize<axes=[3,2]>(x, , s) }}", "Resize"),
    (16, 20, "(float[1,2,3,4] x, float[1,2,2,2] g) => (float[1,2,2,2] y) { y = GridSample(x, g) }", "GridSample"),
    (17, 20, "(float[1,4,3,1] x) => (float[1,4,3,2] y) { y = DFT(x) }", "DFT"),
    (19, 11, f"{IMAGE} {{ y = AveragePool<kernel_shape=[2,2], dilations=[1,1]>(x) }}", "AveragePool"),
    (21, 11, f"{IMAGE} <float s = {{0.25}}> {{ {QUANTIZED} }}", "QuantizeLinear DequantizeLinear"),
    (21, 13, f"{IMAGE} <float[3] s = {{1,0.5,0.25}}> {{ {QUANTIZED} }}", "QuantizeLinear DequantizeLinear"),
    (14, 9, "(int32[N] x) => (int32[?] y) <int64[2] p = {1,2}, int32 v = {-5}> { y = Pad(x, p, v) }", "Cast Pad Cast"),
    (14, 13, "(int32[N] x) => (int32[N] y) { y = Relu(x) }", "Cast Relu Cast"),
    (13, 11, "(int64[N] x, int64[N] z) => (int64[N] y) { y = Max(x, z) }", "Greater Where"),
    (13, 11, "(float[N] x, float[N] z) => (bool[N] y) { y = LessOrEqual(x, z) }", "Less Equal Or"),
    (15, 13, "(float[N] x, int32[1] z) => (int32[N] y) { y = CastLike(x, z) }", "Cast"),
    (14, 13, f"{ROWS} {{ y = HardSwish(x) }}", "HardSigmoid Mul"),
    (18, 13, f"{ROWS} {{ y = Mish(x) }}", "Softplus Tanh Mul"),
    (14, 13, f"{ROWS} {{ y = Trilu(x) }}", None),
]


@pytest.mark.parametrize(("old", "new", "text", "expected"), FORMS)
def test_a_node_keeps_its_meaning(old, new, text, expected):
    result = converted(text, old, opset=new)
    assert result.model.opset_import[0].version == new
    assert expected is None or " ".join(ops(result.model)) == expected


def test_a_node_that_stays_as_it_is_needs_no_trial_even_if_it_depends_on_data():
    result = converted("(float[N] x) => (int64[1,?] y) { y = NonZero(x) }", 9, opset=13)
    assert edits(result) == {"same_node": "proved"}


def test_a_scale_for_each_channel_does_not_pass_into_an_opset_that_has_only_one():
    text = f"{IMAGE} <float[2] s = {{1,0.5}}> {{ q = QuantizeLinear(x, s) y = DequantizeLinear(q, s) }}"
    assert {"QuantizeLinear", "DequantizeLinear"}.isdisjoint(ops(converted(text, 13, opset=12).model))


@pytest.mark.parametrize("old", [21, 23])
@pytest.mark.parametrize("goal", [{"opset": 13}, {"opset": 22}, {"opset": 24}, {"lower": ["QuantizeLinear"]}])
def test_a_quantized_half_keeps_its_integers(old, goal):
    model = proto("(float16[N] x) => (int8[N] y) <int8 z = {0}> { y = QuantizeLinear(x, s, z) }", old)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(0.1, np.float16), "s"))
    feeds = {"x": np.linspace(-10, 10, 4001).astype(np.float16)}
    result = graphcert.optimize(model, **goal, passes=["cleanup"], effort=0)
    np.testing.assert_array_equal(run_onnxruntime(result.model, feeds), run_onnxruntime(model, feeds))


def test_a_zero_in_a_target_stays_a_zero_without_allowzero():
    text = """(float[N,M] x) => (float[M,N] y) <int64[2] swap = {1,0}>
        { s = Shape(x) t = Gather(s, swap) y = Reshape<allowzero=1>(x, t) }"""
    converted(text, 14, {"N": 3, "M": 0}, opset=13)
    assert ops(converted(text, 14, opset=13, dims={"N": (1, 9), "M": (1, 9)}).model) == ["Shape", "Gather", "Reshape"]


def test_the_bodies_of_control_flow_are_converted():
    text = """(float[N,3] x, bool c) => (float[N,1] y) { y = If(c) <
        then_branch = a () => (float[N,1] p) { p = ReduceMax<axes=[1]>(x) },
        else_branch = b () => (float[N,1] q) { q = ReduceSum<axes=[1]>(x) }> }"""
    assert edits(converted(text, 11, opset=21)) == {"attributes_to_inputs": "proved", "same_node": "proved"}


def test_behind_an_unknown_op_a_node_is_checked_for_several_ranks():
    model = proto("(float[N] x) => (float[?,?] y) { a = custom.F(x) y = Unsqueeze<axes=[1]>(a) }", 11)
    result = graphcert.optimize(model, opset=13)
    assert edits(result) == {"attributes_to_inputs": "tested"}
    assert len(result.model.graph.node[1].input) == 2


def test_the_ir_version_follows_the_opset():
    assert [converted(f"{ROWS} {{ y = Abs(x) }}", 18, opset=n).model.ir_version for n in (11, 19, 23)] == [6, 10, 11]


@pytest.mark.parametrize(
    ("old", "new", "text", "why"),
    [
        (14, 10, f"{ROWS} <int64 a = {{1}}> {{ y = CumSum(x, a) }}", "opset 10 has no CumSum"),
        (13, 11, "(float[N,1] x, int64[1] a) => (float[?] y) { y = Squeeze(x, a) }", "'a' is not a constant"),
        (13, 23, f"{ROWS} {{ y = RandomNormalLike(x) }}", "onnxruntime does not run"),
        (13, 20, f"{ROWS} {{ y = Gelu(x) }}", "its name has another meaning"),
    ],
)
def test_a_node_that_has_no_way_is_named_and_nothing_is_written(old, new, text, why, tmp_path, capsys):
    onnx.save(proto(text, old), tmp_path / "in.onnx")
    code, _, error = command(capsys, "optimize", tmp_path / "in.onnx", tmp_path / "out.onnx", "--opset", new)
    assert code == 2 and f"'y' cannot be converted to opset {new}" in error and why in error
    assert [path.name for path in tmp_path.iterdir()] == ["in.onnx"]


@pytest.mark.parametrize("opset", [6, 30, "13", 13.0, True])
def test_an_opset_is_a_number_that_exists(opset):
    with pytest.raises(graphcert.GraphcertError, match="opset takes a number from 7 to 29"):
        graphcert.optimize(proto(f"{ROWS} {{ y = Abs(x) }}"), opset=opset)


@pytest.mark.parametrize("source", ["a = Abs(x)", "a = custom.F(x)"])
def test_a_change_that_the_converter_does_not_know_is_caught(source, monkeypatch):
    monkeypatch.setattr(versions, "ways", lambda node, opset: [versions.same_node])
    monkeypatch.setattr("graphcert.passes.edits.opsets.lowering.ways", lambda node: [])
    with pytest.raises(graphcert.GraphcertError, match=r"Softmax 'y' .* same_node fails its check"):
        graphcert.optimize(proto(f"{IMAGE} {{ {source} y = Softmax<axis=1>(a) }}", 11), opset=13)


def test_the_certificate_is_replayed_and_the_result_verifies():
    model = proto(f"{IMAGE} <float[4] s = {{1,2,3,4}}> {{ a = LayerNormalization(x, s) y = Softmax<axis=1>(a) }}")
    result = graphcert.optimize(model, opset=11, lower=["Sub"])
    saved = result.certificate.to_json()
    assert (saved["options"]["opset"], saved["options"]["lower"]) == (11, ["Sub"])
    check = graphcert.check_certificate(saved, model, result.model)
    assert (check.verdict, check.replayed) == ("valid", True)
    assert graphcert.verify_rewrite(model, result.model).verdict == "equivalent"
