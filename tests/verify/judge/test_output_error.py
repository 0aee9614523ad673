import math

import numpy as np
import pytest

from graphcert.interp.values import hold
from graphcert.verify.judge.output_error import deviation

RNG = np.random.default_rng(0)
LOGITS = RNG.standard_normal(1000).astype(np.float32)


def measured(result, truth):
    return deviation(hold(np.asarray(result)), hold(np.asarray(truth)))


def error(result, truth, least_size=0.0):
    return measured(result, truth).error(least_size)


@pytest.mark.parametrize("fill", [-3.4e38, -1e9, -1e4, 500, -np.inf])
@pytest.mark.parametrize("hidden", [1, 500, 995])
def test_huge_elements_hide_nothing_however_many(fill, hidden):
    bias = np.where(np.arange(1000) < hidden, fill, 0).astype(np.float32)
    assert error(LOGITS + 0.2 + bias, LOGITS + bias) > 0.04
    assert error(LOGITS.astype(np.float16) + bias, LOGITS + bias) < 1e-3


def test_outliers_of_every_size_hide_nothing():
    truth = np.concatenate([LOGITS, np.float32(2) ** np.arange(20, dtype=np.float32)])
    assert error(truth + 0.2, truth) > 0.1


def test_one_wrong_element_counts():
    assert error(np.where(np.arange(1000) == 7, LOGITS + 1, LOGITS), LOGITS) > 0.04


def test_zeros_beside_a_fill_count():
    assert error(np.float32([-1e9, 0.5]), np.float32([-1e9, 0])) == 0.5


def test_what_is_near_zero_by_chance_or_improbable_is_not_held_to_its_own_size():
    wide = np.append(LOGITS * 1e4, np.float32(0.1))
    assert error(wide + 1, wide) < 1e-3
    chances = np.exp(8 * LOGITS) / np.exp(8 * LOGITS).sum()
    assert error(chances.astype(np.float16).astype(np.float32), chances) < 1e-3
    assert error(np.float32([2e-4]), np.float32([1e-4]), least_size=1) < 1e-3


def test_what_is_lost_is_infinitely_wrong():
    assert error(np.float32([np.nan]), np.float32([1])) == error(LOGITS[:2], LOGITS[:3]) == math.inf
    assert error(np.float32([1]), np.float32([np.nan])) == error(LOGITS[:0], LOGITS[:0]) == 0


def test_integers_count_by_the_share_that_changed():
    assert error([1, 2, 3, 5], [1, 2, 3, 4]) == 0.25


def test_the_norm_and_the_widest_gap_leave_out_what_is_not_finite_in_the_truth():
    off = measured(np.float32([3, 5, 0]), np.float32([3, 4, np.inf]))
    assert (off.largest, off.relative, off.peak) == (1, 0.2, 4)


def test_the_widest_finite_gap_leaves_out_what_the_result_lost():
    off = measured(np.float32([np.nan, np.inf, 5]), np.float32([1, 2, 3]))
    assert (off.largest, off.relative, off.largest_finite) == (math.inf, math.inf, 2)


def test_huge_integers_that_differ_by_one_have_changed():
    off = measured([2**62 + 1, 0], [2**62, 0])
    assert (off.largest, off.relative, off.worst_element) == (1, 0.5, math.inf)


def test_the_worst_element_is_held_to_its_own_size_or_the_median_and_to_the_same_infinities():
    truth = np.float32([0, 2, 2, 100, -1e9, -np.inf, np.nan])
    assert measured(truth + np.float32([1, 0, 0, 10, 0, 0, 0]), truth).worst_element == 0.5
    assert measured(np.nan_to_num(truth, neginf=-np.inf), truth).worst_element == math.inf
