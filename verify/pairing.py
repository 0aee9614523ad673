"""Making two foreign graphs comparable: the same outputs in the same order, the same draws, no op that cannot run."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from graphcert.graph.errors import UnsupportedError
from graphcert.graph.ir import CLONE_MARK, Graph, Names, Node, Port
from graphcert.graph.traversal import reached
from graphcert.ops import kinds
from graphcert.ops.registry import is_implemented, may_draw
from graphcert.verify import hashing

T = TypeVar("T")


@dataclass(frozen=True)
class Pairing:
    """The outputs of `before` and `after` correspond by position.

    The first `real` of them are outputs of the models. The others flow into ops that cannot be run, and that both
    models have in the same place. `obstacle` names such an op where the models differ around it.
    """

    before: Graph
    after: Graph
    real: int
    unrun: tuple[str, ...]
    obstacle: str | None

    @property
    def warnings(self) -> tuple[str, ...]:
        said = f"not run, and taken to be the same function in both: {', '.join(self.unrun)}"
        return (said,) if self.unrun and not self.obstacle else ()


def plain(graph: Graph) -> Graph:
    """With Constant nodes as constants."""
    constants = hashing.constants_of(graph)
    nodes = tuple(node for node in graph.nodes if not kinds.is_constant(node) or node.outputs[0] not in constants)
    return replace(graph, nodes=nodes, constants=constants)


def with_streams_of(before: Graph, after: Graph) -> Graph:
    """`after`, with each random op drawing what its counterpart in `before` does: by name, or else by order."""
    old, new = _draws(before), _draws(after)
    fresh = Names.of(after).fresh
    names: dict[str, str] = {}
    for kind, streams in new.items():
        spare = [stream for stream in old[kind] if stream not in streams]
        for stream, target in zip([stream for stream in streams if stream not in old[kind]], spare):
            names |= {node.outputs[0]: fresh(f"{target}{CLONE_MARK}") for node in streams[stream]}
    return after.renamed(names) if names else after


def _draws(graph: Graph) -> defaultdict[str, dict[str, list[Node]]]:
    streams: defaultdict[str, dict[str, list[Node]]] = defaultdict(dict)
    off = {name for name, weight in hashing.all_constants(graph).items() if weight.type.elements == (False,)}
    for node in graph.computing([port.name for port in graph.outputs]).all_nodes():
        if may_draw(node) and kinds.training_flag(node) not in off:
            streams[node.op.removesuffix("Like")].setdefault(node.stream, []).append(node)
    return streams


def why_not_run(node: Node) -> str:
    """Empty if the node, and every node inside it, has a definition."""
    inner = (inner for graph in node.subgraphs for inner in graph.all_nodes())
    return next((f"the op {n.kind} is not implemented" for n in (node, *inner) if not is_implemented(n)), "")


def blocked(graph: Graph, refused: Collection[Node] = ()) -> dict[str, Node]:
    """Each value that cannot be computed, and the node that is the cause."""
    causes: dict[str, Node] = {}
    for node in graph.nodes:
        upstream = (causes[name] for name in node.reads if name in causes)
        cause = node if node in refused or why_not_run(node) else next(upstream, None)
        if cause is not None:
            causes.update(dict.fromkeys(filter(None, node.outputs), cause))
    return causes


def paired(before: Graph, after: Graph, refused: Collection[Node]) -> Pairing:
    """The graphs' outputs are in the same order. `refused` are nodes that turned out not to run."""
    sides = [(before, blocked(before, refused)), (after, blocked(after, refused))]
    unrun = tuple(dict.fromkeys(node.kind for _, causes in sides for node in causes.values()))
    if not unrun:
        return Pairing(before, after, len(before.outputs), (), None)
    outputs = [(old.name, new.name) for old, new in zip(before.outputs, after.outputs)]
    real = [pair for pair in outputs if not any(name in causes for name, (_, causes) in zip(pair, sides))]
    compared, obstacles = list(real), []

    def operands(pair: tuple[str, str]) -> Iterable[tuple[str, str]]:
        """Walks back through the nodes that both graphs have alike, to the last values that can be run."""
        names = [_through_identities(graph, name) for name, (graph, _) in zip(pair, sides)]
        causes = [blockers[name] for name, (_, blockers) in zip(names, sides) if name in blockers]
        old, new = (graph.producers.get(name) for name, (graph, _) in zip(names, sides))
        if not causes:
            compared.extend([] if pair in real else [pair])
        elif old and new and old.form == new.form and old.outputs.index(names[0]) == new.outputs.index(names[1]):
            return zip(old.reads, new.reads)
        else:
            obstacles.append(f"{causes[-1].kind} {causes[-1].label!r} cannot be run, and the models differ there")
        return ()

    reached(outputs, operands)
    parts = (graph.computing([pair[i] for pair in compared]) for i, (graph, _) in enumerate(sides))
    return Pairing(next(parts), next(parts), len(real), unrun, obstacles[0] if obstacles else None)


def around_refusals(work: Callable[[Collection[Node]], T], nodes: Collection[Node]) -> T:
    """Some forms of an op turn out not to be implemented only when they are run.

    `work` is given those of the `nodes` that have, and starts again with each one more.
    """
    refused: set[Node] = set()
    while True:
        try:
            return work(refused)
        except UnsupportedError as error:
            if error.node is None or error.node not in nodes or error.node in refused:
                raise
            refused.add(error.node)


def _through_identities(graph: Graph, name: str) -> str:
    while name in graph.producers and kinds.is_identity(graph.producers[name]):
        name = graph.producers[name].inputs[0]
    return name


def in_order_of(before: Graph, after: Graph) -> Graph:
    return replace(after, outputs=tuple(Port(port.name) for port in before.outputs))
