"""Fitting a node's other operands to rows of any number.

A node that does not take the rows as it stands is tried with other operands: sizes that follow the batch, and shared
values that are repeated for each row. Its trace says which of these fit.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Graph, Node, schema
from graphcert.graph.types import tensor_type
from graphcert.interp.interpreter import Interpreter, Run
from graphcert.interp.values import Mode, tensors
from graphcert.ops import kinds
from graphcert.ops.insides import insides
from graphcert.passes.edits.batch.draft import Draft, Value
from graphcert.passes.edits.batch.places import Held, Place, Stuck
from graphcert.passes.edits.batch.reshapes import lifted, rearranged

ROW_DEPENDENT = "it reads a constant that differs from row to row"
_MAX_TRIES = 400
_NO_END = 2**63 - 1

_Partners: TypeAlias = Sequence[tuple[Value, Place]]
"""The node's other operands that hold rows."""


@dataclass(frozen=True)
class _Option:
    """One thing to pass as an operand. If it is the first row of a shared value, `cut` is that and where it was cut."""

    value: Value | None
    cut: tuple[Value, Place] | None = None


def refit(draft: Draft, node: Node, operands: Sequence[Value | None], *, by_number: bool = False) -> None:
    """Add the node, with the fewest changes to its operands that let it take any number of rows."""
    if any(x and x.lifted for x in (operands if node.kind == "Concat" else operands[:1])):
        node, operands = _with_later_axes(draft, node, operands)
    elif "ends" in node.attrs and operands[0] and operands[0].place:
        node = _to_the_end(draft, node, operands[0], operands[0].place)
    first: Stuck | None = None
    for options in itertools.islice(_tries(draft, node, operands), _MAX_TRIES):
        chosen = [option.value for option in options]
        try:
            results = draft.follow(node, chosen, by_number=by_number)
            values = [_result(draft, name, held) for name, held in zip(node.outputs, results) if name]
        except Stuck as stuck:
            first = first or stuck
            continue
        differ = [differs_by_row(draft, *option.cut) for option in options if option.cut]
        if any(differ) or any(x and x.numbered for x in chosen):
            if not all(_is_integer(value) for value in values):
                raise Stuck(ROW_DEPENDENT)
            values = [replace(value, numbered=True) for value in values]
        draft.add(replace(node, inputs=tuple(x.name if x else "" for x in chosen)), values)
        return
    assert first is not None
    raise first


def _result(draft: Draft, name: str, held: Held) -> Value:
    old, new = tensor_type(draft.old[name]).shape, tensor_type(held.type).shape
    if new is None or draft.at_old_size(new) == old:
        return Value(name, held)
    if old is not None and new == (draft.batch, *old) and draft.old_size == 1:
        return Value(name, held, lifted=True)
    raise Stuck("its shape depends on data" if old is None else "the rows cannot be followed through this op")


def _is_integer(x: Value) -> bool:
    dtype = tensor_type(x.held.type).dtype
    return dtype is not None and dtypes.is_integer(dtype)


def _tries(draft: Draft, node: Node, operands: Sequence[Value | None]) -> Iterator[Sequence[_Option]]:
    plain = [_Option(x) for x in operands]
    yield plain
    inner = insides(node, draft.old)
    used = {*inner.results, *(arg for x in inner.primitives for arg in x.args)}
    sizes = {name for name, x in zip(node.reads, inner.operands) if x not in used}
    others = [
        [] if x is None else list(_other_sizes(draft, x) if name in sizes else _other_data(draft, node, x, operands))
        for name, x in zip(node.inputs, operands)
    ]
    slots = [slot for slot, options in enumerate(others) if options]
    for count in range(1, len(slots) + 1):
        if count == 2:  # As for a Concat of many constants, which all need the same.
            for place in dict.fromkeys(x.place for x in operands if x and x.place):
                alike = ([o for o in options if o.value and o.value.place == place] for options in others)
                yield [next(iter(options), own) for options, own in zip(alike, plain)]
        for changed in itertools.combinations(slots, count):
            yield from itertools.product(*(others[i] if i in changed else [own] for i, own in enumerate(plain)))


def _other_sizes(draft: Draft, x: Value) -> Iterator[_Option]:
    """A vector of sizes with one of them, or all, in proportion to the batch."""
    type_ = tensor_type(x.held.type)
    if type_.dtype != dtypes.INT64 or type_.elements is None or len(x.shape) != 1:
        return
    old = [entry for entry in type_.elements if not isinstance(entry, float)]
    parts = (dims.divide_exactly(n, draft.old_size) if dims.at_most(0, n) and n != _NO_END else None for n in old)
    new = [n if part is None else part * draft.batch for n, part in zip(old, parts)]
    for entries in dict.fromkeys([*((*old[:i], new[i], *old[i + 1 :]) for i in range(len(old))), tuple(new)]):
        with suppress(Stuck):
            yield _Option(draft.sizes(entries))


def _other_data(draft: Draft, node: Node, x: Value, operands: Sequence[Value | None]) -> Iterator[_Option]:
    if tensor_type(x.held.type).shape is None:
        return
    partners = [(y, y.place) for y in operands if y and y.place and y is not x]
    if x.lifted:  # To broadcast, it needs the rank of the result.
        missing = len(tensor_type(draft.old[node.outputs[0]]).shape or ()) + 1 - len(x.shape)
        if missing > 0:
            yield _Option(lifted(draft, x, (*[1] * missing, *x.shape[1:])))
    elif x.place is None:
        yield from _for_each_row(draft, x, partners)
    elif any(y.lifted for y, _ in partners):
        yield _Option(lifted(draft, x, draft.at_old_size(x.shape)))
    elif draft.old_size == 1:
        yield from map(_Option, _aligned(draft, x, x.place, partners))


