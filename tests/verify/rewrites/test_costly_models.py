"""A costly model is run whole only first and last. Wrong rules are planted, also behind a blind window check."""

import numpy as np
import pytest
from conversions import normal, with_weights
from graphs import fired, ops, proto

import graphcert
from graphcert import build, rule
from graphcert.graph.window import PARTS, Evidence
from graphcert.results.certificate import summary
from graphcert.verify.evaluation import Evaluator
from graphcert.verify.judge.judge import Void
from graphcert.verify.rewrites import trials, whole_graph, window_test
from graphcert.verify.rewrites.pass_check import PassRuns
from graphcert.verify.rewrites.window_check import SAME_EXPRESSION, WindowChecker

PROVED, TESTED = Evidence("proved", "blindly", proved=PARTS), Evidence("tested", "blindly")


@pytest.fixture
def costly(monkeypatch):
    monkeypatch.setattr(trials, "COSTLY", 0)


@pytest.fixture
def believe(monkeypatch, costly):
    return lambda evidence: monkeypatch.setattr(WindowChecker, "check", lambda self, window: evidence)


def rejected(text, wrong, **options):
    """The node and the kind of the one rollback, which must leave the model as it was."""
    result = graphcert.optimize(proto(text), passes=[], rules=[wrong], **options)
    (found,) = result.certificate.rejected
    assert found.rules == (wrong.name,) and ops(result.model) == ops(proto(text))
    return found.node, found.kind


@rule("Abs(x)")
def abs_dropped(x):
    return x


@rule("Trilu(x, _)")
def far_diagonal_dropped(x):
    return x


@rule("CumSum(x, axis)")
def counts_in_fp16(x, axis):
    return build("Cast", build("CumSum", build("Cast", x, to=10), axis), to=6) if x.dtype == np.int32 else None


@rule("Mul(x, 3)")
def slightly_off(x):
    return x * np.float32(3.00003)


ABS = "(float[N] x) => (float[N] y) { s = Sin(x) [culprit] a = Abs(s) y = Exp(a) }"
FAR = "(float[300,300] x) => (float[300,300] y) <int64 k = {200}> { [culprit] t = Trilu<upper=0>(x, k) y = Neg(t) }"
COUNTS = """(float[20000] x) => (int32[20000] y) <float z = {0}, int64 axis = {0}>
    { p = Greater(x, z) i = Cast<to=6>(p) [culprit] y = CumSum(i, axis) }"""
SCALED = "(float[N,64] x) => (float[N,64] y) <float k = {3}> { s = Exp(x) [culprit] y = Mul(s, k) }"
ONLY_WHEN_LARGE = [(FAR, far_diagonal_dropped, "value"), (COUNTS, counts_in_fp16, "accuracy")]


def test_proved_rewrites_cost_three_runs_on_tapes(monkeypatch):
    text = """(float[1,4,700,700] x) => (float[1,16,700,700] y)
        { c = Conv<pads=[1,1,1,1]>(x, w) n = BatchNormalization(c, s, b, m, v) r = Relu(n) y = Identity(r) }"""
    statistics = {name: normal(16, seed=i) ** 2 + 1 for i, name in enumerate("sbmv")}
    model, modes, outputs = with_weights(text, w=normal(16, 4, 3, 3), **statistics), [], Evaluator.outputs

    def counted(self, graph, trial, mode):
        modes.extend(mode.value for x in trial.inputs.values() if x.shape[-1] == 700)
        return outputs(self, graph, trial, mode)

    monkeypatch.setattr(Evaluator, "outputs", counted)
    monkeypatch.setattr(whole_graph, "judge", None)
    result = graphcert.optimize(model)
    assert (ops(result.model), modes) == (["Conv", "Relu"], ["strict", "strict", "exact"])
    assert result.certificate.pass_runs == PassRuns(whole=0, changes=2, proved=1, cropped=1, tested=0)
    assert "whole graph: 1 trial first and last" in summary(result.certificate)
    assert graphcert.check_certificate(result.certificate, model, result.model).replayed


