"""A model as exporters really save it gives what a clean one gives, in every command."""

import numpy as np
import onnx
import onnxruntime
import pytest
from command import command
from graphs import ops, proto

CLEAN = """(float[N,2] x) => (float[N,2] y) <float[2] k = {1, -2}, float[2] h = {3, 4}> {
    [a] s = Identity(x) [b] w = Add(k, h) [c] t = Mul(s, w) [d] u = Tanh(t) [e] y = Sub(u, x) }"""
X = np.float32([[0.1, 0.2], [-0.3, 0.4], [0.5, 0]])
FORMS = []


def form(change):
    FORMS.append(change)


@form
def clean(model):
    pass


@form
def unnamed_nodes(model):
    for node in model.graph.node:
        node.ClearField("name")
    model.graph.ClearField("name")


@form
def one_name_for_all_nodes(model):
    for node in model.graph.node:
        node.name = "node"


@form
def unsorted_nodes(model):
    model.graph.node.reverse()


@form
def stale_value_info(model):
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("t", onnx.TensorProto.INT64, [1, 7]))
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("u", onnx.TensorProto.FLOAT, [1, 2]))
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("gone", onnx.TensorProto.FLOAT, [1]))


@form
def a_dim_with_no_name(model):
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].Clear()


@form
def a_dim_of_minus_one(model):
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = -1


@form
def unknown_ranks(model):
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.ClearField("shape")


@form
def ir_version_3(model):
    model.ir_version, model.opset_import[0].version = 3, 7
    model.graph.input.extend(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in "kh")


@form
def the_standard_domain_by_name(model):
    model.opset_import[0].domain = "ai.onnx"
    for node in model.graph.node:
        node.domain = "ai.onnx"


@form
def a_sparse_initializer(model):
    indices = onnx.numpy_helper.from_array(np.arange(2))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(model.graph.initializer.pop(), indices, [2]))


@form
def other_scripts(model):
    for node in model.graph.node:
        node.name += " 層/ü"
        for names in (node.input, node.output):
            names[:] = [f"{name}: значение" if name in "stuw" else name for name in names]
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "größe"


@pytest.mark.parametrize("change", FORMS)
def test_the_result_is_that_of_a_clean_model(tmp_path, monkeypatch, capsys, change):
    monkeypatch.chdir(tmp_path)
    model = proto(CLEAN)
    change(model)
    onnx.save(model, "模型 1.onnx")
    np.save("x.npy", X)
    for words in (
        ["optimize", "模型 1.onnx", "out.onnx", "--json", "c.json"],
        ["check", "c.json", "模型 1.onnx", "out.onnx"],
        ["verify", "模型 1.onnx", "out.onnx"],
        ["fp16", "模型 1.onnx", "--fix", "half.onnx"],
        ["run", "模型 1.onnx", "--output", "y.npz"],
    ):
        code, *shown = command(capsys, *words, "--inputs", "x.npy")
        assert code == 0, (words, shown)
    assert ops(onnx.load("out.onnx")) == ["Mul", "Tanh", "Sub"]
    theirs = [onnxruntime.InferenceSession(path).run(None, {"x": X})[0] for path in ("out.onnx", "half.onnx")]
    for y, error in zip([np.load("y.npz")["y"], *theirs], [1e-6, 1e-6, 2e-3]):
        np.testing.assert_allclose(y, np.tanh(X * [4, 2]) - X, atol=error)
