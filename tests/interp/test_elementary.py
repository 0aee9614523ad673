"""The vectorized functions, against the C library's."""

import math

import numpy as np
import pytest
from graphs import proto

import graphcert

SPECIAL = [0.0, 5e-324, 1e-300, 1e-17, 6.0, 20.0, 709.78, 709.79, 745.1, 745.2, 1e300, math.inf]


def c_exp(x):
    return math.exp(x) if not x > 709.782712893384 else math.inf


@pytest.mark.parametrize(("op", "function", "ulps"), [("Exp", c_exp, 1), ("Tanh", math.tanh, 4), ("Erf", math.erf, 4)])
def test_accuracy_and_special_values(op, function, ulps):
    rng = np.random.default_rng(0)
    sizes = [SPECIAL, rng.uniform(0, 7, 50_000), rng.uniform(0, 750, 20_000), 10 ** rng.uniform(-30, 0, 20_000)]
    x = np.concatenate([*sizes, *(-np.array(part) for part in sizes), [math.nan]])
    session = graphcert.Session(proto(f"(double[N] x) => (double[N] y) {{ y = {op}(x) }}"))
    (got,), want = session.run(None, {"x": x}), np.array([function(value) for value in x])
    np.testing.assert_array_max_ulp(got[:-1], want[:-1], ulps)
    np.testing.assert_array_equal(np.signbit(got[:-1]), np.signbit(want[:-1]))
    assert np.isnan(got[-1])
    assert op == "Exp" or np.nanmax(np.abs(got)) == 1
    # The end of a loop is scalar code. Equal elements must stay equal there.
    np.testing.assert_array_equal([session.run(None, {"x": x[i : i + 1]})[0][0] for i in range(200)], got[:200])


@pytest.mark.parametrize("size", [1, 7, 700])
def test_a_maximum_sees_a_nan_anywhere(size):
    session = graphcert.Session(
        proto("(float[N,K] x) => (float[N] y) <int64[1] axes = {1}> { y = ReduceMax<keepdims=0>(x, axes) }")
    )
    x = np.random.default_rng(0).standard_normal((5, size), np.float32) - 5
    x[1, 0], x[2, -1], x[3, size // 2], x[4] = np.nan, -np.nan, np.inf, -np.inf
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], x.max(1))