def test_a_cheap_model_is_run_whole_around_each_pass():
    text = "(float[N] x) => (float[N] y) { i = Identity(x) a = Neg(i) b = Neg(a) y = Abs(b) }"
    runs = graphcert.optimize(proto(text)).certificate.pass_runs
    assert runs == PassRuns(whole=2, changes=0, proved=0, cropped=0, tested=0)


def test_no_noise_is_drawn_behind_the_proofs_of_a_cheap_model(monkeypatch):
    monkeypatch.setattr(whole_graph, "judge", None)
    text = "(float[N,64] x) => (float[N,64] y) <float a = {0.3}, float b = {0.7}> { t = Mul(x, a) y = Mul(t, b) }"
    assert ops(graphcert.optimize(proto(text)).model) == ["Mul"]


@pytest.mark.parametrize(("text", "wrong"), [(ABS, abs_dropped), (SCALED, slightly_off)], ids=["gross", "slight"])
def test_a_false_proof_is_caught_in_a_cheap_model(monkeypatch, text, wrong):
    monkeypatch.setattr(WindowChecker, "check", lambda self, window: PROVED)
    assert rejected(text, wrong) == ("", "value")


@pytest.mark.parametrize(("text", "wrong", "kind"), ONLY_WHEN_LARGE, ids=["size", "count"])
def test_a_rule_that_is_wrong_only_at_the_real_size_is_caught(costly, text, wrong, kind):
    assert rejected(text, wrong) == ("culprit", kind)


@pytest.mark.parametrize(("text", "wrong", "kind"), ONLY_WHEN_LARGE, ids=["size", "count"])
def test_the_last_run_catches_a_false_proof_that_cropping_hides(believe, text, wrong, kind):
    believe(PROVED)
    assert rejected(text, wrong) == ("", kind)


@pytest.mark.parametrize(("text", "wrong"), [(ABS, abs_dropped), (SCALED, slightly_off)], ids=["gross", "slight"])
def test_a_false_proof_is_caught_by_the_run_of_its_window_or_else_of_the_result(believe, text, wrong):
    believe(PROVED)
    assert rejected(text, wrong) == ("culprit", "value")
    believe(SAME_EXPRESSION)  # No such window is run, so this is also what a wrong splice comes to.
    assert rejected(text, wrong) == ("", "value")


def test_a_tested_rewrite_is_judged_on_the_values_that_reach_it(believe, monkeypatch):
    believe(TESTED)
    monkeypatch.setattr(whole_graph, "acquits", lambda *_: True)
    text = "(float[N] x) => (float[N] y) <float k = {90}> { n = Neg(x) s = Add(n, k) a = Abs(s) y = Sin(a) }"
    unharmed = graphcert.optimize(proto(text), passes=[], rules=[abs_dropped]).certificate
    assert (unharmed.rejected, unharmed.pass_runs.tested, unharmed.pass_runs.whole) == ((), 1, 0)
    assert rejected(text, abs_dropped, inputs=[{"x": np.float32([1, 100])}]) == ("", "value")


def test_each_of_many_tested_rewrites_gets_its_own_values(believe, monkeypatch):
    believe(TESTED)
    monkeypatch.setattr(whole_graph, "acquits", lambda *_: True)
    text = """(float[N] x) => (float[N] y) {{ e = Exp(x) a = Abs(e) s = Tanh(a) b = Abs(s) t = {}(b, e) c = Abs(t)
        y = Neg(c) }}"""
    assert (
        graphcert.optimize(proto(text.format("Add")), passes=[], rules=[abs_dropped]).certificate.pass_runs.tested == 3
    )
    assert rejected(text.format("Sub"), abs_dropped) == ("", "value")


def test_a_rewrite_in_a_branch_has_the_whole_graph_judged_unless_its_meaning_is_proved(believe):
    text = """(float[N] x, float[N] z, bool c) => (float[N] y) { y = If(c) <
        then_branch = a () => (float[N] p) { r = Reciprocal(z) p = Mul(x, r) },
        else_branch = b () => (float[N] q) { q = Neg(x) }> }"""
    result = graphcert.optimize(proto(text))
    assert (fired(result), result.certificate.pass_runs.whole) == ({"divide_directly"}, 0)
    believe(TESTED)
    assert graphcert.optimize(proto(text)).certificate.pass_runs.whole == 1


