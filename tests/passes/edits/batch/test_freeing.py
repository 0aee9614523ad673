"""`--dynamic` on graphs with a batch of `B` baked in. onnxruntime judges each row of the result."""

import re

import numpy as np
import onnx
import pytest
from graphs import onnxruntime_session, proto

import graphcert

W = "float[4,4] w = {1, 2, 3, 4, 0, 1, -1, 2, 3, 1, 0, -2, 1, 1, 2, 0.5}"

AT_ANY_SIZE = {
    "flatten": f"""(float[B,2,2] x) => (float[B,4] y) <int64[2] s = {{B, 4}}, {W}>
        {{ r = Reshape(x, s) y = MatMul(r, w) }}""",
    "class token": """(float[B,3,2] x) => (float[B,4,2] y) <int64[3] s = {B, 1, 2}, float[1,1,2] k = {1, 2}>
        { c = Expand(k, s) y = Concat<axis=1>(c, x) }""",
    "resize": """(float[B,1,2,2] x) => (float[B,1,3,4] y) <int64[4] s = {B, 1, 3, 4}>
        { y = Resize<mode="linear">(x, , , s) }""",
    "heads": """(float[B,3,4] x) => (float[B,2,3,3] y) <int64[3] s = {3, -1, 2}, int64[4] u = {B, 2, 3, 3}> {
        t = Transpose<perm=[1,0,2]>(x) h = Reshape(t, s) q = Transpose<perm=[1,0,2]>(h) k = Transpose<perm=[1,2,0]>(h)
        p = MatMul(q, k) y = Reshape(p, u) }""",
    "initial state": """(float[B,3,4] x) => (float[1,B,1] y) <int64[3] s = {1, B, 1}, float[1,1,4] w = {1, 2, -1, 0.5},
        float[1,1,1] r = {0.5}> { t = Transpose<perm=[1,0,2]>(x) h = ConstantOfShape<value=float[1] {0.25}>(s)
        all, y = RNN<hidden_size=1>(t, w, r, , , h) }""",
    "size as data": "(float[B,2] x) => (float[B,2] y) { s = Size(x) c = Cast<to=1>(s) y = Div(x, c) }",
    "other dims": """(float[B,seq,4] x) => (float[B,seq,4] y) <int64[2] s = {-1, 4}, W>
        { whole = Shape(x) m = Reshape(x, s) g = Gemm(m, w) y = Reshape(g, whole) }""".replace("W", W),
    "own index": """(float[B,4] x) => (float[B] y) <int64 zero = {0}, int64 one = {1}, int64 n = {B}, int64[1] a = {1}>
        { i = ArgMax<axis=1>(x) r = Range(zero, n, one) c = Unsqueeze(r, a) t = Concat<axis=1>(c, i)
        y = GatherND(x, t) }""",
    "flat index": """(float[B,4] x) => (float[B] y) <int64 zero = {0}, int64 four = {4}, int64[1] flat = {-1}> {
        i = ArgMax<axis=1, keepdims=0>(x) n = Size(x) r = Range(zero, n, four) j = Add(i, r) f = Reshape(x, flat)
        y = Gather(f, j) }""",
    "scan": """(float[B,3,4] x) => (float[B,4] y) <int64[2] s = {B, 4}, W> { h = ConstantOfShape(s)
        y = Scan<num_scan_inputs=1, scan_input_axes=[1], body = step (float[B,4] p, float[B,4] e) => (float[B,4] q)
        { m = MatMul(p, w) a = Add(m, e) q = Tanh(a) }>(h, x) }""".replace("W", W),
}

AT_ONE = {
    "squeezed": """(float[1,3,4] x) => (float[1,3,4] y) <int64[1] a = {0}, int64 z = {0}> { s = Gather(x, z)
        t = Transpose(s) p = MatMul(s, t) f = Softmax<axis=1>(p) o = MatMul(f, s) y = Unsqueeze(o, a) }""",
    "squeezed total": "(float[1,4] x) => (float[1,4] y) { s = Squeeze(x) m = ReduceMax(s) y = Sub(x, m) }",
    "the second 1": """(float[1,4] x) => (float[1,1,4] y) <int64[3] s = {1, 1, 4}>
        { r = Reshape(x, s) y = Softmax<axis=0>(r) }""",
    "transposed by a reshape": "(float[1,3,4] x) => (float[3,1,4] y) <int64[3] s = {3, 1, 4}> { y = Reshape(x, s) }",
    "broadcast back": f"""(float[1,3,4] x) => (float[1,3,4] y) <int64[2] s = {{3, 4}}, {W}>
        {{ m = Reshape(x, s) g = Gemm(m, w) y = Add(g, x) }}""",
}

