"""How threads go over the elements of a tensor: one by one, or by the rows of a reduction that leads up to it.

Every program can be written. A row too long for the registers is read again after each reduction.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from graphcert.graph.traversal import nearest_first
from graphcert.interp.layout import WIDTHS, ceil_div
from graphcert.interp.sizes import Size, common_factor, derived, size_within, typical
from graphcert.kernels.arguments import Arguments, KernelBody
from graphcert.kernels.dataflow import Dataflow, is_empty, operands, shape_of, size_of
from graphcert.kernels.device import BLOCK
from graphcert.kernels.index import Position, Variation, in_order, split, spread
from graphcert.kernels.program import KernelValue, Program
from graphcert.kernels.writer import UNROLLED, Writer, needed, operands_of, statements
from graphcert.ops import prim
from graphcert.ops.tensor import Tensor

_WIDEST_LOAD, _MOST_LANES, _PACKED_LANES = 16, 8, 32
_SHORT_ROW = 32
_MANY_ROWS = 16384
_HELD_ELEMENTS = 16
"""Of a row, for each thread. A row of up to twice this times a block stays in registers between its reductions."""

_HELD_VALUES = 96
_SERIAL_UNROLLED = 25
_STREAMING_TEAM, _STREAMING_ROWS = 64, 2048
"""The most threads for a row that is read once, if there are rows enough to fill a card that way."""

_SHORT_PROGRAM = 48


@dataclass(frozen=True)
class Loop:
    """The `position` is a thread's in the root. If it is `serial`, one thread goes over a whole row."""

    program: Program
    position: Position
    serial: bool = False

    def body(self) -> KernelBody:
        return _pointwise(self.program) if self.program.columns == 0 else _rows(self.program, serial=self.serial)


