"""Inputs in the forms that users have them."""

import contextlib
import io
import os
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import command
from graphs import proto
from onnx.numpy_helper import from_array, from_list, from_optional

import graphcert

MODEL = "(float[N,3] x, float k, int64[M] i) => (float[M,3] y) <float k = {2}> { t = Mul(x, k) y = Gather(t, i) }"
X, INDEX = np.arange(6, dtype=np.float32).reshape(2, 3), np.array([1, 0, 1])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(proto(MODEL), "m.onnx")


def data_set(*messages):
    Path("test_data_set_0").mkdir()
    for position, message in enumerate(messages):
        content = message if isinstance(message, bytes) else message.SerializeToString()
        Path(f"test_data_set_0/input_{position}.pb").write_bytes(content)
    Path("test_data_set_0/output_0.pb").write_bytes(from_array(X, "y").SerializeToString())
    return "test_data_set_0"


def outputs(inputs, model="m.onnx"):
    return [y.tolist() for y in graphcert.Session(model).run(None, inputs)]


@pytest.mark.parametrize(
    ("tensors", "factor"),
    [
        ([(X, ""), (INDEX, "")], 2),
        ([(INDEX, "i"), (X, "x")], 2),
        ([(X.astype("f8"), ""), (INDEX.astype("i4"), ""), (np.float32(5), "k")], 5),
    ],
)
def test_a_data_set_is_matched_by_name_or_else_by_position(tensors, factor):
    assert outputs(data_set(*(from_array(*tensor) for tensor in tensors))) == [(X * factor)[INDEX].tolist()]


def test_the_eleventh_file_is_the_eleventh_input():
    names = [f"x{i}" for i in range(12)]
    model = proto(f"({', '.join(f'int64[1] {n}' for n in names)}) => (y) {{ y = Concat<axis=0>({', '.join(names)}) }}")
    assert outputs(data_set(*(from_array(np.array([i])) for i in range(12))), model) == [list(range(12))]


SEQUENCE = "(int64 i, seq(float[2,3]) s) => (float[2,3] y) { y = SequenceAt(s, i) }"


@pytest.mark.parametrize("named", [False, True])
def test_a_sequence_in_a_data_set(named):
    messages = from_array(np.array(1), "i" * named), from_list([X, -X], "s" * named)
    assert outputs(data_set(*messages[:: -1 if named else 1]), proto(SEQUENCE)) == [(-X).tolist()]


def test_a_sequence_in_an_archive():
    np.savez("in.npz", **{"i": 1, "s.0": X, "s.1": -X})
    assert outputs("in.npz", proto(SEQUENCE)) == [(-X).tolist()]


@pytest.mark.parametrize("value", [None, X])
def test_an_optional_in_a_data_set(value):
    model = proto("(optional(float[2,3]) x) => (bool y) { y = OptionalHasElement(x) }")
    assert outputs(data_set(from_optional(value)), model) == [value is not None]


@pytest.mark.parametrize(
    "words",
    [
        "run m.onnx --output out.npz",
        "optimize m.onnx out.onnx",
        "verify m.onnx m.onnx",
        "fp16 m.onnx",
        "reduce m.onnx --target graphcert",
    ],
)
def test_every_command_reads_a_data_set(capsys, words):
    inputs = data_set(from_array(X), from_array(INDEX))
    assert command(capsys, *words.split(), "--inputs", inputs)[0] == 0
    Path(inputs, "input_1.pb").unlink()
    assert command(capsys, *words.split(), "--inputs", inputs)[::2] == (2, "error: the input 'i' is missing\n")


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([], "has no input_0.pb"),
        ([from_array(X), from_array(INDEX), from_array(X)], "input_2.pb has no name"),
        ([from_array(X), from_array(X, "x")], "'x' a second time"),
        ([from_array(X, "z"), from_array(INDEX)], "no input 'z'"),
        ([from_array(X).SerializeToString()[:-3]], "input_0.pb is truncated"),
        ([b"version https://git-lfs.github.com/spec/v1\n"], "Git LFS"),
    ],
)
def test_a_bad_data_set_is_named(messages, cause):
    with pytest.raises(graphcert.GraphcertError, match=cause):
        outputs(data_set(*messages))


