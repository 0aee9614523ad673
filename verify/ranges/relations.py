"""What ties one tensor to another, which is how norms and softmax are recognized, however they were written.

Intervals alone lose that a norm's divisor grows with what it divides. Each relation here is a step on the way to one
of two conclusions: a normalized row has a bounded Euclidean norm, and the weights of a softmax add up to about 1.

A tensor has at most one `Relation`, which each primitive turns into the next:

    norm:     x * x is a square, its sum an energy, the root of that a root, and x / root lies in a `Ball`
    softmax:  max(x) is a top, x - top is shifted, its exp is peaked, the sum a total, and exp / total a share

A primitive that fits no step drops the relation. The plain bounds then still hold, and are only wider.

Like bounds, a relation says nothing of an element that is NaN. A NaN in a row makes its sum NaN, and so all that is
divided by it. That is how the rows of a softmax that do see a key keep their bounds beside those that see none.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from graphcert.graph import dims
from graphcert.graph.dims import Shape
from graphcert.graph.dtypes import DType
from graphcert.ops import prim
from graphcert.ops.prim import TRAITS, Function
from graphcert.ops.tensor import Tensor
from graphcert.verify.ranges.bounds import Ball, Bounds, between, errors
from graphcert.verify.ranges.pointwise import added, multiplied, negated, squared

RelationKind = Literal[
    "scaled", "square", "energy", "root", "inverse", "top", "shifted", "peaked", "total", "share", "number", "nan"
]


@dataclass(frozen=True)
class Relation:
    """Of a tensor `y` to the tensor `x`, known by its `origin` and `shape`. Sums run along `axes`.

    | `kind` | Says |
    |---|---|
    | scaled | y has the sign of x, and `abs(y) >= factor * abs(x) + offset` |
    | square | `y >= factor * x * x + offset` |
    | energy | `y >= factor * sum(x * x) + offset` |
    | root | `y * y >= factor * sum(x * x)` and `y > 0` |
    | inverse | `y * y * factor * sum(x * x) <= 1` |
    | top | `y = max(x)` |
    | shifted, peaked | Each row of y holds a NaN or else a 0; a NaN or else an element of `factor` or more |
    | total | x is not negative, `y * (1 + offset) >= x`, and `y >= factor * sum(x)` |
    | share | y is not negative, and `sum(y) <= factor`, with a NaN counted as 0 |
    | number, nan | y is true just where x is not NaN; just where it is. `guards.py` has their steps |

    A tensor with one element for each row has them in order, and once it is `spread` has the shape of `x`.
    """

    kind: RelationKind
    origin: object
    shape: Shape
    axes: tuple[int, ...] = ()
    factor: float = 1
    offset: float = 0
    spread: bool = False

    @property
    def count(self) -> float:
        """The most elements in a row."""
        return float(dims.bounds(dims.product(self.shape[axis] for axis in self.axes))[1])

    def lines_up(self, shape: Shape) -> bool:
        """Whether a tensor of this shape meets each element of `x` with that of its own row."""
        rows = tuple(1 if axis in self.axes else dim for axis, dim in enumerate(self.shape))
        return (1,) * (len(rows) - len(shape)) + shape == (self.shape if self.spread else rows)


_NEARLY = 1 - 2.0**-19
"""Leaves room for a library function that is not correctly rounded."""

_OF_ROWS = ("energy", "root", "inverse", "top", "total")


def through_view(x: Tensor, relation: Relation | None) -> Relation | None:
    """The relation of a reshape, a broadcast or a slice, given that of its operand. None if it mixes the rows."""
    source = x.args[0]
    if relation is not None and relation.kind in _OF_ROWS and not relation.spread:
        if isinstance(x.prim, prim.Broadcast) and relation.lines_up(source.shape) and x.shape == relation.shape:
            return replace(relation, spread=True)
        return relation if isinstance(x.prim, prim.Reshape) else None
    if relation is not None and relation.kind == "share" and relation.axes == (source.rank - 1,) and x.rank:
        kept = isinstance(x.prim, prim.Strided) or x.shape[-1] == source.shape[-1]
        return replace(relation, shape=x.shape, axes=(x.rank - 1,)) if kept else None
    return None


def through_reduction(x: Tensor, reduction: prim.Reduce, terms: Bounds, plain: Bounds, error: float) -> Bounds:
    """The `plain` bounds of a reduction, with the relation that it starts or carries on.

    `error` is the most by which a sum's own rounding changes it, as a share of the sizes of its terms.
    """
    combiner, axes = reduction.combiner, reduction.axes
    shape = x.args[0].shape
    old = terms.relation
    new = Relation("top", terms.origin, shape, axes)
    if combiner == "max":
        return replace(plain, relation=new)
    if combiner != "add" or error == math.inf or terms.range.low < 0:
        return plain
    # Sums of such terms only grow, so none is below a term, and no rounding is larger than that of the last.
    kept = 1 / (1 + error)
    if old is not None and old.kind == "square":
        offset = min(old.offset, 0) * new.count
        return replace(plain, relation=Relation("energy", old.origin, shape, axes, old.factor * kept, offset))
    if (
        old is not None
        and old.kind == "peaked"
        and old.axes == axes
        and all(dims.bounds(shape[i])[0] > 0 for i in axes)
    ):
        plain = plain.within(old.factor, math.inf)
    return replace(plain, relation=replace(new, kind="total", factor=kept))


def through_map(x: Tensor, function: Function, args: list[Bounds], plain: Bounds) -> Bounds:
    """The `plain` bounds of an elementwise result, before it is rounded, with what its operands' relations add."""
    pairs = list(zip(x.args, args))
    if len(pairs) > 2:
        return plain
    orders = [(pairs[0], pairs[-1])]
    if TRAITS[function].commutes:
        orders.append((pairs[-1], pairs[0]))
    for (own, a), (other, b) in orders:
        if own.shape == x.shape and (better := _with_operand(function, x, a, other, b, plain)):
            return better
    if function == "div" and args[0].point is not None and x.args[1].shape == x.shape:
        root, number = args[1].relation, args[0].point
        if root is not None and root.kind == "root" and number:
            return replace(plain, relation=replace(root, kind="inverse", factor=root.factor / number / number))
    return plain


