"""Bounds on traced tensors in exact mode, where nothing is rounded but by a Cast.

They are worked out on demand, by the rules of strict mode on the same primitives in float64. A proof of meaning uses
them to show that a score is too small to outweigh a mask, and that a value is never NaN.
"""

from collections.abc import Callable

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT64
from graphcert.graph.traversal import needs_first
from graphcert.ops import prim
from graphcert.ops.tensor import Tensor
from graphcert.verify.ranges.bounds import Bounds
from graphcert.verify.ranges.primitives import bounded, of_modest_size


class ExactBounds:
    """`stated` gives the bounds of a tensor that the caller knows better than its primitive tells, as an input's."""

    def __init__(self, stated: Callable[[Tensor], Bounds | None]) -> None:
        self._stated = stated
        self._known: dict[Tensor, Bounds] = {}

    def __getitem__(self, x: Tensor) -> Bounds:
        with np.errstate(all="ignore"):
            for y in needs_first([x], lambda y: () if y in self._known else y.args):
                if y not in self._known:
                    self._known[y] = self._stated(y) or self._derived(y)
        return self._known[x]

    def _derived(self, x: Tensor) -> Bounds:
        if isinstance(x.prim, prim.Rounding):
            return self._known[x.args[0]]
        return of_modest_size(bounded(x if x.function == "cast" else _widened(x), self._known))


def _widened(x: Tensor) -> Tensor:
    return Tensor(x.prim, x.args, FLOAT64, x.shape) if dtypes.is_float(x.dtype) else x
