"""What a target changed in a graph: the nodes, and the name that this place goes by in a signature."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence

import onnx

from graphcert.graph.ir import Graph, Node
from graphcert.ops import kinds

_MOST_NEW = 4


def only_in(graph: Graph, other: Graph) -> list[Node]:
    """The nodes of a form that `other` has less often."""
    own, theirs = ([node for node in side.all_nodes() if not kinds.is_constant(node)] for side in (graph, other))
    surplus = Counter(node.form for node in own) - Counter(node.form for node in theirs)
    return [node for node in own if node.form in surplus]


def as_spelled(graph: Graph) -> list[Hashable]:
    """Its nodes with all their names. A pass that changes these has fired, even if the expression is the same."""
    constants = [(name, weight.digest) for inner in graph.graphs() for name, weight in inner.constants.items()]
    return [*constants, *((node.form, node.name, node.inputs, node.outputs) for node in graph.all_nodes())]


def place(old: Sequence[Node], new: Sequence[Node]) -> str:
    """Where the `old` nodes gave way to the `new`. If one node stands for one, the attributes that differ tell more."""
    if len(old) == len(new) == 1 and old[0].kind == new[0].kind and not old[0].subgraphs:
        names = sorted({*old[0].attrs, *new[0].attrs})
        values = {name: [getattr(x, "digest", x) for x in (old[0].attr(name), new[0].attr(name))] for name in names}
        if changed := [f"{old[0].kind}.{name}" for name, (was, now) in values.items() if was != now]:
            return " ".join(changed)
    return place_of_ops([node.kind for node in old], [node.kind for node in new])


def place_of_ops(old: Collection[str], new: Collection[str]) -> str:
    """The ops that went, and the others that came. An Identity comes and goes with the context."""
    went = sorted(set(old) - {kinds.IDENTITY, kinds.CONSTANT} or set(old) - {kinds.CONSTANT})
    came = sorted(set(new) - {*old, kinds.IDENTITY, kinds.CONSTANT})
    came = came if len(came) <= _MOST_NEW else ["many"]  # An op that is spelled out needs others for each attribute.
    return " ".join([*(went or ["nothing"]), *(["->", *came] if came else [])])


def place_in_files(before: onnx.ModelProto, after: onnx.ModelProto) -> str:
    """The place, if `after` is too broken to be read as a graph."""

    def ops(graph: onnx.GraphProto) -> Iterator[str]:
        for node in graph.node:
            yield node.op_type
            yield from (op for attr in node.attribute if attr.HasField("g") for op in ops(attr.g))

    old, new = (Counter(ops(model.graph)) for model in (before, after))
    return place_of_ops(old - new, new - old)
