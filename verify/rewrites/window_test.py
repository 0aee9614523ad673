"""Testing one rewrite on its own, on generated inputs at the sizes that its edge allows."""

import math
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, cycle, islice

from graphcert.graph import dims, dtypes
from graphcert.graph.domain import Domain
from graphcert.graph.errors import GraphcertError
from graphcert.graph.ir import Graph, Weight
from graphcert.graph.types import MAX_TRACKED, TensorType, Type, dims_of, tensor_type
from graphcert.graph.window import Evidence, Finding, Window
from graphcert.ops.analysis import Analyzer
from graphcert.ops.flow import flow_of
from graphcert.verify import signed_zeros
from graphcert.verify.evaluation import STORE_BYTES, Evaluator, Trial
from graphcert.verify.hashing import constants_in
from graphcert.verify.inputs import distributions
from graphcert.verify.inputs.extremes import extremes
from graphcert.verify.inputs.generate import Inputs, special_numbers
from graphcert.verify.inputs.sizes import Sizes, calls, distinct, either_side, hints
from graphcert.verify.judge.guard import acquits
from graphcert.verify.judge.hearing import JudgeOptions
from graphcert.verify.judge.judge import Outcome, Void, judge
from graphcert.verify.proof.attempt import Level, Suspect
from graphcert.verify.proof.forms import window_form
from graphcert.verify.proof.prover import Proof
from graphcert.verify.search.costs import TrialCost, cost_of
from graphcert.verify.search.cropping import cropped
from graphcert.verify.search.hinted import Hinted
from graphcert.verify.search.obligations import Obligations
from graphcert.verify.search.schedule import TrialPlan
from graphcert.verify.search.suspects import suspected

_SMALL_STORE = 64 << 20
_MAX_SCALES = 5
_MIN_TRIALS = 3
_MAX_HINTED = 12
_MAX_TURNS = 4
_ROOMY = 64
_HINTED_ELEMENTS = 1 << 18
_BUDGET = 1 << 23
"""Elements of input, over all of a window's trials, after which it gets only the least number."""
_LARGE = _BUDGET // len(distributions.ALL)
"""Past so many elements, the budget does not reach to every kind of value."""


