"""The domain that a caller states, checked against the model: bounds on sizes and values, and masks."""

import math
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.domain import MASK_MEANINGS, Domain, MaskKind, dim_names
from graphcert.graph.domain_metadata import stamped_domain
from graphcert.graph.errors import InputError
from graphcert.graph.ir import Graph, Model
from graphcert.graph.types import TensorType

DimBounds: TypeAlias = Mapping[str, int | tuple[int, int]]
ValueBounds: TypeAlias = Mapping[str, tuple[float, float]]
Masks: TypeAlias = Mapping[str, str]
Stated: TypeAlias = tuple[DimBounds | None, ValueBounds | None, Masks | None]
"""What `stated_domain` takes besides the model."""

N = TypeVar("N", int, float)
T = TypeVar("T")


def by_dim(graph: Graph, given: Mapping[str, T] | None) -> dict[str, T]:
    """The given values by symbol. A key is a dim's name, in the file or in our messages, or a glob of such names."""
    return _expanded(given or {}, dim_names(graph))


def by_input(graph: Graph, given: Mapping[str, T] | None) -> dict[str, T]:
    """The given values by input. A key is an input's name, or a glob of such names."""
    return _expanded(given or {}, {port.name: [port.name] for port in graph.inputs})


def _expanded(given: Mapping[str, T], meanings: Mapping[str, Sequence[str]]) -> dict[str, T]:
    """The given values under the names that their keys mean.

    A name counts before a glob, and a later glob before an earlier. What matches nothing stays, to be refused.
    """
    expanded: dict[str, T] = {}
    for key in sorted(given, key=meanings.__contains__):
        matches = [key] if key in meanings else matching(meanings, str(key))
        names = [name for match in matches for name in meanings[match]]
        expanded |= dict.fromkeys(names or [key], given[key])
    return expanded


def matching(names: Collection[str], glob: str) -> list[str]:
    # Brackets are more often part of a name, as in `x[0]`, than a set of characters.
    literally = [name for name in names if fnmatchcase(name, glob.replace("[", "[[]"))]
    return literally or [name for name in names if fnmatchcase(name, glob)]


def stated_domain(model: Model, dims: DimBounds | None, ranges: ValueBounds | None, mask: Masks | None) -> Domain:
    """What the user states, within what the model was already narrowed to."""
    bounds = {name: _ends(name, ends, operator.index) for name, ends in by_dim(model.graph, dims).items()}
    values = {name: _ends(name, ends, float) for name, ends in by_input(model.graph, ranges).items()}
    stamped = stamped_domain(model).dims
    for name, (low, high) in stamped.items():
        if name in bounds and not (low <= bounds[name][0] and bounds[name][1] <= high):
            raise InputError(f"the model was already optimized for {name}={low}:{high}, and holds for no other size")
    domain = Domain({**stamped, **bounds}, values, _mask_kinds(model.graph, mask))
    domain.check_against(model.graph)
    for port in model.graph.inputs:
        dtype = port.type.dtype if isinstance(port.type, TensorType) else None
        if port.name in domain.ranges and dtype is not None and not _holds_a_value(dtype, *domain.ranges[port.name]):
            shown = ":".join(map(str, domain.ranges[port.name]))
            raise InputError(f"the range {shown} of {port.name!r} holds no value of its type, {dtype}")
        if port.name in domain.masks and (dtype is None or not _holds_a_value(dtype, 1, 1)):
            raise InputError(f"the input {port.name!r} cannot be a mask: it is no tensor of bools, integers or floats")
    return domain


def _mask_kinds(graph: Graph, given: Masks | None) -> dict[str, MaskKind]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"mask takes a kind for each input, as in {{'attention_mask': 'right'}}, not {given!r}")
    kinds = {}
    for name, kind in by_input(graph, given).items():
        if not isinstance(kind, str) or kind not in MASK_MEANINGS:
            raise InputError(f"the mask {name!r} must be one of {', '.join(MASK_MEANINGS)}, not {kind!r}")
        kinds[name] = cast(MaskKind, kind)
    return kinds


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
