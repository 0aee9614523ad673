"""Ops that the standard defines by a function of other ops. Its body is traced through our definitions of those."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial, reduce
from typing import Any

import onnx

from graphcert.graph import dtypes
from graphcert.graph.errors import ModelError, UnsupportedError
from graphcert.graph.ir import Graph, Node, schema
from graphcert.graph.read import read_model
from graphcert.graph.types import TensorType
from graphcert.graph.write import fill_node
from graphcert.ops import registry, scans
from graphcert.ops.repetition import swept
from graphcert.ops.tensor import Tensor, constant, inside, opaque
from graphcert.ops.tracing import is_symbolic, same, same_shape
from graphcert.ops.views import move_axis

_LOCAL = "graphcert.body"


def define_by_body(kind: str, check: Callable[..., None] | None = None) -> None:
    """Every version of the op, for every opset that has a body of its own.

    `check` takes the operands, and requires what the standard's text does and its body does not.
    """
    domain, _, name = kind.rpartition(".")
    for opset in range(1, registry.NEWEST_OPSET + 1):
        rules = schema(name, opset, domain)
        if rules and (opset == rules.since_version or (not domain and opset in _body_opsets(rules))):
            blank = Node(name, (), (), opset, {}, "", domain)
            registry.op(kind, opset, attributes=rules.attributes)(partial(_apply, blank, check))


def _body_opsets(rules: Any) -> list[int]:
    return list(rules.context_dependent_function_opset_versions)


def _apply(
    blank: Node, check: Callable[..., None] | None, *operands: Tensor | None, outputs: int, **attrs: Any
) -> list[Tensor]:
    if check:
        check(*operands)
    inputs = {f"in{i}": x for i, x in enumerate(operands) if x is not None}
    names = tuple("" if x is None else f"in{i}" for i, x in enumerate(operands))
    node = Node(blank.op, names, tuple(f"out{i}" for i in range(outputs)), blank.opset, attrs, "", blank.domain)
    if node.captures:
        raise UnsupportedError(f"{node.kind} is not implemented with a subgraph that uses values from outside")
    types = [None if x is None else TensorType(x.dtype, x.shape) for x in operands]
    return _traced(function_body(node, types, registry.NEWEST_OPSET), inputs)


def has_body(node: Node) -> bool:
    rules: Any = schema(node.op, node.opset, node.domain)
    return rules is not None and bool(rules.has_function or rules.has_context_dependent_function)


def function_body(node: Node, types: Sequence[TensorType | None], beside: int) -> Graph:
    """The standard's body for this node, on operands of these types. Its ports are called `in0`, `out0` and so on.

    The body of an op from another domain names no standard opset, and is read at that of its subgraphs, or `beside`.
    """
    inputs = tuple(name and f"in{i}" for i, name in enumerate(node.inputs))
    outputs = tuple(name and f"out{i}" for i, name in enumerate(node.outputs))
    call = fill_node(onnx.NodeProto(), Node(node.op, inputs, outputs, node.opset, node.attrs, "", node.domain))
    beside = next((inner.opset for graph in node.subgraphs for inner in graph.nodes), beside)
    return _body(call.SerializeToString(deterministic=True), node.opset, beside, tuple(map(_type_proto, types)))


def _type_proto(x: TensorType | None) -> bytes:
    if x is None or x.dtype is None:
        return b""
    shape = None if x.shape is None else [dim if isinstance(dim, int) else None for dim in x.shape]
    return bytes(onnx.helper.make_tensor_type_proto(dtypes.to_onnx(x.dtype), shape).SerializeToString())


@lru_cache(256)
def _body(call: bytes, opset: int, beside: int, types: tuple[bytes, ...]) -> Graph:
    """The body, made a model's local function, so that reading the model inlines it with the node's attributes."""
    node = onnx.NodeProto.FromString(call)
    rules: Any = schema(node.op_type, opset, node.domain)
    versions = rules and (_body_opsets(rules) or list(rules.function_opset_versions))
    if not versions:
        raise UnsupportedError(f"the standard gives {node.op_type} no body at opset {opset}")
    version = max((v for v in versions if v <= opset), default=versions[0])
    try:
        if rules.has_context_dependent_function:
            written = rules.get_context_dependent_function_with_opset_version(version, call, list(types))
        else:
            written = rules.get_function_with_opset_version(version)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError) as error:
        raise UnsupportedError(f"the standard gives {node.op_type} no body: {' '.join(str(error).split())}") from None
    if not written:
        raise UnsupportedError(f"the standard gives {node.op_type} no body for these operands and attributes")
    function = onnx.FunctionProto.FromString(written)
    function.domain = node.domain = _LOCAL
    given = {attribute.name for attribute in node.attribute}
    defaults = (a.default_value for name, a in rules.attributes.items() if name not in given)
    node.attribute.extend(default for default in defaults if default.type)
    inputs, outputs = ([onnx.ValueInfoProto(name=name) for name in side if name] for side in (node.input, node.output))
    if all(imported.domain for imported in function.opset_import):
        function.opset_import.append(onnx.helper.make_opsetid("", beside))
    imports = [*function.opset_import, onnx.helper.make_opsetid(_LOCAL, 1)]
    graph = onnx.helper.make_graph([node], node.op_type, inputs, outputs)
    try:
        return read_model(onnx.helper.make_model(graph, opset_imports=imports, functions=[function])).graph
    except ModelError as error:
        raise UnsupportedError(f"the standard's body of {node.op_type} cannot be read: {error}") from None


def _traced(graph: Graph, given: Mapping[str, Tensor]) -> list[Tensor]:
    env = {**given, **{name: constant(weight.array) for name, weight in graph.constants.items()}}
    for node in graph.nodes:
        if node.kind == "If":
            (flag,) = env[node.inputs[0]].ints()
            results = _traced(node.attrs["then_branch" if flag else "else_branch"], env)
        elif node.kind == "Scan":
            results = _unrolled(scans.layout(node), [env[name] for name in node.inputs], env)
        else:
            results = registry.inside_another(node, [env[name] if name else None for name in node.inputs])
            results = [x if x.known is not None else inside(x, f"{node.op} step") for x in results]
        env.update(zip(node.outputs, results))
    return [env[port.name] for port in graph.outputs]


def _unrolled(scan: scans.ScanLayout, operands: Sequence[Tensor], env: Mapping[str, Tensor]) -> list[Tensor]:
    """With symbolic dims, one step on unknown values gives the shapes."""
    if any(course != (0, False) for course in scan.inputs) or any(course.backward for course in scan.outputs):
        raise UnsupportedError("inside another op, only a forward Scan over the first axis is implemented")
    state, series = operands[: scan.states], operands[scan.states :]
    count = reduce(same, (x.shape[0] for x in series))

    def step(values: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = _traced(scan.body, {**env, **{port.name: x for port, x in zip(scan.body.inputs, values)}})
        for old, new in zip(state, results):
            same_shape(old.shape, new.shape)
        return results[: scan.states], results[scan.states :]

    if is_symbolic():
        state = [opaque(x.dtype, x.shape) for x in state]
        _, row = step([*state, *(opaque(x.dtype, x.shape[1:]) for x in series)])
        stacks = [opaque(y.dtype, (count, *y.shape)) for y in row]
    elif count == 0:
        raise UnsupportedError("inside another op, a Scan of no steps is not implemented")
    else:
        last, rows = swept(lambda old, slices: step([*old, *slices]), tuple(state), tuple(series))
        state, stacks = list(last), list(rows)
    return [*state, *(move_axis(y, 0, course.axis_in(y.rank)) for y, course in zip(stacks, scan.outputs))]
