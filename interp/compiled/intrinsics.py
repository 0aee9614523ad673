"""Raw addresses and bit patterns, for compiled code.

The machine takes addresses, not arrays, so that read-only, mapped and strided data all share one compiled signature.
Lowering guarantees that every address is in bounds; indices that come from data pass an INDEX step first.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., Any])

OPTIONS = {"error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True, "_nrt": False}


def compiled(function: F) -> F:
    """Compile a function that only the machine calls."""
    return cast(F, _compile(function, fastmath=False))


def compiled_reassociating(function: F) -> F:
    return cast(F, _compile(function, fastmath={"reassoc"}))


def _compile(function: Callable[..., Any], fastmath: object) -> Any:
    dispatcher = numba.njit(function, fastmath=fastmath, no_cpython_wrapper=True, **OPTIONS)

    template = dispatcher.get_call_template
    # Numba would otherwise compile another copy for each call that passes a literal.
    dispatcher.get_call_template = lambda args, kws: template(tuple(map(types.unliteral, args)), kws)
    return dispatcher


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


def _define_gemm(_: Any, function: Any, args: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = context.get_value_type(types.voidptr)
        callee = builder.inttoptr(values[0], ir.FunctionType(ir.VoidType(), [pointer] * 13).as_pointer())
        builder.call(callee, [builder.inttoptr(builder.extract_value(values[1], i), pointer) for i in range(13)])
        return context.get_dummy_value()

    return types.none(types.int64, types.UniTuple(types.int64, 13)), emit


call_gemm = intrinsic(_define_gemm)
"""Call BLAS at an address that is given at run time, since cached code cannot hold one."""
