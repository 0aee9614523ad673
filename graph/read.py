"""ONNX files and protos to the IR."""

import heapq
import math
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
import onnx
import onnx.inliner
import onnx.parser
from google.protobuf.message import DecodeError
from onnx.external_data_helper import ExternalDataInfo, load_external_data_for_tensor, uses_external_data

from graphcert.graph import dims, dtypes, wire
from graphcert.graph.dims import symbol
from graphcert.graph.errors import ModelError
from graphcert.graph.ir import CLONE_MARK, Graph, Model, Names, Node, Port, Weight, plain_attribute, schema
from graphcert.graph.limits import MAX_ELEMENTS, MAX_NESTING
from graphcert.graph.types import UNKNOWN, TensorType, dims_of

Source: TypeAlias = str | os.PathLike[str] | onnx.ModelProto
Proto = TypeVar("Proto", onnx.ModelProto, onnx.GraphProto, onnx.NodeProto, onnx.AttributeProto)

TEXT_SUFFIXES = (".onnxtxt", ".onnxtext", ".txt")
_NEWEST_OPSET = onnx.defs.onnx_opset_version()
_NODE_FIELDS = ("op_type", "input", "output", "name", "domain", "attribute")
_MAPPED_BYTES = 1 << 16
_DRAWING = ("Random", "Bernoulli", "Multinomial", "Dropout")
_ONNXRUNTIME_OPS = ("LayerNormalization", "SimplifiedLayerNormalization")
"""onnxruntime writes these in the default domain, also at opsets where the standard lacks them."""


def read_model(source: Source) -> Model:
    """Read a model. Local functions are inlined, and nodes are put in an order that they can run in."""
    if isinstance(source, onnx.ModelProto):
        return _from_proto(source, {}, None)
    path = Path(source)
    try:
        return _from_proto(*_parse(path), path.parent)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None


def parse_text(text: str) -> onnx.ModelProto:
    try:
        return onnx.parser.parse_model(text)
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError) as error:
        detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise ModelError(f"not valid ONNX text: {' '.join(detail.split())[:300]}") from None


def _parse(path: Path) -> tuple[onnx.ModelProto, Mapping[int, bytes]]:
    try:
        with path.open("rb") as file:
            if not file.peek():
                raise ModelError("the file is empty")
            if file.peek().startswith(b"version https://git-lfs"):
                raise ModelError("this is a Git LFS pointer, not the model; run `git lfs pull`")
            if path.suffix.lower() in TEXT_SUFFIXES:
                return parse_text(file.read().decode("utf-8-sig")), {}
            return wire.parse_model(file)
    except UnicodeDecodeError:
        raise ModelError("ONNX text must be UTF-8") from None
    except DecodeError:
        raise ModelError("not an ONNX model, or truncated (ONNX text needs the suffix .onnxtxt)") from None


def _from_proto(proto: onnx.ModelProto, raw: Mapping[int, bytes], folder: Path | None) -> Model:
    if not proto.HasField("graph") or not proto.graph.output:
        raise ModelError("the model has no graph with outputs")
    if not proto.opset_import:
        raise ModelError("the model imports no opset; the file may be truncated")
    try:
        if proto.functions:
            proto = onnx.inliner.inline_local_functions(proto, convert_version=True)
        reader = _Reader(proto, raw, folder)
        graph = reader.graph(proto.graph, {}, 0)
    except (onnx.checker.ValidationError, ValueError, TypeError, RuntimeError) as error:
        raise ModelError(f"not valid ONNX: {' '.join(str(error).split())[:300]}") from None
    _check_names(graph)
    shell = _without(proto, "graph")
    shell.ir_version = max(shell.ir_version, 4)  # Version 3 cannot hold a constant that is not an input.
    opset = reader.opsets.get("", _NEWEST_OPSET)
    return Model(graph, opset, shell.SerializeToString(), tuple(reader.data_files))


