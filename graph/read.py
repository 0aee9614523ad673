"""ONNX protos to the IR."""

import heapq
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import onnx
from google.protobuf.message import DecodeError
from onnx.external_data_helper import uses_external_data

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import symbol
from graphcert.graph.domain import axis_name, is_placeholder
from graphcert.graph.errors import InvalidModelError, ModelError
from graphcert.graph.formats import parse_file
from graphcert.graph.functions import inlined
from graphcert.graph.ir import (
    CLONE_MARK,
    PLUGIN,
    Flaw,
    Graph,
    Model,
    Names,
    Node,
    Port,
    Weight,
    plain_attribute,
    schema,
    standard_domain,
)
from graphcert.graph.limits import MAX_NESTING
from graphcert.graph.runtimes import IMPLIED_OPSETS, is_onnxruntime_op, is_plugin
from graphcert.graph.tensors import TensorReader
from graphcert.graph.types import UNKNOWN, TensorType, dims_of

Source: TypeAlias = str | os.PathLike[str] | onnx.ModelProto
Proto = TypeVar("Proto", onnx.ModelProto, onnx.GraphProto, onnx.NodeProto, onnx.AttributeProto)

CONSTANT_OP = "Constant"
"""The op with which a file may state a weight among its nodes."""

_NEWEST_OPSET = onnx.defs.onnx_opset_version()
_NODE_FIELDS = ("op_type", "input", "output", "name", "domain", "attribute")
_DRAWING = ("Random", "Bernoulli", "Multinomial", "Dropout")


def read_model(source: Source) -> Model:
    """Read a model. Local functions are inlined, and nodes are put in an order that they can run in."""
    if isinstance(source, onnx.ModelProto):
        return _from_proto(source, {}, None)
    path = Path(source)
    try:
        model = _from_proto(*parse_file(path), path.parent)
        size = sum(file.stat().st_size for file in (path, *model.data_files))
        return replace(model, size=size if path.is_file() else None)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    except ModelError as error:
        raise type(error)(f"{path}: {error}") from None


def _from_proto(proto: onnx.ModelProto, raw: Mapping[int, memoryview], folder: Path | None) -> Model:
    if not proto.HasField("graph"):
        raise ModelError("the model has no graph with outputs")
    if not proto.graph.output:
        raise InvalidModelError("the model has no graph with outputs")
    if not proto.opset_import:
        raise InvalidModelError("the model imports no opset; the file may be truncated")
    try:
        if proto.functions:
            proto = inlined(proto)
        reader = _Reader(proto, raw, folder)
        graph = reader.graph(proto.graph, {}, frozenset(), 0)
        shell = _without(proto, "graph")
    except UnicodeDecodeError:
        raise ModelError("a name or a doc string is not UTF-8") from None
    except (onnx.checker.ValidationError, DecodeError, ValueError, TypeError, RuntimeError) as error:
        raise InvalidModelError(f"not valid ONNX: {' '.join(str(error).split())[:300]}") from None
    _check_names(graph)
    shell.ir_version = max(shell.ir_version, 4)  # Version 3 cannot hold a constant that is not an input.
    shell.opset_import.extend(onnx.helper.make_opsetid(name, reader.opsets[name]) for name in reader.implied)
    opset = reader.opsets.get("", IMPLIED_OPSETS[""])
    return Model(graph, opset, shell.SerializeToString(), tuple(reader.tensors.files), tuple(reader.mended))


def _check_names(graph: Graph) -> None:
    """Analysis calls a value's unknown dims and elements after it, and a random op's draws go by its output's name."""
    for named in dims.symbols(*(dim for port in graph.inputs for dim in dims_of(port.type))):
        match = re.fullmatch(r"(.*)#(axis|dim)?\d+", named.name, re.DOTALL)
        if match and any(match[1] in inner.defined for inner in graph.graphs()):
            raise ModelError(f"the dim name {named.name!r} is taken for a part of the value {match[1]!r}; rename it")
    for inner in graph.graphs():
        draws = set()
        for node in inner.nodes:
            if node.op.startswith(_DRAWING) and any(node.outputs[:1]):
                if node.stream in draws:
                    raise ModelError(
                        f"two random ops are named {node.stream!r} up to {CLONE_MARK!r}, which marks a copy; rename one"
                    )
                draws.add(node.stream)


def _without(proto: Proto, *fields: str) -> Proto:
    return type(proto)(**{field.name: value for field, value in proto.ListFields() if field.name not in fields})


