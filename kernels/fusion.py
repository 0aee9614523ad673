"""One kernel: it computes a root tensor, and as much as it can take in of what leads up to that.

An element is worked out from its `Position`, back through the views to the loads, and each step adds a value to a
`Program`. A `_Visit` goes along, and says how often the kernel comes by each element. A reduction joins the kernel if
all elements of a row need the same one of its results, which is how softmax and the norms fuse, however they were
written.

It raises `Missing` for a tensor that it cannot take in: a reduction along other axes, a product within a product, what
would be computed too often, or what would make the kernel too long. The planner then stores it and starts anew.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, assert_never, cast

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.traversal import nearest_first
from graphcert.interp.layout import WIDTHS, View
from graphcert.kernels import render, scalars
from graphcert.kernels.dataflow import Dataflow, operands, shape_of, size_of
from graphcert.kernels.device import BLOCK
from graphcert.kernels.index import (
    ZERO,
    Index,
    Position,
    Variation,
    Varying,
    counter,
    reshaped,
    split,
    spread,
    with_index,
)
from graphcert.kernels.program import KernelBody, KernelValue, Program
from graphcert.ops import prim
from graphcert.ops.prim import Combiner, Function
from graphcert.ops.tensor import Tensor

_REPEATABLE_COST = 10
_MAX_VALUES = 300
_MAX_PARAMETERS = 28
_SHORT_ROW = 32
_MANY_ROWS = 4096
_LONG_SUM = 1 << 16


class Missing(Exception):
    """The kernel cannot take this tensor in. Once it is in memory, the kernel is tried again."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor


class _Visit(NamedTuple):
    """Only where it is `live` must a position exist. The kernel visits each element `once`, or some `repeatedly`.

    It sees at most `reach` different elements, and if `partly` leaves some out.
    """

    live: KernelValue | None
    once: bool
    repeatedly: bool
    reach: int
    partly: bool = False


