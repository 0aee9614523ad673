"""Where the bits of a float show. Elsewhere a rewrite may change its last bits, and the sign of a zero."""

from collections.abc import Mapping

from graphcert.graph import dtypes
from graphcert.graph.ir import Graph, Node
from graphcert.graph.types import Type, tensor_type


def reads_bits(graph: Graph) -> bool:
    """Whether some node, in a subgraph too, may tell the two zeros apart by their bits or their text."""
    return any(map(_reads_bits, graph.all_nodes()))


def unread(graph: Graph, types: Mapping[str, Type]) -> set[str]:
    """The values whose bits reach no such node, other than by way of integers."""
    shown: set[str] = set()
    for node in reversed(graph.nodes):
        if _reads_bits(node) or any(map(reads_bits, node.subgraphs)) or not shown.isdisjoint(node.outputs):
            shown.update(name for name in node.reads if may_be_float(types[name]))
            shown.update(name for body in node.subgraphs for inner in body.graphs() for name in inner.defined)
    return {name for inner in graph.graphs() for name in inner.defined} - shown


def _reads_bits(node: Node) -> bool:
    return node.kind == "BitCast" or (node.kind == "Cast" and node.attr("to") == dtypes.to_onnx(dtypes.STRING))


def may_be_float(type_: Type) -> bool:
    dtype = tensor_type(type_).dtype
    return dtype is None or dtypes.is_float(dtype)
