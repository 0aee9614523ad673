"""The planner: it goes through a trace in order, and stores each tensor that takes a launch of its own.

Those are the matrix products, scans, sorts and scatters, the first stage of a long reduction, the new part of a cache,
and the end of a chain that has grown too deep. All else is computed inside the kernel that uses it (`storing.py`).
"""

import math
from collections.abc import Collection, Mapping
from functools import partial

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.traversal import needs_first
from graphcert.interp.compiled.codes import Region
from graphcert.interp.layout import Buffer, View, ceil_div
from graphcert.interp.sizes import at_most, derived, size_within, typical
from graphcert.interp.values import STORAGES, InMemory, hold
from graphcert.kernels import scalars, sequential
from graphcert.kernels.attention import Attention
from graphcert.kernels.caches import Growth, room_for
from graphcert.kernels.dataflow import is_empty, is_output, operands, shape_of, size_of
from graphcert.kernels.fusion import Fusion, Visit
from graphcert.kernels.index import Position
from graphcert.kernels.products import Products
from graphcert.kernels.storing import Storer
from graphcert.ops import prim
from graphcert.ops.prim import Combiner
from graphcert.ops.primitives import pad, reduce, reshape, transpose
from graphcert.ops.tensor import Tensor, literal

_MAX_DEPTH = 48
_MAX_CONCATENATED = 6
_MOST_PARTS = 1 << 19
"""Partial results of a reduction that is split: enough for every thread of a large card to have a wide load."""

_LEAST_PARTS = 64
_TERMS_OF_A_PART = 16
_FEW_LONG_ROWS = 128
_WORK_OF_A_LONE_TERM = 256
"""One block takes as long for a term as a whole card does for so many."""


