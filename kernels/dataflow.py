"""What the planner knows of a trace: who uses each tensor, which lie in memory so far, and what the others would cost.

The traced `Tensor`s are the keys of all its tables, and their dims are settled (`interp/sizes.py`). A tensor that is
empty, or whose elements are known, counts as having no operands. It also follows which 16-bit floats still have the
precision of float32, since strict mode rounds them only where a node ends.

Nothing here raises. `cost` and `innermost` are estimates, and a wrong one only makes for a slower kernel.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from graphcert.graph import dtypes
from graphcert.graph.dims import Expr
from graphcert.graph.traversal import needs_first, reached
from graphcert.interp.compiled.codes import Storage
from graphcert.interp.layout import View
from graphcert.interp.sizes import Size, typical
from graphcert.interp.values import STORAGES, InMemory
from graphcert.kernels.scalars import HALVES
from graphcert.ops import prim
from graphcert.ops.prim import Function
from graphcert.ops.tensor import Tensor, is_inside

_CHEAP = frozenset[Function]({"add", "sub", "mul", "convert", "eq", "lt", "le", "and", "or", "xor"})
"""Besides the functions that need no rounding."""

_WORTH_A_LAYOUT = 8


def shape_of(x: Tensor) -> tuple[Size, ...]:
    return x.shape


def size_of(x: Tensor) -> Size:
    return math.prod(x.shape)


def is_empty(x: Tensor) -> bool:
    return 0 in x.shape


def operands(x: Tensor) -> tuple[Tensor, ...]:
    """An empty tensor needs none, nor does one that follows from shapes and constants."""
    return x.args if x.known is None and not is_empty(x) else ()


def is_weight(x: Tensor) -> bool:
    return isinstance(x.prim, InMemory) and x.prim.slot is None


def has_symbols(x: Tensor) -> bool:
    """Whether its elements are known, but only as expressions."""
    return x.known is not None and any(isinstance(element, Expr) for element in x.known.flat)


def is_output(x: Tensor) -> bool:
    """Whether it marks a node's output. An inside of a fused op has the same primitive, since it is rounded alike."""
    return isinstance(x.prim, prim.Rounding) and not is_inside(x)


def in_order(wanted: Iterable[Tensor]) -> list[Tensor]:
    """Everything that these need, each after its operands."""
    return list(needs_first(wanted, operands))


@dataclass
class Marks:
    """What `recasting` has decided."""

    dots: set[Tensor] = field(default_factory=set)
    """The matrix products that are computed inside a kernel, one element at a time."""
    inner: set[Tensor] = field(default_factory=set)
    """What is too large to be worth storing, however often it is then computed."""
    unpacking: set[Tensor] = field(default_factory=set)
    """The terms of sums over weights of a byte or less."""
    vectors: dict[Tensor, Tensor] = field(default_factory=dict)
    """For a product of a few rows, which has become a sum: those rows."""
    images: dict[Tensor, Tensor] = field(default_factory=dict)
    """For the product of a convolution: its input, with the channels on axis 1."""


