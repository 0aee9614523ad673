"""Where a proof ends, why, and the flag that might take it further."""

import shlex

import pytest
from graphs import graph

from graphcert.graph.domain import Domain, with_sizes
from graphcert.ops.analysis import Analyzer
from graphcert.verify.fp16.proof_end import ProofEnd, proof_end
from graphcert.verify.ranges.analysis import prove_ranges


def end(text, **premises):
    """With every float32 taken as fp16."""
    subject, domain, analyzer = graph(text, 23), Domain(**premises), Analyzer()
    subject = with_sizes(subject, domain.sizes_in(subject))
    proofs = prove_ranges(subject, analyzer, domain.value_bounds, "all", masks=domain.masks)
    return proof_end(subject, analyzer, proofs, domain)


SQUARE = "(float16[4] x) => (y) { [square] s = Mul(x, x) [again] y = Mul(s, s) }"


def test_a_whole_proof_has_no_end():
    assert end(SQUARE, ranges={"x": (-2, 2)}) is None


def test_it_ends_at_the_first_tensor_that_may_overflow():
    assert end(SQUARE) == ProofEnd("s", "square", "may reach 4.3e+09", "--range x=LO:HI")
    assert end(SQUARE, ranges={"x": (-20, 20)}) == ProofEnd("y", "again", "may reach 1.6e+05", None)


def test_an_input_and_a_weight_have_no_maker():
    assert end("(float[4] x) => (y) { y = Relu(x) }") == ProofEnd("x", None, "has no bound", "--range x=LO:HI")
    text = "(float[1] x) => (y) <float[1] w = {3e5}> { y = Mul(x, w) }"
    assert end(text, ranges={"x": (0, 1)}) == ProofEnd("w", None, "reaches 3e+05", None)


def test_a_constant_is_known_exactly():
    text = "(float16[1] x) => (y) { [fill] y = Constant<value = float {-inf}>() }"
    assert end(text) == ProofEnd("y", "fill", "is not finite", None)


def test_a_root_of_a_negative_number_may_be_nan():
    text = "(float16[4] x) => (y) { [root] y = Sqrt(x) }"
    assert end(text) == ProofEnd("y", "root", "may be NaN", "--range x=LO:HI")


def test_the_insides_of_a_fused_node_are_its_own():
    ended = end("(float16[1,1,2,4] q) => (y) { [attend] y = Attention(q, q, q) }", ranges={"q": (-200, 200)})
    assert ended == ProofEnd("(inside y)", "attend", "may reach 8e+04", None)


@pytest.mark.parametrize(
    ("others", "flag"),
    [
        ("", "--range 'past.*=LO:HI'"),
        (', int64[4] "past.length"', "--range 'past.0.*=LO:HI'"),
        (', int64[4] "past.0.length"', "--range past.0.key=LO:HI --range past.0.value=LO:HI"),
    ],
)
def test_a_glob_matches_only_inputs_that_want_a_range(others, flag):
    caches = ", ".join(f'float16[4] "past.{i}.{part}"' for i in range(2) for part in ("key", "value"))
    assert end(f'({caches}{others}) => (y) {{ y = Mul("past.0.key", "past.0.value") }}').flag == flag


def test_names_are_quoted_for_a_shell():
    flag = end('(float16[4] "it\'s $x") => (y) { y = Exp("it\'s $x") }').flag
    assert shlex.split(flag) == ["--range", "it's $x=LO:HI"]


def test_an_index_needs_no_range_but_a_number_does():
    text = """(int64[4] ids, int64[4] steps) => (y) <float[2] table = {1, 2}>
        { e = Gather(table, ids) t = Cast<to=1>(steps) y = Mul(e, t) }"""
    assert end(text).flag == "--range steps=LO:HI"
    assert end(text, ranges={"steps": (0, 40_000)}).flag is None


@pytest.mark.parametrize(
    "body",
    [
        "y = ReduceSum(x, last)",
        "y = CumSum(x, one)",
        "t = Transpose(x) y = MatMul(x, t)",
        "s = Shape(x) n = Gather(s, one) y = Cast<to=1>(n)",
        "s = Shape(x) n = Gather(s, one) r = Range(one, n, one) y = Cast<to=1>(r)",
    ],
)
def test_a_sum_or_a_position_wants_its_dim_bounded(body):
    text = f"(float[batch,length] x) => (y) <int64[1] last = {{1}}, int64 one = {{1}}> {{ {body} }}"
    assert end(text, ranges={"x": (-1, 1)}).flag == "--dim length=1:N"
    assert end(text, ranges={"x": (-1, 1)}, dims={"length": (1, 512)}) is None


def test_a_mask_is_known_by_its_use():
    text = """(float[2,4] x, int64[2,4] m) => (y) <float one = {1}, float hidden = {-10000}> {
        f = Cast<to=1>(m) off = Sub(one, f) bias = Mul(off, hidden) s = Add(x, bias) y = Softmax(s) }"""
    assert end(text, ranges={"x": (-1, 1)}).flag == "--mask m=right"
    assert end(text, ranges={"x": (-1, 1)}, masks={"m": "right"}) is None


def test_a_mean_over_a_mask_wants_a_one_in_each_row():
    text = """(float[2,1] x, int64[2,4] m) => (y) <int64[1] last = {1}> {
        f = Cast<to=1>(m) n = ReduceSum(f, last) y = Div(x, n) }"""
    assert end(text, ranges={"x": (-1, 1), "m": (0, 1)}).flag == "--mask m=right"
    assert end(text, ranges={"x": (-1, 1)}, masks={"m": "any"}).flag == "--mask m=right"
    assert end(text, ranges={"x": (-1, 1)}, masks={"m": "right"}) is None


def test_no_flag_bounds_an_op_without_a_definition():
    ended = end("(float16[4] x) => (y) { [own] y = custom.Mystery(x) }")
    assert ended == ProofEnd("y", "own", "has no bound", None)


def test_what_a_loop_carries_is_made_by_the_loop():
    text = """(float16[1] x, int64 n) => (y) { [repeat] y = Loop<body = body (i, on, total) => (more, next) {
        more = Identity(on) next = Add(total, x) }>(n, "", x) }"""
    assert end(text, ranges={"x": (0, 1), "n": (0, 10**6)}) == ProofEnd("total", "repeat", "has no bound", None)
