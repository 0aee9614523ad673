"""The nodes that are to take the place of one node, while they are being written."""

from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, cast

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Shape
from graphcert.graph.dtypes import FLOAT32, INT64, Array, DType
from graphcert.graph.errors import ModelError
from graphcert.graph.ir import Graph, Names, Node, Weight, schema
from graphcert.graph.types import TensorType, Type, tensor_type
from graphcert.ops.analysis import Analyzer
from graphcert.ops.availability import shortfall
from graphcert.ops.registry import lookup

WRITTEN_AT = 18
"""New nodes are spelled as in this opset, and are then converted as any others are."""

Operand: TypeAlias = str | Array | Sequence[int] | None
"""The name of a value, or a new constant: a list is an int64 vector. None leaves an operand out."""
Results: TypeAlias = Sequence[str]
"""What stands for each output of the node. Those that are not used may be left off the end, or be empty."""
Way: TypeAlias = Callable[["Draft"], Results | None]
"""One way to write a node. It gives None if it has nothing to do with this node, and raises if it cannot write it."""


class Obstacle(Exception):
    """Why a node cannot be written in some way."""


@dataclass(frozen=True)
class Goal:
    """Every standard node is to be at `opset`, and none is to be of the kinds that the model goes `without`."""

    opset: int
    without: Collection[str]


