"""Does a runtime compute a model rightly? The search for a fault, and what is said of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, cycle, zip_longest
from typing import Literal

from graphcert.fuzz.runtimes.locate import Suspects, narrowed
from graphcert.fuzz.runtimes.pieces import Cutter, Piece
from graphcert.fuzz.runtimes.runtime import Declined, Stored
from graphcert.fuzz.runtimes.trying import Fault, Trier, Verdict, is_costly
from graphcert.graph.errors import GraphcertError, RunError, UnsupportedError
from graphcert.graph.ir import Graph, Node
from graphcert.interp.values import Mode
from graphcert.verify import hashing, pairing
from graphcert.verify.evaluation import Trial
from graphcert.verify.inputs import distributions
from graphcert.verify.inputs.assumptions import assumptions
from graphcert.verify.inputs.generate import Inputs, special_numbers
from graphcert.verify.inputs.sizes import Sizes, hints
from graphcert.verify.judge.judge import DROWNED, Void
from graphcert.verify.judge.runs import Partly
from graphcert.verify.models.comparison import MIN_TRIALS
from graphcert.verify.models.outcome import SearchOptions
from graphcert.verify.search.schedule import TrialPlan

_WORK, _OPTIONAL_TRIALS = 4e9, 36
"""The budget for optional trials, in the evaluator's units, and the most of them. `effort` scales both."""
_LARGE = (17, 67, 259, 1031)
_TILED = ((16, 16), (33, 48), (64, 32), (128, 128))
"""Sizes for all axes at once, in turns. Kernels have other paths for whole vectors, and past their first tile."""
_LARGEST_OPTIONAL = 1 << 21
_LONGEST_STRETCH = 16


@dataclass(frozen=True)
class Conclusion:
    """`passed` has the sizes of each trial that found nothing. The `trial` shows the `fault`, in the `group`."""

    verdict: Literal["equivalent", "different", "inconclusive"]
    message: str
    passed: Sequence[Sizes] = ()
    fault: Fault | None = None
    trial: Trial | None = None
    group: Sequence[Node] = ()
    warnings: Sequence[str] = ()
    assumptions: Sequence[str] = ()


def searched(graph: Graph, model: Stored, trier: Trier, options: SearchOptions) -> Conclusion:
    """The `model` is the one that the graph was read from. The runtime is given that wherever it runs the whole."""

    def search(refused: Sequence[Node]) -> Conclusion:
        blocked = pairing.blocked(graph, refused)
        names = [port.name for port in graph.outputs]
        if blocked.keys().isdisjoint(names):
            needed = graph.computing(names) if blocked else graph
            return _Search(needed, (model, names), trier, options, None).run()
        cause = next(blocked[name] for name in names if name in blocked)
        part = graph.computing([name for name in names if name not in blocked])
        return _Search(part, (model, names), trier, options, f"{cause.kind} {cause.label!r} cannot be run").run()

    return pairing.around_refusals(lambda refused: search(list(refused)), graph.nodes)


