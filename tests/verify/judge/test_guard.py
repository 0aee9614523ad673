"""The guard acquits what rounding explains, and nothing else."""

import numpy as np
import pytest
from graphs import graph

from graphcert.verify.evaluation import Evaluator, Trial
from graphcert.verify.judge.guard import acquits

TEXT = """(float[N] x, float[N] m) => (float[N] y) <float a = {{0.3}}, float b = {{0.7}}, float c = {{{}}}>
    {{ {} y = Add(p, m) }}"""
BEFORE = graph(TEXT.format(0, "t = Mul(x, a) p = Mul(t, b)"))
X = np.random.default_rng(0).standard_normal(1000).astype(np.float32)


def acquitted(factor, body="p = Mul(x, c)", x=X, mask=0):
    trial = Trial({"x": x, "m": np.where(np.arange(x.size) % 3, mask, 0).astype(np.float32)})
    return acquits(Evaluator().outputs, BEFORE, graph(TEXT.format(factor, body)), trial)


@pytest.mark.parametrize("mask", [0, -1e9, -np.inf])
def test_masked_elements_hide_no_error_in_the_others(mask):
    assert acquitted(0.21, mask=mask) and not acquitted(0.21001, mask=mask)


def test_one_wrong_element_is_enough():
    assert not acquitted(0.21, "t = Min(x, b) p = Mul(t, c)", np.append(np.minimum(X, 0.7), np.float32(0.7001)))


def test_masked_elements_hide_no_single_wrong_one():
    x = np.append(np.minimum(X[:999], 0.7), np.float32(3))
    assert not acquitted(0.21, "t = Min(x, b) p = Mul(t, c)", x, mask=-1e9)


def test_a_new_overflow_is_in_doubt():
    assert not acquitted(0.21, "s = Add(x, x) t = Sub(s, x) p = Mul(t, c)", np.append(X, np.float32(3e38)))


def test_another_shape_or_a_failure_is_in_doubt():
    assert not acquitted(0.21, "t = Mul(x, c) k = Constant<value_ints=[1,-1]>() p = Reshape(t, k)")
    assert not acquitted(0.21, "t = Mul(x, c) p = Concat<axis=0>(t, t)")


def test_a_run_that_gives_only_nans_shows_nothing():
    assert not acquitted(0.21, x=np.full(4, np.nan, np.float32))
