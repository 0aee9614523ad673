"""The ranges that a repair rests on: measured on the samples, proved, or measured on generated inputs.

Without samples a proof is best, but intervals grow with depth, and none reaches through a deep network without norms.
Generated inputs must then do, and a range is assumed for each float input that has none. Nobody has said whether pixels
run to 1 or to 255, so the wider range is taken where it costs little.
"""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from graphcert.commands.fp16_job import Job
from graphcert.graph.ranges import Range
from graphcert.graph.traversal import reached
from graphcert.ops.flow import Point, downstream, flow_of, names
from graphcert.ops.narrow_insides import inside_name
from graphcert.passes.fp16.repair import Converter, Request
from graphcert.passes.fp16.survey import Basis
from graphcert.results.fp16_repair import BasisKind
from graphcert.verify.fp16 import extents
from graphcert.verify.fp16.references import Reference, References, ranges_in
from graphcert.verify.fp16.wide_run import weight_ranges
from graphcert.verify.reliance.masks import added_to_scores
from graphcert.verify.reliance.steps import steps_of

_LOUD, _ORDINARY = 256.0, 4.0

_FOR_A_PROOF, _FOR_LOUD = 0.8, 0.9
"""A safer basis is taken if it keeps this share of what ordinary inputs let be narrow."""


@dataclass(frozen=True)
class Footing:
    """A `converter` on one kind of ranges, and the `references` that its repairs are held to."""

    kind: BasisKind
    converter: Converter
    references: Sequence[Reference]
    assumed: Mapping[str, tuple[float, float]] = field(default_factory=dict)


class Footings:
    def __init__(self, job: Job, references: References, request: Request) -> None:
        self._job = job
        self._references = references
        self._request = request
        self._flow = flow_of(job.graph, job.analyzer)
        self._masks = added_to_scores(self._flow)
        self._proofs: dict[Hashable, dict[str, Range]] = {}

    def best(self) -> Footing:
        if self._job.samples:
            return self._measured("measured", {})
        if self.proved.converter.gain.products >= _FOR_A_PROOF:
            return self.proved
        ordinary = self._measured("generated", self._assumed(_ORDINARY))
        most = ordinary.converter.gain
        if self.proved.converter.gain.products >= _FOR_A_PROOF * most.products:
            return self.proved
        loud = self._measured("generated", self._assumed(_LOUD)) if ordinary.assumed else ordinary
        is_cheap = all(share >= _FOR_LOUD * best for share, best in zip(loud.converter.gain, most))
        return loud if is_cheap else ordinary

    @cached_property
    def proved(self) -> Footing:
        """The search for an overflow tries the corners, if the proof does not hold of the repair too."""
        return Footing("proved", self._converter(self._proved_ranges({})), self._references.all)

    def with_more(self, footing: Footing, more: Sequence[Reference]) -> Footing:
        """A footing on runs, with these too."""
        references = [*footing.references, *more]
        return Footing(footing.kind, self._on(references), references, footing.assumed)

    def _measured(self, kind: BasisKind, assumed: Mapping[str, tuple[float, float]]) -> Footing:
        references = [*self._references.all, *self._references.corners(assumed)]
        return Footing(kind, self._on(references), references, assumed)

    def _assumed(self, level: float) -> dict[str, tuple[float, float]]:
        """A model that has fp16 already is repaired for whatever the search can find, so nothing is assumed of it."""
        job, seen = self._job, ranges_in(x for x in self._references.all if x.role == "usual")
        inputs = (point.name for point in self._flow.inputs if point.name in job.floats and job.halves.as_if)
        taken = {*job.domain.value_bounds, *self._masks, *job.unsampled}
        peaks = {name: seen[name].peak if name in seen else 0 for name in inputs if name not in taken}
        ends = {name: max(level, math.ceil(peak) if name in job.decoder.caches else 0) for name, peak in peaks.items()}
        return {name: (-end, end) for name, end in ends.items()}

    def _on(self, references: Sequence[Reference]) -> Converter:
        """What the runs do not show rests on a proof, from the ranges that the inputs are seen or said to have.

        That is a branch which none takes, what follows from its results, and what follows from a value that is made up.
        """
        job, untested = self._job, self._references.untested
        ranges = extents.with_headroom(job.graph, job.analyzer, ranges_in(references)) | self._weights
        nodes = list(job.graph.all_nodes())
        unseen = {name for node in nodes for name in node.outputs if name in job.floats and name not in ranges}
        if not job.unsampled and all(map(self._is_empty, unseen - {""})):
            return self._converter(ranges)
        seen = {x.name: ranges[x.name] for x in self._flow.inputs if x.name in ranges and x.name not in job.unsampled}
        given = {name: (-extent.peak, extent.peak) for name, extent in seen.items() if name not in self._masks}
        proved = self._proved_ranges(given)
        starts = [self._flow.values[name] for name in job.unsampled]
        starts += [point for point in self._flow.points if self._may_be_larger(point, untested, ranges, proved)]
        guessed = names(downstream(starts))
        guessed |= {inside_name(node) for node in nodes if not guessed.isdisjoint(node.reads)}
        return self._converter(proved | {name: extent for name, extent in ranges.items() if name not in guessed})

    def _may_be_larger(
        self, result: Point, untested: Collection[str], ranges: Mapping[str, Range], proved: Mapping[str, Range]
    ) -> bool:
        """Whether it leaves a subgraph that no run enters, and may be larger from there than it was ever seen."""
        if not (result.name in ranges and result.node and result.node.subgraphs):
            return False
        copied = reached(result.moved, lambda x: x.copied if x.name in untested or not x.name else ())
        peaks = (
            (proved[x.name] if x.name in untested else ranges.get(x.name, proved[x.name])).peak
            for x in copied
            if x.name and x.is_float and (x.name not in untested or not x.args[0].copied)
        )
        return any(x.name in untested for x in copied) and max(peaks, default=0) > ranges[result.name].peak

    def _is_empty(self, name: str) -> bool:
        return 0 in self._flow.values[name].tensor.shape

    @cached_property
    def _weights(self) -> dict[str, Range]:
        return weight_ranges(self._job.halves)

    def _proved_ranges(self, given: Mapping[str, tuple[float, float]]) -> dict[str, Range]:
        """`given` bounds the inputs that the domain does not."""
        job, ranges = self._job, {**given, **self._job.domain.ranges}
        key = frozenset(ranges.items())
        if key not in self._proofs:
            job.progress("proving ranges")
            self._proofs[key] = extents.proved(job.graph, job.analyzer, replace(job.domain, ranges=ranges))
        return self._proofs[key]

    def _converter(self, ranges: Mapping[str, Range]) -> Converter:
        job, bounds = self._job, self._job.domain.value_bounds
        depths = {name: Range(*bounds.get(name, (-math.inf, math.inf))).peak for name in self._masks}
        basis = Basis(ranges, steps_of(job.graph, job.analyzer).kept, depths, self._references.untested)
        return Converter(job.graph, job.source.opset, job.analyzer, basis, self._request)
