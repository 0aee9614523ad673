"""What the prover proves, and what it must not. It is called directly, since a trial would hide a false proof."""

from dataclasses import replace

import numpy as np
import pytest
from graphs import graph, optimized, proto

import graphcert
from graphcert import build, rule
from graphcert.graph import claims, dims
from graphcert.graph.claims import Claim
from graphcert.graph.domain import input_symbols, with_sizes
from graphcert.graph.ir import Port
from graphcert.graph.types import TensorType
from graphcert.ops.analysis import Analyzer
from graphcert.verify.proof import audit, smt
from graphcert.verify.proof.attempt import Level
from graphcert.verify.proof.prover import CONTRADICTION, SLIP, Prover
from graphcert.verify.proposals import Proposals


def prove(head, before, after, constants="", least=1, opset=18):
    old, new = (
        graph(f"{head} {f'<{constants}>' if constants else ''} {{ {body} }}", opset) for body in (before, after)
    )
    return Prover(Analyzer(), Proposals()).prove(
        with_sizes(old, {s.name: (least, s.high) for s in input_symbols(old)}), new
    )


X = "(float[N,4] x) => (float[N,4] y)"
XYZ = "(float[N] a, float[N] b, float[N] c) => (float[N] y)"
HALF = "(float16[N] x) => (float16[N] y)"
INTS = "(int32[N] a, int32[N] b) => (int32[N] y)"
TABLE = "(float[V,2] t, int64[N] i) => (float[N,2] y)"
HEADS = "(float[B,S,8] x) => (float[B,2,4,S] y)"
SPLIT = "int64[4] split = {0, 0, 2, 4}, int64[1] rest = {-1}, int64[1] four = {4}"
SLICES = "int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] end = {9223372036854775807}"
WEIGHTS = "float[4,2] w = {1, 2, 3, 4, 5, 6, 7, 8}, float k = {3}, float[4,2] kw = {3, 6, 9, 12, 15, 18, 21, %s}"
PRODUCT = "(float[N,4] x) => (float[N,2] y)"
KEY = """h = Reshape(x, split) t = Transpose<perm=[0,2,1,3]>(h) s = Shape<start=1,end=2>(x) b = Shape<end=1>(x)
    flat = Concat<axis=0>(rest, s, four) f = Reshape(t, flat) u = Transpose<perm=[0,2,1]>(f)
    back = Concat<axis=0>(b, rest, four, s) y = Reshape(u, back)"""
BRANCHES = "then_branch = t () => (float[N,4] p) {{ p = {}(x) }}, else_branch = e () => (float[N,4] q) {{ q = {}(x) }}"

