"""Checking what callers pass: bounds on sizes and values, and seeds."""

import math
import operator
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any, TypeAlias, TypeVar

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.domain import Domain
from graphcert.graph.errors import InputError
from graphcert.graph.ir import Model
from graphcert.graph.types import TensorType
from graphcert.stamp import stamped_domain

DimBounds: TypeAlias = Mapping[str, int | tuple[int, int]]
ValueBounds: TypeAlias = Mapping[str, tuple[float, float]]

N = TypeVar("N", int, float)


def checked_seed(seed: int) -> int:
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"the seed must be a whole number, 0 or more, not {seed!r}")
    return int(seed)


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
