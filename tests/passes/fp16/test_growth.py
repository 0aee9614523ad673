"""What loses its digits only at sizes far beyond those of the samples."""

import numpy as np
import pytest
from conversions import converted, normal, weight, with_weights

W = weight(8, 8)
SHORT, LONG = {"x": normal(6, 8)}, {"x": normal(80000, 8)}


def test_a_total_along_an_unbounded_dim_stays_wide_until_it_is_divided():
    text = """(float[N,8] x) => (float[1,8] y) { h = MatMul(x, w) p = Exp(h) s = ReduceSum(p, first)
        t = ReduceSum(s) y = Div(s, t) }"""
    assert converted(with_weights(text, w=W, first=np.array([0])), LONG, inputs=SHORT).report.repair.half_products == 1


def test_all_that_a_phase_follows_from_stays_wide():
    text = """(float[N,8] x) => (float[N,8] y) { h = MatMul(x, w) f = Sigmoid(h) c = CumSum(f, axis)
        s = Sin(c) y = MatMul(s, w) }"""
    model = with_weights(text, w=W, axis=np.array(0))
    assert converted(model, {"x": np.tile(SHORT["x"], (300, 1))}, inputs=SHORT).report.repair.half_products == 1


def test_a_sampling_grid_keeps_its_digits_for_a_larger_image():
    text = """(float[1,8,H,W] x, float[1,4,4,2] grid) => (float[1,8,4,4] y)
        { c = Conv(x, k) g = Mul(grid, shrink) y = GridSample(c, g) }"""
    model, grid = with_weights(text, k=weight(8, 8, 1, 1), shrink=np.float32(0.3)), normal(1, 4, 4, 2)
    seen, unseen = ({"x": normal(1, 8, 4, width), "grid": grid} for width in (4, 2000))
    assert converted(model, unseen, inputs=seen).report.repair.half_products == 1


@pytest.mark.parametrize(("epsilon", "wide"), [("1e-5", 0), ("1e-12", 1)])
def test_a_fused_norm_is_narrow_if_fp16_holds_its_epsilon(epsilon, wide):
    text = f"(float[N,8] x) => (float[N,8] y) {{ h = MatMul(x, w) y = LayerNormalization<epsilon={epsilon}>(h, g) }}"
    fixed = converted(with_weights(text, w=W, g=np.ones(8, np.float32)), {"x": SHORT["x"] / 300}, inputs=SHORT)
    assert fixed.report.repair.repairs.get("node in float32", 0) == wide


def test_a_divisor_that_changes_its_sign_stays_wide():
    text = """(float[N,8] x) => (float[N,8] y) { a = Mul(x, gain) d = Sub(a, shift) q = Div(x, d)
        t = Atan(q) y = MatMul(t, w) }"""
    model = with_weights(text, w=W, gain=np.float32(0.7), shift=np.float32(0.35))
    near = np.float32(0.5 + 1e-4 * np.sign(SHORT["x"]))
    assert converted(model, {"x": near}, inputs=SHORT).report.repair.half_products == 1


@pytest.mark.parametrize(
    ("total", "half_products"),
    [
        ("s = ReduceSum(p, first) y = MatMul(s, w)", 1),
        ("t = Transpose(p) y = MatMul(t, p)", 1),
        ("g = Sigmoid(h) t = Transpose(g) y = MatMul(t, p)", 1),
        ("y = ReduceL2(p, first)", 1),
        ("m = ReduceMean(p, first) y = MatMul(m, w)", 2),
        ("s = ReduceSum(p, first) n = ReduceSum(p) r = Reciprocal(n) m = Mul(s, r) y = MatMul(m, w)", 2),
        ("t = Transpose(p) a = Softmax(t) y = MatMul(a, p)", 2),
    ],
)
def test_a_long_sum_stays_wide_through_products_and_in_the_interface(total, half_products):
    text = f"(float[N,8] x) => (float[?,8] y) {{ h = MatMul(x, w) p = Exp(h) {total} }}"
    fixed = converted(with_weights(text, w=W, first=np.array([0])), LONG, inputs=SHORT, half_io=True)
    assert fixed.report.repair.half_products == half_products
