"""Every primitive, with its parameters, and one table of their properties.

An op is a function that builds a small graph of primitives. Whatever reasons about values implements the primitives and
no op: the interpreter, the prover, the ranges and the GPU's kernels. Each of them matches on `Primitive` and ends in
`assert_never`, so once a primitive is added here, mypy names every place that lacks it.

A primitive holds only its parameters. Its operands, type and shape are on the `Tensor` that it gives. The functions
that build those, and check their shapes, are in `tensor.py` and `primitives.py`.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from graphcert.graph import dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import DType
from graphcert.graph.ir import Weight

Combiner: TypeAlias = Literal["add", "mul", "max", "min"]
"""How a reduction, a scan or a scatter joins two elements."""

Function: TypeAlias = (
    Combiner
    | Literal["sub", "div", "fmod", "pow", "neg", "abs", "sqrt", "floor", "ceil", "round"]
    | Literal["eq", "lt", "le", "and", "or", "xor", "shl", "shr", "where", "cast", "convert"]
    | Literal["exp", "expm1", "log", "log1p", "erf", "sin", "cos", "tan", "asin", "acos", "atan"]
    | Literal["sinh", "cosh", "tanh", "asinh", "acosh", "atanh"]
)
"""What `Map` applies. A cast rounds in every mode; a convert only retypes an operand within a formula."""


# Primitives without operands


@dataclass(frozen=True, slots=True)
class Given:
    """A tensor from outside the trace: an operand of the node, or an input of the window."""

    name: str = field(default="", kw_only=True)


@dataclass(frozen=True, slots=True)
class Constant:
    weight: Weight


@dataclass(frozen=True, slots=True)
class Number:
    """A scalar in an op's formula. A float is not rounded to its type: 1/3 stays 1/3 in an fp16 op."""

    value: Dim | float


@dataclass(frozen=True, slots=True)
class Dims:
    """A vector of sizes, as Shape gives. They are the tensor's `known` elements."""


@dataclass(frozen=True, slots=True)
class Iota:
    """0, 1, 2 and so on."""


# Primitives that only move elements


@dataclass(frozen=True, slots=True)
class Reshape:
    """The same elements, in row-major order."""


@dataclass(frozen=True, slots=True)
class Transpose:
    order: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Broadcast:
    """The operand repeated along new axes at the front, and along those of size 1."""


@dataclass(frozen=True, slots=True)
class Strided:
    """The elements `start + i * step` along an axis."""

    axis: int
    start: Dim
    step: int


@dataclass(frozen=True, slots=True)
class Windows:
    """Sliding windows: `axis` now counts them, and a new last axis runs within one."""

    axis: int
    step: int
    dilation: int


@dataclass(frozen=True, slots=True)
class Concat:
    axis: int


@dataclass(frozen=True, slots=True)
class Pad:
    """The first operand inside a border of the second, a scalar. `before` is the border ahead of it on each axis."""

    before: tuple[Dim, ...]


@dataclass(frozen=True, slots=True)
class Demand:
    """What a check of some integers says when it fails, and the ends between which they usually lie."""

    problem: str
    low: Dim
    high: Dim


@dataclass(frozen=True, slots=True)
class Gather:
    """The first operand, indexed from `axis` on by the others, one for each axis.

    One with a `demand` is the same primitive, used only for its check of the index. See `demands.py`.
    """

    axis: int
    demand: Demand | None = None


# Primitives that compute


@dataclass(frozen=True, slots=True)
class Map:
    """A function of each element. The operands broadcast."""

    function: Function


@dataclass(frozen=True, slots=True)
class Reduce:
    """The `axes` are combined and dropped."""

    combiner: Combiner
    axes: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Scan:
    """Running totals, each of which includes its own element."""

    combiner: Combiner
    axis: int


@dataclass(frozen=True, slots=True)
class Scatter:
    """The first operand with the second written at the indices that follow, or without a combiner written over it."""

    combiner: Combiner | None


@dataclass(frozen=True, slots=True)
class MatMul:
    """Products of the matrices in the last two axes. The other axes broadcast."""


