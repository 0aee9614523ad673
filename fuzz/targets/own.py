"""Trying graphcert's own passes on one case, and its analysis and files along with them."""

import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from graphcert.fuzz.case import Case
from graphcert.fuzz.coverage import Tally
from graphcert.fuzz.report import Replaced, Report, Target, failure, model_of
from graphcert.fuzz.seeds.library import examples_of
from graphcert.fuzz.targets.probe import Bench, Probe, Probed
from graphcert.fuzz.targets.properties import analysis_problem, range_problem, round_trip_problem, validity_problem
from graphcert.fuzz.targets.tallies import digest, live, proved_of, tally_of
from graphcert.fuzz.variation.sketch import key_of
from graphcert.graph import dtypes
from graphcert.graph.domain import Domain, input_symbols
from graphcert.graph.errors import InputError
from graphcert.graph.ir import Graph, Node
from graphcert.graph.runtimes import is_onnxruntime_op
from graphcert.graph.window import PARTS, Evidence, Finding, Window
from graphcert.graph.write import to_proto
from graphcert.ops import kinds
from graphcert.ops.annotation import annotated
from graphcert.ops.empty import with_sizes_that_run
from graphcert.ops.insides import all_types
from graphcert.passes.manager import Check, PassManager
from graphcert.passes.rule import Pass
from graphcert.passes.specialize import specialized
from graphcert.verify.evaluation import Trial
from graphcert.verify.proof.forms import window_form
from graphcert.verify.proof.meaning.guesses import MARGIN
from graphcert.verify.proof.prover import Prover
from graphcert.verify.proposals import Proposals
from graphcert.verify.rewrites.pass_check import Checker
from graphcert.verify.validity import broken_wiring

SPECIALIZE = "specialize"
_STANDARD = "standard ops"
"""First in an `order`, this leaves out the rules for one runtime, which would take the patterns of the others."""
_RULE = "rule "
"""In an `order`, this stands ahead of the name of a rule, which a pass may have too."""


class Recorder:
    """A check that notes each window. With no `inner` check it admits them all, for the whole graph to be judged."""

    def __init__(self, inner: Check | None) -> None:
        self.windows: list[tuple[Window, Evidence]] = []
        self._inner = inner

    def window(self, window: Window) -> Evidence | Finding:
        verdict = self._inner.window(window) if self._inner else Evidence("tested", "with the whole graph")
        if isinstance(verdict, Evidence) and verdict.kind != "unchecked":
            self.windows.append((window, verdict))
        return verdict

    def graphs(self, before: Graph, after: Graph) -> Finding | None:
        if self._inner:
            return self._inner.graphs(before, after)
        problem = broken_wiring(after)
        return Finding("failure", problem) if problem else None


