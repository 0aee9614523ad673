"""Guards against NaN, such as the `Where(IsNaN(p), 0, p)` that exporters put after a softmax.

`x == x` tells the numbers of `x` from its NaNs, and so does its negation. A choice by such a test takes `x` only where
it is a number, even if it was cast to another float in between.
"""

from dataclasses import replace

from graphcert.graph.dtypes import BOOL
from graphcert.ops.prim import Function
from graphcert.ops.tensor import Tensor
from graphcert.verify.ranges.bounds import Bounds, between
from graphcert.verify.ranges.relations import Relation


def through_map(x: Tensor, function: Function, args: list[Bounds], plain: Bounds) -> Bounds:
    """The `plain` bounds of an elementwise result, with what a test for NaN adds."""
    first = args[0]
    if function == "eq" and first.origin is args[1].origin:
        if not first.nan:
            return between(1, 1, rank=x.rank)
        return replace(plain, relation=Relation("number", first.nan_origin, x.shape))
    if function == "xor" and x.dtype == BOOL and args[1].point == 1 and (test := _test(first, x)):
        return replace(plain, relation=replace(test, kind="nan" if test.kind == "number" else "number"))
    return _chosen(x, args, plain) if function == "where" else plain


def _test(condition: Bounds, x: Tensor) -> Relation | None:
    """The test for NaN that a condition is, if its elements are in the places of those of `x`."""
    test = condition.relation
    return test if test is not None and test.kind in ("number", "nan") and test.shape == x.shape else None


def _chosen(x: Tensor, args: list[Bounds], plain: Bounds) -> Bounds:
    condition, chosen, otherwise = args
    if test := _test(condition, x):
        for_numbers, for_nans = (chosen, otherwise) if test.kind == "number" else (otherwise, chosen)
        if for_numbers.nan_origin is test.origin:
            plain = replace(plain, nan=plain.nan and for_nans.nan)
    for own, weights, other in ((x.args[1], chosen, otherwise), (x.args[2], otherwise, chosen)):
        share = weights.relation
        if share is not None and share.kind == "share" and own.shape == x.shape and other.point == 0:
            return replace(plain, relation=share)  # Zeros in the place of some weights only lower their sum.
    return plain