CASES = {
    "factors merged": (
        Level.RESCALED,
        X,
        "t = Mul(x, three) y = Mul(t, five)",
        "y = Mul(x, both)",
        "float three = {3}, float five = {5}, float both = {15}",
    ),
    "a factor moved past a divisor that may be 0": (
        Level.MEANING,
        XYZ,
        "t = Mul(a, three) y = Div(t, b)",
        "t = Div(a, b) y = Mul(t, three)",
        "float three = {3}",
    ),
    "a law of exp": (Level.INTERFACE, XYZ, "p = Exp(a) q = Exp(b) y = Mul(p, q)", "s = Add(a, b) y = Exp(s)", ""),
    "the key of attention": (
        Level.IDENTICAL,
        HEADS,
        KEY,
        "h = Reshape(x, split) y = Transpose<perm=[0,2,3,1]>(h)",
        SPLIT,
    ),
    "the same shape, jumbled": (
        Level.INTERFACE,
        HEADS,
        KEY,
        "y = Reshape(x, to)",
        SPLIT + ", int64[4] to = {0,2,4,-1}",
    ),
    "slices merged": (
        Level.IDENTICAL,
        "(float[N] x) => (float[?] y)",
        "t = Slice(x, one, end) y = Slice(t, one, end)",
        "y = Slice(x, two, end)",
        SLICES,
    ),
    "a slice that ends early": (
        Level.NOTHING,
        "(float[N] x) => (float[N] y)",
        "y = Identity(x)",
        "y = Slice(x, zero, far)",
        SLICES + ", int64[1] far = {1000000}",
    ),
    "parts joined again": (
        Level.IDENTICAL,
        "(float[N] x) => (float[N] y)",
        "y = Relu(x)",
        "a = Slice(x, zero, two) b = Slice(x, two, end) c = Concat<axis=0>(a, b) y = Relu(c)",
        SLICES,
    ),
    "parts swapped": (
        Level.INTERFACE,
        "(float[N] x) => (float[N] y)",
        "y = Identity(x)",
        "a = Slice(x, zero, two) b = Slice(x, two, end) y = Concat<axis=0>(b, a)",
        SLICES,
    ),
    "a new demand on the sizes": (
        Level.NOTHING,
        "(float[N] x, float[M] z) => (float[N] y)",
        "y = Abs(x)",
        "unused = Add(x, z) y = Abs(x)",
        "",
    ),
    "integers distributed": (
        Level.IDENTICAL,
        INTS,
        "p = Mul(a, b) q = Mul(a, a) y = Add(p, q)",
        "s = Add(a, b) y = Mul(s, a)",
        "",
    ),
    "a product that wraps": (Level.INTERFACE, INTS, "p = Mul(a, k) y = Div(p, k)", "y = Identity(a)", "int32 k = {2}"),
    "a new division by data": (Level.NOTHING, INTS, "y = Identity(a)", "q = Div(a, b) z = Sub(q, q) y = Add(a, z)", ""),
    "the same division": (
        Level.IDENTICAL,
        INTS,
        "y = Mod<fmod=1>(a, b)",
        "n = Identity(b) m = Max(a, a) y = Mod<fmod=1>(m, n)",
        "",
    ),
    "the same indices": (Level.IDENTICAL, TABLE, "n = Neg(t) y = Gather(n, i)", "g = Gather(t, i) y = Neg(g)", ""),
    "indices that may now miss": (
        Level.NOTHING,
        TABLE,
        "y = Gather(t, i)",
        "j = Neg(i) unused = Gather(t, j) y = Gather(t, i)",
        "",
    ),
    "a sum over other axes": (
        Level.INTERFACE,
        "(float[N,N] x) => (float[N] y)",
        "y = ReduceSum<keepdims=0>(x, zero)",
        "y = ReduceSum<keepdims=0>(x, one)",
        SLICES,
    ),
    "a sum of the transpose": (
        Level.IDENTICAL,
        "(float[N,M] x) => (float[M] y)",
        "y = ReduceSum<keepdims=0>(x, zero)",
        "t = Transpose(x) y = ReduceSum<keepdims=0>(t, one)",
        SLICES,
    ),
    "a strict comparison": (
        Level.INTERFACE,
        "(float[N] a, float[N] b) => (bool[N] y)",
        "y = Less(a, b)",
        "y = LessOrEqual(a, b)",
        "",
    ),
    "a comparison turned": (
        Level.IDENTICAL,
        "(float[N] a, float[N] b) => (bool[N] y)",
        "y = Less(a, b)",
        "y = Greater(b, a)",
        "",
    ),
    "not less, beside a NaN": (
        Level.INTERFACE,
        "(float[N] a, float[N] b) => (bool[N] y)",
        "l = Less(a, b) y = Not(l)",
        "y = GreaterOrEqual(a, b)",
        "",
    ),
    "adding 0": (Level.UNSIGNED, X, "y = Add(x, z)", "y = Identity(x)", "float z = {0}"),
    "adding 0 to a divisor": (
        Level.MEANING,
        X,
        "s = Add(x, z) y = Reciprocal(s)",
        "y = Reciprocal(x)",
        "float z = {0}",
    ),
    "a round trip through fp16": (Level.INTERFACE, X, "h = Cast<to=10>(x) y = Cast<to=1>(h)", "y = Identity(x)", ""),
    "a round trip through float64": (Level.IDENTICAL, X, "h = Cast<to=11>(x) y = Cast<to=1>(h)", "y = Identity(x)", ""),
    "a sum reassociated": (Level.MEANING, XYZ, "s = Add(a, b) y = Add(s, c)", "s = Add(b, c) y = Add(a, s)", ""),
    "a square multiplied out": (
        Level.MEANING,
        XYZ,
        "d = Sub(a, b) y = Mul(d, d)",
        "p = Mul(a, a) q = Mul(b, b) m = Mul(a, b) s = Add(p, q) t = Sub(s, m) y = Sub(t, m)",
        "",
    ),
    "a NaN that cancels": (Level.INTERFACE, XYZ, "y = Identity(a)", "l = Log(b) z = Sub(l, l) y = Add(a, z)", ""),
    "an epsilon absorbed": (
        Level.INTERFACE,
        X,
        "d = Sub(u, x) s = Add(d, e) y = Log(s)",
        "d = Sub(u, x) y = Log(d)",
        "float u = {1}, float e = {1e-9}",
    ),
    "a scale into weights": (
        Level.RESCALED,
        PRODUCT,
        "p = MatMul(x, w) y = Mul(p, k)",
        "y = MatMul(x, kw)",
        WEIGHTS % 24,
    ),
    "one weight off": (
        Level.INTERFACE,
        PRODUCT,
        "p = MatMul(x, w) y = Mul(p, k)",
        "y = MatMul(x, kw)",
        WEIGHTS % 24.0001,
    ),
    "another slope": (
        Level.INTERFACE,
        X,
        "a = LeakyRelu(x) y = LeakyRelu(a)",
        "a = LeakyRelu(x) y = LeakyRelu<alpha=-0.01>(a)",
        "",
    ),
    "a reciprocal": (Level.RESCALED, X, "y = Div(x, k)", "y = Mul(x, r)", "float k = {3}, float r = {0.33333334}"),
    "a reciprocal under Floor": (
        Level.INTERFACE,
        X,
        "d = Div(x, k) y = Floor(d)",
        "d = Mul(x, r) y = Floor(d)",
        "float k = {3}, float r = {0.33333334}",
    ),
    "a factor that underflows": (
        Level.MEANING,
        X,
        "y = Mul(x, k)",
        "a = Mul(x, t) b = Mul(a, h) y = Mul(b, k)",
        f"float k = {{3}}, float t = {{{2.0**-70}}}, float h = {{{2.0**70}}}",
    ),
    "a factor that overflows": (
        Level.MEANING,
        XYZ,
        "p = Mul(a, b) q = Mul(p, k) y = Mul(q, c)",
        "p = Mul(a, k) q = Mul(p, b) y = Mul(q, c)",
        "float k = {3}",
    ),
    "a factor across a difference": (
        Level.MEANING,
        X,
        "d = Sub(x, m) y = Mul(d, k)",
        "p = Mul(x, k) y = Sub(p, km)",
        "float k = {3}, float m = {1000000}, float km = {3000000}",
    ),
    "dividing before squaring": (
        Level.ENUMERATED,
        HALF,
        "s = Mul(x, x) y = Div(s, n)",
        "d = Div(x, n) y = Mul(d, x)",
        "float16 n = {25088}",
    ),
    "squaring before dividing": (
        Level.MEANING,
        HALF,
        "d = Div(x, n) y = Mul(d, x)",
        "s = Mul(x, x) y = Div(s, n)",
        "float16 n = {25088}",
    ),
    "Relu by Where, in fp16": (
        Level.UNSIGNED,
        HALF,
        "l = Less(x, z) y = Where(l, z, x)",
        "y = Relu(x)",
        "float16 z = {0}",
    ),
    "a constant computed again": (
        Level.IDENTICAL,
        X,
        "r = Sqrt(k) y = Mul(x, r)",
        "y = Mul(x, root)",
        "float k = {2}, float root = {1.4142135}",
    ),
    "a constant folded wrongly": (
        Level.INTERFACE,
        X,
        "r = Sqrt(k) y = Mul(x, r)",
        "y = Mul(x, root)",
        "float k = {2}, float root = {1.4142137}",
    ),
    "branches swapped": (
        Level.IDENTICAL,
        "(float[N,4] x, bool c) => (float[N,4] y)",
        f"y = If(c) <{BRANCHES.format('Abs', 'Neg')}>",
        f"n = Not(c) y = If(n) <{BRANCHES.format('Neg', 'Abs')}>",
        "",
    ),
    "one branch for both": (
        Level.INTERFACE,
        "(float[N,4] x, bool c) => (float[N,4] y)",
        f"y = If(c) <{BRANCHES.format('Abs', 'Neg')}>",
        "y = Abs(x)",
        "",
    ),
    "an op that is not looked into": (
        Level.IDENTICAL,
        "(float[N] x) => (int64[1,?] y)",
        "n = Neg(x) m = Neg(n) y = NonZero(m)",
        "y = NonZero(x)",
        "",
    ),
    "such an op on other data": (
        Level.NOTHING,
        "(float[N] x) => (int64[1,?] y)",
        "n = Relu(x) y = NonZero(n)",
        "y = NonZero(x)",
        "",
    ),
    "two draws for one": (
        Level.NOTHING,
        X,
        "r = RandomNormalLike(x) y = Sub(r, r)",
        "r = RandomNormalLike(x) s = RandomNormalLike(x) y = Sub(r, s)",
        "",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_exactly_this_much_is_proved(name):
    level, *window = CASES[name]
    found = prove(*window)
    assert (found.level, found.from_one, found.error) == (level, False, None)


def test_a_proof_says_when_it_needs_dims_of_one_or_more():
    window = "(float[N,M] x) => (float[?,?] y)", "y = Identity(x)", "y = Reshape(x, to)", "int64[2] to = {0, -1}"
    assert (prove(*window, least=0).level, prove(*window, least=0).from_one) == (Level.IDENTICAL, True)
    assert not prove(*window).from_one


def test_contradictory_assumptions_are_an_error():
    body = "s = Concat<axis=0>(x, x, z) t = Concat<axis=1>(s, x) y = {}(t)"
    found = prove("(float[N,1] x, float[M,1] z) => (float[?,2] y)", body.format("Abs"), body.format("Neg"))
    assert (found.level, found.error) == (Level.NOTHING, CONTRADICTION)


def test_one_name_with_ranges_that_exclude_each_other_is_an_error():
    old, new = (graph(f"(float[N] a, float[N] b) => (float[N] y) {{ y = {op}(a) }}") for op in ("Abs", "Neg"))
    ends = {"a": (1, 4), "b": (5, 9)}
    inputs = tuple(Port(name, TensorType(np.dtype("f4"), (dims.symbol("N", *ends[name]),))) for name in ends)
    assert Prover(Analyzer(), Proposals()).prove(replace(old, inputs=inputs), new).error == CONTRADICTION


def test_windows_of_one_form_are_proved_once(monkeypatch):
    prover = Prover(Analyzer(), Proposals())

    def level(name, weight):
        head = f"(float[{name},1] x) => (float[{name},80] y) <float[1,80] w = {{{', '.join([weight] * 79)}, 2}}>"
        return prover.prove(graph(head + "{ y = MatMul(x, w) }"), graph(head + "{ y = Gemm(x, w) }")).level

    assert level("N", "3") is Level.IDENTICAL
    monkeypatch.setattr(Prover, "_prove", lambda *args: pytest.fail("proved again"))
    assert level("M", "5") is Level.IDENTICAL


def test_a_proof_that_rests_on_a_weight_does_not_serve_another():
    prover = Prover(Analyzer(), Proposals())

    def level(last):
        head = f"(float[80] x) => (float[80] y) <float[80] w = {{{'1, ' * 79}{last}}}>"
        return prover.prove(graph(head + "{ y = Mul(x, w) }"), graph(head + "{ y = Identity(x) }")).level

    assert (level(1), level(2)) == (Level.IDENTICAL, Level.INTERFACE)


def test_running_out_of_resources_is_no_proof(monkeypatch):
    monkeypatch.setattr(smt, "_check", lambda *args: (None, ()))
    audit._holds.cache_clear()
    assert prove(*CASES["slices merged"][1:]).level is Level.NOTHING
    audit._holds.cache_clear()


N, M = dims.symbol("n", 0, 100), dims.symbol("m", 1, 100)


@pytest.mark.parametrize(
    ("claim", "holds"),
    [
        (Claim("minimum", (N, 1), 1), False),
        (Claim("minimum", (M, 1), 1), True),
        (Claim("floor_divide", (N * M, M), N), True),
        (Claim("floor_divide", (N * M, N), M), False),
        (Claim("at_most", (N // 2, N), True), True),
        (Claim("at_most", (N // 2, N - 1), True), False),
        (Claim("broadcast", (N, M), dims.maximum(N, M)), False),
        (Claim("vanishes_with", (M, N), True), False),
        (Claim("bounds", (N + M,), (2, 200)), False),
        (Claim("substitute", (N * M, (("n", 2),)), M + 2), False),
        (Claim("assuming", (dims.is_zero(N - 3), False), (("n", 3),)), False),
    ],
)
def test_a_conclusion_on_dims_is_derived_again(claim, holds):
    assert audit.audit([claim]) is holds


@pytest.fixture
def slip(monkeypatch):
    """The dim algebra takes `min(n, 1000000)` for `n`."""
    right = dims.minimum.__wrapped__

    def minimum(*sizes):
        return right(*(size for size in sizes if size != 1000000))

    monkeypatch.setattr(dims, "minimum", claims.claimed(minimum))


CUT = "int64[1] zero = {0}, int64[1] far = {1000000}"


def test_a_slip_in_the_dim_algebra_is_no_proof(slip):
    found = prove("(float[N] x) => (float[?] y)", "y = Slice(x, zero, far)", "y = Identity(x)", CUT)
    assert (found.level, found.error) == (Level.NOTHING, SLIP)


def test_nor_is_a_slip_before_the_window(slip):
    text = f"""(float[N] x) => (int64[1] a, int64[1] b) <{CUT}>
        {{ a = Shape(x) s = Slice(x, zero, far) e = Exp(s) b = Shape(e) }}"""
    certificate = graphcert.optimize(proto(text), passes=["same_shape_value"]).certificate
    assert not certificate.rewrites
    assert [found.how for found in certificate.declined] == [SLIP]


def test_a_counterexample_of_the_solver_is_run_before_it_is_reported():
    @rule("Mod(x, _)")
    def forgets_the_remainder(x):
        return x

    # Neither the size nor a neighbour of it stands in the graph.
    text = """(float[N] x) => (int64[1] y) <int64[1] k = {37}, int64[1] m = {1000}>
        { s = Shape(x) p = Mul(s, k) y = Mod<fmod=1>(p, m) }"""
    (found,) = graphcert.optimize(proto(text), passes=[], rules=[forgets_the_remainder]).certificate.rejected
    assert (found.kind, found.node) == ("value", "y")
    assert "where the original gives" in found.message


def test_the_certificate_says_which_parts_are_proved():
    @rule("Add((inner := Add(a, b)), c)")
    def reassociate(inner, a, b, c):
        return None if c.op == "Add" or a.name != "a" or inner.name != "s" else build("Add", a, build("Add", b, c))

    result = optimized(XYZ + "{ s = Add(a, b) y = Add(s, c) }", passes=[], rules=[reassociate])
    (found,) = result.certificate.to_json()["rewrites"]
    assert (found["evidence"], found["proved"]) == ("tested", ["interface", "meaning"])
    assert found["trials"] >= 3


STATE = "int64[1] one = {1}, int64[1] three = {3}, float zero = {0}, float minus = {-0.0}, float small = {1e-30}"


@pytest.mark.parametrize(("op", "gates", "states"), [("RNN", 1, "h"), ("GRU", 3, "h"), ("LSTM", 4, '"", h')])
@pytest.mark.parametrize("layout", [0, 1])
@pytest.mark.parametrize("fill", ["zero", "minus", "small"])
def test_an_initial_state_that_is_left_out_is_zeros(op, gates, states, layout, fill):
    head = f"(float[A,B,2] x, float[1,{3 * gates},2] w, float[1,{3 * gates},3] r) => (float[?,?,?,3] y)"
    batch = "Shape<end=1>(x) s = Concat<axis=0>(b, one, three)"
    batch = batch if layout else "Shape<start=1, end=2>(x) s = Concat<axis=0>(one, b, three)"
    layer = f"y = {op}<hidden_size=3, layout={layout}>(x, w, r"
    given, left_out = f'b = {batch} h = Expand({fill}, s) {layer}, "", "", {states})', f"{layer})"
    for sides in ((given, left_out), (left_out, given)):
        assert prove(head, *sides, STATE).is_whole == (fill == "zero")


def test_an_initial_state_of_another_shape_is_not_the_one_that_is_left_out():
    head = "(float[A,B,2] x, float[1,3,2] w, float[1,3,3] r) => (float[?,?,?,3] y)"
    after = 'y = RNN<hidden_size=3>(x, w, r, "", "", h)'
    assert prove(head, "y = RNN<hidden_size=3>(x, w, r)", after, "float[1,1,3] h = {0, 0, 0}").level == Level.NOTHING
