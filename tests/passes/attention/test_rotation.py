"""Rotary embeddings in the spellings of several families."""

import pytest
from graphs import ops, proto
from outcomes import assert_agree

import graphcert

CONSTANTS = """int64[2] halves = {2, 2}, int64[2] parts = {4, 2}, int64[1] at0 = {0}, int64[1] at1 = {1},
    int64[1] at2 = {2}, int64[1] end = {4}, int64[1] last = {-1}, int64[4] same = {0, 0, 0, 4}"""
TABLES = "wide = Unsqueeze(angles, at1) both = Concat<axis=3>(wide, wide) cos = Cos(both) sin = Sin(both)"
HALVES = """a, b = Split<axis=3>(x, halves) minus = Neg(b) partners = Concat<axis=3>(minus, a)
    p = Mul(x, cos) q = Mul(partners, sin) y = Add(p, q)"""
NEIGHBOURS = """wide = Unsqueeze(angles, at2) cos = Cos(wide) sin = Sin(wide)
    a = Slice(x, at0, end, last, at2) b = Slice(x, at1, end, last, at2)
    ac = Mul(a, cos) bs = Mul(b, sin) bc = Mul(b, cos) as = Mul(a, sin) first = Sub(ac, bs) second = Add(bc, as)
    f = Unsqueeze(first, last) s = Unsqueeze(second, last) pairs = Concat<axis=4>(f, s) y = Reshape(pairs, same)"""
PARTIAL = f"""part, rest = Split<axis=3>(x, parts) {TABLES}
    {HALVES.replace("(x,", "(part,").replace("y =", "turned =")} y = Concat<axis=3>(turned, rest)"""


def model(shape, body, angles="B,S,2"):
    return proto(f"(float[{shape}] x, float[{angles}] angles) => (float[{shape}] y) <{CONSTANTS}> {{ {body} }}", 23)


@pytest.mark.parametrize("target", [None, "onnxruntime"])
@pytest.mark.parametrize(
    "before",
    [model("B,3,S,4", f"{TABLES} {HALVES}"), model("B,S,3,4", NEIGHBOURS, "1,S,2"), model("B,3,S,6", PARTIAL)],
    ids=["halves", "neighbours, with the heads behind the length", "a part of each head"],
)
def test_it_becomes_one_op(before, target):
    result = graphcert.optimize(before, target=target)
    after = ops(result.model)
    assert after.count("RotaryEmbedding") == 1 and not {"Neg", "Add", "Split"} & set(after)
    assert_agree(before, result.model)


def test_a_pair_with_two_angles_is_no_rotation():
    before = model(
        "B,3,S,4", f"{TABLES.replace('both = Concat<axis=3>(wide, wide)', 'both = Neg(wide)')} {HALVES}", "B,S,4"
    )
    result = graphcert.optimize(before)
    assert "RotaryEmbedding" not in ops(result.model) and not result.certificate.rejected
