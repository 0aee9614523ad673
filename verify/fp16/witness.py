"""Inputs on which to look for an fp16 overflow, when the user gives none."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.domain import Domain
from graphcert.graph.ir import Graph
from graphcert.graph.ranges import HALF_MAX
from graphcert.ops.analysis import Analyzer
from graphcert.ops.flow import flow_of
from graphcert.verify.evaluation import Trial
from graphcert.verify.fp16.overflow import Examination
from graphcert.verify.fp16.rare_rows import rare_rows
from graphcert.verify.fp16.runner import Fp16Runner
from graphcert.verify.fp16.trying import Trying
from graphcert.verify.inputs import distributions, edge_inputs
from graphcert.verify.inputs.decoding import Decoder
from graphcert.verify.inputs.generate import Inputs, special_numbers
from graphcert.verify.inputs.mask_patterns import with_masks_kept
from graphcert.verify.inputs.sizes import Sizes, distinct
from graphcert.verify.search.continuations import next_steps

_WORK = 7.5e9
_LONG = (32, 256, 4096)
_LARGEST = 1 << 21
_CLIMBS = 200
_STEPS = 2
_WILD = tuple(style for style in distributions.ALL if style.name not in ("huge", "millions"))


def short_lengths(graph: Graph, domain: Domain) -> dict[str, int]:
    """For each dim that may be longer, the greatest size that the search gives it unasked. None if one must be."""
    bounds, most = domain.sizes_in(graph), _LONG[-1]
    return {
        name: most for name, (_, high) in bounds.items() if high > most and all(x <= most for x, _ in bounds.values())
    }


def search(
    halves: Fp16Runner, analyzer: Analyzer, domain: Domain, seed: int, effort: float, safe: Mapping[str, int]
) -> Iterator[Examination]:
    """Tame inputs first, so that a witness is as plain as it can be. Then it climbs towards larger values.

    `effort` scales the work for the wild inputs, and that for the climb. If it is proved that nothing overflows while
    some dims are no longer than in `safe`, only ordinary inputs are run there.
    """

    def is_open(sizes: Sizes) -> bool:
        return not safe or any(sizes.get(name, 0) > most for name, most in safe.items())

    trying = Trying(halves, Examination)
    best, height = None, -math.inf
    for examined in _spread(halves, analyzer, domain, seed, effort * _WORK, is_open):
        yield examined
        if is_open(examined.trial.sizes) and (reached := _height(examined)) > height:
            best, height = examined.trial, reached
    inputs, rng = Inputs(halves.graph, analyzer, domain, seed + 1), np.random.default_rng(seed)
    start = halves.evaluator.work
    for _ in range(_CLIMBS):
        if best is None or halves.evaluator.work - start > effort * _WORK or not best.inputs:
            return
        for tried in trying.each([_mutated(best, inputs, domain, rng)]):
            yield tried
            if (reached := _height(tried)) >= height:
                best, height = tried.trial, reached


def _spread(
    halves: Fp16Runner, analyzer: Analyzer, domain: Domain, seed: int, work: float, is_open: Callable[[Sizes], bool]
) -> Iterator[Examination]:
    inputs = Inputs(halves.graph, analyzer, domain, seed, special_numbers((), ()))
    trying = Trying(halves, Examination)
    usual = list(trying.ordinary(Inputs(halves.graph, analyzer, domain, seed)))
    yield from usual
    for base in (run.trial for run in usual[:1]):
        if is_open(base.sizes):
            yield from trying.affordable(edge_inputs.blanked(base, domain))
            rows = rare_rows(flow_of(halves.graph, analyzer), base, domain)
            yield from trying.affordable(edge_inputs.varied(base, rows, domain))
            yield from trying.affordable(edge_inputs.corners(base, domain))
        for sizes in filter(is_open, edge_inputs.end_sizes(inputs, base, domain, _LARGEST)):
            for run in trying.first(edge_inputs.resized(inputs, base, sizes)):
                yield run
                yield from trying.affordable(edge_inputs.corners(run.trial, domain))
    start = halves.evaluator.work
    plan, small = inputs.sizes, inputs.sizes.ordinary()[:1]
    ones = dict.fromkeys(plan.primes(), 1)
    long = distinct(plan.solve({**ones, s.name: size}) for size in _LONG for s in plan.leading)
    plans = [(sizes, style) for style in _WILD for sizes in small]
    plans[1:1] = [(sizes, distributions.NORMAL) for sizes in long[: len(plan.leading)]]
    plans += [(sizes, style) for sizes in long for style in (distributions.TAME[0], distributions.LARGE_SUMS)]
    for sizes, style in plans:
        if halves.evaluator.work - start < work and is_open(sizes) and inputs.largest(sizes) <= _LARGEST:
            yield from trying.each([inputs.trial(sizes, style, override=False)])


def with_next_steps(halves: Fp16Runner, decoder: Decoder, runs: Iterable[Examination]) -> Iterator[Examination]:
    """The runs, and after them the steps that follow the first, if the graph is a decoder."""

    def step(trial: Trial) -> Examination | None:
        return next(Trying(halves, Examination).each([trial]), None)

    first = None
    for run in runs:
        first = first or run
        yield run
    if first:
        yield from islice(next_steps(decoder, first, lambda x: (x.trial, x.outputs), step), _STEPS)


def _height(examined: Examination) -> float:
    """How near its computed values come to overflowing. Those that are past it without harm do not count."""
    computed = {name for node in examined.graph.all_nodes() for name in node.outputs} - {
        x.value for x in examined.losses
    }
    peaks = sorted(examined.ranges[name].peak for name in computed & examined.ranges.keys())
    return sum([peak for peak in peaks if peak < HALF_MAX][-3:])


def _mutated(trial: Trial, inputs: Inputs, domain: Domain, rng: np.random.Generator) -> Trial:
    """Some elements of one input drawn again, or put at the ends of their range."""
    name = list(trial.inputs)[rng.integers(len(trial.inputs))]
    old, new = trial.inputs[name], inputs.trial(trial.sizes, distributions.NORMAL).inputs[name]
    if name in domain.ranges and dtypes.is_float(old.dtype):
        greatest = dtypes.float_format(old.dtype)[2]
        ends = inputs.allowed(name, np.clip(domain.ranges[name], -greatest, greatest).astype(old.dtype))
        new = rng.choice(ends, old.shape) if ends.size else new
    changed = rng.random(old.shape) < rng.choice([0.3, 0.1, 2 / max(old.size, 1)])
    return with_masks_kept(replace(trial, inputs={**trial.inputs, name: np.where(changed, new, old)}), domain)
