"""Whether a window that throws NaNs away can be handed one.

A guard drops a NaN, and so does a mask that selects among scores. A proof shows that neither sees one on finite
operands. But a window's operands are inner values, and the nodes ahead of it may divide 0 by 0 on ordinary inputs, as
where keys are normalized with no epsilon. So range analysis must show them to be finite, from the products further
back.
"""

from collections.abc import Iterator, Sequence

from graphcert.graph.ir import Graph, Node, Port
from graphcert.graph.traversal import needs_first
from graphcert.graph.window import Origins, Window
from graphcert.ops import prim
from graphcert.ops.analysis import Analyzer
from graphcert.ops.flow import Flow, downstream, flow_of
from graphcert.ops.registry import is_pure
from graphcert.verify.proof.prover import stays_finite
from graphcert.verify.reliance.masks import additive_masks

OBJECTION = "it would let a NaN through that a guard or a mask now drops, and its operands may hold one"

_PRODUCTS_BACK = 2
"""The projection of the operands is looked through. What the products before it give is taken to be finite."""
_MODEST = 16.0
"""The size of those values. The question is whether a function leaves its domain, and not what overflows."""


def may_be_handed_a_nan(window: Window, graph: Graph, analyzer: Analyzer) -> bool:
    """`graph` is the one that the window's pass began with."""
    own = flow_of(window.before, analyzer)
    if window.origins is None or not _drops_results(own):
        return False
    masks = additive_masks(own)
    operands = [point.name for point in own.inputs if point.is_float and point.name not in masks]
    ahead = _ahead(operands, window.origins, graph, analyzer)
    floats = (point.name for point in flow_of(ahead, analyzer).inputs if point.is_float)
    return not stays_finite(ahead, analyzer, operands, dict.fromkeys(floats, (-_MODEST, _MODEST)))


def _products(flow: Flow) -> Iterator[Node]:
    return (point.node for point in flow.points if point.node and isinstance(point.prim, prim.MatMul))


def _drops_results(flow: Flow) -> bool:
    """Whether a choice stands behind a product."""
    behind = downstream(point for point in flow.points if isinstance(point.prim, prim.MatMul))
    return any(point.function == "where" and not behind.isdisjoint(point.args[1:]) for point in flow.points)


def _ahead(operands: list[str], origins: Origins, graph: Graph, analyzer: Analyzer) -> Graph:
    """The nodes that make the operands, as a graph."""
    producers = origins.producers
    products = {name for node in _products(flow_of(graph, analyzer)) for name in node.outputs}
    known = {name for inner in graph.graphs() for name in inner.defined}
    inside: set[Node] = set()

    def makers(names: Sequence[str]) -> list[Node]:
        nodes = (producers[name] for name in names if name in producers and name in known)
        return [node for node in nodes if is_pure(node) and not node.subgraphs]

    def is_product(node: Node) -> bool:
        return not products.isdisjoint(node.outputs)

    names = operands
    for crossed in range(_PRODUCTS_BACK):
        found = list(needs_first(makers(names), lambda node: [] if is_product(node) else makers(node.reads)))
        inside.update(node for node in found if not is_product(node) or crossed < _PRODUCTS_BACK - 1)
        names = [name for node in found if is_product(node) for name in node.reads]

    def kept(names: Sequence[str]) -> list[Node]:
        return [node for node in makers(names) if node in inside]

    nodes = tuple(needs_first(kept(operands), lambda node: kept(node.reads)))
    made = {name for node in nodes for name in node.outputs}
    edge = dict.fromkeys(name for name in (*operands, *(n for node in nodes for n in node.reads)) if name not in made)
    weights = {name: weight for inner in graph.graphs() for name, weight in inner.constants.items() if name in edge}
    inputs = tuple(Port(name, origins.types[name]) for name in edge if name not in weights)
    return Graph(inputs, tuple(map(Port, operands)), nodes, weights)
