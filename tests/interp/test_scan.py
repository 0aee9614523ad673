"""Scan and SequenceMap: the interpreter against onnxruntime, and shape analysis against the interpreter."""

from itertools import product

import numpy as np
import pytest
from graphs import graph, proto, run, run_onnxruntime

from graphcert.graph import dims
from graphcert.graph.errors import LimitError, ModelError, RunError, UnsupportedError
from graphcert.ops.analysis import Analyzer

BODY = """body = b (float[?,?] old, float[?,?] p, float[?,?] q) => (float[?,?] new, float[?,?] row) {
    half = Mul(old, k) sum = Add(half, p) new = Sub(sum, q) row = Transpose(new) }"""


def scan(attrs="", shape="T,A,B"):
    return f"""(float[A,B] s, float[{shape}] x, float[T,A,B] z) => (float[?,?] last, float[?,?,?] y) <float k = {{0.5}}>
        {{ last, y = Scan<num_scan_inputs=2, {attrs} {BODY}>(s, x, z) }}"""


def feeds(steps=4, axis=0):
    z = np.arange(steps * 6, dtype=np.float32).reshape(steps, 2, 3)
    return {"s": np.ones((2, 3), np.float32), "x": np.moveaxis(z * z, 0, axis).copy(), "z": z}


@pytest.mark.parametrize(("source", "target", "ways"), list(product((0, 1, -1), (0, 2, -2), product((0, 1), repeat=3))))
def test_every_axis_and_direction(source, target, ways):
    attrs = f"""scan_input_axes=[{source}, 0], scan_output_axes=[{target}],
        scan_input_directions=[{ways[0]}, {ways[1]}], scan_output_directions=[{ways[2]}],"""
    model, given = scan(attrs, {0: "T,A,B", 1: "A,T,B", -1: "A,B,T"}[source]), feeds(axis=source)
    got = run(graph(model), given)
    for x, y in zip(got, run_onnxruntime(proto(model), given)):
        np.testing.assert_array_equal(x, y)
    types = Analyzer().analyze(graph(model)).types
    for name, x in zip(("last", "y"), got):
        bounds = (dims.bounds(dims.substitute(dim, {"T": 4, "A": 2, "B": 3})) for dim in types[name].shape)
        assert all(low <= size <= high for (low, high), size in zip(bounds, x.shape, strict=True))
    assert str(types["y"].shape[target]) == "T"


def test_no_steps_give_the_first_state_and_no_rows():
    last, y = run(graph(scan("scan_output_axes=[1],")), feeds(0))
    assert (last == 1).all() and y.shape == (3, 0, 2)


@pytest.mark.parametrize(
    ("attrs", "changes", "error", "message"),
    [
        ("", {"z": np.zeros((3, 2, 3), np.float32)}, RunError, r"lengths \[4, 3\]"),
        ("", {"s": np.zeros((1, 3), np.float32)}, RunError, "a state changes"),
        ("scan_input_axes=[3, 0],", {}, RunError, "axis 3 is out of range"),
        ("scan_output_directions=[0, 1],", {}, ModelError, "scan_output_directions does not fit"),
        ("sideways=1,", {}, ModelError, "'sideways' of Scan"),
    ],
)
def test_what_does_not_fit_is_refused(attrs, changes, error, message):
    with pytest.raises(error, match=message):
        run(graph(scan(attrs)), feeds() | changes)


def test_steps_count_as_trips():
    with pytest.raises(LimitError, match="3 trips"):
        run(graph(scan()), feeds(), max_trips=3)


def test_opset_8_has_a_batch_axis():
    model = f"""(float[N,2,3] s, float[N,T,2,3] x, int64[N] n) => (float[N,2,3] last, float[N,T,3,2] y)
        <float k = {{0.5}}> {{ last, y = Scan<num_scan_inputs=2, directions=[1, 0], {BODY}>("", s, x, x) }}"""
    x = np.arange(48, dtype=np.float32).reshape(2, 4, 2, 3)
    given = {"s": x[:, 0].copy(), "x": x, "n": np.array([4, 2])}
    for got, want in zip(run(graph(model, 8), given), run_onnxruntime(proto(model, 8), given)):
        np.testing.assert_array_equal(got, want)
    with pytest.raises(UnsupportedError, match="sequence_lens"):
        run(graph(model.replace('""', "n"), 8), given)


def test_a_map_takes_sequences_of_one_length():
    subject = graph("""(seq(float[?]) a, seq(float[?]) b, float k) => (seq(float[?]) y)
        { y = SequenceMap<body = f (float[?] p, float[?] q, float r) => (float[?] s)
            { s = Sum(p, q, r) }>(a, b, k) }""")
    items, k = [np.float32([1]), np.float32([2, 3])], np.float32(10)
    assert [x.tolist() for x in run(subject, {"a": items, "b": items, "k": k})[0]] == [[12], [14, 16]]
    assert run(subject, {"a": [], "b": [], "k": k}) == [[]]
    with pytest.raises(RunError, match=r"lengths \[2, 1\]"):
        run(subject, {"a": items, "b": items[:1], "k": k})
