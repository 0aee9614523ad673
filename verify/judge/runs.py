"""The judge of runtimes: on one trial, are these the outputs of the graph? docs/compare.md describes it for users.

It is the judge of `judge.py`, with given outputs in the place of a second graph. Their gaps to the exact run must be
explained by the allowances below. Those are wider than a rewrite's, since a runtime chooses how each op is computed.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.domain import input_symbols
from graphcert.graph.dtypes import Array, DType
from graphcert.graph.errors import GraphcertError, RunError
from graphcert.graph.ir import Graph
from graphcert.graph.types import tensor_type
from graphcert.graph.window import WIDE_MARGIN, Finding, Kind
from graphcert.interp.compiled.sweep_codes import Sweep
from graphcert.interp.values import ABSENT, Held, Mode, RunValue, tensors
from graphcert.ops.flow import downstream, flow_of, names
from graphcert.verify.differences import flat, where
from graphcert.verify.elementwise import distance, ulps
from graphcert.verify.evaluation import Evaluator, Trial
from graphcert.verify.judge import allowances
from graphcert.verify.judge.allowances import Allowance, Widths, sampled
from graphcert.verify.judge.guard import is_all_nan, is_as_accurate
from graphcert.verify.judge.hearing import Hearing, JudgeOptions
from graphcert.verify.judge.judge import (
    DROWNED,
    NOISY_SHAPES,
    Outcome,
    PastMargin,
    Void,
    drowns,
    unexplained,
)
from graphcert.verify.judge.noise import Shaker, Spread
from graphcert.verify.judge.open_results import RANDOM, RunTerms, open_values, other_reading
from graphcert.verify.judge.variants import APPROXIMATE, FLUSHING, TINY
from graphcert.verify.reliance.steps import steps_of

__all__ = ["Partly", "RunTerms", "WrongOutput", "judge_run"]

_SHAPE_SAMPLES = 4
_WAITING_TURNS = 2
_GROSS = 16
_FILL = -1e29


@dataclass(frozen=True, eq=False)
class WrongOutput(Finding):
    """A finding about the first `output` that is wrong."""

    output: str


@dataclass(frozen=True)
class Partly(Void):
    """Nothing can be said of some outputs, and the others are right."""


class RunHearing(Hearing):
    def __init__(self, evaluator: Evaluator, graph: Graph, trial: Trial, terms: RunTerms) -> None:
        options = JudgeOptions(samples=terms.samples, analyzer=terms.analyzer, smooth=terms.smooth)
        super().__init__(evaluator, graph, replace(graph, nodes=(), outputs=()), trial, options)
        self.evaluator = evaluator
        self.terms = terms

    def places(self, output: int) -> range:
        """Where an output's tensors lie in the flat lists."""
        counts = [len(tensors(value)) for value in self.strict_before.outputs[: output + 1]]
        return range(sum(counts[:-1]), sum(counts))


def judge_run(
    evaluator: Evaluator, graph: Graph, trial: Trial, outputs: Sequence[RunValue], terms: RunTerms | None = None
) -> Outcome:
    """None if the outputs are right, by either reading of a disputed form. The graph runs on the trial.

    A difference in an output that the standard leaves open makes the trial void, unless another output is wrong.
    """
    terms = terms or RunTerms()
    if len(outputs) != len(graph.outputs):
        return Finding("interface", f"it gives {len(outputs)} outputs, not {len(graph.outputs)}")
    with np.errstate(all="ignore"):
        try:
            hearing = RunHearing(evaluator, graph, trial, terms)
            if (nearer := _nearer_reading(hearing, outputs)) is not None:
                outcome = judge_run(evaluator, nearer, trial, outputs, terms)
                if not isinstance(outcome, Finding):
                    return outcome
            ports = enumerate(graph.outputs)
            left = {port.name: outputs[i] for i, port in ports if not _is_acquitted(hearing, port.name, outputs[i])}
            if len(left) < len(outputs):  # Then only what the others need is sampled.
                rest = graph.computing(list(left))
                outcome = judge_run(evaluator, rest, trial, list(left.values()), terms)
                return Partly(outcome.reason, noisy=outcome.noisy) if isinstance(outcome, Void) else outcome
            outcome = _decide(hearing, dict(enumerate(outputs)))
            return _looked_into(hearing, outputs, outcome) if isinstance(outcome, WrongOutput) else outcome
        except RunError as error:
            return Void(str(error))


def _looked_into(hearing: RunHearing, outputs: Sequence[RunValue], wrong: WrongOutput) -> Outcome:
    """A disputed form may explain all outputs at once, as it does a decoder's caches. Else each is judged apart."""
    graph = hearing.before
    has_one = len({port.name for port in graph.outputs}) == 1
    if has_one or other_reading(graph, hearing.terms.analyzer):
        outcome = _doubted(hearing, outputs, wrong)
        if has_one or not isinstance(outcome, Finding):
            return outcome
    return _apart(hearing, outputs, wrong.output)