class Fusion:
    """`nodes` says which node each tensor belongs to, and `constant` gives a known tensor a place in memory.

    `inside` is what the kernel computes, and `whole` what it computes in full.
    """

    def __init__(
        self,
        flow: Dataflow,
        root: Tensor,
        nodes: Mapping[Tensor, int],
        constant: Callable[[Tensor], View],
        *,
        reduces: bool,
    ) -> None:
        self._flow = flow
        self._root = root
        self._nodes = nodes
        self._constant = constant
        self._memo: dict[tuple[Tensor, Position, _Visit], KernelValue] = {}
        self.inside: set[Tensor] = set()
        self.whole: dict[Tensor, tuple[KernelValue, Position]] = {}
        self._serial = False
        self.program, self.position = self._layout(root, self._nearest_reduction(root) if reduces else None)

    def value(self, x: Tensor) -> KernelValue:
        """The element of a tensor that broadcasts to the root, at the thread's position."""
        size = size_of(self._root)
        return self._operand(x, self.position, size, _Visit(None, once=True, repeatedly=False, reach=size))

    def place(self, x: Tensor, axes: int, size: int, user: Tensor) -> Index:
        """The same for indices into a dim of `size`, which broadcast to the root's first axes."""
        value = self._operand(x, self.position[:axes], 0, _Visit(None, once=False, repeatedly=True, reach=size_of(x)))
        return self._checked(value, size, None, user)

    def finish(self) -> KernelBody:
        if self.program.columns:
            return render.rows(self.program, serial=self._serial)
        return render.pointwise(self.program)

    def _layout(self, root: Tensor, reduction: Tensor | None) -> tuple[Program, Position]:
        shape, size = shape_of(root), size_of(root)
        widest = min(8, 16 // min(WIDTHS[self._flow.storage(root)], 4))
        if reduction is None:
            program = Program(size, 0, math.gcd(widest, size))
            return program, split(program.row, shape)
        assert isinstance(reduction.prim, prim.Reduce)
        (source,) = reduction.args
        axes, rows = reduction.prim.axes, size_of(reduction)
        columns = math.prod(shape_of(source)[axis] for axis in axes)
        along = self._flow.innermost(source)[1] in axes
        self._serial = not along and (columns <= _SHORT_ROW or rows >= _MANY_ROWS)
        program = Program(rows, columns, math.gcd(widest, columns) if along else 1)
        if size == rows:
            return program, split(program.row, shape)
        if shape == source.shape:
            return program, spread(shape, axes, split(program.row, shape_of(reduction)), program.column)
        return program, split(program.row * columns + program.column, shape)

    def _nearest_reduction(self, root: Tensor) -> Tensor | None:
        """One that has a result, or a row, for each element of the root."""
        flow, size = self._flow, size_of(root)

        def is_computed(x: Tensor) -> bool:
            return x not in flow.stored and bool(operands(x))

        def needs(x: Tensor) -> Iterable[Tensor]:
            stops = flow.combines(x) or isinstance(x.prim, prim.Concat | prim.Pad)
            return x.args if is_computed(x) and not stops else ()

        for x in nearest_first([root], needs):
            reduces = is_computed(x) and isinstance(x.prim, prim.Reduce) and size_of(x.args[0])
            if reduces and size in (size_of(x), size_of(x.args[0])):
                return x
        return None

    def _at(self, x: Tensor, position: Position, use: _Visit) -> KernelValue:
        use = use._replace(reach=min(use.reach, size_of(x)))
        value = self._memo.get((x, position, use))
        if value is None:
            value = self._memo[x, position, use] = self._evaluate(x, position, use)
        return value

    def _evaluate(self, x: Tensor, position: Position, use: _Visit) -> KernelValue:
        flow = self._flow
        program = self.program
        type_ = scalars.c_type(x.dtype)
        if not size_of(x):  # Only an index that is reported as a fault leads here.
            return program.number(0, type_)
        if isinstance(x.prim, prim.Iota):
            return program.add(type_, "{0}", program.index(position[0]))
        if x.known is not None and len(set(map(repr, x.values()))) == 1:
            varies = not isinstance(x.prim, prim.Number) or isinstance(x.prim.value, Varying)
            return program.number(x.values()[0], type_, "value", varies=varies)
        if x in flow.stored or x.known is not None:
            return program.load(flow.stored.get(x) or self._constant(x), position, type_, use.live, use.reach)
        computes = flow.combines(x) or isinstance(x.prim, prim.Map | prim.Rounding)
        if x is not self._root and computes and self._is_too_much(x, position, use):
            raise Missing(x)
        value = self._primitive(x, position, use)
        self.inside.add(x)
        if use.once:
            self.whole.setdefault(x, (value, position))
        return value

    def _primitive(self, x: Tensor, position: Position, use: _Visit) -> KernelValue:
        source = x.args[0]
        match x.prim:
            case prim.Rounding():
                value = self._at(source, position, use)
                return self.program.add("float", scalars.rounding(x.dtype), value) if self._flow.rounds(x) else value
            case prim.Map(function):
                return self._map(x, position, use, function)
            case prim.Reshape():
                return self._at(source, reshaped(position, shape_of(x), shape_of(source)), use)
            case prim.Transpose(order):
                return self._at(source, tuple(position[axis] for axis in np.argsort(order)), use)
            case prim.Broadcast():
                return self._operand(source, position, size_of(x), use)
            case prim.Strided(axis, start, step):
                moved = position[axis] * (step if x.shape[axis] != 1 else 0) + cast(int, start)
                return self._at(source, with_index(position, axis, moved), use._replace(once=False, partly=True))
            case prim.Windows(axis, step, dilation):
                within = with_index(position[:-1], axis, position[axis] * step + position[-1] * dilation)
                repeatedly = use.repeatedly or size_of(x) > size_of(source)
                return self._at(source, within, use._replace(once=False, repeatedly=repeatedly))
            case prim.Concat(axis):
                return self._concat(x, position, use, axis)
            case prim.Pad(before):
                return self._pad(x, position, use, cast(tuple[int, ...], before))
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

    def _is_too_much(self, x: Tensor, position: Position, use: _Visit) -> bool:
        program = self.program
        if self._flow.is_view(x) and self._flow.base(x)[0] is not x.args[0]:
            return False
        if len(program.values) > _MAX_VALUES or len(program.parameters) > _MAX_PARAMETERS:
            return self._flow.cost(x, 0) > 0
        for_the_row = program.columns and size_of(x) == program.rows and not any(index.level for index in position)
        again = use.repeatedly or (use.partly and (x in self._flow.wanted or len(self._flow.users[x]) > 1))
        return again and not for_the_row and self._flow.cost(x, _REPEATABLE_COST) > _REPEATABLE_COST

    def _operand(self, x: Tensor, position: Position, size: int, use: _Visit) -> KernelValue:
        """Broadcast to a tensor of `size` elements."""
        own = tuple(ZERO if dim == 1 else index for dim, index in zip(x.shape, position[len(position) - x.rank :]))
        return self._at(x, own, use if size_of(x) == size else use._replace(once=False, repeatedly=True))

    def _map(self, x: Tensor, position: Position, use: _Visit, function: Function) -> KernelValue:
        args, source, program = x.args, x.args[-1].dtype, self.program
        if function == "pow" and args[1].known is not None and set(args[1].values()) == {2}:
            function, args = "mul", (args[0], args[0])
        values = [self._operand(arg, position, size_of(x), use) for arg in args]
        if function in ("cast", "convert"):
            text = scalars.conversion(source, x.dtype, rounds=function == "cast")
        else:
            text = scalars.formula(function, source, len(args))
        if function in ("div", "fmod") and not dtypes.is_float(source) and args[1].known is None:
            values[1] = program.checked("divisor", values[1].type, use.live, self._nodes.get(x, 0), values[1])
        return program.add(scalars.c_type(x.dtype), text, *values)

    def _concat(self, x: Tensor, position: Position, use: _Visit, axis: int) -> KernelValue:
        start, chosen = 0, None
        for part in filter(size_of, x.args):
            inside = self.program.within([(position[axis], start, shape_of(part)[axis], shape_of(x)[axis])])
            moved = with_index(position, axis, position[axis] + -start)
            start += shape_of(part)[axis]
            chosen = self._either(inside, part, moved, use, chosen)
        return chosen or self.program.number(0, scalars.c_type(x.dtype))

    def _pad(self, x: Tensor, position: Position, use: _Visit, borders: tuple[int, ...]) -> KernelValue:
        source, fill = x.args
        border = self._operand(fill, (), size_of(x), use._replace(live=None))
        if not size_of(source):
            return border
        inside = self.program.within(zip(position, borders, shape_of(source), shape_of(x)))
        moved = tuple(index + -before for index, before in zip(position, borders))
        return self._either(inside, source, moved, use, border) or border

    def _either(
        self, inside: KernelValue | bool, x: Tensor, position: Position, use: _Visit, other: KernelValue | None
    ) -> KernelValue | None:
        """The element of `x` where the position is inside it."""
        if inside is False:
            return other
        live = self.program.both(use.live or True, inside)
        value = self._at(x, position, use._replace(live=live if isinstance(live, KernelValue) else None, once=False))
        if other is None or isinstance(inside, bool):
            return value
        return self.program.add(value.type, "{0} ? {1} : {2}", inside, value, other)

    def _gather(self, x: Tensor, position: Position, use: _Visit, axis: int) -> KernelValue:
        source, *indices = x.args
        end = x.rank - (source.rank - axis - len(indices))
        places = [
            self._checked(self._operand(index, position[axis:end], size_of(x), use), size, use.live, x)
            for index, size in zip(indices, shape_of(source)[axis:])
        ]
        inner = use._replace(once=False, partly=True, repeatedly=use.repeatedly or size_of(x) > size_of(source))
        return self._at(source, (*position[:axis], *places, *position[end:]), inner)

    def _checked(self, value: KernelValue, size: int, live: KernelValue | None, user: Tensor) -> Index:
        program = self.program
        index = program.checked("checked", "i32", live, self._nodes.get(user, 0), value, program.number(size))
        return program.loaded_index(index, max(size, 1))

    def _dot(self, x: Tensor, position: Position, use: _Visit, a: Tensor, b: Tensor) -> KernelValue:
        if not size_of(a):
            return self.program.number(0, scalars.c_type(x.dtype))
        if any(index.level & Variation.TERM for index in position) or (use.live and use.live.level & Variation.TERM):
            raise Missing(x)
        program, depth = self.program, shape_of(a)[-1]
        term = counter("term", depth, Variation.TERM)
        inner = _Visit(use.live, once=False, repeatedly=False, reach=size_of(x) * depth)
        left = self._operand(a, (*position[:-1], term), inner.reach, inner)
        right = self._operand(b, (*position[:-2], term, position[-1]), inner.reach, inner)
        wide = scalars.accumulator("add", x.dtype, long=False)[0]
        product = program.add(wide, f"({wide}){{0}} * ({wide}){{1}}", left, right)
        return program.add(scalars.c_type(x.dtype), "{0}", program.dot(product, depth))

    def _reduce(
        self, x: Tensor, position: Position, use: _Visit, combiner: Combiner, axes: tuple[int, ...]
    ) -> KernelValue:
        (source,) = x.args
        program, type_ = self.program, scalars.c_type(x.dtype)
        columns = math.prod(shape_of(source)[axis] for axis in axes)
        longest = _LONG_SUM // BLOCK if self._serial else _LONG_SUM
        wide, first = scalars.accumulator(combiner, x.dtype, long=columns > longest)
        if not columns:
            return program.number(first or 0, type_)
        if use.live or (size_of(x), columns) != (program.rows, program.columns) or any(i.level for i in position):
            raise Missing(x)
        inner = _Visit(None, once=use.once, repeatedly=False, reach=size_of(source))
        terms = self._at(source, spread(shape_of(source), axes, position, program.column), inner)
        total = program.add(wide, scalars.COMBINERS[combiner], terms, program.number(first, wide), kind="reduce")
        return program.add(type_, "{0}", total)
