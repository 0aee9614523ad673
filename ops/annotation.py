"""Writing what analysis derived into a graph's `value_info`, in place of claims that may be stale."""

from collections.abc import Mapping, Set
from dataclasses import replace

import onnx

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.domain import input_symbols
from graphcert.graph.ir import Graph, Node, Port
from graphcert.graph.types import TensorType, Type, dims_of
from graphcert.graph.write import value_info
from graphcert.ops.agreement import agreed
from graphcert.ops.analysis import Analyzer


def annotated(graph: Graph, analyzer: Analyzer) -> Graph:
    """The main graph's inputs and outputs stay as they are. The file's own claims stay where nothing is derived.

    Inner values get a shape only if it is static: with symbolic ones, onnxruntime picks fused kernels that are slower.
    The values of an Attention are the exception. Unless onnx's inference is told their width, it takes that for 0.
    """
    return _annotated(graph, agreed(analyzer), None, {s.name for s in input_symbols(graph)})


def _annotated(graph: Graph, analyzer: Analyzer, given: Mapping[str, Type] | None, names: Set[str]) -> Graph:
    types = analyzer.analyze(graph, given).types

    def inside(node: Node) -> Node:
        bodies = dict(zip(node.subgraphs, analyzer.infer(node, types).bodies)) if node.subgraphs else {}
        return node.map_subgraphs(lambda body: _annotated(body, analyzer, bodies[body], names))

    stated = {port.name: port for port in graph.annotations}
    outputs = {port.name for port in graph.outputs}
    attended = {node.inputs[2] for node in graph.nodes if node.kind == "Attention"}

    def inner(name: str) -> Port | None:
        port = declared(name, types[name], names)
        if port is None or graph.producers[name].declared:
            return stated.get(name) or port
        return None if dims.symbols(*dims_of(port.type)) and name not in attended else port

    ports = (inner(name) for name in graph.producers if name not in outputs)
    graph = replace(graph, nodes=tuple(map(inside, graph.nodes)), annotations=tuple(filter(None, ports)))
    if given is None:
        return graph
    return replace(graph, outputs=tuple(declared(p.name, types[p.name], names) or p for p in graph.outputs))


def without_declared_sizes(graph: Graph) -> Graph:
    """With no `value_info`, and with only a type and a rank for each output."""

    def opened(port: Port) -> Port:
        info = value_info(port)
        for dim in info.type.tensor_type.shape.dim:
            dim.ClearField("dim_value")
        return Port(port.name, source=info.SerializeToString())

    nodes = tuple(node.map_subgraphs(without_declared_sizes) for node in graph.nodes)
    return replace(graph, nodes=nodes, outputs=tuple(map(opened, graph.outputs)), annotations=())


def declared(name: str, type_: Type, names: Set[str]) -> Port | None:
    """A port as a file can state it, with the dims that are neither numbers nor among `names` left open."""

    def written(dim: Dim) -> int | str | None:
        if isinstance(dim, int):
            return dim if dim < 1 << 63 else None  # A file has no larger number, as a Range to 1e38 would need.
        return str(dim) if isinstance(dim.atom, dims.Symbol) and dim.atom.name in names else None

    if not isinstance(type_, TensorType) or type_.dtype is None or type_.shape is None:
        return None
    info = onnx.helper.make_tensor_value_info(name, dtypes.to_onnx(type_.dtype), list(map(written, type_.shape)))
    return Port(name, TensorType(type_.dtype, type_.shape), info.SerializeToString())