def _for_each_row(draft: Draft, shared: Value, partners: _Partners) -> Iterator[_Option]:
    """A shared value, along each axis that is as long as the old batch, or as a partner's folded axis."""
    folds = dict.fromkeys([(1, 1), *((place.outer, place.inner) for _, place in partners)])
    for axis, (outer, inner) in itertools.product(range(len(shared.shape)), folds):
        if shared.shape[axis] == outer * draft.old_size * inner:
            place = Place(axis, outer, inner)
            if draft.old_size > 1 and place.fold == 1:
                yield _Option(draft.first_row(shared, place), (shared, place))
            yield _Option(draft.spread(shared, place), (shared, place))
    if any(y.lifted for y, _ in partners):
        yield _Option(draft.spread(draft.reshaped(shared, (1, *shared.shape), None), Place(0)))


def _aligned(draft: Draft, x: Value, own: Place, partners: _Partners) -> Iterator[Value]:
    """Rows that met a partner's by broadcasting, as only a batch of 1 can: with fewer axes, or against heads."""
    for y, theirs in partners:
        padded = (*[1] * (len(y.shape) - len(x.shape)), *draft.at_old_size(x.shape))
        if len(y.shape) > len(x.shape) and padded[theirs.axis] in (1, theirs.fold):
            place = theirs if padded[theirs.axis] == theirs.fold else Place(theirs.axis)
            moved = rearranged(draft, x, draft.shape_with(padded, place), place)
            yield moved if place == theirs else _repeated(draft, moved, theirs)
        if own.fold == 1 != theirs.fold:
            yield _repeated(draft, x, replace(theirs, axis=own.axis))


def _repeated(draft: Draft, x: Value, place: Place) -> Value:
    before, after = x.shape[: place.axis], x.shape[place.axis + 1 :]
    apart = draft.reshaped(x, (*before, 1, draft.batch, 1, *after), Place(place.axis + 1))
    copies = draft.build("Expand", apart, draft.sizes([place.outer, 1, place.inner, *[1] * len(after)]))
    return draft.reshaped(copies, draft.shape_with(x.shape, place), place)


def _with_later_axes(draft: Draft, node: Node, operands: Sequence[Value | None]) -> tuple[Node, Sequence[Value | None]]:
    """For a first operand that is lifted: the axes that the node counts from the front move up by one."""

    def later(axes: object) -> list[int]:
        return [int(axis) + (int(axis) >= 0) for axis in np.ravel(np.array(axes))]

    attrs = dict(node.attrs)
    if node.attr("axis") is not None:
        attrs["axis"] = later(node.attr("axis"))[0]
    if node.attr("axes"):
        attrs["axes"] = tuple(later(node.attr("axes")))
    rules = schema(node.op, node.opset, node.domain)
    if rules and "perm" in rules.attributes and operands[0]:
        attrs["perm"] = (0, *later(node.attr("perm") or range(len(operands[0].shape) - 2, -1, -1)))
    operands = list(operands)
    is_total = not (node.attr("axes") or any(operands[1:]) or node.attr("noop_with_empty_axes"))
    if node.op.startswith("Reduce") and is_total and rules and operands[0]:
        own = tuple(range(1, len(operands[0].shape)))
        if "axes" in rules.attributes:
            return replace(node, attrs={**attrs, "axes": own}), operands
        return replace(node, inputs=(node.inputs[0], draft.sizes(own).name)), [operands[0], draft.sizes(own)]
    for slot, (formal, x) in enumerate(zip(rules.inputs if rules else (), operands)):
        type_ = tensor_type(x.held.type if x else None)
        if x and formal.name in ("axis", "axes") and all(isinstance(n, int) for n in type_.elements or [None]):
            operands[slot] = draft.constant(np.array(later(type_.elements), type_.dtype).reshape(dims.static(x.shape)))
    return replace(node, attrs=attrs), operands


def _to_the_end(draft: Draft, node: Node, x: Value, place: Place) -> Node:
    """Before opset 10 a Slice has its ends as an attribute. One that takes in the whole old batch now has none."""
    ends, size = node.attrs["ends"], draft.at_old_size(x.shape)[place.axis]
    axes = [axis % len(x.shape) for axis in node.attr("axes") or range(len(ends))]
    opened = (_NO_END if axis == place.axis and dims.at_most(size, end) else end for axis, end in zip(axes, ends))
    return replace(node, attrs={**node.attrs, "ends": tuple(opened)})


def differs_by_row(draft: Draft, shared: Value, place: Place) -> bool:
    """Whether the old rows of a shared value are known to differ. If it is no constant, the check finds that out."""
    if draft.old_size == 1:
        return False
    part = Graph(draft.inputs, (), (*draft.prelude, *draft.standing()), draft.constants).computing([shared.name])
    read = {shared.name, *(name for node in part.nodes if not kinds.only_measures(node) for name in node.reads)}
    for port in draft.inputs:
        if port.name in read and draft.old_size in (tensor_type(port.type).shape or ()):
            raise Stuck(f"it reads the input {port.name!r} row by row, so --dynamic must name that too")
    if replace(part, inputs=()).captures:
        return False
    try:
        (result,) = Interpreter(Mode.STRICT).run(replace(part, inputs=()), {}, Run())
    except GraphcertError:
        return False
    (array,) = (held.array for held in tensors(result))
    stride = dims.static([place.stride(shared.shape)])
    rows = array.reshape(-1, draft.old_size, *stride or ()) if array.size else array.reshape(0, 1)
    return not all(np.array_equal(rows[:, 0], row, equal_nan=array.dtype.kind == "f") for row in rows.swapaxes(0, 1))
