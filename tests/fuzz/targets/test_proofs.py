"""The prover against the fuzzer: nothing that it proves may differ when run."""

from dataclasses import replace

from hunting import hunt

from graphcert.fuzz.generate import attention_forms as forms
from graphcert.verify.proof import matching
from graphcert.verify.proof.meaning.proportion import ProportionMatcher


def test_a_short_campaign_finds_no_false_proof():
    harvest = hunt("prover", graphs=60)
    assert [failure.message for failure in harvest.failures] == []
    right, mutated = (harvest.coverage.rules[f"{how} windows"] for how in ("right", "mutated"))
    assert right.proved > 0.8 * right.fired > 40
    assert 0 < mutated.proved < 0.6 * mutated.fired
    assert harvest.coverage.rules["right attention"].proved


def test_a_prover_that_takes_any_two_operations_for_the_same_is_found_out(monkeypatch):
    monkeypatch.setattr(matching.Matcher, "congruent", lambda self, a, b, *rest: a.kind == b.kind)
    (failure, *_) = hunt("prover", graphs=30, reduces=False).failures
    assert failure.kind == "proof"


def test_a_prover_that_overlooks_a_scale_is_found_out(monkeypatch):
    monkeypatch.setattr(ProportionMatcher, "_agree", lambda *ratios, exactly=False: True)
    monkeypatch.setattr("graphcert.fuzz.targets.proving._ATTENTION_EVERY", 1)
    monkeypatch.setattr("graphcert.verify.proof.meaning.lockstep._Lockstep._guessed", lambda self, name: [])
    monkeypatch.setattr(forms, "slipped", lambda layer, rng: replace(layer, scale=2 * layer.scale))
    (failure, *_) = hunt("prover", graphs=4, reduces=False).failures
    assert failure.kind == "proof" and "Layer(" in failure.message