MIXING = {
    "Softmax 'y'": "(float[B,4] x) => (float[B,4] y) { y = Softmax<axis=0>(x) }",
    "ReduceMean 'm'": "(float[B,4] x) => (float[B,4] y) { m = ReduceMean(x) y = Sub(x, m) }",
    "CumSum 'y'": "(float[B,4] x) => (float[B,4] y) <int64 a = {0}> { y = CumSum(x, a) }",
    "BatchNormalization 'y'": """(float[B,2,3] x) => (float[B,2,3] y) <float[2] s = {1, 2}>
        { y, m, v = BatchNormalization<training_mode=1>(x, s, s, s, s) }""",
    "DynamicQuantizeLinear 'y'": "(float[B,4] x) => (uint8[B,4] y) { y, s, z = DynamicQuantizeLinear(x) }",
    "MatMul 'y'": "(float[B,4] x) => (float[4,4] y) { t = Transpose(x) y = MatMul(t, x) }",
    "RoiAlign 'u'": """(float[B,1,4,4] x) => (bool[1,1,1,1] y) <float[1,4] r = {0,0,3,3}, int64[1] k = {0},
        float t = {200}> { u = RoiAlign(x, r, k) y = Greater(u, t) }""",
    "Trilu 'y'": "(float[B,4] x) => (float[B,4] y) <int64 k = {-100}> { y = Trilu(x, k) }",
    "RandomNormal 'n'": "(float[B,4] x) => (float[B,4] y) { n = RandomNormal<shape=[B,4]>() y = Add(x, n) }",
    "custom.Plugin 'y'": "(float[B,4] x) => (float[B,4] y) { y = custom.Plugin(x) }",
}


def at(size, text, opset=18):
    return proto(re.sub(r"\bB\b", str(size), text), opset)


def freed(model):
    return graphcert.optimize(model, dynamic={"x[0]": "batch"}, passes=["cleanup"], effort=0)


def assert_rows_are_the_originals(model, old_size):
    result = freed(model)
    onnx.checker.check_model(result.model, full_check=True)
    shape = [dim.dim_value or 5 for dim in model.graph.input[0].type.tensor_type.shape.dim]
    x = np.random.default_rng(0).standard_normal((3, *shape[1:]), np.float32)
    axis = [dim.dim_param for dim in result.model.graph.output[0].type.tensor_type.shape.dim].index("batch")
    original = onnxruntime_session(model)
    rows = [original.run(None, {"x": x[[row] * old_size]})[0].take([0], axis) for row in range(3)]
    (got,) = onnxruntime_session(result.model).run(None, {"x": x})
    np.testing.assert_allclose(got, np.concatenate(rows, axis), rtol=1e-5, atol=1e-6)
    assert [row.evidence for row in result.certificate.rewrites if row.rule == "dynamic_rows"] == ["proved"]


@pytest.mark.parametrize("old_size", [1, 2])
@pytest.mark.parametrize("name", AT_ANY_SIZE)
def test_each_row_is_the_originals(name, old_size):
    assert_rows_are_the_originals(at(old_size, AT_ANY_SIZE[name]), old_size)


@pytest.mark.parametrize("name", AT_ONE)
def test_a_batch_of_one_is_found_where_the_shapes_do_not_show_it(name):
    assert_rows_are_the_originals(proto(AT_ONE[name]), 1)


def test_the_ends_of_an_old_slice_are_opened():
    text = "(float[B,3] x) => (float[B,2] y) { y = Slice<starts=[0,0], ends=[B,2]>(x) }"
    assert_rows_are_the_originals(at(2, text, opset=9), 2)


def test_an_output_without_the_axis_has_its_rows_joined():
    result = freed(proto("(float[1,2] x) => (float[2] y) { s = Squeeze(x) y = Softmax(s) }"))
    (y,) = onnxruntime_session(result.model).run(None, {"x": np.float32([[0, 0], [0, 200]])})
    assert y.tolist() == [0.5, 0.5, 0, 1]
    assert "its rows follow one another along axis 0" in result.certificate.warnings[0]


@pytest.mark.parametrize("old_size", [1, 2])
@pytest.mark.parametrize("node", MIXING)
def test_what_mixes_rows_is_refused_with_the_node(node, old_size):
    with pytest.raises(graphcert.GraphcertError, match=f"cannot free 'batch': {node}"):
        freed(at(old_size, MIXING[node]))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("(float[2,1] x) => (float[2,1] y) <float[2,1] c = {1, 2}> { y = Add(x, c) }", "differs from row to row"),
        ("(int64[2,1] x) => (int64[2,1] y) <int64[2,1] c = {0, 1}> { y = Add(x, c) }", "differs from row to row"),
        ("(float[2,1] x) => (float[2,1] y) <int64[2] c = {1, 0}> { y = Gather(x, c) }", "not all treated alike"),
        ("(float[2,3] x) => (float[3,2] y) <int64[2] s = {3, 2}> { y = Reshape(x, s) }", "splits the rows"),
        ("(float[2,3] x, float[2,3] m) => (float[2,3] y) { y = Add(x, m) }", "input 'm' row by row"),
        ("(float[1,1] x) => (float y) { y = Squeeze(x) }", "no axis for the batch"),
    ],
)
def test_a_refusal_says_why(text, problem):
    with pytest.raises(graphcert.GraphcertError, match=f"'y.*{problem}"):
        freed(proto(text))
