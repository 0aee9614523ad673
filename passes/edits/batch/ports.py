"""What the inputs and outputs of a graph declare once its batch is free."""

from collections.abc import Collection
from dataclasses import replace

from graphcert.graph import dims
from graphcert.graph.dims import Dim
from graphcert.graph.domain import InputAxis
from graphcert.graph.ir import Graph, Port
from graphcert.graph.types import TensorType, tensor_type
from graphcert.graph.write import value_info
from graphcert.passes.edits.batch.places import Held, varies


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


def free_port(port: Port, held: Held, batch: Dim) -> Port:
    """As it was declared, but for the sizes that follow the batch."""
    if not held.places:
        return port
    info = value_info(port)
    stated, shape = info.type.tensor_type.shape.dim, tensor_type(held.type).shape
    if shape is None and info.type.HasField("sequence_type"):
        info.type.sequence_type.elem_type.tensor_type.ClearField("shape")
    elif shape is not None and stated and len(stated) != len(shape):  # The file was wrong.
        info.type.tensor_type.ClearField("shape")
    if shape is None or len(stated) != len(shape):
        return Port(port.name, source=info.SerializeToString())
    for dim, size in zip(stated, shape):
        if varies(size, batch):
            dim.dim_param = str(size)
    return Port(port.name, TensorType(tensor_type(port.type).dtype, shape), info.SerializeToString())


def with_fixed_outputs(graph: Graph, name: str, size: int) -> Graph:
    """For a batch that is fixed anew: the outputs declare numbers where they follow from that alone."""

    def fixed(port: Port) -> Port:
        info = value_info(port)
        for dim, stated in zip(info.type.tensor_type.shape.dim, tensor_type(port.type).shape or ()):
            if isinstance(number := dims.substitute(stated, {name: size}), int):
                dim.dim_value = number
        return replace(port, source=info.SerializeToString())

    return replace(graph, outputs=tuple(map(fixed, graph.outputs)))
