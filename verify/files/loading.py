"""What onnxruntime has against a graph, found without onnxruntime.

Its loader gives each value a type, node by node, with onnx's inference, and merges that with what the file declares.
Another element type is an error. Another size or rank is not: it then keeps only what both agree on. But a declared
size that nothing contradicts is believed, and its own rewrites and its plan for memory rest on it. `Loader` takes the
same steps, and yields a `Flaw` wherever one of them goes wrong.

A type is held as a serialized TypeProto with no names on its dims, so that inferences can be looked up by it.
"""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TypeAlias

import onnx

from graphcert.graph import dims, dtypes
from graphcert.graph.domain import input_symbols, with_sizes
from graphcert.graph.errors import ModelError
from graphcert.graph.ir import PLUGIN, Flaw, Graph, Node, Port, Weight, schema
from graphcert.graph.runtimes import is_onnxruntime_op
from graphcert.graph.types import MAX_TRACKED, UNKNOWN, TensorType, Type, tensor_type
from graphcert.graph.write import fill_node, value_info
from graphcert.ops import kinds, refusals
from graphcert.ops.analysis import Analyzer, Inference, entry_types
from graphcert.ops.disputes import Use
from graphcert.ops.registry import is_implemented
from graphcert.verify import hashing
from graphcert.verify.files.declared_names import false_names
from graphcert.verify.files.interface import other_type

_Loaded: TypeAlias = bytes
_UNTYPED: _Loaded = b""
_Inferred: TypeAlias = tuple[_Loaded, ...] | str
"""The types of a node's outputs, or why it has none."""


class Loader:
    """Remembers each inference, so that a graph which is much like an earlier one costs little.

    A graph that is still being rewritten has `stale` declarations. Only the types of its outputs then count.
    """

    def __init__(self, analyzer: Analyzer, *, stale: bool = False) -> None:
        self.analyzer = analyzer
        self.stale = stale
        self.inferences: dict[Hashable, _Inferred] = {}

    def flaws(self, graph: Graph) -> Iterator[Flaw]:
        for port in graph.inputs:
            yield from _input_flaws(port, graph.defaults.get(port.name))
        load = _Load(graph, self)
        yield from load.flaws(graph, {})
        if not self.stale:
            yield from false_names(graph, load.analyzed, load.runs)


def _input_flaws(port: Port, default: Weight | None) -> Iterator[Flaw]:
    stated = tensor_type(port.type)
    if default is None:
        if not _without_names(value_info(port).type):
            yield Flaw("typed inputs", f"the input {port.name!r} has no type")
        return
    shape = default.array.shape if stated.shape is None else stated.shape
    sizes = zip(shape, default.array.shape)
    fits = len(shape) == default.array.ndim and all(dim == size for dim, size in sizes if isinstance(dim, int))
    if not fits or (stated.dtype is not None and stated.dtype != default.array.dtype):
        yield Flaw("defaults", f"the input {port.name!r} is {stated}, and its default is {default.type}")


