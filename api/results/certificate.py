"""The certificate: what `optimize` did, and how each part was checked. docs/certificates.md describes its JSON."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from graphcert.graph import dims
from graphcert.graph.dims import MAX_DIM, Dim
from graphcert.graph.domain import MaskKind, input_symbols
from graphcert.graph.dtypes import Array, is_float
from graphcert.graph.ir import Graph, Weight
from graphcert.graph.types import TensorType, Type
from graphcert.graph.window import Evidence, Part, Rejection
from graphcert.results.fingerprints import Maker
from graphcert.results.json_fields import as_json
from graphcert.results.seal import sealed
from graphcert.results.wording import LISTED_IN_SUMMARY, columns, counted, trials_text, warning_lines
from graphcert.verify.rewrites.pass_check import PassRuns
from graphcert.verify.trail.claims import SIZES_SHOWN, Claim
from graphcert.verify.trail.weights import stated_weight, weights_in

FORMAT = 2

_MOST_LISTED = 1024
_ROUTINE = ("cleanup", "fold")
"""The passes whose proofs say least: both sides are one expression, or constants."""


@dataclass(frozen=True)
class Rewrites:
    """The applications of one rule that have one kind of evidence. `trials` is the fewest that any of them had.

    `proved` are the parts of equivalence that are proved.
    `fp16` counts the tested ones that compute in fp16, and `fp16_proved` those that are proved not to overflow.
    """

    pass_name: str
    rule: str
    count: int
    evidence: Literal["proved", "tested", "unchecked"]
    how: str
    trials: int
    sizes: tuple[Mapping[str, int], ...]
    fp16: int
    fp16_proved: int
    proved: tuple[Part, ...]


@dataclass(frozen=True)
class Axis:
    """One axis of an output, with its bounds. No `max` is no bound.

    `size` is a number, or an expression in the inputs' dims, or None if it depends on data.
    """

    size: int | str | None
    min: int
    max: int | None


@dataclass(frozen=True)
class SetValue:
    """What an input was set to: its `elements` in row-major order. With no `shape`, one element stands for them all.

    An infinity or a NaN is text, since JSON has no number for it.
    """

    shape: tuple[int, ...]
    elements: tuple[float | str, ...]


@dataclass(frozen=True)
class SetWeight:
    """The same for a large array. Its `weight` is spelled as those of the trail are."""

    weight: Mapping[str, str]


def set_value(array: Array, result: Graph) -> SetValue | SetWeight:
    if array.size > _MOST_LISTED:
        return SetWeight(stated_weight(Weight(array), weights_in([result])))
    listed = (array.astype(np.float64) if is_float(array.dtype) else array).ravel().tolist()
    return SetValue(array.shape, tuple(str(x) if isinstance(x, float) and not math.isfinite(x) else x for x in listed))


@dataclass(frozen=True)
class Options:
    """What `optimize` was asked for. `rules` names the user's own, and `samples` counts the sample inputs."""

    dims: Mapping[str, tuple[int, int]]
    passes: tuple[str, ...] | None
    skip: tuple[str, ...]
    enable: tuple[str, ...]
    specialize: Mapping[str, tuple[int, ...]]
    rules: tuple[str, ...]
    samples: int
    outputs: tuple[str, ...] | None
    set: Mapping[str, SetValue | SetWeight]
    freeze: bool
    dynamic: Mapping[str, str]
    trust_declared: bool
    target: str | None
    opset: int | None
    lower: tuple[str, ...]
    effort: float


@dataclass(frozen=True)
class Certificate:
    """What `optimize` did to one model, and the evidence for it.

    `rewrites` were made, `rejected` ones failed their check and were rolled back, and `declined` ones were not made
    because they could not be checked. `not_run` says of each node that no check could run, why not. `hints`
    name the flags that would allow more rewrites. The `trail` has each rewrite itself, as JSON.
    """

    made_by: Maker
    nodes_before: int
    nodes_after: int
    sha256_before: str
    sha256_after: str
    data_before: tuple[str, ...]
    data_after: tuple[str, ...]
    seed: int
    options: Options
    dims: Mapping[str, tuple[int, int]]
    ranges: Mapping[str, tuple[float, float]]
    masks: Mapping[str, MaskKind]
    rewrites: tuple[Rewrites, ...]
    rejected: tuple[Rejection, ...]
    declined: tuple[Rewrites, ...]
    whole_graph: Evidence
    not_run: Mapping[str, str]
    output_shapes: Mapping[str, tuple[Axis, ...] | None]
    warnings: tuple[str, ...]
    hints: tuple[str, ...]
    pass_runs: PassRuns
    trail: Mapping[str, Any] = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        """The certificate for programs, and for `check_certificate`."""
        report = as_json(FORMAT, self)
        whole = report["whole_graph"]
        del whole["bounded"], whole["proved"]
        report["whole_graph"] = {"evidence": whole.pop("kind"), **whole}
        return sealed(report)