def _with_operand(function: Function, x: Tensor, a: Bounds, other: Tensor, b: Bounds, plain: Bounds) -> Bounds | None:
    """Better bounds, if a step leads from the operand `a`, which has the shape of the result.

    `b` are the bounds of the `other` operand. For a function of one operand, they are those of `a` again.
    """
    theirs = b.relation
    if theirs is not None and theirs.origin is a.origin and theirs.shape == x.shape:
        if theirs.kind == "scaled" and function == "mul" and other.shape == x.shape:
            offset = theirs.offset * a.range.peak if theirs.offset else 0
            square = Relation("square", a.origin, x.shape, (), theirs.factor, offset)
            return replace(plain.within(0, math.inf), relation=square)
        of_own_rows = theirs.kind in _OF_ROWS and theirs.lines_up(other.shape)
        if of_own_rows and (better := _by_row(function, x, a, b, theirs, plain)):
            return better
    if (function == "mul" and a.origin is b.origin and other.shape == x.shape) or (function == "pow" and b.point == 2):
        return replace(
            plain.within(squared(a.plain()).low * _NEARLY, math.inf),
            relation=Relation("square", a.origin, x.shape, (), _NEARLY),
        )
    relation = _carried(function, a, b, x.shape)
    ball = _ball_after(function, a.ball, b.plain(x.rank)) if a.ball else None
    return replace(plain, relation=relation, ball=ball) if relation or ball else None


def _by_row(function: Function, x: Tensor, a: Bounds, b: Bounds, row: Relation, plain: Bounds) -> Bounds | None:
    """Better bounds where a tensor meets what was gathered from its own rows, which `row` describes."""
    if (function, row.kind) in (("div", "root"), ("mul", "inverse")) and 0 < row.factor < math.inf:
        radius = 1 / math.sqrt(row.factor)
        ball = Ball(np.array([radius]), between(0, 0, rank=x.rank)) if x.rank - 1 in row.axes else None
        return replace(plain.within(-radius, radius), ball=ball if a.is_bounded else None)
    if (function, row.kind) == ("sub", "top"):
        return replace(plain.within(-math.inf, 0), relation=replace(row, kind="shifted", spread=False))
    if (function, row.kind) == ("div", "total") and b.range.low > 0:
        return replace(
            plain.within(0, 1 + row.offset), relation=replace(row, kind="share", factor=1 / row.factor, spread=False)
        )
    return None


