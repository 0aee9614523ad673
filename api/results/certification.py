"""What `certify` says of each rule. docs/certify.md describes its JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from graphcert.fuzz.campaign import CampaignResult
from graphcert.fuzz.coverage import Reach, Tally
from graphcert.fuzz.known import FORMAT
from graphcert.fuzz.ledger import Group
from graphcert.results.covered import covered_json, facet_rows, forms_line
from graphcert.results.findings import INTERRUPTED, failure_json, findings_json, findings_lines
from graphcert.results.wording import columns, counted

Campaigns: TypeAlias = Sequence[tuple[str, CampaignResult]]
"""Each target, with the outcome of its campaign."""

_MIN_TRIALS = 3
_MOST_UNDECIDED = 0.25
"""Of the graphs on which a rule fired. Some are bound to be, since variations hold infinities and dead branches."""
_ROWS_IN_FULL = 40
"""Beyond so many rows of facets, the terminal lists only those that were never offered."""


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

    @property
    def is_open(self) -> bool:
        """Whether more evidence is needed. A known finding may be all that a rule does, but excuses no hole."""
        if self.failures:
            return bool(self.tally.unrun or self.tally.having(Reach.MISSED))
        return self.evidence != "tested"

    @property
    def forms(self) -> str:
        line = forms_line(self.tally)
        return f"besides, {line}" if line and self.failures else line

    @property
    def facets(self) -> list[tuple[str, str, str]]:
        return list(facet_rows(self.tally))

    def to_json(self) -> dict[str, Any]:
        """Its entry in the report for programs."""
        tally = self.tally
        return {
            "certified": self.evidence == "tested",
            "evidence": self.evidence,
            "fired": tally.fired,
            "trials": tally.trials,
            "unrun": tally.unrun,
            "undecided": tally.undecided,
            "doubt": self._doubt(tally.fired, tally.trials) or None,
            **covered_json(tally),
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
        return "unchecked" if self._doubt(self.tally.fired, trials) else "tested"

    def _doubt(self, fired: int, trials: int) -> str:
        """Why it is not tested, if nothing failed. Empty if it is."""
        tally = self.tally
        if not fired:
            return "never fired"
        if tally.unrun:
            return f"{counted(tally.unrun, 'result')} could not be run"
        if tally.idle == tally.fired:
            return "it only renamed nodes or dropped dead ones"
        if trials < _MIN_TRIALS:
            return "too few trials"
        if tally.undecided > _MOST_UNDECIDED * tally.graphs:
            return f"{tally.undecided:,} of {counted(tally.graphs, 'result')} undecided"
        missed = len(tally.having(Reach.MISSED))
        return f"{counted(missed, 'value')} never offered" if missed else ""

    def _in_words(self, evidence: str, fired: int, trials: int) -> str:
        if evidence == "failed":
            return "failed, as known" if all(group.is_known for group in self.failures) else "FAILED"
        return f"tested, {trials:,} trials" if evidence == "tested" else self._doubt(fired, trials)


def standings(outcomes: Campaigns) -> list[Standing]:
    """The standing of every rule that the campaigns tried."""
    return [standing for target, outcome in outcomes for standing in _standings(target, outcome)]


def _standings(target: str, outcome: CampaignResult) -> Iterator[Standing]:
    """A rule set that names its rules has a row of its own only for what it has done under no name."""
    rules = outcome.coverage.rules
    for name, tally in rules.items():
        failures = [group for group in (outcome.groups | outcome.known).values() if name in group.failure.rules]
        if name != target or len(rules) == 1 or failures or tally.fired > tally.idle:
            yield Standing(target, name, tally, failures)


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
        return 3 if failed_to_judge or any(standing.is_open for standing in self.standings) else 0

    def to_json(self) -> dict[str, Any]:
        """The report for programs."""
        return {
            "format": FORMAT,
            "seed": self.seed,
            "graphs": sum(outcome.coverage.counts["graphs"] for _, outcome in self.outcomes),
            "seconds": round(sum(outcome.seconds for _, outcome in self.outcomes), 2),
            "interrupted": self.interrupted,
            "certified": not self.exit_code and not self._uncertified,
            "rules": {standing.rule: standing.to_json() for standing in self.standings},
            **findings_json([outcome for _, outcome in self.outcomes]),
        }

    def summary(self) -> Iterator[str]:
        """The lines for a terminal."""
        rows = [(*standing.row(), standing.forms) for standing in self.standings]
        yield from columns([("rule", "fired", "meaning", "fp16 safety", "covered"), *rows])
        yield from self._facet_lines()
        yield from findings_lines([outcome for _, outcome in self.outcomes])
        missing = self._uncertified
        yield f"{self.verdict}; not {', '.join(missing)}" if missing else self.verdict

    def _facet_lines(self) -> Iterator[str]:
        """Of the rules without a new finding, since that may have cut the campaign short."""
        sound = [standing for standing in self.standings if all(x.is_known for x in standing.failures)]
        tables, tallies = {x.rule: x.facets for x in sound}, {x.rule: x.tally for x in sound}
        if sum(map(len, tables.values())) > _ROWS_IN_FULL:
            tables = {x.rule: list(facet_rows(x.tally, [Reach.MISSED]))[:_ROWS_IN_FULL] for x in sound}
            yield "--json and --html list the ranks, types and attributes that each rule rewrote or declined"
        for rule, rows in tables.items():
            tally = tallies[rule]
            pairs = f" {tally.pairs_offered:,} of {tally.pairs:,} pairs of these values were offered" * bool(
                tally.pairs
            )
            yield from [f"{rule}:{pairs}", *columns(rows)] if rows else ()
        if any(x.tally.having(Reach.MISSED) for x in sound):
            yield "to offer the rest, search for longer, or narrow the claim with --ops, --dtypes or --opsets"

    @property
    def _uncertified(self) -> list[str]:
        return [standing.rule for standing in self.standings if standing.evidence != "tested"]
