"""Compiles a function with Numba, to an object file that needs nothing but the C library."""

from collections.abc import Callable, Sequence

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types

from graphcert.interp.compiled.intrinsics import dispatcher_of
from graphcert.interp.compiled.native import ENTRY, host

_NUMBA_TYPES = {int: types.int64, float: types.float64}
_IR_TYPES = {int: ir.IntType(64), float: ir.DoubleType()}


def object_file(function: Callable[..., int], parameters: Sequence[type]) -> bytes:
    dispatcher, signature = dispatcher_of(function), tuple(_NUMBA_TYPES[kind] for kind in parameters)
    dispatcher.compile(types.int64(*signature))
    module = llvm.parse_assembly(dispatcher.inspect_llvm(signature))
    inner = dispatcher.overloads[signature].fndesc.llvm_func_name
    module.link_in(llvm.parse_assembly(_entry(inner, parameters, module.triple, module.data_layout)))
    return bytes(host().emit_object(module))


def _entry(inner: str, parameters: Sequence[type], triple: str, layout: str) -> str:
    """A C function that calls one of Numba's, which takes places for its result and for an exception first."""
    module, word = ir.Module(), _IR_TYPES[int]
    module.triple, module.data_layout = triple, layout
    kinds = [_IR_TYPES[kind] for kind in parameters]
    entry = ir.Function(module, ir.FunctionType(word, kinds), ENTRY)
    builder = ir.IRBuilder(entry.append_basic_block())
    result, exception = builder.alloca(word), builder.alloca(word)
    callee = ir.Function(module, ir.FunctionType(ir.IntType(32), [result.type, exception.type, *kinds]), inner)
    builder.call(callee, [result, exception, *entry.args])
    builder.ret(builder.load(result))
    return str(module)
