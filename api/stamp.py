"""The sizes that a model was optimized for, as the model itself records them."""

import json
from dataclasses import replace

import onnx

from graphcert.graph.domain import Domain, input_symbols
from graphcert.graph.errors import ModelError
from graphcert.graph.ir import Model, Port
from graphcert.graph.types import TensorType

_KEY = "graphcert.dims"


def stamped_domain(model: Model) -> Domain:
    entries = {entry.key: entry.value for entry in onnx.ModelProto.FromString(model.source).metadata_props[:]}
    if _KEY not in entries:
        return Domain()
    symbols = {s.name for s in input_symbols(model.graph)}
    try:
        found = json.loads(entries[_KEY]).items()
        return Domain({name: (int(low), int(high)) for name, (low, high) in found if name in symbols})
    except (ValueError, TypeError, AttributeError):
        raise ModelError(f"the model's metadata {_KEY!r} is damaged") from None


def stamped(model: Model, domain: Domain) -> Model:
    """A dim of one size becomes that size in the inputs' types, and every bound goes into the metadata."""
    if not domain.dims:
        return model
    shell = onnx.ModelProto.FromString(model.source)
    entry = next((e for e in shell.metadata_props if e.key == _KEY), None) or shell.metadata_props.add(key=_KEY)
    entry.value = json.dumps(dict(sorted(domain.dims.items())))

    def fixed(port: Port) -> Port:
        info = onnx.ValueInfoProto.FromString(port.source)
        shape = port.type.shape if isinstance(port.type, TensorType) else None
        for declared, dim in zip(info.type.tensor_type.shape.dim, shape or ()):
            if isinstance(dim, int):
                declared.dim_value = dim
        return replace(port, source=info.SerializeToString())

    graph = replace(model.graph, inputs=tuple(map(fixed, model.graph.inputs)))
    return replace(model, graph=graph, source=shell.SerializeToString())
