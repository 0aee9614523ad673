"""Inputs on which to look for an fp16 overflow, when the user gives none."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.domain import Domain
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
from graphcert.verify.inputs.sizes import distinct

_WORK = 7.5e9
_LONG = (32, 256, 4096)
_LARGEST = 1 << 21
_CLIMBS = 200
_STEPS = 2
_WILD = tuple(style for style in distributions.ALL if style.name not in ("huge", "millions"))


def search(
    halves: Fp16Runner, analyzer: Analyzer, domain: Domain, seed: int, effort: float = 1
) -> Iterator[Examination]:
    """Tame inputs first, so that a witness is as plain as it can be. Then it climbs towards larger values.

    `effort` scales the work for the wild inputs, and that for the climb.
    """
    trying = Trying(halves, Examination)
    best: Examination | None = None
    for examined in _spread(halves, analyzer, domain, seed, effort * _WORK):
        yield examined
        best = examined if best is None or _height(examined) > _height(best) else best
    inputs, rng = Inputs(halves.graph, analyzer, domain, seed + 1), np.random.default_rng(seed)
    start = halves.evaluator.work
    for _ in range(_CLIMBS):
        if best is None or halves.evaluator.work - start > effort * _WORK or not best.trial.inputs:
            return
        for tried in trying.each([_mutated(best.trial, inputs, domain, rng)]):
            yield tried
            best = tried if _height(tried) >= _height(best) else best


def _spread(halves: Fp16Runner, analyzer: Analyzer, domain: Domain, seed: int, work: float) -> Iterator[Examination]:
    inputs = Inputs(halves.graph, analyzer, domain, seed, special_numbers((), ()))
    trying = Trying(halves, Examination)
    usual = list(trying.ordinary(Inputs(halves.graph, analyzer, domain, seed)))
    yield from usual
    for base in (run.trial for run in usual[:1]):
        yield from trying.affordable(edge_inputs.blanked(base, domain))
        rows = rare_rows(flow_of(halves.graph, analyzer), base, domain)
        yield from trying.affordable(edge_inputs.varied(base, rows, domain))
        yield from trying.affordable(edge_inputs.corners(base, domain))
        for sizes in edge_inputs.end_sizes(inputs, base, domain, _LARGEST):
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
        if halves.evaluator.work - start < work and inputs.largest(sizes) <= _LARGEST:
            yield from trying.each([inputs.trial(sizes, style, override=False)])


def with_next_steps(halves: Fp16Runner, decoder: Decoder, runs: Iterable[Examination]) -> Iterator[Examination]:
    """The runs, and after them the steps that follow the first, if the graph is a decoder."""
    last = None
    for run in runs:
        last = last or run
        yield run
    for _ in range(_STEPS):
        step = decoder.after(last.trial, last.outputs) if last else None
        last = next(Trying(halves, Examination).first([step] if step else []), None)
        yield from [last] if last else []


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
