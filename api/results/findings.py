"""What `fuzz` and `reduce` say of a campaign. docs/fuzz.md describes its JSON."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from graphcert.fuzz import store
from graphcert.fuzz.campaign import CampaignResult
from graphcert.fuzz.case import Subject
from graphcert.fuzz.known import FORMAT, packed
from graphcert.fuzz.ledger import Group, Ledger
from graphcert.fuzz.targets.proving import PROVER
from graphcert.results.wording import columns, counted

INTERRUPTED = 130
"""The exit code after Ctrl-C."""

_LISTED_RULES = 12
_WORST_FIRST = (
    *("value", "shape", "proof", "rollback", "analysis", "range"),
    *("failure", "invalid", "roundtrip"),
    *("abort", "crash", "hang"),
    *("interface", "overflow", "accuracy", "checker"),
)


@dataclass(frozen=True)
class Findings:
    """The `outcome` of one campaign against a `subject`."""

    subject: Subject
    seed: int
    outcome: CampaignResult

    @property
    def target(self) -> str:
        return self.subject.target

    @property
    def exit_code(self) -> int:
        counts = self.outcome.coverage.counts
        if self.outcome.blames_target:
            return 1
        if self.outcome.interrupted:
            return INTERRUPTED
        if self.outcome.groups:  # The failures are graphcert's own.
            return 3
        only_cases_were_tried = (counts["passing"] or self.outcome.known) and not counts["graphs"]
        return 0 if counts["judged"] or only_cases_were_tried else 3

    @property
    def verdict(self) -> str:
        coverage, failures = self.outcome.coverage, len(self.outcome.groups)
        conclusive = {
            0: "nothing new" if self.outcome.known else "nothing found",
            1: counted(failures, "failure"),
            INTERRUPTED: "interrupted",
        }
        if self.exit_code in conclusive:
            return conclusive[self.exit_code]
        if failures:
            return "inconclusive: graphcert failed to judge a result"
        if coverage.counts["graphs"] and not any(tally.fired for tally in coverage.rules.values()):
            return "inconclusive: it never fired"
        return "inconclusive: no result could be judged"

    def to_json(self) -> dict[str, Any]:
        """The report for programs."""
        coverage = self.outcome.coverage
        kinds = ("graphs", "nodes", "judged", "thorough", "unchanged", "undecided", "declined", "replayed")
        return {
            "format": FORMAT,
            "target": self.target,
            "role": self.subject.role,
            "allow": sorted(self.subject.allowed),
            "seed": self.seed,
            "seconds": round(self.outcome.seconds, 2),
            "interrupted": self.outcome.interrupted,
            **{name: coverage.counts[name] for name in kinds},
            "rules": {name: tally.fired for name, tally in coverage.rules.items()},
            "ops": dict(sorted(coverage.ops.items())),
            "op_pairs": {" ".join(pair): count for pair, count in sorted(coverage.pairs.items())},
            **findings_json([self.outcome]),
        }

    def summary(self) -> Iterator[str]:
        """The lines for a terminal."""
        outcome = self.outcome
        counts = outcome.coverage.counts
        if counts["replayed"]:
            yield f"{self.target}: {counts['passing']} of {counts['replayed']} given cases pass"
        if graphs := counts["graphs"]:
            rate = graphs / outcome.seconds
            pace = f"in {outcome.seconds:.0f} s ({rate:.{int(rate < 10)}f} a second)"
            yield f"{self.target}: {graphs:,} graphs of {counts['nodes'] / graphs:.1f} nodes {pace}"
            yield from columns(list(self._coverage_rows()))
        yield from findings_lines([outcome])
        if not outcome.blames_target:
            yield self.verdict

    def _coverage_rows(self) -> Iterator[tuple[str, str]]:
        coverage = self.outcome.coverage
        counts, rules = coverage.counts, coverage.rules
        kinds = ("judged", "unchanged", "undecided", "declined")
        yield "graphs", ", ".join(f"{counts[kind]:,} {kind}" for kind in kinds if counts[kind])
        yield "reached", f"{len(coverage.ops)} ops, {len(coverage.pairs):,} pairs of ops"
        if self.target == PROVER:
            yield from ((name, f"{tally.proved:,} of {tally.fired:,} proved") for name, tally in rules.items())
        elif len(rules) > 1:
            idle = [name for name, tally in rules.items() if not tally.fired]
            text = f"{len(rules) - len(idle)} of {len(rules)} fired"
            if idle:
                text += f"; not {', '.join(idle[:_LISTED_RULES])}"
            if len(idle) > _LISTED_RULES:
                text += ", ..."
            yield "rules", text


def worst_first(ledgers: Iterable[Ledger]) -> list[Group]:
    """The new findings, and then the known ones. Silent wrong results lead, and those of one kind go by their keys."""
    groups = [group for ledger in ledgers for group in (ledger.groups | ledger.known).values()]

    def rank(group: Group) -> tuple[bool, int, bool, str]:
        failure = group.failure
        return group.is_known, _WORST_FIRST.index(failure.kind), bool(failure.allow), failure.key

    return sorted(groups, key=rank)


def absent(ledgers: Sequence[Ledger]) -> tuple[list[str], list[str]]:
    """The keys of the known findings that no campaign met: those that are fixed, and those that were not seen."""
    lists = [{*ledger.fixed, *ledger.unseen} for ledger in ledgers]
    met = {group.failure.key for ledger in ledgers for group in ledger.known.values()}
    fixed = {key for ledger in ledgers for key in ledger.fixed} - met
    return sorted(fixed), sorted(set[str]().union(*lists) - met - fixed)


def findings_json(ledgers: Sequence[Ledger]) -> dict[str, Any]:
    """The part of a JSON report that lists the findings of its campaigns."""
    groups, (fixed, unseen) = worst_first(ledgers), absent(ledgers)
    return {
        "targets": [ledger.target for ledger in ledgers],
        "new": [group.failure.key for group in groups if not group.is_known],
        "known": [group.failure.key for group in groups if group.is_known],
        "fixed": fixed,
        "not_seen": unseen,
        "failures": [{**failure_json(group), "case": packed(group.failure.case)} for group in groups],
    }


def findings_lines(ledgers: Sequence[Ledger]) -> Iterator[str]:
    """The same for a terminal."""
    groups, (fixed, unseen) = worst_first(ledgers), absent(ledgers)
    for group in groups:
        yield failure_line(group)
        if not group.is_known:
            yield f"  replay: {group.replay}"
            yield f"  script: {group.folder / store.SCRIPT}"
        yield f"  key: {group.failure.key}"
    yield from (f"fixed: {key}" for key in fixed)
    yield from (f"not seen: {key}" for key in unseen)
    known = sum(group.is_known for group in groups)
    if known or fixed or unseen:
        yield f"{len(groups) - known} new, {known} known, {len(fixed)} fixed, {len(unseen)} not seen"


def failure_json(group: Group) -> dict[str, Any]:
    """A group of failures in a JSON report."""
    failure = group.failure
    return {
        "key": failure.key,
        "known": group.is_known,
        "target": group.subject.target,
        "dir": str(group.folder),
        "nodes": failure.nodes,
        "kind": failure.kind,
        "message": failure.message,
        "count": group.count,
        "allow": list(failure.allow),
    }


def failure_line(group: Group) -> str:
    """A group of failures in one line: its kind, its smallest case, and how often it was met."""
    failure = group.failure
    times = f", {group.count} times" if group.count > 1 else ""
    return f"{'known ' * group.is_known}{failure.kind} ({counted(failure.nodes, 'node')}{times}): {failure.message}"
