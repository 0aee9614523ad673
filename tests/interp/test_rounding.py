"""fp16 and bf16, to the last bit."""

import numpy as np
import pytest
from graphs import graph, run

from graphcert.graph import dtypes
from graphcert.graph.dtypes import BFLOAT16, FLOAT16
from graphcert.interp.values import Mode

HALVES = pytest.mark.parametrize("half", [FLOAT16, BFLOAT16], ids=str)


def cast(x, dtype, mode=Mode.STRICT):
    source, target = ({"float32": "float", "float64": "double"}.get(t.name, t.name) for t in (x.dtype, np.dtype(dtype)))
    text = f"({source}[N] x) => ({target}[N] y) {{ y = Cast<to={dtypes.to_onnx(np.dtype(dtype))}>(x) }}"
    return run(graph(text), {"x": x}, mode)[0]


def every_value(half):
    return np.arange(1 << 16, dtype=np.uint16).view(half)


def assert_same_bits(got, want):
    with np.errstate(invalid="ignore"):
        got, want = got.astype(np.float64), want.astype(np.float64)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got)[want == 0], np.signbit(want)[want == 0])


def neighbours(half):
    """Each finite value from 0 up, and the next one, which for the last is where infinity starts."""
    low = np.arange(int(np.array(np.inf, half).view(np.uint16)), dtype=np.uint16).view(half).astype(np.float64)
    return low, np.append(low[1:], 2 * low[-1] - low[-2])


@HALVES
@pytest.mark.parametrize("mode", Mode)
def test_every_value_loads_exactly(half, mode):
    assert_same_bits(cast(every_value(half), np.float32, mode), every_value(half))


@HALVES
def test_every_value_rounds_to_itself(half):
    assert_same_bits(cast(every_value(half).astype(np.float32), half), every_value(half))


@HALVES
@pytest.mark.parametrize("mode", Mode)
def test_halfway_points_and_their_neighbours_round_as_in_numpy(half, mode):
    halfway = (sum(neighbours(half)) / 2).astype(np.float32)
    x = np.concatenate([halfway, np.nextafter(halfway, np.float32(0)), np.nextafter(halfway, np.float32(np.inf))])
    x = np.concatenate([x, -x])
    with np.errstate(over="ignore"):
        assert_same_bits(cast(x, half, mode), x.astype(half))


@HALVES
def test_a_double_is_rounded_once(half):
    """By way of float32 these would become ties, and half of them would go the wrong way."""
    low, high = neighbours(half)
    halfway = (low + high) / 2
    assert_same_bits(cast(np.nextafter(halfway, 0), half), low)
    assert_same_bits(cast(np.nextafter(halfway, np.inf), half), np.append(high[:-1], np.inf))


@HALVES
@pytest.mark.parametrize(
    ("op", "function"), [("Add", np.add), ("Sub", np.subtract), ("Mul", np.multiply), ("Div", np.divide)]
)
def test_arithmetic_is_correctly_rounded(half, op, function):
    a = every_value(half)
    b = np.random.default_rng(0).permutation(a)
    (got,) = run(graph(f"({half}[N] a, {half}[N] b) => ({half}[N] y) {{ y = {op}(a, b) }}"), {"a": a, "b": b})
    with np.errstate(all="ignore"):
        assert_same_bits(got, function(a, b))
