"""The judge: on one trial, may `after` replace `before`? docs/checking.md describes it for users.

It has no tolerance. It asks five questions in turn: of shapes, meaning, overflow, accuracy and steps. Each of the last
four finds the *gaps* between two runs, an array for each output, and calls on `allowances` for *widths*: how far
rounding alone moves each element. A gap that no width explains is a `Finding`. The runs themselves are on a `Hearing`.

It never raises on a graph's account. A trial that shows nothing either way is `Void`: `before` does not run on it, or
noise is as large as the outputs. The caller decides how many trials must count.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Literal, TypeAlias

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT16, FLOAT64, Array
from graphcert.graph.errors import LimitError, ModelError, RunError, UnsupportedError
from graphcert.graph.ir import Graph, Node
from graphcert.graph.window import FP16_MARGIN, WIDE_MARGIN, Finding, Kind
from graphcert.interp.compiled.sweep_codes import Sweep
from graphcert.interp.values import Held, Mode, RunValue, tensors
from graphcert.ops.flow import flow_of
from graphcert.verify.differences import flat, is_nan, mismatch, where, widest_gap
from graphcert.verify.elementwise import distance, mean_size, tally
from graphcert.verify.evaluation import Evaluator, Trial, walk
from graphcert.verify.hashing import constants_of, nodes_only_in
from graphcert.verify.judge import allowances
from graphcert.verify.judge.allowances import WIDTHS_FOR_MOST, WIDTHS_FOR_ONE, Allowance
from graphcert.verify.judge.hearing import Hearing, JudgeOptions
from graphcert.verify.judge.noise import Shaker
from graphcert.verify.undefined import why_void

_MANY = 8
_ROOT_OF_GREATEST = 1e154
_SHAPE_SAMPLES = 4
_ROUNDS, _GROSS = 4, 64
"""After so many rounds, each allowance has drawn a sample."""


@dataclass(frozen=True)
class Void:
    """A trial that counts for nothing. With a `refusal`, other inputs would fare no better.

    `limit` names the graph that passed one. A trial is `noisy` if both graphs ran, but rounding hid what they mean.
    """

    reason: str
    refusal: UnsupportedError | None = None
    limit: Literal["before", "after"] | None = None
    noisy: bool = False


@dataclass(frozen=True)
class PastMargin:
    """A loss of float safety on values so large that any reassociation may overflow."""

    finding: Finding


@dataclass(frozen=True, eq=False)
class FiniteGap(Finding):
    """A finding about an element at which both sides give a finite float."""


@dataclass(frozen=True, eq=False)
class MovedStep(Finding):
    """A finding that only real runs show, since it comes of last bits."""


Outcome: TypeAlias = Finding | PastMargin | Void | None

NOISY_SHAPES = Void("rounding decides the shapes of the outputs", noisy=True)
DROWNED = Void("rounding noise is as large as the outputs", noisy=True)
_RAN_OUT = Void("the original leaves the range of float64")
_BY_LAST_BITS = "the last bits of a float that all runtimes compute alike decide a step"


def judge(
    evaluator: Evaluator, before: Graph, after: Graph, trial: Trial, options: JudgeOptions | None = None
) -> Outcome:
    """The graphs' outputs correspond by position. None means that they agree."""
    with np.errstate(all="ignore"):
        try:
            hearing = Hearing(evaluator, before, after, trial, options or JudgeOptions())
            outcome = _decide(hearing)
            if undefined := why_void(evaluator, before, after, trial, differs=outcome is not None):
                return Void(undefined)
            differs = isinstance(outcome, Finding) and outcome.kind == "value"
            return _RAN_OUT if differs and _float64_runs_out(hearing, evaluator) else outcome
        except LimitError as error:
            return Void(str(error), limit="before")
        except (RunError, UnsupportedError) as error:
            return Void(str(error), error if isinstance(error, UnsupportedError) else None)