@dataclass(frozen=True, slots=True)
class Argsort:
    """The indices that sort the last axis."""

    descending: bool


# Loops. Only the interpreter's traces have them; `repetition.py` builds them.


@dataclass(frozen=True, slots=True)
class Carried:
    """What a loop hands from trip to trip: on the first its operand. Whatever follows from one lies in that loop."""


@dataclass(frozen=True, slots=True)
class Repeat:
    """A loop of `count` trips. Its operands are so many `carried` tensors, their next values, and then rows to stack.

    The first that is carried counts the trips.
    """

    count: Dim
    carried: int


@dataclass(frozen=True, slots=True)
class Outcome:
    """A result of its operand, a `Repeat`. The last values of the carried tensors come first, and then the stacks."""

    index: int


# Marks


@dataclass(frozen=True, slots=True)
class Rounding:
    """Where strict mode rounds to the declared type: at a node's result, or with a `role` inside a fused op."""

    role: str = ""


@dataclass(frozen=True, slots=True)
class Jitter:
    """Moves each element that `precision` cannot hold by about an ulp. Only traces for jitter mode have it."""

    precision: DType


@dataclass(frozen=True, slots=True)
class Opaque:
    """What cannot be traced, in a trace that is only analyzed.

    It `moves` if it only rearranges its first operand or a sequence's members. It `recurs` if it is arithmetic that
    repeats along an axis, as in an LSTM.
    """

    does: Literal["anything", "moves", "recurs"] = "anything"


Restriding: TypeAlias = Reshape | Transpose | Broadcast | Strided | Windows
"""Those that new strides over the operand's memory can express, except for some reshapes."""

Primitive: TypeAlias = (
    (Given | Constant | Number | Dims | Iota)
    | (Restriding | Concat | Pad | Gather)
    | (Map | Reduce | Scan | Scatter | MatMul | Argsort)
    | (Carried | Repeat | Outcome)
    | (Rounding | Jitter | Opaque)
)


@dataclass(frozen=True)
class Traits:
    """What may be assumed of a primitive, or of one function of `Map`."""

    moves: tuple[int, int | None] = (0, 0)
    """The slice of its operands whose elements it passes on unchanged. If there are any, it computes nothing."""
    exact: bool = False
    """If its operands fit their types, so does its result, which then needs no rounding."""
    reproducible: bool = False
    """IEEE 754 fixes each bit of the result, so all runtimes agree on it."""
    jumps: bool = False
    """It turns the last bit of an operand into a whole step."""
    periodic: bool = False
    """Its operand is an angle: however large that is, its last bits count in full."""
    compares: bool = False
    """It gives a bool."""
    commutes: bool = False
    """But for which of two zeros a maximum or a minimum takes."""
    pole: int | None = None
    """The operand whose zero may become an infinity of the same sign."""
    unsigned: bool = False
    """It gives the same for both zeros. `hides_sign` adds the functions that do so beside certain constants."""
    identity: float | None = None
    """Of a reduction by it: what it gives for no elements. For integers, an infinity is the end of their range."""


_NOTHING = Traits()
_MOVES_ALL = Traits(moves=(0, None), exact=True, reproducible=True)
_EXACT = Traits(exact=True, reproducible=True)
_ROUNDS_ONCE = Traits(reproducible=True)
_TO_WHOLE = Traits(exact=True, reproducible=True, jumps=True)
_ORDERS = Traits(reproducible=True, compares=True)
_BITWISE = Traits(commutes=True)
_UNSIGNED = Traits(unsigned=True)

