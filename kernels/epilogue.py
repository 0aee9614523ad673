"""What follows a matrix product and can be done on each sum before it is stored: a bias, a residual, an activation."""

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

from graphcert.graph.traversal import nearest_first
from graphcert.interp.layout import View
from graphcert.kernels import scalars
from graphcert.kernels.dataflow import Dataflow, operands, shape_of, size_of, with_last
from graphcert.kernels.fusion import Fusion, Sources, Visit
from graphcert.kernels.index import Position, broadcast_from, reshaped
from graphcert.kernels.program import KernelValue, Program
from graphcert.ops import prim
from graphcert.ops.tensor import Tensor

_MOST_MEMBERS = 48
_MOST_SIDE_WORK = 24


class Epilogue(NamedTuple):
    """The `members` are the product and what follows, in order. Only the last is used elsewhere.

    Its axis `along` is the one that the product's columns have become.
    """

    members: Sequence[Tensor]
    along: int

    @staticmethod
    def of(flow: Dataflow, product: Tensor) -> "Epilogue":
        """The longest whose other operands are at hand."""
        members, from_the_end = [product], 1
        best = Epilogue([product], product.rank - 1)
        waiting = sorted({(flow.order[user], user) for user in flow.users[product]}, key=lambda entry: entry[0])
        while waiting and members[-1] not in flow.wanted and len(members) < _MOST_MEMBERS:
            x = heapq.heappop(waiting)[1]
            if isinstance(x.prim, prim.Reshape | prim.Transpose):
                # All members must be at one position, so a view may only follow what is the sole one in use.
                moved = None if waiting or best.end is not x.args[0] else _moved(x, x.args[0].rank - from_the_end)
                if moved is None:
                    break
                from_the_end = x.rank - moved
            elif (
                not isinstance(x.prim, prim.Map | prim.Rounding)
                or size_of(x) != size_of(product)
                or not all(_is_at_hand(flow, arg) for arg in x.args if arg not in members)
            ):
                break
            members.append(x)
            if not waiting:
                best = Epilogue(list(members), x.rank - from_the_end)
            for user in set(flow.users[x]).difference(other for _, other in waiting):
                heapq.heappush(waiting, (flow.order[user], user))
        return best

    @property
    def end(self) -> Tensor:
        return self.members[-1]

    @property
    def order(self) -> list[int]:
        """Of the axes in which the end is best stored."""
        return with_last(self.end.rank, self.along)

    def write(self, sources: Sources, program: Program, position: Position, target: View) -> None:
        """The program has the sums of the product at this position as `sums`, and stores the end."""
        fusion, product = Fusion(sources, program, set(self.members)), self.members[0]
        use = Visit(size_of(product))
        fusion.given[product] = given_sums(sources.flow, program, product)
        for x in self.members:
            if isinstance(x.prim, prim.Reshape | prim.Transpose):
                (source,) = x.args
                fusion.given[x], position = fusion.value(source, position, use), broadcast_from(position, source.shape)
                if isinstance(x.prim, prim.Transpose):
                    position = tuple(position[axis] for axis in x.prim.order)
                else:
                    position = reshaped(position, shape_of(source), shape_of(x))
        value = fusion.value(self.end, position, use)
        program.store(target, broadcast_from(position, self.end.shape), value, size_of(product))


def given_sums(flow: Dataflow, program: Program, product: Tensor) -> KernelValue:
    """The elements of a product that a template passes to a program, rounded if `flow` counts on that."""
    sums = program.add("float", "sums.at[lane]", kind="name", level=program.lane_level)
    storage = flow.storage(product)
    return program.rounded(sums, storage) if storage in scalars.HALVES.values() else sums


def _moved(view: Tensor, axis: int) -> int | None:
    """The axis of a view along which the neighbours on this axis of its operand are still neighbours."""
    (source,) = view.args
    if isinstance(view.prim, prim.Transpose):
        return view.prim.order.index(axis) if source.rank else None
    if source.shape[axis] == 1:
        return view.rank - 1 if view.rank else None
    behind = math.prod(source.shape[axis + 1 :])
    return next((i for i in range(view.rank) if view.shape[i] != 1 and math.prod(view.shape[i + 1 :]) == behind), None)


def _is_at_hand(flow: Dataflow, x: Tensor) -> bool:
    """Whether a few plain steps make it from what is stored."""
    steps = 0
    for y in nearest_first([x], lambda y: () if y in flow.stored else operands(y)):
        if y not in flow.stored and operands(y):
            steps += 1
            is_plain = isinstance(y.prim, prim.Map | prim.Rounding | prim.Restriding | prim.Gather | prim.Pad)
            if not is_plain or steps > _MOST_SIDE_WORK:
                return False
    return True
