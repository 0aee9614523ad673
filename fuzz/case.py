"""What the processes of a campaign exchange."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Literal

from graphcert.fuzz.causes import key_of
from graphcert.fuzz.support import Support
from graphcert.graph.dtypes import Array

OWN = "graphcert"
"""The target that is our own passes."""


@dataclass(frozen=True)
class Case:
    """A serialized model to try a target on. `inputs` are tried first, and `seed` decides the others.

    For our own passes, `order` names the passes to run once each; without it, all run until nothing changes.
    What becomes of a case with a `label` is reported under that.
    """

    model: bytes
    seed: int = 0
    order: tuple[str, ...] = ()
    inputs: Mapping[str, Array] | None = None
    label: str = ""


@dataclass(frozen=True)
class Failure:
    """Failures with one `signature` are taken to be one bug. Its first word is a family of kinds.

    `after` is what the target made, if anything, and `rules` are those that fired. A runtime's results are `actual`.
    With `fp16`, it is an overflow or a loss of accuracy in float16 or bfloat16. `allow` is what `--allow` would need.
    `script` is the source of its `repro.py`.
    """

    case: Case
    kind: str
    message: str
    signature: str
    nodes: int
    after: bytes | None = None
    rules: tuple[str, ...] = ()
    actual: Sequence[Array] | None = None
    fp16: bool = False
    allow: tuple[str, ...] = ()
    script: str = ""

    @property
    def key(self) -> str:
        """What users know it by, from one version of the target to the next."""
        return key_of(self.signature)


@dataclass
class Tally:
    """How often a rule fired, and the trials that those graphs then passed; the same for rewrites of fp16 values.

    `alone` of its rewrites were also checked on their own, and `proved` of those were proved. Range analysis showed
    that `fp16_proved` of them cannot overflow. On `unrun` graphs it gave a result that could not be run.
    """

    fired: int = 0
    trials: int = 0
    fp16_fired: int = 0
    fp16_trials: int = 0
    alone: int = 0
    proved: int = 0
    fp16_proved: int = 0
    unrun: int = 0

    def add(self, other: "Tally") -> None:
        for name in (member.name for member in fields(self)):
            setattr(self, name, getattr(self, name) + getattr(other, name))


@dataclass
class Coverage:
    """`counts` has the `graphs`, their `nodes`, and what became of them. `pairs` are ops that feed one another."""

    counts: Counter[str] = field(default_factory=Counter)
    rules: dict[str, Tally] = field(default_factory=dict)
    ops: Counter[str] = field(default_factory=Counter)
    pairs: Counter[tuple[str, str]] = field(default_factory=Counter)

    def add(self, other: "Coverage") -> None:
        self.counts.update(other.counts)
        self.ops.update(other.ops)
        self.pairs.update(other.pairs)
        for name, tally in other.rules.items():
            self.rules.setdefault(name, Tally()).add(tally)


@dataclass(frozen=True)
class Subject:
    """A target by name. `only` narrows our own passes, and `folder` is where a user's module is looked for.

    `role` is the flag that named it: it is an optimizer, a runtime, or a program that optimizes. `allowed` are the
    changes that it makes on purpose, and `known` the keys of the failures that do not count against it.
    One changed graph in every `thorough` gets the full check. The target may take `patience` seconds for a graph.
    """

    target: str = OWN
    only: tuple[str, ...] | None = None
    folder: str = ""
    thorough: int = 40
    patience: float = 10
    reduces: bool = True
    role: Literal["target", "runtime", "command"] = "target"
    allowed: frozenset[str] = frozenset()
    known: frozenset[str] = frozenset()
    support: Support = field(default_factory=Support)


@dataclass(frozen=True)
class Batch:
    """Try the `cases`, then up to `graphs` new ones, for at most `seconds`. `known` has each signature's least size."""

    campaign: str
    subject: Subject
    seed: int
    graphs: int
    seconds: float
    cases: Sequence[Case] = ()
    known: Mapping[str, int] = field(default_factory=dict)


@dataclass
class Harvest:
    """`replays` has the failure of each labelled case, or None if it passes. One that was not judged is left out."""

    coverage: Coverage = field(default_factory=Coverage)
    failures: list[Failure] = field(default_factory=list)
    replays: dict[str, Failure | None] = field(default_factory=dict)
