"""Vector code that LLVM does not find by itself. It is generic IR, which LLVM fits to the processor at hand.

Each function takes one tuple of words, in which addresses and strides count bytes.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from graphcert.interp.compiled.codes import DEPTH, TILE_BYTES, TILE_ROWS, VECTOR_BYTES

_WORD, _INT, _FLOAT = ir.IntType(64), ir.IntType(32), ir.FloatType()
_LANES = VECTOR_BYTES // 4
_INTS, _FLOATS = ir.VectorType(_INT, _LANES), ir.VectorType(_FLOAT, _LANES)
_WIDTHS = [count for count in (1, 2, 4) if count * VECTOR_BYTES <= TILE_BYTES]
"""How many vectors wide a tile may be."""

_NIBBLES = 8  # In 32 bits.
_EXPONENT_OF_ONES = 150
"""That of the float32 whose last bit is worth 1."""


def _of_words(count: int, emit: Callable[..., None]) -> Any:
    def define(_: Any, words: Any) -> Any:
        def emit_all(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            emit(builder, *cgutils.unpack_tuple(builder, values[0]))
            return context.get_dummy_value()

        return types.none(types.UniTuple(types.int64, count)), emit_all

    return intrinsic(define)


def _at(builder: Any, address: Any, element: Any, *terms: tuple[Any, int]) -> Any:
    """A pointer to an address plus multiples of other numbers."""
    for value, factor in terms:
        address = builder.add(address, builder.mul(value, _WORD(factor)))
    return builder.inttoptr(address, element.as_pointer())


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _shuffled(builder: Any, x: Any, y: Any, picks: range | list[int]) -> Any:
    return builder.shuffle_vector(x, y, ir.VectorType(_INT, len(picks))(list(picks)))


def _splat(builder: Any, x: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(x.type, lanes)(None), x, _INT(0))
    return _shuffled(builder, single, single, [0] * lanes)


def _tile(element: Any, width: int, suffix: str | None) -> Any:
    lanes = VECTOR_BYTES // width
    vector = ir.VectorType(element, lanes)

    def multiply_add(builder: Any, x: Any, y: Any, total: Any) -> Any:
        if suffix is None:
            return builder.add(builder.mul(x, y), total)
        return _call(builder, f"llvm.fmuladd.v{lanes}{suffix}", vector, x, y, total)

    def emit_size(builder: Any, rows: int, across: int, *args: Any) -> None:
        depth, a, a_down, a_across, b, b_down, old, old_down, new, new_down, ahead, ahead_step, ahead_gap = args
        cells = [(i, j) for i in range(rows) for j in range(across)]
        sums = {cell: cgutils.alloca_once_value(builder, vector(None)) for cell in cells}
        with cgutils.for_range(builder, depth) as loop:
            left, right, later = (
                builder.add(start, builder.mul(loop.index, step))
                for start, step in ((a, a_across), (b, b_down), (ahead, ahead_step))
            )
            for line in range(2):
                address = _at(builder, later, ir.IntType(8), (ahead_gap, line))
                _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(2), _INT(1))
            row = [builder.load(_at(builder, right, vector, (_WORD(j), VECTOR_BYTES)), align=1) for j in range(across)]
            for i in range(rows):
                x = _splat(builder, builder.load(_at(builder, left, element, (a_down, i))), lanes)
                for j, y in enumerate(row):
                    builder.store(multiply_add(builder, x, y, builder.load(sums[i, j])), sums[i, j])
        with builder.if_then(builder.icmp_signed("!=", old, _WORD(0))):
            for i, j in cells:
                earlier = builder.load(_at(builder, old, vector, (old_down, i), (_WORD(j), VECTOR_BYTES)), align=1)
                builder.store((builder.fadd if suffix else builder.add)(earlier, builder.load(sums[i, j])), sums[i, j])
        for i, j in cells:
            target = _at(builder, new, vector, (new_down, i), (_WORD(j), VECTOR_BYTES))
            builder.store(builder.load(sums[i, j]), target, align=1)

    def emit(builder: Any, rows: Any, size: Any, *args: Any) -> None:
        end = builder.append_basic_block()
        cases = builder.switch(builder.add(size, rows), end)
        for height in range(1, TILE_ROWS + 1):
            for across in _WIDTHS:
                cases.add_case(across * VECTOR_BYTES + height, block := builder.append_basic_block())
                builder.position_at_end(block)
                emit_size(builder, height, across, *args)
                builder.branch(end)
        builder.position_at_end(end)

    return _of_words(15, emit)


tile_f32, tile_f64 = _tile(_FLOAT, 4, "f32"), _tile(ir.DoubleType(), 8, "f64")
tile_i64 = _tile(_WORD, 8, None)
"""A tile of a matrix product, summed in registers.

