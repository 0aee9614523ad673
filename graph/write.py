"""The IR to ONNX protos and files."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np
import onnx
import onnx.printer

from graphcert.graph import dtypes, wire
from graphcert.graph.errors import InputError, ModelError
from graphcert.graph.files import replacing, reserving
from graphcert.graph.formats import is_text, parse_text
from graphcert.graph.ir import PLUGIN, Graph, Model, Names, Node, Port, Weight, schema
from graphcert.graph.suffixes import ONNX, check_output_suffix
from graphcert.graph.types import TensorType

WeightWriter: TypeAlias = Callable[[Weight], onnx.TensorProto]

_PROTO_BYTES = 2**31 - 2**26  # Protobuf's limit, less room for the nodes.
_INLINE_BYTES = 1024
_ALIGNMENT = 4096


def _inline(weight: Weight) -> onnx.TensorProto:
    return onnx.numpy_helper.from_array(weight.array)


def to_proto(model: Model) -> onnx.ModelProto:
    if not _fits_proto(model):
        raise InputError("the model has over 2 GB of weights, too much for a ModelProto or text; use an .onnx file")
    return _filled(model, _inline)


def proto_sha256(model: Model) -> str:
    """Of `to_proto`'s result. Where that would be too large, each weight's digest stands for its data."""
    store: WeightWriter = _inline if _fits_proto(model) else lambda weight: onnx.TensorProto(raw_data=weight.digest)
    return hashlib.sha256(_filled(model, store).SerializeToString(deterministic=True)).hexdigest()


@dataclass(frozen=True)
class Written:
    """`sha256` is of the file at `path`, and `size` includes its data file. `size_before` is what was read."""

    path: Path
    sha256: str
    size: int
    size_before: int | None
    data_files: tuple[Path, ...] = ()


def model_output(output: str | os.PathLike[str] | None) -> AbstractContextManager[None]:
    """Around the work that ends in `write_model`, so that a path which cannot take a model fails before it."""
    if output is None:
        return nullcontext()
    check_output_suffix(Path(output), ONNX)
    return reserving([Path(output)])


def write_model(model: Model, path: Path) -> Written:
    """Write atomically. Weights go to a second file if they came from one, or if they do not fit in a proto."""
    if is_text(path):
        return _write(model, path, [_text(model, path)])
    movable = [weight for weight in _weights(model.graph) if _is_movable(weight)]
    if not movable or (not model.data_files and _fits_proto(model)):
        return _write(model, path, _serialized(model))
    # Two files cannot be replaced in one step. Named after its content, this one never breaks an earlier model.
    digest = hashlib.sha256(b"".join(weight.digest for weight in movable)).hexdigest()
    data = path.with_name(f"{path.name}.{digest[:12]}.data")
    is_new = not os.path.lexists(data)
    store = _write_weights(movable, data, path)
    # A link to another folder is replaced: the model there would not find the data, which is beside the link.
    follow = os.path.dirname(os.path.realpath(path)) == os.path.realpath(path.parent)
    earlier = _identity(path)
    try:
        written = _write(model, path, [_filled(model, store).SerializeToString(deterministic=True)], follow)
    except BaseException:
        if is_new and _identity(path) == earlier:  # An interrupt may come when the model is already in place.
            data.unlink()
        raise
    return replace(written, size=written.size + data.stat().st_size, data_files=(data,))


def _identity(path: Path) -> int | None:
    return path.stat().st_ino if os.path.exists(path) else None


def _write(model: Model, path: Path, parts: list[wire.Piece], follow: bool = True) -> Written:
    digest = hashlib.sha256()
    with replacing(path, follow=follow) as file:
        for part in parts:
            file.write(part)
            digest.update(part)
    return Written(path, digest.hexdigest(), sum(map(len, parts)), model.size)


def _weights(graph: Graph) -> Iterator[Weight]:
    for inner in graph.graphs():
        yield from (*inner.constants.values(), *inner.defaults.values())
        for value in (value for node in inner.nodes for value in node.attrs.values()):
            yield from (item for item in (value if isinstance(value, tuple) else (value,)) if isinstance(item, Weight))


def _stored_bytes(weight: Weight) -> int:
    return weight.array.size * dtypes.stored_bits(weight.array.dtype) // 8


def _fits_proto(model: Model) -> bool:
    return sum(map(_stored_bytes, _weights(model.graph))) <= _PROTO_BYTES


def _is_movable(weight: Weight) -> bool:
    return _stored_bytes(weight) >= _INLINE_BYTES and not weight.array.dtype.hasobject


def _text(model: Model, path: Path) -> bytes:
    """onnx's printer leaves out what it has no syntax for, such as complex numbers, so the text is read back."""
    proto = to_proto(model)
    try:
        text = onnx.printer.to_text(proto)
        if onnx.printer.to_text(parse_text(text)) == text:
            return text.encode()
    except (ModelError, UnicodeDecodeError):
        pass
    raise InputError(f"cannot write {path}: ONNX text cannot hold all of this model; use the suffix .onnx")


