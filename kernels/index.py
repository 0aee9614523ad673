"""The arithmetic of positions in tensors, done while a kernel is planned.

An `Index` is an offset plus a sum of atoms, each times a factor. An atom is one of the kernel's counters, an index that
it has loaded, or the quotient or remainder of another `Index`. Each has a known range, and a `Variation` that says in
which loop it changes. Views become arithmetic on these. What cancels here is never computed, and what is left shows
whether a load is contiguous.

Factors, offsets and ranges may have symbols in them (`interp/sizes.py`). Only what holds at every size is simplified,
and a division that cannot be simplified becomes a new atom, which the kernel computes. Kernels count in 32 bits, so a
reshape that merges more elements than that raises `LimitError`.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntFlag
from functools import cached_property, reduce
from operator import or_
from typing import TypeAlias

from graphcert.interp.layout import row_major
from graphcert.interp.sizes import Size, at_most, common_factor, quotient, size_within, surely_below, typical

_MOST_COUNTED = 2**31 - 1


class Variation(IntFlag):
    """What a value changes with, besides the thread's row: the column, the lane of a wide load, a dot's term."""

    ROW = 0
    COLUMN = 1
    LANE = 2
    TERM = 4


@dataclass(frozen=True)
class IndexAtom:
    """A counter or a loaded index, known by its `source`; or for the kinds `/` and `%`, `source` is an Index."""

    kind: str
    source: Hashable
    divisor: Size
    high: Size
    level: Variation

    @cached_property
    def _hash(self) -> int:
        return hash((self.kind, self.source, self.divisor))

    def __hash__(self) -> int:
        return self._hash


class Index:
    """`offset` plus each atom times its factor. Atoms run from 0 to their `high`."""

    __slots__ = ("_key", "offset", "terms")

    def __init__(self, terms: Iterable[tuple[IndexAtom, Size]] = (), offset: Size = 0) -> None:
        self.terms = {atom: factor for atom, factor in terms if factor != 0 and atom.high != 0}
        self.offset = offset
        self._key = frozenset(self.terms.items()), offset

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __add__(self, other: Index | Size) -> Index:
        if not isinstance(other, Index):
            return self if other == 0 else Index(self.terms.items(), self.offset + other)
        terms = {**self.terms, **{atom: self.terms.get(atom, 0) + factor for atom, factor in other.terms.items()}}
        return Index(terms.items(), self.offset + other.offset)

    def __mul__(self, scale: Size) -> Index:
        return Index(((atom, factor * scale) for atom, factor in self.terms.items()), self.offset * scale)

    @property
    def bounds(self) -> tuple[Size, Size]:
        ends = [self.offset, self.offset]
        for atom, factor in self.terms.items():
            ends[at_most(0, factor)] += factor * atom.high
        return ends[0], ends[1]

    @property
    def level(self) -> Variation:
        return reduce(or_, (atom.level for atom in self.terms), Variation.ROW)

    def lies_below(self, size: Size) -> bool:
        """Whether it is sure to be 0 or more, and less than this."""
        low, high = self.bounds
        return surely_below(-1, low) and surely_below(high, size)

    def over(self, divisor: Size) -> Index | None:
        """None unless its factors and its offset are all multiples."""
        offset, *factors = (quotient(number, divisor) for number in (self.offset, *self.terms.values()))
        return None if offset is None or None in factors else Index(zip(self.terms, factors), offset)

    def divided(self, divisor: Size) -> tuple[Index, Index]:
        """The floored quotient and the remainder."""
        shares = {atom: quotient(factor, divisor) for atom, factor in self.terms.items()}
        whole = Index((atom, share) for atom, share in shares.items() if share is not None)
        rest = Index(((atom, factor) for atom, factor in self.terms.items() if shares[atom] is None), self.offset)
        carry = _carry(rest.bounds[0], divisor)
        whole, rest = whole + carry, rest + -carry * divisor
        high = rest.bounds[1]
        if surely_below(high, divisor):
            return whole, rest
        # In `grain * coarse + fine`, a fine part below the grain cannot reach the quotient. This frees the lanes.
        terms = sorted(rest.terms.items(), key=lambda term: -abs(typical(term[1])))
        for count in range(1, len(terms) + 1):
            grain = _grain(divisor, [factor for _, factor in terms[:count]])
            offset = _carry(rest.offset, grain) * grain
            coarse, fine = Index(terms[:count], offset).over(grain), Index(terms[count:], rest.offset - offset)
            if grain != 1 and coarse is not None and fine.lies_below(grain):
                share, remainder = coarse.divided(quotient(divisor, grain))
                return whole + share, remainder * grain + fine
        shares_in_all = quotient(high + 1, divisor)
        highest = high // divisor if shares_in_all is None else shares_in_all - 1
        share = of(IndexAtom("/", rest, divisor, highest, rest.level))
        return whole + share, of(IndexAtom("%", rest, divisor, divisor - 1, rest.level))


def _carry(low: Size, divisor: Size) -> Size:
    """Divisors to take off a number so that it is not negative, and is small if that takes no division of symbols."""
    if (exact := quotient(low, divisor)) is not None:
        return exact
    is_plain = isinstance(low, int) and isinstance(divisor, int)
    return 0 if not is_plain and surely_below(-1, low) else low // divisor


def _grain(divisor: Size, factors: Sequence[Size]) -> Size:
    """What divides them all. The last factor is the least."""
    divides_all = all(quotient(number, factors[-1]) is not None for number in (divisor, *factors))
    return factors[-1] if divides_all and at_most(1, factors[-1]) else common_factor(divisor, *factors)


ZERO = Index()
Position: TypeAlias = tuple[Index, ...]
"""An index for each axis."""


def of(atom: IndexAtom) -> Index:
    return Index([(atom, 1)])


def counter(name: Hashable, count: Size, level: Variation) -> Index:
    return of(IndexAtom("counter", name, 0, count - 1, level))


def split(flat: Index, shape: Sequence[Size]) -> Position:
    """The position of an element that is counted in row-major order."""
    position = [ZERO] * len(shape)
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    for axis in reversed(axes[1:]):
        flat, position[axis] = flat.divided(shape[axis])
    for axis in axes[:1]:
        position[axis] = flat
    return tuple(position)


def joined(position: Sequence[Index], strides: Sequence[Size]) -> Index:
    """Where a quotient meets its remainder, they are put together again."""
    total = sum((index * stride for index, stride in zip(position, strides)), ZERO)
    while True:
        quotients = {(atom.source, atom.divisor): atom for atom in total.terms if atom.kind == "/"}
        for atom, factor in total.terms.items():
            twin = quotients.get((atom.source, atom.divisor)) if atom.kind == "%" else None
            if twin is not None and total.terms[twin] == factor * atom.divisor and isinstance(atom.source, Index):
                others = ((other, scale) for other, scale in total.terms.items() if other not in (atom, twin))
                total = Index(others, total.offset) + atom.source * factor
                break
        else:
            return total


def with_index(position: Position, axis: int, index: Index) -> Position:
    return (*position[:axis], index, *position[axis + 1 :])


def spread(shape: Sequence[Size], axes: Sequence[int], others: Position, column: Index) -> Position:
    """The column runs over these axes."""
    inner, outer = iter(split(column, [shape[axis] for axis in axes])), iter(others)
    return tuple(next(inner if axis in axes else outer) for axis in range(len(shape)))


def in_order(flat: Index, shape: Sequence[Size], order: Sequence[int]) -> Position:
    """The position of an element that is counted along the axes in this order, the last the fastest."""
    indices = dict(zip(order, split(flat, [shape[axis] for axis in order])))
    return tuple(indices[axis] for axis in range(len(shape)))


def broadcast_from(position: Position, shape: Sequence[Size]) -> Position:
    """Where a tensor of this shape has the element that broadcasting puts at the position."""
    own = ((ZERO,) * len(shape) + position)[len(position) :]
    return tuple(ZERO if size == 1 else index for size, index in zip(shape, own))


def reshaped(position: Position, shape: Sequence[Size], old: Sequence[Size]) -> Position:
    """Each run of axes that the two shapes have in common is mapped on its own, so that the others stay simple."""
    ends = {math.prod(shape[:end]): end for end in range(len(shape) + 1)}
    old_position: list[Index] = []
    start = 0
    for stop in range(1, len(old) + 1):
        end = len(shape) if stop == len(old) else ends.get(math.prod(old[:stop]))
        if end is not None:
            run, old_run = tuple(shape[start:end]), old[len(old_position) : stop]
            size_within(run, _MOST_COUNTED)
            old_position += split(joined(position[start:end], row_major(run)), old_run)
            start = end
    return tuple(old_position)
