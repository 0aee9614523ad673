"""Keep fp16 arithmetic in range."""

import numpy as np

from graphcert.graph.dtypes import FLOAT16
from graphcert.passes.rule import Replacement, rule
from graphcert.passes.value import Value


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
