"""The judge: on one trial, may `after` replace `before`? It takes no tolerance; see docs/checking.md."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT16, FLOAT64, Array
from graphcert.graph.errors import LimitError, ModelError, RunError, UnsupportedError
from graphcert.graph.ir import Graph
from graphcert.graph.window import Finding
from graphcert.interp.values import Held, Mode, tensors
from graphcert.verify.evaluation import Evaluation, Evaluator, Trial
from graphcert.verify.noise import Shaker, Spread, distance, flat, rounded_constants, ulp
from graphcert.verify.structure import constants_of, nodes_only_in

ALLOWANCE = 16
MAX_SAMPLES = 32
FP16_MARGIN, WIDE_MARGIN = 4096.0, 1e15

_FLOAT64_NOISE = 2.0**-44


@dataclass(frozen=True)
class Void:
    """A trial that counts for nothing. `lasting` if other inputs would fare no better."""

    reason: str
    lasting: bool = False


@dataclass(frozen=True)
class PastMargin:
    """A loss of float safety on values so large that any reassociation may overflow."""

    finding: Finding


Outcome: TypeAlias = Finding | PastMargin | Void | None
Noise: TypeAlias = dict[Hashable, Spread]
"""Spreads of `before`. They stay valid while only equivalent graphs take its place."""


def judge(evaluator: Evaluator, before: Graph, after: Graph, trial: Trial, noise: Noise | None = None) -> Outcome:
    """The graphs' outputs correspond by position. None means that they agree."""
    with np.errstate(all="ignore"):
        try:
            return _Case(evaluator, before, after, trial, {} if noise is None else noise).decide()
        except (RunError, UnsupportedError) as error:
            return Void(str(error), lasting=isinstance(error, UnsupportedError))


