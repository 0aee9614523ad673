"""Cutting the regions that a pass rewrites out of a model, each as a small model on which the pass still fires."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from itertools import islice

from graphcert.fuzz.seeds.narrowing import bulk, narrower
from graphcert.fuzz.seeds.parts import Parts, runs
from graphcert.graph.ir import Model, Node
from graphcert.graph.traversal import reached
from graphcert.ops import kinds
from graphcert.ops.analysis import Analyzer

_MAX_CALLS = 100
"""Of the pass, for one model."""
_SHRINKING_CALLS = 16
"""For one region."""
_MAX_NODES = 48
"""A longer stretch of touched nodes is tried in pieces."""
_SMALL_BYTES = 8 << 10
_NARROWINGS = 3


def regions(
    model: Model, touched: Collection[str], fires: Callable[[Model], bool], analyzer: Analyzer
) -> Iterator[Model]:
    """One model for each kind of region, the smallest regions first; or the model itself if no part of it will do.

    `touched` has the first output of each node that the pass rewrote or removed. `fires` runs the pass, which is taken
    to fire on the whole model. Each part runs on generated inputs, and states the types of all its values.
    """
    parts = Parts(model, analyzer)
    search = _Search(parts, fires, analyzer)
    tried: set[Hashable] = set()
    given: set[Hashable] = set()
    covered: set[Node] = set()
    for core in sorted(_cores(parts, touched), key=len):
        kind = _kind(parts, core)
        if kind in tried or covered.issuperset(core):
            continue
        tried.add(kind)
        nodes = search.around(core)
        if nodes and (kind := _kind(parts, nodes)) not in given:
            given.add(kind)
            covered.update(nodes)
            yield search.narrowed(search.firing[nodes])
    if not given:
        yield search.narrowed(model)


def _cores(parts: Parts, touched: Collection[str]) -> Iterator[list[Node]]:
    """The groups of touched nodes that hang together, each in the graph's order.

    Data ties a node to its producer and to the other readers of its first operand. A shape does not, since one shape
    may serve every layer: the nodes that compute it go with their readers.
    """
    names = set(touched)
    hit = [node for node in parts.graph.nodes if not names.isdisjoint(node.outputs)]
    nodes = [node for node in hit if not kinds.is_constant(node)] or [r for n in hit for r in parts.consumers(n)[:1]]
    varying = {node for node in nodes if not parts.varying.isdisjoint(node.outputs)}
    left = set(nodes).difference(parts.completed(varying)) | varying
    order = {node: i for i, node in enumerate(parts.graph.nodes)}

    def tied(node: Node) -> list[Node]:
        siblings = [n for name in node.reads[:1] if parts.is_data(name) for n in parts.readers[name]]
        near = (*parts.producers(node), *parts.consumers(node), *(n for n in siblings if n.kind == node.kind))
        return [other for other in near if other in left and (other in varying) == (node in varying)]

    for node in nodes:
        if node in left:
            group = sorted(reached([node], tied), key=order.__getitem__)
            left.difference_update(group)
            yield from (group[start : start + _MAX_NODES] for start in range(0, len(group), _MAX_NODES))


def _kind(parts: Parts, nodes: Iterable[Node]) -> Hashable:
    """Equal for regions that differ only in their sizes and weights, and in how often a node recurs."""
    return frozenset(parts.kind(node) for node in nodes if not kinds.is_constant(node))


class _Search:
    """`firing` has the model for each set of nodes on which the pass has fired."""

    def __init__(self, parts: Parts, fires: Callable[[Model], bool], analyzer: Analyzer) -> None:
        self.firing: dict[frozenset[Node], Model] = {}
        self._parts = parts
        self._fires = fires
        self._analyzer = analyzer
        self._tried: set[frozenset[Node]] = set()
        self._calls = 0

    def around(self, core: Sequence[Node]) -> frozenset[Node] | None:
        """The core with as little context as the pass needs. None if no part of the model that holds it will do."""
        for nodes in self._growing(core):
            if self._calls >= _MAX_CALLS:
                break
            if self._will_do(nodes):
                context = [node for node in self._parts.graph.nodes if node in nodes and node not in core]
                return self._parts.completed([*core, *self._needed(core, context)])
        return None

    def narrowed(self, model: Model) -> Model:
        if bulk(model.graph) <= _SMALL_BYTES:
            return model
        versions = islice(narrower(model, self._analyzer), _NARROWINGS)
        return next(filter(self._confirms, versions), model)

    def _growing(self, core: Sequence[Node]) -> Iterator[set[Node]]:
        """The core; with its producers, since patterns are matched upwards; then ever more on both sides."""
        parts, nodes = self._parts, set(core)
        yield nodes
        yield nodes.union(*map(parts.producers, nodes))
        for steps in (1, 1, 2, 4, 8, 16):
            for _ in range(steps):
                onward = (parts.consumers(node) for node in nodes if not kinds.is_constant(node))
                nodes = nodes.union(*map(parts.producers, nodes), *onward)
            yield nodes

    def _needed(self, core: Sequence[Node], context: list[Node]) -> list[Node]:
        """It drops runs of the context, in halves, then in quarters, and so on."""
        implied = self._parts.completed(core)
        context = [node for node in context if node not in implied and not kinds.is_constant(node)]
        limit, size = self._calls + _SHRINKING_CALLS, len(context)
        while size > 1:
            size = (size + 1) // 2
            for end in range(len(context), 0, -size):
                rest = context[: max(0, end - size)] + context[end:]
                if self._calls < limit and self._will_do([*core, *rest]):
                    context = rest
        return context

    def _will_do(self, nodes: Iterable[Node]) -> bool:
        kept = self._parts.completed(nodes)
        if kept not in self._tried:
            self._tried.add(kept)
            part = self._parts.cut(kept)
            if part and self._confirms(part):
                self.firing[kept] = part
        return kept in self.firing

    def _confirms(self, model: Model) -> bool:
        self._calls += 1
        return self._fires(model) and runs(model.graph, self._analyzer)
