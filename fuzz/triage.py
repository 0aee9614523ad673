"""Trying a target on one case in a sandbox, and turning what fails into a finding: reduced, and named by its cause."""

import hashlib
import re
import statistics
import time
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

import onnx

from graphcert.fuzz import causes, store
from graphcert.fuzz.anonymous import anonymous
from graphcert.fuzz.case import Case, Failure, Harvest, Subject
from graphcert.fuzz.coverage import Coverage
from graphcert.fuzz.reducer import reduced
from graphcert.fuzz.report import Report, Target, stopped
from graphcert.fuzz.repro.script import script
from graphcert.fuzz.runtimes.devices import DEVICES
from graphcert.fuzz.sandbox import Died, Sandbox
from graphcert.fuzz.targets.foreign import ForeignPass
from graphcert.fuzz.targets.properties import validity_problem
from graphcert.graph.errors import ModelError
from graphcert.graph.ir import Weight

_TIMED = 15
_REDUCING = 3
"""A failure is reduced for so many times the target's patience. Of a large fusion every part must be tried, in vain."""
_DECIDED = ("judged", "unchanged")


class Triage:
    """A new case goes through `examine` and `blamed`, and its failure through `grouped` and then `shrunk`."""

    def __init__(self, subject: Subject, target: Target) -> None:
        self._subject = subject
        self._target = target
        self._answers: dict[Hashable, Failure | None] = {}
        """For the failure at hand. The reducer comes back to the same graphs, and a program takes long to start."""
        self._deadline = 0.0
        self._times = deque[float](maxlen=_TIMED)
        self._sandbox = Sandbox[tuple[Case, bool], Report](lambda asked, excuse: target.examine(*asked, excuse))

    def close(self) -> None:
        self._sandbox.close()

    def replay(self, case: Case, harvest: Harvest) -> Report:
        """Try a given case with the full check, and add what became of it to the harvest."""
        report = self.examine(case, thorough=True)
        self._begin()
        fault = report.failure and self._unnamed(report.failure)
        passes = not fault and report.outcome in _DECIDED
        harvest.coverage.counts.update(replayed=1, passing=int(passes))
        if fault:
            harvest.coverage.add(Coverage(rules=dict(report.rules)))
            fault = self._polished(fault) if self._subject.reduces else self._scripted(fault)
            harvest.failures.append(fault)
        if case.label and (fault or passes):
            harvest.replays[case.label] = fault
        return report

    def blamed(self, report: Report) -> Failure | None:
        """The failure on a generated graph, unless that is not valid ONNX, and the target owes it nothing."""
        fault = report.failure
        return None if fault and validity_problem(onnx.load_model_from_string(fault.case.model)) else fault

    def examine(self, case: Case, *, thorough: bool, patience: float | None = None) -> Report:
        is_runtime = self._subject.role == "runtime" and self._subject.target not in DEVICES
        patience = patience or self._subject.patience * (
            1 if is_runtime or isinstance(self._target, ForeignPass) else 6
        )
        start = time.monotonic()
        try:
            report = self._sandbox.call((case, thorough), patience)
        except Died as death:
            who, limit = ("the checker", "") if death.excused else ("it", f" in {patience:g} s")
            message = f"{who} died ({death.how})" if death.how else f"{who} did not finish{limit}"
            said, gist = causes.of_output(death.last_words, causes.names_in(case.model))
            kind = "checker" if death.excused else "abort" if death.how else "hang"
            how = death.how.replace(" status", "")
            rules = self._target.rules if len(self._target.rules) == 1 else ()
            try:
                fault = stopped(case, kind, f"{message}: {said}" if said else message, how, gist if how else "", rules)
            except ModelError:  # One generated graph that we cannot read back must not end a campaign.
                return Report("undecided")
            return Report("undecided" if death.excused else "judged", fault)
        self._times.append(time.monotonic() - start)
        return report

    def like(self, first: Failure) -> Callable[[Case], Failure | None]:
        """Tells whether a case fails as `first` does. Each try at a hang costs its whole patience, so that is cut,
        but not below what the target usually takes: a program may be slow to start.
        """
        cut = max(self._subject.patience / 20, 4 * statistics.median(self._times or [0]))
        patience = min(self._subject.patience, cut) if first.kind == "hang" else None
        thorough = first.kind in ("rollback", "invalid", "range", "roundtrip", "checker") or (
            first.kind in ("hang", "abort") and not isinstance(self._target, ForeignPass)
        )

        names = causes.names_in(first.case.model)

        def symptom(fault: Failure) -> list[str]:
            """A word is left out of a stem while the graph has it as a name, and comes back when that is cut away."""
            family, *words = causes.stem(fault.signature).split()
            return [family, *(word for word in words if word not in names)]

        def fails(case: Case) -> Failure | None:
            inputs = case.inputs and tuple((name, Weight(x).digest) for name, x in case.inputs.items())
            asked = (
                hashlib.sha256(case.model).digest(),
                case.seed,
                case.order,
                inputs or None,
                thorough,
                patience is None,
            )
            if asked not in self._answers:
                self._answers[asked] = self.examine(case, thorough=thorough, patience=patience).failure
            fault = self._answers[asked]
            return fault if fault and symptom(fault) == symptom(first) else None

        return fails

    def grouped(self, fault: Failure, known: Mapping[str, int]) -> Failure:
        """Reduced until its signature is final, or is one of the `known`, which come with their least sizes."""
        self._begin()
        fault = self._unnamed(fault)
        if fault.signature in known:
            return self._scripted(fault) if fault.nodes < known[fault.signature] else fault
        small = reduced(fault, self.like(fault), self._subject.support, known, self._deadline)
        if small.kind == "hang":  # It was reduced with less patience, so it may only be slow.
            small = self.examine(small.case, thorough=True).failure or fault
        return small if small.nodes >= known.get(small.signature, small.nodes + 1) else self._scripted(small)

    def shrunk(self, first: Failure, shrinking: Sequence[Failure]) -> list[Failure]:
        """The reducer's result or Hypothesis's, whichever is smaller; both if Hypothesis slipped to another bug."""
        least = min(shrinking, key=lambda x: x.nodes)
        second = first if least is shrinking[0] else self.grouped(least, {})
        best = {x.signature: x for x in sorted([second, first], key=lambda x: -x.nodes)}
        return [self._polished(x) for x in best.values() if x.signature == first.signature or x.nodes < first.nodes]

    def _begin(self) -> None:
        """On another failure."""
        self._answers.clear()
        self._deadline = time.monotonic() + _REDUCING * self._subject.patience

    def _unnamed(self, fault: Failure) -> Failure:
        """If its symptom has a word that the model has as a name, only a try under other names shows whose that is.

        So too if the symptom has lost such a word, which its message has in quotes.
        """
        words = set(re.findall(r"[^\W_]+", causes.stem(fault.signature))[1:])
        words.update(re.findall(r"'([a-z]{3,})'", fault.message) if words else ())
        if fault.allow or words.isdisjoint(causes.names_in(fault.case.model)):
            return fault
        again = self.examine(anonymous(fault.case), thorough=False).failure
        return again if again and again.kind == fault.kind else fault

    def _polished(self, fault: Failure) -> Failure:
        """As small as it gets, and confirmed by the full check, which also makes its inputs small."""
        small = reduced(fault, self.like(fault), self._subject.support, (), self._deadline)
        if small is not fault or small.kind != "hang":
            confirmed = self.examine(small.case, thorough=True).failure
            is_confirmed = confirmed and confirmed.signature == small.signature
            small = confirmed if confirmed and is_confirmed else fault if small.kind == "hang" else small
        return self._scripted(small)

    def _scripted(self, fault: Failure) -> Failure:
        """The model is ONNX text if that keeps the fault, which may lie in the way that a tensor is stored."""
        case, textual = fault.case, store.parsed(fault.case.model)
        as_text = textual is not None and store.from_text(case.model) == case.model
        if textual is not None and as_text and textual.SerializeToString() != case.model:
            as_text = self.like(fault)(replace(case, model=textual.SerializeToString())) is not None
        return replace(fault, script=script(fault, self._subject, self._target.call, as_text=as_text))
