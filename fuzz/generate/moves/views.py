"""Ops that move elements about, or make a tensor of a shape."""

from collections.abc import Sequence

import numpy as np

from graphcert.fuzz.generate.builder import Builder, Val
from graphcert.fuzz.generate.draws import MAX_RANK, is_plain
from graphcert.fuzz.generate.moves.operands import FLOATS, accepted, fit, room, size, some_axes, with_dim
from graphcert.fuzz.generate.moves.table import move
from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import BOOL, FLOAT32, INT32, INT64
from graphcert.graph.ir import Node, Weight

END = 2**63 - 1


@move("Transpose", 9)
def transpose(g: Builder, op: str, x: Val) -> Val:
    x = fit(g, op, x, 2)
    return g.op(op, x, perm=g.maybe(permutation(g, x.rank), 0.88))


def permutation(g: Builder, rank: int) -> list[int]:
    """Seldom the identity."""
    order = g.shuffled(range(rank))
    return order[1:] + order[:1] if order == sorted(order) and g.chance(0.85) else order


@move("Reshape", 8)
def reshape(g: Builder, op: str, x: Val) -> Val:
    shape, at = list(x.shape), g.integer(0, max(x.rank - 1, 0))
    before, dim, after = shape[:at], dims.product(shape[at : at + 1]), shape[at + 1 :]
    factor = next((n for n in (2, 3) if isinstance(dim, int) and dim % n == 0), 1)
    merged = [*before, dims.product(shape[at : at + 2]), *shape[at + 2 :]]
    parted = [*before, *g.shuffled([factor, dim // factor]), *after]
    targets = [merged, merged, parted, parted, g.shuffled(shape), shape[::-1], [d for d in shape if d != 1]]
    return reshaped(g, x, g.choice(*targets, [dims.product(shape)], [*shape[:1], dims.product(shape[1:])]))


def reshaped(g: Builder, x: Val, target: Sequence[Dim]) -> Val:
    """With the target spelled in any way that fits: numbers, 0, -1, or dims read from `x`."""
    kept = [i < x.rank and x.shape[i] == dim for i, dim in enumerate(target)]
    spelled = [0 if same and (not isinstance(d, int) or g.chance(0.3)) else d for d, same in zip(target, kept)]
    open_ = [i for i, dim in enumerate(spelled) if not isinstance(dim, int)]
    if open_ or (target and g.chance(0.4)):
        spelled[next((i for i in open_ if target[i] not in x.shape), g.choice(*open_ or range(len(target))))] = -1
    allowzero = g.since(14, 0 if 0 in spelled else 1, 0.25)
    return g.op("Reshape", x, measured(g, x, spelled), allowzero=allowzero)


def measured(g: Builder, x: Val, shape: Sequence[Dim]) -> Val:
    """The shape as a tensor, whose symbolic dims are read from `x`."""
    numbers = dims.static(shape)
    if numbers is not None:
        return g.value(numbers)
    g.need(all(isinstance(dim, int) or dim in x.shape for dim in shape))
    sizes = g.op("Shape", x)
    if tuple(shape) == x.shape:
        return sizes
    parts = [[dim] if isinstance(dim, int) else g.op("Gather", sizes, [x.shape.index(dim)]) for dim in shape]
    return g.op("Concat", *parts, axis=0)


@move("Flatten", 2.5)
def flatten(g: Builder, op: str, x: Val) -> Val:
    x = fit(g, op, x, 1)
    return g.op(op, x, axis=g.maybe(g.integer(-x.rank, x.rank), 0.8))


@move("Squeeze", 4)
def squeeze(g: Builder, op: str, x: Val) -> Val:
    if 1 not in x.shape and g.chance(0.5):
        x = g.input(x.dtype, g.shuffled([*g.shape(g.integer(1, 2)), *[1] * g.integer(1, 2)]))
    elif 1 not in x.shape:
        x = unsqueeze(g, "Unsqueeze", x)
    if dims.static(x.shape) is not None and g.chance(0.4):
        return g.op(op, x)
    ones = g.shuffled([i - x.rank * g.chance(0.3) for i, dim in enumerate(x.shape) if dim == 1])
    return g.op(op, x, axes=ones[: g.choice(1, g.integer(1, len(ones)))])


@move("Unsqueeze", 4)
def unsqueeze(g: Builder, op: str, x: Val) -> Val:
    x = fit(g, op, x, 0, MAX_RANK - 1)
    count = 1 + (x.rank < 4 and g.chance(0.3))
    return g.op(op, x, axes=some_axes(g, x.rank + count, count))


@move("Expand", 4)
def expand(g: Builder, op: str, x: Val) -> Val:
    def target(dim: Dim) -> int:
        if dim == 1:
            return g.integer(1, 3)
        return dim if isinstance(dim, int) and g.chance(0.6) else 1

    shape = list(map(target, x.shape))
    lead = [g.integer(1, 3)] * (x.rank < 4 and g.chance(0.6))
    return g.op(op, x, lead + shape[0 if lead else g.integer(0, max(x.rank - 1, 0)) :])


@move("Tile", 2.5)
def tile(g: Builder, op: str, x: Val) -> Val:
    x = fit(g, op, x, 1)
    return g.op(op, x, [g.choice(1, 1, 2, 2, 3) for _ in x.shape])


@move("Concat", 6)
def concat(g: Builder, op: str, x: Val) -> Val:
    x = fit(g, op, x, 1)
    axis = g.axis(x.rank)
    shapes = [g.choice(x.shape, with_dim(x.shape, axis, g.dim())) for _ in range(g.choice(1, 1, 1, 1, 2, 2, 3))]
    plain = all(map(is_plain, x.shape))
    others = [g.operand(x.dtype, shape if plain else x.shape, constant=0.35) for shape in shapes]
    empty = dims.static(with_dim(x.shape, axis, 0))
    if empty is not None and g.chance(0.1):
        others.append(g.constant(np.zeros(empty, x.dtype)))
    return g.op(op, *g.shuffled([x, *others]), axis=axis)


@move("Split", 3)
def split(g: Builder, op: str, x: Val) -> Val:
    return g.choice(*pieces(g, x)[0])


def pieces(g: Builder, x: Val) -> tuple[list[Val], int]:
    """The outputs of a Split, and its axis."""
    long = [i for i, dim in enumerate(x.shape) if isinstance(dim, int) and dim > 1]
    if not long:
        x, long = g.input(x.dtype, (g.dim(), g.choice(3, 4, 6))), [1]
    axis = g.choice(*long) - x.rank * g.chance(0.3)
    length = size(x, axis)
    count = g.integer(2, min(length, 3))
    if g.chance(0.5) and (length % count == 0 or (g.opset >= 18 and length > 4)):
        return g.ops("Split", count, x, axis=axis or None, num_outputs=g.since(18, count, 1)), axis
    cuts = [0, *sorted(g.shuffled(range(1, length))[: count - 1]), length]
    return g.ops("Split", count, x, axis=axis or None, split=np.diff(cuts).tolist()), axis


@move("Slice", 7)
def slice_(g: Builder, op: str, x: Val) -> Val:
    x = fit(g, op, x, 1)
    return sliced(g, x, some_axes(g, x.rank))


def sliced(g: Builder, x: Val, axes: Sequence[int]) -> Val:
    def span(dim: Dim) -> tuple[int, int, int]:
        n, step = room(dim), g.choice(1, 1, 1, 1, 1, 2, 2, 3, -1, -1, -2)
        first = g.integer(0, n // 2)
        last = g.integer(first, n - 1)
        if step < 0:
            start = g.choice(-1, last, last - n, 100, END)
            return start, g.choice(-END - 1, -100, first - 1 - n), step
        start = g.choice(first, first, first, first - n, 0, -100)
        return start, g.choice(END, 100, 2**31 - 1, last + 1, last + 1, last + 1 - n or END), step

    starts, ends, steps = zip(*(span(x.shape[axis]) for axis in axes))
    named = None if list(axes) == list(range(len(axes))) and g.chance(0.5) else axes
    return g.op("Slice", x, starts, ends, named, None if set(steps) == {1} and g.chance(0.6) else steps)


@move("Pad", 5)
def pad(g: Builder, op: str, x: Val) -> Val:
    x = fit(g, op, x, 1)
    axes = g.since(18, some_axes(g, x.rank), 0.25)
    return padded(g, x, [True] * (len(axes) if axes else x.rank), axes)


def padded(g: Builder, x: Val, which: Sequence[bool], axes: Sequence[int] | None = None) -> Val:
    mode = g.choice(None, None, None, "constant", "constant", "edge", "reflect", g.since(19, "wrap", 1))
    plain = mode in (None, "constant")

    def amount(axis: int, crop: bool) -> int:
        n, most = g.choice(0, 0, 1, 1, 2), room(x.shape[axis])
        return (-1 if crop and most > 2 else n) if plain else min(n, most - 1)

    crop = g.chance(0.15)
    pairs = list(zip(axes or range(x.rank), which))
    amounts = [amount(axis, crop and g.chance(0.5)) * wanted for axis, wanted in pairs * 2]
    fill = g.maybe(g.array(x.dtype, g.choice(0, 0, 1, -1, 2.5)), 0.6 * plain)
    return g.op("Pad", x, amounts, fill, axes, mode=mode)


@move("Trilu")
def triangle(g: Builder, op: str, x: Val) -> Val:
    return g.op(op, fit(g, op, x, 2), g.maybe(g.integer(-2, 2)), upper=g.choice(None, 0, 1))


@move("DepthToSpace SpaceToDepth")
def blocks(g: Builder, op: str, x: Val) -> Val:
    deep = op == "DepthToSpace"
    shape = (g.dim(), g.choice(4, 8), g.dim(), 2) if deep else (g.dim(), g.integer(1, 2), 4, g.choice(2, 4))
    tested, factor = (slice(1, 2), 4) if deep else (slice(2, 4), 2)
    x = g.find(x, lambda y: y.rank == 4 and all(dim % factor == 0 for dim in y.shape[tested]), x.dtype, shape)
    return g.op(op, x, blocksize=2, mode=g.choice(None, "DCR", "CRD") if deep else None)


@move("Size")
@move("Shape", 2)
def measure(g: Builder, op: str, x: Val) -> Val:
    x = fit(g, op, x, 1)
    if op == "Size" or g.opset < 15 or g.chance(0.5):
        return g.op(op, x)
    start = g.integer(0, x.rank - 1)
    end = g.choice(None, 9, start + 1, start + 1 - x.rank or None)
    return g.op(op, x, start=start - x.rank * g.chance(0.4), end=end)


@move("Constant")
def literal(g: Builder, op: str, x: Val) -> Val:
    forms = {"value_float": 0.5, "value_floats": (1.0, -2.0), "value_int": 3, "value_ints": (2, -1, 0)}
    tensor = {"value": Weight(g.noise(x.dtype, (g.integer(1, 3),)))}
    attrs = dict([g.choice(*forms.items())]) if g.opset >= 12 and g.chance(0.6) else tensor
    (y,) = g.again(Node(op, (), ("",), g.opset, attrs))
    return g.op("Equal" if y.dtype == BOOL else "Add", y, g.input(y.dtype, y.shape))


@move("ConstantOfShape", 1.5)
def filled(g: Builder, op: str, x: Val) -> Val:
    x = fit(g, "Add", x, 1)
    value = None if x.dtype == FLOAT32 and g.chance(0.3) else g.number(x.dtype).reshape(1)
    g.need(g.opset >= 20 or x.dtype != dtypes.BFLOAT16)
    return g.op(g.choice("Add", "Mul", "Sub"), x, g.op(op, measured(g, x, x.shape), value=value))


@move("Range")
def count(g: Builder, op: str, x: Val) -> Val:
    dtype = g.choice(INT64, INT32, FLOAT32)
    start, step = g.integer(-2, 3), g.choice(1, 1, 2, -1, -3, *(0.5, -0.25) * (dtype in FLOATS))
    return g.op(op, *(g.array(dtype, n) for n in (start, start + step * g.choice(2, 3, 3.5, 4), step)))


@move("EyeLike")
def eye(g: Builder, op: str, x: Val) -> Val:
    dtype = g.maybe(dtypes.to_onnx(g.choice(*accepted(op, g.opset))))
    return g.op(op, fit(g, op, x, 2, 2), k=g.maybe(g.integer(-2, 2)), dtype=dtype)
