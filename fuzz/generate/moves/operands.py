"""Getting operands that an op accepts, and on which it means something."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from graphcert.fuzz.generate.builder import Builder, Val
from graphcert.fuzz.generate.draws import MAX_RANK, SYMBOLS, Rejected
from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, Array, DType
from graphcert.graph.ir import schema
from graphcert.ops.registry import schema_type

FLOATS = (FLOAT32, FLOAT16, FLOAT64, BFLOAT16)
INTEGERS = tuple(map(np.dtype, "int64 int32 int8 uint8 int16 uint16 uint32 uint64".split()))
NUMBERS = FLOATS + INTEGERS
ALL = (*NUMBERS, BOOL)

_NEVER_NEGATIVE = frozenset("Abs Exp Relu Sigmoid Softmax Softplus Sqrt ReduceL2 ReduceSumSquare".split())


@cache
def accepted(op: str, opset: int, among: tuple[DType, ...] = ALL) -> tuple[DType, ...]:
    """The types that the op's first input may have."""
    rules = schema(op, opset, "")
    allowed = rules.inputs[0].types if rules else ()
    return tuple(t for t in among if schema_type(t) in allowed)


def fit(g: Builder, op: str, x: Val, least: int = 0, most: int = MAX_RANK, among: tuple[DType, ...] = ALL) -> Val:
    """`x`, or failing that another value, of a type that the op takes and a rank in these bounds."""
    types = accepted(op, g.opset, among)
    if x.dtype in types and least <= x.rank <= most:
        return x
    at_hand = [dtype for dtype in (x.dtype, g.dtype) if dtype in types]
    dtype = at_hand[0] if at_hand else g.choice(*types[:1], *types[:4])
    if least <= x.rank <= most and g.chance(0.5):
        return cast(g, x, dtype)
    shape = g.shape(max(least, min(most, g.choice(1, 2, 2, 3, 3, 4))))
    return g.find(x, lambda y: y.dtype in types and least <= y.rank <= most, dtype, shape)


def real(g: Builder, x: Val, least: int = 0, most: int = MAX_RANK) -> Val:
    return fit(g, "Exp", x, least, most, FLOATS)


def numeric(g: Builder, x: Val, least: int = 0) -> Val:
    """Mostly `x`, but now and then an integer, for which much of algebra fails."""
    if g.chance(0.15):
        return g.input(g.choice(*accepted("Add", g.opset, INTEGERS[:4])), g.shape(max(least, min(x.rank, 3))))
    return fit(g, "Add", x, least)


def sized(g: Builder, x: Val, axes: Sequence[int]) -> Val:
    """`x`, or a value like it, whose dims on these axes are numbers."""
    fixed = {axis % x.rank for axis in axes}
    if all(isinstance(x.shape[axis], int) for axis in fixed):
        return x
    shape = [
        dim if isinstance(dim, int) or (dim in SYMBOLS and i not in fixed) else g.integer(2, 4)
        for i, dim in enumerate(x.shape)
    ]
    return g.input(x.dtype, shape)


def size(x: Val, axis: int) -> int:
    dim = x.shape[axis]
    if not isinstance(dim, int):
        raise Rejected
    return dim


def room(dim: Dim) -> int:
    """A size that the dim has at least, in enough of the runs."""
    return dim if isinstance(dim, int) else max(dims.bounds(dim)[0], 2 if dim in SYMBOLS else 1)


def with_dim(shape: Sequence[Dim], axis: int, dim: Dim) -> list[Dim]:
    return [dim if i == axis % len(shape) else old for i, old in enumerate(shape)]


def some_axes(g: Builder, rank: int, count: int = 0) -> list[int]:
    """Distinct, in any order, and counted from either end."""
    chosen = g.shuffled(range(rank))[: count or g.choice(1, g.integer(1, rank))]
    return [axis - rank * g.chance(0.3) for axis in (sorted(chosen) if g.chance(0.7) else chosen)]


