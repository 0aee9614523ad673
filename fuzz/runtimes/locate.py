"""Finding the nodes that a runtime gets wrong, by cutting the graph down for as long as the fault stays.

To look at inner values would turn off the fusion that may be at fault. So the runtime is given ever smaller pieces:
the shortest prefix that fails, then the fewest nodes nearest to its last one. Each is found by bisection.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphcert.fuzz.runtimes.pieces import Cutter, Piece
from graphcert.fuzz.runtimes.trying import Fault, Verdict
from graphcert.graph.ir import Node

_ROUNDS = 3
_FEW = 24
"""Of so many nodes, each is also left out alone."""


@dataclass(frozen=True)
class Suspects:
    """Nodes on which the runtime shows the `fault`, when it is given the `piece` that they make."""

    nodes: Sequence[Node]
    piece: Piece
    fault: Fault


def narrowed(cutter: Cutter, first: Suspects, verdict: Callable[[Piece], Verdict]) -> Suspects:
    """It takes a few times the logarithm of the count of nodes in calls of the runtime."""
    tried: dict[frozenset[Node], Suspects | None] = {frozenset(first.nodes): first}

    def failing(nodes: Sequence[Node]) -> Suspects | None:
        if (kept := frozenset(nodes)) not in tried:
            tried[kept] = None
            if outputs := cutter.results(kept):
                piece = cutter.piece(kept, outputs)
                if isinstance(fault := verdict(piece), Fault) and fault.cause == first.fault.cause:
                    tried[kept] = Suspects([node for node in cutter.nodes if node in kept], piece, fault)
        return tried[kept]

    def shortest(found: Suspects, order: Sequence[Node], *, expects_few: bool) -> Suspects:
        """The first few of the nodes, in that order. Where it `expects_few`, it counts up by doubling."""
        passes, fails = 0, len(order)
        while fails - passes > 1:
            count = min((passes + fails) // 2, max(2 * passes, 1) if expects_few else fails)
            smaller = failing(order[:count])
            found, passes, fails = (smaller, passes, count) if smaller else (found, count, fails)
        return found

    found = first
    for _ in range(_ROUNDS):
        count = len(found.nodes)
        found = shortest(found, found.nodes, expects_few=False)
        found = shortest(found, _nearest_first(found.nodes), expects_few=True)
        for node in found.nodes if 1 < len(found.nodes) <= _FEW else ():
            found = failing([other for other in found.nodes if other is not node]) or found
        if len(found.nodes) <= _FEW or len(found.nodes) == count:
            break
    return found


def _nearest_first(nodes: Sequence[Node]) -> list[Node]:
    """The last, then what it reads, and so on. The nodes that it does not need come after those."""
    producers = {name: node for node in nodes for name in node.outputs if name}
    order, seen = list(nodes[-1:]), set(nodes[-1:])
    for node in order:  # The list grows.
        ahead = [x for x in dict.fromkeys(producers[name] for name in node.reads if name in producers) if x not in seen]
        order += ahead
        seen.update(ahead)
    return order + [node for node in reversed(nodes) if node not in seen]
