"""Works out a tensor's element in a kernel, with as much as that can take in of what leads up to it.

An element is worked out from its `Position`, back through the views to the loads, and each step adds a value to a
`Program`. A `Visit` goes along, and says how often the kernel comes by each element. A reduction joins the kernel if
all elements of a row need the same one of its results, which is how softmax and the norms fuse, however they were
written.

It raises `Missing` for a tensor that it cannot take in: a reduction along other axes, a product within a product, what
would be computed too often, or what would make the kernel too long. The planner then stores it and starts anew.
"""

import math
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, assert_never

import numpy as np

from graphcert.graph import dtypes
from graphcert.interp.compiled.codes import Storage
from graphcert.interp.layout import View, row_major
from graphcert.interp.sizes import Size, at_most, typical
from graphcert.kernels import scalars
from graphcert.kernels.dataflow import Dataflow, has_symbols, is_empty, seen_through, shape_of, size_of
from graphcert.kernels.device import BLOCK
from graphcert.kernels.index import (
    Index,
    Position,
    Variation,
    broadcast_from,
    counter,
    joined,
    reshaped,
    spread,
    with_index,
)
from graphcert.kernels.program import DOT, SELECT, KernelValue, Program
from graphcert.ops import prim
from graphcert.ops.packing import packed_in
from graphcert.ops.prim import Combiner, Function
from graphcert.ops.tensor import Tensor

_REPEATABLE_COST = 10
_MAX_VALUES = 300
_MAX_PARAMETERS = 28
_LONG_SUM = 1 << 16
_FIELDS = {4: Storage.U4, 2: Storage.U2}