def test_the_last_run_finds_a_wrong_rewrite_in_a_branch_whose_meaning_was_believed(believe):
    believe(Evidence("tested", "blindly", proved=PARTS[:2]))
    text = """(float[N] x, bool c) => (float[N] y) { y = If(c) <
        then_branch = a () => (float[N] p) { s = Abs(x) p = Exp(s) },
        else_branch = b () => (float[N] q) { t = Abs(x) q = Neg(t) }> }"""
    assert rejected(text, abs_dropped) == ("", "value")


def test_what_flows_into_an_op_that_cannot_be_run_is_compared_under_its_new_name(believe):
    @rule("Neg(Abs(x))")
    def abs_dropped_inside(x):
        return build("Neg", x)

    believe(SAME_EXPRESSION)
    text = "(float[N] x) => (float[N] y) { a = Abs(x) n = Neg(a) i = Identity(n) y = custom.Thing(i) }"
    result = graphcert.optimize(proto(text), passes=["identity"], rules=[abs_dropped_inside])
    assert ops(result.model) == ["Abs", "Neg", "Thing"]


def test_a_difference_that_is_too_large_to_judge_is_not_written(believe, monkeypatch):
    believe(SAME_EXPRESSION)
    monkeypatch.setattr(whole_graph, "judge", lambda *_: Void("too large", limit="before"))
    assert rejected(ABS, abs_dropped) == ("", "value")


def test_a_large_window_is_tried_on_every_kind_of_value_by_cropping_it(monkeypatch):
    @rule("Mul(Div(x, n), x)")
    def squares_first(x, n):
        return x * x / n

    monkeypatch.setattr(window_test, "_BUDGET", 10_000)
    monkeypatch.setattr(window_test, "_LARGE", 500)
    text = """({0}[5000] x, {0}[5000] z) => ({0}[5000] y) <{0} k = {{{1}}}>
        {{ n = Max(z, k) d = Div(x, n) [culprit] y = Mul(d, x) }}"""
    assert rejected(text.format("float16", 27648), squares_first)[0] == "culprit"
    right = "(float[5000] x, float[5000] z) => (float[5000] y) { r = Reciprocal(z) y = Mul(x, r) }"
    (made,) = graphcert.optimize(proto(right)).certificate.rewrites
    assert int(made.how.split(" more times cropped")[0].split()[-1]) >= 20 > made.trials


@rule("ReduceMean(x, axes)")
def mean_as_sum(x, axes):
    return build("ReduceSum", x, axes) * np.float16(1 / 2048)


def test_a_sum_in_fp16_is_tried_at_its_real_length(monkeypatch):
    monkeypatch.setattr(window_test, "_BUDGET", 10_000)
    monkeypatch.setattr(window_test, "_LARGE", 500)
    text = "(float16[2,2048] x) => (float16[2,1] y) <int64[1] last = {1}> { [culprit] y = ReduceMean(x, last) }"
    result = graphcert.optimize(proto(text), passes=[], rules=[mean_as_sum])
    assert ops(result.model) == ["ReduceMean"] and [found.node for found in result.certificate.rejected] == ["culprit"]


@rule("Exp(Log(x))")
def nans_filled_in(x):
    return x


@pytest.mark.usefixtures("costly")
def test_a_nan_that_a_later_node_reads_is_kept_beside_masked_scores():
    text = """(float[64,64] x) => (float[64,64] y) <float k = {2.6}, float low = {-10}, float a = {0}, float b = {20}> {
        s = Add(x, k) l = Log(s) e = Exp(l) g = Greater(e, low) w = Where(g, a, b) t = Add(w, x) y = Add(t, mask) }"""
    model = with_weights(text, mask=np.triu(np.full((64, 64), -1e9, np.float32), 1))
    result = graphcert.optimize(model, passes=[], rules=[nans_filled_in], inputs=[{"x": normal(64, 64)}])
    assert "Log" in ops(result.model)
