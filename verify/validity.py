"""Whether a rewritten graph is still well formed."""

from collections.abc import Collection

import onnx

from graphcert.graph.ir import Graph, Node, Port
from graphcert.graph.types import TensorType
from graphcert.graph.write import fill_node, value_info

_CONTAINER_OPS = frozenset({"SequenceEmpty", "Optional", "OptionalGetElement"})


def invalid_node(graph: Graph, original: Graph) -> str | None:
    """What onnx's checker says of the first new node that it refuses, such as one that the opset lacks."""
    return next(filter(None, (node_problem(node) for node in graph.nodes if node not in original.nodes)), None)


def node_problem(node: Node) -> str | None:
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


def mistyped(graph: Graph, original: Graph) -> str | None:
    """What onnx's type inference has against `graph`, if it accepts `original`.

    To the interpreter and the prover an empty sequence has no element type, and an optional is what it holds. They
    cannot see such a value meet an op or an output of another type, which no runtime would load.
    """
    if _CONTAINER_OPS.isdisjoint(graph.kinds | original.kinds):
        return None
    problem = _type_problem(graph)
    return problem if problem and not _type_problem(original) else None


def _type_problem(graph: Graph) -> str | None:
    """Shapes are left out, since those in a file may be stale, and so are the numbers of the weights."""
    weights = (Port(name, TensorType(weight.array.dtype)) for name, weight in graph.constants.items())
    proto = onnx.GraphProto(input=map(value_info, (*graph.inputs, *weights)), output=map(value_info, graph.outputs))
    for node in graph.nodes:
        fill_node(proto.node.add(), node)
    _forget_shapes(proto)
    opsets = {node.domain: node.opset for node in graph.all_nodes()}
    model = onnx.helper.make_model(proto, opset_imports=[onnx.helper.make_opsetid(*pair) for pair in opsets.items()])
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        return " ".join(str(error).split())
    return None


def _forget_shapes(graph: onnx.GraphProto) -> None:
    graph.ClearField("value_info")
    for port in (*graph.input, *graph.output):
        stated = port.type
        while (kind := stated.WhichOneof("value")) in ("sequence_type", "optional_type"):
            stated = getattr(stated, kind).elem_type
        if stated.HasField("tensor_type"):
            stated.tensor_type.ClearField("shape")
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        _forget_shapes(attribute.g)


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
