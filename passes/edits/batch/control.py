"""Taking the rows through the subgraphs of If, Loop and Scan. All rows must take the same way through them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from graphcert.graph.ir import Graph, Node, Port
from graphcert.graph.types import TensorType, tensor_type
from graphcert.ops import scans
from graphcert.passes.edits.batch.draft import Draft, Value
from graphcert.passes.edits.batch.operands import ROW_DEPENDENT, differs_by_row
from graphcert.passes.edits.batch.places import MIXES, Held, Place, Stuck
from graphcert.passes.edits.batch.ports import free_port

Demand: TypeAlias = Literal["own axis", "same rank", "some axis"]
"""Of an output: that it has an axis for the batch alone; that it is not lifted; or only that it is no scalar."""

Walk: TypeAlias = Callable[[Draft, Sequence[Node], Mapping[str, Demand]], None]
"""Adds what stands for these nodes, among whose results the named ones are outputs."""

_ONE_WAY = "what the rows hold decides one way for all of them"


def free_control(draft: Draft, node: Node, walk: Walk) -> None:
    if any(draft.values[name].lifted or draft.values[name].numbered for name in filter(None, node.inputs)):
        raise Stuck("the rows cannot be followed into its body")
    if node.kind == "If":
        _free_branches(draft, node, walk)
    elif node.kind == "Loop" or (node.kind == "Scan" and not scans.layout(node).batched):
        _free_trips(draft, node, walk)
    else:
        raise Stuck("the rows cannot be followed into its body")


def _freed(draft: Draft, body: Graph, walk: Walk) -> Graph:
    """The body, once the draft has the values of its inputs."""
    start, names = len(draft.nodes), [port.name for port in body.outputs]
    try:
        walk(draft, body.nodes, dict.fromkeys(names, "same rank"))
        nodes = draft.standing(start)
    finally:
        del draft.nodes[start:]

    def ports(old: Sequence[Port]) -> tuple[Port, ...]:
        return tuple(free_port(port, draft.values[port.name].held, draft.batch) for port in old)

    own = {name: draft.constants[name] for name in names if name in body.constants}
    needed = replace(body, nodes=nodes, constants=own, annotations=()).computing(names)
    return replace(needed, inputs=ports(body.inputs), outputs=ports(body.outputs))


def _free_branches(draft: Draft, node: Node, walk: Walk) -> None:
    """A branch that the old sizes decide takes the If's place. Otherwise both must put the rows in the same places."""
    condition = draft.values[node.inputs[0]]
    if condition.held.places:
        raise Stuck(_ONE_WAY)
    (flag,) = tensor_type(draft.old[condition.name]).elements or (None,)
    if isinstance(flag, int):
        taken = node.attrs["then_branch" if flag else "else_branch"]
        walk(draft, taken.nodes, {})
        for name, port in zip(node.outputs, taken.outputs):
            draft.stand_for(replace(node, outputs=(name,), name=""), draft.values[port.name])
        return
    freed = node.map_subgraphs(lambda body: _freed(draft, body, walk))
    results = []
    for name, *ports in zip(node.outputs, *(body.outputs for body in node.subgraphs)):
        first, second = (draft.values[port.name] for port in ports)
        if first.held.places != second.held.places or (first.held.places and not first.place):
            raise Stuck("its branches hold the rows in different ways; choose one with --set")
        results.append(_like_old(draft, name, first.place))
    draft.add(freed, results)


def _free_trips(draft: Draft, node: Node, walk: Walk) -> None:
    """A state that starts out shared, and takes up rows on its first trip, is given to each row from the start."""
    (body,) = node.subgraphs
    operands = [draft.values.get(name) for name in node.inputs]
    scan = scans.layout(node) if node.kind == "Scan" else None
    # A Loop's condition counts as its first state.
    ahead, count = (0, scan.states) if scan else (1, len(body.inputs) - 1)
    states = range(ahead, ahead + count)
    places = [x.place if x else None for x in operands] + [None] * (len(body.inputs) - len(operands))
    if any(x and x.held.places and not x.place for x in operands):
        raise Stuck("the rows cannot be followed through a sequence in its body")
    for slot, course in enumerate(scan.inputs if scan else (), count):
        if (place := places[slot]) and (x := operands[slot]):
            if place.axis == course.axis_in(len(x.shape)):
                raise Stuck(MIXES)
            places[slot] = replace(place, axis=place.axis - (place.axis > course.axis_in(len(x.shape))))
    while True:
        draft.values |= {port.name: _like_old(draft, port.name, at) for port, at in zip(body.inputs, places)}
        freed = _freed(draft, body, walk)
        results = [draft.values[port.name] for port in body.outputs]
        gained = {slot: y.place for slot, y in zip(states, results) if y.place and not places[slot]}
        if not gained:
            break
        places = [gained.get(slot, place) for slot, place in enumerate(places)]
    if not scan and any(places[:2]):
        raise Stuck(_ONE_WAY)
    if any(y.held.places != ((place,) if place else ()) for y, place in zip(results, places[ahead : ahead + count])):
        raise Stuck("its body does not hand the rows on as it took them")
    for slot in states:
        if (place := places[slot]) and (x := operands[slot]) and not x.place:
            if differs_by_row(draft, x, place):
                raise Stuck(ROW_DEPENDENT)
            operands[slot] = draft.spread(x, place)
    given = [y.place for y in results[ahead:count]]
    for i, y in enumerate(results[count:]):
        stack = scan.outputs[i].axis_in(len(y.shape) + 1) if scan and y.place else 0
        given.append(replace(y.place, axis=y.place.axis + (y.place.axis >= stack)) if y.place else None)
    changed = replace(node.map_subgraphs(lambda _: freed), inputs=tuple(x.name if x else "" for x in operands))
    draft.add(changed, [_like_old(draft, name, place) for name, place in zip(node.outputs, given) if name])


def _like_old(draft: Draft, name: str, place: Place | None) -> Value:
    """A value of the type that it had, but with rows at this place."""
    if place is None:
        return Value(name, Held(draft.old[name]))
    old = tensor_type(draft.old[name])
    if old.shape is None or old.shape[place.axis : place.axis + 1] != (place.fold * draft.old_size,):
        raise Stuck("the size of the batch's axis depends on the way through it")
    return Value(name, Held(TensorType(old.dtype, draft.shape_with(old.shape, place)), (place,)))
