"""Planting a seed in a random graph: as it is, or as a near miss."""

from functools import partial

from graphcert.fuzz.generate.builder import Builder, Val
from graphcert.fuzz.generate.draws import SYMBOLS, Rejected
from graphcert.fuzz.variation.by_schema import to_opset, to_type
from graphcert.fuzz.variation.varier import Varier
from graphcert.graph import dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.dtypes import FLOAT32
from graphcert.graph.ir import Graph, Port
from graphcert.graph.types import TensorType
from graphcert.verify.pairing import plain

_MAX_NODES = 16


def plant(g: Builder, varier: Varier, x: Val) -> Val:
    """The seed takes `x` as an input if that fits."""
    nodes = varier.seed.nodes.values()
    g.need(len(nodes) <= _MAX_NODES and not any(node.domain for node in nodes))
    changes = [to_opset(g.opset)] * (varier.seed.model.opset != g.opset)
    if (dtype := x.dtype if dtypes.is_float(x.dtype) else g.dtype) != FLOAT32:
        changes.append(to_type(FLOAT32, dtype))
    changes += varier.drawn(g.rng, g.choice(0, 0, 1, 1, 2))
    model = varier.steps(changes)[-1][0].model
    g.need(model.opset == g.opset)
    return _Planter(g, model.graph, x).copy(model.graph)[-1]


class _Planter:
    def __init__(self, g: Builder, seed: Graph, x: Val) -> None:
        self._g = g
        self._dims: dict[Dim, Dim] = {}
        self._values: dict[str, Val] = {}
        for port in seed.inputs:
            self._values[port.name] = self._input(port, x)

    def copy(self, graph: Graph) -> list[Val]:
        g, graph = self._g, plain(graph)
        self._values |= {name: g.constant(weight.array) for name, weight in graph.constants.items()}
        for node in graph.nodes:
            inputs = tuple(name and self._values[name].name for name in node.inputs)
            attrs = node.map_subgraphs(self._body).attrs
            self._values.update(zip(node.outputs, g.again(node, inputs=inputs, attrs=attrs)))
        return [self._values[port.name] for port in graph.outputs]

    def _body(self, graph: Graph) -> Graph:
        self._g.need(not graph.inputs)
        return self._g.subgraph((), partial(self.copy, graph))

    def _input(self, port: Port, x: Val) -> Val:
        g, type_ = self._g, port.type
        if not isinstance(type_, TensorType) or type_.dtype is None or type_.shape is None:
            raise Rejected
        dtype, wanted = type_.dtype, type_.shape
        if x not in self._values.values() and (x.dtype, x.rank) == (dtype, len(wanted)):
            bound = {old: new for old, new in zip(wanted, x.shape) if not isinstance(old, int)} | self._dims
            if tuple(bound.get(dim, dim) for dim in wanted) == x.shape:
                self._dims = bound
                return x
        for dim in wanted:
            if not isinstance(dim, int):
                self._dims.setdefault(dim, g.dim() if g.chance(0.25) else SYMBOLS[len(self._dims) % len(SYMBOLS)])
        constant = 0.3 if self._values and dtypes.is_float(dtype) else 0
        value = g.operand(dtype, [self._dims.get(dim, dim) for dim in wanted], constant=constant)
        return g.op(g.choice("Neg", "Relu", "Tanh"), value) if dtypes.is_float(dtype) and g.chance(0.1) else value
