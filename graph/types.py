"""What is known of a value without running the graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from graphcert.graph.dims import Dim, Expr, Shape, substitute
from graphcert.graph.dtypes import DType

MAX_TRACKED = 64
"""Tensors of up to this many elements are followed by value."""


@dataclass(frozen=True)
class TensorType:
    """None stands for unknown. `elements` holds a small tensor's values in row-major order."""

    dtype: DType | None = None
    shape: Shape | None = None
    elements: tuple[Dim | float, ...] | None = None

    @cached_property
    def _hash(self) -> int:
        return hash((self.dtype, self.shape, self.elements))

    def __hash__(self) -> int:
        return self._hash

    def __str__(self) -> str:
        shape = "" if self.shape is None else f"[{', '.join(map(str, self.shape))}]"
        return f"{'?' if self.dtype is None else self.dtype}{shape}"


@dataclass(frozen=True)
class SequenceType:
    """A sequence of known length."""

    items: tuple[TensorType, ...]


Type: TypeAlias = TensorType | SequenceType
UNKNOWN = TensorType()


def tensor_type(type_: Type | None) -> TensorType:
    """Of a sequence, or of a value that has no type, nothing is known as a tensor."""
    return type_ if isinstance(type_, TensorType) else UNKNOWN


def dims_of(type_: Type) -> Iterator[Dim]:
    """Every dim and every symbolic element in a type."""
    for tensor in type_.items if isinstance(type_, SequenceType) else (type_,):
        yield from tensor.shape or ()
        yield from (element for element in tensor.elements or () if isinstance(element, Expr))


def specialized(type_: Type, values: Mapping[str, Dim]) -> Type:
    """The type with symbols replaced by name."""

    def tensor(t: TensorType) -> TensorType:
        return TensorType(
            t.dtype,
            t.shape and tuple(substitute(dim, values) for dim in t.shape),
            t.elements and tuple(substitute(e, values) if isinstance(e, Expr) else e for e in t.elements),
        )

    return SequenceType(tuple(map(tensor, type_.items))) if isinstance(type_, SequenceType) else tensor(type_)


def is_shape(type_: Type) -> bool:
    """Whether it is that of a few integers or flags which it tells itself, as the result of a Shape is."""
    return (
        isinstance(type_, TensorType)
        and type_.elements is not None
        and type_.dtype is not None
        and type_.dtype.kind in "iub"
    )
