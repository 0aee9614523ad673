"""What a node does with the axes of its operands, read from its primitives.

Each axis of the operands gets a label, which follows that axis through the node's trace. The node *works along* an axis
if it combines or moves elements along it, or treats its positions differently. Along any other axis it is elementwise,
so it does not matter to the node where that axis stands.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import TypeAlias

from graphcert.graph.ir import Node
from graphcert.graph.traversal import nearest_first
from graphcert.graph.types import Type
from graphcert.ops import prim
from graphcert.ops.insides import Insides, insides
from graphcert.ops.tensor import Tensor

_Labels: TypeAlias = Sequence[int | None]
"""For each axis of a tensor, the axis of the operands that it is, if any."""


class _Mixes(Exception):
    """Axes meet in a way that labels cannot describe."""


def worked_axes(node: Node, types: Mapping[str, Type], operands: Collection[str]) -> frozenset[int] | None:
    """The axes of these operands, broadcast together, along which the node works.

    None if that cannot be said: it multiplies matrices, say, or reorders axes, or does not read one of the operands.
    """
    return _worked_axes(insides(node, types), tuple(i for i, name in enumerate(node.reads) if name in operands))


@lru_cache(1 << 10)
def _worked_axes(trace: Insides, places: tuple[int, ...]) -> frozenset[int] | None:
    operands = [trace.operands[place] for place in places]
    rank = max(x.rank for x in operands)
    labels: dict[Tensor, _Labels] = {x: range(rank - x.rank, rank) for x in operands}
    if not {*trace.results, *(arg for x in trace.primitives for arg in x.args)}.issuperset(operands):
        return None
    worked: set[int | None] = set()
    try:
        for x in trace.primitives:
            if any(arg in labels for arg in x.args):
                labels[x] = _passed_on(x, labels, worked)
    except _Mixes:
        return None
    for result in trace.results:
        kept = [label for label in labels.get(result, ()) if label is not None]
        if result not in labels or kept != sorted(kept):
            return None
    return frozenset(axis for axis in worked if axis is not None)


def _passed_on(x: Tensor, labels: Mapping[Tensor, _Labels], worked: set[int | None]) -> _Labels:
    """The labels of one primitive's result. Those that it works along are added to `worked`."""
    joined = _joined([labels[arg] for arg in x.args if arg in labels], x.rank)
    match x.prim:
        case prim.Map() | prim.Broadcast() | prim.Rounding():
            for other in nearest_first((arg for arg in x.args if arg not in labels), _broadcast_from):
                if not _broadcast_from(other):
                    worked.update(label for label, size in zip(joined[::-1], other.shape[::-1]) if size != 1)
            return joined
        case prim.Concat(axis) | prim.Strided(axis) | prim.Scan(_, axis):
            worked.add(joined[axis])
            return joined
    source, *others = x.args
    if source not in labels or any(arg in labels for arg in others):
        raise _Mixes
    own = labels[source]
    match x.prim:
        case prim.Transpose(order):
            return [own[axis] for axis in order]
        case prim.Argsort():
            worked.add(own[-1])
            return own
        case prim.Reduce(_, axes):
            worked.update(own[axis] for axis in axes)
            return [label for axis, label in enumerate(own) if axis not in axes]
        case prim.Gather(axis):
            end = axis + len(others)
            worked.update(own[axis:end])
            return [*own[:axis], *[None] * (x.rank - source.rank + len(others)), *own[end:]]
        case prim.Reshape() if [size for size in source.shape if size != 1] == [size for size in x.shape if size != 1]:
            long = (label for label, size in zip(own, source.shape) if size != 1)
            return [None if size == 1 else next(long) for size in x.shape]
    raise _Mixes


def _joined(operands: Sequence[_Labels], rank: int) -> _Labels:
    """The labels of operands that broadcast together."""
    joined = []
    for column in zip_longest([None] * rank, *(labels[::-1] for labels in operands)):
        distinct = set(column) - {None}
        if len(distinct) > 1:
            raise _Mixes
        joined.append(next(iter(distinct), None))
    return joined[::-1]


def _broadcast_from(x: Tensor) -> Sequence[Tensor]:
    """The operands of an elementwise primitive. It varies only along the axes along which they do."""
    return x.args if isinstance(x.prim, prim.Map | prim.Broadcast | prim.Rounding) else ()