class Planner:
    """`rooms` has, for each of the `growths`, the whole of the memory that it grows in."""

    def __init__(self, storer: Storer, products: Products) -> None:
        self._storer = storer
        self._flow = storer.flow
        self._products = products
        self.rooms: dict[Tensor, View] = {}

    def plan(self, attentions: Collection[Attention], growths: Mapping[Tensor, Growth]) -> None:
        flow = self._flow
        for x in flow.order:
            if not is_empty(x) and (view := self._in_memory(x)):
                flow.stored[x] = view
        for x, growth in growths.items():
            self._make_room(x, growth)
        ending_in = {attention.result: attention for attention in attentions}
        between = {x for attention in attentions for x in attention.between}
        depths: dict[Tensor, int] = {}
        for x in list(flow.order):
            if not operands(x) or x in between or x in flow.settled or (x in flow.stored and x not in growths):
                continue
            depths[x] = 1 + max((depths.get(arg, 0) for arg in operands(x) if arg not in flow.stored), default=0)
            is_deep = depths[x] > _MAX_DEPTH and not isinstance(x.prim, prim.Rounding) and flow.cost(x, 0)
            if x in growths:
                self._fill(x, growths[x].axis, self.rooms[x], first=1)
            elif isinstance(x.prim, prim.MatMul) and x not in flow.marks.dots:
                self._products.plan(x, ending_in.get(x))
            elif self._launch_of_its_own(x):
                continue
            elif is_output(x) and not self._storer.tuning.fuses:
                flow.stored[x] = self._storer.contiguous(x)
            elif x not in flow.marks.inner and (is_deep or depths[x] > 2 * _MAX_DEPTH):
                self._storer.store(x)

    def whole(self, x: Tensor) -> View:
        """`x` as all of a buffer that can be handed to the caller."""
        view = self._storer.contiguous(x)
        fills = view.buffer.size == size_of(x) * x.dtype.itemsize and view.storage is STORAGES[x.dtype]
        is_own = view.buffer.region >= Region.ARENA and all(view.buffer is not x.buffer for x in self.rooms.values())
        return view if fills and is_own else self._storer.copy(x, STORAGES[x.dtype])

    def _in_memory(self, x: Tensor) -> View | None:
        match x.prim:
            case InMemory(held, None):
                return self._storer.fixed(held, shape_of(x))
            case InMemory(_, int(slot)):
                buffer = Buffer(Region.FIRST_VALUE + slot, size=size_within(shape_of(x)) * x.dtype.itemsize)
                return View.whole(buffer, STORAGES[x.dtype], shape_of(x))
            case prim.Constant(weight) if x.known is None:
                return self._storer.fixed(hold(weight.array), shape_of(x))
        return None

    def _launch_of_its_own(self, x: Tensor) -> bool:
        """Whether it is stored now. `Fusion` has the other cases."""
        flow, storer = self._flow, self._storer
        match x.prim:
            case prim.Scan(combiner, axis):
                source, target = storer.contiguous(x.args[0]), storer.allocate(flow.storage(x), shape_of(x))
                storer.kernel(partial(sequential.scan, combiner, x.dtype, source, target, axis))
                flow.stored[x] = target
            case prim.Argsort(descending):
                flow.stored[x] = sequential.sorted_indices(storer, x.args[0], descending=descending)
            case prim.Scatter(combiner) if combiner:
                flow.stored[x] = self._scatter(x, combiner)
            case prim.Concat(axis) if len(x.args) > _MAX_CONCATENATED:
                self._fill(x, axis, storer.allocate(flow.storage(x), shape_of(x)))
            case prim.Reduce():
                rows = flow.base(flow.marks.vectors[x])[0] if x in flow.marks.vectors else None
                if rows is not None and rows not in flow.settled and flow.cost(rows, 0):
                    storer.store(rows)
                while storer.tuning.fuses and (parts := self._parts(x)):
                    self._split(x, parts)
        return x in flow.stored

    def _make_room(self, x: Tensor, growth: Growth) -> None:
        """What is there already is read from the same memory."""
        shape, (past, *_), axis = list(shape_of(x)), x.args, growth.axis
        shape[axis] = derived(room_for, shape[axis])
        room = self.rooms[x] = self._storer.allocate(self._flow.storage(x), tuple(shape))
        if not is_empty(past):
            self._flow.stored[past] = room.laid_out(shape_of(past), room.strides)

    def _fill(self, x: Tensor, axis: int, target: View, first: int = 0) -> None:
        """With the parts of a Concat, from the `first` on. Each is a kernel of its own."""
        start = sum(shape_of(part)[axis] for part in x.args[:first])
        for part in (part for part in x.args[first:] if not is_empty(part)):
            self._storer.copy_to(part, target.laid_out(shape_of(part), target.strides, start * target.strides[axis]))
            start += shape_of(part)[axis]
        self._flow.stored[x] = target.laid_out(shape_of(x), target.strides)

    def _parts(self, x: Tensor) -> int:
        """Into how many each row of a reduction is split, since it would leave most of a card idle. 0 if it is not."""
        assert isinstance(x.prim, prim.Reduce)
        (source,), tuning = x.args, self._storer.tuning
        rows, columns = size_of(x), math.prod(shape_of(source)[axis] for axis in x.prim.axes)
        if x.prim.combiner == "mul" or is_empty(source):
            return 0  # A partial product would need the range of a double.
        least = 2 * _LEAST_PARTS
        if self._flow.innermost(source) in x.prim.axes:
            longest = max(least, tuning.direct_work // _WORK_OF_A_LONE_TERM)
            is_split = not at_most(columns, longest) and at_most(rows, _FEW_LONG_ROWS)
        else:  # Such as the sum over a decoder's values, whose plan must not depend on how many there are.
            work = typical(rows * columns) * least
            is_split = not isinstance(columns, int) or (columns > least and work > tuning.direct_work)
        if not is_split:
            return 0
        most = min(_MOST_PARTS // typical(rows), typical(columns) // _TERMS_OF_A_PART)
        parts = max(_LEAST_PARTS, 1 << most.bit_length() >> 1)
        return parts if at_most(rows * parts, _MOST_PARTS) else 0

    def _split(self, x: Tensor, parts: int) -> None:
        """A part takes every `parts`-th term, so that neighbouring threads read neighbours. `x` combines them."""
        assert isinstance(x.prim, prim.Reduce)
        (source,), combiner, axes, flow = x.args, x.prim.combiner, x.prim.axes, self._flow
        columns = math.prod(shape_of(source)[axis] for axis in axes)
        turns = ceil_div(columns, parts)
        nothing = literal(
            -0.0 if combiner == "add" and dtypes.is_float(x.dtype) else prim.identity(combiner, x.dtype), x.dtype
        )
        rows = reshape(transpose(source, sorted(range(source.rank), key=axes.__contains__)), (*x.shape, columns))
        padded = pad(rows, [0] * rows.rank, [*[0] * x.rank, turns * parts - columns], nothing)
        partials = reduce(combiner, reshape(padded, (*x.shape, turns, parts)), [x.rank])
        for made in needs_first([partials], lambda y: () if y is source else operands(y)):
            flow.note(made)
        if source in flow.marks.unpacking:
            flow.marks.unpacking.add(partials.args[0])
        self._storer.store(partials)
        x.prim, x.args = prim.Reduce(combiner, (x.rank,)), (partials,)

    def _scatter(self, x: Tensor, combiner: Combiner) -> View:
        """Atomic updates take words of 4 or 8 bytes."""
        source, updates, *indices = x.args
        type_ = scalars.c_type(x.dtype)
        if not dtypes.is_float(x.dtype):
            type_ = scalars.accumulator(combiner, x.dtype, long=False)[0]
        target = self._storer.copy(source, STORAGES[np.dtype(scalars.NUMPY_TYPES[type_])])
        picked = updates.rank - (x.rank - len(indices))

        def write(fusion: Fusion, position: Position) -> None:
            places = [fusion.place(index, position[:picked], size, x) for index, size in zip(indices, shape_of(x))]
            value = fusion.program.add(
                type_, "{0}", fusion.value(updates, position, Visit(size_of(updates), once=True))
            )
            place = (*places, *position[picked:])
            fusion.program.store(target, place, value, size_of(updates), scalars.COMBINERS[combiner])

        if not is_empty(updates):
            self._storer.kernel(partial(self._storer.over, updates, range(updates.rank), None, write))
        return target
