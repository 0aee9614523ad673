"""Putting tensors into memory on demand, each by a kernel that takes in as much as it can of what leads up to it.

A stored tensor is a `View` in `Dataflow.stored`. Where a `Fusion` raises `Missing`, that tensor is stored first and the
kernel is tried again, so this always ends in one. The only error is a `LimitError`, for a tensor that is too large.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from graphcert.graph.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from graphcert.interp.compiled.codes import Region, Storage
from graphcert.interp.layout import WIDTHS, Buffer, View
from graphcert.interp.sizes import Size, size_within, typical
from graphcert.interp.values import STORAGES, Held, hold
from graphcert.kernels import tiled
from graphcert.kernels.arguments import Arguments, KernelBody
from graphcert.kernels.blas import Multiplication
from graphcert.kernels.dataflow import Dataflow, has_symbols, seen_through, shape_of, size_of
from graphcert.kernels.fusion import Fusion, Missing, Sources, Visit
from graphcert.kernels.index import Position
from graphcert.kernels.loops import loop_over, nearest_reduction
from graphcert.kernels.tuning import Tuning
from graphcert.ops.tensor import Tensor

FLOATS = {Storage.F16: FLOAT16, Storage.BF16: BFLOAT16, Storage.F32: FLOAT32, Storage.F64: FLOAT64}

_SHORTEST_TURNED_RUN = 16
_WORK_OF_A_STRAY_LOAD = 128


class Storer:
    """`steps` are what it has planned so far, in the order that they run.

    `constants` has the content of each buffer that is neither an input nor computed.
    """

    def __init__(self, flow: Dataflow, nodes: Mapping[Tensor, int], tuning: Tuning) -> None:
        self.flow = flow
        self.tuning = tuning
        self.sources = Sources(flow, nodes, self._known)
        self.steps: list[KernelBody | Multiplication] = []
        self.constants: dict[Buffer, Held] = {}

    def allocate(self, storage: Storage, shape: tuple[Size, ...], order: Sequence[int] | None = None) -> View:
        """Its axes lie in this order, which by default is their own."""
        order = order or range(len(shape))
        buffer = Buffer(Region.ARENA, size=size_within(shape) * WIDTHS[storage])
        return View.whole(buffer, storage, tuple(shape[axis] for axis in order)).transposed(np.argsort(order).tolist())

    def fixed(self, held: Held, shape: tuple[int, ...]) -> View:
        buffer = Buffer(Region.ABSOLUTE, size=size_within(shape) * held.dtype.itemsize)
        self.constants[buffer] = held
        return View.whole(buffer, STORAGES[held.dtype], shape)

    def contiguous(self, x: Tensor) -> View:
        view = self.view(x, lambda candidate: candidate.is_contiguous)
        if view and view.is_contiguous:
            return view
        return self.copy(x, self.flow.storage(x)) if x in self.flow.stored else self.store(x, range(x.rank))

    def view(self, x: Tensor, suits: Callable[[View], object]) -> View | None:
        """`x` as strides over a stored tensor. That is stored now if the view would suit, and it is not much larger."""
        flow = self.flow
        base, views = flow.base(x)
        if base in flow.stored:
            return seen_through(flow.stored[base], views)
        view = seen_through(View.whole(Buffer(Region.ARENA), flow.storage(base), shape_of(base)), views)
        if view is None or not suits(view) or typical(size_of(base)) > 4 * typical(size_of(x)):
            return None
        is_constant = base.known is not None and not has_symbols(base)
        return seen_through(self._known(base) if is_constant else self.store(base, range(base.rank)), views)

    def store(self, x: Tensor, order: Sequence[int] | None = None) -> View:
        """By default with its axes in the order that is quickest to write."""
        view = self.allocate(self.flow.storage(x), shape_of(x), self.flow.natural_order(x) if order is None else order)
        self.flow.stored[x] = self.copy_to(x, view)
        return view

    def copy(self, x: Tensor, storage: Storage) -> View:
        return self.copy_to(x, self.allocate(storage, shape_of(x)))

    def copy_to(self, x: Tensor, target: View) -> View:
        order = sorted(range(x.rank), key=lambda axis: (x.shape[axis] != 1, -typical(target.strides[axis])))

        def write(fusion: Fusion, position: Position) -> None:
            fusion.program.store(target, position, fusion.value(x, position, Visit(size_of(x), once=True)), size_of(x))

        def body(arguments: Arguments) -> KernelBody:
            reduction = nearest_reduction(self.flow, x)
            if reduction is None and self._is_transposing(x, order):
                return tiled.transposing(self.sources, x, order, target, arguments)
            return self.over(x, order, reduction, write, arguments)

        self.kernel(body)
        return target

    def kernel(self, body: Callable[[Arguments], KernelBody]) -> None:
        while True:
            try:
                self.steps.append(body(Arguments(self.tuning.passes_sizes)))
                return
            except Missing as missing:
                tensor = missing.tensor
            self.store(tensor)

    def over(
        self,
        root: Tensor,
        order: Sequence[int],
        reduction: Tensor | None,
        write: Callable[[Fusion, Position], None],
        arguments: Arguments,
    ) -> KernelBody:
        """A kernel that does what `write` adds, for each position in the root."""
        loop = loop_over(self.flow, root, order, reduction, arguments)
        fusion = Fusion(self.sources, loop.program, {root}, serial=loop.serial)
        write(fusion, loop.position)
        self._store_on_the_way(fusion, root, {loop.position: order})
        return loop.body()

    @contextmanager
    def trying(self) -> Iterator[list[KernelBody | Multiplication]]:
        """Gives the list that the steps planned inside go to. Afterwards all is as it was."""
        flow = self.flow
        before = self.steps, flow.stored, flow.settled, flow.marks.inner
        self.steps, flow.stored = [], dict(flow.stored)
        flow.settled, flow.marks.inner = set(flow.settled), set(flow.marks.inner)
        try:
            yield self.steps
        finally:
            self.steps, flow.stored, flow.settled, flow.marks.inner = before

    def _known(self, x: Tensor) -> View:
        dtype = FLOATS.get(self.flow.storage(x), x.dtype)
        self.flow.stored[x] = self.fixed(hold(np.array(x.values(), dtype)), shape_of(x))
        return self.flow.stored[x]

    def _is_transposing(self, x: Tensor, order: Sequence[int]) -> bool:
        """Whether neighbours in the target lie far apart where they are read, and there are enough for tiles."""
        if not self.tuning.fuses or x.rank < 2 or (along := self.flow.innermost(x)) == order[-1]:
            return False
        behind = [typical(x.shape[axis]) for axis in order[order.index(along) + 1 :]]
        shortest = _SHORTEST_TURNED_RUN if self.tuning.direct_work else 2
        is_long = min(typical(x.shape[along]), int(np.prod(behind))) >= shortest
        return is_long and typical(size_of(x)) * _WORK_OF_A_STRAY_LOAD > self.tuning.direct_work

    def _store_on_the_way(self, fusion: Fusion, root: Tensor, orders: Mapping[Position, Sequence[int]]) -> None:
        """What the kernel computes in full and others need too, it stores as well. `orders` has the root's."""
        flow = self.flow
        while root not in flow.order:  # One that the planner has made.
            root = root.args[0]
        for x in sorted(fusion.inside & flow.order.keys(), key=flow.order.__getitem__, reverse=True):
            if x is root:
                continue
            is_worth_it = not flow.is_view(x) and x not in flow.marks.inner
            if x not in flow.wanted and all(u is root or u in flow.settled or u in flow.stored for u in flow.users[x]):
                flow.settled.add(x)
            elif x in fusion.whole and (x in flow.wanted or (is_worth_it and flow.cost(x, 0))):
                value, position = fusion.whole[x]
                view = self.allocate(flow.storage(x), shape_of(x), orders.get(position))
                fusion.program.store(view, position, value, size_of(x))
                flow.stored[x] = view
