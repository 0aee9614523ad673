"""Two foreign graphs side by side: which of their values are taken as one, and the windows between those.

A value of `after` is merged once it counts as a value of `before`. At first only the inputs are. A window for two
further values reaches back from each, until both sides read the same merged values.

This module suggests pairs and cuts windows. Whether a pair may be merged is for its user to decide. Where a window
would be too large there is none.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from graphcert.graph import dims, dtypes
from graphcert.graph.dims import Dim
from graphcert.graph.ir import CLONE_MARK, Graph, Names, Node, Port
from graphcert.graph.traversal import nearest_first
from graphcert.graph.types import TensorType, dims_of, tensor_type
from graphcert.ops import kinds
from graphcert.ops.analysis import Analyzer
from graphcert.ops.registry import is_pure
from graphcert.verify.proof.hints import Hints, Run

Runs = Callable[[], tuple[Run, Run] | None]

CANDIDATES = 2
_MAX_WINDOW = 96


def with_inputs_of(before: Graph, after: Graph) -> Graph:
    """`after` takes the inputs of `before`, and may have more. Those become constants, at their defaults."""
    own = {port.name for port in before.inputs}
    extra = {name: weight for name, weight in after.defaults.items() if name not in own}
    return replace(after, inputs=before.inputs, constants={**after.constants, **extra}, defaults=before.defaults)


@dataclass(frozen=True, eq=False)
class Cut:
    """Both sides of a window, with the same inputs. No condition in `assumed` is 0 where the whole graph runs.

    `own` are the nodes of the whole `after` that it holds.
    """

    before: Graph
    after: Graph
    assumed: Sequence[Dim]
    own: Sequence[Node]


class Alignment:
    """The graphs have the same inputs. The values of `after` get new names, and `originals` has the old ones.

    `merged` gives, for a value of `after`, the value of `before` that it counts as.
    """

    def __init__(self, before: Graph, after: Graph, analyzer: Analyzer, runs: Runs) -> None:
        self._runs = runs
        fresh = Names.of(before).fresh
        inputs = {port.name for port in before.inputs}
        defined = (name for graph in after.graphs() for name in graph.defined if name not in inputs)
        names = {name: fresh(f"{name}{CLONE_MARK}") for name in defined}
        self.originals = {new: old for old, new in names.items()}
        self.after = after.renamed(names)
        self._makers: dict[Hashable, Node] = {}
        self.before = self._without_duplicates(before)
        self._order = {name: i for i, name in enumerate(self.before.defined)}
        self.types = analyzer.analyze(self.before).types
        self.new_types = analyzer.analyze(self.after).types
        needed = self.before.computing([port.name for port in self.before.outputs])
        self._required = [requirement.holds for requirement in analyzer.analyze(needed).requirements]
        self._constants = {**self.before.constants, **self.after.constants}
        self.merged = {name: name for name in inputs}

    def restarted(self) -> Alignment:
        """The same graphs with only their inputs merged."""
        fresh = copy(self)
        fresh.merged = {port.name: port.name for port in self.before.inputs}
        return fresh

    def merge_twin(self, node: Node) -> bool:
        """Merge the results of a node of `after` if `before` has the same node, on merged operands."""
        twin = self._makers.get(self._key(node, self.merged, self.after))
        if twin is not None:
            self.merged.update(zip(node.outputs, twin.outputs))
        elif kinds.is_identity(node) and node.inputs[0] in self.merged:
            self.merged[node.outputs[0]] = self.merged[node.inputs[0]]
        else:
            return False
        return True

    def cut(self, old: Sequence[str], new: Sequence[str], unused: Node | None = None) -> Cut | None:
        """The window that ends at these values, and holds an `unused` node of `after`. None if it is too large.

        Each side reaches back until both read the same data. What is known of shapes is a fact at the edge.
        """
        own = self._unmerged(new, unused)
        if own is None:
            return None
        added = [node.renamed({n: self.merged[n] for n in node.reads if n in self.merged}) for node in own]
        new = [self.merged.get(name, name) for name in new]
        # All that Shape takes from its operand is a type.
        sized = {n.inputs[0]: f"{n.inputs[0]}{CLONE_MARK}shape" for n in added if self._measures(n)}
        added = [node.renamed(sized) if self._measures(node) else node for node in added]
        read = {name for name in (*new, *(n for node in added for n in node.reads)) if name in self._order}
        frontiers = set(old), read
        sides = self._reach_back(frontiers) if old else ([], [])
        if sides is None:
            return None
        edge = sorted((frontiers[0] | frontiers[1]) - self._constants.keys(), key=self._order.__getitem__)
        inputs = (*(Port(n, self.types[n]) for n in edge), *(Port(new, self.types[n]) for n, new in sized.items()))
        symbols = set(dims.symbols(*(dim for port in inputs for dim in dims_of(port.type))))
        assumed = [holds for holds in self._required if symbols.issuperset(dims.symbols(holds))]
        return Cut(self._part(inputs, old, sides[0]), self._part(inputs, new, [*sides[1], *added]), assumed, own)

    def _key(self, node: Node, names: Mapping[str, str], graph: Graph) -> Hashable:
        """Equal for nodes that do the same to the same operands, once those go by `names`."""
        reads = (graph.constants[n].digest if n in graph.constants else names.get(n, n) for n in node.reads)
        return node.form, "" if is_pure(node) else node.stream, *reads

    def _without_duplicates(self, graph: Graph) -> Graph:
        """The graph with one name for each value: without copies, and with each repeated node once."""
        names: dict[str, str] = {}
        nodes = []
        for node in graph.nodes:
            node = node.renamed(names)
            twin = self._makers.setdefault(self._key(node, {}, graph), node)
            if kinds.is_identity(node) or twin is not node:
                names.update(zip(node.outputs, node.inputs if kinds.is_identity(node) else twin.outputs))
                names.pop("", None)
            else:
                nodes.append(node)
        self._makers = {key: node for key, node in self._makers.items() if not kinds.is_identity(node)}
        outputs = tuple(Port(names.get(port.name, port.name)) for port in graph.outputs)
        return replace(graph, nodes=tuple(nodes), outputs=outputs)

    def _reach_back(self, frontiers: tuple[set[str], set[str]]) -> tuple[list[Node], list[Node]] | None:
        """Move the frontiers back until they hold the same data. Gives the nodes that each passed, unless too many."""
        sides: tuple[list[Node], list[Node]] = [], []
        while apart := [name for name in frontiers[0] ^ frontiers[1] if self._is_data(name)]:
            node = self.before.producers[max(apart, key=self._order.__getitem__)]
            for frontier, nodes in zip(frontiers, sides):
                if not frontier.isdisjoint(node.outputs):
                    frontier.difference_update(node.outputs)
                    frontier.update(node.reads)
                    nodes.insert(0, node)
            if len(sides[0]) + len(sides[1]) > _MAX_WINDOW:
                return None
        return sides

    def _measures(self, node: Node) -> bool:
        """Whether the node takes nothing but the shape of some data of `before`."""
        return kinds.only_measures(node) and self._is_data(node.inputs[0]) and self._has_rank(node.inputs[0])

    def _has_rank(self, name: str) -> bool:
        return tensor_type(self.types[name]).shape is not None

    def _is_data(self, name: str) -> bool:
        """Whether `before` computes the value, and it is not known from the shapes alone."""
        if name not in self.before.producers:
            return False
        type_ = self.types[name]
        if not isinstance(type_, TensorType) or type_.elements is None or type_.dtype is None:
            return True
        named = (s for s in dims.symbols(*dims_of(type_)) if s.name.startswith(f"{name}#"))
        return dtypes.is_float(type_.dtype) or any(named)

    def _unmerged(self, names: Sequence[str], unused: Node | None) -> list[Node] | None:
        """The nodes of `after` that these values need beyond the merged ones, in order."""

        def makers(values: Iterable[str]) -> list[Node]:
            producers = self.after.producers
            return [producers[name] for name in values if name in producers and name not in self.merged]

        starts = [*makers(names), *filter(None, [unused])]
        nodes = list(islice(nearest_first(starts, lambda node: makers(node.reads)), _MAX_WINDOW + 1))
        return sorted(nodes, key=self._positions.__getitem__) if len(nodes) <= _MAX_WINDOW else None

    def _part(self, inputs: tuple[Port, ...], outputs: Sequence[str], nodes: Sequence[Node]) -> Graph:
        used = (*outputs, *(name for node in nodes for name in node.reads))
        constants = {name: self._constants[name] for name in used if name in self._constants}
        return Graph(inputs, tuple(map(Port, outputs)), tuple(nodes), constants)

    @cached_property
    def _positions(self) -> Mapping[Node, int]:
        return {node: i for i, node in enumerate(self.after.nodes)}

    @cached_property
    def _hints(self) -> Hints | None:
        runs = self._runs()
        computed = [*(port.name for port in self.before.inputs), *self.before.producers]
        return None if runs is None else Hints(*runs, computed)

    @cached_property
    def _by_type(self) -> Mapping[object, str]:
        """The first value of `before` with each type. A type with elements, as a shape's has, tells the value."""
        return {self.types[name]: name for name in reversed(list(self.before.producers))}

    def candidates(self, name: str) -> Iterator[str]:
        """The values of `before` that may equal this one of `after`, the likeliest first."""
        type_ = self.new_types[name]
        own = dims.symbols(*dims_of(type_))
        if isinstance(type_, TensorType) and type_.elements is not None and all("#" not in s.name for s in own):
            yield from filter(None, [self._by_type.get(type_)])
        elif self._hints is not None:
            alike = self._hints.like(self.originals[name])
            taken = set(self.merged.values()) if len(alike) > CANDIDATES else ()
            yield from sorted(alike, key=lambda old: (self.types[old] != type_, old in taken))
