"""The failures of a campaign, in groups of one cause each."""

from dataclasses import dataclass, field
from pathlib import Path

from graphcert.fuzz import store
from graphcert.fuzz.case import Failure, Harvest, Subject


@dataclass
class Group:
    """Failures with one signature: the smallest, and how many there were."""

    failure: Failure
    subject: Subject
    folder: Path
    count: int = 0

    @property
    def is_known(self) -> bool:
        return self.failure.key in self.subject.known

    @property
    def replay(self) -> str:
        return store.replay_line(self.subject, self.folder)


@dataclass
class Ledger:
    """`groups` are the new findings and `known` those that `--known` lists, both by signature.

    Of the listed findings that were not met, the `fixed` have a case that now passes, and the others are `unseen`.
    """

    groups: dict[str, Group] = field(default_factory=dict)
    known: dict[str, Group] = field(default_factory=dict)
    replays: dict[str, Failure | None] = field(default_factory=dict)
    target: str = ""
    fixed: list[str] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)

    @property
    def blames_target(self) -> bool:
        """Whether a new failure is the target's, and not the death of graphcert's own checker."""
        return any(group.failure.kind != "checker" for group in self.groups.values())

    def least_sizes(self) -> dict[str, int]:
        return {signature: group.failure.nodes for signature, group in (self.known | self.groups).items()}

    def enter(self, harvest: Harvest, subject: Subject, out: Path | None) -> None:
        """Count the failures of a batch, and save under `out` each that is the smallest of its group."""
        self.replays |= harvest.replays
        for failure in harvest.failures:
            groups = self.known if failure.key in subject.known else self.groups
            group = groups.get(failure.signature)
            if group is None or failure.nodes < group.failure.nodes:
                folder = store.save(failure, subject, out) if out else Path()
                group = groups[failure.signature] = Group(failure, subject, folder, group.count if group else 0)
            group.count += 1
