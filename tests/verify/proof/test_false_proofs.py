"""Pairs that look provable and are not. Each is given with the first level that would be a false claim."""

import pytest
from graphs import graph

from graphcert.graph.errors import ModelError
from graphcert.ops.analysis import Analyzer
from graphcert.verify.proof.attempt import Level
from graphcert.verify.proof.prover import Prover
from graphcert.verify.proposals import Proposals


def nested_sums(factors):
    steps = (f"m{i} = Mul(v{i}, {by}) v{i + 1} = ReduceSum<keepdims=0>(m{i}, first)" for i, by in enumerate(factors))
    return f"""(float[2,2,2,2] x) => (float y) <int64[1] first = {{0}}, float one = {{1}}, float down = {{{2.0**-24}}},
        float up = {{{2.0**24}}}> {{ v0 = Tanh(x) {" ".join(steps)} y = Identity(v4) }}"""


GELU = """(float[N] x) => (float[N] y) <float root = {%s}, float one = {1}, float half = {0.5}> {
    d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half) }"""
COUNTED = """(float[R,3] t, float[N] x) => (float[R,N] u, int64 y) <int64 zero = {0}, int64 one = {1},
    int64 most = {%s}> { n = Size(x) r = Range(zero, n, one) u = Gather<axis=1>(t, r) y = Min(n, most) }"""
LOOKED_UP = """(float[R,3] t, int64[N] i) => (float[R,N] u, int64[N] y) <int64 most = {%s}> {
    u = Gather<axis=1>(t, i) y = Min(i, most) }"""

CLAMPED = """(float[N] x) => (float[N] y) <float a = {%s}, float b = {%s}> { m = Max(x, a) y = Min(m, b) }"""
COMPARED = "(float16[N] x) => (bool[N] y) <float16 one = {15360}> { y = %s(x, one) }"
CHOSEN = """(float16[N] x) => (int64[N] y) <float16 one = {15360}, int64 big = {%s}, int64 none = {0}> {
    c = Less(x, one) y = Where(c, big, none) }"""
TRIANGLE = "(int64[2,2] x) => (int64[2,2] y) <int64[2,2] t = {%s, 0, %s, %s}> { m = Less(x, x) y = Where(m, x, t) }"
DIVIDED = """(int64[90] d) => (int64[80] y) <int64[1] first = {0}, int64[1] most = {80}> {
    part = Slice(d, first, most) y = Div(most, part) %s }"""
WEIGHTED = "(float[99] x) => (float[99] y) <float[99] w = {%s" + ", 1" * 98 + "}> { y = Mul(x, w) }"
DECIDED = """(float[N] x) => (float[N] y) <bool c = {1}> { y = If(c) <then_branch = a () => (float[N] p) { p = Abs(x) },
    else_branch = b () => (float[N] q) { q = Neg(x) }> }"""
SQUARE = "(float[3,3] x) => (float[1,1] y) <float k = {3}> { %s }"
MASKED = "(float[3,3] x) => (float[3,3] y) <float zero = {0}, bool[3,3] keep = {1, 1, 0, 1, 1, 1, 1, 1, 1}> { %s }"
THREE = "(float[N] a, float[N] b, float[N] c) => (float[N] y) { m = Mul(a, b) y = %s(m, c) }"
COUNTS = """(float[N] x) => (int64[1,1] y) <int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[1] last = {1},
    int64[2] wide = {1, %s}> { n = Size(x) r = Range(zero, n, one) u = Unsqueeze(r, last) e = Expand(u, wide)
    c = Less(e, two) i = Cast<to=7>(c) y = ReduceSum(i) }"""

