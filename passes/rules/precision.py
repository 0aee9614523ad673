"""Keep fp16 arithmetic in range."""

import math

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT16
from graphcert.passes.rule import Replacement, rule
from graphcert.passes.value import Value, build, integers


@rule(
    "Div((square := Mul(x, x) | Pow(x, 2)), n)",
    example="(float16[B,8] x) => (float16[B,8] y) <float16 n = {27648}> { s = Mul(x, x) y = Div(s, n) }",
)
def divide_before_squaring(square: Value, x: Value, n: Value) -> Replacement:
    """x*x/n -> (x/n)*x in fp16, which stays finite long after x*x has overflowed."""
    if x.dtype != FLOAT16 or square.shape != x.shape:
        return None
    if not (np.abs(n.array) >= 1).all():  # Below 1, x/n can overflow first.
        return None
    return (x / n) * x


@rule(
    "ReduceMean((square := Mul(x, x) | Pow(x, 2)), ...)",
    example="(float16[B,8] x) => (float16[B,1] y) <int64[1] last = {-1}> { s = Mul(x, x) y = ReduceMean(s, last) }",
    default=False,
)
def divide_inside_mean(root: Value, square: Value, x: Value) -> Replacement:
    """mean(x*x) -> sum((x/n)*x) in fp16 over fixed axes. Small values underflow sooner, so it assumes a range."""
    if x.dtype != FLOAT16 or square.shape != x.shape:
        return None
    axes = root.attr("axes") or (() if root.attr("noop_with_empty_axes") else range(x.rank))
    n = math.prod(integers([x.shape[axis] for axis in {axis % x.rank for axis in axes}]))
    _, least, greatest = dtypes.float_format(FLOAT16)
    if not 1 < n <= greatest:
        return None
    x.assume_magnitudes(math.sqrt(n * 2.0**least), math.sqrt(greatest * n))  # Where each term is a normal number.
    return build("ReduceSum", (x / n) * x, axes=list(axes), keepdims=root.attr("keepdims"))
