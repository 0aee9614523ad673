"""`fuzz` and `reduce`: setting a campaign up, and running it."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from graphcert.arguments import checked_seed
from graphcert.fuzz import campaign, store
from graphcert.fuzz.campaign import CampaignResult
from graphcert.fuzz.case import Case, Subject
from graphcert.fuzz.support import Support
from graphcert.graph.arrays import flattened
from graphcert.graph.domain import Domain
from graphcert.graph.errors import InputError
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

    def run(self, subject: Subject, *, save: bool = True, **limits: Any) -> CampaignResult:
        """Run one campaign, within the `limits` that `campaign.run` takes."""

        def show(outcome: CampaignResult) -> None:
            counts = f"{outcome.coverage.counts['graphs']:,} graphs, {counted(len(outcome.groups), 'failure')}"
            ending = "; finishing what is running, Ctrl-C again to drop it" if outcome.interrupted else ""
            self.progress(f"{subject.target}: {outcome.seconds:.0f} s, {counts}{ending}")

        with campaign.pool(self.jobs, self.scheduler) as workers:
            return campaign.run(workers, subject, self.out if save else None, seed=self.seed, progress=show, **limits)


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
    return Findings(subject, setup.seed, setup.run(subject, cases=cases, **limits(seconds, graphs)))


def replay(target: str, folders: Sequence[Path], setup: Setup) -> Findings:
    """Try a target on saved cases. They are not reduced further, and nothing is written."""
    subject = replace(setup.subject(target), reduces=False)
    cases = {folder: store.load(folder) for folder in folders}
    outcome = setup.run(subject, save=False, cases=list(cases.values()), graphs=0)
    homes = {case.model: folder for folder, case in cases.items()}
    groups = {name: replace(group, folder=homes[group.failure.case.model]) for name, group in outcome.groups.items()}
    return Findings(subject, setup.seed, replace(outcome, groups=groups))


def reduce(target: str, model: Path, inputs: Path | None, setup: Setup) -> Findings:
    """Cut a model down to the few nodes that a target gets wrong."""
    subject = setup.subject(target)
    source = read_model(model)
    given = flattened(fitted(source.graph, inputs, Domain())[0]) if inputs else None
    case = Case(to_proto(source).SerializeToString(), setup.seed, (), given)
    return Findings(subject, setup.seed, setup.run(subject, cases=[case], graphs=0))
