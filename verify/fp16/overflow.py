"""Finding the first fp16 overflow that reaches an output, on one set of inputs.

The graph runs in fp16 beside a wide run in float32 (`twins.py`). An element that is finite only in the wide run is
*lost*. Each loss is *healed*: the wide value takes its place, so every loss that is seen is a node's own. A loss is
harmful if the outputs change once it is no longer healed.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphcert.graph.dtypes import FLOAT16, FLOAT32, FLOAT64, Array
from graphcert.graph.errors import RunError
from graphcert.graph.ir import Node
from graphcert.interp.values import Held, RunValue
from graphcert.ops.narrow_insides import inside_name
from graphcert.ops.tensor import is_half
from graphcert.verify.differences import flat
from graphcert.verify.evaluation import Trial
from graphcert.verify.fp16.runner import Fp16Runner
from graphcert.verify.fp16.twins import Inside, twin_outputs
from graphcert.verify.fp16.wide_run import Ranges
from graphcert.verify.judge.output_error import deviation

_LIKELY = 3
"""The culprit is nearly always among the first few losses, so these are tried in turn before any bisection."""

_NOISE = 2.0**-9
"""An output may always move by this share of its largest element, which is a few roundings in fp16."""

_CORRUPTION = 0.05
"""A finite value that is off by this share of its row's or its tensor's peak is no longer merely rounded."""

_MEASURED = 1 << 16
"""A larger weight that is fp16 already can lose nothing, and is not worth reading."""


@dataclass(frozen=True)
class Overflow:
    """A loss: `value` is lost at the elements `where`, whose wide values are `truth`.

    An input or a weight has no `node`. If the loss only follows from an operand's, `cause` is the place of that first
    loss among all; else it is its own place. If it began within a fused node or a loop, `inside` is the loss there,
    whose `value` is the role of that tensor.
    """

    value: str
    node: Node | None
    where: Array
    truth: Array
    cause: int
    inside: "Overflow | None" = None

    @property
    def peak(self) -> float:
        return float(np.abs(self.truth).max())


class _Unhealed(NamedTuple):
    """A narrow run with some losses left in. It has no `outputs` if it failed.

    It is `corrupted` if an infinity turned into a wrong number on the way, as when a norm divides by it and gives 0.
    """

    outputs: list[RunValue]
    corrupted: bool


class _Suspect(Exception):
    """A value is not finite, and only the wide run can tell whether that is fp16's doing."""


