"""Single steps of the prover, on the terms that narrowly miss them."""

import math

import numpy as np
import pytest

from graphcert.graph.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT64
from graphcert.graph.ir import Weight
from graphcert.graph.ranges import Range
from graphcert.ops import prim
from graphcert.ops.primitives import reduce
from graphcert.ops.tensor import Tensor, equal, exp, literal, tanh, where
from graphcert.verify.proof import audit, constants, counting, enclosures, floats, ground, integers
from graphcert.verify.proof.index_functions import Elements
from graphcert.verify.proof.integers import ONE, choice, less, whole
from graphcert.verify.proof.matching import Reasoner
from graphcert.verify.proof.meaning import hiding
from graphcert.verify.proof.meaning.blind_rows import LOWEST, Blindness
from graphcert.verify.proof.meaning.cut_elements import CutElements, _is_past_any_count
from graphcert.verify.proof.meaning.proportion import ProportionMatcher
from graphcert.verify.proof.meaning.softmax import as_softmax
from graphcert.verify.proof.meaning.tabulation import is_tabulated
from graphcert.verify.proof.tables import ConstantTerms
from graphcert.verify.proof.terms import TooHard, make

INDEX = integers.variable(1000, whole(5))
DATA = make("load", ("x", FLOAT32), (INDEX,), holds=FLOAT32)
FLAG = make("load", "keep", (INDEX,), (0, 1))


def reasoner():
    return Reasoner(Elements())


def at_each_index(term):
    return np.broadcast_to(ground.evaluate(term, {INDEX: np.arange(5)}, strict=True), 5).tolist()


@pytest.mark.parametrize("limit", range(-1, 7))
def test_a_test_on_an_index_is_computed_and_counted_rightly(limit):
    below, above = less(INDEX, whole(limit)), less(whole(limit), INDEX)
    between = integers.multiply(above, less(INDEX, whole(3)))
    for term, holds in ((below, limit.__gt__), (above, limit.__lt__), (between, lambda i: limit < i < 3)):
        assert at_each_index(term) == list(map(holds, range(5)))
        assert counting.summed(term, INDEX) in (None, whole(sum(map(holds, range(5)))))


def test_a_count_below_a_symbolic_limit():
    limit = integers.symbol("n", 0, 9)
    total = counting.summed(less(INDEX, limit), INDEX)
    assert ground.evaluate(total, {limit: np.arange(10)}, strict=True).tolist() == [min(n, 5) for n in range(10)]


def test_a_count_is_bounded_only_while_it_is_exact():
    def count_of(value):
        addend = choice(FLAG, floats.number(value), floats.number(0))
        return make("fold", ("add", FLOAT64), (addend, INDEX), holds=FLOAT64)

    assert [counting.peak_of_count(count_of(value)) for value in (3, 0.1, 2**52)] == [15, math.inf, math.inf]
    assert [_is_past_any_count(floats.number(limit), count_of(3)) for limit in (14, 15)] == [False, True]


def test_an_audit_with_one_open_claim_is_open():
    assert [audit.combined([True, verdict]) for verdict in (True, None, False)] == [True, None, False]


def test_adding_nothing_keeps_a_constant():
    three = floats.number(3)
    assert constants.plus(reasoner(), three, constants.NOUGHT, ()) is three
    assert constants.plus(reasoner(), constants.NOUGHT, three, ()) is three


def test_a_number_that_its_type_would_spoil_is_not_restated():
    assert constants.as_stated(floats.number(1e-7), FLOAT16) is floats.number(1e-7)


def test_two_factors_that_the_type_holds_must_be_equal():
    third = np.float32(1 / 3)
    old, new = (constants.Factor.of(floats.number(value)) for value in (third, np.nextafter(third, np.float32(1))))
    assert not old.is_like(new, FLOAT32)


def test_an_operand_inside_a_formula_is_not_rounded_to_its_type():
    assert floats.converted(DATA, FLOAT32, FLOAT16, explicit=False) is DATA


POSITION = make("load", "position", (), (0, 7))
SINES = np.sin(np.arange(8, dtype=np.float32))


def stored(values):
    return ConstantTerms(Weight(values)).at([POSITION])


def wave(function, position=POSITION):
    return floats.apply(function, FLOAT32, [floats.real(position)])


def test_a_table_equals_only_the_wave_that_it_holds():
    def is_equal(values, computed):
        return is_tabulated(stored(values), computed, FLOAT32, reasoner(), ())

    assert is_equal(SINES, wave("sin"))
    assert not is_equal(SINES, wave("cos"))
    assert not is_equal(SINES + np.float32(1e-5), wave("sin"))
    assert not is_equal(SINES, wave("sin", make("load", "another position", (), (0, 7))))
    tiny = floats.apply("mul", FLOAT32, [floats.real(POSITION), floats.number(1e-9)])
    assert not is_equal(SINES * np.float32(1e-9), tiny)  # Only a wave's error is in ulps of 1.


