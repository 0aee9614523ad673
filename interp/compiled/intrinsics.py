"""Raw addresses and bit patterns, for compiled code.

The machine takes addresses, not arrays, so that read-only, mapped and strided data all share one compiled signature.
Lowering guarantees that every address is in bounds; indices that come from data pass an INDEX step first.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from graphcert.interp.compiled.codes import VECTOR_BYTES

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}


def compiled(function: F) -> F:
    """Compile a function that only the machine calls."""
    return cast(F, dispatcher_of(function))


def compiled_reassociating(function: F) -> F:
    return cast(F, dispatcher_of(function, fastmath={"reassoc"}))


def inlined(function: F) -> F:
    """Compile a function into its callers, whose loops could not vectorize around a call."""
    return cast(F, dispatcher_of(function, forceinline=True))


def dispatcher_of(function: Callable[..., Any], **options: object) -> Any:
    dispatcher = numba.njit(function, **options, **_OPTIONS)

    template = dispatcher.get_call_template
    # Numba would otherwise compile another copy for each call that passes a literal.
    dispatcher.get_call_template = lambda args, kws: template(tuple(map(types.unliteral, args)), kws)
    return dispatcher


def _define_wide_vectors(_: Any) -> Any:
    def emit(context: Any, builder: Any, *_: Any) -> Any:
        set.add(builder.function.attributes, f'"prefer-vector-width"="{8 * VECTOR_BYTES}"')  # llvmlite knows no such.
        return context.get_dummy_value()

    return types.none(), emit


wide_vectors = intrinsic(_define_wide_vectors)
"""Lets the loops of the function that calls it use the widest vectors, which LLVM avoids on some processors."""


def _pointer_to(element: Any) -> Any:
    def define(_: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

        return types.CPointer(element)(types.int64), emit

    return intrinsic(define)


def _reinterpret(source: Any, target: Any) -> Any:
    def define(_: Any, value: Any) -> Any:
        return target(source), lambda context, builder, _, args: builder.bitcast(
            args[0], context.get_value_type(target)
        )

    return intrinsic(define)


f32, f64 = _pointer_to(types.float32), _pointer_to(types.float64)
i8, i16, i32, i64 = (_pointer_to(t) for t in (types.int8, types.int16, types.int32, types.int64))
u8, u16, u32 = (_pointer_to(t) for t in (types.uint8, types.uint16, types.uint32))
bits_of = _reinterpret(types.float64, types.int64)
float_of = _reinterpret(types.int64, types.float64)
float32_of = _reinterpret(types.uint32, types.float32)


def _multiply_add(builder: Any, *args: Any) -> Any:
    kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.fmuladd.f64"), args)


def _define_multiply_add(_: Any, x: Any, y: Any, z: Any) -> Any:
    return types.float64(*[types.float64] * 3), lambda _, builder, __, args: _multiply_add(builder, *args)


multiply_add = intrinsic(_define_multiply_add)
"""x * y + z, in one instruction where the processor has one."""


def polynomial(coefficients: Sequence[float]) -> Any:
    """The coefficients are in rising powers."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        total = ir.DoubleType()(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            total = _multiply_add(builder, total, args[0], ir.DoubleType()(coefficient))
        return total

    return intrinsic(lambda _, x: (types.float64(types.float64), emit))


def _atomic(count: int, emit: Callable[..., Any]) -> Any:
    """An operation on the int64 at an address, that all threads see in one order. It gives the old value."""

    def define(_: Any, words: Any) -> Any:
        def emit_at(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            address, *rest = cgutils.unpack_tuple(builder, args[0])
            return emit(builder, builder.inttoptr(address, address.type.as_pointer()), *rest)

        return types.int64(types.UniTuple(types.int64, count)), emit_at

    return intrinsic(define)


atomic_load = _atomic(1, lambda builder, at: builder.load_atomic(at, "seq_cst", 8, typ=ir.IntType(64)))
atomic_add = _atomic(2, lambda builder, at, value: builder.atomic_rmw("add", at, value, "seq_cst"))
atomic_replace = _atomic(
    3, lambda builder, at, old, new: builder.extract_value(builder.cmpxchg(at, old, new, "seq_cst"), 0)
)

yield_processor = types.ExternalFunction("SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32())