class _Load:
    """One walk over a main graph and its subgraphs."""

    def __init__(self, main: Graph, loader: Loader) -> None:
        self._main = main
        self._analyzer = loader.analyzer
        self._stale = loader.stale
        self._inferences = loader.inferences
        self._types: dict[str, _Loaded] = {}
        self._is_misled = False
        """Whether it has believed a false shape, from which it may have inferred others."""

    def flaws(self, graph: Graph, outer_constants: Mapping[str, Weight]) -> Iterator[Flaw]:
        types = self._types
        declared = {port.name: _without_names(value_info(port).type) for port in graph.outputs}
        if self._stale:
            declared = {name: _without_shape(type_) for name, type_ in declared.items()}
        else:
            declared = {port.name: _without_names(port.stated) for port in graph.annotations} | declared
        for name in (name for name in graph.captures if name in declared):
            yield from _declaration_flaws(name, declared[name], types[name])
        own_constants = hashing.constants_of(graph)
        constants = {**outer_constants, **own_constants}
        types.update({port.name: _input_type(port, graph.defaults.get(port.name)) for port in graph.inputs})
        types.update({name: _weight_type(weight) for name, weight in own_constants.items()})
        for port in () if graph is self._main or self._stale else graph.inputs:
            yield from self._doubts(port.name)
        for node in graph.nodes:
            if kinds.is_constant(node) and node.outputs[0] in own_constants:
                continue  # It becomes an initializer, whatever is declared.
            yield from self._operand_flaws(node)
            if kinds.only_measures(node) and not self._stale and self._is_misled:
                yield from self._false_shape(node, node.inputs[0], "is measured, and taken for")
            for body in node.subgraphs:
                yield from self.flaws(body, constants)
                for name in (port.name for port in body.outputs if port.name in body.captures):
                    message = f"a subgraph of {node.label!r} gives the outer value {name!r}, with no Identity"
                    yield Flaw("subgraph outputs", message)
            inferred = self._infer(node, constants)
            if isinstance(inferred, str):
                yield Flaw(f"types of {node.kind}", f"{node.kind} {node.label!r}: {inferred}", node=node)
                inferred = (_UNTYPED,) * len(node.outputs)
            for name, type_ in zip(node.outputs, inferred):
                types[name] = type_
                if declared.get(name):
                    yield from self._merge(node, name, declared[name])

    def _merge(self, node: Node, name: str, declared: _Loaded) -> Iterator[Flaw]:
        inferred = self._types[name]
        if inferred:
            yield from _declaration_flaws(name, declared, inferred)
            self._types[name] = _merged(inferred, declared)
            if self._types[name] != inferred and name not in self._unread_outputs:
                yield from self._belief_flaws(node, name)
        else:  # onnxruntime has inference that onnx lacks, so the declared shape may yet be set aside.
            dtype = self.analyzed(name).dtype
            analyzed = _UNTYPED if dtype is None else _of_code(dtypes.to_onnx(dtype), None)
            yield from _declaration_flaws(name, declared, analyzed)
            self._types[name] = analyzed or _without_shape(declared)

    def _belief_flaws(self, node: Node, name: str) -> Iterator[Flaw]:
        """The loader has taken a shape from the file. It is a flaw if our own analysis knows better."""
        flaws = list(self._false_shape(node, name, "is declared as"))
        self._is_misled |= bool(flaws)
        yield from flaws or self._doubts(name)

    def _false_shape(self, node: Node, name: str, how: str) -> Iterator[Flaw]:
        believed, real = _shape(self._types[name]), self.analyzed(name)
        if believed is None or real.shape is None:
            return
        if len(believed) != len(real.shape) or any(map(self._may_be_other, real.shape, believed)):
            shown = ", ".join("?" if size is None else str(size) for size in believed)
            message = f"the value {name!r} {how} [{shown}], but it is {real}"
            yield Flaw("declared shapes", message, node=node, subject=(name, how, believed))

    def _doubts(self, name: str) -> Iterator[Flaw]:
        """If the file states a size that depends on data, or that changes from one trip of a loop to the next."""
        for believed, size in zip(_shape(self._types[name]) or (), self.analyzed(name).shape or ()):
            if believed is None or believed == size:
                continue
            is_computed = not set(dims.symbols(size)) <= set(input_symbols(self._main))
            if is_computed or self._may_be_other(size, believed):
                message = f"{name!r} is declared with a size of {believed}, which onnxruntime believes and may be false"
                yield Flaw("unconfirmed shapes", message, is_legal=True)

    def _may_be_other(self, size: dims.Dim, believed: int | None) -> bool:
        """Whether a size is another number, or follows from input dims that the graph leaves free to make it one."""
        if believed is None or isinstance(size, int):
            return believed not in (None, size)
        symbols = dims.symbols(size)
        if not set(symbols) <= set(input_symbols(self._main)):
            return False
        for wish in (2 * believed, believed + 1, believed - 1, 1):
            sizes = {symbol.name: min(max(wish, symbol.low, 1), symbol.high) for symbol in symbols}
            is_other = dims.substitute(size, sizes) != believed
            if is_other and self.runs(with_sizes(self._main, {name: (n, n) for name, n in sizes.items()})):
                return True
        return False

    def runs(self, sized: Graph) -> bool:
        """Whether analysis has nothing against the main graph at these sizes."""
        return not self._analysis[1] and not self._analyzer.analyze(sized).failure

    @cached_property
    def _unread_outputs(self) -> set[str]:
        """Of the model's own outputs, onnxruntime only warns if they have another shape."""
        return {port.name for port in self._main.outputs} - {name for n in self._main.nodes for name in n.reads}

    def _operand_flaws(self, node: Node) -> Iterator[Flaw]:
        if node.domain == PLUGIN and not is_onnxruntime_op(node.op, node.opset):
            message = f"opset {node.opset} has no such op as the {node.op} of the node {node.label!r}"
            yield Flaw(f"the op {node.op}", message)
        if refusals.concerns(node):
            use = Use(node, [self._operand_type(name) if name else None for name in node.inputs])
            for need in refusals.unmet_requirements(use):
                yield Flaw(f"{node.kind} needs {need}", f"{node.kind} {node.label!r} needs {need}", node=node)
        for slot, allowed in refusals.OPERAND_RANKS.get(node.kind, {}).items():
            name = node.inputs[slot] if slot < len(node.inputs) else ""
            if not name:
                continue
            loaded = _shape(self._types[name])
            shape = self.analyzed(name).shape if loaded is None else loaded
            if shape is not None and len(shape) not in allowed:
                message = f"{node.kind} {node.label!r} needs {name!r} to have rank {allowed}, not {len(shape)}"
                yield Flaw(f"operands of {node.kind}", message, node=node)

    def _operand_type(self, name: str) -> TensorType:
        """Our own type of a value. Where that has no rank, it takes the one that the loader knows."""
        analyzed, loaded = self.analyzed(name), _shape(self._types[name])
        if analyzed.shape is not None or loaded is None:
            return analyzed
        shape = tuple(dims.symbol(f"{name}[{axis}]") if size is None else size for axis, size in enumerate(loaded))
        return TensorType(analyzed.dtype, shape)

    def _infer(self, node: Node, constants: Mapping[str, Weight]) -> _Inferred:
        rules = None if node.kind in refusals.TOLERANT_OPS else schema(node.op, node.opset, node.domain)
        operands = {name: self._types[name] for name in node.inputs if name}
        results = [self._types[port.name] for body in node.subgraphs for port in body.outputs]
        if rules is None or not all(operands.values()) or not all(results):
            refusal = self._analysis[1].get(node) if is_implemented(node) else None
            return refusal or (_UNTYPED,) * len(node.outputs)
        known = {name: constants[name] for name in operands if name in constants}
        known = {name: weight for name, weight in known.items() if weight.array.size <= MAX_TRACKED}
        key = (
            (node, *results) if node.subgraphs else node.form,
            *[(operands[name], name in known and known[name].digest) for name in node.inputs if name],
        )
        if key not in self._inferences:
            self._inferences[key] = _inferred(rules, node.map_subgraphs(self._hollow), operands, known)
        return self._inferences[key]

    def _hollow(self, body: Graph) -> Graph:
        """A subgraph without its nodes, that declares the types which they were found to give."""
        infos = (onnx.ValueInfoProto(type=_parsed(self._types[port.name])) for port in body.outputs)
        outputs = tuple(Port(f"result {i}", source=info.SerializeToString()) for i, info in enumerate(infos))
        return replace(body, outputs=outputs, nodes=(), constants={}, annotations=())

    def analyzed(self, name: str) -> TensorType:
        return tensor_type(self._analysis[0].get(name))

    @cached_property
    def _analysis(self) -> tuple[dict[str, Type], dict[Node, str]]:
        """Our own types, for where onnx's inference has none, and the nodes that cannot take their operands' types."""
        types: dict[str, Type] = {}
        errors: dict[Node, str] = {}

        def visit(graph: Graph, given: Mapping[str, Type] | None) -> None:
            own = entry_types(graph, given)
            for node in graph.nodes:
                try:
                    inference = self._analyzer.infer(node, own)
                except ModelError as error:
                    errors[node] = str(error).removeprefix(f"{node.kind} {node.label!r}: ")
                    inference = Inference((UNKNOWN,) * len(node.outputs))
                own.update(zip(node.outputs, inference.outputs))
                for body, inner in zip(node.subgraphs, inference.bodies):
                    visit(body, inner)
            types.update(own)

        visit(self._main, None)
        return types, errors


