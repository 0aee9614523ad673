"""The runs of a model in float32 that its fp16 repair is held to, and how they are chosen.

The *usual* ones are the samples or ordinary generated inputs, a decoder's next steps, and inputs that take the other
branches. *Edges* and *corners* are made from one usual run for each way through the graph. One counts only if the model
runs on it and gives something that its output types can hold.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Literal, TypeAlias

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dims import MAX_DIM
from graphcert.graph.errors import RunError
from graphcert.graph.ir import Graph
from graphcert.graph.ranges import Range
from graphcert.ops.analysis import Analyzer
from graphcert.ops.flow import flow_of
from graphcert.verify.differences import flat
from graphcert.verify.evaluation import Trial
from graphcert.verify.fp16.positions import far_positions
from graphcert.verify.fp16.rare_rows import rare_rows
from graphcert.verify.fp16.runner import Fp16Runner
from graphcert.verify.fp16.trying import Trying
from graphcert.verify.fp16.wide_run import Ranges, WideRun
from graphcert.verify.inputs import edge_inputs
from graphcert.verify.inputs.decoding import Decoder
from graphcert.verify.inputs.generate import Inputs
from graphcert.verify.reliance.masks import added_to_scores
from graphcert.verify.search.continuations import next_steps, other_branches

Role: TypeAlias = Literal["usual", "edge", "corner"]
"""A repair must be accurate on the first two. At a corner it need only stay finite: there the elements are alike, and
cancel as no real data does."""

_LEAST_STEPS, _MOST_STEPS, _WORK_FOR_STEPS = 2, 8, 4e9


@dataclass(frozen=True, eq=False)
class Reference:
    """A decoder's step `follows` the one that gave its cache."""

    run: WideRun
    role: Role
    follows: "Reference | None" = None


