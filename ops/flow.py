"""A whole graph as one network of primitives, for questions that cross the borders of nodes.

Each named value and each primitive inside a node is a `Point`. A value's arguments are what gives it: one primitive, or
for a value that enters or leaves a subgraph, several values. So a Loop is a cycle. What cannot be traced is `Opaque`,
as `graphcert.ops.insides` says, and each question decides what is safe to assume of that.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from graphcert.graph import dims, dtypes
from graphcert.graph.dtypes import Array
from graphcert.graph.ir import Graph, Node
from graphcert.graph.traversal import reached
from graphcert.graph.types import UNKNOWN, Type
from graphcert.ops import prim
from graphcert.ops.analysis import Analyzer
from graphcert.ops.insides import all_types, insides, links, stand_in
from graphcert.ops.prim import Combiner, Function, Primitive, Traits
from graphcert.ops.tensor import Tensor


@dataclass(eq=False, slots=True)
class Point:
    """A value if it has a `name`, and otherwise a primitive. `node` is the node that computes it, if any.

    `moved` are those of its `args` whose elements it passes on unchanged. A `weight` holds a constant's elements.
    """

    tensor: Tensor
    node: Node | None = None
    name: str = ""
    weight: Array | None = None
    args: list[Point] = field(default_factory=list)
    moved: list[Point] = field(default_factory=list)
    users: list[Point] = field(default_factory=list)

    @property
    def prim(self) -> Primitive:
        """That of a value is `Given`."""
        return self.tensor.prim

    @property
    def function(self) -> Function | None:
        return self.tensor.function

    @property
    def combiner(self) -> Combiner | None:
        return self.tensor.combiner

    @property
    def traits(self) -> Traits:
        return self.tensor.traits

    @property
    def is_float(self) -> bool:
        return dtypes.is_float(self.tensor.dtype)

    @property
    def is_opaque(self) -> bool:
        """Whether nothing is known of what it does."""
        return self.prim == prim.Opaque("anything")

    @property
    def copied(self) -> list[Point]:
        """The arguments whose numbers it passes on, perhaps in another type."""
        return self.args if self.function in ("cast", "convert") else self.moved

    @property
    def source(self) -> Point:
        """This point before anything that only changed its shape or its name."""
        point = self
        while len(point.args) == 1 and point.moved and point.args[0] is not self:
            point = point.args[0]
        return point

    @property
    def squared(self) -> Point | None:
        """The argument whose square it is, if it is one."""
        if self.function == "mul" and self.args[0] is self.args[1]:
            return self.args[0]
        exponent = self.args[1].numbers if self.function == "pow" else None
        return self.args[0] if exponent is not None and exponent.size == 1 and exponent.item() == 2 else None

    @property
    def numbers(self) -> Array | None:
        """A constant's elements in any order, however it was moved or converted. None for what is not a constant."""
        point = self.source
        if point.weight is not None:
            return None if point.weight.dtype.kind in "OcSU" else point.weight
        known = point.tensor.known if self.tensor.known is None else self.tensor.known
        if known is None:
            return point.args[0].numbers if point.function in ("cast", "convert") else None
        return None if any(isinstance(x, dims.Expr) for x in known.flat) else known.astype(np.float64)

    def take(self, arg: Point, *, moved: bool) -> None:
        self.args.append(arg)
        if moved:
            self.moved.append(arg)
        arg.users.append(self)


class Flow:
    """`points` has each after its arguments, but for what one trip of a loop hands to the next."""

    def __init__(self, graph: Graph, types: Mapping[str, Type]) -> None:
        self.points: list[Point] = []
        self.values: dict[str, Point] = {}
        self.types = types
        self._add_graph(graph)
        self.inputs = [self.values[port.name] for port in graph.inputs]

    def _add_graph(self, graph: Graph) -> None:
        for name, weight in graph.constants.items():
            self._value(name).weight = weight.array
        for port in graph.inputs:
            self._value(port.name)
        for node in graph.nodes:
            if node.subgraphs:
                self._add_control(node)
            else:
                self._add_node(node)

    def _add_node(self, node: Node) -> None:
        inner = insides(node, self.types)
        points = {x: self._value(name) for name, x in zip(node.reads, inner.operands)}
        for x in inner.primitives:
            weight = x.prim.weight.array if isinstance(x.prim, prim.Constant) else None
            points[x] = point = self._add(Point(x, node, weight=weight))
            moved = set(x.moved_args)
            for arg in x.args:
                point.take(points[arg], moved=arg in moved)
        used = {*inner.results, *(arg for x in inner.primitives for arg in x.args)}
        for x in inner.operands:
            if x not in used and x.known is not None and dtypes.is_float(x.dtype):
                # The trace read its numbers, as it does Resize's scales, and what it made of them cannot be seen.
                self._add(Point(Tensor(prim.Opaque(), (x,), x.dtype, x.shape), node)).take(points[x], moved=False)
        for name, y in zip(node.outputs, inner.results):
            if name:
                self._value(name, node).take(points[y], moved=True)

    def _add_control(self, node: Node) -> None:
        for body in node.subgraphs:
            self._add_graph(body)
        deciding = [*node.inputs[: {"If": 1, "Loop": 2}.get(node.kind, 0)]]
        deciding += [node.subgraphs[0].outputs[0].name] if node.kind == "Loop" else []
        for name in filter(None, node.outputs):
            for condition in filter(None, deciding):
                self._value(name, node).take(self._value(condition), moved=False)
        for giver, taker in links(node):
            if giver and taker:
                self._value(taker, node).take(self._value(giver), moved=True)

    def _value(self, name: str, node: Node | None = None) -> Point:
        if name not in self.values:
            self.values[name] = self._add(Point(stand_in(self.types.get(name, UNKNOWN), 0), node, name))
        return self.values[name]

    def _add(self, point: Point) -> Point:
        self.points.append(point)
        return point


_FLOWS: WeakKeyDictionary[Graph, Flow] = WeakKeyDictionary()


def flow_of(graph: Graph, analyzer: Analyzer) -> Flow:
    """Kept for as long as the graph lives."""
    return _FLOWS.get(graph) or _FLOWS.setdefault(graph, Flow(graph, all_types(graph, analyzer)))


def upstream(starts: Iterable[Point]) -> set[Point]:
    return reached(starts, lambda point: point.args)


def downstream(starts: Iterable[Point]) -> set[Point]:
    return reached(starts, lambda point: point.users)


def copies(point: Point) -> Iterator[Point]:
    """The users that pass its numbers on."""
    return (user for user in point.users if point in user.copied)


def names(points: Iterable[Point]) -> set[str]:
    """Those of the values among the points."""
    return {point.name for point in points if point.name}
