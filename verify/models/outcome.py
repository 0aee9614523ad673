"""What a comparison of two models is asked, and what it answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from graphcert.graph.domain import Domain
from graphcert.graph.window import Evidence, Finding
from graphcert.verify.evaluation import Trial
from graphcert.verify.judge.error_sources import ErrorSource
from graphcert.verify.judge.output_error import OutputError
from graphcert.verify.models.locate import Blame
from graphcert.verify.proof.links import Links
from graphcert.verify.proof.prover import Obstacle

LOSSY_BUDGET = 0.1


@dataclass(frozen=True)
class SearchOptions:
    """`effort` scales the budget for optional trials. `max_error` is what a `lossy` conversion may lose.

    The pairs of values that are proved equal go to the `links`.
    """

    domain: Domain = field(default_factory=Domain)
    samples: Sequence[Trial] = ()
    seed: int = 0
    nonfinite: bool = False
    lossy: bool = False
    progress: Callable[[str], None] = lambda step: None
    effort: float = 1
    max_error: float = LOSSY_BUDGET
    links: Links = field(default_factory=Links)


@dataclass(frozen=True)
class Result:
    verdict: Literal["equivalent", "different", "inconclusive"]
    evidence: Evidence
    finding: Finding | None = None
    trial: Trial | None = None
    blame: Blame | None = None
    warnings: tuple[str, ...] = ()
    losses: Mapping[str, OutputError] = field(default_factory=dict)
    assumptions: tuple[str, ...] = ()
    obstacle: Obstacle | None = None
    sources: tuple[ErrorSource, ...] = ()