def lanes_for(size: Size, itemsize: int) -> int:
    """As many as make a wide load, and divide the size."""
    return common_factor(min(_MOST_LANES, _WIDEST_LOAD // min(itemsize, 4)), size)


def loop_over(
    flow: Dataflow, root: Tensor, order: Sequence[int], reduction: Tensor | None, arguments: Arguments
) -> Loop:
    """Neighbouring threads take elements that are neighbours if the root's axes lie in this `order`."""
    shape = shape_of(root)
    size = size_within(shape)
    if reduction is None:
        program = Program(arguments, lanes_for(size, WIDTHS[flow.storage(root)]), size)
        return Loop(program, in_order(program.row, shape, order))
    assert isinstance(reduction.prim, prim.Reduce)
    (source,), axes, rows = reduction.args, reduction.prim.axes, size_of(reduction)
    columns = size_within(tuple(shape_of(source)[axis] for axis in axes))
    along = flow.innermost(source) in axes
    serial = not along and (typical(columns) <= _SHORT_ROW or typical(rows) >= _MANY_ROWS)
    if along:
        width = lanes_for(columns, source.dtype.itemsize)
        width = common_factor(_PACKED_LANES, columns) if source in flow.marks.unpacking else width
    else:
        width = lanes_for(shape[order[-1]], source.dtype.itemsize) if serial and size == rows and order else 1
    program = Program(arguments, width, rows, columns, along or size != rows or not serial)
    if size == rows:
        return Loop(program, in_order(program.row, shape, order), serial)
    if shape == source.shape:
        return Loop(program, spread(shape, axes, split(program.row, shape_of(reduction)), program.column), serial)
    return Loop(program, split(program.row * columns + program.column, shape), serial)


def nearest_reduction(flow: Dataflow, root: Tensor) -> Tensor | None:
    """One that has a result, or a row, for each element of the root."""
    size = size_of(root)

    def is_computed(x: Tensor) -> bool:
        return x not in flow.stored and bool(operands(x))

    def needs(x: Tensor) -> Iterable[Tensor]:
        stops = flow.combines(x) or isinstance(x.prim, prim.Concat | prim.Pad)
        return x.args if is_computed(x) and not stops else ()

    for x in nearest_first([root], needs):
        reduces = is_computed(x) and isinstance(x.prim, prim.Reduce) and not is_empty(x.args[0])
        if reduces and size in (size_of(x), size_of(x.args[0])):
            return x
    return None


def _pointwise(program: Program) -> KernelBody:
    """A thread for each `width` elements."""
    count, arguments = program.rows // program.width, program.arguments
    start = f"const i32 row = block * BLOCK + threadIdx.x;\nif (row < {arguments.size(count, 'rows')}) {{"
    return arguments.body([start, *statements(program), "}"], ceil_div(count, BLOCK))


def _rows(program: Program, *, serial: bool) -> KernelBody:
    """A team of threads for each row, or if `serial` a single one, which suits short rows and strided ones."""
    chunks = program.columns // program.width if program.along else program.columns
    rows = program.rows if program.along else program.rows // program.width
    reductions = [value for value in program.values.values() if value.kind == "reduce"]
    wide = [store for store in program.stores if store.level & Variation.COLUMN]
    narrow = [store for store in program.stores if store not in wide]
    used = set(needed([*(value.args[0] for value in reductions), *operands_of(program.stores)], set()))
    last = [*operands_of(wide), *(check for check in program.checks if check not in used)]
    shared = _shared([*([value.args[0]] for value in reductions), last])
    streams = not shared and typical(rows) >= _STREAMING_ROWS
    shift, items = _teams(program, chunks, _STREAMING_TEAM if streams else BLOCK, serial=serial)
    if len(shared) * items * program.width > _HELD_VALUES:
        items = 0
    held = shared if items else set()
    out, size = Writer(program, held), program.arguments.size
    is_passed = program.arguments.is_passed(chunks) and not serial
    spelled = program.arguments.passed(shift, "i32", "team").name if is_passed else shift
    out.lines += [
        f"const i32 team = 1 << {spelled}, member = threadIdx.x & (team - 1);",
        f"const i32 slot = (block * (BLOCK / team)) + (threadIdx.x >> {spelled});",
        # Threads past the last row repeat it, since the whole block takes part in each reduction.
        f"const i32 row = lesser(slot, {size(rows - 1, 'rows')});",
    ]
    for value in program.values.values():
        if value in held:
            out.lines.append(f"{value.type} {out.variable(value)}[{items}]{out.lanes(value)};")
    unrolled = '_Pragma("unroll 4") ' if len(program.values) * program.width <= _SHORT_PROGRAM * _MOST_LANES else ""
    loop = f"{unrolled}for (i32 column = member; column < {size(chunks, 'chunks')}; column += team) {{{{"
    if items:
        loop = f"{UNROLLED} for (i32 item = 0; item < {items}; item++) {{"
        loop += f" const i32 column = item * team + member; if (column < {size(chunks, 'chunks')}) {{"
    for value in reductions:
        name = out.name(value)
        out.begin(value)
        out.loop(loop, value.args[:1], [out.update(value), "}}"])
        if is_passed or shift != 0:
            out.lines.append(f"__shared__ u64 {name}_board[BLOCK / WAVE];")
            out.lines.append(f"{name} = across<{value.text}>({name}, team, {name}_board);")
        out.done.add(value)
    out.lines.append("if (slot == row) {")
    out.compute(operands_of(narrow))
    if narrow:
        out.lines += ["if (!member) {", *out.storing(narrow), "}"]
    if last:
        out.loop(loop, last, [*out.storing(wide), "}}"])
    return program.arguments.body([*out.lines, "}"], derived(_blocks, rows, shift))


def _teams(program: Program, chunks: Size, most: int, *, serial: bool) -> tuple[Size, int]:
    """The logarithm of the threads of a row, and the wide loads that each makes of it; 0 for any number, in a loop."""
    is_passed = program.arguments.is_passed(chunks)
    if serial:
        is_short = not is_passed and chunks <= _SERIAL_UNROLLED and chunks * program.width <= _HELD_VALUES
        return 0, chunks if is_short else 0
    items = max(2, min(4, _HELD_ELEMENTS // program.width))
    shift = derived(_team_shift, chunks, items, most)
    if is_passed or chunks > (2 * items if program.width <= _MOST_LANES else 1) * most:
        return shift, 0
    return shift, math.ceil(chunks / (1 << shift))


def _team_shift(chunks: int, items: int, most: int) -> int:
    return (min(most, math.ceil(chunks / items)) - 1).bit_length()


def _blocks(rows: int, shift: int) -> int:
    return math.ceil((rows << shift) / BLOCK)


def _shared(phases: Sequence[Sequence[KernelValue]]) -> set[KernelValue]:
    """The floats that one pass over a row computes and a later one uses. Integers are cheaper to work out again."""
    earlier: set[KernelValue] = set()
    held: set[KernelValue] = set()
    for targets in phases:
        fresh = needed(targets, earlier)
        held |= earlier & {*targets, *(arg for value in fresh for arg in value.args)}
        earlier |= {value for value in fresh if value.level & Variation.COLUMN and value.type in ("float", "double")}
    return held
