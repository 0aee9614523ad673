"""The quick check: a few trials, at sizes and in styles that differ from graph to graph."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

from graphcert.fuzz.case import Case
from graphcert.fuzz.generate.builder import SIZES
from graphcert.fuzz.targets import last_bits
from graphcert.fuzz.targets.tallies import reaching
from graphcert.graph.domain import Domain
from graphcert.graph.errors import GraphcertError, ModelError, RunError, UnsupportedError
from graphcert.graph.ir import Graph
from graphcert.graph.window import Finding
from graphcert.interp.values import Mode
from graphcert.ops.analysis import Analyzer
from graphcert.verify.differences import shows
from graphcert.verify.evaluation import Evaluation, Evaluator, Trial
from graphcert.verify.hashing import by_name, constants_in, hashes
from graphcert.verify.inputs import distributions
from graphcert.verify.inputs.feeds import fitted
from graphcert.verify.inputs.generate import MAX_GENERATED_TRIPS, Inputs, special_numbers
from graphcert.verify.inputs.sizes import Sizes
from graphcert.verify.judge.hearing import JudgeOptions
from graphcert.verify.judge.judge import Void, judge
from graphcert.verify.pairing import why_not_run
from graphcert.verify.search.regions import rewritten

_SIZES = (1, 2, 2, 3, 3, 4, 5, 6, 7, 8)
_WISHES = 6
_STORE_BYTES = 32 << 20


class Bench:
    """What is kept from graph to graph, since small graphs share many nodes and shapes."""

    def __init__(self) -> None:
        self.analyzer = Analyzer()
        self.evaluator = Evaluator(_STORE_BYTES)


class Probed(NamedTuple):
    """The `trials` that passed, each by the values that it was `reaching`, and the first that told two graphs apart.

    It is `unrun` if only the original ran.
    """

    trials: Sequence[frozenset[str]] = ()
    difference: tuple[Finding, Trial] | None = None
    unrun: bool = False


class Probe:
    """Runs one graph. With `empty`, its third trial may have a dim at 0. It has `extra` trials with other values."""

    def __init__(
        self,
        bench: Bench,
        graph: Graph,
        case: Case,
        *,
        empty: bool = False,
        extra: int = 0,
        domain: Domain | None = None,
    ) -> None:
        self._evaluator = bench.evaluator
        self._analyzer = bench.analyzer
        self._graph = graph
        self._case = case
        self._empty = empty
        self._extra = extra
        self._rng = random.Random(case.seed)
        self._waiting = self._attempts()
        nodes = list(graph.all_nodes())
        self.inputs = Inputs(
            graph, bench.analyzer, domain or Domain(), case.seed, special_numbers(nodes, constants_in(nodes, graph))
        )

    @cached_property
    def first(self) -> tuple[Trial, Evaluation] | None:
        """The first trial on which the whole graph runs, with its strict results."""
        return next(self.running(self._graph), None)

    def both(self, after: Graph) -> tuple[Evaluation, Evaluation] | None:
        """The strict results of both graphs on the first trial."""
        with suppress(UnsupportedError):
            if self.first and (new := self._run(after, self.first[0])):
                return self.first[1], new
        return None

    def difference(self, after: Graph) -> Probed:
        """The graphs' outputs are in the same order.

        After the first trial, only the outputs that are no longer the same expression are run.
        """
        if self.first is None:
            return Probed()
        changed = _changed_outputs(self._graph, after)
        counted: list[frozenset[str]] = []
        unrun = any(map(why_not_run, after.nodes)) and not any(map(why_not_run, self._graph.nodes))
        old_part, new_part = (
            graph.computing([graph.outputs[i].name for i in changed]) for graph in (self._graph, after)
        )
        for trial, old in chain([self.first], self.running(old_part) if changed else ()):
            try:
                new = self._evaluator.evaluate(new_part if old.graph is old_part else after, trial, Mode.STRICT)
                same = old.output_digests == new.output_digests or not shows(old, new)
            except (RunError, ModelError):
                new, same = None, False
            except UnsupportedError:
                return Probed(counted, unrun=True)
            terms = None if same else JudgeOptions(set(rewritten(self._graph, after)), analyzer=self._analyzer)
            outcome = None if same else judge(self._evaluator, self._graph, after, trial, terms)
            if isinstance(outcome, Finding) and not (new and last_bits.in_float64(outcome, old, new)):
                return Probed(counted, (outcome, trial))
            counted += [] if isinstance(outcome, Void) else [reaching(old)]
            unrun |= isinstance(outcome, Void) and outcome.limit == "after"
        return Probed(counted, unrun=unrun)

    def running(self, graph: Graph) -> Iterator[tuple[Trial, Evaluation]]:
        """It goes on from the last trial that was taken."""
        for attempts in self._waiting:
            with suppress(UnsupportedError):
                yield from islice(((trial, run) for trial in attempts if (run := self._run(graph, trial))), 1)

    def _attempts(self) -> Iterator[Iterator[Trial]]:
        """For each trial, its inputs and what to fall back on."""
        rng, plan = self._rng, self.inputs.sizes
        if self._case.inputs is not None:
            given = Trial.given(*fitted(self._graph, self._case.inputs, Domain()), self._case.seed, sample=False)
            yield iter([replace(given, max_trips=MAX_GENERATED_TRIPS)])
        names = [s.name for s in plan.symbols]
        may_be_empty = [s.name for s in plan.symbols if s.low <= 0] if self._empty and rng.random() < 0.6 else []
        last = {rng.choice(may_be_empty): 0} if may_be_empty else {name: 1 for name in names if rng.random() < 0.7}
        first, second, third = (self._sizes(names, pinned) for pinned in ({}, {}, last))
        wild = rng.sample(distributions.ALL[1:], 1 + self._extra)
        plans = [(first, distributions.NORMAL), (second, wild[0]), (third, rng.choice(distributions.ALL[:4]))]
        rng.shuffle(plans)  # The first is the one that shape analysis is held to.
        for at, style in (*plans, *((first, style) for style in wild[1:])):  # The same sizes need no new tapes.
            override = rng.random() < 0.7
            if at is not None:
                yield (self.inputs.trial(at, how, override=override) for how in (style, distributions.TAME[0]))

    def _sizes(self, names: list[str], pinned: Sizes) -> Sizes | None:
        """Guessing is much cheaper than the solver."""
        plan = self.inputs.sizes
        drawn = ({name: self._rng.choice(_SIZES) for name in names} | dict(pinned) for _ in range(_WISHES))
        built_for = ({name: sizes.get(name, 1) for name in names} for sizes in self._rng.sample(SIZES, len(SIZES)))
        return next(filter(plan.allows, chain(drawn, built_for)), None) or plan.solve(plan.primes())

    def _run(self, graph: Graph, trial: Trial) -> Evaluation | None:
        try:
            return self._evaluator.evaluate(graph, trial, Mode.STRICT)
        except UnsupportedError:
            raise
        except GraphcertError:
            return None


def _changed_outputs(before: Graph, after: Graph) -> list[int]:
    def described(graph: Graph) -> list[object]:
        digests = hashes(graph, by_name(graph))
        defaults = {name: weight.digest for name, weight in graph.defaults.items() if name in before.defaults}
        return [(digests[port.name], defaults) for port in graph.outputs]

    return [i for i, (old, new) in enumerate(zip(described(before), described(after))) if old != new]
