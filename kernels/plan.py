"""A plan: all that a device does for one stretch of nodes, ready to be run at any sizes that it serves.

It is a list of steps, each a `Launch` of kernel bodies or a BLAS `Multiplication`. A buffer is a constant, a place in
the arena that all plans on a device share, or an input or output whose address each run is given. Making a plan
compiles the kernels that are new. A run only fills in the table of what is late (`render.py`), and launches.

After its last step, a run raises `RunError` if a kernel met an index out of range or divided an integer by 0. Errors
of the device, in compiling or for want of memory, pass through.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from graphcert.graph.dtypes import Array
from graphcert.interp.arena import Shelves, place
from graphcert.interp.compiled.codes import Region
from graphcert.interp.faults import FaultSites
from graphcert.interp.layout import WIDTHS, Buffer
from graphcert.interp.sizes import Binding, Size, derived
from graphcert.kernels import render
from graphcert.kernels.arguments import FAULT
from graphcert.kernels.blas import Multiplication, bound_product
from graphcert.kernels.device import Access, Device, Memory, Product, Work
from graphcert.kernels.launches import Launch, PlanStep, buffers_of

_WORD = 8
_WORTH_A_GRAPH = 4


class DeviceState:
    """What all plans on one device share: the compiled kernels, the arena and the place for faults."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.fault = device.allocate(FAULT.size)
        self.kernels: dict[str, Any] = {}
        self.arena_size = 0
        self._arena: Memory | None = None
        self.clear_fault()

    def compile(self, sources: Iterable[render.Source]) -> None:
        """Those that are new, as one module."""
        if new := {source.name: source for source in sources if source.name not in self.kernels}:
            headers = {name for source in new.values() for name in source.headers}
            module = render.module((source.text for source in new.values()), headers)
            self.kernels.update(zip(new, self.device.compile(module, list(new))))

    def arena(self, size: int, spare: int) -> int:
        """If it has to grow, it gets so many bytes to `spare`."""
        if size > self.arena_size:
            self.arena_size, self._arena = 0, None  # Freed first, so that both need not fit.
            self.arena_size, self._arena = size + spare, self.device.allocate(size + spare)
        return self._arena.address if self._arena else 0

    def clear_fault(self) -> None:
        self.device.clear(self.fault.address, FAULT.size)


class Sizes(NamedTuple):
    """A plan's numbers for one `binding`, among them the `words` of its table, each without its region's address."""

    binding: Binding
    words: Array
    grids: list[int]
    products: list[Product]
    arena_size: int
    traffic: int


@dataclass(eq=False)
class _Batch:
    """The launches between two calls of BLAS. They become a graph once the same `grids` come twice in a row."""

    first: int
    calls: list[tuple[Any, tuple[np.generic, ...], Iterable[Access]]]
    grids: Sequence[int] = ()
    replay: Work | None = None

    def run(self, device: Device, all_grids: Sequence[int]) -> None:
        grids = all_grids[self.first : self.first + len(self.calls)]

        def launch() -> None:
            for blocks, (kernel, args, spans) in zip(grids, self.calls):
                device.launch(kernel, blocks, args, spans)

        if grids != self.grids:
            self.grids, self.replay = grids, None
        elif self.replay is None:
            self.replay = (len(grids) >= _WORTH_A_GRAPH and device.record(launch)) or launch
        (self.replay or launch)()


@dataclass(frozen=True)
class _Spans:
    """What a launch may touch. It is worked out for the current run, and only if a checker asks."""

    listed: Callable[[], Iterator[Access]]

    def __iter__(self) -> Iterator[Access]:
        return self.listed()


