"""A model with some of its inputs as constants: what `--set` and `--freeze` ask for."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from graphcert.arguments import by_input
from graphcert.graph import dims, dtypes
from graphcert.graph.domain import Domain, symbolic_axes
from graphcert.graph.dtypes import BOOL, INT64, STRING, Array, DType
from graphcert.graph.errors import InputError
from graphcert.graph.ir import Graph, Model, Names, Node, Port, Weight
from graphcert.graph.samples import read_inputs
from graphcert.graph.types import tensor_type

Settings: TypeAlias = Mapping[str, Any]
"""By input or glob: a number, a bool, text, a nested list or an array, or the `Path` of a file that holds the array."""

_FIRST_OPSET_WITH_EXPAND = 8


def set_values(graph: Graph, given: Settings | None) -> dict[str, Array]:
    """The values by input, each in its input's type. One of rank 0 stands for all of the input's elements."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"set takes a value for each input, as in {{'rate': 16000}}, not {given!r}")
    ports, values = {port.name: port for port in graph.inputs}, {}
    for name, value in by_input(graph, given).items():
        if name not in ports:
            raise InputError(f"the model has no input {name!r}; it has {', '.join(map(repr, ports)) or 'none'}")
        type_ = tensor_type(ports[name].type)
        if type_.dtype is None:
            raise InputError(f"the input {name!r} cannot be set: it is no tensor of a known type")
        array = _in_type(name, _read(ports[name], value) if isinstance(value, os.PathLike) else value, type_.dtype)
        if array.ndim and type_.shape is not None:
            fits = (dim == size or not isinstance(dim, int) for dim, size in zip(type_.shape, array.shape))
            if array.ndim != len(type_.shape) or not all(fits):
                raise InputError(f"the value for {name!r} has the shape {list(array.shape)}, but the input is {type_}")
        values[name] = array
    return values


def _read(port: Port, path: os.PathLike[str]) -> Any:
    arrays = read_inputs(Path(path), Graph((port,), (), ()))
    if port.name not in arrays:
        raise InputError(f"{os.fspath(path)} has no array {port.name!r}")
    return arrays[port.name]


def _in_type(name: str, value: Any, dtype: DType) -> Array:
    """A float is rounded to the input's type. Any other value must be one that the type holds."""
    try:
        if dtype == STRING:
            texts = np.array(value, STRING)
            if all(isinstance(text, str) for text in texts.flat):
                return texts
        else:
            given = np.array(value)
            if given.dtype.kind in "UO":
                given = np.array([_number(x) for x in np.array(value, STRING).flat]).reshape(given.shape)
            if dtype == np.uint64 and given.dtype.kind == "f":  # NumPy makes floats of small and huge integers.
                given = np.array(value, dtype) if all(type(x) is int for x in np.array(value, object).flat) else given
            with np.errstate(all="ignore"):
                array = given.astype(dtype)
            is_float = dtypes.is_float(dtype) and given.dtype.kind != "c"
            kept = np.isfinite(array) == np.isfinite(given) if is_float else array.astype(given.dtype) == given
            if kept.all() and (is_float or dtype == BOOL or ((array < 0) == (given < 0)).all()):
                return array
    except (ValueError, TypeError, OverflowError):
        pass
    raise InputError(f"the input {name!r} is {dtype}, and cannot be set to {str(value)[:80]!r}")


def _number(value: object) -> object:
    """Text is read as a number, as it comes from the command line or stands for an infinity in JSON."""
    if not isinstance(value, str):
        return value
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    try:
        return int(value)
    except ValueError:
        return float(value)


def with_constants(model: Model, values: Mapping[str, Array], *, freeze: bool) -> Model:
    """With those of these inputs that it has as constants. With `freeze`, so are all others that have a default."""
    graph = model.graph
    constants = dict(graph.defaults) if freeze else {}
    rest = replace(graph, inputs=tuple(p for p in graph.inputs if p.name not in values and p.name not in constants))
    if rest.inputs == graph.inputs:
        return model
    names, nodes = Names.of(graph), list[Node]()
    for port in (port for port in graph.inputs if port.name in values):
        array, shape = values[port.name], tensor_type(port.type).shape or ()
        constants.pop(port.name, None)
        if array.ndim or (sizes := dims.static(shape)) is not None:
            constants[port.name] = Weight(array if array.ndim else np.full(sizes or (), array, array.dtype))
        else:
            filled = _filled(port, array, rest, names, model.opset)
            nodes, constants = [*nodes, *filled.nodes], {**constants, **filled.constants}
    defaults = {port.name: graph.defaults[port.name] for port in rest.inputs if port.name in graph.defaults}
    fixed = replace(rest, nodes=(*nodes, *graph.nodes), constants={**graph.constants, **constants}, defaults=defaults)
    return replace(model, graph=fixed)


def _filled(port: Port, element: Array, rest: Graph, names: Names, opset: int) -> Graph:
    """The nodes that give an input of symbolic shape, full of one element. They read its sizes off the `rest`.

    An input that has a default tells nothing, since the default keeps its size whatever the others have.
    """
    axes = {s.name: axis for axis, s in reversed(symbolic_axes(rest).items()) if axis[0] not in rest.defaults}
    constants, nodes = dict[str, Weight](), list[Node]()

    def constant(array: Array) -> str:
        constants[name := names.fresh(f"{port.name}_constant")] = Weight(array)
        return name

    def build(op: str, *operands: str, **attrs: int) -> str:
        nodes.append(Node(op, operands, (name := names.fresh(f"{port.name}_{op}"),), opset, attrs))
        return name

    def size(dim: dims.Dim) -> str:
        if isinstance(dim, int):
            return constant(np.array([dim], INT64))
        if str(dim) not in axes or opset < _FIRST_OPSET_WITH_EXPAND:
            raise InputError(f"no other input gives the size {dim} of {port.name!r}; set it to an array, from FILE.npy")
        source, axis = axes[str(dim)]
        return build("Gather", build("Shape", source), size(axis))

    shape = build("Concat", *map(size, tensor_type(port.type).shape or ()), axis=0)
    nodes.append(Node("Expand", (constant(element), shape), (port.name,), opset))
    return Graph((), (), tuple(nodes), constants)


def check_sizes(original: Graph, fixed: Graph, domain: Domain) -> None:
    """A constant has one size. So if its input shared a dim with one that is left, the domain must fix that dim."""
    left = {symbol.name for symbol in symbolic_axes(fixed).values()}
    for (name, axis), symbol in symbolic_axes(original).items():
        if name in fixed.constants and symbol.name in left and axis < fixed.constants[name].array.ndim:
            size = fixed.constants[name].array.shape[axis]
            if domain.sizes(symbol.name) != (size, size):
                shared = f"{symbol.name}={size}"
                raise InputError(f"as a constant, {name!r} has {shared}, and so must other inputs; pass --dim {shared}")