def _check_names(graph: Graph) -> None:
    """Analysis calls a value's unknown dims and elements after it, and a random op's draws go by its output's name."""
    for found in dims.symbols(*(dim for port in graph.inputs for dim in dims_of(port.type))):
        match = re.fullmatch(r"(.*)#(axis|dim)?\d+", found.name, re.DOTALL)
        if match and any(match[1] in inner.defined for inner in graph.graphs()):
            raise ModelError(f"the dim name {found.name!r} is taken for a part of the value {match[1]!r}; rename it")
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
    def __init__(self, model: onnx.ModelProto, raw: Mapping[int, bytes], folder: Path | None) -> None:
        self.raw = raw
        self.folder = folder
        self.opsets = {("" if o.domain == "ai.onnx" else o.domain): o.version for o in model.opset_import[:]}
        self.has_defaults = model.ir_version >= 4  # Before that, every initializer had to be listed as an input.
        self.data_files: dict[Path, None] = {}
        self.maps: dict[Path, dtypes.Array] = {}
        self.names = Names(set())
        self.context = onnx.checker.C.CheckerContext()
        self.context.ir_version = onnx.IR_VERSION
        self.context.opset_imports = self.opsets

    def graph(self, proto: onnx.GraphProto, outer: Mapping[str, str], depth: int) -> Graph:
        if depth > MAX_NESTING:
            raise ModelError(f"subgraphs nest more than {MAX_NESTING} deep")
        # Slices, since protobuf's own containers are slow to iterate over.
        nodes, outputs = proto.node[:], proto.output[:]
        raw = {} if depth else self.raw
        weights = {t.name: self.weight(t, raw.get(i)) for i, t in enumerate(proto.initializer[:])}
        weights |= {sparse.values.name: self.sparse_weight(sparse) for sparse in proto.sparse_initializer[:]}
        inputs = [info for info in proto.input[:] if self.has_defaults or info.name not in weights]
        listed = {info.name for info in inputs}
        results = [name for node in nodes for name in node.output[:] if name]
        scope = self.scope([*(info.name for info in inputs), *(n for n in weights if n not in listed), *results], outer)
        for info in outputs:
            if not info.name or info.name not in scope:
                raise ModelError(f"nothing computes the output {info.name!r}")
        fields = "node", "initializer", "sparse_initializer", "input", "output", "value_info"
        return Graph(
            tuple(_port(info, scope[info.name]) for info in inputs),
            tuple(_port(info, scope[info.name]) for info in outputs),
            _in_order([self.node(node, scope, depth) for node in nodes]),
            {scope[name]: weight for name, weight in weights.items() if name not in listed},
            {scope[name]: weight for name, weight in weights.items() if name in listed},
            tuple(Port(scope[i.name], UNKNOWN, i.SerializeToString()) for i in proto.value_info[:] if i.name in scope),
            _without(proto, *fields).SerializeToString(),
        )

    def scope(self, defined: Iterable[str], outer: Mapping[str, str]) -> Mapping[str, str]:
        """Each visible name's name in the IR. They differ only where a subgraph reuses a name."""
        own: dict[str, str] = {}
        for name in defined:
            if name in own:
                raise ModelError(f"the value {name!r} is defined twice")
            if not isinstance(name, str):
                raise ModelError(f"the name {name!r} is not UTF-8")
            own[name] = self.names.fresh(name)
        return {**outer, **own, "": ""}

    def node(self, proto: onnx.NodeProto, scope: Mapping[str, str], depth: int) -> Node:
        op, domain, reads, attributes = proto.op_type, proto.domain, proto.input[:], proto.attribute[:]
        domain = "" if domain == "ai.onnx" else domain
        if domain not in self.opsets:
            raise ModelError(f"the op {op!r} is in the domain {domain!r}, which the model does not import")
        for name in reads:
            if name not in scope:
                raise ModelError(f"nothing computes {name!r}, an input of {proto.name or op!r}")
        attrs, empty, external = {}, [], False
        for a in attributes:
            attrs[a.name] = value = self.attribute(onnx.helper.get_attribute_value(a), scope, depth)
            empty += [a] if value == () else []
            external |= isinstance(value, Weight) and uses_external_data(a.t)
        inputs, outputs = tuple(map(scope.__getitem__, reads)), tuple(map(scope.__getitem__, proto.output[:]))
        rest = {field.name: value for field, value in proto.ListFields() if field.name not in _NODE_FIELDS}
        source = onnx.NodeProto(attribute=empty, **rest).SerializeToString() if rest or empty else b""
        node = Node(op, inputs, outputs, self.opsets[domain], attrs, proto.name, domain, source)
        # onnx's checker cannot see the scope around a subgraph, or the folder of external data.
        if not domain and node.op in _ONNXRUNTIME_OPS and schema(node.op, node.opset) is None:
            return node
        if not domain and not node.subgraphs and not external and node.opset <= _NEWEST_OPSET:
            onnx.checker.check_node(_without(proto, "domain") if proto.domain else proto, self.context)
            return node
        rules = None if domain else schema(node.op, node.opset, "")
        if rules and (len(inputs) < rules.min_input or len(outputs) < rules.min_output):
            raise ModelError(f"{node.kind} {node.label!r} has too few inputs or outputs")
        if rules and node.subgraphs and node.opset <= _NEWEST_OPSET:
            _check_attributes(proto, rules)
        return node

    def attribute(self, value: Any, scope: Mapping[str, str], depth: int) -> Any:
        if isinstance(value, list):
            return tuple(self.attribute(item, scope, depth) for item in value)
        if isinstance(value, onnx.GraphProto):
            return self.graph(value, scope, depth + 1)
        if isinstance(value, onnx.TensorProto):
            return self.weight(value)
        return plain_attribute(value)

    def weight(self, tensor: onnx.TensorProto, raw: bytes | None = None) -> Weight:
        """`raw` is its data, if that was read apart."""
        dtype, shape = dtypes.from_onnx(tensor.data_type), tensor.dims[:]
        if min(shape, default=0) < 0:
            raise ModelError(f"the tensor {tensor.name!r} has a negative dim")
        try:
            if uses_external_data(tensor):
                return Weight(self.external(tensor))
            if raw is not None and len(raw) == math.prod(shape) * dtype.itemsize:
                return Weight(np.frombuffer(raw, dtype).reshape(shape))
            if raw is not None:  # Several elements share a byte, or it is damaged.
                tensor.raw_data = raw
            return Weight(onnx.numpy_helper.to_array(tensor))
        except ValueError as error:
            raise ModelError(f"the data of tensor {tensor.name!r} is damaged: {error}") from None

    def external(self, tensor: onnx.TensorProto) -> dtypes.Array:
        info = ExternalDataInfo(tensor)
        if self.folder is None:
            raise ModelError(f"the data of {tensor.name!r} is in {info.location!r}; pass the model's path, not a proto")
        # Where the link is decides, not where it leads: model caches link each file to a shared store.
        if os.path.isabs(info.location) or os.path.normpath(info.location).split(os.sep)[0] == os.pardir:
            raise ModelError(f"the external data {info.location!r} is outside the model's folder")
        path = self.folder / info.location
        if not path.is_file():
            raise ModelError(f"the external data file {path} is missing")
        self.data_files[path] = None
        dtype, start = dtypes.from_onnx(tensor.data_type), info.offset or 0
        size = math.prod(tensor.dims) * dtype.itemsize
        if start + (info.length or 0) > path.stat().st_size:
            raise ModelError(f"the external data file {path} is truncated")
        if size >= _MAPPED_BYTES and info.length == size and start % dtype.itemsize == 0:
            if path not in self.maps:
                self.maps[path] = np.memmap(path, mode="r")
            return self.maps[path][start : start + size].view(dtype).reshape(tuple(tensor.dims))
        loaded = onnx.TensorProto()
        loaded.CopyFrom(tensor)
        next(entry for entry in loaded.external_data if entry.key == "location").value = path.resolve().name
        load_external_data_for_tensor(loaded, str(path.resolve().parent))
        return onnx.numpy_helper.to_array(loaded)

    def sparse_weight(self, sparse: onnx.SparseTensorProto) -> Weight:
        if math.prod(sparse.dims) > MAX_ELEMENTS:
            raise ModelError(f"the sparse tensor {sparse.values.name!r} has over {MAX_ELEMENTS:,} elements")
        onnx.checker.check_sparse_tensor(sparse)
        values, indices = self.weight(sparse.values).array, self.weight(sparse.indices).array
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        dense.reshape(-1)[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = (
            values
        )
        return Weight(dense)


def _check_attributes(node: onnx.NodeProto, rules: onnx.defs.OpSchema) -> None:
    given = {attribute.name: attribute.type for attribute in node.attribute}
    for name in given.keys() | {name for name, formal in rules.attributes.items() if formal.required}:
        if name not in rules.attributes or given.get(name) != cast(Any, rules.attributes[name].type).value:
            raise ModelError(f"the attribute {name!r} of {node.op_type} is unknown, missing or of the wrong type")


def _port(info: onnx.ValueInfoProto, name: str) -> Port:
    tensor, shape = info.type.tensor_type, []
    if not tensor.elem_type:
        return Port(name, UNKNOWN, info.SerializeToString())
    for axis, dim in enumerate(tensor.shape.dim[:]):
        named = f"{name}[{axis}]" if dim.dim_param in ("", "?", "-1") else dim.dim_param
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
        raise ModelError(f"the graph has a cycle, at or before the node {stuck.label!r}")
    return tuple(order)
