"""What `check` says of a saved certificate. docs/certificates.md describes its JSON."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from graphcert.graph.dims import MAX_DIM
from graphcert.graph.domain import MaskKind
from graphcert.results.json_fields import as_json

FORMAT = 1


@dataclass(frozen=True)
class CertificateCheck:
    """Whether a certificate holds for two models, within the `dims`, `ranges` and `masks`, and on the `assumptions`.

    If `replayed`, every claim was confirmed. Only a certificate of format 1 is `valid` without that: the verdict then
    says that these are its models, and that they are equivalent.
    """

    verdict: Literal["valid", "invalid", "inconclusive"]
    replayed: bool
    message: str
    dims: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    masks: Mapping[str, MaskKind] = field(default_factory=dict)
    assumptions: tuple[str, ...] = ()

    @property
    def exit_code(self) -> int:
        return {"valid": 0, "invalid": 1, "inconclusive": 3}[self.verdict]

    def to_json(self) -> dict[str, Any]:
        """The report for programs."""
        return as_json(FORMAT, self)


def summary(check: CertificateCheck) -> Iterator[str]:
    """The lines for a terminal."""
    yield f"{check.verdict}: {check.message}"
    if check.verdict == "invalid":
        return
    bounds = [f"{name}={low}:{high if high < MAX_DIM else ''}" for name, (low, high) in check.dims.items()]
    bounds += [f"{name} within {low:g}:{high:g}" for name, (low, high) in check.ranges.items()]
    bounds += [f"{name} a mask ({kind})" for name, kind in check.masks.items()]
    yield f"domain: {', '.join(bounds) or 'the fixed sizes of the inputs'}"
    yield from (f"assumed: {assumption}" for assumption in check.assumptions)
