"""The compiled loops behind `elementwise.py`. This module is imported only to compile it.

Each loop takes one block of elements, which `sweep` has widened to float64. A float format is given by its `epsilon`,
its least `normal` number and its `greatest`.
"""

import math

import numpy as np

from graphcert.interp.compiled.codes import BLOCK
from graphcert.interp.compiled.intrinsics import (
    bits_of,
    compiled,
    compiled_reassociating,
    f32,
    f64,
    float_of,
    i64,
    inlined,
)
from graphcert.interp.compiled.memory import load
from graphcert.interp.compiled.sweep_codes import Sweep

_EXPONENT = 0x7FF << 52
_GOLDEN, _FIRST_MIX, _SECOND_MIX = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


@inlined
def _ulp(x: float, epsilon: float, normal: float) -> float:
    """What is not finite has the ulp of 0.5."""
    power: float = float_of(bits_of(x) & _EXPONENT)
    return max(power if power < math.inf else 0.5, normal) * epsilon


@inlined
def _is_inexact(x: float, ulp: float, greatest: float) -> bool:
    steps = x / ulp
    return (abs(x) < math.inf) & (bool(steps != np.floor(steps)) | (abs(x) > greatest))


@inlined
def _uniform(seed: int, index: int) -> float:
    """From -1 to 1, by SplitMix64."""
    z = np.uint64(seed) + np.uint64(index) * _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * _FIRST_MIX
    z = (z ^ (z >> np.uint64(27))) * _SECOND_MIX
    from_two_to_four: float = float_of(np.int64(z >> np.uint64(12)) | (0x400 << 52))
    return from_two_to_four - 3


@compiled
def _gaps(task: int, n: int, xs: int, ys: int, out: int, factor: float) -> None:
    nan_counts, infinity_counts = task == Sweep.GAPS, task != Sweep.GAPS_OF_FINITE
    for i in range(n):
        x, y = f64(xs)[i], f64(ys)[i]
        counts = (abs(x) < math.inf) | (infinity_counts if x == x else nan_counts)
        differs = (x != y) & ((x == x) | (y == y))
        gap = abs(x - y) * factor
        gap = gap if gap == gap else math.inf
        f64(out)[i] = max(f64(out)[i], gap if counts & differs else 0.0)


@compiled
def _ulps(n: int, xs: int, out: int, epsilon: float, normal: float) -> None:
    for i in range(n):
        f64(out)[i] = max(f64(out)[i], _ulp(f64(xs)[i], epsilon, normal))


@compiled
def _last_bits(n: int, xs: int, out: int, epsilon: float, normal: float, greatest: float) -> None:
    for i in range(n):
        x = f64(xs)[i]
        ulp = _ulp(x, epsilon, normal)
        f64(out)[i] = min(ulp, abs(x)) / 2 if _is_inexact(x, ulp, greatest) else 0.0


@compiled
def _move(
    every: bool, n: int, xs: int, out: int, epsilon: float, normal: float, most: float, by: float, seed: int, at: int
) -> int:
    count = 0
    for i in range(n):
        x = f64(xs)[i]
        ulp = _ulp(x, epsilon, normal)
        moves = (every & (x != 0) & (abs(x) < math.inf)) | _is_inexact(x, ulp, most)
        f64(out)[i] = x + min(by * ulp, abs(x)) * _uniform(seed, at + i) if moves else x
        count += moves
    return count


@compiled
def _round(n: int, xs: int, out: int, epsilon: float, normal: float, greatest: float) -> None:
    for i in range(n):
        x = f64(xs)[i]
        ulp = _ulp(x, epsilon, normal)
        y = np.rint(x / ulp) * ulp
        f32(out)[i] = math.copysign(math.inf, x) if abs(y) > greatest else y


@compiled_reassociating
def _size(n: int, xs: int, out: int) -> int:
    total, count = 0.0, 0
    for i in range(n):
        size = abs(f64(xs)[i])
        total += size if size < math.inf else 0.0
        count += size < math.inf
    f64(out)[0] += total
    return count


@compiled
def _tally(n: int, xs: int, ys: int, gaps: int, widths: int, out: int, for_one: float, for_most: float) -> None:
    too_wide = differing = higher = lower = larger = smaller = 0
    for i in range(n):
        x, y, gap, width = f64(xs)[i], f64(ys)[i], f64(gaps)[i], f64(widths)[i]
        is_off = (gap > for_most * width) & (gap < math.inf)
        too_wide += gap > for_one * width
        differing += gap != 0
        higher += is_off & (y > x)
        lower += is_off & (y < x)
        larger += is_off & (abs(y) > abs(x))
        smaller += is_off & (abs(y) < abs(x))
    for slot, count in enumerate((too_wide, differing, higher, lower, larger, smaller)):
        f64(out)[slot] += count


def sweep(scratch: int) -> int:
    """Does one `Sweep` over the tensor at `x`, and that at `y` unless it is 0.

    The arguments lie at the start of `scratch`, since ctypes is slow to pass so many. Two blocks then take their place.
    """
    words, reals = i64(scratch), f64(scratch + 8 * 10)
    task, size, x_storage, x, y_storage, y = words[0], words[1], words[2], words[3], words[4], words[5]
    out, gaps, widths, seed = words[6], words[7], words[8], words[9]
    epsilon, normal, greatest, factor, other_factor = reals[0], reals[1], reals[2], reals[3], reals[4]
    xs, ys, count = scratch, scratch + 8 * BLOCK, 0
    for at in range(0, size, BLOCK):
        n, skipped = min(BLOCK, size - at), 8 * at
        load(x_storage, x, at, 1, xs, n)
        if y:
            load(y_storage, y, at, 1, ys, n)
        if task == Sweep.ULPS:
            _ulps(n, xs, out + skipped, epsilon, normal)
        elif task == Sweep.LAST_BITS:
            _last_bits(n, xs, out + skipped, epsilon, normal, greatest)
        elif task == Sweep.MOVE or task == Sweep.MOVE_INEXACT:
            count += _move(task == Sweep.MOVE, n, xs, out + skipped, epsilon, normal, greatest, factor, seed, at)
        elif task == Sweep.ROUND:
            _round(n, xs, out + 4 * at, epsilon, normal, greatest)
        elif task == Sweep.SIZE:
            count += _size(n, xs, out)
        elif task == Sweep.TALLY:
            _tally(n, xs, ys, gaps + skipped, widths + skipped, out, factor, other_factor)
        else:
            _gaps(task, n, xs, ys, out + skipped, factor)
    return count