class _Reader:
    """`implied` are the domains that nodes use and that the file does not import."""

    def __init__(self, model: onnx.ModelProto, raw: Mapping[int, memoryview], folder: Path | None) -> None:
        self.raw = raw
        self.tensors = TensorReader(folder)
        self.opsets = {standard_domain(o.domain): o.version for o in model.opset_import[:]}
        if not all(0 <= version < 1 << 31 for version in self.opsets.values()):
            raise InvalidModelError(f"these are not all versions of opsets: {self.opsets}")
        self.has_defaults = model.ir_version >= 4  # Before that, every initializer had to be listed as an input.
        self.names = Names(set())
        self.implied: list[str] = []
        self.mended: list[Flaw] = []
        if not model.HasField("ir_version"):
            self.mended.append(Flaw("stated IR version", "it has no IR version"))
        self.context = onnx.checker.C.CheckerContext()
        self.context.ir_version = onnx.IR_VERSION
        self.context.opset_imports = self.opsets

    def graph(self, proto: onnx.GraphProto, outer: Mapping[str, str], earlier: Set[str], depth: int) -> Graph:
        """`outer` has all names of the enclosing graphs, and `earlier` those that they define ahead of this one."""
        if depth > MAX_NESTING:
            raise ModelError(f"subgraphs nest more than {MAX_NESTING} deep")
        # Slices, since protobuf's own containers are slow to iterate over.
        nodes, outputs = proto.node[:], proto.output[:]
        weights = self.weights(proto, {} if depth else self.raw)
        inputs = [info for info in proto.input[:] if self.has_defaults or info.name not in weights]
        listed = {info.name for info in inputs}
        results = [name for node in nodes for name in node.output[:] if name]
        scope = self.scope([*(info.name for info in inputs), *(n for n in weights if n not in listed), *results], outer)
        for info in outputs:
            if not info.name or info.name not in scope:
                raise InvalidModelError(f"nothing computes the output {info.name!r}")
        for name in (name for name in results if name in earlier):
            self.mended.append(Flaw("one definition", f"a subgraph defines {name!r}, which is already defined outside"))
        names = Counter(node.name for node in nodes if node.name and node.op_type != CONSTANT_OP)
        self.mended += [Flaw("node names", f"two nodes are named {name!r}") for name in names if names[name] > 1]
        defined, read = {*earlier, *listed, *weights}, []
        for node in nodes:
            read.append(self.node(node, scope, defined, depth))
            defined.update(node.output[:])
        fields = "node", "initializer", "sparse_initializer", "input", "output", "value_info"
        return Graph(
            tuple(typed_port(info, scope[info.name]) for info in inputs),
            tuple(typed_port(info, scope[info.name]) for info in outputs),
            _in_order(read),
            {scope[name]: weight for name, weight in weights.items() if name not in listed},
            {scope[name]: weight for name, weight in weights.items() if name in listed},
            tuple(Port(scope[i.name], UNKNOWN, i.SerializeToString()) for i in proto.value_info[:] if i.name in scope),
            _without(proto, *fields).SerializeToString(),
        )

    def weights(self, proto: onnx.GraphProto, raw: Mapping[int, memoryview]) -> dict[str, Weight]:
        listed = [(t.name, self.tensors.weight(t, raw.get(i))) for i, t in enumerate(proto.initializer[:])]
        listed += [(sparse.values.name, Weight(self.tensors.sparse(sparse))) for sparse in proto.sparse_initializer[:]]
        weights: dict[str, Weight] = {}
        # Some exporters list a shared weight once for each use. onnxruntime takes the last, and skips a nameless one.
        for name, weight in (pair for pair in listed if pair[0]):
            if name in weights and weights[name].digest != weight.digest:
                self.mended.append(Flaw("one initializer", f"the initializer {name!r} has two different values"))
            weights[name] = weight
        return weights

    def scope(self, defined: Iterable[str], outer: Mapping[str, str]) -> Mapping[str, str]:
        """Each visible name's name in the IR. They differ only where a subgraph reuses a name."""
        own: dict[str, str] = {}
        for name in defined:
            if name in own:
                raise InvalidModelError(f"the value {name!r} is defined twice")
            if not name:
                raise InvalidModelError("an input has no name")
            own[name] = self.names.fresh(_text(name))
        return {**outer, **own, "": ""}

    def opset(self, domain: str) -> int:
        if domain not in self.opsets:
            self.opsets[domain] = IMPLIED_OPSETS.get(domain, 1)
            self.context.opset_imports = self.opsets
            self.implied.append(domain)
            if domain not in IMPLIED_OPSETS:
                self.mended.append(Flaw("imports", f"it uses the domain {domain!r}, and does not import it"))
        return int(self.opsets[domain])

    def node(self, proto: onnx.NodeProto, scope: Mapping[str, str], earlier: Set[str], depth: int) -> Node:
        op, label = _text(proto.op_type), _text(proto.name)
        reads, attributes = proto.input[:], proto.attribute[:]
        domain = _text(standard_domain(proto.domain))
        opset = self.opset(domain)
        if not op:
            raise InvalidModelError(f"the node {label!r} has no op")
        for name in reads:
            if name not in scope:
                raise InvalidModelError(f"nothing computes {name!r}, an input of {label or op!r}")
        attrs, empty, external = {}, [], False
        for a in attributes:
            attrs[_text(a.name)] = value = self.attribute(onnx.helper.get_attribute_value(a), scope, earlier, depth)
            if value is None or not a.name:
                raise InvalidModelError(f"an attribute of {label or op!r} has no name or no type")
            if value == ():
                empty.append(a)
            external |= isinstance(value, Weight) and uses_external_data(a.t)
        inputs = tuple(map(scope.__getitem__, reads))
        outputs = tuple(map(scope.__getitem__, proto.output[:]))
        rest = {field.name: value for field, value in proto.ListFields() if field.name not in _NODE_FIELDS}
        source = onnx.NodeProto(attribute=empty, **rest).SerializeToString() if rest or empty else b""
        node = Node(op, inputs, outputs, opset, attrs, label, domain, source)
        if len(attrs) < len(attributes):
            self.mended.append(Flaw("one attribute", f"the node {node.label!r} has an attribute twice"))
        return node if domain else self.checked(node, proto, external)

    def checked(self, node: Node, proto: onnx.NodeProto, external: bool) -> Node:
        """A node of the default domain is held to its op's schema, unless it is a plugin."""
        if node.kind == CONSTANT_OP and len(node.attrs) != 1:
            raise InvalidModelError(f"the Constant {node.label!r} must have one attribute")
        is_released = node.opset <= _NEWEST_OPSET
        if is_released and is_plugin(node):
            return replace(node, domain=PLUGIN)
        # onnx's checker cannot see the scope around a subgraph, or the folder of external data.
        if is_released and not (node.subgraphs or external or is_onnxruntime_op(node.op, node.opset)):
            onnx.checker.check_node(_without(proto, "domain") if proto.domain else proto, self.context)
        elif rules := schema(node.op, node.opset):
            _check_operands(node, rules)
            if is_released:
                _check_attributes(proto, rules)
        return node

    def attribute(self, value: Any, scope: Mapping[str, str], earlier: Set[str], depth: int) -> Any:
        if isinstance(value, list) and value and isinstance(value[0], int | float):  # A forest has millions.
            return tuple(value)
        if isinstance(value, list):
            return tuple(self.attribute(item, scope, earlier, depth) for item in value)
        if isinstance(value, onnx.GraphProto):
            return self.graph(value, scope, earlier, depth + 1)
        if isinstance(value, onnx.TensorProto):
            return Weight(self.tensors.dense(value))
        return plain_attribute(value)


