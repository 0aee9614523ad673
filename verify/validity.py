"""Whether a rewritten graph is still well formed."""

from collections.abc import Collection

import onnx

from graphcert.graph.ir import Graph, Node, schema
from graphcert.graph.runtimes import is_onnxruntime_op
from graphcert.graph.write import fill_node


def invalid_node(graph: Graph, original: Graph) -> str | None:
    """What onnx's checker says of the first new node that it refuses, such as one that the opset lacks.

    It is not asked about the ops that onnxruntime adds to the default domain.
    """
    new = (node for node in graph.nodes if node not in original.nodes)
    standard = (node for node in new if schema(node.op, node.opset) or not is_onnxruntime_op(node.op, node.opset))
    return next(filter(None, map(node_problem, standard)), None)


def node_problem(node: Node) -> str | None:
    """What onnx's checker says against the node. Control flow and ops of other domains are not checked."""
    if node.subgraphs or node.domain:
        return None
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {"": node.opset}
    try:
        onnx.checker.check_node(fill_node(onnx.NodeProto(), node), context)
    except onnx.checker.ValidationError as error:
        return " ".join(str(error).split())
    return None


def broken_wiring(graph: Graph, outer: Collection[str] = ()) -> str | None:
    """A value that is used before it is defined, or defined twice."""
    defined = {*outer, *(port.name for port in graph.inputs)}
    for name in graph.constants:
        if name in defined:
            return f"{name!r} is defined twice"
    defined.update(graph.constants)
    for node in graph.nodes:
        for name in node.reads:
            if name not in defined:
                return f"{name!r} is used before it is defined"
        for body in node.subgraphs:
            if problem := broken_wiring(body, defined):
                return problem
        for name in filter(None, node.outputs):
            if name in defined:
                return f"{name!r} is defined twice"
            defined.add(name)
    return next((f"nothing computes the output {p.name!r}" for p in graph.outputs if p.name not in defined), None)
