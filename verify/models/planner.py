"""All the trials for two foreign graphs: the schedule, what the prover suspects, and what the graphs hint at."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice, product

from graphcert.graph.limits import MAX_ELEMENTS
from graphcert.ops.analysis import Analyzer
from graphcert.verify.differences import where
from graphcert.verify.inputs import distributions
from graphcert.verify.inputs.extremes import extremes
from graphcert.verify.inputs.generate import Inputs
from graphcert.verify.inputs.mask_patterns import longest_and_shortest
from graphcert.verify.inputs.sizes import Sizes, distinct
from graphcert.verify.judge.hearing import JudgeOptions
from graphcert.verify.proof.attempt import Level
from graphcert.verify.proof.prover import Proof
from graphcert.verify.reliance.masks import has_position_bias
from graphcert.verify.search.fitted_models import owed_landmarks
from graphcert.verify.search.hinted import Hinted, Obligation
from graphcert.verify.search.moved_steps import moved_steps
from graphcert.verify.search.schedule import Compared, TrialPlan, parting_sizes, schedule
from graphcert.verify.search.suspects import suspected
from graphcert.verify.search.table_rows import owed_rows
from graphcert.verify.signed_zeros import SignedZeros

_LONG = 2048


class TrialPlanner:
    """`inputs` are for `before`, and `terms` those that the trials are judged on."""

    def __init__(
        self, inputs: Inputs, before: Compared, after: Compared, terms: JudgeOptions, analyzer: Analyzer
    ) -> None:
        self._inputs = inputs
        self._before, self._after = before, after
        self._terms = terms
        self._analyzer = analyzer

    def plans(self, prove: Callable[[], Proof], has_work: Callable[[], bool]) -> Iterator[TrialPlan]:
        """A proof is followed by trials too, which guard the prover, and warn of what lies outside the domain."""
        hinted = self._hinted_plans(prove)
        sides, nonfinite = (self._before, self._after), self._terms.same_nans
        plans = schedule(self._inputs, *sides, hinted, prove, has_work, nonfinite=nonfinite)
        yield from islice(plans, 1)  # It sets the budget, and may spare the prover its work.
        proof = prove()
        suspects = suspected(proof.suspects, self._inputs)
        yield from (TrialPlan(sizes, needed=True, chosen=chosen) for sizes, chosen in suspects)
        yield from self._for_what_is_relied_on(proof)
        yield from plans

    def owed(self, is_open: Callable[[Sizes], bool]) -> Iterator[Obligation]:
        """What is left after the plans. Sizes are open if they lie in the domain, and no trial has passed at them."""
        advice = "if it cannot occur, say so with --dim"
        for claim, sizes in parting_sizes(self._inputs, self._before, self._after):
            if is_open(sizes) and self._inputs.largest(sizes) <= MAX_ELEMENTS:
                yield Obligation(TrialPlan(sizes, needed=True), f"{claim}{where(sizes)}, and that", advice)
        for owed in self._hinted.obligations():
            if not owed.points or not owed.plan or owed.plan.chosen or is_open(owed.plan.sizes):
                yield owed
        yield from owed_landmarks(self._inputs, self._before, self._after)
        yield from owed_rows(self._inputs, self._before, self._after, self._analyzer)

    def worth_trying(self, proof: Proof, is_open: Callable[[Sizes], bool]) -> Iterator[TrialPlan]:
        """Costly trials that no verdict waits for, where the proof is not whole.

        A bias by position needs a long input. And a proof of meaning says nothing of overflow or rounding, which may
        set in only at a size that is hinted at.
        """
        sizes = self._inputs.sizes
        if has_position_bias(self._before.flow) or has_position_bias(self._after.flow):
            least = dict.fromkeys(sizes.primes(), 1)
            longest = (sizes.solve({**least, s.name: min(s.high, _LONG)}, [s.name], far=True) for s in sizes.leading)
            for at, rows in product(distinct(longest), longest_and_shortest(self._inputs.domain)):
                yield TrialPlan(at, needed=True, chosen=rows)
        if proof.level >= Level.MEANING:
            plans = (owed.plan for owed in self._hinted.solved() if owed.points and owed.plan)
            yield from (plan for plan in plans if is_open(plan.sizes))

    @cached_property
    def _hinted(self) -> Hinted:
        sides = self._before, self._after
        changed = {node for side in sides for node in side.rewritten}
        return Hinted(self._inputs, [side.flow for side in sides], [side.graph for side in sides], changed)

    def _hinted_plans(self, prove: Callable[[], Proof]) -> Iterator[TrialPlan]:
        """Where the meaning is proved, nothing is owed, but a value may still show a loss of float safety."""
        if prove().level >= Level.MEANING:
            yield from (replace(owed.plan, needed=False) for owed in self._hinted.solved() if owed.plan)
        yield from self._hinted.optional()

    def _for_what_is_relied_on(self, proof: Proof) -> Iterator[TrialPlan]:
        inputs, before = self._inputs, self._before
        for sizes in map(inputs.sizes.roomy, inputs.sizes.ordinary()[:1]):
            bends = extremes(before.flow, inputs, before.rewritten)
            yield from (TrialPlan(sizes, needed=True, bend=bend) for bend in bends)
            if proof.level < Level.UNSIGNED and SignedZeros(before.whole, self._analyzer).reaches_divisor(
                before.results
            ):
                yield from (TrialPlan(sizes, style, needed=True) for style in distributions.SIGNED_ZEROS)
        if proof.level < Level.UNSIGNED:
            yield from moved_steps(before.whole, self._after.whole, self._terms.unrun, inputs, self._analyzer)