class References:
    """Making it runs the model, and raises if there is no usual run with a finite output."""

    def __init__(
        self,
        runner: Fp16Runner,
        inputs: Inputs,
        analyzer: Analyzer,
        decoder: Decoder,
        samples: Sequence[Trial],
        progress: Callable[[str], None],
    ) -> None:
        self._runner = runner
        self._inputs = inputs
        self._caches = decoder.caches
        self._flow = flow_of(runner.graph, analyzer)
        self._trying = Trying(runner, WideRun)
        self.all = [Reference(run, "usual") for run in self._first_runs(samples, progress)]
        first = self.all[0].run
        progress("running further inputs")
        self.all += self._steps(decoder)
        self.all += self._other_branches()
        self._bases = _one_for_each_way(self.usual)
        for base in self._bases:
            self.all += [Reference(run, "edge") for run in self._edges(base.trial) if _counts(run)]
            saturated = self._trying.first(edge_inputs.saturated(base.trial, inputs.domain))
            self.all += [Reference(run, "corner") for run in saturated if _counts(run)]
        ends = list(self._at_ends(first.trial))
        self.all += [Reference(run, "edge") for run in ends if _counts(run)]
        self._bases += ends

    @property
    def usual(self) -> list[WideRun]:
        return [reference.run for reference in self.all if reference.role == "usual"]

    def corners(self, ranges: Mapping[str, tuple[float, float]]) -> list[Reference]:
        """The runs at the corners of the domain, with these further ranges in it."""
        domain = replace(self._inputs.domain, ranges={**self._inputs.domain.ranges, **ranges})
        runs = (run for base in self._bases for run in self._trying.affordable(edge_inputs.corners(base.trial, domain)))
        return [Reference(run, "corner") for run in runs if _counts(run)]

    def corner_at(self, trial: Trial) -> list[Reference]:
        """The run on one more input, such as one on which a repair has overflowed."""
        return [Reference(run, "corner") for run in self._trying.first([trial])]

    @property
    def untested(self) -> set[str]:
        """The values in those subgraphs that no run enters on which a repair must be accurate."""
        reached = {name for reference in self.all if reference.role != "corner" for name in reference.run.ranges}
        made = map(_results_in, list(self._runner.graph.graphs())[1:])
        return {name for names in made if reached.isdisjoint(names) for name in names}

    @property
    def untried(self) -> Iterator[str]:
        """A warning for each dim whose end was not reached."""
        for name, (_, high) in self._inputs.domain.dims.items():
            reached = max(x.run.trial.sizes.get(name, 0) for x in self.all if x.role != "corner")
            if 0 < reached < high < MAX_DIM:
                yield f"accuracy was tested up to {name}={reached:,}; {high:,} is too large to try, or does not run"

    def _first_runs(self, samples: Sequence[Trial], progress: Callable[[str], None]) -> list[WideRun]:
        runs = list(self._trying.given(samples, progress) if samples else self._trying.ordinary(self._inputs))
        if shown := list(filter(_shows_something, runs)):
            return shown
        cause = "the sample inputs give no finite output" if samples else "no generated input gives a finite output"
        raise RunError(f"{cause}, so a repair cannot be checked; give {'other' if samples else 'sample'} inputs")

    def _steps(self, decoder: Decoder) -> Iterator[Reference]:
        evaluator, turns = self._runner.evaluator, count()
        start = evaluator.work

        def run(step: Trial) -> WideRun | None:
            is_spent = next(turns) >= _LEAST_STEPS and evaluator.work - start > _WORK_FOR_STEPS
            return None if is_spent else next(filter(_shows_something, self._trying.each([step])), None)

        last = self.all[0]
        for step in islice(next_steps(decoder, last.run, lambda x: (x.trial, x.outputs), run), _MOST_STEPS):
            yield (last := Reference(step, "usual", last))

    def _other_branches(self) -> list[Reference]:
        def run(trial: Trial, wanted: Collection[str]) -> tuple[WideRun, Collection[str]] | None:
            taking = (x for x in self._trying.each([trial]) if not x.ranges.keys().isdisjoint(wanted) and _counts(x))
            return next(((x, x.ranges) for x in taking), None)

        made = {name for x in self.usual for name in x.ranges}
        branches = other_branches(self._flow, self._inputs, self.usual[-1].trial, made, run)
        return [Reference(branch.run, "usual") for branch in branches if branch.run]

    def _edges(self, base: Trial) -> Iterator[WideRun]:
        flow, domain, trying = self._flow, self._inputs.domain, self._trying
        yield from trying.affordable(edge_inputs.blanked(base, domain))
        yield from trying.affordable(edge_inputs.levelled(base, domain))
        yield from trying.affordable(edge_inputs.hidden(base, domain, added_to_scores(flow)))
        yield from trying.affordable(edge_inputs.varied(base, rare_rows(flow, base, domain), domain))
        yield from trying.affordable(edge_inputs.varied(base, far_positions(flow, base, domain), domain))
        yield from trying.first(edge_inputs.spread_over_ranges(base, domain, self._caches))

    def _at_ends(self, base: Trial) -> Iterator[WideRun]:
        inputs, domain = self._inputs, self._inputs.domain
        for sizes in edge_inputs.end_sizes(inputs, base, domain, edge_inputs.LARGEST) if domain.dims else ():
            for run in self._trying.first(edge_inputs.resized(inputs, base, sizes)):
                yield run
                yield from self._trying.first(edge_inputs.unmasked(run.trial, domain))


def ranges_in(references: Iterable[Reference]) -> dict[str, Range]:
    """Of the values that the usual runs reach. The others show how large those get, but not how near to 0."""
    seen = Ranges()
    for reference in sorted(references, key=lambda reference: reference.role != "usual"):
        for name, extent in reference.run.ranges.items():
            if reference.role == "usual":
                seen.take(name, extent)
            elif name in seen:
                low, high = seen[name].joined(extent)
                seen[name] = Range(low if low < 0 else seen[name].low, high if high > 0 else seen[name].high)
    return seen


def _results_in(body: Graph) -> set[str]:
    return {name for node in body.all_nodes() for name in node.outputs if name}


def _one_for_each_way(runs: Sequence[WideRun]) -> list[WideRun]:
    """The first run, and each that reaches a value which none before it has. A decoder's cache is such a value."""
    reached: set[str] = set()
    bases: list[WideRun] = []
    for run in runs:
        if not bases or not reached.issuperset(run.ranges):
            bases.append(run)
            reached.update(run.ranges)
    return bases


def _shows_something(run: WideRun) -> bool:
    return any(np.isfinite(x.array).any() for x in flat(run.outputs))


def _counts(run: WideRun) -> bool:
    floats = ((x.array, dtypes.float_format(x.dtype)[2]) for x in flat(run.outputs) if dtypes.is_float(x.dtype))
    return _shows_something(run) and not any(
        float(np.abs(x[np.isfinite(x)]).max(initial=0)) > most for x, most in floats
    )
