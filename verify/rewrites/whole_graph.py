"""Comparing two whole graphs on the original's trials: around one pass, or across many."""

from collections.abc import Mapping, Sequence

import numpy as np

from graphcert.graph.ir import Graph
from graphcert.graph.window import Finding
from graphcert.interp.values import Mode, tensors
from graphcert.ops.analysis import Analyzer
from graphcert.ops.flow import flow_of
from graphcert.verify.bundles import HUGE, BundlingEvaluator
from graphcert.verify.evaluation import Trial
from graphcert.verify.judge.guard import acquits
from graphcert.verify.judge.hearing import JudgeOptions
from graphcert.verify.judge.judge import Outcome, PastMargin, Void, judge
from graphcert.verify.rewrites.runs import Runs
from graphcert.verify.rewrites.trials import Trials
from graphcert.verify.search.costs import cost_of


class WholeGraph:
    """`void` holds the trials that counted for nothing in some comparison, and `reason` says why the last did."""

    def __init__(self, trials: Trials, runs: Runs, analyzer: Analyzer) -> None:
        self.warnings: list[str] = []
        self.void: set[Trial] = set()
        self.reason = ""
        self._trials = trials
        self._runs = runs
        self._terms = JudgeOptions(noise={}, analyzer=analyzer)

    def judged(
        self, before: Graph, after: Graph, assumed: Mapping[str, tuple[float, float]], *, is_proved: bool
    ) -> Finding | None:
        """Node by node, so that only what changed is computed. If that `is_proved`, the guard may acquit it.

        Accuracy is owed only on trials on which the values of `before` have the `assumed` magnitudes.
        """
        trials = self._trials.for_tests
        old, new = self._parts(before, after)
        for trial in trials:
            if is_proved and acquits(self._runs.evaluator.stored_outputs, old, new, trial):
                continue
            outcome = self._judge(old, new, trial)
            if isinstance(outcome, Void) and outcome.limit and self._trials.is_costly:
                # A tape never stores some tensors that the judge needs whole.
                outcome = None if acquits(self._runs.outputs, old, new, trial) else _unjudged(outcome)
            if not isinstance(outcome, Finding):
                self._note(trial, outcome)
            elif outcome.kind != "accuracy" or trial.sample or not self._breaks_assumption(old, trial, assumed):
                return outcome
            else:
                self.warnings.append(f"outside the range that a rewrite assumes, {outcome.message}")
        return None

    def agree(self, before: Graph, after: Graph, trials: Sequence[Trial]) -> bool:
        """By the guard, and by the judge where that is in doubt."""
        old, new = self._parts(before, after)
        for trial in trials:
            if not acquits(self._runs.outputs, old, new, trial):
                outcome = self._judge(old, new, trial)
                if isinstance(outcome, Finding) or (isinstance(outcome, Void) and outcome.limit):
                    return False
                self._note(trial, outcome)
        return True

    def _judge(self, old: Graph, new: Graph, trial: Trial) -> Outcome:
        evaluator = self._runs.evaluator
        if self._trials.is_costly:
            flows = [flow_of(graph, self._terms.analyzer) for graph in (old, new)]
            evaluator = BundlingEvaluator(flows) if cost_of(flows, trial.sizes).largest >= HUGE else evaluator
        return judge(evaluator, old, new, trial, self._terms)

    def _parts(self, before: Graph, after: Graph) -> tuple[Graph, Graph]:
        """As far as both can be run."""
        theirs = set(self._trials.reachable(after))
        names = tuple(name for name in self._trials.reachable(before) if name in theirs)
        return self._runs.part(before, names), self._runs.part(after, names)

    def _note(self, trial: Trial, outcome: PastMargin | Void | None) -> None:
        if isinstance(outcome, PastMargin):
            self.warnings.append(f"past the margin of float safety, {outcome.finding.message}")
        elif isinstance(outcome, Void):
            self.void.add(trial)
            self.reason = outcome.reason

    def _breaks_assumption(self, graph: Graph, trial: Trial, assumed: Mapping[str, tuple[float, float]]) -> bool:
        values = self._runs.evaluator.evaluate(graph, trial, Mode.EXACT)
        # A value inside a subgraph cannot be seen from here, so it may be anywhere.
        return any(name not in values.digests for name in assumed) or any(
            (np.abs(held.array) < low).any() for name, (low, _) in assumed.items() for held in tensors(values[name])
        )


def _unjudged(void: Void) -> Finding:
    return Finding("value", f"the outputs differ, and rounding could not be shown to explain it: {void.reason}")
