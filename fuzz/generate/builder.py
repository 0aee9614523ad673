"""Growing a graph one node at a time. A node is taken only if it is valid ONNX and runs at several sizes."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import onnx

from graphcert.fuzz.generate.draws import MAX_ELEMENTS, MAX_RANK, SYMBOLS, Dice, Rejected, is_plain
from graphcert.fuzz.support import EVERYTHING, Support
from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim, Shape
from graphcert.graph.dtypes import FLOAT32, INT64, Array, DType
from graphcert.graph.errors import ModelError
from graphcert.graph.ir import Graph, Model, Node, Port, Weight, schema
from graphcert.graph.types import SequenceType, TensorType, Type
from graphcert.ops.analysis import Analyzer, entry_types
from graphcert.ops.annotation import declared
from graphcert.ops.registry import is_implemented
from graphcert.verify.validity import node_problem

_NAMES = frozenset(map(str, SYMBOLS))
SIZES = [dict(zip("NMK", sizes)) for sizes in ((2, 3, 5), (1, 1, 1), (3, 5, 2), (5, 2, 3), (4, 4, 4), (7, 6, 8))]
_LEAST_SIZES = 3


@dataclass(frozen=True)
class Val:
    """A value in the graph. `maker` is the op that computes it; a sequence has the type of its first item."""

    name: str
    dtype: DType
    shape: Shape
    maker: str = ""

    @property
    def rank(self) -> int:
        return len(self.shape)


Ingredient: TypeAlias = Val | Array | Sequence[int] | int | None
"""An array becomes a constant, integers become one of int64, and None leaves an optional input out."""


@dataclass
class _OpenGraph:
    inputs: list[Port] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    constants: list[tuple[str, Weight]] = field(default_factory=list)


class Builder(Dice):
    """`values` are the tensors in sight that are not constants, oldest first. `dtype` is the main float type."""

    def __init__(self, opset: int, dtype: DType, support: Support = EVERYTHING) -> None:
        super().__init__(opset)
        self.support = support
        self.dtype = dtype
        self.values: list[Val] = []
        self._analyzer = Analyzer()
        self._types: dict[str, Type] = {}
        self._scopes = [_OpenGraph()]
        self._defaults: list[tuple[str, Weight]] = []
        self._exposed: list[Val] = []
        self._sizes = SIZES
        self._folding = False

    @property
    def depth(self) -> int:
        """How many subgraphs are open."""
        return len(self._scopes) - 1

    @property
    def nodes(self) -> Sequence[Node]:
        """Those of the graph or subgraph that is being built."""
        return self._scopes[-1].nodes

    def input(self, dtype: DType, shape: Sequence[Dim]) -> Val:
        """A new input of the model."""
        self.need(all(map(is_plain, shape)))
        if self._folding:
            return self.constant(self.noise(dtype, [dim if isinstance(dim, int) else 3 for dim in shape]))
        value = self._port("x", self._scopes[0], TensorType(dtype, tuple(shape)))
        self._admit(self._types[value.name])
        self.values.append(value)
        return value

    def constant(self, array: Array, *, overridable: bool = False) -> Val:
        """An initializer or a Constant node. An `overridable` one is now and then the default of an input."""
        self.need(self.support.has_type(array.dtype))
        weight = Weight(array)
        if overridable and self.chance(0.06):
            value = self._port("d", self._scopes[0], TensorType(array.dtype, array.shape))
            self._defaults.append((value.name, weight))
            return value
        name = self._name("c", weight.type)
        if self.chance(0.06) and (self.opset >= 13 or array.dtype != dtypes.BFLOAT16):
            self._scopes[-1].nodes.append(Node("Constant", (), (name,), self.opset, {"value": weight}))
        else:
            self._scopes[-1 if self.chance(0.5) else 0].constants.append((name, weight))
        return Val(name, array.dtype, array.shape, "Constant")

    def operand(self, dtype: DType, shape: Sequence[Dim], *, constant: float = 0.5) -> Val:
        """A value of exactly this type: with the chance `constant` a constant if it can be, else an old or new one."""
        sizes = dims.static(shape)
        if sizes is not None and (self._folding or self.chance(constant)):
            uniform = self.chance(0.25 if sizes else 0.8)
            array = np.full(sizes, self.number(dtype)) if uniform else self.noise(dtype, sizes)
            return self.constant(array, overridable=True)
        fitting = [x for x in self.values if (x.dtype, x.shape) == (dtype, tuple(shape))]
        plain = all(map(is_plain, shape))
        return self.choice(*fitting) if fitting and (not plain or self.chance(0.5)) else self.input(dtype, shape)

    def partner(self, x: Val, dtype: DType | None = None, *, widen: bool = True) -> Val:
        """A value that broadcasts with `x`. With `widen`, the result may be larger than `x`."""
        dtype = x.dtype if dtype is None else dtype
        style = self.rng.random()
        if style < 0.3:
            return self.operand(dtype, (1,) * self.choice(0, 0, 0, 0, min(1, x.rank), x.rank + widen), constant=0.9)
        if style < 0.55 and any((y.dtype, y.shape) == (dtype, x.shape) for y in self.values):
            return self.operand(dtype, x.shape, constant=0.2)
        shape = [dim if is_plain(dim) and self.chance(0.7) else 1 for dim in x.shape]
        if widen:
            shape = [self.dim() if dim == 1 and self.chance(0.4) else new for dim, new in zip(x.shape, shape)]
        if self.chance(0.4):
            shape = shape[self.integer(0, x.rank) :]
        elif widen and self.chance(0.15):
            shape.insert(0, self.dim())
        return self.operand(dtype, shape)

    def find(self, x: Val, fits: Callable[[Val], object], dtype: DType, shape: Sequence[Dim]) -> Val:
        """`x` if it fits; else another value that does, or a new input of this type."""
        if fits(x):
            return x
        fitting = list(filter(fits, self.values))
        return fitting[-1] if fitting and not self._folding and self.chance(0.7) else self.input(dtype, shape)

    def op(self, kind: str, *operands: Ingredient, **keywords: Any) -> Val:
        return self.ops(kind, 1, *operands, **keywords)[0]

    def ops(self, kind: str, outputs: int, *operands: Ingredient, **keywords: Any) -> list[Val]:
        """Add a node. A keyword is an attribute or a named input, whichever this opset makes it; None leaves it out."""
        rules = schema(kind, self.opset, "")
        if rules is None or rules.deprecated:
            raise Rejected
        inputs, attrs = list(operands), {}
        attributes, formal = _parameters(kind, self.opset)
        for key, value in keywords.items():
            if value is not None and key in attributes:
                self.need(not isinstance(value, Val))
                attrs[key] = _attribute(value, attributes[key])
            elif value is not None:
                self.need(key in formal)
                inputs += [None] * (formal.index(key) + 1 - len(inputs))
                inputs[formal.index(key)] = value
        while inputs and inputs[-1] is None:
            inputs.pop()
        names = tuple("" if x is None else self.value(x).name for x in inputs)
        made = tuple(self._name("v", TensorType()) for _ in range(outputs))
        return self.add(Node(kind, names, made, self.opset, attrs))

    def value(self, x: Ingredient) -> Val:
        return x if isinstance(x, Val) else self.constant(x if isinstance(x, np.ndarray) else np.array(x, INT64))

    def add(self, node: Node) -> list[Val]:
        self.need(self.support.has_op(node.kind) and is_implemented(node) and not node_problem(node))
        try:
            inference = self._analyzer.infer(node, self._types)
        except ModelError:
            raise Rejected from None
        self.need(not inference.failure)
        for requirement in inference.requirements:
            self._keep_sizes(lambda sizes, holds=requirement.holds: _at(holds, sizes) == 1)  # type: ignore[misc]
        self._types.update(zip(node.outputs, inference.outputs))
        results = [Val(name, *self._admit(type_), node.op) for name, type_ in zip(node.outputs, inference.outputs)]
        self._scopes[-1].nodes.append(node)
        self.values += (x for x in results if isinstance(self._types[x.name], TensorType))
        return results

    def empty_sequence(self, dtype: DType) -> Val:
        """It has no item whose shape could be admitted, so it goes round `add`."""
        node = Node("SequenceEmpty", (), (self._name("v", TensorType()),), self.opset, {"dtype": dtypes.to_onnx(dtype)})
        (self._types[node.outputs[0]],) = self._analyzer.infer(node, self._types).outputs
        self._scopes[-1].nodes.append(node)
        return Val(node.outputs[0], dtype, (), node.op)

    def again(self, node: Node, **changes: Any) -> list[Val]:
        """Add a copy of a node with these fields changed. It must not share a subgraph with another."""
        self.need(not node.subgraphs or "attrs" in changes)
        return self.add(replace(node, outputs=tuple(self._name("v", TensorType()) for _ in node.outputs), **changes))

    def named(self, name: str) -> Val:
        """The value of this name."""
        makers = (node.op for node in self.nodes if name in node.outputs)
        maker = "Constant" if self.held(name) is not None else next(makers, "")
        return Val(name, *self._admit(self._types[name]), maker)

    def held(self, name: str) -> Array | None:
        """The array of an initializer."""
        return next((w.array for scope in self._scopes for known, w in scope.constants if known == name), None)

    def expose(self, x: Val) -> None:
        """Make a value an output of the model, even if something uses it."""
        if not self.depth and x in self.values:
            self._exposed.append(x)

    def subgraph(self, inputs: Sequence[tuple[DType, Shape]], body: Callable[..., Sequence[Val]]) -> Graph:
        """`body` gets the new graph's inputs, may use any value in sight, and gives its outputs."""
        scope, outer = _OpenGraph(), len(self.values)
        self._scopes.append(scope)
        try:
            given = [self._port("p", scope, TensorType(dtype, shape)) for dtype, shape in inputs]
            self.values += given
            results: list[Val] = []
            for x in body(*given):
                own = x not in results and any(x.name in node.outputs for node in scope.nodes)
                results.append(x if own else self.op("Identity", x))
            return self._graph(scope, results)
        finally:
            self._scopes.pop()
            self.values[outer:] = [x for x in self.values[outer:] if x.name.startswith("x")]

    @contextmanager
    def folding(self) -> Iterator[None]:
        """Within the block, every operand that is drawn is a constant."""
        outer, self._folding = self._folding, True
        try:
            yield
        finally:
            self._folding = outer

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """If the block is rejected, it is as if it had never run."""
        scopes = [items for scope in self._scopes for items in (scope.inputs, scope.nodes, scope.constants)]
        lists: list[Any] = [self.values, self._defaults, self._exposed, *scopes]
        lengths, sizes = list(map(len, lists)), self._sizes
        try:
            yield
        except Rejected:
            for items, length in zip(lists, lengths):
                del items[length:]
            self._sizes = sizes

    def finish(self) -> Model:
        """The outputs are the values that nothing uses, and those that were exposed. Some may be left dead."""
        (scope,) = self._scopes
        if not any(x.maker for x in self.values):
            self.support = EVERYTHING  # Whoever asked for less throws this graph away.
            self.op("Identity", self.values[-1] if self.values else self.input(FLOAT32, SYMBOLS[:1]))
        used = {name for node in scope.nodes for name in node.reads}
        *others, last = [x for x in self.values if x.maker]
        outputs = [x for x in others if x in self._exposed or (x.name not in used and self.chance(0.95))]
        graph = self._graph(scope, [*outputs, last])
        used = {name for node in graph.nodes for name in node.reads}
        graph = replace(
            graph,
            inputs=tuple(port for port in graph.inputs if port.name in used),
            defaults={name: weight for name, weight in self._defaults if name in used},
        )
        imports = [onnx.helper.make_opsetid("", self.opset)]
        shell = onnx.ModelProto(ir_version=onnx.helper.find_min_ir_version_for(imports), opset_import=imports)
        return Model(graph, self.opset, shell.SerializeToString())

    def _graph(self, scope: _OpenGraph, results: Sequence[Val]) -> Graph:
        outputs = tuple(filter(None, (declared(x.name, self._types[x.name], _NAMES) for x in results)))
        used = {name for node in scope.nodes for name in node.reads}
        constants = {name: weight for name, weight in scope.constants if name in used}
        return Graph(tuple(scope.inputs), outputs, tuple(scope.nodes), constants)

    def _name(self, stem: str, type_: Type) -> str:
        name = f"{stem}{len(self._types)}"
        self._types[name] = type_
        return name

    def _port(self, stem: str, scope: _OpenGraph, type_: TensorType) -> Val:
        port = declared(self._name(stem, type_), type_, _NAMES)
        assert port is not None and type_.dtype is not None and type_.shape is not None
        self._types.update(entry_types(Graph((port,), (), ())))
        scope.inputs.append(port)
        return Val(port.name, type_.dtype, type_.shape)

    def _admit(self, type_: Type) -> tuple[DType, Shape]:
        tensor = next(iter(type_.items), TensorType()) if isinstance(type_, SequenceType) else type_
        if tensor.dtype is None or tensor.shape is None or len(tensor.shape) > MAX_RANK:
            raise Rejected
        self.need(self.support.has_type(tensor.dtype))
        shape = tensor.shape
        # A size that depends on an input's value could be anything.
        self.need(all(s.low >= 0 and s.high <= dims.MAX_DIM for s in dims.symbols(*shape)))
        self._keep_sizes(lambda sizes: 0 < math.prod(_at(dim, sizes) for dim in shape) <= MAX_ELEMENTS)
        return tensor.dtype, shape

    def _keep_sizes(self, holds: Callable[[dict[str, int]], bool]) -> None:
        kept = list(filter(holds, self._sizes))
        # Now and then a graph may run at few sizes, as when a symbolic dim must broadcast with a fixed one.
        self.need(len(kept) >= min(_LEAST_SIZES, len(self._sizes)) or (kept and self.chance(0.15)))
        self._sizes = kept


def _at(dim: Dim, sizes: dict[str, int]) -> int:
    """With whatever depends on data taken to be 1."""
    if isinstance(dim, int):
        return dim
    return dims.bounds(dims.substitute(dim, {s.name: sizes.get(s.name, 1) for s in dim.symbols}))[0]


@cache
def _parameters(kind: str, opset: int) -> tuple[dict[str, str], list[str]]:
    """The types of an op's attributes, and the names of its inputs."""
    rules = schema(kind, opset, "")
    assert rules is not None
    kinds = {name: str(a.type).rpartition(".")[2] for name, a in rules.attributes.items()}
    return kinds, [formal.name for formal in rules.inputs]


def _attribute(value: Any, kind: str) -> Any:
    if kind == "TENSOR":
        return value if isinstance(value, Weight) else Weight(value)
    if kind.endswith("S"):
        return tuple(_attribute(item, kind[:-1]) for item in value)
    if kind == "FLOAT":
        return float(np.float32(value))
    return int(value) if kind == "INT" else value
