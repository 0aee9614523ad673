"""What the judge works out for each element of a tensor: gaps, ulps and noise.

Each function makes one pass in compiled code (`sweeps.py`), and no array of the tensor's size but its result. Those
that take `into` keep there, for each element, the greater of what it held and what they find.
"""

import ctypes
import struct
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT16, FLOAT32, FLOAT64, Array, DType
from graphcert.interp.compiled.codes import BLOCK, Storage
from graphcert.interp.compiled.native import native
from graphcert.interp.compiled.sweep_codes import Sweep
from graphcert.interp.values import STORAGES, Held
from graphcert.interp.workers import workspace

_ARGUMENTS = struct.Struct("10q5d")
_FEW = 2048
"""NumPy rounds so many elements in the time that it takes to call compiled code."""

_FLOAT_STORAGES = {dtype: int(storage) for dtype, storage in STORAGES.items() if dtypes.is_float(dtype)}


class Tally(NamedTuple):
    """Counts of elements: those that are `too_wide` by themselves, and those that are `differing` at all. `one_way` is
    the most that are clearly off in one direction: too high or too low, too large or too small.
    """

    too_wide: int
    differing: int
    one_way: int


@cache
def compiled_sweep() -> Callable[..., int]:
    return native("graphcert.verify.sweeps", "sweep", int)


def distance(a: Held, b: Held, *, factor: float = 1, into: Array | None = None, task: Sweep = Sweep.GAPS) -> Array:
    """Times a positive `factor`. Equal infinities and two NaNs are at 0; unequal integers are infinitely far apart.

    With the `task` GAPS_OF_NUMBERS it is 0 where `a` is NaN, and with GAPS_OF_FINITE where it is infinite too.
    """
    gaps = np.zeros(a.shape) if into is None else into
    if dtypes.is_float(a.dtype):
        _sweep(task, a, b, _address(gaps, a), factors=(factor, 0))
    else:
        np.copyto(gaps, np.inf, where=a.array != b.array)
    return gaps


def ulps(x: Held, *, into: Array | None = None) -> Array:
    """Each element's unit in the last place, in the declared type. An integer has none."""
    units = np.zeros(x.shape) if into is None else into
    if dtypes.is_float(x.dtype):
        _sweep(Sweep.ULPS, x, None, _address(units, x))
    return units


def last_bits(x: Held) -> Array:
    """Half an ulp for each *inexact* element, which is one that the declared type cannot hold, and 0 for the rest."""
    halves = np.zeros(x.shape)
    if dtypes.is_float(x.dtype):
        _sweep(Sweep.LAST_BITS, x, None, _address(halves, x))
    return halves


def shaken(x: Held, by: float, seed: int, *, only_inexact: bool = False) -> Array | None:
    """In float64, with floats moved at random by up to so many ulps. None if no element is to move.

    Zeros, infinities and NaNs stay, and no sign changes.
    """
    moved, task = np.empty(x.shape), Sweep.MOVE_INEXACT if only_inexact else Sweep.MOVE
    return moved if _sweep(task, x, None, _address(moved, x), factors=(by, 0), seed=seed) else None


def rounded_to_half(x: Held) -> Array:
    """Its floats as fp16 holds them, in float32."""
    if x.size <= _FEW:
        with np.errstate(over="ignore"):
            return np.asarray(x.array.astype(FLOAT16), FLOAT32)
    rounded = np.empty(x.shape, FLOAT32)
    _sweep(Sweep.ROUND, Held(x.array, FLOAT16), None, rounded.ctypes.data)
    return rounded


def mean_size(x: Held) -> float:
    """The mean magnitude of its finite floats, or 0 if it has none."""
    total = np.zeros(1)
    count = _sweep(Sweep.SIZE, x, None, total.ctypes.data) if dtypes.is_float(x.dtype) else 0
    return float(total[0]) / max(count, 1)


def tally(old: Held, new: Held, gaps: Array, widths: Array, for_one: float, for_most: float) -> Tally:
    """A gap is too wide past `for_one` times its width, and clearly off past `for_most` times."""
    counts, arrays = np.zeros(6), (_address(gaps, old), _address(widths, old))
    _sweep(Sweep.TALLY, old, new, counts.ctypes.data, arrays, (for_one, for_most))
    too_wide, differing, *directions = map(int, counts.tolist())
    return Tally(too_wide, differing, max(directions))


def _address(array: Array, like: Held) -> int:
    assert array.shape == like.shape and array.dtype == FLOAT64 and array.flags.c_contiguous
    # This is several times faster than `array.ctypes.data`, but takes no empty array.
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data)) if array.size else 0


def _as_floats(x: Held) -> Held:
    is_readable = x.array.dtype in _FLOAT_STORAGES and x.array.flags.c_contiguous
    return x if is_readable else Held(np.asarray(x.array.real, FLOAT64, order="C"), x.dtype)


@cache
def _format(dtype: DType) -> tuple[float, float, float]:
    bits, least, greatest = dtypes.float_format(dtype if dtypes.is_float(dtype) else FLOAT64)
    return 2.0**-bits, 2.0**least, greatest


def _sweep(
    task: Sweep,
    x: Held,
    y: Held | None,
    out: int,
    arrays: tuple[int, int] = (0, 0),
    factors: tuple[float, float] = (0, 0),
    seed: int = 0,
) -> int:
    assert y is None or y.shape == x.shape
    x, y = _as_floats(x), y and _as_floats(y)
    first = _FLOAT_STORAGES[x.array.dtype], x.address
    second = (_FLOAT_STORAGES[y.array.dtype], y.address) if y else (Storage.F64, 0)
    words, scratch = workspace(16 * BLOCK)
    _ARGUMENTS.pack_into(
        words.data, 0, task, x.array.size, *first, *second, out, *arrays, seed, *_format(x.dtype), *factors
    )
    return compiled_sweep()(scratch)
