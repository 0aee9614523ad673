"""A costly pair is run only a few times, and what is wrong with it is still found."""

import pytest
from conversions import normal, with_weights
from graphs import proto

import graphcert
from graphcert.results.verification import summary
from graphcert.verify import bundles, evaluation
from graphcert.verify.judge.noise import Shaker
from graphcert.verify.models import comparison
from graphcert.verify.proof.attempt import Level
from graphcert.verify.proof.prover import Proof

SQUARE = "(float[1500,1500] x) => (float[1500,1500] y)"
FAR = f"{SQUARE} <int64 k = {{%d}}> {{ n = Neg(x) [culprit] t = Trilu<upper=0>(n, k) y = Abs(t) }}"
ATTENTION = """(float[2,1024,4] x) => (float[2,1024,4] y) <float k = {0.3}>
    { t = Transpose<perm=[0,2,1]>(x) %s y = MatMul(p, x) }"""
PLAIN = "s = MatMul(x, t) m = Mul(s, k) p = Softmax(m)"


@pytest.fixture
def runs(monkeypatch):
    """The mode of each run of a whole graph on large inputs, a sample of noise included."""
    modes, evaluate, sample = [], evaluation.Evaluation.__init__, Shaker.outputs

    def evaluated(self, evaluator, graph, trial, mode):
        modes.extend(mode.value for x in trial.inputs.values() if x.size > 1 << 19)
        evaluate(self, evaluator, graph, trial, mode)

    monkeypatch.setattr(evaluation.Evaluation, "__init__", evaluated)
    monkeypatch.setattr(Shaker, "outputs", lambda *args, **named: modes.append("noise") or sample(*args, **named))
    return modes


def test_a_proved_pair_is_run_three_times(runs):
    text = """(float[1,4,700,700] x) => (float[1,16,700,700] y)
        { c = Conv<pads=[1,1,1,1]>(x, w) n = Mul(c, s) r = Relu(n) %s }"""
    tail = " ".join(f"r{'r' * i}r = Neg(r{'r' * i})" for i in range(24)).replace("Neg", "Identity")
    text %= f"{tail} y = Identity({'r' * 25})"  # Too many nodes for one window, so that the prover needs hints.
    w, s = normal(16, 4, 3, 3), normal(16, 1, 1, seed=1)
    before, after = (
        with_weights(text, w=w, s=s),
        with_weights(text.replace("Mul(c, s)", "Identity(c)"), w=w * s[:, None]),
    )
    result = graphcert.verify_rewrite(before, after, effort=0)
    assert (result.evidence, runs) == ("proved", ["strict", "strict", "exact"])
    assert "also run: 1 trial" in summary(result)


@pytest.mark.parametrize("is_believed", [False, True], ids=["unproved", "falsely proved"])
def test_a_fault_that_only_the_real_size_shows_is_found(is_believed, runs, monkeypatch):
    if is_believed:
        monkeypatch.setattr(comparison, "prove_models", lambda *_: Proof(Level.IDENTICAL))
    result = graphcert.verify_rewrite(proto(FAR % 1490), proto(FAR % 1491))
    assert (result.verdict, result.node) == ("different", "culprit")
    assert result.counterexample["x"].shape == (1500, 1500) and runs.count("noise") < 12


@pytest.mark.parametrize(
    ("spelling", "verdict", "node"),
    [
        ("q = Mul(x, k) m = MatMul(q, t) p = Softmax(m)", "equivalent", None),
        ("s = MatMul(x, t) m = Mul(s, k) e = Softmax(m) p = Relu(e)", "equivalent", None),
        ("s = MatMul(x, t) m = Mul(s, k) [culprit] p = Softmax<axis=1>(m)", "different", "culprit"),
        (
            "s = MatMul(x, t) j = Constant<value_float=0.30002>() [culprit] m = Mul(s, j) p = Softmax(m)",
            "different",
            "culprit",
        ),
    ],
)
def test_huge_scores_are_never_stored(spelling, verdict, node, monkeypatch):
    monkeypatch.setattr(bundles, "HUGE", 1 << 20)
    sizes, step = [], evaluation.Evaluator.step

    def watched(*args):
        results = step(*args)
        sizes.extend(x.size for x in results)
        return results

    monkeypatch.setattr(evaluation.Evaluator, "step", watched)
    result = graphcert.verify_rewrite(proto(ATTENTION % PLAIN), proto(ATTENTION % spelling), effort=0)
    assert (result.verdict, result.node) == (verdict, node) and max(sizes) < 1 << 20