def _decide(hearing: Hearing) -> Outcome:
    is_all_nan = any(x.array.size for x in hearing.old) and all(is_nan(x).all() for x in hearing.old)
    if is_all_nan and not hearing.options.same_nans:
        return Void("the outputs are all NaN")

    # 1. It runs, and gives the same types and shapes.
    try:
        strict_after = hearing.strict_after
    except LimitError as error:
        return Void(f"only the rewritten graph passes a limit{where(hearing.trial.sizes)}: {error}", limit="after")
    except (RunError, ModelError) as error:
        return _finding(hearing, "failure", f"it fails where the original runs: {error}")
    if problem := mismatch(hearing.strict_before, strict_after):
        return _unless_shapes_are_noise(hearing, hearing.settled_shaker, *problem)

    # 2. It means the same.
    meaning = _meaning(hearing)
    if isinstance(meaning, Finding):
        return meaning
    if hearing.strict_before.output_digests == strict_after.output_digests:
        # On a step that every runtime takes alike, the real runs are the meaning, whatever noise would do there.
        return None if meaning is DROWNED and hearing.settled else meaning

    # 3 and 4. A real run of it does not overflow, and is about as accurate.
    outcome = _overflow_of_a_steady_result(hearing) if meaning is DROWNED else meaning or _safety(hearing)
    if isinstance(outcome, Finding):
        return outcome

    # 5. No step that people rely on has moved.
    return _steps(hearing, may_overflow=isinstance(outcome, PastMargin)) or outcome


def _unless_shapes_are_noise(hearing: Hearing, shaker: Shaker, kind: Kind, what: str) -> Outcome:
    for _ in range(_SHAPE_SAMPLES if kind == "shape" else 0):
        sample = shaker.outputs(hearing.before, Mode.JITTER, WIDTHS_FOR_ONE, region=hearing.options.region)
        if sample is not None and _shapes(sample) != _shapes(hearing.old):
            return NOISY_SHAPES
    return _finding(hearing, kind, what)


def _meaning(hearing: Hearing) -> Outcome:
    """Exact `after` against exact `before`."""
    if hearing.exact_before.output_digests == hearing.exact_after.output_digests:
        return None
    if problem := mismatch(hearing.exact_before, hearing.exact_after):
        return _unless_shapes_are_noise(hearing, hearing.shaker, *problem)
    gaps = list(map(distance, hearing.truth, hearing.claim))
    for excuse in allowances.EXCUSES:
        for gap, excused in zip(gaps, excuse(hearing)):
            np.copyto(gap, 0, where=excused)
    finding = _unexplained(hearing, "value", hearing.truth, hearing.claim, gaps, allowances.FOR_MEANING)
    return finding or (DROWNED if any(map(drowns, gaps, hearing.truth)) else None)


def _safety(hearing: Hearing) -> Outcome:
    if _shapes(hearing.old) != _shapes(hearing.truth):
        return NOISY_SHAPES
    return _within_margin(hearing, _overflow(hearing) or _accuracy(hearing, hearing.new))


def _overflow_of_a_steady_result(hearing: Hearing) -> Outcome:
    """If the noise that drowned the meaning is all of `after`, it excuses no infinity or NaN there."""
    noises = (WIDTHS_FOR_ONE * width for width in hearing.spread("results").widths)
    is_steady = _shapes(hearing.old) == _shapes(hearing.truth) and not any(map(drowns, noises, hearing.truth))
    unsafe = _within_margin(hearing, _overflow(hearing)) if is_steady else None
    return unsafe if isinstance(unsafe, Finding) else DROWNED


def _within_margin(hearing: Hearing, unsafe: Finding | None) -> Outcome:
    if unsafe is None or hearing.trial.sample or hearing.trial.extreme:  # Such inputs have no margin.
        return unsafe
    return PastMargin(unsafe) if _is_past_margin(hearing, FP16_MARGIN) else unsafe


