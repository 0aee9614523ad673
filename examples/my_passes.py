"""Two passes to try `graphcert fuzz`, `certify` and `reduce` on. The second is wrong."""

import onnx


def _bypass(model: onnx.ModelProto, op: str) -> onnx.ModelProto:
    """Remove each such node of the main graph, and give its users its input instead."""
    result = onnx.ModelProto()
    result.CopyFrom(model)
    graph = result.graph
    if any(attribute.HasField("g") for node in graph.node for attribute in node.attribute):
        return result  # A subgraph may use the value too.
    outputs = {port.name for port in graph.output}
    for node in [node for node in graph.node if node.op_type == op and node.output[0] not in outputs]:
        for user in graph.node:
            user.input[:] = [node.input[0] if name == node.output[0] else name for name in user.input]
        graph.node.remove(node)
    return result


def drop_identity(model: onnx.ModelProto) -> onnx.ModelProto:
    return _bypass(model, "Identity")


def drop_softmax(model: onnx.ModelProto) -> onnx.ModelProto:
    """Keeps the order of the scores, which is not enough."""
    return _bypass(model, "Softmax")
