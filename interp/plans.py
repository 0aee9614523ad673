"""Which segment runs a stretch of nodes on the values at hand: one that was made before, or a new one.

Values that differ only in their *numbers*, which are their dims and the integers that are known of them, are of one
*family*. The first of a family is planned for its own numbers, which is quicker. When another comes, the numbers that
differ become symbols, and the `Plan` that is made with them is only bound to those that come later.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim, Expr
from graphcert.interp.segment import Head, Segment
from graphcert.interp.sizes import Binding, Example
from graphcert.interp.tracer import STAND_IN, Form, Stretch, known_of, signature
from graphcert.interp.values import ABSENT, Held, Packed, RunValue, tensors

_MAX_SEGMENTS = 256
_MAX_BOUND = 16
_MAX_PLANS = 8
_LEAST, _GREATEST = 2, 1 << 26
"""The numbers that a symbol may stand for. Sizes of 0 and 1 broadcast, and are otherwise planned apart."""

_PLAN_COST = 2
"""What planning with symbols costs at most, over planning without."""
_STAKE = 3
"""The credit that making a plan takes. A segment that is lowered for its own numbers adds 1."""
_WORDS_BOUND_AS_ONE = 32
"""So many words are bound in the time that one is lowered."""


class Plan(Protocol):
    """A segment with symbols for some of its sizes."""

    @property
    def head(self) -> Head: ...

    def bound(self, binding: Binding) -> Segment | None:
        """None if a guard fails."""


class Planner(NamedTuple):
    """A back end's two ways to lower a stretch. `plan` gives None where it needs the numbers."""

    segment: Callable[[Stretch], Segment]
    plan: Callable[[Stretch, Example], Plan | None] | None


class Found(NamedTuple):
    """`lowered` is the effort that it took, in words of code."""

    segment: Segment
    lowered: int


class SegmentCache:
    """The segments that start at one node."""

    def __init__(self) -> None:
        self._by_inputs: dict[tuple[tuple[str, ...], frozenset[str]], _Alike] = {}

    def known(self, env: Mapping[str, RunValue]) -> Segment | None:
        # The newest first, since an older one may take in what has since grown.
        for (inputs, read), alike in reversed(self._by_inputs.items()):
            if segment := alike.segments.get(signature(env, inputs, read)):
                return segment
        return None

    def new(self, stretch: Stretch, planner: Planner) -> Found:
        wasted = 0
        for alike in reversed(self._by_inputs.values()) if planner.plan else ():
            segment, lowered = alike.bound(stretch, planner)
            if segment:
                return Found(segment, wasted + lowered)
            wasted += lowered
        segment = planner.segment(stretch)
        head = segment.head
        alike = self._by_inputs.setdefault((head.inputs, head.read), _Alike(head.inputs, head.read))
        alike.add(stretch, segment)
        return Found(segment, wasted + head.size)


class _Family:
    """`first` are the numbers of its first member. Using a plan earns `credit` for making more."""

    def __init__(self, first: Sequence[int], head: Head, credit: int) -> None:
        self.first = first
        self.head = head
        self.varying: set[int] = set()
        self.plans: deque[tuple[Sequence[Dim], Plan]] = deque(maxlen=_MAX_PLANS)
        self.credit = credit

    def bound(self, numbers: Sequence[int]) -> Segment | None:
        for pattern, plan in self.plans:
            if (values := _matched(pattern, numbers)) is not None and (segment := plan.bound(Binding(values))):
                self.credit = min(self.credit + _PLAN_COST, _MAX_PLANS * _STAKE)
                return segment
        return None

    def pattern(self, numbers: Sequence[int]) -> list[Dim]:
        """Those that have varied become symbols, and equal ones the same symbol."""
        self.varying.update(i for i, (old, new) in enumerate(zip(self.first, numbers)) if old != new)
        free = {i: numbers[i] for i in sorted(self.varying) if _LEAST <= numbers[i] <= _GREATEST}
        symbols = {n: dims.symbol(f"n{i}", _LEAST, _GREATEST) for i, n in enumerate(dict.fromkeys(free.values()))}
        return [symbols[n] if i in free else n for i, n in enumerate(numbers)]


