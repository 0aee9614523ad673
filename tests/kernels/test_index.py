"""The algebra of positions against plain integers."""

import itertools

from hypothesis import assume, given
from hypothesis import strategies as st

from graphcert.graph import dims
from graphcert.interp.layout import row_major
from graphcert.interp.sizes import Binding, Example, at_most, planning_on
from graphcert.kernels.index import Index, Variation, counter, joined, split

COUNTS = {"a": 6, "b": 4, "c": 3}
N = dims.symbol("n", 2, 1 << 26)
FACTORS = [0, 1, 4, 8, -1, N, 4 * N, N + 1, N * N, 4 * N * N, -N, 3 - N]


def value(index, at, size=int):
    def atom(found):
        if found.kind == "counter":
            return at[found.source]
        inner = value(found.source, at, size)
        assert inner >= 0  # Kernels divide without a sign.
        result = divmod(inner, size(found.divisor))[found.kind == "%"]
        assert result <= size(found.high)
        return result

    return size(index.offset) + sum(size(factor) * atom(found) for found, factor in index.terms.items())


@given(
    st.lists(st.sampled_from([0, 1, 2, 3, 4, 8, 12, 24, -1, -4]), min_size=3, max_size=3), st.integers(-9, 9), st.data()
)
def test_quotients_and_remainders(factors, offset, data):
    index = sum((counter(name, COUNTS[name], Variation.ROW) * k for name, k in zip(COUNTS, factors)), Index((), offset))
    for _ in range(2):
        divisor = data.draw(st.sampled_from([1, 2, 3, 4, 6, 8, 12]))
        parts = index.divided(divisor)
        for point in itertools.product(*map(range, COUNTS.values())):
            at = dict(zip(COUNTS, point))
            assert tuple(value(part, at) for part in parts) == divmod(value(index, at), divisor)
            assert value(joined(parts, (divisor, 1)), at) == value(index, at)
        index = parts[0] * 3 + parts[1]


def test_a_contiguous_tensor_needs_no_division():
    shape, flat = (3, 5, 8), counter("row", 30, Variation.ROW) * 4 + counter("lane", 4, Variation.LANE)
    position = split(flat, shape)
    assert joined(position, row_major(tuple(shape))) == flat
    assert [index.level for index in position] == [Variation.ROW, Variation.ROW, Variation.LANE]


@given(st.lists(st.integers(0, len(FACTORS) - 1), min_size=5, max_size=5), st.integers(2, 5), st.integers(2, 5))
def test_a_division_with_symbols_is_right_at_other_sizes_too(picks, example, other):
    *factors, offset, divisor = (FACTORS[i] for i in picks)
    counts = {"a": N, "b": 4, "c": N + 1}
    with planning_on(plan := Example({"n": example})):
        index = sum((counter(name, counts[name], Variation.ROW) * k for name, k in zip(counts, factors)), Index())
        index += offset
        divisor = divisor if at_most(1, divisor) else 2 * N
        parts = index.divided(divisor)
    size = Binding({"n": other})
    assume(all(low <= size(dim) <= high for dim, (low, high) in plan.guards.items()))
    for point in itertools.product(*(range(size(count)) for count in counts.values())):
        at = dict(zip(counts, point))
        assert tuple(value(part, at, size) for part in parts) == divmod(value(index, at, size), size(divisor))


def test_a_contiguous_tensor_with_symbols_needs_no_division():
    with planning_on(Example({"n": 3})):
        shape, flat = (
            (N, N + 1, 8),
            counter("row", 2 * N * (N + 1), Variation.ROW) * 4 + counter("lane", 4, Variation.LANE),
        )
        assert joined(split(flat, shape), row_major(shape)) == flat