class Missing(Exception):
    """The kernel cannot take this tensor in. Once it is in memory, the kernel is tried again."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor


class Visit(NamedTuple):
    """Only where it is `live` must a position exist. The kernel visits each element `once`, or some `repeatedly`.

    It sees at most `reach` different elements, and if `partly` leaves some out.
    """

    reach: Size
    once: bool = False
    repeatedly: bool = False
    partly: bool = False
    live: KernelValue | None = None


class Sources(NamedTuple):
    """`nodes` says which node each tensor belongs to, and `constant` gives a known tensor a place in memory."""

    flow: Dataflow
    nodes: Mapping[Tensor, int]
    constant: Callable[[Tensor], View]


class Fusion:
    """It takes in its `own` tensors at any cost, and others that it visits often up to the cost `repeatable`.

    `given` are tensors whose element the kernel has at hand. `inside` is what it computes, and `whole` what it
    computes in full. If it is `serial`, one thread adds up a whole row.
    """

    def __init__(
        self,
        sources: Sources,
        program: Program,
        own: Collection[Tensor] = (),
        *,
        repeatable: int = _REPEATABLE_COST,
        serial: bool = False,
    ) -> None:
        self._flow, self._nodes, self._constant = sources
        self.program = program
        self._own = own
        self._repeatable = repeatable
        self._serial = serial
        self._memo: dict[tuple[Tensor, Position, Visit], KernelValue] = {}
        self.given: dict[Tensor, KernelValue] = {}
        self.inside: set[Tensor] = set()
        self.whole: dict[Tensor, tuple[KernelValue, Position]] = {}

    def value(self, x: Tensor, position: Position, use: Visit) -> KernelValue:
        """The element of a tensor that broadcasts to the one that is visited."""
        return self._operand(x, position, use.reach, use)

    def place(self, x: Tensor, position: Position, size: Size, user: Tensor) -> Index:
        """The same for indices into a dim of `size`."""
        return self._checked(self.value(x, position, Visit(size_of(x), repeatedly=True)), size, None, user)

    def _at(self, x: Tensor, position: Position, use: Visit) -> KernelValue:
        use = use._replace(reach=min(use.reach, size_of(x), key=typical))
        value = self.given.get(x) or self._memo.get((x, position, use))
        if value is None:
            value = self._memo[x, position, use] = self._evaluate(x, position, use)
        return value

    def _evaluate(self, x: Tensor, position: Position, use: Visit) -> KernelValue:
        flow, program, type_ = self._flow, self.program, scalars.c_type(x.dtype)
        if is_empty(x):  # Only an index that is reported as a fault leads here.
            return program.number(0, type_)
        if isinstance(x.prim, prim.Iota):
            return program.add(type_, "{0}", program.index(position[0]))
        if isinstance(x.prim, prim.Number):
            return program.number(x.prim.value if x.known is None else x.scalar(), type_)
        if x.known is not None and len(set(map(repr, x.values()))) == 1:
            return program.number(x.values()[0], type_, "value")
        if x not in flow.stored and has_symbols(x):
            return self._chosen(x, position)
        if x in flow.stored or x.known is not None:
            return program.load(flow.stored.get(x) or self._constant(x), position, type_, use.live, use.reach)
        if fields := self._fields(x):
            return program.load(fields, position, type_, use.live, use.reach)
        computes = flow.combines(x) or isinstance(x.prim, prim.Map | prim.Rounding)
        if computes and x not in self._own and x not in flow.marks.inner and self._is_too_much(x, position, use):
            raise Missing(x)
        value = self._primitive(x, position, use)
        self.inside.add(x)
        if use.once:
            self.whole.setdefault(x, (value, position))
        return value

    def _chosen(self, x: Tensor, position: Position) -> KernelValue:
        """One of a few sizes, which are arguments."""
        program, type_ = self.program, scalars.c_type(x.dtype)
        place = program.index(joined(position, row_major(shape_of(x))))
        chosen, *others = (program.number(element, type_) for element in x.values())
        for i, other in enumerate(others, 1):
            chosen = program.add(type_, SELECT, program.add("bool", f"{{0}} == {i}", place), other, chosen)
        return chosen

    def _fields(self, x: Tensor) -> View | None:
        """Where it lies, if it is the bit fields of stored bytes."""
        if (packed := packed_in(x)) is None:
            return None
        base, views = self._flow.base(packed[0])
        view = seen_through(self._flow.stored[base], views) if base in self._flow.stored else None
        is_counted = view and at_most(view.buffer.size * 8 // packed[1], 2**31 - 1)
        return view.fields(_FIELDS[packed[1]]) if view and is_counted and view.storage is Storage.U8 else None

    def _primitive(self, x: Tensor, position: Position, use: Visit) -> KernelValue:
        source = x.args[0]
        match x.prim:
            case prim.Rounding():
                value = self._at(source, position, use)
                return self.program.rounded(value, scalars.HALVES[x.dtype]) if self._flow.rounds(x) else value
            case prim.Map(function):
                return self._map(x, position, use, function)
            case prim.Reshape():
                return self._at(source, reshaped(position, shape_of(x), shape_of(source)), use)
            case prim.Transpose(order):
                return self._at(source, tuple(position[axis] for axis in np.argsort(order)), use)
            case prim.Broadcast():
                return self._operand(source, position, size_of(x), use)
            case prim.Strided(axis, start, step):
                moved = position[axis] * (step if x.shape[axis] != 1 else 0) + start
                return self._at(source, with_index(position, axis, moved), use._replace(once=False, partly=True))
            case prim.Windows(axis, step, dilation):
                within = with_index(position[:-1], axis, position[axis] * step + position[-1] * dilation)
                repeatedly = use.repeatedly or _is_larger(x, source)
                return self._at(source, within, use._replace(once=False, repeatedly=repeatedly))
            case prim.Concat(axis):
                return self._concat(x, position, use, axis)
            case prim.Pad(before):
                return self._pad(x, position, use, before)
            case prim.Gather(axis):
                return self._gather(x, position, use, axis)
            case prim.MatMul():
                return self._dot(x, position, use, *x.args)
            case prim.Reduce(combiner, axes):
                return self._reduce(x, position, use, combiner, axes)
            case prim.Given() | prim.Constant() | prim.Number() | prim.Dims() | prim.Iota():
                raise AssertionError(f"{x.prim} has no operands, and is loaded or spelled out")
            case prim.Carried() | prim.Repeat() | prim.Outcome():
                raise AssertionError("only the interpreter's traces have loops")
            case prim.Scan() | prim.Scatter() | prim.Argsort() | prim.Jitter() | prim.Opaque():
                raise AssertionError(f"{x.prim} is stored by the planner, or never comes to a device")
            case other:
                assert_never(other)

    def _is_too_much(self, x: Tensor, position: Position, use: Visit) -> bool:
        program = self.program
        if self._flow.is_view(x) and self._flow.base(x)[0] is not x.args[0]:
            return False
        if len(program.values) > _MAX_VALUES or len(program.arguments.parameters) > _MAX_PARAMETERS:
            return self._flow.cost(x, 0) > 0
        for_the_row = program.columns != 0 and size_of(x) == program.rows and self._is_of_the_row(position)
        again = use.repeatedly or (use.partly and (x in self._flow.wanted or len(self._flow.users[x]) > 1))
        return again and not for_the_row and self._flow.cost(x, self._repeatable) > self._repeatable

    def _is_of_the_row(self, position: Position) -> bool:
        """Whether it is the same for all columns."""
        return not any(index.level & ~Variation.LANE for index in position)

    def _operand(self, x: Tensor, position: Position, size: Size, use: Visit) -> KernelValue:
        """Broadcast to a tensor of `size` elements."""
        own = broadcast_from(position, x.shape)
        return self._at(x, own, use if size_of(x) == size else use._replace(once=False, repeatedly=True))

    def _map(self, x: Tensor, position: Position, use: Visit, function: Function) -> KernelValue:
        args, source, program = x.args, x.args[-1].dtype, self.program
        if function == "pow" and args[1].known is not None and set(args[1].values()) == {2}:
            function, args = "mul", (args[0], args[0])
        values = [self._operand(arg, position, size_of(x), use) for arg in args]
        if function == "cast" and x.dtype in scalars.HALVES and not dtypes.holds_all(x.dtype, source):
            narrow = program.add("float", "{0}" if values[0].type == "float" else "narrowed({0})", values[0])
            return program.rounded(narrow, scalars.HALVES[x.dtype])
        if function in ("cast", "convert"):
            text = scalars.conversion(source, x.dtype)
        else:
            text = scalars.formula(function, source, len(args))
        if function in ("div", "fmod") and not dtypes.is_float(source) and args[1].known is None:
            values[1] = program.checked("divisor", values[1].type, use.live, self._nodes.get(x, 0), values[1])
        return program.add(scalars.c_type(x.dtype), text, *values)

    def _concat(self, x: Tensor, position: Position, use: Visit, axis: int) -> KernelValue:
        start, chosen = 0, None
        for part in (part for part in x.args if not is_empty(part)):
            inside = self.program.within([(position[axis], start, shape_of(part)[axis], shape_of(x)[axis])])
            moved = with_index(position, axis, position[axis] + -start)
            start += shape_of(part)[axis]
            chosen = self._either(inside, part, moved, use, chosen)
        return chosen or self.program.number(0, scalars.c_type(x.dtype))

    def _pad(self, x: Tensor, position: Position, use: Visit, borders: tuple[Size, ...]) -> KernelValue:
        source, fill = x.args
        border = self._operand(fill, (), size_of(x), use._replace(live=None))
        if is_empty(source):
            return border
        inside = self.program.within(zip(position, borders, shape_of(source), shape_of(x)))
        moved = tuple(index + -before for index, before in zip(position, borders))
        return self._either(inside, source, moved, use, border) or border

    def _either(
        self, inside: KernelValue | bool, x: Tensor, position: Position, use: Visit, other: KernelValue | None
    ) -> KernelValue | None:
        """The element of `x` where the position is inside it."""
        if inside is False:
            return other
        live = self.program.both(use.live or True, inside)
        value = self._at(x, position, use._replace(live=live if isinstance(live, KernelValue) else None, once=False))
        if other is None or isinstance(inside, bool):
            return value
        return self.program.add(value.type, SELECT, inside, value, other)

    def _gather(self, x: Tensor, position: Position, use: Visit, axis: int) -> KernelValue:
        source, *indices = x.args
        end = x.rank - (source.rank - axis - len(indices))
        places = [
            self._checked(self._operand(index, position[axis:end], size_of(x), use), size, use.live, x)
            for index, size in zip(indices, shape_of(source)[axis:])
        ]
        inner = use._replace(once=False, partly=True, repeatedly=use.repeatedly or _is_larger(x, source))
        return self._at(source, (*position[:axis], *places, *position[end:]), inner)

    def _checked(self, value: KernelValue, size: Size, live: KernelValue | None, user: Tensor) -> Index:
        program = self.program
        index = program.checked("checked", "i32", live, self._nodes.get(user, 0), value, program.size(size))
        return program.loaded_index(index, size)

    def _dot(self, x: Tensor, position: Position, use: Visit, a: Tensor, b: Tensor) -> KernelValue:
        if is_empty(a):
            return self.program.number(0, scalars.c_type(x.dtype))
        if any(index.level & Variation.TERM for index in position) or (use.live and use.live.level & Variation.TERM):
            raise Missing(x)
        program, depth = self.program, shape_of(a)[-1]
        term = counter(DOT, depth, Variation.TERM)
        inner = Visit(size_of(x) * depth, live=use.live)
        left = self._operand(a, (*position[:-1], term), inner.reach, inner)
        right = self._operand(b, (*position[:-2], term, position[-1]), inner.reach, inner)
        wide = scalars.accumulator("add", x.dtype, long=False)[0]
        product = program.add(wide, f"({wide}){{0}} * ({wide}){{1}}", left, right)
        return program.add(scalars.c_type(x.dtype), "{0}", program.dot(product, depth))

    def _reduce(
        self, x: Tensor, position: Position, use: Visit, combiner: Combiner, axes: tuple[int, ...]
    ) -> KernelValue:
        (source,) = x.args
        program, type_ = self.program, scalars.c_type(x.dtype)
        columns = math.prod(shape_of(source)[axis] for axis in axes)
        longest = _LONG_SUM // BLOCK if self._serial else _LONG_SUM
        wide, first = scalars.accumulator(combiner, x.dtype, long=not at_most(columns, longest))
        if x in self._flow.marks.vectors:  # A product's sum starts from 0, and not from -0.
            first = 0.0
        if columns == 0:
            return program.number(first or 0, type_)
        if use.live or (size_of(x), columns) != (program.rows, program.columns) or not self._is_of_the_row(position):
            raise Missing(x)
        inner = Visit(size_of(source), once=use.once)
        terms = self._at(source, spread(shape_of(source), axes, position, program.column), inner)
        level, start = Variation.ROW if program.along else Variation.LANE, program.number(first, wide)
        total = program.add(wide, scalars.COMBINERS[combiner], terms, start, kind="reduce", level=level)
        return program.add(type_, "{0}", total)


def _is_larger(x: Tensor, other: Tensor) -> bool:
    return typical(size_of(x)) > typical(size_of(other))
