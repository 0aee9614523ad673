"""If and Loop. Every run is also held to what shape analysis said of it."""

import numpy as np
import pytest
from graphs import graph, run
from stepping import run_by_steps

from graphcert.graph import dims
from graphcert.graph.errors import LimitError, RunError
from graphcert.ops.analysis import Analyzer


def checked(text, **feeds):
    subject, feeds = graph(text), {name: np.asarray(x) for name, x in feeds.items()}
    got, facts = run(subject, feeds), Analyzer().analyze(subject)
    declared = (zip(port.type.shape, feeds[port.name].shape) for port in subject.inputs)
    sizes = {str(dim): size for pairs in declared for dim, size in pairs}
    assert facts.failure is None
    assert all(dims.substitute(need.holds, sizes) != 0 for need in facts.requirements)
    for port, array, stepped in zip(subject.outputs, got, run_by_steps(subject, feeds)):
        np.testing.assert_array_equal(array, stepped, strict=True)
        found = facts.types[port.name]
        assert found.dtype == array.dtype
        assert found.shape is None or len(found.shape) == array.ndim
        for dim, size in zip(found.shape or (), array.shape):
            low, high = dims.bounds(dims.substitute(dim, sizes))
            assert low <= size <= high
    return [array.tolist() for array in got]


def shapes(text):
    subject = graph(text)
    types = Analyzer().analyze(subject).types
    return [types[port.name].shape and list(map(str, types[port.name].shape)) for port in subject.outputs]


CHOICE = """(bool c, int64[N] x) => (int64[N] same, int64[?] other) { n = Neg(x) same, other = If(c) <
    then_branch = t () => (int64[N] a, int64[?] b) { a = Add(x, x) b = Concat<axis=0>(x, n) },
    else_branch = e () => (int64[N] p, int64[?] q) <int64[1] w = {9}> { p = Identity(n) q = Identity(w) }> }"""

SQUEEZE_IF_ONE = """(int64[N,2] x) => (int64[?] y) <int64[1] one = {1}, int64[1] zero = {0}> {
    n = Shape<end=1>(x) c = Equal(n, one) y = If(c) <
    then_branch = t () => (int64[2] a) { a = Squeeze(x, zero) },
    else_branch = e () => (int64[N,2] b) { b = Identity(x) }> }"""

SUMS = """(int64 n, bool go, int64[N] x) => (int64[N] total, int64[?,N] history, int64[?] counts) {
    total, history, counts = Loop(n, go, x) <
    body = b (int64 i, bool c, int64[N] s) => (bool d, int64[N] t, int64[N] row, int64 count) {
        d = Identity(c) t = Add(s, x) row = Identity(s) count = Identity(i) }> }"""

GROWING = """(int64 n, int64[N] x) => (int64[?] y, int64[?] z) { y, z = Loop(n, "", x, x) <
    body = b (int64 i, bool c, int64[?] s, int64[?] behind) => (bool d, int64[?] t, int64[?] u) {
        d = Identity(c) t = Concat<axis=0>(s, x) u = Identity(s) }> }"""


def doubling(count, condition):
    return f"""(int64 n, bool go, int64 x) => (int64 y) <int64 most = {{100}}> {{
        y = Loop({count}, {condition}, x) <body = b (int64 i, bool c, int64 s) => (bool d, int64 t) {{
            t = Add(s, s) d = Less(t, most) }}> }}"""


def test_branches_capture_values_and_have_weights_of_their_own():
    assert checked(CHOICE, c=True, x=[1, 2]) == [[2, 4], [1, 2, -1, -2]]
    assert checked(CHOICE, c=False, x=[1, 2]) == [[-1, -2], [9]]


def test_a_dim_on_which_the_branches_agree_is_kept():
    assert shapes(CHOICE)[0] == ["N"]


def test_the_branch_not_taken_need_not_be_able_to_run():
    assert checked(SQUEEZE_IF_ONE, x=[[1, 2]]) == [[1, 2]]
    assert checked(SQUEEZE_IF_ONE, x=[[1, 2], [3, 4]]) == [[[1, 2], [3, 4]]]


@pytest.mark.parametrize("size", range(1, 6))
@pytest.mark.parametrize("test", ["Equal", "Less", "Greater"])
@pytest.mark.parametrize("bound", [1, 2, 3])
def test_what_a_branch_assumes_of_a_size_does_not_leak(size, test, bound):
    text = f"""(int64[N] x) => (int64[?] y, int64[?] z) <int64[1] k = {{{bound}}}> {{
        n = Shape(x) c = {test}(n, k) y, z = If(c) <
        then_branch = t () => (int64[?] a, int64[?] b) {{ a = Identity(x) b = Tile(x, n) }},
        else_branch = e () => (int64[?] p, int64[?] q) {{ p = Tile(x, k) q = Identity(x) }}> }}"""
    checked(text, x=np.arange(size))


