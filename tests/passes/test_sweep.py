"""The engine's corner cases: outputs, nodes with several results, and subgraphs."""

import pytest
from graphs import fired, optimized
from outcomes import becomes


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = Identity(x) b = Identity(x) c = Identity(x)", "Identity Identity Identity"),
        ("n = Neg(x) a = Neg(n) b = Neg(n) c = Cast<to=1>(x)", "Identity Identity Identity"),
        ("a = Exp(x) b = Exp(x) c = Exp(x)", "Exp Identity Identity"),
        ("e = Exp(x) a = Identity(e) b = Identity(e) c = Neg(e)", "Exp Identity Neg"),
        ("e = Exp(x) c = Neg(e) a = Identity(e) b = Neg(a)", "Exp Neg Identity"),
    ],
)
def test_outputs_that_equal_an_input_or_each_other(body, expected):
    becomes(f"(float[N] x) => (float[N] a, float[N] b, float[N] c) {{ {body} }}", expected)


def test_an_input_that_is_itself_an_output():
    becomes("(float[N] x) => (float[N] x, float[N] y) { a = Identity(x) y = Abs(a) }", "Abs")


def test_outputs_that_are_equal_constants():
    text = """(float[N,2] x) => (float[2] w, float[2] a, float[2] b, float[N,2] y) <float[2] w = {1, 2}>
        { a = Identity(w) b = Abs(w) y = Mul(x, b) }"""
    becomes(text, "Mul")


@pytest.mark.parametrize(
    ("outputs", "body", "expected"),
    [
        ("float[N,2] y", "a, b = Split<axis=1, num_outputs=2>(x) y = Abs(b)", "Split Abs"),
        (
            "float[N,2] a, float[N,2] d",
            "a, b = Split<axis=1, num_outputs=2>(x) c, d = Split<axis=1, num_outputs=2>(x)",
            "Split",
        ),
        ("float[N,4] y", "d, mask = Dropout(x) y = Abs(d)", "Abs"),
        ("float[N,4] y, bool[N,4] mask", "y, mask = Dropout(x)", "Dropout"),
        ("float[2] q", "p, q = Split<num_outputs=2>(w)", ""),
        ("float[2] p, float[2] q", "p, q = Split<num_outputs=2>(w)", ""),
    ],
)
def test_nodes_with_several_results(outputs, body, expected):
    becomes(f"(float[N,4] x) => ({outputs}) <float[4] w = {{1, 2, 1, 2}}> {{ {body} }}", expected)


def test_a_node_whose_first_result_is_left_out():
    text = """(float[3,2,1] x, float[1,1,1] w, float[1,1,1] r) => (float[1,2,1] h) <float[1,2] b = {0, 0}>
        { "", h = RNN<hidden_size=1>(x, w, r, b) }"""
    (node,) = becomes(text, "RNN").graph.node
    assert (list(node.input), node.output[1]) == (["x", "w", "r"], "h")


@pytest.mark.parametrize(
    ("branch", "expected"),
    [
        ("p = Identity(x) q = Identity(x)", "Identity Identity"),
        ("p = Exp(x) q = Identity(p)", "Exp Identity"),
        ("p = Constant<value=float[2] {1, 2}>() q = Identity(p)", ""),
    ],
)
def test_an_inlined_branch_that_returns_one_value_twice(branch, expected):
    text = f"""(float[2] x) => (float[2] a, float[2] b) <bool c = {{1}}> {{ a, b = If(c) <
        then_branch = t () => (float[2] p, float[2] q) {{ {branch} }},
        else_branch = e () => (float[2] r, float[2] s) {{ r = Neg(x) s = Abs(x) }}> }}"""
    becomes(text, expected)


def test_rules_fire_in_both_branches_with_outer_constants_and_shapes():
    text = """(float[N,4] x, bool c) => (float[N,4] y) <float one = {1}, int64[1] last = {1}> { y = If(c) <
        then_branch = t () => (float[N,4] p) { s = Shape(x) r = Reshape(x, s) m = Mul(r, one) p = Exp(m) },
        else_branch = e () => (float[N,4] q) { u = Unsqueeze(x, last) q = Squeeze(u, last) }> }"""
    assert not becomes(text, "If Exp Identity").graph.initializer


def test_rules_fire_in_a_loop_body():
    text = """(float[N,2] x, float[2,2] w, float[2] b) => (float[N,2] y, float[?,N,2] all) <int64 trips = {3}>
        { y, all = Loop(trips, "", x) <body = step (int64 i, bool go, float[N,2] h)
            => (bool on, float[N,2] next, float[N,2] each)
            { on = Identity(go) p = MatMul(h, w) s = Add(p, b) t = Transpose(s) next = Transpose(t)
              each = Identity(s) }> }"""
    becomes(text, "Loop Identity Gemm Identity")


def test_a_carried_value_that_grows_has_no_fixed_shape():
    text = """(float[2] x) => (float[?] y, int64[?,1] sizes) <int64 trips = {3}>
        { y, sizes = Loop(trips, "", x) <body = step (int64 i, bool go, float[?] h)
            => (bool on, float[?] next, int64[1] size)
            { on = Identity(go) size = Shape(h) next = Concat<axis=0>(h, x) }> }"""
    becomes(text, "Loop Identity Shape Concat")


def test_a_rewrite_that_reads_a_sequence_is_checked():
    text = """(int64[3] x) => (int64 y) <int64 first = {0}>
        { parts = SplitToSequence<keepdims=0>(x) y = SequenceAt(parts, first) }"""
    becomes(text, "Gather")


def test_a_rule_does_not_apply_where_its_op_does_not_take_the_type():
    text = """(float8e4m3fn[2,3] x) => (float[3,2] y) { c = Cast<to=1>(x) e = Exp(c) y = Transpose(e) }"""
    assert not fired(optimized(text, 19))