def _overflow(hearing: Hearing) -> Finding | None:
    """Strict `after` is finite wherever `before` is."""
    if all(np.isfinite(x.array).all() for x in hearing.new):
        return None
    noises = hearing.spread("results").widths
    for label, old, new, truth, claim, noise in zip(
        hearing.labels, hearing.old, hearing.new, hearing.truth, hearing.claim, noises
    ):
        if dtypes.is_float(old.dtype):
            # Where the original's own rounding decides whether there is a number at all, there is none to lose.
            by_chance = np.isinf(noise) & is_nan(claim)
            lost = np.isfinite(old.array) & np.isfinite(truth.array) & ~np.isfinite(new.array) & ~by_chance
            if lost.any():
                was, now = old.array[lost].flat[0], new.array[lost].flat[0]
                return _finding(hearing, "overflow", f"output {label!r} is {now} where the original gives {was:.6g}")
    return None


def _accuracy(hearing: Hearing, new: Sequence[Held]) -> Finding | None:
    """A real run against exact `before`."""
    gaps = [distance(truth, y, task=Sweep.GAPS_OF_NUMBERS) for truth, y in zip(hearing.truth, new)]
    finding = _unexplained(hearing, "accuracy", hearing.truth, new, gaps, allowances.FOR_ACCURACY)
    return finding and replace(finding, message=f"in its declared precision, {finding.message}")


def _steps(hearing: Hearing, *, may_overflow: bool) -> Finding | None:
    """Strict `after` against strict `before`, if a step that people rely on may have moved."""
    if all(map(hearing.is_unchanged, hearing.settled)):
        return None
    gaps = [distance(x, y, task=Sweep.GAPS_OF_FINITE) for x, y in zip(hearing.old, hearing.new)]
    if may_overflow:  # The margin has excused those elements already.
        for gap, y in zip(gaps, hearing.new):
            if dtypes.is_float(y.dtype):
                np.copyto(gap, 0, where=~np.isfinite(y.array))
    finding = _unexplained(hearing, "accuracy", hearing.old, hearing.new, gaps, allowances.FOR_STEPS)
    return finding and MovedStep("value", f"{finding.message}: {_BY_LAST_BITS}")


def _unexplained(
    hearing: Hearing,
    kind: Kind,
    center: Sequence[Held],
    new: Sequence[Held],
    gaps: Sequence[Array],
    allowed: Sequence[Allowance],
) -> Finding | None:
    found = unexplained(hearing, kind, center, new, gaps, allowed)
    return found[1] if found else None


def unexplained(
    hearing: Hearing,
    kind: Kind,
    center: Sequence[Held],
    new: Sequence[Held],
    gaps: Sequence[Array],
    allowed: Sequence[Allowance],
) -> tuple[int, Finding] | None:
    """Hear the allowances in turn until they explain every gap. If they never do, say which tensor stands out."""
    if hearing.trial.extreme:  # Such values are tried only for what `before` makes finite of them.
        kept = (np.isfinite(x.array) if x.shape == gap.shape else False for x, gap in zip(hearing.old, gaps))
        gaps = [np.where(finite, gap, 0) for finite, gap in zip(kept, gaps)]
    widths = [np.zeros(gap.shape) for gap in gaps]
    rounds = enumerate(zip_longest(*(allowance(hearing) for allowance in allowed)))
    turns = ((count, wider) for count, yields in rounds for wider in yields if wider)

    def stands_out(i: int) -> bool:
        counts = tally(center[i], new[i], gaps[i], widths[i], WIDTHS_FOR_ONE, WIDTHS_FOR_MOST)
        is_biased = kind == "value" and counts.one_way > max(_MANY, counts.differing / 2)
        return counts.too_wide > 0 or is_biased

    doubted: Sequence[int] = range(len(gaps))
    while doubted := list(filter(stands_out, doubted)):
        count, wider = next(turns, (0, None))
        gross = (
            [i for i in doubted if _is_gross(gaps[i], widths[i])] if count >= _ROUNDS and hearing.options.smooth else []
        )
        if wider is None or gross:
            i = (gross or doubted)[0]
            return i, _worst(hearing, kind, hearing.labels[i], center[i], new[i], gaps[i], widths[i])
        for i in doubted:
            np.fmax(widths[i], wider[i], out=widths[i])
    return None


def _is_gross(gap: Array, width: Array) -> bool:
    """Whether some gap dwarfs the widths of all elements, so that no more samples are needed."""
    return bool(_GROSS * WIDTHS_FOR_ONE * width.max() < gap.max() < np.inf)


