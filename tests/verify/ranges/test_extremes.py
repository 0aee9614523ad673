"""Graphs that narrowly miss a rule of range analysis, each with inputs that leave the bounds which it would give."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from graphs import graph, run

from graphcert.graph.dtypes import FLOAT32
from graphcert.graph.ranges import Range
from graphcert.ops.analysis import Analyzer
from graphcert.ops.primitives import concat
from graphcert.ops.tensor import opaque, sqrt
from graphcert.verify.ranges import edges, pointwise
from graphcert.verify.ranges.analysis import prove_ranges
from graphcert.verify.ranges.bounds import Edge, between

CONSTANTS = """int64[1] last = {-1}, float zero = {0}, float one = {1}, float half = {0.5}, float[2] ones = {1, 1},
    float[2,1] column = {1, 1}, float[2,2] gains = {1, 100, 1, 100}, int64[2] rows = {2, 2}"""
CASES = {
    "a test for NaN that another flag may turn over": (
        "r = Sqrt(x) n = Equal(r, r) c = Less(w, zero) t = Xor(n, c) y = Where(t, zero, r)",
        {"x": [[-1, 1]], "w": [[1, -1]]},
    ),
    "a product with the root of its own energy": (
        "s = Mul(x, x) e = ReduceSum(s, last) p = Add(e, one) r = Pow(p, half) y = Mul(x, r)",
        {"x": [[9, 9], [-9, -9]]},
    ),
    "normalized rows that become columns": (
        "n = LpNormalization(x) t = Transpose(n) y = MatMul(t, column)",
        {"x": [[9, 0], [9, 0]]},
    ),
    "rows of a norm that become columns": (
        "n = RMSNormalization(x, ones) t = Transpose(n) y = MatMul(t, column)",
        {"x": [[9, 0], [9, -0.01]]},
    ),
    "a product of two computed matrices": (
        "a = Mul(x, gains) b = Mul(w, gains) t = Transpose(b) y = MatMul(a, t)",
        {"x": [[1, 1], [0, 0]], "w": [[1, 1], [0, 0]]},
    ),
    "shares that are spread over more rows": (
        "p = Softmax(x) c = Less(w, one) m = Where(c, p, zero) y = MatMul(m, column)",
        {"x": [[0], [1]], "w": [[0, 0], [0, 1]]},
    ),
    "a last window that lies in the padding": (
        "y = MaxPool<kernel_shape=[2], pads=[0, 2], strides=[2]>(x)",
        {"x": [[[1, 2, 3, 4]]]},
    ),
    "a NaN in a function that is used twice": (
        "r = Div(x, w) a = Abs(r) n = Neg(a) m = Add(a, one) c = LessOrEqual(n, m) y = Cast<to=1>(c)",
        {"x": [[0, 1]], "w": [[0, 1]]},
    ),
    "a quotient of integers that truncates": (
        "a = Cast<to=7>(x) b = Cast<to=7>(w) q = Div(a, b) y = Cast<to=1>(q)",
        {"x": [[1, 2]], "w": [[4, 3]]},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_run_stays_within_the_bounds(name):
    body, values = CASES[name]
    feeds = {name: np.float32(x) for name, x in values.items()}
    inputs = ", ".join(f"float{list(x.shape)} {name}" for name, x in feeds.items())
    subject = graph(f"({inputs}) => (y) <{CONSTANTS}> {{ {body} }}", 23)
    ranges = {name: (float(x.min()), float(x.max())) for name, x in feeds.items()}
    bounds = prove_ranges(subject, Analyzer(), ranges, "none")["y"].bounds
    (y,) = run(subject, feeds)
    assert np.where(np.isnan(y), bounds.nan, (bounds.low <= y) & (y <= bounds.high)).all()


def test_a_square_below_one():
    assert pointwise.squared(between(-0.5, 0.25)).range == (0, 0.25)
    assert pointwise.squared(between(-3, -2)).range == (4, 9)
    assert pointwise.squared(between(0, math.inf)).range == (0, math.inf)


def test_an_edge_that_may_be_nan_is_not_kept():
    x, partly_negative = opaque(FLOAT32, (3,)), {Edge(0, 0): Range(-1.0, 1.0)}
    source = replace(between(-9, 9, rank=1), edges=partly_negative)
    root = partial(pointwise.mapped, "sqrt", FLOAT32, FLOAT32)
    assert not edges.through_map(sqrt(x), root, [source], root([source])).edges
    assert edges.through_view(concat([x, x], 0), [source, between(0, 1, True, rank=1)]) == partly_negative
