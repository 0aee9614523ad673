"""The kernels that work on tiles in shared memory: a product, attention, and a transposing copy.

Their loops are the templates of `products.h` and `stages.h`. What is written here are the lambdas that those call for
each operand and for the result. Each is a `Program`, so an operand may be any view, such as a convolution's windows.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from graphcert.interp.compiled.codes import Storage
from graphcert.interp.layout import WIDTHS, View, ceil_div
from graphcert.interp.sizes import Size, at_most, size_within, typical
from graphcert.kernels import scalars
from graphcert.kernels.arguments import Arguments, KernelBody
from graphcert.kernels.attention import Attention
from graphcert.kernels.dataflow import Dataflow, shape_of, size_of
from graphcert.kernels.epilogue import Epilogue, given_sums
from graphcert.kernels.fusion import Fusion, Sources, Visit
from graphcert.kernels.index import ZERO, Index, Position, in_order, split
from graphcert.kernels.loops import lanes_for
from graphcert.kernels.program import KernelValue, Program
from graphcert.kernels.tuning import Tuning
from graphcert.kernels.writer import Writer, needed, statements
from graphcert.ops.tensor import Tensor

_KINDS = {Storage.F16: "F16", Storage.BF16: "BF16", Storage.F32: "F32"}
_HEADERS = ("tiles.h", "stages.h", "products.h")
_TILE = 16
_BYTES_OF_TERMS = 64
_TRANSPOSED_SIDE = 64
_ATTENTION_TILES = {128: (64, 64), 256: (64, 32), 512: (32, 32), 1024: (16, 16)}
"""For heads of up to so many bytes, the queries and the keys that fit in 48 KiB of shared memory."""

_OPERAND_COST = 2
"""An operand is made again for each tile that it meets, so only a bias and a factor are worth taking in."""


class _Operand(NamedTuple):
    """The lambda that loads it, and the last parameters of its `Stage`."""

    load: str
    type: str
    width: int
    turned: bool

    def stage(self, rows: int, terms: int) -> str:
        return f"Stage<{self.type}, {rows}, {terms}, {self.width}, {int(self.turned)}>"


class _Matrices(NamedTuple):
    """A product as a `batch` of matrices, whose rows run over the axes `rows`."""

    product: Tensor
    batch: tuple[Size, ...]
    rows: tuple[Size, ...]

    @staticmethod
    def of(product: Tensor, *, stacks: bool) -> "_Matrices":
        """If it `stacks`, all matrices that share the right operand become one."""
        shape = shape_of(product)
        first = 0 if stacks and math.prod(product.args[1].shape[:-2]) == 1 else product.rank - 2
        size_within(shape[:-1])
        return _Matrices(product, shape[:first], shape[first:-1])

    @property
    def sizes(self) -> tuple[Size, Size, Size]:
        """The rows, the columns and the terms."""
        return math.prod(self.rows), self.product.shape[-1], self.product.args[0].shape[-1]

    def position(self, program: Program, row: Index, last: Index) -> Position:
        return *split(program.counted("batch", math.prod(self.batch)), self.batch), *split(row, self.rows), last


def storage_for(flow: Dataflow, operands: Sequence[Tensor]) -> Storage:
    """The type in which these are multiplied: their own, unless that would round one."""
    storages = {flow.storage(x) for x in operands}
    return storages.pop() if len(storages) == 1 else Storage.F32


def product(sources: Sources, tuning: Tuning, epilogue: Epilogue, target: View, arguments: Arguments) -> KernelBody:
    x = epilogue.members[0]
    matrices, storage = _Matrices.of(x, stacks=True), storage_for(sources.flow, x.args)
    (rows, columns, _), terms = matrices.sizes, _BYTES_OF_TERMS // WIDTHS[storage]
    left, right = (_operand(sources, arguments, matrices, slot, storage) for slot in (0, 1))
    # Elements that are loaded one by one take a register each, and a large tile of them would spill.
    side = 64 if 1 in (left.width, right.width) or tuning.is_small(4 * size_of(x)) else 128
    height = next((size for size in (32, 64) if at_most(rows, size)), side)
    breadth = 64 if storage is Storage.F32 or typical(columns) <= 64 else side
    store, width = _result(sources, arguments, matrices, epilogue, target)
    tiles, size = ceil_div(rows, height) * ceil_div(columns, breadth), arguments.size
    stages = f"{left.stage(height, terms)}, {right.stage(breadth, terms)}"
    lines = [
        f"const i32 batch = block / {size(tiles, 'tiles')}, tile = block - batch * {size(tiles, 'tiles')};",
        f"product<{_KINDS[storage]}, {height}, {breadth}, {terms}, {stages}, {width}>(",
        f"tile, {', '.join(map(size, matrices.sizes, 'mnk'))},\n{left.load},\n{right.load},\n{store});",
    ]
    return arguments.body(lines, math.prod(matrices.batch) * tiles, _HEADERS)


def attention(sources: Sources, found: Attention, epilogue: Epilogue, target: View, arguments: Arguments) -> KernelBody:
    """A weight is rounded only once its row's sum is known, as strict mode has it. So the scores are made twice."""
    first, second = (_Matrices.of(x, stacks=False) for x in (found.scores, found.result))
    storage = storage_for(sources.flow, (*found.scores.args, *found.result.args))
    (queries, keys, depth), breadth = first.sizes, second.sizes[1]
    deep, broad = (ceil_div(head, _TILE) * _TILE for head in (depth, breadth))
    widest = max(deep, broad, 64) * WIDTHS[storage]
    height, step = next(tiles for most, tiles in _ATTENTION_TILES.items() if widest <= most)
    q, k, v = (_operand(sources, arguments, *side, storage) for side in ((first, 0), (first, 1), (second, 1)))
    store, stored = _result(sources, arguments, second, epilogue, target)

    weights = found.result.args[0]
    program = Program(arguments, lanes_for(keys, WIDTHS[storage]), math.prod(weights.shape[:-1]), keys, along=True)
    fusion = Fusion(sources, program, found.between)
    fusion.given[found.scores] = given_sums(sources.flow, program, found.scores)
    position = second.position(program, program.counted("row", queries), program.column)
    weight = program.stored(fusion.value(weights, position, Visit(size_of(weights))), storage)

    tiles, size = ceil_div(queries, height), arguments.size
    stages = f"{q.stage(height, deep)}, {k.stage(step, deep)}, {v.stage(broad, step)}"
    out = Writer(program)
    out.lines += [
        f"const i32 batch = block / {size(tiles, 'tiles')}, top = (block - batch * {size(tiles, 'tiles')}) * {height};",
        f"typedef Attention<{_KINDS[storage]}, {height}, {step}, {deep}, {broad}, {stages}, {program.width}> Tiles;",
        "alignas(16) __shared__ u8 board[Tiles::BYTES];",
        f"Tiles tiles = {{board, top, {size(queries, 'm')}, {size(keys, 'n')}, {depth}, {breadth}}};",
        f"tiles.take_queries({q.load});",
        f"const auto keys = {k.load};\nconst auto values = {v.load};\nconst auto store = {store};",
        "const i32 row = tiles.query();",
    ]
    visit = f"[&](i32 column, const Pack<float, {program.width}>& sums) INLINED {{"
    _passes(program, out, f"tiles.gather(keys, {visit}")
    header = f"tiles.finish<{stored}>(keys, values, {visit}"
    out.loop(header, [weight, *program.checks], [out.packing(weight), "return out; }, store);"])
    return arguments.body(out.lines, math.prod(first.batch) * tiles, _HEADERS)


