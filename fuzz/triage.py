"""Trying a target on one case in a sandbox, and turning what fails into a finding: reduced, and named by its cause."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import onnx

from graphcert.fuzz.case import Case, Coverage, Failure, Harvest, Subject
from graphcert.fuzz.reducer import reduced
from graphcert.fuzz.report import Report, Target, failure, model_of
from graphcert.fuzz.sandbox import Died, Sandbox
from graphcert.fuzz.targets.foreign import ForeignPass
from graphcert.fuzz.targets.properties import validity_problem

_KNOWN_AT_ONCE = ("crash", "interface")
_DECIDED = ("judged", "unchanged")
_SMALL = 4


class Triage:
    """A new case goes through `examine` and `blamed`, and its failure through `grouped` and then `shrunk`."""

    def __init__(self, subject: Subject, target: Target) -> None:
        self._subject = subject
        self._target = target
        self._sandbox = Sandbox[tuple[Case, bool], Report](lambda asked, excuse: target.examine(*asked, excuse))

    def close(self) -> None:
        self._sandbox.close()

    def replay(self, case: Case, harvest: Harvest) -> Report:
        """Try a given case with the full check, and add what became of it to the harvest."""
        report = self.examine(case, thorough=True)
        fault = report.failure
        passes = not fault and report.outcome in _DECIDED
        harvest.coverage.counts.update(replayed=1, passing=int(passes))
        if fault:
            harvest.coverage.add(Coverage(rules=dict(report.rules)))
            fault = self._polished(fault) if self._subject.reduces else fault
            harvest.failures.append(fault)
        if case.label and (fault or passes):
            harvest.replays[case.label] = fault
        return report

    def blamed(self, report: Report) -> Failure | None:
        """The failure on a generated graph, unless that is not valid ONNX, and the target owes it nothing."""
        fault = report.failure
        return None if fault and validity_problem(onnx.load_model_from_string(fault.case.model)) else fault

    def shrunk(self, first: Failure, shrinking: Sequence[Failure]) -> list[Failure]:
        """The reducer's result or Hypothesis's, whichever is smaller; both if Hypothesis slipped to another bug."""
        least = min(shrinking, key=lambda x: x.nodes)
        second = first if least is shrinking[0] else self.grouped(least, {})
        best = {x.signature: x for x in sorted([second, first], key=lambda x: -x.nodes)}
        kept = [x for x in best.values() if x.signature == first.signature or x.nodes < first.nodes]
        return [replace(self._polished(x), signature=x.signature) for x in kept]

    def examine(self, case: Case, *, thorough: bool, patience: float | None = None) -> Report:
        patience = patience or self._subject.patience * (1 if isinstance(self._target, ForeignPass) else 6)
        try:
            return self._sandbox.call((case, thorough), patience)
        except Died as death:
            who, limit = ("the checker", "") if death.excused else ("it", f" in {patience:g} s")
            message = f"{who} died ({death.how})" if death.how else f"{who} did not finish{limit}"
            if death.last_words:
                message += f": {death.last_words}"
            fate = "abort" if death.how else "hang"
            kind = "checker" if death.excused else fate
            rules = self._target.rules if len(self._target.rules) == 1 else ()
            fault = failure(case, model_of(case).graph, kind, message, rules=rules)
            return Report("undecided" if death.excused else "judged", fault)

    def like(self, first: Failure) -> Callable[[Case], Failure | None]:
        """Tells whether a case fails as `first` does. Each try at a hang costs its whole patience, so that is cut."""
        family = first.signature.split()[0]
        patience = self._subject.patience / 20 if first.kind == "hang" else None
        thorough = first.kind in ("rollback", "invalid", "range", "roundtrip", "checker") or (
            first.kind in ("hang", "abort") and not isinstance(self._target, ForeignPass)
        )

        def fails(case: Case) -> Failure | None:
            fault = self.examine(case, thorough=thorough, patience=patience).failure
            if fault is None or fault.signature == first.signature:
                return fault
            return fault if fault.signature.split()[0] == family and family not in _KNOWN_AT_ONCE else None

        return fails

    def grouped(self, fault: Failure, known: Mapping[str, int]) -> Failure:
        """Reduced just far enough to tell whether it is new."""
        if fault.signature in known and (fault.kind in _KNOWN_AT_ONCE or known[fault.signature] <= _SMALL):
            return fault
        small = reduced(fault, self.like(fault), polish=False)
        if small.kind == "hang":  # It was reduced with less patience, so it may only be slow.
            return self.examine(small.case, thorough=True).failure or fault
        return small

    def _polished(self, fault: Failure) -> Failure:
        """As small as it gets, and confirmed by the full check, which also makes its inputs small."""
        small = reduced(fault, self.like(fault))
        confirmed = self.examine(small.case, thorough=True).failure
        return confirmed or (fault if small.kind == "hang" else small)
