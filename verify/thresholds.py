"""Inputs that land on a graph's thresholds, solved back with Z3 through the arithmetic before each comparison.

Each input is modelled as one number, as if all its elements were equal. That is a guess and no more: what it finds is
only tried.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import z3

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import BOOL, Array, DType
from graphcert.graph.ir import Graph, Node
from graphcert.graph.types import Type, tensor_type
from graphcert.verify.solver import LARGEST, as_z3, new_solver

Relation = Callable[[Any, Any], Any]

_MAX_DEPTH = 16
_MAX_ELEMENTS = 4
_MEETING = frozenset("Equal Less LessOrEqual Greater GreaterOrEqual Min Max Clip".split())
_UNCHANGED = frozenset(
    """Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Slice Split Gather Concat Pad CastLike
    ReduceMax ReduceMin ReduceMean GlobalAveragePool GlobalMaxPool MaxPool AveragePool Dropout""".split()
)
_INVERSES: dict[str, Callable[[float], float]] = {
    "Exp": math.log,
    "Log": math.exp,
    "Tanh": math.atanh,
    "Sin": math.asin,
    "Cos": math.acos,
    "Atan": math.tan,
    "Sigmoid": lambda y: math.log(y / (1 - y)),
    "Softplus": lambda y: math.log(math.expm1(y)),
}


class _Opaque(Exception):
    """The value cannot be modelled."""


@dataclass(frozen=True, eq=False)
class Solution:
    """`values` holds, for some inputs, a value that meets a threshold and then its neighbours.

    `sizes` holds the dims that had to move for that.
    """

    values: Mapping[str, Array]
    sizes: Mapping[str, int]


def solutions(
    graph: Graph, types: Mapping[str, Type], sizes: Mapping[str, int], node: Node, *, resize: bool
) -> Iterator[Solution]:
    """For each threshold of the node. With `resize`, one that depends on the sizes is also sought at other sizes."""

    def attempt(model: _Model, goal: int, relation: Relation) -> list[Solution]:
        try:
            found = model.solve(node, goal, relation)
        except (_Opaque, z3.Z3Exception, ArithmeticError, ValueError):
            return []
        return [found] if found and (found.values or found.sizes) else []

    small = [graph.constants[name].array.size for name in node.inputs if name in graph.constants]
    for element in range(min(max(small, default=1), _MAX_ELEMENTS)):
        for goal in range(max(len(node.inputs) - 1, 1)):
            fixed = _Model(graph, types, sizes, element, resize=False)
            found = attempt(fixed, goal, operator.eq)
            yield from found
            # A whole size seldom lands on a fractional threshold, so each side is asked for too.
            relations = (operator.eq, operator.gt, operator.lt) if node.kind in _MEETING else (operator.eq,)
            for relation in relations if resize and fixed.dims and not found else ():
                yield from attempt(_Model(graph, types, sizes, element, resize=True), goal, relation)


class _Model:
    def __init__(
        self, graph: Graph, types: Mapping[str, Type], sizes: Mapping[str, int], element: int, *, resize: bool
    ) -> None:
        self.dims: set[str] = set()
        self._resize = resize
        self._graph = graph
        self._types = types
        self._sizes = sizes
        self._element = element
        self._solver = new_solver()
        self._context = self._solver.ctx
        self._inputs: dict[str, Any] = {}
        self._terms: dict[str, Any] = {}
        self._curves: list[tuple[Node, Any]] = []

    def solve(self, node: Node, goal: int, relation: Relation) -> Solution | None:
        if node.kind in _MEETING:
            self._solver.add(relation(self._term(node.inputs[0]), self._term((*node.inputs, "")[goal + 1])))
        elif node.kind == "And":
            self._solver.add(self._term(node.outputs[0]) == 1)
        elif node.kind in ("Where", "If"):
            self._solver.add(self._term(node.inputs[0]) == 1 - goal)
        else:
            self._solver.add(self._term(node.inputs[1 if node.kind == "Div" else 0]) == 0)
        # Z3 knows no curves. Each one's result is settled first, and then its operand is asked to be the inverse.
        while self._solver.check() == z3.sat:
            model = self._solver.model()
            if not self._curves:
                numbers = {name: _number(model.eval(x, True)) for name, x in self._inputs.items()}
                moved = {name: z3.Int(name, self._context) for name in sorted(self.dims) if self._resize}
                return Solution(
                    {name: _around(number, self._dtype(name)) for name, number in numbers.items()},
                    {name: model.eval(x, True).as_long() for name, x in moved.items()},
                )
            curve, result = self._curves.pop(0)
            operand = _INVERSES[curve.kind](_number(model.eval(result, True)))
            self._solver.add(result == model.eval(result, True), self._term(curve.inputs[0]) == self._constant(operand))
        return None

    def _dtype(self, name: str) -> DType:
        dtype = tensor_type(self._types.get(name)).dtype
        if dtype is None or dtype.kind in "Oc":
            raise _Opaque
        return dtype

    def _size(self, name: str) -> int:
        shape = tensor_type(self._types[name]).shape
        size = None if shape is None else dims.substitute(dims.product(shape), self._sizes)
        if not isinstance(size, int):
            raise _Opaque
        return size

    def _constant(self, number: float) -> Any:
        return z3.RealVal(Fraction(number), self._context)

    def _term(self, name: str, depth: int = _MAX_DEPTH) -> Any:
        if name not in self._terms:
            self._terms[name] = self._new_term(name, depth)
        return self._terms[name]

    def _new_term(self, name: str, depth: int) -> Any:
        dtype = self._dtype(name)
        if name in self._graph.constants:
            array = self._graph.constants[name].array
            return self._constant(array.flat[self._element % array.size].item())
        elements = tensor_type(self._types[name]).elements
        if elements and (known := self._known(elements[0])) is not None:
            return known
        if name not in self._graph.producers:
            return self._input(name, dtype)
        if not depth:
            raise _Opaque
        node = self._graph.producers[name]
        if node.kind in _INVERSES:
            self._curves.append((node, z3.FreshReal("curve", self._context)))
            return self._curves[-1][1]
        return self._applied(node, dtype, lambda slot: self._term(node.inputs[slot], depth - 1))

    def _known(self, element: Dim | float) -> Any:
        """An element that analysis follows. None where it depends on inputs, or may depend on sizes that move."""
        if isinstance(element, float):
            return None if self._resize else self._constant(element)
        number = dims.substitute(element, self._sizes)
        if not isinstance(number, int):
            return None
        if isinstance(element, dims.Expr):
            self.dims.update(s.name for s in element.symbols)
            if self._resize:
                unknowns = [(z3.Int(s.name, self._context), s) for s in element.symbols]
                self._solver.add([z3.And(x >= max(s.low, 1), x <= min(s.high, LARGEST)) for x, s in unknowns])
                return z3.ToReal(as_z3(element, self._context))
        return self._constant(number)

    def _input(self, name: str, dtype: DType) -> Any:
        low: float
        high: float
        if dtypes.is_float(dtype):
            x, high = z3.Real(name, self._context), dtypes.float_format(dtype)[2]
            low = -high
        else:
            x, (low, high) = z3.ToReal(z3.Int(name, self._context)), dtypes.integer_range(dtype)
        self._solver.add(x >= self._constant(low), x <= self._constant(high))
        self._inputs[name] = x
        return x

    def _applied(self, node: Node, dtype: DType, arg: Callable[[int], Any]) -> Any:
        def flag(condition: Any) -> Any:
            return z3.If(condition, self._constant(1), self._constant(0))

        def floor(x: Any) -> Any:
            return z3.ToReal(z3.ToInt(x))

        def whole(x: Any) -> Any:
            return x if dtypes.is_float(dtype) else z3.If(x >= 0, floor(x), -floor(-x))

        def root() -> Any:
            y = z3.FreshReal("root", self._context)
            self._solver.add(y >= 0, y * y == arg(0))
            return y

        def quotient(a: Any, b: Any) -> Any:
            self._solver.add(b != 0)
            return a / b

        def power() -> Any:
            exponent = _number(z3.simplify(arg(1)))
            if exponent not in (2, 3, 4):
                raise _Opaque
            return math.prod([arg(0)] * int(exponent))

        def counted() -> Any:
            steps = z3.FreshInt("steps", self._context)
            value = arg(0) + z3.ToReal(steps) * arg(2)
            self._solver.add(steps >= 0, (arg(1) - value) * arg(2) > 0)
            return value

        def product() -> Any:
            if node.inputs[1] not in self._graph.constants or self._graph.constants[node.inputs[1]].array.ndim != 2:
                raise _Opaque
            matrix = self._graph.constants[node.inputs[1]].array.astype(np.float64)
            column = matrix[0] if node.attr("transB") else matrix[:, 0]
            return arg(0) * self._constant(column.sum()) + (arg(2) if node.inputs[2:] else 0)

        rules: dict[str, Callable[[], Any]] = {
            "Add": lambda: arg(0) + arg(1),
            "Sum": lambda: sum(map(arg, range(len(node.inputs)))),
            "Mean": lambda: sum(map(arg, range(len(node.inputs)))) / len(node.inputs),
            "Range": counted,
            "Sub": lambda: arg(0) - arg(1),
            "Mul": lambda: arg(0) * arg(1),
            "Div": lambda: whole(quotient(arg(0), arg(1))),
            "Mod": lambda: arg(0) - arg(1) * floor(quotient(arg(0), arg(1))),
            "Reciprocal": lambda: quotient(self._constant(1), arg(0)),
            "Neg": lambda: -arg(0),
            "Abs": lambda: z3.If(arg(0) < 0, -arg(0), arg(0)),
            "Relu": lambda: z3.If(arg(0) < 0, self._constant(0), arg(0)),
            "Max": lambda: z3.If(arg(0) < arg(-1), arg(-1), arg(0)),
            "Min": lambda: z3.If(arg(0) < arg(-1), arg(0), arg(-1)),
            "Floor": lambda: floor(arg(0)),
            "Ceil": lambda: -floor(-arg(0)),
            "Round": lambda: floor(arg(0) + self._constant(0.5)),
            "Cast": lambda: flag(arg(0) != 0) if dtype == BOOL else whole(arg(0)),
            "Sqrt": root,
            "Pow": power,
            "MatMul": product,
            "Gemm": product,
            "ReduceSum": lambda: arg(0) * (self._size(node.inputs[0]) // self._size(node.outputs[0])),
            "Equal": lambda: flag(arg(0) == arg(1)),
            "Less": lambda: flag(arg(0) < arg(1)),
            "LessOrEqual": lambda: flag(arg(0) <= arg(1)),
            "Greater": lambda: flag(arg(0) > arg(1)),
            "GreaterOrEqual": lambda: flag(arg(0) >= arg(1)),
            "Not": lambda: 1 - arg(0),
            "And": lambda: flag(arg(0) + arg(1) == 2),
            "Or": lambda: flag(arg(0) + arg(1) > 0),
            "Xor": lambda: flag(arg(0) != arg(1)),
            "Where": lambda: z3.If(arg(0) == 1, arg(1), arg(2)),
        }
        if node.kind in _UNCHANGED or node.kind == "Clip":
            return arg(0)
        if node.kind not in rules:
            raise _Opaque
        return rules[node.kind]()


def _number(value: Any) -> float:
    if z3.is_algebraic_value(value):
        value = value.approx(20)
    if not z3.is_rational_value(value):
        raise _Opaque
    exact: Fraction = value.as_fraction()
    return int(exact) if exact.denominator == 1 else float(exact)


def _around(number: float, dtype: DType) -> Array:
    """The nearest value of the type, then some on either side: rounding on the way moves the threshold a little."""
    if not dtypes.is_float(dtype):
        low, high = dtypes.integer_range(dtype)
        return np.array([min(max(int(number) + step, low), high) for step in (0, -1, 1)], dtype)
    bits, least, greatest = dtypes.float_format(dtype)
    ulp = 2.0 ** (max(math.frexp(number)[1] - 1 if number else 0, least) - bits)
    steps = (0, -1, 1, -2, 2, -64, 64, -1024, 1024)
    return np.clip([number + step * ulp for step in steps], -greatest, greatest).astype(dtype)
