"""Trying graphcert's own passes on one case, and its analysis and files along with them."""

import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from graphcert.fuzz.case import Case, Tally
from graphcert.fuzz.generate.planting import examples_of
from graphcert.fuzz.report import Report, Target, failure, model_of, touches_fp16
from graphcert.fuzz.targets.probe import Bench, Probe, Probed
from graphcert.fuzz.targets.properties import analysis_problem, range_problem, round_trip_problem, validity_problem
from graphcert.graph.domain import Domain, input_symbols
from graphcert.graph.errors import InputError
from graphcert.graph.ir import Graph
from graphcert.graph.runtimes import is_onnxruntime_op
from graphcert.graph.types import Type
from graphcert.graph.window import Evidence, Finding, Window
from graphcert.graph.write import to_proto
from graphcert.ops.annotation import annotated
from graphcert.ops.empty import with_sizes_that_run
from graphcert.passes.manager import Check, PassManager
from graphcert.passes.rule import Pass
from graphcert.passes.specialize import specialized
from graphcert.verify.evaluation import Trial
from graphcert.verify.rewrites.pass_check import Checker
from graphcert.verify.validity import broken_wiring

SPECIALIZE = "specialize"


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

    def __init__(self, passes: Sequence[Pass], *, specializes: bool) -> None:
        rules = [rule for pass_ in passes for rule in pass_.rules]
        self.rules: Sequence[str] = [rule.name for rule in rules]
        self.examples: Mapping[str, Graph] = examples_of(rules)
        self._passes = {pass_.name: pass_ for pass_ in passes}
        self._specializes = specializes
        self._bench = Bench()

    def order(self, rng: random.Random) -> tuple[str, ...]:
        """All passes to the end, one alone, or some in a random order."""
        names, how = list(self._passes), rng.random()
        if how < 0.25:
            return (SPECIALIZE, *names) if how < 0.02 and self._specializes else ()
        return tuple(rng.sample(names, 1 if how < 0.35 else rng.randint((len(names) + 1) // 2, len(names))))

    def examine(self, case: Case, thorough: bool, excuse: Callable[[], None]) -> Report:
        source, analyzer = model_of(case), self._bench.analyzer
        before = with_sizes_that_run(source.graph, Domain(), analyzer)
        check = Recorder(Checker(before, analyzer, Domain(), (), (), case.seed, _quiet) if thorough else None)
        manager = PassManager(source.opset, analyzer, check, _quiet)
        after = self._optimized(manager, before, case, source.opset)
        excuse()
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
        trials, difference, unrun = probe.difference(after) if after is not before else Probed(0)
        if (difference or unrun) and not thorough:
            # Unlike the recorder, `optimize` declines what it cannot run, and what changes bits that are relied on.
            checked = self.examine(case, True, excuse)
            if not checked.failure:
                return checked
        # A rewrite that states a range of magnitudes claims no accuracy outside it.
        if difference and not (difference[0].kind == "accuracy" and any(w.magnitudes for w, _ in check.windows)):
            return failed(difference[0].kind, difference[0].message, fired, difference[1])
        if thorough and (problem := round_trip_problem(source) or round_trip_problem(result)):
            return failed("roundtrip", problem)
        # onnx's checker does not know the norms that onnxruntime adds to the default domain.
        is_checked = thorough and not any(is_onnxruntime_op(node.op, node.opset) for node in after.all_nodes())
        if is_checked and (problem := validity_problem(to_proto(result))) and not validity_problem(to_proto(source)):
            return failed("invalid", f"onnx's checker refuses the result: {problem}", fired)
        outcome = "judged" if trials else "undecided"
        return Report(
            "unchanged" if after is before else outcome, None, _tallies(check.windows, trials, alone=thorough)
        )

    def _optimized(self, manager: PassManager, graph: Graph, case: Case, opset: int) -> Graph:
        if not case.order:
            return manager.run(graph, list(self._passes.values()))
        for name in case.order:
            if name == SPECIALIZE:
                cases = {s.name: [1, 3] for s in input_symbols(graph)[:1]}
                with suppress(InputError):  # An If of this opset cannot give some output.
                    graph = manager.replace(name, graph, specialized(graph, cases, opset))
            elif name in self._passes:
                graph = manager.once(graph, self._passes[name])
        return graph


def _tallies(windows: Sequence[tuple[Window, Evidence]], trials: int, *, alone: bool) -> dict[str, Tally]:
    """The whole graph's `trials` count once for each rule, and a window's own for each window."""
    by_rule = {window.rule: Tally(trials=trials) for window, _ in windows if window.rule != SPECIALIZE}
    for window, evidence in (pair for pair in windows if pair[0].rule in by_rule):
        tally = by_rule[window.rule]
        if touches_fp16(window.before.nodes, _edge(window)):
            tally.add(Tally(fp16_fired=1, fp16_trials=evidence.trials + (0 if tally.fp16_fired else trials)))
        tally.add(Tally(1, evidence.trials, alone=alone, proved=evidence.kind == "proved"))
        tally.fp16_proved += bool(evidence.bounded)
    return by_rule


def _edge(window: Window) -> dict[str, Type]:
    constants = {name: weight.type for name, weight in window.before.constants.items()}
    return constants | {port.name: port.type for port in window.before.inputs}


def _quiet(step: str) -> None:
    pass
