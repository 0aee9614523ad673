"""How far a result is from the truth: the one place where the error of a whole tensor is measured.

`deviation` compares two tensors element by element. Its `Deviation` sums the gaps up in several ways. A conversion to a
lower precision is judged by just one, `Deviation.error`, whether graphcert made it or another tool.

Elements whose truth is not finite do not count. A result that is not finite where the truth is, or that has another
shape, is infinitely wrong.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dtypes import FLOAT32, FLOAT64, Array
from graphcert.interp.values import Held
from graphcert.verify.differences import numeric

_GAP = 4
"""The empty octaves that set a band apart."""

_FILL = 10
"""The octave from which a band is set apart even from zeros."""

_LEAST_TYPICAL = 1 / 16
"""Of 1, or of a smaller peak. Most probabilities are far smaller, and nobody reads their digits."""

_MEDIAN_OF = 1 << 14
"""About so many elements of a larger tensor stand for its median."""

_MASKED = 5e3
"""An element of this size is taken for a mask's constant."""


_OUTLIER = 25
"""One element of a large tensor may be off by so many times the error, as a share of the largest. A few always are: a
plain conversion leaves Whisper's encoder 1% off on a flat input, and 25% in its worst element."""

_MANY_CLASSES = 16
"""A shorter row of logits has too few to tell their spread."""


@dataclass(frozen=True)
class OutputError:
    """What is reported of one output of a conversion. Only `error` is judged.

    `error`, `largest` and `relative` are those of its `Deviation`, and `cosine` is its similarity to the truth. Of so
    many `rows` of logits, `same_top` have their greatest element where the truth has it. Other outputs have no rows.
    """

    largest: float
    relative: float
    error: float
    cosine: float
    rows: int = 0
    same_top: int = 0

    def joined(self, other: "OutputError") -> "OutputError":
        """Of two trials: the worse of each measure, and the rows of both."""
        worst = max(self.largest, other.largest), max(self.relative, other.relative), max(self.error, other.error)
        counts = self.rows + other.rows, self.same_top + other.same_top
        return OutputError(*worst, min(self.cosine, other.cosine), *counts)


@dataclass(frozen=True, eq=False)
class Deviation:
    """The `gaps` between a result and the truth, beside the truth's `sizes`, for each element that counts.

    Unless it is `rounded`, as a float is, an element is simply right or wrong. `keeps_nonfinite` says that the result
    has the truth's own infinities and NaNs, which are not among the gaps.
    """

    gaps: Array
    sizes: Array
    rounded: bool = True
    keeps_nonfinite: bool = True

    @property
    def largest(self) -> float:
        """The widest gap."""
        return float(self.gaps.max(initial=0))

    @property
    def largest_finite(self) -> float:
        """The widest gap among the elements that the result has not lost."""
        return float(self.gaps.max(initial=0, where=np.isfinite(self.gaps)))

    @property
    def peak(self) -> float:
        """The size of the truth's largest element."""
        return float(self.sizes.max(initial=0))

    @property
    def relative(self) -> float:
        """The norm of the gaps over the truth's. For integers, it is the share of elements that changed."""
        if not self.gaps.any():
            return 0.0
        if not self.rounded:
            return float(np.mean(self.gaps > 0))
        with np.errstate(all="ignore"):
            return float(np.linalg.norm(self.gaps.astype(FLOAT64)) / np.linalg.norm(self.sizes.astype(FLOAT64)))

    @property
    def worst_element(self) -> float:
        """The widest gap as a share of its own element, or of the median one if that is larger.

        It asks whether two tensors hold the same, so a changed integer, infinity or NaN makes it infinite.
        """
        if not self.keeps_nonfinite or (not self.rounded and self.gaps.any()):
            return math.inf
        usual = self.sizes[(self.sizes > 0) & (self.sizes < _MASKED)]
        median = np.median(usual) if usual.size else 1
        with np.errstate(all="ignore"):
            return float((self.gaps / np.maximum(self.sizes, median)).max(initial=0))

    def error(self, least_size: float = 0.0) -> float:
        """A share of the truth's size that no huge element can make small. For integers, it is `relative`.

        Elements that stand far above the rest, as masked logits do, form a *band* of their own. A band's error is the
        greatest of three shares: the norm of its gaps over its own; the root mean square of each gap over its element's
        size plus the typical one; and its widest gap over its largest value, divided by the fourth root of the number
        of elements, up to 25. With `least_size`, a tensor that is small by chance counts as that large.
        """
        if not self.rounded:
            return self.relative
        if self.largest == math.inf:
            return math.inf
        with np.errstate(all="ignore"):
            shares = [_share(self.gaps[band], self.sizes[band], least_size) for band in _bands(self.sizes)]
        return max(shares, default=0.0)