class _Search:
    def __init__(
        self, graph: Graph, whole: tuple[Stored, list[str]], trier: Trier, options: SearchOptions, obstacle: str | None
    ) -> None:
        self._graph = graph
        self._whole = whole
        self._trier = trier
        self._options = options
        self._obstacle = obstacle
        self._hasty = True
        self._is_chaotic = False
        self._passed: list[Sizes] = []
        self._voids: list[str] = []
        self._lost: list[str] = []
        self._warnings: dict[str, None] = {}

    def run(self) -> Conclusion:
        declined = 0
        for count, (trial, is_needed) in enumerate(self._trials() if self._graph.outputs else (), 1):
            self._options.progress(f"trial {count}")
            is_early = count == 1 or (count == 2 and self._trier.evaluator.work < _WORK)
            outcome = self._try(trial, is_needed=is_needed, in_stretches=is_needed and is_early)
            if isinstance(outcome, Conclusion):
                return outcome
            if outcome is None:
                self._passed.append(trial.sizes)
                continue
            is_declined = isinstance(outcome, Declined)
            reason = f"the runtime declines the model: {outcome.reason}" if is_declined else outcome.reason
            self._voids.append(reason)
            declined += is_declined
            if trial.sample and not self._obstacle:
                self._obstacle = reason if is_declined else f"a sample counts for nothing: {reason}"
            if is_declined:
                self._warnings[f"on some inputs, {reason}"] = None
            else:
                self._lost.append(reason)
            if declined >= MIN_TRIALS and not self._passed:
                return Conclusion("inconclusive", reason)
        return self._without_fault()

    def _without_fault(self) -> Conclusion:
        """Samples are enough where no other input runs."""
        doubt, passed = self._obstacle, self._passed
        if not doubt and len(passed) < MIN_TRIALS:
            reason = self._voids[0] if self._voids else "no sizes meet the requirements of the model"
            if self._options.samples:
                self._warnings[f"too few generated inputs counted: {reason}"] = None
            else:
                doubt = f"only {len(passed)} trials counted: {reason}"
        if doubt:
            return Conclusion("inconclusive", doubt, passed, warnings=list(self._warnings))
        if self._lost:
            self._warnings[f"other trials counted for nothing ({len(self._lost)}), such as: {self._lost[0]}"] = None
        assumed = assumptions(self._inputs, finite=True, generated=True)
        return Conclusion(
            "equivalent", "no trial found a fault", passed, warnings=[*self._warnings], assumptions=assumed
        )

    def _try(self, trial: Trial, *, is_needed: bool, in_stretches: bool) -> Conclusion | Declined | Void | None:
        """A hasty fault stands only if care finds it too, in the few nodes that are left. Else haste is given up."""
        run = self._trier.evaluator.evaluate(self._graph, trial, Mode.STRICT)
        cutter, whole = Cutter(run, trial, self._inputs.facts.types), Piece(self._graph, trial)
        verdict = self._trier.verdict(whole, hasty=self._hasty, whole=self._whole)
        if isinstance(verdict, Void) and verdict.noisy and is_costly(whole, self._trier.terms.analyzer):
            self._is_chaotic = True
        elif self._is_chaotic and isinstance(verdict, Fault) and verdict.kind in ("value", "overflow"):
            verdict = DROWNED  # Such noise has peaks that no few samples show, so only stretches can tell.
        first = Suspects(cutter.nodes, whole, verdict) if isinstance(verdict, Fault) else None
        is_owed = trial.sample or not self._options.samples or self._trier.evaluator.work < _WORK
        is_cut = isinstance(verdict, Void) and is_owed and (is_needed or not verdict.noisy)
        if is_cut or (verdict is None and in_stretches):
            in_parts = self._stretches(cutter)
            first = in_parts if isinstance(in_parts, Suspects) else None
            if isinstance(verdict, Void) and in_parts is True:
                self._warnings[f"some trials were judged only a few nodes at a time: {verdict.reason}"] = None
                verdict = None
        if first is None:
            assert not isinstance(verdict, Fault)
            return verdict
        self._options.progress("cutting the model down to the wrong node")
        last = narrowed(cutter, first, lambda piece: self._trier.verdict(piece, hasty=self._hasty))
        if self._hasty and last.fault.cause in ("wrong", "hang"):
            again = self._trier.verdict(last.piece, hasty=False, whole=self._whole if last.piece is whole else None)
            if not isinstance(again, Fault):
                self._hasty = False
                return self._try(trial, is_needed=is_needed, in_stretches=in_stretches)
        if first.piece is not whole:
            message = f"given a part of the model, {last.fault.message}; the whole model's outputs do not show it"
        else:
            message = first.fault.message
        is_located = last.piece is not whole or len(last.nodes) == 1
        notes = [*self._warnings, *([] if is_located else ["no part of the model shows the fault alone"])]
        fault = first.fault if first.piece is whole else last.fault
        return Conclusion("different", message, self._passed, fault, trial, last.nodes if is_located else (), notes)

    def _stretches(self, cutter: Cutter) -> Suspects | bool:
        """The noise of a deep model may hide a fault that a few nodes show. True if they were judged, and are right.

        It is cut twice, so that a fusion which one cut parts is whole in the other.
        """
        length = max(1, min(_LONGEST_STRETCH, len(cutter.nodes) // 2))
        judged = True
        for offset in sorted({0, length // 2}):
            stretches = cutter.stretches(length, offset)
            piece = cutter.side_by_side(stretches)
            verdict = self._verdict(piece) if piece.graph.outputs else Void("nothing is left")
            if isinstance(verdict, Fault) and verdict.output:
                made = piece.graph.computing([verdict.output]).producers
                stretch = next(nodes for nodes in stretches if cutter.graph.producers[verdict.output] in nodes)
                nodes = [node for node in cutter.nodes if node in stretch or not made.keys().isdisjoint(node.outputs)]
                alone = cutter.piece(nodes, cutter.results(nodes))
                if isinstance(fault := self._verdict(alone), Fault) and fault.output:
                    return Suspects(nodes, alone, fault)
            judged &= verdict is None or isinstance(verdict, Partly)
        return judged

    def _verdict(self, piece: Piece) -> Verdict:
        """Among many outputs, a hasty judge would always doubt one."""
        return self._trier.verdict(piece, hasty=False)

    @cached_property
    def _inputs(self) -> Inputs:
        nodes, options = list(self._graph.all_nodes()), self._options
        specials = special_numbers(nodes, hashing.constants_in(nodes, self._graph))
        return Inputs(self._graph, self._trier.terms.analyzer, options.domain, options.seed, specials)

    def _trials(self) -> Iterator[tuple[Trial, bool]]:
        """The graph runs on each. With it comes whether it is needed, or only optional."""
        evaluator, effort = self._trier.evaluator, self._options.effort
        for sample in self._options.samples:
            try:
                evaluator.evaluate(self._graph, sample, Mode.STRICT)
            except RunError as error:
                raise RunError(f"the model does not run on the sample inputs: {error}") from None
            yield sample, True
        ordinary = self._inputs.sizes.ordinary()
        needed = [*ordinary, *ordinary[:1] * (MIN_TRIALS - len(ordinary))]
        if any(low <= 0 for low, _ in self._options.domain.dims.values()):
            stated = self._options.domain.dims.keys()
            needed += [at for at in self._inputs.sizes.empty() if stated >= {name for name in at if not at[name]}]
        steps = evaluator.steps
        for i, sizes in enumerate(needed):
            yield from self._made(TrialPlan(sizes, needed=True, override=i == 1))
        if not needed:
            return
        counts = self._inputs.sizes.counts
        rate = (evaluator.steps - steps) / sum(sum(counts(sizes)) for sizes in needed)
        end, largest = evaluator.work + effort * _WORK, max(_LARGEST_OPTIONAL, *counts(ordinary[0]))
        for _, plan in zip(range(int(effort * _OPTIONAL_TRIALS)), self._optional(ordinary[0])):
            if evaluator.work >= end:
                return
            if max(counts(plan.sizes)) <= largest and evaluator.work + rate * sum(counts(plan.sizes)) < end:
                yield from self._made(plan)

    def _optional(self, first: Sizes) -> Iterator[TrialPlan]:
        """Tiles, other kinds of values, long axes, sizes at the edges, and those beside the constants, in turns."""
        plan, nodes = self._inputs.sizes, list(self._graph.all_nodes())
        roomy = plan.roomy(first)
        large = (plan.solve({**plan.primes(), s.name: size}, [s.name]) for size in _LARGE for s in plan.leading)
        names = [s.name for s in plan.leading]
        tiled = (plan.solve({**plan.primes(), **dict(zip(names, cycle(sizes)))}, names) for sizes in _TILED if names)
        kinds = (
            map(TrialPlan, filter(None, tiled)),
            (TrialPlan(roomy, style, override=i % 4 > 0) for i, style in enumerate(distributions.ALL[1:], 1)),
            map(TrialPlan, filter(None, large)),
            map(TrialPlan, plan.edges() if plan.symbols else ()),
            map(TrialPlan, plan.around(hints(hashing.constants_in(nodes, self._graph)))),
        )
        return filter(None, chain.from_iterable(zip_longest(*kinds)))

    def _made(self, plan: TrialPlan) -> Iterator[tuple[Trial, bool]]:
        """In the first of its styles in which the graph runs, if there is one."""
        for style in plan.styles:
            try:
                trial = plan.trial(self._inputs, style)
                self._trier.evaluator.evaluate(self._graph, trial, Mode.STRICT)
            except GraphcertError as error:
                if isinstance(error, UnsupportedError) and error.node is not None:
                    raise
                self._voids.append(f"{error}; give sample inputs")
            else:
                yield trial, plan.needed
                return
