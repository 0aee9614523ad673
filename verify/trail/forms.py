"""Graphs as JSON, with a numbered *slot* for each name and each weight, so that equal windows have one form.

A node that the graph has already is only referred to. docs/certificates.md describes the format.
"""

import base64
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, Generic, TypeAlias, TypeVar

import onnx

from graphcert.graph.ir import Graph, Node, Port, Weight, plain_attribute
from graphcert.graph.read import typed_port

Json: TypeAlias = Any
Item = TypeVar("Item", bound=Hashable)


class Table(Generic[Item]):
    """Numbers its items as they first come."""

    def __init__(self) -> None:
        self._numbers: dict[Item, int] = {}

    def __call__(self, item: Item) -> int:
        return self._numbers.setdefault(item, len(self._numbers))

    @property
    def items(self) -> list[Item]:
        return list(self._numbers)


class Encoder:
    """Of one window, which has the graph `before`."""

    def __init__(self, before: Graph) -> None:
        self.names = Table[str]()
        self.weights = Table[Weight]()
        self._before = before

    def side(self, graph: Graph, old_nodes: Container[Node], new_constants: Container[str]) -> Json:
        """Without its inputs. Other constants are the graph's own."""
        constants = [
            [self.names(name), self.weights(w)] for name, w in graph.constants.items() if name in new_constants
        ]
        nodes = [self._reference(node) if node in old_nodes else self._node(node) for node in graph.nodes]
        return {"constants": constants, "nodes": nodes, "outputs": [self.names(port.name) for port in graph.outputs]}

    def ports(self, ports: Sequence[Port]) -> Json:
        """With what they declare."""
        return [[self.names(port.name), text_of(_unnamed(port.source))] for port in ports]

    def _reference(self, node: Node) -> Json:
        return {"op": node.op, "as": self.names(node.first_result)}

    def _node(self, node: Node) -> Json:
        inputs, outputs = (
            [self.names(name) if name else None for name in side] for side in (node.inputs, node.outputs)
        )
        spelled = {"op": node.op, "opset": node.opset, "inputs": inputs, "outputs": outputs}
        if node.declared:
            twin = next(old for old in self._before.all_nodes() if old.declared == node.declared)
            spelled["declared_as"] = self.names(twin.first_result)
        attrs = {name: self._attribute(node.attrs[name]) for name in sorted(node.attrs)}
        return spelled | {key: value for key, value in (("domain", node.domain), ("attributes", attrs)) if value}

    def _attribute(self, value: Any) -> Json:
        """A float is text, since tools for JSON turn 1.0 into 1, and it has no infinity."""
        match value:
            case tuple():
                return list(map(self._attribute, value))
            case str():
                return value
            case Integral():
                return int(value)
            case Real():
                return {"float": repr(float(value))}
            case Weight():
                return {"weight": self.weights(value)}
            case Graph():
                defaults = [[self.names(name), self.weights(weight)] for name, weight in value.defaults.items()]
                ports = {"inputs": self.ports(value.inputs), "outputs": self.ports(value.outputs)}
                return {"graph": self.side(value, (), value.constants) | ports | {"defaults": defaults}}
        return {"attribute": text_of(onnx.helper.make_attribute("value", value).SerializeToString())}


class Decoder:
    """`name` and `weight` fill the slots. `old` gives the node of the graph that has the first result in a slot.

    What is not well formed raises a `LookupError`, a `TypeError` or a `ValueError`.
    """

    def __init__(self, name: Callable[[int], str], weight: Callable[[int], Weight], old: Callable[[int], Node]) -> None:
        self._name = name
        self._weight = weight
        self._old = old

    def side(self, form: Json, inner: Mapping[str, Node]) -> Graph:
        """It has no inputs, and only its new constants. `inner` are the nodes of `before`, at any depth."""
        nodes = tuple(self._node(node, inner) for node in form["nodes"])
        return Graph(
            (), tuple(Port(self._name(slot)) for slot in form["outputs"]), nodes, self._table(form["constants"])
        )

    def ports(self, ports: Json) -> tuple[Port, ...]:
        named = ((self._name(slot), bytes_of(source)) for slot, source in ports)
        return tuple(
            typed_port(onnx.ValueInfoProto.FromString(source), name) if source else Port(name) for name, source in named
        )

    def _table(self, pairs: Json) -> dict[str, Weight]:
        return {self._name(name): self._weight(weight) for name, weight in pairs}

    def _node(self, form: Json, inner: Mapping[str, Node]) -> Node:
        if "as" in form:
            node = self._old(form["as"])
            if node.op != form["op"]:
                raise ValueError(f"{node.label!r} is no {form['op']}")
            return node
        inputs, outputs = (
            tuple("" if n is None else self._name(n) for n in form[side]) for side in ("inputs", "outputs")
        )
        attrs = {name: self._attribute(value, inner) for name, value in dict(form.get("attributes", {})).items()}
        declared = inner[self._name(form["declared_as"])].declared if "declared_as" in form else ()
        op, opset, domain = form["op"], form["opset"], form.get("domain", "")
        if not (isinstance(op, str) and isinstance(domain, str) and type(opset) is int and 0 <= opset < 1 << 31):
            raise TypeError("a node needs an op and an opset")
        return Node(op, inputs, outputs, opset, attrs, domain=domain, declared=declared)

    def _attribute(self, value: Json, inner: Mapping[str, Node]) -> Any:
        match value:
            case list():
                return tuple(self._attribute(item, inner) for item in value)
            case str() | int():
                return value
            case {"float": str(text)}:
                return float(text)
            case {"weight": slot}:
                return self._weight(slot)
            case {"graph": form}:
                body = self.side({**form, "outputs": []}, inner)
                ports = self.ports(form["inputs"]), self.ports(form["outputs"])
                return Graph(*ports, body.nodes, body.constants, self._table(form["defaults"]))
        proto = onnx.AttributeProto.FromString(bytes_of(value["attribute"]))
        return plain_attribute(onnx.helper.get_attribute_value(proto))


def text_of(data: bytes) -> str:
    return base64.b64encode(data).decode()


def bytes_of(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def _unnamed(source: bytes) -> bytes:
    return onnx.ValueInfoProto(type=onnx.ValueInfoProto.FromString(source).type).SerializeToString() if source else b""
