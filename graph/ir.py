"""The immutable IR. Graphs share nodes and weights, so keeping one from before a rewrite costs nothing.

A value's name is unique across a graph and all of its subgraphs.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx

from graphcert.graph.dtypes import Array
from graphcert.graph.types import MAX_TRACKED, UNKNOWN, TensorType, Type

CLONE_MARK = "@@"
"""Stands between a value's name and the tag of a specialized copy."""

PLUGIN = "(plugin)"
"""The IR's domain for a plugin that the file has in the default domain, so that it is never taken for an op there."""

_FIRST_FOREIGN_TYPE = 256


def content_digest(array: Array) -> bytes:
    """Certificates hold these. NumPy numbers only its own types alike in every process."""
    kind = array.dtype.num if array.dtype.num < _FIRST_FOREIGN_TYPE else array.dtype.name
    digest = hashlib.sha256(f"{kind}{array.shape}".encode())
    digest.update(repr(array.tolist()).encode() if array.dtype.hasobject else array.reshape(-1).view(np.uint8).data)
    return digest.digest()


@dataclass(frozen=True, eq=False)
class Weight:
    """A constant tensor. Its array is contiguous and read-only, and may be memory-mapped."""

    array: Array

    def __post_init__(self) -> None:
        array = np.asarray(self.array, order="C").view()
        array.flags.writeable = False
        object.__setattr__(self, "array", array)

    @cached_property
    def digest(self) -> bytes:
        return content_digest(self.array)

    @cached_property
    def type(self) -> TensorType:
        tracked = self.array.size <= MAX_TRACKED and self.array.dtype.kind not in "Oc"
        return TensorType(self.array.dtype, self.array.shape, tuple(self.array.ravel().tolist()) if tracked else None)


def standard_domain(domain: str) -> str:
    """The default domain has two names."""
    return "" if domain == "ai.onnx" else domain


@cache
def schema(op: str, opset: int, domain: str = "") -> onnx.defs.OpSchema | None:
    return onnx.defs.get_schema(op, opset, domain) if onnx.defs.has(op, opset, domain) else None


@cache
def _default_attrs(op: str, opset: int, domain: str) -> Mapping[str, Any]:
    rules = schema(op, opset, domain)
    protos = {name: a.default_value for name, a in rules.attributes.items() if a.default_value.type} if rules else {}
    return {name: plain_attribute(onnx.helper.get_attribute_value(proto)) for name, proto in protos.items()}


def plain_attribute(value: Any) -> Any:
    """An attribute's value with lists as tuples and bytes as text."""
    if isinstance(value, list):
        return tuple(map(plain_attribute, value))
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