def test_a_condition_is_one_element():
    with pytest.raises(RunError, match=r"If .* must be one bool"):
        run(graph(CHOICE), {"c": np.array([True, False]), "x": np.arange(2)})


def test_a_loop_carries_captures_and_stacks():
    assert checked(SUMS, n=3, go=True, x=[1, 2]) == [[4, 8], [[1, 2], [2, 4], [3, 6]], [0, 1, 2]]
    assert shapes(SUMS)[0] == ["N"]


@pytest.mark.parametrize(("n", "go"), [(0, True), (-1, True), (3, False)])
def test_no_trips(n, go):
    assert checked(SUMS, n=n, go=go, x=[1, 2]) == [[1, 2], [], []]
    assert run(graph(SUMS), {"n": n, "go": go, "x": np.array([1, 2])})[1].shape == (0, 2)


@pytest.mark.parametrize("n", range(4))
def test_a_carried_value_may_change_its_shape(n):
    assert checked(GROWING, n=n, x=[7]) == [[7] * (n + 1), [7] * max(n, 1)]


@pytest.mark.parametrize(("count", "n", "want"), [('""', 0, 128), ("n", 3, 8), ("n", 50, 128)])
def test_a_loop_ends_by_its_count_or_its_condition(count, n, want):
    assert checked(doubling(count, "go"), n=n, go=True, x=1) == [want]


def test_without_a_condition_that_of_the_body_still_ends_the_loop():
    assert (
        checked(doubling("n", '""'), n=10, go=True, x=1) == checked(doubling("n", "go"), n=10, go=True, x=1) != [1024]
    )


def test_an_endless_loop_meets_the_trip_limit():
    with pytest.raises(LimitError, match="200 trips"):
        run(graph(doubling('""', "go")), {"n": 0, "go": True, "x": 0}, max_trips=200)


NESTED = """(int64 n, int64 x) => (int64 y) { y = Loop(n, "", x) <
    body = outer (int64 i, bool c, int64 s) => (bool d, int64 t) { d = Identity(c) t = Loop(n, "", s) <
        body = inner (int64 j, bool e, int64 u) => (bool f, int64 v) {
            f = Identity(e) p = Mul(i, j) q = Mul(p, x) v = Add(u, q) }> }> }"""


def test_nested_loops_capture_from_every_level_and_share_the_limit():
    assert checked(NESTED, n=4, x=2) == [2 + 2 * 6 * 6]
    with pytest.raises(LimitError):
        run(graph(NESTED), {"n": 4, "x": 2}, max_trips=19)


def test_a_scan_output_keeps_its_shape():
    text = """(int64 n) => (int64[?,?] y) <int64 zero = {0}, int64 one = {1}> { y = Loop(n, "") <
        body = b (int64 i, bool c) => (bool d, int64[?] row) { d = Identity(c) row = Range(zero, i, one) }> }"""
    assert checked(text, n=1) == [[[]]]
    with pytest.raises(RunError, match="same shape on every trip"):
        run(graph(text), {"n": 2})


def test_a_trip_with_new_shapes_counts_for_more():
    text = """(int64 n, float[1] x) => (float[?] y) { y = Loop(n, "", x) <
        body = b (int64 i, bool c, float[?] v) => (bool d, float[?] w) { d = Identity(c) w = %s }> }"""
    feeds = {"n": 15, "x": np.float32([1])}
    assert run(graph(text % "Neg(v)"), feeds, max_trips=100)[0].tolist() == [-1]
    with pytest.raises(LimitError, match="100 trips"):
        run(graph(text % "Concat<axis=0>(v, x)"), feeds, max_trips=100)


FIBONACCI = """(int64 n, int64 x) => (int64[?] y, int64 size) <int64 one = {-1}, int64 two = {-2}, int64 zero = {0}> {
    start = SequenceConstruct(x, x)
    all = Loop(n, "", start) <body = b (int64 i, bool c, seq(int64) v) => (bool d, seq(int64) w) {
        d = Identity(c) p = SequenceAt(v, one) q = SequenceAt(v, two) s = Add(p, q) w = SequenceInsert(v, s) }>
    rest = SequenceErase(all, zero) size = SequenceLength(rest) y = ConcatFromSequence<axis=0, new_axis=1>(rest) }"""


def test_a_long_sequence_is_not_planned_again_on_each_trip(monkeypatch):
    want = [1, 2]
    while len(want) < 81:
        want.append(want[-1] + want[-2])
    y, size = run(graph(FIBONACCI), {"n": 80, "x": 1}, max_trips=300)
    assert (y.tolist(), size) == (want, 81)
    monkeypatch.setattr("graphcert.ops.standard.sequences.MAX_MEMBERS", 50)
    with pytest.raises(LimitError, match="limit of 50 tensors"):
        run(graph(FIBONACCI), {"n": 80, "x": 1})