def _worst(hearing: Hearing, kind: Kind, label: str, truth: Held, new: Held, gap: Array, width: Array) -> Finding:
    alone = bool((gap > WIDTHS_FOR_ONE * width).any())
    allowed = np.asarray((WIDTHS_FOR_ONE if alone else WIDTHS_FOR_MOST) * width)
    message = widest_gap(label, truth, new, gap, allowed)
    if not alone:
        message += ", and most elements are off the same way"
    message += where(hearing.trial.sizes)
    return FiniteGap(kind, message) if np.isfinite(gap[gap > allowed]).all() else Finding(kind, message)


def _finding(hearing: Hearing, kind: Kind, what: str) -> Finding:
    return Finding(kind, what + where(hearing.trial.sizes))


def _shapes(outputs: Sequence[Held]) -> list[tuple[int, ...]]:
    return [x.shape for x in outputs]


def drowns(gap: Array, truth: Held) -> bool:
    """Whether most elements were excused a gap of their own size."""
    return bool(2 * np.count_nonzero(gap > mean_size(truth) / 4) > gap.size)


def _float64_runs_out(hearing: Hearing, evaluator: Evaluator) -> bool:
    """Whether a rewritten node's exact result is infinite only for want of range, as in Log(Softmax(x)).

    Exact mode then no longer says what `before` means. Jitter mode keeps such values finite, unless the node's own
    operands are so large that their product overflows.
    """

    def infinite(values: Sequence[RunValue]) -> Iterator[Array]:
        return (np.isinf(x.array) for x in flat(values))

    names = [name for node in hearing.region for name in node.outputs if name in hearing.exact_before.digests]
    names = [name for name in names if name not in hearing.exact_before.unstored]
    suspects = [name for name in names if any(x.any() for x in infinite([hearing.exact_before[name]]))]
    if not suspects:
        return False
    reads = {read for name in suspects for read in hearing.before.producers[name].reads}
    operands = flat([hearing.exact_before[name] for name in reads if name not in hearing.exact_before.unstored])
    if any(
        ((np.abs(x.array) > _ROOT_OF_GREATEST) & np.isfinite(x.array)).any() for x in operands if x.dtype == FLOAT64
    ):
        return True
    part, run = hearing.before.computing(suspects), replace(hearing.trial.run(), amplitude=0)

    def step(node: Node, operands: list[RunValue]) -> list[RunValue]:
        return evaluator.step(node, operands, Mode.JITTER, run)

    exact = infinite([hearing.exact_before[name] for name in suspects])
    kept_finite = flat(walk(part, evaluator.start(part, hearing.trial), step))
    return any(x.shape == y.shape and (x & np.isfinite(y.array)).any() for x, y in zip(exact, kept_finite))


def _is_past_margin(hearing: Hearing, fp16_margin: float) -> bool:
    """Whether `before`'s own values around the rewrite are huge. Those that a huge constant causes do not count."""
    before, values = hearing.before, hearing.exact_before
    changed = set(nodes_only_in(hearing.after, before))
    casts = (p for p in flow_of(hearing.after, hearing.options.analyzer).points if p.function == "cast")
    narrows = any(cast.tensor.dtype == FLOAT16 and cast.node in changed for cast in casts)

    def is_huge(name: str) -> bool:
        for x in () if name in values.unstored else tensors(values[name]):
            margin = fp16_margin if narrows or x.dtype == FLOAT16 else WIDE_MARGIN
            if dtypes.is_float(x.dtype) and (np.abs(x.array.astype(FLOAT64)) >= margin).any():
                return True
        return False

    excused = {name for name in constants_of(before) if is_huge(name)}
    for node in before.nodes:
        if not excused.isdisjoint(node.reads):
            excused.update(name for name in node.outputs if name and is_huge(name))
    region = set(hearing.region).intersection(before.nodes)  # `before` may stop where an edit ends.
    around = {name for node in region for name in (*node.reads, *node.outputs)}
    around |= {name for node in changed for name in node.reads if name in hearing.trial.inputs}
    return any(is_huge(name) for name in around - excused if name)
