"""The failures of a campaign, in groups of one cause each."""

import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

from graphcert.fuzz import causes, store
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
    The signatures that have `joined` another group have none of their own.
    """

    groups: dict[str, Group] = field(default_factory=dict)
    known: dict[str, Group] = field(default_factory=dict)
    replays: dict[str, Failure | None] = field(default_factory=dict)
    target: str = ""
    fixed: list[str] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)
    joined: set[str] = field(default_factory=set)

    @property
    def blames_target(self) -> bool:
        """Whether a new failure is the target's, and not the death of graphcert's own checker."""
        return any(group.failure.kind != "checker" for group in self.groups.values())

    def least_sizes(self) -> dict[str, int]:
        sizes = {signature: group.failure.nodes for signature, group in (self.known | self.groups).items()}
        return dict.fromkeys(self.joined, 0) | sizes

    def enter(self, harvest: Harvest, subject: Subject, out: Path | None) -> None:
        """Count the failures of a batch, and save under `out` each that is the best of its group.

        A wrong rewrite gives other results on some graphs, and a model that does not run on others. The second kind
        joins the first, but never the reverse, since a silent fault is news to one who knows only of a loud one.
        """
        self.replays |= harvest.replays
        for failure in harvest.failures:
            silent = causes.if_silent(failure.signature)
            is_met = silent in self.groups or causes.key_of(silent) in subject.known
            if silent != failure.signature and is_met and failure.key not in subject.known:
                self.joined.add(failure.signature)
                failure = replace(failure, signature=silent)
            groups = self.known if failure.key in subject.known else self.groups
            group = groups.get(failure.signature)
            if group is None or (failure.script and _rank(failure) < _rank(group.failure)):
                folder = store.save(failure, subject, out) if out else Path()
                group = groups[failure.signature] = Group(failure, subject, folder, group.count if group else 0)
            group.count += 1
            for loud in [name for name in self.groups if name != silent == causes.if_silent(name) == failure.signature]:
                self.joined.add(loud)
                joining = self.groups.pop(loud)
                group.count += joining.count
                if out:
                    shutil.rmtree(joining.folder, ignore_errors=True)


def _rank(failure: Failure) -> tuple[bool, int]:
    """The least stands for its group: a silent failure before a loud one, and then a small one."""
    return failure.kind in ("failure", "interface"), failure.nodes
