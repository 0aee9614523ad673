"""The proof that rows are independent, on graphs that no edit has vetted."""

import pytest
from graphs import graph

from graphcert.graph import dims
from graphcert.graph.domain import Domain, with_sizes
from graphcert.verify.edits.independence import Obstacle, independence

CONSTANTS = """<int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] two = {2}, int64[1] back = {-1},
    int64[1] far = {-9999}, int64[2] pairs = {-1, 2}, int64[2] halves = {2, -1}, int64[2] fours = {-1, 4},
    int64[4] shift = {1, 0, -1, 0}, int64[2] twice = {2, 1}, int64[2] inner = {1, 2}, int64 four = {4},
    int64[1] most = {9223372036854775807}>"""


def proof(body):
    subject = graph(f"(float[N,4] x) => (y) {CONSTANTS} {{ {body} }}")
    return independence(with_sizes(subject, Domain().sizes_in(subject)), [("x", 0)], dims.symbol("N", 1))


@pytest.mark.parametrize(
    ("body", "inner"),
    [
        ("y = Softmax<axis=1>(x)", 1),
        ("y = CumSum(x, one)", 1),
        ("r = Reshape(x, pairs) y = Softmax<axis=1>(r)", 2),
        ("y = Tile(x, twice)", 1),
        ("i = ArgMax<axis=1>(x) y = GatherElements<axis=1>(x, i)", 1),
        ("s = Shape(x) z = ConstantOfShape(s) y = Concat<axis=1>(z, x)", 1),
    ],
)
def test_it_says_where_the_rows_lie(body, inner):
    assert proof(body) == {"y": inner}


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax<axis=0>(x)",
        "y = CumSum(x, zero)",
        "t = Transpose(x) y = MatMul(t, x)",
        "t = Transpose(x) y = MatMul(x, t)",
        "y = Slice(x, back, far, first, back)",
        "y = Slice(x, first, two, first)",
        "y = Pad(x, shift)",
        "y = Trilu(x)",
        "y = Reshape(x, halves)",
        "i = ArgMax<axis=1, keepdims=0>(x) y = Gather(x, i)",
        "i = ArgMax<axis=1>(x) y = GatherElements<axis=0>(x, i)",
        "n = Size(x) c = Cast<to=1>(n) y = Div(x, c)",
        "n = Shape<end=1>(x) y, i = TopK<axis=0>(x, n)",
        "s = Shape(x) n = Gather(s, zero) r = Range(zero, n, one) c = Cast<to=1>(r) t = Transpose(x) y = Add(t, c)",
        "t = Transpose(x) r = Reshape(t, fours) y = Softmax<axis=1>(r)",
        "a = Tile(x, twice) b = Concat<axis=1>(x, x) r = Reshape(b, fours) y = Add(a, r)",
        "y = RandomNormalLike(x)",
        "t = Tile(x, twice) y = Slice(t, first, most, first, two)",
        """n = Size(x) c = Greater(n, four) y = If(c) <then_branch = a () => (float[N,4] p) { p = Abs(x) },
        else_branch = b () => (float[N,4] q) { q = Neg(x) }>""",
        """h = ConstantOfShape(two) e = Concat<axis=0>(h, h) l, y = Scan<num_scan_inputs=1, body = step
        (float[4] p, float[4] r) => (float[4] q, float[4] o) { q = Add(p, r) o = Neg(q) }>(e, x)""",
    ],
)
def test_nothing_is_proved_where_a_row_depends_on_the_others(body):
    assert isinstance(proof(body), Obstacle)


@pytest.mark.parametrize("ahead", ["a = Identity(x)", "n = RandomNormal<shape=[4]>() a = Add(x, n)"])
@pytest.mark.parametrize(
    "body",
    [
        "y = Gather(a, first)",
        "y = Slice(a, back, far, first, back)",
        "i = ArgMax<axis=1, keepdims=0>(x) y = Gather(a, i)",
        "i = ArgMax<axis=1>(x) y = GatherElements<axis=0>(a, i)",
        "i = ArgMax<axis=1>(x) y = GatherND(a, i)",
        "u = Unsqueeze(a, inner) r = Constant<value=float[1,4] {0,0,3,0}>() y = RoiAlign(u, r, first)",
        "u = Unsqueeze(a, inner) r = Constant<value=float[1,5] {0,0,0,3,0}>() y = MaxRoiPool<pooled_shape=[1,1]>(u, r)",
    ],
)
def test_to_pick_rows_is_to_mix_them_even_behind_the_end_of_the_proof(ahead, body):
    obstacle = proof(f"{ahead} {body}")
    assert obstacle.mixes and obstacle.node.outputs == ("y",)


def test_the_batch_may_not_choose_a_part_of_a_constant():
    body = "n = Shape<end=1>(x) e = Add(n, width) part = Slice(table, n, e) y = Add(x, part)"
    text = f"(float[N,4] x) => (y) <int64[1] width = {{4}}, float[8] table = {{1, 2, 3, 4, 5, 6, 7, 8}}> {{ {body} }}"
    subject = with_sizes(graph(text), {"N": (1, 4)})
    assert isinstance(independence(subject, [("x", 0)], dims.symbol("N", 1, 4)), Obstacle)