class Plan:
    """`sites` are what faults refer to, and `constants` has the memory of each constant buffer."""

    def __init__(
        self, steps: Sequence[PlanStep], constants: Callable[[Buffer], Memory], sites: FaultSites, state: DeviceState
    ) -> None:
        self.steps = steps
        self.buffers = _with_lifetimes(steps)
        self._sites = sites
        self._state = state
        self._traffic = sum(step.traffic for step in steps)
        self._kept = {buffer: constants(buffer) for buffer in self.buffers if buffer.region == Region.ABSOLUTE}
        self._fixed_size = place([buffer for buffer in self.buffers if isinstance(buffer.size, int)])
        self._shelves = Shelves([buffer for buffer in self.buffers if not isinstance(buffer.size, int)])
        self._sources = {step: render.kernel(step.parts) for step in steps if isinstance(step, Launch)}
        state.compile(self._sources.values())

        # Each word of the table is a number, plus the address of a region.
        words: list[tuple[Size, int]] = []
        self._first_words: dict[PlanStep, int] = {}
        for step in steps:
            self._first_words[step] = len(words)
            words += self._words(step)
        grids = [
            derived(_coarse, x.blocks) if not isinstance(x.blocks, int) else x.blocks for x in self._sources.values()
        ]
        self._numbers = {number: i for i, number in enumerate(dict.fromkeys([*(n for n, _ in words), *grids]))}
        self._word_numbers = np.array([self._numbers[number] for number, _ in words], np.intp)
        self._word_regions = np.array([region for _, region in words], np.intp)
        self._grid_numbers = np.array([self._numbers[grid] for grid in grids], np.intp)
        products = (step.product for step in steps if isinstance(step, Multiplication))
        self._products = {product: i for i, product in enumerate(dict.fromkeys(products))}
        self._table = state.device.allocate(max(1, len(words)) * _WORD)
        self._uploaded = np.empty(0, np.int64)
        self._work: list[Work] = []
        self._regions: Sequence[int] = ()
        self._sizes: Sizes

    def sizes(self, binding: Binding) -> Sizes:
        arena_size = self._shelves.placed(binding, self._fixed_size)
        numbers = np.array([n if isinstance(n, int) else binding(n) for n in self._numbers], np.int64)
        grids, products = numbers[self._grid_numbers].tolist(), [bound_product(x, binding) for x in self._products]
        return Sizes(binding, numbers[self._word_numbers], grids, products, arena_size, binding(self._traffic))

    def start(self, sizes: Sizes, values: Sequence[int]) -> None:
        """Launches every step, given the addresses of the inputs and outputs."""
        arena = self._state.arena(sizes.arena_size, (sizes.arena_size - self._fixed_size) // 4)
        has_moved = not self._regions or self._regions[Region.ARENA] != arena
        self._sizes, self._regions = sizes, (0, self._table.address, arena, *values)
        if has_moved:
            self._work = list(self._prepared())
        words = sizes.words + np.array(self._regions, np.int64)[self._word_regions]
        if not np.array_equal(words, self._uploaded):
            self._uploaded = np.empty(0, np.int64)  # Should the upload fail.
            self._state.device.upload(self._table.address, words)
            self._uploaded = words
        for work in self._work:
            work()

    def run(self, sizes: Sizes, values: Sequence[int]) -> None:
        self.start(sizes, values)
        if FAULT in self.buffers:
            fault = np.empty(3, np.int64)
            self._state.device.download(self._state.fault.address, fault)
            node, index, size = fault.tolist()
            if node:
                self._state.clear_fault()
                if size < 0:
                    raise self._sites.divided_by_zero(node - 1)
                raise self._sites.out_of_range(node - 1, index, size)

    def _address(self, buffer: Buffer) -> int:
        number, region = self._word(buffer)
        return self._regions[region] + self._sizes.binding(number)

    def _word(self, buffer: Buffer, offset: Size = 0) -> tuple[Size, int]:
        if buffer.region >= Region.ARENA:
            return offset + (buffer.start if buffer.region == Region.ARENA else 0), buffer.region
        return offset + (self._state.fault if buffer is FAULT else self._kept[buffer]).address, Region.ABSOLUTE

    def _words(self, step: PlanStep) -> list[tuple[Size, int]]:
        if isinstance(step, Multiplication):
            return [self._word(view.buffer, view.offset * WIDTHS[view.storage]) for view in (step.a, step.b, step.c)]
        return [self._word(x) if isinstance(x, Buffer) else (x, Region.ABSOLUTE) for x in self._sources[step].late]

    def _prepared(self) -> Iterator[Work]:
        """It holds for as long as the arena stays where it is."""
        launched, batch = 0, None
        for step in self.steps:
            if isinstance(step, Multiplication):
                batch = None
                yield partial(self._multiply, self._products[step.product], self._first_words[step])
                continue
            if batch is None:
                batch = _Batch(launched, [])
                yield partial(self._launch, batch)
            batch.calls.append(self._call(step))
            launched += 1

    def _call(self, step: Launch) -> tuple[Any, tuple[np.generic, ...], Iterable[Access]]:
        source = self._sources[step]
        args = [np.uint64(self._address(x)) if isinstance(x, Buffer) else x for x in source.direct]
        args += [np.uint64(self._late_address(step))] if source.late else []
        return self._state.kernels[source.name], tuple(args), _Spans(partial(self._spans_of, step))

    def _late_address(self, step: Launch) -> int:
        return self._table.address + self._first_words[step] * _WORD

    def _spans_of(self, step: Launch) -> Iterator[Access]:
        writes, binding = step.writes, self._sizes.binding
        yield Access(self._late_address(step), len(self._sources[step].late) * _WORD, False)
        yield from (Access(self._address(x), binding(x.size), x in writes) for x in buffers_of(step))

    def _launch(self, batch: _Batch) -> None:
        batch.run(self._state.device, self._sizes.grids)

    def _multiply(self, product: int, first_word: int) -> None:
        addresses = self._uploaded[first_word : first_word + 3].tolist()
        self._state.device.multiply(self._sizes.products[product], *addresses)


def _with_lifetimes(steps: Sequence[PlanStep]) -> dict[Buffer, None]:
    buffers: dict[Buffer, None] = {}
    for i, step in enumerate(steps):
        for buffer in buffers_of(step):
            if buffer not in buffers:
                buffer.first = i
            buffer.last = i
            buffers[buffer] = None
    return buffers


def _coarse(blocks: int) -> int:
    """Rounded up by at most an eighth, so that a decoder's grids stay the same from token to token."""
    step = 1 << max(0, blocks.bit_length() - 4)
    return -(-blocks // step) * step