def test_a_table_is_not_exactly_its_wave():
    def is_same(exactly):
        nearly = stored(np.nextafter(SINES, np.float32(-2)))
        return ProportionMatcher(reasoner(), FLOAT32, exactly=exactly).same(nearly, wave("sin"), ())

    assert is_same(False) and not is_same(True)


def test_only_exponentials_over_their_own_sum_are_a_softmax():
    x, other = (Tensor(prim.Given(name=name), (), FLOAT32, (2, 2)) for name in "xy")
    weights = exp(x)

    def total(terms):
        return reduce("add", terms, [1], keepdims=True)

    assert as_softmax(weights * (literal(1, FLOAT32) / total(weights))) == (x, 1)
    assert as_softmax(weights * (literal(2, FLOAT32) / total(weights))) is None
    assert as_softmax(weights / total(exp(other))) is None
    bent, moved = tanh(x), x - other
    shifted = exp(moved)
    assert as_softmax(bent / total(bent)) is None
    assert as_softmax(shifted / total(shifted)) == (moved, 1)


MASKED = choice(FLAG, DATA, floats.number(-1e9))


def split(score):
    return hiding.split(score, lambda term: Range(-1e6, 1e6))


def test_only_a_clamp_below_every_visible_score_keeps_a_mask():
    assert split(floats.apply("max", FLOAT32, [MASKED, floats.number(-1e8)])).ceiling == -1e8
    assert split(floats.apply("max", FLOAT32, [MASKED, floats.number(-1e5)])) is None
    assert split(floats.apply("min", FLOAT32, [MASKED, floats.number(-1e8)])) is None


def test_a_divisor_shrinks_a_fill():
    assert split(floats.apply("div", FLOAT32, [MASKED, floats.number(10)])).ceiling == pytest.approx(-1e8)


def test_two_masks_have_their_own_blind_rows():
    blindness, other = Blindness(), make("load", "other", (INDEX,), (0, 1))
    first, again, second = (blindness.flag(hidden, INDEX, reasoner(), ()) for hidden in (FLAG, FLAG, other))
    assert first is again and first is not second and ONE not in (first, second)


@pytest.mark.parametrize(("low", "is_decided"), [(-1.0, True), (-math.inf, False)])
def test_only_a_finite_value_is_never_an_infinity(low, is_decided):
    x, elements = Tensor(prim.Given(name="x"), (), FLOAT32, (5,)), CutElements(lambda x: False)
    elements.restart({x: (low, 1.0)})
    elements.additive_masks = {x}
    assert (elements.at(equal(exp(-x), math.inf), [INDEX]) is integers.ZERO) == is_decided


def test_no_fill_is_less_than_itself():
    keep, elements = Tensor(prim.Given(name="keep"), (), BOOL, (5,)), CutElements(lambda x: False)
    x = Tensor(prim.Given(name="x"), (), FLOAT32, (5,))
    elements.restart({x: (-1.0, 1.0), keep: (0, 1)})
    masked = where(keep, x, LOWEST)
    is_hidden = integers.negation(elements.at(keep, [INDEX]))
    assert elements.at(masked <= LOWEST, [INDEX]) is is_hidden
    assert elements.at(masked < LOWEST, [INDEX]) is not is_hidden


def test_the_margin_bounds_only_floats():
    x, elements = Tensor(prim.Given(name="x"), (), INT64, (5,)), CutElements(lambda x: False)
    elements.restart({x: (0, 2**62)})
    assert elements._stated_bounds(1e15, x).range.high == 2**62


def test_a_band_lies_where_its_matrix_has_it():
    band = counting.band(np.triu(np.tril(np.ones((5, 6), np.int8), 2), -1))
    assert (band.first, band.last, band.inside, band.outside) == (-1, 2, 1, 0)


def test_an_index_is_no_size():
    assert integers.is_of_sizes(integers.symbol("n", 0, 9)) and not integers.is_of_sizes(INDEX)


def test_the_greatest_index_is_not_computed_as_their_sum():
    with pytest.raises(TooHard):
        ground.evaluate(make("fold", ("max", INT64), (INDEX, INDEX), (0, 4)), {}, strict=True)


def test_a_step_within_the_doubt_is_not_decided():
    def floor(low, high):
        return enclosures.applied("floor", [enclosures.span([np.float32(low), np.float32(high)])], FLOAT32)

    assert floor(1.1, 1.2).low == 1
    with pytest.raises(TooHard):
        floor(0.99, 1.01)


def test_a_divisor_that_may_be_either_zero_is_not_decided():
    with pytest.raises(TooHard), np.errstate(divide="ignore"):
        enclosures.applied("div", [enclosures.exact(np.float32(1)), enclosures.span([np.float32(0)])], FLOAT32)