def transposing(sources: Sources, x: Tensor, order: Sequence[int], target: View, arguments: Arguments) -> KernelBody:
    """Stores `x` with its axes in this order. Its rows end with the axis along which it is read."""
    shape, cut = shape_of(x), order.index(sources.flow.innermost(x)) + 1
    rows, columns = (size_within(tuple(shape[axis] for axis in axes)) for axes in (order[:cut], order[cut:]))
    type_, itemsize = scalars.STORED_AS[target.storage], WIDTHS[target.storage]
    reading, writing = (Program(arguments, lanes_for(size, itemsize)) for size in (rows, columns))

    def position(program: Program) -> Position:
        row = program.counted("row", rows, wide=program is reading)
        return in_order(row * columns + program.counted("term", columns, wide=program is writing), shape, order)

    value = Fusion(sources, reading, {x}).value(x, position(reading), Visit(size_of(x)))
    moved = writing.add(type_, "moved.at[lane]", kind="name", level=writing.lane_level)
    element = writing.add(scalars.c_type(x.dtype), scalars.unpacked(target.storage), moved)
    writing.store(target, position(writing), element, size_of(x))
    load = _lambda("i32 row, i32 term", reading, reading.stored(value, target.storage))
    store = _lambda(f"i32 row, i32 term, const Pack<{type_}, {writing.width}>& moved", writing)
    call = f"transposing<{type_}, {reading.width}, {writing.width}>"
    line = f"{call}(block, {arguments.size(rows, 'm')}, {arguments.size(columns, 'n')},\n{load},\n{store});"
    return arguments.body([line], ceil_div(rows, _TRANSPOSED_SIDE) * ceil_div(columns, _TRANSPOSED_SIDE), ("stages.h",))


