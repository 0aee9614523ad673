"""The walk through a graph's nodes that frees its batch, going back to an earlier choice where a node is stuck."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from graphcert.graph import dims
from graphcert.graph.batch_ports import with_free_inputs
from graphcert.graph.domain import InputAxis
from graphcert.graph.errors import InputError
from graphcert.graph.ir import Graph, Node
from graphcert.graph.types import tensor_type
from graphcert.ops import kinds
from graphcert.ops.agreement import agreed
from graphcert.ops.analysis import Analyzer
from graphcert.ops.insides import all_types
from graphcert.ops.registry import may_draw
from graphcert.passes.edits.batch.control import Demand, free_control
from graphcert.passes.edits.batch.draft import Draft, Value
from graphcert.passes.edits.batch.indexing import by_row_number, indexes_the_batch
from graphcert.passes.edits.batch.operands import ROW_DEPENDENT, refit
from graphcert.passes.edits.batch.places import Held, Place, Stuck
from graphcert.passes.edits.batch.ports import free_port
from graphcert.passes.edits.batch.reshapes import only_reshapes, reshapings

_MAX_RETREATS = 200
"""How often earlier choices are changed to get past one node."""


def with_free_batch(graph: Graph, axes: Collection[InputAxis], name: str, opset: int) -> Graph:
    """The graph for any size `name` of these axes, which have one fixed size now, and belong to distinct inputs.

    Raises `InputError`, with the node that stands in the way.
    """
    ports = graph.outputs
    needed = graph.computing([port.name for port in ports])
    old = all_types(needed, agreed(Analyzer()))
    (old_size,) = {dims.bounds((tensor_type(old[input_]).shape or ())[axis])[0] for input_, axis in axes}
    inputs = with_free_inputs(needed, axes, name)
    names = [port.name for port in ports]

    def attempt(demand: Demand) -> Draft:
        draft = Draft(inputs, old, dims.symbol(name, 1), old_size, opset)
        for input_, axis in axes:
            draft.values[input_] = Value(input_, Held(draft.values[input_].held.type, (Place(axis),)))
        _walk(draft, needed.nodes, dict.fromkeys(names, demand))
        return draft

    try:
        draft = attempt("some axis")
        if old_size == 1 and not all(_has_own_axis(draft.values[output]) for output in names):
            with suppress(Stuck):
                draft = attempt("own axis")
        folded = {output: _folded(draft, draft.values[output]) for output in names if draft.values[output].lifted}
    except Stuck as refusal:
        raise InputError(f"cannot free {name!r}: {refusal}") from None
    whole = replace(inputs, nodes=(*draft.prelude, *draft.standing()), constants=draft.constants, annotations=())
    whole = whole.renamed({old: draft.fresh(old) for old in folded} | {x.name: old for old, x in folded.items()})
    outputs = (free_port(port, folded.get(port.name, draft.values[port.name]).held, draft.batch) for port in ports)
    return replace(whole.computing(names), outputs=tuple(outputs))


def _has_own_axis(x: Value) -> bool:
    return not x.lifted and all(place.fold == 1 for place in x.held.places)


def _folded(draft: Draft, x: Value) -> Value:
    """An output keeps its rank. So if it is lifted, its rows are joined along what was its first axis."""
    batch, first, *others = x.shape
    return draft.reshaped(x, (batch * first, *others), Place(0, 1, first))


def _walk(draft: Draft, nodes: Sequence[Node], outputs: Mapping[str, Demand]) -> None:
    """Add what stands for each node. A stuck one sends the walk back to the latest choice that it follows from."""
    ways: list[Iterator[None]] = []
    behind: dict[str, int] = {}  # For each value, a bit for each node that it follows from.
    furthest, suspects, retreats, refusal = -1, 0, 0, ""
    while len(ways) < len(nodes):
        at, node = len(ways), nodes[len(ways)]
        causes = 0
        for name in node.reads:
            causes |= behind.get(name, 0)
        behind.update(dict.fromkeys(node.outputs, causes | 1 << at))
        ways.append(_checked_ways(draft, node, outputs))
        try:
            next(ways[at])
        except Stuck as stuck:
            if at > furthest:
                furthest, suspects, retreats, refusal = at, causes, 0, f"{node.kind} {node.label!r}: {stuck}"
            ways.pop()
            retreats += 1
            causes |= suspects
            while ways and not (causes >> len(ways) - 1 & 1 and _has_another(ways[-1])):
                ways.pop()
            if not ways or retreats > _MAX_RETREATS:
                raise Stuck(refusal) from None


def _has_another(ways: Iterator[None]) -> bool:
    try:
        next(ways)
    except Stuck:
        return False
    return True


def _checked_ways(draft: Draft, node: Node, outputs: Mapping[str, Demand]) -> Iterator[None]:
    """Those in which the node's results that are outputs are as demanded."""
    problems: list[str] = []
    for _ in _ways(draft, node):
        found = [_unmet(draft.values[name], outputs[name]) for name in node.outputs if name in outputs]
        problems += filter(None, found)
        if not any(found):
            yield
    raise Stuck(problems[0] if problems else "there is no other way")


def _unmet(x: Value, demand: Demand) -> str | None:
    if x.numbered:
        return ROW_DEPENDENT
    has_none = x.lifted and (demand == "same rank" or len(x.shape) == 1)
    if has_none or (demand == "own axis" and not _has_own_axis(x)):
        return "it gives an output that has no axis for the batch; choose an earlier value with --outputs"
    return None


def _ways(draft: Draft, node: Node) -> Iterator[None]:
    """Add what stands for the node. If it is asked again, it does so in another way."""
    if tensor_type(draft.old.get(kinds.training_flag(node))).elements == (0,):
        node = replace(node, inputs=node.inputs[:2])
    if any(may_draw(inner) for inner in (node, *(inner for body in node.subgraphs for inner in body.all_nodes()))):
        raise Stuck("it draws random numbers, so its rows cannot be compared")
    draft.stem = next(filter(None, node.outputs))
    operands = [draft.values.get(name) for name in node.inputs]
    if not any(draft.values[name].held.places for name in node.reads):
        draft.add(node, [Value(name, Held(draft.old[name])) for name in node.outputs if name])
    elif kinds.only_measures(node):
        _keep_old_sizes(draft, node)
    elif node.subgraphs:
        free_control(draft, node, _walk)
    elif only_reshapes(draft, node):
        yield from reshapings(draft, node, draft.values[node.inputs[0]])
        return
    elif indexes_the_batch(draft, node):
        yield from by_row_number(draft, node)
        return
    else:
        refit(draft, node, operands)
    yield


def _keep_old_sizes(draft: Draft, node: Node) -> None:
    type_ = tensor_type(draft.old[node.outputs[0]])
    if type_.elements is None or type_.shape is None:
        raise Stuck("its shape depends on data")
    sizes = draft.sizes([size for size in type_.elements if not isinstance(size, float)])
    draft.stand_for(node, draft.reshaped(sizes, type_.shape, None))
