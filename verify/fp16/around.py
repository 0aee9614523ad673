"""A graph without the nodes that cannot be run, so that the rest can be judged and converted around them.

What such a node reads becomes an output, and must stay as it is. What it gives becomes an input, a *stand-in*, of the
type that the file declares for it. Failing that, it is taken to have the rank and type of the node's first float
operand, if its readers can take no other type, and its dims are left open. What follows from a value that has no
stand-in is left out too.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from graphcert.graph import dims, dtypes
from graphcert.graph.domain import axis_name
from graphcert.graph.dtypes import FLOAT64
from graphcert.graph.errors import ModelError
from graphcert.graph.ir import Graph, Names, Node, Port
from graphcert.graph.traversal import needs_first
from graphcert.graph.types import UNKNOWN, TensorType, Type, tensor_type
from graphcert.ops.analysis import Analyzer, entry_types
from graphcert.ops.declared import declared_types
from graphcert.verify.pairing import why_not_run


@dataclass(frozen=True)
class Cut:
    """`graph` is what is left of the `whole`. The nodes that are `left_out` are those `unrun`, and some behind them."""

    whole: Graph
    graph: Graph
    stand_ins: tuple[str, ...] = ()
    left_out: tuple[Node, ...] = ()
    unrun: tuple[Node, ...] = ()

    def mended(self, converted: Graph) -> Graph:
        """The whole, with this conversion in the place of the `graph`."""
        if not self.left_out:
            return converted
        whole, made = self.whole, {name for node in self.left_out for name in node.outputs}
        wanted = {*(name for node in self.left_out for name in node.reads), *(port.name for port in whole.outputs)}
        constants = {name: weight for name, weight in whole.constants.items() if name in wanted}
        # The conversion did not know the names of what was left out, and may have used one, or changed its type.
        inner = {name for node in self.left_out for body in node.subgraphs for g in body.graphs() for name in g.defined}
        ports = {port.name: port for port in (*converted.outputs, *converted.inputs)}
        constants = {name: weight for name, weight in constants.items() if name not in ports}
        fresh = Names({name for g in (*whole.graphs(), *converted.graphs()) for name in g.defined}).fresh
        converted = converted.renamed(
            {name: fresh(name) for name in sorted({*made, *inner, *constants} - ports.keys())}
        )
        nodes = (*converted.nodes, *self.left_out)
        makers = {name: node for node in nodes for name in node.outputs if name}
        return replace(
            whole,
            inputs=tuple(ports[port.name] for port in whole.inputs),
            outputs=tuple(port if port.name in made else ports.get(port.name, port) for port in whole.outputs),
            nodes=tuple(needs_first(nodes, lambda node: [makers[name] for name in node.reads if name in makers])),
            constants={**converted.constants, **constants},
            defaults=converted.defaults,
            annotations=tuple(port for port in whole.annotations if port.name in made),
        )


def cut(graph: Graph, analyzer: Analyzer, refused: Collection[Node], only: Collection[str] | None = None) -> Cut:
    """`refused` are nodes that turned out not to run. With `only`, no other value gets a stand-in."""
    unrun = [node for node in graph.nodes if node in refused or why_not_run(node)]
    if not unrun:
        return Cut(graph, graph)
    declared = declared_types(graph)
    read = {name for node in graph.nodes for name in node.reads}
    types, stand_ins, left_out = entry_types(graph), dict[str, Port](), list[Node]()
    for i, node in enumerate(graph.nodes):
        if node not in unrun and all(name in types for name in node.reads):
            types.update(zip(node.outputs, analyzer.infer(node, types).outputs))
            continue
        left_out.append(node)
        for name in (name for name in node.outputs if name in read and (only is None or name in only)):
            if type_ := _stand_in(name, declared.get(name, UNKNOWN), graph.nodes[i:], types, analyzer):
                types[name] = type_
                stand_ins[name] = Port(name, type_)
    nodes = tuple(node for node in graph.nodes if node not in left_out)
    made = {name for node in nodes for name in node.outputs if name}
    given_out = {port.name: port for port in graph.outputs if port.name in types and port.name not in stand_ins}
    inputs = {port.name for port in graph.inputs}
    operands = (name for node in left_out for name in node.reads if name in made or name in inputs)
    outputs = tuple({**{name: Port(name) for name in operands}, **given_out}.values())
    rest = replace(graph, inputs=(*graph.inputs, *stand_ins.values()), outputs=outputs, nodes=nodes, annotations=())
    return Cut(graph, rest, tuple(stand_ins), tuple(left_out), tuple(unrun))


def _stand_in(
    name: str, declared: Type, nodes: tuple[Node, ...], types: Mapping[str, Type], analyzer: Analyzer
) -> TensorType | None:
    """The type for a result of the first of these nodes, if one is known or forced."""
    stated = tensor_type(declared)
    if stated.dtype is not None and stated.shape is not None:
        return stated
    operands = (tensor_type(types.get(operand)) for operand in nodes[0].reads)
    like = next((x for x in operands if x.dtype is not None and dtypes.is_float(x.dtype) and x.shape is not None), None)
    if like is None:
        return None
    guess = TensorType(stated.dtype or like.dtype, like.shape)
    is_forced = stated.dtype is not None or not _suits(name, replace(guess, dtype=FLOAT64), nodes[1:], types, analyzer)
    opened = replace(guess, shape=tuple(dims.symbol(axis_name((name, axis))) for axis in range(len(guess.shape or ()))))
    return opened if is_forced and _suits(name, opened, nodes[1:], types, analyzer) else None


def _suits(
    name: str, type_: TensorType, later: tuple[Node, ...], types: Mapping[str, Type], analyzer: Analyzer
) -> bool:
    """Whether the later nodes can run on a value of this type, as far as they can be analyzed."""
    known = {**types, name: type_}
    for node in (node for node in later if all(read in known for read in node.reads) and not why_not_run(node)):
        try:
            inferred = analyzer.infer(node, known)
        except ModelError:
            return False
        if inferred.failure:
            return False
        known.update(zip(node.outputs, inferred.outputs))
    return True
