"""Where buffers lie in the arena, which is the memory of one run."""

from bisect import bisect_left, insort
from collections.abc import Sequence
from operator import attrgetter

from graphcert.graph import dims
from graphcert.interp.compiled.codes import Region
from graphcert.interp.layout import Buffer, ceil_div
from graphcert.interp.sizes import Binding, Size, typical

_LINE = 64


class Shelves:
    """The buffers whose sizes have symbols in them lie behind the others, on shelves. Those of one shelf take turns.

    Each shelf starts at a symbol of its own, which gets its value once the sizes are known.
    """

    def __init__(self, buffers: Sequence[Buffer]) -> None:
        self._sizes: list[set[Size]] = []
        ends: list[int] = []
        heights: list[int] = []
        for buffer in _in_order(buffers):
            height = typical(buffer.size)
            free = [i for i, end in enumerate(ends) if end < buffer.first]
            shelf = min(free, key=lambda i: (heights[i] < height, abs(heights[i] - height)), default=len(ends))
            if shelf == len(ends):
                ends, heights, self._sizes = [*ends, 0], [*heights, 0], [*self._sizes, set()]
            ends[shelf], heights[shelf] = buffer.last, max(heights[shelf], height)
            self._sizes[shelf].add(buffer.size)
            buffer.start = dims.symbol(_start_of(shelf), 0, 1 << 62)

    def placed(self, binding: Binding, start: int) -> int:
        """Adds the shelves' starts to the binding, and gives their end."""
        for shelf, sizes in enumerate(self._sizes):
            binding.values[_start_of(shelf)] = start
            start += ceil_div(max(map(binding, sizes)), _LINE) * _LINE
        return start


def _start_of(shelf: int) -> str:
    return f"shelf{shelf}"


def _in_order(buffers: Sequence[Buffer]) -> list[Buffer]:
    return sorted([b for b in buffers if b.region == Region.ARENA and b.first >= 0], key=attrgetter("first"))


def place(buffers: Sequence[Buffer]) -> int:
    """Give each arena buffer its start, in the smallest gap that dead ones have left. Returns the arena's size."""
    live = _in_order(buffers)
    dying = sorted(live, key=attrgetter("last"), reverse=True)
    gaps = _Gaps()
    for buffer in live:
        while dying[-1].last < buffer.first:
            dead = dying.pop()
            gaps.give(dead.start, ceil_div(dead.size, _LINE) * _LINE)
        buffer.start = gaps.take(ceil_div(buffer.size, _LINE) * _LINE)
    return gaps.end


class _Gaps:
    """The free stretches below `end`. Neighbours are joined."""

    def __init__(self) -> None:
        self.end = 0
        self._by_size: list[tuple[int, int]] = []
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}

    def take(self, size: int) -> int:
        at = bisect_left(self._by_size, (size, 0))
        start = self._by_size[at][1] if at < len(self._by_size) else self._starts.get(self.end, self.end)
        if start in self._ends:
            self.give(start + size, self._remove(start) - start - size)
        self.end = max(self.end, start + size)
        return start

    def give(self, start: int, size: int) -> None:
        if size <= 0:
            return
        end = self._remove(start + size) if start + size in self._ends else start + size
        if start in self._starts:
            start = self._starts[start]
            self._remove(start)
        self._ends[start], self._starts[end] = end, start
        insort(self._by_size, (end - start, start))

    def _remove(self, start: int) -> int:
        end = self._ends.pop(start)
        del self._starts[end], self._by_size[bisect_left(self._by_size, (end - start, start))]
        return end