def _lambda(parameters: str, program: Program, result: KernelValue | None = None) -> str:
    return "\n".join([f"[&]({parameters}) INLINED {{", *statements(program, result), "}"])


def _operand(sources: Sources, arguments: Arguments, matrices: _Matrices, slot: int, storage: Storage) -> _Operand:
    """Its rows are those of the product if it is the left one, and otherwise the columns."""
    x, lines, terms = matrices.product.args[slot], matrices.sizes[slot], matrices.sizes[2]
    turned = sources.flow.innermost(x) == x.rank - (1 if slot else 2) and lines != 1
    program = Program(arguments, lanes_for(lines if turned else terms, WIDTHS[storage]))
    line, term = program.counted("row", lines, wide=turned), program.counted("term", terms, wide=not turned)
    position = (
        (*matrices.position(program, ZERO, term)[:-2], term, line) if slot else matrices.position(program, line, term)
    )
    value = Fusion(sources, program, repeatable=_OPERAND_COST).value(x, position, Visit(size_of(x), repeatedly=True))
    load = _lambda("i32 row, i32 term", program, program.stored(value, storage))
    return _Operand(load, scalars.STORED_AS[storage], program.width, turned)


def _result(
    sources: Sources, arguments: Arguments, matrices: _Matrices, epilogue: Epilogue, target: View
) -> tuple[str, int]:
    """The lambda that takes the sums, and how many at a time."""
    rows, columns, _ = matrices.sizes
    program = Program(arguments, lanes_for(columns, WIDTHS[target.storage]))
    position = matrices.position(program, program.counted("row", rows), program.counted("column", columns, wide=True))
    epilogue.write(sources, program, position, target)
    return _lambda(f"i32 row, i32 column, const Pack<float, {program.width}>& sums", program), program.width


def _passes(program: Program, out: Writer, header: str) -> None:
    """Over the scores, for the reductions of a row. Each joins the first pass that has all that it needs."""
    turns: dict[KernelValue, int] = {}
    online: dict[KernelValue, KernelValue] = {}
    passes: defaultdict[int, list[KernelValue]] = defaultdict(list)
    for value in (value for value in program.values.values() if value.kind == "reduce"):
        if (top := _top_of(value)) is not None and top not in online:
            online[top], turns[value] = value, turns[top]
            continue
        uses = {value.args[0], *(arg for step in needed(value.args[:1], set()) for arg in step.args)}
        turns[value] = max((turns[other] + 1 for other in uses if other in turns), default=0)
        passes[turns[value]].append(value)
    for _, reductions in sorted(passes.items()):
        updates, endings = [], []
        for value in reductions:
            name = out.name(value)
            out.begin(value)
            if total := online.get(value):
                out.begin(total)
                updates.append(f"{{ {out.packing(value.args[0])} take_online({name}, {out.name(total)}, out); }}")
                endings.append(f"end_online({name}, {out.name(total)}, Tiles::TEAM);")
            else:
                updates.append(out.update(value))
                endings.append(f"{name} = across<{value.text}>({name}, Tiles::TEAM, nullptr);")
        out.loop(header, [value.args[0] for value in reductions], [*updates, "});", *endings])


def _top_of(total: KernelValue) -> KernelValue | None:
    """If it is the sum of exp(x - top), where that is the greatest x of the row."""
    term = total.args[0]
    if (total.text, total.type, term.text) != ("Plus", "float", "expf({0})") or term.args[0].text != "{0} - {1}":
        return None
    x, top = term.args[0].args
    return top if (top.kind, top.text) == ("reduce", "Largest") and top.args[0] is x else None