CASES = {
    "another_weight_of_the_same_name": (Level.MEANING, WEIGHTED % 2, WEIGHTED % 3),
    "the_branch_that_is_not_taken": (Level.MEANING, DECIDED, "(float[N] x) => (float[N] y) { y = Neg(x) }"),
    "two_halves_are_not_one": (
        Level.MEANING,
        "(float16[N] a, float16[N] b) => (float16[N] y) { y = Max(a, b) }",
        "(float16[N] a, float16[N] b) => (float16[N] y) { y = Min(a, b) }",
    ),
    "a_product_in_another_order": (
        Level.RESCALED,
        SQUARE % "y = ReduceProd(x)",
        SQUARE % "t = Transpose(x) y = ReduceProd(t)",
    ),
    "a_maximum_is_no_sum": (Level.MEANING, SQUARE % "y = ReduceMax(x)", SQUARE % "y = ReduceSum(x)"),
    "a_scaled_maximum_is_no_sum": (
        Level.MEANING,
        SQUARE % "m = Mul(x, k) y = ReduceSum(m)",
        SQUARE % "m = ReduceMax(x) y = Mul(m, k)",
    ),
    "a_third_factor_is_no_divisor": (Level.MEANING, THREE % "Mul", THREE % "Div"),
    "a_stored_triangle_of_another_diagonal": (
        Level.MEANING,
        MASKED % "y = Where(keep, x, zero)",
        MASKED % "k = Constant<value_int=2>() y = Trilu<upper=0>(x, k)",
    ),
    "a_count_over_two_axes": (Level.MEANING, COUNTS % 2, COUNTS % 3),
    "clamps_that_cross": (Level.MEANING, CLAMPED % (5, 1), CLAMPED % (1, 5)),
    "one_half_on_the_boundary": (Level.MEANING, COMPARED % "Less", COMPARED % "LessOrEqual"),
    "integers_that_float64_confuses": (Level.MEANING, CHOSEN % 2**53, CHOSEN % (2**53 + 1)),
    "triangles_that_float64_confuses": (Level.MEANING, TRIANGLE % ((2**53,) * 3), TRIANGLE % ((2**53 + 1,) * 3)),
    "more_divisors": (Level.INTERFACE, DIVIDED % "", DIVIDED % "unused = Div(most, d)"),
    "gelu_with_another_root": (
        Level.MEANING,
        GELU % 1.414215,
        "(float[N] x) => (float[N] y) { y = com.microsoft.Gelu(x) }",
    ),
    "last_position_is_in_range": (Level.MEANING, COUNTED % 9, COUNTED % 2),
    "positions_of_an_empty_table": (Level.MEANING, COUNTED % 9, COUNTED % 3),
    "last_index_is_in_range": (Level.MEANING, LOOKED_UP % 9, LOOKED_UP % 1),
    "indices_of_an_empty_table": (Level.MEANING, LOOKED_UP % 9, LOOKED_UP % 2),
    "regrouped_with_another_addend": (
        Level.MEANING,
        "(float[N] a, float[N] b) => (float[N] y) { s = Add(a, b) y = Add(s, a) }",
        "(float[N] a, float[N] b) => (float[N] y) { s = Add(b, b) y = Add(a, s) }",
    ),
    "sum_with_one_factor_transposed": (
        Level.MEANING,
        "(float[3,3] a, float[3,3] b) => (float[1,1] y) { m = Mul(a, b) y = ReduceSum(m) }",
        "(float[3,3] a, float[3,3] b) => (float[1,1] y) { t = Transpose(b) m = Mul(a, t) y = ReduceSum(m) }",
    ),
    "regrouped_before_a_step": (
        Level.MEANING,
        "(float[N] a, float[N] b, float[N] c) => (float[N] y) { s = Add(a, b) t = Add(s, c) y = Floor(t) }",
        "(float[N] a, float[N] b, float[N] c) => (float[N] y) { s = Add(c, b) t = Add(s, a) y = Floor(t) }",
    ),
    "factor_within_an_ulp_of_one": (
        Level.MEANING,
        "(float16[N,4] x, float16[4,3] w) => (float16[N,3] y) { y = MatMul(x, w) }",
        "(float16[N,4] x, float16[4,3] w) => (float16[N,3] y) { y = Gemm<alpha=1.001>(x, w) }",
    ),
    "attribute_within_a_coarser_ulp": (
        Level.MEANING,
        "(float16[N,4] x, float16[4,3] w) => (float16[N,3] y) <float16 c = {16896}> { m = MatMul(x, w) y = Div(m, c) }",
        "(float16[N,4] x, float16[4,3] w) => (float16[N,3] y) { y = Gemm<alpha=0.3336>(x, w) }",
    ),
    "addend_within_an_ulp_of_another": (
        Level.MEANING,
        *(
            f"""(float[N,3] x, float[3,4] w) => (float[N,4] y) <float a = {{{small}}}, float b = {{-3}}> {{
                m = MatMul(x, w) s = Sub(m, a) y = Sub(b, s) }}"""
            for small in (1e-4, 1.00002e-4)
        ),
    ),
    "nested_stretch": (Level.RESCALED, nested_sums(["one"] * 4), nested_sums(["down", "down", "up", "up"])),
    "shift_lost": (
        Level.RESCALED,
        """(float[4] x) => (float y) <float b = {1e20}, float o = {1}> { s = ReduceSum<keepdims=0>(x) t =
            Add(s, b) u = Sub(t, b) y = Add(u, o) }""",
        "(float[4] x) => (float y) { y = ReduceSum<keepdims=0>(x) }",
    ),
    "coefficient_lost": (
        Level.MEANING,
        "(float[N] x) => (float[N] y) <float a = {1e20}> { g = Mul(x, a) h = Sub(g, g) y = Add(x, h) }",
        "(float[N] x) => (float[N] y) <float a = {0}> { y = Mul(x, a) }",
    ),
    "small_channel": (
        Level.RESCALED,
        "(float[2] x) => (float[2] y) { y = Tanh(x) }",
        "(float[2] x) => (float[2] y) <float[2] c = {1, 2e-38}> { t = Tanh(x) u = Mul(t, c) y = Div(u, c) }",
    ),
    "exact_op_rounds": (
        Level.RESCALED,
        "(float[N] x) => (float[N] y) <float k = {1e6}> { r = Relu(x) d = Sub(r, x) e = Mul(d, k) y = Tanh(e) }",
        """(float[N] x) => (float[N] y) <float k = {1e6}, float c = {0.1}, float t = {10}> { a = Relu(x) b =
            Mul(a, c) r = Mul(b, t) d = Sub(r, x) e = Mul(d, k) y = Tanh(e) }""",
    ),
    "floor_rounds": (
        Level.RESCALED,
        "(float[N] x) => (float[N] y) { y = Floor(x) }",
        "(float[N] x) => (float[N] y) <float c = {0.1}, float t = {10}> { r = Floor(x) q = Mul(r, c) y = Mul(q, t) }",
    ),
    "shared_factor": (
        Level.RESCALED,
        """(float[N] x) => (float[N] y) <float c = {3}, float k = {1e6}> { a = Mul(x, c) b = Sub(a, a) e =
            Mul(b, k) y = Tanh(e) }""",
        """(float[N] x) => (float[N] y) <float c = {3}, float k = {1e6}, float p = {0.3}, float t = {10}> { a =
            Mul(x, c) g = Mul(x, p) h = Mul(g, t) b = Sub(h, a) e = Mul(b, k) y = Tanh(e) }""",
    ),
    "size_wraps": (
        Level.IDENTICAL,
        """(float[N] x) => (bool[1] y) <int64 k = {1073741824}, int64 z = {0}> { n = Shape(x) a = Mul(n, n) b =
            Mul(a, n) c = Mul(b, k) y = Less(c, z) }""",
        "(float[N] x) => (bool[1] y) <bool[1] k = {0}> { y = Identity(k) }",
    ),
    "size_hash_wraps": (
        Level.IDENTICAL,
        """(float[N] x) => (int64[1] y) <int64 k = {2000000000}, int64 m = {7}> { n = Shape(x) a = Mul(n, n) c
            = Mul(a, k) y = Abs(c) }""",
        "(float[N] x) => (int64[1] y) <int64 k = {2000000000}> { n = Shape(x) a = Mul(n, n) y = Mul(a, k) }",
    ),
    "undefined_cast": (
        Level.IDENTICAL,
        "(float[N] x) => (int32[N] y) <int64 z = {0}> { t = Cast<to=7>(x) u = Add(t, z) y = Cast<to=6>(u) }",
        "(float[N] x) => (int32[N] y) { y = Cast<to=6>(x) }",
    ),
    "infinite_factor": (
        Level.MEANING,
        "(float[N] x, bool[N] c) => (float[N] y) <float n = {-inf}> { m = Where(c, x, n) s = Add(x, m) y = Exp(s) }",
        """(float[N] x, bool[N] c) => (float[N] y) <float n = {-inf}> { m = Where(c, x, n) a = Add(x, m) b =
            Add(a, m) s = Sub(b, m) y = Exp(s) }""",
    ),
    "out_of_empty_sum": (
        Level.MEANING,
        "(float x, float[K] w) => (float y) { r = Sqrt(x) p = Mul(r, w) y = ReduceSum<keepdims=0>(p) }",
        "(float x, float[K] w) => (float y) { r = Sqrt(x) p = ReduceSum<keepdims=0>(w) y = Mul(r, p) }",
    ),
    "mean_of_empty": (
        Level.MEANING,
        "(float[N] x) => (float[1] y) { n = Shape(x) k = Cast<to=1>(n) d = Div(x, k) y = ReduceSum(d) }",
        "(float[N] x) => (float[1] y) { n = Shape(x) k = Cast<to=1>(n) d = ReduceSum(x) y = Div(d, k) }",
    ),
    "inexact_exponent": (
        Level.MEANING,
        "(float[N] x, float[N] e) => (float[N] y) { y = Pow(x, e) }",
        """(float[N] x, float[N] e) => (float[N] y) <float a = {0.1}, float b = {10}> { g = Mul(e, a) h =
            Mul(g, b) y = Pow(x, h) }""",
    ),
    "edge_of_domain": (
        Level.MEANING,
        "(float[N] x) => (float[N] y) { a = Relu(x) d = Sub(a, x) y = Sqrt(d) }",
        """(float[N] x) => (float[N] y) <float c = {0.7}, float t = {1.4285714}> { a = Relu(x) b = Mul(a, c) r
            = Mul(b, t) d = Sub(r, x) y = Sqrt(d) }""",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_not_proved(name):
    level, before, after = CASES[name]
    found = Prover(Analyzer(), Proposals()).prove(graph(before), graph(after))
    assert found.level < level or (found.from_one and "empty" in name)


def test_a_proof_about_one_draw_does_not_serve_for_two():
    text = "() => (float[2] y) { %s = RandomNormal<shape=[2]>() y = Neg(%s) }"
    first, second = (graph(text % (name, name)) for name in "ab")
    prover = Prover(Analyzer(), Proposals())
    assert prover.prove(first, first).is_whole
    assert prover.prove(first, second).level is Level.NOTHING


@pytest.mark.parametrize(
    "text",
    [
        '(float["s#0"] x, int64[1] s) => (int64[1] y) { y = Shape(x) }',
        '() => (float[2] y) { r = RandomNormal<shape=[2]>() "r@@1" = RandomNormal<shape=[2]>() y = Sub(r, "r@@1") }',
    ],
)
def test_a_name_that_would_be_taken_for_another_is_refused(text):
    with pytest.raises(ModelError, match="rename"):
        graph(text)
