"""What the ports of a graph declare once an axis of its inputs is made a batch, or that is fixed anew."""

from collections.abc import Collection
from dataclasses import replace

from graphcert.graph import dims
from graphcert.graph.domain import InputAxis
from graphcert.graph.ir import Graph, Port
from graphcert.graph.types import TensorType, tensor_type
from graphcert.graph.write import value_info


def with_free_inputs(graph: Graph, axes: Collection[InputAxis], name: str) -> Graph:
    """The graph with the dim `name` at these axes of its inputs, and all else as it was."""

    def freed(port: Port) -> Port:
        type_, info = tensor_type(port.type), value_info(port)
        shape = list(type_.shape or ())
        for axis in (axis for input_, axis in axes if input_ == port.name):
            shape[axis], info.type.tensor_type.shape.dim[axis].dim_param = dims.symbol(name, 1), name
        return Port(port.name, TensorType(type_.dtype, tuple(shape)), info.SerializeToString())

    named = {input_ for input_, _ in axes}
    return replace(graph, inputs=tuple(freed(port) if port.name in named else port for port in graph.inputs))


def with_fixed_outputs(graph: Graph, name: str, size: int) -> Graph:
    """For a batch that is fixed anew: the outputs declare numbers where they follow from that alone."""

    def fixed(port: Port) -> Port:
        info = value_info(port)
        for dim, stated in zip(info.type.tensor_type.shape.dim, tensor_type(port.type).shape or ()):
            if isinstance(number := dims.substitute(stated, {name: size}), int):
                dim.dim_value = number
        return replace(port, source=info.SerializeToString())

    return replace(graph, outputs=tuple(map(fixed, graph.outputs)))
