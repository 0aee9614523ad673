"""`--effort` scales the optional trials, and leaves verdicts and certificates as they are."""

import numpy as np
import pytest
from conversions import normal, with_weights
from graphs import proto

import graphcert

SUM = "(float[N,3] x) => (float[N,3] y) {{ {} }}"


def test_verify_makes_fewer_trials_and_still_finds_a_fault():
    before, right, wrong = (
        proto(SUM.format(x)) for x in ("y = Sinh(x)", "n = Neg(x) s = Sinh(n) y = Neg(s)", "y = Tanh(x)")
    )
    least, usual = (graphcert.verify_rewrite(before, right, effort=effort) for effort in (0, 1))
    assert (least.verdict, usual.verdict) == ("equivalent",) * 2 and 3 <= least.trials < usual.trials
    assert graphcert.verify_rewrite(before, wrong, effort=0).verdict == "different"


def test_a_certificate_holds_whatever_the_effort():
    text = SUM.format("a = MatMul(x, u) b = MatMul(a, v) y = Identity(b)")
    model = with_weights(text, u=normal(3, 3), v=normal(3, 3, seed=2))
    least, usual = (graphcert.optimize(model, effort=effort) for effort in (0, 1))
    assert least.model == usual.model and least.certificate.whole_graph.trials < usual.certificate.whole_graph.trials
    assert graphcert.check_certificate(least.certificate.to_json(), model, least.model).exit_code == 0


def test_fp16_searches_less():
    model = proto(SUM.format("s = Mul(x, x) y = Tanh(s)"))
    assert graphcert.check_fp16(model, effort=0).trials < graphcert.check_fp16(model).trials


@pytest.mark.parametrize("effort", [-1, np.nan, np.inf, "much"])
def test_what_is_no_effort_is_refused(effort):
    with pytest.raises(graphcert.GraphcertError, match="--effort is a number"):
        graphcert.optimize(proto(SUM.format("y = Neg(x)")), effort=effort)


def test_samples_are_not_advised_where_they_would_be_refused():
    text = (
        """(float[900000,1] x) => (float[1,1] y) { t = Transpose(x) i = Identity(t) s = Mul(x, i) y = ReduceMax(s) }"""
    )
    (warning,) = graphcert.optimize(proto(text)).certificate.warnings
    assert "passes the limit" in warning and "sample" not in warning