def cast(g: Builder, x: Val, dtype: DType) -> Val:
    if x.dtype in FLOATS and dtype in INTEGERS[2:]:  # Out of range, the result is undefined.
        x = g.op("Clip", x, g.array(x.dtype, -100 * (dtype.kind == "i")), g.array(x.dtype, 100))
    return g.op("Cast", x, to=dtypes.to_onnx(dtype))


def positive(g: Builder, x: Val) -> Val:
    """Mostly a value that is not negative. Not always, or a guard would stand in the middle of every pattern."""
    if x.maker in _NEVER_NEGATIVE or g.chance(0.35):
        return x
    y = g.op(g.choice("Abs", "Abs", "Sigmoid", "Exp"), x)
    return g.op("Add", y, g.array(x.dtype, g.choice(1, 0.5, 1e-3))) if g.chance(0.3) else y


def divisor(g: Builder, x: Val) -> Val:
    if x.dtype in FLOATS and g.chance(0.6):
        return g.partner(x)
    # Not -1, since the least integer divided by it traps.
    numbers = (2, 2, 3, 4, 1, 7, 8, 10, *(-2, -3) * (x.dtype.kind != "u"), *(0.5, 1e-3, 1000) * (x.dtype in FLOATS))
    return g.constant(drawn(g, x.dtype, spread(g, x), numbers))


def drawn(g: Builder, dtype: DType, shape: Sequence[int], numbers: Sequence[float]) -> Array:
    return g.array(dtype, np.reshape(g.rng.choices(numbers, k=int(np.prod(shape))), shape))


def spread(g: Builder, x: Val) -> list[int]:
    """The shape of a constant that broadcasts with `x`, and may widen it."""
    style = g.rng.random()
    if style < 0.55:
        return []
    if style < 0.7:
        return [1] * g.integer(1, min(x.rank + 1, MAX_RANK))
    shape = [dim if isinstance(dim, int) and g.chance(0.8) else 1 for dim in x.shape]
    if style < 0.9:
        return shape[g.integer(0, max(x.rank - 1, 0)) :]
    return [2] * (x.rank < 4) + [3 if old == 1 else new for old, new in zip(x.shape, shape)]


def near(g: Builder, x: Val, number: float, miss: float = 0.15) -> Val:
    """A constant of this number that broadcasts with `x`. With the chance `miss` it is off, or one element is."""
    values = np.full(spread(g, x), float(number))
    if g.chance(miss):
        other = g.choice(number * 1.004 + 1e-3, number + 1e-4, number + 5e-6, number + 5e-9, number + 0.25, -number)
        if values.size > 1 and g.chance(0.7):
            values.flat[g.integer(1, values.size - 1)] = number + 2
        else:
            values[...] = other
    return g.constant(g.array(x.dtype, values), overridable=x.dtype in FLOATS)


def coefficient(g: Builder, x: Val) -> Val:
    """A constant with no zero in it that broadcasts with `x`, some large or small enough to matter in fp16."""
    whole = (2, 3, 4, 5, 7, 100, *(-2, -3) * (x.dtype.kind != "u"))
    numbers = (*whole, 0.5, -0.5, 0.1, 1.5, 300, 1000, 4096, 1e-3, 1e-4) if x.dtype in FLOATS else whole
    return g.constant(drawn(g, x.dtype, spread(g, x), numbers), overridable=x.dtype in FLOATS)


def either_way(g: Builder, op: str, a: Val, b: Val, swap: float = 0.35) -> Val:
    """An integer is never made a divisor by swapping."""
    safe = op not in ("Div", "Mod", "Pow") or a.dtype in FLOATS
    return g.op(op, b, a) if safe and g.chance(swap) else g.op(op, a, b)


def weights(g: Builder, dtype: DType, shape: Sequence[Dim], constant: float = 0.85) -> Val:
    sizes = dims.static(shape)
    if sizes is not None and g.chance(constant):
        return g.constant(g.noise(dtype, sizes), overridable=True)
    return g.operand(dtype, shape, constant=0.3)


def indices(g: Builder, shape: Sequence[int], dim: Dim, dtype: DType = INT64) -> Array:
    """In range from either end of a dim."""
    return drawn(g, dtype, shape, range(-room(dim) * g.chance(0.5), room(dim)))
