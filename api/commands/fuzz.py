"""`fuzz` and `reduce`: setting a campaign up, and running it."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from graphcert.arguments import checked_seed
from graphcert.fuzz import campaign, store
from graphcert.fuzz.campaign import CampaignResult
from graphcert.fuzz.case import Case, Subject
from graphcert.fuzz.known import Known, read_known
from graphcert.fuzz.support import Support
from graphcert.graph.arrays import flattened
from graphcert.graph.domain import Domain
from graphcert.graph.errors import GraphcertError, InputError
from graphcert.graph.read import read_model
from graphcert.graph.write import to_proto
from graphcert.results.findings import Findings
from graphcert.results.wording import counted
from graphcert.verify.inputs.feeds import fitted

_SECONDS = 60


@dataclass(frozen=True)
class Setup:
    """What all campaigns of one command share. Making one raises `InputError` if no campaign could run with it.

    Failures are saved under `out`. A target that takes more than `patience` seconds on one graph has hung.
    `role` is the flag that named the target, and `allowed` are the changes that it makes on purpose. Seeds are cut out
    of the `corpus`. `known` is a file of findings that do not fail the run.
    """

    jobs: int | None
    scheduler: str | None
    out: Path
    patience: float
    seed: int
    progress: Callable[[str], None]
    role: Literal["target", "runtime", "command"] = "target"
    allowed: frozenset[str] = frozenset()
    support: Support = field(default_factory=Support)
    corpus: Sequence[Path] = ()
    known: Path | None = None

    def __post_init__(self) -> None:
        checked_seed(self.seed)
        if not hasattr(os, "fork"):
            raise InputError("fuzzing runs each graph in a forked process, which this system lacks; use Linux or WSL")
        if not 0 < self.patience < 1e6:
            raise InputError(f"the timeout must be a positive number of seconds, not {self.patience:g}")
        nearest = next(path for path in (self.out, *self.out.absolute().parents) if os.path.lexists(path))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"cannot write {self.out}: {nearest} is not a folder that can be written to")

    @cached_property
    def seeds(self) -> list[bytes]:
        """The models of the corpus, cut down to a size that a campaign can afford."""
        if not self.corpus:
            return []
        from graphcert.fuzz.seeds.corpus import corpus_seeds  # It needs much that no other campaign's director does.

        self.progress("reading the corpus")
        return corpus_seeds(self.corpus)

    def subject(self, target: str) -> Subject:
        """The named target, as the workers are to load it."""
        return Subject(
            target.strip(),
            folder=os.getcwd(),
            patience=self.patience,
            role=self.role,
            allowed=self.allowed,
            support=self.support,
        )

    def run(self, subject: Subject, *, save: bool = True, cases: Sequence[Case] = (), **limits: Any) -> CampaignResult:
        """Run one campaign, within the `limits` that `campaign.run` takes.

        The cases of the known findings are tried ahead of it, to learn which are fixed and what the others are called.
        """
        listed = [finding for finding in self._known if finding.target in (None, subject.target)]
        theirs = [replace(finding.case, label=finding.name) for finding in listed if finding.case]
        subject = replace(subject, known=frozenset(key for finding in listed for key in finding.keys))
        recalled = self._campaign(subject, None, cases=theirs, graphs=0) if theirs else CampaignResult()
        faults = {name: fault for name, fault in recalled.replays.items() if fault}
        keys = {finding.name: set(finding.keys) for finding in listed}
        for finding in listed:
            if finding.name in faults and finding.is_still(faults[finding.name]):
                keys[finding.name].add(faults[finding.name].key)
        subject = replace(subject, known=frozenset[str]().union(*keys.values()))
        models = {case.model for case in cases}
        again = [replace(fault.case, label="") for fault in faults.values() if save and fault.case.model not in models]
        if recalled.interrupted:
            cases, limits = (), {"graphs": 0}
        outcome = self._campaign(subject, self.out if save else None, cases=[*cases, *again], **limits)
        for folder, fault in outcome.replays.items():
            if fault:
                with suppress(GraphcertError):  # A saved case may lie where nothing can be written.
                    store.add_script(Path(folder), fault)
        met = {group.failure.key for group in outcome.known.values()}
        absent = [name for name, own in keys.items() if met.isdisjoint(own)]
        fixed = [name for name in absent if name in recalled.replays and name not in faults]
        unseen = [name for name in absent if name not in fixed]
        interrupted = outcome.interrupted or recalled.interrupted
        return replace(outcome, interrupted=interrupted, target=subject.target, fixed=fixed, unseen=unseen)

    @cached_property
    def _known(self) -> list[Known]:
        return read_known(self.known, self.out) if self.known else []

    def _campaign(self, subject: Subject, out: Path | None, **limits: Any) -> CampaignResult:
        def show(outcome: CampaignResult) -> None:
            counts = f"{outcome.coverage.counts['graphs']:,} graphs, {counted(len(outcome.groups), 'failure')}"
            ending = "; finishing what is running, Ctrl-C again to drop it" if outcome.interrupted else ""
            self.progress(f"{subject.target}: {outcome.seconds:.0f} s, {counts}{ending}")

        with campaign.pool(self.jobs, self.scheduler) as workers:
            return campaign.run(workers, subject, out, seed=self.seed, progress=show, **limits)


def limits(seconds: float | None, graphs: int | None) -> dict[str, Any]:
    """When a search is to end. It gets a minute if neither limit is given."""
    if seconds is not None and not seconds >= 0:
        raise InputError(f"--seconds must be 0 or more, not {seconds:g}")
    otherwise = _SECONDS if graphs is None else math.inf
    return {"seconds": otherwise if seconds is None else seconds, "graphs": math.inf if graphs is None else graphs}


def fuzz(target: str, seconds: float | None, graphs: int | None, setup: Setup) -> Findings:
    """Try a target on random graphs, after the cases that are saved under `setup.out`."""
    subject = setup.subject(target)
    cases = list(map(store.load, store.saved(setup.out)))
    return Findings(subject, setup.seed, setup.run(subject, cases=cases, corpus=setup.seeds, **limits(seconds, graphs)))


def replay(target: str, folders: Sequence[Path], setup: Setup) -> Findings:
    """Try a target on saved cases. They are not reduced further, and only a missing script is written."""
    subject = replace(setup.subject(target), reduces=False)
    outcome = setup.run(subject, save=False, cases=list(map(store.load, folders)), graphs=0)
    for group in (outcome.groups | outcome.known).values():
        group.folder = Path(group.failure.case.label)
    return Findings(subject, setup.seed, outcome)


def reduce(target: str, model: Path, inputs: Path | None, setup: Setup) -> Findings:
    """Cut a model down to the few nodes that a target gets wrong."""
    subject = setup.subject(target)
    source = read_model(model)
    given = flattened(fitted(source.graph, inputs, Domain())[0]) if inputs else None
    case = Case(to_proto(source).SerializeToString(), setup.seed, (), given)
    return Findings(subject, setup.seed, setup.run(subject, cases=[case], graphs=0))