def _nearer_reading(hearing: RunHearing, outputs: Sequence[RunValue]) -> Graph | None:
    """The other reading of a costly graph, if the outputs lie nearer to that. To rule out ours takes every sample."""
    terms = hearing.terms
    reading = other_reading(hearing.before, terms.analyzer) if terms.costly and not terms.own else None
    if reading is None:
        return None

    def gap(values: Sequence[RunValue]) -> float:
        if any(map(_mismatch, values, outputs)):
            return math.inf
        return sum(float(distance(x, y).sum()) for x, y in zip(flat(values), flat(outputs)))

    try:
        second = hearing.evaluator.evaluate(reading.graph, hearing.trial, Mode.STRICT)
    except GraphcertError:
        return None
    return reading.graph if gap(second.outputs) < gap(hearing.strict_before.outputs) else None


def _apart(hearing: RunHearing, outputs: Sequence[RunValue], doubted: str) -> Outcome:
    """A sample of noise in which one output has another shape is lost to all, so a `doubted` one is judged alone."""
    graph, given = hearing.before, {port.name: x for port, x in zip(hearing.before.outputs, outputs)}

    def judged(names: Sequence[str]) -> Outcome:
        values = [given[name] for name in names]
        return judge_run(hearing.evaluator, graph.computing(names), hearing.trial, values, hearing.terms)

    if isinstance(alone := judged([doubted]), Finding):
        return alone
    others = judged([name for name in given if name != doubted])
    if isinstance(others, Finding) or (alone and others and not isinstance(others, Partly)):
        return others
    lost = alone or others
    return Partly(lost.reason, noisy=lost.noisy) if isinstance(lost, Void) else lost


def _is_acquitted(hearing: RunHearing, output: str, given: RunValue) -> bool:
    """By the quick look of the guard, which only a costly graph gets."""
    if not hearing.terms.costly:
        return False
    strict, exact = hearing.strict_before[output], hearing.exact_before[output]
    if _mismatch(strict, given) or _mismatch(strict, exact) or is_all_nan(flat([strict])):
        return False
    triples = zip(*(flat([value]) for value in (strict, given, exact)))
    return all(not distance(old, new).any() or is_as_accurate(old, new, truth) for old, new, truth in triples)


def _doubted(hearing: RunHearing, outputs: Sequence[RunValue], wrong: WrongOutput) -> Outcome:
    """What is left of a finding without the outputs that are open or disputed."""
    graph, trial, terms = hearing.before, hearing.trial, hearing.terms
    reasons = open_values(hearing.evaluator, graph, trial, terms)
    if not terms.own and (reading := other_reading(graph, terms.analyzer)):
        disagreement = f"runtimes disagree on {' or '.join(dict.fromkeys(reading.forms))}"
        try:
            second = RunHearing(hearing.evaluator, reading.graph, trial, terms)
        except GraphcertError:
            return Void(disagreement)
        if second.strict_before.output_digests != hearing.strict_before.output_digests:
            if not isinstance(by_second := _decide(second, dict(enumerate(outputs))), Finding):
                return by_second
            runs = zip(graph.outputs, hearing.strict_before.outputs, second.strict_before.outputs, outputs)
            reasons |= {port.name: disagreement for port, *values in runs if _is_disputed(*values)}
    outcome: Outcome = wrong
    if wrong.output in reasons and not _breaks_its_type(hearing, wrong, reasons[wrong.output]):
        left = {i: x for i, x in enumerate(outputs) if graph.outputs[i].name not in reasons}
        outcome = (_decide(hearing, left) or Partly(reasons[wrong.output])) if left else Void(reasons[wrong.output])
    if isinstance(outcome, Finding) and outcome.kind in ("value", "overflow") and not trial.sample:
        is_excused = _is_past_margin(hearing) or (outcome.kind == "overflow" and _overflows_inside(hearing))
        return PastMargin(outcome) if is_excused else outcome
    return outcome


def _breaks_its_type(hearing: RunHearing, wrong: WrongOutput, reason: str) -> bool:
    """Open elements leave the element type as it is, and random ones also a shape that follows from the inputs'."""
    shape = tensor_type(hearing.terms.analyzer.analyze(hearing.before).types[wrong.output]).shape
    is_fixed = shape is not None and set(dims.symbols(*shape)) <= set(input_symbols(hearing.before))
    return wrong.kind == "interface" or (wrong.kind == "shape" and reason == RANDOM and is_fixed)