def grouped(claims: Iterable[Claim]) -> tuple[Rewrites, ...]:
    """The evidence of single rewrites, summed up by rule and by how it was gathered."""
    groups: dict[tuple[str, str, str, str, tuple[Part, ...]], list[Evidence]] = {}
    for pass_name, rule, evidence, _ in claims:
        groups.setdefault((pass_name, rule, evidence.how, evidence.kind, evidence.proved), []).append(evidence)
    return tuple(
        Rewrites(
            pass_name=pass_name,
            rule=rule,
            count=len(group),
            evidence=group[0].kind,
            how=how,
            trials=min(evidence.trials for evidence in group),
            sizes=group[0].sizes[:SIZES_SHOWN],
            fp16=sum(evidence.bounded is not None for evidence in group),
            fp16_proved=sum(bool(evidence.bounded) for evidence in group),
            proved=group[0].proved,
        )
        for (pass_name, rule, how, *_), group in groups.items()
    )


def tally(rewrites: Sequence[Rewrites]) -> str:
    """As in `90 rewrites are proved (12 besides cleanup and folding) and 3 tested`."""
    proved = [row for row in rewrites if row.evidence == "proved"]
    total, tested = sum(row.count for row in proved), sum(row.count for row in rewrites if row.evidence == "tested")
    others = sum(row.count for row in proved if row.pass_name not in _ROUTINE)
    if not total + tested:
        return "no rewrite was needed"
    start = f"{counted(total, 'rewrite')} {'is' if total == 1 else 'are'} proved"
    return f"{start} ({others:,} besides cleanup and folding) and {tested:,} tested"


def output_shapes(graph: Graph, types: Mapping[str, Type]) -> dict[str, tuple[Axis, ...] | None]:
    """The axes of each output; None if it is no tensor, or its rank is unknown."""
    input_dims = {symbol.name for symbol in input_symbols(graph)}

    def axes(type_: Type) -> tuple[Axis, ...] | None:
        if not isinstance(type_, TensorType) or type_.shape is None:
            return None
        return tuple(_axis(dim, input_dims) for dim in type_.shape)

    return {port.name: axes(types[port.name]) for port in graph.outputs}


def _axis(dim: Dim, input_dims: set[str]) -> Axis:
    symbols = dims.symbols(dim)
    size: int | str | None = None
    if isinstance(dim, int):
        size = dim
    elif all(symbol.name in input_dims for symbol in symbols):
        size = str(dim)
    low, high = dims.bounds(dim)
    # A bound that rests only on the limit of every dim is no news. It shows by moving when that limit does.
    raised = {s.name: dims.symbol(s.name, s.low, s.high << 20) for s in symbols if s.high >= MAX_DIM}
    is_bounded = dims.bounds(dims.substitute(dim, raised))[1] == high
    return Axis(size, max(low, 0), high if is_bounded else None)


def summary(certificate: Certificate) -> Iterator[str]:
    """The lines for a terminal."""
    yield f"{certificate.nodes_before:,} -> {certificate.nodes_after:,} nodes"
    rewrites = sorted(certificate.rewrites, key=lambda r: r.pass_name)
    yield from columns([(r.pass_name, r.rule, f"{r.count:5}", r.evidence + evidence_detail(r)) for r in rewrites])
    yield from [tally(rewrites)] if rewrites else ()
    yield from whole_graph(certificate)
    yield from caveats(certificate, LISTED_IN_SUMMARY)
    yield from (f"hint: {hint}" for hint in certificate.hints)


def evidence_detail(rewrites: Rewrites) -> str:
    """What follows the word `proved` or `tested`."""
    detail = f" ({rewrites.trials}+ trials each)" if rewrites.trials else ""
    if rewrites.evidence == "tested" and rewrites.proved:
        detail += f", {' and '.join(rewrites.proved)} proved"
    if rewrites.fp16:
        detail += f", {rewrites.fp16_proved} of {rewrites.fp16} in fp16 proved not to overflow"
    return detail


def whole_graph(certificate: Certificate) -> Iterator[str]:
    """The lines on the trials of the whole graph, if there were any, and on what was run in their place."""
    whole, runs = certificate.whole_graph, certificate.pass_runs
    if whole.kind == "tested":
        part = "the part of the graph that can be run" if certificate.not_run else "whole graph"
        when = "first and last" if runs.changes else "before and after each pass"
        yield f"{part}: {trials_text(whole.trials, whole.sizes, certificate.dims, when)}"
    parts = {
        "the whole graph for {} of the passes": runs.whole,
        "{} of the proved windows, one of each form": runs.proved,
        "{} of these cropped": runs.cropped,
        "{} tested on the values that reach them": runs.tested,
    }
    if runs.changes and (ran := [text.format(count) for text, count in parts.items() if count]):
        yield f"run around each pass: {'; '.join(ran)}"


def caveats(certificate: Certificate, listed: int) -> Iterator[str]:
    """The lines on what was not run, not applied or rolled back, and the warnings. At most `listed` nodes are named."""
    for node, reason in list(certificate.not_run.items())[:listed]:
        yield f"not run: {node!r} and what depends on it: {reason}"
    if len(certificate.not_run) > listed:
        yield f"not run: {len(certificate.not_run) - listed} more nodes"
    for skipped in certificate.declined:
        places = counted(skipped.count, "node")
        yield f"not applied: {skipped.rule} at {places}, since it could not be checked: {skipped.how}"
    yield from map(rollback, certificate.rejected)
    yield from warning_lines(certificate.warnings)


def rollback(rejection: Rejection) -> str:
    """The line on one pass that was rolled back."""
    where = f" at {rejection.node!r}" if rejection.node else ""
    return f"rolled back: pass {rejection.pass_name}, {', '.join(rejection.rules)}{where}: {rejection.message}"
