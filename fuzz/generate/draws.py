"""The random details of a graph: choices, dims and numbers, weighted towards what rewrites look for."""

import math
import random
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim, Shape
from graphcert.graph.dtypes import BOOL, Array, DType

T = TypeVar("T")

SYMBOLS = tuple(dims.symbol(name, 1) for name in "NMK")
MAX_ELEMENTS = 1 << 13
MAX_RANK = 6
_NOTABLE = (0, 1, 1, -1, 2, 0.5, 0, 3, -2, 6, 4, 0.25, -0.5, 10, 0.1, 1e-3, 100, 255, 1000, 1e-5, 4096, -1e4)
_SHARE_AT_ENDS = 0.06
_SHARE_OF_HIGH_RANKS = 0.05


class Rejected(Exception):
    """What a move tried does not fit. All that it has added is taken back."""


def is_plain(dim: Dim) -> bool:
    """Whether a new input can have this dim."""
    return isinstance(dim, int) or dim in SYMBOLS


def near_the_ends(dtype: DType) -> tuple[float, ...]:
    """Floats whose reciprocal, double or square the type cannot hold. A rewrite that folds them overflows."""
    bits, least_exponent, greatest = dtypes.float_format(dtype)
    least_normal = 2.0**least_exponent
    subnormals = least_normal * 2.0**-bits, least_normal / 6, least_normal / 16
    return *subnormals, least_normal, 3 * math.sqrt(greatest), 0.9 * greatest, greatest


class Dice:
    """Draws for a graph of one opset. A draw that has nothing to choose from raises `Rejected`."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.rng = random.Random(0)

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def integer(self, low: int, high: int) -> int:
        self.need(low <= high)
        return self.rng.randint(low, high)

    def choice(self, *options: T) -> T:
        self.need(bool(options))
        return self.rng.choice(options)

    def maybe(self, value: T, share: float = 0.5) -> T | None:
        """None leaves an attribute or an optional input out."""
        return value if self.chance(share) else None

    def since(self, opset: int, value: T, share: float = 0.5) -> T | None:
        """`maybe`, for what came with this opset."""
        return self.maybe(value, share * (self.opset >= opset))

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return self.rng.sample(items, len(items))

    def need(self, holds: object) -> None:
        if not holds:
            raise Rejected

    def axis(self, rank: int) -> int:
        """Counted from either end."""
        return self.integer(0, rank - 1) - rank * self.chance(0.35)

    def dim(self) -> Dim:
        if self.chance(0.025):  # Past the sizes of tiles and vectors.
            return self.choice(8, 16, 17, 32, 33, 70)
        return self.choice(*SYMBOLS, SYMBOLS[0], 1, 2, 2, 3, 3, 4, 4, 6)

    def shape(self, rank: int | None = None) -> Shape:
        if rank is None and self.chance(_SHARE_OF_HIGH_RANKS):
            return tuple(self.choice(1, 2, 2, 3, SYMBOLS[0]) for _ in range(self.choice(5, 6)))
        rank = self.choice(0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4) if rank is None else rank
        # Equal dims let a wrong axis or permutation run, and give wrong values instead of failing.
        return (self.choice(2, 3, SYMBOLS[0]),) * rank if self.chance(0.1) else tuple(self.dim() for _ in range(rank))

    def number(self, dtype: DType) -> Array:
        """A scalar of the kind that rewrites look for, or nearly such a one. A few lie near an end of the type."""
        if dtypes.is_float(dtype) and self.chance(_SHARE_AT_ENDS):
            return self.array(dtype, self.choice(1, 1, -1) * self.choice(*near_the_ends(dtype)))
        value = _NOTABLE[int(len(_NOTABLE) * self.rng.random() ** 1.6)]
        if self.chance(0.15):
            value = self.choice(value * 1.004, value + 1e-4, value * 0.9, self.rng.gauss(0, 3))
        return self.array(dtype, value)

    def array(self, dtype: DType, values: Any) -> Array:
        """The values, brought within the range of the type."""
        if dtypes.is_float(dtype):
            greatest = dtypes.float_format(dtype)[2]
            return np.array(np.clip(np.asarray(values, np.float64), -greatest, greatest), dtype)
        low, high = dtypes.integer_range(dtype)
        return np.array(np.clip(np.rint(values), max(low, -(2**53)), min(high, 2**53)), dtype)

    def noise(self, dtype: DType, shape: Sequence[int], *, positive: bool = False) -> Array:
        """Random numbers of ordinary size."""
        count, scale = math.prod(shape), 1 if dtypes.is_float(dtype) else 3
        self.need(count <= MAX_ELEMENTS)
        values = np.array([self.rng.gauss(0, scale) for _ in range(count)]).reshape(shape)
        return np.asarray(values > 0) if dtype == BOOL else self.array(dtype, abs(values) + 0.6 if positive else values)