def _is_past_margin(hearing: RunHearing) -> bool:
    """Whether a float is so large that another formula may overflow. An infinity or a mask's fill is not."""
    run = hearing.strict_before
    computed = (*hearing.trial.inputs, *run.graph.producers)
    values = (x for name in computed for x in flat([run[name]]) if dtypes.is_float(x.dtype))
    wide = (x.array for x in values if x.dtype != dtypes.FLOAT16)
    return any(((np.abs(x) >= WIDE_MARGIN) & (x > _FILL) & (x < np.inf)).any() for x in wide)


def _overflows_inside(hearing: RunHearing) -> bool:
    """Whether strict mode itself overflows on the way. In another order, the infinities may then meet."""
    runs = hearing.strict_before, hearing.exact_before
    pairs = (pair for name in hearing.before.producers for pair in zip(*(flat([run[name]]) for run in runs)))
    floats = ((x, y) for x, y in pairs if dtypes.is_float(x.dtype) and x.shape == y.shape)
    return any((np.isinf(x.array) & np.isfinite(y.array)).any() for x, y in floats)


def _is_disputed(first: RunValue, second: RunValue, given: RunValue) -> bool:
    """Whether two readings differ, by enough that a third might give this."""
    a, b, c = (flat([value]) for value in (first, second, given))
    if _shapes(a) != _shapes(b):
        return True
    if _shapes(a) != _shapes(c):
        return False
    apart, off = (max((distance(x, y).max(initial=0) for x, y in zip(a, side)), default=0) for side in (b, c))
    return bool(apart > 0 and off <= _GROSS * apart)


def _decide(hearing: RunHearing, given: dict[int, RunValue]) -> Outcome:
    """Of the outputs at these positions."""
    graph, strict = hearing.before, hearing.strict_before.outputs

    # 1. The types and the shapes.
    for i, value in given.items():
        if problem := _mismatch(strict[i], value):
            if problem[0] == "shape" and _shapes_are_noise(hearing):
                return NOISY_SHAPES
            name = graph.outputs[i].name
            return WrongOutput(problem[0], f"output {name!r} {problem[1]}{where(hearing.trial.sizes)}", name)
    new = {place: x for i, value in given.items() for place, x in zip(hearing.places(i), flat([value]))}
    if is_all_nan([hearing.old[place] for place in new]):
        return Void("the outputs are all NaN")

    # 2. The elements.
    if not any(distance(hearing.old[place], x).any() for place, x in new.items()):
        return None
    if _shapes(hearing.old) != _shapes(hearing.truth):
        return NOISY_SHAPES
    results = [new.get(place, x) for place, x in enumerate(hearing.truth)]
    gaps = list(map(_gaps, hearing.truth, results, map(hearing.terms.saved_as.get, hearing.labels)))
    if new and hearing.terms.costly and all(_is_unsteady(hearing, place, gaps[place]) for place in new):
        return DROWNED
    allowed = FOR_OWN_KERNELS if hearing.terms.own else FOR_RUNTIMES
    if found := unexplained(hearing, "value", hearing.truth, results, gaps, allowed):
        place, finding = found
        is_lost = np.isfinite(hearing.old[place].array) & ~np.isfinite(results[place].array)
        if (is_lost.any() or hearing.terms.costly) and _is_unsteady(hearing, place, gaps[place]):
            return DROWNED
        message = finding.message.replace("where the original gives", "instead of")
        return WrongOutput("overflow" if is_lost.any() else "value", message, hearing.labels[place])
    if any(drowned := [drowns(gaps[place], hearing.truth[place]) for place in new]):
        return DROWNED if all(drowned) else Partly(DROWNED.reason, noisy=True)
    return None


def _is_unsteady(hearing: RunHearing, place: int, gap: Array) -> bool:
    """Whether noise may be as large as this output, and the gap is no larger than such noise would explain.

    Samples then miss some of its peaks, and inner values may be of any size, and overflow.
    """
    if hearing.terms.own or not dtypes.is_float(hearing.truth[place].dtype) or not gap.any():
        return False
    allowed = allowances.WIDTHS_FOR_ONE * next(approximate_functions(hearing))[place]
    is_near = gap[np.isfinite(gap)].max(initial=0) <= _GROSS * allowed.max()
    return drowns(allowed, hearing.truth[place]) and bool(is_near)


def _gaps(truth: Held, given: Held, saved_as: DType | None) -> Array:
    """Nothing is asked where the graph means NaN, of a denormal, or of the bits that saving an output took off."""
    gaps = distance(truth, given, task=Sweep.GAPS_OF_NUMBERS)
    if saved_as is not None:
        np.maximum(gaps - ulps(Held(given.array, saved_as)) / 2, 0, out=gaps, where=np.isfinite(gaps))
        np.copyto(gaps, 0, where=truth.array.astype(saved_as) == given.array)
    if truth.dtype != dtypes.FLOAT64:
        np.copyto(gaps, 0, where=gaps < TINY)
    return gaps


