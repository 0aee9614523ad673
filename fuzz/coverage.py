"""What a campaign has covered: for each rule, which forms it rewrote, and with which values of each aspect."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, TypeVar

K = TypeVar("K")
V = TypeVar("V", bound=int)


class Facet(NamedTuple):
    """One value of one aspect of an op, as in `Facet("Conv", "group", "depthwise")`."""

    op: str
    aspect: str
    value: str


class Reach(IntEnum):
    """How far a rule was taken with a facet of an op that it rewrites. Each but the last is a *hole*."""

    MISSED = 0
    """It was never offered."""
    UNFIT = 1
    """No valid variation of the rule's seeds could be made with it."""
    DECLINED = 2
    """It was offered, and the rule left the node alone."""
    UNDECIDED = 3
    """Such a node was rewritten, but no trial counted."""
    REWRITTEN = 4


class Proved(IntEnum):
    """How much is proved of a form, for every size of its symbolic dims."""

    NOTHING = 0
    MEANING = 1
    ALL = 2


class Origin(NamedTuple):
    """All that another job needs to vary a pattern: its serialized model, its `order`, and its rewritten nodes."""

    model: bytes
    order: tuple[str, ...]
    keys: tuple[str, ...]


@dataclass
class Tally:
    """How often a rule fired, and the trials that those graphs then passed; the same for rewrites of fp16 values.

    `alone` of its rewrites were also checked on their own, and `proved` of those were proved. Range analysis showed
    that `fp16_proved` of them cannot overflow. It fired on so many `graphs`, of which no trial counted on `undecided`.
    On `unrun` it gave a result that could not be run. Those on which it only renamed or dropped dead nodes are `idle`.
    `forms` are the distinct rewrites, by digest. Its patterns have so many `pairs` of values that may be offered,
    and the `origins` are those patterns that facets were owed on.
    """

    fired: int = 0
    trials: int = 0
    fp16_fired: int = 0
    fp16_trials: int = 0
    alone: int = 0
    proved: int = 0
    fp16_proved: int = 0
    unrun: int = 0
    graphs: int = 0
    undecided: int = 0
    idle: int = 0
    pairs: int = 0
    pairs_offered: int = 0
    forms: dict[bytes, Proved] = field(default_factory=dict)
    facets: dict[Facet, Reach] = field(default_factory=dict)
    origins: dict[Origin, None] = field(default_factory=dict)

    @property
    def is_owed(self) -> bool:
        """Whether some facet has never been offered."""
        return Reach.MISSED in self.facets.values()

    def add(self, other: "Tally") -> None:
        for name, count in vars(other).items():
            if isinstance(count, int):
                setattr(self, name, getattr(self, name) + count)
        raise_to(self.forms, other.forms.items())
        raise_to(self.facets, other.facets.items())
        self.origins |= other.origins

    def having(self, reach: Reach) -> list[Facet]:
        return [facet for facet, own in self.facets.items() if own is reach]


def raise_to(table: dict[K, V], levels: Iterable[tuple[K, V]]) -> None:
    """Each key keeps the highest level that it has been given."""
    for key, level in levels:
        table[key] = max(level, table.get(key, level))


@dataclass
class Coverage:
    """`counts` has the `graphs`, their `nodes`, and what became of them. `pairs` are ops that feed one another.

    `seeds` are the names of the built-in seeds, and say whether each has been offered.
    """

    counts: Counter[str] = field(default_factory=Counter)
    rules: dict[str, Tally] = field(default_factory=dict)
    ops: Counter[str] = field(default_factory=Counter)
    pairs: Counter[tuple[str, str]] = field(default_factory=Counter)
    seeds: dict[str, bool] = field(default_factory=dict)

    def add(self, other: "Coverage") -> None:
        self.counts.update(other.counts)
        self.ops.update(other.ops)
        self.pairs.update(other.pairs)
        raise_to(self.seeds, other.seeds.items())
        for name, tally in other.rules.items():
            self.rules.setdefault(name, Tally()).add(tally)

    def offered(self) -> "Coverage":
        """What a job needs of the others: the seeds, the facets, and the patterns of rules that are owed any."""
        rules = {
            name: Tally(facets=dict(x.facets), origins=dict(x.origins) if x.is_owed else {})
            for name, x in self.rules.items()
        }
        return Coverage(rules=rules, seeds=dict(self.seeds))

    @property
    def is_complete(self) -> bool:
        """Whether every seed, and every facet of what was rewritten, has been offered."""
        return all(self.seeds.values()) and not any(x.is_owed for x in self.rules.values())
