"""What the processes of a campaign exchange."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from graphcert.fuzz.causes import key_of
from graphcert.fuzz.coverage import Coverage
from graphcert.fuzz.support import Support
from graphcert.graph.dtypes import Array

OWN = "graphcert"
"""The target that is our own passes."""


@dataclass(frozen=True)
class Case:
    """A serialized model to try a target on. `inputs` are tried first, and `seed` decides the others.

    For our own passes, `order` names the passes or rules to run once each; without it, all run until nothing changes.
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


@dataclass(frozen=True)
class Subject:
    """A target by name. `only` narrows our own passes, and `folder` is where a user's module is looked for.

    `role` is the flag that named it: it is an optimizer, a runtime, or a program that optimizes. `allowed` are the
    changes that it makes on purpose, and `known` the keys of the failures that do not count against it.
    One changed graph in every `thorough` gets the full check, and with `proves` each new form goes to the prover.
    The target may take `patience` seconds for a graph.
    """

    target: str = OWN
    only: tuple[str, ...] | None = None
    folder: str = ""
    thorough: int = 40
    proves: bool = False
    patience: float = 10
    reduces: bool = True
    role: Literal["target", "runtime", "command"] = "target"
    allowed: frozenset[str] = frozenset()
    known: frozenset[str] = frozenset()
    support: Support = field(default_factory=Support)


@dataclass(frozen=True)
class Batch:
    """Try the `cases`, then up to `graphs` new ones, for at most `seconds`. `known` has each signature's least size.

    Seeds are cut out of the models of the `corpus`. What is `covered` need not be offered again. A `closing` batch
    looks for no new patterns, so that the campaign does not end with facets still owed.
    """

    campaign: str
    subject: Subject
    seed: int
    graphs: int
    seconds: float
    cases: Sequence[Case] = ()
    known: Mapping[str, int] = field(default_factory=dict)
    corpus: Sequence[bytes] = ()
    covered: Coverage = field(default_factory=Coverage)
    closing: bool = False


@dataclass
class Harvest:
    """`replays` has the failure of each labelled case, or None if it passes. One that was not judged is left out."""

    coverage: Coverage = field(default_factory=Coverage)
    failures: list[Failure] = field(default_factory=list)
    replays: dict[str, Failure | None] = field(default_factory=dict)
