"""The kinds of values that trials are filled with. Inputs decide what is caught, so each kind has its target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import Array, DType

Draw = Callable[[np.random.Generator, tuple[int, ...], Sequence[float]], Array]
"""Real numbers of a shape, given the numbers that are special to the graph."""


@dataclass(frozen=True)
class Style:
    """`bits` is about how large a free integer is, and `signed` whether indices may count from the end.

    A share `ones` of each mask is 1. With `at_ends`, many integers are the least or the greatest allowed.
    """

    name: str
    draw: Draw
    bits: int = 4
    signed: bool = True
    ones: float = 0.5
    uses_specials: bool = False
    at_ends: bool = False

    def integers(
        self, rng: np.random.Generator, shape: tuple[int, ...], low: int, high: int, specials: Sequence[float]
    ) -> Array:
        """As Python integers, between `low` and `high`."""
        reach = 1 << self.bits
        least = max(low, -reach if self.signed else int(self.bits == 0))
        least = min(least, high)
        greatest = min(high, max(least, 0) + reach - 1)
        values = rng.integers(least, greatest, shape, np.uint64 if greatest >= 1 << 63 else np.int64, endpoint=True)
        whole = [
            int(x) for x in specials if float(x).is_integer() and low <= int(x) <= min(high, np.iinfo(values.dtype).max)
        ]
        if self.uses_specials and whole:
            values = np.where(rng.random(shape) < 0.8, rng.choice(np.array(whole, values.dtype), shape), values)
        if self.at_ends and high < 1 << 63:
            ends = np.clip(np.array([low, low, low + (low < high), high, high - (low < high), high]), low, high)
            values = np.where(rng.random(shape) < 0.6, rng.choice(ends, shape), values)
        return np.asarray(values)

    def floats(
        self, rng: np.random.Generator, shape: tuple[int, ...], dtype: DType, specials: Sequence[float]
    ) -> Array:
        greatest = dtypes.float_format(dtype)[2]
        values = np.asarray(self.draw(rng, shape, specials), np.float64)
        return np.where(np.isfinite(values), np.clip(values, -greatest, greatest), values)


def _scaled(scale: float) -> Draw:
    return lambda rng, shape, _: scale * rng.standard_normal(shape, np.float32)


def _between(low: float, high: float) -> Draw:
    return lambda rng, shape, _: rng.uniform(low, high, shape)


def _around(offset: float, spread: float) -> Draw:
    return lambda rng, shape, _: offset + spread * rng.standard_normal(shape)


def _among(*values: float) -> Draw:
    return lambda rng, shape, _: rng.choice(np.array(values, np.float64), shape)


def _spread(rng: np.random.Generator, shape: tuple[int, ...], _: Sequence[float]) -> Array:
    return np.asarray(rng.choice([-1, 1], shape) * 10 ** rng.uniform(-7, 3.5, shape))


def _specials(rng: np.random.Generator, shape: tuple[int, ...], specials: Sequence[float]) -> Array:
    return np.where(
        rng.random(shape) < 0.8, rng.choice(np.array(specials, np.float64), shape), rng.standard_normal(shape)
    )


def _some(*values: float) -> Draw:
    """Ordinary numbers with at least one of these among them, and few enough that whole rows escape."""

    def draw(rng: np.random.Generator, shape: tuple[int, ...], _: Sequence[float]) -> Array:
        luck = np.asarray(rng.random(shape))
        odd = luck <= max(luck.min(initial=1), rng.choice([0, 0.1, 0.5]))
        return np.where(odd, rng.choice(values, shape), rng.standard_normal(shape))

    return draw


def _whole(low: int, high: int) -> Draw:
    return lambda rng, shape, _: rng.integers(low, high, shape, endpoint=True)


def _multiples(rng: np.random.Generator, shape: tuple[int, ...], specials: Sequence[float]) -> Array:
    """Of the graph's whole constants, as far as float32 holds them."""
    divisors = rng.choice(np.array([x for x in specials if x == int(x) and 1 <= x <= 2**24] or [1], np.float64), shape)
    return np.asarray(divisors * np.minimum(rng.integers(1, 64, shape), 2**24 // divisors))


def _hiding(value: float, *, whole_rows: bool) -> Draw:
    """An additive mask: 0 where a score is seen. The first of a row always is, but for `whole_rows` that are hidden."""

    def draw(rng: np.random.Generator, shape: tuple[int, ...], _: Sequence[float]) -> Array:
        hidden = np.asarray(rng.random(shape) < 0.4)
        rows = hidden.reshape(-1, shape[-1]) if hidden.size and shape else hidden.reshape(-1, 1)
        rows[:, -1], rows[:, 0] = True, False
        rows[::3] |= whole_rows
        return np.where(hidden, value, 0.0)

    return draw


NORMAL = Style("normal", _scaled(1), signed=False, ones=0.8)
TAME = (
    Style("positive", _between(0.5, 1), bits=1, signed=False, ones=1),
    Style("ones", _among(1), bits=0, signed=False, ones=1),
    Style("zeros", _among(0), bits=1, signed=False, ones=1),
)
"""What to fall back on where a graph does not run on anything wilder."""

SPECIALS = Style("the graph's constants", _specials, uses_specials=True)
SOME_NAN = Style("some NaNs", _some(np.nan))
ALL_NAN = Style("NaN throughout", lambda rng, shape, _: np.full(shape, np.nan))
SOME_INFINITE = tuple(Style("some infinities", _some(*odd)) for odd in ((np.inf, -np.inf), (np.inf,), (-np.inf,)))
NONFINITE = (SOME_NAN, *SOME_INFINITE)
_LOWEST = float(np.finfo(np.float64).min)
"""Each type takes its own lowest float for it."""
HIDDEN = (
    *(
        Style("hidden scores", _hiding(value, whole_rows=rows))
        for rows in (True, False)
        for value in (-np.inf, _LOWEST)
    ),
    Style("every score hidden", _among(_LOWEST)),
)
WHOLE = (
    Style("whole numbers below 256", _whole(0, 255), bits=8, signed=False),
    Style("whole numbers up to 4,096", _whole(0, 4096), bits=12, signed=False),
    Style("small whole numbers", _whole(-32, 32), bits=5),
    Style("whole numbers up to 65,536", _whole(-65536, 65536), bits=16),
    Style("multiples of the graph's constants", _multiples, bits=24, uses_specials=True),
)
MIXED = Style("another for each input", _scaled(1))
TENS = Style("tens", _scaled(40), bits=8)
HUNDREDS = Style("hundreds, positive", _between(100, 1000), bits=16, signed=False)
THOUSANDS = Style("thousands", _between(-4000, 4000), bits=12)
SMALL = Style("small", _scaled(1e-3), bits=7)
LARGE_SUMS = Style("thousands, positive", _between(2000, 4000), bits=64, signed=False)
NOTHING_SET = Style("zeros", _among(0), bits=1, ones=0)
ENDS = Style("integers at their ends", _scaled(1), bits=1, at_ends=True)
OFFSET = Style("close together, far from zero", _around(100, 0.5), bits=7, signed=False)
"""For a difference of large sums, as in `E[x^2] - E[x]^2`. float16 still tells these apart, and holds their squares."""
SIGNED_ZEROS = Style("zeros of either sign", _some(-0.0)), Style("negative zeros", _among(-0.0))
"""Only for graphs that read the bits of a float, or divide by it. Elsewhere the two zeros are one real."""

BRIEF = (NORMAL, THOUSANDS, SMALL)
ALL = (
    NORMAL,
    Style("ties and halves", _among(*np.arange(-6, 7) / 2, 0, 0, 1), bits=2),
    SPECIALS,
    THOUSANDS,
    SMALL,
    TENS,
    MIXED,
    Style("many magnitudes", _spread, bits=26),
    Style("zeros and ones", _among(0, 0, 1), bits=1, signed=False, ones=0.1),
    HUNDREDS,
    Style("huge", _between(-9e14, 9e14), bits=63),
    Style("tiny", _scaled(1e-9), bits=31),
    LARGE_SUMS,
    NOTHING_SET,
    Style("tens, positive", _between(1, 60), bits=5, signed=False, ones=1),
    Style("millions", _scaled(1e6), bits=20),
    Style("negative", _between(-3, 0), bits=3),
    Style("below one", _between(0, 1), bits=3, signed=False),
    Style("minute", _scaled(1e-14), bits=2),
    OFFSET,
)
