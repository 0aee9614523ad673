"""The values that the interpreter passes between tapes."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeAlias

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import BFLOAT16, Array, DType
from graphcert.graph.ir import Weight
from graphcert.graph.tensors import PackedWeight
from graphcert.interp.compiled.codes import Storage
from graphcert.ops import prim


class Mode(Enum):
    STRICT = "strict"
    """Every node's output is rounded to its declared type. Inside a node, narrower floats are computed as float32."""
    EXACT = "exact"
    """float64 throughout. Casts that lose precision still round, and integers still wrap."""
    JITTER = "jitter"
    """Exact, with each node's inexact results moved at random by about one ulp of the declared type."""


STORAGES: dict[DType, Storage] = {
    BFLOAT16: Storage.BF16,
    np.dtype(np.float32): Storage.F32,
    np.dtype(np.float64): Storage.F64,
    np.dtype(np.float16): Storage.F16,
    np.dtype(np.int8): Storage.I8,
    np.dtype(np.uint8): Storage.U8,
    np.dtype(np.int16): Storage.I16,
    np.dtype(np.uint16): Storage.U16,
    np.dtype(np.int32): Storage.I32,
    np.dtype(np.uint32): Storage.U32,
    np.dtype(np.int64): Storage.I64,
    np.dtype(np.uint64): Storage.I64,
    np.dtype(np.bool_): Storage.U8,
}
_PACKED_STORAGES = {"uint4": Storage.U4, "int4": Storage.I4, "uint2": Storage.U2, "int2": Storage.I2}


class Held:
    """A tensor of the declared type `dtype`, whose contiguous `array` may be of a wider one.

    `known` holds the elements of a small tensor that follows from constants and shapes alone, as declared arithmetic
    gives them. Tapes are specialized on it.
    """

    __slots__ = ("address", "array", "dtype", "known", "shape", "signature")

    def __init__(self, array: Array, dtype: DType, known: tuple[float, ...] | None = None) -> None:
        self.array = array
        self.dtype = dtype
        self.known = known
        self.shape: tuple[int, ...] = array.shape
        self.address: int = array.ctypes.data
        # As text, a zero has its sign.
        self.signature: Hashable = (dtype, array.dtype, array.shape, repr(known) if known and 0 in known else known)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stored_dtype(self) -> DType:
        """The type of the `array`. A back end that holds the elements elsewhere answers without fetching them."""
        return self.array.dtype

    def as_data(self) -> Held:
        """Without its known elements."""
        return self if self.known is None else Held(self.array, self.dtype)

    def declared(self) -> Array:
        """A new array of the declared type."""
        with np.errstate(all="ignore"):
            return self.array.astype(self.dtype)


class Fresh(Held):
    """A result of a tape. Only other values of the same run may refer to its array."""

    __slots__ = ()


class Packed(Held):
    """A weight whose integers lie several to a byte. Tapes read the `bytes`, and the `array` is made only on demand."""

    __slots__ = ("_weight", "bytes", "storage")

    def __init__(self, weight: PackedWeight) -> None:
        self._weight = weight
        self.bytes = weight.bytes
        self.dtype, self.shape, self.known = weight.dtype, weight.shape, None
        self.storage = _PACKED_STORAGES[weight.dtype.name]
        self.address = weight.bytes.ctypes.data
        self.signature = (self.dtype, self.storage, self.shape)

    def __getattr__(self, name: str) -> Any:
        """Fills the slot of the array."""
        if name == "array":
            self.array = hold(self._weight.array).array
        return object.__getattribute__(self, name)


RunValue: TypeAlias = Held | tuple[Held, ...]


class _Absent(tuple[Held, ...]):
    __slots__ = ()


ABSENT: RunValue = _Absent()
"""An empty optional. It equals an empty sequence, so test for it with `is`. Any other optional is what it holds."""


class Maps(tuple[Held, ...]):
    """A sequence of maps that share their keys, as two tensors: the keys, and the values with a row for each map.

    So it is compared as any sequence is. It can only be an output: no op takes one.
    """

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class InMemory(prim.Given):
    """A tensor that exists before a trace runs. `slot` is its place among the inputs; a constant has none."""

    held: Held
    slot: int | None


def hold(array: Array, known: tuple[float, ...] | None = None) -> Held:
    dtype = array.dtype
    stored = dtype
    if dtype not in STORAGES and (dtypes.is_float(dtype) or dtypes.is_integer(dtype)):  # Of 8 bits or fewer.
        stored = np.dtype(np.float32 if dtypes.is_float(dtype) else np.int8)
    return Held(np.require(array, stored, ("C", "A")), dtype, known)


def hold_weight(weight: Weight) -> Held:
    if isinstance(weight, PackedWeight):
        return Packed(weight)
    return hold(weight.array, weight.type.elements)  # type: ignore[arg-type]  # A weight's elements have no symbols.


def tensors(value: RunValue) -> tuple[Held, ...]:
    return value if isinstance(value, tuple) else (value,)


def from_arrays(x: Array | Sequence[Array] | None) -> RunValue:
    if x is None:
        return ABSENT
    return tuple(map(hold, x)) if isinstance(x, list | tuple) else hold(np.asarray(x))


def handed_over(values: Sequence[RunValue]) -> list[Any]:
    """As `to_arrays` gives them, for values that are not used again. Each fresh one is given away once, not copied."""
    given: set[int] = set()
    results = []
    for x in values:
        is_free = isinstance(x, Fresh) and x.array.dtype == x.dtype and id(x) not in given
        results.append(x.array if isinstance(x, Held) and is_free else to_arrays(x))
        given.add(id(x))
    return results


def to_arrays(value: RunValue) -> Array | list[Array] | list[dict[Any, float]] | None:
    """New arrays of the declared types. Maps are dicts, as onnxruntime gives them."""
    if value is ABSENT:
        return None
    if isinstance(value, Maps):
        keys, rows = (x.declared().tolist() for x in value)
        return [dict(zip(keys, row)) for row in rows]
    return value.declared() if isinstance(value, Held) else [x.declared() for x in value]
