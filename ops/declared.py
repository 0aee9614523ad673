"""Believing the types that a file declares for the results of ops that have no definition: `--trust-declared`."""

from collections.abc import Mapping
from dataclasses import replace

from graphcert.graph.dims import Dim
from graphcert.graph.ir import Graph, Node
from graphcert.graph.read import typed_port
from graphcert.graph.types import UNKNOWN, Type, specialized
from graphcert.graph.write import value_info
from graphcert.ops.registry import is_implemented

_NAMED = 3


def declared_types(graph: Graph) -> dict[str, Type]:
    """What the file says of the graph's own values, for those of which it says anything."""
    ports = (typed_port(value_info(port), port.name) for port in (*graph.annotations, *graph.outputs))
    return {port.name: port.type for port in ports if port.type != UNKNOWN}


def with_declared_types(graph: Graph, bounds: Mapping[str, tuple[int, int]]) -> Graph:
    """The graph in which analysis believes them, in subgraphs too. A dim that the `bounds` fix is that number."""
    fixed: dict[str, Dim] = {name: low for name, (low, high) in bounds.items() if low == high}
    stated = declared_types(graph)

    def trusting(node: Node) -> Node:
        if node.subgraphs:
            is_concerned = not all(is_implemented(inner) for body in node.subgraphs for inner in body.all_nodes())
            return node.map_subgraphs(lambda body: with_declared_types(body, bounds)) if is_concerned else node
        if is_implemented(node) or stated.keys().isdisjoint(node.outputs):
            return node
        return replace(node, declared=tuple(specialized(stated.get(name, UNKNOWN), fixed) for name in node.outputs))

    return replace(graph, nodes=tuple(map(trusting, graph.nodes)))


def without_declared_types(graph: Graph) -> Graph:
    """The graph as reading its file would give it."""
    if not any(node.declared for node in graph.all_nodes()):
        return graph
    nodes = (replace(node.map_subgraphs(without_declared_types), declared=()) for node in graph.nodes)
    return replace(graph, nodes=tuple(nodes))


def trusted(graph: Graph) -> tuple[str, ...]:
    """The assumption in words, if the graph has a node whose declared types are believed."""
    pairs = (pair for node in graph.all_nodes() for pair in zip(node.outputs, node.declared))
    claims = [f"{name!r} is {type_}" for name, type_ in pairs if type_ != UNKNOWN]
    more = f", and so for {len(claims) - _NAMED:,} more" if claims[_NAMED:] else ""
    return (f"as the file declares, {', '.join(claims[:_NAMED])}{more}",) if claims else ()