class OwnPasses(Target):
    """Rules in graphcert's own engine. A thorough case goes through the checks of `optimize`, where none may fail."""

    def __init__(self, passes: Sequence[Pass], *, specializes: bool, proves: bool = False) -> None:
        rules = [rule for pass_ in passes for rule in pass_.rules]
        self.rules: Sequence[str] = [rule.name for rule in rules]
        self.examples = examples_of(rules)
        self._passes = {pass_.name: pass_ for pass_ in passes}
        self._standard = {x.name: replace(x, rules=tuple(rule for rule in x.rules if not rule.target)) for x in passes}
        self._alone = {rule.name: replace(pass_, rules=(rule,)) for pass_ in passes for rule in pass_.rules}
        self._specializes = specializes
        self._bench = Bench()
        self._prover = Prover(self._bench.analyzer, Proposals()) if proves else None

    def order(self, rng: random.Random) -> tuple[str, ...]:
        """All passes to the end, one alone, or some in a random order. Each with or without a runtime's own ops."""
        names, how, standard = list(self._passes), rng.random(), (_STANDARD,) * rng.randrange(2)
        if how < 0.25:
            return (SPECIALIZE, *names) if how < 0.02 and self._specializes else standard
        return *standard, *rng.sample(names, 1 if how < 0.35 else rng.randint((len(names) + 1) // 2, len(names)))

    def alone(self, rule: str) -> tuple[str, ...]:
        return (_RULE + rule,)

    def glance(self, case: Case) -> Replaced:
        source, analyzer, check = model_of(case), self._bench.analyzer, Recorder(None)
        before = with_sizes_that_run(source.graph, Domain(), analyzer)
        self._optimized(PassManager(source.opset, analyzer, check, _quiet), before, case, source.opset)
        return _keys(_replaced(check.windows, before))

    def examine(self, case: Case, thorough: bool, excuse: Callable[[], None]) -> Report:
        source, analyzer = model_of(case), self._bench.analyzer
        before = with_sizes_that_run(source.graph, Domain(), analyzer)
        check = Recorder(Checker(before, analyzer, Domain(), (), (), case.seed, _quiet) if thorough else None)
        manager = PassManager(source.opset, analyzer, check, _quiet)
        after = self._optimized(manager, before, case, source.opset)
        excuse()
        if not thorough and any(window.is_guess for window, _ in check.windows):  # Only its proof makes it a rewrite.
            return self.examine(case, True, excuse)
        # Our analysis and files are checked on an unchanged graph only in a campaign on all of graphcert.
        if after is before and not (manager.record.rejected or self._specializes):
            return Report("unchanged")
        fired = tuple(sorted({window.rule for window, _ in check.windows}))
        result = replace(source, graph=annotated(after, analyzer) if thorough else after)
        probe = Probe(self._bench, before, case, empty=True)

        def failed(kind: str, message: str, rules: Sequence[str] = (), trial: Trial | None = None) -> Report:
            witness = replace(case, inputs=trial.saved) if trial else case
            written = to_proto(result).SerializeToString()
            fault = failure(witness, before, kind, message, " ".join(rules), after=written, rules=rules)
            return Report("judged", fault, {name: Tally(1) for name in rules if name != SPECIALIZE})

        for rejection in manager.record.rejected:
            names = " ".join(rejection.rules)
            return failed("rollback", f"{names} was rolled back: {rejection.message}", rejection.rules)
        if probe.first:
            trial, run = probe.first
            if problem := analysis_problem(probe.inputs.facts, run):
                return failed("analysis", problem, (), trial)
            if thorough and (problem := range_problem(before, analyzer, trial, run, narrow=case.seed % 4 > 0)):
                return failed("range", problem, (), trial)
        trials, difference, unrun = probe.difference(after) if after is not before else Probed()
        if (difference or unrun) and not thorough:
            # Unlike the recorder, `optimize` declines what it cannot run, and what changes bits that are relied on.
            checked = self.examine(case, True, excuse)
            if not checked.failure:
                return checked
        if difference and _is_claimed(*difference, [window for window, _ in check.windows]):
            return failed(difference[0].kind, difference[0].message, fired, difference[1])
        if thorough and (problem := round_trip_problem(source) or round_trip_problem(result)):
            return failed("roundtrip", problem)
        # onnx's checker does not know the norms that onnxruntime adds to the default domain.
        is_checked = thorough and not any(is_onnxruntime_op(node.op, node.opset) for node in after.all_nodes())
        if is_checked and (problem := validity_problem(to_proto(result))) and not validity_problem(to_proto(source)):
            return failed("invalid", f"onnx's checker refuses the result: {problem}", fired)
        replaced, types = _replaced(check.windows, before), all_types(before, analyzer)
        tallies = {}
        for rule, nodes in replaced.items():
            windows = [pair for pair in check.windows if pair[0].rule == rule]
            # A rule that only removes dead nodes or moves constants has no new node for a trial to run.
            idle = Tally(trials=0 if any(window.after.nodes for window, _ in windows) else len(trials))
            tallies[rule] = replace(tally_of(nodes, types, trials), fired=0) if nodes else idle
            for window, evidence in windows:
                tallies[rule].add(self._of_window(window, evidence, alone=thorough))
        outcome = "unchanged" if after is before else "judged" if trials else "undecided"
        return Report(outcome, None, tallies, _keys(replaced))

    def _of_window(self, window: Window, evidence: Evidence, *, alone: bool) -> Tally:
        """A window that was checked `alone` has had trials of its own, in which its new nodes ran."""
        tally = Tally(1, evidence.trials, alone=alone, proved=evidence.kind == "proved")
        tally.fp16_proved = bool(evidence.bounded)
        tally.fp16_trials = 0 if evidence.bounded is None else evidence.trials
        if self._prover:
            proof = None if alone else self._prover.prove(window.before, window.after)
            parts = proof.parts if proof else PARTS if evidence.kind == "proved" else evidence.proved
            tally.forms[digest(window_form(window.before, window.after))] = proved_of(parts)
        return tally

    def _optimized(self, manager: PassManager, graph: Graph, case: Case, opset: int) -> Graph:
        passes = self._standard if _STANDARD in case.order else self._passes
        if case.order in ((), (_STANDARD,)):
            return manager.run(graph, list(passes.values()))
        for name in case.order:
            if name == SPECIALIZE:
                cases = {s.name: [1, 3] for s in input_symbols(graph)[:1]}
                with suppress(InputError):  # An If of this opset cannot give some output.
                    graph = manager.replace(name, graph, specialized(graph, cases, opset))
            elif pass_ := passes.get(name) or self._alone.get(name.removeprefix(_RULE)):
                graph = manager.once(graph, pass_)
        return graph


def _is_claimed(finding: Finding, trial: Trial, windows: Sequence[Window]) -> bool:
    """Whether the certificate would cover this trial.

    A rewrite that states a range of magnitudes claims no accuracy outside it, and a guess is proved up to a margin.
    The checks of `optimize`, which every guess gets, try the masks that lie past that.
    """
    if finding.kind == "accuracy" and any(window.magnitudes for window in windows):
        return False
    floats = (x for x in trial.inputs.values() if dtypes.is_float(x.dtype))
    return not (
        any(window.is_guess for window in windows) and any((np.abs(x.astype(float)) > MARGIN).any() for x in floats)
    )


def _replaced(windows: Sequence[tuple[Window, Evidence]], graph: Graph) -> dict[str, list[Node]]:
    """For each rule, the nodes of the graph itself that were in its windows. Others were made by earlier rewrites."""
    own = {(key_of(node), node.kind): node for node in live(graph).all_nodes() if not kinds.is_constant(node)}
    by_rule: dict[str, list[Node]] = {window.rule: [] for window, _ in windows if window.rule != SPECIALIZE}
    for window, _ in (pair for pair in windows if pair[0].rule in by_rule):
        pairs = ((node, own.get((key_of(node), node.kind))) for node in window.before.nodes)
        by_rule[window.rule] += (same for node, same in pairs if same and (node.subgraphs or node.form == same.form))
    return by_rule


def _keys(replaced: Mapping[str, Sequence[Node]]) -> Replaced:
    return {rule: set(map(key_of, nodes)) for rule, nodes in replaced.items()}


def _quiet(step: str) -> None:
    pass
