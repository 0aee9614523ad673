"""The search for the fewest nodes to keep in float32, so that a repair is within its budget.

Each round ranks the layers on the input that is worst off, and widens the first of them, until what the others add
would fit. Errors are taken to add as independent ones do, which they need not, so each round aims lower than the last.
Once a repair passes, the nodes that it can do without are narrowed again, products first.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from graphcert.graph.ir import Node
from graphcert.passes.fp16.repair import Converter, Repair
from graphcert.verify.evaluation import Evaluator
from graphcert.verify.fp16.accuracy import Accuracy, Outcome
from graphcert.verify.fp16.references import Reference
from graphcert.verify.fp16.runner import Fp16Runner
from graphcert.verify.judge.budget import worst
from graphcert.verify.judge.error_sources import Share

_AIMS = (0.7, 0.4, 0.2, 0.05, 0.0)
"""For each round, the share of the budget that the layers which stay narrow may add."""

_SPARE = 0.5
"""Other inputs may do worse. So above this share of the budget, the nodes that cost little are widened all the same."""

_WORK_FOR_NARROWING, _WORK_FOR_A_NODE = 6e9, 1e6


@dataclass(frozen=True)
class Attempt:
    """The repair that has these nodes `kept` wide, the most needed first."""

    kept: tuple[Node, ...]
    repair: Repair
    runner: Fp16Runner
    outcomes: Sequence[Outcome]

    @cached_property
    def worst(self) -> Outcome:
        return max(self.outcomes, key=lambda outcome: outcome.needs)

    @cached_property
    def worst_usual(self) -> Outcome:
        return max((x for x in self.outcomes if x.reference.role == "usual"), key=lambda outcome: outcome.needs)


class Widening:
    """With `must_narrow`, a repair that leaves all that matters in float32 is none."""

    def __init__(
        self,
        converter: Converter,
        accuracy: Accuracy,
        references: Sequence[Reference],
        evaluator: Evaluator,
        budget: float,
        progress: Callable[[str], None],
        *,
        must_narrow: bool,
    ) -> None:
        self._converter = converter
        self._accuracy = accuracy
        self._references = references
        self._evaluator = evaluator
        self._budget = budget
        self._progress = progress
        self._must_narrow = must_narrow
        self._hard: dict[Reference, None] = {}
        self._shares: dict[tuple[tuple[Node, ...], Reference], list[Share]] = {}

    def best(self) -> Attempt:
        """One that is accepted, or else the one that came closest."""
        closest = attempt = self._tried(())
        for aim in _AIMS if self._is_of_use(attempt) else ():
            more = [] if self._fits(attempt) else self._suspects(attempt, attempt.worst, aim * self._budget)
            if more:
                attempt = self._tried((*attempt.kept, *more))
                closest = min(filter(self._is_of_use, (closest, attempt)), key=lambda x: x.worst.needs)
        if self._fits(attempt) and attempt.kept:
            attempt = self._narrowed(attempt)
        return self._with_room(attempt) if self.accepts(attempt) else closest

    def accepts(self, attempt: Attempt) -> bool:
        return self._fits(attempt) and self._is_of_use(attempt)

    def shares(self, attempt: Attempt, outcome: Outcome) -> list[Share]:
        key = attempt.kept, outcome.reference
        if key not in self._shares:
            self._progress("ranking the layers")
            self._shares = {key: self._accuracy.shares(attempt.repair.graph, outcome.reference)}  # They hold tensors.
        return self._shares[key]

    def _fits(self, attempt: Attempt) -> bool:
        return attempt.worst.needs <= self._budget

    def _is_of_use(self, attempt: Attempt) -> bool:
        return attempt.repair.narrows or not self._must_narrow

    def _tried(self, kept: tuple[Node, ...]) -> Attempt:
        self._progress(f"checking a repair with {len(kept):,} more nodes in float32" if kept else "checking the repair")
        repair = self._converter.repair(kept)
        runner = Fp16Runner(repair.graph, as_if=False, evaluator=self._evaluator)
        attempt = Attempt(kept, repair, runner, list(self._accuracy.outcomes(runner, self._references)))
        if not self._fits(attempt):
            self._hard[attempt.worst.reference] = None
        return attempt

    def _suspects(self, attempt: Attempt, outcome: Outcome, room: float, *, cheap: bool = False) -> list[Node]:
        """The nodes behind the first layers, so many that the others add no more than `room`."""
        shares = sorted(self.shares(attempt, outcome), key=lambda share: -share.error)
        left = math.fsum(share.error**2 for share in shares)
        if left and worst(outcome.errors) < math.inf:  # They explain less than there is if it came with the cache.
            room *= min(math.sqrt(left) / worst(outcome.errors), 1)
        suspects: dict[Node, None] = {}
        for share in shares:
            values = [name for node in share.layer.nodes[:-1] for name in node.outputs]
            nodes = self._converter.behind(attempt.repair, [*values, share.layer.result])
            if (left > room**2 or not room) and not (cheap and any(map(self._converter.is_costly, nodes))):
                suspects.update(dict.fromkeys(nodes))
                left -= share.error**2
        kept = set(attempt.kept)
        return [node for node in suspects if node not in kept]

    def _narrowed(self, attempt: Attempt) -> Attempt:
        """Without the kept nodes that it does not need, as far as the work goes. Halves are tried before single ones."""
        self._progress("narrowing what need not be wide")
        kept, spent, start = attempt.kept, 0.0, self._evaluator.work
        costly = [node for node in kept if self._converter.is_costly(node)]
        waiting = [part[::-1] for part in (costly, [node for node in kept if node not in costly]) if part]
        while waiting and self._evaluator.work - start + spent < _WORK_FOR_NARROWING:
            part = waiting.pop(0)
            fewer = tuple(node for node in kept if node not in part)
            spent += _WORK_FOR_A_NODE * attempt.repair.graph.node_count
            if fewer and self._passes_the_hard(fewer):
                kept = fewer
            elif len(part) > 1:
                halves = [part[: len(part) // 2], part[len(part) // 2 :]]
                waiting = halves + waiting if part[0] in costly else waiting + halves
        leaner = attempt if kept == attempt.kept else self._tried(kept)
        return leaner if self._fits(leaner) else attempt

    def _passes_the_hard(self, kept: tuple[Node, ...]) -> bool:
        """On those references that a repair has failed on, and for a decoder's step on the steps before it."""
        runner = Fp16Runner(self._converter.repair(kept).graph, as_if=False, evaluator=self._evaluator)
        wanted = set(self._hard)
        for reference in reversed(self._references):
            wanted.update([reference.follows] if reference in wanted and reference.follows else [])
        outcomes = self._accuracy.outcomes(runner, [x for x in self._references if x in wanted])
        return all(outcome.needs <= self._budget for outcome in outcomes)

    def _with_room(self, attempt: Attempt) -> Attempt:
        usual, room = attempt.worst_usual, _SPARE * self._budget
        more = self._suspects(attempt, usual, _AIMS[0] * room, cheap=True) if usual.needs > room else []
        roomier = self._tried((*attempt.kept, *more)) if more else attempt
        gains = worst(roomier.worst_usual.errors) < _AIMS[0] * worst(usual.errors) or roomier.worst_usual.needs <= room
        return roomier if self.accepts(roomier) and gains else attempt