def deviation(result: Held, truth: Held) -> Deviation:
    """How `result` differs from `truth`. The gaps are as precise as the wider of the two, and at least float32."""
    if result.shape != truth.shape:
        return Deviation(np.array([math.inf]), np.zeros(1))
    got, wanted = numeric(result).array.ravel(), numeric(truth).array.ravel()
    with np.errstate(all="ignore"):
        if not dtypes.is_float(truth.dtype):
            numbers = wanted.real.astype(FLOAT64)
            # float64 cannot tell huge integers apart, but those that differ do so by 1 or more.
            gaps = np.where(got == wanted, 0, np.maximum(np.abs(got.real - numbers), 1))
            return Deviation(gaps, np.abs(numbers), rounded=False)
        precision = FLOAT64 if FLOAT64 in (got.dtype, wanted.dtype) else FLOAT32
        got, wanted = got.astype(precision, copy=False), wanted.astype(precision, copy=False)
        counted = np.isfinite(wanted)
        gaps = np.abs(got[counted] - wanted[counted])
        gaps[np.isnan(gaps)] = math.inf
        keeps_nonfinite = np.array_equal(got[~counted], wanted[~counted], equal_nan=True)
        return Deviation(gaps, np.abs(wanted[counted]), keeps_nonfinite=keeps_nonfinite)


def output_error(result: Held, truth: Held, *, logits: bool, least_size: float = 0.0) -> OutputError:
    """With `logits`, the error is also taken of each row less its median, and the greater counts.

    A softmax ignores what a row has in common. GPT-2's logits lie near -100, where 2% would change every token.
    """
    off = deviation(result, truth)
    error = off.error(least_size) if off.gaps.any() else 0.0
    if error == math.inf or not truth.size:
        return OutputError(off.largest, off.relative, error, float(error == 0))
    got, wanted = (numeric(x).array.real.astype(FLOAT64 if x.dtype == FLOAT64 else FLOAT32) for x in (result, truth))
    measures = OutputError(off.largest, off.relative, error, _cosine(got, wanted))
    if not logits or not wanted.ndim:
        return measures
    if wanted.shape[-1] >= _MANY_CLASSES:
        error = max(error, deviation(_centred(got), _centred(wanted)).error(least_size))
    same = got.argmax(-1) == wanted.argmax(-1)
    return replace(measures, error=error, rows=int(same.size), same_top=int(same.sum()))


def _centred(rows: Array) -> Held:
    with np.errstate(all="ignore"):
        return Held(np.asarray(rows - np.median(rows, -1, keepdims=True)), rows.dtype)


def _cosine(got: Array, wanted: Array) -> float:
    counted = np.isfinite(wanted)
    x, y = got[counted].astype(FLOAT64), wanted[counted].astype(FLOAT64)
    with np.errstate(all="ignore"):
        lengths = float(np.linalg.norm(x) * np.linalg.norm(y))
    return min(float(x @ y) / lengths, 1.0) if 0 < lengths < math.inf else float(np.array_equal(x, y))


def typical_size(truth: Held) -> float:
    """The median size in the lowest band of a float tensor; 0 if it has no finite float."""
    if not dtypes.is_float(truth.dtype):
        return 0.0
    finite = truth.array[np.isfinite(truth.array)]
    sizes = np.abs(finite.astype(FLOAT64 if truth.dtype == FLOAT64 else FLOAT32))
    return min((_typical(sizes[band]) for band in _bands(sizes)), default=0.0)


def _share(gaps: Array, sizes: Array, least_size: float) -> float:
    peak = max(float(sizes.max()), least_size) or 1
    whole = _root_mean_square(gaps / peak) / (max(_root_mean_square(sizes / peak), least_size / peak) or 1)
    each = _root_mean_square(gaps / (sizes + (max(_typical(sizes), least_size) or 1)))
    return max(whole, each, float(gaps.max()) / peak / min(gaps.size**0.25, _OUTLIER))


def _root_mean_square(x: Array) -> float:
    return math.sqrt(np.mean(np.square(x, dtype=FLOAT64)))


def _typical(sizes: Array) -> float:
    present = sizes[sizes > 0]
    some = present[:: present.size // _MEDIAN_OF | 1]
    return max(float(np.median(some)), _LEAST_TYPICAL * min(float(present.max()), 1)) if present.size else 0.0


def _bands(sizes: Array) -> Iterator[Array]:
    """Which elements belong to each band, from the greatest down.

    A band lies above 1, and is narrower than the gap below it. A chance gap among the least elements is not.
    """
    exponents = np.frexp(sizes[sizes > 0])[1]
    least = int(exponents.min(initial=0))
    octaves = [least + int(i) for i in np.flatnonzero(np.bincount(exponents - least))[::-1]]
    if octaves and octaves[-1] >= _FILL and not sizes.all():
        octaves.append(0)
    left, top = np.ones(sizes.shape, bool), octaves[0] if octaves else 0
    for upper, lower in pairwise(octaves):
        if upper > 1 and upper - lower > max(_GAP, top - upper):
            yield (band := left & (sizes >= 2.0**lower))
            left, top = left & ~band, lower
    if left.any():
        yield left