class Sampler:
    """Windows of one form, such as those of identical layers, are tested once.

    One that differs from a tested window only in the numbers of its weights is not tried at every size again.

    A window with large static sizes can afford few trials, so it first gets all of them cropped. Should those find
    anything, it gets them all at its real size too, which decides. If they pass and its meaning is proved, the guard
    may acquit it at the real size.
    """

    def __init__(self, analyzer: Analyzer, seed: int) -> None:
        self._evaluator = Evaluator(_SMALL_STORE)
        self._analyzer = analyzer
        self._terms = JudgeOptions(analyzer=analyzer)
        self._seed = seed
        self._layouts: set[Hashable] = set()
        self._known: dict[Hashable, Evidence | Finding] = {}

    def test(self, window: Window, proof: Proof) -> Evidence | Finding:
        """What the `proof` does not cover is tried harder. Raises if an op cannot be run."""
        before, after = window.before, window.after
        magnitudes = tuple(window.magnitudes.get(port.name) for port in before.inputs)
        # Only a proof of the meaning says that the numbers of a weight do not matter.
        ignored = _kept(before, after) if proof.level >= Level.MEANING else lambda weight: False
        key = window_form(before, after, ignored=ignored), magnitudes
        if key not in self._known:
            self._known[key] = self._test(window, proof)
        return self._known[key]

    def _test(self, window: Window, proof: Proof) -> Evidence | Finding:
        before, after, magnitudes = window.before, window.after, window.magnitudes
        layout = window_form(before, after, ignored=is_mere_data)
        nodes = [*before.all_nodes(), *after.all_nodes()]
        constants = constants_in(nodes, before, after)
        specials = special_numbers(nodes, constants)
        domain = Domain(ranges={**_within_margin(before, proof.margin), **magnitudes})
        inputs = Inputs(before, self._analyzer, domain, self._seed, specials, either_sign=True, masks=())
        passed: list[Sizes] = []
        spent, reason = 0, "no sizes meet its requirements"
        tested = layout in self._layouts
        # The scores of an attention are far larger than its operands.
        flows = [flow_of(before, self._analyzer)] if window.is_guess else []

        def largest(sizes: Sizes) -> int:
            return max(inputs.largest(sizes), cost_of(flows, sizes).largest)

        is_large = any(largest(sizes) > _LARGE for sizes in inputs.sizes.ordinary()[:1])
        scouted = self._cropped(window, proof) if is_large and not tested else None
        budget = math.inf if isinstance(scouted, Finding) else _BUDGET
        short = scouted.trials if isinstance(scouted, Evidence) else 0
        least = 1 if short and proof.level >= Level.MEANING else _MIN_TRIALS
        planned = _for_values(inputs) if tested else _schedule(inputs, before, hints(constants), passed, least)
        sums = _for_long_sums(inputs, self._analyzer.analyze(after).types) if is_large else ()
        for plan in chain(planned, sums, _suspected(inputs, proof.suspects)):
            if spent > budget and not plan.needed and len(passed) >= least:
                continue
            for style in plan.styles:
                trial = plan.trial(inputs, style)
                is_acquitted = is_large and least == 1 and acquits(self._evaluator.outputs, before, after, trial)
                outcome = None if is_acquitted else judge(self._evaluator, before, after, trial, self._terms)
                spent += largest(plan.sizes)
                if is_large:
                    self._evaluator.forget()
                if isinstance(outcome, Finding):
                    return outcome
                if not isinstance(outcome, Void):
                    passed.append(plan.sizes)
                    break
                reason = outcome.reason
                if outcome.refusal:
                    return Evidence("unchecked", reason)
        if sum(0 not in sizes.values() for sizes in passed) < least:
            return Evidence("unchecked", f"too few trials ran: {reason}")
        if proof.margin and not is_large and (finding := self._with_extremes(window, inputs)):
            return finding
        if proof.level < Level.MEANING and (shortfall := self._try_hints(window, inputs, passed)):
            return shortfall
        self._layouts.add(layout)
        assumed = "".join(f", assuming magnitudes from {low:.3g} to {high:.5g}" for low, high in magnitudes.values())
        how = f"run on generated inputs{f', and {short} more times cropped' if short else ''}{assumed}"
        return Evidence("tested", how, len(passed), tuple(distinct(passed)))

    def _with_extremes(self, window: Window, inputs: Inputs) -> Finding | None:
        """On masks that hide whole rows, and on what a guard waits for. No margin holds for those."""
        unbounded = Inputs(window.before, self._analyzer, Domain(), self._seed, masks=())
        bends = extremes(flow_of(window.before, self._analyzer), unbounded)
        trials = (bend(inputs.trial(inputs.sizes.ordinary()[0], distributions.NORMAL)) for bend in bends)
        outcomes = (judge(self._evaluator, window.before, window.after, trial, self._terms) for trial in trials)
        return next((outcome for outcome in outcomes if isinstance(outcome, Finding)), None)

    def _cropped(self, window: Window, proof: Proof) -> Evidence | Finding | None:
        """What the trials of the cropped window show, if there is one that runs."""
        sides = cropped(window.before, window.after)
        try:
            return sides and self._test(
                replace(window, before=sides[0], after=sides[1]), Proof(proof.level, margin=proof.margin)
            )
        except GraphcertError:
            return None

    def _try_hints(self, window: Window, inputs: Inputs, passed: list[Sizes]) -> Evidence | Finding | None:
        """None if every size and threshold that the window hints at has been tried, and has `passed`."""
        sides = window.before, window.after
        flows = [flow_of(side, self._analyzer) for side in sides]

        def run(plan: TrialPlan, cost: TrialCost) -> tuple[Trial, Outcome]:
            evaluator = Evaluator(cost.store) if cost.store > STORE_BYTES else self._evaluator
            for style in plan.styles:
                trial = plan.trial(inputs, style)
                outcome = judge(evaluator, *sides, trial, replace(self._terms, samples=cost.samples))
                if not isinstance(outcome, Void):
                    passed.append(plan.sizes)
                    break
            return trial, outcome

        hinted = Hinted(inputs, flows, sides, {node for side in sides for node in side.all_nodes()})
        obligations = Obligations(flows, run)
        for _, outcome in obligations.outcomes(hinted.obligations()):
            if isinstance(outcome, Finding):
                return outcome
        return Evidence("unchecked", obligations.untried) if obligations.untried else None