def _mismatch(expected: RunValue, given: RunValue) -> tuple[Kind, str] | None:
    if (expected is ABSENT) != (given is ABSENT):
        return "shape", f"is {'' if given is ABSENT else 'not '}an empty optional"
    if isinstance(expected, tuple) != isinstance(given, tuple) or len(tensors(expected)) != len(tensors(given)):
        return "shape", "holds another number of tensors"
    for x, y in zip(tensors(expected), tensors(given)):
        if x.dtype != y.dtype:
            return "interface", f"is {y.dtype} instead of {x.dtype}"
        if x.shape != y.shape:
            return "shape", f"has the shape {list(y.shape)} instead of {list(x.shape)}"
    return None


def _shapes(outputs: Sequence[Held]) -> list[tuple[int, ...]]:
    return [x.shape for x in outputs]


def _shapes_are_noise(hearing: RunHearing) -> bool:
    graph = hearing.before if hearing.terms.own else APPROXIMATE.of(hearing.before)
    shaker = Shaker(hearing.evaluator, hearing.trial)
    samples = (shaker.outputs(graph, Mode.JITTER, allowances.WIDTHS_FOR_ONE) for _ in range(_SHAPE_SAMPLES))
    return any(x is not None and _shapes(x) != _shapes(hearing.old) for x in (hearing.truth, *samples))


def approximate_functions(hearing: Hearing) -> Iterator[Widths]:
    """Results are rounded, sums are taken in any order, and exp or tanh is a short polynomial.

    A value of 16 bits may stay in float32 from one node to the next, also through a Cast.
    """
    graph, shaker = APPROXIMATE.of(hearing.before), hearing.shaker_of_all
    spread = hearing.spread("approximations")
    return sampled(hearing, spread, hearing.truth, lambda by: shaker.outputs(graph, Mode.JITTER, by))


def regrouped_terms(hearing: Hearing) -> Iterator[Widths]:
    """What is exact as the graph spells it, such as (x - m) * s at x = m, is not so as x * s - m * s.

    The inputs move by an ulp, while each step that every runtime takes alike stays, such as a Round of a half.
    """
    yield from repeat((), _WAITING_TURNS)
    settled = steps_of(hearing.before, hearing.options.analyzer).settled(whole=hearing.whole_inputs)
    shaker = hearing.shaker_holding(settled | dict.fromkeys(_unrounded_choices(hearing), False))

    def sample(by: int) -> list[Held] | None:
        # Jitter does not overflow or underflow as real runs do.
        mode = Mode.STRICT if spread.samples % 4 == 3 else Mode.JITTER
        return shaker.outputs(hearing.before, mode, by, hearing.free_inputs, by)

    spread = Spread(hearing.truth)
    yield from sampled(hearing, spread, hearing.truth, sample)


def _unrounded_choices(hearing: Hearing) -> set[str]:
    """The integers with no rounding ahead of them, such as the ArgMax of an input. A tie there is no near tie."""
    points = flow_of(hearing.before, hearing.options.analyzer).points
    rounded = downstream(p for p in points if p.is_float and p.args and not p.name and not p.traits.exact)
    return names(p for p in points if p.node and not p.is_float and p not in rounded)


def beside_a_pole(hearing: Hearing) -> Iterator[Widths]:
    """A quotient whose divisor is all noise has no bound, though each sample of it has one.

    Such an element's noise may be as large as itself, and is larger than most elements of its tensor are.
    """
    yield from repeat((), _WAITING_TURNS)
    sizes = [np.abs(x.array.astype(np.float64)) for x in hearing.truth]
    usual = [np.median(x[x > 0]) if (x > 0).any() else np.inf for x in sizes]
    bars = [np.maximum(x / allowances.WIDTHS_FOR_ONE, most) for x, most in zip(sizes, usual)]
    for _ in range(hearing.options.samples):
        yield [np.where(x > bar, np.inf, 0) for x, bar in zip(hearing.spread("approximations").widths, bars)]


def flushed_denormals(hearing: Hearing) -> Iterator[Widths]:
    """Most GPUs, and some kernels for the CPU, take a denormal of float32 for 0."""
    yield from repeat((), _WAITING_TURNS)
    spread = Spread(hearing.truth)
    spread.add(hearing.shaker_of_all.outputs(FLUSHING.of(hearing.before), Mode.STRICT, 0), hearing.truth, 1)
    yield spread.widths


FOR_RUNTIMES: list[Allowance] = [
    allowances.own_error,
    approximate_functions,
    regrouped_terms,
    beside_a_pole,
    flushed_denormals,
]
FOR_OWN_KERNELS: list[Allowance] = [allowances.own_error, allowances.neighbouring_inputs, flushed_denormals]
