"""A second model that has a name where the first has a fixed size."""

import pytest
from graphs import proto

import graphcert

CONSTANTS = "<int64[2] one = {1, 4}, int64[2] flat = {1, -1}, int64[2] free = {-1, 4}, int64[2] pick = {0, 0}>"


def warnings(body):
    before, after = (proto(f"(float[{n},2,2] x) => (float[{n},4] y) {CONSTANTS} {{ {body} }}") for n in (1, "N"))
    result = graphcert.verify_rewrite(before, after)
    assert result.verdict == "equivalent"
    return result.warnings


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("y = Reshape(x, one)", "at N=2 it fails: Reshape 'y'"),
        ("y = Reshape(x, flat)", "at N=2 its output 'y' has the shape [1, 8], and not the declared [N, 4]"),
        (
            """r = Reshape(x, free) s = Shape<end=1>(x) c = Cast<to=1>(s) i = Cast<to=7>(c) k = Gather(pick, i)
            z = Cast<to=1>(k) y = Add(r, z)""",
            "at N=2 it fails",
        ),
    ],
)
def test_a_size_at_which_it_fails_is_a_warning(body, problem):
    (warning,) = warnings(body)
    assert problem in warning


def test_a_true_claim_is_none():
    assert warnings("y = Reshape(x, free)") == ()
