"""Structural hashing: values with the same hash are computed in the same way, whatever their names.

A value's hash is made of its node's form and of the hashes of its operands. It sees through a copy, the order of
operands that commute, and an If that is decided or whose branches are the same. Values with different hashes may still
be equal: that is for the prover.
"""

import hashlib
from collections.abc import Iterable, Mapping

from graphcert.graph.dtypes import BOOL
from graphcert.graph.ir import Graph, Node, Weight
from graphcert.ops import kinds
from graphcert.ops.registry import is_pure
from graphcert.ops.standard.creation import stated_constant


def constants_of(graph: Graph) -> dict[str, Weight]:
    """The graph's initializers and Constant nodes."""
    stated = {node.outputs[0]: weight for node in graph.nodes if (weight := stated_constant(node))}
    return {**graph.constants, **stated}


def all_constants(graph: Graph) -> dict[str, Weight]:
    """Those of its subgraphs too."""
    return {name: weight for inner in graph.graphs() for name, weight in constants_of(inner).items()}


def constants_in(nodes: Iterable[Node], *graphs: Graph) -> list[Weight]:
    """The constants that these nodes read, in these graphs or their subgraphs."""
    tables = list(map(all_constants, graphs))
    return list(
        dict.fromkeys(table[name] for node in nodes for name in node.reads for table in tables if name in table)
    )


def hashes(graph: Graph, inputs: Mapping[str, bytes]) -> dict[str, bytes]:
    """A hash for every value, given one for each input."""
    by_value = {**inputs, **{name: weight.digest for name, weight in graph.constants.items()}}
    for node in graph.nodes:
        operands = [by_value[name] for name in node.reads]
        stated = stated_constant(node)
        if stated or kinds.is_identity(node):
            by_value[node.outputs[0]] = stated.digest if stated else operands[0]
            continue
        if node.kind == "If":
            sides = [(body, hashes(body, {name: by_value[name] for name in body.captures})) for body in node.subgraphs]
            otherwise, then = ([inner[port.name] for port in body.outputs] for body, inner in sides)
            stated = graph.constants.get(node.inputs[0])
            taken = stated.array.item() if stated and stated.array.size == 1 and stated.array.dtype == BOOL else None
            if otherwise == then or taken is not None:
                by_value.update(zip(node.outputs, then if taken else otherwise))
                continue
        # Two draws differ, so an op that may draw is also known by the name of its stream.
        stream = b"" if is_pure(node) else node.stream.encode()
        operands = sorted(operands) if kinds.commutes(node) else operands
        whole = hashlib.sha256(node.form + stream + b"|".join(operands))
        by_value.update({name: whole.digest() + i.to_bytes(4) for i, name in enumerate(node.outputs)})
    return by_value


def by_name(graph: Graph) -> dict[str, bytes]:
    """A hash for each input, from its name. No weight's bytes start as these do."""
    return {port.name: hashlib.sha256(f"input {port.name}".encode()).digest() for port in graph.inputs}


def same_outputs(before: Graph, after: Graph) -> bool:
    old, new = hashes(before, by_name(before)), hashes(after, by_name(after))
    return [old[port.name] for port in before.outputs] == [new[port.name] for port in after.outputs]


def is_same(before: Graph, after: Graph) -> bool:
    """Whether `after` computes the same outputs and nothing new, which might fail even if no output needs it."""
    old, new = hashes(before, by_name(before)), hashes(after, by_name(after))
    if [old[port.name] for port in before.outputs] != [new[port.name] for port in after.outputs]:
        return False
    known = set(old.values())
    # An If that hashes as its branch may still fail, on its condition or in a node that nothing needs.
    ifs = {(node.form, *map(old.get, node.reads)) for node in before.nodes if node.kind == "If"}

    def is_known(node: Node) -> bool:
        if node.kind == "If":
            return (node.form, *map(new.get, node.reads)) in ifs
        if kinds.is_constant(node) or kinds.is_identity(node):
            return True
        return known.issuperset(new[name] for name in node.outputs if name)

    return all(map(is_known, after.nodes))


def shared_nodes(graph: Graph, other: Graph) -> set[Node]:
    """The nodes of both whose results the other computes in the same way."""
    return {node for a, b in ((graph, other), (other, graph)) for node in set(a.nodes).difference(nodes_only_in(a, b))}


def nodes_only_in(graph: Graph, other: Graph) -> list[Node]:
    """The nodes whose results `other` does not compute in the same way."""
    own, theirs = hashes(graph, by_name(graph)), set(hashes(other, by_name(other)).values())
    return [node for node in graph.nodes if any(own[name] not in theirs for name in node.outputs if name)]
