"""`--lower`: ops by their definitions and bodies, and loops unrolled."""

import numpy as np
import onnx
import pytest
from command import command
from graphs import ops, proto, run_onnxruntime
from opset_edits import converted, edits

import graphcert

ROWS = "(float[N,4] x) => (float[N,4] y) <float[4] w = {1,2,3,4}>"
HEADS = "(float[B,S,8] q, float[B,S,4] k, float[B,S,4] v) => (float[B,S,8] y)"


def loop(trips, step="o = Tanh(h)", going="d = Identity(c)"):
    body = f"b (int64 i, bool c, float[N,4] h) => (bool d, float[N,4] o, float[N,4] r) {{ {going} {step} r = Neg(h) }}"
    ports = "(float[N,4] x, int64 given) => (float[N,4] y, float[?,N,4] rows)"
    constants = "<int64 three = {3}, int64 many = {1001}, int64 one = {1}, bool go = {1}, float k = {1.7}>"
    return f"{ports} {constants} {{ y, rows = Loop<body = {body}>({trips}, go, x) }}"


@pytest.mark.parametrize(
    ("op", "text", "expected"),
    [
        ("Gemm", "(float[N,4] x, float[4,4] w, float[4] b) => (float[N,4] y) { y = Gemm(x, w, b) }", "MatMul Add"),
        ("Softmax", f"{ROWS} {{ y = Softmax(x) }}", "ReduceMax Sub Exp ReduceSum Div"),
        ("Einsum", '(float[N,4] x, float[4,M] w) => (float[N,M] y) { y = Einsum<equation="ij,jk">(x, w) }', "MatMul"),
        ("Attention", f"{HEADS} {{ y = Attention<is_causal=1, q_num_heads=2, kv_num_heads=1>(q, k, v) }}", None),
        ("RMSNormalization", "(float16[N,4] x, float16[4] w) => (float16[N,4] y) { y = RMSNormalization(x, w) }", None),
        (
            "SkipLayerNormalization",
            "(float[B,S,4] x, float[4] w) => (float[B,S,4] y) { y = com.microsoft.SkipLayerNormalization(x, x, w, w) }",
            None,
        ),
        (
            "com.microsoft.*",
            "(float[1,1,4,4] x, float[1,1,2,2] w) => (float[1,1,3,3] y) "
            '{ y = com.microsoft.FusedConv<activation="Relu">(x, w) }',
            "Conv Relu",
        ),
    ],
)
def test_an_op_is_proved_to_be_its_parts_and_is_not_fused_again(op, text, expected):
    result = converted(text, 23, lower=[op])
    assert op not in ops(result.model) and set(edits(result).values()) == {"proved"}
    assert expected is None or " ".join(ops(result.model)) == expected


def test_a_domain_that_is_lowered_away_is_not_imported():
    result = converted(f"{ROWS} {{ y = com.microsoft.QuickGelu(x) }}", 17, lower=["QuickGelu"])
    assert "com.microsoft" not in [imported.domain for imported in result.model.opset_import]


def test_a_lowered_norm_keeps_its_digits_where_the_mean_is_large():
    model = proto(f"{ROWS} {{ y = LayerNormalization(x, w) }}")
    lowered = graphcert.optimize(model, lower=["LayerNormalization"]).model
    near, far = (run_onnxruntime(lowered, {"x": np.float32([[0, 1, 2, 4]]) + mean})[0] for mean in (0, 8192))
    np.testing.assert_allclose(far, near, 1e-5)


def test_the_standards_body_serves_too():
    assert "standard_body" in edits(converted(f"{ROWS} {{ y = LogSoftmax(x) }}", 18, lower=["LogSoftmax"]))


def test_a_recurrent_layer_of_fixed_length_is_unrolled():
    text = "(float[3,N,2] x, float[1,2,2] w, float[1,2,2] r) => (float[3,1,N,2] y) { y = RNN<hidden_size=2>(x, w, r) }"
    assert ops(converted(text, 14, lower=["RNN"]).model).count("Tanh") == 3


@pytest.mark.parametrize(
    ("text", "op", "trips"),
    [
        (loop("three"), "Tanh", 3),
        (loop("many", going="d = Less(i, one)"), "Tanh", 2),
        (loop("three", step="a = Mul(h, k) o = Floor(a)"), "Floor", 3),
    ],
)
def test_a_loop_is_unrolled(text, op, trips):
    left = ops(converted(text, 13, lower=["Loop"]).model)
    assert "Loop" not in left and left.count(op) == trips


def test_a_scan_is_unrolled_in_its_directions():
    text = """(float[N,2] first, float[N,3,2] x) => (float[N,2] y, float[N,3,2] rows) { y, rows = Scan<
        num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[1], scan_input_directions=[1],
        body = b (float[N,2] h, float[N,2] e) => (float[N,2] o, float[N,2] r)
        { o = Add(h, e) r = Tanh(o) }>(first, x) }"""
    assert "Scan" not in ops(converted(text, 13, lower=["Scan"]).model)


@pytest.mark.parametrize(
    ("text", "op", "why"),
    [
        (loop("given"), "Loop", "Loop 'y' cannot be lowered: its number of trips depends on the inputs"),
        (loop("three", going="d = Less(i, given)"), "Loop", "whether it goes on depends on the inputs"),
        (loop("many"), "Loop", "more trips than the limit of 1,000"),
        (f"{ROWS} {{ y = Exp(x) }}", "Exp", "Exp 'y' cannot be lowered"),
        (f"{ROWS} {{ y = custom.F(x) }}", "F", "the op has no definition"),
        (f"{ROWS} {{ y = Exp(x) }}", "exp", "there is no op 'exp'"),
    ],
)
def test_what_cannot_be_lowered_is_an_error(text, op, why):
    with pytest.raises(graphcert.GraphcertError, match=why):
        graphcert.optimize(proto(text), lower=[op])


def test_an_op_is_lowered_at_an_opset_that_gives_it_no_body():
    assert "LogSoftmax" not in ops(converted(f"{ROWS} {{ y = LogSoftmax(x) }}", 11, lower=["LogSoftmax"]).model)


@pytest.mark.parametrize("bounds", ["k", ", k"])
@pytest.mark.parametrize("user", ["Neg(c)", "Div(c, c)"])
def test_a_lowered_clip_lets_no_infinity_through(bounds, user):
    model = proto(f"(float[N] x) => (float[N] y) <float k = {{2}}> {{ c = Clip(x, {bounds}) y = {user} }}")
    feeds = {"x": np.float32([np.inf, -np.inf, 1])}
    lowered = graphcert.optimize(model, lower=["Clip"]).model
    np.testing.assert_array_equal(run_onnxruntime(lowered, feeds), run_onnxruntime(model, feeds))


def test_an_empty_name_is_no_op_to_lower(tmp_path, capsys):
    onnx.save(proto(f"{ROWS} {{ y = Abs(x) }}"), tmp_path / "in.onnx")
    code, _, error = command(capsys, "optimize", tmp_path / "in.onnx", tmp_path / "out.onnx", "--lower", "")
    assert code == 2 and "there is no op '' to lower" in error
