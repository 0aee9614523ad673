"""The check that the pass manager is given: each window on its own, and the whole graph around each pass."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import islice

import numpy as np

from graphcert.graph.domain import Domain, with_sizes
from graphcert.graph.errors import RunError, UnsupportedError
from graphcert.graph.ir import Graph
from graphcert.graph.limits import MAX_ELEMENTS
from graphcert.graph.window import Evidence, Finding, Window
from graphcert.interp.values import Mode, tensors
from graphcert.ops.agreement import second_reading
from graphcert.ops.analysis import Analyzer
from graphcert.ops.flow import flow_of
from graphcert.verify.evaluation import Evaluator, Trial
from graphcert.verify.files.loading import Loader
from graphcert.verify.files.replacement import new_flaw
from graphcert.verify.files.unsupported import unsupported_flaw
from graphcert.verify.inputs import distributions
from graphcert.verify.inputs.extremes import extremes
from graphcert.verify.inputs.generate import Inputs
from graphcert.verify.inputs.sizes import Sizes, distinct
from graphcert.verify.judge.hearing import JudgeOptions
from graphcert.verify.judge.judge import MovedStep, PastMargin, Void, judge
from graphcert.verify.pairing import blocked, why_not_run
from graphcert.verify.proof.attempt import Level
from graphcert.verify.reliance import values
from graphcert.verify.rewrites.window_check import WindowChecker
from graphcert.verify.signed_zeros import SignedZeros
from graphcert.verify.validity import broken_wiring

_MAX_EMPTY = 4
_WORK = 1 << 29
"""Over all trials of the original. Past it, no optional trial is added."""


class Checker:
    """`not_run` holds the nodes that whole-graph runs leave out, with all that depends on them, and says why.

    Whole-graph trials include one for each of the `pinned` sizes, so that each specialized clone is run. With
    `keep_loadable`, a pass also fails if a runtime would refuse the graph that it leaves. `effort` scales the
    work for optional whole-graph trials. A window's stay as they are, so that a certificate can be replayed.
    """

    def __init__(
        self,
        original: Graph,
        analyzer: Analyzer,
        domain: Domain,
        samples: Sequence[Trial],
        pinned: Sequence[Sizes],
        seed: int,
        progress: Callable[[str], None],
        *,
        effort: float = 1,
        keep_loadable: bool = False,
    ) -> None:
        self.warnings: list[str] = []
        self.not_run = {node.label: why_not_run(node) for node in original.nodes if why_not_run(node)}
        # A model may be built around onnxruntime's reading of a disputed form, and not run by the standard's.
        at_samples = (with_sizes(original, {name: (n, n) for name, n in trial.sizes.items()}) for trial in samples[:1])
        fails = any(analyzer.analyze(graph).failure for graph in (original, *at_samples))
        self._read = lru_cache(2)(lambda graph: second_reading(graph, analyzer).graph if fails else graph)
        self._original = self._read(original)
        self._analyzer = analyzer
        self._domain = domain
        self._samples = samples
        self._pinned = pinned
        self._seed = seed
        self._assumed: dict[str, tuple[float, float]] = {}
        self._progress = progress
        self._evaluator = Evaluator()
        self._windows = WindowChecker(analyzer, seed)
        self._work = effort * _WORK
        self._terms = JudgeOptions(noise={}, analyzer=analyzer)
        self._loader = Loader(analyzer, stale=True) if keep_loadable else None
        self._unsupported: set[str] = set()
        self._reason = "no sizes meet the graph's requirements"
        self._part = lru_cache(2)(Graph.computing)
        self._void: set[Trial] = set()
        self._zeros = SignedZeros(original, analyzer)
        self._reliance = values.Reliance(original, analyzer)

    def window(self, window: Window) -> Evidence | Finding:
        self._assumed.update(window.magnitudes)
        verdict = self._windows.check(window)
        if isinstance(verdict, MovedStep):  # That is no fault of the rule where the window's inputs are noisy.
            return Evidence("unchecked", values.STEP)
        if isinstance(verdict, Finding) or verdict.kind == "unchecked":
            return verdict
        level = self._windows.level(window)
        if level < Level.IDENTICAL and (objection := self._zeros.objection(window)):
            return Evidence("unchecked", objection)
        if level < Level.UNSIGNED and (objection := self._reliance.objection(window)):
            return Evidence("unchecked", objection)
        self._zeros.admit(window)
        self._reliance.admit(window)
        return verdict

    def graphs(self, before: Graph, after: Graph) -> Finding | None:
        assumed, self._assumed = self._assumed, {}
        if problem := broken_wiring(after):
            return Finding("failure", problem)
        if self._loader:
            flaw = new_flaw(self._loader.flaws(before), self._loader.flaws(after))
            if flaw := flaw or unsupported_flaw(before, after, self._analyzer):
                return Finding(flaw.kind, flaw.message)
        trials, theirs = self._trials, set(self._reachable(after))
        names = [name for name in self._reachable(before) if name in theirs]
        old, new = (self._part(self._read(graph), tuple(names)) for graph in (before, after))
        for trial in trials:
            outcome = judge(self._evaluator, old, new, trial, self._terms)
            if isinstance(outcome, Finding):
                if outcome.kind != "accuracy" or trial.sample or not self._breaks_assumption(old, trial, assumed):
                    return outcome
                self.warnings.append(f"outside the range that a rewrite assumes, {outcome.message}")
            elif isinstance(outcome, PastMargin):
                self.warnings.append(f"past the margin of float safety, {outcome.finding.message}")
            elif isinstance(outcome, Void):
                self._void.add(trial)
                self._reason = outcome.reason
        self._zeros.start(after)
        self._reliance = values.Reliance(after, self._analyzer)
        return None

    @property
    def evidence(self) -> Evidence:
        """What the whole-graph runs showed. Only a trial that counted for every pass is counted."""
        counted = [trial for trial in self._trials if trial not in self._void]
        if not counted:
            return Evidence("unchecked", self._reason)
        how = "run in strict and exact mode before and after each pass"
        return Evidence("tested", how, len(counted), tuple(distinct(trial.sizes for trial in counted)))

    def forget(self) -> None:
        """Drop the stored results, which are large."""
        self._evaluator.forget()

    def _breaks_assumption(self, graph: Graph, trial: Trial, assumed: Mapping[str, tuple[float, float]]) -> bool:
        values = self._evaluator.evaluate(graph, trial, Mode.EXACT)
        # A value inside a subgraph cannot be seen from here, so it may be anywhere.
        return any(name not in values.digests for name in assumed) or any(
            (np.abs(held.array) < low).any() for name, (low, _) in assumed.items() for held in tensors(values[name])
        )

    def _reachable(self, graph: Graph) -> list[str]:
        """The outputs that can be computed, and the values that flow into the nodes that cannot."""
        stuck = blocked(graph, [node for node in graph.nodes if not self._unsupported.isdisjoint(node.outputs)])
        reads = (name for node in graph.nodes if not stuck.keys().isdisjoint(node.outputs) for name in node.reads)
        names = [*(port.name for port in graph.outputs), *(name for name in reads if name in graph.producers)]
        return [name for name in dict.fromkeys(names) if name not in stuck]

    @cached_property
    def _trials(self) -> list[Trial]:
        """The user's samples, and generated inputs on which the original runs."""
        trials = [trial for trial in self._samples if self._runs(trial)]
        inputs = Inputs(self._original, self._analyzer, self._domain, self._seed)
        ordinary, empty = inputs.sizes.ordinary(), islice(inputs.sizes.empty(), _MAX_EMPTY)

        def add(sizes: Sizes, override: bool = False) -> None:
            self._progress(f"running the original, trial {len(trials) + 1}")
            attempts = (
                inputs.trial(sizes, style, override=override) for style in (distributions.NORMAL, *distributions.TAME)
            )
            try:
                trials.extend(islice(filter(self._runs, attempts), 1))
            except UnsupportedError as error:
                self._reason = str(error)

        # However costly the model, it is run twice, and once more at size 0 if it can be.
        for i, sizes in enumerate([*ordinary, *ordinary[:1] * (2 - len(ordinary))]):
            if len(trials) < 2 or not i or self._evaluator.work < self._work:
                add(sizes, override=i == 1)
        for pinned in self._pinned:
            for sizes in distinct([inputs.sizes.solve({**inputs.sizes.primes(1, strided=True), **pinned}, pinned)]):
                add(sizes)
        for trial in [trial for trial in trials if not trial.sample][:1]:
            bends = extremes(flow_of(self._original, self._analyzer), inputs)
            trials += filter(self._runs, (bend(trial) for bend in bends if self._evaluator.work < self._work))
        before_empty = len(trials)
        for sizes in empty:
            if len(trials) == before_empty or self._evaluator.work < self._work:
                add(sizes)
        if not trials:
            is_too_large = bool(ordinary) and min(map(inputs.largest, ordinary)) > MAX_ELEMENTS  # On any sample too.
            advice = "" if is_too_large else "; give sample inputs"
            self.warnings.append(f"the whole graph was not run, only each rewrite: {self._reason}{advice}")
        return trials

    def _runs(self, trial: Trial) -> bool:
        while names := self._reachable(self._original):
            try:
                self._evaluator.evaluate(self._part(self._original, tuple(names)), trial, Mode.STRICT)
                return True
            except UnsupportedError as error:
                assert error.node is not None
                self._unsupported.update(filter(None, error.node.outputs))
                self.not_run[error.node.label] = str(error)
            except RunError as error:
                if trial.sample:
                    raise RunError(f"the model does not run on the sample inputs: {error}") from None
                self._reason = str(error)
                return False
        self._reason = "every value depends on an op that cannot be run"
        return False