def _within_margin(before: Graph, margin: float | None) -> dict[str, tuple[float, float]]:
    """The magnitudes for which alone a proof claims the meaning."""
    types = {port.name: tensor_type(port.type).dtype for port in before.inputs}
    return {
        name: (0, margin) for name, dtype in types.items() if margin and dtype is not None and dtypes.is_float(dtype)
    }


def without_cropping(how: str) -> str:
    """What the evidence of a test says apart from its cropped trials, which a window that is tried briefly lacks."""
    return re.sub(r", and \d+ more times cropped", "", how)


def is_mere_data(weight: Weight) -> bool:
    """Of a float weight. A shorter list may decide a shape, as Resize's scales do."""
    return weight.array.size > _MAX_SCALES


def _schedule(
    inputs: Inputs, before: Graph, suggested: list[int], passed: list[Sizes], least: int
) -> Iterator[TrialPlan]:
    """`passed` grows as the trials are run. The `least` number of them are at ordinary sizes."""
    plan = inputs.sizes
    ordinary = plan.ordinary()
    if not ordinary:
        return
    edge = calls(dim for port in before.inputs for dim in dims_of(port.type))
    turning = plan.meeting(condition for call in islice(edge, _MAX_TURNS) for condition in either_side(call))
    limit = max(_HINTED_ELEMENTS, inputs.largest(ordinary[0]))
    hinted = [sizes for sizes in islice(plan.around(suggested), 4 * _MAX_HINTED) if inputs.largest(sizes) <= limit]
    needed = distinct([*ordinary, *plan.empty(), *(sizes for sizes in turning if inputs.largest(sizes) <= limit)])
    others = distinct([*needed, *plan.edges(), *hinted[-_MAX_HINTED:]])[len(needed) :]
    for sizes in [*needed, *ordinary[:1] * (least - len(ordinary))]:
        yield TrialPlan(sizes, needed=True)
    for sizes, style in zip(others, cycle(distributions.ALL)):
        yield TrialPlan(sizes, style)
    # Where every output follows from the shapes, values cannot matter to `before`. A few show if they do to `after`.
    results = [inputs.facts.types[port.name] for port in before.outputs]
    planned = set(plan.symbols)
    by_shape = all(
        isinstance(t, TensorType) and t.elements is not None and set(dims.symbols(*dims_of(t))) <= planned
        for t in results
    )
    roomy = next((sizes for sizes in passed if 0 not in sizes.values()), ordinary[0])
    if inputs.largest(roomy) < _ROOMY:  # A few elements would seldom hold the one value that matters.
        wide = (plan.solve({**roomy, s.name: _ROOMY}, [s.name]) for s in plan.leading)
        roomy = next((sizes for sizes in wide if sizes and _ROOMY <= inputs.largest(sizes) <= limit), roomy)
    for style in distributions.ALL[1 : 3 if by_shape else None]:
        yield TrialPlan(roomy, style)
    if signed_zeros.reads_bits(before, inputs.facts.types):
        yield from (TrialPlan(roomy, style, needed=True) for style in distributions.SIGNED_ZEROS)


def _for_long_sums(inputs: Inputs, types: Mapping[str, Type]) -> Iterator[TrialPlan]:
    """A sum in fp16 may overflow only at its real length, which no cropped trial has."""
    if any(tensor_type(type_).dtype == dtypes.FLOAT16 for type_ in types.values()):
        yield from (TrialPlan(sizes, distributions.HUNDREDS, needed=True) for sizes in inputs.sizes.ordinary()[:1])


def _suspected(inputs: Inputs, suspects: Iterable[Suspect]) -> Iterator[TrialPlan]:
    for sizes, chosen in suspected(suspects, inputs):
        if inputs.largest(sizes) <= _BUDGET:
            yield TrialPlan(sizes, needed=True, chosen=chosen)


def _for_values(inputs: Inputs) -> Iterator[TrialPlan]:
    return (
        TrialPlan(sizes, style, needed=True) for sizes in inputs.sizes.ordinary()[:1] for style in distributions.BRIEF
    )


def _kept(before: Graph, after: Graph) -> Callable[[Weight], bool]:
    """Large weights that the rewrite leaves as they are."""
    both = {w.digest for w in before.constants.values()} & {w.digest for w in after.constants.values()}
    return lambda weight: weight.digest in both and weight.array.size > MAX_TRACKED