def _text(name: str | bytes) -> str:
    """Protobuf gives bytes for a string that it cannot decode."""
    if isinstance(name, bytes):
        raise ModelError(f"the name {name!r} is not UTF-8")
    return name


def _check_operands(node: Node, rules: onnx.defs.OpSchema) -> None:
    if len(node.inputs) < rules.min_input or len(node.outputs) < rules.min_output:
        raise InvalidModelError(f"{node.kind} {node.label!r} has too few inputs or outputs")
    for slot, name in enumerate(node.inputs if rules.inputs else ()):
        formal = rules.inputs[min(slot, len(rules.inputs) - 1)]
        if not name and formal.option != onnx.defs.OpSchema.FormalParameterOption.Optional:
            raise InvalidModelError(f"{node.kind} {node.label!r} needs its input {formal.name}")


def _check_attributes(node: onnx.NodeProto, rules: onnx.defs.OpSchema) -> None:
    given = {attribute.name: attribute.type for attribute in node.attribute if not attribute.name.startswith("__")}
    for name in given.keys() | {name for name, formal in rules.attributes.items() if formal.required}:
        if name not in rules.attributes or given.get(name) != cast(Any, rules.attributes[name].type).value:
            problem = "is unknown, missing or of the wrong type"
            raise InvalidModelError(f"the attribute {name!r} of {node.op_type} {problem}")


def typed_port(info: onnx.ValueInfoProto, name: str) -> Port:
    tensor, shape = info.type.tensor_type, []
    if not tensor.elem_type:
        return Port(name, UNKNOWN, info.SerializeToString())
    for axis, dim in enumerate(tensor.shape.dim[:]):
        named = axis_name((name, axis)) if is_placeholder(_text(dim.dim_param)) else dim.dim_param
        shape.append(dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else symbol(named))
    type_ = TensorType(dtypes.from_onnx(tensor.elem_type), tuple(shape) if tensor.HasField("shape") else None)
    return Port(name, type_, info.SerializeToString())


def _in_order(nodes: list[Node]) -> tuple[Node, ...]:
    """A topological order that is the file's own wherever that is one."""
    producer = {name: i for i, node in enumerate(nodes) for name in node.outputs if name}
    if not [name for i, node in enumerate(nodes) for name in node.reads if producer.get(name, -1) >= i]:
        return tuple(nodes)
    waiting = [{producer[name] for name in node.reads if name in producer} for node in nodes]
    users: list[list[int]] = [[] for _ in nodes]
    for i, sources in enumerate(waiting):
        for source in sources:
            users[source].append(i)
    ready = [i for i, sources in enumerate(waiting) if not sources]
    order = []
    while ready:
        done = heapq.heappop(ready)
        order.append(nodes[done])
        for user in users[done]:
            waiting[user].remove(done)
            if not waiting[user]:
                heapq.heappush(ready, user)
    if len(order) < len(nodes):
        stuck = next(node for node, sources in zip(nodes, waiting) if sources)
        raise InvalidModelError(f"the graph has a cycle, at or before the node {stuck.label!r}")
    return tuple(order)
