"""The working copy of one graph during a sweep: what is defined so far, who uses it, and a rule's drafts."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from graphcert.graph.dims import Expr
from graphcert.graph.ir import Graph, Names, Node, Weight
from graphcert.graph.traversal import reached
from graphcert.graph.types import TensorType, Type, is_shape
from graphcert.interp.interpreter import Interpreter
from graphcert.interp.values import Mode
from graphcert.ops.analysis import Analyzer, entry_types
from graphcert.ops.kinds import commutes, only_measures
from graphcert.ops.registry import is_pure
from graphcert.ops.standard.creation import stated_constant
from graphcert.passes.growth import GrowthBudget, node_bytes, weight_bytes

DRAFT = "\0"
"""Starts the name of a value that a rule has built, until the rewrite is made."""
_FOREIGN_OPSET = 1
"""onnxruntime's own domain has no other."""


@dataclass(frozen=True)
class Workshop:
    """What all sweeps over one model share."""

    opset: int
    names: Names
    analyzer: Analyzer
    interpreters: Mapping[Mode, Interpreter]
    budget: GrowthBudget = field(default_factory=GrowthBudget)


class Scope:
    """Nodes enter in order. `producers` holds only those that have entered and still live, and the drafts."""

    def __init__(
        self, graph: Graph, workshop: Workshop, given: Mapping[str, Type] | None, outer: Mapping[str, Weight]
    ) -> None:
        self.workshop = workshop
        self.opset = workshop.opset
        self.types = entry_types(graph, given)
        self.constants = {**outer, **graph.constants}
        self.outer = outer
        self.producers: dict[str, Node] = {}
        self.nodes: dict[Node, None] = {}
        self.uses = Counter(name for node in graph.nodes for name in node.reads)
        self.uses.update(port.name for port in graph.outputs)
        self.seen: set[Node] = set()
        self.magnitudes: dict[str, tuple[float, float]] = {}
        self.handed_over: dict[str, str] = {}
        """Earlier values, each with the draft that is to compute it from now on."""
        self.drafts: dict[Node, None] = {}
        self.draft_constants: dict[str, Weight] = {}
        self._graph = graph
        self._entered = set(self.types)
        self._indexed = 0
        self._order = [name for name in self.types if name not in self.constants]
        self._index: defaultdict[Hashable, list[str]] = defaultdict(list)
        self._twins: dict[Hashable, Node] = {}
        self._by_content: dict[bytes, str] | None = None

    def weight(self, name: str) -> Weight | None:
        weight = self.constants.get(name) or self.draft_constants.get(name)
        node = None if weight else self.producers.get(name)
        if node is not None and (weight := stated_constant(node)):
            self.seen.add(node)
        return weight

    def first_with_content(self, weight: Weight) -> str | None:
        """The first constant that equals `weight`."""
        if self._by_content is None:
            self._by_content = {constant.digest: name for name, constant in reversed(self.constants.items())}
        return self._by_content.get(weight.digest)

    def add_constant(self, name: str, weight: Weight) -> None:
        self.constants[name] = weight
        self.types[name] = weight.type
        if self._by_content is not None:
            self._by_content.setdefault(weight.digest, name)

    def offer(self, node: Node) -> None:
        """Make a node visible, so that rules can be tried on it."""
        self.types.update(zip(node.outputs, self.workshop.analyzer.infer(node, self.types).outputs))
        self.producers.update(dict.fromkeys(filter(None, node.outputs), node))

    def keep(self, node: Node) -> None:
        self.nodes[node] = None
        self._order += filter(None, node.outputs)
        self._twins[self._twin_key(node)] = node

    def withdraw(self, node: Node) -> None:
        for name in node.outputs:
            self.producers.pop(name, None)

    def release(self, names: Iterable[str]) -> None:
        """Give up one use of each name, and remove the nodes that nothing uses any more."""
        change: Counter[str] = Counter()
        for node in self._unused_without(list(names), change):
            del self.nodes[node]
            self.withdraw(node)
        self.uses.update(change)

    def remove_maker(self, name: str) -> None:
        """Remove the node that computes a value, though it may be in use, since a later node is to compute it."""
        if (node := self.producers.get(name)) is not None:
            del self.nodes[node]
            self.withdraw(node)
            self.release(node.reads)

    def falling_with(self, node: Node) -> set[Node]:
        """The nodes that only `node` needs."""
        return self._unused_without(node.reads, Counter(), gone=node)

    def is_read_only_later(self, name: str, node: Node, results: Iterable[str] = ()) -> bool:
        """Whether, if these values replaced `node`, no node up to its place would read `name` any more."""
        added, removed, _ = self._exchange(node, results)
        return not any(name in reader.reads and reader not in removed for reader in (*self.nodes, *added))

    def look_through(self, names: Iterable[str], edge: Container[str]) -> None:
        """Let the window hold just the nodes between these values and the `edge`. Shapes are on the edge too."""

        def makers(values: Iterable[str]) -> list[Node]:
            inner = (name for name in values if name not in edge and name in self.producers)
            return [self.producers[n] for n in inner if self.producers[n] in self.drafts or not is_shape(self.types[n])]

        self.seen = reached(
            makers([*names, *self.handed_over]), lambda node: () if only_measures(node) else makers(node.reads)
        )

    def _unused_without(self, names: Sequence[str], change: Counter[str], gone: Node | None = None) -> set[Node]:
        """The nodes that fall out of use with one use of each name, besides one that is `gone` anyway.

        The uses that end are taken off `change`.
        """

        def unused_makers(reads: Sequence[str]) -> list[Node]:
            change.subtract(reads)
            makers = (self.producers[name] for name in reads if self.producers.get(name) in self.nodes)
            return [m for m in makers if m is not gone and not any(self.uses[n] + change[n] for n in m.outputs)]

        return reached(unused_makers(names), lambda node: unused_makers(node.reads))

    def twin(self, node: Node) -> Node | None:
        """An earlier node that computes the same."""
        earlier = self._twins.get(self._twin_key(node))
        return earlier if earlier in self.nodes and is_pure(node) else None

    def _twin_key(self, node: Node) -> Hashable:
        return node.form, frozenset(node.reads) if commutes(node) else node.reads

    def earlier(self, key: Hashable) -> Iterator[str]:
        """Live values, oldest first: those of a TensorType that has elements, or those with a symbolic dim."""
        for name in self._order[self._indexed :]:
            type_ = self.types[name]
            if isinstance(type_, TensorType) and type_.shape is not None:
                keys: set[Hashable] = {dim for dim in (*type_.shape, *(type_.elements or ())) if isinstance(dim, Expr)}
                for entry in keys | {type_} if type_.elements else keys:
                    self._index[entry].append(name)
        self._indexed = len(self._order)
        return (name for name in self._index[key] if name in self._entered or self.producers.get(name) in self.nodes)

    def draft_constant(self, weight: Weight) -> str:
        name = f"{DRAFT}c{len(self.draft_constants)}"
        self.draft_constants[name] = weight
        self.types[name] = weight.type
        return name

    def draft(self, op: str, inputs: tuple[str, ...], outputs: int, attrs: Mapping[str, Any]) -> Node:
        """A new node, or an earlier one that computes the same. Outside the standard, `op` begins with its domain."""
        domain, _, op = op.rpartition(".")
        names = tuple(f"{DRAFT}{len(self.drafts)}.{i}" for i in range(outputs))
        node = Node(op, inputs, names, _FOREIGN_OPSET if domain else self.opset, attrs, domain=domain)
        drafted = self.draft_constants
        stored = {name: self.first_with_content(drafted[name]) or name for name in inputs if name in drafted}
        existing = self.twin(node.renamed(stored))
        if existing is not None:
            self.seen.add(existing)
            return existing
        self._add_draft(node)
        return node

    def draft_copy(self, name: str) -> str:
        """A new name for a value. It is never an earlier copy's, which may be an output already."""
        node = Node("Identity", (name,), (f"{DRAFT}{len(self.drafts)}.0",), self.opset)
        self._add_draft(node)
        return node.outputs[0]

    def _add_draft(self, node: Node) -> None:
        self.offer(node)
        self.drafts[node] = None

    def saving(self, node: Node, results: Iterable[str]) -> int:
        """How many nodes fewer there would be if these values replaced `node`."""
        added, removed, _ = self._exchange(node, results)
        return len(removed) - len(added)

    def growth(self, node: Node, results: Iterable[str]) -> int:
        """How many more bytes of constants there would be if these values replaced `node`."""
        added, removed, change = self._exchange(node, results)
        growth = sum(map(node_bytes, added)) - sum(map(node_bytes, removed))
        for name in [name for name in change if name in self.draft_constants]:
            weight, uses = self.draft_constants[name], change.pop(name)
            if (stored := self.first_with_content(weight)) is None:
                growth += weight_bytes(weight)
            else:
                change[stored] += uses
        for name in (name for name in change if name in self.constants and name not in self.outer):
            was_used, is_used = self.uses[name] > 0, self.uses[name] + change[name] > 0
            growth += (is_used - was_used) * weight_bytes(self.constants[name])
        return growth

    def _exchange(self, node: Node, results: Iterable[str]) -> tuple[set[Node], set[Node], Counter[str]]:
        """If these values replaced `node`: the nodes that would come and go, and the change in each value's uses."""

        def drafts(names: Iterable[str]) -> list[Node]:
            return [self.producers[name] for name in names if self.producers.get(name) in self.drafts]

        change = Counter(results)
        added = reached(drafts(change), lambda draft: drafts(draft.reads))
        change.update(name for draft in added for name in draft.reads)
        removed = {node} | self._unused_without(node.reads, change, gone=node)
        return added, removed, change

    @cached_property
    def users(self) -> Mapping[str, list[Node]]:
        """Each value's users as they were when the sweep began."""
        users: defaultdict[str, list[Node]] = defaultdict(list)
        for node in self._graph.nodes:
            for name in node.reads:
                users[name].append(node)
        return users

    def draft_graph(self, graph: Graph) -> None:
        """Draft a subgraph's nodes and constants under their own names."""
        self.draft_constants.update(graph.constants)
        self.types.update({name: weight.type for name, weight in graph.constants.items()})
        for node in graph.nodes:
            self._add_draft(node)

    def discard_drafts(self) -> None:
        for node in self.drafts:
            self.withdraw(node)
        self.drafts.clear()
        self.draft_constants.clear()
        self.seen.clear()
        self.magnitudes.clear()
        self.handed_over.clear()
