import itertools

from hypothesis import given
from hypothesis import strategies as st

from graphcert.interp.arena import place
from graphcert.interp.compiled.codes import Region
from graphcert.interp.layout import Buffer


@given(st.lists(st.tuples(st.integers(0, 5000), st.integers(0, 12), st.integers(0, 5)), max_size=25))
def test_live_buffers_never_overlap(lives):
    buffers = [Buffer(Region.ARENA, 0, size, first, first + span) for size, first, span in lives]
    end = place(buffers)
    assert all(0 <= b.start <= b.start + b.size <= end and b.start % 64 == 0 for b in buffers)
    for a, b in itertools.combinations(buffers, 2):
        if max(a.first, b.first) <= min(a.last, b.last) and a.size and b.size:
            assert a.start + a.size <= b.start or b.start + b.size <= a.start


def test_a_chain_of_growing_buffers_reuses_the_dead_ones():
    buffers = [Buffer(Region.ARENA, 0, 64 * (100 + 10 * i), i, i + 1) for i in range(100)]
    assert place(buffers) <= 3 * buffers[-1].size
