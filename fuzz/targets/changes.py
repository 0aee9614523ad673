"""What a target changed in a graph: the nodes, and the name that this place goes by in a signature."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence

import onnx

from graphcert.fuzz.causes import ARROW
from graphcert.graph.ir import Graph, Node
from graphcert.ops import kinds
from graphcert.ops.agreement import second_reading
from graphcert.ops.analysis import Analyzer
from graphcert.ops.disputes import disputes
from graphcert.ops.insides import all_types

_MOST_OPS = 4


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
    is_one_for_one = len(old) == len(new) == 1 and old[0].kind == new[0].kind
    if is_one_for_one and not old[0].subgraphs:
        names = sorted({*old[0].attrs, *new[0].attrs})
        values = {name: [getattr(x, "digest", x) for x in (old[0].attr(name), new[0].attr(name))] for name in names}
        if changed := [f"{old[0].kind}.{name}" for name, (was, now) in values.items() if was != now]:
            return " ".join(changed)
    if any(x.kind == y.kind and {*y.outputs} < {*x.outputs} - {""} for x in old for y in new) or (
        is_one_for_one and len(new[0].outputs) < len(old[0].outputs)
    ):
        return "lost output"  # That changes what the others mean, and is the same slip for any op.
    return place_of_ops([node.kind for node in old], [node.kind for node in new])


def measures_a_rewrite(old: Sequence[Node], new: Sequence[Node], before: Graph) -> bool:
    """Whether nodes were rewritten, and a Shape of their result was folded. Any rewrite may leave a shape unknown."""
    ahead = before.computing([node.outputs[0] for node in old if kinds.only_measures(node)]).nodes
    return not all(map(kinds.only_measures, old)) and bool(new) and set(old) <= set(ahead)


def retypes_a_constant(before: Graph, after: Graph) -> bool:
    """Such a fault is no fault of the nodes that happen to read it."""
    kept = before.constants.keys() & after.constants.keys()
    return any(before.constants[name].type.dtype != after.constants[name].type.dtype for name in kept)


def of_disputed_shape(old: Sequence[Node], before: Graph, analyzer: Analyzer) -> bool:
    """Whether runtimes disagree on the shape of what one of these gives. Its rewrite can fit only one reading."""
    first, second = (all_types(graph, analyzer) for graph in (before, second_reading(before, analyzer).graph))
    return any(disputes(node, first) and first.get(name) != second.get(name) for node in old for name in node.outputs)


def place_of_ops(old: Collection[str], new: Collection[str]) -> str:
    """The ops that went, and the others that came. An Identity comes and goes with the context."""
    went = sorted(set(old) - {kinds.IDENTITY, kinds.CONSTANT} or set(old) - {kinds.CONSTANT})
    came = sorted(set(new) - {*old, kinds.IDENTITY, kinds.CONSTANT})
    # An op has many spellings, whether it is fused from them or written out.
    went = ["many"] if len(went) > _MOST_OPS and len(came) == 1 else went
    came = ["many"] if len(came) > _MOST_OPS else came
    return " ".join(went or ["nothing"]) + (ARROW + " ".join(came) if came else "")


def place_in_files(before: onnx.ModelProto, after: onnx.ModelProto) -> str:
    """The ops that went, if `after` is too broken to be read as a graph."""

    def ops(graph: onnx.GraphProto) -> Iterator[str]:
        for node in graph.node:
            yield node.op_type
            yield from (op for attr in node.attribute if attr.HasField("g") for op in ops(attr.g))

    old, new = (Counter(ops(model.graph)) for model in (before, after))
    return place_of_ops(old - new - Counter(_ahead_of_lost(before.graph, after.graph)), ())


def _ahead_of_lost(before: onnx.GraphProto, after: onnx.GraphProto) -> Iterator[str]:
    """The ops that fed a node whose result is now missing. They went only because nothing read them any more."""
    made = {item.name for item in (*after.input, *after.initializer)} | {y for node in after.node for y in node.output}
    lost = ({port.name for port in after.output} | {x for node in after.node for x in node.input}) - made - {""}
    ahead: set[str] = set()
    for node in reversed(before.node):
        if not lost.isdisjoint(node.output):
            ahead.update(node.input)
        elif not ahead.isdisjoint(node.output) and made.isdisjoint(node.output):
            ahead.update(node.input)
            yield node.op_type
