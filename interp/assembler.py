"""Writes a tape. `compiled/codes.py` has the format.

The `Assembler` takes views and `Lazy` expressions, gives each step a register, divides each instruction into parts for
the threads, and at the end places the buffers in one arena. It raises `LimitError` if that needs too much memory.
"""

from __future__ import annotations

import math
import struct
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from graphcert.graph.dims import Expr
from graphcert.graph.dtypes import FLOAT32, is_representable
from graphcert.graph.errors import LimitError
from graphcert.graph.limits import MAX_WORKSPACE
from graphcert.interp.arena import Shelves, place
from graphcert.interp.compiled.codes import (
    BLOCK,
    HEADER,
    REGISTER_BYTES,
    SCRATCH_BYTES,
    STEP_WORDS,
    TILE_BYTES,
    TILE_ROWS,
    Instruction,
    Region,
    Step,
    Storage,
)
from graphcert.interp.faults import FaultSites
from graphcert.interp.layout import PACKED, WIDTHS, Buffer, Matrices, View, ceil_div, described
from graphcert.interp.nibbles import Nibbles
from graphcert.interp.panels import Panels
from graphcert.interp.singles import in_singles
from graphcert.interp.sizes import Size, checked_size, is_planning, typical, within_a_word
from graphcert.interp.tape import Blanks, Tape
from graphcert.interp.terms import IN_ORDER, Lanes, Lazy

_PRODUCTS_PER_STEP = 32  # About how many multiply-adds take the time of one step on one element.
_PRODUCTS_PER_BLOCK, _BLOCKS_PER_THREAD = 1 << 24, 8
_PART_WORK = 1 << 15  # In such steps: about 10 microseconds, which is worth handing to another thread.
_WORK_OF_A_WORD = 10  # What reading a word of code costs, which only in a loop is of any weight.
_LEAST_SINGLES = 2048  # For fewer elements, finding out whether float32 lanes will do takes longer than it saves.
_PICKING_COST = 8  # Of an element of an expansion that is computed on its own, over one of a whole run.
_FLOATS = (Storage.F32, Storage.F64)


