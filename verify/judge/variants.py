"""Variants of a graph that compute as other runtimes may. Each rewrites the primitives of every node.

A variant is a *reading*, as the second one of a disputed form is, so the interpreter runs it like any other graph.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.dtypes import FLOAT32, FLOAT64, DType
from graphcert.graph.ir import Graph, Node
from graphcert.ops import kinds, prim, registry
from graphcert.ops.prim import Function
from graphcert.ops.primitives import reduce
from graphcert.ops.tensor import Tensor, absolute, between, convert, equal, log, maximum, minimum, where

TINY = float(np.finfo(np.float32).tiny)
_LONG_SUM = 64
_INEXACT = 1 + 2.0**-40
"""Jitter moves only what its type cannot hold. No float32 times this is one."""


@dataclass(frozen=True, repr=False)
class Variant:
    """`changed` gives what takes the place of one primitive, whose operands have been changed already.

    `narrowed` takes its place where a definition works in float64 and a runtime need not: in an op on narrower floats,
    such as a DFT, and in one that `stashes` its statistics in float32.
    """

    name: str
    changed: Callable[[Tensor], Tensor]
    narrowed: Callable[[Tensor], Tensor] | None = None
    stashes: bool = False

    def __repr__(self) -> str:
        return self.name + " in float32" * self.stashes

    def __call__(self, standard: Callable[..., Any], *operands: Any, **attrs: Any) -> Any:
        results = standard(*operands, **attrs)
        listed = results if isinstance(results, list) else [results]
        given = [x for value in operands for x in (value if isinstance(value, tuple) else (value,))]
        new = {x: x for x in given if isinstance(x, Tensor)}
        made = [y for y in listed if isinstance(y, Tensor)]
        is_narrow = any(dtypes.is_float(y.dtype) for y in made) and all(x.dtype != FLOAT64 for x in (*new, *made))
        for x in between(list(new), made):
            y = x if all(new[arg] is arg for arg in x.args) else x.with_args(new[arg] for arg in x.args)
            if self.narrowed and (is_narrow or self.stashes) and y.dtype == FLOAT64 and y.args:
                y = self.narrowed(y)
            elif x.args and (x.known is None or dtypes.is_float(x.dtype)):
                y = self.changed(y)
            new[x], y.known = y, x.known  # What decides a shape stays.
        return [new[y] if isinstance(y, Tensor) else y for y in listed]

    def of(self, graph: Graph) -> Graph:
        """Kept for as long as the graph lives."""
        made = _MADE.setdefault(graph, {})
        return made.get(self) or made.setdefault(self, replace(graph, nodes=tuple(map(self._read, graph.nodes))))

    def _read(self, node: Node) -> Node:
        if node.kind in registry.CONTROL_FLOW:
            return node.map_subgraphs(self.of)
        if kinds.is_constant(node) or kinds.only_rearranges(node) or registry.definition(node).direct:
            return node
        own = replace(self, stashes=node.attr("stash_type") == dtypes.to_onnx(FLOAT32))
        return replace(node, attrs={**node.attrs, registry.READINGS: (*node.attrs.get(registry.READINGS, ()), own)})


_MADE: WeakKeyDictionary[Graph, dict[Variant, Graph]] = WeakKeyDictionary()

_Size: TypeAlias = Callable[[Tensor, Tensor], Tensor | float]
_ERROR_SIZES: Mapping[Function, _Size] = {
    # By 2^(x log2 e), whose exponent is rounded.
    "exp": lambda x, y: y * minimum(absolute(x), 128),
    "sinh": lambda x, y: maximum(absolute(y * x), 1),
    "cosh": lambda x, y: absolute(y * x),
    "pow": lambda x, y: absolute(y * log(maximum(absolute(y), TINY))),
    # By a formula in which a term is 1, such as exp(x) - 1 or log(x + sqrt(x^2 + 1)).
    **dict.fromkeys(("expm1", "log1p", "log", "tanh", "erf", "acosh", "atanh", "asinh", "acos"), lambda x, y: 1.0),
    # By taking multiples of a rounded pi off the angle.
    **dict.fromkeys(("sin", "cos"), lambda x, y: maximum(absolute(x), 1)),
    "tan": lambda x, y: absolute(x) * (1 + y * y),
}
"""For a function's operand and result, the magnitude of which its usual implementations lose an ulp."""


