"""The work of one thread on a few neighbouring elements. `fusion` builds it, and `writer` writes it as source.

A `Program` is a list of `KernelValue`s, each a C expression of earlier ones, with the stores that use them. Equal
values are one object, and so are computed once. Most kernels are one program. A tiled product has one for each operand
and one for its result, which share their `Arguments`.

Building one never fails. A kernel cannot raise either, so an index out of range or an integer divided by 0 is a
`checked` value: it leaves its node's number in `FAULT`, and the plan raises the error after the run.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from graphcert.graph.dims import Expr
from graphcert.interp.compiled.codes import Storage
from graphcert.interp.layout import PACKED, WIDTHS, View
from graphcert.interp.sizes import Size, derived, quotient, surely_below
from graphcert.kernels import scalars
from graphcert.kernels.arguments import FAULT, Arguments
from graphcert.kernels.index import ZERO, Index, IndexAtom, Variation, counter, joined, of

DOT = "addend"
"""The counter of a dot's loop. That may stand in any kernel, so no other variable has this name."""

SELECT = "{0} ? {1} : {2}"
_NEAR = 32
"""An offset from this on is passed, so that the steps of a recurrence share a kernel."""


@dataclass(frozen=True, eq=False, slots=True)
class KernelValue:
    """`text` is a format string for the names of `args`. By `kind`:

    - `name`: the text is itself a name or a number.
    - `formula`: an expression.
    - `pack`: a wide load. The text is the pointer, and the arguments are the offset and perhaps a condition.
    - `dot`: a sum from 0, whose arguments are a term, their number, and what they use from outside their loop.
    - `reduce`: the text is the combiner, and the arguments are what is combined over the row and the first value.
    """

    kind: str
    type: str
    text: str
    args: tuple[KernelValue, ...]
    level: Variation


class Store(NamedTuple):
    """`how` is `pack` for a wide store, a combiner's name for an atomic update, and otherwise empty.

    `level` is what its place varies with.
    """

    pointer: str
    type: str
    offset: KernelValue
    value: KernelValue
    how: str
    level: Variation


