"""Indexing along the batch by the row's own number, as `x[arange(n), i]` and slice assignments are exported.

The old numbers are constants, or have been added to a flat index. They give way to a Range. That they really were the
rows' own is for the check at the old size to show.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graphcert.graph import dims
from graphcert.graph.dtypes import INT64
from graphcert.graph.dtypes import to_onnx as type_code
from graphcert.graph.ir import Node
from graphcert.graph.types import tensor_type
from graphcert.passes.edits.batch.draft import Draft, Value
from graphcert.passes.edits.batch.operands import refit
from graphcert.passes.edits.batch.places import MIXES, Place, Stuck
from graphcert.passes.edits.batch.reshapes import rearranged, reshapings

_FIRST_OPSET = 11


def indexes_the_batch(draft: Draft, node: Node) -> bool:
    if (
        node.kind not in ("Gather", "GatherND", "ScatterND")
        or node.attrs.get("batch_dims")
        or draft.opset < _FIRST_OPSET
    ):
        return False
    x, index = (draft.values[name] for name in node.inputs[:2])
    if x.lifted or index.lifted:
        return False
    if node.kind == "Gather":
        return x.place is not None and x.place.axis == node.attr("axis") % len(x.shape) == 0 and x.place.outer == 1
    place = x.place or (Place(0) if node.kind == "ScatterND" and x.shape[0] == draft.old_size else None)
    return place is not None and place.fold == 1 and bool(dims.at_most(place.axis + 1, index.shape[-1]))


def by_row_number(draft: Draft, node: Node) -> Iterator[None]:
    """Stand for a node that `indexes_the_batch`, in one way after another."""
    x, index, *updates = (draft.values[name] for name in node.inputs)
    if index.place and draft.old_size > 1 and not index.numbered:
        raise Stuck(MIXES)
    index = replace(index, numbered=False)
    if node.kind == "Gather":
        yield from reshapings(draft, node, _gathered(draft, x, index))
        return
    index = index if index.place else _spread(draft, index)
    column, count = x.place.axis if x.place else 0, dims.bounds(index.shape[-1])[0]
    parts = [
        _row_numbers(draft, index) if i == column else draft.build("Gather", index, draft.sizes([i]), axis=-1)
        for i in range(count)
    ]
    refit(draft, node, [x, draft.build("Concat", *parts, axis=-1, place=index.place), *updates], by_number=True)
    yield


def _spread(draft: Draft, index: Value) -> Value:
    each = dims.divide_exactly(index.shape[0], draft.old_size) if len(index.shape) > 1 else None
    if each is None:
        raise Stuck(MIXES)
    return draft.spread(index, Place(0, 1, each))


def _row_numbers(draft: Draft, index: Value) -> Value:
    """A column for these index tuples, with the number of the row that each belongs to."""
    place, shape = index.place, (*index.shape[:-1], 1)
    if place is None or place.axis == len(shape) - 1:
        raise Stuck(MIXES)
    count = draft.reshaped(draft.sizes([draft.batch]), (), None)
    numbers = draft.build("Range", draft.constant(np.array(0, INT64)), count, draft.constant(np.array(1, INT64)))
    if place.fold != 1:
        column = draft.reshaped(numbers, (draft.batch, 1), None)
        numbers = draft.build("Expand", column, draft.sizes([place.outer, 1, place.inner]))
    along = draft.reshaped(numbers, [size if axis == place.axis else 1 for axis, size in enumerate(shape)], None)
    return draft.build("Expand", along, draft.sizes(shape))


def _gathered(draft: Draft, x: Value, index: Value) -> Value:
    """Of each row of `x`, the slices that its own part of the index picks."""
    assert x.place is not None
    each = dims.divide_exactly(dims.product(draft.at_old_size(index.shape)), draft.old_size)
    if each is None or dims.product(index.shape) == 0:
        raise Stuck(MIXES)
    if index.place:
        index = rearranged(draft, index, (draft.batch, each, 1), Place(0))
    else:
        index = draft.spread(draft.reshaped(index, (draft.old_size, each, 1), None), Place(0))
    if tensor_type(index.held.type).dtype != INT64:
        index = draft.build("Cast", index, to=type_code(INT64), place=Place(0))
    tuples = draft.build("Concat", _row_numbers(draft, index), index, axis=-1)
    rows = draft.reshaped(x, (draft.batch, x.place.inner, *x.shape[1:]), Place(0))
    return draft.build("GatherND", rows, tuples, place=Place(0))
