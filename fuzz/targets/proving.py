"""Trying the prover on the rewrites of our passes, on two spellings of attention, and on slips of both.

What it proves must not differ when run.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from graphcert.fuzz.case import Case
from graphcert.fuzz.coverage import Tally
from graphcert.fuzz.generate import attention_forms as forms
from graphcert.fuzz.generate.mutation import mutated
from graphcert.fuzz.report import Report, Target, failure, listed, model_of
from graphcert.fuzz.seeds.library import examples_of
from graphcert.fuzz.targets.own import Recorder
from graphcert.fuzz.targets.probe import Bench, Probe, Probed
from graphcert.graph.domain import Domain, input_symbols, with_sizes
from graphcert.graph.errors import GraphcertError
from graphcert.graph.read import read_model
from graphcert.graph.window import Finding, Window
from graphcert.ops.empty import with_sizes_that_run
from graphcert.passes.manager import PassManager
from graphcert.passes.rule import Pass
from graphcert.verify import hashing, pairing
from graphcert.verify.judge.judge import FiniteGap
from graphcert.verify.proof.attempt import Level
from graphcert.verify.proof.chain import prove_chain
from graphcert.verify.proof.links import Links
from graphcert.verify.proof.meaning.lockstep import prove_meaning
from graphcert.verify.proof.prover import SLIP, Proof, Prover
from graphcert.verify.proposals import Proposals
from graphcert.verify.rewrites.window_test import Sampler
from graphcert.verify.validity import broken_wiring, invalid_node

PROVER = "prover"
_WINDOWS, _SLIPS, _EXTRA_TRIALS = 4, 4, 2
_ATTENTION_EVERY = 8
"""One case in so many also draws a layer of attention from its seed. That costs as much as all the others."""


class Proofs(Target):
    """Its tallies count what it was given, right and mutated, and what it proved. Of attention that is the meaning."""

    rules: Sequence[str] = [
        f"{how} {what}" for what in ("windows", "graphs", "attention") for how in ("right", "mutated")
    ]

    def __init__(self, passes: Sequence[Pass]) -> None:
        self.examples = examples_of([rule for pass_ in passes for rule in pass_.rules])
        self._passes = passes
        self._bench = Bench()

    def examine(self, case: Case, thorough: bool, excuse: Callable[[], None]) -> Report:
        source, rng, analyzer = model_of(case), random.Random(case.seed), self._bench.analyzer
        recorder, graph = Recorder(None), with_sizes_that_run(pairing.plain(source.graph), Domain(), analyzer)
        result = PassManager(source.opset, analyzer, recorder, lambda step: None).run(graph, self._passes)
        windows = [window for window, _ in recorder.windows if not hashing.is_same(window.before, window.after)]
        whole = Window("", "", with_sizes(graph, {s.name: (1, s.high) for s in input_symbols(graph)}), result)
        tallies: defaultdict[str, Tally] = defaultdict(Tally)
        for right in (*rng.sample(windows, min(len(windows), _WINDOWS)), whole):
            for window in (right, *self._slips(right, rng)):
                tally = tallies[f"{'right' if window is right else 'mutated'} {'windows' if right.rule else 'graphs'}"]
                proof, trials, finding = self._tried(window, case, thorough or window is not right)
                tally.add(Tally(1, trials, proved=proof.is_whole))
                if finding:
                    sides = " -> ".join(listed(side.nodes) for side in (window.before, window.after))
                    message = f"{sides} was proved ({proof.level.name.lower()}), but {finding}"
                    return Report("judged", failure(case, graph, "proof", message, sides))
        if case.seed % _ATTENTION_EVERY == 0 and (refuted := self._on_attention(case, tallies)):
            return Report("judged", failure(case, graph, "proof", refuted, "attention"))
        return Report("judged" if any(tally.trials for tally in tallies.values()) else "undecided", None, tallies)

    def _on_attention(self, case: Case, tallies: defaultdict[str, Tally]) -> str | None:
        """What contradicts a proof about two spellings of a layer, or about one of them and a slip of the other."""
        rng = random.Random(case.seed)
        layer = forms.drawn_layer(rng)
        wrong = forms.slipped(layer, rng)
        first, second, third = (forms.drawn_spelling(own, rng) for own in (layer, layer, wrong))
        domain = forms.domain([layer, wrong], [first, second, third])
        before, right, slip = (
            pairing.plain(read_model(forms.model(*form)).graph)
            for form in ((layer, first), (layer, second), (wrong, third))
        )
        before = with_sizes(before, domain.sizes_in(before))
        afters = [("right", second, right), ("mutated", (wrong, third), slip), ("mutated", second, mutated(right, rng))]
        for how, described, after in afters:
            if after is None or broken_wiring(after) or invalid_node(after, right):
                continue
            probe = Probe(self._bench, before, replace(case, inputs=None), extra=_EXTRA_TRIALS, domain=domain)
            prover = Prover(self._bench.analyzer, Proposals())
            proof = prove_meaning(before, after, prover, partial(probe.both, after), domain, Links())
            is_proved = proof.level is Level.MEANING
            trials, difference, _ = probe.difference(after) if is_proved else Probed()
            tallies[f"{how} attention"].add(Tally(1, len(trials), proved=is_proved))
            if difference and _refutes(difference[0], proof):
                return f"{layer} as {first} -> {how} {described} was proved (meaning), but {difference[0].message}"
        return None

    def _slips(self, window: Window, rng: random.Random) -> Iterator[Window]:
        for _ in range(_SLIPS):
            # A rewrite undone is wrong where `before` was the worse. A fold undone differs by its rounding alone.
            turned = rng.random() < 0.3 and window.rule and window.before.inputs
            before, after = (window.after, window.before) if turned else (window.before, window.after)
            slipped = after if turned and rng.random() < 0.5 else mutated(after, rng)
            if slipped is not None and not broken_wiring(slipped) and not invalid_node(slipped, after):
                yield replace(window, before=before, after=slipped)

    def _tried(self, window: Window, case: Case, thorough: bool) -> tuple[Proof, int, str | None]:
        """The proof, how many trials it stood, and what contradicts it."""
        before, after, analyzer = window.before, window.after, self._bench.analyzer
        try:
            probe = Probe(self._bench, before, replace(case, inputs=None), empty=True, extra=_EXTRA_TRIALS)
        except GraphcertError:
            return Proof(Level.NOTHING), 0, None

        if window.rule or case.seed % 2:
            proof = Prover(analyzer, Proposals()).prove(before, after)
        else:
            proof = prove_chain(before, after, Prover(analyzer, Proposals()), lambda: probe.both(after), {}, Links())
        if proof.error:
            runs_anyway = proof.error == SLIP or probe.first is not None
            return proof, 0, f"the prover says that {proof.error}" if runs_anyway else None
        if not proof.level or proof.from_one:
            return proof, 0, None
        trials, difference, _ = probe.difference(after)
        outcome: object = difference[0] if difference else None
        if not outcome and thorough and proof.level >= Level.MEANING:
            with suppress(GraphcertError):
                outcome = Sampler(analyzer, case.seed).test(replace(window, magnitudes={}), Proof(Level.NOTHING))
        return (
            proof,
            len(trials),
            outcome.message if isinstance(outcome, Finding) and _refutes(outcome, proof) else None,
        )


def _refutes(finding: Finding, proof: Proof) -> bool:
    if finding.kind in ("overflow", "accuracy"):
        return proof.is_whole
    if finding.kind == "value":  # Over the reals nothing is said of a pole, where a side is infinite or NaN.
        return proof.is_whole or (proof.level is Level.MEANING and isinstance(finding, FiniteGap))
    return True