class Dataflow:
    """`stored` are the tensors in memory. Those that are `settled` have been used for the last time."""

    def __init__(self, wanted: Sequence[Tensor], marks: Marks) -> None:
        self.marks = marks
        self.wanted = set(wanted)
        self.order = {x: i for i, x in enumerate(in_order(wanted))}
        self.stored: dict[Tensor, View] = {}
        self.settled: set[Tensor] = set()
        self.users: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
        self._unrounded: set[Tensor] = set()
        for x in self.order:
            for arg in operands(x):
                self.users[arg].append(x)
        for x in self.order:
            self.note(x)

    def note(self, x: Tensor) -> Tensor:
        """Take in a tensor whose operands are known here."""
        if x.dtype in HALVES and not self._is_rounded(x):
            self._unrounded.add(x)
        return x

    def storage(self, x: Tensor) -> Storage:
        """Inside a node, halves have the precision of float32."""
        return Storage.F32 if x in self._unrounded else STORAGES[x.dtype]

    def rounds(self, x: Tensor) -> bool:
        """Whether a node's result differs from the value that it marks."""
        return x.args[0] in self._unrounded

    def is_view(self, x: Tensor) -> bool:
        only_marks = isinstance(x.prim, prim.Rounding) and not self.rounds(x)
        return bool(operands(x)) and (only_marks or isinstance(x.prim, prim.Restriding))

    def combines(self, x: Tensor) -> bool:
        """Whether a kernel that takes it in needs a loop for each element."""
        return isinstance(x.prim, prim.Reduce) or x in self.marks.dots

    def base(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The tensor that `x` is a view of, and the views in between, the innermost first."""
        views = []
        while x not in self.stored and self.is_view(x):
            views.append(x)
            x = x.args[0]
        return x, views[::-1]

    def cost(self, x: Tensor, limit: int) -> int:
        """Roughly the operations for one element, counted until they pass `limit`."""
        total = 0

        def computed_from(y: Tensor) -> Sequence[Tensor]:
            nonlocal total
            if total > limit or y in self.stored or not operands(y):
                return ()
            if self.combines(y):
                total += limit + 1
            elif y.function:
                total += 1 if y.traits.exact or y.function in _CHEAP else 6
            return y.args

        reached([x], computed_from)
        return total

    def innermost(self, x: Tensor) -> int:
        """The axis of `x` that runs along the memory of the largest tensor that it reads. By default the last."""
        if x in self.stored:
            view = self.stored[x]
            axes = [axis for axis, stride in enumerate(view.strides) if stride != 0 and view.shape[axis] != 1]
            return min(axes, key=lambda axis: abs(typical(view.strides[axis])), default=x.rank - 1)
        if not operands(x):
            return x.rank - 1
        sources = x.args[:1] if isinstance(x.prim, prim.Gather) else x.args
        source = max(sources, key=lambda arg: typical(size_of(self.base(arg)[0])))
        axis = _axis_in(x, source, self.innermost(source)) if source.rank else None
        return x.rank - 1 if axis is None or x.shape[axis] == 1 else axis

    def natural_order(self, x: Tensor) -> list[int]:
        """The order of axes in which to store it, so that it is written as it is read."""
        axis = self.innermost(x)
        return with_last(x.rank, axis if x.rank and typical(x.shape[axis]) >= _WORTH_A_LAYOUT else x.rank - 1)

    def _is_rounded(self, x: Tensor) -> bool:
        exact = self._unrounded.isdisjoint(x.args)
        if x.known is not None:
            with np.errstate(all="ignore"):
                return all(value != value or float(x.dtype.type(value)) == value for value in x.values())
        match x.prim:
            case prim.Given() | prim.Constant() | prim.Rounding():
                return True
            case prim.MatMul() if x not in self.marks.dots:
                # It is stored rounded, which is right only if the node does nothing more.
                return exact and self._ends_node(x)
            case prim.Map("cast"):
                return exact or not dtypes.holds_all(x.dtype, x.args[0].dtype)
            case prim.Scatter() | prim.Scan():  # Their kernels work in whole words.
                return is_empty(x)
        return (exact and x.traits.exact) or is_empty(x)

    def _ends_node(self, x: Tensor) -> bool:
        return all(
            isinstance(user.prim, prim.Rounding) or (isinstance(user.prim, prim.Restriding) and self._ends_node(user))
            for user in self.users[x]
        )


def with_last(rank: int, last: int) -> list[int]:
    """An order of axes."""
    return sorted(range(rank), key=lambda axis: axis == last)


def _axis_in(x: Tensor, source: Tensor, axis: int) -> int | None:
    """What becomes of an axis of its operand."""
    from_the_end = axis + x.rank - source.rank
    match x.prim:
        case prim.Windows():
            return axis
        case prim.Transpose(order):
            return order.index(axis)
        case prim.Reshape():
            inner = typical(math.prod(source.shape[axis + 1 :]))
            return next((i for i in reversed(range(x.rank)) if typical(math.prod(x.shape[i:])) > inner), None)
        case prim.Reduce(_, axes):
            return None if axis in axes else axis - sum(other < axis for other in axes)
        case prim.Gather(first):
            return axis if axis < first else from_the_end if axis >= first + len(x.args) - 1 else None
        case prim.MatMul():
            return from_the_end if axis < source.rank - 2 else None
    return from_the_end if from_the_end >= 0 else None


def seen_through(view: View, views: Iterable[Tensor]) -> View | None:
    """None if strides cannot express it."""
    for x in views:
        if isinstance(x.prim, prim.Reshape):
            reshaped = view.reshaped(shape_of(x))
            if reshaped is None:
                return None
            view = reshaped
        elif isinstance(x.prim, prim.Restriding):
            view = view.through(x.prim, shape_of(x))
    return view