def _carried(function: Function, a: Bounds, b: Bounds, shape: Shape) -> Relation | None:
    """The relation of `a`, after it has met something unrelated."""
    old = None if function == "max" and a.nan else a.relation  # Some runtimes give the other operand for a NaN.
    low, high = b.range
    least = 0.0  # The least factor by which `b` scales `a`.
    if function == "mul":
        least = low
    elif function == "div" and high > 0:
        least = 1 / high
    scales = low > 0 and 0 < least < math.inf and not b.nan
    if old is not None and old.kind in ("square", "energy") and a.range.low >= 0 and not b.nan:
        if function in ("add", "max") and low >= 0:
            return replace(old, offset=old.offset + low) if function == "add" else old
        if scales:
            return replace(old, factor=old.factor * least, offset=old.offset * least)
    takes_root = function == "sqrt" or (function == "pow" and b.point in (0.5, -0.5))
    if old is not None and old.kind == "energy" and old.offset >= 0 and a.range.low > 0 and takes_root:
        inverts = function == "pow" and b.point == -0.5
        return replace(old, kind="inverse" if inverts else "root", factor=old.factor * _NEARLY**2, offset=0)
    if old is not None and old.kind == "root" and function in ("add", "max") and low >= 0 and not b.nan:
        return old
    if old is not None and old.kind == "shifted" and function == "exp":
        return replace(old, kind="peaked", factor=_NEARLY)
    if old is not None and old.kind == "share" and function == "mul" and low >= 0 and b.is_finite:
        return replace(old, factor=old.factor * high)
    return Relation("scaled", a.origin, shape, (), least) if scales and b.point is not None else None


def _ball_after(function: Function, ball: Ball, other: Bounds) -> Ball | None:
    """The ball of a tensor after it is shifted or scaled by another. None for any other function."""
    if not other.is_finite:
        return None
    if function in ("add", "sub"):
        return Ball(ball.scale, added(ball.rest, other if function == "add" else negated(other)))
    if function == "mul":  # A smaller factor only shrinks `u`.
        largest = other.merged(range(other.low.ndim - 1)).magnitude.reshape(-1)
        return Ball(ball.scale * largest, multiplied(ball.rest, other))
    return None


def after_rounding(exact: Bounds, plain: Bounds, dtype: DType) -> Bounds:
    """The `plain` bounds of `exact` rounded to this type, with its relation and ball weakened by that rounding."""
    share, least = errors(dtype)
    old, ball = exact.relation, exact.ball
    new: Relation | None = None
    match old:
        case Relation(kind="scaled" | "square" | "energy"):
            new = replace(old, factor=old.factor * (1 - share), offset=old.offset - abs(old.offset) * share - least)
        case Relation(kind="root" | "total") if exact.range.low > 8 * least:
            kept = 1 - share - least / exact.range.low
            if old.kind == "root":
                new = replace(old, factor=old.factor * kept**2)
            else:  # A total that is rounded more coarsely than its terms may fall below one of them.
                new = replace(old, factor=old.factor * kept, offset=old.offset + 2 * (1 - kept))
        case Relation(kind="inverse") if plain.is_bounded:
            # Rounding to nearest at most doubles a number, even one that is subnormal.
            grown = min(2, 1 + share + least / exact.range.low) if exact.range.low > 0 else 2
            new = replace(old, factor=old.factor / grown**2)
        case Relation(kind="shifted"):
            new = old
        case Relation(kind="peaked"):
            new = replace(old, factor=old.factor * (1 - share) - least)
        case Relation(kind="share"):
            new = replace(old, factor=old.factor * (1 + share) + old.count * least)
    if ball is not None:
        moved = exact.plain().magnitude * share + least
        ball = Ball(ball.scale, added(ball.rest, between(-moved, moved))) if plain.is_bounded else None
    return replace(plain, relation=new, ball=ball)
