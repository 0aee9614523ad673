"""The check that the pass manager is given: each window on its own, and a run before and after each pass.

What is run around a pass is the whole graph, unless the model is costly. Then it is what the pass changed: its proved
windows once each, and its tested ones on the values that really reach them. The whole graph is run first and last.
These cheaper runs only acquit. If one is in doubt, the whole graph is run around that pass after all.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import pairwise

from graphcert.graph.domain import Domain, with_sizes
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Graph
from graphcert.graph.window import Evidence, Finding, Window
from graphcert.interp.values import Mode
from graphcert.ops import kinds
from graphcert.ops.agreement import second_reading
from graphcert.ops.analysis import Analyzer
from graphcert.verify.evaluation import Evaluator, Trial
from graphcert.verify.files.loading import Loader
from graphcert.verify.files.replacement import new_flaw
from graphcert.verify.files.unsupported import unsupported_flaw
from graphcert.verify.hashing import is_same
from graphcert.verify.inputs.sizes import Sizes, distinct
from graphcert.verify.judge.hearing import JudgeOptions
from graphcert.verify.judge.judge import MovedStep
from graphcert.verify.pairing import plain
from graphcert.verify.proof.attempt import Level
from graphcert.verify.reliance import values
from graphcert.verify.rewrites import finite_operands, real_values
from graphcert.verify.rewrites.runs import Runs
from graphcert.verify.rewrites.trials import Trials
from graphcert.verify.rewrites.whole_graph import WholeGraph
from graphcert.verify.rewrites.window_check import SAME_EXPRESSION, WindowChecker
from graphcert.verify.rewrites.window_guard import WindowGuard
from graphcert.verify.signed_zeros import SignedZeros
from graphcert.verify.validity import broken_wiring

THOROUGH = "run in strict and exact mode before and after each pass"
"""How the whole graph is checked without `sparing`."""
FIRST_AND_LAST = "run in strict mode first and last, and in exact mode where the bits differ"
AROUND_EACH = "run in strict mode before and after each pass, and in exact mode where it is tested or changes bits"


@dataclass(frozen=True)
class PassRuns:
    """What was run before and after the passes that changed the graph.

    That was the `whole` graph for so many of them, and only the `changes` of the others. Of these changes, `proved`
    counts the forms of proved window that were run, `cropped` those of them whose long axes were cut short, and
    `tested` the other windows, which were run on the values that reach them in each trial.
    """

    whole: int
    changes: int
    proved: int
    cropped: int
    tested: int


@dataclass
class _Pass:
    """What the windows of the pass under way leave to be done once it ends."""

    assumed: dict[str, tuple[float, float]] = field(default_factory=dict)
    tested: list[Window] = field(default_factory=list)
    has_unrun_proof: bool = False
    is_meant: bool = True
    """Whether the meaning of each tested one is proved."""


class Checker:
    """`samples`, `pinned` and `effort` are for the whole graph's `Trials`. A window's do not depend on them, so that a
    certificate can be checked. With `keep_loadable`, a pass also fails if a runtime would refuse the graph it leaves.

    With `sparing`, the guard stands in for the judge behind proofs, and a costly model is not run whole around each
    pass. The caller must then ask `confirms` at the end.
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
        sparing: bool = False,
    ) -> None:
        self._runs = Runs(Evaluator())
        first = plain(original) if any(map(kinds.is_constant, original.nodes)) else original  # Often half as many.
        fails = _needs_second_reading(first, samples, analyzer, self._runs)
        self._read = lru_cache(2)(lambda graph: second_reading(graph, analyzer).graph if fails else graph)
        self._analyzer = analyzer
        self._progress = progress
        self._sparing = sparing
        self._stops = [self._read(first)]
        """The graphs that `confirms` compares, each with the next."""
        self._trials = Trials(self._stops[0], analyzer, self._runs, domain, samples, pinned, seed, effort, progress)
        self._whole = WholeGraph(self._trials, self._runs, analyzer)
        self._windows = WindowChecker(analyzer, seed)
        self._guard = WindowGuard(analyzer, seed)
        self._loader = Loader(analyzer, stale=True) if keep_loadable else None
        self._graph = original
        self._zeros = SignedZeros(original, analyzer)
        self._reliance = values.Reliance(original, analyzer)
        self._pass = _Pass()
        self._whole_passes = self._spared_passes = self._tested = 0
        self._is_all_proved = True

    def window(self, window: Window) -> Evidence | Finding:
        self._pass.assumed.update(window.magnitudes)
        verdict = self._verdict(window)
        if isinstance(verdict, Finding):
            self._pass = _Pass()  # The pass starts again.
        elif verdict.kind != "unchecked":
            self._zeros.admit(window)
            self._reliance.admit(window)
        return verdict

    def keeps_bits(self, window: Window) -> bool:
        """Whether its sides are proved to give the same floats."""
        return is_same(window.before, window.after) or self._windows.proof(window).level >= Level.UNSIGNED

    def _verdict(self, window: Window) -> Evidence | Finding:
        verdict = self._windows.check(window)
        if isinstance(verdict, MovedStep):  # That is no fault of the rule where the window's inputs are noisy.
            return Evidence("unchecked", values.STEP)
        if isinstance(verdict, Finding) or verdict.kind == "unchecked" or verdict is SAME_EXPRESSION:
            return verdict
        proof = self._windows.proof(window)
        if proof.level < Level.IDENTICAL and (objection := self._zeros.objection(window)):
            return Evidence("unchecked", objection)
        if proof.level < Level.UNSIGNED and (objection := self._reliance.objection(window, proof.bounds_guards)):
            return Evidence("unchecked", objection)
        if proof.bounds_guards and finite_operands.may_be_handed_a_nan(window, self._graph, self._analyzer):
            return Evidence("unchecked", finite_operands.OBJECTION)
        if proof.loses_nan and (objection := self._reliance.objection_to_losing_nan(window)):
            return Evidence("unchecked", objection)
        if verdict.kind == "tested":
            self._pass.tested.append(window)
            self._pass.is_meant &= "meaning" in verdict.proved
        # A proof about constants alone has computed them, and one that came with trials has had its run.
        elif window.before.inputs and not verdict.trials and self._is_sparing:
            if isinstance(outcome := self._guard.check(window), Finding):
                return outcome
            self._pass.has_unrun_proof |= not outcome
        return verdict

    def graphs(self, before: Graph, after: Graph) -> Finding | None:
        ended, self._pass = self._pass, _Pass()
        if problem := broken_wiring(after):
            return Finding("failure", problem)
        if self._loader:
            flaw = new_flaw(self._loader.flaws(before), self._loader.flaws(after))
            if flaw := flaw or unsupported_flaw(before, after, self._analyzer):
                return Finding(flaw.kind, flaw.message)
        if finding := self._run_around(ended, self._read(before), self._read(after)):
            return finding
        self._graph = after
        self._zeros = SignedZeros(after, self._analyzer)
        self._reliance = values.Reliance(after, self._analyzer)
        return None

    def _run_around(self, ended: _Pass, before: Graph, after: Graph) -> Finding | None:
        self._is_all_proved &= not ended.tested
        if not self._is_sparing or not self._agree_on_real_values(ended, before):
            is_proved = ended.is_meant if self._is_sparing else self._sparing and not ended.tested
            if finding := self._whole.judged(before, after, ended.assumed, is_proved=is_proved):
                return finding
            self._whole_passes += 1
            self._stops += [before, after] if self._is_sparing and self._hides_a_value(before, after) else []
        elif ended.has_unrun_proof or self._hides_a_value(before, after):
            self._whole_passes += 1
            self._stops += [before, after]
        else:
            self._spared_passes += 1
            self._tested += len(self._reached(_visible(ended.tested, before), before))
        return None

    def _agree_on_real_values(self, ended: _Pass, graph: Graph) -> bool:
        visible = _visible(ended.tested, graph)
        # Where its meaning is proved, a window's own trials and the last run of the whole graph are enough.
        if len(visible) < len(ended.tested) and not ended.is_meant:
            return False
        if not (windows := self._reached(visible, graph)):
            return True
        # A later node may tell a NaN from what took its place, so any that goes is a doubt.
        options, evaluator = JudgeOptions(same_nans=True, analyzer=self._analyzer), Evaluator()
        agree = partial(real_values.all_agree, evaluator, graph, windows, options=options, is_meant=ended.is_meant)
        return all(map(agree, self._trials.for_tests))

    def _reached(self, windows: Sequence[Window], graph: Graph) -> list[Window]:
        """Those that lie behind no op that cannot be run."""
        stuck = self._trials.stuck(graph) if windows else frozenset()
        return [w for w in windows if stuck.isdisjoint(port.name for port in w.before.inputs)]

    def _hides_a_value(self, before: Graph, after: Graph) -> bool:
        """Whether what flows into the nodes that cannot be run has new names, so that no later graph can be compared
        with an earlier one in all of it."""
        return bool(self._trials.not_run) and set(self._trials.reachable(before)) != set(self._trials.reachable(after))

    def confirms(self, result: Graph) -> bool:
        """Whether the result agrees with the original. If not, some pass is wrong, and it is not known which."""
        if not self._is_sparing:
            return True
        self._progress("running the result")
        stops = pairwise([*self._stops, self._read(result)])
        return all(old is new or self._whole.agree(old, new, self._counted) for old, new in stops)

    def drift(self, result: Graph, *, assumes: bool) -> Finding | None:
        """What the original and the result show, though each pass may be within rounding of the last.

        For a costly model `confirms` has that run. Accuracy is not owed if a rewrite `assumes` magnitudes.
        """
        if self._is_sparing:
            return None
        finding = self._whole.judged(self._stops[0], self._read(result), {}, is_proved=True)
        return None if finding and finding.kind == "accuracy" and assumes else finding

    @property
    def _is_sparing(self) -> bool:
        return self._sparing and self._trials.is_costly

    @property
    def _counted(self) -> list[Trial]:
        return self._trials.for_guards if self._is_sparing and self._is_all_proved else self._trials.for_tests

    @property
    def evidence(self) -> Evidence:
        """What the whole-graph runs showed. Only a trial that counted in every comparison is counted."""
        counted = [trial for trial in self._counted if trial not in self._whole.void]
        if not counted:
            return Evidence("unchecked", self._whole.reason or self._trials.reason)
        how = FIRST_AND_LAST if self._is_sparing else AROUND_EACH if self._sparing else THOROUGH
        return Evidence("tested", how, len(counted), tuple(distinct(trial.sizes for trial in counted)))

    @property
    def pass_runs(self) -> PassRuns:
        return PassRuns(self._whole_passes, self._spared_passes, self._guard.ran, self._guard.cropped, self._tested)

    @property
    def not_run(self) -> dict[str, str]:
        """The nodes that whole-graph runs leave out, with all that depends on them, and why."""
        return self._trials.not_run

    @property
    def warnings(self) -> list[str]:
        if self._counted:
            return self._whole.warnings
        return [f"the whole graph was not run, only each rewrite: {self._trials.reason}{self._trials.advice}"]

    def forget(self) -> None:
        """Drop the stored results, which are large."""
        self._runs.evaluator.forget()


def _visible(windows: Sequence[Window], graph: Graph) -> list[Window]:
    """Those whose inputs a run of the graph shows: not one in a subgraph, nor one that builds on a new value."""
    known = {*graph.producers, *(port.name for port in graph.inputs)} if windows else set()
    return [w for w in windows if w.origins and not w.origins.outer and known >= {p.name for p in w.before.inputs}]


def _needs_second_reading(graph: Graph, samples: Sequence[Trial], analyzer: Analyzer, runs: Runs) -> bool:
    """A model may be built around onnxruntime's reading of a disputed form, and not run by the standard's."""
    if not second_reading(graph, analyzer).forms:
        return False
    if analyzer.analyze(graph).failure or not samples:
        return bool(analyzer.analyze(graph).failure)
    try:  # This run is needed anyway, and an analysis at new sizes costs as much.
        runs.outputs(runs.part(graph, tuple(port.name for port in graph.outputs)), samples[0], Mode.STRICT)
    except GraphcertError:
        return bool(analyzer.analyze(with_sizes(graph, {name: (n, n) for name, n in samples[0].sizes.items()})).failure)
    return False
