"""The same graph with fewer channels, so that its weights are small."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, product

import numpy as np

from graphcert.fuzz.seeds.parts import typed
from graphcert.graph import dtypes
from graphcert.graph.ir import Graph, Model, Node, Port, Weight
from graphcert.graph.types import TensorType, tensor_type
from graphcert.graph.write import value_info
from graphcert.ops.analysis import Analyzer
from graphcert.verify.hashing import all_constants

_FACTORS = (64, 32, 16, 8, 4, 2)
_LEAST = (16, 48)
"""The least size that is divided. With the second, a count of up to 40 heads stays."""
_LONG = 1000
_CUT_LENGTH = 61
"""What a dim from `_LONG` on is cut to if the factor does not divide it, as with the rows of a vocabulary."""
_LARGEST_SIZE = 1 << 24
"""A larger integer is no size, but a way to say "to the end"."""
_SIZE_ATTRIBUTES = ("group", "split", "hidden_size", "qkv_hidden_sizes", "rotary_embedding_dim", "K", "N")


def weight_bytes(graph: Graph) -> int:
    return sum(weight.array.nbytes for weight in (*all_constants(graph).values(), *graph.defaults.values()))


def bulk(graph: Graph) -> int:
    """The bytes of its weights, and of its inputs with each symbolic dim at 1."""
    types = (tensor_type(port.type) for port in graph.inputs)
    sizes = ((t.dtype.itemsize, *(d for d in t.shape or () if isinstance(d, int))) for t in types if t.dtype)
    return weight_bytes(graph) + sum(map(math.prod, sizes))


def narrower(model: Model, analyzer: Analyzer) -> Iterator[Model]:
    """Versions in which the large sizes are divided by one factor, the narrowest first.

    One factor for all keeps sums and products, such as 3 * 768 and 12 * 64, in step. It is a guess that an integer is
    a size, so only the versions that shape analysis accepts are given.
    """
    return filter(None, (typed(model, graph, analyzer) for graph in _guesses(model.graph)))


def narrowed_to(limit: int, model: Model, analyzer: Analyzer) -> Model:
    """The widest version whose `bulk` is within the limit, since a pass may ask for some width; else the narrowest."""
    guesses, fitting = _guesses(model.graph), list[Graph]()
    for graph in guesses:
        if bulk(graph) > limit:
            guesses = chain([graph], guesses)
            break
        fitting.insert(0, graph)
    return next(filter(None, (typed(model, graph, analyzer) for graph in chain(fitting, guesses))), model)


def _guesses(graph: Graph) -> Iterator[Graph]:
    sizes = {bulk(graph)}
    for factor, least in product(_FACTORS, _LEAST):
        narrow = _Narrowing(factor, max(2 * factor, least)).graph(graph)
        if bulk(narrow) not in sizes:
            sizes.add(bulk(narrow))
            yield narrow


@dataclass(frozen=True)
class _Narrowing:
    factor: int
    least: int

    def size(self, n: int) -> int:
        if not self.least <= n <= _LARGEST_SIZE:
            return n
        return n // self.factor if n % self.factor == 0 else _CUT_LENGTH if n >= _LONG else n

    def graph(self, graph: Graph) -> Graph:
        constants, defaults = (
            {name: self._weight(weight) for name, weight in table.items()}
            for table in (graph.constants, graph.defaults)
        )
        inputs, outputs = (tuple(map(self._port, ports)) for ports in (graph.inputs, graph.outputs))
        return Graph(inputs, outputs, tuple(map(self._node, graph.nodes)), constants, defaults, (), graph.source)

    def _weight(self, weight: Weight) -> Weight:
        array = weight.array
        if array.dtype == dtypes.INT64 and array.ndim <= 1 and array.size <= 8:
            return Weight(np.array([self.size(int(n)) for n in array.flat], array.dtype).reshape(array.shape))
        return Weight(array[tuple(slice(self.size(n)) for n in array.shape)]) if array.ndim else weight

    def _port(self, port: Port) -> Port:
        if not isinstance(port.type, TensorType) or not port.type.shape:
            return port
        info = value_info(port)
        for dim in info.type.tensor_type.shape.dim:
            if dim.HasField("dim_value"):
                dim.dim_value = self.size(dim.dim_value)
        shape = tuple(self.size(dim) if isinstance(dim, int) else dim for dim in port.type.shape)
        return Port(port.name, TensorType(port.type.dtype, shape), info.SerializeToString())

    def _node(self, node: Node) -> Node:
        attrs = dict(node.attrs)
        for name, value in node.attrs.items():
            if isinstance(value, Weight) and node.kind == "Constant":
                attrs[name] = self._weight(value)
            elif name in (*_SIZE_ATTRIBUTES, "value_int", "value_ints"):
                attrs[name] = tuple(map(self.size, value)) if isinstance(value, tuple) else self.size(value)
        return replace(node, attrs=attrs).map_subgraphs(self.graph)
