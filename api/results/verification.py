"""What `verify` says of two models. docs/verify.md describes its JSON."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from graphcert.graph.domain import MaskKind
from graphcert.graph.dtypes import Array
from graphcert.graph.excerpt import Change
from graphcert.graph.ir import Graph
from graphcert.graph.window import Kind, Part
from graphcert.results.accuracy import error_lines, source_lines
from graphcert.results.certificate import SetValue, SetWeight
from graphcert.results.json_fields import as_json, plain
from graphcert.results.seal import sealed
from graphcert.results.wording import trials_text, warning_lines
from graphcert.verify.judge.error_sources import ErrorSource
from graphcert.verify.judge.output_error import OutputError
from graphcert.verify.proof.links import Link
from graphcert.verify.proof.prover import Obstacle

FORMAT = 1


class PortRow(NamedTuple):
    """An input or an output, as `kind` says, with the type that each model declares. That is empty if it lacks it."""

    kind: str
    name: str
    before: str
    after: str


@dataclass(frozen=True)
class Comparison:
    """What a verification keeps for its page, so that it need not keep its models.

    `nonfinite` says that infinities and NaNs were tried, and `change` shows the first wrong node.
    """

    ports: tuple[PortRow, ...]
    nonfinite: bool
    change: Change | None


@dataclass(frozen=True)
class Asked:
    """The options that a verdict depends on, besides its `outputs`, ranges and masks. `samples` counts those."""

    dims: Mapping[str, tuple[int, int]]
    samples: int
    set: Mapping[str, SetValue | SetWeight]
    freeze: bool
    dynamic: Mapping[str, str]
    trust_declared: bool
    nonfinite: bool
    effort: float


@dataclass(frozen=True)
class Basis:
    """What `check` needs to establish an `equivalent` again: the models' hashes, and the `chain` of the proof."""

    sha256_before: str
    sha256_after: str
    data_before: tuple[str, ...]
    data_after: tuple[str, ...]
    options: Asked
    chain: tuple[Link, ...]


@dataclass(frozen=True)
class VerificationData:
    """Whether one model may replace another, and on what grounds.

    `kind`, `node` and `detail` describe a difference; `message` also says why a verdict is `inconclusive`.
    `node` is the first wrong node in the second model, and `counterpart` its match in the first. `sizes` are those of
    the `trials` that found nothing. `errors` holds, for a lossy conversion, the worst error seen in each output,
    which may be up to `max_error`, and `sources` ranks the layers by what each adds to it.
    `proved` are the parts of equivalence that are proved: all three if the `evidence` is `proved`.
    `assumptions` say what an `equivalent` takes for granted of the inputs, besides `dims`, `ranges` and `masks`.
    `unproved` is where the proof of its meaning stopped, if it did. `outputs` are the values that were compared, if
    those were chosen.
    """

    verdict: Literal["equivalent", "different", "inconclusive"]
    evidence: Literal["proved", "tested", "unchecked"]
    proved: tuple[Part, ...]
    message: str
    kind: Kind | None
    node: str | None
    counterpart: str | None
    detail: str | None
    trials: int
    sizes: tuple[Mapping[str, int], ...]
    errors: Mapping[str, OutputError]
    max_error: float | None
    sources: tuple[ErrorSource, ...] = field(repr=False)
    warnings: tuple[str, ...]
    assumptions: tuple[str, ...]
    seed: int
    dims: Mapping[str, tuple[int, int]]
    ranges: Mapping[str, tuple[float, float]]
    masks: Mapping[str, MaskKind]
    outputs: tuple[str, ...] | None
    unproved: Obstacle | None
    counterexample: Mapping[str, Array] | None = field(repr=False, compare=False)
    _scene: Comparison = field(repr=False, compare=False)
    _basis: Basis | None = field(repr=False, compare=False)

    @property
    def exit_code(self) -> int:
        return {"equivalent": 0, "different": 1, "inconclusive": 3}[self.verdict]

    def to_json(self) -> dict[str, Any]:
        """The report for programs, and for `check_certificate`."""
        report = as_json(FORMAT, self, without=("counterexample", "_scene", "_basis"))
        return sealed(report | plain(self._basis)) if self._basis else report


def port_rows(before: Graph, after: Graph) -> tuple[PortRow, ...]:
    """The interfaces of both graphs, side by side."""

    def declared(graph: Graph) -> dict[tuple[str, str], str]:
        inputs = {("input", port.name): str(port.type) for port in graph.inputs}
        return inputs | {("output", port.name): str(port.type) for port in graph.outputs}

    old, new = declared(before), declared(after)
    return tuple(PortRow(*key, old.get(key, ""), new.get(key, "")) for key in old | new)


def summary(verification: VerificationData) -> Iterator[str]:
    """The lines for a terminal."""
    yield f"{headline(verification)}: {grounds(verification)}"
    yield from details(verification)
    yield from source_lines(verification.sources)
    yield from warning_lines(verification.warnings)


def headline(verification: VerificationData) -> str:
    """The verdict, and for `equivalent` the kind of its evidence."""
    if verification.verdict != "equivalent":
        return verification.verdict
    if verification.evidence == "proved":
        return "equivalent (proved)"
    return "equivalent up to its lower precision (tested)" if verification.errors else "equivalent (tested)"


def grounds(verification: VerificationData) -> str:
    """What the verdict rests on: its message, or how far the trials went."""
    if verification.verdict != "equivalent" or verification.evidence == "proved":
        return verification.message
    proved = f"; {' and '.join(verification.proved)} proved" if verification.proved else ""
    return _trials_text(verification) + proved


def _trials_text(verification: VerificationData) -> str:
    return trials_text(verification.trials, verification.sizes, verification.dims)


def details(verification: VerificationData) -> Iterator[str]:
    """The lines on a proof's guard, the wrong node, a conversion's errors, the proof's end, and what was assumed."""
    if verification.evidence == "proved" and verification.trials:
        yield f"also run: {_trials_text(verification)}"
    if verification.node is not None:
        yield f"first wrong node: {verification.node}: {verification.detail}"
    yield from error_lines(verification.errors)
    if verification.outputs:
        yield f"compared only: {', '.join(map(repr, verification.outputs))}"
    if verification.unproved:
        yield f"the proof stopped: {verification.unproved}"
    if verification.assumptions:
        yield f"assumed: {'; '.join(verification.assumptions)}"