@dataclass
class Program:
    """A thread takes `width` neighbouring elements at a time, its *lanes*.

    A program with `columns` can reduce: it has that many for each of its `rows`, and its lanes lie in one row if they
    run `along` it. The `checks` are made even if nothing uses their values.
    """

    arguments: Arguments
    width: int
    rows: Size = 0
    columns: Size = 0
    along: bool = False
    stores: list[Store] = field(default_factory=list)
    checks: list[KernelValue] = field(default_factory=list)
    values: dict[Hashable, KernelValue] = field(default_factory=dict)

    @property
    def lane_level(self) -> Variation:
        return Variation.LANE | Variation.COLUMN if self.along else Variation.LANE

    @property
    def lane(self) -> Index:
        return counter("lane", self.width, self.lane_level)

    @property
    def row(self) -> Index:
        return self.counted("row", self.rows, wide=not self.along)

    @property
    def column(self) -> Index:
        return self.counted("column", self.columns, wide=self.along, level=Variation.COLUMN)

    def counted(self, name: str, count: Size, *, wide: bool = False, level: Variation = Variation.ROW) -> Index:
        """An index below `count`, by the variable of this name. If it is `wide`, that counts whole packs of lanes."""
        if not wide:
            return counter(name, count, level)
        return counter(name, count // self.width, level) * self.width + self.lane

    def add(
        self, type_: str, text: str, *args: KernelValue, kind: str = "formula", level: Variation = Variation.ROW
    ) -> KernelValue:
        if text == "{0}" and args[0].type == type_:
            return args[0]
        for arg in args if kind != "reduce" else ():
            level |= arg.level
        return self.values.setdefault((kind, type_, text, args), KernelValue(kind, type_, text, args, level))

    def dot(self, term: KernelValue, count: Size) -> KernelValue:
        inside = [term]
        for value in inside:
            inside += (arg for arg in value.args if value.level & Variation.TERM and arg not in inside)
        args = (term, self.size(count), *(value for value in inside if not value.level & Variation.TERM))
        return self.values.setdefault(args, KernelValue("dot", term.type, "0", args, term.level & ~Variation.TERM))

    def size(self, size: Size) -> KernelValue:
        return self.add("i32", self.arguments.size(size), kind="name")

    def number(self, value: Size | float, type_: str, role: Hashable = None) -> KernelValue:
        """With a `role` it is passed, and otherwise written in if it can be."""
        if role is None and not isinstance(value, Expr):
            return self.add(type_, scalars.spelled(value, type_), kind="name")
        parameter = self.arguments.passed(value, type_, role)
        return self.add(type_, "{0}", self.add(parameter.type, parameter.name, kind="name"))

    def index(self, index: Index) -> KernelValue:
        """Summed from the outermost level in, so that the lanes share what they can."""
        total = None
        if index.offset != 0 or not index.terms:
            is_far = isinstance(index.offset, int) and abs(index.offset) >= _NEAR
            total = self.number(index.offset, "i32", "offset") if is_far else self.size(index.offset)
        for atom, factor in sorted(index.terms.items(), key=lambda term: term[0].level):
            term = self._atom(atom)
            if factor != 1:
                term = self.add("i32", "{0} * {1}", term, self.size(factor))
            total = term if total is None else self.add("i32", "{0} + {1}", total, term)
        assert total is not None
        return total

    def within(self, ranges: Iterable[tuple[Index, Size, Size, Size]]) -> KernelValue | bool:
        """Whether each index lies in the range of this start and length, given that it lies within the whole."""
        inside: KernelValue | bool = True
        for index, start, length, whole in ranges:
            if start != 0:
                early = self._below(index, start)
                inside = self.both(inside, not early if isinstance(early, bool) else self.add("bool", "!{0}", early))
            if start + length != whole:
                inside = self.both(inside, self._below(index, start + length))
        return inside

    def both(self, a: KernelValue | bool, b: KernelValue | bool) -> KernelValue | bool:
        if isinstance(a, bool):
            return a and b
        if isinstance(b, bool):
            return b and a
        return self.add("bool", "{0} && {1}", a, b)

    def loaded_index(self, value: KernelValue, size: Size) -> Index:
        return ZERO if size == 0 else of(IndexAtom("loaded", value, 0, size - 1, value.level))

    def load(
        self, view: View, position: Sequence[Index], type_: str, live: KernelValue | None, reach: Size
    ) -> KernelValue:
        """Nothing is read unless it is `live`. At most `reach` different elements are."""
        offset, sharing = joined(position, view.strides) + view.offset, PACKED.get(view.storage, 1)
        stored = scalars.STORED_AS[view.storage]
        pointer = self.arguments.pointer(view.buffer, stored)
        start = self._packed(offset) if self.width >= sharing else None
        condition = [live] if live else []
        if start is not None and not (live and live.level & Variation.LANE):
            word, field_ = self.index(start.divided(sharing)[0]), self.lane.divided(sharing)[1]
            pack = self.add(f"Pack<{stored}, {self.width // sharing}>", pointer, word, *condition, kind="pack")
            lane = "lane" if sharing == 1 else f"lane / {sharing}"
            raw = self.add(stored, f"{{0}}.at[{lane}]", pack, level=self.lane_level)
        else:
            place, field_ = offset.divided(sharing)
            text = f"{{1}} ? {pointer}[{{0}}] : 0" if live else f"{pointer}[{{0}}]"
            raw = self.add(stored, text, self.index(place), *condition)
        self.arguments.reading(view.buffer, raw, reach * WIDTHS[view.storage] // sharing)
        if sharing > 1:
            bits = 8 // sharing
            return self.add(type_, f"{{0}} >> {{1}} * {bits} & {(1 << bits) - 1}", raw, self.index(field_))
        return self.add(type_, scalars.unpacked(view.storage), raw)

    def stored(self, value: KernelValue, storage: Storage) -> KernelValue:
        """As it lies in memory. A half that was only moved is never converted."""
        type_, unpacked = scalars.STORED_AS[storage], scalars.unpacked(storage)
        if unpacked != "{0}" and value.text == unpacked:
            return value.args[0]
        if unpacked != "{0}" and value.text == SELECT:
            return self.add(type_, SELECT, value.args[0], *(self.stored(arg, storage) for arg in value.args[1:]))
        return self.add(type_, scalars.packed(storage), value)

    def rounded(self, value: KernelValue, storage: Storage) -> KernelValue:
        return self.add("float", scalars.unpacked(storage), self.stored(value, storage))

    def store(self, view: View, position: Sequence[Index], value: KernelValue, count: Size, combiner: str = "") -> None:
        offset = joined(position, view.strides) + view.offset
        start = None if combiner else self._packed(offset)
        value = value if combiner else self.stored(value, view.storage)
        pointer, how = self.arguments.pointer(view.buffer, value.type), combiner if start is None else "pack"
        self.stores.append(Store(pointer, value.type, self.index(start or offset), value, how, offset.level))
        self.arguments.writing(view.buffer, count * WIDTHS[view.storage])

    def checked(self, text: str, type_: str, live: KernelValue | None, node: int, *args: KernelValue) -> KernelValue:
        """A call of one of the prelude's functions that may report a fault."""
        self.arguments.writing(FAULT, 0)
        slots = ", ".join(f"{{{i}}}" for i in range(len(args) + 1))
        call = f"{text}({slots}, {self.arguments.pointer(FAULT, 'i64')}, {{{len(args) + 1}}})"
        result = self.add(type_, call, *args, live or self.size(1), self.number(node, "i32", "node"))
        if not result.level & Variation.TERM:
            self.checks.append(result)
        return result

    def _below(self, index: Index, bound: Size) -> KernelValue | bool:
        """Whether `index < bound`."""
        low, high = index.bounds
        if (is_below := surely_below(high, bound)) or surely_below(bound - 1, low):
            return is_below
        if quotient(bound - index.offset, self.width) is not None or isinstance(bound - index.offset, int):
            coarse = (index + -bound).divided(self.width)[0]
            if not coarse.level & Variation.LANE and all(atom in index.terms for atom in coarse.terms):
                index, bound = coarse, 0
        return self.add("bool", "{0} < {1}", self.index(index), self.size(bound))

    def _packed(self, offset: Index) -> Index | None:
        """The offset of the first lane, if the lanes lie side by side and aligned."""
        start = offset + self.lane * -1
        is_aligned = self.width > 1 and start.over(self.width) is not None
        return start if is_aligned and not start.level & Variation.LANE else None

    def _atom(self, atom: IndexAtom) -> KernelValue:
        if isinstance(atom.source, KernelValue):
            return atom.source
        if not isinstance(atom.source, Index):
            return self.add("i32", str(atom.source), kind="name", level=atom.level)
        x, divisor = self.index(atom.source), atom.divisor
        if self.arguments.is_passed(divisor):
            # Division by an argument is slow, so the kernel multiplies by a reciprocal in fixed point.
            numbers = [self.number(derived(part, divisor), "u32", divisor) for part in (_reciprocal, _shift)]
            share = self.add("i32", "quotient({0}, {1}, {2})", x, *numbers)
        else:
            share = self.add("i32", f"(u32){{0}} / {divisor}u", x)
        return share if atom.kind == "/" else self.add("i32", "{0} - {1} * {2}", x, share, self.size(divisor))


def _shift(divisor: int) -> int:
    return (divisor - 1).bit_length()


def _reciprocal(divisor: int) -> int:
    return (((1 << _shift(divisor)) - divisor) << 32) // divisor + 1
