"""What `compare` says of a runtime. docs/compare.md describes its JSON."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from graphcert.graph.domain import MaskKind
from graphcert.graph.dtypes import Array
from graphcert.graph.excerpt import Excerpt
from graphcert.results.json_fields import as_json
from graphcert.results.wording import trials_text, warning_lines

FORMAT = 1

_LISTED = 12


@dataclass(frozen=True)
class RuntimeReportData:
    """Whether a runtime computes a model rightly.

    `runtime` is None for saved results. `kind` and `message` describe a fault; `message` also says why a verdict is
    `inconclusive`. `group` are the fewest nodes that were found to show it, such as those of a fusion, and `ops` their
    ops. `node` is the last of them. `sizes` are those of the `trials` that found nothing, and `calls` counts the
    runs of the runtime.
    """

    verdict: Literal["equivalent", "different", "inconclusive"]
    runtime: str | None
    message: str
    kind: str | None
    node: str | None
    group: tuple[str, ...]
    ops: tuple[str, ...]
    trials: int
    sizes: tuple[Mapping[str, int], ...]
    calls: int
    warnings: tuple[str, ...]
    assumptions: tuple[str, ...]
    seed: int
    dims: Mapping[str, tuple[int, int]]
    ranges: Mapping[str, tuple[float, float]]
    masks: Mapping[str, MaskKind]
    counterexample: Mapping[str, Array] | None = field(repr=False, compare=False)
    _around: Excerpt | None = field(repr=False, compare=False)

    @property
    def exit_code(self) -> int:
        return {"equivalent": 0, "different": 1, "inconclusive": 3}[self.verdict]

    def to_json(self) -> dict[str, Any]:
        """The report for programs."""
        return as_json(FORMAT, self, without=("counterexample", "_around"))


def summary(report: RuntimeReportData) -> Iterator[str]:
    """The lines for a terminal."""
    yield f"{headline(report)}: {grounds(report)}"
    yield from details(report)
    yield from warning_lines(report.warnings)


def headline(report: RuntimeReportData) -> str:
    return "equivalent (tested)" if report.verdict == "equivalent" else report.verdict


def grounds(report: RuntimeReportData) -> str:
    """What the verdict rests on: its message, or how far the trials went."""
    if report.verdict != "equivalent" or report.runtime is None:
        return report.message
    return trials_text(report.trials, report.sizes, report.dims)


def details(report: RuntimeReportData) -> Iterator[str]:
    """The lines on the wrong node, its group, and what was assumed."""
    if report.node is not None:
        yield f"wrong node: {report.node}: {report.ops[-1]}"
    if len(report.group) > 1:
        others = [f"{name} ({op})" for name, op in zip(report.group[:-1], report.ops)]
        rest = f"{len(others) - _LISTED:,} more, then " * (len(others) > _LISTED)
        how = "only together with" if report.runtime else "or one ahead of it whose result was not saved"
        yield f"{how}: {rest}{', '.join(others[-_LISTED:])}"
    if report.assumptions:
        yield f"assumed: {'; '.join(report.assumptions)}"
