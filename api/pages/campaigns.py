"""The pages of `fuzz`, `reduce` and `certify`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import onnx

from graphcert.fuzz.ledger import Group
from graphcert.graph.errors import GraphcertError
from graphcert.graph.excerpt import Change
from graphcert.graph.ir import Graph
from graphcert.graph.read import read_model
from graphcert.pages.arrays import array_rows
from graphcert.pages.frame import render, tone_of
from graphcert.results.certification import Campaigns, Certification, standings
from graphcert.results.findings import Findings, absent, failure_line, worst_first
from graphcert.results.invocation import Invocation
from graphcert.verify.models.excerpts import difference


@dataclass(frozen=True)
class Exhibit:
    """One failure. `missing` says why its change has no `after`."""

    line: str
    key: str
    rules: Sequence[str]
    replay: str
    change: Change
    missing: str
    inputs: Sequence[tuple[str, str, str, str]]


def page(result: Findings | Certification, invocation: Invocation) -> str:
    """The totals of the campaigns, a drawing of each failure, and the standing of each rule."""
    outcomes = result.outcomes if isinstance(result, Certification) else [(result.target, result.outcome)]
    return render(
        "campaign",
        tone_of(result.exit_code, "tested"),
        invocation,
        verdict=result.verdict,
        caveats=list(_caveats(outcomes)),
        seed=result.seed,
        absent=dict(zip(("fixed", "not seen"), absent([outcome for _, outcome in outcomes]))),
        outcomes=outcomes,
        counts=sum((outcome.coverage.counts for _, outcome in outcomes), Counter[str]()),
        standings=sorted(standings(outcomes), key=lambda s: ("failed", "unchecked", "tested").index(s.evidence)),
        exhibits=list(map(_exhibit, worst_first(outcome for _, outcome in outcomes))),
    )


def _caveats(outcomes: Campaigns) -> Iterator[str]:
    for target, outcome in outcomes:
        if outcome.interrupted:
            yield f"{target}: the search was interrupted"
        if undecided := outcome.coverage.counts["undecided"]:
            yield f"{target}: {undecided:,} of its results could not be judged"
        rules = outcome.coverage.rules
        idle = sum(not tally.fired for tally in rules.values())
        if idle and outcome.coverage.counts["graphs"]:
            caveat = f"{idle} of {len(rules)} rules never fired" if len(rules) > 1 else "it changed no graph"
            yield f"{target}: {caveat}"


def _exhibit(group: Group) -> Exhibit:
    failure = group.failure
    before, _ = _graph(failure.case.model)
    after, missing = _graph(failure.after)
    return Exhibit(
        line=failure_line(group),
        key=failure.key,
        rules=failure.rules,
        replay=group.replay,
        change=difference(before, after),
        missing=missing,
        inputs=list(array_rows(failure.case.inputs)),
    )


def _graph(model: bytes | None) -> tuple[Graph | None, str]:
    """The graph of a serialized model, or why there is none."""
    if model is None:
        return None, "The target gave no model."
    try:
        return read_model(onnx.load_model_from_string(model)).graph, ""
    except GraphcertError as error:
        return None, f"The target's model cannot be read: {error}"
