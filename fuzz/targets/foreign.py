"""Trying somebody else's optimizer on one case."""

from collections.abc import Callable, Mapping, Sequence

import onnx

from graphcert.fuzz import causes
from graphcert.fuzz.case import Case, Subject
from graphcert.fuzz.generate.planting import built_in_examples
from graphcert.fuzz.report import Call, Report, Target, failure, model_of, stopped
from graphcert.fuzz.targets.peers import Optimizer
from graphcert.fuzz.targets.probe import Bench
from graphcert.fuzz.targets.program import NoResult, Program
from graphcert.fuzz.targets.rewritten import Rewritten
from graphcert.graph.errors import InputError, Unsupported
from graphcert.graph.ir import Graph


class ForeignPass(Target):
    """A function from ModelProto to ModelProto. It counts as one rule, which fires when it changes a graph."""

    def __init__(self, subject: Subject, function: Optimizer, call: Call) -> None:
        self.rules: Sequence[str] = [subject.target]
        self.examples: Mapping[str, Graph] = built_in_examples()
        self.call = call
        self._subject = subject
        self._function = function
        self._bench = Bench()

    def examine(self, case: Case, thorough: bool, excuse: Callable[[], None]) -> Report:
        try:
            result = self._function(onnx.load_model_from_string(case.model))
            if not isinstance(result, onnx.ModelProto):
                raise TypeError(f"it returned {type(result).__name__}, not a ModelProto")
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
        if result.SerializeToString() == case.model:
            return Report("unchanged")
        return Rewritten(self._bench, self._subject, case, result, self.rules).judged(thorough)
