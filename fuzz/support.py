"""What a target supports. No graph with anything else is made for it, and nothing else counts as a hole."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from graphcert.graph import dtypes
from graphcert.graph.dtypes import BOOL, INT64, DType
from graphcert.graph.errors import InputError
from graphcert.graph.ir import Model
from graphcert.graph.types import SequenceType, Type
from graphcert.ops import kinds
from graphcert.ops.registry import NEWEST_OPSET

OPSETS = range(11, NEWEST_OPSET + 1)
DTYPES: Mapping[str, DType] = {
    name: np.dtype(name)
    for name in "float32 float16 bfloat16 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool".split()
}
"""The types that graphs are made of, by name."""


@dataclass(frozen=True)
class Support:
    """None stands for all. Constant is always supported, and so are int64 and bool, which shapes and tests need."""

    ops: frozenset[str] | None = None
    dtypes: frozenset[DType] | None = None
    opsets: Sequence[int] = OPSETS

    def has_op(self, kind: str) -> bool:
        return self.ops is None or kind in self.ops or kind == kinds.CONSTANT

    def has_type(self, dtype: DType | None) -> bool:
        return self.dtypes is None or dtype is None or dtype in self.dtypes or dtype in (INT64, BOOL)

    def has_data(self, dtype: DType) -> bool:
        """Whether an op's data may be given that type."""
        return self.dtypes is None or dtype in self.dtypes

    def admits(self, model: Model, types: Iterable[Type]) -> bool:
        """`types` are those of the model's values."""
        tensors = (x for type_ in types for x in (type_.items if isinstance(type_, SequenceType) else (type_,)))
        return (
            (self.opsets == OPSETS or model.opset in self.opsets)
            and all(map(self.has_op, model.graph.kinds))
            and all(self.has_type(x.dtype) for x in tensors)
        )


EVERYTHING = Support()


def stated(ops: Sequence[str], types: Sequence[str], opsets: Sequence[str]) -> Support:
    """What `--ops`, `--dtypes` and `--opsets` name. An opset may be a range, as in `13:18`."""
    return Support(
        frozenset(map(_op, ops)) or None,
        frozenset(map(_dtype, types)) or None,
        tuple(sorted({opset for text in opsets for opset in _opsets(text)})) or OPSETS,
    )


def _op(name: str) -> str:
    if "." in name or onnx.defs.has(name):
        return name.removeprefix("ai.onnx.") if onnx.defs.has(name.removeprefix("ai.onnx.")) else name
    meant = next((s.name for s in onnx.defs.get_all_schemas() if s.name.lower() == name.lower()), None)
    raise InputError(f"--ops names {name!r}, which is no ONNX op" + (f"; did you mean {meant}?" if meant else ""))


def _dtype(name: str) -> DType:
    """By NumPy's name, or by ONNX's."""
    name = name.lower()
    if name in DTYPES:
        return DTYPES[name]
    if name in ("float", "double"):
        return dtypes.from_onnx(onnx.TensorProto.DataType.Value(name.upper()))
    raise InputError(f"--dtypes takes {', '.join(DTYPES)}, not {name!r}")


def _opsets(text: str) -> range:
    low, _, high = (part.strip() for part in text.partition(":"))
    ends = [int(end) for end in (low, high or low) if end.isdecimal() and len(end) < 4]
    if len(ends) < 2 or ends[0] > ends[1] or not all(end in OPSETS for end in ends):
        raise InputError(f"--opsets takes N or LO:HI, from {OPSETS[0]} to {OPSETS[-1]}, not {text!r}")
    return range(ends[0], ends[1] + 1)
