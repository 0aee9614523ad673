"""What a node does, as primitives. Questions about a graph are asked of these, so that no answer depends on spelling.

`insides` traces one node on the types that analysis gives its operands, and `graphcert.ops.flow` joins the nodes up. A
node that cannot be traced is a single `Opaque` primitive of all that it reads.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from graphcert.graph import claims
from graphcert.graph.dtypes import FLOAT32
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Graph, Node
from graphcert.graph.types import UNKNOWN, SequenceType, TensorType, Type
from graphcert.ops import kinds, prim, registry
from graphcert.ops.analysis import Analyzer, as_traced
from graphcert.ops.tensor import Tensor, ValueNeeded, between
from graphcert.ops.tracing import symbolic

_GUESSED_RANKS = (2, 4, 3, 1)


@dataclass(frozen=True, eq=False)
class Insides:
    """`operands` stand for the node's `reads`, and `results` for its outputs. `primitives` lie between, in order."""

    operands: Sequence[Tensor]
    primitives: Sequence[Tensor]
    results: Sequence[Tensor]


def all_types(graph: Graph, analyzer: Analyzer, given: Mapping[str, Type] | None = None) -> dict[str, Type]:
    """The type of every value, in subgraphs too."""
    types = dict(analyzer.analyze(graph, given).types)
    for node in (node for node in graph.nodes if node.subgraphs):
        for body, inner in zip(node.subgraphs, analyzer.infer(node, types).bodies):
            types = {**all_types(body, analyzer, inner), **types}
    return types


@dataclass(frozen=True)
class _TypedNode:
    """Nodes of one form, on operands of the same types, share their insides."""

    form: bytes
    definition: registry.Definition | None
    repeats: tuple[int, ...]
    reads: tuple[Type, ...]
    outputs: tuple[Type, ...]
    node: Node = field(compare=False)


def insides(node: Node, types: Mapping[str, Type]) -> Insides:
    """Of a node without subgraphs. A value of unknown type is taken to be float32."""
    reads, outputs = (tuple(types.get(name, UNKNOWN) for name in side) for side in (node.reads, node.outputs))
    firsts: dict[str, int] = {}
    repeats = tuple([firsts.setdefault(name, i) for i, name in enumerate(node.reads)])
    return _insides(_TypedNode(node.form, registry.lookup(node.kind, node.opset), repeats, reads, outputs, node))


@lru_cache(1 << 12)
def _insides(call: _TypedNode) -> Insides:
    node, ranked = call.node, all(_member(type_).shape is not None for type_ in call.reads)
    for rank in _GUESSED_RANKS[: 1 if ranked else None]:
        distinct = [stand_in(type_, rank) for type_ in call.reads]
        operands = [distinct[first] for first in call.repeats]
        results = _traced(node, operands) if all(isinstance(t, TensorType) for t in call.reads) else None
        if results is not None:
            primitives = list(between(operands, results))
            hidden = {x.prim.does for x in primitives if isinstance(x.prim, prim.Opaque)}
            if not hidden:
                return Insides(operands, primitives, results)
            if hidden == {"recurs"}:
                results = [Tensor(prim.Opaque("recurs"), tuple(operands), y.dtype, y.shape) for y in results]
                return Insides(operands, results, results)
    has_sequence = any(isinstance(type_, SequenceType) for type_ in call.reads + call.outputs)
    holds = has_sequence or kinds.handles_optionals(node) or kinds.makes_maps(node)
    moves = registry.is_implemented(node) and (holds or _only_shapes_are_unknown(node, operands, call.outputs))
    results = [stand_in(type_, 0) for type_ in call.outputs]
    whole = prim.Opaque("moves" if moves else "anything")
    results = [Tensor(whole, tuple(operands), y.dtype, y.shape) for y in results]
    return Insides(operands, results, results)


def _only_shapes_are_unknown(node: Node, operands: Sequence[Tensor], outputs: Sequence[Type]) -> bool:
    """As for a Reshape or a Slice whose integers depend on data: one type goes in and comes out, beside integers."""
    same = all(_member(type_).dtype in (None, operands[0].dtype) for type_ in outputs) if operands else False
    definition = registry.definition(node)
    goes_by_values = definition.direct and len(operands) == 1  # As Unique does.
    return same and not (definition.draws or goes_by_values) and all(x.dtype.kind in "iub" for x in operands[1:])


def _member(type_: Type) -> TensorType:
    return type_ if isinstance(type_, TensorType) else next(iter(type_.items), UNKNOWN)


def stand_in(type_: Type, guessed_rank: int) -> Tensor:
    """A tensor of this type, or a member of this sequence, with guesses for what is unknown."""
    stated = _member(type_)
    shape = (1,) * guessed_rank if stated.shape is None else stated.shape
    x = as_traced(TensorType(FLOAT32 if stated.dtype is None else stated.dtype, shape, stated.elements))
    assert isinstance(x, Tensor)
    return Tensor(prim.Given(), (), x.dtype, x.shape, x.known)


def _traced(node: Node, operands: Sequence[Tensor]) -> list[Tensor] | None:
    given = iter(operands)
    args = [next(given) if name else None for name in node.inputs]
    try:
        definition = registry.definition(node)
        registry.check_types(node, args)
        with symbolic(""), claims.recording():  # No proof rests on this trace, so its claims need no audit.
            results = [] if definition.direct else registry.call(definition.function, node, args)
    except (GraphcertError, ValueNeeded):
        return None
    return results if results and all(isinstance(y, Tensor) for y in results) else None


def links(node: Node) -> Iterator[tuple[str, str]]:
    """How values enter and leave a node's subgraphs, each as the name that gives and the name that takes."""
    for body in node.subgraphs:
        taken, given = [port.name for port in body.inputs], [port.name for port in body.outputs]
        yield from zip(reversed(node.inputs), reversed(taken))
        yield from zip(reversed(given), reversed(node.outputs))
        if node.kind == "Loop":
            yield from zip(given, taken[1:])
        elif node.kind == "Scan":
            yield from zip(given, taken[: len(taken) - node.attrs.get("num_scan_inputs", 0)])
