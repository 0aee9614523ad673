import numpy as np
import pytest
from graphs import fired, ops, optimized, proto
from outcomes import assert_agree, stays

import graphcert


def squared_over(n, square="Mul(x, x)", type_="float16", inputs=""):
    return f"""({type_}[N] x {inputs}) => ({type_}[N] y) <float wide = {{{n}}}, float exponent = {{2}}>
        {{ n = CastLike(wide, x) s = {square} y = Div(s, n) }}""".replace(
        "CastLike(wide, x)", f"Cast<to={ {'float16': 10, 'float': 1, 'int32': 6}[type_] }>(wide)"
    )


@pytest.mark.parametrize("square", ["Mul(x, x)", "Pow(x, exponent)"])
def test_the_square_overflows_in_strict_fp16_until_it_is_divided_first(square):
    text, feeds = squared_over(4096, square), {"x": np.float16([1000])}
    result = optimized(text)
    assert ops(result.model) == ["Div", "Mul"]
    assert graphcert.Session(proto(text)).run(None, feeds)[0] == np.inf
    assert graphcert.Session(result.model).run(None, feeds)[0] == np.float16(1000 * 1000 / 4096)


@pytest.mark.parametrize(
    "text",
    [
        squared_over(0.75),
        squared_over(4096, type_="float"),
        squared_over(4096, type_="int32"),
        squared_over(4096, "Mul(x, z)", inputs=", float16[N] z"),
        "(float16[N] x, float16 n) => (float16[N] y) { s = Mul(x, x) y = Div(s, n) }",
    ],
)
def test_near_misses(text):
    assert "divide_before_squaring" not in fired(optimized(text))


def mean_of_squares(type_="float16", n=64, square="Mul(x, x)"):
    return f"""({type_}[B,{n}] x, {type_}[B,{n}] z) => ({type_}[B,1] y) <int64[1] last = {{-1}}, float two = {{2}}>
        {{ s = {square} y = ReduceMean(s, last) }}"""


@pytest.mark.parametrize("square", ["Mul(x, x)", "Pow(x, two)"])
def test_a_mean_of_squares_divides_first_within_a_recorded_range(square):
    text, x = mean_of_squares(square=square), np.float16([[1000] + [1] * 63])
    result = optimized(text, enable=["divide_inside_mean"])
    assert ops(result.model) == ["Div", "Mul", "ReduceSum"]
    assert "assuming magnitudes from 0.0625" in result.certificate.rewrites[0].how
    assert_agree(proto(text), result.model)
    assert graphcert.Session(proto(text)).run(None, {"x": x, "z": x})[0] == np.inf
    assert graphcert.Session(result.model).run(None, {"x": x, "z": x})[0] == pytest.approx(15626, rel=1e-3)


def test_a_mean_of_squares_stays_by_default():
    stays(mean_of_squares())


@pytest.mark.parametrize(
    "text", [mean_of_squares("float"), mean_of_squares(n="S"), mean_of_squares(square="Mul(x, z)")]
)
def test_other_means_stay(text):
    stays(text, enable=["divide_inside_mean"])


def test_a_scalar_that_is_spread_by_its_exponent_stays():
    text = """(float16 x) => (float16[1] y) <int32[2] two = {2, 2}, int64[1] last = {-1}>
        { s = Pow(x, two) y = ReduceMean(s, last) }"""
    assert not graphcert.optimize(proto(text), enable=["divide_inside_mean"]).certificate.rejected
