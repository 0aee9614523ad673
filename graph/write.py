"""The IR to ONNX protos and files."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias, cast

import onnx
import onnx.printer
from onnx.external_data_helper import set_external_data

from graphcert.graph import dtypes
from graphcert.graph.files import replacing
from graphcert.graph.ir import Graph, Model, Node, Port, Weight, schema
from graphcert.graph.read import TEXT_SUFFIXES
from graphcert.graph.types import TensorType

Store: TypeAlias = Callable[[onnx.TensorProto], None]

_PROTO_BYTES = 2**31 - 2**26  # Protobuf's limit, less room for the nodes.
_INLINE_BYTES = 1024
_ALIGNMENT = 4096


def to_proto(model: Model, store: Store = lambda tensor: None) -> onnx.ModelProto:
    """`store` may move each initializer's data elsewhere."""
    proto: onnx.ModelProto = onnx.ModelProto.FromString(model.source)
    _fill_graph(proto.graph, model.graph, store)
    return proto


def write_model(model: Model, path: Path) -> tuple[str, list[Path]]:
    """Write atomically, and return the SHA-256 of the file at `path`, and the data files that it names.

    Weights go to a second file if they came from one, or if they do not fit in a proto.
    """
    weights = [w for graph in model.graph.graphs() for w in (*graph.constants.values(), *graph.defaults.values())]
    data_files: list[Path] = []
    if path.suffix.lower() in TEXT_SUFFIXES:
        parts = [onnx.printer.to_text(to_proto(model)).encode()]
    elif _needs_data_file(model, weights):
        data_files.append(_data_path(path, weights))
        parts = [_write_weights(model, data_files[0]).SerializeToString(deterministic=True)]
    else:
        parts = _serialized(model)
    digest = hashlib.sha256()
    with replacing(path) as file:
        for part in parts:
            file.write(part)
            digest.update(part)
    return digest.hexdigest(), data_files


def _needs_data_file(model: Model, weights: list[Weight]) -> bool:
    if model.data_files:  # Four elements may share a byte, and strings always stay inline.
        return any(w.array.nbytes >= 4 * _INLINE_BYTES and not w.array.dtype.hasobject for w in weights)
    return sum(weight.array.nbytes for weight in weights) > _PROTO_BYTES


def _serialized(model: Model) -> list[bytes]:
    """The file in pieces. Protobuf needs three times the weights in memory to serialize them as one message."""
    graph = model.graph
    parts = [to_proto(replace(model, graph=replace(graph, constants={}))).graph.SerializeToString(deterministic=True)]
    for name, weight in graph.constants.items():  # A message that follows another adds to its lists.
        parts.append(
            onnx.GraphProto(initializer=[onnx.numpy_helper.from_array(weight.array, name)]).SerializeToString()
        )
    size = sum(map(len, parts))
    varint = [size >> shift & 0x7F | 0x80 * (size >> shift > 0x7F) for shift in range(0, size.bit_length(), 7)]
    return [model.source, bytes([onnx.ModelProto.GRAPH_FIELD_NUMBER << 3 | 2, *varint]), *parts]


def _data_path(path: Path, weights: list[Weight]) -> Path:
    """Two files cannot be replaced in one step. Named after its content, this one never breaks an earlier model."""
    return path.with_name(f"{path.name}.{hashlib.sha256(b''.join(w.digest for w in weights)).hexdigest()[:12]}.data")


def _write_weights(model: Model, path: Path) -> onnx.ModelProto:
    with replacing(path) as file:

        def store(tensor: onnx.TensorProto) -> None:
            data = tensor.raw_data
            if len(data) >= _INLINE_BYTES:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                set_external_data(tensor, path.name, file.tell(), len(data))
                file.write(data)
                tensor.ClearField("raw_data")

        return to_proto(model, store)


def _fill_graph(proto: onnx.GraphProto, graph: Graph, store: Store) -> None:
    proto.MergeFromString(graph.source)
    proto.name = proto.name or "graph"
    for node in graph.nodes:
        fill_node(proto.node.add(), node, store)
    for name, weight in (*graph.defaults.items(), *graph.constants.items()):
        tensor = onnx.numpy_helper.from_array(weight.array, name)
        store(tensor)
        proto.initializer.add().CopyFrom(tensor)
    proto.input.extend(map(value_info, graph.inputs))
    proto.output.extend(map(value_info, graph.outputs))
    proto.value_info.extend(map(value_info, graph.annotations))


def fill_node(proto: onnx.NodeProto, node: Node, store: Store = lambda tensor: None) -> onnx.NodeProto:
    proto.MergeFromString(node.source)
    empty = {a.name: a.type for a in proto.attribute}
    proto.ClearField("attribute")
    proto.op_type = node.op
    proto.input.extend(node.inputs)
    proto.output.extend(node.outputs)
    if node.name:
        proto.name = node.name
    if node.domain:
        proto.domain = node.domain
    found = schema(node.op, node.opset, node.domain)
    for name, value in node.attrs.items():
        if isinstance(value, Graph):
            _fill_graph(proto.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g, value, store)
        elif value == ():
            proto.attribute.add(name=name, type=cast(Any, found.attributes[name].type).value if found else empty[name])
        else:
            proto.attribute.append(onnx.helper.make_attribute(name, _attribute(value, store)))
    return proto


def _attribute(value: Any, store: Store) -> Any:
    if isinstance(value, tuple):
        return [_attribute(item, store) for item in value]
    if isinstance(value, Weight):
        return onnx.numpy_helper.from_array(value.array)
    if isinstance(value, Graph):
        proto = onnx.GraphProto()
        _fill_graph(proto, value, store)
        return proto
    return value.encode(errors="surrogateescape") if isinstance(value, str) else value


def value_info(port: Port) -> onnx.ValueInfoProto:
    proto: onnx.ValueInfoProto = onnx.ValueInfoProto.FromString(port.source)
    proto.name = port.name
    if not port.source and isinstance(port.type, TensorType) and port.type.dtype is not None:
        shape = None if port.type.shape is None else [d if isinstance(d, int) else str(d) for d in port.type.shape]
        proto.type.CopyFrom(onnx.helper.make_tensor_type_proto(dtypes.to_onnx(port.type.dtype), shape))
    return proto
