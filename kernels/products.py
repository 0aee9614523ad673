"""Planning a matrix product, or the two of an attention: by a kernel of ours, or by BLAS if that is faster."""

import hashlib
import math
from collections.abc import Callable, Sequence
from functools import partial

from graphcert.graph.dtypes import FLOAT64
from graphcert.interp.compiled.codes import Storage
from graphcert.interp.layout import View
from graphcert.interp.sizes import at_most, typical
from graphcert.kernels import tiled
from graphcert.kernels.arguments import KernelBody
from graphcert.kernels.attention import Attention
from graphcert.kernels.blas import Multiplication, as_matrix, as_rows
from graphcert.kernels.choices import Choices
from graphcert.kernels.dataflow import shape_of, size_of, with_last
from graphcert.kernels.device import Product, Work
from graphcert.kernels.epilogue import Epilogue
from graphcert.kernels.storing import FLOATS, Storer
from graphcert.ops import prim
from graphcert.ops.tensor import Tensor

Rehearse = Callable[[Sequence[KernelBody | Multiplication]], Work]
"""Gives work that runs these steps on memory of no importance."""

_MOST_LAID_OUT = 1 << 27
"""Elements of a convolution's windows, or of an attention's scores, that are stored so that BLAS can be used."""

_WIDE_CHANNELS = 8


class Products:
    def __init__(self, storer: Storer, choices: Choices, rehearse: Rehearse) -> None:
        self._storer = storer
        self._flow = storer.flow
        self._choices = choices
        self._rehearse = rehearse

    def plan(self, x: Tensor, attention: Attention | None) -> None:
        """Stores the product, or else what its epilogue ends in. It may be the result of an `attention`."""
        image = self._flow.marks.images.get(x)
        if image is not None:
            self._with_channels_last(image)
        if x.dtype == FLOAT64 or not self._storer.tuning.fuses:
            self._by_blas(x, None)
            return
        epilogue = Epilogue.of(self._flow, x)
        own, blas = partial(self._by_tiles, epilogue, attention), partial(self._by_blas, x, attention)
        is_plain = attention is None and image is None
        if not is_plain and not at_most(size_of(x.args[0]), _MOST_LAID_OUT):
            own()
            return

        def rehearsed(way: Callable[[], None]) -> Work:
            with self._storer.trying() as steps:
                way()
                if self._flow.cost(epilogue.end, 0):
                    self._storer.store(epilogue.end)
            return self._rehearse(steps)

        has_cores = tiled.storage_for(self._flow, x.args) is not Storage.F32
        ways = partial(rehearsed, own), partial(rehearsed, blas)
        (own if self._choices.prefers_own(self._key(epilogue, attention), *ways, has_cores or not is_plain) else blas)()

    def _key(self, epilogue: Epilogue, attention: Attention | None) -> str:
        """The same for work of one kind whose sizes differ by less than a factor of 2."""
        flow, x = self._flow, epilogue.members[0]
        given = [*x.args, *(attention.scores.args if attention else ())]
        kinds = [(flow.storage(y).name, flow.innermost(y), [typical(n).bit_length() for n in y.shape]) for y in given]
        is_odd = [isinstance(n, int) and n % 8 == 0 for y in given for n in y.shape[-2:]]
        steps = [y.function for y in epilogue.members if y.function]
        return hashlib.sha256(repr((kinds, is_odd, steps, x in flow.marks.images)).encode()).hexdigest()[:24]

    def _with_channels_last(self, image: Tensor) -> None:
        flow = self._flow
        is_ready = flow.base(image)[0] in flow.stored and (
            flow.innermost(image) == 1 or math.prod(image.shape[2:]) == 1
        )
        if not is_ready and image.known is None and typical(image.shape[1]) >= _WIDE_CHANNELS:
            self._storer.store(image, with_last(image.rank, 1))

    def _by_tiles(self, epilogue: Epilogue, attention: Attention | None) -> None:
        storer, end = self._storer, epilogue.end
        target = storer.allocate(self._flow.storage(end), shape_of(end), epilogue.order)
        if attention:
            storer.kernel(partial(tiled.attention, storer.sources, attention, epilogue, target))
        else:
            storer.kernel(partial(tiled.product, storer.sources, storer.tuning, epilogue, target))
        self._flow.stored[end] = target
        self._flow.settled.update(epilogue.members[:-1], attention.between if attention else ())

    def _by_blas(self, x: Tensor, attention: Attention | None) -> None:
        flow = self._flow
        if attention:
            flow.marks.inner -= attention.between
            self._by_blas(attention.scores, None)
        left, right = x.args
        *batch, m, n = shape_of(x)
        storage = tiled.storage_for(flow, x.args)
        b = self._matrices(right, tuple(batch), storage, stackable=False)
        shared = all(stride == 0 or size == 1 for size, stride in zip(b.shape[:-2], b.strides))
        a = self._matrices(left, tuple(batch), storage, stackable=shared)
        c = self._storer.allocate(flow.storage(x), shape_of(x))
        if rows := shared and as_rows(a):  # One product of a tall matrix, in place of a batch.
            a, b = rows, b.laid_out(b.shape[-2:], b.strides[-2:])
            batch, m = [], rows.shape[0]
        first, second = (as_matrix(view) for view in (a, b))
        assert first and second
        product = Product(math.prod(batch), m, n, shape_of(left)[-1], first, second, FLOATS[storage], FLOATS[c.storage])
        self._storer.steps.append(Multiplication(product, a, b, c))
        flow.stored[x] = c

    def _matrices(self, x: Tensor, batch: tuple[int, ...], storage: Storage, *, stackable: bool) -> View:
        """An operand that BLAS can read. Transposes and shared weights cost nothing.

        If it is `stackable`, its batch may also be read as further rows.
        """
        flow, storer, shape = self._flow, self._storer, (*batch, *shape_of(x)[-2:])

        def suits(view: View) -> bool:
            spread = view.broadcast(shape)
            return view.storage is storage and bool(as_matrix(spread) or (stackable and as_rows(spread)))

        view = storer.view(x, suits)
        if view is not None and suits(view):
            return view.broadcast(shape)
        source = x
        if not as_matrix(storer.allocate(storage, shape_of(x)).broadcast(shape)):
            source = flow.note(Tensor(prim.Broadcast(), (x,), x.dtype, shape))
        last = source.rank - (2 if flow.innermost(source) == source.rank - 2 else 1)  # It is copied as it lies.
        view = storer.copy_to(source, storer.allocate(storage, shape_of(source), with_last(source.rank, last)))
        if view.shape == x.shape and storage is flow.storage(x):
            flow.stored.setdefault(x, view)
        return view.broadcast(shape)
