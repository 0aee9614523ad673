"""The search for the fewest nodes to keep in float32, so that a repair is within its budget.

Each round ranks the layers on an input that is over the budget, and widens the first of them, until what the others add
would fit. Errors are taken to add as independent ones do, which they need not, so each round aims lower than the last.
Once a repair passes, the nodes that it can do without are narrowed again, products first.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from graphcert.graph.ir import Node
from graphcert.graph.traversal import reached
from graphcert.passes.fp16.repair import Converter, Repair
from graphcert.verify.evaluation import Evaluator
from graphcert.verify.fp16.accuracy import Accuracy, Outcome
from graphcert.verify.fp16.references import Reference
from graphcert.verify.fp16.runner import Fp16Runner
from graphcert.verify.judge.error_sources import Share

_AIMS = (0.7, 0.4, 0.2, 0.05, 0.0)
"""Each time that one input is over the budget, the share of that which the layers that stay narrow may add."""

_ROUNDS = 12

_WORK_FOR_NARROWING, _WORK_FOR_A_NODE, _LEAST_TRIES = 5e9, 1e6, 4


@dataclass(frozen=True)
class Attempt:
    """The repair that has these nodes `kept` wide, the most needed first, on some references or on all."""

    kept: tuple[Node, ...]
    repair: Repair
    runner: Fp16Runner
    outcomes: Sequence[Outcome]

    @cached_property
    def worst(self) -> Outcome:
        return max(self.outcomes, key=lambda outcome: outcome.needs)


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
        self._hard: list[Reference] = []

    def best(self) -> Attempt:
        """One that is accepted, or else the one that came closest. Either has run on all the references."""
        closest = attempt = self._until_it_fails(self._tried(()))
        misses = Counter[Reference]()
        for _ in range(_ROUNDS if self._is_of_use(attempt) else 0):
            if self._fits(attempt) or misses[attempt.worst.reference] == len(_AIMS):
                break
            more = self._suspects(attempt, _AIMS[misses[attempt.worst.reference]] * self._budget)
            misses[attempt.worst.reference] += 1
            attempt = self._tried((*attempt.kept, *more)) if more else attempt
            if self._fits(attempt):
                attempt = self._until_it_fails(self._narrowed(attempt))
            closest = min(filter(self._is_of_use, (closest, attempt)), key=lambda x: x.worst.needs)
        if self.accepts(attempt):
            return attempt
        return replace(closest, outcomes=list(self._accuracy.outcomes(closest.runner, self._references)))

    def accepts(self, attempt: Attempt) -> bool:
        return self._fits(attempt) and self._is_of_use(attempt)

    def shares(self, attempt: Attempt) -> list[Share]:
        """What each layer adds, on the input that is worst off."""
        self._progress("ranking the layers")
        return self._accuracy.shares(attempt.repair.graph, attempt.worst.reference)

    def _fits(self, attempt: Attempt) -> bool:
        return attempt.worst.needs <= self._budget

    def _is_of_use(self, attempt: Attempt) -> bool:
        return attempt.repair.narrows or not self._must_narrow

    def _tried(self, kept: tuple[Node, ...]) -> Attempt:
        """On the references that a repair has failed on, and for a decoder's step on the steps before it."""
        self._progress(f"checking a repair with {len(kept):,} more nodes in float32" if kept else "checking the repair")
        repair = self._converter.repair(kept)
        runner = Fp16Runner(repair.graph, as_if=False, evaluator=self._evaluator)
        hard = reached(self._hard, lambda reference: [reference.follows] if reference.follows else [])
        outcomes = self._accuracy.outcomes(runner, [reference for reference in self._references if reference in hard])
        return Attempt(kept, repair, runner, list(outcomes))

    def _until_it_fails(self, attempt: Attempt) -> Attempt:
        outcomes = []
        for outcome in self._accuracy.outcomes(attempt.runner, self._references):
            outcomes.append(outcome)
            if outcome.needs > self._budget:
                self._hard.append(outcome.reference)
                break
        return replace(attempt, outcomes=outcomes)

    def _suspects(self, attempt: Attempt, room: float) -> list[Node]:
        """The nodes behind the first layers, so many that the others add no more than `room`."""
        shares = sorted(self.shares(attempt), key=lambda share: -share.error)
        left = math.fsum(share.error**2 for share in shares)
        if left and attempt.worst.needs < math.inf:  # They explain less than there is if it came with the cache.
            room *= min(math.sqrt(left) / attempt.worst.needs, 1)
        suspects: dict[Node, None] = {}
        for share in shares:
            if room and left <= room**2:
                break
            values = [name for node in share.layer.nodes[:-1] for name in node.outputs]
            suspects.update(dict.fromkeys(self._converter.behind(attempt.repair, [*values, share.layer.result])))
            left -= share.error**2
        kept = set(attempt.kept)
        return [node for node in suspects if node not in kept]

    def _narrowed(self, attempt: Attempt) -> Attempt:
        """Without the kept nodes that it can do without. They are tried in ever smaller parts, while the work lasts."""
        leaner, tries, start = attempt, 0, self._evaluator.work
        costly = [node for node in attempt.kept if self._converter.is_costly(node)]
        waiting = [part[::-1] for part in (costly, [node for node in attempt.kept if node not in costly]) if part]
        while waiting:
            work = self._evaluator.work - start + tries * _WORK_FOR_A_NODE * attempt.repair.graph.node_count
            if tries >= _LEAST_TRIES and work > _WORK_FOR_NARROWING:
                break
            part = waiting.pop(0)
            fewer, tries = tuple(node for node in leaner.kept if node not in part), tries + 1
            if fewer and self._fits(tried := self._tried(fewer)):
                leaner = tried
            elif len(part) > 1:
                halves = [part[: len(part) // 2], part[len(part) // 2 :]]
                waiting = halves + waiting if part[0] in costly else waiting + halves
        return leaner