TRAITS: Mapping[Function | type[Primitive], Traits] = {
    Given: _NOTHING,
    Constant: _NOTHING,
    Number: _NOTHING,
    Dims: _NOTHING,
    Iota: _NOTHING,
    Reshape: _MOVES_ALL,
    Transpose: _MOVES_ALL,
    Broadcast: _MOVES_ALL,
    Strided: _MOVES_ALL,
    Windows: _MOVES_ALL,
    Concat: _MOVES_ALL,
    Pad: _MOVES_ALL,
    Gather: Traits(moves=(0, 1), exact=True, reproducible=True),
    Scatter: Traits(moves=(0, 2), exact=True, reproducible=True),
    MatMul: _NOTHING,
    Argsort: _NOTHING,
    Carried: _NOTHING,
    Repeat: _NOTHING,
    Outcome: _NOTHING,
    Rounding: _MOVES_ALL,
    Jitter: _NOTHING,
    Opaque: _NOTHING,
    "add": Traits(reproducible=True, commutes=True, identity=0),
    "mul": Traits(reproducible=True, commutes=True, identity=1),
    "max": Traits(exact=True, reproducible=True, commutes=True, identity=-math.inf),
    "min": Traits(exact=True, reproducible=True, commutes=True, identity=math.inf),
    "sub": _ROUNDS_ONCE,
    "div": Traits(reproducible=True, pole=1),
    "fmod": Traits(reproducible=True, jumps=True),
    "pow": Traits(pole=0),
    "neg": _EXACT,
    "abs": Traits(exact=True, reproducible=True, unsigned=True),
    "sqrt": _ROUNDS_ONCE,
    "floor": _TO_WHOLE,
    "ceil": _TO_WHOLE,
    "round": _TO_WHOLE,
    "eq": Traits(reproducible=True, compares=True, commutes=True),
    "lt": _ORDERS,
    "le": _ORDERS,
    "and": _BITWISE,
    "or": _BITWISE,
    "xor": _BITWISE,
    "shl": _NOTHING,
    "shr": _NOTHING,
    "where": Traits(moves=(1, None), exact=True, reproducible=True),
    "cast": _EXACT,  # It rounds by itself, in every mode.
    "convert": _ROUNDS_ONCE,
    "exp": _UNSIGNED,
    "expm1": _NOTHING,
    "log": _UNSIGNED,
    "log1p": _NOTHING,
    "erf": _NOTHING,
    "sin": Traits(periodic=True),
    "cos": Traits(periodic=True, unsigned=True),
    "tan": Traits(periodic=True),
    "asin": _NOTHING,
    "acos": _UNSIGNED,
    "atan": _NOTHING,
    "sinh": _NOTHING,
    "cosh": _UNSIGNED,
    "tanh": _NOTHING,
    "asinh": _NOTHING,
    "acosh": _NOTHING,
    "atanh": _NOTHING,
}


def traits(primitive: Primitive) -> Traits:
    """Combining many elements is exact if the combiner is. Otherwise its bits depend on the order."""
    match primitive:
        case Map(function):
            return TRAITS[function]
        case Reduce(combiner) | Scan(combiner) | Scatter(combiner) if combiner:
            return _EXACT if TRAITS[combiner].exact else _NOTHING
        case Opaque("moves"):
            return _MOVES_ALL
        case Given():  # The interpreter has a kind of its own.
            return TRAITS[Given]
    return TRAITS[type(primitive)]


def hides_sign(function: Function, constants: Sequence[Collection[float] | None], *, squares: bool = False) -> bool:
    """Whether the function gives the same bits for 0 as for -0, in any of its operands.

    `constants` has, for each operand, its elements if they are known. With `squares`, both operands are one value.
    """

    def has_constant(is_enough: Callable[[float], bool], first: int = 0) -> bool:
        return any(values is not None and all(map(is_enough, values)) for values in constants[first:])

    match function:
        case "add" | "sub":
            return has_constant(lambda addend: addend != 0)
        case "max":
            return has_constant(lambda limit: limit > 0)
        case "min":
            return has_constant(lambda limit: limit < 0)
        case "pow":
            return has_constant(lambda exponent: exponent % 2 == 0, first=1)
        case "mul":
            return squares
    return TRAITS[function].unsigned


def identity(combiner: Combiner, dtype: DType) -> float:
    """What a reduction gives for no elements: a float or an integer, as the type is."""
    number = TRAITS[combiner].identity
    assert number is not None
    if dtypes.is_float(dtype):
        return float(number)
    low, high = dtypes.integer_range(dtype)
    return min(max(number, low), high)
