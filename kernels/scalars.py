"""The elementwise primitive in C, and how element types are stored."""

import math
from collections.abc import Mapping

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT64, DType
from graphcert.interp.compiled.codes import Storage
from graphcert.ops import prim
from graphcert.ops.prim import Combiner, Function

HALVES = {FLOAT16: Storage.F16, BFLOAT16: Storage.BF16}
STORED_AS = {
    Storage.F32: "float",
    Storage.F64: "double",
    Storage.F16: "u16",
    Storage.BF16: "u16",
    Storage.I8: "i8",
    Storage.U8: "u8",
    Storage.I16: "i16",
    Storage.U16: "u16",
    Storage.I32: "i32",
    Storage.U32: "u32",
    Storage.I64: "i64",
    Storage.U4: "u8",
    Storage.U2: "u8",
}
COMBINERS: Mapping[Combiner, str] = {"add": "Plus", "mul": "Times", "max": "Largest", "min": "Smallest"}
"""The prelude's structs that join two values."""

NUMPY_TYPES: dict[str, type[np.generic]] = {
    "float": np.float32,
    "double": np.float64,
    "i32": np.int32,
    "u32": np.uint32,
    "i64": np.int64,
    "u64": np.uint64,
}

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_ANY_TYPE = {
    "eq": "{0} == {1}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "max": "greater({0}, {1})",
    "min": "lesser({0}, {1})",
    "where": "{0} ? {1} : {2}",
}
_LIBRARY: Mapping[Function, str] = {
    "abs": "fabs",
    "round": "rint",
    "sqrt": "sqrt",
    "floor": "floor",
    "ceil": "ceil",
    "pow": "pow",
    "fmod": "fmod",
    "exp": "exp",
    "expm1": "expm1",
    "log": "log",
    "log1p": "log1p",
    "erf": "erf",
    "sin": "sin",
    "cos": "cos",
    "tan": "tan",
    "asin": "asin",
    "acos": "acos",
    "atan": "atan",
    "sinh": "sinh",
    "cosh": "cosh",
    "tanh": "tanh",
    "asinh": "asinh",
    "acosh": "acosh",
    "atanh": "atanh",
}
"""C's functions of doubles. With an `f` at the end, they are those of floats."""

_FROM_BITS = {Storage.F16: "from_f16({0})", Storage.BF16: "from_bf16({0})"}
_TO_BITS = {Storage.F16: "to_f16({0})", Storage.BF16: "to_bf16({0})"}


def c_type(dtype: DType) -> str:
    """What values of a type are computed as. Halves are floats, as they are inside a node in strict mode."""
    if dtypes.is_float(dtype):
        return "double" if dtype == FLOAT64 else "float"
    return "bool" if dtype == BOOL else f"{dtype.kind}{8 * dtype.itemsize}"


def spelled(value: float, type_: str) -> str:
    if type_ not in ("float", "double"):
        return f"({type_}){int(value) % (1 << 64)}ull"
    with np.errstate(over="ignore"):
        number = float(NUMPY_TYPES[type_](value))
    if not math.isfinite(number):
        return f"({type_})__uint_as_float({np.float32(number).view(np.uint32):#x}u)"
    return f"({number!r}f)" if type_ == "float" else f"({number!r})"


def formula(function: Function, dtype: DType, operands: int) -> str:
    """A format string for a function of operands of this type. The divisor of an integer is not 0."""
    if function in _ANY_TYPE:
        return _ANY_TYPE[function]
    if dtypes.is_float(dtype):
        if function in _OPERATORS:
            return f"{{0}} {_OPERATORS[function]} {{1}}"
        if function == "neg":
            return "-{0}"
        name = _LIBRARY[function] + ("" if dtype == FLOAT64 else "f")
        return f"{name}({', '.join(f'{{{i}}}' for i in range(operands))})"
    # Unsigned arithmetic wraps, where signed overflow would be undefined.
    wide, signed = "(u64)" if dtype.itemsize == 8 else "(u32)", dtype.kind == "i"
    return {
        **{name: f"{wide}{{0}} {sign} {wide}{{1}}" for name, sign in _OPERATORS.items()},
        "neg": f"0 - {wide}{{0}}",
        "abs": f"{{0}} < 0 ? 0 - {wide}{{0}} : {wide}{{0}}" if signed else "{0}",
        "div": f"{{1}} == -1 ? 0 - {wide}{{0}} : {wide}({{0}} / {{1}})" if signed else "{0} / {1}",
        "fmod": "{1} == -1 ? 0 : {0} % {1}" if signed else "{0} % {1}",
        "pow": "power({0}, {1})",
        "shl": "(u64){1} < 64 ? (u64){0} << {1} : 0",
        "shr": "(i64){0} >> ((u64){1} < 64 ? {1} : 63)" if signed else "(u64){1} < 64 ? (u64){0} >> {1} : 0",
    }[function]


def conversion(source: DType, dtype: DType) -> str:
    """A half keeps the precision of a float."""
    if dtypes.is_float(source) and not dtypes.is_float(dtype):
        return "{0} != 0" if dtype == BOOL else "whole({0})"
    return "{0}"


def unpacked(storage: Storage) -> str:
    return _FROM_BITS.get(storage, "{0}")


def packed(storage: Storage) -> str:
    return _TO_BITS.get(storage, "{0}")


def accumulator(combiner: Combiner, dtype: DType, *, long: bool) -> tuple[str, float]:
    """The type that a reduction runs in, and its first value. Products, and `long` sums, need a double's range."""
    if dtypes.is_float(dtype):
        type_ = "double" if combiner == "mul" or (long and combiner == "add") else c_type(dtype)
        return type_, -0.0 if combiner == "add" else prim.identity(combiner, dtype)  # So that -0 + -0 stays -0.
    bits = 64 if dtype.itemsize == 8 else 32
    signed = combiner in ("max", "min") and dtype.kind == "i"
    return f"{'i' if signed else 'u'}{bits}", prim.identity(combiner, dtype)
