"""How one primitive treats the rows of a batch: the single steps of the proof in `independence.py`.

The batch is a symbol, and each tensor has one of the states below. The claim for a tensor of `Rows` is this: its part
for row `r` is what the graph, at a batch of one, makes of row `r` of the inputs. Each case carries that claim over one
primitive.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, assert_never

from graphcert.graph import dims
from graphcert.graph.dims import Dim, Shape, Symbol
from graphcert.graph.ir import Node
from graphcert.ops import prim
from graphcert.ops.tensor import Tensor


@dataclass(frozen=True)
class Shared:
    """It depends neither on the rows nor on how many there are."""


@dataclass(frozen=True)
class Sizes:
    """Known numbers that depend on how many rows there are. They may decide shapes, and nothing else."""


@dataclass(frozen=True)
class Rows:
    """One axis is `outer * batch * inner` long, in that order. With no `inner`, nothing varies along it."""

    inner: Dim | None


@dataclass(frozen=True)
class Positions:
    """Each element is its own index along the axis that grows with the batch. It may only index such an axis."""


@dataclass(frozen=True)
class Columns:
    """Index tuples along the last axis, some of whose members are `Positions`."""

    members: tuple["State", ...]


State: TypeAlias = Shared | Sizes | Rows | Positions | Columns


class Unproved(Exception):
    """No case carries the claim on, at this `node`."""

    node: Node | None = None


class Mixed(Unproved):
    """A primitive combines several rows, picks among them, or computes with their numbers."""


class Batch:
    """The dim that counts the rows, in a graph whose inputs have the symbols `input_dims`."""

    def __init__(self, size: Dim, input_dims: Collection[Symbol]) -> None:
        self._batch = size
        (self._symbol,) = dims.symbols(size)
        self._input_dims = set(input_dims)

    def varies(self, *sizes: Dim) -> bool:
        return self._symbol in dims.symbols(*sizes)

    def is_absent(self, shape: Shape) -> bool:
        """Whether no axis can be the batch's. One might if analysis has lost sight of its size."""
        return not self.varies(*shape) and self._input_dims.issuperset(dims.symbols(*shape))

    def binds(self, condition: Dim) -> bool:
        """Whether it depends on the batch. That is 1 or more, so `batch * x == 0` says no more than `x == 0`."""
        test = condition.atom if isinstance(condition, dims.Expr) else None
        if isinstance(test, dims.Call) and test.kind == "zero":
            x = dims.divide_exactly(test.args[0], self._batch)
            return self.varies(condition if x is None else x)
        return self.varies(condition)

    def axis_and_fold(self, shape: Shape) -> tuple[int, Dim]:
        """The one axis that grows with the batch, and how much of it a row takes."""
        axes = [axis for axis, dim in enumerate(shape) if self.varies(dim)]
        fold = dims.divide_exactly(shape[axes[0]], self._batch) if len(axes) == 1 else None
        if fold is None or self.varies(fold):
            raise Unproved
        return axes[0], fold

    def state_of(self, x: Tensor, states: Mapping[Tensor, State]) -> State:
        """From the `states` of its arguments. Raises `Unproved` if it has none."""
        args = [states[arg] for arg in x.args]
        if isinstance(x.prim, prim.Opaque):
            raise Unproved
        if isinstance(x.prim, prim.Repeat | prim.Outcome):
            return self._of_loop(x, states)
        if self.varies(*x.shape):
            state = self._growing(x, args)
            fold = self.axis_and_fold(x.shape)[1]
            if isinstance(state, Rows) and state.inner is not None:
                _quotient(fold, state.inner)
            return Rows(1) if state == Rows(None) and fold == 1 else state
        if any(isinstance(arg, Rows) for arg in args):  # The rows went in, and no axis is left for them.
            raise Mixed if isinstance(x.prim, prim.Reduce | prim.MatMul) or self.is_absent(x.shape) else Unproved
        elements = [] if x.known is None else [n for n in x.known.flat if isinstance(n, dims.Expr)]
        if x.known is not None and self._input_dims.issuperset(dims.symbols(*elements)):
            return Sizes() if self.varies(*elements) else Shared()
        if set(args) - {Shared()} or self.varies(*_parameters(x), *elements):
            raise Unproved
        return Shared()

    def _of_loop(self, x: Tensor, states: Mapping[Tensor, State]) -> State:
        """Each trip hands on what it took, so the claim holds by induction."""
        loop = x if isinstance(x.prim, prim.Repeat) else x.args[0]
        assert isinstance(loop.prim, prim.Repeat)
        count, args = loop.prim.carried, [states[arg] for arg in loop.args]
        if self.varies(loop.prim.count) or args[:count] != args[count : 2 * count]:
            raise Unproved
        return args[count + x.prim.index] if isinstance(x.prim, prim.Outcome) else Shared()

    def _growing(self, x: Tensor, args: Sequence[State]) -> State:
        """Of a primitive whose shape depends on the batch."""
        if isinstance(x.prim, prim.Iota):
            return Positions()
        if any(isinstance(arg, Positions | Columns) for arg in args):
            return self._with_positions(x, args)
        if Sizes() in args:
            raise Unproved
        holders = [(arg, state) for arg, state in zip(x.args, args) if isinstance(state, Rows)]
        if not holders:
            if not isinstance(x.prim, prim.Broadcast):
                raise Unproved
            return Rows(None)
        source, state = holders[0]
        along, fold = self.axis_and_fold(source.shape)
        inner = fold if state.inner is None else state.inner
        match x.prim:
            case prim.Reshape():
                return self._reshaped(source.shape, x.shape, state)
            case prim.Scan(axis=axis) | prim.Windows(axis=axis) if axis == along:
                raise Mixed
            case prim.Argsort() if along == x.rank - 1:
                raise Mixed
            case prim.Reduce(_, axes) if along in axes:
                raise Mixed
            case prim.MatMul() if self.varies(x.args[0].shape[-1], x.args[1].shape[-2]):
                raise Mixed
            case prim.Strided(axis, start, step) if axis == along:  # Whole groups of all the rows may be taken,
                if step != 1 or dims.divide_exactly(start, self._batch * inner) is None:
                    raise Mixed
                return Rows(inner)
            case prim.Concat(axis) if axis == along:  # and joined.
                if set(args) != {Rows(inner)}:
                    raise Unproved
                return Rows(inner)
            case prim.Pad(before) if before[along] != 0:
                raise Mixed
            case prim.Gather() | prim.Scatter() if any(self.varies(size) for _, size in x.indices):
                raise Mixed
            case prim.Transpose() | prim.Broadcast() | prim.Strided() | prim.Windows() | prim.Concat() | prim.Pad():
                pass
            case prim.Gather() | prim.Scatter() | prim.Map() | prim.Reduce() | prim.Scan() | prim.MatMul():
                pass
            case prim.Argsort() | prim.Carried() | prim.Rounding():
                pass
            case prim.Given() | prim.Constant() | prim.Number() | prim.Dims() | prim.Iota():
                raise Unproved
            case prim.Repeat() | prim.Outcome() | prim.Jitter() | prim.Opaque():
                raise Unproved
            case _:
                assert_never(x.prim)
        if self.varies(*_parameters(x)):
            raise Unproved
        return self._aligned(x, holders)

    def _reshaped(self, old: Shape, new: Shape, state: Rows) -> Rows:
        """In row-major order, the same number of runs of all the rows lie ahead of each element before and after."""
        (along, fold), (axis, kept) = self.axis_and_fold(old), self.axis_and_fold(new)
        was, now = dims.product(old[:along]), dims.product(new[:axis])
        if (was, fold) == (now, kept):
            return state
        outer = 1 if state.inner is None else _quotient(fold, state.inner)
        return Rows(_quotient(kept, _quotient(was * outer, now)))

    def _aligned(self, x: Tensor, holders: Sequence[tuple[Tensor, Rows]]) -> Rows:
        """For a primitive that takes the batch's axis of its operands through to its own, element for element."""
        inners = {state.inner for _, state in holders} - {None}
        folds = {self.axis_and_fold(y.shape)[1] for y in (x, *(arg for arg, _ in holders))}
        if len(inners) > 1 or len(folds) > 1:
            raise Unproved
        return Rows(inners.pop() if inners else None)

    def _with_positions(self, x: Tensor, args: Sequence[State]) -> State:
        first = x.args[0]
        counted = [arg for arg, state in zip(x.args, args) if state == Positions()]
        folds = {self.axis_and_fold(arg.shape)[1] for arg in counted}
        match x.prim, args[0]:
            case prim.Strided(axis, int(start)), Columns(members) if axis == x.rank - 1 and x.shape[axis] == 1:
                return members[start]
            case prim.Concat(axis), _ if axis == x.rank - 1 and all(arg.shape[axis] == 1 for arg in x.args):
                if all(isinstance(state, Positions | Rows) for state in args):
                    return Columns(tuple(args))
            case prim.Broadcast() | prim.Transpose() | prim.Reshape(), Positions():
                (old, fold), (new, kept) = self.axis_and_fold(first.shape), self.axis_and_fold(x.shape)
                stays = dims.product(first.shape[old + 1 :]) == dims.product(x.shape[new + 1 :])
                if fold == kept and (stays or not isinstance(x.prim, prim.Reshape)):
                    return Positions()
            case prim.Map("add" | "mul" as function), _ if len(counted) == 1 and counted[0].shape == x.shape:
                (other,) = (arg for arg in x.args if arg is not counted[0])
                if other.known is not None and set(other.known.flat) == {int(function == "mul")}:
                    return Positions()
            case prim.Gather() | prim.Scatter(), source:
                own = [index for index, size in x.indices if self.varies(size)]
                if own != counted:  # Rows are picked by something else than their numbers, or something else by those.
                    raise Mixed
                is_plain = isinstance(source, Rows) and all(isinstance(s, Shared | Rows | Positions) for s in args)
                if is_plain and len(own) == 1 and folds == {self.axis_and_fold(first.shape)[1]}:
                    return self._aligned(x, [(arg, s) for arg, s in zip(x.args, args) if isinstance(s, Rows)])
        raise Mixed if isinstance(x.prim, prim.Map) else Unproved


def _quotient(a: Dim, b: Dim) -> Dim:
    exact = None if b == 0 else dims.divide_exactly(a, b)
    if exact is None:
        raise Unproved
    return exact


def _parameters(x: Tensor) -> Sequence[Dim]:
    """The dims that a primitive holds, besides its shape."""
    match x.prim:
        case prim.Strided(_, start):
            return (start,)
        case prim.Pad(before):
            return before
        case prim.Number(dims.Expr() as size):
            return (size,)
    return ()