def test_a_large_weight_does_not_keep_a_counterexample_from_shrinking():
    text, table = "(int64[N] i) => (float[N,64] y) { g = Gather(w, i) y = %s(g) }", normal(40_000, 64)
    result = graphcert.verify_rewrite(*(with_weights(text % op, w=table) for op in ("Abs", "Neg")))
    assert result.counterexample["i"].shape == (1,)


def test_a_chaotic_stretch_that_both_share_hides_no_fault():
    chaos = " ".join(f"m{i} = Mul(s{i}, k) s{i + 1} = Sin(m{i})" for i in range(12))
    text = f"(float[64] s0) => (float[64] y) <float k = {{97.3}}> {{ {chaos} [culprit] y = LeakyRelu<alpha=%s>(s12) }}"
    result = graphcert.verify_rewrite(proto(text % 0.1), proto(text % 0.11), ranges={"s0": (0.5, 1)})
    assert (result.verdict, result.node) == ("different", "culprit")


def test_dims_that_go_alike_are_named_together():
    names = [f"f{i}" for i in range(9)]
    head = f"({', '.join(f'float[n{name},1] {name}' for name in names)}) => (float[?,9] y)"
    joined = f"c = Concat<axis=1>({', '.join(names)})"
    result = graphcert.verify_rewrite(
        proto(f"{head} {{ {joined} y = Abs(c) }}"), proto(f"{head} {{ {joined} n = Neg(c) y = Abs(n) }}")
    )
    assert ", nf0 and 8 more from " in "\n".join(summary(result))


HALF = "h = Cast<to=10>(x) c = Cast<to=10>(k) %s p = Cast<to=1>(q)"
UNSAFE = {
    "softmax": ("p = Softmax(x)", "e = Exp(x) z = ReduceSum(e, last) p = Div(e, z)"),
    "a late scale in fp16": (HALF % "t = Mul(h, c) q = Mul(t, h)", HALF % "t = Mul(h, h) q = Mul(t, c)"),
}
EDITED = "(float[N,8] x) => (float[N,8] y) <float k = {0.0009765625}, float one = {1}, int64[1] last = {1}> { %s }"


@pytest.mark.parametrize("name", UNSAFE)
def test_a_new_overflow_is_found_with_no_budget_for_optional_trials(name, monkeypatch):
    monkeypatch.setattr(comparison, "_LEAST_WORK", 0)
    monkeypatch.setattr(comparison, "_WORK_IN_TRIALS", 0)
    before, after = (proto(EDITED % f"{body} y = Neg(p)") for body in UNSAFE[name])
    assert graphcert.verify_rewrite(before, after).verdict == "different"


def test_an_unsafe_edit_ahead_of_many_nodes_is_found():
    tail = " ".join(f"p{i + 1} = Sin(p{i})" for i in range(80)) + " y = Neg(p80)"
    bodies = "p0 = Softplus(x)", "e = Exp(x) s = Add(e, one) p0 = Log(s)"
    assert graphcert.verify_rewrite(*(proto(EDITED % f"{body} {tail}") for body in bodies)).verdict == "different"


@pytest.mark.parametrize(("costly", "is_judged"), [(1e5, False), (1e12, True)])
def test_a_trial_that_its_values_blow_up_is_made_with_tamer_ones(costly, is_judged, monkeypatch):
    head = "(float[1] x) => (float[?] y) <float k = {%s}, float[1] long = {500}>"
    body = "{ a = Abs(x) m = Mul(a, long) n = Cast<to=7>(m) e = Expand(x, n) s = Sin(e) y = %s(s, k) }"
    sizes, judge = [], comparison.judge

    def judged(evaluator, before, after, trial, terms):
        sizes.append(abs(trial.inputs["x"].item()))
        return judge(evaluator, before, after, trial, terms)

    monkeypatch.setattr(comparison, "_COSTLY_RUN", costly)
    monkeypatch.setattr(comparison, "judge", judged)
    monkeypatch.setattr(comparison, "prove_models", lambda *args: Proof(Level.NOTHING))
    before, after = proto(head % 3 + body % "Div"), proto(head % 0.33333334 + body % "Mul")
    assert graphcert.verify_rewrite(before, after, effort=0).verdict == "equivalent"
    assert any(1000 < size < 5000 for size in sizes) == is_judged