def _serialized(model: Model) -> list[wire.Piece]:
    """The file in pieces. Protobuf needs three times the weights in memory to serialize them as one message."""
    rest = to_proto(replace(model, graph=replace(model.graph, constants={}))).graph
    graph: list[wire.Piece] = [rest.SerializeToString(deterministic=True)]
    for name, weight in model.graph.constants.items():
        graph += wire.field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, _serialized_weight(name, weight))
    return [_shell(model).SerializeToString(), *wire.field(onnx.ModelProto.GRAPH_FIELD_NUMBER, graph)]


def _serialized_weight(name: str, weight: Weight) -> list[wire.Piece]:
    if not _is_movable(weight):
        return [onnx.numpy_helper.from_array(weight.array, name).SerializeToString()]
    head = onnx.TensorProto(dims=weight.array.shape, data_type=dtypes.to_onnx(weight.array.dtype), name=name)
    return [head.SerializeToString(), *wire.field(head.RAW_DATA_FIELD_NUMBER, [_raw_data(weight)])]


def _raw_data(weight: Weight) -> wire.Piece:
    array = weight.array
    return _inline(weight).raw_data if dtypes.is_packed(array.dtype) else array.reshape(-1).view(np.uint8).data


def _write_weights(weights: list[Weight], path: Path, beside: Path) -> WeightWriter:
    """Straight from their arrays, since one weight alone may be too large for a proto."""
    places: dict[Weight, list[tuple[str, object]]] = {}
    with replacing(path, like=beside, follow=False) as file:
        for weight in weights:
            data = _raw_data(weight)
            file.write(bytes(-file.tell() % _ALIGNMENT))
            places[weight] = [("location", path.name), ("offset", file.tell()), ("length", len(data))]
            file.write(data)

    def store(weight: Weight) -> onnx.TensorProto:
        if weight not in places:
            return _inline(weight)
        return onnx.TensorProto(
            data_type=dtypes.to_onnx(weight.array.dtype),
            dims=weight.array.shape,
            data_location=onnx.TensorProto.EXTERNAL,
            external_data=[onnx.StringStringEntryProto(key=key, value=str(value)) for key, value in places[weight]],
        )

    return store


def _shell(model: Model) -> onnx.ModelProto:
    """All but the graph. It also imports the domains that only new nodes are of."""
    proto: onnx.ModelProto = onnx.ModelProto.FromString(model.source)
    known = {"", PLUGIN, *(opset.domain for opset in proto.opset_import)}
    new = {node.domain: node.opset for node in model.graph.all_nodes() if node.domain not in known}
    proto.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in sorted(new.items()))
    return proto


def _filled(model: Model, store: WeightWriter) -> onnx.ModelProto:
    proto = _shell(model)
    _fill_graph(proto.graph, model.graph, store)
    return proto


def _fill_graph(proto: onnx.GraphProto, graph: Graph, store: WeightWriter) -> None:
    proto.MergeFromString(graph.source)
    proto.name = proto.name or "graph"
    taken, seen = Names({node.name for node in graph.nodes}), set()
    for node in graph.nodes:
        written = fill_node(proto.node.add(), node, store)
        if node.name and node.name in seen:  # onnxruntime refuses two nodes of one name.
            written.name = taken.fresh(node.name)
        seen.add(node.name)
    for name, weight in (*graph.defaults.items(), *graph.constants.items()):
        tensor = proto.initializer.add()
        tensor.CopyFrom(store(weight))
        tensor.name = name
    proto.input.extend(map(value_info, graph.inputs))
    proto.output.extend(map(value_info, graph.outputs))
    proto.value_info.extend(map(value_info, graph.annotations))


def fill_node(proto: onnx.NodeProto, node: Node, store: WeightWriter = _inline) -> onnx.NodeProto:
    proto.MergeFromString(node.source)
    empty = {a.name: a.type for a in proto.attribute}
    proto.ClearField("attribute")
    proto.op_type = node.op
    proto.input.extend(node.inputs)
    proto.output.extend(node.outputs)
    if node.name:
        proto.name = node.name
    if node.domain not in ("", PLUGIN):
        proto.domain = node.domain
    rules = schema(node.op, node.opset, node.domain)
    for name, value in node.attrs.items():
        if isinstance(value, Graph):
            _fill_graph(proto.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g, value, store)
        elif value == ():
            formal = rules.attributes.get(name) if rules else None
            proto.attribute.add(name=name, type=cast(Any, formal.type).value if formal else empty[name])
        else:
            proto.attribute.append(onnx.helper.make_attribute(name, _attribute(value, store)))
    return proto


def _attribute(value: Any, store: WeightWriter) -> Any:
    if isinstance(value, tuple):
        return [_attribute(item, store) for item in value]
    if isinstance(value, Weight):
        return store(value)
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
