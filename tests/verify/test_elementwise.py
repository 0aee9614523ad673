"""The compiled sweeps against their definitions in NumPy."""

import numpy as np
import pytest

from graphcert.graph import dtypes
from graphcert.interp.compiled.sweep_codes import Sweep
from graphcert.interp.values import Held, hold
from graphcert.verify.elementwise import distance, last_bits, mean_size, rounded_to_half, shaken, tally, ulps

RNG = np.random.default_rng(0)
ODD = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 65504, 1e5, 1e-7, 1e-40, 1e39, 1e308, 5e-324]
WIDE = np.concatenate([ODD, RNG.standard_normal(1500) * 10.0 ** RNG.integers(-9, 9, 1500), np.arange(40)])
TYPES = [dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.FLOAT32, dtypes.FLOAT64]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_gaps(dtype):
    a, b = np.concatenate([np.repeat(ODD, len(ODD)), WIDE]).astype(dtype), np.concatenate([ODD * len(ODD), WIDE])
    x = a.astype(float)
    wanted = np.where((x == b) | (np.isnan(x) & np.isnan(b)), 0, np.where(np.isnan(x - b), np.inf, np.abs(x - b)))
    for task, counts in (Sweep.GAPS, True), (Sweep.GAPS_OF_NUMBERS, x == x), (Sweep.GAPS_OF_FINITE, np.isfinite(x)):
        np.testing.assert_array_equal(distance(hold(a), Held(b, dtype), task=task), np.where(counts, wanted, 0))
    widest = distance(hold(a), Held(b, dtype), factor=0.5, into=np.ones(a.shape))
    np.testing.assert_array_equal(widest, np.maximum(wanted / 2, 1))


def test_unequal_integers_are_infinitely_far_apart():
    assert distance(hold(np.array([1 << 60, 2])), hold(np.array([(1 << 60) + 1, 2]))).tolist() == [np.inf, 0]


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_ulps_and_noise(dtype):
    bits, least, _ = dtypes.float_format(dtype)
    units = np.ldexp(1.0, np.where(WIDE == 0, least, np.maximum(np.frexp(WIDE)[1] - 1, least)) - bits)
    held, inexact = Held(WIDE, dtype), (WIDE.astype(dtype).astype(float) != WIDE) & ~np.isnan(WIDE)
    np.testing.assert_array_equal(ulps(held), units)
    np.testing.assert_array_equal(last_bits(held), np.where(inexact, np.minimum(units, np.abs(WIDE)) / 2, 0))

    moved, stays = shaken(held, 8, seed=1), (WIDE == 0) | ~np.isfinite(WIDE)
    np.testing.assert_array_equal(moved[stays], WIDE[stays])
    shares = ((moved - WIDE) / np.minimum(8 * units, np.abs(WIDE)))[~stays]
    assert np.abs(shares).max() <= 1 and abs(shares.mean()) < 0.05 and 0.5 < shares.std() < 0.65
    some = shaken(held, 8, seed=1, only_inexact=True)
    np.testing.assert_array_equal(WIDE if some is None else some, np.where(inexact, moved, WIDE))


def test_rounding_to_fp16_has_numpys_bits():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[:-1] + halves[1:]) / 2
    x = np.concatenate(
        [halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [65519.9, 65520], WIDE], dtype="f"
    )
    got, wanted = rounded_to_half(hold(x)), x.astype(np.float16).astype(np.float32)
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(np.signbit(got[x == x]), np.signbit(wanted[x == x]))


def test_tally_counts_the_direction_of_most():
    old = np.tile([1.0, -1.0], 400)
    new = old * np.repeat([1, 1.1, 2, np.inf], [100, 200, 497, 3])
    gaps = distance(hold(old), hold(new))
    assert tally(hold(old), hold(new), gaps, np.full(800, 0.1), 16, 2) == (3, 700, 497)
    assert mean_size(hold(np.array([np.inf, np.nan, -3, 1], "f"))) == 2