class _Case:
    def __init__(self, evaluator: Evaluator, before: Graph, after: Graph, trial: Trial, noise: Noise) -> None:
        self._evaluator = evaluator
        self._before = before
        self._after = after
        self._trial = trial
        self._noise = noise
        self._strict_before = evaluator.evaluate(before, trial, Mode.STRICT)

    def decide(self) -> Outcome:
        old = flat(self._strict_before.outputs)
        if any(x.array.size for x in old) and all(dtypes.is_float(x.dtype) and np.isnan(x.array).all() for x in old):
            return Void("the outputs are all NaN")
        try:
            strict_after = self._evaluator.evaluate(self._after, self._trial, Mode.STRICT)
        except LimitError:
            raise
        except (RunError, ModelError) as error:
            return self._finding("failure", f"it fails where the original runs: {error}")
        mismatch = self._mismatch(self._strict_before, strict_after)
        if mismatch:
            return self._unless_shapes_are_noise(mismatch)
        exact_after = self._evaluator.evaluate(self._after, self._trial, Mode.EXACT)
        if self._exact_before.output_digests != exact_after.output_digests:
            mismatch = self._mismatch(self._exact_before, exact_after)
            outcome = self._unless_shapes_are_noise(mismatch) if mismatch else self._meaning(flat(exact_after.outputs))
            if outcome:
                return outcome
        new = flat(strict_after.outputs)
        if self._strict_before.output_digests == strict_after.output_digests:
            return None
        if [x.array.shape for x in old] != [x.array.shape for x in self._truth]:
            return Void("rounding decides the shapes of the outputs")
        unsafe = self._overflow(old, new) or self._accuracy(old, new)
        return PastMargin(unsafe) if unsafe and not self._trial.sample and self._past_margin() else unsafe

    @cached_property
    def _exact_before(self) -> Evaluation:
        return self._evaluator.evaluate(self._before, self._trial, Mode.EXACT)

    @cached_property
    def _truth(self) -> list[Held]:
        return flat(self._exact_before.outputs)

    @cached_property
    def _shaker(self) -> Shaker:
        return Shaker(self._evaluator, self._trial)

    @cached_property
    def _labels(self) -> list[str]:
        pairs = zip(self._before.outputs, self._strict_before.outputs)
        return [port.name for port, value in pairs for _ in tensors(value)]

    def _finding(
        self, kind: Literal["interface", "failure", "shape", "value", "overflow", "accuracy"], what: str
    ) -> Finding:
        sizes = ", ".join(f"{name}={size}" for name, size in self._trial.sizes.items())
        return Finding(kind, f"{what} at {sizes}" if sizes else what, self._trial.inputs)

    def _mismatch(self, before: Evaluation, after: Evaluation) -> Finding | None:
        for port, old, new in zip(self._before.outputs, before.outputs, after.outputs):
            if isinstance(old, tuple) != isinstance(new, tuple) or len(tensors(old)) != len(tensors(new)):
                return self._finding("shape", f"output {port.name!r} holds another number of tensors")
            for x, y in zip(tensors(old), tensors(new)):
                if x.dtype != y.dtype:
                    return self._finding("interface", f"output {port.name!r} is {y.dtype}, not {x.dtype},")
                if x.array.shape != y.array.shape:
                    shapes = f"{list(y.array.shape)}, not {list(x.array.shape)},"
                    return self._finding("shape", f"output {port.name!r} has the shape {shapes}")
        return None

    def _unless_shapes_are_noise(self, finding: Finding) -> Outcome:
        shapes = [x.array.shape for x in flat(self._strict_before.outputs)]
        for _ in range(8 if finding.kind == "shape" else 0):
            sample = self._shaker.outputs(self._before, Mode.JITTER, ALLOWANCE, frozenset(), 0)
            if sample is not None and [x.array.shape for x in sample] != shapes:
                return Void("rounding decides the shapes of the outputs")
        return finding

    def _spread(self, kind: str) -> Spread:
        key = kind, self._trial, *((label, x.array.shape) for label, x in zip(self._labels, self._truth))
        return self._noise.get(key) or self._noise.setdefault(key, Spread(self._truth))

    def _worst(self, gaps: Sequence[Array], spreads: Sequence[Spread], draws: Iterator[None]) -> str | None:
        """Draw samples until they explain every gap. If they never do, describe the gap that stands out most."""

        def allowed(i: int) -> Array:
            return np.asarray(np.maximum.reduce([spread.allowance[i] for spread in spreads]))

        while unexplained := [i for i, gap in enumerate(gaps) if (gap > allowed(i)).any()]:
            if next(draws, True):
                i = unexplained[0]
                at = np.argmax(np.where(gaps[i] > allowed(i), gaps[i], -1))
                return _describe(self._labels[i], gaps[i], allowed(i), int(at), self._truth[i])
        return None

    def _meaning(self, new: Sequence[Held]) -> Outcome:
        gaps = [np.where(_is_nan(x), 0, _beyond_float64(distance(x, y), x)) for x, y in zip(self._truth, new)]
        own, theirs = self._spread("results"), Spread(new)

        def draws() -> Iterator[None]:
            constants = frozenset(rounded_constants(self._after, self._before))
            while theirs.samples < MAX_SAMPLES:
                if own.samples < MAX_SAMPLES:
                    by = _amplitude(own)
                    own.add(
                        self._shaker.outputs(self._before, Mode.JITTER, by, frozenset(), 0), self._truth, ALLOWANCE / by
                    )
                    yield
                if own.samples >= 4:  # Most gaps are explained before this costlier kind is needed.
                    by = _amplitude(theirs)
                    theirs.add(self._shaker.outputs(self._after, Mode.JITTER, 0, constants, by), new, ALLOWANCE / by)
                    yield

        problem = self._worst(gaps, [own, theirs], draws())
        if problem:
            return self._finding("value", problem)
        return Void("rounding noise is as large as the outputs") if any(map(_drowns, gaps, self._truth)) else None

    def _overflow(self, old: Sequence[Held], new: Sequence[Held]) -> Finding | None:
        for label, x, y, truth in zip(self._labels, old, new, self._truth):
            if dtypes.is_float(x.dtype):
                lost = np.isfinite(x.array) & np.isfinite(truth.array) & ~np.isfinite(y.array)
                if lost.any():
                    was, now = x.array[lost].flat[0], y.array[lost].flat[0]
                    return self._finding("overflow", f"output {label!r} is {now} where the original gives {was:.6g}")
        return None

    def _accuracy(self, old: Sequence[Held], new: Sequence[Held]) -> Finding | None:
        gaps = []
        for x, y, truth in zip(old, new, self._truth):
            own_error, error = distance(x, truth), distance(y, truth)
            least = ulp(truth.array.astype(FLOAT64), x.dtype) if dtypes.is_float(x.dtype) else 0
            gaps.append(np.where(_is_nan(truth) | (error <= ALLOWANCE * np.maximum(own_error, least)), 0, error))
        spread = self._spread("inputs")

        def draws() -> Iterator[None]:
            inputs = frozenset(name for name in self._trial.inputs if name not in self._trial.fixed)
            while spread.samples < MAX_SAMPLES:
                by = _amplitude(spread)
                # Jitter does not see the error inside a long sum. Strict runs on neighbouring inputs do.
                mode = Mode.STRICT if spread.samples % 4 == 0 else Mode.JITTER
                sample = self._shaker.outputs(self._before, mode, by, inputs, by)
                spread.add(sample, self._truth, ALLOWANCE / by)
                yield

        problem = self._worst(gaps, [spread, self._spread("results")], draws())
        return self._finding("accuracy", f"in its declared precision, {problem}") if problem else None

    def _past_margin(self) -> bool:
        """Whether `before`'s own values around the rewrite are huge. Those that a huge constant causes do not count."""
        changed = nodes_only_in(self._after, self._before)
        halves = any(node.op == "Cast" and node.attr("to") == dtypes.to_onnx(FLOAT16) for node in changed)
        values = self._exact_before

        def is_huge(name: str) -> bool:
            for x in tensors(values[name]):
                margin = FP16_MARGIN if halves or x.dtype == FLOAT16 else WIDE_MARGIN
                if dtypes.is_float(x.dtype) and (np.abs(x.array.astype(FLOAT64)) >= margin).any():
                    return True
            return False

        constants = constants_of(self._before)
        excused = {name for name in constants if is_huge(name)}
        for node in self._before.nodes:
            if not excused.isdisjoint(node.reads):
                excused.update(name for name in node.outputs if name and is_huge(name))
        around = {name for node in nodes_only_in(self._before, self._after) for name in (*node.reads, *node.outputs)}
        around |= {name for node in changed for name in node.reads if name in self._trial.inputs}
        return any(is_huge(name) for name in around - excused if name)


