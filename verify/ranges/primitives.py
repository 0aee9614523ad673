"""Bounds on each primitive's result, from those on its operands."""

from collections.abc import Callable

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Expr
from graphcert.graph.dtypes import FLOAT64, DType
from graphcert.ops.tensor import Tensor
from graphcert.verify.ranges import pointwise, relations, sums, views
from graphcert.verify.ranges.bounds import Bounds, anything, between, exactly, inner_type, rounded, union

_EXACT = frozenset({"neg", "abs", "where", "floor", "ceil", "round", "min", "max"})


def round_to(x: Bounds, dtype: DType) -> Bounds:
    found = rounded(x, dtype)
    return relations.after_rounding(x, found, dtype) if dtypes.is_float(dtype) else found


def of_elements(x: Tensor) -> Bounds:
    """Of a tensor that analysis follows by value."""
    ends = np.array([dims.bounds(v) if isinstance(v, Expr) else (v, v) for v in x.values()], FLOAT64).reshape(-1, 2)
    shape = dims.static(x.shape) or ()
    found = between(ends[:, 0].reshape(shape), ends[:, 1].reshape(shape), np.isnan(ends))
    return found if dtypes.is_float(x.dtype) else rounded(found, x.dtype)


def bounded(x: Tensor, args: list[Bounds]) -> Bounds:
    if 0 in x.shape:
        return between(0, 0, rank=x.rank)
    if x.known is not None and not dtypes.is_float(x.dtype):
        return of_elements(x)
    rule = _RULES.get(x.prim)
    return rule(x, *args) if rule else anything(x.dtype, x.rank)


def _literal(x: Tensor) -> Bounds:
    low, high = dims.bounds(x.params) if isinstance(x.params, Expr) else (x.params, x.params)
    found = between(float(low), float(high), low != low)
    # A runtime may keep it wide, or round it first. 0.5 and 2 stay what they are either way.
    return union([found, rounded(found, inner_type(x.dtype))])


def _map(x: Tensor, *args: Bounds) -> Bounds:
    function, source = x.params, x.args[-1].dtype
    converts = function in ("cast", "convert")
    target = x.dtype if function == "cast" else inner_type(x.dtype)
    if converts and dtypes.holds_all(target, inner_type(source)):
        return args[0]
    found = pointwise.mapped(function, source, x.dtype, [arg.plain(x.rank) for arg in args])
    if not dtypes.is_float(x.dtype):
        return rounded(found, x.dtype)
    if converts:
        return round_to(args[0] if dtypes.is_float(source) else found, target)
    found = relations.through_map(x, list(args), found)
    return found if function in _EXACT else round_to(found, target)


_RULES: dict[str, Callable[..., Bounds]] = {
    "constant": lambda x: exactly(x.params),
    "literal": _literal,
    "iota": lambda x: between(0, float(max(dims.bounds(x.shape[0])[1] - 1, 0)), rank=1),
    "argsort": lambda x, source: between(0, float(dims.bounds(x.shape[-1])[1]), rank=x.rank),
    "map": _map,
    "reshape": views.reshape,
    "transpose": views.transpose,
    "broadcast": views.broadcast,
    "strided": views.strided,
    "windows": views.windows,
    "concat": views.concat,
    "pad": views.pad,
    "gather": views.gather,
    "reduce": sums.reduce,
    "scan": sums.scan,
    "matmul": sums.matmul,
    "scatter": sums.scatter,
}
