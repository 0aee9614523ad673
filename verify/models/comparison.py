"""May one foreign graph replace another? The search for a difference, and what is said of it."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from graphcert.graph import dims
from graphcert.graph.domain import input_symbols, with_sizes
from graphcert.graph.errors import GraphcertError, ModelError, RunError, UnsupportedError
from graphcert.graph.ir import Graph, Node
from graphcert.graph.types import tensor_type
from graphcert.graph.window import PARTS, Evidence, Finding, Part
from graphcert.interp.values import Mode
from graphcert.ops.agreement import second_reading
from graphcert.ops.analysis import Analyzer, Facts, entry_types
from graphcert.ops.flow import downstream, flow_of
from graphcert.verify import hashing, pairing
from graphcert.verify.bundles import BundlingEvaluator
from graphcert.verify.differences import flat, shows
from graphcert.verify.evaluation import Evaluation, Trial
from graphcert.verify.files.interface import tied_dims
from graphcert.verify.inputs.assumptions import assumptions
from graphcert.verify.inputs.generate import Inputs, special_numbers
from graphcert.verify.inputs.sizes import Sizes, distinct
from graphcert.verify.judge.guard import acquits
from graphcert.verify.judge.hearing import MAX_SAMPLES, JudgeOptions
from graphcert.verify.judge.judge import Outcome, PastMargin, Void, judge
from graphcert.verify.models.conversion import measure_conversion
from graphcert.verify.models.hint_runs import hint_runs
from graphcert.verify.models.locate import first_wrong_node
from graphcert.verify.models.outcome import Result, SearchOptions
from graphcert.verify.models.padding import past_odd_masks
from graphcert.verify.models.planner import TrialPlanner
from graphcert.verify.models.readings import by_both_readings
from graphcert.verify.models.shrink import shortened, shrunk
from graphcert.verify.proof.attempt import Level
from graphcert.verify.proof.prover import CONTRADICTION, Proof, Prover
from graphcert.verify.proof.two_models import prove_models
from graphcert.verify.proposals import Proposals
from graphcert.verify.reliance.masks import binary_masks, holds_numbers
from graphcert.verify.reliance.shifts import with_rounding_stated
from graphcert.verify.reliance.values import inner_constants, relied_on
from graphcert.verify.search.costs import FEW_SAMPLES, LARGE_TENSOR, TrialCost, cost_of, samples_for
from graphcert.verify.search.cutouts import Cutouts
from graphcert.verify.search.edits import up_to_the_edit
from graphcert.verify.search.obligations import Obligations
from graphcert.verify.search.regions import rewritten
from graphcert.verify.search.schedule import Compared, TrialPlan, opened

MIN_TRIALS = 3
_LEAST_WORK, _MOST_WORK, _WORK_IN_TRIALS = 7e8, 1.2e10, 40
"""The budget for optional trials is that of so many first trials, within these bounds."""

_BEHIND_A_PROOF = 0.25
"""The share of it that is left once the meaning is proved, and only float safety is still looked for."""

_WORK_FOR_LONG_TRIALS = 1e9
"""In the units of `TrialCost.work`: a few trials of a small attention over some thousand positions."""

_PLANNING_WORK = 5_000
"""For each dim and each shape of a plan, whether or not it is run."""

_COSTLY_RUN, _UNFORESEEN = 4e9, 8
"""A generated trial is dropped if one run takes that much work, and so many times what its sizes account for."""

_LARGEST_OPTIONAL = 1 << 21
_QUICK_SAMPLES = 4


def compare(before: Graph, after: Graph, options: SearchOptions) -> Result:
    """The graphs have the same interface."""
    return past_odd_masks(partial(by_both_readings, _searched), *_prepared(before, after, options), options)


def proved_parts(before: Graph, after: Graph, analyzer: Analyzer) -> tuple[Part, ...]:
    """As much as `compare` would prove, by both readings, with no trial. The caller must make some: they guard it."""
    options = SearchOptions()
    before, after = _prepared(before, after, options)
    reread = second_reading(before, analyzer).graph, second_reading(after, analyzer).graph
    pairs = (pairing.paired(old, new, ()) for old, new in dict.fromkeys(((before, after), reread)))
    try:
        return min((_Search(pair, options).proved() for pair in pairs), key=len)
    except UnsupportedError:
        return ()


def _prepared(before: Graph, after: Graph, options: SearchOptions) -> tuple[Graph, Graph]:
    stated = {s.name: options.domain.dims.get(s.name, (0, s.high)) for s in input_symbols(before)}
    before, after = with_sizes(pairing.plain(before), stated), pairing.plain(after)
    after = pairing.with_streams_of(before, pairing.in_order_of(before, after))
    return with_rounding_stated(before), with_rounding_stated(after)


def _searched(before: Graph, after: Graph, options: SearchOptions) -> Result:
    def search(refused: Collection[Node]) -> Result:
        return _Search(pairing.paired(before, after, refused), options).run()

    try:
        return pairing.around_refusals(search, (*before.nodes, *after.nodes))
    except UnsupportedError as error:
        return Result("inconclusive", Evidence("unchecked", f"{error}; give sample inputs"))


class _Search:
    def __init__(self, pair: pairing.Pairing, options: SearchOptions) -> None:
        self._pair = pair
        self._before, self._after = pair.before, pair.after
        self._options = options
        self._analyzer = Analyzer()
        self._passed: list[Sizes] = []
        self._voids: list[Void] = []
        self._warnings: dict[str, str] = {}
        self._budget = _MOST_WORK
        self._planning = 0
        self._samples = MAX_SAMPLES
        self._untried: str | None = None

    def run(self) -> Result:
        self._analyzer.analyze(self._before)  # Raises if the original is not valid.
        for (old, new), condition in tied_dims(self._before, self._after):
            if any(map(self._is_stated, self._inputs.sizes.meeting([condition]))):
                tie = Finding("interface", f"the dims {old} and {new} may differ, but now have one name")
                return Result("different", Evidence("tested", "the interfaces differ"), tie)
        if self._is_same():
            return Result("equivalent", Evidence("proved", "both models are the same expression", proved=PARTS))
        if self._options.lossy:
            return measure_conversion(self._pair, self._options, self._inputs, self._analyzer)
        unseen, hollow = None, None
        for trial, outcome in self._outcomes() if self._before.outputs else ():
            if isinstance(outcome, Void):
                self._voids.append(outcome)
            elif isinstance(outcome, Finding) and not self._is_stated(trial.sizes):
                self._warnings.setdefault("empty", f"with an empty input, {outcome.message}")
            elif isinstance(outcome, Finding) and not self._shows(trial):
                unseen = unseen or f"{outcome.message} in exact arithmetic, but no run in the declared types shows it"
            elif isinstance(outcome, Finding) and self._is_hollow(trial):
                hollow = hollow or (trial, outcome)
            elif isinstance(outcome, Finding):
                return self._different(trial, outcome)
            else:
                self._passed.append(trial.sizes)
                if isinstance(outcome, PastMargin):
                    self._warnings.setdefault("margin", f"on values past the margin, {outcome.finding.message}")
        if hollow:
            return self._different(*hollow)
        proof = self._proof
        if proof.is_whole and not unseen:
            result = self._result("equivalent", proof.how)
            evidence = replace(result.evidence, kind="proved", proved=PARTS)
            return replace(result, evidence=evidence, assumptions=self._assumptions(tested=False))
        fault = None if proof.error == CONTRADICTION else proof.error  # The trials may share it.
        doubt = fault or self._pair.obstacle or unseen or self._too_few() or self._untried
        if doubt:
            return self._result("inconclusive", doubt)
        how = "no trial told them apart"
        tested = self._result("equivalent", f"{how}; {proof.partly}" if proof.parts else how)
        evidence = replace(tested.evidence, proved=proof.parts)
        assumed = (*self._assumptions(tested=True), *(proof.assumed if proof.parts else ()))
        return replace(tested, evidence=evidence, assumptions=assumed, obstacle=proof.obstacle)

    def proved(self) -> tuple[Part, ...]:
        return PARTS if self._is_same() else () if self._pair.obstacle else self._proof.parts

    def _is_same(self) -> bool:
        return self._takes_the_same() and hashing.is_same(self._before, self._after) and not self._pair.obstacle

    def _assumptions(self, *, tested: bool) -> tuple[str, ...]:
        return assumptions(self._inputs, finite=not self._options.nonfinite, generated=tested)

    def _result(self, verdict: Literal["equivalent", "different", "inconclusive"], how: str) -> Result:
        kind: Literal["tested", "unchecked"] = "unchecked" if verdict == "inconclusive" else "tested"
        evidence = Evidence(kind, how, len(self._passed), tuple(distinct(self._passed)))
        return Result(verdict, evidence, warnings=(*self._warnings.values(), *self._pair.warnings))

    def _takes_the_same(self) -> bool:
        """Whether each input keeps its element type and its default."""
        old, new = ({name: w.digest for name, w in graph.defaults.items()} for graph in (self._before, self._after))
        types = {port.name: tensor_type(port.type).dtype for port in self._after.inputs}
        return old.items() <= new.items() and all(
            types[port.name] == tensor_type(port.type).dtype for port in self._before.inputs
        )

    @cached_property
    def _proof(self) -> Proof:
        options, before = self._options, self._before
        tied = any(True for _ in tied_dims(before, self._after))
        if self._pair.unrun or tied or not self._takes_the_same():
            return Proof(Level.NOTHING)
        options.progress("proving")
        stated = with_sizes(before, options.domain.sizes_in(before))
        prover = Prover(self._analyzer, Proposals())
        proof = prove_models(stated, self._after, prover, lambda: self._hint_runs, options.domain, options.links)
        # Only the same operations are sure to give the same NaNs, and the same last bits.
        is_of_reals = Level.INTERFACE < proof.level < Level.UNSIGNED
        too_little = is_of_reals and (options.nonfinite or self._changes_bits(guards=not proof.bounds_guards))
        return replace(proof, level=Level.INTERFACE) if too_little else proof

    def _changes_bits(self, *, guards: bool = True) -> bool:
        """Whether a rewritten node gives a value in which `before` relies on more than the reals."""
        relied = relied_on(self._before, self._analyzer, with_guards=guards).keys() - inner_constants(self._before)
        return not relied.isdisjoint(self._sides[0].results)

    @cached_property
    def _hint_runs(self) -> tuple[Evaluation, Evaluation] | None:
        return hint_runs(self._before, self._after, self._evaluator, self._analyzer, self._options)

    def _too_few(self) -> str | None:
        real = sum(map(self._is_stated, self._passed))
        noisy = [void for void in self._voids if void.noisy]
        if real >= MIN_TRIALS and real > len(noisy):
            return None
        voids = noisy or self._voids or [Void("no sizes meet the requirements of the original")]
        return f"only {real} trials counted: {voids[0].reason}"

    def _is_hollow(self, trial: Trial) -> bool:
        """Whether an output is empty though no input is, as when a window does not fit. Runtimes disagree there."""
        if trial.sample or not all(x.size for x in trial.inputs.values()):
            return False
        outputs = flat(self._evaluator.evaluate(self._before, trial, Mode.STRICT).outputs)
        with suppress(RunError, ModelError):
            outputs += flat(self._evaluator.evaluate(self._after, trial, Mode.STRICT).outputs)
        return not all(x.array.size for x in outputs)

    def _is_stated(self, sizes: Sizes) -> bool:
        """A dim of 0 is outside the domain unless the user has put it there."""
        return all(size or name in self._options.domain.dims or name not in self._dims for name, size in sizes.items())

    @cached_property
    def _dims(self) -> set[str]:
        return {s.name for s in input_symbols(self._before)}

    @cached_property
    def _sides(self) -> tuple[Compared, Compared]:
        facts = self._analyzer.analyze(self._before)
        given = {**entry_types(self._after), **{port.name: facts.types[port.name] for port in self._before.inputs}}
        try:
            theirs = self._analyzer.analyze(self._after, given)
        except ModelError as error:  # The first trial reports it.
            placeholder = facts.types[self._before.outputs[0].name]
            theirs = Facts(dict.fromkeys(self._after.defined, placeholder), (), str(error))
        old = opened(self._before, facts, rewritten(self._before, self._after), self._analyzer)
        return old, opened(self._after, theirs, rewritten(self._after, self._before), self._analyzer)

    @cached_property
    def _evaluator(self) -> BundlingEvaluator:
        return BundlingEvaluator([side.flow for side in self._sides], hashing.shared_nodes(self._before, self._after))

    @cached_property
    def _inputs(self) -> Inputs:
        nodes = [node for side in self._sides for node in side.rewritten]
        specials = special_numbers(nodes, hashing.constants_in(nodes, self._before, self._after))
        old, new = (flow_of(graph, self._analyzer) for graph in (self._before, self._after))
        masks = [name for name in binary_masks(old) if not holds_numbers(new.values[name])]
        return Inputs(self._before, self._analyzer, self._options.domain, self._options.seed, specials, masks=masks)

    @cached_property
    def _terms(self) -> JudgeOptions:
        region = set(self._sides[0].rewritten).intersection(self._before.nodes)
        unrun = [port.name for port in self._before.outputs[self._pair.real :]]
        return JudgeOptions(region, same_nans=self._options.nonfinite, unrun=unrun, analyzer=self._analyzer)

    def _judge(self, trial: Trial, terms: JudgeOptions) -> Outcome:
        outcome = judge(self._evaluator, self._before, self._after, trial, self._affordable_terms(trial, terms))
        if isinstance(outcome, Void) and outcome.refusal:
            raise outcome.refusal
        return outcome

    def _is_guarded(self, trial: Trial) -> bool:
        """Whether the proof is whole, and a look at this trial raises no doubt of it. The look may spare the prover."""
        is_open = "_proof" not in self.__dict__ or self._proof.is_whole
        agree = is_open and acquits(self._evaluator.stored_outputs, self._before, self._after, trial)
        return agree and self._proof.is_whole

    def _is_large(self, trial: Trial) -> bool:
        return self._evaluator.largest(trial.sizes) > LARGE_TENSOR

    @cached_property
    def _is_smooth(self) -> bool:
        """Whether no last bit of a rewritten value can decide a step. It takes many samples to find a near tie."""
        following = (point for side in self._sides for point in downstream(side.changed) if point.tensor.known is None)
        floats = (point for point in following if any(arg.is_float for arg in point.args))
        return all(point.is_float and not point.traits.jumps and not point.is_opaque for point in floats)

    def _affordable_terms(self, trial: Trial, terms: JudgeOptions) -> JudgeOptions:
        if self._is_large(trial) and self._is_smooth:
            return replace(terms, samples=min(terms.samples, FEW_SAMPLES), smooth=True)
        return replace(terms, samples=min(terms.samples, self._samples_for_loops(trial)))

    def _samples_for_loops(self, trial: Trial) -> int:
        if any(node.subgraphs for node in self._before.nodes):
            with suppress(GraphcertError):  # The judge says why it does not run.
                return samples_for(self._evaluator.evaluate(self._before, trial, Mode.STRICT).trips)
        return MAX_SAMPLES

    def _judge_shortest(self, trial: Trial, terms: JudgeOptions) -> tuple[Trial, Outcome]:
        """Where long loops give other results, a shorter trial may show the same for much less noise to sample."""
        if self._samples_for_loops(trial) < MAX_SAMPLES and self._differs(trial):
            short = shortened(self._before, self._inputs, trial, self._differs)
            outcome = None if short is trial else self._judge(short, terms)
            if isinstance(outcome, Finding):
                return short, outcome
        return trial, self._judge(trial, terms)

    def _differs(self, trial: Trial) -> bool:
        """Whether both graphs run, and their results are not the same. It may be by rounding alone."""
        with suppress(GraphcertError):
            return shows(*(self._evaluator.evaluate(side, trial, Mode.STRICT) for side in (self._before, self._after)))
        return False

    def _outcomes(self) -> Iterator[tuple[Trial, Outcome]]:
        for i, trial in enumerate(self._options.samples, 1):
            self._options.progress(f"sample {i} of {len(self._options.samples)}")
            try:
                self._evaluator.evaluate(self._before, trial, Mode.STRICT)
            except RunError as error:
                raise RunError(f"the original does not run on the sample inputs: {error}") from None
            yield trial, None if self._is_large(trial) and self._is_guarded(trial) else self._judge(trial, self._terms)
        inputs, rate, limited = self._inputs, None, 0
        planner = TrialPlanner(inputs, *self._sides, self._terms, self._analyzer)
        for plan in planner.plans(lambda: self._proof, lambda: self._work < self._budget):
            if sum(size == 0 for size in plan.sizes.values()) > 1 and not self._is_stated(plan.sizes):
                continue
            counts = inputs.sizes.counts(plan.sizes)
            self._planning += _PLANNING_WORK * (len(counts) + len(plan.sizes))
            if rate is not None and not self._affordable(plan, counts, *rate):
                continue
            start, steps = self._evaluator.work, self._evaluator.steps
            trial, outcome = self._try(plan)
            yield trial, outcome
            if isinstance(outcome, Void) and outcome.limit:
                limited += 1
            if limited >= MIN_TRIALS and not self._passed:  # Such as an endless Loop, whose every run is slow.
                return
            if rate is None:
                cost = self._evaluator.work - start
                rate = (self._evaluator.steps - steps) / sum(counts), max(counts)
                share = 0 if self._proof.is_whole else _BEHIND_A_PROOF if self._proof.level >= Level.MEANING else 1
                work = max(_LEAST_WORK, share * min(_WORK_IN_TRIALS * cost, _MOST_WORK))
                self._budget = start + self._options.effort * work
        if rate and self._passed and not self._proof.is_whole:
            yield from self._costly_outcomes(planner)

    def _costly_outcomes(self, planner: TrialPlanner) -> Iterator[tuple[Trial, Outcome]]:
        flows, passed = [side.flow for side in self._sides], list(self._passed)

        def is_open(at: Sizes) -> bool:
            return self._is_stated(at) and at not in passed

        if self._proof.level < Level.MEANING:
            cutouts = Cutouts(self._inputs, self._after, flows, lambda: self._hint_runs, self._analyzer)
            obligations = Obligations(flows, self._try_owed, cutouts)
            yield from obligations.outcomes(planner.owed(is_open))
            self._untried = obligations.untried
        left = _WORK_FOR_LONG_TRIALS * self._options.effort
        for plan in planner.worth_trying(self._proof, is_open):
            if (cost := cost_of(flows, plan.sizes)).fits and cost.work <= left:
                left -= cost.work
                yield self._try_owed(plan, cost)

    def _try(self, plan: TrialPlan) -> tuple[Trial, Outcome]:
        count = len(self._passed) + len(self._voids)
        spent = "" if plan.needed else f", with {self._work / self._budget:.0%} of the work for optional ones done"
        self._options.progress(f"trial {count + 1}{spent}")
        for style in plan.styles:
            terms = replace(self._terms, samples=self._samples)
            trial = plan.trial(self._inputs, style)
            if plan.is_ordinary and self._is_guarded(trial):
                return trial, None
            if not plan.needed and self._edit_passes(trial, terms):
                return trial, None
            if self._is_blown_up(trial):
                outcome: Outcome = Void("generated values make its tensors too large")
                continue
            trial, outcome = self._judge_shortest(trial, terms)
            if not isinstance(outcome, Void):
                break
            if outcome.limit == "after":
                self._warnings.setdefault("limit", outcome.reason)
        return trial, outcome

    def _is_blown_up(self, trial: Trial) -> bool:
        """Whether its values, and not its sizes, make a run costly, as a low speed does that stretches a speech."""
        if not self._has_sizes_from_data or self._is_large(trial):
            return False
        start = self._evaluator.work
        with suppress(GraphcertError):  # The judge says why it does not run.
            self._evaluator.evaluate(self._before, trial, Mode.STRICT)
        work = self._evaluator.work - start
        return work > _COSTLY_RUN and work > _UNFORESEEN * cost_of([self._sides[0].flow], trial.sizes).work

    @cached_property
    def _has_sizes_from_data(self) -> bool:
        types = self._sides[0].facts.types
        shapes = (tensor_type(types[port.name]).shape or () for port in self._before.outputs)
        return any(symbol.depends_on_data for shape in shapes for symbol in dims.symbols(*shape))

    def _edit_passes(self, trial: Trial, terms: JudgeOptions) -> bool:
        """Whether the graphs agree where their one edit ends, so that the rest need not be run."""
        if len(self._passed) < MIN_TRIALS or self._edit is None:
            return False
        return judge(self._evaluator, *self._edit, trial, self._affordable_terms(trial, terms)) is None

    @cached_property
    def _edit(self) -> tuple[Graph, Graph] | None:
        """None too if what follows the edit may turn a last bit, or a NaN, into a difference."""
        edit = None if self._pair.unrun else up_to_the_edit(self._before, self._after)
        return None if edit is None or self._changes_bits() else edit

    def _try_owed(self, plan: TrialPlan, cost: TrialCost) -> tuple[Trial, Outcome]:
        self._evaluator.capacity, self._samples = cost.store, cost.samples
        return self._try(plan)

    def _affordable(self, plan: TrialPlan, counts: Sequence[int], steps_per_element: float, first_largest: int) -> bool:
        if max(counts) > max(_LARGEST_OPTIONAL, first_largest) * (16 if plan.needed else 1):
            return False
        return plan.needed or self._work + steps_per_element * sum(counts) < self._budget

    @property
    def _work(self) -> int:
        return self._evaluator.work + self._planning

    def _shows(self, trial: Trial) -> bool:
        old = self._evaluator.evaluate(self._before, trial, Mode.STRICT)
        try:
            return shows(old, self._evaluator.evaluate(self._after, trial, Mode.STRICT))
        except (RunError, ModelError):
            return True

    def _different(self, trial: Trial, finding: Finding) -> Result:
        if self._pair.real < len(self._before.outputs):
            # What flows into an op that cannot be run may differ without any output differing.
            old, new = (
                g.computing([port.name for port in g.outputs[: self._pair.real]]) for g in (self._before, self._after)
            )
            real = _Search(pairing.Pairing(old, new, self._pair.real, (), None), self._options).run()
            doubt = f"{finding.message}, which flows into {', '.join(self._pair.unrun)}, and that cannot be run"
            return real if real.verdict == "different" else self._result("inconclusive", doubt)
        quick, start = replace(self._terms, samples=_QUICK_SAMPLES), self._evaluator.work
        limit = start + self._budget / 2
        hollow = self._is_hollow(trial)

        def fails(candidate: Trial) -> bool:
            spent = min((self._evaluator.work - start) / max(limit - start, 1), 1)
            self._options.progress(f"shrinking the counterexample: {spent:.0%} of the work that it may take")
            is_affordable = self._evaluator.work < limit and not self._is_large(candidate)
            judged = self._judge(candidate, quick) if is_affordable else None
            alike = isinstance(judged, Finding) and judged.kind == finding.kind
            return alike and self._shows(candidate) and (hollow or not self._is_hollow(candidate))

        small = shrunk(self._before, self._inputs, trial, fails)
        confirmed = finding if small is trial else self._judge(small, replace(self._terms, samples=self._samples))
        self._options.progress("finding the first wrong node")
        with np.errstate(all="ignore"):
            # Simple values make unrelated tensors equal, so the node is looked for on the inputs as they were found.
            blame = first_wrong_node(self._evaluator, self._before, self._after, (trial, trial), finding)
        trial, finding = (small, confirmed) if isinstance(confirmed, Finding) else (trial, finding)
        return replace(self._result("different", "a counterexample was run"), finding=finding, trial=trial, blame=blame)
