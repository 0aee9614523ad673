"""The cheapest way to cut a network in two."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import pairwise


def source_side(edges: Iterable[tuple[Hashable, Hashable, float]], source: Hashable, sink: Hashable) -> set[Hashable]:
    """The smallest set that holds `source` and not `sink`, among those whose outgoing edges weigh least.

    It sends flow along shortest paths until none has room left. What can still be reached then is that set.
    """
    room: defaultdict[Hashable, defaultdict[Hashable, float]] = defaultdict(lambda: defaultdict(int))
    for start, end, weight in edges:
        room[start][end] += weight
    while True:
        came_from, queue = {source: source}, [source]
        for start in queue:
            onward = [end for end, left in room[start].items() if left > 0 and end not in came_from]
            came_from.update(dict.fromkeys(onward, start))
            queue += onward
            if sink in came_from:
                break
        else:
            return set(came_from)
        path = [sink]
        while path[-1] != source:
            path.append(came_from[path[-1]])
        flow = min(room[start][end] for end, start in pairwise(path))
        for end, start in pairwise(path):
            room[start][end] -= flow
            room[end][start] += flow
