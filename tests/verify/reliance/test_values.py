"""Which values a graph relies on to the last bit."""

import pytest
from graphs import graph

from graphcert.graph.window import Window
from graphcert.ops.analysis import Analyzer
from graphcert.verify.reliance.values import Reliance, inner_constants, relied_on

HEAD = "(float[N] x) => (float[N] y) <float zero = {0}, float three = {3}, float shift = {12582912}>"


def subject(body):
    return graph(f"{HEAD} {{ {body} }}")


@pytest.mark.parametrize(("function", "is_a_step"), [("Tanh", False), ("Exp", True)])
def test_a_choice_at_zero_is_a_step_unless_both_sides_meet_there(function, is_a_step):
    body = f"m = Div(x, three) c = Greater(m, zero) f = {function}(m) y = Where(c, f, zero)"
    assert ("m" in relied_on(subject(body), Analyzer())) == is_a_step


@pytest.mark.parametrize("rest", ["y = Sub(s, shift)", "y = Sub(shift, s)", "t = Sub(three, s) y = Add(t, shift)"])
def test_a_shift_rounds_whichever_way_it_is_taken_off(rest):
    assert "s" in relied_on(subject(f"s = Add(x, shift) {rest}"), Analyzer())


def test_a_draw_is_no_constant():
    assert "r" in inner_constants(subject("r = Neg(three) f = Floor(r) y = Add(x, f)"))
    assert "r" not in inner_constants(subject("r = RandomUniformLike(three) f = Floor(r) y = Add(x, f)"))


def test_a_guard_inside_a_window_is_kept_unless_the_proof_covers_it():
    before = subject("m = Mul(x, three) c = IsNaN(m) g = Where(c, zero, m) y = Neg(g)")
    window = Window("unguard", "y", before, subject("n = Neg(x) y = Mul(n, three)"))
    assert Reliance(before, Analyzer()).objection(window)
    assert not Reliance(before, Analyzer()).objection(window, covers_insides=True)


def test_a_huge_constant_that_is_chosen_by_data_is_a_shift():
    body = "c = Less(x, zero) k = Where(c, zero, shift) s = Add(x, k) y = Sub(s, k)"
    assert "s" in relied_on(subject(body), Analyzer())
