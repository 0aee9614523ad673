"""Trying a runtime on one case, against the interpreter."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphcert.fuzz import causes
from graphcert.fuzz.case import Case, Subject
from graphcert.fuzz.report import Call, Report, Target, failure, model_of
from graphcert.fuzz.runtimes import by_name
from graphcert.fuzz.runtimes.devices import DEVICES
from graphcert.fuzz.runtimes.runtime import Declined, Raised, Runtime, answer, held
from graphcert.fuzz.targets.last_bits import AS_IN_FLOAT32, as_in_float32
from graphcert.fuzz.targets.probe import Bench, Probe
from graphcert.graph.ir import Graph
from graphcert.graph.window import Finding
from graphcert.interp.values import Mode
from graphcert.ops.flow import flow_of
from graphcert.verify.differences import flat, where
from graphcert.verify.elementwise import distance
from graphcert.verify.evaluation import Evaluation
from graphcert.verify.files.unsupported import may_have_unsupported_form
from graphcert.verify.judge.open_results import other_reading, why_open
from graphcert.verify.judge.runs import RunTerms, judge_run

__all__ = ["DEVICES", "RuntimeTarget", "runtime_target"]

_EXTRA_TRIALS = 2
_WHOLE_FLOAT32 = 2**24
_SIGN_OF_A_ZERO = "sign of a zero"


class RuntimeTarget(Target):
    """A graph is `judged` if a trial counted, and `declined` if the runtime declined it before that."""

    def __init__(self, runtime: Runtime) -> None:
        self.rules: Sequence[str] = ()
        self.runtime = runtime
        self.call = Call(runtime.source, runtime.packages, runs=True)
        self._bench = Bench()
        self._terms = RunTerms(runtime.own, runtime.integer_bits, analyzer=self._bench.analyzer)

    def examine(self, case: Case, thorough: bool, excuse: Callable[[], None]) -> Report:
        graph, evaluator = model_of(case).graph, self._bench.evaluator
        ports, names = [port.name for port in graph.outputs], causes.names_in(case.model)
        answers, declined = [], False
        probe = Probe(self._bench, graph, case, empty=self.runtime.own, extra=_EXTRA_TRIALS)
        for trial, run in probe.running(graph):
            # Other runtimes may take what the standard leaves open for an error, or die of it.
            if not self.runtime.own and why_open(evaluator, graph, trial, self._terms):
                continue
            given = answer(self.runtime, case.model, trial.values, trial.seed, ports, names)
            if isinstance(given, Raised) and self._is_known_to_refuse(graph):
                given = Declined(given.message)
            if isinstance(given, Raised):
                message = given.message + where(trial.sizes)
                fault = failure(replace(case, inputs=trial.saved), graph, "crash", message, symptom=given.cause)
                return Report("judged", fault)
            if isinstance(given, Declined):
                declined = True
            else:
                answers.append((_has_long_integers(run), trial, given))
        excuse()
        counted = 0
        for is_long, trial, outputs in sorted(answers, key=lambda entry: entry[0]):
            outcome = judge_run(evaluator, graph, trial, list(map(held, outputs)), self._terms)
            if isinstance(outcome, Finding):
                # Many ops of one runtime go through float32, and that is one cause.
                cause = "on integers past 2^24" if is_long and counted else ""
                cause = _common_cause(evaluator.evaluate(graph, trial, Mode.STRICT), outputs) or cause
                if cause == _SIGN_OF_A_ZERO and self._orders_floats(graph):
                    continue
                fault = failure(replace(case, inputs=trial.saved), graph, outcome.kind, outcome.message, cause)
                return Report("judged", replace(fault, actual=outputs))
            counted += outcome is None
        return Report("judged" if counted else "declined" if declined and not answers else "undecided")

    def _orders_floats(self, graph: Graph) -> bool:
        """The standard does not say which of the two zeros is the greater."""
        points = flow_of(graph, self._bench.analyzer).points
        return any(p.is_float and (p.function or p.combiner) in ("max", "min") for p in points)

    def _is_known_to_refuse(self, graph: Graph) -> bool:
        """onnxruntime turns some legal forms down with an error of no particular class.

        They are in our table of its refusals, or in that of the forms which it reads in a way of its own.
        """
        analyzer = self._bench.analyzer
        return "onnxruntime" in self.runtime.packages and (
            may_have_unsupported_form(graph, analyzer) or other_reading(graph, analyzer) is not None
        )


def _common_cause(run: Evaluation, outputs: Sequence[Any]) -> str:
    """The name of a slip that shows through many ops, if the wrong outputs look like it."""
    expected, given = flat(run.outputs), flat(map(held, outputs))
    if [(x.dtype, x.shape) for x in expected] != [(y.dtype, y.shape) for y in given]:
        return ""
    if as_in_float32(expected, given):
        return AS_IN_FLOAT32
    gross = [(x.array[far], y.array[far]) for x, y in zip(expected, given) if (far := np.isinf(distance(x, y))).any()]
    return _SIGN_OF_A_ZERO if gross and all((np.isinf(x) & (x == -y)).all() for x, y in gross) else ""


def _has_long_integers(run: Evaluation) -> bool:
    """Among the inputs and the outputs."""
    values = flat(run[port.name] for port in (*run.graph.inputs, *run.graph.outputs))
    return any(x.dtype.kind in "iu" and (np.abs(x.array.astype(np.float64)) > _WHOLE_FLOAT32).any() for x in values)


def runtime_target(subject: Subject) -> RuntimeTarget:
    return RuntimeTarget(by_name.runtime(subject.target, subject.folder, varied=True))
