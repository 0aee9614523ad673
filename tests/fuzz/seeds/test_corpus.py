import numpy as np
import onnx
import pytest
from graphs import proto

from graphcert.fuzz.seeds import corpus
from graphcert.fuzz.seeds.corpus import corpus_seeds
from graphcert.graph.errors import InputError

TEXT = '<ir_version: 10, opset_import: ["" : 18]>\r\ng (float[N] x) => (float[N] y) { y = %s(x) }'


def loaded(*paths):
    models = list(map(onnx.load_model_from_string, corpus_seeds(paths)))
    for model in models:
        onnx.checker.check_model(model, full_check=True)
    return models


def ops(model):
    return [node.op_type for node in model.graph.node]


def weighted(model, **shapes):
    weights = (onnx.numpy_helper.from_array(np.ones(shape, np.float32), name) for name, shape in shapes.items())
    model.graph.initializer.extend(weights)
    return model


def layers(count, first, last):
    body = " ".join(f"a{i} = MatMul(v{i}, w) b{i} = Tanh(a{i}) v{i + 1} = Add(b{i}, v{i})" for i in range(count))
    return f"v0 = {first} {body} y = {last}(v{count})"


def test_a_folder_is_searched_and_other_files_are_ignored(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "a.onnxtxt").write_text(TEXT % "Relu", encoding="utf-8-sig")
    (tmp_path / "copy.onnxtxt").write_text(TEXT % "Relu")
    (tmp_path / "vocab.txt").write_text("the")
    (tmp_path / "broken.onnx").write_text("no model")
    model = weighted(proto("(float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }"), w=(64, 64))
    onnx.save(model, tmp_path / "deep" / "b.ONNX", save_as_external_data=True, location="b.data")
    relu, product = loaded(tmp_path)
    assert ops(relu) == ["Relu"] and onnx.numpy_helper.to_array(product.graph.initializer[0]).sum() == 64 * 64


@pytest.mark.parametrize(
    ("name", "message"),
    [("missing", "cannot read"), ("bad/m.onnx", "not an ONNX"), ("empty", "has no .onnx"), ("bad", "m.onnx: not an")],
)
def test_bad_paths_are_refused(tmp_path, name, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad").mkdir()
    (tmp_path / "bad" / "m.onnx").write_text("no model")
    with pytest.raises(InputError, match=message):
        corpus_seeds([tmp_path / name])


def test_a_large_model_gives_its_ends_with_small_weights(tmp_path):
    model = proto(f"(int64[S] ids) => (float[S,512] y) {{ {layers(700, 'Gather(table, ids)', 'Softmax')} }}")
    onnx.save(weighted(model, table=(5003, 512), w=(512, 512)), tmp_path / "m.onnx")
    first, last = loaded(tmp_path / "m.onnx")
    assert ops(first)[:4] == ["Gather", "MatMul", "Tanh", "Add"] and ops(last)[-1] == "Softmax"
    assert all(len(ops(piece)) < 200 and piece.ByteSize() < corpus.MAX_BYTES for piece in (first, last))


def test_a_weight_that_cannot_be_narrowed_goes_with_its_node(tmp_path):
    model = proto("(float[N,999] x) => (float[N,999] y) { a = Exp(x) b = MatMul(a, w) y = Add(b, c) }")
    onnx.save(weighted(model, w=(999, 999), c=(999,)), tmp_path / "m.onnx")
    assert list(map(ops, loaded(tmp_path / "m.onnx"))) == [["Exp", "Add"]]


def test_each_branch_of_a_large_if_is_opened(tmp_path):
    model = proto(f"""(float[N,4] x, bool c) => (float[N,4] z) {{ z = If(c) <
      then_branch = a () => (float[N,4] y) {{ {layers(200, "Neg(x)", "Sin")} }},
      else_branch = b () => (float[N,4] y) {{ {layers(200, "Abs(x)", "Cos")} }}> }}""")
    onnx.save(weighted(model, w=(4, 4)), tmp_path / "m.onnx")
    found = {op for piece in loaded(tmp_path / "m.onnx") for op in ops(piece)}
    assert found == {"Neg", "Sin", "Abs", "Cos", "MatMul", "Tanh", "Add"}


def test_the_total_is_bounded(tmp_path, monkeypatch):
    for op in ("Abs", "Cos", "Exp", "Neg"):
        (tmp_path / f"{op}.onnxtxt").write_text(TEXT % op)
    monkeypatch.setattr(corpus, "MAX_TOTAL_BYTES", 2 * len(corpus_seeds([tmp_path])[0]))
    assert list(map(ops, loaded(tmp_path))) == [["Abs"], ["Cos"]]
