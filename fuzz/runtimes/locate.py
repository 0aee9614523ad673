"""Finding the nodes that a runtime gets wrong, by cutting the graph down for as long as the fault stays.

To look at inner values would turn off the fusion that may be at fault. So the runtime is given ever smaller pieces:
the shortest prefix that fails, then that without as much of its front as can go. Each is found by bisection.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphcert.fuzz.runtimes.pieces import Cutter, Piece
from graphcert.fuzz.runtimes.trying import Fault, Verdict
from graphcert.graph.ir import Node
from graphcert.graph.traversal import needs_first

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
        if (key := frozenset(nodes)) not in tried:
            outputs = cutter.results(nodes)
            piece = cutter.piece(nodes, outputs) if outputs else None
            fault = verdict(piece) if piece else None
            is_same = isinstance(fault, Fault) and fault.cause == first.fault.cause
            tried[key] = Suspects(nodes, piece, fault) if piece and isinstance(fault, Fault) and is_same else None
        return tried[key]

    def shortest(found: Suspects, *, from_front: bool) -> Suspects:
        nodes, passes, fails = found.nodes, 0, len(found.nodes)
        while fails - passes > 1:
            count = (passes + fails) // 2
            smaller = failing(nodes[-count:] if from_front else nodes[:count])
            found, passes, fails = (smaller, passes, count) if smaller else (found, count, fails)
        return found

    def lineage(found: Suspects) -> Suspects:
        """Only what the last node needs, with each node right ahead of its first reader."""
        producers = {name: node for node in found.nodes for name in node.outputs}
        needed = list(needs_first(found.nodes[-1:], lambda node: [producers[x] for x in node.reads if x in producers]))
        own = failing(needed)
        return Suspects(needed, own.piece, own.fault) if own else found

    found = first
    for _ in range(_ROUNDS):
        count = len(found.nodes)
        found = shortest(found, from_front=False)
        if alone := failing(found.nodes[-1:]):
            return alone
        found = shortest(lineage(found), from_front=True)
        if len(found.nodes) in (1, count):
            break
    for node in found.nodes if 1 < len(found.nodes) <= _FEW else ():
        rest = [other for other in found.nodes if other is not node]
        found = (failing(rest) if rest else None) or found
    return found
