"""Trying a runtime on a model or on a piece of it, in a process that may crash or hang."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

from graphcert.fuzz import causes
from graphcert.fuzz.runtimes.pieces import Piece
from graphcert.fuzz.runtimes.runtime import Answer, Declined, Feeds, Raised, Runtime, Stored, answer, held
from graphcert.fuzz.sandbox import Died, Sandbox
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Model
from graphcert.graph.window import Finding, Kind
from graphcert.graph.write import to_proto, write_model
from graphcert.interp.values import Mode
from graphcert.ops.analysis import Analyzer
from graphcert.ops.annotation import declared
from graphcert.ops.flow import flow_of
from graphcert.verify.differences import where
from graphcert.verify.evaluation import Evaluator
from graphcert.verify.judge.judge import PastMargin, Void
from graphcert.verify.judge.open_results import RunTerms, open_values, why_open
from graphcert.verify.judge.runs import WrongOutput, judge_run
from graphcert.verify.search.costs import cost_of

FaultKind: TypeAlias = Kind | Literal["abort", "hang"]
_Request: TypeAlias = tuple[Stored, Feeds, int, list[str]]

_IN_MEMORY = 1 << 24
_COSTLY = 1e8
"""In the units of `TrialCost.work`. A sample of noise then takes seconds."""
_HASTY_SAMPLES = 4
_HASTY_SHARE, _HASTY_ROOM = 0.05, 5
"""In haste, a call gets that share of the timeout, or so many times the longest that has ended."""


@dataclass(frozen=True)
class Fault:
    """What a runtime did wrong. Two faults with one `cause` are taken to be one. `output` is the first wrong one."""

    kind: FaultKind
    message: str
    cause: str
    output: str | None = None

    @staticmethod
    def of(finding: Finding) -> "Fault":
        """A wrong shape or NaN may be a wrong number further up, so all wrong results have one cause."""
        return Fault(
            finding.kind, finding.message, "wrong", finding.output if isinstance(finding, WrongOutput) else None
        )


Verdict: TypeAlias = Fault | Declined | Void | None
"""None means that the results are right."""


class Trier:
    """Without a `timeout` the runtime is called in this process."""

    def __init__(self, runtime: Runtime, model: Model, timeout: float | None, folder: Path) -> None:
        self.evaluator = Evaluator()
        self.terms = RunTerms(runtime.own, analyzer=Analyzer())
        self.calls = 0
        self._runtime = runtime
        self._model = model
        self._timeout = timeout
        self._folder = folder
        self._slowest = 0.0
        self._names = {name for inner in model.graph.graphs() for name in inner.defined}
        self._names.update(node.name for node in model.graph.all_nodes())
        self.sandbox = Sandbox[_Request, Answer](self._answer)

    def verdict(self, piece: Piece, *, hasty: bool, whole: tuple[Stored, list[str]] | None = None) -> Verdict:
        """A `hasty` fault is a guess: few samples of noise were drawn, or the wait was short.

        The runtime is given the `whole` model, with its outputs' names, if the piece is all that we can run of that.
        """
        graph, trial = piece.graph, piece.trial
        try:
            self.evaluator.evaluate(graph, trial, Mode.STRICT)
        except GraphcertError as error:
            return Void(str(error))
        wanted = [port.name for port in graph.outputs]
        if whole:
            names, given = whole[1], self._call((whole[0], trial.values, trial.seed, whole[1]), hasty)
        else:
            with stored(replace(self._model, graph=graph), self._folder) as model:
                names, given = wanted, self._call((model, trial.values, trial.seed, wanted), hasty)
        if isinstance(given, Declined):
            return given
        if isinstance(given, Fault):
            excuse = None if self._runtime.own else why_open(self.evaluator, graph, trial, self.terms)
            fault = replace(given, message=given.message + where(trial.sizes))
            is_excused = excuse and not self._fails_ahead_of_open_values(piece, hasty=hasty)
            return Void(f"{fault.message}, but {excuse}") if is_excused else fault
        if len(given) != len(names):
            return Fault("interface", f"it gives {len(given)} outputs, not {len(names)}", "count")
        terms = replace(self.terms, samples=_HASTY_SAMPLES, smooth=True) if hasty else self.terms
        terms = replace(terms, costly=is_costly(piece, terms.analyzer))
        outcome = judge_run(self.evaluator, graph, trial, [held(given[names.index(name)]) for name in wanted], terms)
        if isinstance(outcome, PastMargin):
            return Void(f"on values past the margin, {outcome.finding.message}")
        return Fault.of(outcome) if isinstance(outcome, Finding) else outcome

    def _fails_ahead_of_open_values(self, piece: Piece, *, hasty: bool) -> bool:
        """An open result excuses a failure only of the nodes that it reaches."""
        graph = piece.graph
        open_ = open_values(self.evaluator, graph, piece.trial, self.terms)
        read = {name for node in graph.nodes if open_.keys().isdisjoint(node.outputs) for name in node.reads}
        types = self.terms.analyzer.analyze(graph).types
        ends = (name for name in graph.producers if name not in open_ and name not in read)
        ports = tuple(filter(None, (declared(name, types[name], set()) for name in ends)))
        part = replace(graph.computing([port.name for port in ports]), outputs=ports, annotations=())
        if not ports or len(part.nodes) == len(graph.nodes):
            return False
        verdict = self.verdict(replace(piece, graph=part), hasty=hasty)
        return isinstance(verdict, Fault) and verdict.kind in ("abort", "hang", "failure")

    def _answer(self, request: _Request, excuse: Callable[[], None] = lambda: None) -> Answer:
        return answer(self._runtime, *request, self._names)

    def _call(self, request: _Request, hasty: bool) -> list[Any] | Declined | Fault:
        self.calls += 1
        patience, start = self._timeout, time.monotonic()
        if patience and hasty and self._slowest:
            patience = min(patience, max(patience * _HASTY_SHARE, self._slowest * _HASTY_ROOM))
        try:
            given = self._answer(request) if patience is None else self.sandbox.call(request, patience)
        except Died as death:
            words, _ = causes.of_output(death.last_words, ())
            said = f": {words}" if words else ""
            if death.how:
                return Fault("abort", f"it died ({death.how}){said}", death.how)
            return Fault("hang", f"it did not finish in {patience:g} s{said}", "hang")
        self._slowest = max(self._slowest, time.monotonic() - start)
        return Fault("failure", given.message, given.cause) if isinstance(given, Raised) else given


def is_costly(piece: Piece, analyzer: Analyzer) -> bool:
    return cost_of([flow_of(piece.graph, analyzer)], piece.trial.sizes).work > _COSTLY


@contextmanager
def stored(model: Model, folder: Path) -> Iterator[Stored]:
    """A large model goes through a file, since a message cannot pass 2 GB and is copied several times."""
    weights = (w for graph in model.graph.graphs() for w in (*graph.constants.values(), *graph.defaults.values()))
    if sum(weight.array.nbytes for weight in weights) <= _IN_MEMORY:
        yield to_proto(model).SerializeToString()
        return
    with tempfile.TemporaryDirectory(dir=folder) as home:
        yield write_model(model, Path(home, "model.onnx")).path