class _Alike:
    """The segments that take the same `inputs`, and `read` the same of them."""

    def __init__(self, inputs: tuple[str, ...], read: frozenset[str]) -> None:
        self.segments: dict[Hashable, Segment] = {}
        self._inputs = inputs
        self._read = read
        self._families: dict[Hashable, _Family] = {}
        self._bound: deque[Hashable] = deque()

    def add(self, stretch: Stretch, segment: Segment) -> None:
        self._keep(signature(stretch.env, self._inputs, self._read), segment)
        kind, numbers = self._taken_apart(stretch.env)
        if len(self._families) >= _MAX_SEGMENTS:
            self._families.clear()
        # A stand-in serves all nodes of its form, so its sizes vary in more ways than one plan serves.
        credit = 0 if stretch.nodes[0].name == STAND_IN else _STAKE
        self._families.setdefault(kind, _Family(numbers, segment.head, credit)).credit += 1

    def bound(self, stretch: Stretch, planner: Planner) -> tuple[Segment | None, int]:
        """A segment from a plan, and the words that were lowered for it."""
        kind, numbers = self._taken_apart(stretch.env)
        family = self._families.get(kind)
        if family is None:
            return None, 0
        segment, lowered = family.bound(numbers), 0
        if segment is None and family.credit >= _STAKE:
            pattern = family.pattern(numbers)
            if values := _matched(pattern, numbers):
                family.credit, lowered = family.credit - _STAKE, _PLAN_COST * family.head.size
                assert planner.plan
                plan = planner.plan(replace(stretch, forms=self._forms(stretch.env, pattern)), Example(values))
                if plan and plan.head[:3] == family.head[:3]:
                    family.plans.appendleft((pattern, plan))
                    segment = plan.bound(Binding(values))
        if segment is None:
            return None, lowered
        # A decoder never sees a length again, and these are quick to get back.
        self._bound.append(signature(stretch.env, self._inputs, self._read))
        self._keep(self._bound[-1], segment)
        if len(self._bound) > _MAX_BOUND:
            self.segments.pop(self._bound.popleft(), None)
        return segment, lowered + 1 + segment.head.size // _WORDS_BOUND_AS_ONE

    def _keep(self, key: Hashable, segment: Segment) -> None:
        if len(self.segments) >= _MAX_SEGMENTS:
            self.segments.pop(next(iter(self.segments)), None)
        self.segments[key] = segment

    def _taken_apart(self, env: Mapping[str, RunValue]) -> tuple[Hashable, list[int]]:
        """What tells the family of these values, and their numbers."""
        kind: list[Hashable] = []
        numbers: list[int] = []
        for name in self._inputs:
            value = env[name]
            kind.append(isinstance(value, tuple) and (value is ABSENT, len(value)))
            for held in tensors(value):
                known = known_of(held, name in self._read)
                if _has_no_numbers(held, known):
                    kind.append((held.signature, repr(known)))  # As text, since -0.0 equals 0.0.
                elif known is None:
                    kind.append((held.dtype, held.stored_dtype, len(held.shape)))
                    numbers += held.shape
                else:
                    kind.append((held.dtype, held.stored_dtype, held.shape))
                    numbers += map(int, known)
        return tuple(kind), numbers

    def _forms(self, env: Mapping[str, RunValue], pattern: Sequence[Dim]) -> dict[str, list[Form]]:
        """The inputs, with the `pattern` in place of their numbers."""
        rest = iter(pattern)
        forms: dict[str, list[Form]] = {name: [] for name in self._inputs}
        for name, members in forms.items():
            for held in tensors(env[name]):
                known = known_of(held, name in self._read)
                if _has_no_numbers(held, known):
                    members.append(Form(held.shape, known))
                elif known is None:
                    members.append(Form(tuple(next(rest) for _ in held.shape), None))
                else:
                    members.append(Form(held.shape, [next(rest) for _ in known]))
        return forms


def _has_no_numbers(held: Held, known: Sequence[float] | None) -> bool:
    """Whether all of it tells its family. Of any other tensor, the known integers are numbers, or else the dims are."""
    return isinstance(held, Packed) or (known is not None and not dtypes.is_integer(held.dtype))


def _matched(pattern: Sequence[Dim], numbers: Sequence[int]) -> dict[str, int] | None:
    """The symbols' values, if the numbers fit the pattern."""
    values: dict[str, int] = {}
    for dim, number in zip(pattern, numbers):
        if not isinstance(dim, Expr):
            if dim != number:
                return None
        elif values.setdefault(dim.symbols[0].name, number) != number or not _LEAST <= number <= _GREATEST:
            return None
    return values
