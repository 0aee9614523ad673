"""Comparing two models past their ops that have no definition, by the types that the first declares for the results.

Each such result becomes an input of both graphs, so that what follows can be run and proved. The op's own result
becomes an output, so that what flows into it is compared as always.
"""

from collections import defaultdict
from dataclasses import replace

from graphcert.graph.ir import Graph, Names, Node, Port
from graphcert.graph.types import tensor_type
from graphcert.graph.window import Evidence
from graphcert.ops.declared import trusted, with_declared_types
from graphcert.ops.registry import is_implemented
from graphcert.verify.models.comparison import compare
from graphcert.verify.models.outcome import Result, SearchOptions


def past_declared_results(before: Graph, after: Graph, doubt: Result, options: SearchOptions) -> Result:
    """`doubt` is the inconclusive result of comparing them without those types."""
    trusting = with_declared_types(before, options.domain.dims)
    types = {name: type_ for node in trusting.nodes for name, type_ in zip(node.outputs, node.declared)}
    fresh = Names({name for side in (before, after) for graph in side.graphs() for name in graph.defined}).fresh
    ours, theirs = _undefined(before), _undefined(after)
    ports, names = list[Port](), (dict[str, tuple[str, str]](), dict[str, tuple[str, str]]())
    for old, new in (pair for form, nodes in ours.items() for pair in zip(nodes, theirs[form])):
        for was, now in zip(old.outputs, new.outputs):
            if (type_ := tensor_type(types.get(was))).dtype is not None and type_.shape is not None:
                ports.append(Port(fresh(f"{was} as declared"), type_))
                names[0][was] = names[1][now] = ports[-1].name, fresh(f"{was} as computed")
    if not ports:
        return doubt
    opened = (_opened(graph, ports, own) for graph, own in zip((before, after), names))
    result = compare(next(opened), next(opened), replace(options, samples=()))
    if result.verdict == "equivalent":
        return replace(result, assumptions=(*result.assumptions, *trusted(trusting)))
    if result.finding is None:
        return result
    # The op may never give the values that showed it, so there is no counterexample to run.
    how = f"{result.finding.message}, on values of the declared type for the result of an op that cannot be run"
    return replace(doubt, evidence=Evidence("unchecked", how))


def _undefined(graph: Graph) -> defaultdict[bytes, list[Node]]:
    """Those that the outputs need, by their form and in order."""
    nodes: defaultdict[bytes, list[Node]] = defaultdict(list)
    for node in graph.computing([port.name for port in graph.outputs]).nodes:
        if not is_implemented(node):
            nodes[node.form].append(node)
    return nodes


def _opened(graph: Graph, ports: list[Port], names: dict[str, tuple[str, str]]) -> Graph:
    """`names` has, for each result, the input that takes its place and the output that it becomes."""
    nodes = []
    for node in graph.nodes:
        results = [name for name in node.outputs if name in names]
        nodes.append(replace(node, outputs=tuple(names.get(n, (n, n))[1] for n in node.outputs)) if results else node)
        nodes += [Node("Identity", (names[name][0],), (name,), 1) for name in results]
    outputs = (*graph.outputs, *(Port(computed) for _, computed in names.values()))
    return replace(graph, inputs=(*graph.inputs, *ports), outputs=outputs, nodes=tuple(nodes))