def test_the_folder_above_a_data_set_points_to_it():
    data_set(from_array(X), from_array(INDEX))
    with pytest.raises(graphcert.GraphcertError, match="give test_data_set_0"):
        outputs(".")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("types", [("f4", "i8"), (">f4", ">i8"), (">f8", ">i4"), ("f2", "u1")])
def test_any_order_width_and_compression(save, types):
    save("in.npz", x=np.asfortranarray(X.astype(types[0])), i=INDEX.astype(types[1]))
    assert outputs("in.npz") == [(X * 2)[INDEX].tolist()]


def test_a_bare_array_serves_a_model_of_one_input():
    np.save("x.npy", X)
    Path("x.pb").write_bytes(from_array(X).SerializeToString())
    model = proto("(float[N,3] x) => (float[N,3] y) { y = Neg(x) }")
    assert outputs("x.npy", model) == outputs("x.pb", model) == [(-X).tolist()]
    with pytest.raises(graphcert.GraphcertError, match="holds one array, but the model takes 'x', 'i'"):
        outputs("x.npy")


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize("name", ["in.npz", "in.npy"])
def test_nothing_is_unpickled(name):
    np.savez("in.npz", x=np.array([Trap()]))
    np.save("in.npy", np.array([Trap()]))
    with pytest.raises(graphcert.GraphcertError, match="allow_pickle"):
        outputs(name, proto("(float[N] x) => (float[N] y) { y = Neg(x) }"))
    assert not Path("unpickled").exists()


def test_a_pointer_in_the_place_of_an_archive():
    Path("in.npz").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(graphcert.GraphcertError, match=r"in\.npz is only a Git LFS pointer"):
        outputs("in.npz")


def test_an_archive_that_unpacks_past_the_limit_is_not_opened():
    with zipfile.ZipFile("in.npz", "w") as archive:
        archive.writestr("x.npy", b"")
        archive.infolist()[0].file_size = 1 << 40
    with pytest.raises(graphcert.GraphcertError, match="unpacks to more than"):
        outputs("in.npz")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_archive_is_refused_or_gives_the_same_arrays(save):
    save(whole := io.BytesIO(), x=X, i=INDEX)
    session = graphcert.Session("m.onnx")
    for at in range(len(whole.getvalue())):
        content = bytearray(whole.getvalue())
        content[at] ^= 1 << at % 8
        Path("in.npz").write_bytes(content)
        with contextlib.suppress(graphcert.GraphcertError):
            np.testing.assert_array_equal(session.run(None, "in.npz")[0], (X * 2)[INDEX])


LISTED = """(seq(float[2,3]) s, optional(float[2,3]) o) => (float[2,3] y, bool has)
    <int64 i = {{1}}, float one = {{1}}> {{
    a = SequenceAt(s, i) c = Identity(a) b = Div(c, one) y = {}(b, b) has = OptionalHasElement(o) }}"""


def test_a_sample_may_hold_a_sequence_and_an_empty_optional(capsys):
    inputs = data_set(from_list([X, X * 100]), from_optional(None))
    for op in ("Mul", "Add"):
        onnx.save(proto(LISTED.format(op)), f"{op}.onnx")
    assert graphcert.optimize("Mul.onnx", inputs=inputs).certificate.whole_graph.kind == "tested"
    assert graphcert.check_fp16("Mul.onnx", inputs=inputs).verdict == "overflow"
    assert graphcert.check_fp16("Add.onnx", inputs=inputs).verdict == "none_found"
    assert graphcert.verify_rewrite("Mul.onnx", "Add.onnx", inputs=inputs, lossy=True).verdict == "different"
    words = ["verify", "Mul.onnx", "Add.onnx", "--inputs", inputs, "--counterexample", "c.npz", "--html", "c.html"]
    assert command(capsys, *words)[0] == 1
    assert outputs("c.npz", "Add.onnx") == [(X * 200).tolist(), False]
