"""How much a conversion to a lower precision loses, whether that is too much, and where: what `--lossy` asks.

A conversion is made for ordinary values, and is wrong for wild ones. So nothing is searched for: it runs on the user's
samples, or else on a few generated inputs, and a decoder on its next steps too.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Literal

import numpy as np

from graphcert.graph.errors import RunError
from graphcert.graph.window import Evidence
from graphcert.interp.values import Mode
from graphcert.ops.analysis import Analyzer
from graphcert.ops.flow import flow_of
from graphcert.verify.evaluation import Evaluator, Trial
from graphcert.verify.inputs import distributions
from graphcert.verify.inputs.assumptions import assumptions
from graphcert.verify.inputs.decoding import Decoder
from graphcert.verify.inputs.generate import Inputs
from graphcert.verify.inputs.sizes import distinct
from graphcert.verify.judge import error_sources
from graphcert.verify.judge.budget import Yardstick, joined, noise_warnings, worst
from graphcert.verify.judge.judge import Void
from graphcert.verify.judge.lossy import Loss, converted, judge_loss
from graphcert.verify.models.locate import Blame, first_wrong_node
from graphcert.verify.models.outcome import Result, SearchOptions
from graphcert.verify.pairing import Pairing
from graphcert.verify.search.continuations import next_steps, other_branches

_LEAST_GENERATED, _MOST_GENERATED = 3, 6
_FURTHER_STEPS = 3


def measure_conversion(pair: Pairing, options: SearchOptions, inputs: Inputs, analyzer: Analyzer) -> Result:
    """`inputs` are for the original. Raises `UnsupportedError` where a node turns out not to run."""
    return _Conversion(pair, options, inputs, analyzer).result()


class _Conversion:
    def __init__(self, pair: Pairing, options: SearchOptions, inputs: Inputs, analyzer: Analyzer) -> None:
        self._pair = pair
        self._options = options
        self._inputs = inputs
        self._analyzer = analyzer
        self._evaluator = Evaluator()
        self._yardstick = Yardstick(pair.before, analyzer)
        self._real = [port.name for port in pair.before.outputs[: pair.real]]
        self._judged: list[tuple[Trial, Loss]] = []
        self._voids: list[Void] = []
        self._untaken: list[str] = []

    def result(self) -> Result:
        pair, samples = self._pair, self._options.samples
        for trial, loss in self._losses() if pair.before.outputs else ():
            self._judged.append((trial, loss))
            if loss.finding is None:
                continue
            if pair.real < len(pair.before.outputs) and loss.output not in self._real:
                unrun = f"which flows into {', '.join(pair.unrun)}, and that cannot be run"
                return self._told("inconclusive", f"{loss.finding.message}, {unrun}")
            return self._different(trial, loss)
        if pair.obstacle:
            return self._told("inconclusive", pair.obstacle)
        if (samples and self._voids) or len(self._judged) < (len(samples) or _LEAST_GENERATED):
            cause = self._voids[0].reason if self._voids else "no sizes meet the requirements of the original"
            return self._told("inconclusive", f"only {len(self._judged)} trials counted: {cause}")
        result, _ = self._ranked(self._told("equivalent", "no trial told them apart"))
        if samples:
            return replace(result, assumptions=("the inputs are like the samples",))
        return replace(result, assumptions=assumptions(self._inputs, finite=True, generated=True))

    def _losses(self) -> Iterator[tuple[Trial, Loss]]:
        decoder = Decoder(self._pair.before, self._analyzer, self._options.domain, self._yardstick.logits)

        def step(trial: Trial) -> tuple[Trial, Loss] | None:
            return None if isinstance(loss := self._judge(trial), Void) else (trial, loss)

        for i, judged in enumerate(self._on_samples() if self._options.samples else self._on_generated()):
            yield judged
            yield from islice(
                next_steps(decoder, judged, lambda x: (x[0], x[1].truth), step), 0 if i else _FURTHER_STEPS
            )
        yield from self._on_other_branches()

    def _on_other_branches(self) -> Iterator[tuple[Trial, Loss]]:
        """A branch that stays untaken is noted in `_untaken`."""
        before = self._pair.before
        if "If" not in before.kinds or not self._judged:
            return

        def run_by(trial: Trial) -> set[str]:
            with suppress(RunError):
                self._evaluator.evaluate(before, trial, Mode.EXACT)
                return set(error_sources.branches_taken(self._evaluator, before, trial).producers)
            return set()

        def run(trial: Trial, wanted: Collection[str]) -> tuple[tuple[Trial, Loss], set[str]] | None:
            computed = run_by(trial)
            loss = None if computed.isdisjoint(wanted) else self._judge(trial)
            return ((trial, loss), computed) if isinstance(loss, Loss) else None

        made, flow = {name for trial, _ in self._judged for name in run_by(trial)}, flow_of(before, self._analyzer)
        for branch in other_branches(flow, self._inputs, self._judged[-1][0], made, run):
            if branch.run:
                yield branch.run
            elif not made.isdisjoint(branch.node.outputs):
                self._untaken.append(f"no input took the {branch.way} of {branch.node.label!r}, so it is not judged")

    def _on_samples(self) -> Iterator[tuple[Trial, Loss]]:
        for trial in self._options.samples:
            try:
                self._evaluator.evaluate(self._pair.before, trial, Mode.EXACT)
            except RunError as error:
                raise RunError(f"the original does not run on the sample inputs: {error}") from None
            if isinstance(loss := self._judge(trial), Void):
                self._voids.append(loss)
            else:
                yield trial, loss

    def _on_generated(self) -> Iterator[tuple[Trial, Loss]]:
        for sizes in (self._inputs.sizes.ordinary() * _LEAST_GENERATED)[:_MOST_GENERATED]:
            for style in (distributions.NORMAL, *distributions.TAME):
                trial = self._inputs.trial(sizes, style, override=False)
                if not isinstance(loss := self._judge(trial), Void):
                    yield trial, loss
                    break
                self._voids.append(loss)

    def _judge(self, trial: Trial) -> Loss | Void:
        self._options.progress(f"trial {len(self._judged) + 1}")
        graphs = self._pair.before, self._pair.after
        loss = judge_loss(self._evaluator, *graphs, trial, self._yardstick, self._options.max_error)
        if isinstance(loss, Void) and loss.refusal:
            raise loss.refusal
        return loss

    def _told(self, verdict: Literal["equivalent", "different", "inconclusive"], how: str) -> Result:
        passed = [trial.sizes for trial, loss in self._judged if loss.finding is None]
        kind: Literal["tested", "unchecked"] = "unchecked" if verdict == "inconclusive" else "tested"
        errors = joined(loss.errors for _, loss in self._judged)
        errors = {name: errors[name] for name in self._real if name in errors}
        noise = {name: level for _, loss in self._judged for name, level in loss.noise.items() if name in self._real}
        warnings = (*self._pair.warnings, *self._untaken, *noise_warnings(noise, self._options.max_error))
        return Result(
            verdict, Evidence(kind, how, len(passed), tuple(distinct(passed))), warnings=warnings, losses=errors
        )

    def _different(self, trial: Trial, loss: Loss) -> Result:
        assert loss.finding is not None
        result = replace(self._told("different", "a counterexample was run"), finding=loss.finding, trial=trial)
        if loss.finding.kind == "accuracy":
            result, blame = self._ranked(result, trial)
            hint = () if self._options.samples else ("the inputs are generated, and a calibrated model needs --inputs",)
            return replace(result, blame=blame, warnings=(*result.warnings, *hint))
        before, after = self._pair.before, self._pair.after
        with np.errstate(all="ignore"):
            blame = first_wrong_node(self._evaluator, before, after, (trial, converted(after, trial)), loss.finding)
        return replace(result, blame=blame)

    def _ranked(self, result: Result, trial: Trial | None = None) -> tuple[Result, Blame | None]:
        """The result with the sources of its error, and the first of those. By default they are of the worst trial."""
        self._options.progress("ranking the layers")
        before, after = self._pair.before, self._pair.after
        trial = trial or max(self._judged, key=lambda judged: worst(judged[1].errors))[0]
        trials = trial, converted(after, trial)
        shares = error_sources.shares(self._evaluator, before, after, trials, self._yardstick.worst)
        sources = error_sources.sources(shares, after, self._analyzer)
        node = next((node for node in after.nodes if sources and node.label == sources[0].node), None)
        top = shares[0].maker if shares and shares[0].maker in before.nodes else None
        is_wrong = sources and sources[0].is_wrong
        note = "whose error its roundings do not explain" if is_wrong else "which adds most of the error"
        return replace(result, sources=sources), Blame(node, top, note) if node else None
