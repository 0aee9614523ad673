"""Do without sequences that are taken apart or joined as soon as they are built."""

import numpy as np

from graphcert.graph.dtypes import INT64
from graphcert.graph.types import SequenceType
from graphcert.passes.analysis.reordering import transposed
from graphcert.passes.analysis.reshaping import reshaped
from graphcert.passes.rule import Replacement, rule
from graphcert.passes.value import Unknown, Value, build, build_many, integers


def _items(sequence: Value) -> list[Value]:
    """The members of a sequence that was built here, from tensors and by constant positions."""
    edits = []
    while sequence.op in ("SequenceInsert", "SequenceErase"):
        edits.append(sequence)
        sequence = sequence.args[0]
    if sequence.op not in ("SequenceEmpty", "SequenceConstruct", "SplitToSequence"):
        raise Unknown
    items = _parts(sequence) if sequence.op == "SplitToSequence" else sequence.args
    for edit in reversed(edits):
        position, end = edit.operand("position"), len(items) - (edit.op == "SequenceErase")
        (at,) = integers(position.dims) if position else (end,)
        if not -len(items) <= at <= end:
            raise Unknown
        if edit.op == "SequenceErase":
            del items[at]
        else:
            items.insert(at, edit.args[1])
    return items


def _parts(sequence: Value) -> list[Value]:
    """Those of a SplitToSequence, if it is known how many there are."""
    type_, x, split = sequence.scope.types[sequence.name], sequence.args[0], sequence.operand("split")
    if not isinstance(type_, SequenceType) or not type_.items:
        raise Unknown
    axis, count = sequence.attr("axis"), len(type_.items)
    if split is None and not sequence.attr("keepdims"):
        return [build("Gather", x, np.array(index, INT64), axis=axis) for index in range(count)]
    if split is not None and not split.is_constant and split.rank == 1 and split.dtype == INT64:
        return build_many("Split", count, x, axis=axis, split=split)
    lengths = integers([item.shape[axis] for item in type_.items if item.shape])
    return build_many("Split", count, x, axis=axis, split=lengths)


def _is_sliced_singly(sequence: Value) -> bool:
    return sequence.op == "SplitToSequence" and sequence.operand("split") is None


@rule(
    "SequenceAt(sequence, position)",
    example="""(float[N,6] x) => (float[N,2] y) <int64 size = {2}, int64 i = {1}>
        { parts = SplitToSequence<axis=1>(x, size) y = SequenceAt(parts, i) }""",
)
def sequence_item(sequence: Value, position: Value) -> Replacement:
    """An item of a sequence that was just built or split -> the item, an output of a Split, or a Gather."""
    if _is_sliced_singly(sequence) and not sequence.attr("keepdims") and position.rank == 0:
        return build("Gather", sequence.args[0], position, axis=sequence.attr("axis"))
    (index,), items = integers(position.dims), _items(sequence)
    return items[index] if -len(items) <= index < len(items) else None


@rule(
    "ConcatFromSequence(sequence)",
    example="""(float[N,4] a, float[N,4] b) => (float[N,8] y)
        { e = SequenceEmpty() s = SequenceInsert(e, a) t = SequenceInsert(s, b) y = ConcatFromSequence<axis=1>(t) }""",
)
def join_sequence(root: Value, sequence: Value) -> Replacement:
    """A sequence that was just built or split, joined -> a Concat, or a view of what was split."""
    axis, stacks = root.attr("axis"), bool(root.attr("new_axis"))
    if sequence.op == "SplitToSequence":
        x = sequence.args[0]
        order, drops = list(range(x.rank)), _is_sliced_singly(sequence) and not sequence.attr("keepdims")
        order.insert(axis % x.rank, order.pop(sequence.attr("axis")))
        if stacks == drops and (stacks or order == sorted(order)):
            return transposed(x, order)
    items = _items(sequence)
    if not items or not stacks:
        return build("Concat", *items, axis=axis) if items else None
    axis %= root.rank
    stacked = build("Concat", *(build("Unsqueeze", item, axes=[axis]) for item in items), axis=axis)
    if axis == root.rank - 1 or any(item.shape != items[0].shape for item in items):
        return stacked
    try:  # Joined along the axis behind the new one, the elements are in the same order.
        return max(stacked, reshaped(root, build("Concat", *items, axis=axis), root.shape), key=root.saving)
    except Unknown:
        return stacked
