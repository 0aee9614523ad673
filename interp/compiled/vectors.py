"""Vector code that LLVM does not find by itself. It is generic IR, which LLVM fits to the processor at hand."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from graphcert.interp.compiled.codes import TILE_BYTES, TILE_ROWS

VECTOR_BYTES = 32

_WORD, _INT = ir.IntType(64), ir.IntType(32)


def _at(builder: Any, address: Any, element: Any, *terms: tuple[Any, int]) -> Any:
    """A pointer to an address plus multiples of other numbers."""
    for value, factor in terms:
        address = builder.add(address, builder.mul(value, _WORD(factor)))
    return builder.inttoptr(address, element.as_pointer())


def _tile(element: Any, width: int, suffix: str | None) -> Any:
    lanes, across = VECTOR_BYTES // width, TILE_BYTES // VECTOR_BYTES
    vector = ir.VectorType(element, lanes)

    def multiply_add(builder: Any, x: Any, y: Any, total: Any) -> Any:
        if suffix is None:
            return builder.add(builder.mul(x, y), total)
        kind = ir.FunctionType(vector, [vector] * 3)
        fused = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{lanes}{suffix}")
        return builder.call(fused, [x, y, total])

    def emit_rows(builder: Any, rows: int, args: Any) -> None:
        _, depth, a, a_down, a_across, b, b_down, c, c_down, adds, ahead, ahead_step = args
        cells = [(i, j) for i in range(rows) for j in range(across)]
        sums = {cell: cgutils.alloca_once_value(builder, vector(None)) for cell in cells}
        byte = ir.IntType(8)
        kind = ir.FunctionType(ir.VoidType(), [byte.as_pointer(), _INT, _INT, _INT])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        with cgutils.for_range(builder, depth) as loop:
            left, right, later = (
                builder.add(start, builder.mul(loop.index, step))
                for start, step in ((a, a_across), (b, b_down), (ahead, ahead_step))
            )
            builder.call(prefetch, [_at(builder, later, byte), _INT(0), _INT(2), _INT(1)])
            row = [builder.load(_at(builder, right, vector, (_WORD(j), VECTOR_BYTES)), align=1) for j in range(across)]
            for i in range(rows):
                x = builder.insert_element(
                    vector(None), builder.load(_at(builder, left, element, (a_down, i))), _INT(0)
                )
                x = builder.shuffle_vector(x, x, ir.VectorType(_INT, lanes)(None))
                for j, y in enumerate(row):
                    builder.store(multiply_add(builder, x, y, builder.load(sums[i, j])), sums[i, j])
        targets = {(i, j): _at(builder, c, vector, (c_down, i), (_WORD(j), VECTOR_BYTES)) for i, j in cells}
        with builder.if_then(builder.icmp_signed("!=", adds, _WORD(0))):
            for cell, target in targets.items():
                add = builder.fadd if suffix else builder.add
                builder.store(add(builder.load(target, align=1), builder.load(sums[cell])), sums[cell])
        for cell, target in targets.items():
            builder.store(builder.load(sums[cell]), target, align=1)

    def define(_: Any, words: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            args = cgutils.unpack_tuple(builder, values[0])
            for rows in range(1, TILE_ROWS + 1):
                with builder.if_then(builder.icmp_signed("==", args[0], _WORD(rows))):
                    emit_rows(builder, rows, args)
            return context.get_dummy_value()

        return types.none(types.UniTuple(types.int64, 12)), emit

    return intrinsic(define)


tile_f32, tile_f64 = _tile(ir.FloatType(), 4, "f32"), _tile(ir.DoubleType(), 8, "f64")
tile_i64 = _tile(_WORD, 8, None)
"""A tile of a matrix product, summed in registers.

The words are: rows, depth, A with its two strides, B and C each with that of its rows, whether to add to C, and an
address to prefetch with its step. Strides count bytes. B and C are TILE_BYTES wide.
"""


def _define_copy(_: Any, target: Any, source: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(_WORD, VECTOR_BYTES // 8)
        builder.store(builder.load(_at(builder, args[1], vector), align=1), _at(builder, args[0], vector), align=1)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64), emit


copy_vector = intrinsic(_define_copy)
