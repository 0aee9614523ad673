"""What `fp16` says of a model's safety, and of its repair. docs/fp16.md describes its JSON."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from graphcert.graph.domain import Domain, MaskKind
from graphcert.graph.dtypes import Array
from graphcert.graph.ranges import HALF_MAX
from graphcert.ops.analysis import Analyzer
from graphcert.results.accuracy import source_lines
from graphcert.results.fp16_repair import Fp16Repair, repair_lines
from graphcert.results.json_fields import as_json, assumed_dims
from graphcert.results.wording import LISTED_IN_SUMMARY, counted, sizes_text, warning_lines
from graphcert.verify.fp16 import lint
from graphcert.verify.fp16.depths import Depths, depths
from graphcert.verify.fp16.measure import Culprit, Measurements, TensorRange, measure, tensor_ranges
from graphcert.verify.fp16.overflow import Examination
from graphcert.verify.fp16.proof_end import ProofEnd, proof_end
from graphcert.verify.fp16.runner import Fp16Runner
from graphcert.verify.ranges.analysis import ProvedRange

FORMAT = 1

Fp16Verdict: TypeAlias = Literal["proved_safe", "none_found", "overflow"]


@dataclass(frozen=True)
class Fp16ReportData:
    """Whether a model overflows in fp16. One that was judged as if `converted` is float32.

    `node` is the first whose overflow reaches an output, on the inputs in `witness`. `tensors` are the fp16 ones, and
    the wider ones after them that may not be finite. `unproved` is where the proof ends, if it does.
    """

    verdict: Fp16Verdict
    message: str
    node: str | None
    converted: bool
    trials: int
    tensors: Mapping[str, TensorRange] = field(repr=False)
    warnings: tuple[str, ...]
    seed: int
    dims: Mapping[str, tuple[int, int]]
    ranges: Mapping[str, tuple[float, float]]
    masks: Mapping[str, MaskKind]
    witness: Mapping[str, Array] | None = field(repr=False, compare=False)
    _scene: Depths = field(repr=False, compare=False)
    unproved: ProofEnd | None
    repair: Fp16Repair | None = None

    @property
    def exit_code(self) -> int:
        if self.verdict == "overflow":
            return 1
        is_refused = self.repair is not None and not self.repair.accepted
        is_untried = self.verdict == "none_found" and not self.trials
        return 3 if is_refused or is_untried else 0

    def to_json(self) -> dict[str, Any]:
        """The report for programs."""
        return as_json(FORMAT, self, without=("witness", "_scene"))


def report_on(
    runner: Fp16Runner,
    analyzer: Analyzer,
    proofs: Mapping[str, ProvedRange],
    runs: Iterable[Examination],
    domain: Domain,
    seed: int,
    unrun: Sequence[str],
) -> Fp16ReportData:
    """The report on a graph, from its proved ranges and from as many of the `runs` as it takes to show an overflow.

    The graph is only a part of a model that has ops which are `unrun`.
    """
    graph = runner.graph
    measured = measure(runs)
    tensors = tensor_ranges(graph, proofs, measured)
    verdict, message = _verdict(measured, tensors, unrun)
    culprit = measured.culprit
    return Fp16ReportData(
        verdict=verdict,
        message=message,
        node=_label(culprit) if culprit else None,
        converted=runner.as_if,
        trials=measured.trials,
        tensors=tensors,
        warnings=tuple(_warnings(runner, analyzer)),
        seed=seed,
        dims=assumed_dims(graph, domain),
        ranges=domain.ranges,
        masks=domain.masks,
        witness=culprit.trial.saved if culprit else None,
        _scene=depths(graph, analyzer, proofs, culprit),
        unproved=proof_end(graph, analyzer, proofs, domain),
    )


def summary(report: Fp16ReportData) -> Iterator[str]:
    """The lines for a terminal."""
    if report.repair:
        yield from repair_lines(report.repair)
        yield from source_lines(report.repair.sources)
        if not report.repair.narrows:  # That float32 does not overflow is no news.
            return
    yield f"{headline(report)}: {report.message}"
    yield from details(report)
    yield from warning_lines(report.warnings, LISTED_IN_SUMMARY)


def headline(report: Fp16ReportData) -> str:
    """The verdict, and whether it is of a conversion that has not been made."""
    return f"{report.verdict}, if it were converted to fp16" if report.converted else report.verdict


def details(report: Fp16ReportData) -> Iterator[str]:
    """The lines on how many tensors are proved safe, and on where the proof ends."""
    if report.verdict == "proved_safe":
        return
    counts = Counter[str](tensor.status for tensor in report.tensors.values())
    tally = "{proved_safe:,} proved safe, {overflows:,} overflow, {unknown:,} unknown".format_map(counts)
    yield f"{report.repair.half if report.repair else 'fp16'} tensors: {tally}"
    if end := report.unproved:
        made_by = f" (from {end.node!r})" if end.node and end.node != end.tensor else ""
        advice = f"; {end.flag} may take it further" if end.flag else ""
        yield f"the proof ends at {end.tensor!r}{made_by}, which {end.reason}{advice}"


def _verdict(
    measured: Measurements, tensors: Mapping[str, TensorRange], unrun: Sequence[str]
) -> tuple[Fp16Verdict, str]:
    """The verdict, and its message."""
    if measured.culprit:
        return "overflow", _blame(measured.culprit)
    if all(tensor.status == "proved_safe" for tensor in tensors.values()):
        if unrun:
            return "none_found", f"what can be run is proved safe, but {', '.join(unrun)} cannot be"
        peak = max((tensor.proved.peak for tensor in tensors.values()), default=0)
        bound = f"none of its {len(tensors):,} fp16 tensors can pass {peak:,.6g}"
        return "proved_safe", f"{bound}, for any size and input in the domain"
    if not measured.trials:
        return "none_found", "no input could be run"
    return "none_found", f"no overflow reached an output in {counted(measured.trials, 'trial')}"


def _label(culprit: Culprit) -> str:
    return culprit.node.label if culprit.node else culprit.loss.value


def _blame(culprit: Culprit) -> str:
    """What overflows, how far, and at which sizes."""
    loss, node = culprit.loss, culprit.node
    if loss.node:
        what = f"{loss.node.kind} {loss.node.label!r}"
    elif node:
        what = f"{loss.value!r}, an operand of {node.label!r},"
    else:
        what = repr(loss.value)
    if loss.inside:
        loss = loss.inside
        what += f", in its {loss.value},"
    how = f"reaches {loss.peak:,.6g}" if loss.peak > HALF_MAX else "is not finite in fp16, though it is in float32"
    at = f" at {sizes_text(culprit.trial.sizes)}" if culprit.trial.sizes else ""
    count = f"{np.count_nonzero(loss.where):,} of {loss.where.size:,} elements"
    return f"{what} {how}{at} (range {culprit.range.low:.4g} to {culprit.range.high:.4g}; {count} lost)"


def _warnings(runner: Fp16Runner, analyzer: Analyzer) -> Iterator[str]:
    for name, peak in lint.huge_constants(runner.graph, analyzer, as_if=runner.as_if):
        yield f"the constant {name!r} reaches {peak:.3g}, which does not fit in fp16"
    for node, value in lint.lost_epsilons(runner.graph, analyzer, as_if=runner.as_if):
        epsilon = f"the epsilon {value:.3g}" if value else "the epsilon"
        yield f"{epsilon} of {node.label!r} is 0 in fp16, so a row of zeros divides by 0"
