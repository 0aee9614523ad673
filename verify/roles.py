"""Which values a graph's integer inputs may take, judging by what they reach."""

from collections.abc import Mapping

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.ir import Graph, Node
from graphcert.graph.types import TensorType, Type
from graphcert.ops.analysis import Analyzer

Bounds = tuple[Dim, Dim]

_MOVES_FIRST = "Identity Cast CastLike Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Slice Split Pad"
_SELECTS_FIRST = "Gather GatherElements GatherND Compress ReduceMax ReduceMin SplitToSequence SequenceAt"
_PASSES_ON = frozenset(f"{_MOVES_FIRST} {_SELECTS_FIRST}".split())


def index_bounds(graph: Graph, types: Mapping[str, Type], analyzer: Analyzer) -> dict[str, Bounds]:
    """For each value that ends up as an index, the least and greatest that the tables it reaches allow."""
    found: dict[str, Bounds] = {}

    def narrow(name: str, low: Dim, high: Dim) -> None:
        old_low, old_high = found.get(name, (low, high))
        found[name] = dims.maximum(low, old_low), dims.minimum(high, old_high)

    for node in reversed(graph.nodes):
        for body, given in zip(node.subgraphs, analyzer.infer(node, types).bodies if node.subgraphs else ()):
            for name, inner in index_bounds(body, analyzer.analyze(body, given).types, analyzer).items():
                narrow(name, *inner)
        for size in _indexed_dims(node, types):
            narrow(node.inputs[1], -size, size - 1)
        for low, high in [found[name] for name in node.outputs if name in found]:
            if node.kind in _PASSES_ON:
                narrow(node.inputs[0], low, high)
            elif node.kind in ("Concat", "Where"):
                for name in node.inputs[node.kind == "Where" :]:
                    narrow(name, low, high)
            elif node.kind in ("Add", "Sub"):
                for name, other in [node.inputs, node.inputs[::-1]][: 1 + (node.kind == "Add")]:
                    shifts = _integers(types[other]) if node.kind == "Add" else [-n for n in _integers(types[other])]
                    if shifts:
                        narrow(name, low - min(shifts), high - max(shifts))
    return found


def _integers(type_: Type) -> list[int]:
    return [x for x in (type_.elements if isinstance(type_, TensorType) else None) or () if isinstance(x, int)]


def _indexed_dims(node: Node, types: Mapping[str, Type]) -> list[Dim]:
    by_axis, by_tuple = (
        node.kind in ("Gather", "GatherElements", "ScatterElements"),
        node.kind in ("GatherND", "ScatterND"),
    )
    data, indices = (types[name] for name in node.inputs[:2]) if by_axis or by_tuple else (None, None)
    if not isinstance(data, TensorType) or not isinstance(indices, TensorType) or not data.shape:
        return []
    if by_axis:
        return [data.shape[node.attr("axis") % len(data.shape)]]
    count = indices.shape[-1] if indices.shape else None
    return list(data.shape[node.attr("batch_dims") or 0 :][:count]) if isinstance(count, int) else []


def masks(graph: Graph) -> set[str]:
    """The integer inputs that are called masks. By convention they hold only 0 and 1."""
    named = (port for port in graph.inputs if "mask" in port.name.lower() and isinstance(port.type, TensorType))
    return {port.name for port in named if port.type.dtype is not None and dtypes.is_integer(port.type.dtype)}  # type: ignore[union-attr]