def _inferred(
    rules: onnx.defs.OpSchema, node: Node, operands: Mapping[str, _Loaded], known: Mapping[str, Weight]
) -> _Inferred:
    types = {name: _parsed(type_) for name, type_ in operands.items()}
    tensors = {name: onnx.numpy_helper.from_array(weight.array, name) for name, weight in known.items()}
    imports = [onnx.helper.make_opsetid(node.domain, node.opset)]
    errors = onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, IndexError, RuntimeError
    try:
        proto = fill_node(onnx.NodeProto(), node)
        outputs = onnx.shape_inference.infer_node_outputs(rules, proto, types, tensors, None, imports)
    except errors as error:
        return " ".join(str(error).split())[:300]
    return tuple(_without_names(outputs[name]) if name in outputs else _UNTYPED for name in node.outputs)


def _input_type(port: Port, default: Weight | None) -> _Loaded:
    stated = _without_names(value_info(port).type)
    return stated if stated or default is None else _weight_type(default)


def _declaration_flaws(name: str, declared: _Loaded, real: _Loaded) -> Iterator[Flaw]:
    if declared != real and (change := other_type(_parsed(declared), _parsed(real), lossy=False)):
        yield Flaw("declared types", f"the value {name!r} {change}, which the file declares")


def _merged(inferred: _Loaded, declared: _Loaded) -> _Loaded:
    ours, theirs = _shape(inferred), _shape(declared)
    code = _parsed(inferred).tensor_type.elem_type
    if not code or theirs is None:
        return inferred
    if ours is None:
        return _of_code(code, theirs)
    if len(ours) != len(theirs):
        return _of_code(code, None)
    if any(None not in pair and pair[0] != pair[1] for pair in zip(ours, theirs)):
        return _of_code(code, tuple(size if size == claim else None for size, claim in zip(ours, theirs)))
    return _of_code(code, tuple(claim if size is None else size for size, claim in zip(ours, theirs)))


def _parsed(type_: _Loaded) -> onnx.TypeProto:
    proto: onnx.TypeProto = onnx.TypeProto.FromString(type_)
    return proto


@lru_cache(1 << 12)
def _shape(type_: _Loaded) -> tuple[int | None, ...] | None:
    tensor = _parsed(type_).tensor_type
    sizes = (dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim)
    return tuple(sizes) if tensor.HasField("shape") else None


def _without_names(type_: onnx.TypeProto) -> _Loaded:
    if type_.WhichOneof("value") not in ("tensor_type", None):
        return bytes(type_.SerializeToString())
    code = type_.tensor_type.elem_type
    return _of_code(code, _shape(type_.SerializeToString())) if code else _UNTYPED


def _without_shape(type_: _Loaded) -> _Loaded:
    code = _parsed(type_).tensor_type.elem_type
    return _of_code(code, None) if code else type_


def _weight_type(weight: Weight) -> _Loaded:
    return _of_code(dtypes.to_onnx(weight.array.dtype), weight.array.shape)


@lru_cache(1 << 12)
def _of_code(code: int, shape: tuple[int | None, ...] | None) -> _Loaded:
    return bytes(onnx.helper.make_tensor_type_proto(code, shape).SerializeToString())
