"""The sizes that a model was optimized for, as the model itself records them."""

import json
from collections.abc import Collection
from dataclasses import replace

import onnx

from graphcert.graph.domain import Domain, InputAxis, axis_name, dim_names, symbolic_axes
from graphcert.graph.errors import ModelError
from graphcert.graph.ir import Model, Port
from graphcert.graph.types import TensorType

_KEY = "graphcert.dims"


def recorded_dims(model: Model) -> dict[str, tuple[int, int]]:
    """The bounds as they stand in the file, with those of dims that have become numbers."""
    entries = {entry.key: entry.value for entry in onnx.ModelProto.FromString(model.source).metadata_props[:]}
    try:
        return {name: (int(low), int(high)) for name, (low, high) in json.loads(entries.get(_KEY, "{}")).items()}
    except (ValueError, TypeError, AttributeError):
        raise ModelError(f"the model's metadata {_KEY!r} is damaged") from None


def stamped_domain(model: Model) -> Domain:
    if not (recorded := recorded_dims(model)):
        return Domain()
    # An axis that was untied when the bounds were recorded goes by its position.
    symbols = {axis_name(axis): [s.name] for axis, s in symbolic_axes(model.graph).items()} | dim_names(model.graph)
    return Domain({symbol: ends for name, ends in recorded.items() for symbol in symbols.get(name, ())})


def without_fixed(model: Model) -> Model:
    """Without the record of dims that have become numbers, so that their names are free to be used again."""
    shell = onnx.ModelProto.FromString(model.source)
    bounds = stamped_domain(model).dims
    others = [entry for entry in shell.metadata_props[:] if entry.key != _KEY]
    del shell.metadata_props[:]
    shell.metadata_props.extend(others)
    if bounds:
        shell.metadata_props.add(key=_KEY, value=json.dumps(dict(sorted(bounds.items()))))
    return replace(model, source=shell.SerializeToString())


def stamped(model: Model, domain: Domain, loose: Collection[InputAxis]) -> Model:
    """A dim of one size becomes that size in the inputs' types, but at the `loose` axes. Every bound is recorded."""
    if not domain.dims:
        return model
    shell = onnx.ModelProto.FromString(model.source)
    entry = next((e for e in shell.metadata_props if e.key == _KEY), None) or shell.metadata_props.add(key=_KEY)
    entry.value = json.dumps(dict(sorted(domain.dims.items())))

    def fixed(port: Port) -> Port:
        info = onnx.ValueInfoProto.FromString(port.source)
        shape = port.type.shape if isinstance(port.type, TensorType) else None
        for position, (declared, dim) in enumerate(zip(info.type.tensor_type.shape.dim, shape or ())):
            if isinstance(dim, int) and (port.name, position) not in loose:
                declared.dim_value = dim
        return replace(port, source=info.SerializeToString())

    graph = replace(model.graph, inputs=tuple(map(fixed, model.graph.inputs)))
    return replace(model, graph=graph, source=shell.SerializeToString())
