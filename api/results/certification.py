"""What `certify` says of each rule. docs/fuzz.md describes its JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from graphcert.fuzz.campaign import CampaignResult
from graphcert.fuzz.case import Tally
from graphcert.fuzz.known import FORMAT
from graphcert.fuzz.ledger import Group
from graphcert.results.findings import INTERRUPTED, failure_json, findings_json, findings_lines
from graphcert.results.wording import columns, counted

Campaigns: TypeAlias = Sequence[tuple[str, CampaignResult]]
"""Each target, with the outcome of its campaign."""

_MIN_TRIALS = 3


@dataclass(frozen=True)
class Standing:
    """The evidence for one rule: `failed`, `tested` or `unchecked`, as a whole, for its `meaning` and for `fp16`.

    A rule is at best `tested`: a proof covers the rewrite that it was made for, not all others.
    """

    target: str
    rule: str
    tally: Tally
    failures: Sequence[Group]

    @property
    def evidence(self) -> str:
        return self._evidence(bool(self.failures), self.tally.trials)

    @property
    def meaning(self) -> str:
        wrong = any(not group.failure.fp16 for group in self.failures)
        return self._evidence(wrong, self.tally.trials)

    @property
    def fp16(self) -> str:
        unsafe = any(group.failure.fp16 for group in self.failures)
        return self._evidence(unsafe, self.tally.fp16_trials)

    def to_json(self) -> dict[str, Any]:
        """Its entry in the report for programs."""
        tally = self.tally
        return {
            "certified": self.evidence == "tested",
            "evidence": self.evidence,
            "fired": tally.fired,
            "trials": tally.trials,
            "unrun": tally.unrun,
            "meaning": {"evidence": self.meaning, "trials": tally.trials, "alone": tally.alone, "proved": tally.proved},
            "fp16": {
                "evidence": self.fp16,
                "trials": tally.fp16_trials,
                "fired": tally.fp16_fired,
                "proved": tally.fp16_proved,
            },
            "failures": list(map(failure_json, self.failures)),
        }

    def row(self) -> tuple[str, str, str, str]:
        """Its cells in a table: the rule, how often it fired, and the evidence for its meaning and its fp16 safety."""
        tally = self.tally
        meaning = self._in_words(self.meaning, tally.fired, tally.trials)
        fp16 = self._in_words(self.fp16, tally.fp16_fired, tally.fp16_trials)
        if tally.fp16_proved:
            fp16 += f"; {tally.fp16_proved} rewrites proved"
        return self.rule, f"{tally.fired:,}", meaning, fp16

    def _evidence(self, failed: bool, trials: int) -> str:
        if failed:
            return "failed"
        return "tested" if trials >= _MIN_TRIALS and not self.tally.unrun else "unchecked"

    def _in_words(self, evidence: str, fired: int, trials: int) -> str:
        if evidence == "failed":
            return "FAILED"
        if evidence == "tested":
            return f"tested, {trials:,} trials"
        if not fired:
            return "never fired"
        return f"{counted(self.tally.unrun, 'result')} could not be run" if self.tally.unrun else "too few trials"


def standings(outcomes: Campaigns) -> list[Standing]:
    """The standing of every rule that the campaigns tried."""
    return [
        Standing(target, name, tally, [group for group in outcome.groups.values() if name in group.failure.rules])
        for target, outcome in outcomes
        for name, tally in outcome.coverage.rules.items()
    ]


@dataclass(frozen=True)
class Certification:
    """The `outcomes` of the campaigns that one `certify` ran. A rule is *certified* if its evidence is `tested`."""

    seed: int
    outcomes: Campaigns
    interrupted: bool

    @property
    def standings(self) -> list[Standing]:
        return standings(self.outcomes)

    @property
    def verdict(self) -> str:
        count = len(self.standings)
        verdict = f"{count - len(self._uncertified)} of {count} certified"
        return f"{verdict} when interrupted" if self.interrupted else verdict

    @property
    def exit_code(self) -> int:
        if any(outcome.blames_target for _, outcome in self.outcomes):
            return 1
        if self.interrupted:
            return INTERRUPTED
        failed_to_judge = any(outcome.groups for _, outcome in self.outcomes)
        return 3 if failed_to_judge or self._uncertified else 0

    def to_json(self) -> dict[str, Any]:
        """The report for programs."""
        return {
            "format": FORMAT,
            "seed": self.seed,
            "graphs": sum(outcome.coverage.counts["graphs"] for _, outcome in self.outcomes),
            "seconds": round(sum(outcome.seconds for _, outcome in self.outcomes), 2),
            "interrupted": self.interrupted,
            "certified": not self.exit_code,
            "rules": {standing.rule: standing.to_json() for standing in self.standings},
            **findings_json([outcome for _, outcome in self.outcomes]),
        }

    def summary(self) -> Iterator[str]:
        """The lines for a terminal."""
        rows = [standing.row() for standing in self.standings]
        yield from columns([("rule", "fired", "meaning", "fp16 safety"), *rows])
        yield from findings_lines([outcome for _, outcome in self.outcomes])
        missing = self._uncertified
        yield f"{self.verdict}; not {', '.join(missing)}" if missing else self.verdict

    @property
    def _uncertified(self) -> list[str]:
        return [standing.rule for standing in self.standings if standing.evidence != "tested"]
