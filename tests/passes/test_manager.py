"""Wrong rules are planted, and must be caught, named and rolled back."""

import numpy as np
import onnx
import pytest
from graphs import fired, ops, optimized, proto

import graphcert
from graphcert import build, rule
from graphcert.graph.window import Evidence
from graphcert.verify.rewrites.window_check import WindowChecker


@rule("Sqrt(Mul(x, x))")
def root_of_square(x):
    return x


@rule("Slice(x, ...)")
def long_slice_dropped(root, x):
    return x if root.attr("ends")[0] >= 100 else None


@rule("Reshape(x, target)")
def flattens_with_minus_one(x, target):
    return None if target.is_constant else build("Reshape", x, [0, -1])


@rule("Mul(Div(x, n), x)")
def squares_first(x, n):
    return x * x / n


@rule("Less(a, b)")
def less_or_equal(a, b):
    return build("LessOrEqual", a, b)


@rule("Relu(x)")
def needs_a_newer_opset(x):
    return graphcert.Value(x.scope, x.scope.draft("Gelu", (x.name,), 1, {}).outputs[0])  # `build` would decline.


@rule("Relu(x)")
def raises(x):
    return x.args[5] if x.op else 1 / 0


@rule("Abs(x)")
def never_ends(x):
    return build("Abs", build("Neg", x))


WRONG = [
    (root_of_square, "value", "(float[N] x) => (float[N] y) { s = Mul(x, x) [culprit] y = Sqrt(s) }"),
    (
        long_slice_dropped,
        "shape",
        "(float[N] x) => (float[?] y) <int64[1] a = {0}, int64[1] b = {512}> { [culprit] y = Slice(x, a, b) }",
    ),
    (
        flattens_with_minus_one,
        "failure",
        """(float[N,S,4] x) => (float[N,?] y) <int64[1] four = {4}> { n = Shape<end=1>(x) s = Shape<start=1, end=2>(x)
            m = Mul(s, four) t = Concat<axis=0>(n, m) [culprit] y = Reshape<allowzero=1>(x, t) }""",
    ),
    (
        squares_first,
        "overflow",
        "(float16[N] x) => (float16[N] y) <float16 n = {27648}> { d = Div(x, n) [culprit] y = Mul(d, x) }",
    ),
    (less_or_equal, "value", "(float[N] x) => (bool[N] y) <float k = {0.3}> { [culprit] y = Less(x, k) }"),
    (needs_a_newer_opset, "failure", "(float[N] x) => (float[N] y) { [culprit] y = Relu(x) }"),
    (raises, "crash", "(float[N] x) => (float[N] y) { [culprit] y = Relu(x) }"),
    (never_ends, "crash", "(float[N] x) => (float[N] y) { [culprit] y = Abs(x) }"),
]


@pytest.mark.parametrize(("wrong", "kind", "text"), WRONG, ids=[case[0].name for case in WRONG])
def test_a_wrong_rule_is_caught_named_and_rolled_back(wrong, kind, text):
    result = graphcert.optimize(proto(text), passes=[], rules=[wrong])
    (found,) = result.certificate.rejected
    assert (found.pass_name, found.rules, found.node, found.kind) == ("custom", (wrong.name,), "culprit", kind)
    assert ops(result.model) == ops(proto(text))
    assert result.certificate.rewrites == ()


def test_the_other_rules_of_a_rolled_back_pass_still_apply():
    @rule("Neg(Neg(x))")
    def two_signs(x):
        return x

    text = "(float[N] x) => (float[N] y) { a = Neg(x) b = Neg(a) s = Mul(b, b) y = Sqrt(s) }"
    result = graphcert.optimize(proto(text), passes=[], rules=[two_signs, root_of_square])
    assert (ops(result.model), fired(result)) == (["Mul", "Sqrt"], {"two_signs"})


def test_the_whole_graph_run_catches_what_a_window_check_lets_through(monkeypatch):
    monkeypatch.setattr(WindowChecker, "check", lambda self, window: Evidence("tested", "blindly"))
    result = graphcert.optimize(proto(WRONG[0][2]), rules=[root_of_square])
    assert [(found.rules, found.kind) for found in result.certificate.rejected] == [(("root_of_square",), "value")]
    assert ops(result.model) == ["Mul", "Sqrt"]


def test_a_wrong_rule_is_caught_inside_a_branch_that_trials_never_take():
    text = """(float[N] x) => (float[N] y) <int64 rare = {77777}> { n = Size(x) c = Equal(n, rare) y = If(c) <
        then_branch = a () => (float[N] p) { s = Mul(x, x) p = Sqrt(s) },
        else_branch = b () => (float[N] q) { q = Neg(x) }> }"""
    result = graphcert.optimize(proto(text), rules=[root_of_square])
    assert [found.rules for found in result.certificate.rejected] == [("root_of_square",)]