The words are: its rows; its breadth in bytes, a power of 2 from VECTOR_BYTES to TILE_BYTES; the depth; A with its two
strides; then, each with the stride of its rows, B, the earlier sums to add or else 0, and the result. Last come an
address to prefetch, how far it moves with each term, and how far behind it a second line is prefetched.
"""


def _emit_copy(builder: Any, target: Any, source: Any) -> None:
    builder.store(builder.load(_at(builder, source, _INTS), align=1), _at(builder, target, _INTS), align=1)


def _emit_partial_copy(builder: Any, target: Any, source: Any, size: Any) -> None:
    starts = _INTS([4 * i for i in range(_LANES)])
    mask = builder.icmp_signed("<", starts, _splat(builder, builder.trunc(size, _INT), _LANES))
    kind = f"v{_LANES}i32.p0"
    x = _call(builder, f"llvm.masked.load.{kind}", _INTS, _at(builder, source, _INTS), _INT(1), mask, _INTS(None))
    _call(builder, f"llvm.masked.store.{kind}", ir.VoidType(), x, _at(builder, target, _INTS), _INT(1), mask)


copy_vector = _of_words(2, _emit_copy)
"""To a target, from a source."""
copy_part = _of_words(3, _emit_partial_copy)
"""The same for only so many bytes of a vector. It touches no others."""


def _emit_nibbles(builder: Any, out: Any, source: Any, step: Any, last: Any, *parameters: Any) -> None:
    scales, zeros, shift = parameters
    words = DEPTH // _NIBBLES
    column = ir.VectorType(_INT, words)
    vectors = []
    for i in range(_LANES):
        place = builder.select(builder.icmp_signed("<", last, _WORD(i)), last, _WORD(i))
        vectors.append(builder.load(_at(builder, source, column, (builder.mul(place, step), 1)), align=1))
    while len(vectors) > words:
        vectors = [_shuffled(builder, x, y, range(2 * x.type.count)) for x, y in zip(vectors[::2], vectors[1::2])]
    for _ in range(words.bit_length() - 1):  # Each round deals the words out to two piles, and together they transpose.
        pairs = list(zip(vectors[::2], vectors[1::2]))
        vectors = [_shuffled(builder, x, y, range(odd, 2 * _LANES, 2)) for odd in range(2) for x, y in pairs]
    for word, packed in enumerate(vectors):
        block = builder.lshr(_WORD(word * _NIBBLES), shift)
        scale, zero = (builder.load(_at(builder, x, _FLOATS, (block, TILE_BYTES)), align=1) for x in (scales, zeros))
        for half, fields in enumerate((packed, builder.lshr(packed, _INTS([16] * _LANES)))):
            for i in range(_NIBBLES // 2):
                # With the exponent at which its lowest bit is worth 1, a field is a float plus a power of 2.
                field = builder.and_(fields, _INTS([15 << 4 * i] * _LANES))
                raised = builder.or_(field, _INTS([_EXPONENT_OF_ONES - 4 * i << 23] * _LANES))
                number = builder.fsub(builder.bitcast(raised, _FLOATS), _FLOATS([2.0 ** (23 - 4 * i)] * _LANES))
                row = _WORD(word * _NIBBLES + half * _NIBBLES // 2 + i)
                target = _at(builder, out, _FLOATS, (row, TILE_BYTES))
                builder.store(builder.fmul(builder.fsub(number, zero), scale), target, align=1)


dequantize_nibbles = _of_words(7, _emit_nibbles)
"""One vector's columns of a tile of B, as `(q - zero) * scale` in float32. The DEPTH nibbles of each are neighbours.

The words are: the tile; the first column, and the step to the next; the last column that may be read; the scales
and the zeros, with a row of a tile for each block; and log2 of a block's length.
"""