class Draft:
    """`types` and `weights` describe the values around `node`. `used` are those of its outputs that must be given."""

    def __init__(
        self,
        node: Node,
        used: Sequence[str],
        goal: Goal,
        types: Mapping[str, Type],
        weights: Mapping[str, Weight],
        names: Names,
        analyzer: Analyzer,
    ) -> None:
        self.node = node
        self.used = used
        self.goal = goal
        self.names = names
        self._own_types: dict[str, Type] = {}
        self.types = ChainMap(self._own_types, cast(dict[str, Type], types))
        self._weights = weights
        self._analyzer = analyzer
        self._nodes: list[Node] = []
        self._constants: dict[str, Weight] = {}
        self._by_content: dict[bytes, str] = {}

    def input(self, slot: int) -> str:
        """The node's operand, or the empty name if it is left out."""
        return self.node.inputs[slot] if slot < len(self.node.inputs) else ""

    def type(self, name: str) -> TensorType:
        return tensor_type(self.types[name])

    def dtype(self, name: str) -> DType:
        if (dtype := self.type(name).dtype) is None:
            raise Obstacle(f"the type of {name!r} is not known")
        return dtype

    def shape(self, name: str) -> Shape:
        if (shape := self.type(name).shape) is None:
            raise Obstacle(f"the rank of {name!r} is not known")
        return shape

    def weight(self, name: str) -> Weight | None:
        return self._constants.get(name) or self._weights.get(name)

    def known(self, name: str) -> Array | None:
        """The elements of a constant, or of integers that analysis has worked out."""
        if weight := self.weight(name):
            return weight.array
        type_ = self.type(name)
        if type_.elements is None or type_.shape is None or dtypes.is_float(self.dtype(name)):
            return None
        numbers = dims.static(cast(Shape, type_.elements))
        return None if numbers is None else np.array(numbers, type_.dtype).reshape(cast(tuple[int, ...], type_.shape))

    def array(self, name: str) -> Array:
        if (array := self.known(name)) is None:
            raise Obstacle(f"its operand {name!r} is not a constant")
        return array

    def constant(self, array: Array) -> str:
        weight = Weight(np.asarray(array))
        if weight.digest not in self._by_content:
            self._by_content[weight.digest] = self.add_constant(self.fresh("const"), weight)
        return self._by_content[weight.digest]

    def scalar(self, number: float, dtype: DType) -> str:
        with np.errstate(over="ignore"):
            return self.constant(np.array(number).astype(dtype))

    def like(self, number: float, name: str) -> str:
        """A float32 attribute as a scalar in the type of a value, which need not be known."""
        dtype = self.type(name).dtype
        return self.op("CastLike", np.array(number, FLOAT32), name) if dtype is None else self.scalar(number, dtype)

    def add_constant(self, name: str, weight: Weight) -> str:
        self._constants[name] = weight
        self._own_types[name] = weight.type
        return name

    def fresh(self, role: str) -> str:
        return self.names.fresh(f"{self.used[0]}_{role}")

    def op(self, op: str, *operands: Operand, **attrs: Any) -> str:
        """A new node with one result."""
        return self.many(op, 1, *operands, **attrs)[0]

    def many(self, op: str, outputs: int, *operands: Operand, **attrs: Any) -> Results:
        opset = next(version for version in range(WRITTEN_AT, 1 << 8) if schema(op, version))
        results = tuple(self.fresh(op) for _ in range(outputs))
        return self.add(Node(op, self._named(operands), results, opset, attrs))

    def cast(self, name: str, dtype: DType, *, saturate: bool = True) -> str:
        if self.type(name).dtype == dtype:
            return name
        attrs = {"to": dtypes.to_onnx(dtype)} | ({"saturate": 0} if not saturate and "float8" in dtype.name else {})
        # Only later opsets have the narrowest types.
        opset = max(WRITTEN_AT, self.goal.opset, self.node.opset)
        return self.add(Node("Cast", (name,), (self.fresh("Cast"),), opset, attrs))[0]

    def again(self, opset: int, *operands: Operand, op: str | None = None, **changes: Any) -> Results:
        """The node at another opset, on these operands. An attribute that is changed to None is left out.

        So is one that the opset lacks, if it has its default.
        """
        node = self.node
        rules, blank = schema(op or node.op, opset), replace(node, attrs={})
        attrs = {
            name: value
            for name, value in {**node.attrs, **changes}.items()
            if value is not None and (rules is None or name in rules.attributes or value != blank.attr(name))
        }
        outputs = tuple(name and self.fresh(node.op) for name in node.outputs)
        restated = Node(op or node.op, self._named(operands), outputs, opset, attrs, "", node.domain, node.source)
        results = self.add(restated)
        if problem := shortfall(restated, self.types):
            raise Obstacle(problem)
        return results

    def add(self, node: Node) -> Results:
        """The node goes straight to the goal's opset if it is spelled the same there."""
        there = replace(node, opset=self.goal.opset)
        is_same = not node.domain and lookup(node.kind, node.opset) is lookup(node.kind, there.opset)
        try:
            self._own_types.update(zip(node.outputs, self._analyzer.infer(node, self.types).outputs))
        except ModelError as error:
            raise Obstacle(shortfall(node, self.types) or str(error)) from None
        self._nodes.append(there if is_same and not node.subgraphs and not shortfall(there, self.types) else node)
        return node.outputs

    def inline(self, body: Graph, *operands: str) -> Results:
        """A copy of a subgraph, with new names, on these operands."""
        names = {name: self.names.fresh(name) for graph in body.graphs() for name in graph.defined}
        names |= {port.name: operand for port, operand in zip(body.inputs, operands, strict=True)}
        names |= {name: self.constant(weight.array) for name, weight in body.constants.items()}
        for node in body.nodes:
            if node.kind == "Identity":  # Older opsets have none for sequences.
                names[node.outputs[0]] = names.get(node.inputs[0], node.inputs[0])
            else:
                self.add(replace(node.renamed(names), name=""))
        return [names.get(port.name, port.name) for port in body.outputs]

    def named(self, x: Operand) -> str:
        if x is None or isinstance(x, str):
            return x or ""
        return self.constant(x if isinstance(x, np.ndarray) else np.array(x, INT64))

    def _named(self, operands: Sequence[Operand]) -> tuple[str, ...]:
        names = list(map(self.named, operands))
        while names and not names[-1]:
            names.pop()
        return tuple(names)

    @property
    def size(self) -> int:
        return len(self._nodes)

    def finished(self, results: Results) -> Graph:
        """The nodes that these results need, with the node's own outputs and name. It has no inputs yet."""
        given = dict(zip(self.node.outputs, results))
        made = {name for node in self._nodes for name in node.outputs} | self._constants.keys()
        names: dict[str, str] = {}
        for old in self.used:
            new = given.get(old)
            if not new:
                raise Obstacle(f"nothing would compute its output {old!r}")
            names[new if new in made and new not in names else self.op("Identity", new)] = old
        graph = Graph((), (), tuple(self._nodes), self._constants).computing(list(names)).renamed(names)
        return replace(graph, nodes=tuple(map(self._labelled, graph.nodes)))

    def _labelled(self, node: Node) -> Node:
        if not self.node.name:
            return node
        first = next(filter(None, node.outputs))
        return replace(node, name=self.node.name if self.used[0] in node.outputs else f"{first}_node")