def test_an_op_that_cannot_be_run_is_kept_and_reported():
    text = """(float[N,4] x) => (float[N,4] y) <float a = {4}>
        { r = Sqrt(a) m = Mul(x, r) [mystery] u = custom.Thing(m) i = Identity(u) y = Abs(i) }"""
    result = optimized(text)
    assert ops(result.model) == ["Mul", "Thing", "Abs"]
    assert list(result.certificate.not_run) == ["mystery"]
    assert result.certificate.whole_graph.kind == "tested"


def test_a_rewrite_that_cannot_be_checked_is_not_made():
    text = "(float[N] x) => (float[N] y) { u = custom.Thing(x) s = Mul(u, u) y = Sqrt(s) }"
    result = graphcert.optimize(proto(text), rules=[root_of_square])
    assert ops(result.model) == ["Thing", "Mul", "Sqrt"]
    assert [(found.rule, found.evidence) for found in result.certificate.declined] == [("root_of_square", "unchecked")]


def test_an_input_that_sizes_the_output_cannot_exhaust_memory():
    text = """(float[1] scale) => (float[?] y) <float big = {1e15}>
        { a = Abs(scale) b = Mul(a, big) n = Cast<to=7>(b) i = Identity(n) y = ConstantOfShape(i) }"""
    result = optimized(text)
    assert "Identity" not in ops(result.model)


def test_a_sample_on_which_the_model_fails_is_an_error():
    text = "(int64[N] i) => (float[N] y) <float[2] t = {1, 2}> { y = Gather(t, i) }"
    with pytest.raises(graphcert.GraphcertError, match="index 2 is out of range"):
        graphcert.optimize(proto(text), inputs=[{"i": np.array([2])}])


def test_a_window_is_tried_on_both_sides_of_a_minimum_at_its_edge():
    @rule("ReduceSum(Concat(a, b), ...)")
    def halves_are_as_long(a, b):
        return build("ReduceSum", a + b)

    text = """(float[N] x) => (float[1] y) <int64[1] a = {0}, int64[1] b = {512}>
        { s = Slice(x, a, b) c = Concat<axis=0>(x, s) y = ReduceSum(c) }"""
    (found,) = graphcert.optimize(proto(text), passes=[], rules=[halves_are_as_long]).certificate.rejected
    assert (found.kind, "N=51" in found.message) == ("failure", True)


def test_a_constant_branch_is_taken_though_it_cannot_be_run():
    text = """(float[N] x) => (float[N] y) <bool c = {1}> { y = If(c) <
        then_branch = a () => (float[N] p) { p = custom.Thing(x) },
        else_branch = b () => (float[N] q) { q = Neg(x) }> }"""
    assert ops(optimized(text).model)[0] == "Thing"


@pytest.mark.parametrize("opset", [18, 20])
def test_a_rule_does_not_fire_where_the_opset_lacks_what_it_builds(opset):
    @rule("Mul(Mul(x, 0.5), Add(Erf(Div(x, _)), 1))")
    def own_gelu(x):
        return build("Gelu", x)

    text = """(float[N] x) => (float[N] y) <float half = {0.5}, float root = {1.4142135}, float one = {1}>
        { h = Mul(x, half) d = Div(x, root) e = Erf(d) a = Add(e, one) y = Mul(h, a) }"""
    assert ("own_gelu" in fired(optimized(text, opset, passes=[], rules=[own_gelu]))) == (opset == 20)


def test_a_rule_may_negate_a_value():
    @rule("Sub(Neg(a), b)")
    def negated_sum(a, b):
        return -(a + b)

    text = "(float[N] a, float[N] b) => (float[N] y) { n = Neg(a) y = Sub(n, b) }"
    assert ops(optimized(text, passes=[], rules=[negated_sum]).model) == ["Add", "Neg"]


def test_a_window_is_not_vouched_for_by_one_with_other_weights():
    @graphcert.rule("Min((inner := Min(x, k)), top)")
    def drop_the_cap(inner, x, k, top):
        return inner

    model = proto("""(float[N,99] x, float[N,99] v) => (float[N,99] y, float[N,99] z) <float top = {50}>
        { a = Min(x, low) y = Min(a, top) b = Min(v, high) z = Min(b, top) }""")
    for name, start in ("low", 1), ("high", 100):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.linspace(start, start + 1, 99, dtype="f"), name))
    assert graphcert.optimize(model, passes=["custom"], rules=[drop_the_cap]).certificate.rejected[0].node == "z"
