"""When a tape is made, reused or split."""

import numpy as np
import pytest
from graphs import graph, proto, run

import graphcert
from graphcert.graph.errors import ModelError
from graphcert.graph.ir import Node
from graphcert.interp import interpreter, segment
from graphcert.interp.interpreter import Interpreter, Run
from graphcert.interp.values import Mode, hold


@pytest.fixture
def lowered(monkeypatch):
    """The first node and the end of each segment that gets lowered."""
    spans = []

    def lower(stretch, **settings):
        found = segment.lower(stretch, **settings)
        spans.append((stretch.start, found.head.end))
        return found

    monkeypatch.setattr(interpreter, "lower", lower)
    return spans


def runner(text):
    subject, machine = graph(text), Interpreter(Mode.STRICT)

    def call(**feeds):
        return machine.run(subject, {name: hold(np.asarray(x)) for name, x in feeds.items()}, Run())[0].array

    return call


def test_a_tape_serves_all_inputs_of_one_shape(lowered):
    call = runner("(int64[N] x) => (int64[N] y) { n = Neg(x) y = Add(n, n) }")
    results = [call(x=x) for x in ([1, 2], [3, 4], [5], [6, 7])]
    assert [y.tolist() for y in results] == [[-2, -4], [-6, -8], [-10], [-12, -14]]
    assert lowered == [(0, 2), (0, 2)]


def test_shape_arithmetic_does_not_split_a_tape(lowered):
    call = runner("(int64[N] x) => (int64[?] y) { s = Shape(x) d = Add(s, s) t = Tile(x, d) y = Neg(t) }")
    assert call(x=[1, 2]).tolist() == [-1, -2] * 4
    assert lowered == [(0, 4)]


def test_a_tape_splits_at_a_shape_that_depends_on_data(lowered):
    call = runner("(int64[N] x) => (int64[?] y) { n = ReduceMax(x) t = Tile(x, n) y = Neg(t) }")
    assert [call(x=x).tolist() for x in ([1, 2], [2, 0], [1, 1])] == [[-1, -2] * 2, [-2, 0] * 2, [-1, -1]]
    assert lowered == [(0, 1), (1, 3), (1, 3)]


def test_a_tape_splits_at_a_direct_op(lowered):
    call = runner("(int64[N] x) => (int64[1,?] y) { n = Neg(x) i = NonZero(n) y = Neg(i) }")
    assert [call(x=x).tolist() for x in ([0, 5, 6], [0, 0, 0], [1, 0, 1])] == [[[-1, -2]], [[]], [[0, -2]]]
    assert lowered == [(0, 1), (2, 3), (2, 3)]


def test_a_default_gives_way_to_a_feed():
    call = runner("(int64[N] x, int64[1] n) => (int64[?] y) <int64[1] n = {2}> { y = Tile(x, n) }")
    assert [call(x=[7]).tolist(), call(x=[7], n=[3]).tolist(), call(x=[7]).tolist()] == [[7] * 2, [7] * 3, [7] * 2]


def test_a_counter_does_not_get_a_tape_for_each_trip(lowered):
    call = runner("""(int64 n) => (int64 y) <int64 zero = {0}, int64 one = {1}> {
        y = Loop(n, "", zero) <body = b (int64 i, bool c, int64 k) => (bool d, int64 l) {
            d = Identity(c) l = Add(k, one) }> }""")
    assert call(n=50) == 50
    assert len(lowered) == 1


def test_outputs_may_be_inputs_weights_or_each_other():
    subject = graph("""(float[2] x) => (float[2] x, float[2] w, float[2] y, float[1,2] z, float[2] v)
        <float[2] w = {5, 6}, int64[1] first = {0}> { y = Neg(x) z = Unsqueeze(y, first) v = Identity(w) }""")
    got = run(subject, {"x": np.array([1, 2], "f")})
    assert [x.tolist() for x in got] == [[1, 2], [5, 6], [-1, -2], [[-1, -2]], [5, 6]]


def test_strided_and_misaligned_inputs_are_read_correctly():
    subject = graph("(float[N] x) => (float[N] y) { y = Neg(x) }")
    misaligned = np.frombuffer(b"\0" + np.arange(4, dtype="f").tobytes(), "f", offset=1)
    for x in (np.arange(8, dtype="f")[::-2], misaligned, np.broadcast_to(np.float32(3), 4)):
        np.testing.assert_array_equal(run(subject, {"x": x})[0], -x)


def test_a_long_chain_needs_no_deep_recursion():
    body = " ".join(f"v{i + 1} = Add(v{i}, v0)" for i in range(3000))
    assert run(graph(f"(int32[1] v0) => (int32[1] v3000) {{ {body} }}"), {"v0": np.ones(1, np.int32)}) == [3001]


def test_the_results_of_a_session_share_no_memory():
    text = """(float[N] x) => (float[N] a, float[N] b, float[N,1] c, float[N] d) <int64[1] one = {1}> {
        a = Neg(x) b = Identity(a) c = Unsqueeze(a, one) d = Identity(x) }"""
    session, x = graphcert.Session(proto(text)), np.ones(3, np.float32)
    arrays = [x, *session.run(["a", "a", "b", "c", "d"], {"x": x}), *session.run(None, {"x": x})]
    assert not any(np.shares_memory(p, q) for i, p in enumerate(arrays) for q in arrays[:i])


def test_a_node_that_was_built_with_too_few_operands_is_refused():
    with pytest.raises(ModelError, match="needs 2 or more inputs"):
        Interpreter(Mode.STRICT).step(Node("Mul", ("x",), ("y",), 18), [hold(np.ones(3))], Run())
