"""The sizes that a model was optimized for, as the model itself records them."""

import json
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
import onnx

from graphcert.graph import dtypes
from graphcert.graph.domain import Domain, input_symbols
from graphcert.graph.errors import InputError, ModelError
from graphcert.graph.ir import Model, Port
from graphcert.graph.types import TensorType

DimBounds: TypeAlias = Mapping[str, int | tuple[int, int]]
ValueBounds: TypeAlias = Mapping[str, tuple[float, float]]

N = TypeVar("N", int, float)

_KEY = "graphcert.dims"


def stamped_domain(model: Model) -> Domain:
    entries = {entry.key: entry.value for entry in onnx.ModelProto.FromString(model.source).metadata_props[:]}
    if _KEY not in entries:
        return Domain()
    symbols = {s.name for s in input_symbols(model.graph)}
    try:
        found = json.loads(entries[_KEY]).items()
        return Domain({name: (int(low), int(high)) for name, (low, high) in found if name in symbols})
    except (ValueError, TypeError, AttributeError):
        raise ModelError(f"the model's metadata {_KEY!r} is damaged") from None


def stated_domain(model: Model, dims: DimBounds | None, ranges: ValueBounds | None) -> Domain:
    """What the user states, within what the model was already narrowed to."""
    bounds = {name: _ends(name, ends, operator.index) for name, ends in (dims or {}).items()}
    stamped = stamped_domain(model).dims
    for name, (low, high) in stamped.items():
        if name in bounds and not (low <= bounds[name][0] and bounds[name][1] <= high):
            raise InputError(f"the model was already optimized for {name}={low}:{high}, and holds for no other size")
    domain = Domain({**stamped, **bounds}, {name: _ends(name, ends, float) for name, ends in (ranges or {}).items()})
    domain.check_against(model.graph)
    for port in model.graph.inputs:
        dtype = port.type.dtype if isinstance(port.type, TensorType) else None
        if port.name in domain.ranges and dtype is not None and not _holds_a_value(dtype, *domain.ranges[port.name]):
            shown = ":".join(map(str, domain.ranges[port.name]))
            raise InputError(f"the range {shown} of {port.name!r} holds no value of its type, {dtype}")
    return domain


def _ends(name: str, given: Any, number: Callable[[Any], N]) -> tuple[N, N]:
    try:
        low, high = map(number, given if np.ndim(given) else (given, given))
    except (TypeError, ValueError, OverflowError):
        kind = "a number" if number is float else "an integer"
        raise InputError(f"the bounds of {name!r} must be {kind} or a pair of them, not {given!r}") from None
    return low, high


def _holds_a_value(dtype: dtypes.DType, low: float, high: float) -> bool:
    if dtypes.is_float(dtype):
        greatest = dtypes.float_format(dtype)[2]
        return low <= greatest and high >= -greatest
    if not dtypes.is_integer(dtype) and dtype != dtypes.BOOL:
        return False
    least, most = dtypes.integer_range(dtype)
    return low <= most and high >= least and math.ceil(max(low, least)) <= high


def reported(found: Any) -> Any:
    """With None for each infinity and NaN, such as the open end of a range, since JSON has neither."""
    if isinstance(found, dict):
        return {key: reported(value) for key, value in found.items()}
    if isinstance(found, tuple | list):
        return type(found)(map(reported, found))
    return None if isinstance(found, float) and not math.isfinite(found) else found


def stamped(model: Model, domain: Domain) -> Model:
    """A dim of one size becomes that size in the inputs' types, and every bound goes into the metadata."""
    if not domain.dims:
        return model
    shell = onnx.ModelProto.FromString(model.source)
    entry = next((e for e in shell.metadata_props if e.key == _KEY), None) or shell.metadata_props.add(key=_KEY)
    entry.value = json.dumps(dict(sorted(domain.dims.items())))

    def fixed(port: Port) -> Port:
        info = onnx.ValueInfoProto.FromString(port.source)
        shape = port.type.shape if isinstance(port.type, TensorType) else None
        for declared, dim in zip(info.type.tensor_type.shape.dim, shape or ()):
            if isinstance(dim, int):
                declared.dim_value = dim
        return replace(port, source=info.SerializeToString())

    graph = replace(model.graph, inputs=tuple(map(fixed, model.graph.inputs)))
    return replace(model, graph=graph, source=shell.SerializeToString())
