"""The terms of a proof of meaning. They differ from those of a window in four ways.

- A tensor that is cut is read as an unknown.
- An integer input lies within its bounds, and a padded mask is a comparison of the position with an unknown length.
- A softmax is one term, a fold of its scores. Where its hidden keys are shown to weigh nothing, they are all `-inf`.
  Where its row may be blind, a finite fill that absorbs the score is the lowest float.
- A test for NaN or infinity is decided where range analysis shows the value to be finite, or by a row's being blind.

The last two need bounds on scores. Those rest on the inputs' types and ranges, and if that is not enough, on the margin
of float safety. `notes` has each such thing that the terms so far have relied on.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager
from enum import Enum, auto
from functools import partial
from typing import TypeVar

from graphcert.graph import dtypes
from graphcert.graph.domain import MaskKind
from graphcert.graph.dtypes import FLOAT64
from graphcert.graph.ranges import Range
from graphcert.graph.window import WIDE_MARGIN
from graphcert.ops import prim
from graphcert.ops.prim import Function
from graphcert.ops.tensor import Tensor
from graphcert.verify.proof import counting, floats, integers
from graphcert.verify.proof.index_functions import Coordinates, Elements, with_place
from graphcert.verify.proof.integers import ONE, ZERO
from graphcert.verify.proof.matching import Premises, Reasoner
from graphcert.verify.proof.meaning import blind_rows, hiding
from graphcert.verify.proof.meaning.softmax import Softmax, as_softmax
from graphcert.verify.proof.reals import unrounded
from graphcert.verify.proof.terms import Term, make
from graphcert.verify.ranges.bounds import Bounds, between
from graphcert.verify.ranges.exact import ExactBounds
from graphcert.verify.ranges.relations import Relation

Shown = TypeVar("Shown")

_MAX_SHIFT = 1e4


class Note(Enum):
    HIDDEN_KEYS = auto()
    """A key that a finite constant hides has no weight."""
    ABSORBED = auto()
    """A fill at the end of float32 leaves nothing of the score that it is added to."""
    MARGIN = auto()
    """The float inputs are within the margin."""


class CutElements(Elements):
    """`limits` has the ends of inputs, and `masks` those that are masks. `facts` hold wherever `before` runs.

    An element of one of the `additive_masks` is `-inf`, the lowest float, or no larger in size than its upper limit.
    """

    def __init__(self, is_activation: Callable[[Tensor], bool]) -> None:
        super().__init__()
        self._is_activation = is_activation
        self.limits: dict[Tensor, tuple[float, float]] = {}
        self.masks: Mapping[Tensor, MaskKind] = {}
        self.additive_masks: Set[Tensor] = frozenset()
        self.facts: Premises = ()
        self.notes: set[Note] = set()
        self._is_cut = is_activation
        self._cut_names: dict[Tensor, str] = {}
        self._origins: dict[Term, dict[tuple[Tensor, Coordinates], None]] = {}
        self._bounds: list[ExactBounds] = []
        self._blindness = blind_rows.Blindness()
        self._nan_flags: dict[Term, Term] = {}
        self._mask_extents: dict[Term, Range] = {}

    def restart(self, limits: Mapping[Tensor, tuple[float, float]], margin: float = WIDE_MARGIN) -> None:
        """Begin a case of the proof. Nothing that was derived from other facts is kept."""
        self.limits, self.facts = dict(limits), ()
        self.cut_at(set())
        self._bounds = [ExactBounds(partial(self._stated_bounds, end)) for end in (math.inf, margin)]
        self._blindness.forget()
        self._nan_flags.clear()

    def cut_at(self, cuts: Set[Tensor]) -> None:
        """Terms that were built earlier stay true. Later ones stop at these tensors."""
        self._is_cut = cuts.__contains__
        self.forget_terms()

    def is_finite(self, x: Tensor) -> bool:
        return self._with_least_margin(lambda bounds: bounds[x].is_finite or None) is not None

    def nan_flag(self, x: Term) -> Term | None:
        """1 just where a softmax, or a sum of finite values that it weighs, is NaN. None for any other term."""
        x = unrounded(x)
        if x in self._nan_flags or x.kind != "fold" or x.tag[0] != "dot":
            return self._nan_flags.get(x)
        body, *bound = x.args
        for weight, value in (body.args, body.args[::-1]) if floats.is_op(body, "mul") else ():
            flag = self._nan_flag_of_weight(unrounded(weight))
            if flag and flag.free.isdisjoint(bound) and self._with_least_margin(partial(self._extent, term=value)):
                terms = integers.product(variable.args[0] for variable in bound)
                return integers.extreme("min", flag, integers.positive(terms))
        return None

    def _nan_flag_of_weight(self, weight: Term) -> Term | None:
        """A weight that is 0 wherever its softmax is NaN is never NaN itself."""
        if weight.kind != "choice":
            return self._nan_flags.get(weight)
        test, chosen, otherwise = weight.args
        return ZERO if floats.value_of(chosen) == 0 and self._nan_flags.get(unrounded(otherwise)) is test else None

    def _element(self, x: Tensor, index: Coordinates) -> Term:
        if self._is_cut(x):
            term = self._given(x, index, self._cut_names.setdefault(x, f"\udc01{len(self._cut_names)}"))
        elif x in self.masks:
            term = self._mask(x, index)
        elif x in self.additive_masks:
            term = self._additive_mask(x, index)
        elif x in self.limits and x.known is None and not dtypes.is_float(x.dtype):
            term = self._bounded_integer(x, index, *self.limits[x])
        elif softmax := as_softmax(x):
            term = self._softmax(softmax, index)
        else:
            term = super()._element(x, index)
        if term.is_float:
            self._origins.setdefault(unrounded(term), {})[x, index] = None
        return term

    def _bounded_integer(self, x: Tensor, index: Coordinates, low: float, high: float) -> Term:
        assert isinstance(x.prim, prim.Given)
        least, most = dtypes.integer_range(x.dtype)
        return make("load", x.prim.name, index, (math.ceil(max(low, least)), math.floor(min(high, most))))

    def _mask(self, x: Tensor, index: Coordinates) -> Term:
        """A length past the end of the row stands for a full one."""
        assert isinstance(x.prim, prim.Given)
        kind = self.masks[x]
        if kind == "any":
            flag = make("load", x.prim.name, index, (0, 1))
        elif kind == "ones" or not index:
            flag = ONE
        else:
            length = make("load", (x.prim.name, "length"), index[:-1], (1, integers.MAX_SIZE))
            from_end = integers.subtract(self.dim(x.shape[-1] - 1), index[-1])
            flag = integers.less(index[-1] if kind == "right" else from_end, length)
        return floats.real(flag) if dtypes.is_float(x.dtype) else flag

    def _additive_mask(self, x: Tensor, index: Coordinates) -> Term:
        assert isinstance(x.prim, prim.Given)
        term, end = self._given(x, index, x.prim.name), self.limits[x][1]
        self._mask_extents[term] = Range(-end, end)
        for fill in (blind_rows.LOWEST, -math.inf):
            term = integers.choice(make("load", (x.prim.name, fill), index, (0, 1)), floats.number(fill), term)
        return term

    def _softmax(self, softmax: Softmax, index: Coordinates) -> Term:
        key, score = self._row(softmax, index)
        is_nan = None
        if not hiding.has_fill(score):
            score = self._unshifted(score, key)
        elif parts := self._with_least_margin(partial(self._parted, score, key)):
            score = integers.choice(parts.hidden, floats.number(-math.inf), self._unshifted(parts.visible, key))
            is_nan = ZERO
            if parts.ceiling > -math.inf and parts.hidden is not ZERO:
                self.notes.add(Note.HIDDEN_KEYS)
        else:
            score, is_nan = self._maybe_blind(score, key)
        body = make("tuple", None, (index[softmax.axis], score))
        term = make("fold", ("softmax", None), (body,) if key is ZERO else (body, key), holds=FLOAT64)
        if is_nan is not None:
            self._nan_flags[term] = is_nan
        return term

    def _maybe_blind(self, score: Term, key: Term) -> tuple[Term, Term | None]:
        """The term for a score whose row may have no visible key, and if it is known, when its softmax is NaN."""
        selected = self._with_least_margin(lambda b: blind_rows.with_lowest_selected(score, partial(self._extent, b)))
        if selected:
            self.notes.add(Note.HIDDEN_KEYS)
        filled = self._filled(selected or score)
        if filled is None:
            return hiding.with_sums_sealed(score), None
        visible = hiding.with_sums_sealed(self._unshifted(filled.visible, key))
        canonical = blind_rows.canonical(filled, visible, Reasoner(self), self.facts)
        return canonical or hiding.with_sums_sealed(score), self._is_blind(filled.at_most(-math.inf), key)

    def _filled(self, x: Term) -> blind_rows.Filled | None:
        if not blind_rows.has_absorbing_fill(x):
            return None
        filled = self._with_least_margin(lambda bounds: blind_rows.filled(x, partial(self._extent, bounds)))
        if filled and max(filled.fills) > -math.inf:
            self.notes.add(Note.ABSORBED)
        return filled

    def _is_blind(self, hidden: Term, key: Term) -> Term:
        if hiding.sees_a_key(hidden, key, Reasoner(self), self.facts):
            return ZERO
        return self._blindness.flag(hidden, key, Reasoner(self), self.facts)

    def _row(self, softmax: Softmax, index: Coordinates) -> tuple[Term, Term]:
        """A variable for the keys of the row that holds this index, and the score of that key."""
        scores, axis = softmax
        (key,) = self.variables([self.dim(scores.shape[axis])])
        return key, self.at(scores, with_place(index, axis, key))

    def _parted(self, score: Term, key: Term, bounds: ExactBounds) -> hiding.Score | None:
        """The score in its parts, if the row has a visible key, beside which the hidden ones weigh nothing."""
        parts = hiding.split(score, partial(self._extent, bounds))
        if parts is None or not parts.is_far_below:
            return None
        return parts if hiding.sees_a_key(parts.hidden, key, Reasoner(self), self.facts) else None

    def _unshifted(self, score: Term, key: Term) -> Term:
        """Without an addend that is the same for all keys. A huge one stays, since it rounds the scores away."""
        score = unrounded(score)
        for own, shift in (score.args, score.args[::-1]) if floats.is_op(score, "add") else ():
            ends = self._extent(self._bounds[0], shift) if key in own.free - shift.free else None
            if ends and ends.peak <= _MAX_SHIFT:
                return self._unshifted(own, key)
        return score

    def _map(self, x: Tensor, index: Coordinates, function: Function) -> Term:
        term = super()._map(x, index, function)
        if term.kind == "compare" and function == "lt" and _is_past_any_count(*term.args):
            return ZERO
        if term.kind != "compare":
            return term
        if (is_fill := self._asks_for_a_fill(term)) is not None:
            return is_fill
        if function != "eq":
            return term
        if term.args[0] is term.args[1]:
            is_nan = ZERO if self.is_finite(x.args[0]) else self.nan_flag(term.args[0])
            return term if is_nan is None else integers.negation(is_nan)
        for (tensor, value), limit in zip(zip(x.args, term.args), term.args[::-1]):
            if floats.value_of(limit) in (math.inf, -math.inf) and self._is_never_infinite(tensor, unrounded(value)):
                return ZERO
        return term

    def _asks_for_a_fill(self, comparison: Term) -> Term | None:
        """The flag for it, if it compares a mask, or the greatest element of its row, with a fill."""
        value, limit = unrounded(comparison.args[0]), floats.value_of(comparison.args[1])
        if limit is None or limit > blind_rows.ABSORBING or comparison.tag not in ("eq", "le"):
            return None
        asks_at_most = comparison.tag == "le" or limit == -math.inf
        if value.kind == "fold" and value.tag[0] == "max" and len(value.args) == 2 and asks_at_most:
            row, key = value.args
            filled = self._with_least_margin(lambda bounds: blind_rows.filled(row, partial(self._extent, bounds)))
            return None if filled is None else self._is_blind(filled.at_most(limit), key)
        if (filled := self._filled(value)) is None:
            return None
        return filled.at_most(limit) if asks_at_most else filled.fills.get(limit, ZERO)

    def _is_never_infinite(self, x: Tensor, term: Term) -> bool:
        """The greatest score of a row is not, if some key is visible."""
        if term.kind == "fold" and term.tag[0] == "max" and len(term.args) == 2 and hiding.has_fill(term.args[0]):
            return self._with_least_margin(partial(self._parted, *term.args)) is not None
        return self.is_finite(x)

    def _with_least_margin(self, shown: Callable[[ExactBounds], Shown | None]) -> Shown | None:
        """What the bounds show without the margin, or else with it."""
        plain, with_margin = self._bounds
        if (result := shown(plain)) is None and (result := shown(with_margin)) is not None:
            self.notes.add(Note.MARGIN)
        return result

    def _extent(self, bounds: ExactBounds, term: Term) -> Range | None:
        """The ends of a float term that is sure to be finite: those of its tensor, or else from those of its parts."""
        term = unrounded(term)
        if (value := floats.exact_value(term)) is not None:
            return Range(value, value) if math.isfinite(value) else None
        if term in self._mask_extents:
            return self._mask_extents[term]
        for x, index in list(self._origins.get(term, ())):
            if bounds[x].is_finite and self._lies_in(x, index):
                return bounds[x].range
        if term.kind != "choice" and not floats.is_op(term, "neg"):
            return None
        parts = [self._extent(bounds, arg) for arg in term.args if arg.is_float]
        peak = max(math.inf if ends is None else ends.peak for ends in parts)
        return Range(-peak, peak) if peak < math.inf else None

    def _lies_in(self, x: Tensor, index: Coordinates) -> bool:
        """A part of a Concat is asked for elements past its ends too, and its bounds say nothing of those."""
        reasoner = Reasoner(self)
        return all(
            reasoner.holds(integers.at_most(ZERO, place), self.facts)
            and reasoner.holds(integers.less(place, size), self.facts)
            for place, size in zip(index, self.shape(x))
        )

    def _stated_bounds(self, margin: float, x: Tensor) -> Bounds | None:
        """Those of an input, and of a softmax whose masks range analysis cannot see through."""
        if x in self.limits:
            low, high = self.limits[x]
            if dtypes.is_float(x.dtype) and x not in self.additive_masks and low < margin and high > -margin:
                low, high = max(low, -margin), min(high, margin)
            return between(low, high, rank=x.rank)
        softmax = as_softmax(x)
        if softmax is None:
            return None
        with self._masks_alone():
            key, score = self._row(softmax, self.variables(self.shape(x)))
            if not self._parted(score, key, self._bounds[margin < math.inf]):
                return None
        weights = between(0, 1, rank=x.rank)
        share = Relation("share", object(), x.shape, (softmax.axis,), 1 + 2.0**-20)
        return Bounds(weights.low, weights.high, relation=share)

    @contextmanager
    def _masks_alone(self) -> Iterator[None]:
        """Cut every activation for a while, since a bound needs only to see how a score is hidden."""
        earlier = self._is_cut, self._terms, self._depth
        self._is_cut, self._terms, self._depth = self._is_activation, {}, 0
        try:
            yield
        finally:
            self._is_cut, self._terms, self._depth = earlier


def _is_past_any_count(smaller: Term, greater: Term) -> bool:
    """Whether `smaller < greater` asks if a count lies beyond a constant that it cannot reach."""
    least, most = floats.value_of(greater), floats.value_of(smaller)
    is_too_low = least is not None and least <= -counting.peak_of_count(smaller)
    return is_too_low or (most is not None and most >= counting.peak_of_count(greater))
