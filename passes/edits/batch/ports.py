"""What an output of a graph declares once its batch is free."""

from graphcert.graph.dims import Dim
from graphcert.graph.ir import Port
from graphcert.graph.types import TensorType, tensor_type
from graphcert.graph.write import value_info
from graphcert.passes.edits.batch.places import Held, varies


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