def _amplitude(spread: Spread) -> int:
    """Later samples move further, to reach every threshold within the allowance; they then earn less for it."""
    spread.samples += 1
    return 1 if spread.samples <= MAX_SAMPLES // 2 else 8


def _is_nan(x: Held) -> Array:
    return np.asarray(x.array != x.array)


def _typical(x: Held, average: Callable[[Array], float]) -> float:
    sizes = np.abs(x.array[np.isfinite(x.array)].astype(FLOAT64))
    return float(average(sizes)) if sizes.size else 0.0


def _beyond_float64(gap: Array, truth: Held) -> Array:
    """Without the gaps that exact mode's own sums leave where they cancel."""
    if not dtypes.is_float(truth.dtype) or not gap.any():
        return gap
    return np.where(gap <= _FLOAT64_NOISE * _typical(truth, np.median), 0, gap)


def _drowns(gap: Array, truth: Held) -> bool:
    """Whether most elements were excused a gap of their own size."""
    size = _typical(truth, np.mean) if dtypes.is_float(truth.dtype) else 0
    return bool(2 * np.count_nonzero(gap > size / 4) > gap.size)


def _describe(label: str, gaps: Array, allowed: Array, at: int, truth: Held) -> str:
    if not dtypes.is_float(truth.dtype):
        return f"output {label!r} differs in {np.count_nonzero(gaps > allowed)} of {gaps.size} elements"
    return f"output {label!r} is off by {gaps.flat[at]:.2g} (rounding explains {allowed.flat[at]:.1g})"
