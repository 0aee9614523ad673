"""Cloning a graph for chosen sizes, behind Ifs that choose a clone by the inputs' shapes.

The clones start out identical. Shape analysis knows the size inside each branch, so the ordinary rules do the rest.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim, Symbol
from graphcert.graph.domain import input_symbols
from graphcert.graph.dtypes import INT64
from graphcert.graph.errors import InputError
from graphcert.graph.ir import CLONE_MARK, Graph, Names, Node, Port, Weight
from graphcert.graph.types import tensor_type
from graphcert.ops.dispatch import Branch, Dispatch, dispatch
from graphcert.ops.registry import schema_type

Cases = Mapping[str, Sequence[int]]


def specialized(graph: Graph, cases: Cases, opset: int) -> Graph:
    """Weights stay in the main graph, where all clones share them. Sizes that have a clone already are left alone."""
    existing, symbols = dispatch(graph), {s.name: s for s in input_symbols(graph)}
    wanted = {name: [n for n in sizes if not _has_clone(existing, symbols[name], n)] for name, sizes in cases.items()}
    wanted = {name: sizes for name, sizes in wanted.items() if sizes}
    if not wanted:
        return graph
    if opset < 11:
        raise InputError(f"specializing needs opset 11, where an If's branches may differ in shape; this is {opset}")
    passed_on = {port.name for port in graph.outputs} - graph.producers.keys()
    outputs = list(dict.fromkeys(port.name for port in graph.outputs if port.name not in passed_on))
    if not outputs:
        return graph
    allowed = onnx.defs.get_schema("If", opset).outputs[0].types
    for port in graph.outputs:
        if port.name in outputs and (type_ := _spelled(port.stated)) and type_ not in allowed:
            raise InputError(
                f"cannot specialize: an If of opset {opset} cannot give the output {port.name!r}, a {type_}"
            )
    fresh = Names.of(graph).fresh
    constants, prelude, measured = dict(graph.constants), [], {}

    def constant(stem: str, number: int) -> str:
        name = fresh(stem)
        constants[name] = Weight(np.array(number, INT64))
        return name

    for name in wanted:
        source, axis = _where_is(graph, name)
        shape, measured[name] = fresh(f"{source}_shape"), fresh(f"{name}_size")
        prelude.append(Node("Shape", (source,), (shape,), opset))
        prelude.append(Node("Gather", (shape, constant(f"{name}_axis", axis)), (measured[name],), opset))

    def tagged(name: str, tag: str) -> str:
        return fresh(f"{name}{CLONE_MARK}{tag}")

    def body(left: list[tuple[str, list[int]]], tag: str) -> Graph:
        """Tests the first size of the first dim that is left."""
        if not left:
            clone = Graph((), tuple(map(Port, outputs)), graph.nodes)
            return clone.renamed({name: tagged(name, tag) for inner in clone.graphs() for name in inner.defined})
        (name, (size, *others)), *rest = left
        then = body(rest, f"{tag},{name}={size}".lstrip(","))
        if not others and len(cases[name]) == symbols[name].high - symbols[name].low + 1:
            return then  # No other size is left.
        otherwise = body([(name, others), *rest] if others else rest, tag if others else f"{tag},{name}".lstrip(","))
        test = fresh(f"{name}_is_{size}")
        results = tuple(tagged(output, f"if,{tag}") for output in outputs)
        nodes = (
            Node("Equal", (measured[name], constant(f"size_{size}", size)), (test,), opset),
            Node("If", (test,), results, opset, {"then_branch": then, "else_branch": otherwise}),
        )
        return Graph((), tuple(map(Port, results)), nodes)

    top = body(list(wanted.items()), "")
    top = top.renamed({port.name: name for port, name in zip(top.outputs, outputs)})
    return replace(graph, nodes=(*prelude, *top.nodes), constants=constants)


def _spelled(type_: onnx.TypeProto) -> str | None:
    """As schemas spell it. None if the file does not say."""
    for field, word in (("sequence_type", "seq"), ("optional_type", "optional")):
        if type_.WhichOneof("value") == field:
            inner = _spelled(getattr(type_, field).elem_type)
            return inner and f"{word}({inner})"
    element = type_.tensor_type.elem_type
    return schema_type(dtypes.from_onnx(element)) if element else None


def _where_is(graph: Graph, name: str) -> tuple[str, int]:
    shapes = ((port.name, tensor_type(port.type).shape or ()) for port in graph.inputs)
    places = ((source, axis, dim) for source, shape in shapes for axis, dim in enumerate(shape))
    return next((source, axis) for source, axis, dim in places if name in [s.name for s in dims.symbols(dim)])


def _has_clone(choice: Dispatch, s: Symbol, size: int) -> bool:
    """Whether the choices set this size apart from its neighbours."""
    flags = _flags(choice, s)
    own, *near = (
        [dims.substitute(flag, {s.name: n}) for flag in flags]
        for n in (size, size - 1, size + 1)
        if s.low <= n <= s.high
    )
    return own not in near


def _flags(choice: Dispatch, s: Symbol) -> list[Dim]:
    if not isinstance(choice, Branch):
        return []
    own = [choice.flag] if dims.symbols(choice.flag) == (s,) else []
    return own + _flags(choice.then, s) + _flags(choice.otherwise, s)
