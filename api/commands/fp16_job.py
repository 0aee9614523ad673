"""One model as `fp16` sees it: its domain, its samples, the part that can be run, and the report on a graph of it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from graphcert.arguments import DimBounds, Masks, ValueBounds, checked_seed, stated_domain, with_own_dims
from graphcert.graph.domain import Domain, with_sizes
from graphcert.graph.dtypes import FLOAT16, FLOAT32
from graphcert.graph.errors import InputError
from graphcert.graph.ir import Graph, Model, Node, Weight
from graphcert.graph.types import tensor_type
from graphcert.ops import own
from graphcert.ops.analysis import Analyzer
from graphcert.ops.declared import declared_types, trusted, with_declared_types
from graphcert.ops.fp16_support import fails_when_flat
from graphcert.ops.insides import all_types
from graphcert.results.fp16 import Fp16ReportData, report_on
from graphcert.results.wording import counted
from graphcert.verify.evaluation import Trial
from graphcert.verify.fp16 import around, extents, witness
from graphcert.verify.fp16.masked_scores import excusing_masks
from graphcert.verify.fp16.overflow import Examination
from graphcert.verify.fp16.runner import Fp16Runner
from graphcert.verify.inputs import distributions
from graphcert.verify.inputs.decoding import Decoder
from graphcert.verify.inputs.feeds import Feeds, read_samples, samples
from graphcert.verify.inputs.generate import Inputs
from graphcert.verify.judge.budget import Yardstick
from graphcert.verify.pairing import why_not_run
from graphcert.verify.ranges.analysis import Narrowed, ProvedRange


@dataclass(frozen=True)
class Options:
    """The arguments that `check_fp16` and `fix_fp16` share."""

    dims: DimBounds | None
    ranges: ValueBounds | None
    mask: Masks | None
    inputs: Sequence[Feeds] | Feeds
    trust_declared: bool
    effort: float
    seed: int
    progress: Callable[[str], None]


class Job:
    """`source` is the part of the `whole` model that can be run, and `graph` is that within the `domain`.

    The result of a node that cannot be run is an input of that part. The user may give it a range, or put it in the
    samples. It is `unsampled` unless it is in them all. With neither it is `unknown`, and without `guess` what follows
    from it is left out, unless the user trusts the type that the file declares for it.
    """

    def __init__(self, whole: Model, options: Options, refused: Collection[Node], *, guess: bool) -> None:
        self.whole = whole
        self.analyzer = Analyzer()
        self.progress = options.progress
        self.effort = options.effort
        self._guesses = guess
        self.seed = checked_seed(options.seed)
        self.cut = around.cut(whole.graph, self.analyzer, refused)
        feeds = read_samples(self._sampled(self.cut), options.inputs)
        self._state(options, feeds)
        self._trusting = with_declared_types(whole.graph, {}) if options.trust_declared else whole.graph
        untrusted = set(self.unknown) - (declared_types(whole.graph).keys() if options.trust_declared else set())
        if untrusted and not guess:
            self.cut = around.cut(whole.graph, self.analyzer, refused, set(self.cut.stand_ins) - untrusted)
            self._state(options, feeds)
        self.graph = with_sizes(self.source.graph, self.domain.sizes_in(self.source.graph))
        given = samples(self._sampled(replace(self.cut, graph=self.source.graph)), feeds, self.domain, self.seed)
        self.samples = list(map(self._with_stand_ins, given))
        types = {name: tensor_type(type_).dtype for name, type_ in all_types(self.graph, self.analyzer).items()}
        self.floats = {
            name: dtype for name, dtype in types.items() if dtype is not None and dtype in (FLOAT16, FLOAT32)
        }
        if not self.floats:
            known = " whose type is known" * (bool(self.cut.unrun) or any(dtype is None for dtype in types.values()))
            raise InputError(f"the model has no float16 or float32 values{known}, so there is nothing to judge as fp16")
        self.halves = Fp16Runner(self.graph, as_if=FLOAT16 not in self.floats.values())
        self.yardstick = Yardstick(self.graph, self.analyzer)
        self.decoder = Decoder(self.graph, self.analyzer, self.domain, self.yardstick.logits)

    @cached_property
    def inputs(self) -> Inputs:
        return Inputs(self.graph, self.analyzer, self.domain, self.seed)

    def proofs(self, halves: Fp16Runner, narrowed: Narrowed = "declared") -> dict[str, ProvedRange]:
        self.progress("proving ranges")
        return self._proofs(halves.graph, "all" if halves.as_if else narrowed)

    def safe_lengths(
        self, halves: Fp16Runner, proofs: Mapping[str, ProvedRange], narrowed: Narrowed = "declared"
    ) -> dict[str, int]:
        """The lengths up to which the search goes, if it is only past those that the `proofs` fail. Else none."""
        domain, lengths = self.domain, witness.short_lengths(halves.graph, self.domain)
        ends = [name for name, proof in proofs.items() if not proof.is_safe and name in halves.graph.producers]
        if not lengths or self.cut.unrun:
            return {}
        self.progress("proving ranges for short inputs")
        short = with_sizes(halves.graph, {name: (domain.sizes(name)[0], most) for name, most in lengths.items()})
        # Most proofs that fail again do so at the same place, which is far cheaper to see.
        start = short.computing(ends[:1])
        for graph in (replace(start, outputs=()), short):
            if not all(x.is_safe for x in self._proofs(graph, "all" if halves.as_if else narrowed).values()):
                return {}
        return lengths

    def search(
        self, halves: Fp16Runner, domain: Domain, effort: float, safe: Mapping[str, int]
    ) -> Iterator[Examination]:
        self.progress("searching for an overflow")
        for count, run in enumerate(witness.search(halves, self.analyzer, domain, self.seed, effort, safe), 1):
            self.progress(f"searching for an overflow: {counted(count, 'trial')} so far")
            yield run

    def report(
        self,
        halves: Fp16Runner,
        proofs: Mapping[str, ProvedRange],
        runs: Iterable[Examination],
        safe: Mapping[str, int],
    ) -> Fp16ReportData:
        unrun = list(dict.fromkeys(node.kind for node in self.cut.unrun))
        report = report_on(halves, self.analyzer, proofs, runs, self.domain, self.seed, unrun)
        if safe and report.verdict == "none_found":
            report = replace(
                report, message=f"{report.message}, and none can while no dim is over {max(safe.values()):,}"
            )
        flat = [
            f"onnxruntime may give NaN for {node.kind} {node.label!r} on a flat input"
            for node in halves.graph.all_nodes()
            if fails_when_flat(node)
        ]
        return replace(report, warnings=(*self._unrun_warnings(), *report.warnings, *flat, *own.reliance(halves.graph)))

    def _proofs(self, graph: Graph, narrowed: Narrowed) -> dict[str, ProvedRange]:
        return excusing_masks(graph, self.analyzer, extents.proofs(graph, self.analyzer, self.domain, narrowed))

    def _state(self, options: Options, feeds: Sequence[Mapping[str, object]]) -> None:
        self.source = with_own_dims(replace(self.whole, graph=self.cut.graph), feeds)
        self.domain = stated_domain(self.source, options.dims, options.ranges, options.mask)
        given = {name for name in self.cut.stand_ins if feeds and all(name in sample for sample in feeds)}
        self.unsampled = [name for name in self.cut.stand_ins if name not in given]
        self.unknown = [name for name in self.unsampled if name not in self.domain.ranges]

    @staticmethod
    def _sampled(cut: around.Cut) -> Graph:
        """The graph that samples are held to. A default lets them leave a stand-in out."""
        return replace(cut.graph, defaults={**cut.graph.defaults, **dict.fromkeys(cut.stand_ins, Weight(np.zeros(0)))})

    def _with_stand_ins(self, sample: Trial) -> Trial:
        missing = [name for name in self.cut.stand_ins if name not in sample.inputs]
        if not missing:
            return sample
        wish = {**self.inputs.sizes.primes(), **sample.sizes}
        sizes = {**wish, **(self.inputs.sizes.solve(wish, sample.sizes) or {})}
        made = self.inputs.arrays(missing, sizes, distributions.NORMAL, np.random.default_rng(self.seed))
        return replace(sample, inputs={**sample.inputs, **made}, sizes=sizes)

    def _unrun_warnings(self) -> Iterable[str]:
        cut = self.cut
        if not cut.unrun:
            return
        more = f" and {len(cut.unrun) - 1:,} more" if cut.unrun[1:] else ""
        node = cut.unrun[0]
        cause = f" ({why_not_run(node)})" if node.subgraphs and why_not_run(node) else ""
        yield f"{node.kind} {node.label!r}{cause}{more} cannot be run, and stayed as in the original"
        yield from (f"assumed: {assumption}" for assumption in trusted(self._trusting))
        if self.unknown and self._guesses:
            advice = "put it in the samples, or give it a --range"
            yield f"what follows from {self.unknown[0]!r} is narrowed only where that is proved safe; {advice}"
        if behind := len(cut.left_out) - len(cut.unrun):
            advice = "declare the type of its result and give that a --range, or define the op"
            yield f"{counted(behind, 'node')} behind it stayed too, and went unchecked; {advice}"