class Assembler:
    """Writes one tape, an instruction at a time. `threads` is how many may share its work."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._code: list[Size] = []
        self._table: list[Size] = []
        self._table_buffer = Buffer(Region.TABLE)
        self._buffers: list[Buffer] = []
        self._descriptors: list[tuple[int, Buffer]] = []
        self._expansions: dict[Buffer, tuple[Lazy, View]] = {}
        self._registers = 1
        self._panel_size = 0
        self._work: list[Size] = []
        self._shared_work: list[Size] = []

    def allocate(self, storage: Storage, shape: tuple[int, ...]) -> View:
        buffer = Buffer(Region.ARENA, size=checked_size(shape) * WIDTHS[storage])
        self._buffers.append(buffer)
        return View.whole(buffer, storage, shape)

    def words(self, values: Sequence[Size]) -> int:
        """Put numbers in the table, and give the position of the first."""
        for value in values:
            bits = struct.unpack("q", struct.pack("d", value))[0] if isinstance(value, float) else value
            self._table.append(within_a_word(bits))
        return len(self._table) - len(values)

    def constant(self, values: Sequence[Size], shape: tuple[int, ...] = ()) -> View:
        storage = Storage.F64 if values and isinstance(values[0], float) else Storage.I64
        return View.whole(self._table_buffer, storage, shape, self.words(values))

    def offsets(self, shape: Sequence[int], strides: Sequence[int]) -> View:
        """A view whose elements are their own offsets."""
        return View(Buffer(Region.ABSOLUTE), Storage.IOTA, 0, tuple(shape), tuple(strides))

    def stored(self, term: Lanes, storage: Storage) -> View:
        """A new buffer with these elements. That of an expansion is filled only if something must read it."""
        target = self.allocate(storage, term.shape)
        if isinstance(term, Lazy) and storage in _FLOATS and term.is_expansion(storage):
            self._fill(term.parts())
            self._expansions[target.buffer] = term, target
        else:
            self.store(term, target)
        return target

    def filled(self, view: View) -> View:
        """The view, of a buffer that now holds its elements."""
        if view.buffer in self._expansions:
            self.store(*self._expansions.pop(view.buffer))
        return view

    def is_filled(self, view: View) -> bool:
        return view.buffer not in self._expansions

    def fetched(self, view: View, offsets: Lanes) -> Lazy:
        """The elements that lie at these offsets from the start of the view."""
        expansion, _ = self._expansions.get(view.buffer, (None, None))
        if expansion is None or typical(_PICKING_COST * math.prod(offsets.shape) - math.prod(expansion.shape)) > 0:
            return Lazy(Step.FETCH, [offsets], offsets.shape, view)
        positions = Lazy(Step.I_ADD, [offsets, self.constant([view.offset])], offsets.shape)
        return expansion.at(self.stored(positions, Storage.I64))

    def store(self, term: Lanes, target: View) -> None:
        self.map(Lazy(Step.STORE, [term], target.shape, target))

    def map(self, root: Lazy) -> None:
        """Emit one pass over `root.shape`. The root is a step that writes to memory."""
        count = checked_size(root.shape)
        if count == 0:
            return
        if self._expansions:
            self._fill(root.parts())
        kind, once, body = self._steps(root)
        unit = root.target.strides[0] if root.step is Step.REDUCE else BLOCK
        unit = unit if IN_ORDER.isdisjoint(body[::STEP_WORDS]) else count
        self._emit(kind, count, unit, count * (len(body) // STEP_WORDS), HEADER + 1 + len(once), *once, *body)

    def _fill(self, terms: Iterable[Lanes]) -> None:
        for term in terms:
            if isinstance(term, View):
                self.filled(term)

    def _is_single(self, view: View) -> bool:
        """Whether it is one constant, which float32 holds."""
        if view.buffer is not self._table_buffer or any(stride != 0 for _, stride in view.runs()):
            return False
        (value,) = struct.unpack("d", struct.pack("q", self._table[view.offset]))
        return is_representable(value, FLOAT32)

    def _steps(self, root: Lazy) -> tuple[Instruction, list[int], list[int]]:
        """The kind of instruction, the words of the steps that run once, and of those that run for each block."""
        count = math.prod(root.shape)
        narrow = in_singles(root, self._is_single) if isinstance(count, Expr) or count >= _LEAST_SINGLES else None
        root = narrow or _rounded_once(root)
        once: list[int] = []
        body: list[int] = []
        free: list[int] = []
        used = 0

        def visit(term: Lanes) -> tuple[int, bool]:
            """The register that holds a term, and whether it is written anew for each block."""
            nonlocal used
            words, dead = [], []
            if isinstance(term, Lazy):
                step, varies = term.step, True
                for arg in term.args:
                    register, spent = visit(arg)
                    words.append(register)
                    if spent:
                        dead.append(register)
                for word in term.extra:
                    words.append(self._describe(word) if isinstance(word, View) else word)
            else:
                words.append(self._describe(term, root.shape))
                rank, last_stride = self._table[words[0] + 3], self._table[-1]
                step, varies = Step.LOAD, rank > 1 or last_stride != 0
            if step is Step.PUT:
                register = words.pop(1)
            elif varies and free:
                register = free.pop()
            else:
                register = used = used + 1
            (body if varies else once).extend((step, register, *words, 0, 0)[:STEP_WORDS])
            free.extend(dead)
            return register, varies

        visit(root)
        self._registers = max(self._registers, used + 1)
        return Instruction.SINGLES if narrow else Instruction.MAP, once, body

    def nibbles(self, b: Matrices, storage: Storage) -> Nibbles | None:
        """The right operand of a product in this storage, if the product can dequantize it."""
        expansion, _ = self._expansions.get(b.batch.buffer, (None, None))
        return Nibbles.of(expansion, b) if expansion and storage is Storage.F32 else None

    def gemm(self, a: Matrices, b: Matrices, out: View) -> None:
        """`out` is contiguous. If both operands are expansions, the smaller is stored."""
        if nibbles := self.nibbles(b, out.storage):
            self.filled(a.batch)
            words = [nibbles.block.bit_length() - 1]
            for view in nibbles.scales, nibbles.zeros:
                words += self._describe(view.laid_out(view.shape[:1], view.strides[:1])), view.strides[1]
            self._gemm_in_blocks(a, nibbles.steps, out, words)
            return
        sides = [(a, True), (b.transposed, False)]
        sides.sort(key=lambda side: typical(side[0].batch.buffer.size), reverse=True)
        for (source, is_left), (other, _) in zip(sides, sides[::-1]):
            if source.batch.buffer in self._expansions and source.batch.buffer is not other.batch.buffer:
                panels = Panels.of(source, is_left, WIDTHS[out.storage], self._threads)
                if panels:
                    self.filled(other.batch)
                    self._gemm_in_panels(panels, is_left, b if is_left else a, out)
                    return
            self.filled(source.batch)
        self._gemm_in_blocks(a, b, out, [0])

    def _gemm_in_panels(self, panels: Panels, is_left: bool, other: Matrices, out: View) -> None:
        expansion, whole = self._expansions[panels.source.batch.buffer]
        a, b = (panels.operand, other) if is_left else (other, panels.operand.transposed)
        batch, m, k, n = (math.prod(view.shape) for view in (*a, b.columns))
        height, breadth, free = (panels.extent, n, m) if is_left else (m, panels.extent, n)
        starts = panels.source.batch._replace(buffer=Buffer(Region.ABSOLUTE))
        cutting = is_left, panels.number, panels.extent, panels.size
        source = free, k, *panels.strides, starts.offset, self._describe(starts)
        product = _inner(Instruction.GEMM, m, n, k, height, breadth, *map(self._describe, (*a, *b, out)), 0)
        nowhere = whole._replace(buffer=Buffer(Region.ABSOLUTE))
        kind, once, body = self._steps(Lazy(Step.STORE, [expansion], whole.shape, nowhere))
        steps = _inner(kind, HEADER + 1 + len(once), *once, *body)
        self._panel_size = max(self._panel_size, panels.size)
        work = batch * m * n * k // _PRODUCTS_PER_STEP + batch * free * k * (len(body) // STEP_WORDS)
        self._emit(Instruction.PANELS, batch * panels.number, 1, work, *cutting, *source, *product, *steps)

    def _gemm_in_blocks(self, a: Matrices, b: Matrices, out: View, blocks_of_b: Sequence[int]) -> None:
        batch, m, k, n = (math.prod(view.shape) for view in (*a, b.columns))
        tile = TILE_BYTES // WIDTHS[out.storage]
        # Each matrix of the result is cut into blocks: so many across, and so many stacked.
        across = stacked = 1
        wanted = ceil_div(self._threads, typical(batch))
        if self._threads > 1:  # A thread that starts late, or is slowed down, then takes fewer.
            wanted *= min(ceil_div(typical(m * n * k), wanted * _PRODUCTS_PER_BLOCK), _BLOCKS_PER_THREAD)
        # Each block gathers its own columns of B, so the longer side is the one to share out.
        if typical(n) >= typical(m):
            across = wanted
        else:
            stacked = wanted
        height = ceil_div(m, stacked * TILE_ROWS) * TILE_ROWS
        breadth = ceil_div(n, across * tile) * tile
        blocks = batch * ceil_div(m, height) * ceil_div(n, breadth)
        operands = map(self._describe, (*a, *b, out))
        work = batch * m * n * k // _PRODUCTS_PER_STEP
        self._emit(
            Instruction.GEMM, blocks, 1, work, m, n, k, height, breadth, *operands, *blocks_of_b, moved=batch * k * n
        )

    def sort(self, keys: View, out: View) -> None:
        *rows, size = keys.shape
        if math.prod(keys.shape) != 0:
            operands = self._describe(keys), self._describe(out)
            self._emit(Instruction.SORT, math.prod(rows), 1, 32 * math.prod(keys.shape), size, *operands)

    @contextmanager
    def repeated(self, count: int, filled: Sequence[View]) -> Iterator[None]:
        """The instructions that are written meanwhile run so many times.

        What they read from before lives to the end, and what is `filled` bit by bit lives from the start.
        """
        for view in filled:
            view.buffer.first = view.buffer.last = len(self._code) - 1
        start, described = len(self._code), len(self._descriptors)
        work, shared_work = len(self._work), len(self._shared_work)
        yield
        end = len(self._code)
        for _, buffer in self._descriptors[described:]:
            buffer.last = end if buffer.first < start else buffer.last
        self._code += (Instruction.REPEAT, HEADER + 1, count, count, end - start)
        self._work.append((count - 1) * _total(self._work[work:]) + count * _WORK_OF_A_WORD * (end - start))
        self._shared_work.append((count - 1) * _total(self._shared_work[shared_work:]))

    def finish(self, sites: FaultSites) -> Tape:
        arena_size = place([buffer for buffer in self._buffers if not isinstance(buffer.size, Expr)])
        shelves = Shelves([buffer for buffer in self._buffers if isinstance(buffer.size, Expr)])
        for position, buffer in self._descriptors:
            self._table[position] = buffer.region
            self._table[position + 1] += buffer.start * PACKED.get(self._table[position + 2], 1)
        words = self._code + self._table
        blanks = Blanks(words, shelves) if is_planning() else None
        scratch_size = self._panel_size + max(self._registers * REGISTER_BYTES, SCRATCH_BYTES)
        sizes = scratch_size, arena_size, _total([b.size for b in self._buffers if b.region != Region.ARENA])
        work = _total(self._work), _total(self._shared_work)
        tape = Tape(array("q", words), len(self._code), *sizes, self._threads, sites, *work, blanks)
        if not blanks and not tape.fits:
            raise LimitError(f"the run needs more than the limit of {MAX_WORKSPACE >> 30} GiB of working memory")
        return tape

    def _emit(self, kind: Instruction, count: int, unit: int, work: int, *words: int, moved: int = 0) -> None:
        """A part is a multiple of `unit`. Elements that are only `moved` take time too, about half a step each."""
        effort = work + moved // 2
        if isinstance(count, Expr):  # There are more parts as it grows.
            grain = ceil_div(_PART_WORK * typical(count), max(typical(effort), 1) * typical(unit)) * unit
        else:
            grain = ceil_div(count, max(typical(effort) // _PART_WORK, 1) * typical(unit)) * unit
        self._work.append(work)
        self._shared_work.append(effort if unit != count and typical(grain) < typical(count) else 0)
        self._code += (kind, HEADER + len(words), count, grain, *words)

    def _describe(self, view: View, spread: tuple[int, ...] | None = None) -> int:
        """The position of a new descriptor: of the view, or of its broadcast to the shape `spread`."""
        (buffer, storage, offset, shape, strides), position = view, len(self._table)
        buffer.last = len(self._code)
        if buffer.first < 0:
            buffer.first = buffer.last
        self._descriptors.append((position, buffer))
        self._table += (0, offset * WIDTHS[storage], storage, *described(shape, strides, spread or shape))
        return position


def _total(sizes: Sequence[Size]) -> Size:
    """Adding expressions is slow, and the same few come again and again."""
    return sum(size * count for size, count in Counter(sizes).items()) if is_planning() else sum(sizes)


def _rounded_once(root: Lazy) -> Lazy:
    """Storing as float32 rounds, so the step ahead of it need not."""
    term = root.args[0]
    if root.step is Step.STORE and root.target.storage is Storage.F32 and isinstance(term, Lazy) and term.is_single:
        term = Lazy(term.step, term.args, term.shape) if term.extra else term.args[0]
        return Lazy(Step.STORE, [term], root.shape, *root.extra)
    return root


def _inner(kind: Instruction, *words: int) -> tuple[int, ...]:
    """An instruction inside another, which says what units it runs."""
    return kind, HEADER + len(words), 0, 0, *words
