"""Judging the model that somebody else's optimizer made of a case."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import onnx

from graphcert.fuzz import causes
from graphcert.fuzz.case import Case, Failure, Subject
from graphcert.fuzz.coverage import Proved, Tally
from graphcert.fuzz.report import Replaced, Report, failure
from graphcert.fuzz.targets import changes, intended, last_bits
from graphcert.fuzz.targets.probe import Bench, Probe
from graphcert.fuzz.targets.properties import validity_problem
from graphcert.fuzz.targets.tallies import form_of, proved_of, replaced_nodes, tally_of
from graphcert.fuzz.variation.sketch import key_of
from graphcert.graph.domain import Domain, input_symbols, with_sizes
from graphcert.graph.dtypes import DType
from graphcert.graph.errors import GraphcertError, InputError, ModelError
from graphcert.graph.ir import Flaw, Graph, Model, Node
from graphcert.graph.read import read_model
from graphcert.graph.types import tensor_type
from graphcert.graph.window import Finding
from graphcert.interp.values import Mode
from graphcert.ops.disputes import disputes
from graphcert.ops.insides import all_types
from graphcert.ops.kinds import IDENTITY
from graphcert.verify import hashing, pairing
from graphcert.verify.differences import flat
from graphcert.verify.evaluation import Trial
from graphcert.verify.files.interface import tied_dims
from graphcert.verify.files.replacement import as_replacement
from graphcert.verify.inputs.feeds import fitted
from graphcert.verify.judge.judge import MovedStep
from graphcert.verify.judge.noise import new_floats
from graphcert.verify.models.comparison import compare, proved_parts
from graphcert.verify.models.outcome import SearchOptions
from graphcert.verify.search.regions import rewritten

_EFFORT = 0.3
_EXTRA_TRIALS = 4
_SILENT = ("value", "shape")
_AT_ANY_OP = ("one definition", "node names", "default")
"""Names clash by the way in which a tool makes them up, and a default is lost by the way in which it folds."""
_NUMERIC = ("value", "overflow", "accuracy")
_RETYPED = ("output type", "declared types")
"""How a value of a wrong type shows if no node reads it. It is the same fault as where one does."""
_EXPLAINED = {"widen": "it computes in a wider type", "defaults": "it takes a default for a constant"}


class _Compared(NamedTuple):
    """`finding` is the first difference, if there is one. `word` is that of the intended change which explains it.

    The `trials` are the quick ones. With a search there were `more`.
    """

    trials: Sequence[frozenset[str]] = ()
    finding: Finding | None = None
    trial: Trial | None = None
    unrun: bool = False
    word: str = ""
    more: int = 0


class Rewritten:
    """A result can have several faults, and is reported for the worst, so that a known one hides no other.

    `named` are the rules that the optimizer says have fired.
    """

    def __init__(
        self, bench: Bench, subject: Subject, case: Case, result: onnx.ModelProto, named: Sequence[str]
    ) -> None:
        self._bench = bench
        self._subject = subject
        self._case = case
        self._result = result
        self._named = named
        self._rules = named or [subject.target]
        self._given = onnx.load_model_from_string(case.model)
        self._original = read_model(self._given)

    def replaced(self) -> Replaced:
        """Nothing, if the result cannot be read."""
        with suppress(ModelError):
            return dict.fromkeys(self._rules if self._replaced else (), frozenset(map(key_of, self._replaced)))
        return {}

    def judged(self, thorough: bool) -> Report:
        try:
            model = self._model
        except ModelError as error:
            message = f"it is not a valid model: {error}"
            place = changes.place_in_files(self._given, self._result)
            symptom = self._gist(str(error))
            # onnx's checker names the op at fault. We name the one that lacks an operand, which could be any.
            is_checkers = symptom.startswith("not valid ONNX")
            symptom = causes.of_misfit(str(error)) or symptom
            place, symptom = ("", symptom) if is_checkers else (place, " ".join(symptom.split()[:2]))
            return self._refused(self._failed("failure", message, place, symptom))
        pair = self._aligned
        flaw = as_replacement(pair.before, pair.after, Domain(), analyzer=self._bench.analyzer).flaw
        flawed = self._flawed(flaw) if flaw and not flaw.is_legal else None
        if (
            flaw
            and flawed
            and flaw.node
            and changes.of_disputed_shape(self._changed[0], self._before, self._bench.analyzer)
        ):
            return Report("undecided")
        if flaw and flawed and (flaw.kind == "interface" or (flaw.node and flaw.rule != "declared shapes")):
            return self._refused(flawed)  # There is nothing to run.
        source, before, after = self._original.graph, self._before, self._after
        tied = any(True for _ in tied_dims(before, after))
        defaults = all(weight.digest == after.defaults[name].digest for name, weight in before.defaults.items())
        is_same = not (any(self._changed) or tied) and defaults and hashing.same_outputs(before, after)
        if is_same and not (flawed or pair.changes) and changes.as_spelled(source) == changes.as_spelled(model.graph):
            return Report("unchanged")
        try:
            proves = self._subject.proves and self._replaced and not flaw
            is_spared = bool(thorough and proves and self._proved is Proved.ALL)
            compared = self._compared(searches=(thorough and not (is_same or flawed or is_spared)) or tied)
        except GraphcertError:
            if flawed is None:
                raise
            return self._refused(flawed)
        wrong = next(iter(sorted(self._faults(compared, flawed), key=self._is_minor)), None)
        unrun = compared.unrun or flaw is not None
        tally = replace(self._tally(compared), unrun=unrun and not wrong)
        if proves and tally.trials and not (wrong or unrun):
            tally.forms[self._form] = self._proved
        outcome = "judged" if wrong or (compared.trials and not unrun and not tally.undecided) else "undecided"
        tallies = dict.fromkeys(self._rules, tally)
        return Report(outcome, wrong, tallies, self.replaced(), len(self._rules) > 1, is_spared)

    def _tally(self, compared: _Compared) -> Tally:
        """A rule that has left all live nodes as they were has fired only if the optimizer says so."""
        if not self._replaced:
            return Tally(1, len(compared.trials), graphs=1) if self._named else Tally(1, idle=1)
        tally = tally_of(self._replaced, all_types(self._before, self._bench.analyzer), compared.trials)
        tally.trials += compared.more if tally.trials else 0
        return tally

    @cached_property
    def _proved(self) -> Proved:
        """Of this graph, and not of an earlier one with the same form: what stands around a rewrite may matter."""
        return proved_of(proved_parts(self._before, self._after, self._bench.analyzer))

    @cached_property
    def _replaced(self) -> list[Node]:
        return replaced_nodes(self._original.graph, self._model.graph)

    @cached_property
    def _form(self) -> bytes:
        source, new = self._original.graph, replaced_nodes(self._model.graph, self._original.graph)
        return form_of(self._replaced, new, source, all_types(source, self._bench.analyzer))

    def _faults(self, compared: _Compared, flawed: Failure | None) -> Iterator[Failure]:
        """Worst first."""
        finding, word = compared.finding, compared.word
        if finding and not word and (finding.kind in _SILENT or not flawed):
            place = last_bits.AS_IN_FLOAT32 if self._is_as_in_float32(finding, compared.trial) else self._place
            yield self._failed(finding.kind, finding.message, place, trial=compared.trial)
        if flawed:
            yield flawed
        elif (problem := validity_problem(self._result, full=False)) and not validity_problem(self._given, full=False):
            message = f"onnx's checker refuses its result: {problem}"
            yield self._failed("failure", message, "", f"checker {self._gist(problem)}")
        if finding and word and word not in self._subject.allowed:
            why = f": {_EXPLAINED[word]}" if word in _EXPLAINED else ""
            yield self._intended(word, finding.kind, finding.message + why, compared.trial)
        for word, message in self._aligned.changes.items():
            if word not in self._subject.allowed:
                yield self._intended(word, "interface", message)

    def _is_minor(self, fault: Failure) -> bool:
        """A place is final only in a reduced graph, so only a failure without one can be known by now."""
        return causes.BAR not in fault.signature and fault.key in self._subject.known

    @cached_property
    def _model(self) -> Model:
        return read_model(self._result)

    @cached_property
    def _aligned(self) -> intended.Aligned:
        return intended.aligned(self._original, self._model, self._subject.allowed)

    @cached_property
    def _before(self) -> Graph:
        graph = self._aligned.before.graph
        return with_sizes(pairing.plain(graph), {s.name: (1, s.high) for s in input_symbols(graph)})

    @cached_property
    def _after(self) -> Graph:
        """With its outputs and draws paired with those of the original."""
        after = pairing.plain(self._aligned.after.graph)
        return pairing.with_streams_of(self._before, pairing.in_order_of(self._before, after))

    @cached_property
    def _changed(self) -> tuple[list[Node], list[Node]]:
        """The nodes that went, and those that came."""
        after = pairing.plain(self._model.graph)
        return changes.only_in(self._before, after), changes.only_in(after, self._before)

    @cached_property
    def _old(self) -> list[Node]:
        """Those that went, or else those that have other operands."""
        return self._changed[0] or rewritten(self._before, pairing.plain(self._aligned.after.graph))

    @cached_property
    def _place(self) -> str:
        if not any(self._changed) and changes.retypes_a_constant(self._before, self._after):
            return "type of a constant"
        if changes.measures_a_rewrite(*self._changed, self._before):
            return "Shape of a rewritten value"
        return changes.place(self._old, self._changed[1])

    @cached_property
    def _probe(self) -> Probe:
        return self._probe_of(self._before, self._case)

    def _probe_of(self, graph: Graph, case: Case) -> Probe:
        """The case's inputs count as far as they fit a graph that has lost some, or has had its dims fixed."""
        if case.inputs is not None:
            frozen = self._original.graph.defaults.keys() - graph.defaults.keys()
            case = replace(case, inputs={name: x for name, x in case.inputs.items() if name not in frozen})
            try:
                fitted(graph, case.inputs or {}, Domain())
            except InputError:
                if "dims" not in self._aligned.changes:
                    raise
                case = replace(case, inputs=None)
        return Probe(self._bench, graph, case, extra=_EXTRA_TRIALS)

    def _compared(self, *, searches: bool) -> _Compared:
        """By a few trials, or by the whole search of `verify`, which also makes a counterexample small."""
        trials, quick, unrun = self._probe.difference(self._after)
        finding, trial = quick or (None, None)
        compared = _Compared(trials, unrun=unrun)
        # The quick trials go by one reading of a disputed form, and the search by both.
        in_doubt = finding is not None and self._is_disputed()
        if searches or in_doubt:
            options = SearchOptions(samples=[trial] if trial else [], seed=self._case.seed, effort=_EFFORT)
            result = compare(self._before, pairing.plain(self._aligned.after.graph), options)
            compared = compared._replace(more=result.evidence.trials)
            if result.finding and not self._is_float64_noise(result.finding, result.trial):
                finding, trial = result.finding, result.trial
            elif in_doubt:
                return _Compared(unrun=unrun)
        if finding and finding.kind in _NUMERIC and last_bits.folds_huge_weights(self._before, self._after):
            return _Compared(unrun=unrun)
        compared = compared._replace(finding=finding, trial=trial)
        if finding and finding.kind == "interface" and any(True for _ in tied_dims(self._before, self._after)):
            return compared._replace(word="dims")
        if finding and trial and finding.kind in _SILENT:
            witness = replace(self._case, inputs=trial.saved)
            for word, before, after in self._explanations(finding, trial):
                again = self._probe_of(before, witness).difference(after)
                if again.trials and not again.difference:
                    return compared._replace(
                        trials=[*trials, *again.trials], finding=finding if word else None, word=word
                    )
        return compared

    def _is_disputed(self) -> bool:
        types = all_types(self._before, self._bench.analyzer)
        return any(disputes(node, types) for node in self._before.all_nodes())

    def _is_float64_noise(self, finding: Finding, trial: Trial | None) -> bool:
        if trial is None or finding.kind not in ("value", "accuracy"):
            return False
        old, new = (self._bench.evaluator.evaluate(side, trial, Mode.STRICT) for side in (self._before, self._after))
        return last_bits.in_float64(finding, old, new)

    def _is_as_in_float32(self, finding: Finding, trial: Trial | None) -> bool:
        """A rewrite that only drops nodes has rounded nothing, however little it changes."""
        computes = any(node.kind != IDENTITY for node in self._changed[1]) or new_floats(self._after, self._before)
        if trial is None or finding.kind != "value" or not computes:
            return False
        runs = (self._bench.evaluator.evaluate(side, trial, Mode.STRICT) for side in (self._before, self._after))
        return last_bits.as_in_float32(*(flat(run.outputs) for run in runs))

    def _explanations(self, finding: Finding, trial: Trial) -> Iterator[tuple[str, Graph, Graph]]:
        """For each harmless or intended cause of other values: its word, and both graphs with it taken away."""
        before, after = self._before, self._after
        run = self._bench.evaluator.evaluate(before, trial, Mode.STRICT)
        if not isinstance(finding, MovedStep) and (folded := last_bits.with_folds_of(before, run, after)):
            before = folded
            yield "", before, after
        if not isinstance(finding, MovedStep) and (
            folded := last_bits.with_inner_folds_of(self._bench.evaluator, before, after)
        ):
            before = folded
            yield "", before, after
        if last_bits.in_a_window(self._bench.evaluator, self._before, after, trial):
            yield "", after, after
        old, new = (Counter(name for node in side.nodes for name in node.reads) for side in (before, after))
        if names := [name for name in before.defaults if new[name] < old[name]]:
            yield "defaults", intended.frozen(before, names), intended.frozen(after, names)
        was, now = (self._halves(side) for side in (before, after))
        if was and now <= was:
            yield "widen", intended.widened(before, self._original.opset), intended.widened(after, self._original.opset)

    def _halves(self, graph: Graph) -> set[DType | None]:
        types = self._bench.analyzer.analyze(graph).types.values()
        return {tensor_type(type_).dtype for type_ in types}.intersection(intended.HALVES)

    def _flawed(self, flaw: Flaw) -> Failure:
        """The node at which a flaw shows is often only the next one, so its op is not part of the symptom."""
        if flaw.rule in _RETYPED:
            return replace(self._failed(flaw.kind, flaw.message, self._place), signature=causes.broken(self._place))
        if flaw.rule == "declared shapes" and flaw.node and self._has_inferred(flaw.node):
            return self._failed(flaw.kind, flaw.message, flaw.node.kind, flaw.rule)
        symptom = flaw.rule if flaw.node is None else ""
        return self._failed(flaw.kind, flaw.message, "" if flaw.rule in _AT_ANY_OP else self._place, symptom)

    def _has_inferred(self, node: Node) -> bool:
        """Whether the target kept the node, and declares a result of it that the original did not declare."""
        source = self._original.graph
        declared = {port.name for port in (*source.annotations, *source.outputs)}
        return declared.isdisjoint(node.outputs) and all(node.form != new.form for new in self._changed[1])

    def _intended(self, word: str, kind: str, message: str, trial: Trial | None = None) -> Failure:
        message += f"; if that is meant, pass --allow {word}"
        return replace(self._failed(kind, message, "", word, trial), allow=(word,))

    def _failed(self, kind: str, message: str, place: str, symptom: str = "", trial: Trial | None = None) -> Failure:
        case, written = (
            replace(self._case, inputs=trial.saved) if trial else self._case,
            self._result.SerializeToString(),
        )
        graph = self._original.graph
        return failure(case, graph, kind, message, place, symptom=symptom, after=written, rules=self._rules)

    def _refused(self, fault: Failure) -> Report:
        return Report("judged", fault, {name: Tally(1) for name in self._rules}, self.replaced(), len(self._rules) > 1)

    def _gist(self, message: str) -> str:
        names = {*causes.names_in(self._case.model), *causes.names_in(self._result.SerializeToString())}
        return causes.gist(message.partition("==>")[0], names)