@dataclass(frozen=True, eq=False)
class Node:
    """One op. An empty name among the inputs or outputs is an optional one left out.

    Attributes are numbers, text, weights, graphs, or tuples of those; the rarer kinds stay as protos. `source` is the
    serialized remainder of the NodeProto: its doc string, its metadata, and the types of empty list attributes.
    `declared` are the file's types for the results of an op that has no definition, if the user trusts them.
    """

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    opset: int
    attrs: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    domain: str = ""
    source: bytes = b""
    declared: tuple[Type, ...] = ()

    kind: str = field(init=False, repr=False)
    """The op's name, with its domain unless that is the standard one."""
    subgraphs: tuple[Graph, ...] = field(init=False, repr=False)
    captures: tuple[str, ...] = field(init=False, repr=False)
    reads: tuple[str, ...] = field(init=False, repr=False)
    """Every value that the node uses: its inputs, then what its subgraphs capture."""

    def __post_init__(self) -> None:
        subgraphs: list[Graph] = []
        for name in sorted(self.attrs):
            value = self.attrs[name]
            items = value if isinstance(value, tuple) else (value,)
            if items and isinstance(items[0], Graph):  # A list may be long, but is of one type.
                subgraphs += items
        captures = tuple(dict.fromkeys(name for graph in subgraphs for name in graph.captures)) if subgraphs else ()
        kind = f"{self.op} {PLUGIN}" if self.domain == PLUGIN else ".".join(filter(None, (self.domain, self.op)))
        reads = (*filter(None, self.inputs), *captures)
        self.__dict__.update(kind=kind, subgraphs=tuple(subgraphs), captures=captures, reads=reads)

    @property
    def label(self) -> str:
        """What a message calls this node."""
        return self.name or next((name for name in self.outputs if name), self.op)

    @property
    def first_result(self) -> str:
        return next(filter(None, self.outputs), "")

    @property
    def stream(self) -> str:
        """What a random op's draws are named after. A clone draws what its original would."""
        return self.outputs[0].partition(CLONE_MARK)[0]

    def attr(self, name: str) -> Any:
        """An attribute, or its default in the standard, or None."""
        return self.attrs[name] if name in self.attrs else _default_attrs(self.op, self.opset, self.domain).get(name)

    @cached_property
    def form(self) -> bytes:
        """Equal for nodes that compute the same function of `reads`, whatever the names."""
        rules = schema(self.op, self.opset, self.domain)
        attrs = {**_default_attrs(self.op, self.opset, self.domain), **self.attrs}
        described = [(name, _describe(attrs[name], self.captures)) for name in sorted(attrs)]
        slots = [i for i, name in enumerate(self.inputs) if name], [bool(name) for name in self.outputs]
        version = rules.since_version if rules else self.opset
        return hashlib.sha256(repr((self.kind, version, described, slots, *self.declared)).encode()).digest()

    def map_subgraphs(self, change: Callable[[Graph], Graph]) -> Node:
        def visit(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(visit, value))
            return change(value) if isinstance(value, Graph) else value

        return replace(self, attrs={name: visit(v) for name, v in self.attrs.items()}) if self.subgraphs else self

    def renamed(self, names: Mapping[str, str]) -> Node:
        if names.keys().isdisjoint(self.inputs + self.outputs) and not self.subgraphs:
            return self
        inputs, outputs = (tuple(names.get(name, name) for name in side) for side in (self.inputs, self.outputs))
        node = replace(self.map_subgraphs(lambda graph: graph.renamed(names)), inputs=inputs, outputs=outputs)
        if not self.subgraphs and "form" in self.__dict__:
            node.__dict__["form"] = self.form
        return node