class Examination:
    """What fp16 does to a graph on one trial. Making one raises `RunError` if the graph does not run.

    `ranges` are those of its finite values, and `losses` are in the order in which they occur. Most runs have none, so
    the narrow run is first made alone, and the wide one joins it only if that meets an infinity or a NaN.
    """

    def __init__(self, runner: Fp16Runner, trial: Trial) -> None:
        self.graph = runner.graph
        self.trial = trial
        self.ranges = Ranges()
        self.losses: list[Overflow] = []
        self._runner = runner
        self._healed_rows: dict[str, Array] = {}
        self._nonfinite = set[str]()
        try:
            outputs = twin_outputs(runner, trial, self._glance, wide=False, in_loops=self.ranges)
        except _Suspect:
            outputs = twin_outputs(runner, trial, self._note, wide=True, in_loops=self.ranges)
        self._healed = [x.narrow for x in outputs]
        self._truth = [x.wide for x in outputs if x.wide is not None] if self.losses else []

    @property
    def outputs(self) -> list[RunValue]:
        """Those of the plain narrow run, in which nothing is healed."""
        return self._plain.outputs

    @cached_property
    def culprit(self) -> Overflow | None:
        """The first loss that does harm, with those before it unhealed too."""
        if not self.losses or not self._harms(self._plain):
            return None
        causes = sorted({loss.cause for loss in self.losses})

        def harms(i: int) -> bool:
            return i == len(causes) - 1 or self._harms(self._unhealed(causes[i] + 1))

        first = next(filter(harms, range(min(_LIKELY, len(causes)))), None)
        if first is None:
            first = bisect_left(range(len(causes)), True, _LIKELY, key=harms)
        return self.losses[causes[first]]

    @cached_property
    def _plain(self) -> _Unhealed:
        return self._unhealed(len(self.losses)) if self.losses else _Unhealed(self._healed, corrupted=False)

    def _glance(self, name: str, node: Node | None, narrow: Held, _: Held | None, insides: Sequence[Inside]) -> Held:
        """The visitor of the narrow run alone. A wide value may pass on an infinity, as masked scores do."""
        if narrow.size > _MEASURED and name not in self.trial.inputs and node is None and is_half(narrow.array.dtype):
            return narrow
        if not all([self.ranges.see(inside_name(node), x.narrow) for x in insides] if node else ()):
            raise _Suspect
        if not self.ranges.see(name, narrow):
            is_passed_on = node is None or not node.reads or not self._nonfinite.isdisjoint(node.reads)
            is_output = any(port.name == name for port in self.graph.outputs)
            if self._runner.as_if or is_half(narrow.dtype) or is_output or not is_passed_on:
                raise _Suspect
            self._nonfinite.add(name)
        return narrow

    def _note(self, name: str, node: Node | None, narrow: Held, wide: Held | None, insides: Sequence[Inside]) -> Held:
        """The visitor of both runs: it measures a tensor, records what is lost of it, and gives it healed."""
        assert wide is not None
        if wide.array.size > _MEASURED and node is None and wide.dtype == FLOAT16:
            return narrow
        self.ranges.see(name, wide)
        inside = self._lost_inside(node, insides) if node else None
        if narrow.shape != wide.shape or (inside is None and np.isfinite(narrow.array).all()):
            if node and self.losses:  # Only what comes after a loss can be corrupted by it.
                self._healed_rows[name] = _row_peaks(narrow)
            return narrow
        where = _lost(narrow, wide)
        if inside:  # What was divided by an infinity is finite, but wrong.
            where |= np.abs(narrow.array - wide.array) > _CORRUPTION * np.abs(wide.array).max(-1, keepdims=True)
        if not where.any():
            return narrow
        inherited = (loss.cause for loss in self.losses if node and loss.value in node.inputs)
        cause = min(inherited, default=len(self.losses))
        self.losses.append(Overflow(name, node, where, wide.array[where], cause, inside))
        return _healed(narrow, self.losses[-1])

    def _lost_inside(self, node: Node, insides: Sequence[Inside]) -> Overflow | None:
        """The first loss among a node's insides, all of which it measures."""
        first = None
        for role, narrow, wide in insides:
            if wide is None:
                continue
            self.ranges.see(inside_name(node), wide)
            if first is None and narrow.shape == wide.shape and (where := _lost(narrow, wide)).any():
                first = Overflow(role, node, where, wide.array[where], len(self.losses))
        return first

    def _unhealed(self, count: int) -> _Unhealed:
        """The narrow run with the first `count` losses, and what follows from them, left as they are."""
        later = {loss.value: loss for loss in self.losses if loss.cause >= count}
        corrupted = False

        def heal(name: str, node: Node | None, narrow: Held, wide: Held | None, insides: Sequence[Inside]) -> Held:
            nonlocal corrupted
            corrupted = corrupted or self._is_corrupted(name, narrow)
            if name in later and later[name].where.shape == narrow.shape:
                return _healed(narrow, later[name])
            return narrow

        try:
            outputs = twin_outputs(self._runner, self.trial, heal, wide=False)
        except RunError:
            return _Unhealed([], corrupted=True)
        return _Unhealed([x.narrow for x in outputs], corrupted)

    def _is_corrupted(self, name: str, narrow: Held) -> bool:
        """Whether a row of a tensor is finite, but far from what it was in the healed run."""
        if name not in self._healed_rows:
            return False
        rows, healed_rows = _row_peaks(narrow), self._healed_rows[name]
        if rows.shape != healed_rows.shape:
            return False
        gaps = np.where(np.isfinite(rows), np.abs(rows - healed_rows), 0)
        return bool(gaps.max() > _CORRUPTION * healed_rows.max())

    def _harms(self, run: _Unhealed) -> bool:
        """Whether a run's outputs are further from the healed ones than fp16's own rounding puts those from the truth.

        After a corrupted value any change counts, and so does any change of an integer.
        """
        sides = flat(run.outputs), flat(self._healed), flat(self._truth)
        if [x.shape for x in sides[0]] != [x.shape for x in sides[1]]:
            return True
        for output, healed, truth in zip(*sides):
            change = deviation(output, healed)
            allowed = 0.0
            if change.rounded and not run.corrupted:
                allowed = max(deviation(healed, truth).largest_finite, _NOISE * change.peak)
            if change.largest > allowed:
                return True
        return False


def _lost(narrow: Held, wide: Held) -> Array:
    return np.asarray(~np.isfinite(narrow.array) & np.isfinite(wide.array))


def _row_peaks(x: Held) -> Array:
    return np.asarray(np.abs(np.atleast_1d(x.array)).max(-1), FLOAT64)


def _healed(x: Held, loss: Overflow) -> Held:
    array = x.array.astype(FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
    array[loss.where] = loss.truth
    return Held(array, x.dtype)
