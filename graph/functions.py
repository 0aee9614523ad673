"""Inlining a model's local functions.

onnx's inliner ignores the defaults of a function's attributes, forgets the domains that only a function imports, and
knows no limit on size. So it is handed a model in which each call states all of its attributes.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import onnx
import onnx.inliner
import onnx.version_converter

from graphcert.graph.errors import InvalidModelError, ModelError
from graphcert.graph.ir import schema, standard_domain
from graphcert.graph.limits import MAX_CALL_DEPTH, MAX_INLINED_NODES
from graphcert.graph.runtimes import IMPLIED_OPSETS, is_onnxruntime_op

_NODE_BYTES = 4096
"""A node counts once more for each so many bytes, since every call copies a function's constants."""


class _Size(NamedTuple):
    """After inlining. `holes` are the places where a graph that the caller passes is copied to."""

    nodes: int
    holes: int


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    explicit = onnx.ModelProto()
    explicit.CopyFrom(model)
    del explicit.functions[:]
    _Calls(model.functions, explicit).complete(explicit.graph.node, (), ())
    try:
        result = onnx.inliner.inline_local_functions(explicit, convert_version=True)
    except (
        RuntimeError,
        IndexError,
        onnx.shape_inference.InferenceError,
        onnx.version_converter.ConvertError,
    ) as error:
        raise ModelError(f"a local function does not fit its call, or the model's opset: {error}") from None
    for left in result.functions:  # Its calls would look like an unknown op, whatever its body.
        raise ModelError(f"the local function {left.name!r} imports another version of a domain than the model does")
    return result


class _Calls:
    """Gives `model` a copy of each function for each set of attributes that it is called with."""

    def __init__(self, functions: Iterable[onnx.FunctionProto], model: onnx.ModelProto) -> None:
        self._model = model
        self._opsets = {standard_domain(imported.domain): imported.version for imported in model.opset_import}
        self._copies: dict[tuple[int, frozenset[str]], tuple[str, _Size]] = {}
        self._functions: dict[tuple[str, str, str], onnx.FunctionProto] = {}
        for function in functions:
            key = standard_domain(function.domain), function.name, function.overload
            if self._functions.setdefault(key, function) != function:
                raise InvalidModelError(f"the local function {function.name!r} is defined twice")
        self._functions = {key: function for key, function in self._functions.items() if not self._is_an_op(*key[:2])}

    def _is_an_op(self, domain: str, name: str) -> bool:
        """onnxruntime then runs its own kernel, whatever the function's body."""
        if domain.startswith("com.") and domain in IMPLIED_OPSETS:
            cause = "a runtime may run an op of that name in its place"
            raise ModelError(f"the local function {name!r} is in onnxruntime's domain {domain}, so {cause}; rename it")
        opset = self._opsets.get(domain, IMPLIED_OPSETS.get(domain, 0))
        return bool(schema(name, opset, domain)) or (not domain and is_onnxruntime_op(name, opset))

    def complete(self, nodes: Iterable[onnx.NodeProto], given: Collection[str], callers: tuple[int, ...]) -> _Size:
        """Add the defaults to each call among `nodes`, which belong to a function that is `given` those attributes."""
        total = holes = 0
        for node in nodes:
            for a in [a for a in node.attribute if a.ref_attr_name and a.ref_attr_name not in given and callers]:
                node.attribute.remove(a)
            function = self._functions.get((standard_domain(node.domain), node.op_type, node.overload))
            if function is not None:
                stated = {a.name for a in node.attribute}
                node.attribute.extend(a for a in function.attribute_proto if a.name not in stated)
            inner = self.complete((n for graph in _subgraphs(node) for n in graph.node), given, callers)
            passed = inner.holes + sum(bool(a.ref_attr_name) and a.type in (a.GRAPH, a.GRAPHS) for a in node.attribute)
            body = _Size(0, 1) if function is None else self._call(node, function, callers)
            copied = node.ByteSize() // _NODE_BYTES if callers else 0
            total += 1 + copied + body.nodes + inner.nodes * body.holes
            holes += passed * body.holes
            if max(total, holes) > MAX_INLINED_NODES:
                raise ModelError(f"its local functions expand to more than the limit of {MAX_INLINED_NODES:,} nodes")
        return _Size(total, holes)

    def _call(self, node: onnx.NodeProto, function: onnx.FunctionProto, callers: tuple[int, ...]) -> _Size:
        if id(function) in callers:
            raise InvalidModelError(f"the local function {function.name!r} calls itself")
        if len(callers) >= MAX_CALL_DEPTH:
            raise ModelError(f"local functions nest more than {MAX_CALL_DEPTH} deep")
        key = id(function), frozenset(a.name for a in node.attribute)
        if key not in self._copies:
            copy = self._model.functions.add()
            copy.CopyFrom(function)
            copy.overload = str(len(self._model.functions))
            self._share_imports(copy)
            self._copies[key] = copy.overload, self.complete(copy.node, key[1], (*callers, id(function)))
        node.overload, size = self._copies[key]
        return size

    def _share_imports(self, function: onnx.FunctionProto) -> None:
        """Two versions of a domain are as good as one if they define the function's ops alike."""
        for imported in function.opset_import:
            domain = standard_domain(imported.domain)
            if domain not in self._opsets:
                self._model.opset_import.append(imported)
            version = self._opsets.setdefault(domain, imported.version)
            ops = {node.op_type for node in _all_nodes(function.node) if standard_domain(node.domain) == domain}
            if all(_since(op, version, domain) == _since(op, imported.version, domain) for op in ops):
                imported.version = version


def _since(op: str, opset: int, domain: str) -> int | None:
    rules = schema(op, opset, domain)
    return rules.since_version if rules else None


def _subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        yield from _all_nodes(inner for graph in _subgraphs(node) for inner in graph.node)