def _approximated(y: Tensor, precision: DType | None = None) -> Tensor:
    if not dtypes.is_float(y.dtype):
        return y
    x, precision = y.args[0], precision or (FLOAT64 if y.dtype == FLOAT64 else FLOAT32)
    if (count := _terms(y)) >= _LONG_SUM:  # Added one by one, each term loses a part of an ulp of the total.
        return y + where(absolute(y) < np.inf, (_jitter(y, precision) - y) * (math.sqrt(count) / 4), 0)
    if y.function == "cast" and y.dtype.itemsize == 2:
        return convert(x, y.dtype)
    if y.function == "mul" and (offset := _subtrahend(x)) is not None:  # (q - z) * s may be q * s - z * s.
        size = absolute(convert(offset, y.dtype) * y.args[1])
        return y + where(size < np.inf, _ulp_of_one(size, precision) * size, 0)
    if y.function is not None and y.function in _ERROR_SIZES:
        return _moved_on_its_side(y, _ulp_of_one(x, precision) * _ERROR_SIZES[y.function](x, y))
    return _moved_on_its_side(y, _ulp_of_one(y.args[1], precision)) if _is_logistic(y) else y


def _subtrahend(x: Tensor) -> Tensor | None:
    """What is taken off, if it is a difference of whole numbers. No ulp of the inputs moves one of those."""
    while x.function == "convert":
        (x,) = x.args
    if x.function != "sub":
        return None
    source = x.args[0]
    while source.function == "convert" or len(source.moved_args) == 1:
        source = source.args[0]
    return x.args[1] if dtypes.is_integer(source.dtype) else None


def _terms(y: Tensor) -> int:
    """How many it adds up for one element, at most."""
    shape = dims.static(y.args[0].shape) or ()
    match y.prim:
        case prim.Reduce("add", axes) if shape:
            return math.prod(shape[axis] for axis in axes)
        case prim.Scan("add", axis) if shape:
            return shape[axis]
        case prim.MatMul() if shape:
            return shape[-1]
    return 0


def _in_float32(y: Tensor) -> Tensor:
    """A product there is a transform. A fast one mixes all the terms of a row, whatever their factors."""
    if isinstance(y.prim, prim.MatMul):
        size = reduce("add", absolute(y.args[0]), [y.args[0].rank - 1], keepdims=True)
        return y + where(size < np.inf, _ulp_of_one(y + size, FLOAT32) * size * 2, 0)
    if y.traits.exact or y.function == "convert":
        return y
    if y.function in ("add", "sub"):
        y = y.with_args(_jitter(x, FLOAT32) for x in y.args)
    return _jitter(_approximated(y, FLOAT32), FLOAT32)


def _is_logistic(y: Tensor) -> bool:
    """Whether it is 1 / (1 + exp(x)), which is often computed as (1 + tanh) / 2. Its exp has been changed already."""
    if y.function != "div" or y.args[0].prim != prim.Number(1) or y.args[1].function != "add":
        return False
    terms = y.args[1].args
    chosen = (x.args[-1] for x in terms if x.function == "where")
    return any(x.prim == prim.Number(1) for x in terms) and any(x.function == "exp" for x in chosen)


def _jitter(x: Tensor, precision: DType) -> Tensor:
    return Tensor(prim.Jitter(precision), (x,), x.dtype, x.shape)


def _ulp_of_one(operand: Tensor, precision: DType) -> Tensor:
    """In jitter mode, an error of about that size. Equal operands draw the same."""
    near_one = (1 + 1 / (3 + absolute(operand))) * _INEXACT
    return _jitter(near_one, precision) - near_one


def _moved_on_its_side(y: Tensor, error: Tensor) -> Tensor:
    """It may vanish, but keeps its sign."""
    moved = maximum(absolute(y) + error, 0)
    return where(absolute(error) < np.inf, where(y < 0, -moved, moved), y)


def _flushed(y: Tensor) -> Tensor:
    if y.dtype == FLOAT64 or not dtypes.is_float(y.dtype) or y.moved_args:
        return y
    operands = (where(absolute(x) < TINY, x * 0, x) if x.dtype == y.dtype else x for x in y.args)
    y = y.with_args(operands) if y.function else y
    return where(absolute(y) < TINY, y * 0, y)


def _marked_if_wrapped(y: Tensor) -> Tensor:
    adds = y.combiner in ("add", "mul") and not isinstance(y.prim, prim.Scatter)
    may_wrap = adds or isinstance(y.prim, prim.MatMul) or y.function in ("add", "sub", "mul", "div", "neg", "abs")
    if not may_wrap or not dtypes.is_integer(y.dtype):
        return y
    wide = Tensor(y.prim, tuple(convert(x, FLOAT64) for x in y.args), FLOAT64, y.shape)
    low, high = dtypes.integer_range(y.dtype)
    return where((wide < float(low)) | (wide > float(high)), convert(equal(y, 0), y.dtype), y)


APPROXIMATE = Variant("approximate", _approximated, _in_float32)
"""For jitter mode: library functions lose what they usually do, and a Cast to 16 bits need not round."""
FLUSHING = Variant("flushing", _flushed)
"""For strict mode: float32's denormals are 0, going in and coming out."""
WRAPS_MARKED = Variant("wraps marked", _marked_if_wrapped)
"""Integer arithmetic that overflows gives another number, so that comparing two runs finds it."""
