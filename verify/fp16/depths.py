"""Where in a graph its fp16 tensors lie, and what still computes in float32: all that a report needs to plot it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from graphcert.graph.dtypes import FLOAT32
from graphcert.graph.excerpt import Excerpt, excerpt
from graphcert.graph.ir import Graph, Node
from graphcert.graph.types import TensorType, Type
from graphcert.ops import kinds
from graphcert.ops.analysis import Analyzer
from graphcert.ops.insides import all_types
from graphcert.verify.evaluation import Trial
from graphcert.verify.fp16.measure import Culprit
from graphcert.verify.ranges.analysis import ProvedRange


@dataclass(frozen=True)
class Depths:
    """The outline of a graph, without its weights. A value's *depth* is its longest chain of nodes from an input.

    `fp16` has the depth of each fp16 tensor, and `wide` has, by op, the nodes that compute in float32. `culprit` is the
    first tensor that overflows. It does so on `trial`, and lies at `depth`, among the nodes `around` it.
    """

    fp16: Mapping[str, int]
    wide: Mapping[str, list[str]]
    culprit: str | None = None
    depth: int = 0
    around: Excerpt | None = None
    trial: Trial | None = None


def depths(graph: Graph, analyzer: Analyzer, proofs: Mapping[str, ProvedRange], culprit: Culprit | None) -> Depths:
    """The outline of a graph whose fp16 tensors are those that the `proofs` say."""
    types = all_types(graph, analyzer)
    levels = _levels(graph)
    fp16 = {name: levels.get(name, 0) for name, proof in proofs.items() if proof.half}
    wide: dict[str, list[str]] = {}
    for node in graph.all_nodes():
        computes = not kinds.only_casts(node) and not kinds.is_constant(node)
        if computes and any(_is_float32(types.get(name)) for name in node.outputs if name not in fp16):
            wide.setdefault(node.kind, []).append(node.label)
    if culprit is None:
        return Depths(fp16, wide)
    around = excerpt(graph, types, {culprit.node: "overflow"}) if culprit.node else None
    return Depths(fp16, wide, culprit.loss.value, levels.get(culprit.loss.value, 0), around, culprit.trial)


def _is_float32(type_: Type | None) -> bool:
    return isinstance(type_, TensorType) and type_.dtype == FLOAT32


def _levels(graph: Graph) -> dict[str, int]:
    """The depth of each value. What no input leads to lies where it is first used."""
    nodes = list(_bodies_first(graph))
    from_inputs = {port.name: 0 for port in graph.inputs}
    for node in nodes:
        reads = (*node.reads, *(port.name for body in node.subgraphs for port in body.outputs))
        if earlier := [from_inputs[name] for name in reads if name in from_inputs]:
            from_inputs.update(dict.fromkeys(node.outputs, max(earlier) + 1))
    levels = dict(from_inputs)
    for node in reversed(nodes):
        level = min((levels.get(name, 0) for name in node.outputs if name), default=0)
        for name in node.reads:
            if name not in from_inputs:
                levels[name] = min(level, levels.get(name, level))
    return levels


def _bodies_first(graph: Graph) -> Iterator[Node]:
    """All nodes, each after those of its subgraphs."""
    for node in graph.nodes:
        for body in node.subgraphs:
            yield from _bodies_first(body)
        yield node
