"""`certify`: gathering the evidence for each rule, in campaigns of the fuzzer."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from graphcert.commands.fuzz import Setup, limits
from graphcert.fuzz import store
from graphcert.fuzz.campaign import CampaignResult
from graphcert.fuzz.case import OWN, Subject
from graphcert.fuzz.targets import peers
from graphcert.results.certification import Certification

_THOROUGH = 6
_CLOSING = 0.12
_OVERTIME = 540
"""With no limit given, it goes on past its minute for up to so long, until everything has been offered."""


def certify(names: Sequence[str], seconds: float | None, graphs: int | None, setup: Setup) -> Certification:
    """The evidence for the named passes, rules and functions, or without any names for all of our rules.

    Our own passes and rules share one campaign. Each function gets one of its own, which ends if its one rule fails.
    """
    subjects = _subjects(names, setup)
    cases = list(map(store.load, store.saved(setup.out)))
    overtime = _OVERTIME if seconds is None and graphs is None else 0
    outcomes: list[tuple[str, CampaignResult]] = []
    for subject in subjects:
        ends: dict[str, Any] = {**limits(seconds, graphs), "closing": _CLOSING, "overtime": overtime}
        outcome = setup.run(
            replace(subject, proves=True), cases=cases, corpus=setup.seeds, until_failure=subject.target != OWN, **ends
        )
        outcomes.append((subject.target, outcome))
        if outcome.interrupted:
            return Certification(setup.seed, outcomes, interrupted=True)
    return Certification(setup.seed, outcomes, interrupted=False)


def _subjects(names: Sequence[str], setup: Setup) -> list[Subject]:
    """What each campaign is to try. A name may hold several, joined by commas."""
    if setup.role == "command":
        return list(map(setup.subject, names))
    parts = (part.strip() for name in names for part in name.split(","))
    listed = list(dict.fromkeys(filter(None, parts)))
    foreign = [name for name in listed if ":" in name or name in peers.NAMES]
    own = tuple(name for name in listed if name not in foreign)
    subjects = list(map(setup.subject, foreign))
    if own or not listed:
        only = own if own and OWN not in own else None
        subjects.insert(0, replace(setup.subject(OWN), only=only, thorough=_THOROUGH))
    return subjects
