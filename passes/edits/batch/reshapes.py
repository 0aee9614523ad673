"""Where the rows go when a node gives its operand another shape.

At an old size above 1 there is one answer. At 1 the old shapes do not show which 1 is the batch, or whether it has been
folded into a neighbour or dropped, so there are several to try.
"""

from collections.abc import Iterator
from dataclasses import replace

from graphcert.graph import dims
from graphcert.graph.dims import Shape
from graphcert.graph.ir import Node
from graphcert.graph.types import tensor_type
from graphcert.ops import kinds
from graphcert.passes.edits.batch.draft import Draft, Value
from graphcert.passes.edits.batch.places import Place, Stuck, quotient


def only_reshapes(draft: Draft, node: Node) -> bool:
    """`x[0]` does so too, on a batch of one."""
    x, *others = (draft.values[name] for name in node.reads)
    if x.place is None or any(other.held.places for other in others):
        return False
    if node.kind != "Gather" or draft.old_size != 1:
        return kinds.only_reshapes(node)
    picks_the_row = not x.lifted and x.place == Place(node.attr("axis") % len(x.shape))
    return picks_the_row and tensor_type(others[0].held.type).elements in ((0,), (-1,))


def reshapings(draft: Draft, node: Node, x: Value) -> Iterator[None]:
    """Stand for the node by `x` in the shape of its result, in one way after another, the likeliest first."""
    (name,) = node.outputs
    target = tensor_type(draft.old[name]).shape
    if target is None:
        raise Stuck("its shape depends on data")
    places = _places(draft, x, target)
    is_dropped = draft.old_size == 1 and not (places and places[0].fold == 1)
    if (own := _own_place(draft, node)) in places:
        assert own is not None
        places.remove(own)
        (held,) = draft.follow(node, [draft.values.get(name) for name in node.inputs])
        draft.add(node, [Value(name, held, numbered=x.numbered)])
        yield
    elif not places and draft.old_size > 1:
        raise Stuck("it splits the rows of the batch over several axes")
    for place in places:
        draft.stand_for(node, rearranged(draft, x, draft.shape_with(target, place), place))
        yield
    if is_dropped:
        draft.stand_for(node, lifted(draft, x, target))
        yield


def _own_place(draft: Draft, node: Node) -> Place | None:
    """Where the node itself would put the rows."""
    operands = [draft.values.get(name) for name in node.inputs]
    if not kinds.only_reshapes(node) or any(x and x.lifted for x in operands):
        return None
    try:
        (held,) = draft.follow(node, operands)
    except Stuck:
        return None
    is_old = draft.at_old_size(tensor_type(held.type).shape or ()) == tensor_type(draft.old[node.outputs[0]]).shape
    return held.places[0] if is_old else None


def _places(draft: Draft, x: Value, target: Shape) -> list[Place]:
    assert x.place is not None
    direct = []
    for axis, size in enumerate(target):
        outer = quotient(x.place.runs(x.shape), dims.product(target[:axis]))
        inner = quotient(quotient(size, draft.old_size), outer)
        if inner is not None and outer is not None:
            direct.append(Place(axis, outer, inner))
    if (whole := [place for place in direct if place.fold == 1]) or draft.old_size > 1:
        return whole or direct
    # Ahead of heads the batch is usually folded into them, and ahead of the features into the positions.
    direct.sort(key=lambda place: place.outer != 1 or place.axis == len(target) - 1)
    moved = [Place(axis) for axis, size in enumerate(target) if size == 1]
    old = draft.at_old_size(x.shape)
    is_transpose = len(old) == len(target) and [n for n in old if n != 1] == [n for n in target if n != 1]
    return moved + direct if is_transpose else direct + moved


def rearranged(draft: Draft, x: Value, shape: Shape, place: Place) -> Value:
    """`x` in this shape, with the elements of each row in their order, and the rows at that place."""
    assert x.place is not None
    old, new = x.place.runs(x.shape), place.runs(shape)
    if old not in (new, 1):
        x = draft.reshaped(x, (old, draft.batch, x.place.stride(x.shape)), Place(1))
        x = draft.build("Transpose", x, perm=(1, 0, 2), place=Place(0))
    if new not in (old, 1):
        x = draft.reshaped(x, (draft.batch, new, place.stride(shape)), Place(0))
        x = draft.build("Transpose", x, perm=(1, 0, 2), place=Place(1))
    return draft.reshaped(x, shape, place)


def lifted(draft: Draft, x: Value, old: Shape) -> Value:
    """With the rows along a new first axis, ahead of the `old` shape."""
    return replace(rearranged(draft, x, (draft.batch, *old), Place(0)), lifted=True)
