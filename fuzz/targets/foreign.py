"""Trying somebody else's optimizer on one case."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import onnx

from graphcert.fuzz import causes
from graphcert.fuzz.case import Case, Subject
from graphcert.fuzz.coverage import Tally
from graphcert.fuzz.report import Call, Replaced, Report, Target, failure, model_of, stopped
from graphcert.fuzz.targets.peers import Optimizer
from graphcert.fuzz.targets.probe import Bench
from graphcert.fuzz.targets.program import NoResult, Program
from graphcert.fuzz.targets.rewritten import Rewritten
from graphcert.graph.errors import InputError, Unsupported


class ForeignPass(Target):
    """A function from ModelProto to ModelProto. It counts as one rule, unless it also returns the names that fired."""

    def __init__(self, subject: Subject, function: Optimizer, call: Call) -> None:
        self.rules: Sequence[str] = [subject.target]
        self.call = call
        self._subject = subject
        self._function = function
        self._bench = Bench()

    def glance(self, case: Case) -> Replaced:
        with suppress(Exception, SystemExit):  # Whatever it is, `examine` reports it.
            result, counts = self._optimized(case)
            if result.SerializeToString() != case.model:
                return Rewritten(self._bench, self._subject, case, result, _fired(counts)).replaced()
        return {}

    def _optimized(self, case: Case) -> tuple[onnx.ModelProto, Mapping[str, int]]:
        """Its result, and how often each rule that it names has fired."""
        returned: object = self._function(onnx.load_model_from_string(case.model))
        match returned:
            case onnx.ModelProto():
                return returned, {}
            case (onnx.ModelProto() as result, Collection() as names) if not isinstance(names, str | bytes):
                counts = names if isinstance(names, Mapping) else dict.fromkeys(names, 1)
                if all(isinstance(name, str) for name in counts):
                    return result, counts
        raise TypeError(f"it returned {type(returned).__name__}, not a ModelProto, or one with the names that fired")

    def examine(self, case: Case, thorough: bool, excuse: Callable[[], None]) -> Report:
        try:
            result, counts = self._optimized(case)
        except Unsupported:
            return Report("declined")
        except NoResult as end:
            return Report("judged", stopped(case, end.kind, end.message, end.symptom, end.gist, self.rules))
        except (Exception, SystemExit) as error:
            if isinstance(error, InputError) and isinstance(self._function, Program):
                raise
            message, symptom = causes.of_exception(error, causes.names_in(case.model))
            fault = failure(case, model_of(case).graph, "crash", message, symptom=symptom, rules=self.rules)
            return Report("judged", fault)
        excuse()
        report = Report("unchanged")
        if result.SerializeToString() != case.model:
            report = Rewritten(self._bench, self._subject, case, result, _fired(counts)).judged(thorough)
        return replace(report, rules={**{name: Tally() for name in counts}, **report.rules})


def _fired(counts: Mapping[str, int]) -> list[str]:
    return [name for name, count in counts.items() if count]
