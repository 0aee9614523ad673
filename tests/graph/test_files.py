import mmap
import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest
from graphs import proto, run

from graphcert.graph.arrays import read_arrays, write_arrays
from graphcert.graph.errors import ModelError
from graphcert.graph.read import parse_text, read_model
from graphcert.graph.write import to_proto, write_model

BRANCHES = """(bool c, float[N] x) => (float[N] y) <float k = {2}> { y = If(c) <
    then_branch = a () => (float[N] p) { t = Mul(x, k) p = Abs(t) },
    else_branch = b () => (float[N] q) { t = Add(x, k) q = Neg(t) }> }"""


def with_weight(rows=256):
    model = proto(f"(float[N,{rows}] x) => (float[N,{rows}] y) {{ y = MatMul(x, w) }}")
    weight = np.random.default_rng(0).normal(size=(rows, rows)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return model, weight


def test_names_metadata_and_unknown_ops_survive():
    model = proto('(float[N,?] x) => (float[N,?] y) { [mystery] y = custom.Thing<a=1, b=[0.5], c="ü">(x) }')
    model.doc_string, model.graph.doc_string, model.graph.node[0].doc_string = "model", "graph", "node"
    model.metadata_props.add(key="author", value="us")
    model.graph.node[0].attribute.add(name="empty", type=onnx.AttributeProto.FLOATS)
    model.graph.node[0].attribute.add(name="raw", type=onnx.AttributeProto.STRING, s=b"\xff\x00")
    written = to_proto(read_model(model))
    assert written.graph == model.graph
    assert (written.doc_string, written.graph.doc_string) == ("model", "graph")
    assert (written.metadata_props, written.opset_import) == (model.metadata_props, model.opset_import)


@pytest.mark.parametrize("name", ["model.onnx", "model.onnxtxt"])
def test_subgraphs_round_trip(tmp_path, name):
    write_model(read_model(proto(BRANCHES)), tmp_path / name)
    graph = read_model(tmp_path / name).graph
    x = np.float32([-3, 1])
    assert [run(graph, {"c": c, "x": x})[0].tolist() for c in (True, False)] == [[6, 2], [1, -3]]


def test_functions_are_inlined():
    text = """<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
        g (float[N] x) => (float[N] y) { y = local.Twice(x) }
        <domain: "local", opset_import: ["" : 18]> Twice (a) => (b) { b = Add(a, a) }"""
    written = to_proto(read_model(parse_text(text)))
    assert ([node.op_type for node in written.graph.node], len(written.functions)) == (["Add"], 0)


def test_unsorted_nodes_are_sorted():
    graph = read_model(proto("(float x) => (float y) { y = Neg(a) a = Abs(x) }")).graph
    assert [node.op for node in graph.nodes] == ["Abs", "Neg"]


def test_an_initializer_that_is_an_input_is_a_default_except_in_ir_3():
    model = proto("(float x, float k) => (float y) <float k = {2}> { y = Add(x, k) }", opset=8)
    assert list(read_model(model).graph.defaults) == ["k"]
    model.ir_version = 3
    assert list(read_model(model).graph.constants) == ["k"]
    onnx.checker.check_model(to_proto(read_model(model)))


def test_external_data_is_mapped_and_written_beside_the_model(tmp_path):
    model, weight = with_weight()
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True, location="weights.bin")
    read = read_model(tmp_path / "in.onnx")
    base = read.graph.constants["w"].array
    while isinstance(base, np.ndarray):
        base = base.base
    assert isinstance(base, mmap.mmap)
    write_model(read, tmp_path / "in.onnx")
    assert (tmp_path / "in.onnx").stat().st_size < 1000
    np.testing.assert_array_equal(
        onnx.numpy_helper.to_array(onnx.load(tmp_path / "in.onnx").graph.initializer[0]), weight
    )


@pytest.mark.parametrize(
    ("location", "cause"), [("../weights.bin", "outside"), ("short.bin", "truncated"), ("no", "missing")]
)
def test_bad_external_data_is_named(tmp_path, location, cause):
    model, weight = with_weight()
    (tmp_path / "m").mkdir()
    (tmp_path / "weights.bin").write_bytes(weight.tobytes())
    (tmp_path / "m/short.bin").write_bytes(weight.tobytes()[:-4])
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, 0, weight.nbytes)
    model.graph.initializer[0].ClearField("raw_data")
    (tmp_path / "m/in.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match=cause):
        read_model(tmp_path / "m/in.onnx")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Abs(y) y = Neg(a)", "cycle"),
        ("y = Abs(z)", "nothing computes 'z'"),
        ("y = Abs(x) y = Neg(x)", "defined twice"),
        ("a = Abs(x)", "nothing computes the output"),
        ("y = Nonsense(x)", "Nonsense"),
        ("y = Concat(x, x)", "axis"),
    ],
)
def test_invalid_graphs_are_named(body, cause):
    with pytest.raises(ModelError, match=cause):
        read_model(proto(f"(float[2] x) => (float[2] y) {{ {body} }}"))


def test_text_saved_on_windows_reads_the_same(tmp_path):
    text = onnx.printer.to_text(proto(BRANCHES))
    (tmp_path / "m.onnxtxt").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert to_proto(read_model(tmp_path / "m.onnxtxt")) == to_proto(read_model(proto(BRANCHES)))


@pytest.mark.parametrize("dtype", ["int64", "uint16", "float64", "float16", "bool"])
def test_arrays_keep_their_type_after_a_trip_between_processes(tmp_path, dtype):
    array = pickle.loads(pickle.dumps(np.array([0, 1000]).astype(dtype)))
    write_arrays(tmp_path / "a.npz", {"x": array})
    np.testing.assert_array_equal(read_arrays(tmp_path / "a.npz")["x"], array, strict=True)


def test_large_weights_are_read_apart_and_any_cut_is_noticed(tmp_path):
    arrays = {
        "a": np.arange(40_000, dtype=np.float32),
        "b": np.float32([1]),
        "c": np.arange(200_000).astype(ml_dtypes.int4),
    }
    model = proto("(float[N] x) => (float[N] y, int4[K] c) { s = Add(a, b) y = Add(x, s) }")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in arrays.items())
    content, path = model.SerializeToString(), tmp_path / "m.onnx"
    path.write_bytes(content)
    for name, weight in read_model(path).graph.constants.items():
        np.testing.assert_array_equal(weight.array, arrays[name], strict=True)
    for size in (1, 3, 50, 100_000, len(content) - 40, len(content) - 1):
        path.write_bytes(content[:size])
        with pytest.raises(ModelError):
            read_model(path)