@dataclass(frozen=True)
class Port:
    """An input or output. `source` is the serialized ValueInfoProto, which is written back as it came.

    Only the types of a main graph's inputs are believed. All others are claims that may be stale.
    """

    name: str
    type: Type = UNKNOWN
    source: bytes = b""

    @property
    def stated(self) -> onnx.TypeProto:
        """The type in the file. Unlike `type`, it also describes sequences and optionals."""
        info: onnx.ValueInfoProto = onnx.ValueInfoProto.FromString(self.source)
        return info.type


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order that they can run in. `defaults` are the values of inputs that a caller may leave out."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    nodes: tuple[Node, ...]
    constants: Mapping[str, Weight] = field(default_factory=dict)
    defaults: Mapping[str, Weight] = field(default_factory=dict)
    annotations: tuple[Port, ...] = ()
    source: bytes = b""

    @cached_property
    def defined(self) -> tuple[str, ...]:
        """The names that this graph itself gives a value."""
        results = (name for node in self.nodes for name in node.outputs if name)
        return (*(port.name for port in self.inputs), *self.constants, *results)

    @cached_property
    def captures(self) -> tuple[str, ...]:
        """The values of enclosing graphs that this one uses."""
        used = [*(name for node in self.nodes for name in node.reads), *(port.name for port in self.outputs)]
        own = set(self.defined)
        return tuple(dict.fromkeys(name for name in used if name not in own))

    @cached_property
    def producers(self) -> Mapping[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs if name}

    @cached_property
    def kinds(self) -> frozenset[str]:
        """Of its nodes, and of those in its subgraphs."""
        return frozenset(node.kind for node in self.all_nodes())

    def graphs(self) -> Iterator[Graph]:
        """This graph and every graph inside it."""
        yield self
        for node in self.nodes:
            for graph in node.subgraphs:
                yield from graph.graphs()

    def all_nodes(self) -> Iterator[Node]:
        return (node for graph in self.graphs() for node in graph.nodes)

    @property
    def node_count(self) -> int:
        return sum(len(graph.nodes) for graph in self.graphs())

    def computing(self, names: Sequence[str]) -> Graph:
        """The part of the graph that these values need, with them as its outputs."""
        needed, nodes = set(names), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.reads)
                nodes.append(node)
        constants = {name: weight for name, weight in self.constants.items() if name in needed}
        return replace(self, outputs=tuple(map(Port, names)), nodes=tuple(reversed(nodes)), constants=constants)

    def renamed(self, names: Mapping[str, str]) -> Graph:
        def ports(old: tuple[Port, ...]) -> tuple[Port, ...]:
            return tuple(replace(port, name=names[port.name]) if port.name in names else port for port in old)

        def weights(old: Mapping[str, Weight]) -> Mapping[str, Weight]:
            return {names.get(name, name): weight for name, weight in old.items()}

        nodes = tuple(node.renamed(names) for node in self.nodes)
        tables = weights(self.constants), weights(self.defaults)
        return Graph(ports(self.inputs), ports(self.outputs), nodes, *tables, ports(self.annotations), self.source)


@dataclass(frozen=True)
class Flaw:
    """Why a file may not stand in for another, whatever it computes: a runtime refuses it, or its interface differs.

    `rule` names what it breaks, in the same words for every file that does. `message` says where. `node` is set if
    that node cannot take its operands or lacks its declared shape, for which an earlier one may be to blame.
    With `is_legal`, the file is in doubt and not wrong, as when the standard allows what onnxruntime refuses.
    A `subject` tells flaws of one rule apart, where one of them may be harmless and another not.
    """

    rule: str
    message: str
    kind: Literal["failure", "interface"] = "failure"
    node: Node | None = None
    is_legal: bool = False
    subject: Hashable = None


@dataclass(frozen=True, eq=False)
class Model:
    """`source` is the serialized ModelProto without its graph: opset imports, producer, metadata.

    `data_files` held its external data, and `size` is the bytes of all its files, or None if it came from none.
    `mended` are the file's flaws that reading has left no trace of.
    """

    graph: Graph
    opset: int
    source: bytes
    data_files: tuple[Path, ...] = ()
    mended: tuple[Flaw, ...] = ()
    size: int | None = None


class Names:
    """Hands out names that are not taken."""

    def __init__(self, taken: set[str]) -> None:
        self._taken = taken
        self._counts: dict[str, int] = {}

    @staticmethod
    def of(graph: Graph) -> Names:
        return Names({name for inner in graph.graphs() for name in inner.defined} | set(graph.captures))

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name


def _describe(value: Any, captures: tuple[str, ...]) -> Hashable:
    if isinstance(value, tuple):
        is_plain = value and isinstance(value[0], int | float | str)
        return value if is_plain else tuple(_describe(item, captures) for item in value)
    if isinstance(value, Weight):
        return value.digest
    if isinstance(value, Graph):
        index = {name: i for i, name in enumerate((*captures, *value.defined))}
        nodes = tuple((node.form, *(index[name] for name in node.reads)) for node in value.nodes)
        weights = tuple(weight.digest for weight in (*value.constants.values(), *value.defaults.values()))
        return len(value.inputs), weights, nodes, tuple(index[port.name] for port in value.outputs)
    plain: Hashable = value.SerializeToString(deterministic=True) if hasattr(value, "SerializeToString") else value
    return plain
